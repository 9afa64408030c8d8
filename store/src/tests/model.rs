//! Random operations agree with a map in memory.
//!
//! Each client has a bucket of its own, so it knows what must be there, and all draw on the same few
//! chunks. They run beside a collector, a repack and a scrub, and between rounds the store is restarted
//! or crashed.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use fastrand::Rng;
use quern_proto::{lens::samples, wire::BucketMode};

use super::*;
use crate::{
    BucketPolicy, Error, Reader,
    db::rows::Totals,
    ledger::verdicts::{self, Verdict},
};

const CLIENTS: u64 = 3;
const STEPS_PER_ROUND: usize = 60;
const SHARED_CHUNKS: u64 = 60;
const CACHE_BYTES: u64 = 1 << 20;

struct Client {
    bucket: BucketName,
    rng: Rng,
    held: BTreeMap<String, Chunks>,
    /// Each with what it has sent.
    uploads: Vec<(Upload, Chunks)>,
    readers: Vec<(Reader, Vec<u8>)>,
}

impl Client {
    /// The first one's bucket is a cache, so whatever it holds may vanish.
    fn new(seed: u64, number: u64) -> Self {
        let (bucket, rng) = (bucket(&format!("client-{number}")), Rng::with_seed(seed * CLIENTS + number));
        Self { bucket, rng, held: BTreeMap::new(), uploads: Vec::new(), readers: Vec::new() }
    }

    fn is_cache(&self) -> bool {
        self.bucket.as_str() == "client-0"
    }

    fn chunks(&mut self) -> Chunks {
        let most = self.rng.choice([1, 3, 30]).unwrap();
        let count = self.rng.usize(..=most);
        let seeds = (0..count)
            .map(|_| if self.rng.u8(..4) > 0 { self.rng.u64(..SHARED_CHUNKS) } else { self.rng.u64(..) });
        let make = |seed| match seed % 7 {
            4 => samples::gzip(seed % 2, seed, 40_000),
            5 => samples::weights(samples::Float::Bf16, seed % 2, seed, 30_000),
            6 => [&variant(seed % 5, seed)[..20_000], &variant(seed % 3, 0)[..20_000]].concat(),
            0 => chunk(seed, 1 + seed as usize % 300),
            1 => chunk(seed, 100).repeat(200),
            2 => variant(seed % 5, seed),
            _ => chunk(seed, 70_000),
        };
        seeds.map(make).collect()
    }

    /// An operation that fails must change nothing.
    fn step(&mut self, store: &Store) -> Result<()> {
        let name = self.rng.u8(..8).to_string();
        let hold = NewHold::new(self.bucket.clone(), key(&name));
        match self.rng.u8(..17) {
            0..=3 => {
                let chunks = self.chunks();
                put(store, hold, &chunks)?;
                self.held.insert(name, chunks);
            }
            4..=6 => {
                let resumed = self.rng.bool().then(|| self.uploads.pop()).flatten();
                let (upload, mut sent) =
                    resumed.map_or_else(|| store.upload().map(|it| (it, Vec::new())), Ok)?;
                let (first, second) = (self.chunks(), self.chunks());
                let (earlier, later) = (look_up(&upload, &first)?, look_up(&upload, &second)?);
                write(later, &second).and(write(earlier, &first))?;
                sent.extend(first.into_iter().chain(second));
                if self.rng.u8(..4) == 0 {
                    upload.rest();
                }
                self.uploads.insert(self.rng.usize(..=self.uploads.len()), (upload, sent));
            }
            7 => {
                let Some((upload, sent)) = self.uploads.pop() else { return Ok(()) };
                commit(upload, &sent, hold)?;
                self.held.insert(name, sent);
            }
            8 => drop(self.uploads.pop()),
            9..=11 => {
                let released = store.release(&self.bucket, &key(&name), Precondition::Any)?;
                let expected = self.held.remove(&name).map(|chunks| ObjectId::of(&chunks.concat()));
                assert!(
                    released.as_ref().map(|hold| hold.object) == expected
                        || self.is_cache() && released.is_none()
                );
            }
            12 if !self.is_cache() => {
                let Some(chunks) = self.rng.choice(self.held.values()).cloned() else { return Ok(()) };
                let copy = NewHold { condition: Precondition::Absent, ..hold };
                match store.hold(ObjectId::of(&chunks.concat()), copy) {
                    Err(Error::Precondition) => assert!(self.held.contains_key(&name)),
                    copied => copied.map(|_| assert!(self.held.insert(name, chunks).is_none()))?,
                }
            }
            13 => match store.read_hold(&self.bucket, &key(&name)).unwrap() {
                Some((_, reader)) => self.readers.push((reader, self.held[&name].concat())),
                None => assert!(self.is_cache() || !self.held.contains_key(&name)),
            },
            // A false alarm, which makes the next upload of each chunk heal it.
            14 => {
                let rows = slot_rows(store).into_iter().filter(|_| self.rng.u8(..8) == 0);
                let verdicts =
                    rows.map(|(slot, row)| Verdict { slot, position: row.position, is_damaged: true });
                verdicts::record(&store.parts.ledger, verdicts)?;
            }
            _ => {
                let Some((reader, bytes)) = self.readers.pop() else { return Ok(()) };
                let start = self.rng.usize(..=bytes.len());
                let mut range = vec![0; self.rng.usize(..=bytes.len() - start)];
                reader.read_at(start as u64, &mut range).unwrap();
                assert!(bytes[start..].starts_with(&range));
            }
        }
        Ok(())
    }

    fn work(&mut self, store: &Store, with_faults: bool) {
        for _ in 0..STEPS_PER_ROUND {
            if with_faults && self.rng.u8(..25) == 0 {
                let fault = if self.rng.u8(..8) == 0 { Error::Io("injected".into()) } else { Error::Full };
                *store.parts.db.injected_failure.lock() = Some(fault);
            }
            check_outcome(self.step(store), with_faults);
        }
        self.uploads.clear();
        self.readers.clear();
    }

    fn audit(&mut self, store: &Store) {
        let listed = store.list_holds(&self.bucket, HoldKind::Name, b"", b"", usize::MAX).unwrap();
        let listed = Vec::from_iter(listed.into_iter().map(|(key, _)| String::from_utf8(key.key).unwrap()));
        if self.is_cache() {
            self.held.retain(|name, _| listed.contains(name));
        }
        assert_eq!(listed, Vec::from_iter(self.held.keys().cloned()));
        for (name, chunks) in &self.held {
            assert!(read(store, &self.bucket, &key(name)).unwrap() == Some(chunks.concat()));
        }
        let objects = BTreeSet::from_iter(self.held.values());
        let expected = (objects.len() as u64, objects.into_iter().map(size).sum(), self.held.len() as u64);
        assert_eq!(
            store.bucket(&self.bucket).map_or((0, 0, 0), |it| (it.objects, it.size, it.holds)),
            expected
        );
        assert!(!self.is_cache() || expected.1 <= CACHE_BYTES);
    }
}

fn size<'a>(chunks: impl IntoIterator<Item = &'a Vec<u8>>) -> u64 {
    chunks.into_iter().map(|chunk| chunk.len() as u64).sum()
}

fn check_outcome(outcome: Result<()>, with_faults: bool) {
    match outcome {
        Ok(()) | Err(Error::BucketFull { .. }) => {}
        Err(Error::Full | Error::ReadOnly(_) | Error::Interrupted) if with_faults => {}
        Err(error) => panic!("{error}"),
    }
}

fn open_with_cache(folder: &Path) -> Store {
    let policy = BucketPolicy { mode: Some(BucketMode::Cache), max_size: Some(CACHE_BYTES) };
    // These sizes make for small files, and for an inbox that is rotated often.
    let options =
        Options { buckets: [(bucket("client-0"), policy)].into(), max_disk: Some(64 << 20), ..options() };
    Store::open(folder, Options { cache_bytes: 0, ..options }).unwrap()
}

/// Whatever moves meanwhile, every body can be read.
fn read_all_bodies(store: &Store) -> Result<()> {
    if let Some(plan) = store.scrub_plan(Slot::default(), usize::MAX)? {
        assert_eq!(store.scrub_read(&plan, &mut [])?.unreadable(), 0);
    }
    Ok(())
}

fn run_round(store: &Store, clients: &mut [Client], with_faults: bool) {
    let is_over = &AtomicBool::new(false);
    let chores: [fn(&Store) -> Result<()>; 3] = [
        |store| store.collect(&|_| thread::yield_now()).map(drop),
        |store| repack(store).map(drop),
        read_all_bodies,
    ];
    thread::scope(|scope| {
        for chore in chores {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    check_outcome(chore(store), with_faults);
                    thread::sleep(std::time::Duration::from_millis(5));
                }
            });
        }
        let working =
            Vec::from_iter(clients.iter_mut().map(|it| scope.spawn(|| it.work(store, with_faults))));
        let outcomes = Vec::from_iter(working.into_iter().map(|client| client.join()));
        is_over.store(true, Relaxed);
        assert!(outcomes.iter().all(|outcome| outcome.is_ok()));
    });
}

/// After a collection the store has exactly what the clients hold, and the bases of that.
fn audit(store: &Store, clients: &mut [Client]) {
    store.evict().unwrap();
    clients.iter_mut().for_each(|client| client.audit(store));
    collect(store);
    let held = || clients.iter().flat_map(|client| client.held.values());
    let stats = store.stats();
    assert_eq!(stats.objects, BTreeSet::from_iter(held()).len() as u64);
    assert_eq!(stats.logical_bytes, size(held().flatten()));

    let (rows, ids) =
        (slot_rows(store), BTreeSet::from_iter(held().flatten().map(|chunk| ChunkId::of(chunk))));
    let bases = BTreeSet::from_iter(rows.values().flat_map(|row| row.bases.to_vec()));
    assert!(rows.iter().all(|(slot, row)| ids.contains(&row.id) || bases.contains(slot)));
    assert!(bases.iter().all(|base| rows[base].is_base && rows[base].is_whole()));
    let mut totals =
        Totals { objects: stats.objects, logical_bytes: stats.logical_bytes, ..Totals::default() };
    rows.values().for_each(|row| totals.add_chunk(row));
    assert_eq!(totals, store.parts.ledger.books.totals());
    assert_eq!(scrub(store), []);
}

#[test]
fn random_operations_with_restarts_crashes_and_failed_writes_agree_with_the_model() {
    let (seeds, rounds) = scaled((1, 6), (20, 12));
    let mut deltas = 0;
    for seed in 0..seeds {
        let mut folder = TempDir::new().unwrap();
        let mut clients = Vec::from_iter((0..CLIENTS).map(|number| Client::new(seed, number)));
        let mut store = open_with_cache(folder.path());
        for round in 0..rounds {
            run_round(&store, &mut clients, round % 3 != 0);
            let image = (round % 2 == 1).then(|| crash_image(&store));
            drop(store);
            folder = image.unwrap_or(folder);
            store = open_with_cache(folder.path());
            audit(&store, &mut clients);
            deltas += store.stats().delta_chunks;
        }
    }
    assert!(deltas > 0, "no repack made a delta");
    println!(
        "model: {} operations, {} restarts, {deltas} deltas read after them",
        seeds * rounds * CLIENTS * STEPS_PER_ROUND as u64,
        seeds * rounds
    );
}
