//! Hands stored bodies to a scrub page by page, and takes its verdicts. Decoding and hashing are the caller's.

use std::ops::Range;

use quern_proto::{ChunkId, Codec, cut::MAX_CHUNK_BYTES};

use crate::{
    bodies::BodyReader,
    db::{
        Db, Table, keys,
        rows::{self, Slot, SlotRow},
    },
    ledger::{
        Ledger,
        verdicts::{self, Verdict},
    },
    types::{Error, Result},
};

const MAX_CHUNKS_PER_PAGE: usize = 8192;
/// What a page may hold in memory: its bodies, and its deltas' bases.
const MAX_HELD_BYTES: u64 = 4 << 20;

/// The chunks of one page, not yet read.
pub struct ScrubPlan {
    rows: Vec<(Slot, SlotRow)>,
    chunk_bytes: u64,
    next: Slot,
}

impl ScrubPlan {
    /// A buffer of this size takes any page's bodies.
    pub const BUFFER_BYTES: usize = MAX_HELD_BYTES as usize;

    /// Where the following page starts, and so where to resume once this one has been reported.
    pub fn next(&self) -> Slot {
        self.next
    }

    pub fn chunks(&self) -> usize {
        self.rows.len()
    }

    /// The size of the chunks once decoded.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunk_bytes
    }
}

pub struct BodyPage<'a> {
    /// The caller's, so that it can be memory that a GPU reads.
    buffer: &'a mut [u8],
    filled: usize,
    /// Bases, and any bodies for which the buffer had no room.
    spilled: Vec<u8>,
    bodies: Vec<PagedBody>,
    unreadable: Vec<Verdict>,
}

struct PagedBody {
    slot: Slot,
    row: SlotRow,
    payload: Extent,
    base: Extent,
}

enum Extent {
    Buffer(Range<usize>),
    Spilled(Range<usize>),
}

#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct StoredBody<'a> {
    pub id: ChunkId,
    pub codec: Codec,
    /// Of the chunk once decoded.
    pub size: u32,
    pub payload: &'a [u8],
    /// The bytes of its bases, end to end.
    pub base: &'a [u8],
}

impl BodyPage<'_> {
    /// The part of the buffer that bodies fill, in their order.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    pub fn bodies(&self) -> impl ExactSizeIterator<Item = StoredBody<'_>> {
        self.bodies.iter().map(|PagedBody { row, payload, base, .. }| StoredBody {
            id: row.id,
            codec: row.codec,
            size: row.size,
            payload: self.at(payload),
            base: self.at(base),
        })
    }

    /// How many bodies could not be read at all.
    pub fn unreadable(&self) -> usize {
        self.unreadable.len()
    }

    fn at(&self, place: &Extent) -> &[u8] {
        match place {
            Extent::Buffer(range) => &self.buffer[range.clone()],
            Extent::Spilled(range) => &self.spilled[range.clone()],
        }
    }

    fn append(&mut self, bytes: &[u8]) -> Extent {
        let range = self.filled..self.filled + bytes.len();
        let Some(room) = self.buffer.get_mut(range.clone()) else { return self.spill(bytes) };
        room.copy_from_slice(bytes);
        self.filled = range.end;
        Extent::Buffer(range)
    }

    fn spill(&mut self, bytes: &[u8]) -> Extent {
        self.spilled.extend_from_slice(bytes);
        Extent::Spilled(self.spilled.len() - bytes.len()..self.spilled.len())
    }
}

pub fn plan(db: &Db, from: Slot, max_bytes: usize) -> Result<Option<ScrubPlan>> {
    let mut plan = ScrubPlan { rows: Vec::new(), chunk_bytes: 0, next: from };
    let mut slots = db.scan_once(Table::Slots, &keys::slot(from));
    let mut held_bytes = 0;
    while plan.rows.len() < MAX_CHUNKS_PER_PAGE
        && let Some((key, value)) = slots.row()?
    {
        let (slot, row) = (keys::parse_number(key)?, rows::decode::<SlotRow>(value)?);
        held_bytes += u64::from(row.body_bytes) + (row.bases.len() * MAX_CHUNK_BYTES) as u64;
        let is_full =
            plan.chunk_bytes + u64::from(row.size) > max_bytes as u64 || held_bytes > MAX_HELD_BYTES;
        if is_full && !plan.rows.is_empty() {
            break;
        }
        plan.rows.push((Slot(slot), row));
        plan.chunk_bytes += u64::from(row.size);
        plan.next = Slot(slot.saturating_add(1));
    }
    Ok((!plan.rows.is_empty()).then_some(plan))
}

pub fn read<'a>(db: &Db, plan: &ScrubPlan, buffer: &'a mut [u8]) -> Result<BodyPage<'a>> {
    let mut page = BodyPage {
        buffer,
        filled: 0,
        spilled: Vec::new(),
        bodies: Vec::with_capacity(plan.rows.len()),
        unreadable: Vec::new(),
    };
    let mut bodies = BodyReader::new(db);
    for &(slot, mut row) in &plan.rows {
        let fetched = bodies.fetch(slot, &mut row, |row, body, base| {
            if row.size as usize > MAX_CHUNK_BYTES {
                return Err(Error::Damaged(format!("chunk {} has an impossible size", row.id)));
            }
            let (payload, base) = (page.append(body), page.spill(base));
            page.bodies.push(PagedBody { slot, row: *row, payload, base });
            Ok(())
        });
        match fetched {
            Err(Error::Damaged(_)) if db.slot(slot)?.is_none() => {}
            Err(Error::Damaged(_)) => {
                page.unreadable.push(Verdict { slot, position: row.position, is_damaged: true });
            }
            other => other?,
        }
    }
    Ok(page)
}

pub fn report(ledger: &Ledger, page: &BodyPage, wrong: &[usize]) -> Result<()> {
    let mut verdicts = Vec::from_iter(page.bodies.iter().map(|body| Verdict {
        slot: body.slot,
        position: body.row.position,
        is_damaged: false,
    }));
    for &index in wrong {
        let outside = || Error::Invalid(format!("the page has no body {index}"));
        verdicts.get_mut(index).ok_or_else(outside)?.is_damaged = true;
    }
    verdicts::record(ledger, verdicts.into_iter().chain(page.unreadable.iter().copied()))
}
