//! Repositories and their refs, as Git hosts tell them.

use std::{fmt, str::FromStr};

use reqwest::Url;

const MAX_NAME_BYTES: usize = 255;

/// A packet is four hex digits of length and the rest of that length. Gives each without its newline. A mark, such as a flush, is given as its four digits. `None` if they are malformed.
pub fn packets(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut packets = Vec::new();
    while !bytes.is_empty() {
        let length = usize::from(u16::from_be_bytes(hex::FromHex::from_hex(bytes.get(..4)?).ok()?));
        let packet = bytes.split_off(..length.max(4))?;
        let text = if length < 4 { packet } else { &packet[4..] };
        packets.push(text.strip_suffix(b"\n").unwrap_or(text));
    }
    Some(packets)
}

/// What a repository's refs come to, from an advertisement in protocol 0.
#[derive(Debug, Clone, PartialEq)]
pub struct Refs {
    /// Of all names under `refs/` and their ids, in any order.
    pub digest: [u8; 32],
    /// The branch that `HEAD` names.
    pub head: Option<String>,
}

impl Refs {
    pub fn parse(advertisement: &[u8]) -> Option<Self> {
        let (mut lines, mut head) = (packets(advertisement)?, None);
        // One that is cut short between two packets would seem to have lost refs.
        lines.pop().filter(|last| *last == b"0000")?;
        for line in &mut lines {
            let mut parts = line.splitn(2, |&byte| byte == 0);
            *line = parts.next()?;
            let mut abilities = parts.flat_map(|text| text.split(|&byte| byte == b' '));
            head = head.or(abilities.find_map(|it| str::from_utf8(it.strip_prefix(b"symref=HEAD:")?).ok()));
        }
        lines.retain(|line| {
            let name = line.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
            name.starts_with(b"refs/") && !name.ends_with(b"^{}")
        });
        lines.sort_unstable();
        let head = head.filter(|name| name.starts_with("refs/")).map(str::to_owned);
        Some(Self { digest: blake3::hash(&lines.join(&b'\n')).into(), head })
    }
}

/// A repository's path under the origin's prefix. It needs no escaping in a URL.
#[derive(Debug, Clone, PartialEq)]
pub struct RepositoryPath(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "a repository's path is at most {MAX_NAME_BYTES} letters, digits and . _ - ~ @ +, in parts between single slashes"
)]
pub struct InvalidPath;

impl FromStr for RepositoryPath {
    type Err = InvalidPath;

    fn from_str(text: &str) -> Result<Self, InvalidPath> {
        let is_plain = |part: &str| {
            part.bytes().any(|byte| byte != b'.')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-~@+".contains(&byte))
        };
        if text.len() <= MAX_NAME_BYTES && text.split('/').all(is_plain) {
            Ok(Self(text.into()))
        } else {
            Err(InvalidPath)
        }
    }
}

impl fmt::Display for RepositoryPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A repository as its host has just told it.
pub struct Advertised {
    pub refs: Refs,
    /// After any redirects, so that `git` need follow none.
    pub url: Url,
    /// The settings that `git` needs to fetch from there.
    pub settings: Vec<(&'static str, String)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advertise(lines: &[&str]) -> Vec<u8> {
        (String::from_iter(lines.iter().map(|line| format!("{:04x}{line}\n", line.len() + 5))) + "0000")
            .into()
    }

    #[test]
    fn only_names_and_ids_count() {
        let refs = |lines| Refs::parse(&advertise(lines)).unwrap();
        let plain = refs(&["1 HEAD\0symref=HEAD:refs/heads/a", "1 refs/heads/a", "2 refs/tags/b"]);
        assert_eq!(plain.head.as_deref(), Some("refs/heads/a"));
        let other = [
            "# service=git-upload-pack",
            "2 refs/tags/b\0session-id=7",
            "1 refs/tags/b^{}",
            "1 refs/heads/a",
        ];
        assert_eq!(refs(&other).digest, plain.digest);
        assert_ne!(refs(&["3 refs/heads/a", "2 refs/tags/b"]).digest, plain.digest);
        assert_eq!(refs(&["1 HEAD\0symref=HEAD:--delete"]).head, None);
    }

    #[test]
    fn an_advertisement_that_is_cut_anywhere_is_refused() {
        let whole = advertise(&["1 refs/heads/a", "2 refs/tags/b"]);
        assert!((0..whole.len()).all(|end| Refs::parse(&whole[..end]).is_none()));
        assert_eq!(Refs::parse(b"<html>Sign in</html>"), None);
    }

    #[test]
    fn a_path_can_neither_climb_nor_carry_more_than_a_name() {
        for text in ["a", "team/.github.git", "~me/a+b@c/-d"] {
            assert_eq!(text.parse::<RepositoryPath>().unwrap().to_string(), text);
        }
        for text in [
            "",
            "/a",
            "a/",
            "a//b",
            "a/../b",
            "...",
            "a/%2e%2e",
            "a?b",
            "a#b",
            "a b",
            "a\\b",
            "a\n",
            &"a".repeat(256),
        ] {
            assert!(text.parse::<RepositoryPath>().is_err(), "{text}");
        }
    }
}
