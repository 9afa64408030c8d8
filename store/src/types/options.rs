//! What the operator sets.

use std::collections::BTreeMap;

use quern_proto::{BucketName, wire::BucketMode};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Block cache, memtables and buffered small bodies together. At least 16 MiB is used.
    pub cache_bytes: u64,
    /// Real bytes of the data folder. `None` is 90% of the file system.
    pub max_disk: Option<u64>,
    /// Free space that uploads leave for deletes and collection. `None` is an eighth of the file
    /// system, and at most 1 GiB.
    pub reserve_bytes: Option<u64>,
    /// Opens a store whose write-ahead log, tables, `FORMAT` or `CURRENT` are damaged, and loses the damaged records.
    pub salvage: bool,
    pub buckets: BTreeMap<BucketName, BucketPolicy>,
    /// Opening fails if one of these holds anything in mode `store`, since it is about to become a cache.
    pub must_not_be_stores: Vec<BucketName>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cache_bytes: 512 << 20,
            max_disk: None,
            reserve_bytes: None,
            salvage: false,
            buckets: BTreeMap::new(),
            must_not_be_stores: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct BucketPolicy {
    /// Replaces the stored mode.
    pub mode: Option<BucketMode>,
    /// Bounds the sum of the sizes of the bucket's objects.
    pub max_size: Option<u64>,
}
