//! CompleteMultipartUpload: check the list of parts, splice them, commit, and only then let them go.

use quern_service::{
    ETAG, Source, Writable,
    multipart::{self, OpenUpload},
};
use quern_store::Hold;
use s3s::{
    S3Response, S3Result,
    dto::{CompleteMultipartUploadInput as Input, CompleteMultipartUploadOutput as Output, CompletedPart},
    s3_error,
};

use super::{
    checksum::Scheme,
    request::{no_such_upload, part_number},
    slow,
};
use crate::{
    s3::{
        call::{Call, hold_key},
        checksums::{self, NAMES, with_checksums},
        error,
        etag::ETag,
        layout, metadata,
    },
    web::base_url::base_url,
};

/// In the object's metadata, so that a retry can be told from a request for an unknown upload.
const UPLOAD_ID: &str = "upload-id";

/// A part as the request lists it.
struct Listed {
    number: u16,
    etag: ETag,
    /// In the order of [`NAMES`].
    checksums: [Option<String>; 5],
}

pub async fn complete(call: Call, mut input: Input) -> S3Result<S3Response<Output>> {
    let bucket = call.append(&input.bucket)?;
    let listed = parse_parts(input.multipart_upload.take().and_then(|it| it.parts).unwrap_or_default())?;
    slow::answer(async move {
        let hold = complete_once(&call, &bucket, &input, &listed).await?;
        let base = base_url(&call.headers, call.adapter.app.is_tls).ok();
        Ok(with_checksums!(
            hold.metadata,
            Output {
                location: base.map(|base| base + call.uri.path()),
                bucket: Some(input.bucket),
                key: Some(input.key),
                e_tag: ETag::of(&hold).to_dto(),
                checksum_type: hold.metadata.get(checksums::TYPE).cloned().map(Into::into),
                ..Default::default()
            }
        ))
    })
    .await
}

async fn complete_once(call: &Call, bucket: &Writable, input: &Input, listed: &[Listed]) -> S3Result<Hold> {
    let _turn = call.adapter.turns.take(&input.bucket, &input.upload_id).await;
    let etag = ETag::of_parts(&listed.iter().map(|part| part.etag).collect::<Vec<_>>());
    let upload = multipart::find(bucket, &input.key, &input.upload_id).await.map_err(error::of_service)?;
    let current = bucket.current_hold(hold_key(&input.key)?).await.map_err(error::of_service)?;
    let done =
        current.filter(|it| it.metadata.get(UPLOAD_ID) == Some(&input.upload_id) && ETag::of(it) == etag);
    let hold = match (done, &upload) {
        (Some(hold), _) => hold,
        (None, Some(upload)) => splice(call, bucket, upload, listed, etag).await?,
        (None, None) => return Err(no_such_upload()),
    };
    if let Some(upload) = &upload {
        multipart::end(bucket, upload).await.map_err(error::of_service)?;
    }
    Ok(hold)
}

async fn splice(
    call: &Call,
    bucket: &Writable,
    upload: &OpenUpload,
    listed: &[Listed],
    etag: ETag,
) -> S3Result<Hold> {
    let (scheme, expected) = Scheme::at_completion(call, upload)?;
    let pinned = multipart::pin_parts(bucket, upload, listed.iter().map(|part| part.number))
        .await
        .map_err(error::of_service)?;
    let sources: Vec<_> = listed.iter().zip(pinned).map(check_part).collect::<S3Result<_>>()?;
    let parts: Vec<_> = sources.iter().map(|source| source.hold.clone()).collect();
    let size: u64 = parts.iter().map(|part| part.size).sum();
    if call.header("x-amz-mp-object-size").is_some_and(|stated| stated.parse() != Ok(size)) {
        return Err(s3_error!(
            InvalidRequest,
            "the parts add up to {size} bytes, not to x-amz-mp-object-size"
        ));
    }

    let put = call.put(bucket.clone(), hold_key(upload.name.as_str())?).await?;
    let algorithm = scheme.filter(|it| !it.is_composite).map(|it| it.algorithm);
    let mut pending = put.splice(algorithm.as_slice(), sources).await.map_err(error::of_service)?;
    pending.metadata = upload.metadata.clone();
    pending.metadata.retain(|name, _| metadata::is_described(name) || name == metadata::TAGGING);
    if let Some(scheme) = scheme {
        pending.metadata.extend(scheme.verify(&parts, &pending.digests, expected)?);
    }
    pending.metadata.extend(layout::to_metadata(&parts));
    pending.metadata.extend([(ETAG.into(), etag.to_string()), (UPLOAD_ID.into(), upload.id.clone())]);
    Ok(pending.commit().await.map_err(error::of_service)?.hold)
}

fn parse_parts(parts: Vec<CompletedPart>) -> S3Result<Vec<Listed>> {
    let parse = |part: CompletedPart| {
        let number = part_number(part.part_number.unwrap_or_default())?;
        let etag = part.e_tag.and_then(|etag| etag.value().parse().ok());
        Ok(Listed {
            number,
            etag: etag
                .ok_or_else(|| s3_error!(InvalidPart, "part {number} lacks the ETag that it was given"))?,
            checksums: [
                part.checksum_crc32,
                part.checksum_crc32c,
                part.checksum_crc64nvme,
                part.checksum_sha1,
                part.checksum_sha256,
            ],
        })
    };
    let listed = parts.into_iter().map(parse).collect::<S3Result<Vec<_>>>()?;
    if listed.is_empty() {
        Err(s3_error!(MalformedXML, "an upload has at least one part"))
    } else if !listed.is_sorted_by(|earlier, later| earlier.number < later.number) {
        Err(s3_error!(InvalidPartOrder, "list the parts by ascending number, each once"))
    } else {
        Ok(listed)
    }
}

fn check_part((listed, stored): (&Listed, Option<Source>)) -> S3Result<Source> {
    let is_same = |stored: &Source| {
        let mut stated = NAMES
            .iter()
            .zip(&listed.checksums)
            .filter(|(_, it)| it.as_ref().is_some_and(|it| !it.is_empty()));
        ETag::of(&stored.hold) == listed.etag
            && stated.all(|((_, name), checksum)| stored.hold.metadata.get(*name) == checksum.as_ref())
    };
    let number = listed.number;
    stored
        .filter(is_same)
        .ok_or_else(|| s3_error!(InvalidPart, "no part {number} has that ETag and checksum"))
}
