//! Where desks come from: a daemon lends its spare lanes, and a command opens the card for itself.

use std::{
    sync::{Arc, OnceLock},
    thread,
};

use parking_lot::Mutex;

use super::handle::{Engine, opener};
use crate::{
    card::{
        desk::{Desk, MAX_DESK_BYTES, size_of_desks},
        device::OpenDevice,
        driver::{Driver, WatchedStream},
    },
    memory::host::{HostMemory, Mapping},
    types::{error::Error, git::DeskSize, settings::Settings},
};

/// While the host prepares one's batch, the card has another's.
const OWN_DESKS: usize = 3;
/// Pinning takes time, and a command's start is much of its life.
const STAGING_BYTES: usize = 4 << 20;

pub type DeskWork<'a> = dyn FnMut(&mut Desk) -> Result<(), Error> + 'a;

pub trait Desks: Sync {
    /// `None` without a card. No more than their count may be used at once.
    fn size(&self) -> Option<DeskSize>;

    /// It may not run the work, and after an error it runs none.
    fn with_desk(&self, work: &mut DeskWork);
}

impl Desks for Engine {
    fn size(&self) -> Option<DeskSize> {
        let bytes = self.fleet().live_cards().map(|card| card.layout.work_bytes()).min()?;
        Some(size_of_desks(self.fleet().live_lanes().div_ceil(2).max(1), bytes))
    }

    fn with_desk(&self, work: &mut DeskWork) {
        if let Some(mut lane) = self.fleet().borrow_spare_lane()
            && let Err(cause) = work(&mut lane.as_desk())
        {
            self.fleet().retire(lane.card, &cause);
        }
    }
}

struct Opened {
    /// Each with where its memory begins.
    free: Mutex<Vec<(WatchedStream, HostMemory, u64)>>,
    desk_bytes: usize,
    _memory: Mapping,
}

impl Opened {
    fn new(settings: &Settings, open: &Arc<OpenDevice>) -> Result<Self, Error> {
        let gpu = *settings
            .gpus
            .first()
            .ok_or_else(|| Error::Unsupported("engine.gpus lists no card".to_owned()))?;
        let driver = Driver::open(open, gpu, settings.gpu_timeout)?;
        let desk_bytes = (settings.gpu_memory_bytes as usize / OWN_DESKS).min(MAX_DESK_BYTES) / 256 * 256;
        let (memory, mut staging) = (
            driver.allocate(OWN_DESKS * desk_bytes)?,
            HostMemory::new(OWN_DESKS * STAGING_BYTES, Some(&driver))?,
        );
        let desk = |index: usize| {
            Ok((
                driver.stream()?,
                staging.split_off(index * STAGING_BYTES),
                memory.address + (index * desk_bytes) as u64,
            ))
        };
        Ok(Self {
            free: Mutex::new((0..OWN_DESKS).rev().map(desk).collect::<Result<_, Error>>()?),
            desk_bytes,
            _memory: memory,
        })
    }
}

/// The card opens in the background, from the moment that this is made.
pub struct OwnDesks {
    opened: Arc<OnceLock<Result<Opened, Error>>>,
    failure: OnceLock<Error>,
}

impl OwnDesks {
    pub fn open(settings: Settings) -> Self {
        Self::open_with(settings, opener())
    }

    #[cfg(feature = "shim")]
    pub fn on_shim(settings: Settings) -> Self {
        Self::open_with(settings, crate::card::shim::Shim::default().opener())
    }

    fn open_with(settings: Settings, open: Arc<OpenDevice>) -> Self {
        let opened = Arc::new(OnceLock::new());
        let outcome = Arc::clone(&opened);
        thread::spawn(move || drop(outcome.set(Opened::new(&settings, &open))));
        Self { opened, failure: OnceLock::new() }
    }

    /// Why the card could not be opened, or was given up. It does not wait for the opening.
    pub fn trouble(&self) -> Option<&Error> {
        self.opened.get()?.as_ref().err().or(self.failure.get())
    }

    fn working(&self) -> Option<&Opened> {
        self.opened.wait().as_ref().ok().filter(|_| self.failure.get().is_none())
    }
}

impl Desks for OwnDesks {
    fn size(&self) -> Option<DeskSize> {
        self.working().map(|opened| size_of_desks(OWN_DESKS, opened.desk_bytes))
    }

    fn with_desk(&self, work: &mut DeskWork) {
        let Some(opened) = self.working() else { return };
        let Some((stream, mut staging, memory)) = opened.free.lock().pop() else { return };
        if let Err(cause) =
            work(&mut Desk { stream: &stream, memory, bytes: opened.desk_bytes, staging: &mut staging })
        {
            self.failure.get_or_init(|| cause);
        }
        opened.free.lock().push((stream, staging, memory));
    }
}
