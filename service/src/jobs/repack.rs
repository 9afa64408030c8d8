//! Repack: runs the store's rounds on the engine, starts by itself, and takes only what uploads leave.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use parking_lot::Mutex;
use quern_proto::wire::{JobProgress, RepackReport};
use quern_store::{RepackCrew, Repacked};

use rustix::time::{ClockId, clock_gettime};

use super::workshop::Workshop;

/// A round's work is durable only at its end, and its bases are pinned until then.
const ROUND: Duration = Duration::from_secs(5);
/// The node counts as busy for this long after a commit.
const CALM: Duration = Duration::from_millis(250);
/// Beside uploads, the cores that are spare are counted anew this often.
const BUSY_ROUND: Duration = Duration::from_secs(1);
/// Without a pause in the uploads, a repack starts after so many times `repack.idle`.
const PATIENCE: u32 = 5;
/// Uploads that leave no core slow a repack to one small page in this time, but never stop it.
const MAX_YIELD: Duration = Duration::from_secs(1);
const SMALL_PAGE_BYTES: usize = 1 << 20;
const LOAD_SAMPLE: Duration = Duration::from_millis(100);
/// Reclaiming reads every slot's row, so a long run does it only this often.
const RECLAIM_EVERY: Duration = Duration::from_secs(120);

/// Calls `start` whenever there are unseen chunks and nothing has been written for `idle`, or they have
/// waited too long for that.
pub async fn when_idle(workshop: &Workshop, idle: Duration, start: impl Fn()) {
    // A run that fails is not tried again until something has changed. The count of chunks alone
    // would not tell: an upload may bring just as many as the last run saw.
    let (mut tried, mut waits) = (None, 0);
    loop {
        let commits = workshop.store.commits();
        tokio::time::sleep(idle).await;
        let is_idle = workshop.store.commits() == commits && !workshop.pipeline.engine().is_busy();
        let pending_chunks = workshop.store.stats().repack_pending_chunks;
        let state = (commits, pending_chunks);
        waits = if pending_chunks > 0 { PATIENCE.min(waits + 1) } else { 0 };
        if (is_idle || waits == PATIENCE) && pending_chunks > 0 && tried.replace(state) != Some(state) {
            waits = 0;
            start();
        }
    }
}

pub struct Repack<'a> {
    workshop: &'a Workshop,
    progress: &'a (dyn Fn(JobProgress) + Sync),
    /// The store's count of commits, and until when its last change makes the node busy.
    traffic: Mutex<(u64, Instant)>,
}

impl<'a> Repack<'a> {
    pub fn new(workshop: &'a Workshop, progress: &'a (dyn Fn(JobProgress) + Sync)) -> Self {
        Self { workshop, progress, traffic: Mutex::new((workshop.store.commits(), Instant::now())) }
    }

    /// Sees as many chunks as were waiting when it began.
    pub fn run(&self) -> anyhow::Result<RepackReport> {
        let store = &self.workshop.store;
        let total = store.stats().repack_pending_chunks;
        let (mut all, mut unreclaimed, mut reclaimed_at) =
            (Repacked::default(), Repacked::default(), Instant::now());
        let mut is_done = total == 0;
        while !is_done {
            let round = self.round(JobProgress { done: all.chunks_seen, total })?;
            self.workshop.metrics.repacked(&round.repacked);
            all.add(&round.repacked);
            unreclaimed.add(&round.repacked);
            is_done = round.is_last || all.chunks_seen >= total;
            if is_done || round.is_short_of_room || reclaimed_at.elapsed() > RECLAIM_EVERY {
                store.reclaim_repacked(&std::mem::take(&mut unreclaimed))?;
                reclaimed_at = Instant::now();
            }
        }
        (self.progress)(JobProgress { done: all.chunks_seen, total: all.chunks_seen });
        tracing::info!(
            chunks_seen = all.chunks_seen,
            deltas_made = all.deltas_made,
            saved_bytes = all.saved_bytes,
            "repack finished"
        );
        let mut report = RepackReport::default();
        report.chunks_seen = all.chunks_seen;
        report.bytes_seen = all.bytes_seen;
        report.chunks_compressed = all.chunks_compressed;
        report.deltas_made = all.deltas_made;
        report.damaged_chunks = all.chunks_damaged;
        report.saved_bytes = all.saved_bytes;
        Ok(report)
    }

    fn round(&self, before: JobProgress) -> anyhow::Result<quern_store::RepackRound> {
        let (engine, stopping) = (self.workshop.pipeline.engine(), &self.workshop.stopping);
        let (mut threads, mut page_bytes) = engine.repack_pace();
        let (yield_until, mut is_beside_uploads) = (Instant::now() + MAX_YIELD, false);
        while !stopping.is_cancelled() && self.is_busy() && !is_beside_uploads {
            // Half of them, since uploads come in bursts and a repack also takes the disk's time.
            let spare = (spare_cores() / 2.0).round() as usize;
            is_beside_uploads = spare > 0 || Instant::now() >= yield_until;
            if is_beside_uploads {
                (threads, page_bytes) =
                    if spare > 0 { (threads.min(spare), page_bytes) } else { (0, SMALL_PAGE_BYTES) };
            }
        }
        ensure!(!stopping.is_cancelled(), "the daemon is stopping, and the next repack goes on from here");
        let round_end = Instant::now() + if is_beside_uploads { BUSY_ROUND } else { ROUND };
        let goes_on = |dealt: u64| {
            (self.progress)(JobProgress { done: (before.done + dealt).min(before.total), ..before });
            let has_room = if is_beside_uploads { threads > 0 } else { !self.is_busy() };
            has_room && !stopping.is_cancelled() && Instant::now() < round_end
        };
        let crew = RepackCrew { threads, page_bytes, recoder: &|| engine.recoder(), goes_on: &goes_on };
        Ok(self.workshop.store.repack_round(&crew)?)
    }

    fn is_busy(&self) -> bool {
        let (commits, now) = (self.workshop.store.commits(), Instant::now());
        let mut traffic = self.traffic.lock();
        if traffic.0 != commits || self.workshop.pipeline.engine().is_busy() {
            *traffic = (commits, now + CALM);
        }
        now < traffic.1
    }
}

/// Those of the daemon's cores that it leaves unused over the next moment, in which no round runs.
fn spare_cores() -> f64 {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let (started, before) = (Instant::now(), used());
    thread::sleep(LOAD_SAMPLE);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    cores as f64 - used().saturating_sub(before).div_duration_f64(started.elapsed())
}
