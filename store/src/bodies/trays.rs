//! Trays: the files that uploads append to. A sync makes a tray's bodies durable and they are read where they
//! lie, so no upload waits for an ingest, and small ones fill a file together.
//!
//! A tray has one writer at a time, since file systems let only one write to a file at once.

use std::{
    collections::BTreeMap,
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{file::BodyWriter, numbers::Ticket, shelves::Shelves};
use crate::{
    db::{SyncedFile, rows::FileNumber},
    space::Room,
    types::{
        Result,
        sync::{Bell, Budget, Closing, Pulse, Share},
    },
};

/// Those that are open or on their way to a shelf. Each takes a descriptor. Beyond this, writers wait.
pub const MAX_TRAYS: u64 = 128;
/// Bounds the memory for a tray's index.
const FULL_AT_BODIES: u64 = 1 << 14;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Tray {
    pub writer: BodyWriter,
    pub(super) synced: Arc<SyncedFile>,
    /// Shared with every write whose rows are still on their way.
    pub(super) ticket: Arc<Ticket>,
    permit: Share,
}

/// A tray that takes no more bodies.
struct Closed {
    writer: BodyWriter,
    _ticket: Arc<Ticket>,
    permit: Option<Share>,
}

pub struct Trays {
    shelves: Arc<Shelves>,
    room: Arc<Room>,
    permits: Arc<Budget>,
    /// The oldest is taken first, so that none lingers half full.
    idle: Mutex<BTreeMap<FileNumber, Tray>>,
    closed: Mutex<Vec<Closed>>,
    /// Held while closed trays are shelved.
    shelving: Mutex<()>,
    pub bell: Bell,
    pub pulse: Pulse,
}

impl Trays {
    /// Trays that an earlier process has left are readable at once, and are shelved in the background.
    pub fn open(shelves: Arc<Shelves>, room: Arc<Room>) -> Result<Arc<Self>> {
        let left = shelves.db.folder.trays()?.into_iter().map(|number| Closed {
            writer: BodyWriter::left_tray(&room.usage, number),
            _ticket: Arc::new(shelves.numbers.unsettle(number)),
            permit: None,
        });
        let closed = Mutex::new(left.collect());
        Ok(Arc::new(Self {
            shelves,
            room,
            permits: Budget::new(MAX_TRAYS),
            idle: Mutex::default(),
            closed,
            shelving: Mutex::new(()),
            bell: Bell::default(),
            pulse: Pulse::default(),
        }))
    }

    /// Those that uploads hold, or that wait for a shelf.
    pub fn busy(&self) -> u64 {
        self.permits.used().saturating_sub(self.idle.lock().len() as u64)
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.lock().is_empty()
    }

    /// Waits while too many are on their way to the shelves.
    pub fn take(&self) -> Result<Tray> {
        let take_idle = || self.idle.lock().pop_first();
        while let Some((_, tray)) = take_idle() {
            if !tray.synced.has_failed() {
                return Ok(tray);
            }
            self.close(tray);
        }
        let (permit, ticket) = (self.permits.take_one(), self.shelves.new_number()?);
        let (writer, synced) = BodyWriter::tray(&self.room.usage, ticket.number)?;
        Ok(Tray { writer, synced, ticket: Arc::new(ticket), permit })
    }

    pub fn is_full(&self, tray: &Tray) -> bool {
        tray.writer.bytes() >= self.shelves.db.sizes.file_bytes || tray.writer.bodies() >= FULL_AT_BODIES
    }

    /// Does not block.
    pub fn give_back(&self, tray: Tray) {
        // A writer that waits for a permit does not look at the idle ones again.
        if self.is_full(&tray) || self.permits.used() == MAX_TRAYS {
            return self.close(tray);
        }
        let mut idle = self.idle.lock();
        idle.insert(tray.writer.number, tray);
        // The collector cannot free what is in a tray.
        let mut idle_bytes: u64 = idle.values().map(|tray| tray.writer.bytes()).sum();
        while idle_bytes > self.shelves.db.sizes.idle_tray_bytes
            && let Some((_, oldest)) = idle.pop_first()
        {
            idle_bytes -= oldest.writer.bytes();
            self.close(oldest);
        }
    }

    fn close(&self, Tray { writer, ticket, permit, .. }: Tray) {
        self.closed.lock().push(Closed { writer, _ticket: ticket, permit: Some(permit) });
        self.bell.ring();
    }

    /// Shelves every tray that no upload holds.
    pub fn empty(&self) -> Result<()> {
        let idle = std::mem::take(&mut *self.idle.lock());
        idle.into_values().for_each(|tray| self.close(tray));
        self.shelve_closed()
    }

    /// The thread that shelves them. It ends with all that it can.
    pub fn run(&self, closing: &Closing) {
        while closing.check_open().is_ok() {
            let started = Instant::now();
            let pause = match self.shelve_closed() {
                Ok(()) => Duration::MAX,
                Err(cause) => {
                    tracing::debug!(%cause, "a tray was not shelved, and will be tried again");
                    RETRY_AFTER.max(8 * started.elapsed())
                }
            };
            self.bell.wait(pause);
        }
        if let Err(cause) = self.empty() {
            tracing::warn!(%cause, "some trays are left for the next start to shelve");
        }
    }

    fn shelve_closed(&self) -> Result<()> {
        let (_shelving, mut outcome) = (self.shelving.lock(), Ok(()));
        let mut closed = std::mem::take(&mut *self.closed.lock());
        closed.retain_mut(|tray| {
            let (_busy, shelved) = (self.pulse.busy(), self.shelve(&mut tray.writer));
            // Writers must not wait for one that may never be shelved.
            tray.permit = None;
            shelved.map_err(|cause| outcome = Err(cause)).is_err()
        });
        self.closed.lock().append(&mut closed);
        self.room.janitor_bell.ring();
        outcome
    }

    fn shelve(&self, writer: &mut BodyWriter) -> Result<()> {
        // A crash, or an ingest that failed and yet happened, leaves a file under both of its names.
        if self.shelves.size_of(writer.number).is_some() {
            return Ok(fs::remove_file(&writer.path)?);
        }
        self.shelves.db.check_writable()?;
        self.shelves.shelve(writer)
    }
}
