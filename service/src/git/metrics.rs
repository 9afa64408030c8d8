//! Mirrors, the pack cache, and what checks and repacks take on each path.

use prometheus::{CounterVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry};
use quern_git::Effort;

use crate::metrics::register;

pub struct GitMetrics {
    pub mirrors: IntGauge,
    pub bytes: IntGauge,
    pub packs_sent: IntCounter,
    pub packs_made: IntCounter,
    pub evicted: IntCounter,
    pub damaged: IntCounter,
    runs: IntCounterVec,
    seconds: CounterVec,
    worked_bytes: IntCounterVec,
}

impl GitMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name, help| register(registry, IntCounter::new(name, help));
        let counters =
            |name, help, labels| register(registry, IntCounterVec::new(Opts::new(name, help), labels));
        let dropped = counters(
            "quern_git_mirrors_dropped_total",
            "Git mirrors that the daemon removed",
            &["reason"][..],
        )?;
        let seconds =
            Opts::new("quern_git_work_seconds_total", "Time in batches of Git objects, copies included");
        let metrics = Self {
            mirrors: register(
                registry,
                IntGauge::new("quern_git_mirrors", "Git repositories that are mirrored"),
            )?,
            bytes: register(
                registry,
                IntGauge::new("quern_git_mirror_bytes", "Disk space of the Git mirrors"),
            )?,
            packs_sent: counter(
                "quern_git_packs_sent_total",
                "Requests for a pack that the pack cache answered or filled",
            )?,
            packs_made: counter(
                "quern_git_packs_made_total",
                "Packs that git had to make for those requests",
            )?,
            evicted: dropped.with_label_values(&["evicted"]),
            damaged: dropped.with_label_values(&["damaged"]),
            runs: counters(
                "quern_git_runs_total",
                "Checks and repacks of Git mirrors that ran to their end",
                &["work"],
            )?,
            seconds: register(registry, CounterVec::new(seconds, &["work", "path"]))?,
            worked_bytes: counters(
                "quern_git_work_bytes_total",
                "Bytes of Git objects in those batches",
                &["work", "path"],
            )?,
        };
        ["fsck", "repack"].into_iter().for_each(|work| metrics.count(work, false, &Effort::default()));
        Ok(metrics)
    }

    pub fn count(&self, work: &str, has_ended: bool, effort: &Effort) {
        self.runs.with_label_values(&[work]).inc_by(has_ended.into());
        for (path, seconds, bytes) in
            [("gpu", effort.gpu_seconds, effort.gpu_bytes), ("cpu", effort.cpu_seconds, effort.cpu_bytes)]
        {
            self.seconds.with_label_values(&[work, path]).inc_by(seconds);
            self.worked_bytes.with_label_values(&[work, path]).inc_by(bytes);
        }
    }
}
