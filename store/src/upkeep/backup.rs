//! Backups. Files never change, so most are copied while the store goes on deleting as it likes. It keeps
//! its files only for the last pass, which copies what has come since.
//!
//! An update is a backup that links to the files which the earlier one has, and checks the others.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::{Advice, fadvise};

use crate::{
    db::{backup_folder::BackupFolder, folder, image::Image, verify::verify},
    ledger::Ledger,
    types::{Error, Result, sync::Closing},
};

/// Before the last. On a store that changes faster than it is copied, more would not help.
const EARLY_PASSES: usize = 3;
/// A file's end has its index and its properties, which tell it from another that had its name.
const COMPARED_BYTES: u64 = 8 << 10;

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct BackedUp {
    pub files: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Unchecked, so that even a damaged store can be copied.
    Fresh,
    Update,
}

/// `progress` is told the bytes copied so far.
pub fn back_up(
    ledger: &Ledger,
    closing: &Closing,
    dir: &Path,
    mode: Mode,
    progress: &dyn Fn(u64),
) -> Result<BackedUp> {
    let target = BackupFolder::open(&ledger.db.folder, dir, mode == Mode::Update)?;
    let (source, files, linked) = (ledger.db.folder.db(), BTreeMap::new(), HashSet::new());
    let mut backup = Backup { source, target, closing, progress, files, linked, copied_bytes: 0 };
    let drafted = backup
        .copy_all(ledger)
        .and_then(|()| if mode == Mode::Update { backup.check(ledger) } else { Ok(()) });
    // An update that a stop has cut short goes on from its draft.
    if drafted.as_ref().is_err_and(|error| mode == Mode::Fresh || !matches!(error, Error::Closed)) {
        let _first_error_matters = backup.target.discard_draft();
    }
    drafted?;
    backup.target.publish(&ledger.db.folder).map_err(|cause| backup.failed(cause))?;
    Ok(BackedUp { files: backup.files.len() as u64 + 1, bytes: backup.files.values().sum() })
}

struct Backup<'a> {
    source: PathBuf,
    target: BackupFolder,
    closing: &'a Closing,
    progress: &'a dyn Fn(u64),
    /// Those of the draft, each with its size.
    files: BTreeMap<String, u64>,
    /// Those of them that the earlier backup had.
    linked: HashSet<String>,
    copied_bytes: u64,
}

impl Backup<'_> {
    fn copy_all(&mut self, ledger: &Ledger) -> Result<()> {
        for _ in 0..EARLY_PASSES {
            let mut files = ledger.db.live_files()?;
            files.retain(|file| !self.files.contains_key(&file.name));
            if files.iter().map(|file| file.bytes).sum::<u64>() < ledger.db.sizes.file_bytes {
                break;
            }
            files.into_iter().try_for_each(|file| self.add_sst_file(file.name))?;
        }

        let image = Image::take(&ledger.db, || ledger.pause())?;
        self.files.retain(|name, _| image.sst_files.contains(name));
        self.remove_all_but(&image.sst_files).map_err(|cause| self.failed(cause))?;
        for name in &image.sst_files {
            if !self.files.contains_key(name) {
                self.add_sst_file(name.clone())?;
            }
        }
        for (name, bytes) in &image.logs {
            if let Some(file) = self.open(name)? {
                self.add_growing(&file, name.clone(), *bytes)?;
            }
        }
        image
            .trays
            .iter()
            .try_for_each(|(name, file, bytes)| self.add_growing(file, name.clone(), *bytes))?;
        let current = format!("{}\n", image.manifest);
        drop(image);
        folder::replace_file(&self.target.draft(), "CURRENT", &current).map_err(|cause| self.failed(cause))
    }

    fn remove_all_but(&self, kept: &HashSet<String>) -> io::Result<()> {
        let (draft, names) = (self.target.draft(), folder::file_names(&self.target.draft())?);
        names
            .iter()
            .filter(|name| !kept.contains(*name))
            .try_for_each(|name| fs::remove_file(draft.join(name)))
    }

    /// `None` if it has been deleted since it was listed.
    fn open(&self, name: &str) -> Result<Option<File>> {
        match File::open(self.source.join(name)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    fn add_sst_file(&mut self, name: String) -> Result<()> {
        self.closing.check_open()?;
        let Some(source) = self.open(&name)? else { return Ok(()) };
        let (earlier, drafted) = (self.target.db().join(&name), self.target.draft().join(&name));
        let metadata = source.metadata()?;
        if !is_copy_of(&source, &drafted) {
            // It may be a link to a file of the earlier backup, so it must not be written over.
            let _absent = fs::remove_file(&drafted);
            // Some file systems have no links.
            if !(is_copy_of(&source, &earlier) && fs::hard_link(&earlier, &drafted).is_ok()) {
                let copy = self.copy(&source, &name, metadata.len())?;
                // Last, since it says that the copy is whole. Without it, the file is only copied again.
                let _unsupported = metadata.modified().and_then(|time| copy.set_modified(time));
            }
        }
        if earlier.metadata().is_ok_and(|old| drafted.metadata().is_ok_and(|new| new.ino() == old.ino())) {
            self.linked.insert(name.clone());
        }
        self.files.insert(name, metadata.len());
        Ok(())
    }

    /// No checksum covers the end of such a file, so the copy is compared with it.
    fn add_growing(&mut self, source: &File, name: String, bytes: u64) -> Result<()> {
        self.closing.check_open()?;
        let copy = self.copy(source, &name, bytes)?;
        let bytes = copy.metadata().map_err(|cause| self.failed(cause))?.len();
        if !have_same_bytes(source, &copy, 0, bytes).map_err(|cause| self.failed(cause))? {
            return Err(self.failed(io::Error::other(format!("{name} does not read back as it was written"))));
        }
        self.files.insert(name, bytes);
        Ok(())
    }

    fn copy(&mut self, source: &File, name: &str, bytes: u64) -> Result<File> {
        let write = || {
            let mut copy = File::create_new(self.target.draft().join(name))?;
            let copied_bytes = io::copy(&mut source.take(bytes), &mut copy)?;
            copy.sync_all()?;
            // So that a check reads the disk, and the store's own files stay in the page cache.
            let _only_advice = fadvise(&copy, 0, None, Advice::DontNeed);
            Ok((copy, copied_bytes))
        };
        let (copy, copied_bytes) = write().map_err(|cause| self.failed(cause))?;
        self.copied_bytes += copied_bytes;
        (self.progress)(self.copied_bytes);
        Ok(copy)
    }

    fn check(&mut self, ledger: &Ledger) -> Result<()> {
        let draft = self.target.draft();
        let used = match verify(&draft, |name| !self.linked.contains(name), || self.closing.check_open()) {
            Err(error) if !matches!(error, Error::Closed) => {
                // A scrub reads only live bodies, and so may never find it.
                let (cause, files) = (error.to_string(), ledger.db.shelved_files()?);
                let named = files.into_iter().filter(|(.., file)| cause.contains(&file.name));
                ledger.books.damage.write().files.extend(named.map(|(number, ..)| number));
                return Err(Error::Io(format!(
                    "the new files fail their check, so the backup in {} is as it was. Scrub the store, heal what that \
                     finds, and run a collection. If the next update fails too, test the backup's disk. A plain \
                     backup copies even damaged files ({error})",
                    self.target.path().display()
                )));
            }
            checked => checked?,
        };
        // They have not been checked, and the next update would take them for checked.
        let unused = self.files.extract_if(.., |name, _| name.ends_with(".sst") && !used.contains(name));
        Vec::from_iter(unused)
            .into_iter()
            .try_for_each(|(name, _)| fs::remove_file(draft.join(name)))
            .map_err(|cause| self.failed(cause))
    }

    /// Not [`Error::Full`], which would blame the store's own disk.
    fn failed(&self, cause: io::Error) -> Error {
        Error::Io(format!("writing the backup in {}: {cause}", self.target.path().display()))
    }
}

/// A name is not enough: a store that was restored, or a backup that was served, gives old names to new files.
fn is_copy_of(source: &File, path: &Path) -> bool {
    let compare = || {
        let copy = File::open(path)?;
        let (ours, theirs) = (source.metadata()?, copy.metadata()?);
        let is_alike = (ours.len(), ours.mtime()) == (theirs.len(), theirs.mtime());
        io::Result::Ok(
            is_alike
                && have_same_bytes(source, &copy, ours.len().saturating_sub(COMPARED_BYTES), ours.len())?,
        )
    };
    compare().unwrap_or(false)
}

fn have_same_bytes(one: &File, other: &File, start: u64, end: u64) -> io::Result<bool> {
    const STEP_BYTES: u64 = 1 << 20;
    for offset in (start..end).step_by(STEP_BYTES as usize) {
        let read = |file: &File| {
            let mut bytes = vec![0; STEP_BYTES.min(end - offset) as usize];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes)
        };
        if read(one)? != read(other)? {
            return Ok(false);
        }
    }
    Ok(true)
}
