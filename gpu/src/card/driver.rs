//! A device with a deadline on every call.
//!
//! CUDA has no wait with a timeout, and any of its calls may block on a card that hangs. So deputies make them
//! all: one for each stream, and one for the rest. After one missed deadline the card is never called again,
//! and nothing that it has is freed, since it may still get to it.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use memmap2::MmapRaw;

use super::{
    cuda,
    deputy::Deputy,
    device::{Description, Device, OpenDevice, Step, Stream},
};
use crate::{
    memory::host::{Mapping, Pinner},
    types::{error::Error, settings::Settings},
};

/// Opening a card starts the driver and may compile the kernels, which takes far longer than any batch.
const TIMEOUTS_TO_OPEN: u32 = 12;

/// How many cards the driver finds: at least one, or the reason for none.
pub fn count_cards() -> Result<u16, Error> {
    let limit = Settings::default().gpu_timeout * TIMEOUTS_TO_OPEN;
    Deputy::new("quern-driver")?.call("start", limit, cuda::count_cards)?
}

struct Watch {
    deputy: Deputy,
    limit: Duration,
    missed: OnceLock<Error>,
}

impl Watch {
    fn call<T: Send + 'static>(
        &self,
        deputy: &Deputy,
        action: &'static str,
        call: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        match self.missed.get() {
            Some(missed) => Err(missed.clone()),
            None => deputy
                .call(action, self.limit, call)
                .map_err(|missed| self.missed.get_or_init(|| missed).clone())?,
        }
    }
}

/// Something of the device's, which a deputy drops.
struct Watched<T: Send + 'static> {
    held: Option<T>,
    watch: Arc<Watch>,
}

impl<T: Send + 'static> Watched<T> {
    fn new(held: T, watch: &Arc<Watch>) -> Self {
        Self { held: Some(held), watch: Arc::clone(watch) }
    }

    fn get(&self) -> &T {
        self.held.as_ref().expect("it is taken only on drop")
    }
}

impl<T: Send + 'static> Drop for Watched<T> {
    fn drop(&mut self) {
        let held = std::mem::ManuallyDrop::new(self.held.take());
        // After a missed deadline this call is not made, which leaks it. The next batch reports that deadline.
        let _ = self.watch.call(&self.watch.deputy, "free memory", move || {
            drop(std::mem::ManuallyDrop::into_inner(held));
            Ok(())
        });
    }
}

pub(crate) struct Driver(Watched<Arc<dyn Device>>);

impl Driver {
    pub(crate) fn open(open: &Arc<OpenDevice>, gpu: u16, limit: Duration) -> Result<Self, Error> {
        let (deputy, open) = (Deputy::new("quern-driver")?, Arc::clone(open));
        let device =
            deputy.call("open the card", limit.saturating_mul(TIMEOUTS_TO_OPEN), move || open(gpu))??;
        Ok(Self(Watched::new(device, &Arc::new(Watch { deputy, limit, missed: OnceLock::new() }))))
    }

    pub(super) fn description(&self) -> &Description {
        self.0.get().description()
    }

    /// Zeroed memory on the card.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<Mapping, Error> {
        self.call("allocate memory", move |device| device.allocate(bytes)).map(|mapping| self.watch(mapping))
    }

    pub(crate) fn stream(&self) -> Result<WatchedStream, Error> {
        let stream = Watched::new(self.call("create a stream", |device| device.stream())?, &self.0.watch);
        Ok(WatchedStream { stream, deputy: Deputy::new("quern-stream")? })
    }

    fn call<T: Send + 'static>(
        &self,
        action: &'static str,
        call: impl FnOnce(&dyn Device) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (device, watch) = (Arc::clone(self.0.get()), &self.0.watch);
        watch.call(&watch.deputy, action, move || call(&*device))
    }

    fn watch(&self, mapping: Mapping) -> Mapping {
        Mapping { address: mapping.address, _release: Box::new(Watched::new(mapping, &self.0.watch)) }
    }
}

impl Pinner for Driver {
    fn pin(&self, map: Arc<MmapRaw>) -> Result<Mapping, Error> {
        let pin = move |device: &dyn Device| {
            let pinned = device.pin(&map)?;
            // In this order, so that it is unpinned before it is unmapped.
            Ok(Mapping { address: pinned.address, _release: Box::new((pinned, map)) })
        };
        self.call("pin memory", pin).map(|mapping| self.watch(mapping))
    }
}

pub(crate) struct WatchedStream {
    stream: Watched<Arc<dyn Stream>>,
    deputy: Deputy,
}

impl WatchedStream {
    /// Runs the steps in order. After [`Error::Timeout`], and only then, the card may still be at them.
    pub fn run(&self, steps: impl Into<Vec<Step>>) -> Result<(), Error> {
        let (stream, steps) = (Arc::clone(self.stream.get()), steps.into());
        self.stream.watch.call(&self.deputy, "run a batch", move || stream.run(&steps))
    }
}
