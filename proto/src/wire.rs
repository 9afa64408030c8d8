//! The JSON that the native routes send. Later versions may add fields, so readers ignore unknown ones.
//! Those fields will appear in these structs too: read them by name, or with `..` in a pattern.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{BucketName, ChunkId, Name, ObjectId};

/// The answer to an upload.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Stored {
    pub id: ObjectId,
    pub size: u64,
    pub chunks: u64,
    /// Bytes in chunks that the store lacked. With tokens, only admins are told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_bytes: Option<u64>,
}

/// One page of a list. `next` is the `cursor` of the following page.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

/// One page of an object's chunks, in order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ManifestPage {
    pub chunks: Vec<ManifestChunk>,
    pub next: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ManifestChunk {
    pub id: ChunkId,
    pub offset: u64,
    pub size: u32,
}

/// Asks a manifest for the bases of its deltas. It is no query, since earlier releases refuse an unknown one.
#[doc(hidden)]
pub const BASES_HEADER: &str = "quern-bases";

/// A chunk as a manifest's page has it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[doc(hidden)]
pub struct ListedChunk {
    #[serde(flatten)]
    pub chunk: ManifestChunk,
    /// What it takes to decode its body, if that is a delta or needs a lens, and the caller asks and may read every bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bases: Option<Vec<BaseChunk>>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[doc(hidden)]
pub struct BaseChunk {
    pub id: ChunkId,
    pub size: u32,
}

/// The body that asks for parts of an object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RangesRequest {
    /// At most a page's worth of pairs of an offset and a size.
    #[schema(max_items = 1000)]
    pub ranges: Vec<(u64, u64)>,
}

/// Whether a bucket's objects may be evicted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BucketMode {
    #[default]
    Store,
    Cache,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BucketItem {
    pub name: BucketName,
    pub mode: BucketMode,
    /// Distinct objects that the bucket holds.
    pub objects: u64,
    /// The sum of their sizes.
    pub size: u64,
}

/// A whole bucket, or its names with a prefix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UsageScope {
    pub bucket: BucketName,
    pub prefix: Option<String>,
}

impl UsageScope {
    pub fn new(bucket: BucketName, prefix: Option<String>) -> Self {
        Self { bucket, prefix }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UsageRequest {
    #[schema(max_items = 1000)]
    pub scopes: Vec<UsageScope>,
}

/// What one scope takes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct UsageItem {
    pub keys: u64,
    /// The sum of their objects' sizes.
    pub size: u64,
    /// The stored bytes that nothing else uses, so that deleting it and a collection would free them.
    pub freed_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ObjectItem {
    pub id: ObjectId,
    pub size: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NameItem {
    pub name: Name,
    /// Left out for an object at an S3 origin that this node has not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<ObjectId>,
    pub size: u64,
    /// When the name was last written, in RFC 3339.
    pub modified: String,
}

/// A part of an open upload.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PartItem {
    pub number: u16,
    pub id: ObjectId,
    pub size: u64,
}

/// Carries a hold's metadata in an upload: a JSON object of strings, in unpadded base64url.
pub const METADATA_HEADER: &str = "quern-metadata";

/// Marks a list that has only an edge's copies, because its origin is down.
pub const STALE_HEADER: &str = "quern-stale";

/// The body that asks about many keys at once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KeysRequest {
    #[schema(max_items = 1000)]
    pub keys: Vec<String>,
}

impl FromIterator<String> for KeysRequest {
    fn from_iter<I: IntoIterator<Item = String>>(keys: I) -> Self {
        Self { keys: keys.into_iter().collect() }
    }
}

/// A prefix whose copies an edge never evicts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PinItem {
    /// A kind of hold, by its name in routes.
    pub kind: String,
    pub prefix: String,
}

impl PinItem {
    pub fn new(kind: HoldKind, prefix: String) -> Self {
        Self { kind: kind.as_str().into(), prefix }
    }
}

/// The key spaces of a bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, ToSchema)]
#[schema(rename_all = "snake_case")]
pub enum HoldKind {
    Id,
    Name,
    /// A Git LFS oid.
    Lfs,
    /// A build cache's key.
    Cache,
}

impl HoldKind {
    pub const ALL: [Self; 4] = [Self::Id, Self::Name, Self::Lfs, Self::Cache];

    /// The kind's name in routes and flags.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Id => "id",
            Self::Name => "name",
            Self::Lfs => "lfs",
            Self::Cache => "cache",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }
}

/// What a key of any kind holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HoldItem {
    pub key: String,
    /// Left out of a list for an object at an S3 origin that this node has not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<ObjectId>,
    pub size: u64,
    /// When the key was last written, in RFC 3339. An object that is found by id has no date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<String>,
    /// What S3 keeps with an object, by the names of its headers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

/// The whole store in figures.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Stats {
    /// Distinct objects that some bucket holds.
    pub objects: u64,
    /// Stored chunks, including those that await collection.
    pub chunks: u64,
    /// What a plain store would keep: the size of the object behind every hold.
    pub logical_bytes: u64,
    /// The stored chunks before compression.
    pub unique_bytes: u64,
    /// The stored chunks after compression.
    pub stored_bytes: u64,
    /// The whole data folder.
    pub disk_bytes: u64,
    /// Of `stored_bytes`, the chunks that nothing needs any more. It follows a delete within seconds.
    #[serde(default)]
    pub awaiting_collection_bytes: u64,
    /// `logical_bytes` less the size of the chunks in use.
    pub saved_by_deduplication_bytes: u64,
    /// How much smaller those chunks are as they are stored, less what deltas saved.
    pub saved_by_compression_bytes: u64,
    /// How much smaller the deltas are than the bodies that they replaced.
    pub saved_by_deltas_bytes: u64,
    /// The part of the last two that the deflate lens saves, in gzip and zip files.
    #[serde(default)]
    pub saved_by_deflate_lens_bytes: u64,
    /// The part of them that the float lens saves, in model weights.
    #[serde(default)]
    pub saved_by_float_lens_bytes: u64,
    /// Chunks that are stored as deltas.
    pub delta_chunks: u64,
    /// Chunks that no repack has seen yet.
    pub repack_pending_chunks: u64,
}

/// All that needs an operator, the gravest first. It is empty on a sound node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ProblemList {
    pub items: Vec<ProblemItem>,
}

impl FromIterator<ProblemItem> for ProblemList {
    fn from_iter<I: IntoIterator<Item = ProblemItem>>(items: I) -> Self {
        Self { items: items.into_iter().collect() }
    }
}

/// One thing that is wrong with a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ProblemItem {
    /// Stable, for programs, such as `full` or `origin_down`. Later versions may add kinds.
    pub kind: String,
    /// Null unless the problem is with one bucket.
    pub bucket: Option<BucketName>,
    /// The cause and the cure, for people.
    pub detail: String,
    /// When it began, in RFC 3339.
    pub since: String,
}

impl ProblemItem {
    pub fn new(kind: String, bucket: Option<BucketName>, detail: String, since: String) -> Self {
        Self { kind, bucket, detail, since }
    }
}

/// Work that the daemon does beside requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobKind {
    Gc,
    Scrub,
    Repack,
    Backup,
}

impl JobKind {
    /// The job's name in routes and metrics.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Gc => "gc",
            Self::Scrub => "scrub",
            Self::Repack => "repack",
            Self::Backup => "backup",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    Queued,
    Running,
    /// It ran to its end and has a report. A scrub that finds damage ends this way too.
    Finished,
    /// It stopped early, and `error` says why.
    Failed,
}

/// One run of a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct JobRun {
    pub id: u64,
    pub job: JobKind,
    pub state: JobState,
    /// In RFC 3339.
    pub started: Option<String>,
    /// In RFC 3339.
    pub ended: Option<String>,
    pub progress: JobProgress,
    pub report: Option<JobReport>,
    pub error: Option<String>,
}

/// Steps of work, whose size is the job's own affair. `total` is 0 until it is known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct JobProgress {
    pub done: u64,
    pub total: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "job", rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobReport {
    Gc(GcReport),
    Scrub(ScrubReport),
    Repack(RepackReport),
    Backup(BackupReport),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GcReport {
    /// Keys that were older than their bucket allows.
    #[serde(default)]
    pub keys_expired: u64,
    /// Objects that caches gave up to stay within their limits.
    pub objects_evicted: u64,
    pub chunks_kept: u64,
    pub chunks_removed: u64,
    /// Disk space given back.
    pub freed_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RepackReport {
    pub chunks_seen: u64,
    /// Their size before compression.
    pub bytes_seen: u64,
    /// Those that were rewritten as plain zstd.
    pub chunks_compressed: u64,
    /// Those that were rewritten against a similar chunk.
    pub deltas_made: u64,
    /// Those that do not match their ids. A scrub names their objects.
    pub damaged_chunks: u64,
    /// How much smaller the new bodies are than the old.
    pub saved_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ScrubReport {
    pub chunks_checked: u64,
    /// Their size before compression.
    pub bytes_checked: u64,
    pub damaged_chunks: u64,
    pub damaged_objects: u64,
    /// The first page's worth of damaged objects.
    pub damaged: Vec<DamagedObject>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DamagedObject {
    pub id: ObjectId,
    /// Some of its holds, for people: `bucket` or `bucket/name`.
    pub held_as: Vec<String>,
}

/// The body that starts a backup.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BackupRequest {
    /// An absolute path on the daemon's machine, which must be absent or empty.
    pub dir: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BackupReport {
    pub dir: String,
    pub files: u64,
    pub size: u64,
}

/// An error, as `application/problem+json` (RFC 9457).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub status: u16,
    /// Stable, for programs.
    pub code: String,
    pub title: String,
    /// The cause and the cure, for people.
    pub detail: String,
}
