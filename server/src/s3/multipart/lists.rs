//! ListMultipartUploads and ListParts.

use quern_service::{
    Listed, OpenBucket,
    multipart::{self, MAX_PARTS, OpenUpload},
};
use s3s::{S3Response, S3Result, dto::*};

use super::request::find;
use crate::s3::{
    buckets::owner,
    call::Call,
    checksums::{self, with_checksums},
    error, etag, fields,
    page::{Listing, page_limit},
};
use crate::web::folders::Row;

pub async fn list_uploads(
    call: Call,
    input: ListMultipartUploadsInput,
) -> S3Result<S3Response<ListMultipartUploadsOutput>> {
    let (bucket, listing) = (&call.read(&input.bucket)?, &Listing::new(&call.query, input.max_uploads)?);
    bucket.describe().map_err(error::of_service)?;
    let after = |key: &str, id: &str| [OpenUpload::sort_key(key, id), vec![u8::MAX]].concat();
    let fetch = |from, limit: usize| async move {
        let uploads = multipart::list(bucket, listing.prefix.into(), from, limit + 1)
            .await
            .map_err(error::of_service)?;
        let row = |item: OpenUpload| Row {
            key: item.name.to_string(),
            next: after(item.name.as_str(), &item.id),
            item,
        };
        S3Result::<_>::Ok(Listed::of(uploads.into_iter().map(row).collect(), limit))
    };
    let (key, id) = (input.key_marker.unwrap_or_default(), input.upload_id_marker.unwrap_or_default());
    let page = listing.page(listing.resume(&key, after(&key, &id)), fetch).await?;

    let uploads = page.rows.iter().map(|Row { key, item: upload, .. }| MultipartUpload {
        key: Some(listing.text(key)),
        upload_id: Some(upload.id.clone()),
        initiated: Some(upload.started.into()),
        owner: Some(owner()),
        initiator: Some(initiator()),
        storage_class: Some(StorageClass::from_static(StorageClass::STANDARD)),
        checksum_algorithm: upload.metadata.get(checksums::ALGORITHM).cloned().map(Into::into),
        checksum_type: upload.metadata.get(checksums::TYPE).cloned().map(Into::into),
    });
    Ok(S3Response::new(ListMultipartUploadsOutput {
        bucket: Some(input.bucket),
        prefix: Some(listing.text(listing.prefix)),
        delimiter: listing.delimiter(),
        encoding_type: input.encoding_type,
        max_uploads: Some(listing.limit as i32),
        key_marker: Some(listing.text(&key)),
        upload_id_marker: Some(id),
        next_key_marker: page.marker().map(|(key, _)| listing.text(key)),
        next_upload_id_marker: page
            .marker()
            .map(|(_, upload)| upload.map(|it| it.id.clone()).unwrap_or_default()),
        is_truncated: Some(page.is_truncated),
        common_prefixes: listing.common_prefixes(&page),
        uploads: Some(uploads.collect()),
        request_charged: None,
    }))
}

/// A client that resumes an upload asks this, so either right will do.
pub async fn list_parts(call: Call, input: ListPartsInput) -> S3Result<S3Response<ListPartsOutput>> {
    match call.append(&input.bucket) {
        Ok(bucket) => parts_in(&bucket, input).await,
        Err(_) => parts_in(&call.read(&input.bucket)?, input).await,
    }
}

async fn parts_in(
    bucket: &OpenBucket<impl Sync>,
    input: ListPartsInput,
) -> S3Result<S3Response<ListPartsOutput>> {
    let (limit, upload) = (page_limit(input.max_parts)?, find(bucket, &input.key, &input.upload_id).await?);
    let marker = input.part_number_marker.unwrap_or(0).clamp(0, MAX_PARTS.into());
    let mut parts = multipart::list_parts(bucket, &upload, marker as u16 + 1, limit + 1)
        .await
        .map_err(error::of_service)?;
    let is_truncated = limit > 0 && parts.len() > limit;
    parts.truncate(limit);
    let listed = parts.iter().map(|(number, part)| {
        with_checksums!(
            part.metadata,
            Part {
                part_number: Some((*number).into()),
                size: Some(part.size as i64),
                e_tag: etag::ETag::of(part).to_dto(),
                last_modified: fields::modified(part),
            }
        )
    });
    Ok(S3Response::new(ListPartsOutput {
        bucket: Some(input.bucket),
        key: Some(input.key),
        upload_id: Some(input.upload_id),
        max_parts: Some(limit as i32),
        part_number_marker: Some(marker),
        next_part_number_marker: parts.last().map(|(number, _)| (*number).into()),
        is_truncated: Some(is_truncated),
        parts: Some(listed.collect()),
        owner: Some(owner()),
        initiator: Some(initiator()),
        storage_class: Some(StorageClass::from_static(StorageClass::STANDARD)),
        checksum_algorithm: upload.metadata.get(checksums::ALGORITHM).cloned().map(Into::into),
        checksum_type: upload.metadata.get(checksums::TYPE).cloned().map(Into::into),
        ..Default::default()
    }))
}

fn initiator() -> Initiator {
    let Owner { id, display_name } = owner();
    Initiator { id, display_name }
}
