//! An object's bytes over plain HTTP, in and out, with ranges and conditions.

use std::task::Poll;

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use headers::HeaderMapExt;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{
        ACCEPT_RANGES, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_MATCH,
        LAST_MODIFIED,
    },
};
use quern_proto::ObjectId;
use quern_service::{Found, Locator, Put, Readable, UNKNOWN_SIZE, Writable, known};
use quern_store::Precondition;

use super::{
    conditions::{Conditions, Selection, Tag, Version},
    problem::Problem,
};

/// Answers a `GET` or a `HEAD`. If a later piece fails, the connection is cut short of `Content-Length`.
pub async fn send(
    bucket: Readable,
    locator: Locator,
    method: &Method,
    headers: &HeaderMap,
) -> Result<Response, Problem> {
    if headers.contains_key(IF_MATCH) {
        bucket.identify(&locator).await?;
    }
    let (mut response, found) = send_tagged(bucket, locator, method, headers, |found| found.id).await?;
    if let Some(id) = known(found.id).filter(|_| !response.status().is_client_error()) {
        response.headers_mut().insert(ETAG, entity_tag(id)?);
    }
    Ok(response)
}

/// The same, for a protocol that has entity tags of its own, and adds the header itself.
pub async fn send_tagged<T: Tag + 'static>(
    bucket: Readable,
    locator: Locator,
    method: &Method,
    headers: &HeaderMap,
    tag_of: fn(&Found) -> T,
) -> Result<(Response, Found), Problem> {
    let (conditions, wants_body) = (Conditions::new(method, headers), method == Method::GET);
    let choose = move |found: Found| {
        let version = Version { id: tag_of(&found), modified: found.hold.as_ref().map(|hold| hold.modified) };
        let (size, selection) = (found.size, conditions.select(version, found.size));
        let range = match &selection {
            Selection::Whole if wants_body => Some(0..size),
            Selection::Part(part) => Some(part.clone()),
            _ => None,
        };
        ((found, selection), range)
    };
    let ((found, selection), download) = bucket.get(locator, choose).await?;
    let size = found.size;

    let mut response = Response::new(match download {
        Some(download) => Body::from_stream(download),
        // An empty body would give a `HEAD` the length 0.
        None if size == UNKNOWN_SIZE => Body::from_stream(stream::empty::<std::io::Result<Bytes>>()),
        None => Body::empty(),
    });
    let (status, length) = match selection {
        Selection::Whole => (StatusCode::OK, size),
        Selection::NotModified => (StatusCode::NOT_MODIFIED, size),
        Selection::Part(part) => {
            let range = format!("bytes {}-{}/{size}", part.start, part.end - 1);
            response.headers_mut().insert(CONTENT_RANGE, header_value(range)?);
            (StatusCode::PARTIAL_CONTENT, part.end - part.start)
        }
        Selection::PreconditionFailed => return Err(Problem::precondition_failed()),
        Selection::Unsatisfiable => {
            let detail = format!("the range selects none of the object's {size} bytes");
            let problem = Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, "range_not_satisfiable", detail);
            let mut response = problem.into_response();
            response.headers_mut().typed_insert(headers::ContentRange::unsatisfied_bytes(size));
            return Ok((response, found));
        }
    };
    *response.status_mut() = status;
    let headers = response.headers_mut();
    // Room for these and the middleware's, in one allocation.
    headers.reserve(10);
    if size != UNKNOWN_SIZE {
        headers.insert(CONTENT_LENGTH, length.into());
        headers.insert(ACCEPT_RANGES, const { HeaderValue::from_static("bytes") });
    }
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/octet-stream") });
    if let Some(hold) = &found.hold {
        headers.insert(LAST_MODIFIED, header_value(httpdate::fmt_http_date(hold.modified))?);
        // A date alone would let caches guess how long the name stays the same.
        headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-cache") });
    }
    Ok((response, found))
}

/// Checks an upload's head, and returns it and its body as the service takes them.
pub async fn begin(
    bucket: Writable,
    locator: Option<Locator>,
    request: Request,
) -> Result<(Put, impl Stream<Item = Result<Bytes, axum::Error>> + use<>), Problem> {
    let (head, body) = request.into_parts();
    if head.headers.contains_key(CONTENT_RANGE) {
        let detail = "an object cannot be written in part: send all of it, without Content-Range";
        return Err(Problem::bad_request("invalid_request", detail));
    }
    let condition = write_condition(&bucket, locator.as_ref(), &head.method, &head.headers).await?;
    let put = Put { bucket, locator, expected_id: None, declared_size: body.size_hint().exact(), condition };
    Ok((put, frames(body)))
}

pub fn frames(body: Body) -> impl Stream<Item = Result<Bytes, axum::Error>> {
    // hyper reports a body's end only on its next turn, though its length already shows it.
    let mut frames = body.into_data_stream();
    stream::poll_fn(
        move |cx| if frames.is_end_stream() { Poll::Ready(None) } else { frames.poll_next_unpin(cx) },
    )
}

/// Tests a write's conditions now, before any body is read, and returns what must still be so at its commit.
pub async fn write_condition(
    bucket: &Writable,
    locator: Option<&Locator>,
    method: &Method,
    headers: &HeaderMap,
) -> Result<Precondition, Problem> {
    let conditions = Conditions::new(method, headers);
    if !conditions.guards_writes() {
        return Ok(Precondition::Any);
    }
    let locator = locator.ok_or_else(|| {
        Problem::bad_request(
            "invalid_request",
            "If-* headers need something to test: put an id or a name in the path",
        )
    })?;
    if headers.contains_key(IF_MATCH) && !conditions.accepts_any_version() {
        bucket.identify(locator).await?;
    }
    let current = bucket.current_hold(locator.hold_key()).await?;
    let version = current.as_ref().map(|hold| Version { id: hold.object, modified: Some(hold.modified) });
    match current {
        _ if !conditions.allows_write(version) => Err(Problem::precondition_failed()),
        None => Ok(Precondition::Absent),
        Some(_) if conditions.accepts_any_version() => Ok(Precondition::Present),
        Some(hold) => Ok(Precondition::Unchanged(hold)),
    }
}

pub fn entity_tag(id: ObjectId) -> Result<HeaderValue, Problem> {
    header_value(format!("\"{id}\""))
}

pub fn header_value(text: String) -> Result<HeaderValue, Problem> {
    HeaderValue::try_from(text).map_err(Problem::internal)
}
