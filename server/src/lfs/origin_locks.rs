//! An edge's locks, which its origin keeps: one that only this node knew of would stop nobody at another.
//!
//! To the origin, all of them belong to the node's one credential. So the node notes which token took each, and
//! tells its clients apart by that. A lock with no note is somebody else's.

use axum::response::Response;
use http::StatusCode;
use quern_service::{Caller, LockAnswer, LockRequest, OpenBucket, Readable, Writable, notes};
use serde_json::{Value, json};

use super::reply::reply;
use crate::{requests::Remarks, web::problem::Problem};

/// The topic of the notes that say which token took each of the origin's locks.
const LOCK_OWNERS: &str = "lfs-lock-owners";

fn name_of(caller: &Caller) -> &str {
    caller.name().unwrap_or("anonymous")
}

async fn owner_of<Right>(bucket: &OpenBucket<Right>, id: &str) -> Result<Option<String>, Problem> {
    Ok(notes::get(bucket, LOCK_OWNERS, id.into()).await?.map(|name| String::from_utf8_lossy(&name).into()))
}

/// The origin has acted by now, so a failure here is only logged.
async fn set_owner(bucket: &Writable, id: &str, owner: Option<&str>) {
    let noting = async {
        let earlier = notes::get(bucket, LOCK_OWNERS, id.into()).await?;
        notes::swap(bucket, LOCK_OWNERS, id.into(), earlier, owner.map(Vec::from)).await
    };
    if let Err(cause) = noting.await {
        tracing::warn!("cannot note who has the lock {id:?}: {cause}");
    }
}

/// Gives a lock that was taken here its token's name, and returns that.
async fn name_owner<Right>(bucket: &OpenBucket<Right>, lock: &mut Value) -> Result<Option<String>, Problem> {
    let Some(id) = lock["id"].as_str() else { return Ok(None) };
    Ok(owner_of(bucket, id).await?.inspect(|name| lock["owner"] = json!({ "name": name })))
}

async fn pass_on<Right>(bucket: &OpenBucket<Right>, mut answer: LockAnswer) -> Result<Response, Problem> {
    for (field, value) in &mut answer.body {
        let locks = match (field.as_str(), value) {
            ("locks", Value::Array(locks)) => &mut locks[..],
            ("lock", lock) => std::slice::from_mut(lock),
            _ => continue,
        };
        for lock in locks {
            name_owner(bucket, lock).await?;
        }
    }
    Ok(reply(answer.status, answer.body))
}

pub async fn list(bucket: &Readable, pairs: Vec<(String, String)>) -> Result<Response, Problem> {
    pass_on(bucket, bucket.list_locks_at_origin(pairs).await?).await
}

pub async fn create(bucket: &Writable, caller: &Caller, body: Value) -> Result<Response, Problem> {
    let answer = bucket.ask_origin_about_locks(LockRequest::Create(body)).await?;
    if let Some(id) =
        answer.body.get("lock").and_then(|lock| lock["id"].as_str()).filter(|_| answer.status.is_success())
    {
        set_owner(bucket, id, Some(name_of(caller))).await;
    }
    pass_on(bucket, answer).await
}

pub async fn unlock(
    bucket: &Writable,
    caller: &Caller,
    remarks: &Remarks,
    id: &str,
    body: Value,
) -> Result<Response, Problem> {
    let owner = owner_of(bucket, id).await?;
    if owner.as_deref() != Some(name_of(caller)) {
        remarks.note_act("break another's lock");
        caller.write(bucket.name())?;
        if body["force"] != true {
            let owner = owner.as_deref().unwrap_or("someone who did not take it through this edge");
            let detail = format!("the lock belongs to {owner}: ask them, or unlock with --force");
            return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
        }
    }
    let answer = bucket.ask_origin_about_locks(LockRequest::Unlock { id: id.into(), body }).await?;
    let is_gone = answer.status.is_success() || answer.status == StatusCode::NOT_FOUND;
    let response = pass_on(bucket, answer).await;
    if is_gone && owner.is_some() {
        set_owner(bucket, id, None).await;
    }
    response
}

pub async fn verify(bucket: &Writable, caller: &Caller, body: Value) -> Result<Response, Problem> {
    let LockAnswer { status, mut body } = bucket.ask_origin_about_locks(LockRequest::Verify(body)).await?;
    if status.is_success() {
        let mut take =
            |field| if let Some(Value::Array(locks)) = body.remove(field) { locks } else { Vec::new() };
        let (of_this_node, mut ours, mut theirs) = (take("ours"), Vec::new(), take("theirs"));
        for mut lock in of_this_node {
            let is_callers = name_owner(bucket, &mut lock).await?.as_deref() == Some(name_of(caller));
            if is_callers { &mut ours } else { &mut theirs }.push(lock);
        }
        body.extend([("ours".into(), ours.into()), ("theirs".into(), theirs.into())]);
    }
    Ok(reply(status, body))
}
