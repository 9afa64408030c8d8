//! zstd frames, alone or against a base, through libzstd.
//!
//! Contexts are kept for each thread, since making one costs as much as decoding a chunk. The calls
//! that suit a kept context would parse a base that begins like a trained dictionary, so such a base
//! gets a context of its own.

use std::cell::RefCell;

use zstd::zstd_safe::{CCtx, CParameter, DCtx, ResetDirective, compress_bound};

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// A chunk is stored whole once, so its size is worth some time.
    Whole = 5,
    /// Deltas gain little from more.
    Delta = 3,
    /// A plane of floats has no matches worth their cost, so only its Huffman code counts.
    Plane = 1,
}

const DICTIONARY_MAGIC: [u8; 4] = 0xEC30_A437u32.to_le_bytes();

thread_local! {
    static ENCODER: RefCell<(CCtx<'static>, Vec<u8>)> = RefCell::new((CCtx::create(), Vec::new()));
    static DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub fn encode(chunk: &[u8], base: &[u8], effort: Effort) -> Option<Vec<u8>> {
    ENCODER.with_borrow_mut(|(context, frame)| {
        frame.clear();
        frame.reserve(compress_bound(chunk.len()));
        let encoded = if base.starts_with(&DICTIONARY_MAGIC) {
            let mut context = CCtx::create();
            context.ref_prefix(base).and_then(|_| context.compress2(frame, chunk))
        } else if effort == Effort::Plane {
            context.reset(ResetDirective::SessionAndParameters).ok()?;
            let fewest_matches =
                [CParameter::CompressionLevel(1), CParameter::MinMatch(7), CParameter::HashLog(6)];
            fewest_matches.into_iter().try_for_each(|it| context.set_parameter(it).map(drop)).ok()?;
            context.compress2(frame, chunk)
        } else {
            context.compress_using_dict(frame, chunk, base, effort as i32)
        };
        encoded.ok().map(|_| frame.clone())
    })
}

/// Returns how much of `chunk` it filled.
pub fn decode(frame: &[u8], base: &[u8], chunk: &mut [u8]) -> Option<usize> {
    if base.starts_with(&DICTIONARY_MAGIC) {
        let mut context = DCtx::create();
        return context.ref_prefix(base).and_then(|_| context.decompress(chunk, frame)).ok();
    }
    DECODER.with_borrow_mut(|context| context.decompress_using_dict(chunk, frame, base).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_that_begins_like_a_dictionary_is_only_bytes() {
        let base = [&DICTIONARY_MAGIC, &crate::cut::vector::bytes()[..5000]].concat();
        // A copy, since libzstd ignores a base that shares memory with its input.
        let frame = encode(&base.clone(), &base, Effort::Delta).unwrap();
        let mut decoded = vec![0; base.len()];
        assert_eq!(decode(&frame, &base, &mut decoded), Some(base.len()));
        assert!(frame.len() < 100 && decoded == base);
    }
}
