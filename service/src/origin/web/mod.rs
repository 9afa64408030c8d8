//! Any HTTP server as an origin. A name is a path below the configured one, with its query.

mod freshness;
pub mod path;

use std::{
    ops::Range,
    sync::Arc,
    time::{Instant, SystemTime},
};

use async_trait::async_trait;
use headers::{HeaderMapExt, LastModified};
use http::{HeaderMap, HeaderValue, header::ACCEPT_ENCODING};
use quern_client::Seed;
use quern_store::{Hold, Metadata};
use reqwest::{Response, Url};

use super::{
    backend::{
        ETAG, KEPT_HEADERS, MirrorOrigin, ORIGIN_TAG, OriginBody, Protocol, ReadOrigin, Remote, RemoteBytes,
        UNKNOWN_ID, UNKNOWN_SIZE,
    },
    http::{header, if_found, range_header, range_of, successful, whole_size},
    key::OriginKey,
    link::{Link, Request, Web},
};
use crate::{
    config::BucketConfig,
    error::origin::{Error, Result},
};

/// A longer header is dropped, so that all of them fit in a hold.
const MAX_HEADER_BYTES: usize = 1 << 10;

pub struct Site(Arc<Web>);

impl Site {
    pub fn new(url: &Url, config: &BucketConfig) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Web::new(url, config)?.confined())))
    }
}

/// Every request is the same but for its range, so a resource has one variant whatever it varies by.
fn plainly(mut headers: HeaderMap) -> HeaderMap {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers
}

fn validator(answer: &Response) -> Option<&str> {
    ["etag", "last-modified"]
        .into_iter()
        .find_map(|name| header(answer, name).filter(|it| it.len() <= MAX_HEADER_BYTES))
}

/// A front page may well be missing or forbidden.
pub async fn probe(web: &Web) -> Result<()> {
    let answer = web.send(&web.route(""), Request::Peek).await?;
    match answer.status().as_u16() {
        401 | 407 | 429 | 500 | 502.. => successful(answer).map(drop),
        _ => Ok(()),
    }
}

#[async_trait]
impl ReadOrigin for Site {
    async fn find(&self, key: &OriginKey) -> Result<Option<Remote>> {
        let (link, asked) = (self.0.route(&path::to_ask_for(&key.text)), Instant::now());
        let Some(answer) = if_found(self.0.describe(&link, plainly(HeaderMap::new())).await?)? else {
            return Ok(None);
        };
        let kept = KEPT_HEADERS.into_iter().chain([ETAG]).filter_map(|name| {
            let lines =
                Vec::from_iter(answer.headers().get_all(name).iter().filter_map(|it| it.to_str().ok()));
            Some((name.into(), lines.join(", ")))
                .filter(|(_, text)| (1..=MAX_HEADER_BYTES).contains(&text.len()))
        });
        let (mut metadata, validator) = (Metadata::from_iter(kept), validator(&answer).map(str::to_owned));
        freshness::settle(&mut metadata, answer.headers(), asked.elapsed(), path::is_index(&key.text));
        metadata.extend(validator.clone().map(|validator| (ORIGIN_TAG.into(), validator)));

        // Without a strong validator the next answer may have other bytes, and another length.
        let strong = validator.filter(|validator| !validator.starts_with("W/"));
        let size = whole_size(&answer).filter(|_| strong.is_some()).unwrap_or(UNKNOWN_SIZE);
        let modified = answer.headers().typed_get::<LastModified>().map_or_else(SystemTime::now, Into::into);
        let takes_ranges = size != UNKNOWN_SIZE && header(&answer, "accept-ranges") == Some("bytes");
        let source = Page { web: Arc::clone(&self.0), link, strong, size, takes_ranges };
        Ok(Some(Remote {
            hold: Hold::new(UNKNOWN_ID, size, modified, metadata),
            md5: None,
            source: Box::new(source),
        }))
    }

    async fn probe(&self) -> Result<()> {
        probe(&self.0).await
    }

    fn mirror(&self) -> Option<&dyn MirrorOrigin> {
        Some(self)
    }
}

impl MirrorOrigin for Site {
    fn protocol(&self) -> Protocol {
        Protocol::Web
    }

    fn name_for(&self, text: &str) -> Option<String> {
        path::normal(text)
    }

    fn pin_for(&self, text: &str) -> String {
        path::normal(text).map_or(text.into(), |name| name.trim_start_matches('/').into())
    }
}

struct Page {
    web: Arc<Web>,
    link: Link,
    strong: Option<String>,
    size: u64,
    takes_ranges: bool,
}

#[async_trait]
impl RemoteBytes for Page {
    async fn open(&self, range: Range<u64>, _: Arc<dyn Seed>) -> Result<OriginBody> {
        if self.strong.is_none() && range.start > 0 {
            return Err(Error::Moved);
        }
        let request = Request::Download(plainly(range_header(&range, self.size)));
        let answer = self.web.send(&self.link, request).await?;
        if answer.status() == 416 {
            return Err(Error::Moved);
        }
        let answer = if_found(answer)?.ok_or(Error::Moved)?;
        // A date is the same for two versions of one second.
        let is_resized = whole_size(&answer).is_some_and(|size| ![size, UNKNOWN_SIZE].contains(&self.size));
        if is_resized || self.strong.as_deref().is_some_and(|strong| validator(&answer) != Some(strong)) {
            return Err(Error::Moved);
        }
        range_of(answer, range, self.size)
    }

    fn takes_ranges(&self) -> bool {
        self.takes_ranges
    }
}
