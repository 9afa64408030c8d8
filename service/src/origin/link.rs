//! Requests to an origin, and to the links and redirects that it hands out, which may lead anywhere.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use headers::{Authorization, HeaderMapExt};
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, TRANSFER_ENCODING},
};
use percent_encoding::percent_decode;
use quern_client::Observer;
use reqwest::{Client, Response, Url};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    config::BucketConfig,
    error::origin::{Error, Result},
    origin::{
        http::{body_of, client, document},
        pulse::Pulse,
    },
    pipeline::transit::Transit,
};

pub const LFS_MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/vnd.git-lfs+json");
const MAX_REDIRECTS: usize = 5;
/// A `HeaderMap` panics when it outgrows its limit.
const MAX_LINK_HEADERS: usize = 100;

#[derive(Clone, Deserialize)]
pub struct Link {
    pub href: String,
    #[serde(default)]
    pub header: Option<BTreeMap<String, String>>,
    /// It is where the origin has logins checked, so its first host gets our credentials.
    #[serde(skip)]
    pub is_login: bool,
}

impl Link {
    pub fn to(href: impl Into<String>) -> Self {
        Self { href: href.into(), header: None, is_login: false }
    }
}

pub enum Request<'a> {
    Download(HeaderMap),
    Head(HeaderMap),
    /// A `HEAD` that stops at a redirect to another host.
    Peek,
    Upload(&'a Arc<Transit>, u64),
    GetJson,
    PostJson(&'a serde_json::Value),
}

#[derive(Clone)]
pub struct Web {
    client: Client,
    home: Url,
    /// If there is one, other paths of its host get no credentials.
    confines: Option<String>,
    credentials: Option<HeaderValue>,
    secret: Option<String>,
}

impl Web {
    pub fn new(home: &Url, config: &BucketConfig) -> anyhow::Result<Self> {
        let (secret, mut headers) =
            (config.read_origin_secret()?.map(|it| it.expose().to_owned()), HeaderMap::new());
        match (&config.origin_user, &secret) {
            (Some(user), Some(secret)) => headers.typed_insert(Authorization::basic(user, secret)),
            (None, Some(secret)) => headers.typed_insert(Authorization::bearer(secret)?),
            (_, None) => {}
        }
        Ok(Self {
            client: client(config.read_origin_ca()?)?.build()?,
            home: home.clone(),
            confines: None,
            credentials: headers.remove(AUTHORIZATION),
            secret,
        })
    }

    pub fn confined(self) -> Self {
        Self { confines: Some(self.home.path().trim_end_matches('/').into()), ..self }
    }

    /// For a server below this one, within the same confines.
    pub fn at(&self, home: Url) -> Self {
        Self { home, ..self.clone() }
    }

    pub fn has_credentials(&self) -> bool {
        self.credentials.is_some()
    }

    /// The `Authorization` that may go there.
    pub fn credentials_for(&self, url: &Url) -> Option<&str> {
        self.credentials.as_ref().filter(|_| self.is_home(url))?.to_str().ok()
    }

    /// A route of the server itself.
    pub fn route(&self, path: &str) -> Link {
        Link::to(format!("{}/{path}", self.home.as_str().trim_end_matches('/')))
    }

    fn is_home(&self, url: &Url) -> bool {
        let is_inside = |folder: &String| {
            url.path().strip_prefix(folder).is_some_and(|rest| rest.starts_with('/') && !may_climb(rest))
        };
        url.origin() == self.home.origin() && self.confines.as_ref().is_none_or(is_inside)
    }

    /// The head of what a download would get. Not every server takes a `HEAD`, and a signed link seldom does.
    pub async fn describe(&self, link: &Link, headers: HeaderMap) -> Result<Response> {
        let answer = self.send(link, Request::Head(headers.clone())).await?;
        match answer.status().as_u16() {
            400 | 403 | 405 | 501 => self.send(link, Request::Download(headers)).await,
            _ => Ok(answer),
        }
    }

    /// The answer after any redirects, whatever its status.
    pub async fn send(&self, link: &Link, request: Request<'_>) -> Result<Response> {
        let first = parse(&link.href)?;
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut headers = self.headers(link, &first, &url)?;
            let hop = |method| self.client.request(method, url.clone());
            let hop = match &request {
                Request::Download(range) => hop(Method::GET).headers(range.clone()),
                Request::Head(headers) => hop(Method::HEAD).headers(headers.clone()),
                Request::Peek => hop(Method::HEAD),
                Request::Upload(bytes, size) => {
                    // A link may ask for chunks, but the size is known.
                    headers.remove(TRANSFER_ENCODING);
                    headers.insert(CONTENT_LENGTH, (*size).into());
                    headers
                        .entry(CONTENT_TYPE)
                        .or_insert(HeaderValue::from_static("application/octet-stream"));
                    hop(Method::PUT).body(body_of(bytes, 0..*size))
                }
                Request::GetJson => hop(Method::GET).header(ACCEPT, LFS_MEDIA_TYPE),
                Request::PostJson(json) => {
                    let json = json.to_string();
                    Pulse::current().sent(json.len() as u64);
                    headers.extend([(ACCEPT, LFS_MEDIA_TYPE), (CONTENT_TYPE, LFS_MEDIA_TYPE)]);
                    hop(Method::POST).body(json)
                }
            };
            let response = hop.headers(headers).send().await?;
            // Any other redirect of an upload leads to a page about it, and says nothing of its fate.
            let is_followed = match response.status() {
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => true,
                status => status.is_redirection() && !matches!(request, Request::Upload(..)),
            };
            let location = response.headers().get(LOCATION).filter(|_| is_followed);
            match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) if next.origin() == url.origin() || !matches!(request, Request::Peek) => {
                    url = next
                }
                _ => return Ok(response),
            }
        }
        Err(Error::Wrong("a link leads through too many redirects".into()))
    }

    /// A link's own headers go only to its first host, and our credentials only to the origin's, even
    /// where the origin repeats them in a link. A host is a scheme, a name and a port.
    fn headers(&self, link: &Link, first: &Url, url: &Url) -> Result<HeaderMap> {
        if link.header.as_ref().is_some_and(|given| given.len() > MAX_LINK_HEADERS) {
            return Err(bad_link());
        }
        let (mut headers, is_home) =
            (HeaderMap::new(), self.is_home(url) || (link.is_login && url.origin() == first.origin()));
        for (name, value) in link.header.iter().flatten().filter(|_| url.origin() == first.origin()) {
            if is_home || !self.is_ours(value) {
                let (name, value) =
                    name.parse::<http::HeaderName>().ok().zip(value.parse().ok()).ok_or_else(bad_link)?;
                headers.insert(name, value);
            }
        }
        if let Some(credentials) = self.credentials.as_ref().filter(|_| is_home) {
            headers.entry(AUTHORIZATION).or_insert_with(|| credentials.clone());
        }
        Ok(headers)
    }

    fn is_ours(&self, value: &str) -> bool {
        let word = |text: &str| text.split_whitespace().next_back().map(str::to_owned);
        let sent = self.credentials.as_ref().and_then(|credentials| word(credentials.to_str().ok()?));
        word(value).is_some_and(|word| [&sent, &self.secret].contains(&&Some(word)))
    }
}

pub async fn read_json<T: DeserializeOwned>(response: Response) -> Result<T> {
    let bytes = document(response).await?;
    serde_json::from_slice(&bytes)
        .map_err(|cause| Error::Wrong(format!("its answer is not what its protocol has: {cause}")))
}

/// Whether any server might read `..` in the path, however often it decodes it and whatever it splits it at.
pub fn may_climb(path: &str) -> bool {
    let mut bytes = Vec::from(path);
    while let Cow::Owned(decoded) = Cow::from(percent_decode(&bytes)) {
        bytes = decoded;
    }
    let is_dots =
        |part: &[u8]| part.starts_with(b"..") && part.iter().all(|byte| *byte == b'.' || *byte <= b' ');
    bytes.split(|byte| b"/\\;?#\0".contains(byte)).any(is_dots)
}

fn parse(href: &str) -> Result<Url> {
    href.parse().map_err(|_| bad_link())
}

fn bad_link() -> Error {
    Error::Wrong("a link or one of its headers is malformed".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_with_countless_headers_is_refused() {
        let url = parse("http://lfs.example/").unwrap();
        let web = Web::new(&url, &BucketConfig::default()).unwrap();
        let headers = |count| {
            let header = Some((0..count).map(|index| (format!("h{index}"), String::new())).collect());
            web.headers(&Link { header, ..Link::to(url.as_str()) }, &url, &url)
        };
        assert_eq!(headers(MAX_LINK_HEADERS).unwrap().len(), MAX_LINK_HEADERS);
        assert!(matches!(headers(40_000), Err(Error::Wrong(_))));
    }
}
