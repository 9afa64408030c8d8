//! `quern get --tree`: unpacks a tree beside its folder, and then swaps the two.

use std::{
    env,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes};
use quern_client::Download;
use rustix::{
    fs::{CWD, RenameFlags, renameat_with, syncfs},
    io::Errno,
};
use tokio::{sync::mpsc, task::spawn_blocking};
use walkdir::WalkDir;

use super::{bar_for, partial};
use crate::cli::{terminal, tree::unpack};

const QUEUED_PIECES: usize = 16;

/// A hidden, private folder beside the target. It goes, with all that is in it, when this is dropped.
pub struct Workplace {
    path: PathBuf,
    target: PathBuf,
    /// Holds the lock.
    handle: File,
}

impl Workplace {
    pub fn open(target: &Path) -> anyhow::Result<Self> {
        // With its parent there, a `..` in the path cannot hide where it leads.
        let target = PathBuf::from_iter(std::path::absolute(target)?.components());
        let parent = target.parent().context("it has no parent")?;
        fs::create_dir_all(parent)?;
        let target = target.canonicalize().or_else(|_| {
            Ok::<_, io::Error>(parent.canonicalize()?.join(target.file_name().unwrap_or_default()))
        })?;
        let is_around_us = env::current_dir().is_ok_and(|current| current.starts_with(&target));
        ensure!(!is_around_us, "a tree replaces its folder, so that cannot be the current one or above it");
        let parent = target.parent().context("it has no parent")?;
        if let Ok(existing) = fs::symlink_metadata(&target) {
            ensure!(existing.is_dir(), "it is not a folder");
            ensure!(existing.dev() == parent.metadata()?.dev(), "it is a mount point: name a folder in it");
        }
        let path = partial::hidden_beside(&target, "tree")?;
        let handle =
            DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| File::open(&path));
        let handle = handle.with_context(|| path.display().to_string())?;
        partial::claim(&handle, &path, fs::Metadata::is_dir)?;
        // What a command that was killed has left.
        empty(&path)?;
        let workplace = Self { path, target, handle };
        fs::create_dir(workplace.draft())?;
        Ok(workplace)
    }

    fn draft(&self) -> PathBuf {
        self.path.join("new")
    }

    /// Returns once nothing writes here any more, and gives what `stop` gave if that came first.
    pub async fn fill<T>(
        &self,
        download: Download,
        stop: impl Future<Output = T>,
    ) -> anyhow::Result<Option<T>> {
        let ((sender, pieces), draft) = (mpsc::channel(QUEUED_PIECES), self.draft());
        let arriving = io::BufReader::new(Arriving { pieces, piece: Bytes::new() });
        let unpacking = spawn_blocking(move || unpack(arriving, &draft));
        let stopped = tokio::select! {
            passed = pass_on(download, sender) => passed.map(|()| None),
            stopped = stop => Ok(Some(stopped)),
        };
        let unpacked = unpacking.await?;
        match stopped? {
            None => unpacked.map(|()| None),
            stopped => Ok(stopped),
        }
    }

    pub fn publish(self) -> io::Result<()> {
        let (draft, existing) = (self.draft(), fs::symlink_metadata(&self.target).ok());
        if let Some(existing) = &existing {
            fs::set_permissions(&draft, existing.permissions())?;
        }
        // Otherwise a power cut could leave the new names without their bytes.
        syncfs(&self.handle)?;
        if existing.is_none() {
            return fs::rename(draft, &self.target);
        }
        match renameat_with(CWD, &draft, CWD, &self.target, RenameFlags::EXCHANGE) {
            // A network file system cannot exchange.
            Err(Errno::INVAL | Errno::NOSYS) => {
                let old = self.path.join("old");
                fs::rename(&self.target, &old)?;
                fs::rename(draft, &self.target).inspect_err(|_| _ = fs::rename(old, &self.target))
            }
            Err(Errno::XDEV) => {
                Err(io::Error::other("it cannot be moved, as in a container's image: remove it first"))
            }
            exchanged => Ok(exchanged?),
        }
    }
}

impl Drop for Workplace {
    fn drop(&mut self) {
        if let Err(cause) = empty(&self.path).and_then(|()| fs::remove_dir(&self.path)) {
            terminal::warn(format_args!("cannot remove {}", self.path.display()), cause);
        }
    }
}

/// Unlike `remove_dir_all`, it gets into read-only folders, and leaves what is mounted there alone.
fn empty(folder: &Path) -> io::Result<()> {
    let (device, mut folders) = (folder.metadata()?.dev(), Vec::new());
    for entry in WalkDir::new(folder).min_depth(1).same_file_system(true) {
        let entry = entry?;
        if !entry.file_type().is_dir() {
            fs::remove_file(entry.path())?;
        } else if entry.metadata()?.dev() == device {
            let _may_be_anothers = fs::set_permissions(entry.path(), Permissions::from_mode(0o700));
            folders.push(entry.into_path());
        }
    }
    folders.iter().rev().try_for_each(fs::remove_dir)
}

async fn pass_on(mut download: Download, sender: mpsc::Sender<Bytes>) -> anyhow::Result<()> {
    let bar = bar_for(&download);
    while let Some(piece) = download.next_piece().await? {
        bar.inc(piece.len() as u64);
        // Only a failure ends the unpacking early.
        if sender.send(piece).await.is_err() {
            break;
        }
    }
    Ok(())
}

struct Arriving {
    pieces: mpsc::Receiver<Bytes>,
    piece: Bytes,
}

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty()
            && let Some(piece) = self.pieces.blocking_recv()
        {
            self.piece = piece;
        }
        (&mut self.piece).reader().read(buffer)
    }
}
