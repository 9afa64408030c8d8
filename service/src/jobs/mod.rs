//! Work beside requests. A job has one run at a time, on a thread of its own, by request or on schedule.

mod expiry;
mod gc;
mod metrics;
mod repack;
mod saved;
mod scrub;
mod workshop;

use std::{
    collections::{HashMap, VecDeque},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::Registry;
use quern_proto::{
    vital::Vital,
    wire::{BackupReport, JobKind, JobProgress, JobReport, JobRun, JobState},
};
use tokio::task::spawn_blocking;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{metrics::JobMetrics, repack::Repack, saved::Saved, scrub::Scrub, workshop::Workshop};
use crate::{
    buckets::table::Buckets,
    config::{GcConfig, Interval, RepackConfig, ScrubConfig},
    git::{self, Mirrors},
    registry,
};

pub const KINDS: &[JobKind] = &[JobKind::Gc, JobKind::Scrub, JobKind::Repack, JobKind::Backup];
/// For each job.
const REMEMBERED_RUNS: usize = 16;

#[derive(Clone, PartialEq)]
pub enum Job {
    Gc,
    Scrub,
    Repack,
    Backup { dir: PathBuf, is_update: bool },
}

impl Job {
    fn kind(&self) -> JobKind {
        match self {
            Self::Gc => JobKind::Gc,
            Self::Scrub => JobKind::Scrub,
            Self::Repack => JobKind::Repack,
            Self::Backup { .. } => JobKind::Backup,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a backup is already running: wait for it to end")]
pub struct Busy;

fn end_of(run: &JobRun) -> Option<Timestamp> {
    run.ended.as_ref()?.parse().ok()
}

/// One job's runs.
struct Track {
    runs: Mutex<VecDeque<JobRun>>,
    /// Held by the run in progress. It guards when a run last finished, which later failures do not change.
    turn: tokio::sync::Mutex<Option<Timestamp>>,
    /// What the schedule counts from: the end of the last run, or else the store's first start.
    idle_since: Mutex<Timestamp>,
}

pub struct Jobs {
    workshop: Workshop,
    scrub_bytes_per_second: u64,
    tracks: HashMap<JobKind, Track>,
    tasks: TaskTracker,
}

impl Jobs {
    /// Starts the schedules, and resumes a scrub that a stop or a crash cut short.
    pub fn launch(
        gc: GcConfig,
        scrub: ScrubConfig,
        repack: RepackConfig,
        buckets: Arc<Buckets>,
        images: Arc<registry::Registry>,
        mirrors: Arc<Mirrors>,
        registry: &Registry,
    ) -> anyhow::Result<Arc<Self>> {
        let pipeline = Arc::clone(&buckets.pipeline);
        let (store, metrics) = (pipeline.store.clone(), JobMetrics::new(registry, KINDS)?);
        let tracks = KINDS.iter().map(|&kind| {
            let Saved { idle_since, last_finished, last_run } = Saved::load(&store, kind);
            last_finished.inspect(|&time| metrics.finished_at(kind, time));
            last_run.iter().for_each(|run| metrics.show(run));
            let runs = Mutex::new(last_run.into_iter().collect());
            (
                kind,
                Track {
                    runs,
                    turn: tokio::sync::Mutex::new(last_finished),
                    idle_since: Mutex::new(idle_since),
                },
            )
        });
        let jobs = Arc::new(Self {
            tracks: tracks.collect(),
            workshop: Workshop {
                store,
                pipeline,
                buckets,
                images,
                metrics,
                stopping: CancellationToken::new(),
            },
            scrub_bytes_per_second: scrub.rate.as_u64(),
            tasks: TaskTracker::new(),
        });
        if scrub::is_unfinished(&jobs.workshop.store) {
            jobs.start(Job::Scrub)?;
        }
        for (job, Interval(interval)) in [(Job::Gc, gc.interval), (Job::Scrub, scrub.interval)] {
            if let Some(interval) = interval {
                jobs.spawn_schedule(Arc::clone(&jobs).schedule(job, interval));
            }
        }
        jobs.spawn_schedule(git::upkeep::keep_tidy(Arc::clone(&mirrors)));
        if let Interval(Some(idle)) = repack.idle {
            jobs.spawn_schedule(git::upkeep::repack_when_idle(mirrors, idle, jobs.workshop.stopping.clone()));
            let scheduled = Arc::clone(&jobs);
            jobs.spawn_schedule(async move {
                repack::when_idle(&scheduled.workshop, idle, || drop(scheduled.start(Job::Repack))).await;
            });
        }
        Ok(jobs)
    }

    /// Returns the run that will do the job, which callers may share. A collection or a repack in progress
    /// may have missed the latest changes, so one more is queued behind it.
    pub fn start(self: &Arc<Self>, job: Job) -> Result<JobRun, Busy> {
        let mut runs = self.tracks[&job.kind()].runs.lock();
        match (runs.back().filter(|run| run.ended.is_none()), &job) {
            (Some(_), Job::Backup { .. }) => return Err(Busy),
            (Some(run), _) if job == Job::Scrub || run.state == JobState::Queued => return Ok(run.clone()),
            _ => {}
        }
        // From the clock, so that a run lost in a crash does not pass its id on.
        let id =
            Timestamp::now().as_millisecond().unsigned_abs().max(runs.back().map_or(0, |run| run.id + 1));
        let run = JobRun {
            id,
            job: job.kind(),
            state: JobState::Queued,
            started: None,
            ended: None,
            progress: JobProgress::default(),
            report: None,
            error: None,
        };
        if runs.len() == REMEMBERED_RUNS {
            runs.pop_front();
        }
        runs.push_back(run.clone());
        self.tasks.spawn(Arc::clone(self).run(job, run.clone()));
        Ok(run)
    }

    /// With no id, the latest.
    pub fn find(&self, kind: JobKind, id: Option<u64>) -> Option<JobRun> {
        self.tracks[&kind].runs.lock().iter().rfind(|run| id.is_none_or(|id| run.id == id)).cloned()
    }

    /// Why the last run that ended did not finish, and when it ended.
    pub(crate) fn failure(&self, kind: JobKind) -> Option<(String, Timestamp)> {
        let runs = self.tracks[&kind].runs.lock();
        let run = runs.iter().rfind(|run| run.ended.is_some())?;
        // A stop cuts runs short, and they are due again at the next start.
        run.error.clone().zip(end_of(run)).filter(|_| !self.workshop.stopping.is_cancelled())
    }

    /// How many damaged objects the last whole scrub found, if any, and when it ended.
    pub(crate) fn damage_found(&self) -> Option<(u64, Timestamp)> {
        let runs = self.tracks[&JobKind::Scrub].runs.lock();
        let run = runs.iter().rfind(|run| run.report.is_some())?;
        let Some(JobReport::Scrub(report)) = &run.report else { return None };
        Some((report.damaged_objects, end_of(run)?)).filter(|&(objects, _)| objects > 0)
    }

    /// Ends the schedules, and waits for a scrub to save its place. Other runs end when the store closes.
    pub async fn stop(&self) {
        self.workshop.stopping.cancel();
        drop(self.tracks[&JobKind::Scrub].turn.lock().await);
    }

    pub async fn wait(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn spawn_schedule(&self, schedule: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.workshop.stopping.clone().run_until_cancelled_owned(async {
            let _vital = Vital::new("a job's schedule");
            schedule.await;
        }));
    }

    async fn schedule(self: Arc<Self>, job: Job, interval: Duration) {
        let track = &self.tracks[&job.kind()];
        loop {
            drop(track.turn.lock().await);
            let idle_for = Timestamp::now().duration_since(*track.idle_since.lock());
            // A clock that was set back makes the job due, rather than put it off.
            let mut wait =
                Duration::try_from(idle_for).map_or(Duration::ZERO, |idle| interval.saturating_sub(idle));
            if wait.is_zero() && self.start(job.clone()).is_ok() {
                wait = interval;
            }
            tokio::time::sleep(wait).await;
        }
    }

    async fn run(self: Arc<Self>, job: Job, mut run: JobRun) {
        // The work itself may panic and only fail its run. Without this task, the run would never end.
        let _vital = Vital::new("the record of a job's runs");
        let (kind, id) = (run.job, run.id);
        let track = &self.tracks[&kind];
        let mut last_finished = track.turn.lock().await;
        run.state = JobState::Running;
        run.started = Some(format!("{:.3}", Timestamp::now()));
        self.update(kind, id, |shown| shown.clone_from(&run));
        self.workshop.metrics.started(kind);

        let jobs = Arc::clone(&self);
        let working = spawn_blocking(move || {
            jobs.work(job, &|progress| jobs.update(kind, id, |run| run.progress = progress))
        });
        let outcome = working.await.map_err(anyhow::Error::from).flatten();
        let ended = Timestamp::now();
        self.update(kind, id, |shown| run.progress = shown.progress);
        run.ended = Some(format!("{ended:.3}"));
        match outcome {
            Ok(report) => {
                (run.state, run.report, *last_finished) = (JobState::Finished, Some(report), Some(ended))
            }
            Err(cause) => {
                tracing::warn!("{} did not finish: {cause:#}", kind.as_str());
                (run.state, run.error) = (JobState::Failed, Some(format!("{cause:#}")));
            }
        }
        // A run that a stop cut short is still due at the next start.
        if run.report.is_some() || !self.workshop.stopping.is_cancelled() {
            *track.idle_since.lock() = ended;
            let (store, saved) = (
                self.workshop.store.clone(),
                Saved { idle_since: ended, last_finished: *last_finished, last_run: Some(run.clone()) },
            );
            drop(spawn_blocking(move || saved.save(&store, kind)).await);
        }
        self.workshop.metrics.ended(&run);
        self.update(kind, id, |shown| *shown = run);
    }

    fn update(&self, kind: JobKind, id: u64, change: impl FnOnce(&mut JobRun)) {
        self.tracks[&kind].runs.lock().iter_mut().find(|run| run.id == id).map(change);
    }

    fn work(&self, job: Job, progress: &(dyn Fn(JobProgress) + Sync)) -> anyhow::Result<JobReport> {
        match job {
            Job::Gc => gc::run(&self.workshop, progress).map(JobReport::Gc),
            Job::Scrub => {
                Scrub { workshop: &self.workshop, bytes_per_second: self.scrub_bytes_per_second, progress }
                    .run()
                    .map(JobReport::Scrub)
            }
            Job::Repack => Repack::new(&self.workshop, progress).run().map(JobReport::Repack),
            Job::Backup { dir, is_update } => {
                let (store, show) = (&self.workshop.store, |done| progress(JobProgress { done, total: 0 }));
                let copied = if is_update { store.update_backup(&dir, &show) } else { store.backup(&dir) }?;
                tracing::info!(?dir, copied.bytes, "backup finished");
                Ok(JobReport::Backup(BackupReport {
                    dir: dir.display().to_string(),
                    files: copied.files,
                    size: copied.bytes,
                }))
            }
        }
    }
}
