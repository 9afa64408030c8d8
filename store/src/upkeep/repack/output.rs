//! Replaces bodies: the new ones are made durable in a file, and then one synced write turns each slot,
//! flags its bases and records its sketch. A crash before that write leaves only a file for the collector.

use parking_lot::Mutex;
use quern_proto::{Codec, recode::Sight};

use super::{report::Repacked, similar};
use crate::{
    bodies::{BodyWriter, Shelves, Ticket},
    db::rows::{Bases, Location, Position, Seen, Slot, SlotRow},
    ledger::{Ledger, Mark, ROWS_PER_WRITE, Txn},
    types::Result,
};

const MAX_CHANGES_PER_FILE: usize = 1 << 14;

/// A body to replace the old one.
#[derive(Clone)]
pub struct NewBody {
    pub codec: Codec,
    pub bases: Bases,
    pub bytes: Vec<u8>,
}

/// What is to become of one slot.
pub struct Recoding {
    slot: Slot,
    /// The change is void if the body has moved since, by a collection or by an upload that healed it.
    from: Position,
    /// The new body's codec, location and size.
    to: Option<(Codec, Location, u32)>,
    bases: Bases,
    finding: Finding,
}

enum Finding {
    Sound(Sight),
    Damaged,
    /// It is left for a repack to see.
    Unseen,
}

impl Recoding {
    /// Without a sight, the chunk is damaged.
    pub fn seen(slot: Slot, row: &SlotRow, sight: Option<Sight>) -> Self {
        Self { finding: sight.map_or(Finding::Damaged, Finding::Sound), ..Self::undone(slot, row) }
    }

    /// A delta becomes whole.
    pub fn undone(slot: Slot, row: &SlotRow) -> Self {
        Self { slot, from: row.position, to: None, bases: Bases::default(), finding: Finding::Unseen }
    }

    fn apply(&self, txn: &mut Txn<'_>, report: &mut Repacked) -> Result<()> {
        let Some(old) = txn.slot(self.slot)? else { return Ok(()) };
        let is_delta = !self.bases.is_empty();
        if old.position != self.from || (is_delta && (old.is_base || !flag_as_bases(txn, &self.bases)?)) {
            txn.books.frontier.lower_to(self.slot);
            return Ok(());
        }
        let mut row = SlotRow { seen: Seen::WithLenses, ..old };
        if let Some((codec, location, body_bytes)) = self.to {
            let saved_bytes = old.body_bytes.saturating_sub(body_bytes);
            row = SlotRow { codec, body_bytes, bases: self.bases, ..row.moved_to(location) };
            row.saved_bytes = if is_delta { saved_bytes } else { 0 };
            report.saved_bytes += u64::from(saved_bytes);
            report.deltas_made += u64::from(is_delta);
            report.chunks_compressed += u64::from(!is_delta);
        }
        match &self.finding {
            Finding::Sound(sight) if !is_delta => similar::record(txn, self.slot, sight),
            Finding::Sound(_) => {}
            Finding::Damaged => {
                tracing::error!(chunk = %row.id, "a chunk is damaged; uploading its object again heals it");
                txn.set_mark(Mark::Slot(self.slot), true);
                report.chunks_damaged += 1;
            }
            Finding::Unseen => row.seen = Seen::Never,
        }
        report.chunks_seen += 1;
        report.bytes_seen += u64::from(row.size);
        txn.replace_slot(self.slot, &old, &row);
        Ok(())
    }
}

/// False, and none is flagged, if one has become a delta since it was chosen.
fn flag_as_bases(txn: &mut Txn<'_>, slots: &[Slot]) -> Result<bool> {
    let rows = slots.iter().map(|&slot| Ok(txn.slot(slot)?.filter(SlotRow::is_whole)));
    let Some(rows) = rows.collect::<Result<Option<Vec<_>>>>()? else { return Ok(false) };
    for (&slot, row) in slots.iter().zip(rows).filter(|(_, row)| !row.is_base) {
        txn.replace_slot(slot, &row, &SlotRow { is_base: true, ..row });
    }
    Ok(true)
}

#[derive(Default)]
struct Output {
    file: Option<(Ticket, BodyWriter)>,
    changes: Vec<Recoding>,
}

/// The files being written. There are only as many as threads have wanted at once.
pub struct Outputs<'a> {
    ledger: &'a Ledger,
    shelves: &'a Shelves,
    idle: Mutex<Vec<Output>>,
}

impl<'a> Outputs<'a> {
    pub fn new(ledger: &'a Ledger, shelves: &'a Shelves) -> Self {
        Self { ledger, shelves, idle: Mutex::default() }
    }

    pub fn write(&self, changes: Vec<(Recoding, Option<NewBody>)>, report: &mut Repacked) -> Result<()> {
        let mut output = self.take_idle().unwrap_or_default();
        for (mut change, body) in changes {
            if let Some(NewBody { codec, bases, bytes }) = body {
                let (_, writer) = match &mut output.file {
                    Some(file) => file,
                    none => none.insert(self.shelves.new_file()?),
                };
                (change.to, change.bases) =
                    (Some((codec, writer.append(&bytes)?, bytes.len() as u32)), bases);
            }
            output.changes.push(change);
        }
        let file_bytes = output.file.as_ref().map_or(0, |(_, writer)| writer.bytes());
        if file_bytes >= self.ledger.db.sizes.file_bytes || output.changes.len() >= MAX_CHANGES_PER_FILE {
            return self.commit(output, report);
        }
        self.idle.lock().push(output);
        Ok(())
    }

    /// Commits what no other thread is writing to. Every writer calls it last.
    pub fn close(&self, report: &mut Repacked) -> Result<()> {
        std::iter::from_fn(|| self.take_idle()).try_for_each(|output| self.commit(output, report))
    }

    fn take_idle(&self) -> Option<Output> {
        self.idle.lock().pop()
    }

    fn commit(&self, Output { file, changes }: Output, report: &mut Repacked) -> Result<()> {
        let (_ticket, writer) = file.unzip();
        if let Some(mut writer) = writer {
            self.shelves.shelve(&mut writer)?;
        }
        changes.chunks(ROWS_PER_WRITE).try_for_each(|changes| {
            self.ledger.transact(|txn| changes.iter().try_for_each(|change| change.apply(txn, report)))
        })
    }
}
