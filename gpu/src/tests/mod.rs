//! The real kernels and the real batching code, under the host shim, against the CPU path and the
//! plain definitions. With `QUERN_TEST_GPU=1` the same tests run on a real card instead.

mod downloads;
mod failures;
mod hangs;
mod kernels;
mod lenses;
mod repack;
mod uploads;
mod waits;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use quern_proto::{
    ChunkId, Codec, Hint, ObjectId, Sketch, cut,
    recode::{CpuRecoder, Order, Recoder, Whole},
};

use crate::{
    BatchReport, Body, Claims, Engine, Error, Mode, Observer, Path, Refused, Retirement, Settings,
    ShadowReport, Sink,
    card::{
        cuda,
        device::{Kernel, OpenDevice},
        handle::Card,
        shim::{self, Shim},
    },
};

pub fn opener() -> Arc<OpenDevice> {
    if std::env::var_os("QUERN_TEST_GPU").is_some() { Arc::new(cuda::open) } else { Shim::default().opener() }
}

/// A shim that computes wrongly.
fn tampered(after_launch: impl Fn(Kernel, [u64; 5]) + Send + Sync + 'static) -> Arc<OpenDevice> {
    Shim { after_launch: Arc::new(after_launch), ..Shim::default() }.opener()
}

fn card() -> Card {
    Card::open(0, &opener(), &settings(Mode::Gpu)).unwrap()
}

/// Long enough for the shim on a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

fn settings(mode: Mode) -> Settings {
    Settings {
        mode,
        staging_bytes: 64 << 20,
        gpu_memory_bytes: 128 << 20,
        lanes: 2,
        cpu_threads: 3,
        shadow_share: 0.0,
        gpu_timeout: PATIENCE,
        ..Settings::default()
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Literals and copies of earlier bytes, of lengths and distances around LZ4's edges.
fn compressible(seed: u64, size: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut bytes = noise(seed, 1);
    while bytes.len() < size {
        let [literals, copied] =
            [(); 2].map(|()| rng.choice([0, 3, 4, 14, 18, 35, 269, 273, 2000]).unwrap() + rng.usize(..3));
        bytes.extend(noise(rng.u64(..), literals));
        let distance = rng.choice([1, 2, 7, 500, 9000, 65535, 65536]).unwrap().min(bytes.len());
        (0..copied).for_each(|_| bytes.push(bytes[bytes.len() - distance]));
    }
    bytes.truncate(size);
    bytes
}

/// Bytes after which the cut rule cuts.
fn cut_window() -> Vec<u8> {
    cut::vector::bytes()[cut::vector::CUTS[0] - cut::WINDOW_BYTES..cut::vector::CUTS[0]].to_vec()
}

fn raw(chunk: &[u8]) -> Whole<'_> {
    Whole { id: ChunkId::of(chunk), size: chunk.len() as u32, codec: Codec::Raw, body: chunk }
}

/// The engine's verdicts on a sound chunk and a damaged one.
fn scrub_sound_and_damaged(engine: &Engine) -> Vec<bool> {
    let mut page = engine.download_buffer(20_000).unwrap();
    page.copy_from_slice(&noise(1, 20_000));
    let ids = Vec::from_iter(page.chunks(10_000).map(ChunkId::of));
    page[15_000] ^= 1;
    let bodies =
        page.chunks(10_000).map(|payload| Body { codec: Codec::Raw, size: 10_000, payload, base: &[] });
    engine.verify(&page, bodies.zip(ids))
}

#[derive(Default)]
struct Log {
    batches: Mutex<Vec<(Path, BatchReport)>>,
    shadows: Mutex<Vec<ShadowReport>>,
    retirements: Mutex<Vec<Retirement>>,
    timeouts: AtomicUsize,
}

impl Log {
    fn bytes(&self, on: Path) -> u64 {
        self.batches.lock().iter().filter(|(path, _)| *path == on).map(|(_, report)| report.bytes).sum()
    }
}

impl Observer for Log {
    fn batch(&self, path: Path, report: &BatchReport) {
        self.batches.lock().push((path, report.clone()));
    }

    fn shadow(&self, report: &ShadowReport) {
        self.shadows.lock().push(report.clone());
    }

    fn retired(&self, why: Retirement) {
        self.retirements.lock().push(why);
    }

    fn timed_out(&self) {
        self.timeouts.fetch_add(1, SeqCst);
    }
}

/// Chunks by id, as a store would keep them. One that is claimed and not yet written is empty.
#[derive(Default)]
struct Pool {
    chunks: Mutex<HashMap<ChunkId, Vec<u8>>>,
    hinted_new: AtomicUsize,
    hinted_same: AtomicUsize,
    wrong_hints: AtomicUsize,
}

struct Receiver {
    pool: Arc<Pool>,
    manifest: Mutex<Vec<(ChunkId, u32)>>,
}

struct Claimed {
    pool: Arc<Pool>,
    wanted: Vec<usize>,
    chunks: Vec<(ChunkId, u32)>,
}

impl Sink for Receiver {
    fn lookup(
        &self,
        chunks: &[(ChunkId, u32)],
        hint: &dyn Fn(usize) -> Hint,
    ) -> Result<Box<dyn Claims>, Refused> {
        self.manifest.lock().extend(chunks);
        let mut known = self.pool.chunks.lock();
        let mut wanted = Vec::new();
        for (index, (id, _)) in chunks.iter().enumerate() {
            let counter = match hint(index) {
                Hint::Unknown => None,
                Hint::SurelyNew if known.get(id).is_none_or(Vec::is_empty) => Some(&self.pool.hinted_new),
                Hint::SameAs(earlier) if earlier < index && chunks[earlier].0 == *id => {
                    Some(&self.pool.hinted_same)
                }
                _ => Some(&self.pool.wrong_hints),
            };
            counter.map(|counter| counter.fetch_add(1, SeqCst));
            known.entry(*id).or_insert_with(|| {
                wanted.push(index);
                Vec::new()
            });
        }
        Ok(Box::new(Claimed { pool: self.pool.clone(), wanted, chunks: chunks.to_vec() }))
    }
}

impl Claims for Claimed {
    fn wanted(&self) -> &[usize] {
        &self.wanted
    }

    fn write(self: Box<Self>, bodies: &[(Codec, &[u8])]) -> Result<(), Refused> {
        for (&index, (codec, body)) in self.wanted.iter().zip(bodies) {
            let (id, size) = self.chunks[index];
            let mut chunk = vec![0; size as usize];
            codec.decode(body, &[], &mut chunk).map_err(|_| Refused)?;
            self.pool.chunks.lock().insert(id, chunk);
        }
        Ok(())
    }
}

struct Bench {
    engine: Engine,
    log: Arc<Log>,
    pool: Arc<Pool>,
}

impl Bench {
    fn new(settings: &Settings) -> Self {
        Self::with(settings, &opener())
    }

    fn with(settings: &Settings, open: &Arc<OpenDevice>) -> Self {
        let log = Arc::new(Log::default());
        Self { engine: Engine::start_with(settings, log.clone(), open).unwrap(), log, pool: Arc::default() }
    }

    fn receiver(&self) -> Arc<Receiver> {
        Arc::new(Receiver { pool: self.pool.clone(), manifest: Mutex::default() })
    }

    /// Uploads the objects at once, each split at random, and holds all that comes out against the
    /// plain definitions.
    fn check(&self, seed: u64, objects: &[Vec<u8>]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let uploads = objects.iter().map(|object| {
            let mut rest = Bytes::copy_from_slice(object);
            let mut frames = Vec::new();
            while !rest.is_empty() {
                let most = rng.choice([1, 100, 70_000, 600_000, 6_000_000]).unwrap();
                frames.push(Ok::<_, Infallible>(rest.split_to(rng.usize(..=most).min(rest.len()))));
            }
            let receiver = self.receiver();
            async {
                (self.engine.upload(futures_util::stream::iter(frames), receiver.clone()).await, receiver)
            }
        });
        for (object, (result, receiver)) in
            objects.iter().zip(block_on(futures_util::future::join_all(uploads)))
        {
            assert_eq!(result, Ok((ObjectId::of(object), object.len() as u64)));
            self.assert_kept(object, &receiver);
        }
        assert_eq!(self.pool.wrong_hints.load(SeqCst), 0);
    }

    fn assert_kept(&self, object: &[u8], receiver: &Receiver) {
        let chunks =
            Vec::from_iter(cut::chunks(object).map(|chunk| (ChunkId::of(chunk), chunk.len() as u32)));
        assert_eq!(*receiver.manifest.lock(), chunks, "{} bytes", object.len());
        let kept = self.pool.chunks.lock();
        assert!(chunks.iter().map(|(id, _)| &kept[id][..]).eq(cut::chunks(object)), "{} bytes", object.len());
    }
}
