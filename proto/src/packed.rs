//! A chunk's body as it is stored, and the way back to its bytes.

use std::{ops::Range, sync::Arc};

use crate::{ChunkId, Codec, cut::MAX_CHUNK_BYTES, lens};

/// A chunk's place in a buffer, and the body that lies at the start of it. Nothing is checked yet.
#[derive(Debug, Clone)]
pub struct PackedChunk {
    pub id: ChunkId,
    pub offset: u32,
    pub size: u32,
    pub codec: Codec,
    pub body_bytes: u32,
    /// Neighbours share them.
    pub bases: Vec<Arc<PackedBase>>,
}

#[derive(Debug, Clone)]
pub struct PackedBase {
    pub size: u32,
    pub codec: Codec,
    pub body: Vec<u8>,
}

impl PackedChunk {
    pub fn place(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.size as usize
    }

    pub fn body(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.body_bytes as usize
    }

    pub fn is_valid(&self) -> bool {
        let is_size = |size: u32| (1..=MAX_CHUNK_BYTES).contains(&(size as usize));
        is_size(self.size)
            && (1..=self.size).contains(&self.body_bytes)
            && self.bases.len() <= lens::MAX_BASES
            && self.bases.iter().all(|base| is_size(base.size))
    }
}

/// A body that does not decode to a chunk of the recorded size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the {0:?} body does not decode to the chunk's size")]
pub struct DecodeError(Codec);

impl Codec {
    /// Fills `chunk` exactly. `base` is the bytes of its bases, end to end.
    pub fn decode(self, body: &[u8], base: &[u8], chunk: &mut [u8]) -> Result<(), DecodeError> {
        let decoded_bytes = match self {
            Self::Raw => chunk.get_mut(..body.len()).map(|start| {
                start.copy_from_slice(body);
                body.len()
            }),
            Self::Lz4 => lz4::block::decompress_to_buffer(body, i32::try_from(chunk.len()).ok(), chunk).ok(),
            Self::Zstd | Self::Delta => crate::frame::decode(body, base, chunk),
            Self::Tokens | Self::Floats => lens::decode(self, body, base, chunk).map(|()| chunk.len()),
        };
        if decoded_bytes == Some(chunk.len()) { Ok(()) } else { Err(DecodeError(self)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_decodes_only_to_its_own_size() {
        let base = &crate::cut::vector::bytes()[..5000];
        let chunk = [base, b"and more"].concat();
        let mut delta = Vec::with_capacity(chunk.len());
        let mut context = zstd::zstd_safe::CCtx::create();
        context.ref_prefix(base).unwrap();
        assert!(context.compress2(&mut delta, &chunk).unwrap() < 100);

        for (codec, body, base) in [
            (Codec::Raw, chunk.clone(), &[][..]),
            (Codec::Lz4, lz4::block::compress(&chunk, None, false).unwrap(), &[]),
            (Codec::Zstd, zstd::bulk::compress(&chunk, 3).unwrap(), &[]),
            (Codec::Delta, delta, base),
        ] {
            let mut decoded = vec![0; chunk.len() + 1];
            assert_eq!(codec.decode(&body, base, &mut decoded), Err(DecodeError(codec)));
            assert_eq!(codec.decode(&body, base, &mut decoded[..chunk.len() - 1]), Err(DecodeError(codec)));
            assert_eq!(codec.decode(&body, base, &mut decoded[..chunk.len()]), Ok(()));
            assert_eq!(decoded[..chunk.len()], chunk);
        }
    }
}
