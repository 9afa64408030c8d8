//! `quern gc`, `scrub`, `repack` and `backup`: each starts a job in the daemon, waits, and prints its report.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, bail};
use quern_client::Client;
use quern_proto::wire::{JobKind, JobProgress, JobReport, JobRun, ScrubReport};

use super::{
    remote::Common,
    terminal::{self, Misuse, size},
};
use crate::native::backup_dir;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A folder on the daemon's machine that is absent or empty
    dir: PathBuf,
    /// DIR may hold an earlier backup of this store: copy only what is new, and check it
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    common: Common,
}

pub fn run(job: JobKind, Args { common }: Args) -> anyhow::Result<ExitCode> {
    let client = common.remote.client()?;
    common.remote.run(async { finish(&client, client.start_job(job).await?, common.json).await })
}

pub fn run_backup(BackupArgs { dir, update, common }: BackupArgs) -> anyhow::Result<ExitCode> {
    backup_dir::refuse_remote(&dir.to_string_lossy()).map_err(|cause| Misuse(cause.to_string()))?;
    let client = common.remote.client()?;
    let dir = std::path::absolute(dir)?;
    let dir = dir.to_str().context("the folder's path is not UTF-8")?;
    common.remote.run(async {
        let run = if update { client.start_backup_update(dir).await } else { client.start_backup(dir).await };
        finish(&client, run?, common.json).await
    })
}

async fn finish(client: &Client, run: JobRun, json: bool) -> anyhow::Result<ExitCode> {
    let bar = terminal::step_bar(None).with_message(run.job.as_str());
    let run = client
        .wait_for(run, move |progress| {
            bar.set_length(progress.total.max(1));
            bar.set_position(progress.done.min(progress.total));
        })
        .await?;
    if json {
        terminal::print_json(&run)?;
    }
    let Some(report) = &run.report else {
        bail!("{} failed: {}", run.job.as_str(), run.error.as_deref().unwrap_or("the daemon gave no reason"));
    };
    if !json {
        print_report(report, run.progress)?;
    }
    match report {
        JobReport::Scrub(scrub) if scrub.damaged_objects > 0 => {
            bail!("the store holds damaged objects; upload the same bytes again to heal them")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn print_report(report: &JobReport, progress: JobProgress) -> anyhow::Result<()> {
    match report {
        JobReport::Gc(gc) => terminal::print_fields(&[
            ("keys expired", gc.keys_expired.to_string()),
            ("objects evicted", gc.objects_evicted.to_string()),
            ("chunks kept", gc.chunks_kept.to_string()),
            ("chunks removed", gc.chunks_removed.to_string()),
            ("space freed", size(gc.freed_bytes)),
        ]),
        JobReport::Scrub(scrub) => print_scrub(scrub),
        JobReport::Repack(repack) => terminal::print_fields(&[
            ("chunks seen", format!("{} ({})", repack.chunks_seen, size(repack.bytes_seen))),
            ("compressed", repack.chunks_compressed.to_string()),
            ("made deltas", repack.deltas_made.to_string()),
            ("damaged", repack.damaged_chunks.to_string()),
            ("space saved", size(repack.saved_bytes)),
        ]),
        JobReport::Backup(backup) => {
            let line = format!("backed up {} to {}", size(backup.size), terminal::escaped(&backup.dir));
            // Only an update counts what it copies.
            match progress.done {
                0 => terminal::print(line),
                copied_bytes => {
                    terminal::print(format_args!("{line}, and copied {} of it", size(copied_bytes)))
                }
            }
        }
        other => terminal::print_json(other),
    }
}

fn print_scrub(scrub: &ScrubReport) -> anyhow::Result<()> {
    terminal::print_fields(&[
        ("chunks checked", format!("{} ({})", scrub.chunks_checked, size(scrub.bytes_checked))),
        ("damaged chunks", scrub.damaged_chunks.to_string()),
        ("damaged objects", scrub.damaged_objects.to_string()),
    ])?;
    for object in &scrub.damaged {
        terminal::print(format_args!("{}  {}", object.id, terminal::escaped(&object.held_as.join(", "))))?;
    }
    match scrub.damaged_objects.saturating_sub(scrub.damaged.len() as u64) {
        0 => Ok(()),
        more => terminal::print(format_args!("and {more} more")),
    }
}
