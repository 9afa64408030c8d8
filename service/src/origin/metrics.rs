//! What buckets with an origin get from it and save it. Such buckets are configured, so they may be labels.

use prometheus::{IntCounter, IntGauge, Opts, core::Collector};
use quern_proto::BucketName;

#[derive(Clone)]
pub struct OriginMetrics {
    pub up: IntGauge,
    pub hits: IntCounter,
    pub revalidated: IntCounter,
    pub stale: IntCounter,
    pub misses: IntCounter,
    pub fetches: IntCounter,
    pub errors: IntCounter,
    pub sent_bytes: IntCounter,
    pub received_bytes: IntCounter,
    pub saved_bytes: IntCounter,
}

impl OriginMetrics {
    /// They are not registered, since the origin may never come into use.
    pub fn new(bucket: &BucketName) -> prometheus::Result<Self> {
        let options = |name, help| Opts::new(name, help).const_label("bucket", bucket.as_str());
        let counter = |name, help| IntCounter::with_opts(options(name, help));
        let reads = options("quern_origin_reads_total", "Reads of buckets with an origin");
        let reads = |result| IntCounter::with_opts(reads.clone().const_label("result", result));
        let bytes = options("quern_origin_bytes_total", "Bytes of bodies exchanged with the origin");
        let bytes = |direction| IntCounter::with_opts(bytes.clone().const_label("direction", direction));
        Ok(Self {
            up: IntGauge::with_opts(options(
                "quern_origin_up",
                "0 from a probe that the origin failed until it answers again",
            ))?,
            hits: reads("hit")?,
            revalidated: reads("revalidated")?,
            stale: reads("stale")?,
            misses: reads("miss")?,
            fetches: counter("quern_origin_fetches_total", "Fetches of objects from the origin")?,
            errors: counter("quern_origin_errors_total", "Requests to the origin that failed")?,
            sent_bytes: bytes("sent")?,
            received_bytes: bytes("received")?,
            saved_bytes: counter(
                "quern_origin_saved_bytes_total",
                "Bytes that were read without being fetched for that read",
            )?,
        })
    }

    /// For the bucket's next origin. The counts go on, but the old one no longer says whether it is up.
    pub fn successor(&self, bucket: &BucketName) -> prometheus::Result<Self> {
        Ok(Self { up: Self::new(bucket)?.up, ..self.clone() })
    }

    pub fn series(&self) -> impl Iterator<Item = Box<dyn Collector>> {
        let Self {
            up,
            hits,
            revalidated,
            stale,
            misses,
            fetches,
            errors,
            sent_bytes,
            received_bytes,
            saved_bytes,
        } = self.clone();
        let counters =
            [hits, revalidated, stale, misses, fetches, errors, sent_bytes, received_bytes, saved_bytes];
        counters.into_iter().map(|counter| Box::new(counter) as _).chain([Box::new(up) as _])
    }
}
