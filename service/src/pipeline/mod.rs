//! The way of an object's bytes, in and out. It joins the engine, which cuts, packs and decodes them, to the
//! store, which keeps them, and knows nothing of buckets.

mod backlog;
pub mod digests;
pub mod download;
mod engine_gauges;
pub mod engine_metrics;
pub mod hash;
mod hot;
pub mod limits;
mod pieces;
mod sink;
pub mod trail;
mod transfer_metrics;
pub mod transit;
mod window;

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::{Stream, StreamExt, stream};
use prometheus::{IntCounter, Registry};
use quern_gpu::{Engine, Mode, UploadError};
use quern_proto::{ChunkId, ObjectId};
use quern_store::{Committed, NewHold, Store, Upload};
use tokio::sync::oneshot;

use self::{
    backlog::Backlog,
    digests::{Algorithm, Digests},
    download::Downloads,
    engine_gauges::EngineGauges,
    engine_metrics::{EngineMetrics, RetiredCards},
    limits::BodyLimits,
    sink::StoreSink,
    trail::Trail,
    transfer_metrics::TransferMetrics,
};
use crate::{config::EngineConfig, error::Result};

const FILTER_PAGE_IDS: usize = 16 << 10;

pub struct Pipeline {
    engine: Arc<Engine>,
    metrics: Arc<EngineMetrics>,
    pub(crate) digest_pools: digests::Pools,
    /// Of uploads.
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) store: Store,
    pub(crate) limits: BodyLimits,
    pub(crate) downloads: Arc<Downloads>,
    pub(crate) transfers: TransferMetrics,
}

/// A body whose chunks are all written. Nothing is durable or visible until it is committed.
pub struct Received {
    pub id: ObjectId,
    pub size: u64,
    upload: Upload,
}

impl Received {
    pub async fn commit(self, hold: NewHold) -> Result<Committed> {
        let (done, outcome) = oneshot::channel();
        self.upload.commit(self.id, self.size, hold, move |committed| drop(done.send(committed)));
        Ok(outcome.await.unwrap_or(Err(quern_store::Error::Closed))?)
    }
}

impl Pipeline {
    /// Blocks while the GPUs are opened and tested. Their filters fill in the background.
    pub fn start(
        config: &EngineConfig,
        limits: BodyLimits,
        [download_buffers, hot_cache]: [ByteSize; 2],
        store: Store,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let metrics = Arc::new(EngineMetrics::new(registry)?);
        let engine = Engine::start(&config.settings(), metrics.clone());
        let engine =
            Arc::new(engine.map_err(|cause| {
                anyhow::anyhow!("the engine cannot start in mode {}: {cause}", config.mode)
            })?);
        registry.register(Box::new(EngineGauges::new(Arc::clone(&engine))?))?;
        announce(&engine, config.mode);

        if !engine.cards().is_empty() {
            let (engine, store) = (Arc::clone(&engine), store.clone());
            thread::Builder::new().name("quern-filter".to_owned()).spawn(move || {
                match engine.fill_filter(stored_ids(&store)) {
                    Ok(()) | Err(quern_store::Error::Closed) => {}
                    Err(cause) => tracing::warn!(
                        "the GPU's filter stays off, since the stored ids cannot be read: {cause}"
                    ),
                }
            })?;
        }
        let transfers = TransferMetrics::new(registry)?;
        let downloads = Downloads::new(
            Arc::clone(&engine),
            download_buffers.as_u64(),
            hot_cache.as_u64(),
            transfers.clone(),
        );
        Ok(Self {
            engine,
            metrics,
            digest_pools: digests::Pools::new(),
            backlog: Arc::default(),
            store,
            limits,
            downloads,
            transfers,
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Counts the uploaded bytes that `path` has cut and hashed.
    pub fn bytes_on(&self, path: quern_gpu::Path) -> IntCounter {
        self.metrics.bytes_on(path)
    }

    pub(crate) fn retired_cards(&self) -> RetiredCards {
        self.metrics.retired_cards()
    }

    pub fn downloaded_bytes(&self) -> IntCounter {
        self.transfers.downloaded_bytes.clone()
    }

    /// Takes in a body, and computes its digests by `algorithms` on the way.
    pub(crate) async fn receive(
        &self,
        algorithms: &[Algorithm],
        declared_size: Option<u64>,
        body: impl Stream<Item = Result<Bytes>> + Send,
    ) -> Result<(Received, Digests)> {
        self.receive_with_trail(algorithms, declared_size, body, None).await
    }

    pub(crate) async fn receive_with_trail(
        &self,
        algorithms: &[Algorithm],
        declared_size: Option<u64>,
        body: impl Stream<Item = Result<Bytes>> + Send,
        trail: Option<Arc<Trail>>,
    ) -> Result<(Received, Digests)> {
        let (body, hashing) = digests::tap(&self.digest_pools, algorithms, body);
        let (received, digests) =
            tokio::join!(async move { self.write(declared_size, pin!(body), trail).await }, hashing);
        Ok((received?, digests?))
    }

    async fn write(
        &self,
        declared_size: Option<u64>,
        mut body: impl Stream<Item = Result<Bytes>> + Unpin,
        trail: Option<Arc<Trail>>,
    ) -> Result<Received> {
        let upload = self.store.upload()?;
        declared_size.inspect(|&size| upload.expect(size));
        let sink =
            Arc::new(StoreSink::new(upload.clone(), Arc::clone(&self.metrics), self.backlog.ticket(), trail));
        let awaits_body = AtomicBool::new(false);
        let body = stream::poll_fn(|cx| {
            let frame = body.poll_next_unpin(cx);
            awaits_body.store(frame.is_pending(), Relaxed);
            frame
        });
        let mut uploading = pin!(self.engine.upload(body, sink.clone()));
        let outcome = poll_fn(|cx| {
            let outcome = uploading.as_mut().poll(cx);
            // A slow client is no stall.
            sink.ticket.set_waiting(outcome.is_pending() && !awaits_body.swap(false, Relaxed));
            outcome
        });
        let outcome = outcome.await;
        if !matches!(outcome, Err(UploadError::Body(_))) {
            sink.ticket.finish();
        }
        match outcome {
            Ok((id, size)) => Ok(Received { id, size, upload }),
            Err(UploadError::Body(cause)) => Err(cause),
            Err(UploadError::Refused) => Err(sink.take_error().into()),
        }
    }
}

fn stored_ids(store: &Store) -> impl Iterator<Item = quern_store::Result<Vec<ChunkId>>> {
    let page_after = |id| store.chunk_ids(id, FILTER_PAGE_IDS);
    std::iter::successors(Some(page_after(None)), move |page| {
        Some(page_after(Some(*page.as_ref().ok()?.last()?)))
    })
}

fn announce(engine: &Engine, mode: Mode) {
    let threads = engine.cpu_threads();
    match engine.gpu_trouble() {
        Some(cause) => tracing::info!("no GPU, so running on {threads} CPU threads: {cause}"),
        None if mode == Mode::Cpu => tracing::info!("running on {threads} CPU threads, as configured"),
        None => {}
    }
    for (index, card) in engine.cards().iter().enumerate() {
        let (batch, memory) = (ByteSize(card.batch_bytes as u64), ByteSize(card.allocated_bytes as u64));
        tracing::info!(
            "GPU {index}, {}, passed its self-test: {} lanes of {batch} in {memory}, mode {mode}",
            card.name,
            card.lanes
        );
    }
}
