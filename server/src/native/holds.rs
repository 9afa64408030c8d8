//! Holds of every kind with their metadata, which edges ask of their origin, and an edge's own copies.

use axum::{
    Extension, Json,
    body::Body,
    extract::{Request, State},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use quern_proto::{
    Name,
    limits::{MAX_NAME_BYTES, MAX_PAGE_ITEMS},
    wire::{HoldItem, HoldKind, KeysRequest, METADATA_HEADER, Page},
};
use quern_service::{
    Algorithm, Caller, Error, Found, Locator, OriginKey, Protocol, SHA256, UNKNOWN_SIZE, known, sha256_of,
    stored_kind,
};
use quern_store::{Hold, HoldKey, Metadata};
use serde::Deserialize;
use utoipa::IntoParams;

use super::patch::Patched;
use crate::{
    requests::Remarks,
    web::{
        App,
        extract::{Path, Query, Unnarrowed, invalid_query, json_within},
        problem::Problem,
        transfer,
    },
};

const FINDS_AT_ONCE: usize = 8;

pub fn kind_in(path: &Path) -> Result<HoldKind, Problem> {
    let kind = path.get("kind").and_then(HoldKind::named);
    kind.ok_or_else(|| Problem::bad_request("invalid_path", "the kinds of hold are id, name, lfs and cache"))
}

fn key_in(path: &Path) -> Result<(OriginKey, Locator), Problem> {
    parse_key(kind_in(path)?, path.get("key").unwrap_or_default())
}

/// Spells a hash in lower case, as the protocols that such keys come from do.
fn parse_key(kind: HoldKind, text: &str) -> Result<(OriginKey, Locator), Problem> {
    if kind == HoldKind::Id {
        let id = text.parse()?;
        return Ok((OriginKey::of_id(id), Locator::Id(id)));
    }
    let mut key = OriginKey { kind, text: text.parse::<Name>()?.to_string() };
    match key.digest().map(hex::encode) {
        Some(digest) => key.text.replace_range(key.text.len() - digest.len().., &digest),
        None if kind == HoldKind::Lfs => {
            return Err(Problem::bad_request(
                "invalid_name",
                "an oid is 64 hex digits, as sha256sum prints it",
            ));
        }
        None => {}
    }
    let locator = Locator::Key(key.hold_key());
    Ok((key, locator))
}

pub fn item(key: String, hold: Hold) -> Result<HoldItem, Problem> {
    let modified = Some(Timestamp::try_from(hold.modified).map_err(Problem::internal)?.to_string());
    Ok(HoldItem { key, id: known(hold.object), size: hold.size, modified, metadata: hold.metadata })
}

fn answer(key: OriginKey, Found { id, size, hold }: Found) -> Result<Json<HoldItem>, Problem> {
    if size == UNKNOWN_SIZE {
        let detail = "the bucket's origin tells no size for this object, and it is too large to keep";
        return Err(Problem::new(StatusCode::NOT_IMPLEMENTED, "origin_unsupported", detail));
    }
    Ok(Json(match hold {
        Some(hold) => item(key.text, hold)?,
        None => HoldItem { key: key.text, id: Some(id), size, modified: None, metadata: Metadata::new() },
    }))
}

pub async fn get(State(app): State<App>, caller: Caller, path: Path) -> Result<Json<HoldItem>, Problem> {
    let (bucket, (key, locator)) = (app.buckets.read(&caller, path.bucket()?)?, key_in(&path)?);
    bucket.identify(&locator).await?;
    answer(key, bucket.get(locator, |found| (found, None)).await?.0)
}

/// Leaves out the keys that are absent. Unlike a `GET`, it fetches nothing to learn an id.
pub async fn find_many(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    body: Body,
) -> Result<Json<Page<HoldItem>>, Problem> {
    let (bucket, kind) = (&app.buckets.read(&caller, path.bucket()?)?, kind_in(&path)?);
    let KeysRequest { keys, .. } = json_within(body, 2 * MAX_PAGE_ITEMS * MAX_NAME_BYTES).await?;
    if keys.len() > MAX_PAGE_ITEMS {
        let detail = format!("a request takes at most {MAX_PAGE_ITEMS} keys: send several");
        return Err(Problem::bad_request("invalid_request", detail));
    }
    let keys = keys.iter().map(|text| parse_key(kind, text)).collect::<Result<Vec<_>, _>>()?;
    // An edge then asks its own origin once, and not for each.
    let sizes = bucket.sizes(keys.iter().map(|(key, _)| key.hold_key()).collect()).await?;
    let find = |((key, locator), size): (_, quern_service::Result<Option<u64>>)| async move {
        if size?.is_none() && kind != HoldKind::Id {
            return Ok(None);
        }
        match bucket.get(locator, |found| (found, None)).await {
            Err(Error::NoBucket(_) | Error::NoKey(_) | Error::NoObject(_)) => Ok(None),
            found => answer(key, found?.0).map(|Json(item)| Some(item)),
        }
    };
    let items: Vec<_> =
        stream::iter(keys.into_iter().zip(sizes)).map(find).buffered(FINDS_AT_ONCE).try_collect().await?;
    Ok(Json(Page { items: items.into_iter().flatten().collect(), next: None }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct PutQuery {
    /// The body is a patch against the object of this id, or against `none`.
    pub base: Option<String>,
    /// With `base`, the size of the whole object.
    #[param(format = "uint64")]
    pub size: Option<u64>,
}

pub async fn put(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<PutQuery>,
    request: Request,
) -> Result<(StatusCode, Json<HoldItem>), Problem> {
    let (bucket, (key, locator)) = (app.buckets.append(&caller, path.bucket()?)?, key_in(&path)?);
    let (patched, metadata) =
        (Patched::parse(&caller, &bucket, query.base, query.size)?, metadata(request.headers())?);
    let algorithm = (key.needs_sha256() || metadata.contains_key(SHA256)).then_some(Algorithm::Sha256);
    let (put, body) = transfer::begin(bucket, Some(locator), request).await?;
    let mut pending = Patched::receive(patched, put, algorithm.as_slice(), body).await?;
    if !key.fits(pending.id, pending.digests.get(Algorithm::Sha256)) {
        return Err(Problem::bad_request(
            "digest_mismatch",
            "the key is not the body's hash, so nothing was stored",
        ));
    }
    if metadata.contains_key(SHA256) {
        pending.verify(Algorithm::Sha256, sha256_of(&metadata).as_slice().as_flattened())?;
    }
    pending.metadata = metadata;
    Ok((StatusCode::CREATED, Json(item(key.text, pending.commit().await?.hold)?)))
}

fn metadata(headers: &HeaderMap) -> Result<Metadata, Problem> {
    let Some(header) = headers.get(METADATA_HEADER) else { return Ok(Metadata::new()) };
    let parsed =
        BASE64_URL_SAFE_NO_PAD.decode(header).ok().and_then(|json| serde_json::from_slice(&json).ok());
    parsed.ok_or_else(|| {
        Problem::bad_request(
            "invalid_request",
            "Quern-Metadata is a JSON object of strings, in unpadded base64url",
        )
    })
}

pub async fn delete(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    _: Unnarrowed,
    headers: HeaderMap,
) -> Result<StatusCode, Problem> {
    let (bucket, (_, locator)) = (app.buckets.write(&caller, path.bucket()?)?, key_in(&path)?);
    let condition = transfer::write_condition(&bucket, Some(&locator), &Method::DELETE, &headers).await?;
    bucket.release(locator, condition).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Any read would fetch the object too, so it takes no more than the right to read.
pub async fn pull(State(app): State<App>, caller: Caller, path: Path) -> Result<Json<HoldItem>, Problem> {
    let (bucket, (key, locator)) = (app.buckets.read(&caller, path.bucket()?)?, key_in(&path)?);
    answer(key, bucket.pull(locator).await?)
}

pub async fn purge(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    _: Unnarrowed,
) -> Result<StatusCode, Problem> {
    let bucket = app.buckets.write(&caller, path.bucket()?)?;
    if bucket.protocol() == Some(Protocol::Git) && path.get("kind") == Some("name") {
        app.mirrors.purge(&bucket, Some(&path.get("key").unwrap_or_default().parse()?)).await?;
    }
    bucket.purge(&key_in(&path)?.0.hold_key()).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct PinQuery {
    /// What the keys begin with. An id is given whole. Nothing stands for all keys of the kind.
    #[serde(default)]
    prefix: String,
}

/// A `PUT` or a `DELETE`. A pin takes room from every other reader, so it takes the right to write.
pub async fn set_pin(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    method: Method,
    Query(PinQuery { prefix }): Query<PinQuery>,
) -> Result<StatusCode, Problem> {
    let bucket = app.buckets.write(&caller, path.bucket()?)?;
    let prefix = match kind_in(&path)? {
        HoldKind::Id if !prefix.is_empty() => HoldKey::id(prefix.parse()?),
        _ if prefix.len() > MAX_NAME_BYTES => return Err(invalid_query("prefix: it is longer than any key")),
        HoldKind::Lfs => HoldKey::new(stored_kind(HoldKind::Lfs), prefix.to_ascii_lowercase()),
        kind => HoldKey::new(stored_kind(kind), prefix),
    };
    let is_pinned = method == Method::PUT;
    if bucket.set_pinned(prefix, is_pinned).await? || is_pinned {
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(Problem::new(
        StatusCode::NOT_FOUND,
        "pin_not_found",
        "no pin has exactly this prefix: `quern ls --pins` lists them",
    ))
}

pub async fn purge_bucket(
    State(app): State<App>,
    Extension(remarks): Extension<Remarks>,
    caller: Caller,
    path: Path,
    _: Unnarrowed,
) -> Result<StatusCode, Problem> {
    remarks.note_act("drop all copies in a bucket");
    let bucket = app.buckets.write(&caller, path.bucket()?)?;
    app.mirrors.purge(&bucket, None).await?;
    bucket.purge_all().await?;
    Ok(StatusCode::NO_CONTENT)
}
