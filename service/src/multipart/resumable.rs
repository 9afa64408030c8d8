//! A multipart upload that its client finds again by a key of its own choice, and so needs no memory of.

use std::time::SystemTime;

use quern_proto::{Name, NameError, ObjectId, wire::BucketMode};
use quern_store::{Hold, HoldKey, Metadata};

use super::upload::{MAX_PARTS, OpenUpload, TOPIC};
use crate::{
    access::policy::Caller,
    buckets::{
        open::{Source, Writable},
        put::Put,
    },
    error::{Error, Result},
    keeper::Written,
    notes,
};

/// S3 lists them under this name, since their own comes only at the end.
const LISTED_AS: &str = "quern-put";

pub struct Resumable {
    bucket: Writable,
    upload: OpenUpload,
}

impl Resumable {
    /// Each token has keys of its own, so that none learns the ids of another's parts.
    pub fn new(bucket: Writable, caller: &Caller, key: &Name) -> std::result::Result<Self, NameError> {
        let id = blake3::hash(format!("{} {key}", caller.name().unwrap_or_default()).as_bytes());
        let (name, id) = (LISTED_AS.parse()?, id.to_hex()[..32].into());
        Ok(Self {
            bucket,
            upload: OpenUpload { name, id, started: SystemTime::now(), metadata: Metadata::new() },
        })
    }

    /// Begins it unless it is open, and gives its parts. An object that is bound to fail is refused.
    pub async fn open(&self, key: Option<HoldKey>, size: Option<u64>) -> Result<Vec<(u16, Hold)>> {
        self.bucket.prepare(key.as_ref(), size).await?;
        let note_key = OpenUpload::sort_key(LISTED_AS, &self.upload.id);
        match notes::swap(&self.bucket, TOPIC, note_key, None, Some(self.upload.encode()?)).await {
            Ok(()) | Err(Error::Store(quern_store::Error::Precondition)) => {}
            Err(error) => return Err(error),
        }
        super::list_parts(&self.bucket, &self.upload, 1, MAX_PARTS.into()).await
    }

    /// `None` unless it is open.
    pub async fn part_key(&self, number: u16) -> Result<Option<HoldKey>> {
        let open = super::find(&self.bucket, LISTED_AS, &self.upload.id).await?;
        Ok(open.map(|upload| upload.part_key(number)))
    }

    /// From the part `from` itself. `None` unless it is open.
    pub(crate) async fn parts_from(&self, from: u16) -> Result<Option<Vec<(u16, Hold)>>> {
        let Some(open) = super::find(&self.bucket, LISTED_AS, &self.upload.id).await? else {
            return Ok(None);
        };
        super::list_parts(&self.bucket, &open, from, MAX_PARTS.into()).await.map(Some)
    }

    /// The parts from 1 to `count`. `None` if one is missing.
    pub(crate) async fn sources(&self, count: u16) -> Result<Option<Vec<Source>>> {
        Ok(super::pin_parts(&self.bucket, &self.upload, 1..=count).await?.into_iter().collect())
    }

    /// Stores the parts from 1 to `count` as one object, and ends the upload. `None` if one is missing.
    pub async fn join(&self, count: u16, put: Put, base: Option<ObjectId>) -> Result<Option<Written>> {
        let Some(parts) = self.sources(count).await? else { return Ok(None) };
        let mut pending = put.splice(&[], parts).await?;
        pending.base = base;
        // Otherwise the bytes would count twice against that limit.
        if self.bucket.describe().is_ok_and(|it| it.mode == BucketMode::Store && it.max_size.is_some()) {
            self.abandon().await?;
        }
        let written = pending.commit().await?;
        let _expires_anyway = self.abandon().await;
        Ok(Some(written))
    }

    pub async fn abandon(&self) -> Result<()> {
        super::end(&self.bucket, &self.upload).await
    }
}
