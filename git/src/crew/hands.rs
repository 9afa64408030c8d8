//! What a check or a repack may use, and what it has used.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quern_gpu::git::Desks;
use serde::Serialize;

use crate::types::error::{Error, Result};

/// What the work has cost. A desk's seconds include its copies.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Effort {
    /// Each step's name, and how long it took.
    pub steps: Vec<(&'static str, f64)>,
    pub gpu_seconds: f64,
    pub gpu_bytes: u64,
    pub cpu_seconds: f64,
    pub cpu_bytes: u64,
}

/// Its CPU work runs on the Rayon pool that it is used in.
pub struct Crew<'a> {
    pub(super) desks: Option<&'a dyn Desks>,
    /// For objects' bytes. The tables of objects come on top.
    pub(crate) memory_bytes: u64,
    goes_on: &'a (dyn Fn() -> bool + Sync),
    effort: Mutex<Effort>,
}

impl<'a> Crew<'a> {
    pub const DEFAULT_MEMORY_BYTES: u64 = 2 << 30;

    pub fn new(
        desks: Option<&'a dyn Desks>,
        memory_bytes: u64,
        goes_on: &'a (dyn Fn() -> bool + Sync),
    ) -> Self {
        Self { desks, memory_bytes, goes_on, effort: Mutex::default() }
    }

    /// Since this was last called.
    pub fn take_effort(&self) -> Effort {
        std::mem::take(&mut self.effort.lock())
    }

    pub(crate) fn go_on(&self) -> Result<()> {
        if (self.goes_on)() { Ok(()) } else { Err(Error::Stopped) }
    }

    pub(crate) fn step<T>(&self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let started = Instant::now();
        let outcome = self.go_on().and_then(|()| work());
        self.effort.lock().steps.push((name, started.elapsed().as_secs_f64()));
        outcome
    }

    pub(super) fn count(&self, is_on_card: bool, time: Duration, bytes: u64) {
        let Effort { gpu_seconds, gpu_bytes, cpu_seconds, cpu_bytes, .. } = &mut *self.effort.lock();
        let (seconds, total) = if is_on_card { (gpu_seconds, gpu_bytes) } else { (cpu_seconds, cpu_bytes) };
        (*seconds, *total) = (*seconds + time.as_secs_f64(), *total + bytes);
    }
}
