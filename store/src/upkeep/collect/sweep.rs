//! Deletes the rows of garbage: slots, pages of manifests, and sketches that lead to no base.

use quern_proto::Codec;
use roaring::RoaringTreemap;

use crate::{
    db::{
        Table,
        rows::{self, Seen, Slot},
    },
    ledger::{Ledger, Mark, ROWS_PER_WRITE, Txn},
    types::{Error, Result},
};

const FEATURES: u64 = 5;
const BYTES_PER_MARK: u64 = 3 << 10;

/// How many had rows, and about how many sketches lead to those.
#[derive(Default)]
pub struct Swept {
    pub chunks: u64,
    pub sketches: u64,
}

pub fn delete_slots(ledger: &Ledger, slots: &RoaringTreemap) -> Result<Swept> {
    ledger.transact(|txn| {
        let mut swept = Swept::default();
        slots.iter().try_for_each(|slot| delete_slot(txn, Slot(slot), &mut swept)).map(|()| swept)
    })
}

fn delete_slot(txn: &mut Txn<'_>, slot: Slot, swept: &mut Swept) -> Result<()> {
    txn.set_mark(Mark::Slot(slot), false);
    let Some(row) = txn.slot(slot)? else { return Ok(()) };
    // The chunk may have been stored again in another slot, which the index then names.
    let is_indexed = match txn.get::<Slot>(Table::Index, row.id.as_bytes()) {
        Err(Error::Damaged(_)) => true,
        indexed => indexed? == Some(slot),
    };
    if is_indexed {
        txn.delete(Table::Index, row.id.as_bytes());
    }
    txn.delete_slot(slot, &row);
    swept.chunks += 1;
    if row.seen != Seen::Never && row.is_whole() {
        let may_have_marks = row.codec == Codec::Floats || row.body_bytes >= row.size / 3 * 2;
        swept.sketches += FEATURES + if may_have_marks { u64::from(row.size) / BYTES_PER_MARK } else { 0 };
    }
    Ok(())
}

pub fn delete_manifests(ledger: &Ledger, numbers: &RoaringTreemap) -> Result<()> {
    let mut doomed = Vec::new();
    for number in numbers {
        let mut pages = ledger.db.scan_within_once(Table::Manifests, &number.to_be_bytes(), &[]);
        while let Some((key, _)) = pages.row()? {
            doomed.push(key.to_vec());
            if doomed.len() == ROWS_PER_WRITE {
                delete_rows(ledger, Table::Manifests, std::mem::take(&mut doomed))?;
            }
        }
    }
    delete_rows(ledger, Table::Manifests, doomed)
}

/// Looks at up to `rows` sketches from the key `from` on, and returns the next key, which is empty at the
/// end. Nothing leads from a slot to its sketches, and one that is missed is only in the way.
pub fn forget_sketches(
    ledger: &Ledger,
    from: &[u8],
    rows: u64,
    is_used: impl Fn(Slot) -> bool,
) -> Result<Vec<u8>> {
    let (mut sketches, mut doomed, mut seen) = (ledger.db.scan_once(Table::Sketches, from), Vec::new(), 0);
    let next = loop {
        match sketches.row() {
            Ok(Some((key, _))) if seen == rows => break key.to_vec(),
            Ok(Some((key, slot))) => {
                doomed.extend((!rows::decode(slot).is_ok_and(&is_used)).then(|| key.to_vec()))
            }
            Ok(None) | Err(Error::Damaged(_)) => break Vec::new(),
            Err(other) => return Err(other),
        }
        seen += 1;
    };
    delete_rows(ledger, Table::Sketches, doomed).map(|()| next)
}

fn delete_rows(ledger: &Ledger, table: Table, keys: Vec<Vec<u8>>) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    ledger.transact(|txn| {
        keys.into_iter().for_each(|key| txn.delete(table, key));
        Ok(())
    })
}
