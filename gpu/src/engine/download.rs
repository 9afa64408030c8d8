//! Decoding and checking downloads on the GPU, when the cores have too many to keep up with.
//!
//! A download reads a piece's bodies into a pinned buffer, each at its chunk's place. A lane takes the
//! waiting pieces of all downloads as one batch, and puts the decoded chunks where their bodies were.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use quern_proto::PackedChunk;
use rustix::time::{ClockId, clock_gettime};

use crate::{
    card::unpack,
    memory::{
        download::{DownloadBuffer, DownloadBuffers},
        host::{HostMemory, Loan},
    },
    schedule::{fleet::Fleet, router::Router},
    types::{
        error::Error,
        report::{Observer, Path},
        settings::Mode,
    },
    work::parcel::Parcel,
};

pub(super) struct Downloads {
    mode: Mode,
    cores: usize,
    fleet: Arc<Fleet>,
    router: Router,
    buffers: DownloadBuffers,
    observer: Arc<dyn Observer>,
}

impl Downloads {
    pub fn new(mode: Mode, fleet: Arc<Fleet>, cores: usize, observer: Arc<dyn Observer>) -> Self {
        Self { mode, cores, fleet, router: Router::new(cores), buffers: DownloadBuffers::default(), observer }
    }

    pub fn buffer(&self, bytes: usize) -> Result<DownloadBuffer, Error> {
        let pinned = self.fleet.live_cards().next().and_then(|card| {
            match HostMemory::new(bytes, Some(&card.driver)) {
                Err(cause @ Error::Timeout { .. }) => {
                    self.fleet.retire(card, &cause);
                    None
                }
                pinned => pinned.ok(),
            }
        });
        pinned.map_or_else(|| HostMemory::new(bytes, None), Ok).map(|memory| self.buffers.adopt(memory))
    }

    /// A loan of `bytes`, if they lie in one of its buffers.
    pub fn lend(&self, bytes: &[u8]) -> Option<Loan> {
        self.buffers.lend(bytes)
    }

    pub fn decoding(&self, bytes: usize, ahead_bytes: usize) -> Decoding<'_> {
        // Pieces are read ahead, so the GPU is in time if it beats what the cores would take over all of them.
        self.router.set_queue(Path::Cpu, ahead_bytes);
        let path = match self.mode {
            _ if !self.fleet.has_gpu() => Path::Cpu,
            Mode::Gpu => Path::Gpu,
            // Then the socket sets the pace, and it copies sooner what a core has just had in its cache.
            _ if ahead_bytes <= self.cores.saturating_mul(bytes) && self.router.is_cpu_at_ease() => Path::Cpu,
            _ => self.router.choose(bytes),
        };
        Decoding { downloads: self, bytes, path, started: Instant::now() }
    }
}

/// One piece of a download, from the choice of its path until it is decoded.
pub struct Decoding<'a> {
    downloads: &'a Downloads,
    bytes: usize,
    path: Path,
    /// Before its bodies are read, which the CPU's time includes too.
    started: Instant,
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Decoding<'_> {
    pub fn path(&self) -> Path {
        self.path
    }

    /// Times `read`, which decodes and checks the piece itself.
    pub fn on_cpu<T>(&self, read: impl FnOnce() -> T) -> T {
        let before = thread_cpu_time();
        let outcome = read();
        let took = thread_cpu_time().saturating_sub(before);
        self.downloads.router.learn_cpu(self.bytes, took, took);
        self.downloads.observer.download(Path::Cpu, self.bytes as u64);
        outcome
    }

    /// Blocks while the chunks are decoded in place. After `false`, for whatever cause, the buffer holds anything.
    /// If a card hung over it, it is other memory, or empty if there was none.
    pub fn on_gpu(&self, buffer: &mut DownloadBuffer, chunks: Vec<PackedChunk>) -> bool {
        let mut end = 0;
        let is_in_order = chunks.iter().all(|chunk| {
            chunk.is_valid() && std::mem::replace(&mut end, chunk.place().end) <= chunk.place().start
        });
        let batch_share = unpack::batch_share(&chunks);
        if !is_in_order || end > buffer.len() {
            return false;
        }
        let (parcel, outcome) = Parcel::new(std::mem::take(buffer), chunks, batch_share);
        self.downloads.fleet.unpack(parcel);
        let is_sound;
        (*buffer, is_sound) = outcome.recv().unwrap_or_default();
        self.downloads.router.learn_gpu(&[self.bytes], self.started.elapsed(), Duration::ZERO, 1);
        if is_sound {
            self.downloads.observer.download(Path::Gpu, self.bytes as u64);
        }
        is_sound
    }
}
