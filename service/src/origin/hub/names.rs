//! What a Hub serves, as its routes spell it and as a bucket names it. Nothing else is asked with the node's token.

use std::fmt;

use crate::origin::web::path;

/// Those that are not models say so in their names.
const OTHER_KINDS: [&str; 2] = ["datasets", "spaces"];

/// Its name is `org/model@revision`, and then `/path` for a file or `?tree=path` for a list.
#[derive(Debug, Clone, PartialEq)]
pub struct HubItem {
    pub repository: String,
    /// With its slashes escaped.
    pub revision: String,
    pub part: HubPart,
}

#[derive(Debug, Clone, PartialEq)]
pub enum HubPart {
    Information,
    File(String),
    Tree { folder: String, is_recursive: bool },
}

pub fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl HubItem {
    fn new(repository: &str, revision: &str, part: HubPart) -> Option<Self> {
        let is_word = |word: &&str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let words = Vec::from_iter(repository.split('/'));
        let most_words = if OTHER_KINDS.contains(&words[0]) { 3 } else { 2 };
        let is_valid = words.len() <= most_words && words.iter().all(is_word) && words[0] != "api";
        let plain = |text: &str| path::normal(text).filter(|path| path != "/" && !path.contains('?'));
        let part = match part {
            HubPart::File(file) => HubPart::File(plain(&file)?),
            HubPart::Tree { folder, is_recursive } if !folder.is_empty() => {
                HubPart::Tree { folder: plain(&folder)?, is_recursive }
            }
            part => part,
        };
        let revision = plain(revision).filter(|revision| is_valid && revision != ".")?;
        Some(Self { repository: repository.into(), revision, part })
    }

    /// A repository alone means its `main`.
    pub fn parse(name: &str) -> Option<Self> {
        let (repository, rest) = name.split_once('@').unwrap_or((name, "main"));
        let (revision, part) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let part = match part.split_once('=').filter(|_| part.starts_with('?')) {
            Some((kind @ ("?tree" | "?folder"), folder)) => {
                HubPart::Tree { folder: folder.into(), is_recursive: kind == "?tree" }
            }
            _ if part.is_empty() => HubPart::Information,
            _ => HubPart::File(part.strip_prefix('/')?.into()),
        };
        Self::new(repository, revision, part)
    }

    /// From a request's path below the Hub's root, still escaped.
    pub fn of_route(path: &str, query: &str) -> Option<Self> {
        let Some(route) = path.strip_prefix("api/") else {
            let (repository, rest) = path.split_once("/resolve/")?;
            let (revision, file) = rest.split_once('/')?;
            return Self::new(repository, revision, HubPart::File(file.into()));
        };
        let route = route
            .strip_prefix("models/")
            .or_else(|| OTHER_KINDS.contains(&route.split('/').next()?).then_some(route))?;
        if let Some((repository, rest)) = route.split_once("/tree/") {
            let (revision, folder) = rest.split_once('/').unwrap_or((rest, ""));
            let is_recursive = query
                .split('&')
                .any(|pair| ["recursive=true", "recursive=1"].contains(&&*pair.to_ascii_lowercase()));
            let folder = folder.replace("%2F", "/").replace("%2f", "/");
            return Self::new(repository, revision, HubPart::Tree { folder, is_recursive });
        }
        let (repository, revision) = route.split_once("/revision/").unwrap_or((route, "main"));
        Self::new(repository, revision, HubPart::Information)
    }

    pub(super) fn route(&self) -> String {
        let Self { repository, revision, part } = self;
        let has_kind = repository.split_once('/').is_some_and(|(kind, _)| OTHER_KINDS.contains(&kind));
        let api = format!("api/{}{repository}", if has_kind { "" } else { "models/" });
        match part {
            HubPart::Information => format!("{api}/revision/{revision}?blobs=true"),
            HubPart::File(file) => format!("{repository}/resolve/{revision}/{file}"),
            HubPart::Tree { folder, is_recursive } => {
                format!(
                    "{api}/tree/{revision}{}{folder}?recursive={is_recursive}",
                    if folder.is_empty() { "" } else { "/" }
                )
            }
        }
    }

    pub fn at(&self, revision: &str, part: HubPart) -> Self {
        Self { repository: self.repository.clone(), revision: revision.into(), part }
    }
}

impl fmt::Display for HubItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.repository, self.revision)?;
        match &self.part {
            HubPart::Information => Ok(()),
            HubPart::File(file) => write!(f, "/{file}"),
            HubPart::Tree { folder, is_recursive } => {
                write!(f, "?{}={folder}", if *is_recursive { "tree" } else { "folder" })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_become_names_that_read_back() {
        for (route, query, name) in [
            ("api/models/gpt2", "", "gpt2@main"),
            ("api/datasets/a/b/revision/refs%2Fpr%2F1", "", "datasets/a/b@refs%2Fpr%2F1"),
            ("api/models/a/b/tree/v1", "recursive=True&expand=False", "a/b@v1?tree="),
            ("api/models/a/b/tree/v1/c%2Fd", "", "a/b@v1?folder=c/d"),
            ("a/b/resolve/main/c/d%3F=@.json", "download=true", "a/b@main/c/d%3F=@.json"),
        ] {
            let item = HubItem::of_route(route, query).unwrap();
            assert_eq!((item.to_string().as_str(), HubItem::parse(name)), (name, Some(item)));
        }
    }

    #[test]
    fn no_other_route_is_reached() {
        for route in [
            "api/whoami-v2",
            "api/models/a/b/xet-read-token/main",
            "api/models/a/b/revision/..%2F..%2Fwhoami",
            "a/b/resolve/main/../../../../api/whoami-v2",
            "a/../resolve/main/b",
            "a/b/resolve//b",
            "settings/tokens",
        ] {
            assert_eq!(HubItem::of_route(route, ""), None, "{route}");
        }
        assert_eq!(HubItem::parse("api/models@a/b"), None);
    }
}
