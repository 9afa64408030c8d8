//! `quern git repack`: one new pack with its index, reverse index and bitmaps, in the place of all others.

mod lineup;
mod lock;
mod reach;
mod replace;
mod search;
mod write;

use std::{fs, path::Path};

use rayon::prelude::*;
use serde::Serialize;

use self::{lineup::Lineup, lock::GcLock, replace::NewFiles};
use crate::{
    check::ids,
    crew::Crew,
    history::History,
    objects::Objects,
    repository::{Files, Repository},
    types::{
        error::{Error, Result},
        finding::Findings,
    },
};

#[derive(Debug, Default, Serialize)]
pub struct Repacked {
    pub objects: u64,
    pub deltas: u64,
    /// Of the packs and loose objects that it replaces.
    pub bytes_before: u64,
    pub bytes: u64,
    /// `None` if there is nothing to pack.
    pub pack: Option<String>,
}

pub fn repack(path: &Path, is_deep: bool, crew: &Crew) -> Result<Repacked> {
    let (repository, findings) = (Repository::open(path)?, Findings::default());
    if repository.setting("extensions", "preciousObjects").is_some_and(|value| value != "false") {
        return Err(Error::Refused("it has extensions.preciousObjects, so no pack may be removed".into()));
    }
    let _lock = GcLock::take(&repository.folder)?;
    let roots = repository.roots(&findings)?;
    let read = |files| Objects::read(repository.hash, files, crew.memory_bytes / 2, &findings);
    let objects = crew.step("read", || read(repository.files()?))?;
    let history = crew.step("walk", || History::walk(&repository, &objects, &roots, crew, &findings))?;
    findings.refuse_damage()?;

    let is_replaced = Vec::from_iter(objects.sources.iter().map(|source| !replace::is_kept(&source.path)));
    let lineup = crew.step("order", || Ok(Lineup::new(&objects, &history, &is_replaced)))?;
    if lineup.slots.is_empty() {
        return Ok(Repacked::default());
    }
    let choices = crew.step("search", || search::choose_bases(&objects, &lineup, is_deep, crew))?;
    let files = NewFiles::begin(&repository)?;
    let written =
        crew.step("write", || write::pack(&objects, &lineup, &choices, &files.path("pack"), crew))?;
    crew.step("index", || {
        let reach = repository.shallow.is_empty().then_some(&history);
        reach::write_indexes(&objects, &lineup, reach, &written, &files, crew)
    })?;

    let due = objects.entries.iter().filter(|entry| is_replaced[entry.source as usize]);
    let due = Vec::from_iter(due.map(|entry| entry.id));
    let replaced = objects.sources.iter().zip(is_replaced).filter(|(_, is_replaced)| *is_replaced);
    let replaced = Vec::from_iter(replaced.map(|(source, _)| source.path.clone()));
    drop((objects, history));
    crew.step("check", || {
        let new = read(Files { packs: vec![files.path("pack")], loose: Vec::new() })?;
        ids::check(&new, crew, &findings)?;
        if let Some(id) = due.into_par_iter().find_any(|&id| new.find(id).is_none()) {
            findings.damage(id, "the new pack lacks it");
        }
        findings.refuse_damage()
    })?;

    let size_of = |path: &Path| fs::metadata(path).map_or(0, |file| file.len());
    let (bytes_before, bytes) =
        (replaced.iter().map(|path| size_of(path)).sum(), size_of(&files.path("pack")));
    let pack = crew.step("replace", || files.replace(&repository, written.checksum, &replaced))?;
    let deltas = choices.iter().flatten().count() as u64;
    Ok(Repacked { objects: lineup.slots.len() as u64, deltas, bytes_before, bytes, pack: Some(pack) })
}
