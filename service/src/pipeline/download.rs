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
    backlog::{Backlog, Ticket},
    hot::{HotPieces, Kept, Key},
    pieces::{PIECE_BYTES, Parked, Piece, PiecePool},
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
    hot: HotPieces<Form>,
    metrics: TransferMetrics,
}

/// Who gets a download's bytes. Only what a client gets is counted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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
    pub fn new(
        engine: Arc<Engine>,
        buffer_bytes: u64,
        hot_bytes: u64,
        metrics: TransferMetrics,
    ) -> Arc<Self> {
        Arc::new(Self {
            backlog: Arc::default(),
            pieces: PiecePool::new(&engine, buffer_bytes),
            hot: HotPieces::new(hot_bytes, metrics.hot_bytes.clone()),
            engine,
            metrics,
        })
    }

    /// One range for a client. Blocks while it reads the first piece.
    pub fn start(self: &Arc<Self>, reader: Reader, range: Range<u64>) -> Result<Download> {
        let mut download = self.stream(vec![(reader, range)], Recipient::Client);
        let first = download.plan_piece();
        download.read_ahead();
        download.ready = match first {
            Some(Plan::Found(kept)) => Some(Read::Own(kept)),
            Some(Plan::Read(order)) => Some(order.read().inspect_err(|error| self.count_damage(error))?),
            None => None,
        };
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
    reading: VecDeque<Ahead>,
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
    /// In memory that is not the pool's.
    Own(Kept),
    Pooled(Parked),
}

enum Ahead {
    Ready(Read),
    Reading(JoinHandle<Result<Read>>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Form {
    recipient: Recipient,
    /// An end that is a seam between two pieces moves to a chunk boundary.
    has_seams: [bool; 2],
}

/// A piece that has to be read.
struct Order {
    downloads: Arc<Downloads>,
    reader: Reader,
    key: Key<Form>,
    piece: Option<Piece>,
    ticket: Ticket,
}

enum Plan {
    Found(Kept),
    Read(Order),
}

impl Order {
    /// Blocks.
    fn read(self) -> Result<Read> {
        let Self { downloads, reader, key, piece, ticket } = self;
        let Key { planned, form: Form { recipient, has_seams }, .. } = key.clone();
        let read = |keep: &mut dyn FnMut(&[u8], usize)| {
            let start = if has_seams[0] { align(&reader, planned.start)? } else { planned.start };
            let end = if has_seams[1] { align(&reader, planned.end)? } else { planned.end };
            let length = (end - start) as usize;
            let piece = match (piece, recipient) {
                (Some(piece), Recipient::Client | Recipient::Upload) => {
                    piece.fill(&downloads.engine, &reader, start, length)?
                }
                (Some(piece), _) => piece.hold_patch(
                    &downloads.engine,
                    &encode(&reader, start, length, recipient)?,
                    length,
                )?,
                (None, _) => {
                    let bytes = encode(&reader, start, length, recipient)?;
                    keep(&bytes, length);
                    return Ok(Read::Own((bytes.into(), length)));
                }
            };
            keep(piece.as_ref(), length);
            Ok(Read::Pooled(piece.park()))
        };
        ticket.set_waiting(true);
        let read: Result<Read> = downloads.hot.share(key, |kept| Ok(Read::Own(kept)), read);
        read.inspect(|_| ticket.finish())
    }
}

impl Download {
    fn read_ahead(&mut self) {
        while self.reading.len() < self.window.pieces().max(1)
            && let Some(plan) = self.plan_piece()
        {
            self.reading.push_back(match plan {
                Plan::Found(kept) => Ahead::Ready(Read::Own(kept)),
                Plan::Read(order) => Ahead::Reading(spawn_blocking(|| order.read())),
            });
        }
    }

    /// The next piece, if there is one and there is memory for it.
    fn plan_piece(&mut self) -> Option<Plan> {
        let (reader, range) = self.planned.settle(&self.ranges)?;
        let start = range.start + self.planned.bytes;
        // On multiples of the size, so that all clients of a range have the same pieces.
        let key_for = |max_bytes: usize| {
            let end =
                range.end.min(range.start + (self.planned.bytes + 1).next_multiple_of(max_bytes as u64));
            let form =
                Form { recipient: self.recipient, has_seams: [start != range.start, end != range.end] };
            Key { object: reader.id(), planned: start..end, form }
        };
        let mut key = key_for(PIECE_BYTES);
        if let Some(kept) = self.downloads.hot.find(&key) {
            self.planned.bytes = key.planned.end - range.start;
            return Some(Plan::Found(kept));
        }
        let is_small = key.planned.end - start <= SPARE_PIECE_BYTES as u64;
        let piece = (!is_small && self.window.pieces() > 0).then(|| self.downloads.pieces.take()).flatten();
        if piece.is_none() && !is_small {
            if !self.reading.is_empty() {
                return None;
            }
            self.downloads.metrics.spare_pieces.inc();
            key = key_for(SPARE_PIECE_BYTES);
        }
        self.planned.bytes = key.planned.end - range.start;
        let (downloads, ticket) = (Arc::clone(&self.downloads), self.downloads.backlog.ticket());
        Some(Plan::Read(Order { downloads, reader: reader.clone(), key, piece, ticket }))
    }

    /// The next bytes of `read`, or `None` if it has been taken back.
    fn send(&mut self, read: Read) -> Option<Bytes> {
        let (bytes, length) = match read {
            Read::Own(own) => own,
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

fn encode(reader: &Reader, start: u64, length: usize, recipient: Recipient) -> Result<Vec<u8>> {
    if matches!(recipient, Recipient::Client | Recipient::Upload) {
        return plain(reader, start, length);
    }
    let mut patch = Vec::with_capacity(length + length / 64);
    match recipient {
        Recipient::PatchClient => write_literal(&plain(reader, start, length)?, &mut patch),
        _ => reader.read_as_patch(start, length, recipient == Recipient::DeltaClient, &mut patch)?,
    }
    Ok(patch)
}

/// Moves the seam between two pieces back to a chunk boundary, so that no chunk is decoded twice. The
/// pieces on both sides work it out alike. A seam is always at least a whole chunk into the range.
fn align(reader: &Reader, seam: u64) -> Result<u64> {
    Ok(reader.span_end(seam - MAX_CHUNK_BYTES as u64, MAX_CHUNK_BYTES)?)
}

impl Stream for Download {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            self.read_ahead();
            if self.ready.is_none()
                && let Some(Ahead::Reading(next)) = self.reading.front_mut()
            {
                let read = ready!(next.poll_unpin(cx)).map_err(Error::from).flatten();
                self.reading[0] = Ahead::Ready(read.inspect_err(|error| self.fail(error))?);
            }
            let next = self.ready.take().map(Ahead::Ready).or_else(|| self.reading.pop_front());
            let Some(Ahead::Ready(read)) = next else { return Poll::Ready(None) };
            match self.send(read) {
                Some(bytes) => return Poll::Ready(Some(Ok(bytes))),
                None => self.rewind(),
            }
        }
    }
}
