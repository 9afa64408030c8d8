//! What is known of one copy of an object.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::types::id::{Id, Kind};

pub const NONE: u32 = u32::MAX;
/// A larger object is streamed where it can be, and otherwise has the memory to itself.
pub const LARGE_BYTES: u64 = 8 << 20;
/// For what must be in memory whole: a delta, its base, or anything but a blob.
pub const MAX_HELD_BYTES: u64 = 2 << 30;

/// One copy of an object.
pub struct Entry {
    pub id: Id,
    pub kind: Kind,
    pub size: u64,
    /// The entry that it is a delta of, or [`NONE`].
    pub base: u32,
    /// Its place in the order of families, or [`NONE`] if it cannot be read.
    pub rank: u32,
    /// The largest of the sizes that it takes to make it.
    pub peak_bytes: u64,
    pub source: u32,
    /// Of its zlib stream.
    pub span: Range<u64>,
    /// What that inflates to: the object or its delta.
    pub raw_size: u64,
    pub(super) raw: Option<Box<[u8]>>,
}

impl Entry {
    /// One that has yet to prove readable.
    pub(super) fn new(id: Id, source: u32) -> Self {
        Self {
            id,
            kind: Kind::Blob,
            size: 0,
            base: NONE,
            rank: NONE,
            peak_bytes: 0,
            source,
            span: 0..0,
            raw_size: 0,
            raw: None,
        }
    }
}

/// What is left of the memory for keeping inflated entries.
pub struct Allowance(pub AtomicU64);

impl Allowance {
    pub fn keep(&self, raw: Vec<u8>) -> Option<Box<[u8]>> {
        self.0
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(raw.len() as u64))
            .ok()
            .map(|_| raw.into())
    }
}

pub struct Span<'a> {
    pub file: &'a File,
    pub rest: Range<u64>,
}

impl Read for Span<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = (self.rest.end - self.rest.start).min(buffer.len() as u64) as usize;
        let count = if most == 0 { 0 } else { self.file.read_at(&mut buffer[..most], self.rest.start)? };
        self.rest.start += count as u64;
        Ok(count)
    }
}
