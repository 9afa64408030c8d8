//! `quern get --prefix`: downloads names as the files of a folder.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use futures_util::{TryStreamExt, stream};
use indicatif::ProgressBar;
use quern_client::{Bucket, Key, ObjectInfo};
use quern_proto::{Name, wire::NameItem};
use serde::Serialize;
use tokio::task::spawn_blocking;

use super::{begin, partial::Partial, save};
use crate::cli::{remote::dooms_the_rest, terminal};

#[derive(Serialize)]
struct Saved<'a> {
    name: &'a Name,
    file: String,
    #[serde(flatten)]
    info: ObjectInfo,
}

pub struct Folder<'a> {
    pub bucket: &'a Bucket,
    pub prefix: &'a str,
    pub root: &'a Path,
}

impl Folder<'_> {
    /// Says whether every name was saved.
    pub async fn fill(&self, jobs: usize, json: bool) -> anyhow::Result<bool> {
        let bar = &terminal::transfer_bar(None);
        let pages = stream::try_unfold(self.bucket.names(self.prefix), async |mut names| {
            let (was_stale, page) = (names.is_stale(), names.next_page().await?);
            if names.is_stale() && !was_stale {
                let cause =
                    anyhow::anyhow!("the bucket's origin is down, so only this edge's copies are saved");
                bar.suspend(|| terminal::warn(self.prefix, cause));
            }
            anyhow::Ok(page.map(|items| (stream::iter(items.into_iter().map(anyhow::Ok)), names)))
        });
        let downloads = pages.try_flatten().map_ok(async |item| Ok((self.save(&item, bar).await, item.name)));
        let mut downloads = Box::pin(downloads.try_buffer_unordered(jobs));
        let (mut found_any, mut saved_all) = (false, true);
        while let Some((saved, name)) = downloads.try_next().await? {
            found_any = true;
            match saved {
                Ok(Some((path, info))) if json => {
                    let saved = Saved { name: &name, file: path.to_string_lossy().into(), info };
                    bar.suspend(|| terminal::print_json(&saved))?;
                }
                Ok(_) => {}
                Err(error) if dooms_the_rest(&error) => return Err(error),
                Err(error) => {
                    bar.suspend(|| terminal::warn(name, error));
                    saved_all = false;
                }
            }
        }
        ensure!(found_any, "no name begins with {:?}", self.prefix);
        Ok(saved_all)
    }

    /// `None` for the empty object by which S3 clients mark a folder.
    async fn save(
        &self,
        item: &NameItem,
        bar: &ProgressBar,
    ) -> anyhow::Result<Option<(PathBuf, ObjectInfo)>> {
        let dropped = &self.prefix[..self.prefix.rfind('/').map_or(0, |slash| slash + 1)];
        let relative = item.name.as_str().strip_prefix(dropped).context("it does not have the prefix")?;
        let path = self.make_way(relative, item.size == 0)?;
        if relative.is_empty() || relative.ends_with('/') {
            return Ok(None);
        }
        if let Some(id) = item.id
            && fs::metadata(&path).is_ok_and(|existing| existing.len() == item.size)
        {
            let path_to_hash = path.clone();
            let hash = move || {
                blake3::Hasher::new().update_reader(File::open(path_to_hash)?).map(|it| it.finalize())
            };
            if spawn_blocking(hash).await?.is_ok_and(|hash| id == hash.into()) {
                return Ok(Some((path, ObjectInfo::new(id, item.size))));
            }
        }
        let partial = Partial::open(&path)?;
        let download = begin(self.bucket, &Key::Name(item.name.clone()), partial.resume(None)?).await?;
        let info = save(download, partial, bar).await?;
        Ok(Some((path, ObjectInfo::new(info.id, info.size))))
    }

    /// Makes the folders above a file. Whoever wrote the name must not choose a place outside the root.
    fn make_way(&self, relative: &str, may_be_folder: bool) -> anyhow::Result<PathBuf> {
        let mut folders = Vec::from_iter(relative.split('/'));
        let file = folders.pop().unwrap_or_default();
        let is_plain = |part: &str| !matches!(part, "" | "." | "..");
        ensure!(
            folders.iter().copied().all(is_plain) && (is_plain(file) || (file.is_empty() && may_be_folder)),
            "skipped: a part of the name is empty, `.` or `..`, so it is no path inside the folder"
        );
        let mut path = self.root.to_owned();
        fs::create_dir_all(&path).with_context(|| path.display().to_string())?;
        for folder in folders {
            path.push(folder);
            match fs::symlink_metadata(&path) {
                Ok(existing) => ensure!(existing.is_dir(), "{} is a link or a file", path.display()),
                Err(_) => fs::create_dir(&path).with_context(|| path.display().to_string())?,
            }
        }
        path.push(file);
        let is_free =
            file.is_empty() || fs::symlink_metadata(&path).map_or(true, |existing| existing.is_file());
        ensure!(is_free, "{} is in the way, and is not a regular file", path.display());
        Ok(path)
    }
}
