//! What is in use, counted once from the tables and then kept up from the ledger's journal.
//!
//! No count is stored, so a duplicate chunk costs no write, and a restart mends any count. Additions may be
//! made in any order. A subtraction that is put off or lost only keeps garbage for longer.

use std::collections::HashSet;

use roaring::RoaringTreemap;

use super::{counts::Counts, files::Files};
use crate::{
    bodies::Shelves,
    db::{
        Db, Table, keys,
        manifest::visit_slots,
        rows::{self, Manifest, ObjectRow, Slot},
    },
    ledger::{Event, Ledger, Occupant},
    pins::{Pinned, Pins},
    types::{Error, Result},
};

const ROWS_BETWEEN_PAUSES: u64 = 4096;
/// Beyond this, subtractions are dropped, and the next collection counts anew.
const MAX_PUT_OFF: usize = 1 << 20;

pub struct Census {
    /// For each slot, the places in manifests that name it.
    by_objects: Counts,
    /// For each slot, the deltas whose base it is.
    by_deltas: Counts,
    manifests: Counts,
    /// What has rows and no count. It is garbage unless it is pinned.
    pub loose: Pinned,
    pub files: Files,
    /// Subtractions that wait for the count to end, or for an object's readers.
    put_off: Vec<Event>,
    pub has_lost_subtractions: bool,
}

impl Census {
    /// Any row that cannot be read ends it, since that might have led to anything. `meanwhile` is called often.
    pub fn take(
        ledger: &Ledger,
        pins: &Pins,
        shelves: &Shelves,
        meanwhile: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let db = &*ledger.db;
        let mut census = Self {
            by_objects: Counts::default(),
            by_deltas: Counts::default(),
            manifests: Counts::default(),
            loose: Pinned::default(),
            files: Files::new(shelves),
            put_off: Vec::new(),
            has_lost_subtractions: false,
        };
        let pause = ledger.pause();
        ledger.journal.start();
        let (mut objects, mut slots) = (db.scan_once(Table::Objects, &[]), db.scan_once(Table::Slots, &[]));
        drop(pause);
        // One of these may be deleted already. It counts once more, until its reader has gone.
        for object in pins.being_read() {
            census.apply(db, Event::Born(object.1.manifest.clone()))?;
            census.put_off.push(Event::Died(object.0, object.1.manifest.clone()));
        }

        let mut rows_seen = 0u64;
        let mut keep_up = |census: &mut Self| {
            rows_seen += 1;
            if !rows_seen.is_multiple_of(ROWS_BETWEEN_PAUSES) {
                return Ok(());
            }
            meanwhile()
                .and_then(|()| db.shortage().map_or(Ok(()), Err))
                .and_then(|()| census.add_journal(ledger))
        };
        while let Some((_, row)) = objects.row()? {
            census.apply(db, Event::Born(rows::decode::<ObjectRow>(row)?.manifest))?;
            keep_up(&mut census)?;
        }
        drop(objects);
        while let Some((key, row)) = slots.row()? {
            census.apply(
                db,
                Event::Stored(Occupant::new(Slot(keys::parse_number(key)?), &rows::decode(row)?)),
            )?;
            keep_up(&mut census)?;
        }
        drop(slots);
        let mut pages = db.scan_once(Table::Manifests, &[]);
        while let Some((key, _)) = pages.row()? {
            census.apply(db, Event::Drafted(keys::parse_page(key)?.0))?;
            keep_up(&mut census)?;
        }
        // A slot whose row is lost still has a mark to clear.
        let marked = ledger.books.damage.read().slots.clone();
        marked.iter().for_each(|slot| census.loosen_if_unused(Slot(slot)));
        Ok(census)
    }

    /// Catches up with all that was written before the call. After an error it is of no more use.
    pub fn update(&mut self, ledger: &Ledger, pins: &Pins, shelves: &Shelves) -> Result<()> {
        let settled = self.files.take_settled(shelves);
        self.add_journal(ledger)?;
        if !self.put_off.is_empty() {
            let being_read = HashSet::<_>::from_iter(pins.being_read().iter().map(|object| object.0));
            for event in std::mem::take(&mut self.put_off) {
                match &event {
                    Event::Died(id, _) if being_read.contains(id) => self.put_off.push(event),
                    _ => self.apply(&ledger.db, event)?,
                }
            }
        }
        self.files.rank(shelves, settled);
        Ok(())
    }

    /// Makes the additions, and puts the subtractions off.
    fn add_journal(&mut self, ledger: &Ledger) -> Result<()> {
        for event in ledger.journal.take().ok_or(Error::Interrupted)? {
            match event {
                Event::Born(_) | Event::Drafted(_) | Event::Stored(_) => self.apply(&ledger.db, event)?,
                _ if self.put_off.len() < MAX_PUT_OFF => self.put_off.push(event),
                _ => self.has_lost_subtractions = true,
            }
        }
        Ok(())
    }

    fn apply(&mut self, db: &Db, event: Event) -> Result<()> {
        match event {
            Event::Born(manifest) => {
                if let Manifest::Paged(number) = manifest {
                    self.manifests.add(number);
                    self.loose.manifests.remove(number);
                }
                visit_slots(db, &manifest, |slot| {
                    self.by_objects.add(slot.0);
                    self.loose.slots.remove(slot.0);
                })?;
            }
            Event::Died(_, manifest) => {
                visit_slots(db, &manifest, |slot| {
                    if self.by_objects.subtract(slot.0) {
                        self.loosen_if_unused(slot);
                    }
                })?;
                if let Manifest::Paged(number) = manifest
                    && self.manifests.subtract(number)
                {
                    self.loose.manifests.insert(number);
                }
            }
            Event::Drafted(number) => {
                self.loose.manifests.extend((!self.manifests.has(number)).then_some(number))
            }
            Event::Stored(body) => {
                self.files.add(&body);
                self.loosen_if_unused(body.slot);
                for base in body.bases.iter() {
                    self.by_deltas.add(base.0);
                    self.loose.slots.remove(base.0);
                }
            }
            Event::Replaced(body) => self.remove_body(&body, false),
            Event::Deleted(body) => self.remove_body(&body, true),
        }
        Ok(())
    }

    fn remove_body(&mut self, body: &Occupant, is_slot_gone: bool) {
        self.files.remove(body, is_slot_gone);
        for &base in body.bases.iter() {
            if self.by_deltas.subtract(base.0) {
                self.loosen_if_unused(base);
            }
        }
    }

    fn loosen_if_unused(&mut self, slot: Slot) {
        if !self.by_objects.has(slot.0) && !self.by_deltas.has(slot.0) {
            self.loose.slots.insert(slot.0);
        }
    }

    /// The slots that objects use, and then the bases that only their deltas keep.
    pub fn used_and_orphaned(&self) -> (RoaringTreemap, RoaringTreemap) {
        let used = self.by_objects.all();
        let orphaned = self.by_deltas.all() - &used;
        (used, orphaned)
    }

    pub fn is_used(&self, slot: Slot) -> bool {
        self.by_objects.has(slot.0) || self.by_deltas.has(slot.0)
    }
}
