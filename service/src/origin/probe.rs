//! Cheap requests that tell whether an origin works. They alone can declare it down.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use quern_proto::{BucketName, vital::Vital};
use tokio::{runtime::Handle, sync::Mutex};

use super::{
    backend::ReadOrigin,
    condition::{Ailment, Condition},
    key::OriginKey,
    pulse::Pulse,
};
use crate::error::origin::{Error, Result};

/// An origin that is down is probed at every tick.
const TICK: Duration = Duration::from_secs(1);
/// Any other is probed after this many ticks in which it neither found, sent nor took an object.
const TICKS_BETWEEN_PROBES: u32 = 5;
/// A mirror's origin is usually a public server, which many nodes share.
const TICKS_BETWEEN_PROBES_OF_MIRRORS: u32 = 60;

pub struct Prober {
    bucket: BucketName,
    backend: Arc<dyn ReadOrigin>,
    condition: Arc<Condition>,
    timeout: Duration,
    is_running: AtomicBool,
    /// Held while a failure is looked into, with when the last such look began.
    last_inquiry: Mutex<Option<Instant>>,
}

impl Prober {
    pub fn new(
        bucket: BucketName,
        backend: Arc<dyn ReadOrigin>,
        condition: Arc<Condition>,
        timeout: Duration,
    ) -> Arc<Self> {
        let (is_running, last_inquiry) = Default::default();
        Arc::new(Self { bucket, backend, condition, timeout, is_running, last_inquiry })
    }

    /// After a request has failed. Those that fail together share a probe.
    pub async fn confirms_outage(&self) -> bool {
        let failed = Instant::now();
        if !self.condition.is_down() {
            let mut last_inquiry = self.last_inquiry.lock().await;
            if !self.condition.is_down() && last_inquiry.is_none_or(|began| began < failed) {
                let began = Instant::now();
                self.probe(true).await;
                *last_inquiry = Some(began);
            }
        }
        self.condition.is_down()
    }

    /// The same, for a request that has kept its client waiting long enough.
    pub fn probe_soon(self: &Arc<Self>) {
        let prober = Arc::clone(self);
        tokio::spawn(async move { prober.confirms_outage().await });
    }

    /// From the first call until the origin is dropped. It finds trouble that no client has met, and the
    /// return of an origin that reads of copies leave alone while it is down.
    pub fn keep_probing(self: &Arc<Self>, runtime: &Handle) {
        if !self.is_running.swap(true, Relaxed) {
            runtime.spawn(Self::probe_when_due(Arc::downgrade(self)));
        }
    }

    async fn probe_when_due(prober: Weak<Self>) {
        let _vital = Vital::new("the probe of an origin");
        let (mut proofs, mut quiet_ticks) = (0, u32::MAX);
        while let Some(prober) = prober.upgrade() {
            let condition = &prober.condition;
            let is_mirror = prober.backend.mirror().is_some();
            let most_ticks = if is_mirror { TICKS_BETWEEN_PROBES_OF_MIRRORS } else { TICKS_BETWEEN_PROBES };
            if condition.is_down() || (quiet_ticks >= most_ticks && condition.proofs() == proofs) {
                prober.probe(condition.is_down()).await;
                quiet_ticks = 0;
            }
            let proofs_before = std::mem::replace(&mut proofs, condition.proofs());
            quiet_ticks = if proofs == proofs_before { quiet_ticks.saturating_add(1) } else { 1 };
            drop(prober);
            tokio::time::sleep(TICK).await;
        }
    }

    async fn probe(&self, is_in_doubt: bool) {
        let (condition, proofs) = (&self.condition, self.condition.proofs());
        if condition.quiet_time().is_some() {
            return;
        }
        let mut verdict = self.ask(is_in_doubt).await;
        if matches!(verdict, Err(Error::Down(_))) && !condition.is_down() {
            // One broken connection is no outage.
            verdict = self.ask(is_in_doubt).await;
        }
        let Err(error) = verdict else { return condition.note_proof() };
        let ailment = match error {
            Error::Down(_) | Error::Timeout(_) => Ailment::Down,
            Error::NoBucket(_) => Ailment::NoBucket,
            Error::Throttled(wait) => {
                condition.keep_quiet_for(wait.unwrap_or_default());
                return condition.note_answer();
            }
            // It was never asked.
            Error::Store(quern_store::Error::OutOfDescriptors) => return,
            _ => Ailment::Refusing,
        };
        // A client's success in the meantime is the later word.
        if condition.proofs() == proofs
            && condition.note_trouble(ailment, error.cause())
            && ailment == Ailment::Down
        {
            let cause = error.cause().unwrap_or_default();
            tracing::warn!(
                "the origin of {} is down, so copies are served unconfirmed: {cause:?}",
                self.bucket
            );
        }
    }

    async fn ask(&self, is_in_doubt: bool) -> Result<()> {
        let asking = async {
            self.backend.probe().await?;
            if is_in_doubt
                && self.backend.may_be_an_edge()
                && let Err(error @ Error::Down(_)) = self.backend.find(&OriginKey::for_probes()).await
            {
                return Err(error);
            }
            Ok(())
        };
        Pulse::new(None).watch(self.timeout, |_| false, asking).await
    }
}
