//! The data folder: its layout, its lock and the file that names its format.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;
use quern_proto::cut;

use super::rows::FileNumber;
use crate::types::{Error, Result};

/// The newest. A store keeps an older number until it first needs this one.
const FORMAT: u32 = 2;
const FORMAT_FILE: &str = "FORMAT";
pub const DB_FOLDER: &str = "db";
pub const REPLACED_DB_FOLDER: &str = "db.replaced";
pub const STAGING_FOLDER: &str = "staging";
const BALLAST_FILE: &str = "ballast";
pub const TRAY_ENDING: &str = ".tray";

/// A locked data folder in a format that this version reads.
pub struct Folder {
    path: PathBuf,
    /// Holds the lock.
    handle: File,
    last_free_bytes: AtomicU64,
    format: Mutex<u32>,
}

impl Folder {
    /// With `salvage`, a `FORMAT` that is lost or damaged is written anew.
    pub fn open(path: &Path, salvage: bool) -> Result<Self> {
        let unusable = |reason: String| Error::NotAStore { path: path.to_owned(), reason };
        let failed = |cause: io::Error| unusable(cause.to_string());
        fs::create_dir_all(path).map_err(failed)?;
        let (handle, real_path) = (File::open(path).map_err(failed)?, path.canonicalize().map_err(failed)?);
        let folder = Self { handle, path: real_path, last_free_bytes: 0.into(), format: FORMAT.into() };
        folder.handle.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => Error::Locked(path.to_owned()),
            TryLockError::Error(cause) => failed(cause),
        })?;

        let checked = match fs::read(path.join(FORMAT_FILE)) {
            Ok(bytes) => {
                check_format(&String::from_utf8_lossy(&bytes), path).map(|it| *folder.format.lock() = it)
            }
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(failed(cause)),
            Err(_) => {
                match [DB_FOLDER, STAGING_FOLDER, BALLAST_FILE].iter().find(|it| path.join(it).exists()) {
                    Some(name) => Err(unusable(format!(
                        "it has `{name}` but no {FORMAT_FILE} file, so it is not Quern's or is an unfinished \
                     backup. If it is a store that has lost the file, start once with store.salvage = true"
                    ))),
                    None => write_format(&folder.path, FORMAT).map_err(failed),
                }
            }
        };
        match checked {
            // Only a store has this file, and a backup gets it last but for `FORMAT`.
            Err(Error::DamagedFile { .. } | Error::NotAStore { .. })
                if salvage && folder.db().join("CURRENT").exists() =>
            {
                tracing::warn!("salvage writes {FORMAT_FILE} anew");
                write_format(&folder.path, FORMAT).map_err(failed)?;
            }
            other => other?,
        }

        undo_half_a_swap(&folder.path).map_err(failed)?;
        if folder.staging().exists() {
            fs::remove_dir_all(folder.staging()).map_err(failed)?;
        }
        create_private(&folder.staging()).map_err(failed)?;
        create_private(&folder.db()).map_err(failed)?;
        folder.handle.sync_all()?;
        Ok(folder)
    }

    pub fn format(&self) -> u32 {
        *self.format.lock()
    }

    /// Call it before anything is written that only the newest format has, so that an older release refuses
    /// the store and never misreads it.
    pub fn upgrade(&self) -> Result<()> {
        let mut format = self.format.lock();
        if *format < FORMAT {
            write_format(&self.path, FORMAT)?;
            tracing::info!(
                "the store now has format {FORMAT}, and releases that know only {format} refuse it"
            );
            *format = FORMAT;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn db(&self) -> PathBuf {
        self.path.join(DB_FOLDER)
    }

    /// Makes the names in it durable.
    pub fn sync_db(&self) -> Result<()> {
        Ok(File::open(self.db())?.sync_all()?)
    }

    /// It lies among RocksDB's files, and RocksDB leaves alone a name that it does not know.
    pub fn tray(&self, number: FileNumber) -> PathBuf {
        self.db().join(tray_name(number))
    }

    pub fn trays(&self) -> Result<Vec<FileNumber>> {
        trays_in(&self.db())
    }

    /// Where files are written before they are ingested. Nothing in it outlives the process.
    pub fn staging(&self) -> PathBuf {
        self.path.join(STAGING_FOLDER)
    }

    pub fn ballast(&self) -> PathBuf {
        self.path.join(BALLAST_FILE)
    }

    pub fn file_system_bytes(&self) -> Result<u64> {
        let figures = rustix::fs::fstatvfs(&self.handle).map_err(io::Error::from)?;
        Ok(figures.f_blocks.saturating_mul(figures.f_frsize))
    }

    /// Whether so many bytes and descriptors can really be had, which a quota hides from `free_bytes`.
    pub fn can_take(&self, bytes: u64, descriptors: usize) -> bool {
        let path = self.staging().join("probe");
        let taken = File::create(&path).and_then(|mut file| {
            let _held = (0..descriptors).map(|_| file.try_clone()).collect::<io::Result<Vec<_>>>()?;
            io::copy(&mut io::repeat(1).take(bytes), &mut file)?;
            file.sync_data()
        });
        fs::remove_file(path).and(taken).is_ok()
    }

    /// Zero if the file system will not say.
    pub fn free_bytes(&self) -> u64 {
        let figures = rustix::fs::fstatvfs(&self.handle);
        let free_bytes = figures.map_or(0, |figures| figures.f_bavail.saturating_mul(figures.f_frsize));
        self.last_free_bytes.store(free_bytes, Relaxed);
        free_bytes
    }

    /// What `free_bytes` last gave, for a thread that must not wait for the file system.
    pub fn last_free_bytes(&self) -> u64 {
        self.last_free_bytes.load(Relaxed)
    }
}

/// In order, so that no ingest of one has to read a later one.
pub(super) fn trays_in(folder: &Path) -> Result<Vec<FileNumber>> {
    let parse = |name: &String| name.strip_suffix(TRAY_ENDING)?.parse().ok().map(FileNumber);
    let is_tray = |name: &String| parse(name).filter(|&it| it.is_possible() && tray_name(it) == *name);
    let mut trays = Vec::from_iter(file_names(folder)?.iter().filter_map(is_tray));
    trays.sort_unstable();
    Ok(trays)
}

pub fn tray_name(number: FileNumber) -> String {
    format!("{}{TRAY_ENDING}", number.0)
}

/// The names in a folder that are text, as all of RocksDB's are.
pub fn file_names(folder: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.file_name().into_string().ok()));
    names.filter_map(io::Result::transpose).collect()
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a child between fork and exec shares the descriptor.
        let _ = self.handle.unlock();
    }
}

/// The update of a backup may have been killed between two renames.
pub fn undo_half_a_swap(folder: &Path) -> io::Result<()> {
    let (db, replaced) = (folder.join(DB_FOLDER), folder.join(REPLACED_DB_FOLDER));
    if replaced.exists() && !db.exists() { fs::rename(replaced, db) } else { Ok(()) }
}

/// Other users of the machine must not get round the tokens. An existing folder is left as it is.
pub fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn check_format(text: &str, folder: &Path) -> Result<u32> {
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let problem = match (field("quern-store ").and_then(|number| number.parse().ok()), field("cut-rule ")) {
        (Some(found), _) if found > FORMAT => return Err(Error::NewerFormat { found, supported: FORMAT }),
        (Some(found @ 1..), Some(cut::RULE)) => return Ok(found),
        (Some(1..), Some(rule)) => {
            format!("damaged, or its chunks were cut by the rule {rule:?} and not {:?}", cut::RULE)
        }
        _ => "damaged, or not Quern's".to_owned(),
    };
    Err(Error::DamagedFile { path: folder.join(FORMAT_FILE), problem })
}

/// Durably marks `folder` as a store.
pub fn write_format(folder: &Path, format: u32) -> io::Result<()> {
    replace_file(folder, FORMAT_FILE, &format!("quern-store {format}\ncut-rule {}\n", cut::RULE))?;
    // The folder itself may be new, so its own entry is synced too, where its parent can be opened.
    folder.parent().and_then(|parent| File::open(parent).ok()).map_or(Ok(()), |parent| parent.sync_all())
}

/// Durably, and whole or not at all.
pub fn replace_file(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let draft = folder.join(name).with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, folder.join(name))?;
    File::open(folder)?.sync_all()
}
