//! What deleting a bucket or a prefix would free. It counts as a census does, but holds nothing still meanwhile.

use std::collections::HashMap;

use quern_proto::wire::{UsageItem, UsageScope};
use roaring::RoaringTreemap;

use super::counts::Counts;
use crate::{
    db::{
        Db, Table, keys,
        manifest::visit_slots,
        rows::{self, HoldRow, ObjectRow, Slot, SlotRow},
    },
    types::{Hold, HoldKind, Result},
};

/// For each slot, the places in manifests that name it, and the deltas in use whose base it is.
#[derive(Clone, Default)]
struct Uses {
    by_objects: Counts,
    by_deltas: Counts,
}

impl Uses {
    fn count(db: &Db) -> Result<Self> {
        let (mut uses, mut objects) = (Self::default(), db.scan_once(Table::Objects, &[]));
        while let Some((_, row)) = objects.row()? {
            visit_slots(db, &rows::decode::<ObjectRow>(row)?.manifest, |slot| uses.by_objects.add(slot.0))?;
        }
        drop(objects);
        let mut slots = db.scan_once(Table::Slots, &[]);
        while let Some((key, row)) = slots.row()? {
            if uses.by_objects.has(keys::parse_number(key)?) {
                rows::decode::<SlotRow>(row)?.bases.iter().for_each(|base| uses.by_deltas.add(base.0));
            }
        }
        Ok(uses)
    }

    fn without(mut self, db: &Db, UsageScope { bucket, prefix, .. }: &UsageScope) -> Result<UsageItem> {
        let start = prefix
            .as_ref()
            .map_or_else(|| keys::within(bucket), |it| keys::hold(bucket, HoldKind::Name, it.as_bytes()));
        let (mut item, mut holds_on, mut holds) =
            (UsageItem::default(), HashMap::new(), db.scan_within_once(Table::Holds, &start, &[]));
        while let Some((_, row)) = holds.row()? {
            let hold = Hold::from(rows::decode::<HoldRow>(row)?);
            (item.keys, item.size) = (item.keys + 1, item.size.saturating_add(hold.size));
            *holds_on.entry(hold.object).or_insert(0_u64) += 1;
        }
        drop(holds);
        let mut unused = RoaringTreemap::new();
        for (id, holds) in holds_on {
            if let Some(object) =
                db.get::<ObjectRow>(Table::Objects, id.as_bytes())?.filter(|it| it.holds <= holds)
            {
                visit_slots(db, &object.manifest, |slot| {
                    unused.extend(self.by_objects.subtract(slot.0).then_some(slot.0))
                })?;
            }
        }
        let row_of = |slot| db.get::<SlotRow>(Table::Slots, &keys::slot(Slot(slot)));
        let mut whole = RoaringTreemap::new();
        for slot in &unused {
            let Some(row) = row_of(slot)? else { continue };
            if row.is_base {
                whole.insert(slot);
            } else {
                item.freed_bytes += u64::from(row.body_bytes);
                whole.extend(
                    row.bases.iter().map(|base| base.0).filter(|&base| self.by_deltas.subtract(base)),
                );
            }
        }
        for slot in whole.iter().filter(|&slot| !self.by_objects.has(slot) && !self.by_deltas.has(slot)) {
            item.freed_bytes += row_of(slot)?.map_or(0, |row| u64::from(row.body_bytes));
        }
        Ok(item)
    }
}

/// Each scope as if it alone were deleted.
pub fn forecast(db: &Db, scopes: &[UsageScope]) -> Result<Vec<UsageItem>> {
    let uses = if scopes.is_empty() { Uses::default() } else { Uses::count(db)? };
    scopes.iter().map(|scope| uses.clone().without(db, scope)).collect()
}
