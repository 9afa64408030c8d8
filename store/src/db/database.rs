//! The open database: reads, writes, and what follows a write that fails.

use std::{
    fs::File,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::RwLock;
use rocksdb::{Cache, FlushOptions, PrefixRange, ReadOptions, WriteBatch, WriteOptions};
use serde::de::DeserializeOwned;

use super::{
    batch::Batch,
    body_file::Handles,
    column::{Column, Family, Table},
    folder::{Folder, trays_in},
    instance::{Door, Entered, Instance},
    keys,
    rows::{self, FileNumber, Position, Slot, SlotRow},
    scan::{Scan, uncached},
    tuning::{self, Recovery},
};
use crate::types::{Error, Result, Sizes};

/// How long reads are held up for each try at opening the database anew.
const REOPEN_PATIENCE: Duration = Duration::from_millis(200);

pub struct Db {
    door: Door,
    path: PathBuf,
    cache: Cache,
    pub sizes: Sizes,
    pub body_files: Handles,
    read_options: ReadOptions,
    synced: WriteOptions,
    /// Why the store is read-only.
    failure: OnceLock<String>,
    /// What the last write ran out of.
    shortage: RwLock<Option<Error>>,
    freezes: AtomicUsize,
    #[cfg(test)]
    pub injected_failure: parking_lot::Mutex<Option<Error>>,
    /// Last, because it holds the folder's lock, which must outlive the database.
    pub folder: Arc<Folder>,
}

/// An SST file that is in use.
pub struct LiveFile {
    pub name: String,
    pub column: Column,
    pub bytes: u64,
    pub keys: RangeInclusive<Vec<u8>>,
    /// Both are zero until RocksDB happens to read the file's properties.
    pub rows: u64,
    pub tombstones: u64,
}

/// While it lives, no file of the database is deleted.
pub struct Frozen<'a>(&'a Db, Entered<'a>);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        if let Err(cause) = self.1.rocks().enable_file_deletions() {
            tracing::error!(%cause, "files may not be deleted until a restart");
        }
        self.0.freezes.fetch_sub(1, Relaxed);
    }
}

impl Db {
    /// `path` lies in `folder`.
    pub fn open(folder: Arc<Folder>, path: PathBuf, sizes: Sizes, recovery: Recovery) -> Result<Self> {
        let cache = Cache::new_lru_cache(sizes.block_cache_bytes as usize);
        let mut synced = WriteOptions::default();
        synced.set_sync(true);
        Ok(Self {
            door: Door::new(Instance::open(&path, &sizes, &cache, recovery)?),
            path,
            cache,
            sizes,
            body_files: Handles::new(tuning::max_open_files()),
            read_options: ReadOptions::default(),
            synced,
            failure: OnceLock::new(),
            shortage: RwLock::default(),
            freezes: AtomicUsize::new(0),
            #[cfg(test)]
            injected_failure: Default::default(),
            folder,
        })
    }

    /// RocksDB takes no more writes once it has run out of quota or descriptors, until it is opened anew.
    /// That may bring back the write that failed. False if it was in use and has been left as it was.
    pub fn reopen(&self, recovery: Recovery) -> bool {
        let Some(mut instance) = self.door.shut(REOPEN_PATIENCE) else { return false };
        *instance = Err(Error::Closed);
        let open = |recovery| Instance::open(&self.path, &self.sizes, &self.cache, recovery);
        *instance = open(recovery).or_else(|cause| {
            tracing::warn!(%cause, "the database could not be opened anew for writing");
            self.failed(cause);
            open(Recovery::ReadOnly)
        });
        true
    }

    pub(super) fn enter(&self) -> Result<Entered<'_>> {
        self.door.enter()
    }

    pub fn get<Row: DeserializeOwned>(&self, table: Table, key: &[u8]) -> Result<Option<Row>> {
        self.lend(table, key, rows::decode)?.transpose()
    }

    /// `None` also if the family is not there.
    pub fn lend<T>(
        &self,
        column: impl Into<Column>,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        let instance = self.enter()?;
        let found = instance.with(column.into(), |handle| {
            let value = instance.rocks().get_pinned_cf_opt(handle, key, &self.read_options)?;
            Ok(value.map(|value| read(&value)))
        });
        found.unwrap_or(Ok(None))
    }

    pub fn slot(&self, slot: Slot) -> Result<Option<SlotRow>> {
        self.get(Table::Slots, &keys::slot(slot))
    }

    /// The rows whose keys begin with `prefix`, from the key `from` on.
    pub fn scan(&self, table: Table, prefix: &[u8], from: &[u8]) -> Scan<'_> {
        self.scan_with(ReadOptions::default(), table, prefix, from)
    }

    /// The same, without displacing what is cached.
    pub fn scan_within_once(&self, table: Table, prefix: &[u8], from: &[u8]) -> Scan<'_> {
        self.scan_with(uncached(), table, prefix, from)
    }

    fn scan_with(&self, mut options: ReadOptions, table: Table, prefix: &[u8], from: &[u8]) -> Scan<'_> {
        options.set_iterate_range(PrefixRange(prefix));
        Scan::new(self.enter(), table.into(), options, from.max(prefix))
    }

    /// The rest of a column family, without displacing what is cached.
    pub fn scan_once(&self, column: impl Into<Column>, from: &[u8]) -> Scan<'_> {
        Scan::new(self.enter(), column.into(), uncached(), from)
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch { instance: self.enter(), rows: WriteBatch::default() }
    }

    /// Writes and syncs, which makes every earlier write durable too.
    pub fn write(&self, batch: Batch<'_>) -> Result<()> {
        self.write_with(batch, &self.synced)?;
        if self.shortage.read().is_some() && self.shortage.write().take().is_some() {
            tracing::info!("the database takes writes again");
        }
        Ok(())
    }

    pub fn write_unsynced(&self, batch: Batch<'_>) -> Result<()> {
        self.write_with(batch, &WriteOptions::default())
    }

    fn write_with(&self, Batch { instance: filled, rows }: Batch<'_>, options: &WriteOptions) -> Result<()> {
        let instance = self.for_writing()?;
        filled?;
        #[cfg(test)]
        if let Some(error) = self.injected_failure.lock().take() {
            return Err(self.failed(error));
        }
        instance.rocks().write_opt(rows, options).map_err(|cause| self.failed(cause.into()))
    }

    fn for_writing(&self) -> Result<Entered<'_>> {
        self.check_writable()?;
        let instance = self.enter()?;
        if instance.is_read_only { Err(self.shortage().unwrap_or(Error::Full)) } else { Ok(instance) }
    }

    /// For a change to the set of files, of which only a failed sync leaves anything in doubt.
    fn arrange(&self, change: impl FnOnce(&Instance) -> Result<()>) -> Result<()> {
        change(&*self.for_writing()?).map_err(|error| match &error {
            Error::Io(cause) if cause.contains("While fsync") || cause.contains("While fdatasync") => {
                self.failed(error)
            }
            _ if error.is_passing() => self.failed(error),
            _ => error,
        })
    }

    /// Turns the store read-only, since nobody knows what a failed write or sync has left on the disk.
    /// A shortage is only noted, until a write succeeds.
    pub fn failed(&self, error: Error) -> Error {
        match error {
            // Only a compaction reads, and it leaves its error for the next write.
            Error::Damaged(cause) => self.failed(Error::Io(Error::DamagedTable(cause).to_string())),
            Error::Io(cause) => {
                let cause = self.failure.get_or_init(|| {
                    tracing::error!(%cause, "a write failed, so the store is now read-only");
                    cause
                });
                Error::ReadOnly(cause.clone())
            }
            other => {
                if other.is_passing() && self.shortage.write().replace(other.clone()).is_none() {
                    tracing::warn!(cause = %other, "the system refused a write");
                }
                other
            }
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::ReadOnly(cause.clone())))
    }

    pub fn shortage(&self) -> Option<Error> {
        self.shortage.read().clone()
    }

    pub fn has_family(&self, family: Family) -> bool {
        self.enter().is_ok_and(|instance| instance.with(family.into(), |_| ()).is_some())
    }

    pub fn families(&self) -> Vec<Family> {
        self.enter().map(|instance| instance.families()).unwrap_or_default()
    }

    pub fn create_family(&self, family: Family) -> Result<()> {
        self.arrange(|instance| instance.create_family(family, &self.sizes))
    }

    pub fn drop_family(&self, family: Family) -> Result<()> {
        self.arrange(|instance| instance.drop_family(family))
    }

    /// Durably moves a finished file onto a shelf.
    pub fn ingest(&self, shelf: Family, path: &Path) -> Result<()> {
        self.arrange(|instance| {
            let shelf = instance.existing(shelf.into())?;
            Ok(instance.rocks().ingest_external_file_cf_opts(&shelf, &tuning::ingest(), vec![path])?)
        })
    }

    /// Deletes the files that lie within `range`. A scan that is under way keeps its files until it is done.
    pub fn drop_files(&self, shelf: Family, range: RangeInclusive<FileNumber>) -> Result<()> {
        // A write that has just failed may still come back, with rows that point into these files.
        self.shortage().map_or(Ok(()), Err)?;
        let (first, last) = (range.start().positions().start().key(), range.end().positions().end().key());
        self.arrange(|instance| {
            let delete = |shelf: &_| instance.rocks().delete_file_in_range_cf(shelf, first, last);
            Ok(instance.with(shelf.into(), delete).unwrap_or(Ok(()))?)
        })?;
        self.body_files.forget(range);
        Ok(())
    }

    /// Those beside its own files, which during a salvage are not yet the store's.
    pub fn trays(&self) -> Result<Vec<FileNumber>> {
        trays_in(&self.path)
    }

    pub fn open_body_file(&self, number: FileNumber) -> Result<Arc<File>> {
        let list =
            || Ok(self.shelved_files()?.into_iter().map(|(number, _, file)| (number, file.name)).collect());
        self.body_files.open(&self.folder, number, list)
    }

    /// Each with its number, and how many positions it spans.
    pub fn shelved_files(&self) -> Result<Vec<(FileNumber, u64, LiveFile)>> {
        let mut files = self.live_files()?;
        files.retain(|file| matches!(file.column, Column::Bodies(Family::Shelf(_))));
        let describe = |file: LiveFile| {
            let (first, last) =
                (keys::parse_number(file.keys.start())?, keys::parse_number(file.keys.end())?);
            Ok((Position(first).file(), last.saturating_sub(first) + 1, file))
        };
        files.into_iter().map(describe).collect()
    }

    /// From RocksDB's memory.
    pub fn live_files(&self) -> Result<Vec<LiveFile>> {
        let files = self.enter()?.rocks().live_files()?.into_iter().filter_map(|file| {
            Some(LiveFile {
                name: file.name.trim_start_matches('/').to_owned(),
                column: Column::parse(&file.column_family_name)?,
                bytes: file.size as u64,
                keys: file.start_key.unwrap_or_default()..=file.end_key.unwrap_or_default(),
                rows: file.num_entries,
                tombstones: file.num_deletions,
            })
        });
        Ok(files.collect())
    }

    /// One of RocksDB's figures, or zero.
    pub fn property(&self, column: impl Into<Column>, name: &str) -> u64 {
        let Ok(instance) = self.enter() else { return 0 };
        let value =
            instance.with(column.into(), |handle| instance.rocks().property_int_value_cf(handle, name).ok());
        value.flatten().flatten().unwrap_or(0)
    }

    pub fn cached_bytes(&self) -> u64 {
        self.cache.get_usage() as u64
    }

    pub fn flush_tables(&self, tables: &[Table]) -> Result<()> {
        self.arrange(|instance| {
            let tables = Vec::from_iter(tables.iter().map(|&table| instance.table(table)));
            Ok(instance.rocks().flush_cfs_opt(&tables, &FlushOptions::default())?)
        })
    }

    /// Empties every memtable, so that the write-ahead log can go.
    pub fn flush(&self) -> Result<()> {
        self.flush_tables(&Table::ALL)?;
        self.arrange(|instance| {
            for inbox in instance.families().into_iter().filter(|family| matches!(family, Family::Inbox(_))) {
                if let Some(Err(cause)) =
                    instance.with(inbox.into(), |handle| instance.rocks().flush_cf(handle))
                    && self.has_family(inbox)
                {
                    return Err(cause.into());
                }
            }
            Ok(())
        })
    }

    /// Rewrites a table without its deleted rows, a part at a time. An error shows at the next write.
    pub fn compact(&self, table: Table) -> Result<()> {
        let (instance, all) = (self.for_writing()?, None::<&[u8]>);
        instance.rocks().compact_range_cf_opt(instance.table(table), all, all, &tuning::compaction());
        Ok(())
    }

    /// Cuts compactions short, and starts no more of them and no flush.
    pub fn end_background_work(&self) {
        if let Ok(instance) = self.enter() {
            instance.rocks().cancel_all_background_work(false);
        }
    }

    pub fn freeze(&self) -> Result<Frozen<'_>> {
        let instance = self.enter()?;
        instance.rocks().disable_file_deletions()?;
        self.freezes.fetch_add(1, Relaxed);
        Ok(Frozen(self, instance))
    }

    /// Deletes the files that nothing uses. RocksDB misses the output of a flush whose family is dropped
    /// meanwhile, and looks for such files only at long intervals and when deletions are allowed again.
    pub fn purge(&self) -> Result<()> {
        self.freeze().map(drop)
    }

    pub fn is_frozen(&self) -> bool {
        self.freezes.load(Relaxed) > 0
    }
}
