//! GetObject and HeadObject, with ranges and conditions.

use axum::body::Body;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, LAST_MODIFIED},
};
use quern_service::{Content, Counted, Found, Locator, UNKNOWN_SIZE};
use quern_store::Hold;
use s3s::{
    S3Response, S3Result,
    dto::{GetObjectInput, GetObjectOutput, HeadObjectInput, HeadObjectOutput},
    s3_error,
};

use super::{
    call::{Call, hold_key},
    checksums, error,
    etag::ETag,
    fields::to_header,
    layout, metadata,
    multipart::part_number,
};
use crate::web::conditions::{Conditions, Selection};

pub async fn get(call: Call, input: GetObjectInput) -> S3Result<S3Response<GetObjectOutput>> {
    let body = |download| s3s::Body::http_body_unsync(Body::from_stream(download)).into();
    let response = find(&call, &input.bucket, &input.key, true).await?;
    Ok(response.map_output(|download| GetObjectOutput { body: download.map(body), ..Default::default() }))
}

pub async fn head(call: Call, input: HeadObjectInput) -> S3Result<S3Response<HeadObjectOutput>> {
    Ok(find(&call, &input.bucket, &input.key, false).await?.map_output(|_| Default::default()))
}

async fn find(
    call: &Call,
    bucket: &str,
    key: &str,
    wants_body: bool,
) -> S3Result<S3Response<Option<Counted<Content>>>> {
    let (bucket, overrides) = (call.read(bucket)?, overrides(call)?);
    // S3 takes a range on a HEAD too.
    let conditions = Conditions::new(&Method::GET, &call.headers);
    let part = asked_part(call)?;
    let choose = move |Found { size, hold, .. }| {
        let chosen =
            hold.map(|hold| match (conditions.select(ETag::version(&hold, &conditions), size), part) {
                (Selection::Whole, Some(number)) => (layout::select(&hold, number), hold),
                (selection, _) => (Ok(selection), hold),
            });
        let range = match &chosen {
            Some((Ok(Selection::Whole), _)) => Some(0..size),
            Some((Ok(Selection::Part(part)), _)) => Some(part.clone()),
            _ => None,
        };
        (chosen, range.filter(|_| wants_body))
    };
    let (chosen, download) =
        bucket.get(Locator::Key(hold_key(key)?), choose).await.map_err(error::of_service)?;
    let (selection, hold) = chosen.ok_or_else(|| error::internal("a name has no hold"))?;
    let selection = selection?;

    let wants_checksums = selection == Selection::Whole && call.header("x-amz-checksum-mode").is_some();
    let mut headers = describe(&hold, wants_checksums)?;
    headers.extend(overrides);
    if let Some(sizes) = part.and_then(|_| layout::part_sizes(&hold)) {
        headers.insert("x-amz-mp-parts-count", sizes.len().into());
    }
    let (status, length) = match selection {
        Selection::Whole => (StatusCode::OK, hold.size),
        Selection::NotModified => (StatusCode::NOT_MODIFIED, hold.size),
        Selection::Part(part) => {
            headers.insert(
                CONTENT_RANGE,
                value(format!("bytes {}-{}/{}", part.start, part.end - 1, hold.size))?,
            );
            (StatusCode::PARTIAL_CONTENT, part.end - part.start)
        }
        Selection::PreconditionFailed => return Err(error::precondition_failed()),
        Selection::Unsatisfiable => {
            let mut error =
                s3_error!(InvalidRange, "the range selects none of the object's {} bytes", hold.size);
            error.set_headers(HeaderMap::from_iter([
                (CONTENT_RANGE, value(format!("bytes */{}", hold.size))?),
                (CONTENT_TYPE, HeaderValue::from_static("application/xml")),
            ]));
            return Err(error);
        }
    };
    if hold.size != UNKNOWN_SIZE {
        headers.insert(CONTENT_LENGTH, length.into());
        headers.insert(ACCEPT_RANGES, const { HeaderValue::from_static("bytes") });
    }
    let mut response = S3Response::with_headers(download, headers);
    response.extensions.insert(status);
    Ok(response)
}

fn asked_part(call: &Call) -> S3Result<Option<u16>> {
    let Some(text) = call.query.get("partNumber") else { return Ok(None) };
    if call.header("range").is_some() {
        return Err(s3_error!(InvalidRequest, "ask for a range or for a part, not both"));
    }
    part_number(text.parse().unwrap_or(0)).map(Some)
}

fn describe(hold: &Hold, wants_checksums: bool) -> S3Result<HeaderMap> {
    let is_wanted =
        |name: &str| metadata::is_described(name) || wants_checksums && checksums::is_checksum(name);
    let mut headers = metadata::to_headers(&hold.metadata, is_wanted);
    headers.entry(CONTENT_TYPE).or_insert(const { HeaderValue::from_static("application/octet-stream") });
    headers.extend(metadata::tag_count(&hold.metadata));
    headers.insert(ETAG, value(format!("\"{}\"", ETag::of(hold)))?);
    headers.insert(LAST_MODIFIED, value(httpdate::fmt_http_date(hold.modified))?);
    Ok(headers)
}

/// The headers that `response-*` parameters ask for.
fn overrides(call: &Call) -> S3Result<HeaderMap> {
    let asked = call.query.iter().filter_map(|(name, text)| Some((name.strip_prefix("response-")?, text)));
    asked
        .map(|(name, text)| {
            if !call.caller.has_token() {
                return Err(s3_error!(InvalidRequest, "only a signed request may set response-{name}"));
            }
            to_header(name, text)
                .ok_or_else(|| s3_error!(InvalidArgument, "response-{name} cannot be a header"))
        })
        .collect()
}

fn value(text: String) -> S3Result<HeaderValue> {
    text.try_into().map_err(error::internal)
}
