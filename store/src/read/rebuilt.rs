//! Chunks that were read through a lens lately, so that an object in demand is not rebuilt for every reader.

use std::sync::Arc;

use quern_proto::{ChunkId, Codec};
use quick_cache::{Weighter, sync::Cache};

const TYPICAL_CHUNK_BYTES: u64 = 64 << 10;

#[derive(Clone)]
struct BySize;

impl Weighter<ChunkId, Arc<[u8]>> for BySize {
    fn weight(&self, _: &ChunkId, chunk: &Arc<[u8]>) -> u64 {
        chunk.len() as u64 + 128
    }
}

/// It favours what is read twice, so one pass over a large object does not empty it.
pub struct Rebuilt(Cache<ChunkId, Arc<[u8]>, BySize>);

impl Rebuilt {
    pub fn new(budget_bytes: u64) -> Self {
        let chunks = (budget_bytes / TYPICAL_CHUNK_BYTES).clamp(1, 1 << 20);
        Self(Cache::with_weighter(chunks as usize, budget_bytes, BySize))
    }

    /// False if it does not have the chunk.
    pub fn fill(&self, codec: Codec, id: ChunkId, chunk: &mut [u8]) -> bool {
        let kept = Codec::LENSES.contains(&codec).then(|| self.0.get(&id)).flatten();
        kept.filter(|kept| kept.len() == chunk.len()).map(|kept| chunk.copy_from_slice(&kept)).is_some()
    }

    /// The chunk must have been checked against its id.
    pub fn keep(&self, codec: Codec, id: ChunkId, chunk: &[u8]) {
        if Codec::LENSES.contains(&codec) && self.0.capacity() > 0 {
            self.0.insert(id, chunk.into());
        }
    }

    pub fn bytes(&self) -> u64 {
        self.0.weight()
    }
}
