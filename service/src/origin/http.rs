//! What the origins that speak plain HTTP share: a client, ranges, and bodies that show signs of life.

use std::{ops::Range, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use headers::{ContentLength, ContentRange, HeaderMapExt};
use http::{HeaderMap, HeaderValue, StatusCode, header::RANGE};
use quern_client::Observer;
use reqwest::{Certificate, Client, ClientBuilder, Response, redirect::Policy};

use super::{
    backend::{OriginBody, UNKNOWN_SIZE},
    pulse::Pulse,
    retry::retry_after,
};
use crate::{
    error::origin::{Error, Result},
    pipeline::transit::Transit,
};

const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
pub const MAX_DOCUMENT_BYTES: usize = 16 << 20;

/// It follows no redirect, so that each hop's headers are decided by its caller.
pub fn client(ca_pem: Option<Vec<u8>>) -> anyhow::Result<ClientBuilder> {
    let client = Client::builder()
        .redirect(Policy::none())
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .user_agent(concat!("quern/", env!("CARGO_PKG_VERSION")));
    let certificates = Certificate::from_pem_bundle(&ca_pem.unwrap_or_default())?;
    Ok(certificates.into_iter().fold(client, ClientBuilder::add_root_certificate))
}

/// A link's query may be a credential, so no message has it.
pub fn successful(response: Response) -> Result<Response> {
    let (status, url) = (response.status(), response.url());
    if status.is_success() {
        return Ok(response);
    }
    let cause = format!("{status} from {}{}", url.host_str().unwrap_or_default(), url.path());
    Err(Error::of_status(status.as_u16(), retry_after(response.headers()), cause))
}

/// An answer that is read whole, such as a list.
pub async fn document(response: Response) -> Result<Vec<u8>> {
    document_within(response, MAX_DOCUMENT_BYTES).await
}

pub async fn document_within(response: Response, max_bytes: usize) -> Result<Vec<u8>> {
    let (mut pieces, mut bytes) = (pieces(response), Vec::new());
    while let Some(piece) = pieces.try_next().await? {
        bytes.extend(piece);
        if bytes.len() > max_bytes {
            return Err(Error::Wrong("its answer is too long".into()));
        }
    }
    Ok(bytes)
}

fn pieces(response: Response) -> OriginBody {
    let pulse = Pulse::current();
    pulse.beat();
    response.bytes_stream().inspect_ok(move |piece| pulse.received(piece.len() as u64)).err_into().boxed()
}

/// What asks for `range` of an object of `size` bytes.
pub fn range_header(range: &Range<u64>, size: u64) -> HeaderMap {
    let last = if range.end == size { String::new() } else { (range.end - 1).to_string() };
    let value = HeaderValue::try_from(format!("bytes={}-{last}", range.start)).ok();
    HeaderMap::from_iter(value.filter(|_| *range != (0..size)).map(|value| (RANGE, value)))
}

/// The size of the whole object, if a successful answer tells it.
pub fn whole_size(response: &Response) -> Option<u64> {
    match response.status() {
        StatusCode::PARTIAL_CONTENT => response.headers().typed_get::<ContentRange>()?.bytes_len(),
        _ => response.headers().typed_get().map(|ContentLength(size)| size),
    }
}

/// `None` if the origin has no such thing.
pub fn if_found(response: Response) -> Result<Option<Response>> {
    if matches!(response.status().as_u16(), 404 | 410) { Ok(None) } else { successful(response).map(Some) }
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The bytes of `range`, from an answer to its [`range_header`]. A server may ignore that, and send them all.
pub fn range_of(response: Response, range: Range<u64>, size: u64) -> Result<OriginBody> {
    let sent = response.headers().typed_get::<ContentRange>().and_then(|sent| sent.bytes_range());
    let start = match (response.status(), sent) {
        (StatusCode::OK, _) => 0,
        (StatusCode::PARTIAL_CONTENT, Some((first, _))) if first <= range.start => first,
        (status, _) => {
            return Err(Error::Wrong(format!("{status} does not have the range that was asked for")));
        }
    };
    if let Some(sent_size) = whole_size(&response).filter(|&sent| size != UNKNOWN_SIZE && sent != size) {
        return Err(Error::Wrong(format!("an object of {size} bytes is sent as one of {sent_size}")));
    }
    // An answer that ends with the range is read to its end, which frees its connection.
    let is_longer = range.end < size && sent.is_none_or(|(_, last)| last >= range.end);
    let wanted = stream::try_unfold((pieces(response), start), move |(mut pieces, mut offset)| async move {
        while !(is_longer && offset >= range.end)
            && let Some(piece) = pieces.try_next().await?
        {
            let index = |position: u64| position.saturating_sub(offset).min(piece.len() as u64) as usize;
            let part =
                piece.slice(index(range.start)..if is_longer { index(range.end) } else { piece.len() });
            offset += piece.len() as u64;
            if !part.is_empty() {
                return Ok(Some((part, (pieces, offset))));
            }
        }
        Ok(None)
    });
    Ok(wanted.boxed())
}

/// A request's body, read from the transit as it is sent.
pub fn body_of(bytes: &Arc<Transit>, range: Range<u64>) -> reqwest::Body {
    let pulse = Pulse::current();
    let pieces = Arc::clone(bytes).stream(range).inspect_ok(move |piece| pulse.sent(piece.len() as u64));
    reqwest::Body::wrap_stream(pieces)
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::down(error.without_url())
    }
}
