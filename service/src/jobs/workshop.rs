//! What every job works with.

use std::sync::Arc;

use quern_store::Store;
use tokio_util::sync::CancellationToken;

use super::metrics::JobMetrics;
use crate::{buckets::table::Buckets, pipeline::Pipeline, registry::Registry};

pub struct Workshop {
    pub store: Store,
    pub pipeline: Arc<Pipeline>,
    pub buckets: Arc<Buckets>,
    pub images: Arc<Registry>,
    pub metrics: JobMetrics,
    /// Cancelled when the daemon begins to stop.
    pub stopping: CancellationToken,
}
