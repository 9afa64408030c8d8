//! The collector's steps. Each has the census to itself, and waits for nothing but the disk and the ledger.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use roaring::RoaringTreemap;

use super::{
    census::Census,
    files::{ALL, Share},
    rewrite::Rewrite,
    sweep,
};
use crate::{
    bodies::{Shelves, Trays},
    db::rows::{FileNumber, Slot, Totals},
    ledger::{Ledger, ROWS_PER_WRITE},
    pins::{Pinned, Pins},
    space::Room,
    types::{Error, Result, sync::Closing},
};

const MAX_FILES_PER_STEP: usize = 256;
const MAX_BODIES_PER_STEP: u64 = 1 << 14;
/// Looking at eight times as many sketches as have gone stale keeps those to about an eighth.
const SKETCHES_SEEN_PER_STALE: u64 = 8;

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Collected {
    pub chunks_live: u64,
    pub chunks_freed: u64,
    pub files_dropped: u64,
    /// Live bodies copied out of files that were mostly garbage, or small.
    pub bytes_moved: u64,
    /// Live chunks that could not be moved. They are marked damaged, and their files are kept.
    pub chunks_unreadable: u64,
    pub disk_bytes_before: u64,
    pub disk_bytes_after: u64,
}

pub struct Collector {
    pub ledger: Arc<Ledger>,
    pub room: Arc<Room>,
    pub shelves: Arc<Shelves>,
    pub trays: Arc<Trays>,
    pub closing: Closing,
    pins: Arc<Pins>,
    state: Mutex<State>,
    /// The garbage as it was last weighed, and its weight.
    weighed: Mutex<(RoaringTreemap, Totals)>,
}

#[derive(Default)]
struct State {
    census: Option<Census>,
    /// Where the walk over the sketches goes on.
    next_sketch: Vec<u8>,
}

impl Collector {
    pub fn new(
        ledger: Arc<Ledger>,
        room: Arc<Room>,
        shelves: Arc<Shelves>,
        trays: Arc<Trays>,
        pins: Arc<Pins>,
        closing: Closing,
    ) -> Arc<Self> {
        Arc::new(Self {
            ledger,
            room,
            shelves,
            trays,
            closing,
            pins,
            state: Mutex::default(),
            weighed: Mutex::default(),
        })
    }

    fn step<T>(&self, step: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let outcome = self.closing.check_open().and_then(|()| step(&mut state));
        MutexGuard::unlock_fair(state);
        outcome.map_err(Error::in_table)
    }

    /// The census, up to date. The first call takes it, which reads the tables through.
    fn updated<'a>(&self, kept: &'a mut Option<Census>) -> Result<&'a mut Census> {
        let Self { ledger, pins, shelves, .. } = self;
        let update = |mut census: Census| census.update(ledger, pins, shelves).map(|()| census);
        let meanwhile = || {
            self.room.admit();
            self.closing.check_open()
        };
        let census = match kept.take().map(update) {
            None | Some(Err(Error::Interrupted)) => {
                Census::take(ledger, pins, shelves, &meanwhile).and_then(update)
            }
            Some(updated) => updated,
        };
        census.map(|census| kept.insert(census)).inspect_err(|_| ledger.journal.stop())
    }

    pub(super) fn ask<T>(&self, question: impl FnOnce(&Census) -> T) -> Result<T> {
        self.step(|state| self.updated(&mut state.census).map(|census| question(census)))
    }

    /// The bytes in files that no slot points to.
    pub fn waste_bytes(&self) -> Result<u64> {
        self.ask(|census| census.files.waste_bytes())
    }

    /// Runs `change` between steps, and counts anew afterwards if it says so.
    pub fn recount_if(&self, change: impl FnOnce() -> Result<bool>) -> Result<()> {
        let mut state = self.state.lock();
        let outcome = change();
        if outcome != Ok(false) {
            state.census = None;
        }
        outcome.map(drop)
    }

    /// The slots and manifests that nothing uses or pins.
    fn garbage_in(&self, census: &Census) -> Pinned {
        let mut garbage = census.loose.clone();
        self.pins.spare(&mut garbage);
        garbage
    }

    pub(super) fn garbage(&self) -> Result<RoaringTreemap> {
        self.ask(|census| self.garbage_in(census).slots)
    }

    /// Deletes some rows of garbage, with slots from `among` alone if that is given. False if there was none.
    pub fn sweep(&self, among: Option<RoaringTreemap>, report: &mut Collected) -> Result<bool> {
        self.step(|State { census, next_sketch }| {
            let first = |all: &RoaringTreemap| RoaringTreemap::from_iter(all.iter().take(ROWS_PER_WRITE));
            let known = self.updated(census)?;
            let mut doomed = match among {
                Some(slots) => Pinned { slots, manifests: known.loose.manifests.clone() },
                None => self.garbage_in(known),
            };
            doomed = Pinned { slots: first(&doomed.slots), manifests: first(&doomed.manifests) };
            if doomed.slots.is_empty() && doomed.manifests.is_empty() {
                return Ok(false);
            }
            let _condemned = self.pins.condemn(&mut doomed);
            // A pin is dropped only after its rows are in the journal, so this sees whatever `condemn` missed.
            let census = self.updated(census)?;
            doomed.slots &= &census.loose.slots;
            doomed.manifests &= &census.loose.manifests;

            let swept = sweep::delete_slots(&self.ledger, &doomed.slots)?;
            census.loose.slots -= &doomed.slots;
            report.chunks_freed += swept.chunks;
            sweep::delete_manifests(&self.ledger, &doomed.manifests)?;
            census.loose.manifests -= &doomed.manifests;
            if swept.sketches > 0 {
                let rows = swept.sketches * SKETCHES_SEEN_PER_STALE;
                *next_sketch =
                    sweep::forget_sketches(&self.ledger, next_sketch, rows, |it| census.is_used(it))?;
            }
            Ok(!doomed.slots.is_empty() || !doomed.manifests.is_empty())
        })
    }

    /// Deletes the stale ones among some sketches, and returns where to go on.
    pub(super) fn forget_sketches(&self, from: &[u8]) -> Result<Vec<u8>> {
        self.step(|state| {
            let census = self.updated(&mut state.census)?;
            sweep::forget_sketches(&self.ledger, from, 8 * ROWS_PER_WRITE as u64, |slot| census.is_used(slot))
        })
    }

    /// Drops some files in which nothing is live. False if there were none.
    pub fn drop_dead_files(&self, report: &mut Collected) -> Result<bool> {
        self.rewrite_worst(ALL, report)
    }

    /// Rewrites the worst of the files of which at least `least` is waste. False if there were none.
    pub fn rewrite_worst(&self, least: Share, report: &mut Collected) -> Result<bool> {
        let worst = self.ask(|census| Vec::from_iter(census.files.worst(least).take(MAX_FILES_PER_STEP)))?;
        Ok(self.rewrite(&worst, report)? > 0)
    }

    /// Empties and drops as many of the files as fill one new one, and returns how many it has dealt with.
    pub(super) fn rewrite(&self, numbers: &[FileNumber], report: &mut Collected) -> Result<usize> {
        if numbers.is_empty() {
            return Ok(0);
        }
        self.step(|state| {
            let (files, db) = (&mut self.updated(&mut state.census)?.files, &self.ledger.db);
            let max_bytes = db.sizes.file_bytes.min(db.folder.free_bytes() / 2);
            let (mut bytes, mut bodies) = (0, 0);
            let fitting = numbers.iter().take(MAX_FILES_PER_STEP).take_while(|&&number| {
                bytes += files.get(number).map_or(0, |file| file.live_bytes);
                bodies += files.get(number).map_or(0, |file| file.live_bodies);
                bytes <= max_bytes && bodies <= MAX_BODIES_PER_STEP
            });
            let mut group = numbers[..fitting.count().max(1)].to_vec();
            let dealt_with = group.len();
            // In order, so that neighbours stay together.
            group.sort();

            let (mut rewrite, mut emptied) = (Rewrite::new(&self.ledger, &self.shelves), Vec::new());
            for number in group {
                match files.get(number).map(|file| rewrite.empty(number, &file.slots)).transpose()? {
                    Some(true) => emptied.push(number),
                    _ => files.set_aside(number),
                }
            }
            rewrite.finish()?;
            report.bytes_moved += rewrite.bytes_moved;
            report.chunks_unreadable += rewrite.chunks_unreadable;
            self.shelves.drop_files(&emptied)?;
            report.files_dropped += emptied.len() as u64;
            for number in emptied {
                files.forget(number);
                self.ledger.books.damage.write().files.remove(&number);
            }
            self.room.admit();
            Ok(dealt_with)
        })
    }

    /// The chunks that await collection, as last weighed. No I/O.
    pub fn weight_of_garbage(&self) -> Totals {
        self.weighed.lock().1
    }

    /// Reads the rows of the garbage, if that has changed.
    pub fn weigh_garbage(&self) -> Result<()> {
        let (garbage, mut weight) = (self.garbage()?, Totals::default());
        if self.weighed.lock().0 == garbage {
            return Ok(());
        }
        for slot in garbage.iter().map(Slot) {
            self.closing.check_open()?;
            self.ledger.db.slot(slot)?.iter().for_each(|row| weight.add_chunk(row));
        }
        *self.weighed.lock() = (garbage, weight);
        Ok(())
    }
}
