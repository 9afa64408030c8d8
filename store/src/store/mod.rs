//! The store's one handle. Each method only passes its call to the layer that does the work.

mod figures;
mod health;
mod parts;
mod threads;

use std::{
    collections::BTreeMap,
    fmt,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use quern_proto::{
    BucketName, ChunkId, ObjectId,
    wire::{ObjectItem, Stats, UsageItem, UsageScope},
};

pub use self::{figures::Figure, health::Health};
use self::{parts::Parts, threads::Threads};
use crate::{
    bodies::MAX_TRAYS,
    db::{self, Table, blocks, rows::Slot},
    ledger::{
        buckets, holds,
        notes::{self, NoteKey},
        pinned::{self, Pinned},
    },
    read::{Reader, chunks, lists},
    types::{Bucket, BucketPolicy, Error, Hold, HoldKey, HoldKind, NewHold, Options, Precondition, Result},
    upkeep::{
        backup::{self, BackedUp},
        check::{self, Checked, HoldCursor},
        collect::{self, Collected},
        evict,
        repack::{RepackCrew, RepackRound, Repacked},
        scrub::{self, BodyPage, ScrubPlan},
    },
    upload::{Scratch, Upload},
};

/// For logs, folders, and the files that compactions, repacks and backups have open.
const SPARE_DESCRIPTORS: u64 = 64;

/// A handle to an open store, cheap to clone. The store's own threads commit, ingest and evict.
#[derive(Clone)]
pub struct Store {
    pub(crate) parts: Arc<Parts>,
    threads: Arc<Threads>,
}

/// Its life and its state.
impl Store {
    /// Opens the store in `dir`, or creates one there.
    pub fn open(dir: &Path, options: Options) -> Result<Self> {
        let parts = Arc::new(Parts::open(dir, options)?);
        Ok(Self { threads: Arc::new(Threads::start(parts.clone())?), parts })
    }

    /// Finishes the queued commits, saves recency, flushes and stops the threads, as dropping the last
    /// clone does. The folder stays locked until the last `Store`, `Upload` and `Reader` have gone.
    pub fn close(&self) {
        self.threads.stop();
    }

    /// How many file descriptors a store may need at once, under the process's present limit.
    pub fn descriptors() -> u64 {
        2 * db::max_open_files() + MAX_TRAYS + SPARE_DESCRIPTORS
    }

    /// Whether uploads are taken: if not, [`Error::ReadOnly`], [`Error::Full`], [`Error::OutOfDescriptors`]
    /// or [`Error::Closed`]. No I/O.
    pub fn writable(&self) -> Result<()> {
        self.parts.room.check_writable()
    }

    /// No I/O.
    pub fn health(&self) -> Health {
        health::health(&self.parts)
    }

    pub fn stats(&self) -> Stats {
        figures::stats(&self.parts)
    }

    /// What may still be written before `max_disk` or the file system's reserve is met.
    pub fn available_bytes(&self) -> u64 {
        self.parts.room.headroom_bytes().try_into().unwrap_or(0)
    }

    /// RocksDB's figures and the store's own. Every call gives the same names, those of one name together.
    pub fn figures(&self) -> Vec<Figure> {
        figures::figures(&self.parts)
    }

    /// Rises with every hold that a client sets or releases, so it stands still on an idle node.
    pub fn commits(&self) -> u64 {
        self.parts.ledger.counters.replies.load(Relaxed)
    }
}

/// Buckets.
impl Store {
    /// By name. No I/O.
    pub fn buckets(&self) -> Vec<Bucket> {
        self.parts.ledger.books.buckets()
    }

    /// No I/O.
    pub fn bucket(&self, name: &BucketName) -> Option<Bucket> {
        let books = &self.parts.ledger.books;
        books.bucket_row(name).map(|row| books.describe(name, row))
    }

    /// Whether the bucket could ever take such a hold, to refuse an upload before its body is read.
    /// The commit checks again, and against what the bucket already holds. No I/O.
    pub fn admits(&self, bucket: &BucketName, kind: HoldKind, size: Option<u64>) -> Result<()> {
        let books = &self.parts.ledger.books;
        books.check_admission(bucket, books.bucket_row(bucket), kind, size)
    }

    /// A bucket also appears with its first hold. It is no error if it exists. Waits for a sync.
    pub fn create_bucket(&self, name: &BucketName) -> Result<Bucket> {
        let (name, may_write) = (name.clone(), self.writable());
        self.parts
            .ledger
            .call(move |txn| buckets::ensure(txn, &name, may_write).map(|row| txn.books.describe(&name, row)))
    }

    /// Deletes a bucket and its notes. With `force`, it first releases every hold, which takes long.
    pub fn delete_bucket(&self, name: &BucketName, force: bool) -> Result<()> {
        let mut resume = Vec::new();
        loop {
            self.parts.closing.check_open()?;
            if self.parts.ledger.transact(|txn| buckets::delete_some(txn, name, force, &mut resume))? {
                return Ok(());
            }
        }
    }

    /// Keeps every object that has a key with this prefix from eviction, or lets it go again. Says whether
    /// that changed anything. Waits for a sync.
    pub fn set_pinned(&self, bucket: &BucketName, prefix: &HoldKey, is_pinned: bool) -> Result<bool> {
        if is_pinned {
            self.writable().and_then(|()| self.make_room(0))?;
        }
        pinned::set(&self.parts.ledger, bucket, prefix, is_pinned)
    }

    /// The bucket's pinned prefixes, by kind and then in byte order.
    pub fn pinned(&self, bucket: &BucketName) -> Result<Vec<HoldKey>> {
        Pinned::load(&self.parts.db, bucket).map(|pinned| pinned.0)
    }

    /// The size of all that is pinned, once for each hold. It reads them all.
    pub fn pinned_bytes(&self) -> Result<u64> {
        evict::pinned_bytes(&self.parts.ledger)
    }

    /// Replaces what [`Options`] gave under these two names, or after an error changes nothing.
    pub fn configure_buckets(
        &self,
        buckets: BTreeMap<BucketName, BucketPolicy>,
        must_not_be_stores: &[BucketName],
    ) -> Result<()> {
        buckets::configure(&self.parts.ledger, buckets, must_not_be_stores)
    }
}

/// Writing.
impl Store {
    /// Begins an upload, or fails as [`Store::writable`] does. No I/O.
    pub fn upload(&self) -> Result<Upload> {
        self.writable().map(|()| self.parts.uploads.begin())
    }

    /// Holds an object that some bucket already holds, which is a copy without data. The caller checks
    /// the right to read it. Waits for a sync.
    pub fn hold(&self, id: ObjectId, hold: NewHold) -> Result<Hold> {
        hold.check(id)?;
        self.writable().and_then(|()| self.make_room(0))?;
        self.parts.ledger.call(move |txn| holds::set(txn, id, hold, None))
    }

    /// Returns the hold that went, if there was one. Works on a full disk. Waits for a sync.
    pub fn release(
        &self,
        bucket: &BucketName,
        key: &HoldKey,
        condition: Precondition,
    ) -> Result<Option<Hold>> {
        let (bucket, key) = (bucket.clone(), key.clone());
        self.parts.ledger.call(move |txn| holds::release(txn, &bucket, &key, &condition))
    }

    /// Releases those of a page of holds that are still as they were listed, and returns them. Waits for one
    /// sync. After an error, some may have gone.
    #[doc(hidden)]
    pub fn release_unchanged(
        &self,
        bucket: &BucketName,
        listed: Vec<(HoldKey, Hold)>,
    ) -> Result<Vec<(HoldKey, Hold)>> {
        let bucket = bucket.clone();
        self.parts.ledger.call(move |txn| holds::release_unchanged(txn, &bucket, listed))
    }

    /// A folder for files without names. They count towards `max_disk` only through a [`Scratch`].
    pub fn scratch_folder(&self) -> PathBuf {
        self.parts.db.folder.staging()
    }

    /// Room for one file in the scratch folder, none so far. No I/O.
    pub fn scratch(&self) -> Scratch {
        self.parts.uploads.scratch()
    }

    /// Waits until this much can be written without eating into the reserve, which may evict from caches.
    pub fn make_room(&self, bytes: u64) -> Result<()> {
        self.parts.room.promise(bytes).map(drop)
    }
}

/// Reading. Only opening an object counts as use of it in a cache.
impl Store {
    /// `None` unless the bucket holds the object, by any kind of hold.
    pub fn read_object(&self, bucket: &BucketName, id: ObjectId) -> Result<Option<Reader>> {
        self.parts.readers.open_member(bucket, id)
    }

    pub fn read_hold(&self, bucket: &BucketName, key: &HoldKey) -> Result<Option<(Hold, Reader)>> {
        self.parts.readers.open_hold(bucket, key)
    }

    pub fn find_hold(&self, bucket: &BucketName, key: &HoldKey) -> Result<Option<Hold>> {
        lists::find_hold(&self.parts.db, bucket, key)
    }

    /// `None` unless the bucket holds the object, by any kind of hold.
    pub fn find_object(&self, bucket: &BucketName, id: ObjectId) -> Result<Option<ObjectItem>> {
        lists::find_object(&self.parts.db, bucket, id)
    }

    /// Holds of one kind whose keys begin with `prefix`, in byte order, from the key `from` inclusive.
    pub fn list_holds(
        &self,
        bucket: &BucketName,
        kind: HoldKind,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<(HoldKey, Hold)>> {
        lists::holds(&self.parts.db, bucket, kind, prefix, from, limit)
    }

    /// What each scope holds, and what deleting it alone would free. It reads the rows of all objects and chunks.
    #[doc(hidden)]
    pub fn usage(&self, scopes: Vec<UsageScope>) -> Result<Vec<UsageItem>> {
        crate::upkeep::collect::forecast(&self.parts.db, &scopes)
    }

    /// The distinct objects that the bucket holds in any way, in id order.
    pub fn list_objects(
        &self,
        bucket: &BucketName,
        ids: RangeInclusive<ObjectId>,
        limit: usize,
    ) -> Result<Vec<ObjectItem>> {
        lists::objects(&self.parts.db, bucket, ids, limit)
    }

    /// What keeps an object in a bucket.
    pub fn holds_on(&self, bucket: &BucketName, id: ObjectId, limit: usize) -> Result<Vec<HoldKey>> {
        lists::holds_on(&self.parts.db, bucket, id, limit)
    }

    /// The next stored chunk ids in id order, and none at the end. Chunks stored meanwhile may be missed.
    pub fn chunk_ids(&self, after: Option<ChunkId>, limit: usize) -> Result<Vec<ChunkId>> {
        chunks::ids(&self.parts.db, after, limit)
    }

    /// Whichever buckets hold it. Nothing is pinned, so it may be gone the next moment.
    pub fn has_chunk(&self, id: ChunkId) -> bool {
        chunks::sound_slot(&self.parts.ledger, id).is_some()
    }

    /// The verified bytes, or `None` for whatever reason they cannot be had.
    pub fn read_chunk(&self, id: ChunkId) -> Option<Vec<u8>> {
        chunks::read(&self.parts.ledger, id)
    }
}

/// Small durable values.
impl Store {
    pub fn note(&self, bucket: &BucketName, topic: &str, key: &[u8]) -> Result<Option<Vec<u8>>> {
        notes::get(&self.parts.db, &NoteKey { bucket, topic, key })
    }

    /// Replaces a note if it is `expected`, and fails with [`Error::Precondition`] otherwise. `None` is
    /// no note. A key is at most 4 KiB and a value 64 KiB. A note creates its bucket. Waits for a sync.
    pub fn swap_note(
        &self,
        bucket: &BucketName,
        topic: &str,
        key: &[u8],
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<()> {
        if new.is_some() {
            self.writable().and_then(|()| self.make_room(0))?;
        }
        notes::swap(&self.parts.ledger, &NoteKey { bucket, topic, key }, expected, new)
    }

    /// Keys and values in byte order, from the key `from` inclusive.
    pub fn list_notes(
        &self,
        bucket: &BucketName,
        topic: &str,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        notes::list(&self.parts.db, &NoteKey { bucket, topic, key: prefix }, from, limit)
    }

    /// What a job last saved, such as the point from which a scrub resumes.
    pub fn job_state(&self, job: &str) -> Result<Option<Vec<u8>>> {
        notes::job_state(&self.parts.db, job)
    }

    /// Saves up to 64 KiB in the job's own encoding. Waits for a sync.
    pub fn set_job_state(&self, job: &str, state: Option<&[u8]>) -> Result<()> {
        notes::set_job_state(&self.parts.ledger, job, state)
    }
}

/// Upkeep, all of it beside uploads and reads.
impl Store {
    /// Brings the caches under `max_size` and the folder under `max_disk` now, as also happens by itself.
    /// Returns the number of objects evicted.
    pub fn evict(&self) -> Result<u64> {
        self.parts.janitor.catch_up()
    }

    /// Frees what nothing holds or pins, and returns its disk space. Concurrent calls share the work.
    /// `progress` is called now and then with the report so far.
    pub fn collect(&self, progress: &dyn Fn(&Collected)) -> Result<Collected> {
        let collected = collect::collect(&self.parts.collector, &self.parts.inboxes, progress)?;
        self.parts.collections.fetch_add(1, Relaxed);
        Ok(collected)
    }

    /// Repacks chunks that no repack has seen, and makes the result durable. Rounds take turns.
    pub fn repack_round(&self, crew: &RepackCrew) -> Result<RepackRound> {
        self.parts.repacker.round(crew)
    }

    /// Gives back the disk space of the bodies that rounds have replaced.
    pub fn reclaim_repacked(&self, repacked: &Repacked) -> Result<()> {
        let Parts { db, collector, inboxes, room, .. } = &*self.parts;
        collect::give_back_files(collector, inboxes)?;
        // Each chunk that was seen has left an outdated row behind.
        if repacked.chunks_seen > self.stats().chunks / 8 && room.can_flush() {
            db.compact(Table::Slots)?;
        }
        room.usage.measure()
    }

    /// Plans a page of at most about `max_bytes` of decoded chunks. A scrub starts from `Slot::default()`, and
    /// ends at `None`.
    pub fn scrub_plan(&self, from: Slot, max_bytes: usize) -> Result<Option<ScrubPlan>> {
        self.parts.closing.check_open().and_then(|()| scrub::plan(&self.parts.db, from, max_bytes))
    }

    /// Reads a planned page into `buffer`, and what does not fit beside it. Several threads may read pages at once.
    /// A body that cannot be read is counted, and is no error. One that has been collected since the plan is left out.
    pub fn scrub_read<'a>(&self, plan: &ScrubPlan, buffer: &'a mut [u8]) -> Result<BodyPage<'a>> {
        scrub::read(&self.parts.db, plan, buffer)
    }

    /// Marks as damaged the unreadable chunks and those at the indices `wrong` of [`BodyPage::bodies`],
    /// and clears the marks of the others. Writes only if that changes anything.
    pub fn scrub_report(&self, page: &BodyPage, wrong: &[usize]) -> Result<()> {
        scrub::report(&self.parts.ledger, page, wrong)
    }

    /// Checks every block of every table, and fails with [`Error::DamagedTable`] at a bad one.
    /// It ends with [`Error::Closed`] once `goes_on` is false.
    pub fn check_tables(&self, goes_on: &dyn Fn() -> bool) -> Result<()> {
        let go_on = || if goes_on() { self.parts.closing.check_open() } else { Err(Error::Closed) };
        blocks::check_tables(&self.parts.db, go_on)
    }

    /// Checks the manifests of up to `limit` objects against their slots, and against the marks that
    /// reads and [`Store::scrub_report`] have left.
    pub fn check_objects(&self, after: Option<ObjectId>, limit: usize) -> Result<Checked<ObjectId>> {
        self.parts.closing.check_open().and_then(|()| check::objects(&self.parts.readers, after, limit))
    }

    /// Checks that up to `limit` holds lead to their objects.
    pub fn check_holds(&self, after: Option<HoldCursor>, limit: usize) -> Result<Checked<HoldCursor>> {
        self.parts.closing.check_open().and_then(|()| check::holds(&self.parts.ledger, after, limit))
    }

    /// Writes a consistent copy, which [`Store::open`] takes as a data folder, to an absent or empty
    /// folder on any file system. It has every write that was acknowledged before the call.
    pub fn backup(&self, dir: &Path) -> Result<BackedUp> {
        backup::back_up(&self.parts.ledger, &self.parts.closing, dir, backup::Mode::Fresh, &|_| {})
    }

    /// The same, but `dir` may hold an earlier backup of this store. Only new files are copied, and they are
    /// checked. Until the end, and after an error or a crash, `dir` opens as it did before. `progress` is told
    /// the bytes copied so far.
    pub fn update_backup(&self, dir: &Path, progress: &dyn Fn(u64)) -> Result<BackedUp> {
        let Parts { db, room, trays, inboxes, ledger, closing, .. } = &*self.parts;
        // Every update would copy the trays and the logs again, so what they hold moves to lasting files.
        if self.writable().is_ok()
            && room.can_flush()
            && let Err(cause) = trays.empty().and(inboxes.empty()).and_then(|()| db.flush())
        {
            tracing::debug!(%cause, "the store was not flushed before a backup");
        }
        backup::back_up(ledger, closing, dir, backup::Mode::Update, progress)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.parts.db.folder.path()).finish()
    }
}
