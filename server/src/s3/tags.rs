//! An object's tags, which its hold's metadata has in the form of a query.

use std::collections::BTreeMap;

use http::StatusCode;
use quern_service::{Error, Writable};
use quern_store::Metadata;
use s3s::{S3Response, S3Result, dto::*, s3_error};

use super::{
    call::{Call, hold_key},
    error,
    metadata::TAGGING,
};

const MAX_TAGS: usize = 10;
const MAX_KEY_CHARS: usize = 128;
const MAX_VALUE_CHARS: usize = 256;
/// Percent-encoded. The rest of a hold's metadata needs room too.
const MAX_BYTES: usize = 8 << 10;

fn of(metadata: &Metadata) -> impl Iterator<Item = (String, String)> {
    form_urlencoded::parse(metadata.get(TAGGING).map_or(&[], String::as_bytes)).into_owned()
}

/// Those of a request's header.
pub fn asked(call: &Call, bucket: &Writable) -> S3Result<Metadata> {
    to_metadata(
        bucket,
        form_urlencoded::parse(call.header(TAGGING).unwrap_or_default().as_bytes()).into_owned(),
    )
}

fn to_metadata(bucket: &Writable, tags: impl Iterator<Item = (String, String)>) -> S3Result<Metadata> {
    let (mut sorted, invalid) =
        (BTreeMap::new(), |cause| error::custom(StatusCode::BAD_REQUEST, "InvalidTag", cause));
    for (key, value) in tags {
        if !(1..=MAX_KEY_CHARS).contains(&key.chars().count()) || value.chars().count() > MAX_VALUE_CHARS {
            return Err(invalid(format!(
                "a tag's key has 1 to {MAX_KEY_CHARS} characters, and its value up to {MAX_VALUE_CHARS}"
            )));
        } else if sorted.insert(key, value).is_some() || sorted.len() > MAX_TAGS {
            return Err(invalid(format!("an object has up to {MAX_TAGS} tags, each with a key of its own")));
        } else if bucket.has_origin() {
            return Err(at_origin());
        }
    }
    let text = form_urlencoded::Serializer::new(String::new()).extend_pairs(sorted).finish();
    if text.len() > MAX_BYTES {
        return Err(invalid(format!(
            "an object's tags take at most {MAX_BYTES} bytes once they are percent-encoded"
        )));
    }
    Ok(Metadata::from_iter((!text.is_empty()).then(|| (TAGGING.into(), text))))
}

fn at_origin() -> s3s::S3Error {
    s3_error!(NotImplemented, "this bucket has an origin: set tags there")
}

pub async fn get(call: Call, input: GetObjectTaggingInput) -> S3Result<S3Response<GetObjectTaggingOutput>> {
    let hold = call.hold(&input.bucket, &input.key).await?;
    let tag_set = of(&hold.metadata).map(|(key, value)| Tag { key: Some(key), value: Some(value) }).collect();
    Ok(S3Response::new(GetObjectTaggingOutput { tag_set, version_id: None }))
}

pub async fn put(call: Call, input: PutObjectTaggingInput) -> S3Result<S3Response<PutObjectTaggingOutput>> {
    let bucket = call.write(&input.bucket)?;
    let tags = input
        .tagging
        .tag_set
        .into_iter()
        .map(|tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default()));
    replace(&bucket, &input.key, to_metadata(&bucket, tags)?)
        .await
        .map(|()| S3Response::new(Default::default()))
}

pub async fn delete(
    call: Call,
    input: DeleteObjectTaggingInput,
) -> S3Result<S3Response<DeleteObjectTaggingOutput>> {
    replace(&call.write(&input.bucket)?, &input.key, Metadata::new())
        .await
        .map(|()| S3Response::new(Default::default()))
}

async fn replace(bucket: &Writable, key: &str, tags: Metadata) -> S3Result<()> {
    let key = hold_key(key)?;
    bucket.describe().map_err(error::of_service)?;
    if bucket.has_origin() {
        return Err(at_origin());
    }
    loop {
        let current =
            bucket.current_hold(key.clone()).await.and_then(|hold| hold.ok_or(Error::NoKey(key.clone())));
        let current = current.map_err(error::of_service)?;
        let others = current.metadata.clone().into_iter().filter(|(name, _)| name != TAGGING);
        match bucket.relabel(key.clone(), current, others.chain(tags.clone()).collect()).await {
            Err(Error::Store(quern_store::Error::Precondition)) => {}
            relabelled => return relabelled.map_err(error::of_service),
        }
    }
}
