//! What a bucket with an origin holds, found out without fetching any of it.

use std::{
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use quern_proto::{
    ObjectId,
    wire::{HoldKind, ObjectItem},
};
use quern_store::{Hold, HoldKey};

use super::{
    copies::Copies,
    locate::{Finder, Purpose, Whereabouts},
};
use crate::{
    error::{Error, Result, origin},
    keeper::{Keeper, ListQuery, Listed},
    origin::{key::OriginKey, watched::Origin},
};

const LOOKUPS_AT_ONCE: usize = 16;

pub struct Lookups {
    origin: Arc<Origin>,
    copies: Copies,
    finder: Finder,
}

impl Lookups {
    pub fn new(origin: Arc<Origin>, copies: Copies, finder: Finder) -> Self {
        Self { origin, copies, finder }
    }

    /// Once the whole origin has failed, the other keys get only their copies, so that a batch waits for it once.
    pub async fn sizes(&self, keys: Vec<HoldKey>) -> Result<Vec<Result<Option<u64>>>> {
        let keys = Vec::from_iter(keys.iter().map(|key| self.origin.key_for(key)));
        if self.origin.takes_batches() && keys.iter().flatten().all(|key| key.digest().is_some()) {
            return self.sizes_in_one_batch(keys).await;
        }
        let outage = &OnceLock::<origin::Error>::new();
        let sizes = stream::iter(keys).map(|key| async move {
            let Some(key) = key else { return Ok(None) };
            if let Some(cause) = outage.get() {
                let copy = self.copies.find(&key).await?;
                return Ok(Some(copy.ok_or_else(|| cause.clone())?.reader.size()));
            }
            match self.finder.locate(&key, Purpose::Look).await {
                Ok(Whereabouts::Nowhere) => Ok(None),
                Ok(Whereabouts::Here(copy)) => Ok(Some(copy.reader.size())),
                Ok(Whereabouts::Away(miss)) => Ok(Some(miss.remote.hold.size)),
                Err(Error::Origin(cause)) if !cause.is_about_one_object() => {
                    Err(outage.get_or_init(|| cause).clone().into())
                }
                Err(error) => Err(error),
            }
        });
        Ok(sizes.buffered(LOOKUPS_AT_ONCE).collect().await)
    }

    /// The keys are hashes, so a copy needs no word from the origin.
    async fn sizes_in_one_batch(&self, keys: Vec<Option<OriginKey>>) -> Result<Vec<Result<Option<u64>>>> {
        let (mut sizes, mut indices, mut lacking) = (Vec::new(), Vec::new(), Vec::new());
        for key in keys {
            let copy = if let Some(key) = &key { self.copies.find(key).await? } else { None };
            if let Some(key) = key.filter(|_| copy.is_none()) {
                indices.push(sizes.len());
                lacking.push(key);
            }
            sizes.push(Ok(copy.map(|copy| copy.reader.size())));
        }
        for (index, found) in indices.into_iter().zip(self.finder.find_all(&lacking).await) {
            sizes[index] = found.map(|remote| remote.map(|it| it.hold.size)).map_err(Error::from);
        }
        Ok(sizes)
    }

    /// A copy is no reason to skip an upload: only the origin can say that it has the object.
    pub async fn already_held(&self, offered: Vec<(HoldKey, u64)>) -> Result<Vec<Option<u64>>> {
        let offered =
            Vec::from_iter(offered.iter().map(|(key, size)| Some((self.origin.key_for(key)?, *size))));
        if let Some(objects) = offered.iter().cloned().collect::<Option<Vec<_>>>()
            && let Some(held) = self.origin.offer(&objects).await?
        {
            return Ok(held);
        }
        let held = stream::iter(offered).map(|object| async move {
            let Some((key, size)) = object else { return Ok(None) };
            self.origin.expect_size(&key, size);
            Ok(self.origin.find(&key).await?.map(|remote| remote.hold.size))
        });
        held.buffered(LOOKUPS_AT_ONCE).try_collect().await
    }

    /// The origin's hold at this moment.
    pub async fn current_hold(&self, key: &OriginKey) -> Result<Option<Hold>> {
        if key.digest().is_some() {
            return Ok(self.origin.find(key).await?.map(|remote| remote.hold));
        }
        Ok(match self.finder.locate(key, Purpose::Confirm).await? {
            Whereabouts::Nowhere => None,
            Whereabouts::Here(copy) => copy.hold,
            Whereabouts::Away(miss) => Some(miss.hold()),
        })
    }

    pub async fn list(&self, kind: HoldKind, query: ListQuery) -> Result<Listed<(HoldKey, Hold)>> {
        if self.origin.mirror().is_some() {
            return self.copies.0.list_holds(query).await;
        }
        match self.unless_down(self.origin.list(kind, &query)).await? {
            Some(listed) => Ok(Listed { items: self.copies.fill_in(listed.items).await?, ..listed }),
            None => Ok(Listed { is_stale: true, ..self.copies.0.list_holds(query).await? }),
        }
    }

    pub async fn list_objects(
        &self,
        ids: RangeInclusive<ObjectId>,
        limit: usize,
    ) -> Result<Listed<ObjectItem>> {
        match self.unless_down(self.origin.list_objects(ids.clone(), limit)).await? {
            Some(listed) => Ok(listed),
            None => Ok(Listed { is_stale: true, ..self.copies.0.list_objects(ids, limit).await? }),
        }
    }

    /// Only an outage is a reason for a list that may lack most keys. Any other failure is passed on.
    async fn unless_down<T>(&self, listing: impl Future<Output = origin::Result<T>>) -> Result<Option<T>> {
        if self.origin.condition.is_down() {
            return Ok(None);
        }
        match listing.await {
            Err(origin::Error::Down(_) | origin::Error::Timeout(_))
                if self.origin.prober.confirms_outage().await =>
            {
                Ok(None)
            }
            listed => Ok(Some(listed?)),
        }
    }
}
