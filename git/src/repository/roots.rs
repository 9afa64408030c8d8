//! What keeps objects alive: refs, their logs, and each work tree's `HEAD` and index.

use std::{collections::BTreeMap, iter::successors, path::Path};

use walkdir::WalkDir;

use super::{Repository, lines, name_of, paths_in, read_if_present};
use crate::{
    format::{commit::is_ref_name, staging},
    types::{
        error::Result,
        finding::{Findings, Severity},
        id::Id,
    },
};

pub struct Root {
    pub name: String,
    pub id: Id,
    /// Not a log or an index.
    pub is_ref: bool,
}

/// Git follows so many symbolic refs in a row.
const MAX_REF_DEPTH: usize = 5;

/// A `HEAD` names a branch, which need not be there yet. Any other leads to a ref that is.
fn check_symbolic_refs(refs: &BTreeMap<String, Vec<u8>>, findings: &Findings) {
    let target_of = |name: &&str| str::from_utf8(refs.get(*name)?.strip_prefix(b"ref:")?.trim_ascii()).ok();
    for name in refs.keys() {
        let Some(last) = successors(target_of(&name.as_str()), target_of).take(MAX_REF_DEPTH).last() else {
            continue;
        };
        let is_head = !name.starts_with("refs/") && name.ends_with("HEAD");
        if is_head && !last.starts_with("refs/heads/") {
            findings.add(Severity::Error, name, format!("it points to {last}, which is no branch"));
        } else if target_of(&last).is_some() || !(is_head || refs.contains_key(last)) {
            findings.add(Severity::Error, name, format!("it points to {last}, which has no id"));
        }
    }
}

impl Repository {
    /// Read these before the objects, which Git writes before any ref to them.
    pub fn roots(&self, findings: &Findings) -> Result<Vec<Root>> {
        let (mut refs, mut roots) = (BTreeMap::new(), Vec::new());
        for folder in paths_in(&self.folder.join("worktrees"))?.iter().chain([&self.folder]) {
            for (name, bytes) in self
                .files_under(&folder.join("refs"))?
                .into_iter()
                .chain(self.files_under(&folder.join("HEAD"))?)
            {
                refs.insert(name, bytes);
            }
            for (name, log) in self.files_under(&folder.join("logs"))? {
                let ids = lines(&log).flat_map(|line| line.split(|&byte| byte == b' ').take(2));
                roots.extend(
                    ids.filter_map(|text| Id::from_hex(self.hash, text)).map(|id| (name.clone(), id)),
                );
            }
            let index = folder.join("index");
            match read_if_present(&index)?.map(|bytes| staging::objects_in(self.hash, &bytes)) {
                Some(None) => findings.damage(index.display(), "it is not a sound index"),
                ids => roots.extend(ids.into_iter().flatten().flatten().map(|id| ("the index".into(), id))),
            }
        }
        roots.retain(|(_, id)| !id.is_null());
        let mut roots = Vec::from_iter(roots.into_iter().map(|(name, id)| Root { name, id, is_ref: false }));
        // After the loose ones, since Git packs a ref before it removes that file.
        for line in lines(&read_if_present(&self.folder.join("packed-refs"))?.unwrap_or_default()) {
            match line
                .split_at_checked(2 * self.hash.bytes())
                .and_then(|(id, rest)| Some((id, rest.strip_prefix(b" ")?)))
            {
                Some((id, name)) => _ = refs.entry(String::from_utf8_lossy(name).into()).or_insert(id.into()),
                None if line.starts_with(b"^") => {}
                None => findings.damage("packed-refs", "it has a line that is not a ref"),
            }
        }
        check_symbolic_refs(&refs, findings);
        for (name, bytes) in refs.into_iter().filter(|(_, bytes)| !bytes.starts_with(b"ref:")) {
            let id =
                bytes.split(u8::is_ascii_whitespace).next().and_then(|text| Id::from_hex(self.hash, text));
            match id.filter(|_| is_ref_name(name.as_bytes())) {
                Some(id) => roots.push(Root { name, id, is_ref: true }),
                None => findings.damage(name, "it has no id, or is no name for a ref"),
            }
        }
        Ok(roots)
    }

    /// By their paths in the repository, without Git's locks and hidden files.
    fn files_under(&self, folder: &Path) -> Result<Vec<(String, Vec<u8>)>> {
        let mut files = Vec::new();
        for entry in WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.path().is_file()) {
            let (path, name) = (entry.path(), name_of(entry.path()));
            if !name.ends_with(".lock") && !name.starts_with('.') {
                let inner = path.strip_prefix(&self.folder).unwrap_or(path).display().to_string();
                files.extend(read_if_present(path)?.map(|bytes| (inner, bytes)));
            }
        }
        Ok(files)
    }
}
