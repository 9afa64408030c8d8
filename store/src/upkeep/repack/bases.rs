//! Turns the leads of a page's chunks into the sets of bases that are worth a try.
//!
//! An object's new chunks have consecutive slots, so a base's neighbours in the object are those of its slot.

use std::{cmp::Reverse, collections::BTreeMap};

use parking_lot::Mutex;
use quern_proto::{
    lens::{Lens, MAX_BASES, Viewpoint, floats::Elements},
    recode::{Content, Sight},
};

use super::similar::{self, Lead, Leads, Recent};
use crate::{
    db::rows::{Bases, Seen, Slot, SlotRow},
    ledger::{Ledger, Mark},
    pins::{Pins, WriterPin},
    types::Result,
};

/// A body to try.
#[derive(Clone, Default)]
pub struct Candidate {
    pub bases: Bases,
    pub lens: Option<Lens>,
}

/// A byte in the chunks of consecutive slots. The offset may lie outside this one.
#[derive(Clone, Copy)]
struct Place {
    slot: Slot,
    offset: i64,
}

pub struct Chooser<'a> {
    pub ledger: &'a Ledger,
    pub pins: &'a Pins,
    pub pin: &'a WriterPin,
    pub recent: &'a Mutex<Recent>,
    /// Each slot that was considered, with its row if it can serve. Those are pinned.
    pub rows: BTreeMap<Slot, Option<SlotRow>>,
}

impl Chooser<'_> {
    /// For each chunk, its deltas, the likeliest first.
    pub fn choose(
        &mut self,
        chunks: &[(Slot, SlotRow, Option<Sight>, Leads)],
    ) -> Result<Vec<Vec<Candidate>>> {
        let mut all = Vec::with_capacity(chunks.len());
        for ((slot, row, sight, leads), place) in chunks.iter().zip(self.align_floats(chunks)?) {
            let Some(sight) = sight.as_ref().filter(|_| !row.is_base) else {
                all.push(Vec::new());
                continue;
            };
            let (by_features, by_marks) = leads.split_at(leads.len() - sight.marks.len());
            let mut candidates = Vec::from_iter(match (&sight.content, place) {
                (Content::Deflate(_), _) => self.through_tokens(*slot, by_marks)?,
                (Content::Floats(elements), Some(place)) => {
                    self.through_floats(*slot, row.size, *elements, place)?
                }
                _ => None,
            });
            let votes = by_features.iter().zip(sight.sketch.features()).map(|(lead, it)| (*lead, it.weight));
            let plain = self.best_and_neighbours(*slot, votes, |_, _| Ok(Some(())))?;
            let counts = [1.min(plain.len()), if plain.len() > 1 { plain.len() } else { 0 }];
            for count in counts.into_iter().filter(|&count| count > 0) {
                let mut slots = Vec::from_iter(plain[..count].iter().map(|&(slot, ())| slot));
                slots.sort();
                candidates.push(Candidate { bases: slots.into_iter().collect(), lens: None });
            }
            all.push(candidates);
        }
        Ok(all)
    }

    fn through_tokens(&mut self, own: Slot, leads: &[Option<Lead>]) -> Result<Option<Candidate>> {
        let mut found =
            self.best_and_neighbours(own, leads.iter().map(|lead| (*lead, 1)), Self::viewpoint)?;
        found.sort_by_key(|&(slot, _)| slot);
        let (slots, viewpoints): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let lens = Some(Lens::Tokens(viewpoints));
        Ok((!slots.is_empty()).then(|| Candidate { bases: slots.into_iter().collect(), lens }))
    }

    fn viewpoint(&self, slot: Slot) -> Result<Option<Viewpoint>> {
        let content = self.recent.lock().content(slot);
        match content {
            Some(Content::Deflate(viewpoint)) => Ok(Some(viewpoint)),
            Some(_) => Ok(None),
            None => similar::stored_viewpoint(&self.ledger.db, slot),
        }
    }

    /// The chunks with most votes and then their neighbours, as far as `suits` has something for them.
    fn best_and_neighbours<T>(
        &mut self,
        own: Slot,
        votes: impl Iterator<Item = (Option<Lead>, u32)>,
        suits: impl Fn(&Self, Slot) -> Result<Option<T>>,
    ) -> Result<Vec<(Slot, T)>> {
        let mut tally = BTreeMap::<Slot, u32>::new();
        votes.filter_map(|(lead, weight)| lead.zip(Some(weight))).for_each(|(lead, weight)| {
            *tally.entry(lead.slot).or_default() += weight;
        });
        let mut ranked = Vec::from_iter(tally.keys().copied());
        ranked.sort_by_key(|slot| Reverse((tally[slot], *slot)));
        let neighbours =
            ranked.iter().flat_map(|slot| [slot.0.wrapping_add(1), slot.0.wrapping_sub(1)].map(Slot));
        let mut found = Vec::new();
        for slot in ranked.iter().copied().chain(neighbours) {
            let is_new = slot != own && found.iter().all(|(taken, _)| *taken != slot);
            if found.len() < MAX_BASES && is_new && self.row(slot)?.is_some() {
                found.extend(suits(self, slot)?.map(|with| (slot, with)));
            }
        }
        Ok(found)
    }

    /// Where each chunk of floats begins in an earlier model. One that no mark places goes by its neighbours.
    fn align_floats(
        &mut self,
        chunks: &[(Slot, SlotRow, Option<Sight>, Leads)],
    ) -> Result<Vec<Option<Place>>> {
        let by_marks = |(_, _, sight, leads): &(_, _, Option<Sight>, Leads)| {
            let sight = sight.as_ref().filter(|sight| matches!(sight.content, Content::Floats(_)))?;
            let mut placed = sight.marks.iter().zip(&leads[leads.len() - sight.marks.len()..]);
            let (mark, lead) = placed.find_map(|(mark, lead)| Some((mark, (*lead)?)))?;
            Some(Place { slot: lead.slot, offset: i64::from(lead.offset) - i64::from(mark.offset) })
        };
        let mut places = Vec::from_iter(chunks.iter().map(by_marks));
        let forwards = (1..chunks.len()).map(|to| (to - 1, to, i64::from(chunks[to - 1].1.size)));
        let backwards =
            (1..chunks.len()).rev().map(|from| (from, from - 1, -i64::from(chunks[from - 1].1.size)));
        for (from, to, distance) in forwards.chain(backwards) {
            if let (Some(Place { slot, offset }), None) = (places[from], places[to]) {
                places[to] = self.settle(Place { slot, offset: offset + distance })?;
            }
        }
        Ok(places)
    }

    /// The same byte, in the chunk that has it.
    fn settle(&mut self, Place { mut slot, mut offset }: Place) -> Result<Option<Place>> {
        while offset < 0 {
            slot = Slot(slot.0.wrapping_sub(1));
            let Some(row) = self.row(slot)? else { return Ok(None) };
            offset += i64::from(row.size.max(1));
        }
        while let Some(row) = self.row(slot)? {
            if offset < i64::from(row.size) {
                return Ok(Some(Place { slot, offset }));
            }
            (slot, offset) = (Slot(slot.0.wrapping_add(1)), offset - i64::from(row.size.max(1)));
        }
        Ok(None)
    }

    /// Of the runs of chunks under these bytes, the one that covers most.
    fn through_floats(
        &mut self,
        own: Slot,
        size: u32,
        elements: Elements,
        place: Place,
    ) -> Result<Option<Candidate>> {
        let Place { mut slot, offset } = self.settle(place)?.unwrap_or(place);
        let (mut under, mut start) = (Vec::new(), -offset);
        while start < i64::from(size)
            && let Some(row) = self.row(slot)?.filter(|_| slot != own)
        {
            let end = start + i64::from(row.size.max(1));
            under.push((slot, start, end.min(size.into()) - start.max(0)));
            (slot, start) = (Slot(slot.0.wrapping_add(1)), end);
        }
        let runs = under.windows(under.len().clamp(1, MAX_BASES));
        Ok(runs.max_by_key(|run| run.iter().map(|&(_, _, covered)| covered).sum::<i64>()).map(|run| {
            Candidate {
                bases: run.iter().map(|&(slot, ..)| slot).collect(),
                lens: Some(Lens::Floats { elements, shift: -run[0].1 as i32 }),
            }
        }))
    }

    /// `None` unless the chunk can serve as a base. One that is yet to be seen must stay free to become a delta.
    fn row(&mut self, slot: Slot) -> Result<Option<SlotRow>> {
        if let Some(&known) = self.rows.get(&slot) {
            return Ok(known);
        }
        let condemned = self.pins.enter();
        let mut row = None;
        if !condemned.contains(slot.0) && !self.ledger.books.is_marked(Mark::Slot(slot)) {
            self.pin.pinned.lock().slots.insert(slot.0);
            row = self.ledger.db.slot(slot)?.filter(SlotRow::is_whole);
        }
        drop(condemned);
        let row = row.filter(|row| row.seen != Seen::Never || self.recent.lock().content(slot).is_some());
        self.rows.insert(slot, row);
        Ok(row)
    }
}
