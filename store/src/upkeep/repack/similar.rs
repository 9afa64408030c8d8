//! Finds similar chunks. A feature of a sketch, or a mark, leads to the latest whole chunk that has it.

use std::collections::HashMap;

use quern_proto::{
    lens::Viewpoint,
    recode::{Content, Sight},
};
use serde::de::DeserializeOwned;

use crate::{
    db::{
        Db, Table, keys,
        rows::{self, Slot},
    },
    ledger::Txn,
    types::{Error, Result},
};

/// About 50 MiB of them.
const MAX_RECENT_KEYS: usize = 1 << 20;

/// Where a key leads. Only a mark in floats says where in the chunk.
#[derive(Clone, Copy)]
pub struct Lead {
    pub slot: Slot,
    pub offset: u32,
}

/// For each of a sight's features, and then each of its marks.
pub type Leads = Vec<Option<Lead>>;

/// Each with the offset that its row has.
fn keys_of(sight: &Sight) -> impl Iterator<Item = (u64, Option<u32>)> {
    let has_offsets = matches!(sight.content, Content::Floats(_));
    let marks = sight.marks.iter().map(move |mark| (mark.key, has_offsets.then_some(mark.offset)));
    sight.sketch.features().map(|feature| (feature.key, None)).chain(marks)
}

/// A damaged row costs only a delta.
fn get<Row: DeserializeOwned>(db: &Db, key: &[u8]) -> Result<Option<Row>> {
    match db.get(Table::Sketches, key) {
        Err(Error::Damaged(_)) => Ok(None),
        found => found,
    }
}

pub(super) fn look_up(db: &Db, sight: Option<&Sight>) -> Result<Leads> {
    let find = |(key, offset): (u64, Option<u32>)| {
        let found = match offset {
            Some(_) => get(db, &key.to_be_bytes())?,
            None => get(db, &key.to_be_bytes())?.map(|slot| (slot, 0)),
        };
        Ok(found.map(|(slot, offset)| Lead { slot, offset }))
    };
    sight.into_iter().flat_map(keys_of).map(find).collect()
}

pub(super) fn stored_viewpoint(db: &Db, slot: Slot) -> Result<Option<Viewpoint>> {
    let found = get::<(Slot, Viewpoint)>(db, &keys::viewpoint(slot))?;
    Ok(found.map(|(_, viewpoint)| viewpoint).filter(Viewpoint::is_possible))
}

/// Every row begins with the slot, by which a collection knows it for stale.
pub(super) fn record(txn: &mut Txn<'_>, slot: Slot, sight: &Sight) {
    for (key, offset) in keys_of(sight) {
        let value = offset.map_or_else(|| rows::encode(&slot), |offset| rows::encode(&(slot, offset)));
        txn.batch.put(Table::Sketches, &key.to_be_bytes(), &value);
    }
    if let Content::Deflate(viewpoint) = &sight.content {
        txn.batch.put(Table::Sketches, &keys::viewpoint(slot), &rows::encode(&(slot, viewpoint)));
    }
}

/// This round's chunks that stay whole, which the table may not have yet.
#[derive(Default)]
pub struct Recent {
    leads: HashMap<u64, Lead>,
    contents: HashMap<Slot, Content>,
}

impl Recent {
    /// Brings what the table said up to date. No chunk leads to itself.
    pub fn amend(&self, slot: Slot, sight: &Sight, leads: &mut Leads) {
        for ((key, _), lead) in keys_of(sight).zip(leads) {
            *lead = self.leads.get(&key).copied().or(*lead).filter(|lead| lead.slot != slot);
        }
    }

    pub fn offer(&mut self, slot: Slot, sight: &Sight) {
        if self.contents.insert(slot, sight.content.clone()).is_none() {
            self.leads.extend(
                keys_of(sight).map(|(key, offset)| (key, Lead { slot, offset: offset.unwrap_or(0) })),
            );
        }
    }

    pub fn content(&self, slot: Slot) -> Option<Content> {
        self.contents.get(&slot).cloned()
    }

    pub fn is_full(&self) -> bool {
        self.leads.len() >= MAX_RECENT_KEYS
    }
}
