//! `quern git`: checks and repacks any repository, with no daemon.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail};
use bytesize::ByteSize;
use quern_git::{Crew, Severity};
use quern_gpu::{Mode, git::OwnDesks};
use serde::Serialize;

use super::terminal::{self, counted};
use crate::{config, daemon};

/// The cores are done with less before a card has started.
const WORTH_A_CARD_BYTES: u64 = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check every object, its form and its links, and fail if `git fsck` would
    Fsck(Common),
    /// Replace all packs and loose objects with one pack and its bitmap
    Repack {
        #[command(flatten)]
        common: Common,
        /// Search for deltas as widely as `git repack --window=250`
        #[arg(long)]
        deep: bool,
    },
}

#[derive(clap::Args)]
struct Common {
    /// A bare repository, or a work tree
    #[arg(value_name = "REPO")]
    repository: PathBuf,
    /// Who does the byte work: auto, gpu or cpu [default: auto]
    #[arg(long, value_name = "MODE")]
    engine: Option<Mode>,
    /// Take the card and its memory from this configuration's [engine]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Host memory for objects' bytes. Up to a KiB for each object comes on top
    #[arg(long, value_name = "SIZE", default_value = "2GiB")]
    memory: ByteSize,
    /// Print JSON, with each step's time
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Every pack stays open.
    daemon::raise_limit();
    match args.command {
        Command::Fsck(common) => {
            let checked = common.work(quern_git::fsck)?;
            if !common.json {
                for finding in &checked.findings {
                    let word = if finding.severity == Severity::Warning { "warning" } else { "error" };
                    terminal::print(format_args!(
                        "{word}: {}",
                        terminal::without_controls(&finding.to_string())
                    ))?;
                }
                let verdict = if checked.is_sound() { "sound" } else { "not sound" };
                let (objects, size) = (counted(checked.objects, "object"), terminal::size(checked.bytes));
                terminal::print(format_args!("checked {objects} of {size}: {verdict}"))?;
            }
            Ok(terminal::exit_code(checked.is_sound()))
        }
        Command::Repack { common, deep } => {
            let repacked = common.work(|path, crew| quern_git::repack(path, deep, crew))?;
            if !common.json {
                let [before, after] = [repacked.bytes_before, repacked.bytes].map(terminal::size);
                terminal::print(format_args!(
                    "packed {} in {after}, from {before}",
                    counted(repacked.objects, "object")
                ))?;
            }
            Ok(ExitCode::SUCCESS)
        }
    }
}

impl Common {
    fn work<T: Serialize>(
        &self,
        work: impl FnOnce(&Path, &Crew) -> quern_git::Result<T>,
    ) -> anyhow::Result<T> {
        let read = |path: &PathBuf| config::read_file(path).with_context(|| path.display().to_string());
        let settings = self.config.as_ref().map(read).transpose()?.unwrap_or_default().engine.settings();
        let mode = self.engine.unwrap_or(settings.mode);
        let wants_card = mode == Mode::Gpu
            || (mode == Mode::Auto && quern_git::packed_bytes(&self.repository)? >= WORTH_A_CARD_BYTES);
        let desks = wants_card.then(|| OwnDesks::open(settings));
        // Asked for by name, a card that fails stops the work. Otherwise the cores take over.
        let failure = || desks.as_ref().filter(|_| mode == Mode::Gpu).and_then(OwnDesks::trouble);
        let goes_on = || failure().is_none();
        let crew = Crew::new(desks.as_ref().map(|desks| desks as _), self.memory.as_u64(), &goes_on);
        let outcome = work(&self.repository, &crew);
        if let Some(cause) = failure() {
            bail!("the GPU cannot do this, so try --engine cpu: {cause}");
        }
        let outcome = outcome?;
        if self.json {
            #[derive(Serialize)]
            struct Report<'a, T> {
                #[serde(flatten)]
                outcome: &'a T,
                effort: quern_git::Effort,
            }
            terminal::print_json(&Report { outcome: &outcome, effort: crew.take_effort() })?;
        }
        // The system frees the card's memory sooner than the driver does.
        std::mem::forget(desks);
        Ok(outcome)
    }
}
