//! A body in its file: a data block with one row, so that it can be read by its offset alone.

use std::{fs::File, io::IoSliceMut, os::unix::fs::FileExt};

use crate::{
    db::{logs::masked_crc, rows::Position},
    types::{Error, Result},
};

/// No byte of the key is shared with an earlier one, and it has sixteen.
const KEY_LENGTHS: [u8; 2] = [0, 16];
/// Follows a key: it is a value's, of sequence number zero.
const KEY_SUFFIX: [u8; 8] = 1u64.to_le_bytes();
const MAX_HEAD_BYTES: usize = KEY_LENGTHS.len() + 5 + 16;
/// One restart point at offset zero, their count, and no compression.
const ENDING: [u8; 9] = [0, 0, 0, 0, 1, 0, 0, 0, 0];
const TAIL_BYTES: usize = ENDING.len() + 4;
/// The end of every block, which RocksDB does not count in its size: how it is compressed, and its checksum.
pub const TRAILER_BYTES: u64 = 5;
/// Of any body that an encoder makes, with much to spare.
const MAX_BODY_BYTES: u32 = 1 << 24;

/// What comes before a body.
pub struct Head {
    bytes: [u8; MAX_HEAD_BYTES],
    length: usize,
}

impl Head {
    pub fn new(position: Position, body_bytes: u32) -> Self {
        let mut bytes = [0; MAX_HEAD_BYTES];
        // RocksDB's varints are postcard's too.
        let fields = (KEY_LENGTHS, body_bytes, position.key(), KEY_SUFFIX);
        let length = postcard::to_slice(&fields, &mut bytes).expect("a head fits its array").len();
        Self { bytes, length }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// What comes after the body.
    pub fn tail(&self, body: &[u8]) -> [u8; TAIL_BYTES] {
        let mut tail = [0; TAIL_BYTES];
        tail[..ENDING.len()].copy_from_slice(&ENDING);
        tail[ENDING.len()..].copy_from_slice(&masked_crc(&[self.bytes(), body, &ENDING]));
        tail
    }

    /// With the trailer.
    pub fn block_bytes(&self, body_bytes: usize) -> u64 {
        (self.length + body_bytes + TAIL_BYTES) as u64
    }
}

/// Fills `body` from the block at `offset`, and checks the block's key, size and checksum.
pub fn read_body(file: &File, position: Position, offset: u64, body: &mut [u8]) -> Result<()> {
    let head = Head::new(position, body.len() as u32);
    let (mut found_head, mut found_tail) = ([0; MAX_HEAD_BYTES], [0; TAIL_BYTES]);
    let found_head = &mut found_head[..head.length];
    let mut parts = [&mut *found_head, body, &mut found_tail].map(IoSliceMut::new);
    let (mut unread, mut from) = (&mut parts[..], offset);
    while !unread.is_empty() {
        let read = rustix::io::retry_on_intr(|| rustix::io::preadv(file, unread, from));
        match read.map_err(std::io::Error::from)? {
            0 => return Err(Error::Damaged("a body file is cut short".to_owned())),
            read_bytes => {
                IoSliceMut::advance_slices(&mut unread, read_bytes);
                from += read_bytes as u64;
            }
        }
    }
    if found_head != head.bytes() || found_tail != head.tail(body) {
        return Err(Error::Damaged(format!("the body at byte {offset} of its file fails its checksum")));
    }
    Ok(())
}

/// The same with no check, for a caller that hashes the chunk.
pub fn read_unchecked(file: &File, position: Position, offset: u64, body: &mut [u8]) -> Result<()> {
    Ok(file
        .read_exact_at(body, offset.saturating_add(Head::new(position, body.len() as u32).length as u64))?)
}

/// The size of the block at `offset`, if it is whole and has the body for `position`.
pub fn measure(file: &File, position: Position, offset: u64, body: &mut Vec<u8>) -> Result<Option<u64>> {
    let mut start = [0; MAX_HEAD_BYTES];
    file.read_at(&mut start, offset)?;
    let Ok((_, body_bytes @ ..MAX_BODY_BYTES)) = postcard::from_bytes::<([u8; 2], u32)>(&start) else {
        return Ok(None);
    };
    body.resize(body_bytes as usize, 0);
    match read_body(file, position, offset, body) {
        Err(Error::Damaged(_)) => Ok(None),
        read => read.map(|()| Some(Head::new(position, body_bytes).block_bytes(body.len()))),
    }
}
