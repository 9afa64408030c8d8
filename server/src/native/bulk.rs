//! Changes to names that move no data: removing all with a prefix, and copying one.

use axum::{Extension, Json, extract::State};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, Method, StatusCode};
use quern_proto::{
    BucketName, Name, ObjectId,
    limits::MAX_PAGE_ITEMS,
    wire::{HoldItem, HoldKind, Page},
};
use quern_service::{Caller, Locator, Put, config::Period, stored_kind};
use quern_store::{Hold, HoldKey};
use serde::Deserialize;
use utoipa::IntoParams;

use super::holds::{item, kind_in};
use crate::{
    requests::Remarks,
    web::{
        App,
        extract::{Path, Query, invalid_query},
        problem::Problem,
        transfer,
    },
};

/// A misspelt key would remove too much, so unknown keys are refused.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct RemoveQuery {
    /// Only keys that begin with this.
    prefix: String,
    /// Only keys that were last written longer ago than this, such as `14d`.
    #[param(value_type = Option<String>)]
    older_than: Option<Period>,
    /// Lists them, and removes nothing.
    #[serde(default)]
    dry_run: bool,
    /// The `next` of the page before.
    #[serde(default)]
    cursor: String,
}

/// One page at a time. The answer names the keys, so it takes the right to read as well.
pub async fn remove(
    State(app): State<App>,
    Extension(remarks): Extension<Remarks>,
    caller: Caller,
    path: Path,
    Query(query): Query<RemoveQuery>,
) -> Result<Json<Page<HoldItem>>, Problem> {
    if !query.dry_run {
        remarks.note_act("delete many keys");
    }
    let bucket = app.buckets.write(&caller, path.bucket()?)?;
    let (readable, kind) = (bucket.for_reading(&caller)?, kind_in(&path)?);
    if kind == HoldKind::Id {
        return Err(Problem::bad_request("invalid_path", "holds by id are removed one by one"));
    }
    let first = super::lists::parse_cursor(&query.cursor)?;
    let listing = quern_service::ListQuery::new(stored_kind(kind), &query.prefix, first, MAX_PAGE_ITEMS);
    let quern_service::Listed { items: mut holds, has_more, is_stale } = readable.list_holds(listing).await?;
    if is_stale {
        return Err(Problem::new(
            StatusCode::BAD_GATEWAY,
            "origin_down",
            "the bucket's origin is down, so nothing is removed",
        ));
    }
    let next = holds.last().filter(|_| has_more).map(|(last, _)| [&last.key[..], &[0]].concat());
    if let Some(Period(least_age)) = query.older_than {
        holds.retain(|(_, hold)| hold.modified.elapsed().is_ok_and(|age| age > least_age));
    }
    if !query.dry_run {
        holds = bucket.release_listed(holds).await?;
    }
    let describe = |(key, hold): (HoldKey, Hold)| item(String::from_utf8_lossy(&key.key).into(), hold);
    Ok(Json(Page {
        items: holds.into_iter().map(describe).collect::<Result<_, _>>()?,
        next: next.map(|position| BASE64_URL_SAFE_NO_PAD.encode(position)),
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct CopyQuery {
    /// The bucket to copy from, if it is another.
    from_bucket: Option<BucketName>,
    /// The name to copy, with its metadata. Give this or `from_id`.
    from_name: Option<Name>,
    /// The object to copy.
    from_id: Option<ObjectId>,
}

pub async fn copy(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<CopyQuery>,
    headers: HeaderMap,
) -> Result<(StatusCode, Json<HoldItem>), Problem> {
    let (bucket, locator) = (app.buckets.append(&caller, path.bucket()?)?, path.locator()?);
    let from = app.buckets.read(&caller, query.from_bucket.unwrap_or_else(|| bucket.name().clone()))?;
    let source = match (query.from_name, query.from_id) {
        (Some(name), None) => Locator::Key(HoldKey::name(&name)),
        (None, Some(id)) => Locator::Id(id),
        _ => return Err(invalid_query("give either from_name or from_id")),
    };
    from.identify(&source).await?;
    let (found, _) = from.get(source, |found| (found, None)).await?;
    let condition = transfer::write_condition(&bucket, locator.as_ref(), &Method::PUT, &headers).await?;
    let put = Put { bucket, locator, expected_id: None, declared_size: Some(found.size), condition };
    let hold = put.hold(from, found.id, found.hold.map(|hold| hold.metadata).unwrap_or_default()).await?;
    Ok((StatusCode::CREATED, Json(item(path.get("name").unwrap_or_default().into(), hold)?)))
}
