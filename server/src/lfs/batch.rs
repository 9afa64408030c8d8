//! The batch API: for each object, a link to transfer it by, or the reason why there is none.

use std::collections::BTreeMap;

use axum::{body::Body, extract::State, response::Response};
use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use quern_service::{Caller, Offer, UNKNOWN_SIZE};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    objects::{Pointer, check_size},
    oid::Oid,
    reply::{invalid, reply},
    repository::Repository,
};
use crate::web::{
    App,
    base_url::base_url,
    extract::{Path, Query, json_within},
    problem::Problem,
};

/// git-lfs sends 100 at a time, and halves a batch that gets a 413.
const MAX_OBJECTS: usize = 1000;
const MAX_BODY_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct Batch {
    operation: Operation,
    objects: Vec<Pointer>,
    transfers: Option<Vec<String>>,
    hash_algo: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Download,
    Upload,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    pointer: Pointer,
    /// The links carry their own credentials, so the client need not look for any.
    authenticated: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    actions: Actions<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ObjectError>,
}

type Actions<'a> = BTreeMap<&'static str, Link<'a>>;

#[derive(Serialize)]
struct Link<'a> {
    href: String,
    header: &'a BTreeMap<&'static str, &'a str>,
}

#[derive(Serialize)]
struct ObjectError {
    code: u16,
    message: String,
}

impl Batch {
    fn check(&self) -> Result<(), Problem> {
        let lacks_basic = |names: &Vec<String>| !names.is_empty() && !names.iter().any(|it| it == "basic");
        if self.objects.len() > MAX_OBJECTS {
            let detail = format!("a batch has at most {MAX_OBJECTS} objects: lower lfs.transfer.batchSize");
            Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail))
        } else if self.hash_algo.as_deref().is_some_and(|name| !["", "sha256"].contains(&name)) {
            Err(Problem::new(StatusCode::CONFLICT, "invalid_request", "objects here are named by sha256"))
        } else if self.transfers.as_ref().is_some_and(lacks_basic) {
            Err(invalid("only the basic transfer is served"))
        } else {
            Ok(())
        }
    }
}

pub async fn answer(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(repository): Query<Repository>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let bucket = path.bucket()?;
    // The body says which right is needed, and is not read for someone who has neither.
    caller.read_or_write(&bucket)?;
    let batch: Batch = json_within(body, MAX_BODY_BYTES).await?;
    batch.check()?;

    let objects_url = format!("{}/lfs/{bucket}/objects", base_url(&headers, app.is_tls)?);
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let header = BTreeMap::from_iter(credentials.map(|value| ("Authorization", value)));
    let link = |tail: &dyn std::fmt::Display| Link { href: format!("{objects_url}/{tail}"), header: &header };

    let parsed = Vec::from_iter(batch.objects.iter().map(Pointer::parse));
    let valid: Vec<(Oid, u64)> = parsed.iter().flatten().copied().collect();
    let outcomes: Vec<Result<(u64, Actions), Problem>> = match batch.operation {
        Operation::Download => {
            let keys = valid.iter().map(|(oid, _)| oid.hold_key()).collect();
            let bucket = repository.read(&app, &caller, &path)?;
            valid.iter().for_each(|&(oid, size)| bucket.expect_size(&oid.hold_key(), size));
            let has_origin = bucket.has_origin();
            let held = bucket.sizes(keys).await?;
            let outcome = |(&(oid, size), held): (_, quern_service::Result<Option<u64>>)| {
                // An edge asks with 0 when it knows no size, and is told.
                let held = held?.map(|held| if held == UNKNOWN_SIZE { size } else { held });
                let size = held.filter(|_| size == 0).unwrap_or(size);
                check_size(oid, size, held)?;
                // The download may reach another node, whose origin may want the size too.
                let query =
                    if has_origin { format!("?size={size}{}", repository.in_links()) } else { String::new() };
                Ok((size, Actions::from([("download", link(&format_args!("{oid}{query}")))])))
            };
            valid.iter().zip(held).map(outcome).collect()
        }
        Operation::Upload => {
            let offered = valid.iter().map(|&(oid, size)| (oid.hold_key(), size)).collect();
            let bucket = app.buckets.append(&caller, bucket)?;
            let offers = bucket.offer(offered).await?;
            let query = if bucket.has_origin() { "?verifies=true" } else { "" };
            let outcome = |(&(oid, size), offer)| match offer {
                Offer::Wanted => Ok((
                    size,
                    Actions::from([
                        ("upload", link(&format_args!("{oid}{query}"))),
                        ("verify", link(&"verify")),
                    ]),
                )),
                Offer::Held(held) => check_size(oid, size, Some(held)).map(|()| (size, Actions::new())),
                Offer::Refused(cause) => Err(cause.into()),
            };
            valid.iter().zip(offers).map(outcome).collect()
        }
    };

    // git-lfs retries a batch that fails, but never one of its objects.
    if let Some(shortage) = outcomes.iter().filter_map(|it| it.as_ref().err()).find(|it| it.is_shortage()) {
        return Err(shortage.clone());
    }
    let mut outcomes = outcomes.into_iter();
    let answers = batch.objects.into_iter().zip(parsed).filter_map(|(mut pointer, parsed)| {
        let (actions, error) = match parsed.map_or_else(|cause| Some(Err(cause)), |_| outcomes.next())? {
            Ok((size, actions)) => {
                pointer.size = size.cast_signed();
                (actions, None)
            }
            Err(problem) => {
                let (status, _, message) = problem.into_parts();
                (Actions::new(), Some(ObjectError { code: status.as_u16(), message }))
            }
        };
        Some(Answer { pointer, authenticated: true, actions, error })
    });
    let answers = Vec::from_iter(answers);
    Ok(reply(StatusCode::OK, json!({ "transfer": "basic", "hash_algo": "sha256", "objects": answers })))
}
