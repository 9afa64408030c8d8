//! Git mirrors, once there are any: the pack cache's hits, and how fast each path checks and repacks.

use maud::{Markup, html};

use super::{
    readings::{Readings, value},
    units::{counted, latency, percent, share, size, speed},
};

pub fn section(readings: &Readings) -> Markup {
    let count = |name| readings.count(name, &[]);
    let (mirrors, sent) = (count("quern_git_mirrors"), count("quern_git_packs_sent_total"));
    let hits = sent.saturating_sub(count("quern_git_packs_made_total"));
    let effort = |work, path| {
        let labels = [("work", work), ("path", path)];
        let seconds = readings
            .find("quern_git_work_seconds_total", &labels)
            .map(value)
            .filter(|&seconds| seconds > 0.0)?;
        let bytes = readings.count("quern_git_work_bytes_total", &labels);
        Some(format!("{} at {}", latency(seconds), speed(bytes as f64 / seconds)))
    };
    html! {
        @if mirrors > 0 {
            section #git {
                h2 { "Git" }
                p.quiet {
                    (size(count("quern_git_mirror_bytes"))) " in " (counted(mirrors, "mirror")) ". "
                    (percent(share(hits, sent))) " of " (counted(sent, "pack")) " came from the pack cache."
                }
                table {
                    tr { th {} th { "Runs" } th { "GPU" } th { "CPU" } }
                    @for work in ["fsck", "repack"] {
                        tr {
                            th { (work) }
                            td { (readings.count("quern_git_runs_total", &[("work", work)])) }
                            @for path in ["gpu", "cpu"] { td { (effort(work, path).as_deref().unwrap_or("–")) } }
                        }
                    }
                }
            }
        }
    }
}
