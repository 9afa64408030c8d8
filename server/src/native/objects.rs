//! One object, by id or by name.

use std::iter;

use axum::{
    Json,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use headers::{CacheControl, ContentLength, HeaderMapExt};
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, LOCATION, RANGE},
};
use quern_proto::{
    ObjectId,
    patch::{MEDIA_TYPE, SIZE_HEADER},
    wire::Stored,
};
use quern_service::{Caller, Error, Locator, Put, Readable, patch};
use serde::Deserialize;
use utoipa::IntoParams;

use super::patch::Patched;
use crate::web::{
    App,
    extract::{Path, Query, Unnarrowed},
    problem::Problem,
    transfer,
};

/// A misspelt `id` would skip its check, so unknown keys are refused.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct PutQuery {
    /// The id that the body must have.
    #[param(value_type = Option<ObjectId>)]
    id: Option<String>,
    /// The body is a patch against the object of this id, or against `none`.
    base: Option<String>,
    /// With `base`, the size of the whole object.
    #[param(format = "uint64")]
    size: Option<u64>,
}

pub async fn put(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<PutQuery>,
    request: Request,
) -> Result<Response, Problem> {
    let bucket = app.buckets.append(&caller, path.bucket()?)?;
    let expected_id: Option<ObjectId> = query.id.map(|id| id.parse()).transpose()?;
    let patched = Patched::parse(&caller, &bucket, query.base, query.size)?;
    let (put, body) = transfer::begin(bucket.clone(), path.locator()?, request).await?;
    let pending = Patched::receive(patched, Put { expected_id, ..put }, &[], body).await?;
    let committed = pending.commit().await?;

    let (id, size) = (committed.hold.object, committed.hold.size);
    // Whether the bytes were new tells what other buckets hold.
    let new_bytes = caller.is_admin().then_some(committed.new_bytes);
    Ok((
        StatusCode::CREATED,
        [(LOCATION, format!("/v1/buckets/{}/objects/{id}", bucket.name()))],
        [(ETAG, transfer::entity_tag(id)?)],
        Json(Stored { id, size, chunks: committed.chunks, new_bytes }),
    )
        .into_response())
}

#[derive(Deserialize, IntoParams)]
pub struct GetQuery {
    /// The answer has an `ETag`, even if an edge must fetch the whole object first to learn its id.
    #[serde(default)]
    identify: bool,
    /// The answer may be a patch of the chunks as they are stored, which the client must check.
    #[serde(default)]
    stored: bool,
}

pub async fn get(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<GetQuery>,
    request: Request,
) -> Result<Response, Problem> {
    let (bucket, (head, _)) = (app.buckets.read(&caller, path.bucket()?)?, request.into_parts());
    let locator = path.locator()?.ok_or_else(Problem::unknown_route)?;
    if head.headers.typed_get().as_ref().is_some_and(CacheControl::only_if_cached)
        && bucket.is_away(&locator).await?
    {
        let detail = "this edge has no copy of the object: ask without only-if-cached";
        return Err(Problem::new(StatusCode::GATEWAY_TIMEOUT, "not_cached", detail));
    }
    if query.stored
        && head.method == Method::GET
        && !head.headers.contains_key(RANGE)
        && let Some(response) = send_as_stored(&bucket, &locator, &head.headers).await?
    {
        return Ok(response);
    }
    let may_be_unknown = (query.identify && bucket.has_origin()).then(|| (bucket.clone(), locator.clone()));
    let send = |bucket, locator| transfer::send(bucket, locator, &head.method, &head.headers);
    match (send(bucket, locator).await?, may_be_unknown) {
        (response, Some((bucket, locator))) if !response.headers().contains_key(ETAG) => {
            bucket.identify(&locator).await?;
            send(bucket, locator).await
        }
        (response, _) => Ok(response),
    }
}

/// `None` where the plain bytes must be sent: this node lacks the object, or it has just been replaced.
async fn send_as_stored(
    bucket: &Readable,
    locator: &Locator,
    headers: &HeaderMap,
) -> Result<Option<Response>, Problem> {
    if bucket.is_away(locator).await? {
        return Ok(None);
    }
    let mut response = transfer::send(bucket.clone(), locator.clone(), &Method::HEAD, headers).await?;
    if response.status() != StatusCode::OK {
        return Ok(Some(response));
    }
    let headers = response.headers_mut();
    let id = headers.get(ETAG).and_then(|tag| tag.to_str().ok()?.trim_matches('"').parse().ok());
    let Some((id, ContentLength(size))) = id.zip(headers.typed_get()) else { return Ok(None) };
    let chunks =
        match patch::ranges(bucket, id, iter::once(0..size).collect(), patch::Stored::WholeChunks).await {
            Err(Error::NoObject(_)) => return Ok(None),
            chunks => chunks?,
        };
    headers.remove(CONTENT_LENGTH);
    headers.insert(SIZE_HEADER, size.into());
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    Ok(Some(response.map(|_| Body::from_stream(chunks))))
}

pub async fn delete(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    _: Unnarrowed,
    request: Request,
) -> Result<StatusCode, Problem> {
    let (bucket, (head, _)) = (app.buckets.write(&caller, path.bucket()?)?, request.into_parts());
    let locator = path.locator()?.ok_or_else(Problem::unknown_route)?;
    let condition = transfer::write_condition(&bucket, Some(&locator), &head.method, &head.headers).await?;
    bucket.release(locator, condition).await?;
    Ok(StatusCode::NO_CONTENT)
}
