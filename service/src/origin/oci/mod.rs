//! A container registry as an origin. Its names are those of [`Item`].

mod login;

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use http::{HeaderMap, HeaderValue, header::ACCEPT};
use quern_client::Seed;
use quern_store::Metadata;
use reqwest::Url;
use serde_json::Value;

use self::login::Session;
use super::{
    backend::{
        MirrorOrigin, ORIGIN_TAG, OriginBody, Protocol, ReadOrigin, Remote, RemoteBytes, SHA256,
        UNKNOWN_SIZE, immutable,
    },
    http::{document, header, if_found, range_header, range_of, whole_size},
    key::OriginKey,
    link::Link,
    pages::all_pages,
};
use crate::{
    config::{BucketConfig, DOCKER_HUB},
    error::origin::{Error, Result},
    image::{Digest, Item, MANIFEST_TYPES, Manifest, Repository},
};

pub struct Registry {
    session: Arc<Session>,
    /// What the origin's names begin with: nothing, or a path that ends in a slash.
    namespace: String,
    /// There, a name of one word is short for one in `library/`.
    is_docker_hub: bool,
}

impl Registry {
    pub fn new(url: &Url, config: &BucketConfig) -> anyhow::Result<Self> {
        let mut home = url.join("/v2")?;
        if home.host_str() == Some(DOCKER_HUB) {
            home.set_host(Some("registry-1.docker.io"))?;
        }
        Ok(Self {
            session: Arc::new(Session::new(&home, config)?),
            namespace: format!("{}/", url.path()).trim_start_matches('/').into(),
            is_docker_hub: config.mirrored_registry().as_deref() == Some(DOCKER_HUB),
        })
    }

    fn place(&self, repository: &Repository, route: &str) -> Place {
        let repository = format!("{}{repository}", self.namespace);
        Place {
            link: self.session.web.route(&format!("{repository}/{route}")),
            session: Arc::clone(&self.session),
            repository,
            size: 0,
        }
    }

    /// Registries do not count a `HEAD` against their limits. The bytes are then asked for by their digest.
    async fn content(
        &self,
        repository: &Repository,
        item: &Item,
        route: &str,
        reference: String,
    ) -> Result<Option<Remote>> {
        let place = self.place(repository, &format!("{route}/{reference}"));
        let Some(answer) =
            if_found(place.session.describe(&place.repository, &place.link, accepting()).await?)?
        else {
            return Ok(None);
        };
        let media_type = header(&answer, "content-type").filter(|it| route == "manifests" && it.len() < 256);
        let mut metadata = Metadata::from_iter(media_type.map(|text| ("content-type".into(), text.into())));
        let mut name = |digest: Digest| {
            metadata
                .extend([(SHA256.into(), hex::encode(digest.0)), (ORIGIN_TAG.into(), digest.to_string())]);
            metadata.extend(item.digest().map(|_| immutable()).into_iter().flatten());
            std::mem::take(&mut metadata)
        };
        let told = || header(&answer, "docker-content-digest")?.parse().ok();
        let Some(digest) = item.digest().or_else(told) else {
            let answer = if_found(place.session.get(&place.repository, &place.link, accepting()).await?)?;
            let bytes = document(answer.ok_or(Error::Moved)?).await?;
            let metadata = name(Digest::of(&bytes));
            return Ok(Some(Remote::in_memory(bytes, metadata)));
        };
        let size = whole_size(&answer).unwrap_or(UNKNOWN_SIZE);
        let source = Place { size, ..self.place(repository, &format!("{route}/{digest}")) };
        Ok(Some(Remote::unseen(size, name(digest), source)))
    }

    /// All its pages, as one JSON array.
    async fn list(&self, repository: &Repository, route: &str, pointer: &str) -> Result<Option<Remote>> {
        let Place { link, repository, .. } = &self.place(repository, route);
        let ask =
            |link| async move { if_found(self.session.get(repository, &link, HeaderMap::new()).await?) };
        let items = all_pages(link.clone(), pointer, ask).await?;
        Ok(items.map(|items| Remote::in_memory(Value::from(items).to_string(), Metadata::new())))
    }

    fn in_full(&self, text: &str) -> String {
        let is_bare = self.is_docker_hub && !text.split([':', '@']).next().unwrap_or(text).contains('/');
        if is_bare && !text.is_empty() { format!("library/{text}") } else { text.into() }
    }
}

fn accepting() -> HeaderMap {
    MANIFEST_TYPES.into_iter().chain(["*/*;q=0.1"]).map(|it| (ACCEPT, HeaderValue::from_static(it))).collect()
}

#[async_trait]
impl ReadOrigin for Registry {
    async fn find(&self, key: &OriginKey) -> Result<Option<Remote>> {
        let Some((repository, item)) = &Item::parse(&key.text) else { return Ok(None) };
        match item {
            Item::Manifest(reference) => {
                self.content(repository, item, "manifests", reference.to_string()).await
            }
            Item::Blob(digest) => self.content(repository, item, "blobs", digest.to_string()).await,
            Item::Referrers(subject) => {
                self.list(repository, &format!("referrers/{subject}"), "/manifests").await
            }
            Item::Tags => self.list(repository, "tags/list", "/tags").await,
            Item::Referrer { .. } => Ok(None),
        }
    }

    async fn probe(&self) -> Result<()> {
        self.session.probe().await
    }

    fn mirror(&self) -> Option<&dyn MirrorOrigin> {
        Some(self)
    }
}

impl MirrorOrigin for Registry {
    fn protocol(&self) -> Protocol {
        Protocol::Registry
    }

    fn name_for(&self, text: &str) -> Option<String> {
        Item::parse(&self.in_full(text)).map(|(repository, item)| repository.name_of(&item))
    }

    fn pin_for(&self, text: &str) -> String {
        let name = self.in_full(text);
        name.split_once([':', '@']).map_or(name.clone(), |(repository, _)| format!("{repository}@"))
    }

    fn sha256_in(&self, name: &str) -> Option<[u8; 32]> {
        Some(Item::parse(name)?.1.digest()?.0)
    }

    fn may_have_parts(&self, name: &str) -> bool {
        matches!(Item::parse(name), Some((_, Item::Manifest(_))))
    }

    fn parts(&self, name: &str, bytes: &[u8]) -> Vec<String> {
        let Some((repository, _)) = Item::parse(name) else { return Vec::new() };
        let parts = Manifest::parse(bytes).and_then(|manifest| manifest.parts()).unwrap_or_default();
        let items = parts.into_iter().filter(|part| !part.is_foreign).map(|part| part.item);
        items.chain([Item::by_digest(Digest::of(bytes))]).map(|item| repository.name_of(&item)).collect()
    }
}

struct Place {
    session: Arc<Session>,
    /// As the origin calls it.
    repository: String,
    link: Link,
    size: u64,
}

#[async_trait]
impl RemoteBytes for Place {
    async fn open(&self, range: Range<u64>, _: Arc<dyn Seed>) -> Result<OriginBody> {
        let mut headers = accepting();
        headers.extend(range_header(&range, self.size));
        let answer = if_found(self.session.get(&self.repository, &self.link, headers).await?)?;
        range_of(answer.ok_or(Error::Moved)?, range, self.size)
    }
}
