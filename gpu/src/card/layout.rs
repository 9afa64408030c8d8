//! How a card's memory is divided, and the records that the host shares with the kernels.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use quern_proto::cut::MIN_CHUNK_BYTES;

use crate::{
    memory::{arena::PLOT_ALIGN_BYTES, staging::SEGMENT_BYTES},
    types::{error::Error, settings::Settings},
    work::{keys::KEYS_PER_BATCH, segment::SPAN_BYTES},
};

pub(crate) const MAX_SEGMENTS: usize = 256;
/// Larger batches are no faster, and make everyone in them wait.
const MAX_BATCH_BYTES: usize = 8 * SEGMENT_BYTES;
/// `STRIP_BYTES` in cut.cuh. Segments start on a multiple of it.
pub(super) const STRIP_BYTES: usize = 256;
/// Kernels read whole words, up to 68 bytes past their data.
pub(super) const OVERREAD_BYTES: usize = 256;
/// Beyond this, a key's low bits would pick both a word and its bits.
const MAX_FILTER_WORDS: usize = 1 << 28;
pub(super) const MAX_PAGE_CHUNKS: usize = 1024;
/// Enough for the records that decode so many chunks.
const MIN_TABLE_BYTES: usize = 256 * MAX_PAGE_CHUNKS;
pub(super) const NONE: u32 = u32::MAX;

/// `Piece` in common.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Piece {
    pub first_leaf: u64,
    pub start: u32,
    pub size: u32,
    pub is_root: u32,
    pub repeat_of: u32,
    pub is_absent: u32,
    pub unused: u32,
    pub hash: [u8; 32],
}

/// `Segment` in cut.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct CutTask {
    pub start: u32,
    pub end: u32,
    pub is_last: u32,
    pub first_piece: u32,
}

/// `PackTask` in lz4_format.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PackTask {
    pub start: u32,
    pub size: u32,
    pub scratch: u32,
    pub room: u32,
    pub packed_size: u32,
    pub packed_start: u32,
}

/// `Body` in lz4_unpack.cuh.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Extent {
    pub start: u32,
    pub size: u32,
}

/// `Frame` in zstd_format.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Frame {
    pub start: u32,
    pub size: u32,
    pub base: u32,
    pub base_size: u32,
    pub literals: u32,
}

impl Extent {
    pub fn end(self) -> u32 {
        self.start + self.size
    }

    pub fn part(self, range: &Range<usize>) -> Self {
        Self { start: self.start + range.start as u32, size: range.len() as u32 }
    }
}

/// What a segment takes of a batch.
pub(crate) fn footprint(segment_bytes: usize) -> usize {
    segment_bytes.next_multiple_of(STRIP_BYTES)
}

/// The most chunks in so many bytes of one segment.
pub(super) fn max_chunks(bytes: usize) -> usize {
    bytes.div_ceil(MIN_CHUNK_BYTES)
}

/// What a segment takes of its batch's plot: room for itself on the way in, or for its LZ4 blocks on the way
/// out, each padded to 16 bytes.
pub(crate) fn plot_bytes(segment_bytes: usize) -> usize {
    (footprint(segment_bytes) + 16 * max_chunks(segment_bytes)).next_multiple_of(PLOT_ALIGN_BYTES)
}

const PACK_SLACK_BYTES: usize = 560;

/// A third of the scratch that packing a chunk takes; see `PackTask` and `stride` in the kernels.
pub(super) fn pack_room(chunk_bytes: usize) -> usize {
    (chunk_bytes + chunk_bytes / 128 + PACK_SLACK_BYTES).next_multiple_of(16)
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    pub lanes: usize,
    pub batch_bytes: usize,
    pub filter_words: usize,
}

impl Layout {
    /// As many lanes as were asked for and fit, with the largest batches that then fit. The filter
    /// gets up to an eighth of card memory, and all cards' lanes and arenas up to half of staging.
    pub fn plan(settings: &Settings) -> Result<Self, Error> {
        let card_budget = settings.gpu_memory_bytes as usize;
        let host_budget = settings.staging_bytes as usize / 2 / settings.gpus.len().max(1);
        let filter_words = 1 << (card_budget / 8 / size_of::<u64>()).clamp(1, MAX_FILTER_WORDS).ilog2();
        let batch_sizes = (SEGMENT_BYTES..=MAX_BATCH_BYTES).rev().step_by(1 << 20);
        (1..=settings.lanes)
            .rev()
            .flat_map(|lanes| {
                batch_sizes.clone().map(move |batch_bytes| Self { lanes, batch_bytes, filter_words })
            })
            .find(|layout| layout.card_bytes() <= card_budget && layout.host_bytes() <= host_budget)
            .ok_or_else(|| {
                Error::Unsupported(
                    "engine.gpu_memory or engine.staging is too small for one lane on each card".to_owned(),
                )
            })
    }

    pub(super) fn max_chunks(&self) -> usize {
        max_chunks(self.batch_bytes) + MAX_SEGMENTS
    }

    /// Room for a batch's pieces, cut tasks and keys, which is also enough for its pack tasks.
    pub(super) fn table_bytes(&self) -> usize {
        let pieces = self.max_chunks() + self.batch_bytes / SPAN_BYTES + MAX_SEGMENTS;
        let others = MAX_SEGMENTS * size_of::<CutTask>() + KEYS_PER_BATCH * size_of::<u64>();
        (pieces * size_of::<Piece>() + others).max(MIN_TABLE_BYTES)
    }

    /// The most bytes of chunks in a page of a repack. A delta takes about eight times its chunk's size.
    pub fn page_bytes(&self) -> usize {
        self.work_bytes() / 8
    }

    /// Room for a page's bodies or frames, each padded to 16 bytes.
    pub(super) fn transfer_bytes(&self) -> usize {
        self.page_bytes() + 16 * MAX_PAGE_CHUNKS
    }

    /// Batches are seldom all full, and a plot shrinks to its packed bytes, so this holds more than the lanes do.
    pub(super) fn arena_bytes(&self) -> usize {
        (3 * self.lanes).div_ceil(4) * plot_bytes(self.batch_bytes)
    }

    /// The batch, then the scratch, in one allocation.
    pub fn work_bytes(&self) -> usize {
        let pack_rooms =
            self.batch_bytes + self.batch_bytes / 128 + self.max_chunks() * (PACK_SLACK_BYTES + 16);
        self.scratch_offset() + 3 * pack_rooms
    }

    pub(super) fn scratch_offset(&self) -> usize {
        self.batch_bytes + OVERREAD_BYTES
    }

    pub fn card_bytes(&self) -> usize {
        let gear_bytes = size_of_val(&gearhash::DEFAULT_TABLE);
        self.lanes * (self.work_bytes() + self.table_bytes())
            + self.filter_words * size_of::<u64>()
            + gear_bytes
    }

    pub fn host_bytes(&self) -> usize {
        self.lanes * (self.transfer_bytes() + 2 * self.table_bytes()) + self.arena_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_fit_any_allowed_budget() {
        let plan = |gpu_memory_bytes, staging_bytes| {
            Layout::plan(&Settings { gpu_memory_bytes, staging_bytes, ..Settings::default() })
        };
        let smallest = plan(Settings::MIN_GPU_MEMORY_BYTES, Settings::MIN_STAGING_BYTES).unwrap();
        assert_eq!((smallest.lanes, smallest.batch_bytes), (1, SEGMENT_BYTES));
        let small = plan(512 << 20, 768 << 20).unwrap();
        assert_eq!(small.lanes, 8);
        assert!((400 << 20..=512 << 20).contains(&small.card_bytes()));
        assert!(plan(8 << 20, 768 << 20).is_err());
    }
}
