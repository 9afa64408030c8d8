//! The headers that are kept with an object. A hold's metadata has them under their own names.

use http::{HeaderMap, HeaderName, HeaderValue};
use quern_service::KEPT_HEADERS;
use quern_store::Metadata;
use s3s::{S3Result, s3_error};

use super::fields::to_header;

/// A header, and the key of an object's tags, in the form of a query.
pub const TAGGING: &str = "x-amz-tagging";
const MAX_BYTES: usize = 8 << 10;

/// Whether it is one that the client chose, unlike an ETag or a checksum.
pub fn is_described(name: &str) -> bool {
    KEPT_HEADERS.contains(&name) || name.starts_with("x-amz-meta-")
}

pub fn from_headers(headers: &HeaderMap) -> S3Result<Metadata> {
    let mut metadata = Metadata::new();
    for (name, value) in headers.iter().filter(|(name, _)| is_described(name.as_str())) {
        let text = str::from_utf8(value.as_bytes())
            .map_err(|_| s3_error!(InvalidArgument, "the header {name} is not UTF-8"))?;
        metadata
            .entry(name.to_string())
            .and_modify(|list| *list += &format!(",{text}"))
            .or_insert(text.into());
    }
    // That one described the request, not the object.
    if let Some(encodings) = metadata.get_mut("content-encoding") {
        let others: Vec<_> = encodings.split(',').filter(|it| it.trim() != "aws-chunked").collect();
        *encodings = others.join(",").trim().into();
    }
    metadata.retain(|name, value| !value.is_empty() || !KEPT_HEADERS.contains(&name.as_str()));

    let bytes: usize = metadata.iter().map(|(name, value)| name.len() + value.len()).sum();
    if bytes > MAX_BYTES {
        return Err(s3_error!(
            MetadataTooLarge,
            "the metadata has {bytes} bytes, and the limit is {MAX_BYTES}"
        ));
    }
    Ok(metadata)
}

pub fn to_headers(metadata: &Metadata, is_wanted: impl Fn(&str) -> bool) -> HeaderMap {
    let wanted = metadata.iter().filter(|(name, _)| is_wanted(name));
    wanted.filter_map(|(name, value)| to_header(name, value)).collect()
}

pub fn tag_count(metadata: &Metadata) -> Option<(HeaderName, HeaderValue)> {
    Some((HeaderName::from_static("x-amz-tagging-count"), metadata.get(TAGGING)?.split('&').count().into()))
}
