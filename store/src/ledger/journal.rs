//! What the collector must hear of, in the order in which it was written.

use parking_lot::Mutex;
use quern_proto::ObjectId;

use crate::db::rows::{Bases, FileNumber, Manifest, Slot, SlotRow};

/// If the collector falls this far behind, it must count everything anew.
const MAX_EVENTS: usize = 1 << 20;

pub enum Event {
    /// An object has come to use this manifest.
    Born(Manifest),
    /// The object uses it no more.
    Died(ObjectId, Manifest),
    /// An upload that is not committed yet has written pages of a manifest.
    Drafted(u64),
    Stored(Occupant),
    /// Its slot now has another body.
    Replaced(Occupant),
    /// Its slot is gone for good.
    Deleted(Occupant),
}

/// What the collector needs of a slot's row.
#[derive(Clone, Copy, PartialEq)]
pub struct Occupant {
    pub slot: Slot,
    pub file: FileNumber,
    pub body_bytes: u32,
    pub bases: Bases,
}

impl Occupant {
    pub fn new(slot: Slot, row: &SlotRow) -> Self {
        Self { slot, file: row.position.file(), body_bytes: row.body_bytes, bases: row.bases }
    }
}

/// `None` while nobody listens.
#[derive(Default)]
pub struct Journal(Mutex<Option<Vec<Event>>>);

impl Journal {
    /// Call it while the ledger is paused.
    pub fn start(&self) {
        *self.0.lock() = Some(Vec::new());
    }

    pub fn stop(&self) {
        *self.0.lock() = None;
    }

    pub fn record(&self, events: impl IntoIterator<Item = Event>) {
        let mut journal = self.0.lock();
        journal.take_if(|journal| journal.len() > MAX_EVENTS);
        if let Some(journal) = &mut *journal {
            journal.extend(events);
        }
    }

    /// All since the last call, or `None` if any has been lost.
    pub fn take(&self) -> Option<Vec<Event>> {
        self.0.lock().as_mut().map(std::mem::take)
    }
}
