//! Uploads in parts, which go on where they were interrupted.

use axum::{
    Json,
    extract::{Request, State},
};
use http::{HeaderMap, Method, StatusCode};
use quern_proto::{
    Name, ObjectId,
    wire::{Page, PartItem, Stored},
};
use quern_service::{
    Caller, Locator, Put, Writable, Written,
    multipart::{MAX_PARTS, Resumable},
};
use quern_store::HoldKey;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{holds::PutQuery, patch::Patched};
use crate::web::{
    App,
    extract::{Path, Query},
    problem::Problem,
    transfer,
};

fn upload_in(app: &App, caller: &Caller, path: &Path) -> Result<(Writable, Resumable), Problem> {
    let bucket = app.buckets.append(caller, path.bucket()?)?;
    let key: Name = path.get("upload").unwrap_or_default().parse()?;
    Ok((bucket.clone(), Resumable::new(bucket, caller, &key)?))
}

fn not_open() -> Problem {
    let detail = "this upload is not open, or lacks a part: open it with PUT, and send what it does not list";
    Problem::new(StatusCode::NOT_FOUND, "upload_not_found", detail)
}

fn part_number(number: Option<u16>) -> Result<u16, Problem> {
    let refusal = || Problem::bad_request("invalid_request", format!("parts count from 1 to {MAX_PARTS}"));
    number.filter(|number| (1..=MAX_PARTS).contains(number)).ok_or_else(refusal)
}

fn created(committed: Written, caller: &Caller) -> (StatusCode, Json<Stored>) {
    let (id, size, chunks) = (committed.hold.object, committed.hold.size, committed.chunks);
    // Whether the bytes were new tells what other buckets hold.
    let new_bytes = caller.is_admin().then_some(committed.new_bytes);
    (StatusCode::CREATED, Json(Stored { id, size, chunks, new_bytes }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct OpenQuery {
    /// The name that the object will have, so that a refusal comes at once.
    name: Option<Name>,
    /// The size that it will have, for the same reason.
    #[param(format = "uint64")]
    size: Option<u64>,
}

pub async fn open(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<OpenQuery>,
) -> Result<Json<Page<PartItem>>, Problem> {
    let (_, upload) = upload_in(&app, &caller, &path)?;
    let parts = upload.open(query.name.as_ref().map(HoldKey::name), query.size).await?;
    let items = parts.into_iter().map(|(number, part)| PartItem { number, id: part.object, size: part.size });
    Ok(Json(Page { items: items.collect(), next: None }))
}

pub async fn put_part(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<PutQuery>,
    request: Request,
) -> Result<(StatusCode, Json<Stored>), Problem> {
    let (bucket, upload) = upload_in(&app, &caller, &path)?;
    let number = part_number(path.get("part").and_then(|text| text.parse().ok()))?;
    let key = upload.part_key(number).await?.ok_or_else(not_open)?;
    let patched = Patched::parse(&caller, &bucket, query.base, query.size)?;
    let (put, body) = transfer::begin(bucket, Some(Locator::Key(key)), request).await?;
    let answer = created(Patched::receive(patched, put, &[], body).await?.commit().await?, &caller);
    // The upload may have ended while the part arrived, and then nothing else would release it soon.
    if upload.part_key(number).await?.is_none() {
        upload.abandon().await?;
        return Err(not_open());
    }
    Ok(answer)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct FinishQuery {
    /// The object is the parts from 1 to this.
    #[param(minimum = 1, maximum = 10_000)]
    parts: u16,
    /// The id that it must have.
    id: ObjectId,
    /// Without a name, it is held by its id.
    name: Option<Name>,
    /// An object of the bucket that is like it. An edge then sends its origin only the difference.
    base: Option<ObjectId>,
}

pub async fn finish(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<FinishQuery>,
    headers: HeaderMap,
) -> Result<(StatusCode, Json<Stored>), Problem> {
    let (bucket, upload) = upload_in(&app, &caller, &path)?;
    query.base.map(|_| bucket.for_reading(&caller)).transpose()?;
    let locator = query.name.as_ref().map_or(Locator::Id(query.id), |name| Locator::Key(HoldKey::name(name)));
    let condition = transfer::write_condition(&bucket, Some(&locator), &Method::POST, &headers).await?;
    let put =
        Put { bucket, locator: Some(locator), expected_id: Some(query.id), declared_size: None, condition };
    let joined = upload.join(part_number(Some(query.parts))?, put, query.base).await?;
    Ok(created(joined.ok_or_else(not_open)?, &caller))
}

pub async fn abandon(State(app): State<App>, caller: Caller, path: Path) -> Result<StatusCode, Problem> {
    upload_in(&app, &caller, &path)?.1.abandon().await?;
    Ok(StatusCode::NO_CONTENT)
}
