//! An upload: limit the body, run it through the pipeline, check its id and commit it.

use std::{fmt::Display, ops::Range, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use quern_proto::ObjectId;
use quern_store::{Hold, HoldKey, Metadata, NewHold, Precondition, Reader};

use super::open::{Readable, Source, Writable};
use crate::{
    error::{Error, Result},
    keeper::{Arrived, Intake, Keeper, Locator, Written},
    local::Local,
    pipeline::{
        digests::{Algorithm, Digests},
        download::Recipient,
        hash::{Hashed, hash},
    },
};

pub struct Put {
    pub bucket: Writable,
    /// `None` holds the object by whatever id it turns out to have.
    pub locator: Option<Locator>,
    pub expected_id: Option<ObjectId>,
    /// What the sender announced, so that a refusal need not wait for the body, and caches make room for
    /// all of an upload that will fit.
    pub declared_size: Option<u64>,
    pub condition: Precondition,
}

/// An upload whose bytes have all arrived. Nothing is stored until it is committed.
pub struct PendingPut {
    pub id: ObjectId,
    pub size: u64,
    pub digests: Digests,
    /// `None` holds the object by its id.
    pub key: Option<HoldKey>,
    pub metadata: Metadata,
    /// An object of the bucket that an origin probably has, and that shares chunks with this one.
    pub base: Option<ObjectId>,
    bucket: Writable,
    condition: Precondition,
    arrived: Arrived,
    /// Its bytes came from a client, not from the store.
    is_transfer: bool,
}

impl PendingPut {
    pub fn verify(&self, algorithm: Algorithm, expected: &[u8]) -> Result<()> {
        match self.digests.get(algorithm) {
            Some(actual) if actual == expected => Ok(()),
            actual => Err(Error::WrongDigest {
                algorithm: algorithm.name(),
                expected: hex::encode(expected),
                actual: hex::encode(actual.unwrap_or_default()),
            }),
        }
    }

    /// Returns once the object and its hold are durable. After an error, neither is visible.
    pub async fn commit(self) -> Result<Written> {
        let mut hold = NewHold::by_id(self.bucket.name().clone());
        (hold.key, hold.condition, hold.metadata) = (self.key, self.condition, self.metadata);
        let commit = |hold| self.bucket.kind.commit(self.arrived, hold, self.base);
        let committed = self.bucket.within_rights(self.id, hold, commit).await;
        let committed = committed.inspect_err(|error| self.bucket.note_refusal(error, Some(self.size)))?;
        if self.is_transfer {
            let metrics = &self.bucket.local().pipeline.transfers;
            self.bucket.counts().uploaded_bytes.fetch_add(self.size, Relaxed);
            metrics.uploaded_bytes.inc_by(self.size);
            metrics.uploaded_new_bytes.inc_by(committed.new_bytes);
        }
        Ok(committed)
    }
}

impl Put {
    /// Takes in a client's body, and computes its digests by `algorithms` on the way.
    pub async fn receive<E: Display>(
        self,
        algorithms: &[Algorithm],
        body: impl Stream<Item = std::result::Result<Bytes, E>> + Send + Unpin,
    ) -> Result<PendingPut> {
        let body = self.bucket.local().pipeline.limits.enforce(body);
        Ok(PendingPut { is_transfer: true, ..self.take_in(algorithms, body).await? })
    }

    /// Makes the object of ranges of stored ones. The bytes pass through the pipeline again, so it gets the
    /// id and the chunks that it would have had if it had been sent whole.
    pub async fn splice(self, algorithms: &[Algorithm], sources: Vec<Source>) -> Result<PendingPut> {
        self.copy(algorithms, sources.into_iter().map(|source| (source.reader, source.range)).collect()).await
    }

    /// Holds an object of the bucket `from` here too. No bytes move, except to an origin.
    pub async fn hold(self, from: Readable, id: ObjectId, metadata: Metadata) -> Result<Hold> {
        if self.bucket.has_origin() {
            // An origin learns of a copy as of any upload. A Quern is sent only a reference to what it has.
            let base = (from.name() == self.bucket.name()).then_some(id);
            let reader = from.reader(id).await?;
            let whole = 0..reader.size();
            let pending = self.copy(&[], vec![(reader, whole)]).await?;
            return Ok(PendingPut { metadata, base, ..pending }.commit().await?.hold);
        }
        let _brought = if from.has_origin() { Some(from.reader(id).await?) } else { None };
        let mut hold = NewHold::by_id(self.bucket.name().clone());
        hold.key = self.locator.as_ref().map(Locator::hold_key);
        (hold.condition, hold.metadata) = (self.condition, metadata);
        let add = |hold| {
            from.local().blocking(move |from: &Local| {
                from.store().find_object(&from.name, id)?.ok_or(Error::NoObject(id))?;
                Ok(from.store().hold(id, hold)?)
            })
        };
        let added = self.bucket.within_rights(id, hold, add).await;
        added.inspect_err(|error| self.bucket.note_refusal(error, self.declared_size))
    }

    async fn copy(self, algorithms: &[Algorithm], ranges: Vec<(Reader, Range<u64>)>) -> Result<PendingPut> {
        let size = ranges.iter().fold(0_u64, |size, (_, range)| size.saturating_add(range.end - range.start));
        let body = self.bucket.local().pipeline.downloads.stream(ranges, Recipient::Upload);
        Self { declared_size: Some(size), ..self }.take_in(algorithms, body).await
    }

    async fn take_in(
        self,
        algorithms: &[Algorithm],
        body: impl Stream<Item = Result<Bytes>> + Send,
    ) -> Result<PendingPut> {
        let Self { bucket, locator, expected_id, declared_size, condition } = self;
        let key = locator.as_ref().map(Locator::hold_key);
        let note_refusal = |error: &Error| bucket.note_refusal(error, declared_size);
        let Intake { transit, is_stored } =
            bucket.prepare(key.as_ref(), declared_size).await.inspect_err(note_refusal)?;
        let body = match transit.clone() {
            Some(transit) => transit.record(body).left_stream(),
            None => body.right_stream(),
        };
        let pipeline = &bucket.local().pipeline;
        let (Hashed { id, size, digests }, received) = if is_stored {
            let (received, digests) =
                pipeline.receive(algorithms, declared_size, body).await.inspect_err(note_refusal)?;
            (Hashed { id: received.id, size: received.size, digests }, Some(received))
        } else {
            (Box::pin(hash(&pipeline.digest_pools, algorithms, body)).await.inspect_err(note_refusal)?, None)
        };
        let located_id = if let Some(Locator::Id(id)) = locator { Some(id) } else { None };
        if let Some(expected) = expected_id.into_iter().chain(located_id).find(|&expected| expected != id) {
            return Err(Error::WrongId { expected, actual: id });
        }
        Ok(PendingPut {
            id,
            size,
            digests,
            key,
            metadata: Metadata::new(),
            base: None,
            bucket,
            condition,
            arrived: Arrived { id, size, received, transit },
            is_transfer: false,
        })
    }
}
