//! A repository's folder: what kind it is, and which files hold its objects.

mod roots;

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

pub use self::roots::Root;
use crate::{
    format::config::{self, Setting},
    types::{
        error::{Error, Result},
        id::{HashKind, Id},
    },
};

pub struct Repository {
    /// The one that all its work trees share.
    pub folder: PathBuf,
    pub hash: HashKind,
    pub settings: Vec<Setting>,
    /// The commits whose parents a shallow clone lacks.
    pub shallow: HashSet<Id>,
}

/// The files that hold objects at one moment.
#[derive(Default)]
pub struct Files {
    /// Those with an index, without which Git does not see a pack.
    pub packs: Vec<PathBuf>,
    pub loose: Vec<(Id, PathBuf)>,
}

/// `None` if it is not there.
pub fn if_present<T>(path: &Path, outcome: io::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome.map(Some).map_err(Error::at(path)),
    }
}

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(path, fs::read(path))
}

pub fn paths_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = if_present(folder, paths)?.unwrap_or_default();
    paths.sort_unstable();
    Ok(paths)
}

pub fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Without comments and empty lines.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes
        .split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty() && !line.starts_with(b"#"))
}

/// Where a file such as a work tree's `.git` points, or else `otherwise`.
fn pointed_to(file: &Path, otherwise: PathBuf) -> PathBuf {
    let text = fs::read_to_string(file).ok();
    text.map_or(otherwise, |text| file.with_file_name(text.trim().trim_start_matches("gitdir: ")))
}

impl Repository {
    pub fn open(path: &Path) -> Result<Self> {
        let inner = path.join(".git");
        let own = pointed_to(&inner, if inner.is_dir() { inner.clone() } else { path.into() });
        let folder = pointed_to(&own.join("commondir"), own.clone());
        let refuse = |what: &str| Err(Error::Refused(format!("{} {what}", path.display())));
        if !folder.join("objects").is_dir() || !own.join("HEAD").exists() {
            return refuse(
                "is not a Git repository: name its work tree, or its folder that has HEAD and objects",
            );
        }
        let read = |name: &str| read_if_present(&folder.join(name)).map(Option::unwrap_or_default);
        let (settings, is_whole) = config::parse(&read("config")?);
        let mut hash = HashKind::Sha1;
        for Setting { section, key, value, .. } in &settings {
            match (section.as_str(), key.as_str(), value.as_str()) {
                ("extensions", "objectformat", "sha256") => hash = HashKind::Sha256,
                ("extensions", "objectformat", "sha1") | ("extensions", "refstorage", "files") => {}
                (
                    "extensions",
                    "noop" | "noop-v1" | "worktreeconfig" | "preciousobjects" | "relativeworktrees",
                    _,
                ) => {}
                ("extensions", "partialclone", _) | ("remote", "promisor", "true") => {
                    return refuse("is a partial clone, which is not supported");
                }
                ("extensions", ..) => {
                    return refuse(&format!("has extensions.{key} = {value:?}, which is not supported"));
                }
                ("core", "repositoryformatversion", version) if !["0", "1"].contains(&version) => {
                    return refuse("has a newer core.repositoryformatversion than 1");
                }
                _ => {}
            }
        }
        if !is_whole {
            return refuse("has a config that cannot be read");
        } else if lines(&read("objects/info/alternates")?).next().is_some() {
            return refuse("borrows objects through alternates, which is not supported");
        } else if lines(&read("info/grafts")?).next().is_some() {
            return refuse(
                "has grafts, which are not supported: `git replace --convert-graft-file` removes them",
            );
        }
        let shallow = lines(&read("shallow")?).filter_map(|line| Id::from_hex(hash, line)).collect();
        Ok(Self { folder, hash, settings, shallow })
    }

    pub fn setting(&self, section: &str, key: &str) -> Option<&str> {
        let is_it = |it: &&Setting| {
            it.section == section && it.subsection.is_none() && it.key.eq_ignore_ascii_case(key)
        };
        self.settings.iter().rfind(is_it).map(|setting| setting.value.as_str())
    }

    pub fn pack_folder(&self) -> PathBuf {
        self.folder.join("objects/pack")
    }

    /// The loose ones are listed first, since Git packs an object before it removes that copy.
    pub fn files(&self) -> Result<Files> {
        let mut files = Files::default();
        for folder in
            paths_in(&self.folder.join("objects"))?.iter().filter(|folder| name_of(folder).len() == 2)
        {
            let id_of =
                |path: &Path| Id::from_hex(self.hash, [name_of(folder), name_of(path)].concat().as_bytes());
            files.loose.extend(paths_in(folder)?.into_iter().filter_map(|path| Some((id_of(&path)?, path))));
        }
        let indexes = paths_in(&self.pack_folder())?.into_iter();
        let indexes =
            indexes.filter(|path| name_of(path).ends_with(".idx") && !name_of(path).starts_with(".tmp"));
        files.packs.extend(indexes.map(|index| index.with_extension("pack")).filter(|pack| pack.exists()));
        Ok(files)
    }
}

/// The size of a repository's packs, as a hint of how much work it is.
pub fn packed_bytes(path: &Path) -> Result<u64> {
    let packs = paths_in(&Repository::open(path)?.pack_folder())?
        .into_iter()
        .filter(|it| name_of(it).ends_with(".pack"));
    Ok(packs.map(|pack| fs::metadata(pack).map_or(0, |file| file.len())).sum())
}
