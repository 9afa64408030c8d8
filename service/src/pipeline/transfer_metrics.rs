//! What clients have sent and fetched.

use prometheus::{IntCounter, Registry};

use crate::metrics::register;

#[derive(Clone)]
pub struct TransferMetrics {
    pub uploaded_bytes: IntCounter,
    pub uploaded_new_bytes: IntCounter,
    pub downloaded_bytes: IntCounter,
    pub hot_bytes: IntCounter,
    pub damaged_reads: IntCounter,
    pub spare_pieces: IntCounter,
    pub rewinds: IntCounter,
}

impl TransferMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name, help| register(registry, IntCounter::new(name, help));
        Ok(Self {
            uploaded_bytes: counter("quern_uploaded_bytes_total", "Bytes of acknowledged uploads")?,
            uploaded_new_bytes: counter(
                "quern_uploaded_new_bytes_total",
                "Uploaded bytes that were not duplicates",
            )?,
            downloaded_bytes: counter("quern_downloaded_bytes_total", "Bytes of objects handed to clients")?,
            hot_bytes: counter(
                "quern_download_hot_bytes_total",
                "Bytes of downloads that were found in memory",
            )?,
            damaged_reads: counter("quern_damaged_reads_total", "Downloads that failed on damaged data")?,
            spare_pieces: counter(
                "quern_download_small_reads_total",
                "Reads that were small for want of a shared buffer",
            )?,
            rewinds: counter(
                "quern_download_rewinds_total",
                "Times that a slow download lost what it had read ahead",
            )?,
        })
    }
}
