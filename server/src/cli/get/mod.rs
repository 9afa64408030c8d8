//! `quern get`: downloads an object, a tree or many names, and checks their ids.

mod partial;
mod prefix;
mod tree;

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use quern_client::{Bucket, Download, Error, FileSeed, Key, ObjectInfo};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
};

use self::{partial::Partial, prefix::Folder, tree::Workplace};
use super::{
    remote::{Common, InBucket, KeyKind},
    terminal::{self, Misuse},
};

#[derive(clap::Args)]
pub struct Args {
    /// An id of 64 hex digits, or a name
    #[arg(value_name = "ID|NAME", required_unless_present = "prefix")]
    key: Option<String>,
    /// Write to this file, which appears only once it is whole, or to this folder. Without it, or with -,
    /// standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Unpack a tree. It replaces the folder of -o, and all that was in it
    #[arg(long, requires = "output", conflicts_with_all = ["seed", "prefix"])]
    tree: bool,
    /// Download every name that starts with this into the folder of -o, under what follows the prefix's last /
    #[arg(long, value_name = "TEXT", requires = "output", conflicts_with_all = ["seed", "key", "by_name"])]
    prefix: Option<String>,
    /// With --prefix: how many downloads run at once
    #[arg(short, long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    /// Take from this file, such as an older version, whatever it shares with the object. May be repeated
    #[arg(long, value_name = "FILE")]
    seed: Vec<PathBuf>,
    #[command(flatten)]
    kind: KeyKind,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    bucket: InBucket,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let output = args.output.as_deref().filter(|path| path.as_os_str() != "-");
    let folder = || output.ok_or_else(|| Misuse("with --tree or --prefix, -o takes a folder".into()));
    let text = args.key.as_deref().unwrap_or_default();
    match &args.prefix {
        Some(prefix) => get_prefix(&args, prefix, folder()?),
        None if args.tree => get_tree(&args, text, folder()?),
        None => get_object(&args, text, output),
    }
}

fn get_prefix(args: &Args, prefix: &str, root: &Path) -> anyhow::Result<ExitCode> {
    let folder = Folder { bucket: &args.bucket.open(&args.common.remote)?, prefix, root };
    args.common.remote.run(async {
        let interrupted = interruption()?;
        tokio::select! {
            saved_all = folder.fill(args.jobs.into(), args.common.json) => saved_all.map(terminal::exit_code),
            status = interrupted => Ok(status),
        }
    })
}

fn get_tree(args: &Args, text: &str, folder: &Path) -> anyhow::Result<ExitCode> {
    let (key, bucket) = (args.kind.parse(text)?, args.bucket.open(&args.common.remote)?);
    let cannot_save = || format!("cannot save {}", folder.display());
    args.common.remote.run(async {
        let download = bucket.get(&key).await.with_context(|| terminal::escaped(text))?;
        let (info, interrupted) = (download.info().clone(), interruption()?);
        let workplace = Workplace::open(folder).with_context(cannot_save)?;
        if let Some(status) = workplace.fill(download, interrupted).await.with_context(cannot_save)? {
            return Ok(status);
        }
        workplace.publish().with_context(cannot_save)?;
        if args.common.json {
            terminal::print_json(&info)?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// To replace the file behind `/dev/stdout` would lose what it has.
fn is_stdout(path: &Path) -> bool {
    let both = rustix::fs::stat(path).ok().zip(rustix::fs::fstat(io::stdout()).ok());
    both.is_some_and(|(named, open)| (named.st_dev, named.st_ino) == (open.st_dev, open.st_ino))
}

async fn begin(bucket: &Bucket, key: &Key, seed: Option<FileSeed>) -> Result<Download, Error> {
    match seed {
        Some(seed) => bucket.stat(key).await.map(|info| bucket.get_changes(info, Arc::new(seed))),
        None => bucket.get(key).await,
    }
}

fn get_object(args: &Args, text: &str, output: Option<&Path>) -> anyhow::Result<ExitCode> {
    let (key, output) = (args.kind.parse(text)?, output.filter(|path| args.common.json || !is_stdout(path)));
    ensure!(
        output.is_some() || !args.common.json,
        Misuse("--json needs -o FILE, or it would mix with the object".into())
    );
    ensure!(
        !output.is_some_and(|path| path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")),
        Misuse("-o takes the path of a file, not of a folder, unless --tree or --prefix is given".into())
    );
    let bucket = args.bucket.open(&args.common.remote)?;
    let mut seed = None;
    for path in &args.seed {
        let added = File::open(path).and_then(|file| seed.get_or_insert_with(FileSeed::default).add(file));
        added.with_context(|| format!("cannot read the seed {}", path.display()))?;
    }
    let start = async |seed| begin(&bucket, &key, seed).await.with_context(|| terminal::escaped(text));
    args.common.remote.run(async {
        let Some(path) = output else {
            let (mut download, stdout) = (start(seed).await?, io::stdout());
            let bar = if stdout.is_terminal() { ProgressBar::hidden() } else { bar_for(&download) };
            // Standard output's own buffer would search the bytes for line ends.
            copy(&mut download, &stdout.as_fd().try_clone_to_owned()?.into(), &bar).await?;
            return Ok(ExitCode::SUCCESS);
        };
        let cannot_save = || format!("cannot save {}", path.display());
        let info = if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            // A device or a pipe must be written to, not replaced.
            let mut download = start(seed).await?;
            let (out, bar) = (File::options().write(true).open(path), bar_for(&download));
            copy(&mut download, &out.with_context(cannot_save)?, &bar).await.with_context(cannot_save)?;
            download.info().clone()
        } else {
            let interrupted = interruption()?;
            let partial = Partial::open(path).with_context(cannot_save)?;
            let seed = partial.resume(seed)?;
            let saving = async {
                let download = start(seed).await?;
                let bar = bar_for(&download);
                save(download, partial, &bar).await.with_context(cannot_save)
            };
            tokio::select! {
                saved = saving => saved?,
                status = interrupted => return Ok(status),
            }
        };
        if args.common.json {
            terminal::print_json(&info)?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn save(mut download: Download, partial: Partial, bar: &ProgressBar) -> anyhow::Result<ObjectInfo> {
    if let Err(error) = copy(&mut download, partial.file(), bar).await {
        // Wrong bytes are worth nothing, and a full disk needs its space back.
        if !matches!(
            error.downcast_ref(),
            Some(Error::Broken(_) | Error::Unreachable { .. } | Error::Refused(_))
        ) {
            partial.discard();
        }
        return Err(error);
    }
    let size_bytes = download.info().size;
    spawn_blocking(move || partial.finish(size_bytes)).await??;
    Ok(download.info().clone())
}

fn bar_for(download: &Download) -> ProgressBar {
    terminal::transfer_bar(Some(download.info().size))
}

async fn copy(download: &mut Download, mut out: &File, bar: &ProgressBar) -> anyhow::Result<()> {
    while let Some(piece) = download.next_piece().await? {
        out.write_all(&piece).map_err(terminal::output_error)?;
        bar.inc(piece.len() as u64);
    }
    Ok(())
}

/// Catches Ctrl-C and SIGTERM from now on, and gives the status that a shell would.
/// SIGHUP is left alone, because catching it would undo `nohup`.
fn interruption() -> io::Result<impl Future<Output = ExitCode>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        let kind = tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        };
        ExitCode::from(128 + kind.as_raw_value() as u8)
    })
}
