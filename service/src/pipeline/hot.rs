//! Pieces that are in demand, as they are sent: a further client of a pack or a layer costs no reading, decoding or
//! hashing. An object never changes, so they are never wrong, though a repack may since have made a patch smaller.

use std::{hash::Hash, ops::Range, sync::Arc};

use bytes::Bytes;
use prometheus::IntCounter;
use quern_proto::{ObjectId, cut::MAX_CHUNK_BYTES};
use quick_cache::{
    OptionsBuilder, Weighter,
    sync::{Cache, GuardResult},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::pieces::PIECE_BYTES;

/// What a piece takes in the two tables.
const ENTRY_BYTES: usize = 384;
/// Each part of a table evicts on its own, so it must have room for many pieces.
const PART_BYTES: u64 = 32 * PIECE_BYTES as u64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key<Form> {
    pub object: ObjectId,
    pub planned: Range<u64>,
    pub form: Form,
}

/// With the number of the object's bytes that it stands for.
pub type Kept = (Bytes, usize);

#[derive(Clone)]
struct ByLength;

impl<Form, Value> Weighter<Key<Form>, Value> for ByLength {
    fn weight(&self, key: &Key<Form>, _: &Value) -> u64 {
        key.planned.end - key.planned.start + ENTRY_BYTES as u64
    }
}

pub struct HotPieces<Form> {
    /// A piece is copied only when it is asked for again, within as many bytes of others as could be kept.
    asked: Cache<Key<Form>, (), ByLength>,
    kept: Cache<Key<Form>, Kept, ByLength>,
    /// It also counts pieces that were evicted while a slow client had them.
    budget: Arc<Semaphore>,
    found_bytes: IntCounter,
}

struct Copy {
    bytes: Box<[u8]>,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Copy {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn table<Form: Eq + Hash, Value: Clone>(bytes: u64) -> Cache<Key<Form>, Value, ByLength> {
    let mut options = OptionsBuilder::new();
    options.weight_capacity(bytes).shards((bytes / PART_BYTES).clamp(1, 64) as usize);
    options.estimated_items_capacity((bytes / PIECE_BYTES as u64).clamp(1, 1 << 20) as usize);
    let options = options.build().expect("it has both capacities");
    Cache::with_options(options, ByLength, Default::default(), Default::default())
}

impl<Form: Clone + Eq + Hash> HotPieces<Form> {
    pub fn new(budget_bytes: u64, found_bytes: IntCounter) -> Self {
        // A new piece is made before it displaces an old one.
        let capacity = budget_bytes / 8 * 7;
        let budget = Arc::new(Semaphore::new((budget_bytes as usize).min(Semaphore::MAX_PERMITS)));
        Self { asked: table(capacity), kept: table(capacity), budget, found_bytes }
    }

    /// Does not block.
    pub fn find(&self, key: &Key<Form>) -> Option<Kept> {
        self.kept.get(key).inspect(|(_, length)| self.found_bytes.inc_by(*length as u64))
    }

    /// Blocks while another thread reads that piece to keep it. Otherwise it calls `read`, which hands its bytes and
    /// their length in the object to the function that it gets.
    pub fn share<T>(
        &self,
        key: Key<Form>,
        found: impl FnOnce(Kept) -> T,
        read: impl FnOnce(&mut dyn FnMut(&[u8], usize)) -> T,
    ) -> T {
        let is_new = self.asked.get(&key).is_none();
        // Without room, readers would wait for one another and then each read it after all.
        if is_new || self.budget.available_permits() < ByLength.weight(&key, &()) as usize + MAX_CHUNK_BYTES {
            self.asked.insert(key, ());
            return read(&mut |_, _| {});
        }
        let mut place = match self.kept.get_value_or_guard(&key, None) {
            GuardResult::Value(kept) => {
                self.found_bytes.inc_by(kept.1 as u64);
                return found(kept);
            }
            GuardResult::Guard(place) => Some(place),
            GuardResult::Timeout => None,
        };
        read(&mut |bytes, length| {
            let share = Arc::clone(&self.budget).try_acquire_many_owned((bytes.len() + ENTRY_BYTES) as u32);
            if let Some((place, share)) = place.take().zip(share.ok()) {
                _ = place.insert((Bytes::from_owner(Copy { bytes: bytes.into(), _share: share }), length));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(piece: u64) -> Key<()> {
        let start = piece * PIECE_BYTES as u64;
        Key { object: ObjectId::of(b""), planned: start..start + PIECE_BYTES as u64, form: () }
    }

    /// Whether it had to be read.
    fn ask(hot: &HotPieces<()>, piece: u64) -> bool {
        hot.share(
            key(piece),
            |_| false,
            |keep| {
                keep(&vec![piece as u8; PIECE_BYTES], PIECE_BYTES);
                true
            },
        )
    }

    fn of_pieces(count: u64) -> HotPieces<()> {
        HotPieces::new(count * PIECE_BYTES as u64, IntCounter::new("found", "found").unwrap())
    }

    #[test]
    fn a_piece_is_kept_from_its_second_reader_and_outlives_a_pass_over_others() {
        let hot = of_pieces(16);
        assert_eq!([0; 4].map(|piece| ask(&hot, piece)), [true, true, false, false]);
        assert!((1..100).all(|piece| ask(&hot, piece)));
        assert_eq!(hot.find(&key(0)).unwrap().0, vec![0; PIECE_BYTES]);
        assert!((1..100).all(|piece| hot.find(&key(piece)).is_none()));
        assert!([0; 4].into_iter().all(|piece| ask(&of_pieces(0), piece)));
    }

    #[test]
    fn what_slow_clients_hold_stays_within_the_budget() {
        let hot = of_pieces(16);
        let keep = |piece| (0..9).find_map(|_| Some(ask(&hot, piece)).and_then(|_| hot.find(&key(piece))));
        let held = Vec::from_iter((0..100).filter_map(keep));
        assert!((13..=16).contains(&held.len()), "{}", held.len());
        drop(held);
        assert!(keep(100).is_some());
    }
}
