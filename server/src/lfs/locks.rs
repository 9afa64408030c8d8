//! File locks, which span a bucket and belong to a token's name. An edge's are its origin's.
//!
//! A lock is one note, keyed by a hash of its path, so one atomic write takes it. Its id is that key and
//! a random tail: the id leads to the note, and an old id cannot release a later lock on the same path.

use axum::{Extension, body::Body, extract::State, response::Response};
use http::StatusCode;
use jiff::Timestamp;
use quern_proto::limits::MAX_PAGE_ITEMS;
use quern_service::{Caller, Error, notes};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    origin_locks,
    reply::{invalid, reply},
    repository::Repository,
};
use crate::{
    requests::Remarks,
    web::{
        App,
        extract::{Path, Query, json},
        problem::Problem,
    },
};

const TOPIC: &str = "lfs-locks";
const KEY_DIGITS: usize = 24;
const MAX_PATH_BYTES: usize = 4096;

/// As LFS sends it, and as it is stored.
#[derive(Serialize, Deserialize)]
struct Lock {
    id: String,
    path: String,
    locked_at: String,
    owner: Owner,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Owner {
    name: String,
}

impl Owner {
    fn of(caller: &Caller) -> Self {
        Self { name: caller.name().unwrap_or("anonymous").into() }
    }
}

fn key_of_path(path: &str) -> String {
    blake3::hash(path.as_bytes()).to_hex()[..KEY_DIGITS].into()
}

fn key_of_id(id: &str) -> String {
    id.chars().take(KEY_DIGITS).collect()
}

fn decode(note: &[u8]) -> Result<Lock, Problem> {
    serde_json::from_slice(note).map_err(Problem::internal)
}

fn lost_race(error: &Error) -> bool {
    matches!(error, Error::Store(quern_store::Error::Precondition))
}

#[derive(Deserialize)]
struct CreateRequest {
    path: String,
}

pub async fn create(
    State(app): State<App>,
    caller: Caller,
    route: Path,
    body: Body,
) -> Result<Response, Problem> {
    let bucket = app.buckets.append(&caller, route.bucket()?)?;
    if bucket.has_origin() {
        return origin_locks::create(&bucket, &caller, json(body).await?).await;
    }
    let CreateRequest { path } = json(body).await?;
    if !(1..=MAX_PATH_BYTES).contains(&path.len()) {
        return Err(invalid(format!("a locked path is 1 to {MAX_PATH_BYTES} bytes")));
    }
    let key = key_of_path(&path);
    let lock = Lock {
        id: format!("{key}{:08x}", getrandom::u32().map_err(Problem::internal)?),
        path,
        locked_at: format!("{:.0}", Timestamp::now()),
        owner: Owner::of(&caller),
    };
    let note = serde_json::to_vec(&lock).map_err(Problem::internal)?;
    loop {
        if let Some(rival) = notes::get(&bucket, TOPIC, key.clone().into()).await? {
            let rival = decode(&rival)?;
            let message = format!("{} has already locked {}", rival.owner.name, rival.path);
            return Ok(reply(StatusCode::CONFLICT, json!({ "lock": rival, "message": message })));
        }
        match notes::swap(&bucket, TOPIC, key.clone().into(), None, Some(note.clone())).await {
            Ok(()) => return Ok(reply(StatusCode::CREATED, json!({ "lock": lock }))),
            Err(error) if lost_race(&error) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

#[derive(Deserialize)]
struct UnlockRequest {
    #[serde(default)]
    force: bool,
}

pub async fn unlock(
    State(app): State<App>,
    Extension(remarks): Extension<Remarks>,
    caller: Caller,
    route: Path,
    body: Body,
) -> Result<Response, Problem> {
    let (bucket, id) = (app.buckets.append(&caller, route.bucket()?)?, route.get("lock").unwrap_or_default());
    if bucket.has_origin() {
        return origin_locks::unlock(&bucket, &caller, &remarks, id, json(body).await?).await;
    }
    let UnlockRequest { force } = json(body).await?;
    let gone = || Problem::new(StatusCode::NOT_FOUND, "lock_not_found", "there is no such lock");
    let note = notes::get(&bucket, TOPIC, key_of_id(id).into()).await?.ok_or_else(gone)?;
    let lock = Some(decode(&note)?).filter(|lock| lock.id == id).ok_or_else(gone)?;
    if lock.owner != Owner::of(&caller) {
        remarks.note_act("break another's lock");
        caller.write(bucket.name())?;
    }
    if lock.owner != Owner::of(&caller) && !force {
        let detail = format!("the lock belongs to {}: ask them, or unlock with --force", lock.owner.name);
        return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
    }
    match notes::swap(&bucket, TOPIC, key_of_id(id).into(), Some(note), None).await {
        Ok(()) => Ok(reply(StatusCode::OK, json!({ "lock": lock }))),
        Err(error) if lost_race(&error) => Err(gone()),
        Err(error) => Err(error.into()),
    }
}

/// An empty value is the same as none.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    path: String,
    id: String,
    cursor: String,
    limit: usize,
}

impl Filter {
    /// The arguments of a listing of notes: prefix, first key, and one more than a page.
    fn scan(&self) -> (Vec<u8>, Vec<u8>, usize) {
        let prefix = if self.path.is_empty() { key_of_id(&self.id) } else { key_of_path(&self.path) };
        (prefix.into(), self.cursor.clone().into(), self.page_size() + 1)
    }

    fn page_size(&self) -> usize {
        if self.limit == 0 { MAX_PAGE_ITEMS } else { self.limit.min(MAX_PAGE_ITEMS) }
    }

    /// The locks, and the cursor of the next page.
    fn page(&self, notes: &[(Vec<u8>, Vec<u8>)]) -> Result<(Vec<Lock>, String), Problem> {
        let mut locks: Vec<_> = notes.iter().map(|(_, note)| decode(note)).collect::<Result<_, _>>()?;
        let next = locks.pop_if(|_| notes.len() > self.page_size());
        locks.retain(|lock| self.id.is_empty() || lock.id == self.id);
        Ok((locks, next.map(|lock| key_of_id(&lock.id)).unwrap_or_default()))
    }
}

pub async fn list(
    State(app): State<App>,
    caller: Caller,
    route: Path,
    Query(filter): Query<Filter>,
    Query(repository): Query<Repository>,
    Query(mut pairs): Query<Vec<(String, String)>>,
) -> Result<Response, Problem> {
    let (bucket, (prefix, from, limit)) = (repository.read(&app, &caller, &route)?, filter.scan());
    if bucket.has_origin() {
        pairs.retain(|(key, _)| key != "repository");
        return origin_locks::list(&bucket, pairs).await;
    }
    let (locks, next) = filter.page(&notes::list(&bucket, TOPIC, prefix, from, limit).await?)?;
    Ok(reply(StatusCode::OK, json!({ "locks": locks, "next_cursor": next })))
}

/// What git-lfs asks before each push.
pub async fn verify(
    State(app): State<App>,
    caller: Caller,
    route: Path,
    body: Body,
) -> Result<Response, Problem> {
    let bucket = app.buckets.append(&caller, route.bucket()?)?;
    if bucket.has_origin() {
        return origin_locks::verify(&bucket, &caller, json(body).await?).await;
    }
    let filter: Filter = json(body).await?;
    let (prefix, from, limit) = filter.scan();
    let (locks, next) = filter.page(&notes::list(&bucket, TOPIC, prefix, from, limit).await?)?;
    let me = Owner::of(&caller);
    let (ours, theirs): (Vec<_>, Vec<_>) = locks.into_iter().partition(|lock| lock.owner == me);
    Ok(reply(StatusCode::OK, json!({ "ours": ours, "theirs": theirs, "next_cursor": next })))
}
