//! Turns an upload's body into segments.
//!
//! An upload's segments are scanned one after another, since each begins with what the last one left.
//! Meanwhile the next one fills, and earlier ones are packed and written.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use quern_proto::ObjectId;
use tokio::{sync::oneshot, time};

use crate::{
    memory::{
        copy,
        staging::{SEGMENT_BYTES, Staging},
    },
    schedule::dispatcher::Dispatcher,
    types::error::UploadError,
    work::{
        cursor::Cursor,
        flow::Flow,
        job::Job,
        segment::{Buffer, CARRY_BYTES, SPAN_BYTES, Segment},
        sink::Sink,
    },
};

/// While staging is scarce, a slow sender keeps a buffer no longer than this.
const FILL_TURN: Duration = Duration::from_millis(25);
/// A sender that is silent this long, or takes this long over one buffer, gives up what it holds.
const STALL: Duration = Duration::from_secs(1);
/// An upload that outgrows this is likely to go to a card.
const CACHED_BYTES: usize = 512 << 10;

pub(super) struct Upload<'a, B> {
    staging: &'a Arc<Staging>,
    dispatcher: &'a Dispatcher,
    flow: Arc<Flow>,
    body: B,
    /// Received, and not yet copied anywhere.
    frame: Bytes,
    has_ended: bool,
    /// Yields the cursor once the last segment is scanned. `None` before the first.
    scanning: Option<oneshot::Receiver<Cursor>>,
}

impl<'a, E, B: Stream<Item = Result<Bytes, E>> + Unpin> Upload<'a, B> {
    pub fn new(staging: &'a Arc<Staging>, dispatcher: &'a Dispatcher, body: B, sink: Arc<dyn Sink>) -> Self {
        Self {
            staging,
            dispatcher,
            flow: Flow::new(sink),
            body,
            frame: Bytes::new(),
            has_ended: false,
            scanning: None,
        }
    }

    pub async fn run(mut self) -> Result<(ObjectId, u64), UploadError<E>> {
        while !self.has_ended {
            let gathered = self.gather().await?;
            if self.has_ended {
                let cursor = self.cursor().await?;
                let bytes =
                    if cursor.carry.is_empty() { gathered } else { [&cursor.carry[..], &gathered].concat() };
                self.submit(Buffer::Heap(bytes), cursor).await?;
            } else {
                self.stage(gathered).await?;
            }
        }
        // In this order, the task is woken once and not twice.
        self.flow.drain().await.map_err(|_| UploadError::Refused)?;
        Ok(self.cursor().await?.finish())
    }

    /// Waits for the next frame. It may be cancelled without loss.
    async fn receive(&mut self) -> Result<(), UploadError<E>> {
        match self.body.next().await {
            Some(frame) => self.frame = frame.map_err(UploadError::Body)?,
            None => self.has_ended = true,
        }
        Ok(())
    }

    /// Reads onto the heap until the body ends or more than a span has come. So small objects and
    /// stalled senders hold no staging, and no first segment can be mistaken for a whole object.
    async fn gather(&mut self) -> Result<Vec<u8>, UploadError<E>> {
        let mut gathered = Vec::new();
        while !self.has_ended && gathered.len() + self.frame.len() <= SPAN_BYTES {
            gathered.extend_from_slice(&std::mem::take(&mut self.frame));
            if let Ok(received) = time::timeout(STALL, self.receive()).await {
                received?;
            } else {
                self.dispatcher.cpu_path.rest(Arc::clone(&self.flow.sink)).await;
                gathered.shrink_to_fit();
                self.receive().await?;
            }
        }
        Ok(gathered)
    }

    /// Fills one staging buffer, as far as the sender's pace allows, and submits it.
    async fn stage(&mut self, gathered: Vec<u8>) -> Result<(), UploadError<E>> {
        let mut buffer = self.staging.take().await;
        let taken = Instant::now();
        let start = if self.scanning.is_some() { CARRY_BYTES } else { 0 };
        let mut end = start + gathered.len();
        buffer[start..end].copy_from_slice(&gathered);
        drop(gathered);

        let mut turn = pin!(time::sleep(FILL_TURN));
        while !self.has_ended {
            let count = self.frame.len().min(SEGMENT_BYTES - end);
            let (source, target) = (self.frame.split_to(count), &mut buffer[end..end + count]);
            if (start > 0 || end >= CACHED_BYTES) && self.dispatcher.fleet.has_gpu() {
                copy::past_the_cache(&source, target);
            } else {
                target.copy_from_slice(&source);
            }
            drop(source);
            end += count;
            if !self.frame.is_empty() {
                break;
            }
            // An empty frame would still hold on to the connection's read buffer.
            self.frame = Bytes::new();
            tokio::select! {
                biased;
                received = self.receive() => received?,
                () = &mut turn => {
                    if self.staging.is_scarce() || taken.elapsed() > STALL {
                        break;
                    }
                    turn.set(time::sleep(FILL_TURN));
                }
            }
        }

        let cursor = self.cursor().await?;
        let range = start - cursor.carry.len()..end;
        buffer[range.start..start].copy_from_slice(&cursor.carry);
        self.submit(Buffer::Staging(Arc::new(buffer), range), cursor).await
    }

    async fn cursor(&mut self) -> Result<Cursor, UploadError<E>> {
        match self.scanning.take() {
            Some(scanning) => scanning.await.map_err(|_| UploadError::Refused),
            None => Ok(Cursor::default()),
        }
    }

    async fn submit(&mut self, buffer: Buffer, cursor: Cursor) -> Result<(), UploadError<E>> {
        let turn = self.flow.admit().await.map_err(|_| UploadError::Refused)?;
        let segment = Segment { buffer, start: cursor.start, is_last: self.has_ended };
        let (job, scanning) = Job::new(segment, cursor, turn);
        self.scanning = Some(scanning);
        self.dispatcher.dispatch(job);
        Ok(())
    }
}
