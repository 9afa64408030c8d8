//! Git's smart HTTP protocol at /git/{bucket}/{repository}, for fetches. docs/git.md describes it.

use std::io::Read;

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    middleware::map_response,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use flate2::read::GzDecoder;
use futures_util::{StreamExt, stream};
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE},
    request::Parts,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use quern_service::{
    Caller, Protocol,
    git::{Question, RepositoryPath},
};

use crate::web::{
    App,
    base_url::base_url,
    extract::{Path, collect},
    problem::Problem,
};

/// What `git http-backend` takes.
const MAX_REQUEST_BYTES: usize = 10 << 20;
const SERVICE_LINE: &[u8] = b"001e# service=git-upload-pack\n0000";

pub fn routes() -> Router<App> {
    Router::new()
        .route("/git/{bucket}/{*path}", get(answer).post(answer))
        .route_layer(map_response(reword_problem))
}

async fn answer(
    State(app): State<App>,
    caller: Caller,
    route: Path,
    head: Parts,
    body: Body,
) -> Result<Response, Problem> {
    let (bucket, path) = (app.buckets.read(&caller, route.bucket()?)?, route.get("path").unwrap_or_default());
    if bucket.protocol() != Some(Protocol::Git) {
        return Err(Problem::new(StatusCode::NOT_FOUND, "no_origin", "this bucket has no git+ origin"));
    }
    let (is_post, query) = (head.method == Method::POST, head.uri.query().unwrap_or_default());
    if let Some((repository, _)) = path.rsplit_once("/info/lfs/") {
        let repository: RepositoryPath = repository.parse()?;
        let repository = utf8_percent_encode(&repository.to_string(), NON_ALPHANUMERIC).to_string();
        let (_, tail) = head.uri.path().rsplit_once("/info/lfs/").ok_or_else(Problem::unknown_route)?;
        collect(body, MAX_REQUEST_BYTES).await?;
        let (base, query) =
            (base_url(&head.headers, app.is_tls)?, format!("repository={repository}&{query}"));
        return Ok(Redirect::temporary(&format!(
            "{base}/lfs/{}/{tail}?{}",
            bucket.name(),
            query.trim_end_matches('&')
        ))
        .into_response());
    }
    let asked = if is_post {
        path.rsplit_once('/')
    } else {
        path.strip_suffix("/info/refs").zip(query.strip_prefix("service="))
    };
    let repository = match asked {
        Some((repository, "git-upload-pack")) => repository.parse()?,
        Some((repository, "git-receive-pack")) => {
            let address = app.mirrors.address_at_origin(&bucket, &repository.parse()?)?;
            let detail =
                format!("this is a mirror. To push, run: git remote set-url --push origin {address}");
            return Err(Problem::new(StatusCode::FORBIDDEN, "origin_read_only", detail));
        }
        _ => {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                "route_not_found",
                "this address is for `git clone` and `git fetch`",
            ));
        }
    };

    let wishes = head.headers.get("git-protocol").map_or(&[][..], HeaderValue::as_bytes);
    let speaks_version_2 = wishes.split(|&byte| byte == b':').any(|wish| wish == b"version=2");
    let body = if is_post { Some(read_request(&head.headers, body).await?) } else { None };
    let pieces = app.mirrors.answer(bucket, &repository, Question { speaks_version_2, body }).await?;
    let opening = (!is_post && !speaks_version_2).then_some(Ok(Bytes::from_static(SERVICE_LINE)));
    let media_type = if is_post {
        "application/x-git-upload-pack-result"
    } else {
        "application/x-git-upload-pack-advertisement"
    };
    let body = Body::from_stream(stream::iter(opening).chain(pieces));
    Ok(([(CONTENT_TYPE, media_type), (CACHE_CONTROL, "no-cache")], body).into_response())
}

async fn read_request(headers: &HeaderMap, body: Body) -> Result<Bytes, Problem> {
    let sent = collect(body, MAX_REQUEST_BYTES).await?;
    if !headers.get(CONTENT_ENCODING).is_some_and(|coding| coding == "gzip" || coding == "x-gzip") {
        return Ok(sent);
    }
    let mut plain = Vec::new();
    let read = GzDecoder::new(&sent[..]).take(MAX_REQUEST_BYTES as u64 + 1).read_to_end(&mut plain);
    read.map_err(|cause| Problem::bad_request("body_incomplete", format!("the body is not gzip: {cause}")))?;
    collect(plain.into(), MAX_REQUEST_BYTES).await
}

/// Git shows its user an error's body, and only if that is plain text.
async fn reword_problem(mut response: Response) -> Response {
    if let Some((_, _, detail)) = response.extensions_mut().remove().map(Problem::into_parts) {
        *response.body_mut() = Body::from(detail + "\n");
        response.headers_mut().remove(CONTENT_LENGTH);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    }
    response
}
