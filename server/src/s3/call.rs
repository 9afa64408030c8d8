//! A request that has passed the gate.

use std::sync::Arc;

use http::{Extensions, HeaderMap, Method, Uri, header::IF_MATCH};
use quern_proto::Name;
use quern_service::{Buckets, Caller, Locator, Put, Readable, Writable};
use quern_store::{Hold, HoldKey, Precondition};
use s3s::S3Result;

use super::{
    adapter::Adapter,
    error,
    etag::ETag,
    fields::{Query, header},
    withheld::Withheld,
};
use crate::web::{conditions::Conditions, problem::Problem};

#[derive(Clone)]
pub struct Call {
    pub adapter: Arc<Adapter>,
    pub caller: Caller,
    pub uri: Uri,
    pub query: Query,
    /// With those that a presigned URL carries in its query.
    pub headers: HeaderMap,
    pub body: Withheld,
}

impl Call {
    pub fn take(extensions: &mut Extensions) -> S3Result<Self> {
        extensions.remove().ok_or_else(|| error::internal("a request went round the gate"))
    }

    pub fn buckets(&self) -> &Buckets {
        &self.adapter.app.buckets
    }

    pub fn read(&self, bucket: &str) -> S3Result<Readable> {
        self.buckets().read(&self.caller, bucket.parse().map_err(Problem::from)?).map_err(error::denied)
    }

    pub fn write(&self, bucket: &str) -> S3Result<Writable> {
        self.buckets().write(&self.caller, bucket.parse().map_err(Problem::from)?).map_err(error::denied)
    }

    pub fn append(&self, bucket: &str) -> S3Result<Writable> {
        self.buckets().append(&self.caller, bucket.parse().map_err(Problem::from)?).map_err(error::denied)
    }

    /// As a `HEAD` would find it.
    pub async fn hold(&self, bucket: &str, key: &str) -> S3Result<Hold> {
        let (bucket, locator) = (self.read(bucket)?, Locator::Key(hold_key(key)?));
        let (hold, _) = bucket.get(locator, |found| (found.hold, None)).await.map_err(error::of_service)?;
        hold.ok_or_else(|| error::internal("a name has no hold"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.headers, name)
    }

    /// A write under `key`, on the request's conditions.
    pub async fn put(&self, bucket: Writable, key: HoldKey) -> S3Result<Put> {
        let condition = self.condition(&bucket, &key, &self.headers).await?;
        Ok(Put {
            bucket,
            locator: Some(Locator::Key(key)),
            expected_id: None,
            declared_size: None,
            condition,
        })
    }

    /// Tests a write's conditions now, before any body is read, and returns what must still be so at its commit.
    pub async fn condition(
        &self,
        bucket: &Writable,
        key: &HoldKey,
        headers: &HeaderMap,
    ) -> S3Result<Precondition> {
        let conditions = Conditions::new(&Method::PUT, headers);
        if !conditions.guards_writes() {
            return Ok(Precondition::Any);
        }
        match bucket.current_hold(key.clone()).await.map_err(error::of_service)? {
            None if headers.contains_key(IF_MATCH) => {
                Err(error::of_service(quern_service::Error::NoKey(key.clone())))
            }
            None => Ok(Precondition::Absent),
            Some(hold) if !conditions.allows_write(Some(ETag::version(&hold, &conditions))) => {
                Err(error::precondition_failed())
            }
            Some(_) if conditions.accepts_any_version() => Ok(Precondition::Present),
            Some(hold) => Ok(Precondition::Unchanged(hold)),
        }
    }
}

pub fn name(key: &str) -> S3Result<Name> {
    Ok(key.parse().map_err(Problem::from)?)
}

pub fn hold_key(key: &str) -> S3Result<HoldKey> {
    Ok(HoldKey::name(&name(key)?))
}
