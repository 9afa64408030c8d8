//! A blob on its way in. Each piece is a part of a resumable upload, so it lasts through a restart.

use std::fmt::Display;

use bytes::Bytes;
use futures_util::Stream;
use quern_store::{Hold, Precondition};

use super::{Registry, Target, vouching_for};
use crate::{
    access::policy::Caller,
    buckets::put::Put,
    error::{Error, Result},
    image::{Digest, Item},
    keeper::Locator,
    multipart::{MAX_PARTS, Resumable},
    origin::backend::sha256_of,
    pipeline::digests::Algorithm,
};

/// The key in a piece's metadata of where it ends in the blob.
const END: &str = "end";

pub struct BlobUpload<'a> {
    target: &'a Target,
    upload: Resumable,
    /// With its number.
    last: Option<(u16, Hold)>,
}

impl<'a> BlobUpload<'a> {
    fn named(target: &'a Target, caller: &Caller, id: &str) -> Option<Self> {
        let key = format!("{} {id}", target.repository).parse().ok()?;
        Some(Self { target, upload: Resumable::new(target.bucket.clone(), caller, &key).ok()?, last: None })
    }

    /// Gives its id.
    pub async fn begin(target: &'a Target, caller: &Caller) -> Result<String> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|cause| quern_store::Error::Invalid(cause.to_string()))?;
        let id = hex::encode(random);
        let begun = Self::named(target, caller, &id).ok_or(quern_store::Error::Interrupted)?;
        begun.upload.open(Some(target.repository.key(&Item::Tags)), None).await.map(|_| id)
    }

    /// `None` unless it is open. It had at least `known_pieces` when its client last heard of it.
    pub async fn find(
        target: &'a Target,
        caller: &Caller,
        id: &str,
        known_pieces: u16,
    ) -> Result<Option<Self>> {
        let Some(mut found) = Self::named(target, caller, id) else { return Ok(None) };
        let Some(mut pieces) = found.upload.parts_from(known_pieces).await? else { return Ok(None) };
        found.last = pieces.pop();
        Ok((found.pieces() >= known_pieces).then_some(found))
    }

    pub fn pieces(&self) -> u16 {
        self.last.as_ref().map_or(0, |(number, _)| *number)
    }

    pub fn size(&self) -> u64 {
        self.last.as_ref().and_then(|(_, piece)| piece.metadata.get(END)?.parse().ok()).unwrap_or(0)
    }

    /// Fails with the store's `Precondition` if another piece has taken its place, or the upload has ended.
    pub async fn append<E: Display>(
        &mut self,
        declared_size: Option<u64>,
        body: impl Stream<Item = std::result::Result<Bytes, E>> + Send + Unpin,
    ) -> Result<()> {
        let number = self.pieces() + 1;
        if number > MAX_PARTS {
            return Err(quern_store::Error::Invalid(format!("a blob has at most {MAX_PARTS} pieces")).into());
        }
        let key = self.upload.part_key(number).await?.ok_or(quern_store::Error::Precondition)?;
        let (locator, condition) = (Some(Locator::Key(key)), Precondition::Absent);
        let put = Put { locator, condition, ..self.target.put(&Item::Tags, declared_size) };
        // Most clients send one piece, which then needs no second pass.
        let mut pending = put.receive((number == 1).then_some(Algorithm::Sha256).as_slice(), body).await?;
        if pending.size == 0 {
            return Ok(());
        }
        let end = self.size().saturating_add(pending.size);
        self.target.bucket.local().pipeline.limits.check_size(end)?;
        pending.metadata = pending.digests.get(Algorithm::Sha256).map(vouching_for).unwrap_or_default();
        pending.metadata.insert(END.into(), end.to_string());
        self.last = Some((number, pending.commit().await?.hold));
        if self.upload.part_key(number).await?.is_none() {
            self.abandon().await?;
            return Err(quern_store::Error::Precondition.into());
        }
        Ok(())
    }

    /// A wrong digest leaves it open.
    pub async fn finish(&self, registry: &Registry, digest: Digest) -> Result<()> {
        if let Some((_, piece)) =
            self.last.as_ref().filter(|(_, piece)| sha256_of(&piece.metadata) == Some(digest.0))
        {
            registry
                .link_blob(self.target, digest, self.target.bucket.for_own_reading(), piece.clone())
                .await?;
            return self.abandon().await;
        }
        let pieces = self
            .upload
            .sources(self.pieces())
            .await?
            .ok_or(Error::Store(quern_store::Error::Precondition))?;
        let pending = self.target.put(&Item::Blob(digest), None).splice(&[Algorithm::Sha256], pieces).await?;
        pending.verify(Algorithm::Sha256, &digest.0)?;
        // Before the commit, or the bytes would count twice against the bucket's `max_size`.
        self.abandon().await?;
        registry.commit_blob(self.target, digest, pending).await
    }

    pub async fn abandon(&self) -> Result<()> {
        self.upload.abandon().await
    }
}

impl Registry {
    /// In one piece.
    pub async fn put_blob<E: Display>(
        &self,
        target: &Target,
        digest: Digest,
        declared_size: Option<u64>,
        body: impl Stream<Item = std::result::Result<Bytes, E>> + Send + Unpin,
    ) -> Result<()> {
        let pending =
            target.put(&Item::Blob(digest), declared_size).receive(&[Algorithm::Sha256], body).await?;
        self.commit_blob(target, digest, pending).await
    }
}
