//! The little that a lane needs of a card. CUDA provides it, and in tests so does the host shim.
//!
//! Any of these calls may block for good, and so may dropping what they return. Only `driver` makes them.

use std::sync::Arc;

use memmap2::MmapRaw;

use crate::{
    memory::host::{Loan, Mapping},
    types::error::Error,
};

/// A kernel in `kernels/`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kernel {
    pub name: &'static str,
    pub threads: u32,
}

impl Kernel {
    pub const MARK_CANDIDATES: Self = Self { name: "mark_candidates", threads: 256 };
    pub const SELECT_CUTS: Self = Self { name: "select_cuts", threads: 1 };
    pub const HASH_PIECES: Self = Self { name: "hash_pieces", threads: 128 };
    pub const REMEMBER_KEYS: Self = Self { name: "remember_keys", threads: 256 };
    pub const SCREEN_CHUNKS: Self = Self { name: "screen_chunks", threads: 32 };
    pub const PACK_CHUNKS: Self = Self { name: "pack_chunks", threads: 1024 };
    pub const CHECK_BLOCKS: Self = Self { name: "check_blocks", threads: 1024 };
    pub const UNPACK_BODIES: Self = Self { name: "unpack_bodies", threads: 256 };
    pub const SKETCH_CHUNKS: Self = Self { name: "sketch_chunks", threads: 256 };
    pub const FIND_SEQUENCES: Self = Self { name: "find_sequences", threads: 256 };
    pub const WRITE_FRAMES: Self = Self { name: "write_frames", threads: 32 };
    pub const UNPACK_FRAMES: Self = Self { name: "unpack_frames", threads: 32 };
    pub const FIND_BLOCKS: Self = Self { name: "find_blocks", threads: 256 };
    pub const FIND_MARKS: Self = Self { name: "find_marks", threads: 256 };
    pub const VIEW_CHUNKS: Self = Self { name: "view_chunks", threads: 256 };
    pub const REBUILD_CHUNKS: Self = Self { name: "rebuild_chunks", threads: 256 };
    pub const TURN_PLANES: Self = Self { name: "turn_planes", threads: 256 };
    pub const COPY_EXTENTS: Self = Self { name: "copy_extents", threads: 256 };
    pub const MAKE_OBJECTS: Self = Self { name: "make_objects", threads: 256 };
    pub const SHA1_OBJECTS: Self = Self { name: "sha1_objects", threads: 32 };
    pub const FIND_COLLISIONS: Self = Self { name: "find_collisions", threads: 128 };
    pub const SHA256_OBJECTS: Self = Self { name: "sha256_objects", threads: 32 };
    pub const INDEX_OBJECTS: Self = Self { name: "index_objects", threads: 256 };
    pub const MEASURE_DELTAS: Self = Self { name: "measure_deltas", threads: 128 };
    pub const WRITE_DELTAS: Self = Self { name: "write_deltas", threads: 32 };
    pub const DEFLATE_DELTAS: Self = Self { name: "deflate_deltas", threads: 32 };
    pub const FAULT: Self = Self { name: "fault", threads: 1 };
    pub const HANG: Self = Self { name: "hang", threads: 1024 };

    pub const ALL: [Self; 28] = [
        Self::MARK_CANDIDATES,
        Self::SELECT_CUTS,
        Self::HASH_PIECES,
        Self::REMEMBER_KEYS,
        Self::SCREEN_CHUNKS,
        Self::PACK_CHUNKS,
        Self::CHECK_BLOCKS,
        Self::UNPACK_BODIES,
        Self::SKETCH_CHUNKS,
        Self::FIND_SEQUENCES,
        Self::WRITE_FRAMES,
        Self::UNPACK_FRAMES,
        Self::FIND_BLOCKS,
        Self::FIND_MARKS,
        Self::VIEW_CHUNKS,
        Self::REBUILD_CHUNKS,
        Self::TURN_PLANES,
        Self::COPY_EXTENTS,
        Self::MAKE_OBJECTS,
        Self::SHA1_OBJECTS,
        Self::FIND_COLLISIONS,
        Self::SHA256_OBJECTS,
        Self::INDEX_OBJECTS,
        Self::MEASURE_DELTAS,
        Self::WRITE_DELTAS,
        Self::DEFLATE_DELTAS,
        Self::FAULT,
        Self::HANG,
    ];

    pub fn launch(self, blocks: usize, given: &[u64]) -> Step {
        let mut arguments = [0; 5];
        arguments[..given.len()].copy_from_slice(given);
        Step::Launch { kernel: self, blocks: blocks as u32, arguments }
    }

    /// Launches it with a thread for each of `items`.
    pub fn launch_over(self, items: usize, given: &[u64]) -> Step {
        self.launch(items.div_ceil(self.threads as usize), given)
    }
}

/// One operation on a stream. Addresses are the card's.
pub(crate) enum Step {
    CopyIn { from: Loan, to: u64 },
    CopyOut { from: u64, to: Loan },
    Launch { kernel: Kernel, blocks: u32, arguments: [u64; 5] },
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Description {
    pub name: String,
    pub pci_bus_id: String,
}

/// Opens the card with this index.
pub(crate) type OpenDevice = dyn Fn(u16) -> Result<Arc<dyn Device>, Error> + Send + Sync;

pub(crate) trait Device: Send + Sync {
    fn description(&self) -> &Description;

    /// Zeroed memory on the card.
    fn allocate(&self, bytes: usize) -> Result<Mapping, Error>;

    /// Pins host memory, which must outlive the mapping.
    fn pin(&self, map: &MmapRaw) -> Result<Mapping, Error>;

    fn stream(&self) -> Result<Arc<dyn Stream>, Error>;
}

pub(crate) trait Stream: Send + Sync {
    /// Runs the steps in order, beside other streams' steps. When it returns, even with an error,
    /// the card has let go of the host memory that they name.
    fn run(&self, steps: &[Step]) -> Result<(), Error>;
}
