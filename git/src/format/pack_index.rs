//! A pack's index, of version 1 or 2, and its reverse index.

use crate::types::id::{HashKind, Id, seal, unseal};

const MAGIC: &[u8] = b"\xFFtOc\0\0\0\x02";
const LARGE: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub struct Listing {
    pub id: Id,
    pub offset: u64,
    /// Version 1 has none.
    pub crc: Option<u32>,
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word))
}

fn fan_out(listings: &[Listing]) -> impl Iterator<Item = u32> {
    (0..=255).map(|first| listings.partition_point(|listing| listing.id.as_bytes()[0] <= first) as u32)
}

/// The listings in the order of their ids, and the pack's hash.
pub fn read(hash: HashKind, bytes: &[u8]) -> Result<(Vec<Listing>, Id), &'static str> {
    let bytes = unseal(hash, bytes).ok_or("its checksum is wrong")?;
    let (listings, counts, pack) = parse(hash, bytes).ok_or("it is not an index of version 1 or 2")?;
    let is_sorted = listings.is_sorted_by_key(|listing| listing.id) && words(counts).eq(fan_out(&listings));
    if is_sorted { Ok((listings, pack)) } else { Err("its ids are not in order") }
}

fn parse(hash: HashKind, bytes: &[u8]) -> Option<(Vec<Listing>, &[u8], Id)> {
    let (bytes, pack) = bytes.split_at(bytes.len().checked_sub(hash.bytes())?);
    let mut rest = bytes.strip_prefix(MAGIC).unwrap_or(bytes);
    let (is_old, counts) = (rest.len() == bytes.len(), rest.split_off(..1024)?);
    let count = words(counts).last()? as usize;
    let listings = if is_old {
        let listing = |row: &[u8]| {
            Some(Listing { id: Id::read(hash, &row[4..])?, offset: words(row).next()?.into(), crc: None })
        };
        (rest.len() == count * (4 + hash.bytes()))
            .then(|| rest.chunks(4 + hash.bytes()).map(listing).collect())?
    } else {
        let (ids, crcs, offsets) = (
            rest.split_off(..count * hash.bytes())?,
            rest.split_off(..4 * count)?,
            rest.split_off(..4 * count)?,
        );
        let listing = |((id, crc), offset): ((&[u8], u32), u32)| {
            let large = || rest.as_chunks().0.get((offset - LARGE) as usize).copied().map(u64::from_be_bytes);
            Some(Listing {
                id: Id::read(hash, id)?,
                offset: if offset < LARGE { offset.into() } else { large()? },
                crc: Some(crc),
            })
        };
        ids.chunks(hash.bytes()).zip(words(crcs)).zip(words(offsets)).map(listing).collect::<Option<_>>()
    };
    Some((listings?, counts, Id::read(hash, pack)?))
}

/// The listings are in the order of their ids.
pub fn write(hash: HashKind, listings: &[Listing], pack: Id) -> Vec<u8> {
    let (mut bytes, mut large) = (Vec::from(MAGIC), Vec::new());
    bytes.extend(fan_out(listings).flat_map(u32::to_be_bytes));
    listings.iter().for_each(|listing| bytes.extend(listing.id.as_bytes()));
    bytes.extend(listings.iter().flat_map(|listing| listing.crc.unwrap_or(0).to_be_bytes()));
    for Listing { offset, .. } in listings {
        let small = u32::try_from(*offset).ok().filter(|&offset| offset < LARGE);
        bytes.extend(small.unwrap_or(LARGE | (large.len() / 8) as u32).to_be_bytes());
        large.extend(small.is_none().then_some(offset.to_be_bytes()).into_iter().flatten());
    }
    bytes.extend(large.iter().chain(pack.as_bytes()));
    seal(hash, bytes)
}

/// `by_offset` has each entry's place in the index, in the order of the pack.
pub fn write_reverse(hash: HashKind, by_offset: &[u32], pack: Id) -> Vec<u8> {
    let head = [u32::from_be_bytes(*b"RIDX"), 1, if hash == HashKind::Sha1 { 1 } else { 2 }];
    let mut bytes = Vec::from_iter(head.iter().chain(by_offset).flat_map(|word| word.to_be_bytes()));
    bytes.extend(pack.as_bytes());
    seal(hash, bytes)
}
