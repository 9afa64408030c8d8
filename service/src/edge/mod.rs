//! A bucket with an origin, where the local store holds only copies. Holds of a kind that the origin does
//! not keep, such as the parts of an open upload, are the local bucket's own.

mod check;
mod copies;
mod fetch;
mod fill;
mod key_state;
mod locate;
mod lookup;
mod parts;
mod policy;
mod read;
mod room;
mod span;
mod supply;
mod write;

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use quern_proto::{ObjectId, wire::ObjectItem};
use quern_store::{Hold, HoldKey, HoldKind, NewHold, Precondition};

pub use self::copies::OPEN_UPLOADS;
use self::{
    copies::Copies,
    fill::Fetcher,
    key_state::KeyStates,
    locate::{Finder, Purpose},
    lookup::Lookups,
    parts::Parts,
    read::{Reads, missing},
    room::Room,
    supply::Supply,
    write::Writes,
};
use crate::{
    error::{Result, origin},
    keeper::{Arrived, Choose, Content, Found, Intake, Keeper, ListQuery, Listed, Locator, Written},
    local::Local,
    origin::{
        backend::Outgoing,
        key::{OriginKey, shared_kind},
        watched::Origin,
    },
    pipeline::transit::Transit,
};

pub struct Edge {
    pub local: Arc<Local>,
    pub origin: Arc<Origin>,
    states: Arc<KeyStates>,
    room: Room,
    reads: Reads,
    lookups: Lookups,
    writes: Writes,
}

impl Edge {
    /// A copy under a name is served for `revalidate_after` without asking the origin.
    pub fn new(local: Arc<Local>, origin: Arc<Origin>, revalidate_after: Duration) -> Arc<Self> {
        Self::assemble(local, origin, KeyStates::new(revalidate_after))
    }

    /// For new settings that lead to the same objects. Its writes take turns with those still running here,
    /// and what has been confirmed stays so.
    pub fn successor(self: &Arc<Self>, origin: Arc<Origin>, revalidate_after: Duration) -> Arc<Self> {
        self.states.set_max_age(revalidate_after);
        if Arc::ptr_eq(&origin, &self.origin) {
            return Arc::clone(self);
        }
        Self::assemble(Arc::clone(&self.local), origin, Arc::clone(&self.states))
    }

    fn assemble(local: Arc<Local>, origin: Arc<Origin>, states: Arc<KeyStates>) -> Arc<Self> {
        let copies = Copies(Arc::clone(&local));
        let finder = Finder::new(Arc::clone(&origin), copies.clone(), Arc::clone(&states));
        let (supply, room) =
            (Supply::new(Arc::clone(&origin), Arc::clone(&local)), Room::new(Arc::clone(&local)));
        let fetcher = Fetcher::new(Arc::clone(&supply), room.clone());
        Arc::new(Self {
            reads: Reads::new(finder.clone(), fetcher, supply),
            lookups: Lookups::new(Arc::clone(&origin), copies.clone(), finder),
            writes: Writes::new(Arc::clone(&origin), copies, Arc::clone(&states)),
            states,
            room,
            local,
            origin,
        })
    }

    pub fn revalidate_after(&self) -> Duration {
        self.states.max_age()
    }

    pub fn expect_size(&self, key: &HoldKey, size: u64) {
        if let Some(key) = self.origin.key_for(key) {
            self.origin.expect_size(&key, size);
        }
    }

    pub async fn pull(&self, locator: Locator) -> Result<Found> {
        let key = self.origin.key_for(&locator.hold_key()).ok_or_else(|| self.local.missing(locator))?;
        let found = self.reads.bring(&key, Purpose::Confirm).await?;
        let pull = |part| async move { self.reads.bring(&part, Purpose::Confirm).await.map(drop) };
        Parts { origin: &self.origin, local: &self.local }.walk(key, pull).await.map(|_| found)
    }

    pub async fn read<T>(
        &self,
        locator: Locator,
        must_ask: bool,
        choose: impl Choose<T>,
    ) -> Result<(T, Option<Content>)>
    where
        T: Send + 'static,
    {
        match self.origin.key_for(&locator.hold_key()) {
            Some(key) => {
                self.reads.get(&key, if must_ask { Purpose::Recheck } else { Purpose::Read }, &choose).await
            }
            None => self.local.get(locator, choose).await,
        }
    }

    pub async fn is_away(&self, key: &HoldKey) -> Result<bool> {
        let Some(key) = self.origin.key_for(key) else { return Ok(false) };
        self.reads.is_away(&key).await
    }

    pub async fn identify(&self, key: &HoldKey) -> Result<()> {
        let Some(key) = self.origin.key_for(key) else { return Ok(()) };
        self.reads.identify(&key).await
    }

    pub async fn just_written(&self, key: &HoldKey) -> Option<u64> {
        self.writes.just_written(&self.origin.key_for(key)?).await
    }

    pub async fn purge(&self, key: &HoldKey) -> Result<()> {
        let Some(key) = self.origin.key_for(key).or_else(|| OriginKey::of(key)) else { return Ok(()) };
        let all = Parts { origin: &self.origin, local: &self.local }.walk(key, async |_| Ok(())).await?;
        for key in all {
            self.writes.purge(&key).await?;
        }
        Ok(())
    }

    pub async fn purge_all(&self) -> Result<()> {
        self.writes.purge_all().await
    }

    fn origin_admits(&self, kind: HoldKind) -> Result<()> {
        Ok(shared_kind(kind).map_or(Ok(()), |kind| self.origin.admits_writes(kind))?)
    }
}

impl Keeper for Edge {
    async fn get<T: Send + 'static>(
        &self,
        locator: Locator,
        choose: impl Choose<T>,
    ) -> Result<(T, Option<Content>)> {
        self.read(locator, false, choose).await
    }

    async fn bring(&self, key: &HoldKey) -> Result<()> {
        let Some(key) = self.origin.key_for(key) else { return Ok(()) };
        self.reads.bring(&key, Purpose::Look).await.map(drop)
    }

    async fn current_hold(&self, key: HoldKey) -> Result<Option<Hold>> {
        match self.origin.key_for(&key) {
            Some(key) => self.lookups.current_hold(&key).await,
            None => self.local.current_hold(key).await,
        }
    }

    async fn sizes(&self, keys: Vec<HoldKey>) -> Result<Vec<Result<Option<u64>>>> {
        match keys.first().and_then(|key| self.origin.kind_for(key.kind)) {
            Some(_) => self.lookups.sizes(keys).await,
            None => self.local.sizes(keys).await,
        }
    }

    async fn already_held(&self, offered: Vec<(HoldKey, u64)>) -> Result<Vec<Option<u64>>> {
        self.lookups.already_held(offered).await
    }

    async fn list_holds(&self, query: ListQuery) -> Result<Listed<(HoldKey, Hold)>> {
        match self.origin.kind_for(query.kind) {
            Some(kind) => self.lookups.list(kind, query).await,
            None => self.local.list_holds(query).await,
        }
    }

    async fn list_objects(&self, ids: RangeInclusive<ObjectId>, limit: usize) -> Result<Listed<ObjectItem>> {
        match self.origin.kind_for(HoldKind::Id) {
            Some(_) => self.lookups.list_objects(ids, limit).await,
            None => self.local.list_objects(ids, limit).await,
        }
    }

    /// `max_size` bounds the copies, and not what the origin takes.
    fn admits(&self, kind: HoldKind, size: Option<u64>) -> Result<()> {
        self.origin_admits(kind)?;
        self.local.admits(kind, size.filter(|_| self.origin.kind_for(kind).is_none()))
    }

    async fn prepare(&self, key: Option<&HoldKey>, size: Option<u64>) -> Result<Intake> {
        if self.origin.kind_for(key.map_or(HoldKind::Id, |key| key.kind)).is_none() {
            return Ok(Intake::STORED);
        }
        self.origin.prepare_write(key.and_then(OriginKey::of)).await?;
        let bytes = size.unwrap_or(0);
        self.room.check_disk(bytes).await?;
        let is_stored = self.room.admit(bytes, bytes).await.is_ok();
        Ok(Intake { transit: Some(Transit::new(self.local.store().clone(), size)), is_stored })
    }

    async fn commit(&self, mut arrived: Arrived, hold: NewHold, base: Option<ObjectId>) -> Result<Written> {
        let key = self.origin.key_for(hold.key.as_ref().unwrap_or(&HoldKey::id(arrived.id)));
        let Some((key, bytes)) = key.zip(arrived.transit.take()) else {
            return self.local.commit(arrived, hold, base).await;
        };
        let outgoing = Outgoing { id: arrived.id, size: arrived.size, bytes, metadata: hold.metadata, base };
        self.writes.commit(key, arrived.received, outgoing, hold.condition).await
    }

    async fn release(&self, locator: Locator, condition: Precondition) -> Result<()> {
        let key = locator.hold_key();
        let Some(key) = self.origin.key_for(&key) else {
            self.origin_admits(key.kind)?;
            return self.local.release(locator, condition).await;
        };
        if self.writes.release(key.clone(), condition).await? { Ok(()) } else { Err(missing(&key)) }
    }

    async fn delete(&self, _: bool) -> Result<()> {
        let cure =
            "this bucket has an origin: delete it there, or drop its copies with `quern rm --local --all`";
        Err(origin::Error::unsupported(cure).into())
    }
}
