//! Ranges of stored objects as one stream of verified bytes.
//!
//! A few pieces are read at once, each by a short task on a blocking thread. Later tasks start only when
//! the stream is polled, so a client that stops reading holds no thread. If its pieces are taken back, the
//! download reads them again.

use std::{
    collections::VecDeque,
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Instant,
};

use bytes::Bytes;
use futures_util::{FutureExt, Stream};
use quern_gpu::Engine;
use quern_proto::{cut::MAX_CHUNK_BYTES, patch::write_literal};
use quern_store::Reader;
use tokio::task::{JoinHandle, spawn_blocking};

use super::{
    backlog::Backlog,
    pieces::{PIECE_BYTES, Parked, PiecePool},
    transfer_metrics::TransferMetrics,
    window::Window,
};
use crate::error::{Error, Result};

/// What a download reads at a time when the pool is empty, so that none waits for another's client.
const SPARE_PIECE_BYTES: usize = MAX_CHUNK_BYTES;

/// What all downloads share.
pub struct Downloads {
    /// Of pieces that are being read.
    pub backlog: Arc<Backlog>,
    engine: Arc<Engine>,
    pieces: Arc<PiecePool>,
    metrics: TransferMetrics,
}

/// Who gets a download's bytes. Only what a client gets is counted.
#[derive(Clone, Copy, PartialEq)]
pub enum Recipient {
    Client,
    /// A client that takes them compressed, as the literals of a patch.
    PatchClient,
    /// One that also takes chunks as they are stored, and checks them itself.
    ChunkClient,
    /// One that takes deltas too, and has their bases.
    DeltaClient,
    /// The daemon itself, to make another object of them.
    Upload,
}

impl Downloads {
    pub fn new(engine: Arc<Engine>, buffer_bytes: u64, metrics: TransferMetrics) -> Arc<Self> {
        Arc::new(Self {
            backlog: Arc::default(),
            pieces: PiecePool::new(&engine, buffer_bytes),
            engine,
            metrics,
        })
    }

    /// One range for a client. Blocks while it reads the first piece.
    pub fn start(self: &Arc<Self>, reader: Reader, range: Range<u64>) -> Result<Download> {
        let mut download = self.stream(vec![(reader, range)], Recipient::Client);
        let first = download.plan_piece();
        download.read_ahead();
        let first = first.map(|read| read()).transpose();
        download.ready = first.inspect_err(|error| self.count_damage(error))?;
        Ok(download)
    }

    /// The ranges, one after another. Nothing is read until the stream is polled.
    pub fn stream(self: &Arc<Self>, ranges: Vec<(Reader, Range<u64>)>, recipient: Recipient) -> Download {
        Download {
            downloads: Arc::clone(self),
            recipient,
            ranges,
            planned: Position::default(),
            sent: Position::default(),
            window: Window::OPEN,
            ready: None,
            reading: VecDeque::new(),
        }
    }

    pub fn count_damage(&self, error: &Error) {
        if matches!(error, Error::Store(quern_store::Error::Damaged(_))) {
            self.metrics.damaged_reads.inc();
        }
    }
}

/// Yields exactly its ranges, or ends with an error.
pub struct Download {
    downloads: Arc<Downloads>,
    recipient: Recipient,
    ranges: Vec<(Reader, Range<u64>)>,
    /// Where the next piece starts, before it is aligned.
    planned: Position,
    sent: Position,
    window: Window,
    /// What comes before all that is in `reading`.
    ready: Option<Read>,
    reading: VecDeque<JoinHandle<Result<Read>>>,
}

#[derive(Clone, Copy, Default)]
struct Position {
    range: usize,
    /// From that range's start.
    bytes: u64,
}

impl Position {
    /// Steps over ranges that have no bytes left, to the one that has. `None` is the end.
    fn settle<'a>(&mut self, ranges: &'a [(Reader, Range<u64>)]) -> Option<&'a (Reader, Range<u64>)> {
        loop {
            let current @ (_, range) = ranges.get(self.range)?;
            if range.start + self.bytes < range.end {
                return Some(current);
            }
            *self = Self { range: self.range + 1, bytes: 0 };
        }
    }
}

enum Read {
    /// In memory of its own, with the number of the object's bytes that it stands for.
    Own(Bytes, usize),
    Pooled(Parked),
}

impl Download {
    fn read_ahead(&mut self) {
        while self.reading.len() < self.window.pieces().max(1)
            && let Some(read) = self.plan_piece()
        {
            self.reading.push_back(spawn_blocking(read));
        }
    }

    /// The next piece's blocking read, if there is a piece and there is memory for it.
    fn plan_piece(&mut self) -> Option<impl FnOnce() -> Result<Read> + use<>> {
        let (reader, range) = self.planned.settle(&self.ranges)?;
        let start = range.start + self.planned.bytes;
        let left_bytes = range.end - start;
        let (piece, max_bytes) = if left_bytes <= SPARE_PIECE_BYTES as u64 {
            (None, SPARE_PIECE_BYTES)
        } else if self.window.pieces() > 0
            && let Some(piece) = self.downloads.pieces.take()
        {
            (Some(piece), PIECE_BYTES)
        } else if self.reading.is_empty() {
            self.downloads.metrics.spare_pieces.inc();
            (None, SPARE_PIECE_BYTES)
        } else {
            return None;
        };
        let planned = start..start + left_bytes.min(max_bytes as u64);
        self.planned.bytes = planned.end - range.start;
        let (reader, range) = (reader.clone(), range.clone());
        let (engine, recipient) = (Arc::clone(&self.downloads.engine), self.recipient);
        let ticket = self.downloads.backlog.ticket();
        let read = move || {
            ticket.set_waiting(true);
            let (start, end) = (align(&reader, &range, planned.start)?, align(&reader, &range, planned.end)?);
            let length = (end - start) as usize;
            let read = match (piece, recipient) {
                (piece, Recipient::PatchClient | Recipient::ChunkClient | Recipient::DeltaClient) => {
                    let patch = as_patch(&reader, start, length, recipient)?;
                    match piece {
                        Some(piece) => Read::Pooled(piece.hold_patch(&engine, &patch, length)?.park()),
                        None => Read::Own(patch.into(), length),
                    }
                }
                (Some(piece), _) => Read::Pooled(piece.fill(&engine, &reader, start, length)?.park()),
                (None, _) => Read::Own(plain(&reader, start, length)?.into(), length),
            };
            ticket.finish();
            Ok(read)
        };
        Some(read)
    }

    /// The next bytes of `read`, or `None` if it has been taken back.
    fn send(&mut self, read: Read) -> Option<Bytes> {
        let (bytes, length) = match read {
            Read::Own(bytes, length) => (bytes, length),
            Read::Pooled(parked) => {
                let (bytes, length, rest) = parked.claim()?.send();
                self.ready = rest.map(Read::Pooled);
                (bytes, length)
            }
        };
        self.sent.settle(&self.ranges);
        self.sent.bytes += length as u64;
        self.window.note_sent(length, Instant::now);
        if self.recipient != Recipient::Upload {
            self.downloads.metrics.downloaded_bytes.inc_by(bytes.len() as u64);
        }
        Some(bytes)
    }

    /// Forgets what was read ahead. The range then starts at its first unsent byte, so no seam moves before that.
    fn rewind(&mut self) {
        self.downloads.metrics.rewinds.inc();
        self.reading.clear();
        self.window.close(Instant::now());
        if let Some((_, range)) = self.ranges.get_mut(self.sent.range) {
            range.start += std::mem::take(&mut self.sent.bytes);
        }
        self.planned = self.sent;
    }

    fn fail(&mut self, error: &Error) {
        if let Some((reader, _)) = self.sent.settle(&self.ranges) {
            tracing::error!("a download of {} was cut short: {error}", reader.id());
        }
        self.downloads.count_damage(error);
        self.ranges.clear();
        self.reading.clear();
    }
}

fn plain(reader: &Reader, start: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    reader.read_at(start, &mut bytes)?;
    Ok(bytes)
}

fn as_patch(reader: &Reader, start: u64, length: usize, recipient: Recipient) -> Result<Vec<u8>> {
    let mut patch = Vec::with_capacity(length + length / 64);
    match recipient {
        Recipient::PatchClient => write_literal(&plain(reader, start, length)?, &mut patch),
        _ => reader.read_as_patch(start, length, recipient == Recipient::DeltaClient, &mut patch)?,
    }
    Ok(patch)
}

/// Moves the seam between two pieces back to a chunk boundary, so that no chunk is decoded twice. The
/// pieces on both sides work it out alike. A seam is always at least a whole chunk into the range.
fn align(reader: &Reader, range: &Range<u64>, seam: u64) -> Result<u64> {
    if seam == range.start || seam == range.end {
        return Ok(seam);
    }
    Ok(reader.span_end(seam - MAX_CHUNK_BYTES as u64, MAX_CHUNK_BYTES)?)
}

impl Stream for Download {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            self.read_ahead();
            let read = if let Some(read) = self.ready.take() {
                read
            } else {
                let Some(next) = self.reading.front_mut() else { return Poll::Ready(None) };
                let read = ready!(next.poll_unpin(cx)).map_err(Error::from).flatten();
                self.reading.pop_front();
                read.inspect_err(|error| self.fail(error))?
            };
            match self.send(read) {
                Some(bytes) => return Poll::Ready(Some(Ok(bytes))),
                None => self.rewind(),
            }
        }
    }
}
