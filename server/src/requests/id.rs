//! The id that joins a request's lines in the logs to its answer.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use http::{HeaderMap, HeaderName};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_REQUEST_ID_BYTES: usize = 128;

/// A proxy's id is kept, so that both logs can be searched for it.
pub fn request_id(headers: &HeaderMap) -> String {
    let given = headers.get(REQUEST_ID).and_then(|id| id.to_str().ok());
    given.filter(|id| (1..=MAX_REQUEST_ID_BYTES).contains(&id.len())).map_or_else(new_id, str::to_owned)
}

/// Counts from a random start, so that no two requests of a run share an id, and hardly any of two runs.
pub fn new_id() -> String {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| getrandom::u64().unwrap_or_default().into());
    format!("{:016x}", NEXT.fetch_add(1, Relaxed))
}
