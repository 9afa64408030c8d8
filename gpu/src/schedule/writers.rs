//! Writes the batches that lanes have packed. A write may wait for room or the disk, so it has a thread of its
//! own, and holds only its segment and its batch's plot.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::{batcher::Batcher, threads::Threads};
use crate::{
    card::pack::Block,
    memory::arena::Plot,
    types::{
        error::Error,
        report::{BatchReport, Observer, Path},
    },
    work::{flow::Turn, job::Job},
};

/// Up to here, waking a thread for each job would take about as long as writing them all.
const ONE_WRITER_BYTES: u64 = 512 << 10;

pub(super) struct Writers {
    threads: Threads,
    batcher: Arc<Batcher>,
    observer: Arc<dyn Observer>,
}

impl Writers {
    pub fn new(
        threads: usize,
        batcher: Arc<Batcher>,
        observer: Arc<dyn Observer>,
    ) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self { threads: Threads::new("quern-write", threads)?, batcher, observer }))
    }

    /// It never blocks. `blocks` has one for each chunk that the jobs want, in their order.
    pub fn start(self: &Arc<Self>, jobs: Vec<Job>, blocks: Vec<Block>, mut plot: Plot, report: BatchReport) {
        plot.shrink_to(blocks.iter().flatten().map(|block| block.end).max().unwrap_or(0));
        let (mut blocks, new_bytes) = (blocks.into_iter(), report.new_bytes);
        let shares =
            jobs.into_iter().map(|job| (Vec::from_iter(blocks.by_ref().take(job.wanted.len())), job));
        let shares = Vec::from_iter(shares);
        let writing = Arc::new(Writing {
            writers: Arc::clone(self),
            plot: Some(plot),
            started: Instant::now(),
            done: Mutex::new((report, Vec::new())),
        });
        if new_bytes == 0 {
            shares.into_iter().for_each(|share| writing.write(share));
        } else if new_bytes <= ONE_WRITER_BYTES {
            self.threads.spawn(move || shares.into_iter().for_each(|share| writing.write(share)));
        } else {
            for (share, writing) in shares.into_iter().zip(std::iter::repeat(writing)) {
                self.threads.spawn(move || writing.write(share));
            }
        }
    }
}

/// One batch, until its last job is written.
struct Writing {
    writers: Arc<Writers>,
    plot: Option<Plot>,
    started: Instant,
    /// Uploads go on only after the report, so that an answered upload has always been counted.
    done: Mutex<(BatchReport, Vec<Turn>)>,
}

impl Writing {
    fn write(&self, (blocks, mut job): (Vec<Block>, Job)) {
        let packed_bytes = job.write(blocks.into_iter().map(|block| self.plot.as_ref()?.get(block?)));
        let turn = job.into_turn();
        let (report, turns) = &mut *self.done.lock();
        report.packed_bytes += packed_bytes;
        turns.push(turn);
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.plot = None;
        self.writers.batcher.offer_jobs();
        let (report, _) = self.done.get_mut();
        report.write = self.started.elapsed();
        self.writers.observer.batch(Path::Gpu, report);
    }
}
