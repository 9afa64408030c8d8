//! Marks on what is known to be damaged. The next upload of a marked chunk or object rewrites it.

use std::collections::{BTreeSet, HashSet};

use quern_proto::ObjectId;
use roaring::RoaringTreemap;

use crate::{
    db::{
        Db, Table, keys,
        rows::{FileNumber, Slot, SlotRow},
    },
    types::Result,
};

const MAX_UNAFFECTED: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum Mark {
    Slot(Slot),
    /// Its manifest is at fault, or leads to a damaged slot.
    Object(ObjectId),
}

impl Mark {
    pub fn key(self) -> Vec<u8> {
        match self {
            Self::Slot(slot) => keys::damaged_slot(slot),
            Self::Object(id) => keys::damaged_object(id),
        }
    }
}

#[derive(Default)]
pub struct Damage {
    pub slots: RoaringTreemap,
    pub objects: BTreeSet<ObjectId>,
    /// Those in which damage was met. A read stops at the first bad chunk, and there may be more.
    pub files: BTreeSet<FileNumber>,
    /// Objects that were found to use no marked slot, since the last one was marked.
    unaffected: HashSet<ObjectId>,
}

/// What is known of a stored chunk without reading its body. A delta shares its bases' troubles.
#[derive(Clone, Copy, PartialEq)]
pub enum Repute {
    Good,
    /// It lies in a file with damage.
    Doubtful,
    Damaged,
}

impl Damage {
    pub fn load(db: &Db) -> Result<Self> {
        let marked = |prefix| db.scan(Table::Meta, prefix, &[]);
        let slots = marked(keys::DAMAGED_SLOTS)
            .collect(usize::MAX, |key, _| keys::parse_number(&key[keys::DAMAGED_SLOTS.len()..]))?;
        let objects = marked(keys::DAMAGED_OBJECTS)
            .collect(usize::MAX, |key, _| keys::parse_id(&key[keys::DAMAGED_OBJECTS.len()..]))?;
        Ok(Self {
            files: slots.iter().flat_map(|&slot| files_needed_by(db, Slot(slot))).collect(),
            unaffected: HashSet::new(),
            slots: slots.into_iter().collect(),
            objects: objects.into_iter().map(ObjectId::from_bytes).collect(),
        })
    }

    pub fn has(&self, mark: Mark) -> bool {
        match mark {
            Mark::Slot(slot) => self.slots.contains(slot.0),
            Mark::Object(id) => self.objects.contains(&id),
        }
    }

    pub(super) fn set(&mut self, mark: Mark, is_damaged: bool) {
        match (mark, is_damaged) {
            (Mark::Slot(slot), true) => {
                self.unaffected.clear();
                self.slots.insert(slot.0)
            }
            (Mark::Slot(slot), false) => self.slots.remove(slot.0),
            (Mark::Object(id), true) => self.objects.insert(id),
            (Mark::Object(id), false) => self.objects.remove(&id),
        };
    }

    /// Whether the object is known to use no marked slot.
    pub fn spares(&self, id: ObjectId) -> bool {
        self.slots.is_empty() || self.unaffected.contains(&id)
    }

    /// The object uses none of `slots`, which says something only if no other has been marked since.
    pub fn note_spared(&mut self, id: ObjectId, slots: &RoaringTreemap) {
        if self.unaffected.len() == MAX_UNAFFECTED {
            self.unaffected.clear();
        }
        self.unaffected.extend(self.slots.is_subset(slots).then_some(id));
    }

    /// `row` is the slot's, if the caller has it. No I/O while the store has no damage.
    pub fn repute(&self, db: &Db, slot: Slot, row: Option<SlotRow>) -> Repute {
        if self.slots.is_empty() && self.files.is_empty() {
            return Repute::Good;
        }
        let row_of = |slot| db.slot(slot).ok().flatten();
        let row = row.or_else(|| row_of(slot));
        let bases = row.map(|row| row.bases).unwrap_or_default();
        let mut rows = row.into_iter().chain(bases.iter().filter_map(|&base| row_of(base)));
        if bases.iter().chain([&slot]).any(|&slot| self.has(Mark::Slot(slot))) {
            Repute::Damaged
        } else if rows.any(|row| self.files.contains(&row.position.file())) {
            Repute::Doubtful
        } else {
            Repute::Good
        }
    }
}

/// The file of the slot's body and then those of its bases, as far as their rows can be read.
pub fn files_needed_by(db: &Db, slot: Slot) -> impl Iterator<Item = FileNumber> {
    let row = |slot| db.slot(slot).ok().flatten();
    let own = row(slot);
    let bases = Vec::from_iter(own.iter().flat_map(|own| own.bases.iter()).filter_map(|&base| row(base)));
    own.into_iter().chain(bases).map(|row| row.position.file())
}
