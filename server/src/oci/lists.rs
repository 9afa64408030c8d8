//! Tags, referrers and the catalog. A page that has a successor names it in `Link`.

use axum::{
    Json,
    extract::State,
    response::{AppendHeaders, IntoResponse, Response},
};
use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use quern_service::{
    Caller, Error, Listed, OriginError, Readable,
    image::{Digest, INDEX_TYPE, Repository, Tag},
    registry,
};
use serde_json::json;

use super::{Asked, reply::unknown};
use crate::web::{App, extract::Query, problem::Problem};

/// For a client that names no `n`, and the most for one that does.
const MAX_ITEMS: usize = 10_000;

fn limit_of(asked: &Asked) -> usize {
    asked.n.map_or(MAX_ITEMS, |limit| limit.min(MAX_ITEMS))
}

fn link(path: &str, asked: &Asked, last: Option<&String>) -> AppendHeaders<Option<(&'static str, String)>> {
    let limit = asked.n.map(|limit| limit.to_string());
    let pairs = [
        ("n", limit.as_ref()),
        ("last", last),
        ("artifactType", asked.artifact_type.as_ref()),
        ("ns", asked.ns.as_ref()),
    ];
    let pairs = pairs
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}={}", utf8_percent_encode(value?, NON_ALPHANUMERIC))));
    AppendHeaders(
        last.map(|_| ("link", format!("<{path}?{}>; rel=\"next\"", Vec::from_iter(pairs).join("&")))),
    )
}

pub async fn tags(
    bucket: Readable,
    repository: &Repository,
    name: &str,
    asked: &Asked,
) -> Result<Response, Problem> {
    let Listed { mut items, has_more, .. } =
        registry::tags(&bucket, repository, &asked.last, limit_of(asked)).await?;
    let link = link(&format!("/v2/{name}/tags/list"), asked, items.last().filter(|_| has_more));
    // Another protocol may have stored any name there.
    items.retain(|text| text.parse::<Tag>().is_ok());
    Ok((link, Json(json!({ "name": name, "tags": items }))).into_response())
}

pub async fn referrers(
    bucket: Readable,
    repository: &Repository,
    name: &str,
    subject: Digest,
    asked: &Asked,
) -> Result<Response, Problem> {
    // After this code, clients look for the tag that stands in for the list, of which a mirror may have a copy.
    let refuse = |error| match error {
        Error::Origin(OriginError::Down(_)) => {
            Problem::new(StatusCode::NOT_FOUND, "UNSUPPORTED", "the origin is down")
        }
        error => unknown("UNSUPPORTED", error),
    };
    let (mut manifests, last) =
        registry::referrers(&bucket, repository, subject, &asked.last).await.map_err(refuse)?;
    let wanted = asked.artifact_type.as_deref().filter(|wanted| !wanted.is_empty());
    // A media type has no spaces, so each stood for a plus.
    manifests.retain(|entry| wanted.is_none_or(|wanted| entry["artifactType"] == wanted.replace(' ', "+")));
    let filters = AppendHeaders(wanted.map(|_| ("oci-filters-applied", "artifactType")));
    let link = link(&format!("/v2/{name}/referrers/{subject}"), asked, last.as_ref());
    let index = json!({ "schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": manifests });
    Ok((link, filters, [("content-type", INDEX_TYPE)], index.to_string()).into_response())
}

pub async fn catalog(
    State(app): State<App>,
    caller: Caller,
    Query(asked): Query<Asked>,
) -> Result<Response, Problem> {
    caller.known()?;
    let (limit, mut names) = (limit_of(&asked), Vec::new());
    let mut buckets =
        Vec::from_iter(app.buckets.list(&caller).map(|bucket| (format!("{}/", bucket.name), bucket.name)));
    buckets.sort();
    for (prefix, bucket) in buckets {
        let from = match asked.last.strip_prefix(&prefix) {
            Some(last) => format!("{last}\0"),
            None if prefix > asked.last => String::new(),
            None => continue,
        };
        if names.len() <= limit {
            let found = registry::repositories(&app.buckets.read(&caller, bucket)?, &from, limit + 1).await?;
            names.extend(found.iter().map(|name| format!("{prefix}{name}")));
        }
    }
    let Listed { items, has_more, .. } = Listed::of(names, limit);
    let link = link("/v2/_catalog", &asked, items.last().filter(|_| has_more));
    Ok((link, Json(json!({ "repositories": items }))).into_response())
}
