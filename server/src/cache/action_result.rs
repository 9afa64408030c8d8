//! Whether an action result can be used. Bazel fails a build if a result names a blob that is gone.
//!
//! The messages are the Remote Execution API's, cut down to the fields that name blobs.

use std::collections::BTreeSet;

use prost::Message;
use quern_service::{Error, Readable, Result};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::key::Key;

/// About 150,000 outputs.
const MAX_MESSAGE_BYTES: u64 = 16 << 20;
const KEYS_PER_LOOKUP: usize = 1024;
const SMALL_MESSAGE_BYTES: u64 = 64 << 10;
/// A check holds whole messages in memory. Those with only small ones, which may wait for an origin, need no permit.
static CHECKS: Semaphore = Semaphore::const_new(16);

#[derive(Message)]
struct ActionResult {
    #[prost(message, repeated, tag = "2")]
    output_files: Vec<File>,
    #[prost(message, repeated, tag = "3")]
    output_directories: Vec<OutputDirectory>,
    #[prost(message, optional, tag = "6")]
    stdout_digest: Option<Digest>,
    #[prost(message, optional, tag = "8")]
    stderr_digest: Option<Digest>,
}

/// `OutputFile` and `FileNode` alike.
#[derive(Message)]
struct File {
    #[prost(message, optional, tag = "2")]
    digest: Option<Digest>,
}

#[derive(Message)]
struct OutputDirectory {
    #[prost(message, optional, tag = "3")]
    tree_digest: Option<Digest>,
}

#[derive(Message)]
struct Tree {
    #[prost(message, optional, tag = "1")]
    root: Option<Directory>,
    #[prost(message, repeated, tag = "2")]
    children: Vec<Directory>,
}

#[derive(Message)]
struct Directory {
    #[prost(message, repeated, tag = "1")]
    files: Vec<File>,
}

#[derive(Message)]
struct Digest {
    #[prost(string, tag = "1")]
    hash: String,
}

/// Also counts as use of every output, so that a result and its blobs age together.
pub async fn is_usable(bucket: &Readable, key: &Key) -> Result<bool> {
    let mut check = Check { bucket, key, permit: None };
    let bytes = check.read(key).await?;
    // ccache's entries are not protobuf, and need nothing else.
    let Some(Ok(result)) = bytes.map(|bytes| ActionResult::decode(&*bytes)) else { return Ok(true) };

    let files = result.output_files.into_iter().map(|file| file.digest);
    if !check.has_all(files.chain([result.stdout_digest, result.stderr_digest]).flatten().collect()).await? {
        return Ok(false);
    }
    let trees = result.output_directories.into_iter().filter_map(|directory| directory.tree_digest);
    for hash in BTreeSet::from_iter(trees.map(|digest| digest.hash.to_ascii_lowercase())) {
        let Some(Tree { root, children }) = check.tree(&hash).await? else { return Ok(false) };
        let files = root.into_iter().chain(children).flat_map(|directory| directory.files);
        if !check.has_all(files.filter_map(|file| file.digest).collect()).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

struct Check<'a> {
    bucket: &'a Readable,
    key: &'a Key,
    permit: Option<SemaphorePermit<'static>>,
}

impl Check<'_> {
    /// `None` if it is too large.
    async fn read(&mut self, key: &Key) -> Result<Option<Vec<u8>>> {
        if self.permit.is_none() {
            if let Some(bytes) = self.bucket.read_small(key.hold_key(), SMALL_MESSAGE_BYTES).await? {
                return Ok(Some(bytes));
            }
            self.permit = CHECKS.acquire().await.ok();
        }
        self.bucket.read_small(key.hold_key(), MAX_MESSAGE_BYTES).await
    }

    async fn has_all(&self, digests: Vec<Digest>) -> Result<bool> {
        for digests in digests.chunks(KEYS_PER_LOOKUP) {
            let blobs: Option<Vec<_>> = digests.iter().map(|digest| self.key.blob(&digest.hash)).collect();
            let Some(blobs) = blobs else { return Ok(false) };
            let keys = blobs.iter().filter(|blob| !blob.is_empty_blob()).map(Key::hold_key).collect();
            // A blob at an origin that is down is as good as gone.
            let sizes = self.bucket.sizes(keys).await?;
            if !sizes.iter().all(|size| matches!(size, Ok(Some(_)))) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `None` if it is missing, malformed, or too large to check.
    async fn tree(&mut self, hash: &str) -> Result<Option<Tree>> {
        let Some(blob) = self.key.blob(hash) else { return Ok(None) };
        if blob.is_empty_blob() {
            return Ok(Some(Tree::default()));
        }
        match self.read(&blob).await {
            Ok(bytes) => Ok(bytes.and_then(|bytes| Tree::decode(&*bytes).ok())),
            Err(Error::NoKey(_)) => Ok(None),
            Err(cause) => Err(cause),
        }
    }
}
