//! After records of the write-ahead log or rows of a table were lost, makes the tables agree with each other again.
//!
//! Holds and slots are taken as the truth, and every count is rebuilt from them. It can be run again,
//! and on a sound store it changes nothing.

use std::{collections::BTreeMap, sync::Arc};

use quern_proto::{BucketName, ObjectId, wire::BucketMode};
use serde::Serialize;

use crate::{
    bodies::list_files,
    db::{
        Batch, Db, Family, Recovery, Table, blocks,
        folder::Folder,
        keys,
        manifest::{Entries, LastPage},
        rows::{self, BucketRow, HoldRow, MemberRow, ObjectRow, Slot, SlotRow, Totals},
        transplant::transplant,
    },
    ledger::load_buckets,
    read::lists::{self, Members},
    types::{Error, Hold, HoldKind, Result, Sizes, Time},
};

const BYTES_PER_WRITE: usize = 1 << 20;

struct Rebuild<'a> {
    db: &'a Db,
    batch: Batch<'a>,
    totals: Totals,
    buckets: BTreeMap<BucketName, BucketRow>,
    /// The highest slot that any row names.
    last_slot: u64,
    last_file: u64,
    last_manifest: u64,
}

pub fn salvage(folder: &Arc<Folder>, sizes: Sizes) -> Result<()> {
    let db = Db::open(folder.clone(), folder.db(), sizes, Recovery::Salvage)?;
    match blocks::check_tables(&db, || Ok(())) {
        Err(Error::DamagedTable(_)) => transplant(db, rebuild),
        checked => checked.and_then(|()| rebuild(&db)),
    }
}

fn rebuild(db: &Db) -> Result<()> {
    let mut buckets = load_buckets(db)?;
    buckets.values_mut().for_each(|row| (row.objects, row.size, row.holds) = (0, 0, 0));
    let batch = db.batch();
    let mut rebuild = Rebuild {
        db,
        batch,
        totals: Totals::default(),
        buckets,
        last_slot: 0,
        last_file: 0,
        last_manifest: 0,
    };
    rebuild.index_holds()?;
    rebuild.count_members()?;
    rebuild.count_objects()?;
    rebuild.check_slots()?;
    rebuild.check_index()?;
    rebuild.finish()
}

impl Rebuild<'_> {
    /// Drops the holds whose objects are lost, and gives the others their rows in the members table.
    fn index_holds(&mut self) -> Result<()> {
        let db = self.db;
        let mut holds = db.scan_once(Table::Holds, &[]);
        while let Some((row_key, value)) = holds.row()? {
            let (bucket, key) = keys::parse_hold(row_key)?;
            let Hold { object: id, size, modified, .. } = rows::decode::<HoldRow>(value)?.into();
            if db.get::<ObjectRow>(Table::Objects, id.as_bytes())?.is_none() {
                tracing::warn!(%bucket, hold = %key, "salvage dropped a hold whose object is lost");
                self.delete(Table::Holds, row_key)?;
                continue;
            }
            if let Some(holder) = keys::holder(&bucket, id, &key) {
                self.put(Table::Members, &holder, &())?;
            }
            let member = keys::member(&bucket, id);
            if db.get::<MemberRow>(Table::Members, &member)?.is_none() {
                self.put(
                    Table::Members,
                    &member,
                    &MemberRow { size, holds: 0, parts: 0, used: modified.into() },
                )?;
            }
            // Where a bucket's own row is lost, never evicting it is the safe guess.
            let (mode, created) = (BucketMode::Store, Time::now());
            let row = BucketRow { mode, cache_keys_only: false, created, objects: 0, size: 0, holds: 0 };
            self.buckets.entry(bucket).or_insert(row);
        }
        self.write()
    }

    fn count_members(&mut self) -> Result<()> {
        let db = self.db;
        for (bucket, mut row) in std::mem::take(&mut self.buckets) {
            let mut members = Members::new(db, &bucket, ObjectId::from_bytes([0; 32]));
            while let Some((id, mut member)) = members.member()? {
                (member.holds, member.parts) = (0, 0);
                for key in lists::holds_on(db, &bucket, id, usize::MAX)? {
                    if lists::find_hold(db, &bucket, &key)?.is_some_and(|hold| hold.object == id) {
                        member.holds += 1;
                        member.parts += u64::from(key.kind == HoldKind::Part);
                    } else if let Some(holder) = keys::holder(&bucket, id, &key) {
                        self.delete(Table::Members, &holder)?;
                    }
                }
                if member.holds == 0 {
                    self.delete(Table::Members, &keys::member(&bucket, id))?;
                    continue;
                }
                self.put(Table::Members, &keys::member(&bucket, id), &member)?;
                row.objects += 1;
                row.size += member.size;
                row.holds += member.holds;
            }
            self.put(Table::Meta, &keys::bucket(&bucket), &row)?;
            self.buckets.insert(bucket, row);
        }
        self.write()
    }

    fn count_objects(&mut self) -> Result<()> {
        let db = self.db;
        let mut objects = db.scan_once(Table::Objects, &[]);
        while let Some((key, value)) = objects.row()? {
            let id = ObjectId::from_bytes(keys::parse_id(key)?);
            let mut object = ObjectRow { holds: 0, ..rows::decode(value)? };
            for bucket in self.buckets.keys() {
                let member: Option<MemberRow> = db.get(Table::Members, &keys::member(bucket, id))?;
                object.holds += member.map_or(0, |member| member.holds);
            }
            match &object.manifest {
                rows::Manifest::Inline(entries) => self.note_slots(entries),
                rows::Manifest::Paged(number) => self.last_manifest = self.last_manifest.max(*number),
            }
            if object.holds == 0 {
                tracing::warn!("salvage dropped object {id}, whose holds are lost");
                self.delete(Table::Objects, key)?;
                continue;
            }
            if !is_whole(db, &object)? {
                self.put(Table::Meta, &keys::damaged_object(id), &())?;
            }
            self.put(Table::Objects, key, &object)?;
            self.totals.objects += 1;
            self.totals.logical_bytes += object.size * object.holds;
        }

        let mut pages = db.scan_once(Table::Manifests, &[]);
        while let Some((key, value)) = pages.row()? {
            self.last_manifest = self.last_manifest.max(keys::parse_page(key)?.0);
            self.note_slots(&rows::decode::<Vec<_>>(value)?);
        }
        Ok(())
    }

    fn note_slots(&mut self, entries: &[rows::ChunkRef]) {
        self.last_slot = entries.iter().fold(self.last_slot, |last, entry| last.max(entry.slot.0));
    }

    /// A lost record may have deleted or moved a slot whose file has since gone. No upload may trust it.
    fn check_slots(&mut self) -> Result<()> {
        let db = self.db;
        let mut files = Vec::from_iter(list_files(db)?.into_keys());
        files.extend(db.families().into_iter().filter_map(|family| match family {
            Family::Inbox(number) => Some(number),
            Family::Shelf(_) => None,
        }));
        files.extend(db.trays()?);
        files.sort();
        self.last_file = files.last().map_or(0, |file| file.0);

        let mut slots = db.scan_once(Table::Slots, &[]);
        while let Some((key, value)) = slots.row()? {
            let (slot, row) = (Slot(keys::parse_number(key)?), rows::decode::<SlotRow>(value)?);
            self.totals.add_chunk(&row);
            self.put(Table::Index, row.id.as_bytes(), &slot)?;
            self.last_slot = self.last_slot.max(slot.0);
            self.last_file = self.last_file.max(row.position.file().0);
            let mut has_its_bases = true;
            for &base in row.bases.iter() {
                has_its_bases &= self.keep_as_base(base)?;
            }
            if !has_its_bases || files.binary_search(&row.position.file()).is_err() {
                self.put(Table::Meta, &keys::damaged_slot(slot), &())?;
            }
        }
        Ok(())
    }

    /// A lost record may have had the flag that keeps a base from becoming a delta. False if it is too late.
    fn keep_as_base(&mut self, slot: Slot) -> Result<bool> {
        let Some(row) = self.db.slot(slot)?.filter(SlotRow::is_whole) else { return Ok(false) };
        if !row.is_base {
            self.put(Table::Slots, &keys::slot(slot), &SlotRow { is_base: true, ..row })?;
        }
        Ok(true)
    }

    /// An upload trusts the index without reading the slot.
    fn check_index(&mut self) -> Result<()> {
        self.write()?;
        let db = self.db;
        let mut index = db.scan_once(Table::Index, &[]);
        while let Some((id, slot)) = index.row()? {
            if db.slot(rows::decode(slot)?)?.is_none() {
                self.delete(Table::Index, id)?;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        let leases = [
            (keys::SLOT_LEASE, self.last_slot),
            (keys::FILE_LEASE, self.last_file),
            (keys::MANIFEST_LEASE, self.last_manifest),
        ];
        for (key, last_used) in leases {
            let leased: u64 = self.db.get(Table::Meta, key)?.unwrap_or(0);
            self.put(Table::Meta, key, &leased.max(last_used + 1))?;
        }
        let totals = self.totals;
        self.put(Table::Meta, keys::TOTALS, &totals)?;
        self.write()?;
        tracing::warn!(
            objects = totals.objects,
            "the store was salvaged: run a scrub to find what is damaged"
        );
        Ok(())
    }

    fn put(&mut self, table: Table, key: &[u8], row: &impl Serialize) -> Result<()> {
        self.batch.put(table, key, &rows::encode(row));
        self.write_if_large()
    }

    fn delete(&mut self, table: Table, key: &[u8]) -> Result<()> {
        self.batch.delete(table, key);
        self.write_if_large()
    }

    fn write_if_large(&mut self) -> Result<()> {
        if self.batch.bytes() < BYTES_PER_WRITE { Ok(()) } else { self.write() }
    }

    fn write(&mut self) -> Result<()> {
        self.db.write(std::mem::replace(&mut self.batch, self.db.batch()))
    }
}

/// Whether the manifest covers the object, and every slot in it exists.
fn is_whole(db: &Db, object: &ObjectRow) -> Result<bool> {
    let last_page = LastPage::default();
    let mut entries = Entries::new(db, object, &last_page, 0);
    loop {
        match entries.entry() {
            Ok(Some((_, entry))) if db.slot(entry.slot)?.is_some() => {}
            Ok(None) => return Ok(true),
            Ok(Some(_)) | Err(Error::Damaged(_)) => return Ok(false),
            Err(other) => return Err(other),
        }
    }
}
