//! The hidden file that a download fills. It outlives an interruption, so that the next try can resume.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use quern_client::FileSeed;
use rustix::{fs::OFlags, process::geteuid};

pub fn hidden_beside(target: &Path, extension: &str) -> anyhow::Result<PathBuf> {
    let name = target.file_name().context("it has no name")?;
    Ok(target.with_file_name(format!(".quern-{:.16}.{extension}", blake3::hash(name.as_bytes()).to_hex())))
}

/// Locks what was opened at such a hidden path.
pub fn claim(file: &File, path: &Path, is_fit: impl Fn(&fs::Metadata) -> bool) -> anyhow::Result<()> {
    // The name can be guessed, so in a shared folder someone else may have put something there.
    let opened = file.metadata()?;
    let is_ours = is_fit(&opened) && opened.uid() == geteuid().as_raw() && !path.is_symlink();
    ensure!(is_ours, "{} is in the way: remove it", path.display());
    // Whoever had the lock may have renamed the file since we opened it.
    let is_alone =
        file.try_lock().is_ok() && fs::symlink_metadata(path).is_ok_and(|now| now.ino() == opened.ino());
    ensure!(is_alone, "another quern get is writing it");
    Ok(())
}

pub struct Partial {
    file: File,
    path: PathBuf,
    target: PathBuf,
    /// Those of the file that it will replace.
    permissions: Option<Permissions>,
}

impl Partial {
    /// Opens what an earlier download to `target` left, or else an empty file.
    pub fn open(target: &Path) -> anyhow::Result<Self> {
        let mode = fs::metadata(target).ok().map(|existing| existing.mode() & 0o777);
        let target = if mode.is_some() { target.canonicalize()? } else { std::path::absolute(target)? };
        let path = hidden_beside(&target, "partial")?;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(mode.map_or(0o666, |mode| mode | 0o600))
            .custom_flags(OFlags::NOFOLLOW.bits() as i32)
            .open(&path)
            .with_context(|| path.display().to_string())?;
        claim(&file, &path, |opened| opened.is_file() && opened.nlink() == 1)?;
        Ok(Self { file, path, target, permissions: mode.map(Permissions::from_mode) })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Adds what it has to the seed, if it has anything.
    pub fn resume(&self, mut seed: Option<FileSeed>) -> io::Result<Option<FileSeed>> {
        if !self.is_empty() {
            seed.get_or_insert_default().resume(self.file.try_clone()?);
        }
        Ok(seed)
    }

    pub fn is_empty(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.len() == 0)
    }

    pub fn discard(self) {
        let _already_gone = fs::remove_file(&self.path);
    }

    pub fn finish(self, size_bytes: u64) -> io::Result<()> {
        self.file.set_len(size_bytes)?;
        if let Some(permissions) = &self.permissions {
            self.file.set_permissions(permissions.clone())?;
        }
        // Otherwise a power cut could leave the name with only part of the bytes.
        self.file.sync_all()?;
        fs::rename(&self.path, &self.target)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let is_in_place =
            |file: fs::Metadata| self.file.metadata().is_ok_and(|ours| ours.ino() == file.ino());
        if self.is_empty() && fs::metadata(&self.path).is_ok_and(is_in_place) {
            let _already_gone = fs::remove_file(&self.path);
        }
    }
}
