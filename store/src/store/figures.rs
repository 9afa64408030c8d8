//! The store in numbers. All of them are kept as it works, so asking costs no scan.

use std::sync::atomic::Ordering::Relaxed;

use quern_proto::wire::Stats;

use super::parts::Parts;
use crate::db::{Family, Table};

/// A gauge or a counter, named as Prometheus would have it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Figure {
    pub name: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
    pub table: Option<&'static str>,
    pub value: u64,
}

/// RocksDB's property, our name for it, and what it means.
type Property = (&'static str, &'static str, &'static str);

const TABLE_PROPERTIES: [Property; 4] = [
    ("rocksdb.estimate-num-keys", "rocksdb_keys", "Estimated rows in a table."),
    ("rocksdb.live-sst-files-size", "rocksdb_sst_bytes", "Bytes in a table's files."),
    ("rocksdb.size-all-mem-tables", "rocksdb_memtable_bytes", "Bytes in a table's memtables."),
    (
        "rocksdb.estimate-pending-compaction-bytes",
        "rocksdb_pending_compaction_bytes",
        "Bytes due for compaction.",
    ),
];

const DATABASE_PROPERTIES: [Property; 5] = [
    ("rocksdb.num-running-compactions", "rocksdb_running_compactions", "Compactions under way."),
    ("rocksdb.num-running-flushes", "rocksdb_running_flushes", "Flushes under way."),
    ("rocksdb.is-write-stopped", "rocksdb_write_stopped", "1 while RocksDB stops writes."),
    (
        "rocksdb.actual-delayed-write-rate",
        "rocksdb_delayed_write_rate_bytes",
        "Bytes a second to which writes are slowed, or 0.",
    ),
    ("rocksdb.background-errors", "rocksdb_background_errors_total", "Failed flushes and compactions."),
];

pub fn stats(parts: &Parts) -> Stats {
    let (all, garbage) = (parts.ledger.books.totals(), parts.collector.weight_of_garbage());
    let live = all.without_chunks(&garbage);
    let mut stats = Stats::default();
    stats.objects = all.objects;
    stats.chunks = all.chunks;
    stats.logical_bytes = all.logical_bytes;
    stats.unique_bytes = all.unique_bytes;
    stats.stored_bytes = all.stored_bytes;
    stats.disk_bytes = parts.room.usage.disk_bytes();
    stats.awaiting_collection_bytes = all.stored_bytes - live.stored_bytes;
    stats.saved_by_deduplication_bytes = all.logical_bytes.saturating_sub(live.unique_bytes);
    stats.saved_by_compression_bytes =
        live.unique_bytes.saturating_sub(live.stored_bytes + live.delta_saved_bytes);
    stats.saved_by_deltas_bytes = live.delta_saved_bytes;
    [stats.saved_by_deflate_lens_bytes, stats.saved_by_float_lens_bytes] = live.lens_saved_bytes;
    stats.delta_chunks = all.delta_chunks;
    stats.repack_pending_chunks = all.pending_chunks;
    stats
}

fn figure(name: &'static str, help: &'static str, table: Option<&'static str>, value: u64) -> Figure {
    Figure { name, help, is_counter: name.ends_with("_total"), table, value }
}

pub fn figures(parts: &Parts) -> Vec<Figure> {
    let Parts { db, room, ledger, .. } = parts;
    let (written, ingested) = (&ledger.counters, &parts.collector.shelves);
    let (shelves, inboxes): (Vec<_>, Vec<_>) =
        db.families().into_iter().partition(|family| matches!(family, Family::Shelf(_)));
    let sum = |families: &[Family], name| -> u64 { families.iter().map(|&it| db.property(it, name)).sum() };

    let mut figures = Vec::new();
    for (source, name, help) in TABLE_PROPERTIES {
        let tables = Table::ALL.map(|table| (table.name(), db.property(table, source)));
        let bodies = [("shelves", sum(&shelves, source)), ("inbox", sum(&inboxes, source))];
        figures.extend(
            tables.into_iter().chain(bodies).map(|(table, value)| figure(name, help, Some(table), value)),
        );
    }
    for (source, name, help) in DATABASE_PROPERTIES {
        figures.push(figure(name, help, None, db.property(Table::Meta, source)));
    }
    let damaged_chunks = ledger.books.damage.read().slots.len();
    let evicted_objects = parts.janitor.headroom.evicted_objects.load(Relaxed);
    let own = [
        ("rocksdb_block_cache_bytes", "Bytes in the block cache.", db.cached_bytes()),
        ("store_shelves", "Column families of body files.", shelves.len() as u64),
        ("store_body_files", "Files on the shelves.", sum(&shelves, "rocksdb.num-files-at-level1")),
        ("store_staged_files", "Body files being written or shelved.", parts.trays.busy()),
        ("store_buffered_bytes", "Bytes of bodies that wait in memory.", room.buffers.used()),
        ("store_open_uploads", "Uploads in progress.", parts.pins.writers() as u64),
        ("store_queued_jobs", "Changes that wait for the next synced write.", ledger.queued() as u64),
        ("store_damaged_chunks", "Chunks known to be damaged.", damaged_chunks),
        ("store_max_disk_bytes", "The limit on the data folder.", db.sizes.max_disk_bytes),
        ("store_deleted_row_bytes", "Estimated bytes that await compaction.", room.usage.debt_bytes()),
        ("store_room_waits_total", "Writes that had to wait for room.", room.waits.load(Relaxed)),
        (
            "store_commits_total",
            "Uploads, holds, releases and notes answered.",
            written.replies.load(Relaxed),
        ),
        (
            "store_synced_writes_total",
            "Synced writes, each shared by a group of commits.",
            written.writes.load(Relaxed),
        ),
        ("store_log_bytes_total", "Bytes in those writes.", written.bytes.load(Relaxed)),
        ("store_ingests_total", "Calls that ingested body files.", ingested.ingested_files.load(Relaxed)),
        ("store_ingested_files_total", "Body files ingested.", ingested.ingested_files.load(Relaxed)),
        ("store_ingested_bytes_total", "Bytes in those files.", ingested.ingested_bytes.load(Relaxed)),
        ("store_evicted_objects_total", "Objects evicted from caches.", evicted_objects),
        ("store_collections_total", "Collections finished.", parts.collections.load(Relaxed)),
    ];
    figures.extend(own.map(|(name, help, value)| figure(name, help, None, value)));
    figures
}
