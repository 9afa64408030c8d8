//! Puts the new pack in place, and only then removes what it replaces. Git sees a pack once its index is there, and no
//! longer once that has gone, so a kill at any point leaves every object readable.

use std::{
    fs::{self, File, Metadata},
    os::unix::fs::{MetadataExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
};

use crate::{
    repository::{Repository, if_present, name_of, paths_in},
    types::{
        error::{Error, Result},
        id::Id,
    },
};

/// `git gc` removes such a folder too, once it is two weeks old.
const FOLDER: &str = "objects/tmp_quern_repack";
const ENDINGS: [&str; 4] = ["pack", "rev", "bitmap", "idx"];

/// A pack of unreachable objects records their ages, and so stays as well.
pub fn is_kept(path: &Path) -> bool {
    name_of(path).ends_with(".pack")
        && ["keep", "mtimes"].iter().any(|ending| path.with_extension(ending).exists())
}

fn remove(path: &Path) -> Result<()> {
    if_present(path, if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }).map(drop)
}

fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(Error::at(path))
}

/// Whoever may use `model` may use the file, whatever the umask and whoever runs this.
fn give_access(path: &Path, model: &Metadata, bits: u32) -> Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(model.mode() & bits)).map_err(Error::at(path))?;
    // Only root may give a file away.
    _ = lchown(path, Some(model.uid()), Some(model.gid())).or_else(|_| lchown(path, None, Some(model.gid())));
    Ok(())
}

pub struct NewFiles(PathBuf);

impl NewFiles {
    /// The caller has the lock, so whatever is there was left by a kill.
    pub fn begin(repository: &Repository) -> Result<Self> {
        let folder = repository.folder.join(FOLDER);
        remove(&folder)?;
        fs::create_dir(&folder).map_err(Error::at(&folder)).map(|()| Self(folder))
    }

    pub fn path(&self, ending: &str) -> PathBuf {
        self.0.join("new").with_extension(ending)
    }

    pub fn write(&self, ending: &str, bytes: &[u8]) -> Result<()> {
        fs::write(self.path(ending), bytes).map_err(Error::at(&self.path(ending)))
    }

    /// Gives the new pack's name.
    pub fn replace(&self, repository: &Repository, checksum: Id, replaced: &[PathBuf]) -> Result<String> {
        let (folder, name) = (repository.pack_folder(), format!("pack-{checksum}.pack"));
        let pack = folder.join(&name);
        fs::create_dir_all(&folder).map_err(Error::at(&folder))?;
        let model = fs::metadata(&folder).map_err(Error::at(&folder))?;
        // Any other that is missing is an error: `git prune` removes our folder, and takes no lock.
        for ending in ENDINGS.into_iter().filter(|&ending| ending != "bitmap" || self.path(ending).exists()) {
            let new = self.path(ending);
            give_access(&new, &model, 0o444)?;
            sync(&new)?;
            if ending == "idx" {
                sync(&folder)?;
            }
            fs::rename(&new, pack.with_extension(ending)).map_err(Error::at(&new))?;
        }
        sync(&folder)?;
        sync(&repository.folder.join("objects"))?;

        for path in paths_in(&folder)?.iter().filter(|path| name_of(path).starts_with("multi-pack-index")) {
            remove(path)?;
        }
        for old in replaced.iter().filter(|old| **old != pack && !is_kept(old)) {
            if name_of(old).ends_with(".pack") {
                ENDINGS.iter().rev().try_for_each(|ending| remove(&old.with_extension(ending)))?;
            } else {
                remove(old)?;
            }
        }
        self.relist_packs(repository).map(|()| name)
    }

    /// For clients of the dumb protocol.
    fn relist_packs(&self, repository: &Repository) -> Result<()> {
        let list = repository.folder.join("objects/info/packs");
        let Some(old) = if_present(&list, fs::metadata(&list))? else { return Ok(()) };
        let lines =
            String::from_iter(repository.files()?.packs.iter().map(|pack| format!("P {}\n", name_of(pack))));
        self.write("list", (lines + "\n").as_bytes())?;
        let new = self.path("list");
        give_access(&new, &old, 0o666)?;
        fs::rename(&new, &list).map_err(Error::at(&list))
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        remove(&self.0).ok();
    }
}
