//! Manifests and blobs on their way out.

use axum::response::Response;
use http::{
    Method, StatusCode,
    header::{CONTENT_TYPE, ETAG, LAST_MODIFIED},
    request::Parts,
};
use quern_service::{
    Found, Locator, Readable,
    image::{Digest, Item, Repository},
    registry::digest_of,
    sha256_of,
};

use super::reply::unknown;
use crate::web::{
    conditions::ForeignTag,
    problem::Problem,
    transfer::{header_value, send_tagged},
};

pub const DIGEST: &str = "docker-content-digest";

fn tag_of(found: &Found) -> ForeignTag {
    let digest = found.hold.as_ref().and_then(|hold| sha256_of(&hold.metadata));
    ForeignTag::of(&digest.map(|digest| Digest(digest).to_string()).unwrap_or_default())
}

pub async fn send(
    bucket: Readable,
    repository: &Repository,
    item: Item,
    head: &Parts,
) -> Result<Response, Problem> {
    let is_manifest = matches!(item, Item::Manifest(_));
    let code = if is_manifest { "MANIFEST_UNKNOWN" } else { "BLOB_UNKNOWN" };
    // containerd asks for a tag only by `HEAD`, and a mirror must have its copy for when the origin is down.
    let method = if is_manifest && bucket.has_origin() { &Method::GET } else { &head.method };
    let sending = send_tagged(bucket, Locator::Key(repository.key(&item)), method, &head.headers, tag_of);
    let (mut response, found) = sending.await.map_err(|problem| unknown(code, problem))?;
    let mut metadata = found.hold.map(|hold| hold.metadata).unwrap_or_default();
    let not_pushed =
        || Problem::new(StatusCode::NOT_FOUND, code, "the name holds something that was not pushed as this");
    let digest = digest_of(&item, &metadata).ok_or_else(not_pushed)?;
    let headers = response.headers_mut();
    headers.remove(LAST_MODIFIED);
    headers.insert(DIGEST, header_value(digest.to_string())?);
    headers.insert(ETAG, header_value(format!("\"{digest}\""))?);
    if is_manifest {
        headers.insert(CONTENT_TYPE, header_value(metadata.remove("content-type").ok_or_else(not_pushed)?)?);
    }
    Ok(response)
}
