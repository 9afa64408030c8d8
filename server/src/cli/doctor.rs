//! `quern doctor`: which GPUs Quern can use or why none, or what is wrong with a running daemon.

use std::{collections::BTreeSet, env, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::Context;
use quern_gpu::{Engine, Error, Mode, OLDEST_CARD, OLDEST_DRIVER, Settings};
use quern_proto::wire::ProblemList;
use serde::Serialize;

use super::{
    remote::{Credentials, DEFAULT_SERVER, block_on},
    terminal,
};
use crate::config;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Test only the cards that this configuration would use
    #[arg(long, value_name = "FILE", conflicts_with = "server")]
    config: Option<PathBuf>,
    /// List a running daemon's problems instead, and fail if it has any [default URL: as for other commands]
    #[arg(long, value_name = "URL", help_heading = "Connection")]
    server: Option<Option<String>>,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(Serialize)]
struct Finding {
    index: u16,
    name: Option<String>,
    driver: Option<String>,
    memory_bytes: Option<u64>,
    /// Why it cannot be used. Without one, it passed the self-test.
    trouble: Option<String>,
}

fn examine(index: u16) -> Result<Finding, Error> {
    let mut settings = Settings::default();
    settings.mode = Mode::Gpu;
    settings.gpus = vec![index];
    settings.staging_bytes = Settings::MIN_STAGING_BYTES;
    let card = Engine::start(&settings, Arc::new(()))?.cards().pop().ok_or(Error::NoCard)?;
    Ok(Finding {
        index,
        name: Some(card.name),
        driver: card.driver,
        memory_bytes: card.memory_total_bytes,
        trouble: None,
    })
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.server.clone() {
        Some(url) => {
            let url = url.or_else(|| env::var("QUERN_SERVER").ok());
            ask_daemon(url.as_deref().unwrap_or(DEFAULT_SERVER), &args)
        }
        None => test_cards(&args),
    }
}

fn ask_daemon(url: &str, args: &Args) -> anyhow::Result<ExitCode> {
    // The system accepts connections for a daemon that has stopped.
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);
    let problems = block_on(async {
        let answer = tokio::time::timeout(PATIENCE, args.credentials.client(url)?.problems()).await;
        Ok(answer.map_err(|_| anyhow::anyhow!("the daemon has not answered within {PATIENCE:?}"))??)
    })?;
    if args.json {
        terminal::print_json(&ProblemList::from_iter(problems.iter().cloned()))?;
    } else if problems.is_empty() {
        terminal::print("no problems")?;
    } else {
        for problem in &problems {
            let [kind, since, detail] =
                [&problem.kind, &problem.since, &problem.detail].map(|text| terminal::without_controls(text));
            terminal::print(format_args!("{kind}, since {since}\n  {detail}"))?;
        }
    }
    Ok(terminal::exit_code(problems.is_empty()))
}

/// The cards to test, or why there are none. With no configuration, that is all that the driver finds.
fn cards(args: &Args) -> anyhow::Result<Result<Vec<u16>, String>> {
    let read = |path: &PathBuf| config::read_file(path).with_context(|| path.display().to_string());
    let count = || quern_gpu::count_cards().map_err(|cause| cause.to_string());
    Ok(match args.config.as_ref().map(read).transpose()?.map(|config| config.engine) {
        None => count().map(|count| (0..count).collect()),
        Some(engine) if engine.mode == Mode::Cpu => Err("engine.mode is cpu".into()),
        Some(engine) if engine.gpus.is_empty() => Err("engine.gpus lists no card".into()),
        Some(engine) => count().map(|_| BTreeSet::from_iter(engine.gpus).into_iter().collect()),
    })
}

/// Having no GPU is not a failure: the daemon then runs on the CPU.
fn test_cards(args: &Args) -> anyhow::Result<ExitCode> {
    let cards = cards(args)?;
    let examine_or_explain = |index| {
        examine(index).unwrap_or_else(|cause| Finding {
            index,
            name: None,
            driver: None,
            memory_bytes: None,
            trouble: Some(cause.to_string()),
        })
    };
    let gpus = Vec::from_iter(cards.iter().flatten().copied().map(examine_or_explain));
    let no_gpu = cards.err();
    let cores = std::thread::available_parallelism()?.get();
    if args.json {
        terminal::print_json(&serde_json::json!({
            "gpus": gpus, "no_gpu": no_gpu, "cpu_cores": cores, "oldest_driver": OLDEST_DRIVER, "oldest_card": OLDEST_CARD,
        }))?;
        return Ok(ExitCode::SUCCESS);
    }

    let labels = Vec::from_iter(gpus.iter().map(|gpu| format!("GPU {}", gpu.index)));
    let mut fields = Vec::from_iter(no_gpu.map(|cause| ("GPU", format!("none: {cause}"))));
    for (label, gpu) in labels.iter().zip(&gpus) {
        let facts = [
            gpu.name.clone(),
            gpu.memory_bytes.map(terminal::size),
            gpu.driver.as_ref().map(|driver| format!("driver {driver}")),
        ];
        let verdict = gpu
            .trouble
            .as_ref()
            .map_or("passed the self-test".to_owned(), |cause| format!("not usable: {cause}"));
        fields.push((label, Vec::from_iter(facts.into_iter().flatten().chain([verdict])).join(", ")));
    }
    fields.push(("CPU", format!("{cores} cores, which do all the work if there is no GPU")));
    fields.push(("oldest driver", OLDEST_DRIVER.to_owned()));
    fields.push(("oldest card", format!("compute capability {OLDEST_CARD}")));
    terminal::print_fields(&fields)?;
    Ok(ExitCode::SUCCESS)
}
