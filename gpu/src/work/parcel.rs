//! A piece of a download, on its way to a lane and back.

use std::sync::mpsc::{self, Receiver, SyncSender};

use quern_proto::{ChunkId, PackedChunk};

use super::body::Body;
use crate::memory::download::DownloadBuffer;

/// Dropping it gives the buffer back.
pub(crate) struct Parcel {
    pub buffer: DownloadBuffer,
    /// Valid, in order, and within the buffer.
    pub chunks: Vec<PackedChunk>,
    pub batch_share: usize,
    pub is_sound: bool,
    reply: SyncSender<(DownloadBuffer, bool)>,
}

impl Parcel {
    /// The parcel, and where its buffer and `is_sound` come back.
    pub fn new(
        buffer: DownloadBuffer,
        chunks: Vec<PackedChunk>,
        batch_share: usize,
    ) -> (Self, Receiver<(DownloadBuffer, bool)>) {
        let (reply, outcome) = mpsc::sync_channel(1);
        (Self { buffer, chunks, batch_share, is_sound: false, reply }, outcome)
    }

    pub fn len(&self) -> usize {
        self.chunks.last().map_or(0, |chunk| chunk.place().end)
    }

    /// The id of what one of its chunks decodes to, if the buffer holds the bodies.
    pub fn digest_on_cpu(&self, chunk: &PackedChunk) -> Option<ChunkId> {
        let mut bases = Vec::new();
        for base in &chunk.bases {
            let start = bases.len();
            bases.resize(start + base.size as usize, 0);
            base.codec.decode(&base.body, &[], &mut bases[start..]).ok()?;
        }
        Body { codec: chunk.codec, size: chunk.size, payload: &self.buffer[chunk.body()], base: &bases }
            .digest_on_cpu()
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        self.buffer.renew_if_lent();
        let _ = self.reply.send((std::mem::take(&mut self.buffer), self.is_sound));
    }
}
