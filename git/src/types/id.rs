//! Objects' kinds and ids, and the hashes that make them.

use std::{fmt, io};

pub use quern_gpu::git::{HashKind, Kind};
use sha2::Digest;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    bytes: [u8; 32],
    length: u8,
}

impl Id {
    /// From the start of `bytes`.
    pub fn read(hash: HashKind, bytes: &[u8]) -> Option<Self> {
        let mut id = Self { bytes: [0; 32], length: hash.bytes() as u8 };
        id.bytes[..hash.bytes()].copy_from_slice(bytes.get(..hash.bytes())?);
        Some(id)
    }

    pub fn from_hex(hash: HashKind, text: &[u8]) -> Option<Self> {
        let mut id = Self { bytes: [0; 32], length: hash.bytes() as u8 };
        hex::decode_to_slice(text, &mut id.bytes[..hash.bytes()]).ok().map(|()| id)
    }

    /// `None` if the bytes were made for a SHA-1 collision.
    pub fn of(hash: HashKind, kind: Kind, content: &[u8]) -> Option<Self> {
        let mut hasher = Hasher::of_object(hash, kind, content.len() as u64);
        hasher.update(content);
        hasher.finish()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    pub fn prefix(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|index| self.bytes[index]))
    }

    pub fn is_null(&self) -> bool {
        self.bytes == [0; 32]
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.as_bytes()))
    }
}

pub enum Hasher {
    Sha1(Box<sha1dc::Hasher>),
    Sha256(sha2::Sha256),
}

impl Hasher {
    pub fn new(hash: HashKind) -> Self {
        match hash {
            HashKind::Sha1 => Self::Sha1(Box::default()),
            HashKind::Sha256 => Self::Sha256(sha2::Sha256::new()),
        }
    }

    pub fn of_object(hash: HashKind, kind: Kind, size: u64) -> Self {
        let mut hasher = Self::new(hash);
        hasher.update(format!("{} {size}\0", kind.name()).as_bytes());
        hasher
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha1(hasher) => hasher.update(bytes),
            Self::Sha256(hasher) => hasher.update(bytes),
        }
    }

    /// `None` if the bytes were made for a SHA-1 collision.
    pub fn finish(self) -> Option<Id> {
        match self {
            Self::Sha1(hasher) => Id::read(HashKind::Sha1, hasher.finalize().ok()?.as_ref()),
            Self::Sha256(hasher) => Id::read(HashKind::Sha256, &hasher.finalize()),
        }
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Most of Git's files end in the hash of the rest.
pub fn seal(hash: HashKind, mut bytes: Vec<u8>) -> Vec<u8> {
    let mut hasher = Hasher::new(hash);
    hasher.update(&bytes);
    bytes.extend(hasher.finish().iter().flat_map(Id::as_bytes));
    bytes
}

/// The rest of such a file, if its hash is right.
pub fn unseal(hash: HashKind, bytes: &[u8]) -> Option<&[u8]> {
    let (rest, stated) = bytes.split_at(bytes.len().checked_sub(hash.bytes())?);
    let mut hasher = Hasher::new(hash);
    hasher.update(rest);
    (hasher.finish()?.as_bytes() == stated).then_some(rest)
}
