//! A bucket as one request sees it. Only a caller with the right can open one, so no protocol can forget
//! to ask.

use std::{
    marker::PhantomData,
    ops::{Range, RangeInclusive},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt, stream};
use quern_proto::{
    BucketName, ObjectId,
    wire::{ListedChunk, ObjectItem},
};
use quern_store::{Bucket, Hold, HoldKey, HoldKind, Metadata, NewHold, Precondition, Reader};

use super::{
    activity::Activity,
    kind::BucketKind,
    traffic::{Counted, Counts},
};
use crate::{
    access::policy::{Caller, Denied},
    edge::Edge,
    error::{Error, Result, origin},
    keeper::{Content, Found, Intake, Keeper, ListQuery, Listed, Locator},
    local::Local,
    origin::backend::{LockAnswer, LockRequest, Protocol},
};

#[derive(Clone)]
pub struct OpenBucket<Right> {
    pub(super) kind: BucketKind,
    skips_md5: bool,
    pub(super) only_appends: bool,
    must_ask: bool,
    activity: Arc<Activity>,
    right: PhantomData<Right>,
}

#[derive(Clone)]
pub struct MayRead;

#[derive(Clone)]
pub struct MayWrite;

/// A bucket that the caller may read.
pub type Readable = OpenBucket<MayRead>;
/// A bucket that the caller may write and delete, or for an upload at least append to.
pub type Writable = OpenBucket<MayWrite>;

/// What a bucket makes of an object that a client offers.
pub enum Offer {
    Wanted,
    /// The key already holds this many bytes.
    Held(u64),
    Refused(Error),
}

/// An object that stays readable while this lives.
pub struct Source {
    pub hold: Hold,
    /// All of it, unless this is narrowed.
    pub range: Range<u64>,
    pub(super) reader: Reader,
}

impl Source {
    pub(crate) fn is_known_damaged(&self) -> bool {
        self.reader.is_known_damaged()
    }
}

impl From<(Hold, Reader)> for Source {
    fn from((hold, reader): (Hold, Reader)) -> Self {
        Self { range: 0..hold.size, hold, reader }
    }
}

impl<Right> OpenBucket<Right> {
    pub(super) fn new(kind: BucketKind, skips_md5: bool, activity: Arc<Activity>) -> Self {
        Self { kind, skips_md5, only_appends: false, must_ask: false, activity, right: PhantomData }
    }

    pub(crate) fn counts(&self) -> Arc<Counts> {
        self.activity.traffic.of(self.local().store(), self.name())
    }

    fn count_miss(&self, error: &Error) {
        if matches!(error, Error::NoBucket(_) | Error::NoObject(_) | Error::NoKey(_)) {
            self.counts().misses.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn note_refusal(&self, error: &Error, size: Option<u64>) {
        self.activity.refusals.note(self.local().store(), error, size);
    }

    /// What this node's store has of it.
    pub(crate) fn local(&self) -> &Arc<Local> {
        match &self.kind {
            BucketKind::Local(local) => local,
            BucketKind::Edge(edge) => &edge.local,
        }
    }

    pub(crate) fn edge(&self) -> Option<&Arc<Edge>> {
        match &self.kind {
            BucketKind::Local(_) => None,
            BucketKind::Edge(edge) => Some(edge),
        }
    }

    pub fn name(&self) -> &BucketName {
        &self.local().name
    }

    pub fn has_origin(&self) -> bool {
        self.edge().is_some()
    }

    /// `None` unless it is a mirror.
    pub fn protocol(&self) -> Option<Protocol> {
        Some(self.edge()?.origin.mirror()?.protocol())
    }

    /// Whether S3's entity tags go without an MD5 here.
    pub fn skips_md5(&self) -> bool {
        self.skips_md5
    }

    pub fn describe(&self) -> Result<Bucket> {
        self.local().describe()
    }

    /// The same bucket, if the caller may read it too.
    pub fn for_reading(&self, caller: &Caller) -> std::result::Result<Readable, Denied> {
        caller.read(self.name()).map(|()| self.for_own_reading())
    }

    /// For reads whose results the caller does not see.
    pub(crate) fn for_own_reading(&self) -> Readable {
        Readable::new(self.kind.clone(), self.skips_md5, Arc::clone(&self.activity))
    }

    /// Fetches an object whose id nobody knows yet, so that the next look finds one.
    pub async fn identify(&self, locator: &Locator) -> Result<()> {
        let Some(edge) = self.edge() else { return Ok(()) };
        Box::pin(edge.identify(&locator.hold_key())).await
    }
}

impl Readable {
    /// Its reads ask the origin, if that can be asked, however fresh a copy is.
    pub fn rechecking(self, must_ask: bool) -> Self {
        Self { must_ask, ..self }
    }

    /// The same bucket, with another origin.
    pub(crate) fn through(self, edge: Arc<Edge>) -> Self {
        Self { kind: BucketKind::Edge(edge), ..self }
    }

    /// All of an object and its metadata, read as a client would: a mirror may have to serve it without a copy.
    pub async fn document(&self, key: HoldKey, max_bytes: u64) -> Result<(Metadata, Vec<u8>)> {
        let choose = move |found: Found| (found.hold, Some(0..found.size));
        let (hold, pieces) = self.get(Locator::Key(key), choose).await?;
        let (mut pieces, mut bytes) = (stream::iter(pieces).flatten(), Vec::new());
        while let Some(piece) = pieces.try_next().await? {
            bytes.extend(piece);
            if bytes.len() as u64 > max_bytes {
                return Err(Error::TooLarge(ByteSize(max_bytes)));
            }
        }
        Ok((hold.map(|hold| hold.metadata).unwrap_or_default(), bytes))
    }

    /// Finds an object and asks `choose` which of its bytes to send, if any. The first of them are read
    /// here too: a small object then needs no second trip, and early damage gets a proper error.
    pub async fn get<T: Send + 'static>(
        &self,
        locator: Locator,
        choose: impl Fn(Found) -> (T, Option<Range<u64>>) + Send + Sync + 'static,
    ) -> Result<(T, Option<Counted<Content>>)> {
        let got = match self.edge().filter(|_| self.must_ask) {
            Some(edge) => Box::pin(edge.read(locator, true, choose)).await,
            None => self.kind.get(locator, choose).await,
        };
        let (choice, content) = got.inspect_err(|error| self.count_miss(error))?;
        let counts = self.counts();
        counts.hits.fetch_add(1, Relaxed);
        Ok((choice, content.map(|bytes| Counted { bytes, counts })))
    }

    /// Up to `limit` of an object's chunks, from the one that contains `offset`.
    pub async fn manifest(
        &self,
        id: ObjectId,
        offset: u64,
        limit: usize,
        with_bases: bool,
    ) -> Result<Vec<ListedChunk>> {
        self.kind.bring(&HoldKey::id(id)).await?;
        let read = move |local: &Local| {
            let (_, reader) = local.open(Locator::Id(id))?;
            Ok(if offset < reader.size() {
                reader.list_chunks(offset, limit, with_bases)?
            } else {
                Vec::new()
            })
        };
        self.local().blocking(read).await
    }

    /// The object, which stays readable for as long as the reader lives.
    pub(crate) async fn reader(&self, id: ObjectId) -> Result<Reader> {
        self.kind.bring(&HoldKey::id(id)).await?;
        self.local().blocking(move |local| Ok(local.open(Locator::Id(id))?.1)).await
    }

    pub async fn source(&self, key: HoldKey) -> Result<Source> {
        self.kind.bring(&key).await?;
        let open = move |local: &Local| match local.store().read_hold(&local.name, &key)? {
            Some(found) => Ok(found.into()),
            None => Err(local.missing(Locator::Key(key))),
        };
        self.local().blocking(open).await
    }

    /// All of an object, for the daemon's own use. `None` if it is larger than `max_bytes`.
    pub async fn read_small(&self, key: HoldKey, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        self.kind.bring(&key).await.inspect_err(|error| self.count_miss(error))?;
        let read = move |local: &Local| Ok(local.read_small(&key, max_bytes)?.ok_or(Error::NoKey(key))?.1);
        let local = self.local();
        local.blocking(read).await.inspect_err(|error| {
            self.count_miss(error);
            local.pipeline.downloads.count_damage(error);
        })
    }

    /// The size behind each key, or why its origin could not tell. It counts as use of a cached object.
    pub async fn sizes(&self, keys: Vec<HoldKey>) -> Result<Vec<Result<Option<u64>>>> {
        let sizes = self.kind.sizes(keys).await?;
        let absent = sizes.iter().filter(|size| matches!(size, Ok(None))).count();
        self.counts().misses.fetch_add(absent as u64, Relaxed);
        Ok(sizes)
    }

    pub async fn list_holds(&self, query: ListQuery) -> Result<Listed<(HoldKey, Hold)>> {
        self.kind.list_holds(query).await
    }

    pub async fn list_objects(
        &self,
        ids: RangeInclusive<ObjectId>,
        limit: usize,
    ) -> Result<Listed<ObjectItem>> {
        self.describe()?;
        if ids.is_empty() { Ok(Listed::default()) } else { self.kind.list_objects(ids, limit).await }
    }

    /// Passes on the size that a client expects behind a key, without which some origins find nothing.
    pub fn expect_size(&self, key: &HoldKey, size: u64) {
        if let Some(edge) = self.edge() {
            edge.expect_size(key, size);
        }
    }

    /// Whether reading the object would need a fetch.
    pub async fn is_away(&self, locator: &Locator) -> Result<bool> {
        let Some(edge) = self.edge() else { return Ok(false) };
        Box::pin(edge.is_away(&locator.hold_key())).await
    }

    /// What this node has, with no word from the origin.
    pub async fn list_copies(&self, query: ListQuery) -> Result<Listed<(HoldKey, Hold)>> {
        self.edge().ok_or(origin::Error::Missing)?.local.list_holds(query).await
    }

    /// The prefixes whose copies are never evicted.
    pub async fn pins(&self) -> Result<Vec<HoldKey>> {
        let local = &self.edge().ok_or(origin::Error::Missing)?.local;
        local.blocking(|local| Ok(local.store().pinned(&local.name)?)).await
    }

    /// The pairs are those of Git LFS's query.
    pub async fn list_locks_at_origin(&self, pairs: Vec<(String, String)>) -> Result<LockAnswer> {
        Ok(self
            .edge()
            .ok_or(origin::Error::Missing)?
            .origin
            .ask_about_locks(&LockRequest::List(pairs))
            .await?)
    }

    /// Asks the origin now, and returns once this node has a copy of the current version.
    pub async fn pull(&self, locator: Locator) -> Result<Found> {
        self.edge().ok_or(origin::Error::Missing)?.pull(locator).await
    }
}

impl Writable {
    /// The hold that a write would replace, for testing its conditions.
    pub async fn current_hold(&self, key: HoldKey) -> Result<Option<Hold>> {
        self.kind.current_hold(key).await
    }

    /// Answers for each key and size, before any body is sent.
    pub async fn offer(&self, objects: Vec<(HoldKey, u64)>) -> Result<Vec<Offer>> {
        let asked = Vec::from_iter(objects.iter().map(|(key, size)| (key.kind, *size)));
        let admit = |(kind, size)| -> Result<()> {
            let admitted =
                self.admits(kind, Some(size)).and_then(|()| Ok(self.local().store().writable()?));
            admitted.inspect_err(|error| self.note_refusal(error, Some(size)))
        };
        let judge = |(held, asked): (Option<u64>, _)| {
            held.map_or_else(|| admit(asked).map_or_else(Offer::Refused, |()| Offer::Wanted), Offer::Held)
        };
        Ok(self.kind.already_held(objects).await?.into_iter().zip(asked).map(judge).collect())
    }

    /// The size that a client's upload has left under the key. It waits for one that is still on its way to the origin.
    pub async fn uploaded_size(&self, key: HoldKey, size: u64) -> Result<Option<u64>> {
        if let Some(edge) = self.edge()
            && let Some(size) = Box::pin(edge.just_written(&key)).await
        {
            return Ok(Some(size));
        }
        Ok(self.kind.already_held(vec![(key, size)]).await?.pop().flatten())
    }

    pub async fn ask_origin_about_locks(&self, request: LockRequest) -> Result<LockAnswer> {
        Ok(self.edge().ok_or(origin::Error::Missing)?.origin.ask_about_locks(&request).await?)
    }

    /// Keeps the copies of the keys with this prefix from eviction, or lets them go. Says whether that is a change.
    pub async fn set_pinned(&self, mut prefix: HoldKey, is_pinned: bool) -> Result<bool> {
        let Edge { local, origin, .. } = &**self.edge().ok_or(origin::Error::Missing)?;
        if let Some(mirror) = origin.mirror().filter(|_| prefix.kind == HoldKind::Name) {
            prefix.key = mirror.pin_for(&String::from_utf8_lossy(&prefix.key)).into();
        }
        local.blocking(move |local| Ok(local.store().set_pinned(&local.name, &prefix, is_pinned)?)).await
    }

    /// Refuses what could never be stored here. No I/O.
    fn admits(&self, kind: HoldKind, size: Option<u64>) -> Result<()> {
        self.local().pipeline.limits.check_size(size.unwrap_or(0))?;
        self.kind.admits(kind, size)
    }

    /// Refuses an upload that is bound to fail, before its body is read. No key is the upload's own id.
    pub(crate) async fn prepare(&self, key: Option<&HoldKey>, size: Option<u64>) -> Result<Intake> {
        self.admits(key.map_or(HoldKind::Id, |key| key.kind), size)?;
        self.check_append(key, size).await?;
        self.kind.prepare(key, size).await
    }

    pub async fn release(&self, locator: Locator, condition: Precondition) -> Result<()> {
        self.kind.release(locator, condition).await
    }

    /// Gives a local hold other metadata, unless it has changed since it was read. Its date stays.
    pub async fn relabel(&self, key: HoldKey, read: Hold, metadata: Metadata) -> Result<()> {
        let (id, mut hold) = (read.object, NewHold::new(self.name().clone(), key));
        (hold.metadata, hold.modified, hold.condition) =
            (metadata, Some(read.modified), Precondition::Unchanged(read));
        self.local().blocking(move |local| Ok(local.store().hold(id, hold).map(drop)?)).await
    }

    /// It is no error if it exists.
    pub async fn create(&self) -> Result<Bucket> {
        self.local().blocking(|local| Ok(local.store().create_bucket(&local.name)?)).await
    }

    /// With `force`, whatever it holds goes too.
    pub async fn delete(&self, force: bool) -> Result<()> {
        self.kind.delete(force).await
    }

    /// Forgets this node's copy, if it has one. An id takes every key of that object with it.
    pub async fn purge(&self, key: &HoldKey) -> Result<()> {
        self.edge().ok_or(origin::Error::Missing)?.purge(key).await
    }

    /// Forgets all of this node's copies, its pins and its open multipart uploads.
    pub async fn purge_all(&self) -> Result<()> {
        self.edge().ok_or(origin::Error::Missing)?.purge_all().await
    }
}
