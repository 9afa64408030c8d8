//! Collection: releases what has expired and what caches have too much of, then gives back the space of whatever
//! nothing holds.

use quern_proto::wire::{GcReport, JobProgress};

use super::{expiry, workshop::Workshop};
use crate::{error::Error, local::Local};

pub fn run(workshop: &Workshop, progress: &dyn Fn(JobProgress)) -> anyhow::Result<GcReport> {
    let (store, mut report, mut blobs_released) = (&workshop.store, GcReport::default(), 0);
    // One bucket must not keep the others, or the disk, from being tidied.
    let mut first_error = None;
    for bucket in store.buckets() {
        let local = Local::new(bucket.name, &workshop.pipeline);
        let expired = expiry::run(&local, &workshop.buckets.config_of(&local.name), &workshop.images);
        match expired.map(|keys| report.keys_expired += keys).and_then(|()| workshop.images.sweep(&local)) {
            Err(Error::Store(quern_store::Error::NoSuchBucket)) => {}
            Err(error) => {
                _ = first_error
                    .get_or_insert(anyhow::Error::from(error).context(format!("bucket {}", local.name)))
            }
            Ok(swept) => blobs_released += swept,
        }
    }
    report.objects_evicted = store.evict()?;
    let collected = store.collect(&|so_far| progress(JobProgress { done: so_far.chunks_freed, total: 0 }))?;
    report.chunks_kept = collected.chunks_live;
    report.chunks_removed = collected.chunks_freed;
    report.freed_bytes = collected.disk_bytes_before.saturating_sub(collected.disk_bytes_after);
    let GcReport { keys_expired, objects_evicted, chunks_removed, freed_bytes, .. } = report;
    tracing::info!(keys_expired, blobs_released, objects_evicted, chunks_removed, freed_bytes, "gc finished");
    first_error.map_or(Ok(report), Err)
}
