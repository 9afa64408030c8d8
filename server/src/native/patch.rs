//! Moving only what changed: uploads that refer to a base, and downloads of chosen ranges.

use axum::{body::Body, extract::State, response::IntoResponse};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http::header::CONTENT_TYPE;
use quern_proto::{ObjectId, limits::MAX_PAGE_ITEMS, wire::RangesRequest};
use quern_service::{Algorithm, Caller, Error, PendingPut, Put, Readable, Writable, patch};
use quern_store::Error::OutOfDescriptors;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::web::{
    App,
    extract::{Path, Query, invalid_query, json},
    problem::Problem,
};

/// An upload whose body is a patch.
pub struct Patched {
    base: Option<(Readable, ObjectId)>,
    size: Option<u64>,
}

impl Patched {
    /// `None` for a plain upload. A reference gives away the base's bytes, so it takes the right to read.
    pub fn parse(
        caller: &Caller,
        bucket: &Writable,
        base: Option<String>,
        size: Option<u64>,
    ) -> Result<Option<Self>, Problem> {
        let base = match base.as_deref() {
            None if size.is_some() => return Err(invalid_query("size: it goes only with base")),
            None => return Ok(None),
            Some("none") => None,
            Some(id) => Some((bucket.for_reading(caller)?, id.parse()?)),
        };
        Ok(Some(Self { base, size }))
    }

    /// Takes in the bytes that an upload's body stands for, whether it is a patch or not.
    pub async fn receive(
        patched: Option<Self>,
        put: Put,
        algorithms: &[Algorithm],
        body: impl Stream<Item = Result<Bytes, axum::Error>> + Send + Unpin + 'static,
    ) -> quern_service::Result<PendingPut> {
        let Some(Self { base, size }) = patched else { return put.receive(algorithms, body).await };
        let base_id = base.as_ref().map(|&(_, id)| id);
        // Any other failure to read the base counts against the patch, so that its sender tries without one.
        let mut is_shortage = false;
        let bytes = patch::expand(base, size, body).await?.inspect_err(|cause| {
            is_shortage = matches!(cause.downcast_ref(), Some(Error::Store(OutOfDescriptors)));
        });
        let pending = Put { declared_size: size, ..put }.receive(algorithms, bytes).await;
        let mut pending =
            pending.map_err(|error| if is_shortage { OutOfDescriptors.into() } else { error })?;
        pending.base = base_id;
        Ok(pending)
    }
}

#[derive(Deserialize, IntoParams)]
pub struct RangesQuery {
    /// The patch may have chunks as they are stored, which the client must check.
    #[serde(default)]
    stored: bool,
    /// It may have any body, if the caller may read every bucket. The manifest names the bases of each.
    #[serde(default)]
    deltas: bool,
}

pub async fn ranges(
    State(app): State<App>,
    caller: Caller,
    path: Path,
    Query(query): Query<RangesQuery>,
    body: Body,
) -> Result<impl IntoResponse, Problem> {
    let (bucket, id) =
        (app.buckets.read(&caller, path.bucket()?)?, path.get("id").unwrap_or_default().parse()?);
    let RangesRequest { ranges } = json(body).await?;
    if ranges.len() > MAX_PAGE_ITEMS {
        let detail = format!("a request takes at most {MAX_PAGE_ITEMS} ranges: send several");
        return Err(Problem::bad_request("invalid_request", detail));
    }
    let ranges = ranges.into_iter().map(|(offset, size)| offset..offset.saturating_add(size)).collect();
    let stored = match query {
        RangesQuery { stored: true, deltas: true, .. } if caller.may_read_all() => patch::Stored::Deltas,
        RangesQuery { stored: true, .. } => patch::Stored::WholeChunks,
        _ => patch::Stored::Nothing,
    };
    let literals = patch::ranges(&bucket, id, ranges, stored).await?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(literals)))
}
