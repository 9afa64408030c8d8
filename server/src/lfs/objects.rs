//! The basic transfer: one object, up or down.

use std::time::Duration;

use axum::{
    body::{Body, Bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use futures_util::stream;
use http::{HeaderMap, Method, StatusCode};
use quern_service::{Algorithm, Caller, Error, Locator};
use quern_store::Precondition;
use serde::{Deserialize, Serialize};

use super::{
    oid::Oid,
    reply::{invalid, reply},
    repository::Repository,
};
use crate::web::{
    App,
    extract::{Path, Query, json},
    problem::Problem,
    transfer,
};

/// git-lfs leaves after 30 silent seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// An object as a client names it. It is checked later, so that one bad entry does not fail its batch.
#[derive(Serialize, Deserialize)]
pub struct Pointer {
    oid: String,
    pub size: i64,
}

impl Pointer {
    pub fn parse(&self) -> Result<(Oid, u64), Problem> {
        Ok((self.oid.parse()?, self.size.try_into().map_err(|_| invalid("a size cannot be negative"))?))
    }
}

pub fn check_size(oid: Oid, size: u64, held: Option<u64>) -> Result<(), Problem> {
    match held {
        Some(held) if held == size => Ok(()),
        Some(held) => Err(invalid(format!("the object {oid} has {held} bytes, not {size}"))),
        None => {
            let detail =
                "the object is not here, or is damaged: `git lfs push --all` from a clone that has it";
            Err(Problem::new(StatusCode::NOT_FOUND, "object_not_found", detail))
        }
    }
}

fn oid_in(path: &Path) -> Result<Oid, Problem> {
    path.get("oid").unwrap_or_default().parse()
}

#[derive(Deserialize)]
pub struct GetQuery {
    size: Option<u64>,
}

pub async fn get(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<GetQuery>,
    Query(repository): Query<Repository>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let (bucket, key) = (repository.read(&app, &caller, &path)?, oid_in(&path)?.hold_key());
    if let Some(size) = query.size {
        bucket.expect_size(&key, size);
    }
    transfer::send(bucket, Locator::Key(key), &method, &headers).await
}

#[derive(Deserialize)]
pub struct PutQuery {
    /// The link is from a batch, whose client takes the upload for done only once it has verified it.
    #[serde(default)]
    verifies: bool,
}

pub async fn put(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<PutQuery>,
    request: Request,
) -> Result<Response, Problem> {
    let (bucket, oid) = (app.buckets.append(&caller, path.bucket()?)?, oid_in(&path)?);
    let (put, body) = transfer::begin(bucket, Some(Locator::Key(oid.hold_key())), request).await?;
    let pending = put.receive(&[Algorithm::Sha256], body).await?;
    pending.verify(Algorithm::Sha256, &oid.0).map_err(|cause: Error| invalid(cause))?;
    let mut committing = Box::pin(pending.commit());
    if !query.verifies {
        committing.await?;
    } else if let Ok(outcome) = tokio::time::timeout(LONGEST_SILENCE, &mut committing).await {
        outcome?;
    } else {
        // A blank now and then keeps the client waiting. A failure cuts the answer short, and fails its `verify`.
        let blanks = stream::try_unfold(committing, |mut committing| async {
            match tokio::time::timeout(LONGEST_SILENCE, &mut committing).await {
                Ok(outcome) => outcome.map(|_| None),
                Err(_) => Ok(Some((Bytes::from_static(b" "), committing))),
            }
        });
        return Ok(([("x-accel-buffering", "no")], Body::from_stream(blanks)).into_response());
    }
    Ok(StatusCode::OK.into_response())
}

/// Not part of LFS, which has no way to give space back.
pub async fn delete(State(app): State<App>, caller: Caller, path: Path) -> Result<StatusCode, Problem> {
    let bucket = app.buckets.write(&caller, path.bucket()?)?;
    bucket.release(Locator::Key(oid_in(&path)?.hold_key()), Precondition::Any).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn verify(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    body: Body,
) -> Result<Response, Problem> {
    let bucket = app.buckets.append(&caller, path.bucket()?)?;
    let pointer: Pointer = json(body).await?;
    let (oid, size) = pointer.parse()?;
    check_size(oid, size, bucket.uploaded_size(oid.hold_key(), size).await?)?;
    Ok(reply(StatusCode::OK, pointer))
}
