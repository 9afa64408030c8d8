//! Random uploads, deletes and reads, with a record of what the daemon has promised.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
};

use fastrand::Rng;
use quern_proto::{
    ObjectId,
    lens::samples,
    wire::{JobKind, ObjectItem, Page, Stored},
};
use reqwest::{Method, StatusCode};

use crate::harness::{Daemon, random_bytes};

const NAMES_PER_WRITER: usize = 6;
/// Few, so that uploads often deduplicate against chunks that a collection is about to remove.
const SHARED_BLOCKS: u64 = 24;
/// For each writer. They bound what a long run keeps.
const LASTING_NAMES: usize = 40;
const BLOCK_BYTES: usize = 300_000;

/// Shared by the writers of one round.
#[derive(Default)]
pub struct Round {
    /// From now on requests may fail.
    pub is_over: Cell<bool>,
    /// A sync that races a simulated power cut may succeed falsely, so an answer after it is no promise.
    pub distrusts_late_answers: bool,
    pub acknowledged: Cell<u64>,
}

/// One client with a bucket of its own, so that it knows what the bucket must hold.
pub struct Writer {
    bucket: String,
    rng: Rng,
    promised: BTreeMap<String, ObjectId>,
    /// The change that was under way when the round ended. It may or may not have happened.
    in_doubt: Option<(String, Option<ObjectId>)>,
}

impl Writer {
    pub fn new(number: u64) -> Self {
        let bucket = format!("/v1/buckets/writer-{number}");
        Self { bucket, rng: Rng::with_seed(number), promised: BTreeMap::new(), in_doubt: None }
    }

    pub async fn work(&mut self, daemon: &Daemon, round: &Round) {
        while !round.is_over.get() {
            let done = self.step(daemon, round).await;
            assert!(done.is_ok() || round.is_over.get(), "{}: {done:?}", self.bucket);
        }
    }

    async fn step(&mut self, daemon: &Daemon, round: &Round) -> Result<(), String> {
        // A few names are seldom touched again, so that some objects must outlive many rounds.
        let is_lasting = self.rng.u8(..25) == 0;
        let number = self.rng.usize(if is_lasting {
            NAMES_PER_WRITER..NAMES_PER_WRITER + LASTING_NAMES
        } else {
            0..NAMES_PER_WRITER
        });
        let path = format!("{}/names/{number}", self.bucket);
        let (request, outcome) = match (self.promised.get(&path), self.rng.u8(..6)) {
            (Some(&id), 0) => {
                let found = fetch(daemon, &path).await?;
                assert_eq!(found, Some(id), "{path}");
                return Ok(());
            }
            (Some(_), 1 | 2) => (daemon.request(Method::DELETE, &path), None),
            _ => {
                let bytes = self.object(if is_lasting { 1 } else { 20 });
                let id = ObjectId::of(&bytes);
                (daemon.request(Method::PUT, &path).body(bytes), Some(id))
            }
        };
        self.in_doubt = Some((path.clone(), outcome));
        let response = request.send().await.map_err(|cause| format!("{cause:?}"))?;
        let (status, body) =
            (response.status(), response.text().await.map_err(|cause| format!("{cause:?}"))?);
        if !status.is_success() {
            return Err(body);
        }
        if let Some(id) = outcome {
            assert_eq!(serde_json::from_str::<Stored>(&body).unwrap().id, id);
        }
        if !(round.is_over.get() && round.distrusts_late_answers) {
            self.in_doubt = None;
            self.record(path, outcome);
            round.acknowledged.update(|count| count + 1);
        }
        Ok(())
    }

    /// From nothing to several MiB: shared, edited, fresh and compressible blocks, archives, weights, and a tail of its own.
    fn object(&mut self, max_blocks: usize) -> Vec<u8> {
        let blocks = if self.rng.bool() { 0 } else { self.rng.usize(..=max_blocks) };
        let mut bytes = Vec::new();
        for _ in 0..blocks {
            let seed = if self.rng.bool() { self.rng.u64(..SHARED_BLOCKS) } else { self.rng.u64(..) };
            if seed % 4 == 1 {
                let version = self.rng.u64(..3);
                bytes.extend(match seed % 8 {
                    1 => samples::gzip(seed, version, BLOCK_BYTES),
                    _ => samples::weights(samples::Float::Bf16, seed, version, BLOCK_BYTES),
                });
                continue;
            }
            let repeats = if seed % 3 == 0 { 30 } else { 1 };
            let mut block = random_bytes(seed, BLOCK_BYTES / repeats).repeat(repeats);
            if self.rng.bool() {
                // No chunk stays the same, but a repack makes deltas of them.
                let edit = self.rng.u8(..3);
                block.iter_mut().step_by(6000).for_each(|byte| *byte = edit);
            }
            bytes.extend(block);
        }
        let tail_bytes = self.rng.usize(..20_000) * usize::from(self.rng.u8(..20) > 0);
        bytes.extend(random_bytes(self.rng.u64(..), tail_bytes));
        bytes
    }

    fn record(&mut self, path: String, outcome: Option<ObjectId>) {
        match outcome {
            Some(id) => self.promised.insert(path, id),
            None => self.promised.remove(&path),
        };
    }

    /// Checks that the bucket holds every promised object, whole, and nothing else. Returns how many.
    pub async fn audit(&mut self, daemon: &Daemon) -> usize {
        if let Some((path, outcome)) = self.in_doubt.take()
            && fetch(daemon, &path).await.unwrap() == outcome
        {
            self.record(path, outcome);
        }
        let reused = (0..NAMES_PER_WRITER).map(|number| format!("{}/names/{number}", self.bucket));
        for path in reused.chain(self.promised.keys().cloned()).collect::<BTreeSet<_>>() {
            assert_eq!(fetch(daemon, &path).await, Ok(self.promised.get(&path).copied()), "{path}");
        }
        let listing = daemon.get(&format!("{}/objects", self.bucket)).await;
        let listed = match listing.status() {
            StatusCode::NOT_FOUND => Vec::new(),
            _ => listing.json::<Page<ObjectItem>>().await.unwrap().items,
        };
        let listed: BTreeSet<_> = listed.iter().map(|item| item.id).collect();
        assert_eq!(listed, self.promised.values().copied().collect(), "{}", self.bucket);
        self.promised.len()
    }
}

/// Keeps the bucket `cache` overflowing with objects that share chunks with the writers'.
pub struct Feeder {
    maker: Writer,
    /// Since the last audit. An object's name is its id, so it needs no other record.
    sent: Vec<ObjectId>,
}

impl Feeder {
    pub fn new(seed: u64) -> Self {
        Self { maker: Writer::new(!seed), sent: Vec::new() }
    }

    fn path(id: ObjectId) -> String {
        format!("/v1/buckets/cache/names/{id}")
    }

    async fn feed(&mut self, daemon: &Daemon) -> Result<(), String> {
        let bytes = [self.maker.object(10), random_bytes(self.maker.rng.u64(..), 2 << 20)].concat();
        let id = ObjectId::of(&bytes);
        self.sent.push(id);
        let response = daemon.request(Method::PUT, &Self::path(id)).body(bytes).send().await;
        response.and_then(reqwest::Response::error_for_status).map(drop).map_err(|cause| format!("{cause:?}"))
    }

    /// Until the metric `evicted` has risen.
    pub async fn fill(&mut self, daemon: &Daemon, evicted: &str) {
        while daemon.metric(evicted).await == 0.0 {
            self.feed(daemon).await.unwrap();
        }
        self.sent.clear();
    }

    pub async fn work(&mut self, daemon: &Daemon, round: &Round) {
        while !round.is_over.get() {
            let fed = self.feed(daemon).await;
            assert!(fed.is_ok() || round.is_over.get(), "{fed:?}");
        }
    }

    /// Checks that what it has sent is whole or absent, and returns how much of it is there.
    pub async fn audit(&mut self, daemon: &Daemon) -> usize {
        let mut present = 0;
        for id in std::mem::take(&mut self.sent) {
            let found = fetch(daemon, &Self::path(id)).await.unwrap();
            assert!(found.is_none_or(|found| found == id));
            present += usize::from(found.is_some());
        }
        present
    }
}

/// The id of the bytes that `path` gives, or `None` for a 404.
pub async fn fetch(daemon: &Daemon, path: &str) -> Result<Option<ObjectId>, String> {
    let response = daemon.request(Method::GET, path).send().await.map_err(|cause| format!("{cause:?}"))?;
    let (status, body) = (response.status(), response.bytes().await.map_err(|cause| format!("{cause:?}"))?);
    match status {
        StatusCode::OK => Ok(Some(ObjectId::of(&body))),
        StatusCode::NOT_FOUND => Ok(None),
        _ => Err(String::from_utf8_lossy(&body).into_owned()),
    }
}

/// Runs the job again and again until the round is over. Returns how many runs finished.
pub async fn keep_running(job: JobKind, daemon: &Daemon, round: &Round) -> u64 {
    let client = quern_client::Client::builder(daemon.url()).build().unwrap();
    let mut finished = 0;
    loop {
        let run = async { client.wait_for(client.start_job(job).await?, |_| ()).await }.await;
        if round.is_over.get() {
            return finished;
        }
        assert_eq!(run.unwrap().error, None);
        finished += 1;
    }
}
