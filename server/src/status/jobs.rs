//! Each job's latest run: its progress, or how it ended.

use maud::{Markup, html};
use quern_proto::wire::{JobProgress, JobReport, JobRun, JobState};
use quern_service::{Jobs, KINDS};

use super::units::{age, counted, percent, share, size};

pub fn section(jobs: &Jobs) -> Markup {
    html! {
        section #jobs {
            h2 { "Jobs" }
            p.quiet { "The latest run of each." }
            table {
                @for &kind in KINDS {
                    tr {
                        th { (kind.as_str()) }
                        @match jobs.find(kind, None) {
                            Some(run) => (cells(&run)),
                            None => td.prose.quiet colspan="2" { "Has not run" },
                        }
                    }
                }
            }
        }
    }
}

fn cells(run: &JobRun) -> Markup {
    let JobProgress { done, total } = run.progress;
    html! {
        @match run.state {
            JobState::Queued => td.prose colspan="2" { "Queued" },
            JobState::Running => @if total > 0 {
                td.prose { progress value=(done) max=(total) {} } td { (percent(share(done, total).min(1.0))) }
            } @else {
                td.prose { progress {} } td { "Running" }
            },
            _ => {
                td.prose {
                    @if let Some(report) = &run.report { (summary(report)) }
                    @if let Some(error) = &run.error { span.pill.bad { "Failed" } " " (error) }
                }
                td.quiet { @if let Some(Ok(ended)) = run.ended.as_deref().map(str::parse) { (age(ended)) " ago" } }
            },
        }
    }
}

/// Names no object, since a monitor may not read them.
fn summary(report: &JobReport) -> String {
    match report {
        JobReport::Gc(gc) => format!("Freed {}", size(gc.freed_bytes)),
        JobReport::Scrub(scrub) if scrub.damaged_objects > 0 => {
            format!("Found {}", counted(scrub.damaged_objects, "damaged object"))
        }
        JobReport::Scrub(scrub) if scrub.damaged_chunks > 0 => {
            format!("Found {} that no object uses", counted(scrub.damaged_chunks, "damaged chunk"))
        }
        JobReport::Scrub(scrub) => format!("Checked {}, all sound", size(scrub.bytes_checked)),
        JobReport::Repack(repack) => {
            format!("Saved {}, with {}", size(repack.saved_bytes), counted(repack.deltas_made, "delta"))
        }
        JobReport::Backup(backup) => format!("Copied {} to {}", size(backup.size), backup.dir),
        _ => "Finished".into(),
    }
}
