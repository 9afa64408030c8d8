//! The buffers that downloads read ahead into. Their number is fixed, and they are reused.
//!
//! Recipients that have stalled cannot keep them from others. A piece that waits to be sent is *parked*, and
//! is taken back if it waits long. One that has been handed over cannot be, so at most half of them are.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use quern_gpu::{DownloadBuffer, Engine, Path};
use quern_proto::cut::MAX_CHUNK_BYTES;
use quern_store::Reader;

use crate::error::Result;

/// What a download asks for at a time.
pub const PIECE_BYTES: usize = 1 << 20;
/// A piece's start moves back to a chunk boundary, so it may be up to a chunk longer. A patch adds its records' heads.
const BUFFER_BYTES: usize = PIECE_BYTES + MAX_CHUNK_BYTES + (12 << 10);
/// How long a piece may stay parked when others need its buffer.
pub const PARKING_TIME: Duration = Duration::from_millis(500);
/// What a recipient gets at a time of a piece that is not handed over.
const COPY_BYTES: usize = 128 << 10;

pub struct PiecePool {
    /// The most recently used is last.
    free: Mutex<Vec<DownloadBuffer>>,
    /// By number, so the oldest is first.
    parked: Mutex<BTreeMap<u64, (Instant, Piece)>>,
    next_number: AtomicU64,
    handed_over: AtomicUsize,
    buffers: usize,
}

impl PiecePool {
    /// Pinning stalls the card, so it is done here. A buffer that cannot be had now is asked for again when needed.
    pub fn new(engine: &Engine, budget_bytes: u64) -> Arc<Self> {
        let buffers = u16::try_from(budget_bytes / BUFFER_BYTES as u64).unwrap_or(u16::MAX).into();
        let free = (0..buffers).map(|_| engine.download_buffer(BUFFER_BYTES).unwrap_or_default());
        Arc::new(Self {
            free: Mutex::new(free.collect()),
            parked: Mutex::default(),
            next_number: 0.into(),
            handed_over: 0.into(),
            buffers,
        })
    }

    /// Never waits: a download can do without.
    pub fn take(self: &Arc<Self>) -> Option<Piece> {
        let free = self.free.lock().pop();
        let fresh = |buffer| Piece {
            buffer,
            unsent: 0..0,
            patch_of_bytes: None,
            is_handed_over: false,
            home: Arc::clone(self),
        };
        free.map(fresh).or_else(|| self.take_back())
    }

    fn take_back(&self) -> Option<Piece> {
        let mut parked = self.parked.lock();
        let oldest = parked.first_entry().filter(|oldest| oldest.get().0.elapsed() >= PARKING_TIME)?;
        Some(oldest.remove().1)
    }
}

/// Bytes on their way to a client.
pub struct Piece {
    buffer: DownloadBuffer,
    unsent: Range<usize>,
    /// It holds a patch for so many of the object's bytes, which cannot be sent in part.
    patch_of_bytes: Option<usize>,
    is_handed_over: bool,
    home: Arc<PiecePool>,
}

impl Piece {
    /// Blocks while it reads, decodes and checks. The CPU has the last word on whatever the GPU finds wrong.
    pub fn fill(mut self, engine: &Engine, reader: &Reader, offset: u64, length: usize) -> Result<Self> {
        self.fit(engine, length)?;
        (self.unsent, self.patch_of_bytes) = (0..length, None);
        let lent = self.home.buffers - self.home.free.lock().len();
        // A short piece is mostly a whole object, with nothing read ahead to hide a round trip to the card.
        let decoding = engine.decoding(length, if length < PIECE_BYTES / 2 { 0 } else { lent * PIECE_BYTES });
        let is_done = decoding.path() == Path::Gpu
            && reader
                .read_packed(offset, &mut self.buffer[..length])
                .is_some_and(|chunks| decoding.on_gpu(&mut self.buffer, chunks));
        if !is_done {
            // A card that hangs keeps the memory, and there may have been no other.
            self.fit(engine, length)?;
            decoding.on_cpu(|| reader.read_at(offset, &mut self.buffer[..length]))?;
        }
        Ok(self)
    }

    /// `patch` stands for `length` of the object's bytes.
    pub fn hold_patch(mut self, engine: &Engine, patch: &[u8], length: usize) -> Result<Self> {
        self.fit(engine, patch.len())?;
        self.buffer[..patch.len()].copy_from_slice(patch);
        (self.unsent, self.patch_of_bytes) = (0..patch.len(), Some(length));
        Ok(self)
    }

    pub fn park(self) -> Parked {
        let home = Arc::clone(&self.home);
        let number = home.next_number.fetch_add(1, Relaxed);
        home.parked.lock().insert(number, (Instant::now(), self));
        Parked { number, home }
    }

    /// Its next bytes, how many of the object's they stand for, and the rest if they are only a copy of some.
    pub fn send(mut self) -> (Bytes, usize, Option<Parked>) {
        let length = self.patch_of_bytes.unwrap_or(self.unsent.len());
        let within_share = |count| (count < self.home.buffers / 2).then_some(count + 1);
        if self.home.handed_over.fetch_update(Relaxed, Relaxed, within_share).is_ok() {
            self.is_handed_over = true;
            return (Bytes::from_owner(self), length, None);
        } else if self.patch_of_bytes.is_some() {
            return (Bytes::copy_from_slice(self.as_ref()), length, None);
        }
        let length = length.min(COPY_BYTES);
        let copy = Bytes::copy_from_slice(&self.as_ref()[..length]);
        self.unsent.start += length;
        (copy, length, (!self.unsent.is_empty()).then(|| self.park()))
    }

    fn fit(&mut self, engine: &Engine, length: usize) -> Result<()> {
        if self.buffer.len() < length {
            self.buffer = engine.download_buffer(length.max(BUFFER_BYTES))?;
        }
        Ok(())
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.buffer[self.unsent.clone()]
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if self.is_handed_over {
            self.home.handed_over.fetch_sub(1, Relaxed);
        }
        self.home.free.lock().push(std::mem::take(&mut self.buffer));
    }
}

/// The right to a parked piece.
pub struct Parked {
    number: u64,
    home: Arc<PiecePool>,
}

impl Parked {
    /// `None` if it has been taken back.
    pub fn claim(&self) -> Option<Piece> {
        self.home.parked.lock().remove(&self.number).map(|(_, piece)| piece)
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        self.claim();
    }
}
