//! The form of trees, and their links. Most differ from their base in a few ids, and need no more than a look at those.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{
    judge::Judge,
    special::{Special, check_blob},
};
use crate::{
    format::tree::{Entries, TreeEntry},
    objects::Cache,
    types::{
        error::Result,
        id::{Id, Kind},
    },
};

const MAX_NAME_BYTES: usize = 4096;
const SPECIAL_CACHE_BYTES: u64 = 16 << 20;

pub struct Trees<'a> {
    judge: &'a Judge<'a>,
    has_met_a_fault: AtomicBool,
    special_files: Mutex<BTreeSet<(u32, Special)>>,
}

impl<'a> Trees<'a> {
    pub fn new(judge: &'a Judge) -> Self {
        Self { judge, has_met_a_fault: AtomicBool::new(false), special_files: Mutex::default() }
    }

    pub fn has_met_a_fault(&self) -> bool {
        self.has_met_a_fault.load(Relaxed)
    }

    fn report(&self, index: u32, rule: &str, cause: &str) {
        self.has_met_a_fault.store(true, Relaxed);
        self.judge.report(index, rule, cause);
    }

    pub fn check(&self, index: u32, content: &[u8], base: Option<&[u8]>) {
        let hash = self.judge.objects.hash;
        let (mut entries, mut has_new_form) = (Entries::new(hash, content), false);
        entries.changes(Entries::new(hash, base.unwrap_or_default()), |entry, was| {
            has_new_form |= was.is_none_or(|was| was.mode_text != entry.mode_text);
            let Some(id) = Id::read(hash, entry.id) else { return };
            if id.is_null() {
                self.report(index, "nullSha1", "an entry's id is all zeros");
            }
            let linked = entry.kind().and_then(|kind| self.judge.link(index, id, kind));
            if let Some(special @ (Special::Modules | Special::Attributes)) =
                Special::named(entry.name).filter(|_| !entry.is_link())
            {
                match linked.filter(|_| entry.kind() == Some(Kind::Blob)) {
                    Some(blob) => _ = self.special_files.lock().insert((blob, special)),
                    None => self.report(
                        index,
                        &special.rule("Blob"),
                        "a file that Git reads is missing, or no blob",
                    ),
                }
            }
        });
        if has_new_form || !entries.rest.is_empty() {
            self.check_form(index, content);
        }
    }

    pub fn check_form(&self, index: u32, content: &[u8]) {
        let mut entries = Entries::new(self.judge.objects.hash, content);
        // The files whose names begin the present one. A folder of the same name sorts after some of those between.
        let (mut last, mut open_files) = (None::<TreeEntry>, Vec::<&[u8]>::new());
        for entry in &mut entries {
            self.check_entry(index, &entry);
            while open_files.pop_if(|file| !entry.name.starts_with(file)).is_some() {}
            if open_files.last() == Some(&entry.name) || last.is_some_and(|last| last.name == entry.name) {
                self.report(index, "duplicateEntries", "two entries have one name");
            } else if last.is_some_and(|last| last.compare(&entry).is_ge()) {
                self.report(index, "treeNotSorted", "its entries are not in order");
            }
            open_files.extend((entry.kind() != Some(Kind::Tree)).then_some(entry.name));
            last = Some(entry);
        }
        if !entries.rest.is_empty() {
            self.has_met_a_fault.store(true, Relaxed);
            self.judge.refuse(index, "badTree: it cannot be read as a tree");
        }
    }

    fn check_entry(&self, index: u32, entry: &TreeEntry) {
        let special = Special::named(entry.name);
        for (is_broken, rule, cause) in [
            (entry.name.contains(&b'/'), "fullPathname", "a name has a slash"),
            (entry.name == b".", "hasDot", "it has an entry ."),
            (entry.name == b"..", "hasDotdot", "it has an entry .."),
            (special == Some(Special::Folder), "hasDotgit", "it has an entry .git"),
            (entry.name.len() > MAX_NAME_BYTES, "largePathname", "a name is very long"),
            (entry.mode_text[0] == b'0', "zeroPaddedFilemode", "a mode begins with a zero"),
            (
                !matches!(entry.mode, 0o100644 | 0o100755 | 0o100664 | 0o120000 | 0o040000 | 0o160000),
                "badFilemode",
                "a mode is not one of Git's",
            ),
        ] {
            if is_broken {
                self.report(index, rule, cause);
            }
        }
        if let Some(special) = special.filter(|&special| entry.is_link() && special != Special::Folder) {
            self.report(index, &special.rule("Symlink"), "a file that Git reads is a symbolic link");
        }
    }

    pub fn check_special_files(&self) -> Result<()> {
        let mut cache = Cache::new(self.judge.objects, SPECIAL_CACHE_BYTES);
        self.special_files
            .lock()
            .iter()
            .try_for_each(|&(blob, special)| check_blob(self.judge, &mut cache, blob, special))
    }
}
