//! The objects that a work tree's index keeps alive.

use super::entry::read_distance;
use crate::types::id::{HashKind, Id, unseal};

/// Times, device, inode, mode, owner and size.
const STAT_BYTES: usize = 40;

fn word(bytes: &mut &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.split_off(..4)?.first_chunk()?) as usize)
}

fn through<'a>(bytes: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    bytes.split_off(..=memchr::memchr(end, bytes)?)
}

/// Its files' blobs, and the trees that it has cached.
pub fn objects_in(hash: HashKind, bytes: &[u8]) -> Option<Vec<Id>> {
    // `index.skipHash` leaves zeros in the checksum's place.
    let unhashed = bytes.strip_suffix(&[0; 32][..hash.bytes()]);
    let mut rest = unhashed.or_else(|| unseal(hash, bytes))?.strip_prefix(b"DIRC")?;
    let (version, count, mut ids) =
        (word(&mut rest).filter(|it| (2..=4).contains(it))?, word(&mut rest)?, Vec::new());
    for _ in 0..count {
        let (before, fixed) = (rest.len(), rest.split_off(..STAT_BYTES + hash.bytes() + 2)?);
        let (is_submodule, is_extended) = (fixed[26] >> 4 == 0o16, fixed[fixed.len() - 2] & 0x40 != 0);
        ids.extend(Id::read(hash, &fixed[STAT_BYTES..]).filter(|_| !is_submodule));
        rest.split_off(..2 * usize::from(is_extended))?;
        if version == 4 {
            read_distance(&mut rest).and_then(|_| through(&mut rest, 0))?;
        } else {
            through(&mut rest, 0)?;
            rest.split_off(..(before - rest.len()).wrapping_neg() % 8)?;
        }
    }
    while let Some(name) = rest.split_off(..4) {
        let mut extension = word(&mut rest).and_then(|size| rest.split_off(..size))?;
        while name == b"TREE" && !extension.is_empty() {
            through(&mut extension, 0)?;
            if !through(&mut extension, b'\n')?.starts_with(b"-") {
                ids.push(Id::read(hash, extension.split_off(..hash.bytes())?)?);
            }
        }
    }
    Some(ids)
}
