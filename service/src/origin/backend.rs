//! What a kind of origin does. Each can be read, and some can also be written to or listed.

use std::{
    ops::{Range, RangeInclusive},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream, stream::BoxStream};
use hex::FromHex;
use http::StatusCode;
use jiff::Timestamp;
use quern_client::Seed;
use quern_proto::{
    ObjectId,
    wire::{HoldKind, ObjectItem},
};
use quern_store::{Hold, HoldKey, Metadata, Precondition};
use serde_json::{Map, Value};

use super::{
    git_terms::{Advertised, RepositoryPath},
    key::OriginKey,
};
use crate::{
    config::BucketConfig,
    error::origin::Result,
    keeper::{ListQuery, Listed},
    pipeline::transit::Transit,
};

/// Stands for the id of an object that only its origin has seen, until a fetch has hashed it.
pub const UNKNOWN_ID: ObjectId = ObjectId::from_bytes([0; 32]);
/// The key of a hold's metadata that S3 keeps its entity tag under.
pub const ETAG: &str = "etag";
/// The standard headers that S3 keeps with an object, which are keys there too.
pub const KEPT_HEADERS: [&str; 6] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
];
/// The key of the tag that an S3 origin has for the object, where clients get another.
pub const ORIGIN_TAG: &str = "origin-etag";
/// The key of where a completed object's parts lay: runs of equal parts, as `COUNTxSIZE,COUNTxSIZE`.
pub const LAYOUT: &str = "parts";
/// The key of the object's SHA-256 in hex. Whoever sets it has checked it.
pub const SHA256: &str = "quern-sha256";
/// The key of when a mirror's origin last vouched for the object, in seconds since 1970. With it, the object's own
/// `Cache-Control` alone says for how long it is fresh.
pub const BORN: &str = "quern-born";
pub const MAX_PARTS: u16 = 10_000;
/// Stands for the size of an object whose origin does not tell it. No range of such an object can be asked for.
pub const UNKNOWN_SIZE: u64 = u64::MAX;

pub fn origin_tag(hold: &Hold) -> Option<&String> {
    hold.metadata.get(ORIGIN_TAG).or(hold.metadata.get(ETAG))
}

pub fn sha256_of(metadata: &Metadata) -> Option<[u8; 32]> {
    FromHex::from_hex(metadata.get(SHA256)?).ok()
}

/// How long ago a mirror's origin vouched for it, if it also said for how long. A clock that was set back ages it.
pub fn age_of(metadata: &Metadata) -> Option<Duration> {
    let born = UNIX_EPOCH.checked_add(Duration::from_secs(metadata.get(BORN)?.parse().ok()?))?;
    Some(born.elapsed().unwrap_or(Duration::MAX))
}

/// For a key that can never come to mean other bytes.
pub fn immutable() -> [(String, String); 2] {
    [
        ("cache-control".into(), "max-age=3155760000, immutable".into()),
        (BORN.into(), Timestamp::now().as_second().to_string()),
    ]
}

/// `None` unless they add up to the object, since the native API lets a writer set any metadata.
pub fn part_sizes(metadata: &Metadata, size: u64) -> Option<Vec<u64>> {
    let (mut sizes, mut left_bytes) = (Vec::new(), size);
    for run in metadata.get(LAYOUT)?.split(',') {
        let (count, size) = run.split_once('x')?;
        let (count, size) = (count.parse::<u16>().ok()?, size.parse::<u64>().ok()?);
        if sizes.len() + usize::from(count) > MAX_PARTS.into() {
            return None;
        }
        left_bytes = left_bytes.checked_sub(size.checked_mul(count.into())?)?;
        sizes.extend(std::iter::repeat_n(size, count.into()));
    }
    (left_bytes == 0).then_some(sizes)
}

pub fn known(id: ObjectId) -> Option<ObjectId> {
    (id != UNKNOWN_ID).then_some(id)
}

pub type OriginBody = BoxStream<'static, Result<Bytes>>;

/// One version of an object at an origin.
pub struct Remote {
    pub hold: Hold,
    /// What the bytes are checked against if nothing better is known.
    pub md5: Option<[u8; 16]>,
    pub source: Box<dyn RemoteBytes>,
}

impl Remote {
    /// One whose id is not known until it is fetched.
    pub fn unseen(size: u64, metadata: Metadata, source: impl RemoteBytes + 'static) -> Self {
        Self {
            hold: Hold::new(UNKNOWN_ID, size, SystemTime::now(), metadata),
            md5: None,
            source: Box::new(source),
        }
    }

    /// One whose bytes came with the answer about it.
    pub fn in_memory(bytes: impl Into<Bytes>, metadata: Metadata) -> Self {
        let bytes = bytes.into();
        let hold = Hold::new(ObjectId::of(&bytes), bytes.len() as u64, SystemTime::now(), metadata);
        Self { hold, md5: None, source: Box::new(bytes) }
    }

    /// Whether `copy`, which has the same key, holds the same bytes.
    pub fn has_bytes_of(&self, key: &OriginKey, copy: &Hold) -> bool {
        let tag = origin_tag(&self.hold);
        match known(self.hold.object) {
            Some(id) if known(copy.object).is_some() => id == copy.object,
            _ if key.digest().is_some() => true,
            _ => {
                tag.is_some()
                    && tag == origin_tag(copy)
                    && [copy.size, UNKNOWN_SIZE].contains(&self.hold.size)
            }
        }
    }

    /// The hold that a copy gets, once its id is known.
    pub fn hold_on(&self, id: ObjectId) -> Hold {
        let mut hold = self.hold.clone();
        hold.object = id;
        hold
    }
}

#[async_trait]
pub trait RemoteBytes: Send + Sync {
    /// These bytes of this very version, or [`Moved`](crate::error::origin::Error::Moved). The range is not
    /// empty. `seed` has the chunks that need not cross the network.
    async fn open(&self, range: Range<u64>, seed: Arc<dyn Seed>) -> Result<OriginBody>;

    /// False if a range would cost all that comes before it.
    fn takes_ranges(&self) -> bool {
        true
    }
}

#[async_trait]
impl RemoteBytes for Bytes {
    async fn open(&self, range: Range<u64>, _: Arc<dyn Seed>) -> Result<OriginBody> {
        Ok(stream::iter([Ok(self.slice(range.start as usize..range.end as usize))]).boxed())
    }
}

/// An object on its way to an origin.
pub struct Outgoing {
    pub id: ObjectId,
    pub size: u64,
    pub bytes: Arc<Transit>,
    pub metadata: Metadata,
    /// An object of the bucket that probably shares chunks with it.
    pub base: Option<ObjectId>,
}

#[async_trait]
pub trait ReadOrigin: Send + Sync {
    /// It is asked only about the kinds that it keeps. All but mirrors keep LFS oids.
    fn keeps(&self, kind: HoldKind) -> bool {
        self.mirror().is_none() || kind == HoldKind::Name
    }

    /// Notes the size that a client expects behind a key.
    fn expect_size(&self, _: &OriginKey, _size: u64) {}

    /// An id is found under any kind of hold.
    async fn find(&self, key: &OriginKey) -> Result<Option<Remote>>;

    /// One cheap request that shows whether the address, the secret and the bucket are right. It needs no right
    /// beyond reading, and its errors hold no secret.
    async fn probe(&self) -> Result<()>;

    /// An edge knows its bucket while its own origin is down, so it is up only if it can look up a key.
    fn may_be_an_edge(&self) -> bool {
        false
    }

    fn batcher(&self) -> Option<&dyn BatchOrigin> {
        None
    }

    fn locks(&self) -> Option<&dyn LockOrigin> {
        None
    }

    fn writer(&self) -> Option<&dyn WriteOrigin> {
        None
    }

    fn lister(&self) -> Option<&dyn ListOrigin> {
        None
    }

    fn mirror(&self) -> Option<&dyn MirrorOrigin> {
        None
    }

    fn git(&self) -> Option<&dyn GitOrigin> {
        None
    }
}

/// What a mirror's clients speak.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protocol {
    Registry,
    Web,
    Hub,
    Git,
}

/// A server of another kind, whose things are kept under names of their own terms. It is neither written nor listed.
pub trait MirrorOrigin: Sync {
    fn protocol(&self) -> Protocol;

    /// The one spelling of what a client calls `text`. `None` if the origin can have no such thing.
    fn name_for(&self, text: &str) -> Option<String>;

    /// The prefix that a pin of `text` needs, to cover its parts too.
    fn pin_for(&self, text: &str) -> String {
        text.into()
    }

    fn sha256_in(&self, _name: &str) -> Option<[u8; 32]> {
        None
    }

    fn may_have_parts(&self, _name: &str) -> bool {
        false
    }

    /// The names of what a client needs along with these bytes.
    fn parts(&self, _name: &str, _bytes: &[u8]) -> Vec<String> {
        Vec::new()
    }
}

#[async_trait]
pub trait WriteOrigin: Sync {
    /// Refuses a kind of hold that it does not keep.
    fn admits_kind(&self, _: HoldKind) -> Result<()> {
        Ok(())
    }

    /// Refuses a key that it has no place for.
    fn admits_key(&self, _: &OriginKey) -> Result<()> {
        Ok(())
    }

    /// Returns once the origin has acknowledged it, with the hold as the origin now tells it.
    async fn put(&self, key: &OriginKey, object: &Outgoing, condition: Precondition) -> Result<Hold>;

    /// Says whether there was such a hold.
    async fn release(&self, key: &OriginKey, condition: Precondition) -> Result<bool>;
}

#[async_trait]
pub trait ListOrigin: Sync {
    async fn list(&self, kind: HoldKind, query: &ListQuery) -> Result<Listed<(HoldKey, Hold)>>;

    async fn list_objects(&self, ids: RangeInclusive<ObjectId>, limit: usize) -> Result<Listed<ObjectItem>>;
}

/// One that answers for many keys at once. They are hashes, all of one kind.
#[async_trait]
pub trait BatchOrigin: Sync {
    async fn find_all(&self, keys: &[OriginKey]) -> Result<Vec<Result<Option<Remote>>>>;

    /// For each key and size that is about to be written, the size of what it has there already.
    async fn offer(&self, objects: &[(OriginKey, u64)]) -> Result<Vec<Option<u64>>> {
        let found = self.find_all(&Vec::from_iter(objects.iter().map(|(key, _)| key.clone()))).await?;
        found.into_iter().map(|remote| Ok(remote?.map(|it| it.hold.size))).collect()
    }
}

/// A request of Git LFS about locks, with what the client sent.
pub enum LockRequest {
    /// The pairs of the query.
    List(Vec<(String, String)>),
    Verify(Value),
    Create(Value),
    Unlock {
        id: String,
        body: Value,
    },
}

impl LockRequest {
    pub fn is_change(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Unlock { .. })
    }
}

/// One that the protocol has, which a conflict or a refusal may be too.
pub struct LockAnswer {
    pub status: StatusCode,
    pub body: Map<String, Value>,
}

#[async_trait]
pub trait LockOrigin: Sync {
    async fn ask(&self, request: &LockRequest) -> Result<LockAnswer>;
}

#[async_trait]
pub trait GitOrigin: Sync {
    fn address_of(&self, path: &RepositoryPath) -> String;

    /// `None` if it has no such repository.
    async fn advertise(&self, path: &RepositoryPath) -> Result<Option<Advertised>>;

    /// A repository's LFS server, and its settings. Nothing is written there under this node's credentials.
    fn lfs_of(&self, path: &RepositoryPath) -> anyhow::Result<(Arc<dyn ReadOrigin>, BucketConfig)>;
}
