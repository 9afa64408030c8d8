//! An origin of any kind, with what every call to one needs: a limit on its pauses, and retries where they are
//! safe and of use.

use std::{
    ops::{Range, RangeInclusive},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use quern_client::Seed;
use quern_proto::{
    BucketName, ObjectId,
    limits::MAX_NAME_BYTES,
    wire::{HoldKind, ObjectItem},
};
use quern_store::{Hold, HoldKey, Precondition};

use super::{
    backend::{
        GitOrigin, ListOrigin, LockAnswer, LockRequest, MirrorOrigin, OriginBody, Outgoing, ReadOrigin,
        Remote, UNKNOWN_SIZE, WriteOrigin,
    },
    condition::Condition,
    git_terms::{Advertised, RepositoryPath},
    key::{OriginKey, shared_kind},
    metrics::OriginMetrics,
    probe::Prober,
    pulse::Pulse,
    retry::Patience,
};
use crate::{
    config::BucketConfig,
    error::origin::{Error, Result},
    keeper::{ListQuery, Listed},
};

/// An origin may pass a write on before it answers, so its silence gets a second more for each of these.
const SLOWEST_BYTES_PER_SECOND: u64 = 128 << 10;

/// When a call that has failed may be made again. One that was throttled has done nothing, and always may.
#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    /// It may have taken effect, and would then meet its own work.
    Never,
    UnlessDown,
    /// It has come some way, and is worth sitting out a short outage for.
    Always,
}

pub struct Origin {
    pub bucket: BucketName,
    pub metrics: OriginMetrics,
    pub condition: Arc<Condition>,
    pub prober: Arc<Prober>,
    /// No range is answered before its whole object has been checked.
    pub checks_ranges: bool,
    backend: Arc<dyn ReadOrigin>,
    is_read_only: bool,
    timeout: Duration,
}

impl Origin {
    pub fn new(
        name: &BucketName,
        backend: Arc<dyn ReadOrigin>,
        config: &BucketConfig,
        metrics: OriginMetrics,
    ) -> Arc<Self> {
        let (condition, timeout) = (Arc::new(Condition::new(metrics.up.clone())), config.origin_timeout());
        Arc::new(Self {
            bucket: name.clone(),
            prober: Prober::new(name.clone(), Arc::clone(&backend), Arc::clone(&condition), timeout),
            condition,
            metrics,
            checks_ranges: config.origin_check_ranges,
            backend,
            is_read_only: config.origin_read_only,
            timeout,
        })
    }

    /// `None` if it does not keep such holds.
    pub fn kind_for(&self, kind: quern_store::HoldKind) -> Option<HoldKind> {
        shared_kind(kind).filter(|&kind| self.backend.keeps(kind))
    }

    /// `None` if it does not keep such holds.
    pub fn key_for(&self, key: &HoldKey) -> Option<OriginKey> {
        let key = self.kind_for(key.kind).and_then(|_| OriginKey::of(key))?;
        let Some(mirror) = self.mirror() else { return Some(key) };
        Some(OriginKey {
            text: mirror.name_for(&key.text).filter(|name| name.len() <= MAX_NAME_BYTES)?,
            ..key
        })
    }

    pub fn mirror(&self) -> Option<&dyn MirrorOrigin> {
        self.backend.mirror()
    }

    pub fn git(&self) -> Option<&dyn GitOrigin> {
        self.backend.git()
    }

    pub async fn advertise(&self, path: &RepositoryPath) -> Result<Option<Advertised>> {
        let host = self.git().ok_or(Error::Missing)?;
        Ok(self.read(|| host.advertise(path)).await?.inspect(|_| self.condition.note_proof()))
    }

    /// Whether it is down or has asked to be left alone, so that a copy should not wait for its word.
    pub fn is_unavailable(&self) -> bool {
        self.condition.is_down() || self.condition.quiet_time().is_some()
    }

    pub fn expect_size(&self, key: &OriginKey, size: u64) {
        self.backend.expect_size(key, size);
    }

    pub fn admits_writes(&self, kind: HoldKind) -> Result<()> {
        self.writer(kind).map(drop)
    }

    fn writer(&self, kind: HoldKind) -> Result<&dyn WriteOrigin> {
        let writer = self.backend.writer().filter(|_| !self.is_read_only).ok_or(Error::ReadOnly)?;
        writer.admits_kind(kind).map(|()| writer)
    }

    fn lister(&self) -> Result<&dyn ListOrigin> {
        self.backend
            .lister()
            .ok_or_else(|| Error::unsupported("this bucket's origin cannot list what it has"))
    }

    /// Spares a client the sending of a body that is bound to fail.
    pub async fn prepare_write(&self, key: Option<OriginKey>) -> Result<()> {
        key.map_or(Ok(()), |key| self.writer(key.kind)?.admits_key(&key))?;
        if self.condition.is_down() {
            self.find(&OriginKey::for_probes()).await?;
        }
        Ok(())
    }

    pub async fn find(&self, key: &OriginKey) -> Result<Option<Remote>> {
        let found = self.read(|| self.backend.find(key)).await?;
        Ok(found.inspect(|_| self.condition.note_proof()))
    }

    pub fn takes_batches(&self) -> bool {
        self.backend.batcher().is_some()
    }

    /// One answer for each key, from one request. Only if it [takes batches](Self::takes_batches).
    pub async fn find_all(&self, keys: &[OriginKey]) -> Result<Vec<Result<Option<Remote>>>> {
        let batcher = self.backend.batcher().ok_or(Error::Missing)?;
        let found = self.read(|| batcher.find_all(keys)).await?;
        if found.iter().any(|remote| matches!(remote, Ok(Some(_)))) {
            self.condition.note_proof();
        }
        Ok(found)
    }

    /// The size of each of these that it has already. `None` if it must be asked about each.
    pub async fn offer(&self, objects: &[(OriginKey, u64)]) -> Result<Option<Vec<Option<u64>>>> {
        let Some(batcher) = self.backend.batcher().filter(|_| !self.is_read_only) else { return Ok(None) };
        self.read(|| batcher.offer(objects)).await.inspect(|_| self.condition.note_traffic()).map(Some)
    }

    /// Exactly these bytes of this version. After a break it asks for the rest.
    pub fn open(self: &Arc<Self>, remote: Arc<Remote>, range: Range<u64>, seed: Arc<dyn Seed>) -> OriginBody {
        let pulse = Pulse::new(Some(self.metrics.clone()));
        let reading = Reading {
            origin: Arc::clone(self),
            remote,
            rest: range,
            seed,
            pulse,
            body: None,
            has_begun: false,
        };
        let pieces = stream::try_unfold(reading, |mut reading| async {
            Ok(reading.next().await?.map(|piece| (piece, reading)))
        });
        pieces.boxed()
    }

    pub async fn put(&self, key: &OriginKey, object: &Outgoing, condition: Precondition) -> Result<Hold> {
        let (writer, repeat) = (self.writer(key.kind)?, repeat_for(&condition));
        let put = || writer.put(key, object, condition.clone());
        self.call(Patience::TRANSFER, repeat, object.size, put).await.inspect(|_| self.condition.note_proof())
    }

    /// Says whether there was such a hold.
    pub async fn release(&self, key: &OriginKey, condition: Precondition) -> Result<bool> {
        let (writer, mut tries) = (self.writer(key.kind)?, 0);
        let release = || {
            tries += 1;
            writer.release(key, condition.clone())
        };
        let was_held = self.call(Patience::READ, repeat_for(&condition), 0, release).await?;
        // An earlier try may be why it is gone.
        Ok(was_held || (tries > 1 && self.find(key).await?.is_none()))
    }

    pub async fn list(&self, kind: HoldKind, query: &ListQuery) -> Result<Listed<(HoldKey, Hold)>> {
        let lister = self.lister()?;
        self.read(|| lister.list(kind, query)).await
    }

    pub async fn list_objects(
        &self,
        ids: RangeInclusive<ObjectId>,
        limit: usize,
    ) -> Result<Listed<ObjectItem>> {
        let lister = self.lister()?;
        self.read(|| lister.list_objects(ids.clone(), limit)).await
    }

    pub async fn ask_about_locks(&self, request: &LockRequest) -> Result<LockAnswer> {
        let cause = "this bucket's origin keeps no locks";
        let locks = self.backend.locks().ok_or_else(|| Error::unsupported(cause))?;
        if request.is_change() && self.is_read_only {
            return Err(Error::ReadOnly);
        }
        let repeat = if request.is_change() { Repeat::Never } else { Repeat::UnlessDown };
        self.call(Patience::READ, repeat, 0, || locks.ask(request)).await
    }

    async fn read<T, F: Future<Output = Result<T>>>(&self, request: impl FnMut() -> F) -> Result<T> {
        self.call(Patience::READ, Repeat::UnlessDown, 0, request).await
    }

    async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        mut patience: Patience,
        repeat: Repeat,
        sent_bytes: u64,
        mut request: impl FnMut() -> F,
    ) -> Result<T> {
        let longest_silence = self.timeout + Duration::from_secs(sent_bytes / SLOWEST_BYTES_PER_SECOND);
        let may_go_on = |silent| silent < longest_silence && !self.condition.is_down();
        loop {
            self.sit_out_throttling(&mut patience).await?;
            let pulse = Pulse::new(Some(self.metrics.clone()));
            match pulse.watch(self.timeout, may_go_on, async { request().await }).await {
                Ok(answer) => {
                    self.condition.note_answer();
                    return Ok(answer);
                }
                Err(error) => self.pause_or_fail(error, &mut patience, repeat).await?,
            }
        }
    }

    async fn sit_out_throttling(&self, patience: &mut Patience) -> Result<()> {
        while let Some(wait) = self.condition.quiet_time() {
            if !patience.spend(wait) {
                return Err(Error::Throttled(Some(wait)));
            }
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    /// Returns when it is time for the next try. A failed request is never an outage by itself: a probe decides.
    async fn pause_or_fail(&self, error: Error, patience: &mut Patience, repeat: Repeat) -> Result<()> {
        self.note_failure(&error);
        let (mut may_repeat, mut verdict) = (true, error.clone());
        match &error {
            Error::Throttled(Some(wait)) => self.condition.keep_quiet_for(*wait),
            Error::Down(cause) => {
                let is_down = self.prober.confirms_outage().await;
                may_repeat = repeat == Repeat::Always || (repeat == Repeat::UnlessDown && !is_down);
                if !is_down {
                    verdict = Error::Failed(cause.clone());
                }
            }
            Error::Timeout(_) => self.prober.probe_soon(),
            _ => {}
        }
        let pause = patience.pause_after(&error).filter(|_| may_repeat).ok_or(verdict)?;
        tokio::time::sleep(pause).await;
        Ok(())
    }

    pub fn note_failure(&self, error: &Error) {
        let Some(cause) = error.cause() else { return };
        self.metrics.errors.inc();
        if !self.condition.is_down() {
            tracing::warn!("a request to the origin of {} failed: {cause:?}", self.bucket);
        }
    }
}

fn repeat_for(condition: &Precondition) -> Repeat {
    if matches!(condition, Precondition::Any) { Repeat::UnlessDown } else { Repeat::Never }
}

/// A range on its way from the origin, over as many connections as it takes.
struct Reading {
    origin: Arc<Origin>,
    remote: Arc<Remote>,
    rest: Range<u64>,
    seed: Arc<dyn Seed>,
    pulse: Arc<Pulse>,
    body: Option<OriginBody>,
    has_begun: bool,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let Self { origin, remote, rest, seed, pulse, body, has_begun } = self;
        let (mut patience, repeat) = if *has_begun {
            (Patience::TRANSFER, Repeat::Always)
        } else {
            (Patience::READ, Repeat::UnlessDown)
        };
        while body.is_some() || !rest.is_empty() {
            let has_worked = body.is_some();
            if !has_worked {
                origin.sit_out_throttling(&mut patience).await?;
            }
            let attempt = async {
                let pieces = match body {
                    Some(pieces) => pieces,
                    None => body.insert(remote.source.open(rest.clone(), Arc::clone(seed)).await?),
                };
                pieces.try_next().await
            };
            let wrong = |what| Error::Wrong(format!("it sent {what} bytes than it announced"));
            let error = match pulse.watch(origin.timeout, |_| false, attempt).await {
                Ok(Some(piece)) if piece.len() as u64 > rest.end - rest.start => wrong("more"),
                Ok(Some(piece)) => {
                    (rest.start, *has_begun) = (rest.start + piece.len() as u64, true);
                    origin.condition.note_traffic();
                    return Ok(Some(piece));
                }
                Ok(None) if rest.end == UNKNOWN_SIZE => break,
                _ if rest.is_empty() => break,
                Ok(None) => wrong("fewer"),
                // A connection that has gone dead says nothing about the next one.
                Err(Error::Timeout(_)) if has_worked => {
                    *body = None;
                    continue;
                }
                Err(error) => error,
            };
            *body = None;
            origin.pause_or_fail(error, &mut patience, repeat).await?;
        }
        Ok(None)
    }
}
