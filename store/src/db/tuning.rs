//! RocksDB's options, each with the reason that its default will not do.

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions,
    DBCompressionType, DBRecoveryMode, IngestExternalFileOptions, LogLevel, Options,
};
use rustix::process::{Resource, getrlimit};

use super::column::{Family, Table};
use crate::types::{Result, Sizes};

/// What a start does with the write-ahead log.
#[derive(Clone, Copy, PartialEq)]
pub enum Recovery {
    /// Writes it out as tables.
    Flush,
    /// Only replays it into memory, for a disk with no room for those tables.
    KeepLog,
    /// The same, and nothing is ever written.
    ReadOnly,
    /// Flushes all but its damaged records.
    Salvage,
}

pub const DELETED_RUN_KEYS: usize = 1024;

pub fn database(sizes: &Sizes, recovery: Recovery) -> Result<Options> {
    let salvage = recovery == Recovery::Salvage;
    // Preallocation would make an empty store take tens of megabytes.
    let settings =
        format!("allow_fallocate=false;avoid_flush_during_recovery={}", recovery == Recovery::KeepLog);
    let mut options = Options::default().get_options_from_string(settings)?;
    options.create_missing_column_families(true);
    // The default silently drops every write after a damaged record.
    options.set_wal_recovery_mode(if salvage {
        DBRecoveryMode::SkipAnyCorruptedRecord
    } else {
        DBRecoveryMode::TolerateCorruptedTailRecords
    });
    // Salvage must open a store whose very first files are damaged, and stops at its first failed write.
    options.set_paranoid_checks(!salvage);
    options.set_max_total_wal_size(sizes.log_bytes);
    options.set_max_manifest_file_size((sizes.log_bytes / 16) as usize);
    // Opening every file would make start-up slow, and let one bad footer prevent it.
    options.set_max_open_files(max_open_files() as i32);
    // Bodies that RocksDB must find are read one by one, and mostly in order.
    options.set_advise_random_on_open(false);
    options.set_skip_stats_update_on_db_open(true);
    options.set_delete_obsolete_files_period_micros(60_000_000);
    options.set_max_file_opening_threads(1);
    options.set_max_background_jobs(1 + sizes.compactions as i32);
    options.set_log_level(LogLevel::Warn);
    options.set_max_log_file_size((sizes.file_bytes / 4).min(256 << 10) as usize);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    Ok(options)
}

/// RocksDB keeps so many open, and as many body files are kept open beside them.
pub fn max_open_files() -> u64 {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8).clamp(32, 1024)
}

/// For a database that is made by a repair, read once and deleted.
pub fn scratch() -> Options {
    let mut options = Options::default();
    options.set_max_open_files(64);
    options
}

/// RocksDB tries up to 16 files as it starts, and fails if one is damaged. With this it tries only two,
/// and the tables' files come first.
pub fn open_fewest_files(options: &mut Options) {
    options.set_max_open_files(20);
}

pub fn table(table: Table, sizes: &Sizes, cache: &Cache) -> Options {
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(cache);
    // The newest that `blocks` can check.
    blocks.set_format_version(7);
    // Indexes and filters count against the cache, in parts, so that memory does not grow with the store.
    blocks.set_cache_index_and_filter_blocks(true);
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(true);
    blocks.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);

    let mut options = Options::default();
    if matches!(table, Table::Index | Table::Objects | Table::Holds | Table::Members | Table::Sketches) {
        // Most lookups in these are for keys that are not there yet.
        blocks.set_bloom_filter(10.0, false);
        blocks.set_partition_filters(true);
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
    }
    options.set_block_based_table_factory(&blocks);
    // Rows are mostly hashes, and every build of RocksDB must be able to read them.
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(sizes.memtable_bytes as usize);
    // A compaction writes before it frees, so these bound the room that it needs.
    options.set_target_file_size_base(sizes.table_file_bytes);
    options.set_max_bytes_for_level_base((4 * sizes.table_file_bytes).min(8 * sizes.memtable_bytes));
    options.set_max_compaction_bytes(sizes.compaction_bytes);
    if matches!(table, Table::Holds | Table::Notes) {
        // A list steps over every deleted key in its way, so long runs of them must not stay.
        options.add_compact_on_deletion_collector_factory(DELETED_RUN_KEYS, DELETED_RUN_KEYS * 9 / 10, 0.0);
    }
    options
}

pub fn family(family: Family, sizes: &Sizes) -> Options {
    let mut blocks = BlockBasedOptions::default();
    blocks.disable_cache();
    let mut options = Options::default();
    options.set_write_buffer_size(match family {
        Family::Shelf(_) => 64 << 10,
        // An inbox is normally rotated before it would be flushed.
        Family::Inbox(_) => (sizes.inbox_bytes * 3 / 2) as usize,
    });
    options.set_block_based_table_factory(&blocks);
    options.set_compression_type(DBCompressionType::None);
    // A compaction that met one flipped bit would stop every write for good. This also lifts write stalls.
    options.set_disable_auto_compactions(true);
    // Ingested files land in level 1, which `delete_file_in_range` reaches. It skips level 0.
    options.set_num_levels(2);
    options.set_level_compaction_dynamic_level_bytes(false);
    options
}

pub fn ingest() -> IngestExternalFileOptions {
    let mut options = IngestExternalFileOptions::default();
    options.set_move_files(true);
    // A body's key is never used again, so no file needs a sequence number.
    options.set_snapshot_consistency(false);
    options.set_allow_global_seqno(false);
    options
}

pub fn compaction() -> CompactOptions {
    let mut options = CompactOptions::default();
    options.set_exclusive_manual_compaction(false);
    // A file that overlaps nothing sinks to the last level unread, with its tombstones.
    options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
    options
}
