//! CopyObject, which adds a hold and moves no data.

use http::{HeaderMap, HeaderName, Method};
use quern_service::{ETAG, LAYOUT, Readable, Source};
use quern_store::Metadata;
use s3s::{
    S3Response, S3Result,
    dto::{CopyObjectInput, CopyObjectOutput, CopyObjectResult, CopySource},
    s3_error,
};

use super::{
    call::{Call, hold_key},
    checksums::{self, with_checksums},
    error,
    etag::ETag,
    fields, metadata, tags,
};
use crate::web::conditions::{Conditions, Selection};

pub async fn object(call: Call, input: CopyObjectInput) -> S3Result<S3Response<CopyObjectOutput>> {
    let bucket = call.append(&input.bucket)?;
    let algorithm = call.header(checksums::ALGORITHM).map(checksums::parse_algorithm).transpose()?;
    let (from, source) = find_source(&call, &input.copy_source).await?;
    let replaces = |directive| call.header(directive).is_some_and(|it| it.eq_ignore_ascii_case("REPLACE"));
    let (replaces_metadata, replaces_tags) =
        (replaces("x-amz-metadata-directive"), replaces("x-amz-tagging-directive"));
    let changes_it = replaces_metadata
        || replaces_tags
        || algorithm.is_some()
        || call.header("x-amz-storage-class").is_some();
    if !changes_it
        && matches!(&input.copy_source, CopySource::Bucket { bucket, key, .. } if **bucket == input.bucket && **key == input.key)
    {
        return Err(s3_error!(
            InvalidRequest,
            "a copy onto itself must change something, such as the metadata"
        ));
    }
    let (asked_tags, takes_tags) = (tags::asked(&call, &bucket)?, !bucket.has_origin());
    let put = call.put(bucket, hold_key(&input.key)?).await?;

    let kept = |is_kept: fn(&str) -> bool| -> Metadata {
        source.hold.metadata.clone().into_iter().filter(|(name, _)| is_kept(name)).collect()
    };
    let mut described =
        if replaces_metadata { metadata::from_headers(&call.headers)? } else { kept(metadata::is_described) };
    described.extend(if replaces_tags || !takes_tags {
        asked_tags
    } else {
        kept(|name| name == metadata::TAGGING)
    });
    described.extend(kept(|name| name == LAYOUT));
    described.insert(ETAG.into(), ETag::of(&source.hold).to_string());

    let hold = if let Some(algorithm) = algorithm {
        // A new checksum is the one thing that needs the bytes.
        let mut pending = put.splice(&[algorithm], vec![source]).await.map_err(error::of_service)?;
        described.extend(checksums::to_metadata(&pending.digests, &[algorithm]));
        pending.metadata = described;
        pending.commit().await.map_err(error::of_service)?.hold
    } else {
        described.extend(kept(checksums::is_checksum));
        put.hold(from, source.hold.object, described).await.map_err(error::of_service)?
    };
    let result = with_checksums!(
        hold.metadata,
        CopyObjectResult {
            checksum_type: hold.metadata.get(checksums::TYPE).cloned().map(Into::into),
            e_tag: ETag::of(&hold).to_dto(),
            last_modified: fields::modified(&hold),
        }
    );
    Ok(S3Response::new(CopyObjectOutput { copy_object_result: Some(result), ..Default::default() }))
}

/// The object that `x-amz-copy-source` names, if it meets the `x-amz-copy-source-if-*` headers.
pub async fn find_source(call: &Call, named: &CopySource) -> S3Result<(Readable, Source)> {
    let (bucket, key) = match named {
        CopySource::Bucket { bucket, key, version_id }
            if version_id.as_deref().is_none_or(|it| it == "null") =>
        {
            (call.read(bucket)?, hold_key(key)?)
        }
        _ => return Err(s3_error!(NotImplemented, "a copy's source is BUCKET/KEY, with no version or ARN")),
    };
    let source = bucket.source(key).await.map_err(error::of_service)?;
    let conditions = call.headers.iter().filter_map(|(name, value)| {
        let name = name.as_str().strip_prefix("x-amz-copy-source-").filter(|name| name.starts_with("if-"))?;
        Some((HeaderName::try_from(name).ok()?, value.clone()))
    });
    let conditions = Conditions::new(&Method::GET, &conditions.collect::<HeaderMap>());
    match conditions.select(ETag::version(&source.hold, &conditions), source.hold.size) {
        Selection::Whole => Ok((bucket, source)),
        _ => Err(error::precondition_failed()),
    }
}
