//! The engine's handle and its start-up.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::Stream;
use quern_proto::{ChunkId, ObjectId, recode::Recoder};

use super::{
    digest::Digester,
    download::{Decoding, Downloads},
    measure::Measured,
    repack,
    upload::Upload,
};
use crate::{
    card::{
        cuda,
        device::OpenDevice,
        handle::Card,
        telemetry::{self, CardStatus, Telemetry},
    },
    cpu::pool::CrewPool,
    memory::{download::DownloadBuffer, staging::Staging},
    schedule::{audit, fleet::Fleet, scheduler::Scheduler},
    types::{
        error::{Error, UploadError},
        report::{Observer, Path},
        settings::{Mode, Settings},
    },
    work::{body::Body, sink::Sink},
};

/// Cuts, hashes and packs uploads. Dropping it stops its threads.
pub struct Engine {
    pub(crate) scheduler: Scheduler,
    staging: Arc<Staging>,
    downloads: Downloads,
    digester: Digester,
    crews: Arc<CrewPool>,
    observer: Arc<dyn Observer>,
    /// `None` without cards.
    telemetry: Option<Telemetry>,
    gpu_trouble: Option<Error>,
}

/// Opens and tests every listed card. Staging is what they leave of it.
fn open_cards(settings: &Settings, open: &Arc<OpenDevice>) -> Result<(Vec<Card>, Arc<Staging>), Error> {
    let open_and_test =
        |index| Card::open(index, open, settings).and_then(|card| audit::self_test(&card).map(|()| card));
    let cards = (0..settings.gpus.len()).map(open_and_test).collect::<Result<Vec<_>, _>>()?;
    let first = cards.first().ok_or_else(|| Error::Unsupported("engine.gpus lists no card".to_owned()))?;
    let card_bytes = cards.iter().map(|card| card.layout.host_bytes()).sum();
    let staging =
        Staging::new((settings.staging_bytes as usize).saturating_sub(card_bytes), Some(&first.driver))?;
    Ok((cards, staging))
}

pub(super) fn opener() -> Arc<OpenDevice> {
    #[cfg(feature = "shim")]
    if let Some(shim) = crate::card::shim::Shim::from_environment() {
        return shim.opener();
    }
    Arc::new(cuda::open)
}

impl Engine {
    /// Opens the GPUs and tests them against the CPU. Only [`Mode::Gpu`] fails for want of one.
    pub fn start(settings: &Settings, observer: Arc<dyn Observer>) -> Result<Self, Error> {
        Self::start_with(settings, observer, &opener())
    }

    pub(crate) fn start_with(
        settings: &Settings,
        observer: Arc<dyn Observer>,
        open: &Arc<OpenDevice>,
    ) -> Result<Self, Error> {
        let opened = (settings.mode != Mode::Cpu).then(|| open_cards(settings, open));
        let (cards, staging, gpu_trouble) = match opened {
            Some(Ok((cards, staging))) => (cards, staging, None),
            Some(Err(cause)) if settings.mode == Mode::Gpu => return Err(cause),
            _ => (
                Vec::new(),
                Staging::new(settings.staging_bytes as usize, None)?,
                opened.and_then(Result::err),
            ),
        };
        let telemetry = (!cards.is_empty()).then(|| Telemetry::new(settings.gpu_timeout)).transpose()?;
        let crews = Arc::new(CrewPool::new(settings.cpu_threads)?);
        let scheduler = Scheduler::start(settings, cards, crews.clone(), observer.clone())?;
        let fleet = &scheduler.dispatcher.fleet;
        let downloads = Downloads::new(settings.mode, fleet.clone(), crews.threads(), observer.clone());
        let digester = Digester {
            mode: settings.mode,
            fleet: fleet.clone(),
            crews: crews.clone(),
            observer: observer.clone(),
        };
        Ok(Self { scheduler, staging, downloads, digester, crews, observer, telemetry, gpu_trouble })
    }

    pub(crate) fn fleet(&self) -> &Fleet {
        &self.scheduler.dispatcher.fleet
    }

    /// Passes a body's chunks to `sink`, and returns the object's id and size once all are written.
    /// It needs a Tokio runtime with timers, and never blocks that runtime's threads.
    pub async fn upload<E>(
        &self,
        body: impl Stream<Item = Result<Bytes, E>> + Unpin,
        sink: Arc<dyn Sink>,
    ) -> Result<(ObjectId, u64), UploadError<E>> {
        Upload::new(&self.staging, &self.scheduler.dispatcher, body, sink).run().await
    }

    /// It blocks while a card pins the memory, and so does dropping the buffer.
    pub fn download_buffer(&self, bytes: usize) -> Result<DownloadBuffer, Error> {
        self.downloads.buffer(bytes)
    }

    /// Chooses a path for a piece of `bytes`, while all downloads together have `ahead_bytes` in their buffers.
    pub fn decoding(&self, bytes: usize, ahead_bytes: usize) -> Decoding<'_> {
        self.downloads.decoding(bytes, ahead_bytes)
    }

    /// The id of what each body decodes to, or `None` where it does not. It blocks, and does best with
    /// several MiB from each of several threads. A GPU takes only payloads that lie in `page`, and only if
    /// that lies in a [`DownloadBuffer`]. Its ids are taken on trust: to look for damage, use [`Self::verify`].
    pub fn digest(&self, page: &[u8], bodies: &[Body]) -> Vec<Option<ChunkId>> {
        let unknown = Vec::from_iter(bodies.iter().map(|&body| (body, None)));
        self.digester.digest(self.downloads.lend(page), &unknown)
    }

    /// Whether each body decodes to the id beside it. It works as [`Self::digest`] does, but only the CPU can
    /// find a body damaged, and a GPU that it contradicts is retired.
    pub fn verify<'a>(&self, page: &[u8], chunks: impl Iterator<Item = (Body<'a>, ChunkId)>) -> Vec<bool> {
        let expected = Vec::from_iter(chunks.map(|(body, id)| (body, Some(id))));
        let found = self.digester.digest(self.downloads.lend(page), &expected);
        expected.iter().zip(found).map(|(&(_, expected), found)| found == expected).collect()
    }

    /// How many threads keep the recoders busy, and the most bytes of chunks that one page should have.
    pub fn repack_pace(&self) -> (usize, usize) {
        repack::pace(self.fleet(), self.cpu_threads())
    }

    /// A recoder for one page. It waits for a lane and holds it, so its owner may read the disk meanwhile, but
    /// must not wait for room or a job.
    pub fn recoder(&self) -> Box<dyn Recoder + '_> {
        repack::recoder(self.fleet(), &*self.observer)
    }

    /// Teaches the GPUs' filters the ids that were stored before the engine started. It blocks while
    /// they learn, and uploads go on. The filters are believed only if every page came.
    pub fn fill_filter<E>(&self, pages: impl Iterator<Item = Result<Vec<ChunkId>, E>>) -> Result<(), E> {
        self.fleet().fill_filter(pages)
    }

    /// Copies as much of `data` as fits into staging.
    pub async fn stage_for_measuring(&self, data: &[u8]) -> Measured {
        Measured::stage(&self.staging, self.scheduler.dispatcher.clone(), data).await
    }

    /// Whether uploads of some size are passing through.
    pub fn is_busy(&self) -> bool {
        self.staging.used_bytes() > 0
    }

    /// Why [`Mode::Auto`] started without a GPU.
    pub fn gpu_trouble(&self) -> Option<&Error> {
        self.gpu_trouble.as_ref()
    }

    /// The cards that were opened, with fresh readings. It blocks while it asks the driver.
    pub fn cards(&self) -> Vec<CardStatus> {
        self.telemetry
            .as_ref()
            .map_or_else(Vec::new, |it| it.statuses(&self.fleet().cards, telemetry::read_nvml))
    }

    pub fn cpu_threads(&self) -> usize {
        self.crews.threads()
    }

    /// Staging that uploads hold, and all that they may.
    pub fn staging_bytes(&self) -> (usize, usize) {
        (self.staging.used_bytes(), self.staging.total_bytes())
    }

    /// What the router expects a full segment to cost on a path, in seconds, once it has seen one.
    pub fn expected_cost_seconds(&self, path: Path) -> Option<f64> {
        self.scheduler.dispatcher.router.full_segment_cost(path)
    }
}
