//! A transaction: changes that later ones in it can see, and that are written all together or not at all.

use std::collections::BTreeMap;

use parking_lot::MutexGuard;
use quern_proto::{BucketName, wire::BucketMode};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    books::Books,
    damage::Mark,
    journal::{Event, Journal, Occupant},
};
use crate::{
    bodies::{Inbox, Inboxes},
    db::{
        Batch, Db, Table, keys,
        rows::{self, BucketRow, Position, Slot, SlotRow, Totals},
    },
    space::Room,
    types::Result,
};

/// Tells a caller how its change ended, given how the write went.
pub type Reply = Box<dyn FnOnce(Result<()>) + Send>;

/// Hears how the write went before any later transaction begins. It is dropped before the replies.
pub trait Witness: Send {
    fn written(&self, outcome: &Result<()>);
}

/// A transaction whose write has ended, well or not.
pub struct Written {
    pub outcome: Result<()>,
    pub bytes: u64,
    witnesses: Vec<Box<dyn Witness>>,
    pub replies: Vec<Reply>,
}

impl Written {
    pub fn answer(self) {
        drop(self.witnesses);
        self.replies.into_iter().for_each(|reply| reply(self.outcome.clone()));
    }
}

pub struct Txn<'a> {
    pub db: &'a Db,
    pub books: &'a Books,
    /// For rows that nothing in the same transaction reads back.
    pub batch: Batch<'a>,
    pub(super) totals: Totals,
    pub(super) events: Vec<Event>,
    /// By table, and in order, which a memtable takes fastest. `None` is a deletion.
    rows: [BTreeMap<Vec<u8>, Option<Vec<u8>>>; Table::ALL.len()],
    buckets: BTreeMap<BucketName, Option<BucketRow>>,
    marks: Vec<(Mark, bool)>,
    inboxes: &'a Inboxes,
    inbox: Option<MutexGuard<'a, Inbox>>,
    witnesses: Vec<Box<dyn Witness>>,
    replies: Vec<Reply>,
}

impl<'a> Txn<'a> {
    pub(super) fn new(db: &'a Db, books: &'a Books, inboxes: &'a Inboxes) -> Self {
        Self {
            db,
            books,
            batch: db.batch(),
            totals: books.totals(),
            events: Vec::new(),
            rows: Default::default(),
            buckets: BTreeMap::new(),
            marks: Vec::new(),
            inboxes,
            inbox: None,
            witnesses: Vec::new(),
            replies: Vec::new(),
        }
    }

    pub fn reply(&mut self, reply: impl FnOnce(Result<()>) + Send + 'static) {
        self.replies.push(Box::new(reply));
    }

    pub fn tell(&mut self, witness: impl Witness + 'static) {
        self.witnesses.push(Box::new(witness));
    }

    pub fn get<Row: DeserializeOwned>(&self, table: Table, key: &[u8]) -> Result<Option<Row>> {
        match self.rows[table as usize].get(key) {
            Some(value) => value.as_deref().map(rows::decode).transpose(),
            None => self.db.get(table, key),
        }
    }

    pub fn put(&mut self, table: Table, key: impl Into<Vec<u8>>, row: &impl Serialize) {
        self.rows[table as usize].insert(key.into(), Some(rows::encode(row)));
    }

    pub fn delete(&mut self, table: Table, key: impl Into<Vec<u8>>) {
        self.rows[table as usize].insert(key.into(), None);
    }

    pub fn bucket(&self, name: &BucketName) -> Option<BucketRow> {
        self.buckets.get(name).copied().unwrap_or_else(|| self.books.bucket_row(name))
    }

    pub(super) fn set_bucket(&mut self, name: BucketName, row: Option<BucketRow>) {
        self.buckets.insert(name, row);
    }

    pub fn set_mark(&mut self, mark: Mark, is_damaged: bool) {
        if is_damaged {
            self.put(Table::Meta, mark.key(), &());
        } else if self.books.is_marked(mark) {
            self.delete(Table::Meta, mark.key());
        } else {
            return;
        }
        self.marks.push((mark, is_damaged));
    }

    /// Returns what appends up to `count` bodies to the inbox, and gives their positions.
    pub fn append_bodies(&mut self, count: usize) -> Result<impl FnMut(&[u8]) -> Position + use<'_, 'a>> {
        let (inbox, batch) = (self.inbox.get_or_insert_with(|| self.inboxes.lock()), &mut self.batch);
        inbox.check_room(count).map(|()| |body: &[u8]| inbox.append(batch, body))
    }

    /// Does not see the slots that this transaction has added.
    pub fn slot(&self, slot: Slot) -> Result<Option<SlotRow>> {
        self.get(Table::Slots, &keys::slot(slot))
    }

    /// Gives a row to a slot that has none.
    pub fn add_slot(&mut self, slot: Slot, row: &SlotRow) {
        self.batch.put(Table::Slots, &keys::slot(slot), &rows::encode(row));
        self.totals.add_chunk(row);
        self.books.frontier.lower_to(slot);
        self.events.push(Event::Stored(Occupant::new(slot, row)));
    }

    /// `old` must be what [`Txn::slot`] gives.
    pub fn replace_slot(&mut self, slot: Slot, old: &SlotRow, new: &SlotRow) {
        self.put(Table::Slots, keys::slot(slot), new);
        self.totals.remove_chunk(old);
        self.totals.add_chunk(new);
        if new.awaits_repack() {
            self.books.frontier.lower_to(slot);
        }
        if old.position != new.position {
            self.events
                .extend([Event::Stored(Occupant::new(slot, new)), Event::Replaced(Occupant::new(slot, old))]);
        }
    }

    /// `old` must be what [`Txn::slot`] gives.
    pub fn delete_slot(&mut self, slot: Slot, old: &SlotRow) {
        self.delete(Table::Slots, keys::slot(slot));
        self.totals.remove_chunk(old);
        self.events.push(Event::Deleted(Occupant::new(slot, old)));
    }

    pub(super) fn write(mut self, room: &Room, journal: &Journal) -> Written {
        let (witnesses, replies) = (std::mem::take(&mut self.witnesses), std::mem::take(&mut self.replies));
        let written = self.write_rows(room, journal);
        let (bytes, outcome) = (*written.as_ref().unwrap_or(&0), written.map(drop));
        witnesses.iter().for_each(|witness| witness.written(&outcome));
        Written { outcome, bytes, witnesses, replies }
    }

    fn write_rows(mut self, room: &Room, journal: &Journal) -> Result<u64> {
        let mut tombstones = 0;
        for (table, changes) in Table::ALL.into_iter().zip(&self.rows) {
            for (key, value) in changes {
                match value {
                    Some(value) => self.batch.put(table, key, value),
                    None => self.batch.delete(table, key),
                }
                tombstones += u64::from(value.is_none());
            }
        }
        for (name, row) in &self.buckets {
            match row {
                Some(row) => self.batch.put(Table::Meta, &keys::bucket(name), &rows::encode(row)),
                None => self.batch.delete(Table::Meta, &keys::bucket(name)),
            }
        }
        if self.batch.is_empty() {
            return Ok(0);
        }
        self.batch.put(Table::Meta, keys::TOTALS, &rows::encode(&self.totals));

        let bytes = self.batch.bytes() as u64;
        room.ballast.spend_if_needed();
        self.db.write(self.batch)?;
        room.usage.add_rows(bytes, tombstones);
        journal.record(self.events);
        if let Some(inbox) = self.inbox {
            self.inboxes.unlock(inbox);
        }

        if !self.marks.is_empty() {
            let mut damage = self.books.damage.write();
            self.marks.into_iter().for_each(|(mark, is_damaged)| damage.set(mark, is_damaged));
        }
        let mut tally = self.books.tally.write();
        tally.totals = self.totals;
        for (name, row) in self.buckets {
            let Some(row) = row else {
                tally.buckets.remove(&name);
                continue;
            };
            if row.mode == BucketMode::Cache
                && self.books.policy(&name).max_size.is_some_and(|max| row.size > max)
            {
                room.janitor_bell.ring();
            }
            tally.buckets.insert(name, row);
        }
        Ok(bytes)
    }
}
