//! A bucket in this node's store. The store is synchronous, so each call makes one trip to another thread.

use std::{ops::RangeInclusive, sync::Arc};

use quern_proto::{BucketName, ObjectId, limits::MAX_PAGE_ITEMS, wire::ObjectItem};
use quern_store::{Bucket, Hold, HoldKey, HoldKind, NewHold, Precondition, Reader, Store};
use tokio::task::spawn_blocking;

use crate::{
    error::{Error, Result},
    keeper::{Arrived, Choose, Content, Found, Intake, Keeper, ListQuery, Listed, Locator, Written},
    pipeline::Pipeline,
};

/// All but the parts of unfinished uploads.
pub const LASTING_KINDS: [HoldKind; 4] = [HoldKind::Id, HoldKind::Name, HoldKind::LfsOid, HoldKind::CacheKey];

pub struct Local {
    pub name: BucketName,
    pub pipeline: Arc<Pipeline>,
}

impl Local {
    pub fn new(name: BucketName, pipeline: &Arc<Pipeline>) -> Arc<Self> {
        Arc::new(Self { name, pipeline: Arc::clone(pipeline) })
    }

    pub fn store(&self) -> &Store {
        &self.pipeline.store
    }

    /// Runs `work` where it may wait for the disk.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (local, request) = (Arc::clone(self), tracing::Span::current());
        spawn_blocking(move || request.in_scope(|| work(&local))).await?
    }

    /// No I/O.
    pub fn describe(&self) -> Result<Bucket> {
        self.store().bucket(&self.name).ok_or_else(|| Error::NoBucket(self.name.clone()))
    }

    /// Blocks.
    pub fn open(&self, locator: Locator) -> Result<(Option<Hold>, Reader)> {
        let with_hold = |(hold, reader)| (Some(hold), reader);
        let found = match &locator {
            Locator::Id(id) => self.store().read_object(&self.name, *id)?.map(|reader| (None, reader)),
            // A build cache's client rebuilds after a miss, which heals the entry, but not after an error.
            Locator::Key(key) if key.kind == HoldKind::CacheKey => self.open_sound(key)?.map(with_hold),
            Locator::Key(key) => self.store().read_hold(&self.name, key)?.map(with_hold),
        };
        found.ok_or_else(|| self.missing(locator))
    }

    /// Blocks. An object that is known to be damaged counts as absent, so that its client sends it again
    /// and heals it.
    pub fn open_sound(&self, key: &HoldKey) -> Result<Option<(Hold, Reader)>> {
        Ok(self.store().read_hold(&self.name, key)?.filter(|(_, reader)| !reader.is_known_damaged()))
    }

    /// Blocks. There are no bytes if it has more than `max_bytes`.
    pub fn read_small(&self, key: &HoldKey, max_bytes: u64) -> Result<Option<(Hold, Option<Vec<u8>>)>> {
        let Some((hold, reader)) = self.open_sound(key)? else { return Ok(None) };
        let mut bytes = (reader.size() <= max_bytes).then(|| vec![0; reader.size() as usize]);
        bytes.as_mut().map(|bytes| reader.read_at(0, bytes)).transpose()?;
        Ok(Some((hold, bytes)))
    }

    /// Blocks. Passes on every hold of a kind whose key begins with `prefix`, a page at a time.
    pub fn walk(
        &self,
        kind: HoldKind,
        prefix: &str,
        mut visit: impl FnMut(Vec<(HoldKey, Hold)>) -> Result<()>,
    ) -> Result<()> {
        let mut from = Vec::new();
        loop {
            let page = self.store().list_holds(&self.name, kind, prefix.as_bytes(), &from, MAX_PAGE_ITEMS)?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            from = [&last.key[..], &[0]].concat();
            visit(page)?;
        }
    }

    pub fn missing(&self, locator: Locator) -> Error {
        match (self.describe(), locator) {
            (Err(no_bucket), _) => no_bucket,
            (Ok(_), Locator::Id(id)) => Error::NoObject(id),
            (Ok(_), Locator::Key(key)) => Error::NoKey(key),
        }
    }

    fn holds_only_parts(&self) -> Result<bool> {
        let first_of = |kind| self.store().list_holds(&self.name, kind, &[], &[], 1);
        Ok(LASTING_KINDS
            .into_iter()
            .map(first_of)
            .collect::<quern_store::Result<Vec<_>>>()?
            .concat()
            .is_empty())
    }

    fn sound_size(&self, key: &HoldKey) -> Result<Option<u64>> {
        Ok(self.open_sound(key)?.map(|(hold, _)| hold.size))
    }
}

impl Keeper for Arc<Local> {
    async fn get<T: Send + 'static>(
        &self,
        locator: Locator,
        choose: impl Choose<T>,
    ) -> Result<(T, Option<Content>)> {
        self.blocking(move |local| {
            let downloads = &local.pipeline.downloads;
            let (hold, reader) = local.open(locator).inspect_err(|error| downloads.count_damage(error))?;
            let (choice, range) = choose(Found { id: reader.id(), size: reader.size(), hold });
            let download = range.map(|range| downloads.start(reader, range));
            Ok((choice, download.transpose()?.map(Content::Stored)))
        })
        .await
    }

    async fn bring(&self, _: &HoldKey) -> Result<()> {
        Ok(())
    }

    async fn current_hold(&self, key: HoldKey) -> Result<Option<Hold>> {
        self.blocking(move |local| Ok(local.store().find_hold(&local.name, &key)?)).await
    }

    async fn sizes(&self, keys: Vec<HoldKey>) -> Result<Vec<Result<Option<u64>>>> {
        self.blocking(move |local| keys.iter().map(|key| local.sound_size(key).map(Ok)).collect()).await
    }

    async fn already_held(&self, offered: Vec<(HoldKey, u64)>) -> Result<Vec<Option<u64>>> {
        self.blocking(move |local| offered.iter().map(|(key, _)| local.sound_size(key)).collect()).await
    }

    async fn list_holds(&self, query: ListQuery) -> Result<Listed<(HoldKey, Hold)>> {
        self.describe()?;
        let ListQuery { kind, prefix, from, limit, .. } = query;
        let list = move |local: &Local| {
            Ok(local.store().list_holds(&local.name, kind, prefix.as_bytes(), &from, limit + 1)?)
        };
        Ok(Listed::of(self.blocking(list).await?, limit))
    }

    async fn list_objects(&self, ids: RangeInclusive<ObjectId>, limit: usize) -> Result<Listed<ObjectItem>> {
        let list = move |local: &Local| Ok(local.store().list_objects(&local.name, ids, limit + 1)?);
        Ok(Listed::of(self.blocking(list).await?, limit))
    }

    fn admits(&self, kind: HoldKind, size: Option<u64>) -> Result<()> {
        Ok(self.store().admits(&self.name, kind, size)?)
    }

    async fn prepare(&self, _: Option<&HoldKey>, _: Option<u64>) -> Result<Intake> {
        Ok(Intake::STORED)
    }

    async fn commit(&self, arrived: Arrived, hold: NewHold, _: Option<ObjectId>) -> Result<Written> {
        Ok(arrived.received.ok_or(quern_store::Error::Interrupted)?.commit(hold).await?.into())
    }

    async fn release(&self, locator: Locator, condition: Precondition) -> Result<()> {
        self.blocking(move |local| {
            match (local.store().release(&local.name, &locator.hold_key(), condition)?, &locator) {
                (Some(_), _) => Ok(()),
                (None, &Locator::Id(id)) if local.store().find_object(&local.name, id)?.is_some() => {
                    Err(Error::HeldOtherwise(id))
                }
                (None, _) => Err(local.missing(locator)),
            }
        })
        .await
    }

    async fn delete(&self, force: bool) -> Result<()> {
        self.blocking(move |local| {
            // Unfinished uploads show in no list, so they do not keep a bucket.
            if !force && local.holds_only_parts()? {
                local.walk(HoldKind::Part, "", |parts| {
                    Ok(local.store().release_unchanged(&local.name, parts).map(drop)?)
                })?;
            }
            Ok(local.store().delete_bucket(&local.name, force)?)
        })
        .await
    }
}
