//! A hold's key as origins spell it: a kind and some text.

use std::fmt;

use hex::FromHex;
use quern_proto::{ObjectId, wire::HoldKind as Kind};
use quern_store::{HoldKey, HoldKind};

/// The SHA-256 of no bytes, which every kind of origin can be asked about.
pub const EMPTY_OID: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct OriginKey {
    pub kind: Kind,
    pub text: String,
}

/// `None` for the holds that never leave a node.
pub fn shared_kind(kind: HoldKind) -> Option<Kind> {
    match kind {
        HoldKind::Id => Some(Kind::Id),
        HoldKind::Name => Some(Kind::Name),
        HoldKind::LfsOid => Some(Kind::Lfs),
        HoldKind::CacheKey => Some(Kind::Cache),
        _ => None,
    }
}

pub fn stored_kind(kind: Kind) -> HoldKind {
    match kind {
        Kind::Id => HoldKind::Id,
        Kind::Name => HoldKind::Name,
        Kind::Lfs => HoldKind::LfsOid,
        Kind::Cache => HoldKind::CacheKey,
    }
}

impl OriginKey {
    pub(crate) fn of(key: &HoldKey) -> Option<Self> {
        let kind = shared_kind(key.kind)?;
        let text =
            if kind == Kind::Id { hex::encode(&key.key) } else { String::from_utf8(key.key.clone()).ok()? };
        Some(Self { kind, text })
    }

    /// Something to ask any origin about, when the answer does not matter.
    pub fn for_probes() -> Self {
        Self { kind: Kind::Lfs, text: EMPTY_OID.into() }
    }

    /// A mirror holds each copy under this too, and so finds it again under any name.
    pub fn of_sha256(digest: [u8; 32]) -> Self {
        Self { kind: Kind::Lfs, text: hex::encode(digest) }
    }

    pub fn of_id(id: ObjectId) -> Self {
        Self { kind: Kind::Id, text: id.to_string() }
    }

    pub fn hold_key(&self) -> HoldKey {
        self.id().map_or_else(|| HoldKey::new(stored_kind(self.kind), self.text.as_str()), HoldKey::id)
    }

    pub(crate) fn id(&self) -> Option<ObjectId> {
        self.digest().filter(|_| self.kind == Kind::Id).map(ObjectId::from_bytes)
    }

    /// The hash that the key names its bytes by. Such a key can never come to mean other bytes.
    pub fn digest(&self) -> Option<[u8; 32]> {
        let mut segments = self.text.rsplit('/');
        let hex = match self.kind {
            Kind::Id | Kind::Lfs => &self.text,
            Kind::Cache => segments.next().filter(|_| segments.next() == Some("cas"))?,
            Kind::Name => return None,
        };
        FromHex::from_hex(hex).ok()
    }

    pub fn needs_sha256(&self) -> bool {
        self.kind != Kind::Id && self.digest().is_some()
    }

    /// Whether bytes with these hashes may be held under this key. Bazel may use either function.
    pub fn fits(&self, id: ObjectId, sha256: Option<&[u8]>) -> bool {
        self.digest().is_none_or(|digest| {
            (self.kind != Kind::Lfs && digest == *id.as_bytes())
                || (self.kind != Kind::Id && sha256 == Some(&digest))
        })
    }
}

impl fmt::Display for OriginKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hold_key().fmt(f)
    }
}
