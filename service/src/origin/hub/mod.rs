//! A Hugging Face Hub as an origin. Its names are those of [`HubItem`].

mod names;

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use quern_client::Seed;
use quern_store::Metadata;
use reqwest::{Response, Url};
use serde::Deserialize;
use serde_json::Value;

pub use self::names::{HubItem, HubPart, is_commit};
use super::{
    backend::{ETAG, MirrorOrigin, OriginBody, Protocol, ReadOrigin, Remote, RemoteBytes, SHA256, immutable},
    http::{document, header, if_found, range_header, range_of, whole_size},
    key::OriginKey,
    link::{Link, Request, Web, read_json},
    pages::all_pages,
    web::{path, probe},
};
use crate::{
    config::BucketConfig,
    error::origin::{Error, Result},
    pipeline::digests::Algorithm,
};

/// What the information about a revision says of its files.
#[derive(Deserialize)]
pub struct Snapshot {
    pub sha: String,
    #[serde(default)]
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Snapshot {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Self>(bytes).ok().filter(|snapshot| is_commit(&snapshot.sha))
    }

    pub fn files(&self) -> impl Iterator<Item = HubPart> {
        let escaped = self.siblings.iter().map(|file| file.rfilename.replace('%', "%25").replace('?', "%3F"));
        escaped.filter_map(|file| path::normal(&file)).map(HubPart::File)
    }
}

pub struct Hub(Arc<Web>);

/// The Hub says 401 of a repository that does not exist, as of one that is private. Wrong credentials get no code.
fn if_exists(answer: Response) -> Result<Option<Response>> {
    if header(&answer, "x-error-code") == Some("RepoNotFound") { Ok(None) } else { if_found(answer) }
}

/// A client that learns a file's Xet hash fetches it from elsewhere.
fn without_xet(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(without_xet),
        Value::Object(fields) => {
            fields.remove("xetHash");
            fields.values_mut().for_each(without_xet);
        }
        _ => {}
    }
}

impl Hub {
    pub fn new(url: &Url, config: &BucketConfig) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Web::new(url, config)?.confined())))
    }

    async fn page(&self, link: Link) -> Result<Option<Response>> {
        if_exists(self.0.send(&link, Request::Download(HeaderMap::new())).await?)
    }

    /// A large file is told of in a redirect to where it is.
    async fn file(&self, link: Link, mut metadata: Metadata) -> Result<Option<Remote>> {
        let answer = self.0.send(&link, Request::Peek).await?;
        let is_linked = answer.status().is_redirection();
        let Some(answer) = (if is_linked { Some(answer) } else { if_exists(answer)? }) else {
            return Ok(None);
        };
        let hash = header(&answer, "x-linked-etag").or(header(&answer, "etag")).unwrap_or_default();
        let hash = hex::decode(hash.trim_start_matches("W/").trim_matches('"'))
            .ok()
            .filter(|hash| matches!(hash.len(), 20 | 32));
        let size = header(&answer, "x-linked-size").and_then(|size| size.parse().ok());
        let (hash, size) = hash
            .zip(size.or(whole_size(&answer).filter(|_| !is_linked)))
            .ok_or_else(|| Error::Wrong("it gives no hash or no size for a file".into()))?;
        metadata.insert(ETAG.into(), format!("\"{}\"", hex::encode(&hash)));
        metadata.extend((hash.len() == 32).then(|| (SHA256.into(), hex::encode(&hash))));
        let git_id = (hash.len() == 20).then_some(hash);
        Ok(Some(Remote::unseen(size, metadata, File { web: Arc::clone(&self.0), link, size, git_id })))
    }
}

#[async_trait]
impl ReadOrigin for Hub {
    async fn find(&self, key: &OriginKey) -> Result<Option<Remote>> {
        let Some(item) = HubItem::parse(&key.text) else { return Ok(None) };
        let link = self.0.route(&item.route());
        let mut metadata =
            Metadata::from_iter(is_commit(&item.revision).then(immutable).into_iter().flatten());
        let json = match item.part {
            HubPart::File(_) => return self.file(link, metadata).await,
            HubPart::Tree { .. } => all_pages(link, "", |link| self.page(link)).await?.map(Value::from),
            HubPart::Information => match self.page(link).await? {
                Some(answer) => Some(read_json(answer).await?),
                None => None,
            },
        };
        metadata.insert("content-type".into(), "application/json".into());
        Ok(json.map(|mut json| {
            without_xet(&mut json);
            Remote::in_memory(json.to_string(), metadata)
        }))
    }

    async fn probe(&self) -> Result<()> {
        probe(&self.0).await
    }

    fn mirror(&self) -> Option<&dyn MirrorOrigin> {
        Some(self)
    }
}

impl MirrorOrigin for Hub {
    fn protocol(&self) -> Protocol {
        Protocol::Hub
    }

    fn name_for(&self, text: &str) -> Option<String> {
        HubItem::parse(text).map(|item| item.to_string())
    }

    fn pin_for(&self, text: &str) -> String {
        text.split_once('@').map_or(text.into(), |(repository, _)| format!("{repository}@"))
    }

    fn may_have_parts(&self, name: &str) -> bool {
        HubItem::parse(name).is_some_and(|item| item.part == HubPart::Information)
    }

    fn parts(&self, name: &str, bytes: &[u8]) -> Vec<String> {
        let Some((item, snapshot)) = HubItem::parse(name).zip(Snapshot::parse(bytes)) else {
            return Vec::new();
        };
        let tree = HubPart::Tree { folder: String::new(), is_recursive: true };
        snapshot.files().chain([tree]).map(|part| item.at(&snapshot.sha, part).to_string()).collect()
    }
}

struct File {
    web: Arc<Web>,
    link: Link,
    size: u64,
    /// A small file has the hash that Git gives it, and is checked whole in memory.
    git_id: Option<Vec<u8>>,
}

#[async_trait]
impl RemoteBytes for File {
    async fn open(&self, range: Range<u64>, seed: Arc<dyn Seed>) -> Result<OriginBody> {
        let asked = if self.git_id.is_some() { HeaderMap::new() } else { range_header(&range, self.size) };
        let answer =
            if_exists(self.web.send(&self.link, Request::Download(asked)).await?)?.ok_or(Error::Moved)?;
        let Some(git_id) = &self.git_id else { return range_of(answer, range, self.size) };
        let bytes = document(answer).await?;
        let blob = [format!("blob {}\0", self.size).as_bytes(), &bytes].concat();
        if bytes.len() as u64 != self.size || Algorithm::Sha1.digest(&blob) != *git_id {
            return Err(Error::Wrong("the bytes of a file do not match their hash".into()));
        }
        Bytes::from(bytes).open(range, seed).await
    }

    fn takes_ranges(&self) -> bool {
        self.git_id.is_none()
    }
}
