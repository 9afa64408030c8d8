//! The rows that are also kept in memory, and the operator's rules for buckets. Asking costs no I/O.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::RwLock;
use quern_proto::{BucketName, wire::BucketMode};

use super::damage::{Damage, Mark};
use crate::{
    db::{
        Db, Table, keys,
        rows::{self, BucketRow, Slot, Totals},
    },
    types::{Bucket, BucketPolicy, Error, HoldKind, Result, Time},
};

/// About what an object with one hold and one chunk takes in the tables.
pub const ROW_BYTES_PER_OBJECT: u64 = 400;

#[derive(Default)]
pub struct Books {
    pub(super) tally: RwLock<Tally>,
    pub(super) policies: RwLock<BTreeMap<BucketName, BucketPolicy>>,
    pub damage: RwLock<Damage>,
    pub frontier: Frontier,
}

#[derive(Default)]
pub struct Tally {
    pub totals: Totals,
    pub buckets: BTreeMap<BucketName, BucketRow>,
}

impl Books {
    pub(super) fn load(&self, db: &Db) -> Result<()> {
        let totals = db.lend(Table::Meta, keys::TOTALS, Totals::decode)?.transpose()?.unwrap_or_default();
        let (buckets, damage) = (load_buckets(db)?, Damage::load(db)?);
        *self.tally.write() = Tally { totals, buckets };
        *self.damage.write() = damage;
        self.frontier.lower_to(Slot::default());
        Ok(())
    }

    pub fn totals(&self) -> Totals {
        self.tally.read().totals
    }

    pub fn is_marked(&self, mark: Mark) -> bool {
        self.damage.read().has(mark)
    }

    pub fn policy(&self, bucket: &BucketName) -> BucketPolicy {
        self.policies.read().get(bucket).copied().unwrap_or_default()
    }

    pub fn bucket_row(&self, name: &BucketName) -> Option<BucketRow> {
        self.tally.read().buckets.get(name).copied()
    }

    pub fn buckets(&self) -> Vec<Bucket> {
        self.tally.read().buckets.iter().map(|(name, row)| self.describe(name, *row)).collect()
    }

    pub fn has_caches(&self) -> bool {
        self.tally.read().buckets.values().any(|row| row.mode == BucketMode::Cache)
    }

    /// Those that hold something.
    pub fn caches(&self) -> Vec<Bucket> {
        let tally = self.tally.read();
        let caches = tally.buckets.iter().filter(|(_, row)| row.mode == BucketMode::Cache && row.objects > 0);
        caches.map(|(name, row)| self.describe(name, *row)).collect()
    }

    pub fn describe(&self, name: &BucketName, row: BucketRow) -> Bucket {
        let BucketRow { mode, cache_keys_only, created, objects, size, holds } = row;
        let (max_size, created) = (self.policy(name).max_size, created.into());
        Bucket { name: name.clone(), mode, cache_keys_only, created, objects, size, holds, max_size }
    }

    pub(super) fn new_bucket(&self, name: &BucketName, first_hold: HoldKind) -> BucketRow {
        let configured = self.policy(name).mode;
        let cache_keys_only = configured.is_none() && first_hold == HoldKind::CacheKey;
        let mode = if cache_keys_only { BucketMode::Cache } else { configured.unwrap_or_default() };
        BucketRow { mode, cache_keys_only, created: Time::now(), objects: 0, size: 0, holds: 0 }
    }

    pub fn check_admission(
        &self,
        name: &BucketName,
        row: Option<BucketRow>,
        kind: HoldKind,
        size: Option<u64>,
    ) -> Result<()> {
        if row.is_some_and(|row| row.cache_keys_only) && kind != HoldKind::CacheKey {
            return Err(Error::CacheKeysOnly(name.clone()));
        }
        match (size, self.policy(name).max_size) {
            (Some(size), Some(max_size)) if size > max_size => {
                Err(Error::BucketFull { bucket: name.clone(), max_size })
            }
            _ => Ok(()),
        }
    }
}

pub fn load_buckets(db: &Db) -> Result<BTreeMap<BucketName, BucketRow>> {
    let parse = |key: &[u8], value: &[u8]| {
        Ok((keys::parse_bucket(&key[keys::BUCKETS.len()..])?, rows::decode(value)?))
    };
    Ok(db.scan(Table::Meta, keys::BUCKETS, &[]).collect(usize::MAX, parse)?.into_iter().collect())
}

/// No slot below it awaits a repack. It spares a round the scan of all that earlier ones have seen.
#[derive(Default)]
pub struct Frontier(AtomicU64);

impl Frontier {
    pub fn lower_to(&self, slot: Slot) {
        self.0.fetch_min(slot.0, Relaxed);
    }

    /// The caller must lower it again to whatever it leaves undone.
    pub fn take(&self) -> Slot {
        Slot(self.0.swap(u64::MAX, Relaxed))
    }
}
