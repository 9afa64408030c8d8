//! Making a delta. The kernel `git_deltas.cuh` makes the same bytes, with a lane on each position of a round.
//!
//! The base is indexed at every few bytes. A round looks at the next positions of the target, and takes the one whose
//! match is longest so far as it probes. That is then followed to its end in both directions.

use quern_gpu::git::{INDEX_STRIDE, index_slots};

use super::entry::write_number;

const ROUND: usize = 32;
/// So many positions of a round are looked up together.
const GROUP: usize = 8;
/// A delta is given up once it is ahead of an even pace towards its limit by this part of the limit.
const ADVANCE_PARTS: usize = 4;
const HASHED_BYTES: usize = 12;
const PROBE_BYTES: usize = 64;
const MAX_COPY_BYTES: usize = 0xFF_FFFF;
const MAX_INSERT_BYTES: usize = 0x7F;

pub struct Base<'a> {
    bytes: &'a [u8],
    /// The first position with each hash.
    index: &'a [u32],
}

fn slot_of(bytes: &[u8], at: usize, slots: usize) -> Option<usize> {
    let window = bytes.get(at..at + HASHED_BYTES)?;
    let (low, high) = (u64::from_le_bytes(*window.first_chunk()?), u64::from_le_bytes(*window.last_chunk()?));
    let mixed =
        low.wrapping_mul(0x9E37_79B1_85EB_CA87).wrapping_add(high).wrapping_mul(0xC2B2_AE3D_27D4_EB4F);
    Some(((mixed >> 32) as usize * slots) >> 32)
}

pub fn index_of(bytes: &[u8]) -> Vec<u32> {
    let mut index = vec![u32::MAX; index_slots(bytes.len())];
    for at in (0..bytes.len().div_ceil(INDEX_STRIDE)).rev().map(|step| step * INDEX_STRIDE) {
        if let Some(slot) = slot_of(bytes, at, index.len()) {
            index[slot] = at as u32;
        }
    }
    index
}

/// How many bytes two runs have in common at their starts.
pub fn common_length(one: &[u8], other: &[u8]) -> usize {
    let words = |from: usize, most: usize| {
        let pairs = one[from..].as_chunks::<8>().0.iter().zip(other[from..].as_chunks::<8>().0).take(most);
        from + 8 * pairs.take_while(|(one, other)| one == other).count()
    };
    let mut length = words(0, 8);
    if length == 64 {
        let pairs = one[length..].as_chunks::<64>().0.iter().zip(other[length..].as_chunks::<64>().0);
        // Without an early end, so that it compiles to vector instructions.
        let is_same = |(one, other): &(&[u8; 64], &[u8; 64])| {
            one.iter().zip(*other).fold(0, |all, (a, b)| all | (a ^ b)) == 0
        };
        length = words(length + 64 * pairs.take_while(is_same).count(), 8);
    }
    length + one[length..].iter().zip(&other[length..]).take_while(|(one, other)| one == other).count()
}

trait Sink {
    fn put(&mut self, bytes: &[u8]);
    fn size(&self) -> usize;

    fn insert(&mut self, bytes: &[u8]) {
        for run in bytes.chunks(MAX_INSERT_BYTES) {
            self.put(&[run.len() as u8]);
            self.put(run);
        }
    }

    fn copy(&mut self, start: usize, length: usize) {
        let (mut step, mut used) = ([0x80; 8], 1);
        for (index, byte) in
            (start | length << 32).to_le_bytes().into_iter().enumerate().filter(|it| it.1 != 0)
        {
            (step[0], step[used]) = (step[0] | 1 << index, byte);
            used += 1;
        }
        self.put(&step[..used]);
    }
}

impl Sink for usize {
    fn put(&mut self, bytes: &[u8]) {
        *self += bytes.len();
    }

    fn size(&self) -> usize {
        *self
    }
}

impl Sink for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    fn size(&self) -> usize {
        self.len()
    }
}

impl<'a> Base<'a> {
    pub fn new(bytes: &'a [u8], index: &'a [u32]) -> Self {
        Self { bytes, index }
    }

    /// The size of the delta, unless that is more than `limit`, or looks on the way as if it will be.
    pub fn measure(&self, target: &[u8], limit: usize) -> Option<usize> {
        let number_bytes = |number: usize| (number.max(1).ilog2() / 7 + 1) as usize;
        self.encode(target, limit, number_bytes(self.bytes.len()) + number_bytes(target.len()))
    }

    pub fn delta(&self, target: &[u8]) -> Vec<u8> {
        let mut sizes = Vec::new();
        [self.bytes, target].iter().for_each(|it| write_number(&mut sizes, it.len() as u64));
        self.encode(target, usize::MAX, sizes).unwrap_or_default()
    }

    fn encode<S: Sink>(&self, target: &[u8], limit: usize, mut sink: S) -> Option<S> {
        // Where the last copy ended, in each.
        let (mut done, mut base_done, mut round) = (0, 0, 0);
        while round + HASHED_BYTES <= target.len() {
            // A later match may reach back over a round or so.
            let spent = (sink.size() + round - done).saturating_sub(ROUND);
            let beyond_advance = spent.saturating_sub(limit / ADVANCE_PARTS);
            if spent > limit || beyond_advance * target.len() > limit.saturating_mul(round) {
                return None;
            }
            let Some((at, from)) = self.best_in_round(target, round, base_done as isize - done as isize)
            else {
                round += ROUND;
                continue;
            };
            let ahead = common_length(&target[at..], &self.bytes[from..]);
            let behind = target[done..at]
                .iter()
                .rev()
                .zip(self.bytes[..from].iter().rev())
                .take_while(|(a, b)| a == b)
                .count();
            let length = (behind + ahead).min(MAX_COPY_BYTES);
            sink.insert(&target[done..at - behind]);
            sink.copy(from - behind, length);
            (done, base_done) = (at - behind + length, from - behind + length);
            round = done;
        }
        sink.insert(&target[done..]);
        Some(sink).filter(|sink| sink.size() <= limit)
    }

    /// A position in the target and one in the base. An edit often leaves the two `shift` apart, as they were.
    fn best_in_round(&self, target: &[u8], round: usize, shift: isize) -> Option<(usize, usize)> {
        let (mut best, mut longest) = (None, HASHED_BYTES - 1);
        let end = (round + ROUND).min(target.len() + 1 - HASHED_BYTES);
        let start_at =
            |bytes: &[u8], at: usize| bytes.get(at..).and_then(|it| it.first_chunk::<8>()).copied();
        let last = self.bytes.len().checked_sub(HASHED_BYTES)?;
        for first in (round..end).step_by(GROUP) {
            // No branch depends on these loads, so their cache misses overlap.
            let (mut sources, mut promising) = ([0; 2 * GROUP], 0_u32);
            for (lane, at) in (first..end).take(GROUP).enumerate() {
                let indexed = self.index[slot_of(target, at, self.index.len())?] as usize;
                for (which, from) in [(2 * lane, at.wrapping_add_signed(shift)), (2 * lane + 1, indexed)] {
                    sources[which] = from;
                    let begins_alike = start_at(self.bytes, from.min(last)) == start_at(target, at);
                    promising |= u32::from(begins_alike & (from <= last)) << which;
                }
            }
            while promising != 0 {
                let which = promising.trailing_zeros() as usize;
                promising &= promising - 1;
                let (at, from) = (first + which / 2, sources[which]);
                let length =
                    common_length(&target[at..target.len().min(at + PROBE_BYTES)], &self.bytes[from..]);
                if length == PROBE_BYTES {
                    return Some((at, from));
                } else if length > longest {
                    (best, longest) = (Some((at, from)), length);
                }
            }
        }
        best
    }
}
