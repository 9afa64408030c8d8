//! Salvage for damaged tables. RocksDB stops all writes when a compaction meets a bad block, and has no
//! way to drop one, so whatever can be read moves to a fresh database. Body files move by hard link.

use std::{
    fs::{self, File},
    io,
    path::Path,
    time::SystemTime,
};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{
    column::{Family, Table},
    database::Db,
    folder::{DB_FOLDER, create_private, tray_name},
    rescue::rescue,
    tuning::Recovery,
};
use crate::types::{Error, Result};

/// Replaces the database with one that `rebuild` has seen, and keeps the old tables beside it. A crash
/// leaves one or the other in place.
pub fn transplant(old: Db, rebuild: impl FnOnce(&Db) -> Result<()>) -> Result<()> {
    let folder = old.folder.clone();
    let draft = folder.staging().join(DB_FOLDER);
    create_private(&draft)?;
    let new = Db::open(folder.clone(), draft.clone(), old.sizes, Recovery::Flush)?;
    // Otherwise a compaction could delete a file between its listing and its use.
    let frozen = old.freeze()?;
    for table in Table::ALL {
        rescue(&old, &new, table.into())?;
    }
    for family in old.families() {
        new.create_family(family)?;
        if let Family::Inbox(_) = family {
            rescue(&old, &new, family.into())?;
        }
    }
    let mut moved = link_body_files(&old, &new, &draft)?;
    for name in folder.trays()?.into_iter().map(tray_name) {
        fs::hard_link(folder.db().join(&name), draft.join(&name))?;
        moved.push(name);
    }
    File::open(&draft)?.sync_all()?;
    rebuild(&new)?;
    drop(frozen);
    drop((old, new));

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let kept = folder.path().join(format!("before-salvage-{}", now.as_millis()));
    fs::rename(draft, &kept)?;
    renameat_with(CWD, &kept, CWD, folder.db(), RenameFlags::EXCHANGE).map_err(io::Error::from)?;
    File::open(folder.path())?.sync_all()?;
    // A second link would keep a file's space when the store drops it.
    moved.iter().try_for_each(|name| fs::remove_file(kept.join(name)))?;
    tracing::warn!("the damaged tables are kept in {}: delete it once you are content", kept.display());
    Ok(())
}

/// Returns the names of those that the new database has taken.
fn link_body_files(old: &Db, new: &Db, draft: &Path) -> Result<Vec<String>> {
    let (mut files, mut moved) = (old.shelved_files()?, Vec::new());
    // In order, so that no ingest has to read a later file, which may be damaged.
    files.sort_by_key(|(number, ..)| *number);
    for (number, _, file) in files {
        let (source, link) = (old.folder.db().join(&file.name), old.folder.staging().join(&file.name));
        match fs::hard_link(&source, &link) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                tracing::warn!("the body file {} is lost", file.name);
                continue;
            }
            linked => linked?,
        }
        match new.ingest(Family::Shelf(number.shelf()), &link) {
            // Bodies are read by their offsets, so they may all be sound. As a tray, it gets a new index.
            Err(Error::Damaged(cause)) => {
                tracing::warn!(%cause, "salvage keeps what it can of the body file {}", file.name);
                old.folder.upgrade()?;
                fs::copy(&source, draft.join(tray_name(number)))?;
                File::open(draft.join(tray_name(number)))?.sync_all()?;
            }
            other => other.map(|()| moved.push(file.name))?,
        }
    }
    Ok(moved)
}
