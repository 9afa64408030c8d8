//! What `huggingface_hub` asks of a Hub. A revision is looked up once for its repository, and files are then kept by
//! commit: those of a snapshot and those fetched singly are the same copies.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header::CACHE_CONTROL, request::Parts};
use quern_service::{Error, HubItem, HubPart, Readable, Snapshot, is_commit};
use quern_store::{HoldKey, HoldKind};

use super::send;
use crate::web::{problem::Problem, transfer::header_value};

const MAX_INFORMATION_BYTES: u64 = 16 << 20;

/// Clients tell by the code whether a file is merely absent.
fn not_found(code: &'static str, item: &HubItem) -> Response {
    let problem = Problem::new(StatusCode::NOT_FOUND, "name_not_found", format!("the Hub has no {item}"));
    ([("x-error-code", code)], problem).into_response()
}

fn no_revision(item: &HubItem) -> Response {
    not_found(if item.revision == "main" { "RepoNotFound" } else { "RevisionNotFound" }, item)
}

pub async fn answer(bucket: Readable, path: &str, query: &str, head: &Parts) -> Result<Response, Problem> {
    let detail =
        "a mirror serves a repository's files, its tree and its information, and no other route of the Hub";
    let item = HubItem::of_route(path, query)
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "route_not_found", detail))?;
    if item.part == HubPart::Information {
        return match send(bucket, item.to_string(), head).await {
            Err(problem) if problem.is_not_found() => Ok(no_revision(&item)),
            answer => answer,
        };
    }
    let mut snapshot = None;
    if !is_commit(&item.revision) {
        let key = HoldKey::new(HoldKind::Name, item.at(&item.revision, HubPart::Information).to_string());
        let (_, bytes) = match bucket.document(key, MAX_INFORMATION_BYTES).await {
            Err(Error::NoKey(_)) => return Ok(no_revision(&item)),
            read => read?,
        };
        let senseless = || {
            Problem::new(StatusCode::BAD_GATEWAY, "origin_wrong", "the Hub names no commit for the revision")
        };
        snapshot = Some(Snapshot::parse(&bytes).ok_or_else(senseless)?);
    }
    let commit = snapshot.as_ref().map_or(&item.revision, |snapshot| &snapshot.sha);
    // Libraries try for optional files, and must learn of their absence while the Hub is down too.
    let is_unlisted = || {
        matches!(item.part, HubPart::File(_))
            && snapshot.as_ref().is_some_and(|it| it.files().all(|file| file != item.part))
    };
    let mut response = match send(bucket, item.at(commit, item.part.clone()).to_string(), head).await {
        Err(problem) if problem.is_not_found() || is_unlisted() => not_found("EntryNotFound", &item),
        answer => answer?,
    };
    response.headers_mut().insert("x-repo-commit", header_value(commit.clone())?);
    if snapshot.is_some() {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    }
    Ok(response)
}
