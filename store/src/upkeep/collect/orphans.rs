//! Orphans: bases that no object uses any more, and that only their deltas keep.

use std::collections::HashMap;

use quern_proto::{
    Codec,
    cut::MAX_CHUNK_BYTES,
    recode::{CpuRecoder, Order, Whole},
};

use super::collector::Collector;
use crate::{
    bodies::BodyReader,
    db::{
        Db, Table, keys,
        rows::{self, Bases, Slot, SlotRow},
    },
    types::{Error, Result},
    upkeep::repack::{NewBody, Outputs, Recoding, Repacked},
};

/// Bounds a collection's time. The next one takes the rest.
const MAX_UNDONE: usize = 1 << 16;

/// Orphans that share deltas, since none of them is freed until all its deltas are undone.
#[derive(Clone, Copy, Default)]
struct Group {
    base_bytes: u64,
    delta_bytes: u64,
    deltas: u64,
}

impl Group {
    /// As when the bases are one old version of a file, and the deltas the only one that is left.
    fn costs_more_than_it_saves(&self) -> bool {
        self.deltas == 1 || (self.deltas > 1 && self.delta_bytes <= self.base_bytes + self.base_bytes / 4)
    }
}

/// Leads from an orphan towards the one that stands for its group.
#[derive(Default)]
struct Links(HashMap<Slot, Slot>);

impl Links {
    fn root(&mut self, mut slot: Slot) -> Slot {
        while let Some(&next) = self.0.get(&slot) {
            let further = self.0.get(&next).copied().unwrap_or(next);
            self.0.insert(slot, further);
            slot = further;
        }
        slot
    }

    fn join(&mut self, one: Slot, other: Slot) {
        let (one, other) = (self.root(one), self.root(other));
        self.0.extend((one != other).then_some((one.max(other), one.min(other))));
    }
}

fn visit_slots(collector: &Collector, mut visit: impl FnMut(Slot, SlotRow)) -> Result<()> {
    let mut slots = collector.ledger.db.scan_once(Table::Slots, &[]);
    while let Some((key, row)) = slots.row()? {
        collector.closing.check_open()?;
        visit(Slot(keys::parse_number(key)?), rows::decode(row)?);
    }
    Ok(())
}

/// The live deltas whose orphans are not worth keeping.
fn find(collector: &Collector) -> Result<Vec<Slot>> {
    let (used, orphaned) = collector.ask(|census| census.used_and_orphaned())?;
    if orphaned.is_empty() {
        return Ok(Vec::new());
    }
    let orphans_of = |slot: Slot, row: &SlotRow| -> Bases {
        row.bases.iter().copied().filter(|base| orphaned.contains(base.0) && used.contains(slot.0)).collect()
    };
    let (mut links, mut shares) = (Links::default(), HashMap::<Slot, Group>::new());
    visit_slots(collector, |slot, row| {
        if orphaned.contains(slot.0) {
            shares.entry(slot).or_default().base_bytes = row.size.into();
        } else if let [first, ref others @ ..] = *orphans_of(slot, &row) {
            others.iter().for_each(|&other| links.join(first, other));
            let share = shares.entry(first).or_default();
            (share.delta_bytes, share.deltas) = (share.delta_bytes + u64::from(row.size), share.deltas + 1);
        }
    })?;
    let mut groups = HashMap::<Slot, Group>::new();
    for (orphan, share) in shares {
        let group = groups.entry(links.root(orphan)).or_default();
        group.base_bytes += share.base_bytes;
        group.delta_bytes += share.delta_bytes;
        group.deltas += share.deltas;
    }
    groups.retain(|_, group| group.costs_more_than_it_saves());
    let mut deltas = Vec::new();
    if !groups.is_empty() {
        visit_slots(collector, |slot, row| {
            let is_due =
                orphans_of(slot, &row).first().is_some_and(|&base| groups.contains_key(&links.root(base)));
            deltas.extend((is_due && deltas.len() < MAX_UNDONE).then_some(slot));
        })?;
    }
    Ok(deltas)
}

/// Rewrites deltas whole where their bases cost more than they save them. This takes room before it gives any
/// back, so it is never done to make room. True if it may have left a base to delete.
pub fn release(collector: &Collector) -> Result<bool> {
    let Collector { ledger, room, shelves, closing, .. } = collector;
    let (outputs, mut report) = (Outputs::new(ledger, shelves), Repacked::default());
    let mut bodies = BodyReader::new(&ledger.db);
    for delta in find(collector).map_err(Error::in_table)? {
        closing.check_open()?;
        if room.headroom_bytes() < ledger.db.sizes.file_bytes.cast_signed() {
            break;
        }
        outputs.write(Vec::from_iter(undo(&ledger.db, &mut bodies, delta)?), &mut report)?;
    }
    outputs.close(&mut report)?;
    Ok(report.chunks_seen > 0)
}

/// `None` if the delta cannot be read.
fn undo(db: &Db, bodies: &mut BodyReader, slot: Slot) -> Result<Option<(Recoding, Option<NewBody>)>> {
    let Some(mut row) = db.slot(slot)? else { return Ok(None) };
    let mut chunk = vec![0; (row.size as usize).min(MAX_CHUNK_BYTES)];
    match bodies.decode(slot, &mut row, &mut chunk) {
        Err(Error::Damaged(_)) => return Ok(None),
        decoded => decoded?,
    }
    let frame = CpuRecoder::recode_alone(
        &Whole { id: row.id, size: row.size, codec: Codec::Raw, body: &chunk },
        &Order::whole(0),
    );
    let (codec, bytes) = frame.map_or((Codec::Raw, chunk), |frame| (Codec::Zstd, frame));
    let body = NewBody { codec, bases: Bases::default(), bytes };
    Ok(Some((Recoding::undone(slot, &row), Some(body))))
}
