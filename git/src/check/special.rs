//! The files that Git itself reads, under any name that macOS or Windows would take for theirs.

use percent_encoding::percent_decode_str;

use super::judge::Judge;
use crate::{
    format::config::{self, Setting},
    objects::Cache,
    types::error::Result,
};

const MAX_FILE_BYTES: u64 = 100 << 20;
const MAX_ATTRIBUTES_LINE_BYTES: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Special {
    Folder,
    Modules,
    Attributes,
    Ignore,
    Mailmap,
}

impl Special {
    /// With their names, and the short ones that NTFS makes from a hash.
    const ALL: [(Self, &str, &str); 5] = [
        (Self::Folder, "git", "git"),
        (Self::Modules, "gitmodules", "gi7eba"),
        (Self::Attributes, "gitattributes", "gi7d29"),
        (Self::Ignore, "gitignore", "gi250a"),
        (Self::Mailmap, "mailmap", "maba30"),
    ];

    pub fn named(name: &[u8]) -> Option<Self> {
        let may_be = name.first().is_some_and(|first| *first == b'.' || !first.is_ascii())
            || memchr::memchr2(b'~', b'\\', name).is_some();
        if !may_be {
            return None;
        }
        let is_unseen = |letter| matches!(letter, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
        let name = String::from_utf8_lossy(name).replace(is_unseen, "").to_ascii_lowercase();
        name.split('\\').find_map(|part| {
            let part = part.split(':').next()?.trim_end_matches(['.', ' ']);
            let is_it = |(_, long, hashed): &(Self, &str, &str)| match part.split_once('~') {
                Some((start, "1" | "2" | "3" | "4")) if start == &long[..long.len().min(6)] => true,
                Some((start, number)) => {
                    part.len() == 8
                        && hashed.len() == 6
                        && hashed.starts_with(start)
                        && number.parse::<u32>().is_ok()
                        && number.starts_with(|it| ('1'..='9').contains(&it))
                }
                None => part.strip_prefix('.') == Some(long),
            };
            Self::ALL.into_iter().find(is_it).map(|(special, ..)| special)
        })
    }

    pub fn rule(self, fault: &str) -> String {
        format!("{}{fault}", Self::ALL[self as usize].1)
    }
}

pub fn check_blob(judge: &Judge, cache: &mut Cache, blob: u32, special: Special) -> Result<()> {
    let report = |fault: &str, cause: &str| judge.report(blob, &special.rule(fault), cause);
    if judge.objects[blob].size > MAX_FILE_BYTES {
        report("Large", "it is too large for Git to read");
        return Ok(());
    }
    let bytes = cache.get(blob)?;
    if special == Special::Attributes {
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        if text.split(|&byte| byte == b'\n').any(|line| line.len() >= MAX_ATTRIBUTES_LINE_BYTES) {
            report("LineLength", "a line is too long for Git to read");
        }
        return Ok(());
    }
    let (settings, is_whole) = config::parse(&bytes);
    for Setting { section, subsection, key, value } in &settings {
        let Some(name) = subsection.as_ref().filter(|_| section == "submodule") else { continue };
        if name.is_empty() || name.split(['/', '\\']).any(|part| part == "..") {
            report("Name", "a submodule's name is empty or has ..");
        }
        match key.as_str() {
            "url" if is_dangerous_url(value) => report("Url", "a submodule's address is not safe to use"),
            "path" if value.starts_with('-') => report("Path", "a submodule's path looks like an option"),
            "update" if value.starts_with('!') => report("Update", "a submodule runs a command"),
            _ => {}
        }
    }
    if !is_whole {
        report("Parse", "it cannot be read as settings");
    }
    Ok(())
}

fn is_dangerous_url(url: &str) -> bool {
    let has_newline = percent_decode_str(url).any(|byte| byte == b'\n');
    let (mut rest, mut climbs) = (url, false);
    while let Some((step @ ("." | ".."), after)) = rest.split_once(['/', '\\']) {
        (rest, climbs) = (after, climbs || step == "..");
    }
    let for_curl = ["http", "https", "ftp", "ftps"].into_iter().find_map(|scheme| {
        let after = url.strip_prefix(scheme)?;
        after.strip_prefix("::").or(after.starts_with("://").then_some(url))
    });
    match for_curl {
        Some(url) => {
            let host = url
                .split_once("://")
                .and_then(|(_, rest)| rest.split(['/', '?', '#']).next()?.rsplit('@').next());
            has_newline || host.is_none_or(|host| host.is_empty() || host.starts_with(':'))
        }
        None if rest.len() < url.len() || url.starts_with("git://") => {
            has_newline || (climbs && rest.starts_with([':', '/']))
        }
        None => url.starts_with('-'),
    }
}
