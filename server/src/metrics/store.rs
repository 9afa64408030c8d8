//! The store's figures at one moment: space, health, buckets and RocksDB.

use std::cmp::Reverse;

use prometheus::{Gauge, IntCounter, IntGauge, Opts, Registry};
use quern_proto::wire::BucketMode;
use quern_service::register;
use quern_store::{Error, Store};

/// Anyone who may write can make buckets, so only the largest and those with a quota get series.
const MAX_BUCKET_SERIES: usize = 100;

pub fn record(snapshot: &Registry, store: &Store) -> prometheus::Result<()> {
    let gauge = |opts, value: u64| {
        register(snapshot, IntGauge::with_opts(opts)).map(|it| it.set(value.cast_signed()))
    };
    let (stats, writable, mut buckets) = (store.stats(), store.writable(), store.buckets());
    let caches = buckets.iter().filter(|bucket| bucket.mode == BucketMode::Cache);
    for (name, help, value) in [
        ("quern_objects", "Distinct objects that some bucket holds", stats.objects),
        ("quern_chunks", "Stored chunks", stats.chunks),
        ("quern_logical_bytes", "The size of the object behind every hold", stats.logical_bytes),
        ("quern_unique_bytes", "Stored chunks before compression", stats.unique_bytes),
        ("quern_stored_bytes", "Stored chunks after compression", stats.stored_bytes),
        (
            "quern_awaiting_collection_bytes",
            "Stored chunks that nothing needs any more",
            stats.awaiting_collection_bytes,
        ),
        ("quern_disk_bytes", "The whole data folder", stats.disk_bytes),
        (
            "quern_disk_available_bytes",
            "Room left under max_disk and above the reserve",
            store.available_bytes(),
        ),
        ("quern_cache_bytes", "The sum of the sizes of the caches' objects", caches.map(|it| it.size).sum()),
        ("quern_delta_chunks", "Chunks that are stored as deltas", stats.delta_chunks),
        ("quern_repack_pending_chunks", "Chunks that no repack has seen yet", stats.repack_pending_chunks),
        (
            "quern_read_only",
            "1 after a failed write or sync",
            matches!(writable, Err(Error::ReadOnly(_))).into(),
        ),
        (
            "quern_disk_full",
            "1 while uploads are refused for lack of space",
            matches!(writable, Err(Error::Full)).into(),
        ),
    ] {
        gauge(Opts::new(name, help), value)?;
    }
    for (by, value) in [
        ("deduplication", stats.saved_by_deduplication_bytes),
        ("compression", stats.saved_by_compression_bytes),
        ("deltas", stats.saved_by_deltas_bytes),
    ] {
        gauge(Opts::new("quern_saved_bytes", "Space that each method saves").const_label("by", by), value)?;
    }
    for (lens, value) in
        [("deflate", stats.saved_by_deflate_lens_bytes), ("floats", stats.saved_by_float_lens_bytes)]
    {
        let help = "The part of the space saved by compression and deltas that each lens saves";
        gauge(Opts::new("quern_lens_saved_bytes", help).const_label("lens", lens), value)?;
    }
    for (name, help, before, after) in [
        (
            "quern_deduplication_ratio",
            "Logical bytes per unique byte",
            stats.logical_bytes,
            stats.unique_bytes,
        ),
        ("quern_compression_ratio", "Unique bytes per stored byte", stats.unique_bytes, stats.stored_bytes),
    ] {
        register(snapshot, Gauge::new(name, help))?.set(if after == 0 {
            1.0
        } else {
            before as f64 / after as f64
        });
    }

    buckets.sort_by_key(|bucket| Reverse(bucket.size));
    let (largest, rest) = buckets.split_at(buckets.len().min(MAX_BUCKET_SERIES));
    for bucket in largest.iter().chain(rest.iter().filter(|bucket| bucket.max_size.is_some())) {
        let opts = |name, help| Opts::new(name, help).const_label("bucket", bucket.name.as_str());
        gauge(opts("quern_bucket_objects", "Distinct objects that the bucket holds"), bucket.objects)?;
        gauge(opts("quern_bucket_bytes", "The sum of the sizes of the bucket's objects"), bucket.size)?;
        if let Some(max_size) = bucket.max_size {
            gauge(opts("quern_bucket_max_bytes", "The bucket's max_size"), max_size.min(i64::MAX as u64))?;
        }
    }

    for figure in store.figures() {
        let mut opts = Opts::new(figure.name, figure.help).namespace("quern");
        if let Some(table) = figure.table {
            opts = opts.const_label("table", table);
        }
        if figure.is_counter {
            register(snapshot, IntCounter::with_opts(opts))?.inc_by(figure.value);
        } else {
            gauge(opts, figure.value)?;
        }
    }
    Ok(())
}
