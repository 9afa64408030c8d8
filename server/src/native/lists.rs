//! Pages of buckets, objects, names and chunks. A cursor is the position at which its page begins.

use std::num::NonZeroUsize;

use axum::{Json, extract::State};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::HeaderMap;
use jiff::Timestamp;
use quern_proto::{
    ObjectId,
    limits::MAX_PAGE_ITEMS,
    wire::{BASES_HEADER, BucketItem, HoldItem, ListedChunk, NameItem, ObjectItem, Page, PinItem},
};
use quern_service::{Caller, Listed, known, shared_kind, stored_kind};
use quern_store::{Hold, HoldKey, HoldKind};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::web::{
    App,
    extract::{Path, Query, invalid_query},
    folders::{Folders, after, stale_header},
    problem::Problem,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// Only items that begin with this.
    #[serde(default)]
    prefix: String,
    /// The most items on the page. The default and the most is 1000.
    #[param(value_type = Option<u64>, format = "uint64", minimum = 1)]
    limit: Option<NonZeroUsize>,
    /// The `next` of the page before.
    #[serde(default)]
    cursor: String,
}

impl ListQuery {
    fn page_size(&self) -> usize {
        self.limit.map_or(MAX_PAGE_ITEMS, |limit| limit.get().min(MAX_PAGE_ITEMS))
    }

    /// One more than the page holds. The extra item starts the next page.
    fn items_to_fetch(&self) -> usize {
        self.page_size() + 1
    }

    /// Empty on the first page.
    fn first_key(&self) -> Result<Vec<u8>, Problem> {
        parse_cursor(&self.cursor)
    }

    /// All zeros on the first page.
    fn first_fixed_key<const BYTES: usize>(&self) -> Result<[u8; BYTES], Problem> {
        let key = self.first_key()?;
        if key.is_empty() { Ok([0; BYTES]) } else { key.try_into().map_err(|_| invalid_cursor()) }
    }

    fn of_holds(&self, kind: HoldKind) -> Result<quern_service::ListQuery, Problem> {
        Ok(quern_service::ListQuery::new(kind, &self.prefix, self.first_key()?, self.page_size()))
    }

    fn page<T>(&self, mut items: Vec<T>, key: impl FnOnce(T) -> Vec<u8>) -> Page<T> {
        let extra = if items.len() == self.items_to_fetch() { items.pop() } else { None };
        Page { items, next: extra.map(|item| BASE64_URL_SAFE_NO_PAD.encode(key(item))) }
    }
}

/// With the header that marks a stale list.
type Answer<T> = Result<(HeaderMap, Json<Page<T>>), Problem>;

/// `past` gives the position after an item.
fn answer<T>(Listed { items, has_more, is_stale }: Listed<T>, past: impl FnOnce(&T) -> Vec<u8>) -> Answer<T> {
    let next = items.last().filter(|_| has_more).map(|last| BASE64_URL_SAFE_NO_PAD.encode(past(last)));
    Ok((stale_header(is_stale), Json(Page { items, next })))
}

pub fn parse_cursor(text: &str) -> Result<Vec<u8>, Problem> {
    BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|_| invalid_cursor())
}

fn invalid_cursor() -> Problem {
    invalid_query("cursor: pass the `next` of the page before, unchanged")
}

pub async fn buckets(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Json<Page<BucketItem>>, Problem> {
    caller.known()?;
    let first = query.first_key()?;
    let buckets = app.buckets.list(&caller).map(super::buckets::item).filter(|bucket| {
        bucket.name.as_str().starts_with(&query.prefix) && bucket.name.as_str().as_bytes() >= first.as_slice()
    });
    Ok(Json(query.page(buckets.take(query.items_to_fetch()).collect(), |bucket| bucket.name.as_str().into())))
}

pub async fn objects(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<ListQuery>,
) -> Answer<ObjectItem> {
    let bucket = app.buckets.read(&caller, path.bucket()?)?;
    let id = |padded: String| {
        padded
            .parse::<ObjectId>()
            .map_err(|_| invalid_query("prefix: an id begins with at most 64 hex digits"))
    };
    let (lowest, highest) = (id(format!("{:0<64}", query.prefix))?, id(format!("{:f<64}", query.prefix))?);
    let first = lowest.max(ObjectId::from_bytes(query.first_fixed_key()?));
    let objects = bucket.list_objects(first..=highest, query.page_size()).await?;
    answer(objects, |object| {
        let mut next = *object.id.as_bytes();
        for byte in next.iter_mut().rev() {
            *byte = byte.wrapping_add(1);
            if *byte != 0 {
                break;
            }
        }
        next.into()
    })
}

pub async fn names(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<ListQuery>,
) -> Answer<NameItem> {
    let bucket = app.buckets.read(&caller, path.bucket()?)?;
    let Listed { items, has_more, is_stale } = bucket.list_holds(query.of_holds(HoldKind::Name)?).await?;
    let items = items.into_iter().map(name_item).collect::<anyhow::Result<_>>().map_err(Problem::internal)?;
    answer(Listed { items, has_more, is_stale }, |item| after(item.name.as_str()))
}

fn name_item((key, hold): (HoldKey, Hold)) -> anyhow::Result<NameItem> {
    Ok(NameItem {
        name: String::from_utf8(key.key)?.try_into()?,
        id: known(hold.object),
        size: hold.size,
        modified: format!("{:.3}", Timestamp::try_from(hold.modified)?),
    })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct HoldsQuery {
    /// Only keys that begin with this.
    #[serde(default)]
    prefix: String,
    /// Keys that have this after the prefix are one item of size 0, whose key ends with it.
    #[serde(default)]
    delimiter: String,
    /// The most items on the page. The default and the most is 1000.
    #[param(value_type = Option<u64>, format = "uint64", minimum = 1)]
    limit: Option<NonZeroUsize>,
    /// The `next` of the page before.
    #[serde(default)]
    cursor: String,
}

pub async fn holds(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(HoldsQuery { prefix, delimiter, limit, cursor }): Query<HoldsQuery>,
) -> Answer<HoldItem> {
    let (bucket, kind) =
        (app.buckets.read(&caller, path.bucket()?)?, stored_kind(super::holds::kind_in(&path)?));
    if kind == HoldKind::Id {
        return Err(Problem::bad_request("invalid_path", "ids are listed at /v1/buckets/BUCKET/objects"));
    }
    let query = ListQuery { prefix, limit, cursor };
    let folders = Folders { prefix: &query.prefix, delimiter: &delimiter, limit: query.page_size() };
    let page = folders.page_of_holds(&bucket, kind, query.first_key()?).await?;
    let folder = |key| Ok(HoldItem { key, id: None, size: 0, modified: None, metadata: Default::default() });
    let rows = page.rows.into_iter().map(|row| super::holds::item(row.key, row.item));
    let mut items = rows.chain(page.folders.into_iter().map(folder)).collect::<Result<Vec<_>, _>>()?;
    items.sort_by(|one, other| one.key.cmp(&other.key));
    let listed = Listed { items, has_more: page.is_truncated, is_stale: page.is_stale };
    answer(listed, |item| folders.resume(&item.key, after(&item.key)))
}

/// An edge's own copies. Those by id have the id as their key.
pub async fn copies(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<ListQuery>,
) -> Answer<HoldItem> {
    let (bucket, kind) =
        (app.buckets.read(&caller, path.bucket()?)?, stored_kind(super::holds::kind_in(&path)?));
    if kind == HoldKind::Id && !query.prefix.is_empty() {
        return Err(invalid_query("prefix: copies by id take only limit and cursor"));
    }
    let listed = bucket.list_copies(query.of_holds(kind)?).await?;
    let next = listed.items.last().map(|(key, _)| [&key.key[..], &[0]].concat()).unwrap_or_default();
    let items = listed.items.into_iter().map(|(key, hold)| super::holds::item(text_of(&key), hold));
    let items = items.collect::<Result<_, _>>()?;
    answer(Listed { items, has_more: listed.has_more, is_stale: false }, |_| next)
}

pub async fn pins(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<ListQuery>,
) -> Result<Json<Page<PinItem>>, Problem> {
    let (pins, first) = (app.buckets.read(&caller, path.bucket()?)?.pins().await?, query.first_key()?);
    let items = pins.iter().filter_map(|pin| Some(PinItem::new(shared_kind(pin.kind)?, text_of(pin))));
    let position = |item: &PinItem| format!("{}/{}", item.kind, item.prefix).into_bytes();
    let mut items = Vec::from_iter(
        items.filter(|item| item.prefix.starts_with(&query.prefix) && position(item) >= first),
    );
    items.sort_by_cached_key(position);
    items.truncate(query.items_to_fetch());
    Ok(Json(query.page(items, |item| position(&item))))
}

fn text_of(key: &HoldKey) -> String {
    if key.kind == HoldKind::Id { hex::encode(&key.key) } else { String::from_utf8_lossy(&key.key).into() }
}

/// An object's chunks, in order.
#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct ManifestPage {
    chunks: Vec<ListedChunk>,
    /// The cursor of the next page, unless this is the last.
    next: Option<String>,
}

pub async fn manifest(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<ListQuery>,
    headers: http::HeaderMap,
) -> Result<Json<ManifestPage>, Problem> {
    let (bucket, id) =
        (app.buckets.read(&caller, path.bucket()?)?, path.get("id").unwrap_or_default().parse()?);
    if !query.prefix.is_empty() {
        return Err(invalid_query("prefix: a manifest takes only limit and cursor"));
    }
    let offset = u64::from_be_bytes(query.first_fixed_key()?);
    let chunks = bucket
        .manifest(
            id,
            offset,
            query.items_to_fetch(),
            headers.contains_key(BASES_HEADER) && caller.may_read_all(),
        )
        .await?;
    let Page { items, next } = query.page(chunks, |listed| listed.chunk.offset.to_be_bytes().into());
    Ok(Json(ManifestPage { chunks: items, next }))
}
