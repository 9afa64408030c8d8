//! `quern put`: stores files, folders or standard input, and prints what `b3sum` would.

mod earlier;
mod inputs;
mod parts;
mod retry;
mod send;
mod source;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Component, Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use quern_client::Bucket;
use quern_proto::{Name, wire::Stored};
use quern_service::config::Interval;
use serde::Serialize;

use self::{
    inputs::{Input, Inputs, STDIN, is_stdin},
    retry::Retries,
    send::Sender,
    source::{Source, reading},
};
use super::{
    remote::{Common, InBucket, KeyKind, dooms_the_rest},
    terminal::{self, Misuse},
};

/// A pipe that ends within this is kept in memory, and so can be sent again.
const KEPT_PIPE_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders. With none, or with -, standard input
    #[arg(value_name = "FILE", default_value = STDIN, hide_default_value = true)]
    paths: Vec<PathBuf>,
    /// Store each folder as one object, with its links, empty folders and executable bits
    #[arg(long)]
    tree: bool,
    /// Store the one file or tree under this name
    #[arg(long, conflicts_with_all = ["names", "prefix"])]
    name: Option<Name>,
    /// Store each file under its path
    #[arg(long)]
    names: bool,
    /// Store each file under this text followed by its path
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Send only what differs from this object of the bucket [default: a large file's last version]
    #[arg(long, value_name = "ID|NAME")]
    base: Option<String>,
    /// Send every byte in one request, which is faster on a fast network
    #[arg(long, conflicts_with = "base")]
    whole: bool,
    /// How long to go on trying while the daemon is away, or "off" [default: 60s, and 10s until it first answers]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| Interval::try_from(text.to_owned()))]
    retry_for: Option<Interval>,
    /// How many uploads run at once
    #[arg(short, long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    bucket: InBucket,
}

#[derive(Serialize)]
struct Outcome {
    file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Name>,
    #[serde(flatten)]
    stored: Stored,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.name.is_some() {
        ensure!(
            matches!(&args.paths[..], [path] if args.tree || !path.is_dir()),
            Misuse(
                "--name takes one file, or one folder with --tree; for several, use --names or --prefix"
                    .into()
            )
        );
    }
    if let Some(path) = args.paths.iter().find(|path| args.tree && (is_stdin(path) || !path.is_dir())) {
        return Err(Misuse(format!("--tree takes folders, and {} is not one", path.display())).into());
    }
    let stdin_count = args.paths.iter().filter(|path| is_stdin(path)).count();
    ensure!(stdin_count <= 1, Misuse("standard input can be read only once".into()));
    ensure!(
        stdin_count == 0 || !(args.names || args.prefix.is_some()),
        Misuse("standard input has no path to be named after; use --name".into())
    );
    let bucket = args.bucket.open(&args.common.remote)?;
    let inputs = if args.tree { Inputs::trees(&args.paths) } else { Inputs::files(&args.paths) };
    let stored_all = args.common.remote.run(put_all(&args, &bucket, inputs.list))?;
    inputs.left_out.report();
    Ok(terminal::exit_code(stored_all && !inputs.has_failed))
}

async fn put_all(args: &Args, bucket: &Bucket, inputs: Vec<Input>) -> anyhow::Result<bool> {
    let bar = &terminal::transfer_bar(inputs.iter().map(|input| input.size_bytes).sum());
    let (retries, mut base) = (&Retries::new(args.retry_for, bar), None);
    if let Some(text) = &args.base {
        let key = KeyKind::default().parse(text)?;
        let found = retries.persist(async || bucket.base(bucket.stat(&key).await?.id).await).await;
        base = Some(found.with_context(|| format!("--base {}", terminal::escaped(text)))?);
    }
    let sender = &Sender { bucket, retries, bar, base, is_whole: args.whole };
    let mut uploads = stream::iter(inputs.into_iter().enumerate())
        .map(
            |(index, input)| async move { (index, (input.path.clone(), put_one(args, sender, input).await)) },
        )
        .buffer_unordered(args.jobs.into());
    // Lines come out in the order of the files, but one large file does not hold up the uploads behind it.
    let (mut waiting, mut printed, mut stored_all) = (BTreeMap::new(), 0, true);
    while let Some((index, outcome)) = uploads.next().await {
        waiting.insert(index, outcome);
        while let Some((path, outcome)) = waiting.remove(&printed) {
            match outcome {
                Ok(outcome) if args.common.json => bar.suspend(|| terminal::print_json(&outcome))?,
                Ok(outcome) => bar.suspend(|| terminal::print(b3sum_line(&outcome)))?,
                Err(error) if dooms_the_rest(&error) => return Err(error),
                Err(error) => {
                    bar.suspend(|| terminal::warn(path.display(), error));
                    stored_all = false;
                }
            }
            printed += 1;
        }
    }
    Ok(stored_all)
}

async fn put_one(
    args: &Args,
    sender: &Sender<'_>,
    Input { path, tree, .. }: Input,
) -> anyhow::Result<Outcome> {
    let name = match (&args.prefix, args.names) {
        (None, false) => args.name.clone(),
        (prefix, _) => Some(name_from_path(prefix.as_deref().unwrap_or_default(), &path)?),
    };
    let file = path.to_string_lossy().into_owned();
    let opened = match tree {
        Some(tree) => Opened::Repeatable(Source::Tree(tree)),
        None => reading(move || open(&path)).await?,
    };
    let stored = match opened {
        Opened::Repeatable(source) => sender.send(name.as_ref(), &file, source).await?,
        Opened::Once(stream) => sender.send_once(name.as_ref(), stream).await?,
    };
    Ok(Outcome { file, name, stored })
}

enum Opened {
    Repeatable(Source),
    Once(Box<dyn Read + Send>),
}

/// Opening a named pipe waits for its writer.
fn open(path: &Path) -> io::Result<Opened> {
    let mut stream: Box<dyn Read + Send> = Box::new(io::stdin());
    if !is_stdin(path) {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        // Files under /proc and /sys claim to be empty, or to fill one page.
        if metadata.is_file() && metadata.len() > rustix::param::page_size() as u64 {
            return Ok(Opened::Repeatable(Source::File(file, metadata.len())));
        }
        stream = Box::new(file);
    }
    let mut start = Vec::new();
    Ok(if (stream.by_ref().take(KEPT_PIPE_BYTES).read_to_end(&mut start)? as u64) < KEPT_PIPE_BYTES {
        Opened::Repeatable(Source::Memory(start))
    } else {
        Opened::Once(Box::new(io::Cursor::new(start).chain(stream)))
    })
}

/// A name does not start with `/` or `./`.
fn name_from_path(prefix: &str, path: &Path) -> anyhow::Result<Name> {
    let relative: PathBuf =
        path.components().filter(|part| !matches!(part, Component::RootDir | Component::CurDir)).collect();
    let relative = relative.to_str().context("the path is not UTF-8, so it cannot be a name")?;
    Ok(format!("{prefix}{relative}").try_into()?)
}

fn b3sum_line(Outcome { file, stored, .. }: &Outcome) -> String {
    let escaped = if io::stdout().is_terminal() {
        terminal::escaped(file)
    } else {
        file.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r")
    };
    format!("{}{}  {escaped}", if escaped == *file { "" } else { "\\" }, stored.id)
}
