//! Multipart uploads: begin one, send its parts, and complete or abort it.

mod checksum;
mod complete;
mod lists;
mod request;
mod slow;

use quern_service::{
    Algorithm, ETAG, PendingPut, Writable,
    multipart::{self, OpenUpload},
};
use quern_store::Hold;
use s3s::{S3Response, S3Result, dto::*, s3_error};

use self::{
    checksum::Scheme,
    request::{find, no_such_upload},
};
use super::{
    body::Payload,
    call::{Call, name},
    checksums::{self, with_checksums},
    copy::find_source,
    error, etag, fields, metadata, tags,
    write::checksum_headers,
};

pub use self::{
    complete::complete,
    lists::{list_parts, list_uploads},
    request::part_number,
    slow::mend_late_error,
};

pub async fn create(
    call: Call,
    input: CreateMultipartUploadInput,
) -> S3Result<S3Response<CreateMultipartUploadOutput>> {
    let (bucket, mut described) = (call.append(&input.bucket)?, metadata::from_headers(&call.headers)?);
    described.extend(Scheme::asked(&call)?.into_iter().flat_map(Scheme::to_metadata));
    described.extend(tags::asked(&call, &bucket)?);
    let upload = OpenUpload::new(name(&input.key)?, described).map_err(error::internal)?;
    multipart::begin(&bucket, &upload).await.map_err(error::of_service)?;
    let output = CreateMultipartUploadOutput {
        bucket: Some(input.bucket),
        key: Some(input.key),
        upload_id: Some(upload.id),
        ..Default::default()
    };
    Ok(S3Response::with_headers(output, metadata::to_headers(&upload.metadata, checksums::is_checksum)))
}

pub async fn upload_part(call: Call, input: UploadPartInput) -> S3Result<S3Response<UploadPartOutput>> {
    let (bucket, payload) = (call.append(&input.bucket)?, Payload::new(&call)?);
    let upload = find(&bucket, &input.key, &input.upload_id).await?;
    let put = call.put(bucket.clone(), upload.part_key(part_number(input.part_number)?)).await?;
    let pending = payload.receive(put, Scheme::of(&upload).map(|it| it.algorithm)).await?;
    let part = commit_part(&bucket, &upload, pending).await?;
    let output = UploadPartOutput { e_tag: etag::ETag::of(&part).to_dto(), ..Default::default() };
    Ok(S3Response::with_headers(output, checksum_headers(&part)))
}

pub async fn copy_part(call: Call, input: UploadPartCopyInput) -> S3Result<S3Response<UploadPartCopyOutput>> {
    let bucket = call.append(&input.bucket)?;
    let upload = find(&bucket, &input.key, &input.upload_id).await?;
    let put = call.put(bucket.clone(), upload.part_key(part_number(input.part_number)?)).await?;
    let (_, mut source) = find_source(&call, &input.copy_source).await?;
    if let Some(text) = &input.copy_source_range {
        source.range = match Range::parse(text) {
            Ok(Range::Int { first, last: Some(last) }) if last < source.hold.size => first..last + 1,
            _ => {
                let size = source.hold.size;
                return Err(s3_error!(InvalidArgument, "the range is bytes=FIRST-LAST, within {size} bytes"));
            }
        };
    }

    let kept = Vec::from_iter(Scheme::of(&upload).map(|it| it.algorithm));
    let algorithms = Vec::from_iter(kept.iter().copied().chain(etag::md5_for(&bucket)));
    let mut pending = put.splice(&algorithms, vec![source]).await.map_err(error::of_service)?;
    pending.metadata = checksums::to_metadata(&pending.digests, &kept);
    let etag = etag::ETag::new(pending.id, pending.digests.get(Algorithm::Md5));
    pending.metadata.insert(ETAG.into(), etag.to_string());
    let part = commit_part(&bucket, &upload, pending).await?;
    let result = with_checksums!(
        part.metadata,
        CopyPartResult { e_tag: etag.to_dto(), last_modified: fields::modified(&part) }
    );
    Ok(S3Response::new(UploadPartCopyOutput { copy_part_result: Some(result), ..Default::default() }))
}

pub async fn abort(
    call: Call,
    input: AbortMultipartUploadInput,
) -> S3Result<S3Response<AbortMultipartUploadOutput>> {
    let bucket = call.append(&input.bucket)?;
    let _turn = call.adapter.turns.take(&input.bucket, &input.upload_id).await;
    multipart::end(&bucket, &find(&bucket, &input.key, &input.upload_id).await?)
        .await
        .map_err(error::of_service)?;
    Ok(S3Response::new(Default::default()))
}

/// The upload may have ended while the part arrived, and then nothing else would release it soon.
async fn commit_part(bucket: &Writable, upload: &OpenUpload, mut pending: PendingPut) -> S3Result<Hold> {
    pending.metadata.remove(checksums::TYPE);
    let part = pending.commit().await.map_err(error::of_service)?.hold;
    if multipart::find(bucket, upload.name.as_str(), &upload.id).await.map_err(error::of_service)?.is_none() {
        multipart::end(bucket, upload).await.map_err(error::of_service)?;
        return Err(no_such_upload());
    }
    Ok(part)
}
