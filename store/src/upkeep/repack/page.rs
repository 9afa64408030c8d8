//! One page's way: read, sketch, choose bases, recode, and keep whichever body is worth it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::mpsc::{self, Receiver, Sender},
    time::Instant,
};

use parking_lot::Mutex;
use quern_proto::{
    Codec,
    cut::MAX_CHUNK_BYTES,
    recode::{Content, Recoder, Sight, Whole},
};

use super::{
    bases::Chooser,
    contest::{self, Entrant},
    output::{Outputs, Recoding},
    report::{Repacked, Stage},
    similar::{self, Leads, Recent},
};
use crate::{
    bodies::BodyReader,
    db::{
        Db,
        rows::{Slot, SlotRow},
    },
    ledger::Ledger,
    pins::{Pins, WriterPin},
    types::{Error, Result},
};

/// Lets pages pass one point in the order in which they were dealt. Dropping it lets the next one by.
pub struct Turn {
    earlier: Receiver<()>,
    _later: Sender<()>,
}

impl Turn {
    pub fn after(last: &mut Receiver<()>) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { earlier: std::mem::replace(last, receiver), _later: sender }
    }

    pub fn take<T>(self, work: impl FnOnce() -> T) -> T {
        let _is_dropped = self.earlier.recv();
        work()
    }
}

pub struct Plan {
    pub rows: Vec<(Slot, SlotRow)>,
    /// In order, so that no page waits to choose while holding the recoder that an earlier one needs.
    pub to_borrow: Turn,
    /// In order, so that the older of two similar chunks is the base.
    pub to_choose: Turn,
}

/// What a round's threads share.
pub struct Workshop<'a> {
    pub ledger: &'a Ledger,
    pub pins: &'a Pins,
    /// Keeps the bases from the collector until their deltas' rows are written.
    pub pin: WriterPin,
    pub recent: Mutex<Recent>,
    pub outputs: Outputs<'a>,
}

/// Bodies end to end.
#[derive(Default)]
struct BodyBuffer {
    bytes: Vec<u8>,
}

impl BodyBuffer {
    /// An unreadable body is left empty, which no recoder takes for its chunk.
    fn fill<'a>(
        &mut self,
        db: &Db,
        rows: impl Iterator<Item = (Slot, &'a SlotRow)> + Clone,
    ) -> Result<Vec<Whole<'_>>> {
        self.bytes.clear();
        self.bytes
            .reserve_exact(rows.clone().map(|(_, row)| MAX_CHUNK_BYTES.min(row.body_bytes as usize)).sum());
        let mut bodies = BodyReader::new(db);
        let mut placed = Vec::<(SlotRow, Range<usize>)>::new();
        for (slot, row) in rows {
            let (start, mut row) = (self.bytes.len(), *row);
            let fetched = bodies.fetch(slot, &mut row, |_, body, _| {
                self.bytes.extend_from_slice(body);
                Ok(())
            });
            if !matches!(fetched, Err(Error::Damaged(_))) {
                fetched?;
            }
            placed.push((row, start..self.bytes.len()));
        }
        let whole = |(row, range): (SlotRow, _)| Whole {
            id: row.id,
            size: row.size,
            codec: row.codec,
            body: &self.bytes[range],
        };
        Ok(placed.into_iter().map(whole).collect())
    }
}

#[derive(Default)]
pub struct Worker {
    buffers: [BodyBuffer; 2],
    pub report: Repacked,
}

impl Worker {
    pub fn repack<'r>(
        &mut self,
        workshop: &Workshop,
        plan: Plan,
        lend: &dyn Fn() -> Box<dyn Recoder + 'r>,
    ) -> Result<()> {
        let Self { buffers: [own_buffer, base_buffer], report } = self;
        let (Workshop { ledger, pins, pin, recent, outputs }, db) = (workshop, &*workshop.ledger.db);
        let Plan { rows, to_borrow, to_choose } = plan;
        let mut last_lap = Instant::now();
        let mut lap = |report: &mut Repacked, stage: Stage| {
            report.times[stage as usize] += std::mem::replace(&mut last_lap, Instant::now()).elapsed();
        };

        let mut page = own_buffer.fill(db, rows.iter().map(|(slot, row)| (*slot, row)))?;
        let lead_in = page[0].may_need_lens().then(|| chunk_before(db, rows[0].0)).flatten();
        page.splice(
            ..0,
            lead_in.iter().map(|(row, body)| Whole { id: row.id, size: row.size, codec: Codec::Raw, body }),
        );
        let first = page.len() - rows.len();
        lap(report, Stage::Read);
        let mut recoder = to_borrow.take(lend);
        lap(report, Stage::Wait);
        let sights = recoder.sketch(&page);
        lap(report, Stage::Sketch);

        let mut chunks = Vec::with_capacity(rows.len());
        for ((slot, row), sight) in rows.into_iter().zip(sights.into_iter().skip(first)) {
            let leads = similar::look_up(db, sight.as_ref())?;
            chunks.push((slot, row, sight, leads));
        }
        lap(report, Stage::Choose);
        to_choose.take(|| meet_recent(&mut recent.lock(), &mut chunks));
        lap(report, Stage::Wait);
        let mut chooser = Chooser { ledger, pins, pin, recent, rows: BTreeMap::new() };
        let deltas = chooser.choose(&chunks)?;
        lap(report, Stage::Choose);
        let wanted = BTreeSet::from_iter(deltas.iter().flatten().flat_map(|it| it.bases.iter().copied()));
        let base_rows = wanted.iter().filter_map(|slot| Some((*slot, chooser.rows[slot].as_ref()?)));
        let bases = BTreeMap::from_iter(wanted.iter().copied().zip(base_buffer.fill(db, base_rows)?));
        lap(report, Stage::Read);
        let enter = |(index, deltas)| {
            let (_, _, sight, _): &(_, _, Option<Sight>, _) = &chunks[index];
            Entrant { chunk: first + index, sight: sight.as_ref(), deltas }
        };
        let bodies = contest::best_bodies(
            &mut *recoder,
            &page,
            deltas.into_iter().enumerate().map(enter).collect(),
            &bases,
        );
        drop(recoder);
        lap(report, Stage::Recode);

        let mut changes = Vec::with_capacity(chunks.len());
        for ((slot, row, sight, _), body) in chunks.into_iter().zip(bodies) {
            let stays_whole = body.as_ref().is_none_or(|body| body.bases.is_empty());
            if let Some(sight) = sight.as_ref().filter(|_| stays_whole) {
                recent.lock().offer(slot, sight);
            }
            changes.push((Recoding::seen(slot, &row, sight), body));
        }
        outputs.write(changes, report)?;
        lap(report, Stage::Write);
        Ok(())
    }
}

/// It may have the header of the deflate block that a page begins in.
fn chunk_before(db: &Db, slot: Slot) -> Option<(SlotRow, Vec<u8>)> {
    let slot = Slot(slot.0.checked_sub(1)?);
    let mut row = db.slot(slot).ok()??;
    let mut chunk = vec![0; (row.size as usize).min(MAX_CHUNK_BYTES)];
    BodyReader::new(db).decode(slot, &mut row, &mut chunk).ok().map(|()| (row, chunk))
}

/// A chunk that resembles none stays whole, so it is on offer to the next at once.
fn meet_recent(recent: &mut Recent, chunks: &mut [(Slot, SlotRow, Option<Sight>, Leads)]) {
    let is_floats = |sight: &Sight| matches!(sight.content, Content::Floats(_));
    let mut has_placed_floats = false;
    for (slot, _, sight, leads) in &mut *chunks {
        let Some(sight) = sight.as_ref().filter(|sight| is_floats(sight)) else { continue };
        recent.amend(*slot, sight, leads);
        has_placed_floats |= leads[leads.len() - sight.marks.len()..].iter().any(Option::is_some);
    }
    for (slot, row, sight, leads) in chunks {
        let Some(sight) = sight.as_ref().filter(|sight| !(has_placed_floats && is_floats(sight))) else {
            continue;
        };
        recent.amend(*slot, sight, leads);
        if row.is_base || leads.iter().all(Option::is_none) {
            recent.offer(*slot, sight);
        }
    }
}
