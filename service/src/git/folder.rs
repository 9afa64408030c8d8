//! A mirror on disk: a bare repository that appears and goes in one step. Every call blocks.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use walkdir::WalkDir;

/// Has the repository's path. Its time is when the mirror was last used.
const LABEL: &str = "quern-repository";
/// Its time is when the mirror was last checked, and it says how many packs that left.
const CHECKED: &str = "quern-checked";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Folder(pub PathBuf);

#[derive(Clone, Copy)]
pub struct Survey {
    pub bytes: u64,
    pub packs: usize,
    pub last_used: SystemTime,
    /// `None` if it never was.
    pub last_checked: Option<SystemTime>,
    pub packs_when_checked: usize,
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_dir_all(path)
        .or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

impl Folder {
    /// The whole ones in a bucket's folder. Whatever else is there was left by a kill, and goes.
    pub fn all_in(bucket: &Path) -> io::Result<Vec<Self>> {
        let mut whole = Vec::new();
        for entry in fs::read_dir(bucket)? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "git") && path.join(LABEL).exists() {
                whole.push(Self(path));
            } else {
                remove(&path)?;
            }
        }
        Ok(whole)
    }

    fn draft(&self) -> PathBuf {
        self.0.with_extension("new")
    }

    /// An empty folder to clone into.
    pub fn begin(&self) -> io::Result<PathBuf> {
        self.abandon()?;
        fs::create_dir_all(self.draft()).map(|()| self.draft())
    }

    pub fn abandon(&self) -> io::Result<()> {
        remove(&self.draft())
    }

    pub fn publish(&self, label: &str) -> io::Result<()> {
        fs::write(self.draft().join(LABEL), label)?;
        remove(&self.0)?;
        fs::rename(self.draft(), &self.0)
    }

    pub fn remove(&self) -> io::Result<()> {
        self.abandon()?;
        fs::rename(&self.0, self.draft()).ok();
        self.abandon()
    }

    /// Removes what a fetch that was killed has left, since its locks would fail every later one.
    pub fn tidy(&self) -> io::Result<()> {
        let entries =
            WalkDir::new(&self.0).into_iter().filter_map(Result::ok).filter(|it| it.file_type().is_file());
        let is_leftover =
            |name: &str| name.starts_with("tmp_") || name == "packed-refs.new" || name.ends_with(".keep");
        let refs = self.0.join("refs");
        for entry in entries {
            let name = entry.file_name().to_string_lossy();
            // A branch may have any name but that of a lock.
            if name.ends_with(".lock") || (is_leftover(&name) && !entry.path().starts_with(&refs)) {
                fs::remove_file(entry.path())
                    .or_else(|cause| if entry.path().exists() { Err(cause) } else { Ok(()) })?;
            }
        }
        Ok(())
    }

    pub fn note_use(&self) -> io::Result<()> {
        File::open(self.0.join(LABEL))?.set_modified(SystemTime::now())
    }

    pub fn note_check(&self) -> io::Result<()> {
        fs::write(self.0.join(CHECKED), self.survey().map_or(0, |survey| survey.packs).to_string())
    }

    pub fn label(&self) -> String {
        fs::read_to_string(self.0.join(LABEL)).unwrap_or_default()
    }

    /// `None` if it is not there.
    pub fn survey(&self) -> Option<Survey> {
        let time_of = |name| fs::metadata(self.0.join(name)).and_then(|file| file.modified()).ok();
        let packs_when_checked =
            fs::read_to_string(self.0.join(CHECKED)).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
        let mut survey = Survey {
            bytes: 0,
            packs: 0,
            last_used: time_of(LABEL)?,
            last_checked: time_of(CHECKED),
            packs_when_checked,
        };
        for entry in WalkDir::new(&self.0).into_iter().flatten() {
            survey.bytes += entry.metadata().map_or(0, |file| file.blocks() * 512);
            survey.packs += usize::from(entry.path().extension().is_some_and(|ending| ending == "pack"));
        }
        Some(survey)
    }
}
