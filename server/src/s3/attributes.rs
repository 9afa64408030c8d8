//! GetObjectAttributes.

use s3s::{S3Response, S3Result, dto::*, s3_error};

use super::{
    call::Call,
    checksums::{self, with_checksums},
    etag, fields, layout,
    page::page_limit,
};

const ASKED: &str = "x-amz-object-attributes";
const KNOWN: [&str; 5] = ["ETag", "Checksum", "ObjectParts", "StorageClass", "ObjectSize"];

pub async fn get(
    call: Call,
    input: GetObjectAttributesInput,
) -> S3Result<S3Response<GetObjectAttributesOutput>> {
    let lists = call.headers.get_all(ASKED).iter().map(|list| list.to_str().unwrap_or("?"));
    let asked = Vec::from_iter(lists.flat_map(|list| list.split(',')).map(str::trim));
    if !asked.iter().all(|name| KNOWN.contains(name)) {
        return Err(s3_error!(InvalidArgument, "the attributes are {}", KNOWN.join(", ")));
    }
    let (hold, limit) = (call.hold(&input.bucket, &input.key).await?, page_limit(input.max_parts)?);
    let marker = input.part_number_marker.unwrap_or(0).max(0);
    let parts = layout::part_sizes(&hold).map(|sizes| {
        let part = |(number, &size): (i32, &u64)| ObjectPart {
            part_number: Some(number),
            size: Some(size as i64),
            ..Default::default()
        };
        let page = Vec::from_iter((1..).zip(&sizes).skip(marker as usize).take(limit).map(part));
        GetObjectAttributesParts {
            is_truncated: Some(marker as usize + page.len() < sizes.len()),
            max_parts: Some(limit as i32),
            next_part_number_marker: page.last().and_then(|part| part.part_number),
            part_number_marker: Some(marker),
            parts: Some(page),
            total_parts_count: Some(sizes.len() as i32),
        }
    });
    let kind = hold.metadata.get(checksums::TYPE).cloned();
    let checksum =
        kind.map(|kind| with_checksums!(hold.metadata, Checksum { checksum_type: Some(kind.into()) }));
    Ok(S3Response::new(GetObjectAttributesOutput {
        checksum: checksum.filter(|_| asked.contains(&"Checksum")),
        e_tag: etag::ETag::of(&hold).to_dto().filter(|_| asked.contains(&"ETag")),
        last_modified: fields::modified(&hold),
        object_parts: parts.filter(|_| asked.contains(&"ObjectParts")),
        object_size: asked.contains(&"ObjectSize").then_some(hold.size as i64),
        storage_class: asked
            .contains(&"StorageClass")
            .then(|| StorageClass::from_static(StorageClass::STANDARD)),
        ..Default::default()
    }))
}
