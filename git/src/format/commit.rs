//! What a commit or a tag leads to.

use crate::types::id::{HashKind, Id, Kind};

/// The rest of the next line, if that begins with `key`.
pub fn field<'a>(bytes: &mut &'a [u8], key: &str) -> Option<&'a [u8]> {
    let rest = bytes.strip_prefix(key.as_bytes())?;
    let end = memchr::memchr(b'\n', rest)?;
    *bytes = &rest[end + 1..];
    Some(&rest[..end])
}

pub struct Commit<'a> {
    pub tree: Id,
    pub parents: Vec<Id>,
    pub rest: &'a [u8],
}

impl<'a> Commit<'a> {
    pub fn parse(hash: HashKind, mut bytes: &'a [u8]) -> Option<Self> {
        let tree = Id::from_hex(hash, field(&mut bytes, "tree ")?)?;
        let parents =
            std::iter::from_fn(|| field(&mut bytes, "parent ")).map(|text| Id::from_hex(hash, text));
        Some(Self { tree, parents: parents.collect::<Option<_>>()?, rest: bytes })
    }

    /// When it was committed, or 0.
    pub fn time(&self) -> u64 {
        let mut rest = self.rest;
        let committer = field(&mut rest, "author ").and_then(|_| field(&mut rest, "committer "));
        committer
            .and_then(|line| str::from_utf8(line.rsplit(|&byte| byte == b' ').nth(1)?).ok()?.parse().ok())
            .unwrap_or(0)
    }
}

pub struct Tag<'a> {
    pub object: Id,
    pub kind: Kind,
    pub name: &'a [u8],
    pub rest: &'a [u8],
}

impl<'a> Tag<'a> {
    pub fn parse(hash: HashKind, mut bytes: &'a [u8]) -> Option<Self> {
        let object = Id::from_hex(hash, field(&mut bytes, "object ")?)?;
        let kind = Kind::named(field(&mut bytes, "type ")?)?;
        Some(Self { object, kind, name: field(&mut bytes, "tag ")?, rest: bytes })
    }
}

pub fn is_ref_name(name: &[u8]) -> bool {
    let has = |part: &[u8]| memchr::memmem::find(name, part).is_some();
    let is_word = |word: &[u8]| !word.is_empty() && !word.starts_with(b".") && !word.ends_with(b".lock");
    name.split(|&byte| byte == b'/').all(is_word)
        && !name.iter().any(|byte| byte.is_ascii_control() || b" ~^:?*[\\".contains(byte))
        && !(has(b"..") || has(b"@{") || name.ends_with(b"."))
}
