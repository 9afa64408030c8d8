//! What buckets hold and take, and deleting one.

use axum::{Extension, Json, body::Body, extract::State};
use http::StatusCode;
use quern_proto::{
    limits::MAX_PAGE_ITEMS,
    wire::{BucketItem, Page, UsageItem, UsageRequest},
};
use quern_service::Caller;
use quern_store::Bucket;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    requests::Remarks,
    web::{
        App,
        extract::{Path, Query, json_within},
        problem::Problem,
    },
};

/// Room for the most scopes, with prefixes of the greatest length.
const MAX_USAGE_BYTES: usize = 2 << 20;

pub fn item(bucket: Bucket) -> BucketItem {
    BucketItem { name: bucket.name, mode: bucket.mode, objects: bucket.objects, size: bucket.size }
}

pub async fn get(State(app): State<App>, caller: Caller, path: Path) -> Result<Json<BucketItem>, Problem> {
    Ok(Json(item(app.buckets.read(&caller, path.bucket()?)?.describe()?)))
}

pub async fn usage(
    State(app): State<App>,
    caller: Caller,
    body: Body,
) -> Result<Json<Page<UsageItem>>, Problem> {
    caller.monitor()?;
    let UsageRequest { scopes, .. } = json_within(body, MAX_USAGE_BYTES).await?;
    if scopes.len() > MAX_PAGE_ITEMS {
        return Err(Problem::bad_request("invalid_request", format!("give at most {MAX_PAGE_ITEMS} scopes")));
    }
    let scopes = scopes.into_iter().map(|it| Ok((app.buckets.read(&caller, it.bucket)?, it.prefix)));
    let scopes = scopes.collect::<Result<_, Problem>>()?;
    Ok(Json(Page { items: app.buckets.usage(scopes).await?, next: None }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct DeleteQuery {
    /// Delete what the bucket holds too.
    #[serde(default)]
    force: bool,
}

pub async fn delete(
    State(app): State<App>,
    Extension(remarks): Extension<Remarks>,
    caller: Caller,
    path: Path,
    Query(query): Query<DeleteQuery>,
) -> Result<StatusCode, Problem> {
    remarks.note_act(if query.force { "delete a bucket with all that it holds" } else { "delete a bucket" });
    app.buckets.write(&caller, path.bucket()?)?.delete(query.force).await?;
    Ok(StatusCode::NO_CONTENT)
}
