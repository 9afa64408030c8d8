//! The headers and the query of a request, read as S3 reads them.

use std::{collections::BTreeMap, time::SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue};
use httpdate::HttpDate;
use quern_store::Hold;
use s3s::dto::Timestamp;

pub type Query = BTreeMap<String, String>;

/// An empty header is the same as none.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let text = str::from_utf8(headers.get(name)?.as_bytes()).unwrap_or("\u{fffd}");
    Some(text).filter(|text| !text.is_empty())
}

/// From bytes, since `HeaderValue` takes only ASCII as text.
pub fn to_header(name: &str, text: &str) -> Option<(HeaderName, HeaderValue)> {
    HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(text.as_bytes()).ok())
}

/// One field of a version 4 `Authorization` header.
pub fn authorization_field<'a>(authorization: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = authorization.strip_prefix("AWS4-HMAC-SHA256")?.split(',');
    fields.find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='))
}

/// In whole seconds, so that a document says what `Last-Modified` does.
pub fn modified(hold: &Hold) -> Option<Timestamp> {
    Some(SystemTime::from(HttpDate::from(hold.modified)).into())
}
