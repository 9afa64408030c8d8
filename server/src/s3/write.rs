//! PutObject, and the answer that all writes share.

use http::HeaderMap;
use quern_store::Hold;
use s3s::{
    S3Response, S3Result,
    dto::{PutObjectInput, PutObjectOutput},
};

use super::{
    body::Payload,
    call::{Call, hold_key},
    checksums, error,
    etag::ETag,
    metadata, tags,
};

pub async fn put(call: Call, input: PutObjectInput) -> S3Result<S3Response<PutObjectOutput>> {
    let bucket = call.append(&input.bucket)?;
    let (mut described, payload) = (metadata::from_headers(&call.headers)?, Payload::new(&call)?);
    described.extend(tags::asked(&call, &bucket)?);
    let put = call.put(bucket, hold_key(&input.key)?).await?;
    let mut pending = payload.receive(put, None).await?;
    pending.metadata.extend(described);
    let hold = pending.commit().await.map_err(error::of_service)?.hold;
    let output = PutObjectOutput { e_tag: ETag::of(&hold).to_dto(), ..Default::default() };
    Ok(S3Response::with_headers(output, checksum_headers(&hold)))
}

pub fn checksum_headers(hold: &Hold) -> HeaderMap {
    metadata::to_headers(&hold.metadata, checksums::is_checksum)
}
