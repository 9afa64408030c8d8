//! Repositories, tags and digests, and the name that each part of an image has in its bucket.

use std::{fmt, str::FromStr};

use hex::FromHex;
use quern_store::{HoldKey, HoldKind};

use super::invalid::Invalid;

const MAX_REPOSITORY_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Repository(String);

impl FromStr for Repository {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
        let is_joint =
            |joint: &str| matches!(joint, "/" | "." | "_" | "__") || joint.bytes().all(|it| it == b'-');
        let is_valid = text.len() <= MAX_REPOSITORY_BYTES
            && text.starts_with(is_plain)
            && text.ends_with(is_plain)
            && text.split(is_plain).all(is_joint);
        is_valid.then(|| Self(text.into())).ok_or(Invalid::Repository)
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tag(String);

impl FromStr for Tag {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_valid = (1..=MAX_TAG_BYTES).contains(&text.len())
            && !text.starts_with(['.', '-'])
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        is_valid.then(|| Self(text.into())).ok_or(Invalid::Tag)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(<sha2::Sha256 as sha2::Digest>::digest(bytes).into())
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let digits =
            text.strip_prefix("sha256:").filter(|it| !it.bytes().any(|byte| byte.is_ascii_uppercase()));
        digits.and_then(|digits| FromHex::from_hex(digits).ok()).map(Self).ok_or(Invalid::Digest)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reference {
    Tag(Tag),
    Digest(Digest),
}

impl FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains(':') { text.parse().map(Self::Digest) } else { text.parse().map(Self::Tag) }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => f.write_str(&tag.0),
            Self::Digest(digest) => digest.fmt(f),
        }
    }
}

/// What a repository holds. Each is a name in the bucket, and docs/format.md lists their forms.
#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    Manifest(Reference),
    Blob(Digest),
    /// A manifest again, filed under the subject that it refers to.
    Referrer {
        subject: Digest,
        manifest: Digest,
    },
    /// A mirror's copy of the list of a subject's referrers.
    Referrers(Digest),
    /// A mirror's copy of the list of tags.
    Tags,
}

impl Item {
    pub fn by_digest(digest: Digest) -> Self {
        Self::Manifest(Reference::Digest(digest))
    }

    /// A repository alone means its tag `latest`.
    pub fn parse(name: &str) -> Option<(Repository, Self)> {
        let (repository, rest) = name.split_at(name.find([':', '@']).unwrap_or(name.len()));
        let item = match rest.split_once(':').unwrap_or((rest, "latest")) {
            ("", tag) => Self::Manifest(Reference::Tag(tag.parse().ok()?)),
            ("@sha256", _) => Self::by_digest(rest[1..].parse().ok()?),
            ("@blob", digest) => Self::Blob(digest.parse().ok()?),
            ("@referrers", subject) => Self::Referrers(subject.parse().ok()?),
            ("@referrer", both) => {
                let (subject, manifest) = both.split_once('/')?;
                Self::Referrer { subject: subject.parse().ok()?, manifest: manifest.parse().ok()? }
            }
            _ => (rest == "@tags").then_some(Self::Tags)?,
        };
        Some((repository.parse().ok()?, item))
    }

    /// That of its bytes, if its name says it.
    pub fn digest(&self) -> Option<Digest> {
        match *self {
            Self::Manifest(Reference::Digest(digest)) | Self::Blob(digest) => Some(digest),
            _ => None,
        }
    }
}

impl Repository {
    pub fn name_of(&self, item: &Item) -> String {
        match item {
            Item::Manifest(Reference::Tag(tag)) => self.tags_prefix() + &tag.0,
            Item::Manifest(Reference::Digest(digest)) => format!("{self}@{digest}"),
            Item::Blob(digest) => format!("{}{digest}", self.blobs_prefix()),
            Item::Referrer { subject, manifest } => format!("{}{manifest}", self.referrers_prefix(*subject)),
            Item::Referrers(subject) => format!("{self}@referrers:{subject}"),
            Item::Tags => format!("{self}@tags"),
        }
    }

    pub fn key(&self, item: &Item) -> HoldKey {
        HoldKey::new(HoldKind::Name, self.name_of(item))
    }

    pub(crate) fn tags_prefix(&self) -> String {
        format!("{self}:")
    }

    pub(crate) fn manifests_prefix(&self) -> String {
        format!("{self}@sha256:")
    }

    pub(crate) fn blobs_prefix(&self) -> String {
        format!("{self}@blob:")
    }

    pub(crate) fn all_referrers_prefix(&self) -> String {
        format!("{self}@referrer:")
    }

    pub(crate) fn referrers_prefix(&self, subject: Digest) -> String {
        format!("{}{subject}/", self.all_referrers_prefix())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repositories_follow_the_specification() {
        for good in ["a", "a/b0/c", "a.b_c__d---e", &"a".repeat(255)] {
            assert!(good.parse::<Repository>().is_ok(), "{good}");
        }
        for bad in
            ["", "A", "a/", "/a", "a//b", "a/../b", "a___b", "a-.b", "a:b", "a@b", "é", &"a".repeat(256)]
        {
            assert!(bad.parse::<Repository>().is_err(), "{bad}");
        }
    }

    #[test]
    fn each_item_is_read_back_from_its_name() {
        let (repository, digest) = ("a/b".parse::<Repository>().unwrap(), Digest::of(b""));
        for item in [
            Item::Manifest("sha256".parse().unwrap()),
            Item::by_digest(digest),
            Item::Blob(digest),
            Item::Referrer { subject: digest, manifest: Digest::of(b"a") },
            Item::Referrers(digest),
            Item::Tags,
        ] {
            assert_eq!(Item::parse(&repository.name_of(&item)), Some((repository.clone(), item)));
        }
        assert_eq!(Item::parse("a/b"), Item::parse("a/b:latest"));
        for bad in ["a:", "a:..", "a@", "a@sha256", "a@blob", "a@tags:x", "a:b/c"] {
            assert_eq!(Item::parse(bad), None, "{bad}");
        }
    }
}
