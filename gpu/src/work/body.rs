//! A stored chunk, and the CPU's word on what it decodes to.

use std::cell::RefCell;

use quern_proto::{ChunkId, Codec, cut::MAX_CHUNK_BYTES};

/// A stored chunk, which may be damaged in any way.
#[derive(Debug, Clone, Copy)]
pub struct Body<'a> {
    pub codec: Codec,
    /// The chunk's size once decoded.
    pub size: u32,
    pub payload: &'a [u8],
    /// The bytes of its bases, end to end.
    pub base: &'a [u8],
}

impl Body<'_> {
    pub(crate) fn digest_on_cpu(&self) -> Option<ChunkId> {
        thread_local! {
            static CHUNK: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_CHUNK_BYTES]);
        }
        if self.codec == Codec::Raw {
            return (self.payload.len() == self.size as usize).then(|| ChunkId::of(self.payload));
        }
        CHUNK.with_borrow_mut(|room| {
            let chunk = room.get_mut(..self.size as usize)?;
            self.codec.decode(self.payload, self.base, chunk).ok().map(|()| ChunkId::of(chunk))
        })
    }
}
