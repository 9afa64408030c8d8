//! How much each broken rule weighs in this repository, and whether links hold.

use std::{
    collections::HashSet,
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{
    objects::Objects,
    repository::{Repository, lines},
    types::{
        error::{Error, Result},
        finding::{Findings, Severity},
        id::{Id, Kind},
    },
};

const WARNINGS: [&str; 15] = [
    "badFilemode",
    "badTagName",
    "fullPathname",
    "gitattributesSymlink",
    "gitignoreSymlink",
    "gitmodulesParse",
    "hasDot",
    "hasDotdot",
    "hasDotgit",
    "largePathname",
    "mailmapSymlink",
    "missingTaggerEntry",
    "nulInCommit",
    "nullSha1",
    "zeroPaddedFilemode",
];

pub struct Judge<'a> {
    pub repository: &'a Repository,
    pub objects: &'a Objects,
    findings: &'a Findings,
    skipped: HashSet<Id>,
    /// It is damage only if a ref reaches it.
    pub lacks_a_link: AtomicBool,
}

impl<'a> Judge<'a> {
    pub fn new(repository: &'a Repository, objects: &'a Objects, findings: &'a Findings) -> Result<Self> {
        let top = repository.folder.parent().filter(|_| repository.folder.ends_with(".git"));
        let list =
            repository.setting("fsck", "skipList").map(|path| top.unwrap_or(&repository.folder).join(path));
        let list =
            list.map(|path| fs::read(&path).map_err(Error::at(&path))).transpose()?.unwrap_or_default();
        let skipped = lines(&list)
            .filter_map(|line| Id::from_hex(objects.hash, line.get(..2 * objects.hash.bytes())?))
            .collect();
        Ok(Self { repository, objects, findings, skipped, lacks_a_link: AtomicBool::new(false) })
    }

    /// `rule` is Git's name for it, which `fsck.RULE` in the repository's config may weigh otherwise.
    pub fn report(&self, index: u32, rule: &str, cause: &str) {
        let severity = match self.repository.setting("fsck", rule) {
            _ if self.skipped.contains(&self.objects[index].id) => return,
            Some("ignore") => return,
            Some("error") => Severity::Error,
            Some("warn") => Severity::Warning,
            _ if WARNINGS.contains(&rule) => Severity::Warning,
            _ => Severity::Error,
        };
        self.findings.add(severity, self.objects.label(index), format!("{rule}: {cause}"));
    }

    /// Nothing excuses this.
    pub fn refuse(&self, index: u32, cause: &str) {
        self.findings.add(Severity::Error, self.objects.label(index), cause);
    }

    pub fn link(&self, from: u32, id: Id, kind: Kind) -> Option<u32> {
        let found = self.objects.find(id);
        match found {
            None => self.lacks_a_link.store(true, Relaxed),
            Some(index) if self.objects[index].kind != kind => {
                self.refuse(from, &format!("it takes {} for a {}", self.objects.label(index), kind.name()));
                return None;
            }
            Some(_) => {}
        }
        found
    }
}
