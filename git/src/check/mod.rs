//! `quern git fsck`. Its rules and their names are those of Git 2.47, without `--strict`.

mod forms;
pub(crate) mod ids;
mod judge;
mod special;
mod trees;

use std::{path::Path, sync::atomic::Ordering::Relaxed};

use serde::Serialize;

use self::judge::Judge;
use crate::{
    crew::Crew,
    history::History,
    objects::Objects,
    repository::{Repository, name_of, paths_in, read_if_present},
    types::{
        error::Result,
        finding::{Finding, Findings, Severity},
        id::{Kind, unseal},
    },
};

#[derive(Debug, Serialize)]
pub struct Checked {
    pub objects: u64,
    pub bytes: u64,
    /// The worst come first.
    pub findings: Vec<Finding>,
}

impl Checked {
    pub fn is_sound(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity == Severity::Warning)
    }
}

pub fn fsck(path: &Path, crew: &Crew) -> Result<Checked> {
    let (repository, findings) = (Repository::open(path)?, Findings::default());
    let roots = repository.roots(&findings)?;
    let objects = crew.step("read", || {
        Objects::read(repository.hash, repository.files()?, crew.memory_bytes / 2, &findings)
    })?;
    let judge = Judge::new(&repository, &objects, &findings)?;
    let forms =
        || crew.step("forms", || check_summaries(&repository, &findings).and_then(|()| forms::check(&judge)));
    let (hashed, formed) = rayon::join(|| crew.step("ids", || ids::check(&objects, crew, &findings)), forms);
    hashed.and(formed)?;
    for root in &roots {
        match objects.find(root.id) {
            None => judge.lacks_a_link.store(true, Relaxed),
            Some(index)
                if objects[index].kind != Kind::Commit
                    && (root.name == "HEAD" || root.name.starts_with("refs/heads/")) =>
            {
                findings.add(Severity::Error, &root.name, "it is not a commit");
            }
            Some(_) => {}
        }
    }
    // If every link of every object holds, so do those that are reached.
    if judge.lacks_a_link.load(Relaxed) {
        crew.step("walk", || History::walk(&repository, &objects, &roots, crew, &findings))?;
    }
    let bytes = objects.entries.iter().fold(0_u64, |bytes, entry| bytes.saturating_add(entry.size));
    let checked = Checked { objects: objects.entries.len() as u64, bytes, findings: findings.into_list() };
    // Freeing each entry takes a while, and a command has ended by then.
    rayon::spawn(move || drop(objects));
    Ok(checked)
}

/// Of the files that only speed Git up, the checksums.
fn check_summaries(repository: &Repository, findings: &Findings) -> Result<()> {
    for folder in ["pack", "info", "info/commit-graphs"] {
        for path in paths_in(&repository.folder.join("objects").join(folder))? {
            let name = name_of(&path);
            let is_sealed = ["commit-graph", "multi-pack-index"].contains(&name)
                || name.ends_with(".bitmap")
                || name.ends_with(".graph");
            if is_sealed
                && read_if_present(&path)?.is_some_and(|bytes| unseal(repository.hash, &bytes).is_none())
            {
                findings.damage(path.display(), "its checksum is wrong");
            }
        }
    }
    Ok(())
}
