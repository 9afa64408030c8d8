//! Stock git makes the repositories, and judges what we make of them. The card is the host shim, or with
//! `QUERN_TEST_GPU=1` a real one.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod fuzz;
mod histories;
mod repacks;
mod verdicts;

use std::{
    fs,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Output},
    time::Duration,
};

use quern_gpu::{Settings, git::OwnDesks};
use tempfile::TempDir;

use crate::{Checked, Crew, Repacked, Result, fsck, repack};

const MEMORY_BYTES: u64 = 64 << 20;

fn cores() -> Crew<'static> {
    Crew::new(None, MEMORY_BYTES, &|| true)
}

/// They are small, so that the work takes several batches.
fn desks() -> OwnDesks {
    let mut settings = Settings::default();
    (settings.gpu_memory_bytes, settings.gpu_timeout) = (3 << 20, Duration::from_mins(2));
    if std::env::var_os("QUERN_TEST_GPU").is_some() {
        OwnDesks::open(settings)
    } else {
        OwnDesks::on_shim(settings)
    }
}

/// A bare repository.
struct Sample(TempDir);

impl Sample {
    fn empty(hash: &str) -> Self {
        let sample = Self(TempDir::new().unwrap());
        sample.git(&format!("init --quiet --bare --template= --initial-branch main --object-format {hash}"));
        sample
    }

    fn of(hash: &str, seed: u64, commits: usize) -> Self {
        let sample = Self::empty(hash);
        sample.feed(
            "-c fastimport.unpackLimit=0 fast-import --quiet",
            &histories::make_up(seed, commits, 2 * (20 + 12 * usize::from(hash == "sha256"))),
        );
        sample
    }

    fn copy(&self) -> Self {
        let copy = Self(TempDir::new().unwrap());
        assert!(Command::new("cp").arg("-rT").args([self.path(), copy.path()]).status().unwrap().success());
        copy
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn try_git(&self, arguments: &str, input: &[u8]) -> Output {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input).and_then(|()| file.rewind()).unwrap();
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        git.args(["-c", "user.name=Tests", "-c", "user.email=tests@example.invalid"])
            .args(arguments.split(' '));
        git.current_dir(self.path()).stdin(file).output().unwrap()
    }

    fn feed(&self, arguments: &str, input: &[u8]) -> String {
        let Output { status, stdout, stderr } = self.try_git(arguments, input);
        assert!(status.success(), "git {arguments}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8_lossy(&stdout).trim().into()
    }

    fn git(&self, arguments: &str) -> String {
        self.feed(arguments, b"")
    }

    /// A loose object of any form.
    fn add(&self, kind: &str, bytes: &[u8]) -> String {
        self.feed(&format!("hash-object -w --literally --stdin -t {kind}"), bytes)
    }

    fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::remove_file(&path).ok();
        fs::write(path, bytes).unwrap();
    }

    fn pack_files(&self, ending: &str) -> Vec<PathBuf> {
        let paths =
            fs::read_dir(self.path().join("objects/pack")).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == ending)).collect()
    }

    fn objects(&self) -> String {
        self.git("cat-file --batch-all-objects --batch-check")
    }

    /// Its status forgets an error in a tag's tagger if another header follows.
    fn git_accepts(&self) -> bool {
        let Output { status, stderr, .. } = self.try_git("fsck --full --no-dangling", b"");
        status.success() && !stderr.starts_with(b"error in tag")
    }

    fn fsck(&self) -> Checked {
        fsck(self.path(), &cores()).unwrap()
    }

    fn repack(&self) -> Result<Repacked> {
        repack(self.path(), false, &cores())
    }

    /// Nothing may be lost or added, and git must take the pack and its bitmaps.
    fn repack_with(&self, is_deep: bool, crew: &Crew) -> Repacked {
        let before = self.objects();
        let repacked = repack(self.path(), is_deep, crew).unwrap();
        assert_eq!(self.objects(), before);
        self.git("fsck --full --no-dangling");
        self.git(&format!("verify-pack objects/pack/{}", repacked.pack.as_ref().unwrap()));
        if !self.path().join("shallow").exists() {
            self.git("rev-list --test-bitmap main");
        }
        assert!(self.fsck().is_sound());
        repacked
    }
}
