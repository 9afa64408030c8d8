//! Web and model mirrors at /mirror/{bucket}. docs/mirrors.md describes them.

mod hub;

use std::time::Duration;

use axum::{Router, extract::State, response::Response, routing::get};
use headers::{CacheControl, HeaderMapExt, Pragma};
use http::{HeaderMap, StatusCode, header::AGE, request::Parts};
use quern_service::{Caller, ETAG, Found, KEPT_HEADERS, Locator, Protocol, Readable, age_of};
use quern_store::{HoldKey, HoldKind};

use crate::web::{App, conditions::ForeignTag, extract::Path, problem::Problem, transfer::send_tagged};

pub fn routes() -> Router<App> {
    Router::new().route("/mirror/{bucket}/", get(answer)).route("/mirror/{bucket}/{*path}", get(answer))
}

async fn answer(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    head: Parts,
) -> Result<Response, Problem> {
    let bucket = app.buckets.read(&caller, path.bucket()?)?.rechecking(wants_recheck(&head.headers));
    // As it was sent, since an escaped slash is not a slash.
    let inside = head.uri.path().splitn(4, '/').nth(3).unwrap_or_default();
    match (bucket.protocol(), head.uri.query()) {
        (Some(Protocol::Web), Some(query)) => send(bucket, format!("{inside}?{query}"), &head).await,
        (Some(Protocol::Web), None) => send(bucket, inside.into(), &head).await,
        (Some(Protocol::Hub), query) => hub::answer(bucket, inside, query.unwrap_or_default(), &head).await,
        _ => Err(Problem::new(StatusCode::NOT_FOUND, "no_origin", "this bucket has no web+ or hf+ origin")),
    }
}

/// apt and pip ask so for their indexes.
fn wants_recheck(headers: &HeaderMap) -> bool {
    match headers.typed_get::<CacheControl>() {
        Some(asked) => asked.no_cache() || asked.max_age() == Some(Duration::ZERO),
        None => headers.typed_get::<Pragma>().is_some_and(|pragma| pragma.is_no_cache()),
    }
}

fn tag_of(found: &Found) -> ForeignTag {
    ForeignTag::of(found.hold.as_ref().and_then(|hold| hold.metadata.get(ETAG)).map_or("", String::as_str))
}

async fn send(bucket: Readable, name: String, head: &Parts) -> Result<Response, Problem> {
    let locator = Locator::Key(HoldKey::new(HoldKind::Name, name));
    let (mut response, found) = send_tagged(bucket, locator, &head.method, &head.headers, tag_of).await?;
    let Some(hold) = found.hold.filter(|_| !response.status().is_client_error()) else { return Ok(response) };
    for name in KEPT_HEADERS.into_iter().chain([ETAG]) {
        if let Some(value) = hold.metadata.get(name).and_then(|text| text.parse().ok()) {
            response.headers_mut().insert(name, value);
        }
    }
    response.headers_mut().extend(age_of(&hold.metadata).map(|age| (AGE, age.as_secs().into())));
    Ok(response)
}
