//! Whole zlib streams.

use std::cell::RefCell;

use libdeflater::{CompressionLvl, Compressor, Decompressor};

/// Deflate cannot shrink anything more than this.
const MAX_RATIO: u64 = 1032;
const LEVEL: i32 = 7;

thread_local! {
    static INFLATER: RefCell<Decompressor> = RefCell::default();
    static DEFLATER: RefCell<Compressor> = RefCell::new(Compressor::new(CompressionLvl::new(LEVEL).unwrap_or_default()));
}

/// `None` unless it is a sound stream of just so many bytes.
pub fn inflate(stream: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut bytes = (size <= MAX_RATIO * stream.len() as u64).then(|| vec![0; size as usize])?;
    let made = INFLATER.with_borrow_mut(|inflater| inflater.zlib_decompress(stream, &mut bytes)).ok()?;
    (made == bytes.len()).then_some(bytes)
}

pub fn deflate(bytes: &[u8]) -> Vec<u8> {
    DEFLATER.with_borrow_mut(|deflater| {
        let mut stream = vec![0; deflater.zlib_compress_bound(bytes.len())];
        let made = deflater.zlib_compress(bytes, &mut stream).expect("there is room for any stream");
        stream.truncate(made);
        stream
    })
}
