//! A pack's reachability bitmaps. Bit n stands for the pack's nth entry.

use crate::types::id::{HashKind, Id, seal};

/// Every object that a commit reaches is in the pack, and the hashes of the objects' names follow.
const FLAGS: u16 = 1 | 4;

#[derive(Clone)]
pub struct Bits(Vec<u64>);

impl Bits {
    pub fn new(count: usize) -> Self {
        Self(vec![0; count.div_ceil(64)])
    }

    pub fn has(&self, bit: u32) -> bool {
        self.0[bit as usize / 64] >> (bit % 64) & 1 == 1
    }

    pub fn set(&mut self, bit: u32) {
        self.0[bit as usize / 64] |= 1 << (bit % 64);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }

    fn xor(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(own, other)| own ^ other).collect())
    }

    /// EWAH: each marker word tells of a run of equal bits, and of the plain words that follow.
    fn encode(&self) -> Vec<u8> {
        let (mut words, mut rest, mut last_marker) = (Vec::new(), &self.0[..], 0);
        while !rest.is_empty() || words.is_empty() {
            let fill = if rest.first() == Some(&u64::MAX) { u64::MAX } else { 0 };
            let run = rest.iter().take_while(|&&word| word == fill).count();
            let plain = rest[run..].iter().take_while(|word| !matches!(**word, 0 | u64::MAX)).count();
            last_marker = words.len() as u32;
            words.push(fill & 1 | (run as u64) << 1 | (plain as u64) << 33);
            words.extend(&rest[run..run + plain]);
            rest = &rest[run + plain..];
        }
        let head = [64 * self.0.len() as u32, words.len() as u32].into_iter().flat_map(u32::to_be_bytes);
        head.chain(words.into_iter().flat_map(u64::to_be_bytes)).chain(last_marker.to_be_bytes()).collect()
    }
}

/// `kinds` are the commits, trees, blobs and tags. A commit is given by its place in the index, as are the names.
pub fn write(
    hash: HashKind,
    pack: Id,
    kinds: &[Bits; 4],
    commits: &[(u32, &Bits)],
    names: impl Iterator<Item = u32>,
) -> Vec<u8> {
    let mut bytes =
        [b"BITM\0\x01", &FLAGS.to_be_bytes()[..], &(commits.len() as u32).to_be_bytes(), pack.as_bytes()]
            .concat();
    bytes.extend(kinds.iter().flat_map(Bits::encode));
    for (index, (place, bits)) in commits.iter().enumerate() {
        // A reader undoes every step of a chain of these, so it is cut now and then.
        let relative =
            (1..=(index % 64).min(4)).map(|back| (back as u8, bits.xor(commits[index - back].1).encode()));
        let (back, encoded) =
            relative.chain([(0, bits.encode())]).min_by_key(|(_, it)| it.len()).unwrap_or_default();
        bytes.extend(place.to_be_bytes().into_iter().chain([back, 0]).chain(encoded));
    }
    bytes.extend(names.flat_map(u32::to_be_bytes));
    seal(hash, bytes)
}
