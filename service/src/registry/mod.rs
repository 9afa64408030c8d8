//! A container registry in a bucket. Each part of an image is a name, and is believed only with its [`SHA256`].

mod expiry;
mod lists;
mod manifests;
mod shelf;
mod sweep;
mod uploads;

use std::time::Duration;

use quern_store::{Hold, Metadata, NewHold, Precondition};
use tokio::sync::{RwLock, RwLockReadGuard};

use self::shelf::Shelf;
pub use self::{
    lists::{referrers, repositories, tags},
    uploads::BlobUpload,
};
use crate::{
    buckets::{
        open::{Readable, Writable},
        put::{PendingPut, Put},
    },
    error::{Error, Result, origin},
    image::{Digest, Item, Repository},
    keeper::Locator,
    origin::backend::{SHA256, sha256_of},
    pipeline::digests::Algorithm,
};

pub struct Registry {
    blob_grace: Duration,
    /// Shared while something is added to a repository, and a sweep's alone while it lets blobs go.
    adding: RwLock<()>,
}

/// A repository that the caller may push to.
pub struct Target {
    bucket: Writable,
    repository: Repository,
}

impl Target {
    pub fn new(bucket: Writable, repository: Repository) -> Result<Self> {
        if bucket.has_origin() {
            return Err(origin::Error::ReadOnly.into());
        }
        Ok(Self { bucket, repository })
    }

    fn put(&self, item: &Item, declared_size: Option<u64>) -> Put {
        let locator = Some(Locator::Key(self.repository.key(item)));
        Put {
            bucket: self.bucket.clone(),
            locator,
            expected_id: None,
            declared_size,
            condition: Precondition::Any,
        }
    }

    /// Holds an object of the bucket `from` as `item`.
    async fn link(&self, item: &Item, from: Readable, hold: Hold) -> Result<()> {
        self.put(item, Some(hold.size)).hold(from, hold.object, hold.metadata).await.map(drop)
    }

    async fn on_shelf<T: Send + 'static>(
        &self,
        work: impl FnOnce(Shelf) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Shelf::run(self.bucket.local(), &self.repository, work).await
    }

    pub async fn delete_blob(&self, digest: Digest) -> Result<()> {
        self.bucket.release(Locator::Key(self.repository.key(&Item::Blob(digest))), Precondition::Any).await
    }
}

/// The digest of what a name holds, unless something other than a push has put it there.
pub fn digest_of(item: &Item, metadata: &Metadata) -> Option<Digest> {
    sha256_of(metadata).map(Digest).filter(|&digest| item.digest().is_none_or(|named| named == digest))
}

fn vouching_for(digest: &[u8]) -> Metadata {
    Metadata::from([(SHA256.into(), hex::encode(digest))])
}

impl Registry {
    pub fn new(blob_grace: Duration) -> Self {
        Self { blob_grace, adding: RwLock::new(()) }
    }

    async fn begin_adding(&self, target: &Target) -> Result<RwLockReadGuard<'_, ()>> {
        let adding = self.adding.read().await;
        target.on_shelf(|shelf| shelf.enrol()).await.map(|()| adding)
    }

    async fn commit_blob(&self, target: &Target, digest: Digest, mut pending: PendingPut) -> Result<()> {
        pending.verify(Algorithm::Sha256, &digest.0)?;
        pending.metadata = vouching_for(&digest.0);
        let _adding = self.begin_adding(target).await?;
        pending.commit().await?;
        self.renew(target, digest).await
    }

    async fn link_blob(&self, target: &Target, digest: Digest, from: Readable, hold: Hold) -> Result<()> {
        let _adding = self.begin_adding(target).await?;
        let hold = Hold::new(hold.object, hold.size, hold.modified, vouching_for(&digest.0));
        target.link(&Item::Blob(digest), from, hold).await?;
        self.renew(target, digest).await
    }

    /// Says whether `source` has the blob.
    pub async fn mount(
        &self,
        target: &Target,
        digest: Digest,
        from: Readable,
        source: &Repository,
    ) -> Result<bool> {
        let item = Item::Blob(digest);
        match from.source(source.key(&item)).await {
            Ok(found) if digest_of(&item, &found.hold.metadata).is_some() && !found.is_known_damaged() => {
                self.link_blob(target, digest, from, found.hold.clone()).await.map(|()| true)
            }
            Ok(_) | Err(Error::NoKey(_) | Error::NoBucket(_) | Error::Origin(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// For a client that may now count on the blob: it outlasts at least half of the grace. A damaged one counts
    /// as absent, so that it is sent again.
    pub async fn renew(&self, target: &Target, digest: Digest) -> Result<()> {
        let (key, young) = (target.repository.key(&Item::Blob(digest)), self.blob_grace / 2);
        let renew = move |Shelf { local, .. }: Shelf| {
            let (hold, _) = local.open_sound(&key)?.ok_or_else(|| Error::NoKey(key.clone()))?;
            if hold.modified.elapsed().is_ok_and(|age| age > young) {
                let mut renewed = NewHold::new(local.name.clone(), key);
                (renewed.metadata, renewed.condition) = (hold.metadata, Precondition::Object(hold.object));
                // A full disk must not hide it. A manifest is still refused if it has gone by then.
                local.store().hold(hold.object, renewed).ok();
            }
            Ok(())
        };
        target.on_shelf(renew).await
    }
}
