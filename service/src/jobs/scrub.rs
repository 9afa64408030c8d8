//! Scrub: decode and hash every chunk, then check that every object and hold leads to sound ones.
//!
//! Several threads take pages of chunks from one cursor. They meet at the end of each round, when all
//! before the cursor is checked and it can be saved.

use std::{
    collections::HashSet,
    num::NonZeroUsize,
    thread,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use parking_lot::Mutex;
use quern_gpu::{Body, DownloadBuffer};
use quern_proto::{
    BucketName, ObjectId,
    limits::MAX_PAGE_ITEMS,
    wire::{DamagedObject, JobProgress, ScrubReport},
};
use quern_store::{Checked, HoldKey, HoldKind, ScrubPlan, Slot, Store};
use serde::{Deserialize, Serialize};

use super::{saved, workshop::Workshop};

const BOOKMARK_KEY: &str = "scrub-place";
const ROUND: Duration = Duration::from_secs(5);
const MAX_THREADS: usize = 16;
/// A GPU decodes many chunks in the time of one, so its pace grows with the page. Each thread holds one.
const MAX_PAGE_BYTES: u64 = 16 << 20;
/// Under a rate limit, pages shrink so that the load is even.
const MIN_PAGES_PER_SECOND: u64 = 8;
/// How long each page waits for uploads to pause. Endless uploads slow a scrub but never stop it.
const MAX_YIELD: Duration = Duration::from_millis(500);
const NAP: Duration = Duration::from_millis(10);
const ROWS_PER_CHECK: usize = 1000;

/// How far the chunks are checked. Objects and holds are quick, and are checked anew after a restart.
#[derive(Default, Serialize, Deserialize)]
struct Bookmark {
    next: Slot,
    report: ScrubReport,
}

struct Cursor {
    /// `None` past the last chunk.
    next: Option<Slot>,
    /// When the rate allows the next page.
    due: Instant,
}

pub fn is_unfinished(store: &Store) -> bool {
    saved::read::<Bookmark>(store, BOOKMARK_KEY).is_some()
}

pub struct Scrub<'a> {
    pub workshop: &'a Workshop,
    /// 0 for no limit.
    pub bytes_per_second: u64,
    pub progress: &'a (dyn Fn(JobProgress) + Sync),
}

impl Scrub<'_> {
    pub fn run(&self) -> anyhow::Result<ScrubReport> {
        let store = &self.workshop.store;
        store.check_tables(&|| !self.workshop.stopping.is_cancelled())?;
        let mut report = self.check_chunks()?;
        let mut named = HashSet::new();
        self.check_rows(&mut report, &mut named, |after| store.check_objects(after, ROWS_PER_CHECK))?;
        self.check_rows(&mut report, &mut named, |after| store.check_holds(after, ROWS_PER_CHECK))?;
        saved::write(store, BOOKMARK_KEY, None::<&Bookmark>);
        let ScrubReport { chunks_checked, damaged_chunks, damaged_objects, .. } = report;
        tracing::info!(chunks_checked, damaged_chunks, damaged_objects, "scrub finished");
        Ok(report)
    }

    fn check_chunks(&self) -> anyhow::Result<ScrubReport> {
        let store = &self.workshop.store;
        let resumed = saved::read::<Bookmark>(store, BOOKMARK_KEY);
        if let Some(bookmark) = &resumed {
            tracing::info!("scrub resumes after {} chunks", bookmark.report.chunks_checked);
        }
        let Bookmark { next, report } = resumed.unwrap_or_default();
        let (mut cursor, report) =
            (Mutex::new(Cursor { next: Some(next), due: Instant::now() }), Mutex::new(report));
        let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
        let buffers = Mutex::new(Vec::new());
        while let Some(next) = cursor.get_mut().next {
            saved::write(store, BOOKMARK_KEY, Some(&Bookmark { next, report: report.lock().clone() }));
            self.go_on()?;
            let round_end = Instant::now() + ROUND;
            let check_pages = || {
                while let Some(plan) = self.next_page(&cursor, round_end)? {
                    let (engine, free) = (self.workshop.pipeline.engine(), buffers.lock().pop());
                    let mut buffer =
                        free.map_or_else(|| engine.download_buffer(ScrubPlan::BUFFER_BYTES), Ok)?;
                    self.check_page(&plan, &mut buffer, &report)?;
                    buffers.lock().push(buffer);
                }
                anyhow::Ok(())
            };
            thread::scope(|scope| {
                let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(check_pages)));
                workers
                    .into_iter()
                    .try_for_each(|worker| worker.join().map_err(|_| anyhow!("a thread panicked"))?)
            })?;
        }
        Ok(report.into_inner())
    }

    /// Waits for the rate limit and for uploads. `None` ends the round.
    fn next_page(&self, cursor: &Mutex<Cursor>, round_end: Instant) -> anyhow::Result<Option<ScrubPlan>> {
        let mut cursor = cursor.lock();
        let Some(from) = cursor.next else { return Ok(None) };
        let yield_until = Instant::now() + MAX_YIELD;
        loop {
            let now = Instant::now();
            if now >= round_end || self.workshop.stopping.is_cancelled() {
                return Ok(None);
            } else if now >= cursor.due && (now >= yield_until || !self.workshop.pipeline.engine().is_busy())
            {
                break;
            }
            thread::sleep(if now < cursor.due { NAP.min(cursor.due - now) } else { NAP });
        }
        let rate = Some(self.bytes_per_second).filter(|&rate| rate > 0);
        let page_bytes =
            rate.map_or(MAX_PAGE_BYTES, |rate| (rate / MIN_PAGES_PER_SECOND).clamp(1, MAX_PAGE_BYTES));
        let planned_at = Instant::now();
        let plan = self.workshop.store.scrub_plan(from, page_bytes as usize)?;
        cursor.next = plan.as_ref().map(ScrubPlan::next);
        if let Some((plan, rate)) = plan.as_ref().zip(rate) {
            cursor.due = planned_at + Duration::from_secs_f64(plan.chunk_bytes() as f64 / rate as f64);
        }
        Ok(plan)
    }

    fn check_page(
        &self,
        plan: &ScrubPlan,
        buffer: &mut DownloadBuffer,
        report: &Mutex<ScrubReport>,
    ) -> anyhow::Result<()> {
        let store = &self.workshop.store;
        let page = store.scrub_read(plan, buffer)?;
        let chunks = page
            .bodies()
            .map(|it| (Body { codec: it.codec, size: it.size, payload: it.payload, base: it.base }, it.id));
        let is_sound = self.workshop.pipeline.engine().verify(page.bytes(), chunks);
        let wrong = Vec::from_iter((0..is_sound.len()).filter(|&index| !is_sound[index]));
        store.scrub_report(&page, &wrong)?;

        self.workshop.metrics.scrubbed_bytes.inc_by(plan.chunk_bytes());
        let mut report = report.lock();
        report.chunks_checked += plan.chunks() as u64;
        report.bytes_checked += plan.chunk_bytes();
        report.damaged_chunks += (wrong.len() + page.unreadable()) as u64;
        let done = report.chunks_checked;
        (self.progress)(JobProgress { done, total: store.stats().chunks.max(done) });
        Ok(())
    }

    /// `named` keeps an object that fails both checks from being listed twice.
    fn check_rows<Position>(
        &self,
        report: &mut ScrubReport,
        named: &mut HashSet<ObjectId>,
        check: impl Fn(Option<Position>) -> quern_store::Result<Checked<Position>>,
    ) -> anyhow::Result<()> {
        let mut after = None;
        loop {
            self.go_on()?;
            let checked = check(after)?;
            for object in checked.damaged.into_iter().filter(|object| named.insert(object.id)) {
                let held_as = Vec::from_iter(object.holds.iter().map(describe));
                tracing::error!(?held_as, "object {} is damaged: {}", object.id, object.cause);
                report.damaged_objects += 1;
                if report.damaged.len() < MAX_PAGE_ITEMS {
                    report.damaged.push(DamagedObject { id: object.id, held_as });
                }
            }
            after = checked.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    fn go_on(&self) -> anyhow::Result<()> {
        ensure!(
            !self.workshop.stopping.is_cancelled(),
            "the daemon is stopping, and will resume when it starts"
        );
        Ok(())
    }
}

fn describe((bucket, key): &(BucketName, HoldKey)) -> String {
    match key.kind {
        HoldKind::Id => bucket.to_string(),
        HoldKind::Name => format!("{bucket}/{}", String::from_utf8_lossy(&key.key)),
        _ => format!("{bucket}: {key}"),
    }
}
