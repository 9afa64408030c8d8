//! Both versions of ListObjects, and ListObjectVersions.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use quern_store::{Hold, HoldKind};
use s3s::{S3Response, S3Result, dto::*, s3_error};

use super::{buckets::owner, call::Call, etag, fields, page::Listing};
use crate::web::folders::{Page, Row, after, stale_header};

pub async fn first_version(call: Call, input: ListObjectsInput) -> S3Result<S3Response<ListObjectsOutput>> {
    let (listing, marker) = (Listing::new(&call.query, input.max_keys)?, input.marker.unwrap_or_default());
    let page = page_after(&call, &input.bucket, &listing, &marker).await?;
    Ok(answer(
        &page,
        ListObjectsOutput {
            name: Some(input.bucket),
            prefix: Some(listing.text(listing.prefix)),
            delimiter: listing.delimiter(),
            encoding_type: input.encoding_type,
            max_keys: Some(listing.limit as i32),
            marker: Some(listing.text(&marker)),
            next_marker: page.marker().map(|(key, _)| listing.text(key)),
            is_truncated: Some(page.is_truncated),
            common_prefixes: listing.common_prefixes(&page),
            contents: contents(&listing, &page, true),
            request_charged: None,
        },
    ))
}

pub async fn second_version(
    call: Call,
    input: ListObjectsV2Input,
) -> S3Result<S3Response<ListObjectsV2Output>> {
    let listing = Listing::new(&call.query, input.max_keys)?;
    let marker = match input.continuation_token.as_deref().filter(|token| !token.is_empty()) {
        None => input.start_after.clone().unwrap_or_default(),
        Some(token) => (BASE64_URL_SAFE_NO_PAD
            .decode(token)
            .ok()
            .and_then(|key| String::from_utf8(key).ok()))
        .ok_or_else(|| s3_error!(InvalidArgument, "pass the last page's NextContinuationToken unchanged"))?,
    };
    let page = page_after(&call, &input.bucket, &listing, &marker).await?;
    Ok(answer(
        &page,
        ListObjectsV2Output {
            name: Some(input.bucket),
            prefix: Some(listing.text(listing.prefix)),
            delimiter: listing.delimiter(),
            encoding_type: input.encoding_type,
            max_keys: Some(listing.limit as i32),
            key_count: Some((page.rows.len() + page.folders.len()) as i32),
            start_after: input.start_after.map(|key| listing.text(&key)),
            continuation_token: input.continuation_token,
            next_continuation_token: page.marker().map(|(key, _)| BASE64_URL_SAFE_NO_PAD.encode(key)),
            is_truncated: Some(page.is_truncated),
            common_prefixes: listing.common_prefixes(&page),
            contents: contents(&listing, &page, input.fetch_owner == Some(true)),
            request_charged: None,
        },
    ))
}

/// As in a bucket that never had versioning, each key has the one version `null`.
pub async fn versions(
    call: Call,
    input: ListObjectVersionsInput,
) -> S3Result<S3Response<ListObjectVersionsOutput>> {
    let (listing, marker) =
        (Listing::new(&call.query, input.max_keys)?, input.key_marker.unwrap_or_default());
    let page = page_after(&call, &input.bucket, &listing, &marker).await?;
    let version = |Object { key, size, e_tag, last_modified, owner, .. }| ObjectVersion {
        key,
        size,
        e_tag,
        last_modified,
        owner,
        version_id: Some("null".into()),
        is_latest: Some(true),
        storage_class: Some(ObjectVersionStorageClass::from_static(ObjectVersionStorageClass::STANDARD)),
        ..Default::default()
    };
    Ok(answer(
        &page,
        ListObjectVersionsOutput {
            name: Some(input.bucket),
            prefix: Some(listing.text(listing.prefix)),
            delimiter: listing.delimiter(),
            encoding_type: input.encoding_type,
            max_keys: Some(listing.limit as i32),
            key_marker: Some(listing.text(&marker)),
            version_id_marker: Some(input.version_id_marker.unwrap_or_default()),
            next_key_marker: page.marker().map(|(key, _)| listing.text(key)),
            next_version_id_marker: page.marker().map(|_| "null".into()),
            is_truncated: Some(page.is_truncated),
            common_prefixes: listing.common_prefixes(&page),
            versions: contents(&listing, &page, true)
                .map(|objects| objects.into_iter().map(version).collect()),
            ..Default::default()
        },
    ))
}

async fn page_after(call: &Call, bucket: &str, listing: &Listing<'_>, marker: &str) -> S3Result<Page<Hold>> {
    Ok(listing
        .page_of_holds(&call.read(bucket)?, HoldKind::Name, listing.resume(marker, after(marker)))
        .await?)
}

fn answer<T>(page: &Page<Hold>, output: T) -> S3Response<T> {
    S3Response::with_headers(output, stale_header(page.is_stale))
}

fn contents(listing: &Listing<'_>, page: &Page<Hold>, wants_owner: bool) -> Option<Vec<Object>> {
    let object = |Row { key, item: hold, .. }: &Row<Hold>| Object {
        key: Some(listing.text(key)),
        size: Some(hold.size as i64),
        e_tag: etag::ETag::of(hold).to_dto(),
        last_modified: fields::modified(hold),
        storage_class: Some(ObjectStorageClass::from_static(ObjectStorageClass::STANDARD)),
        owner: wants_owner.then(owner),
        ..Default::default()
    };
    Some(page.rows.iter().map(object).collect())
}
