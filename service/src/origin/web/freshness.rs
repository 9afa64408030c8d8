//! For how long an answer is fresh (RFC 9111, section 4.2), put in the terms that an edge reads.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use headers::{Age, Date, Expires, HeaderMapExt};
use http::{HeaderMap, header::VARY};
use quern_store::Metadata;

use crate::origin::backend::BORN;

const CACHE_CONTROL: &str = "cache-control";

/// Makes `Cache-Control` say all that the headers do. `delay` is how long they took to come.
pub fn settle(metadata: &mut Metadata, headers: &HeaderMap, delay: Duration, is_index: bool) {
    let now = SystemTime::now();
    let date = headers.typed_get::<Date>().map_or(now, Into::into);
    let stated = metadata.remove(CACHE_CONTROL).unwrap_or_default().to_ascii_lowercase();
    let mut directives =
        Vec::from_iter(stated.split(',').map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()));
    let is_lifetime =
        |directive: &String| directive.starts_with("max-age") || directive.starts_with("s-maxage");
    if headers.get_all(VARY).iter().any(|line| line.as_bytes().contains(&b'*')) {
        directives.push("no-store".into());
    }
    let has_expiry = metadata.remove("expires").is_some();
    if is_index {
        directives.retain(|directive| !is_lifetime(directive) && directive != "immutable");
        directives.push("max-age=0".into());
    } else if has_expiry && !directives.iter().any(is_lifetime) {
        // A date that cannot be read has passed.
        let lifetime =
            headers.typed_get::<Expires>().and_then(|end| SystemTime::from(end).duration_since(date).ok());
        directives.push(format!("max-age={}", lifetime.unwrap_or_default().as_secs()));
    }
    // One that is never fresh needs no date, and so no write each time that it is confirmed.
    if directives.iter().any(|directive| is_lifetime(directive) && directive != "max-age=0") {
        let told = headers.typed_get::<Age>().map_or(Duration::ZERO, Into::into).saturating_add(delay);
        let age = told.max(now.duration_since(date).unwrap_or_default());
        let born = now.duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(age);
        metadata.insert(BORN.into(), born.as_secs().to_string());
    }
    if !directives.is_empty() {
        metadata.insert(CACHE_CONTROL.into(), directives.join(", "));
    }
}
