//! The OCI distribution specification 1.1 at /v2. docs/images.md describes it.

mod lists;
mod login;
mod pull;
mod push;
mod reply;
mod route;

use axum::{
    Extension, Router,
    extract::{Request, State},
    middleware::from_fn,
    response::{IntoResponse, Response},
    routing::{any, get},
};
use http::{Method, header::ALLOW};
use quern_service::{Caller, image::Item, registry::Target};
use serde::Deserialize;

use self::{
    push::Push,
    route::{Place, Route},
};
use crate::{
    requests::Remarks,
    web::{
        App,
        extract::{Path, Query},
        problem::Problem,
    },
};

pub fn routes(is_tls: bool) -> Router<App> {
    Router::new()
        .route("/v2", get(login::check))
        .route("/v2/", get(login::check))
        .route("/v2/_token", get(login::token))
        .route("/v2/_catalog", get(lists::catalog))
        .route("/v2/{*path}", any(answer))
        .route_layer(from_fn(move |request, next| reply::in_own_form(is_tls, request, next)))
}

/// The keys of every route's query.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Asked {
    /// The registry that containerd would have asked.
    ns: Option<String>,
    digest: Option<String>,
    mount: Option<String>,
    from: Option<String>,
    pieces: u16,
    n: Option<usize>,
    last: String,
    artifact_type: Option<String>,
}

/// A repository's name has any number of slashes, so axum cannot tell these routes apart.
async fn answer(
    State(app): State<App>,
    Extension(remarks): Extension<Remarks>,
    caller: Caller,
    path: Path,
    Query(asked): Query<Asked>,
    request: Request,
) -> Result<Response, Problem> {
    let (name, route) = Route::parse(path.get("path").unwrap_or_default())?;
    let method = request.method().clone();
    if !route.methods().split(',').any(|allowed| allowed == method) {
        return Ok(([(ALLOW, route.methods())], Problem::wrong_method(&method)).into_response());
    }
    let is_pull = matches!(method, Method::GET | Method::HEAD) && !matches!(route, Route::Upload(_));
    let place = if is_pull { Place::to_pull(&app, name, asked.ns.as_deref()) } else { Place::named(name) }?;
    remarks.note_bucket(&place.bucket);
    let pushing = |bucket| -> Result<Push, Problem> {
        Ok(Push {
            app: &app,
            caller: &caller,
            name,
            asked: &asked,
            target: Target::new(bucket, place.repository.clone())?,
        })
    };
    let adding = || pushing(app.buckets.append(&caller, place.bucket.clone())?);
    let reading = || app.buckets.read(&caller, place.bucket.clone());
    let deleting = || pushing(app.buckets.write(&caller, place.bucket.clone())?);
    let (head, body) = request.into_parts();
    let repository = &place.repository;
    match (route, &method) {
        (Route::Tags, _) => lists::tags(reading()?, repository, name, &asked).await,
        (Route::Referrers(subject), _) => {
            lists::referrers(reading()?, repository, name, subject.parse()?, &asked).await
        }
        (Route::Uploads, _) => adding()?.begin(body).await,
        (Route::Upload(id), _) => adding()?.go_on(id, &method, &head.headers, body).await,
        (Route::Manifest(reference), &Method::PUT) => {
            adding()?.manifest(reference.parse()?, &head.headers, body).await
        }
        (Route::Manifest(reference), &Method::DELETE) => deleting()?.delete_manifest(reference).await,
        (Route::Blob(digest), &Method::DELETE) => deleting()?.delete_blob(digest.parse()?).await,
        (Route::Manifest(reference), _) => {
            let bucket = reading()?;
            let reference = route::to_find(reference)?;
            pull::send(bucket, repository, Item::Manifest(reference), &head).await
        }
        (Route::Blob(digest), _) => {
            let (bucket, digest) = (reading()?, digest.parse()?);
            // This is how a push learns what it need not send.
            if let Some(push) = (method == Method::HEAD).then(adding).and_then(Result::ok) {
                app.images
                    .renew(&push.target, digest)
                    .await
                    .map_err(|error| reply::unknown("BLOB_UNKNOWN", error))?;
            }
            pull::send(bucket, repository, Item::Blob(digest), &head).await
        }
    }
}
