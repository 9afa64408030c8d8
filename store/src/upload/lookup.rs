//! Deduplication: finds each chunk's slot, and claims the chunks that the store lacks.

use std::{collections::HashMap, ops::Range, sync::Arc};

use quern_proto::{ChunkId, Codec, Hint, cut::MAX_CHUNK_BYTES};
use roaring::RoaringTreemap;

use super::{
    claims::{ClaimTable, Claimed, Fate, NewChunk, Shard},
    outbox::Outbox,
};
use crate::{
    bodies::BodyReader,
    db::{
        Lease, Table, keys,
        manifest::Draft,
        rows::{Bases, ChunkRef, Position, Seen, Slot, SlotRow},
    },
    ledger::{Event, Ledger, Repute},
    pins::{Pins, WriterPin},
    types::{Error, Result},
};

const NUMBERS_PER_LEASE: u64 = 1 << 24;

/// What all lookups share: the chunks that are stored or claimed, and the numbers for new ones.
pub struct Index {
    ledger: Arc<Ledger>,
    pins: Arc<Pins>,
    claims: Arc<ClaimTable>,
    slots: Lease,
    manifests: Lease,
}

impl Index {
    pub fn open(ledger: Arc<Ledger>, pins: Arc<Pins>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            slots: Lease::open(&ledger.db, keys::SLOT_LEASE, NUMBERS_PER_LEASE)?,
            manifests: Lease::open(&ledger.db, keys::MANIFEST_LEASE, NUMBERS_PER_LEASE)?,
            claims: Arc::default(),
            ledger,
            pins,
        }))
    }
}

/// What one lookup found missing.
#[derive(Default)]
pub struct Lacking {
    pub wanted: Vec<usize>,
    pub lookups_skipped: usize,
    pub claimed: Option<Claimed>,
}

/// What an upload has looked up so far.
pub struct Progress {
    index: Arc<Index>,
    outbox: Arc<Outbox>,
    pub pin: Arc<WriterPin>,
    pub draft: Draft,
    pub new_bytes: u64,
    /// The claims, its own and others', that must be stored before it commits. Keyed by address.
    pub awaited: HashMap<usize, Arc<Fate>>,
    unused_slots: Range<u64>,
    /// The slot after the last hit. Chunks that were stored together tend to come back together.
    guess: Option<Slot>,
}

impl Progress {
    pub fn new(index: Arc<Index>, outbox: Arc<Outbox>) -> Self {
        Self {
            pin: Arc::new(index.pins.pin_writer()),
            index,
            outbox,
            draft: Draft::default(),
            new_bytes: 0,
            awaited: HashMap::new(),
            unused_slots: 0..0,
            guess: None,
        }
    }

    pub fn look_up(&mut self, chunks: &[(ChunkId, u32)], hint: &dyn Fn(usize) -> Hint) -> Result<Lacking> {
        let (index, pin) = (self.index.clone(), self.pin.clone());
        let Index { ledger, pins, .. } = &*index;
        self.awaited.retain(|_, fate| fate.is_stored() != Ok(true));
        self.awaited.values().try_for_each(|fate| fate.is_stored().map(drop))?;

        let mut lacking = Lacking::default();
        let condemned = pins.enter();
        let mut pinned = pin.pinned.lock();
        let mut slots = Vec::with_capacity(chunks.len());
        for (ordinal, &(id, size)) in chunks.iter().enumerate() {
            if self.unused_slots.is_empty() {
                self.unused_slots = index.slots.take(&ledger.db, (chunks.len() - ordinal) as u64)?;
            }
            let known = || match hint(ordinal) {
                Hint::SurelyNew => Some(None),
                Hint::SameAs(earlier) if earlier < ordinal && chunks[earlier].0 == id => {
                    Some(Some(slots[earlier]))
                }
                _ => None,
            };
            let slot =
                self.find_or_claim(&index.claims, &mut lacking, (ordinal, id, size), known, &condemned)?;
            slots.push(slot);
            pinned.slots.insert(slot.0);
            self.draft.push(ChunkRef::new(slot, id, size));
        }
        if self.draft.needs_number() {
            let number = index.manifests.take(&ledger.db, 1)?.start;
            pinned.manifests.insert(number);
            self.draft.number = Some(number);
        }
        drop((pinned, condemned));

        if let Some(claimed) = &lacking.claimed {
            self.await_fate(&claimed.fate);
        }
        if let Some(number) = self.draft.spill(&ledger.db)? {
            ledger.journal.record([Event::Drafted(number)]);
        }
        Ok(lacking)
    }

    /// `known` gives what the index would say, where a hint tells.
    fn find_or_claim(
        &mut self,
        claims: &Arc<ClaimTable>,
        lacking: &mut Lacking,
        (ordinal, id, size): (usize, ChunkId, u32),
        known: impl Fn() -> Option<Option<Slot>>,
        condemned: &RoaringTreemap,
    ) -> Result<Slot> {
        // What the tables said, and the shard's count of removals from before they were asked.
        let mut probe: Option<(Option<Slot>, u64)> = None;
        loop {
            let mut shard = claims.lock(id);
            if let Some((slot, fate)) = shard.claims.get(&id)
                && fate.join(&self.outbox)
            {
                self.await_fate(fate);
                return Ok(*slot);
            }
            let damaged = match probe {
                Some((damaged, removals)) if removals == shard.removals => damaged,
                None if let Some(stored) = known() => {
                    lacking.lookups_skipped += 1;
                    match stored {
                        Some(slot) => return Ok(slot),
                        None => None,
                    }
                }
                _ => {
                    let removals = shard.removals;
                    drop(shard);
                    match self.find_stored(id)?.filter(|(slot, _)| !condemned.contains(slot.0)) {
                        Some((slot, row)) if self.is_sound(slot, row) => return Ok(slot),
                        damaged => probe = Some((damaged.map(|(slot, _)| slot), removals)),
                    }
                    continue;
                }
            };
            lacking.wanted.push(ordinal);
            let claimed = lacking.claimed.get_or_insert_with(|| {
                Claimed::new(Arc::<Outbox>::downgrade(&self.outbox), claims.clone(), self.pin.clone())
            });
            return Ok(self.claim(&mut shard, claimed, id, size, damaged));
        }
    }

    fn claim(
        &mut self,
        shard: &mut Shard,
        claimed: &mut Claimed,
        id: ChunkId,
        size: u32,
        damaged: Option<Slot>,
    ) -> Slot {
        let slot = damaged.unwrap_or_else(|| {
            self.unused_slots.start += 1;
            Slot(self.unused_slots.start - 1)
        });
        shard.claims.insert(id, (slot, claimed.fate.clone()));
        let row = SlotRow {
            id,
            size,
            body_bytes: 0,
            codec: Codec::Raw,
            position: Position(0),
            bases: Bases::default(),
            is_base: false,
            seen: Seen::Never,
            saved_bytes: 0,
            offset: None,
        };
        claimed.chunks.push(NewChunk { slot, row, heals: damaged.is_some() });
        self.new_bytes += u64::from(size);
        slot
    }

    /// The chunk's slot, with its row if that has been read on the way.
    fn find_stored(&mut self, id: ChunkId) -> Result<Option<(Slot, Option<SlotRow>)>> {
        let db = &self.index.ledger.db;
        let guessed = self.guess.and_then(|guess| Some((guess, db.slot(guess).ok()??)));
        let found = match guessed.filter(|(_, row)| row.id == id) {
            Some((slot, row)) => Some((slot, Some(row))),
            // Where the index cannot be read, storing the chunk again is safe.
            None => match db.get(Table::Index, id.as_bytes()) {
                Err(Error::Damaged(_)) => None,
                found => found?.map(|slot| (slot, None)),
            },
        };
        self.guess = found.map(|(slot, _)| Slot(slot.0.wrapping_add(1)));
        Ok(found)
    }

    /// A failed read marks only the first damaged chunk, so once one is met the rest are read too.
    fn is_sound(&mut self, slot: Slot, row: Option<SlotRow>) -> bool {
        let Ledger { db, books, .. } = &*self.index.ledger;
        let decodes = |mut row: SlotRow| {
            let mut chunk = vec![0; MAX_CHUNK_BYTES.min(row.size as usize)];
            BodyReader::new(db).decode(slot, &mut row, &mut chunk).is_ok()
        };
        let repute = books.damage.read().repute(db, slot, row);
        let is_sound = match repute {
            Repute::Good if !self.draft.heals => true,
            Repute::Damaged => false,
            _ => db.slot(slot).is_ok_and(|row| row.is_some_and(decodes)),
        };
        self.draft.heals |= !is_sound;
        is_sound
    }

    fn await_fate(&mut self, fate: &Arc<Fate>) {
        self.awaited.entry(Arc::as_ptr(fate).addr()).or_insert_with(|| fate.clone());
    }
}
