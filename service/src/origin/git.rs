//! A Git host as an origin. It is asked for a repository's refs here. Its objects come by `git fetch`, and are no holds.

use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderMap;
use quern_proto::wire::HoldKind;
use reqwest::Url;

use super::{
    backend::{GitOrigin, MirrorOrigin, Protocol, ReadOrigin, Remote},
    git_terms::{Advertised, Refs, RepositoryPath},
    http::{document_within, if_found, successful},
    key::OriginKey,
    lfs::Lfs,
    link::{Request, Web},
};
use crate::{
    config::BucketConfig,
    error::origin::{Error, Result},
};

/// Some 900,000 refs.
const MAX_ADVERTISEMENT_BYTES: usize = 64 << 20;

pub struct GitHost {
    web: Web,
    config: BucketConfig,
}

impl GitHost {
    pub fn new(url: &Url, config: &BucketConfig) -> anyhow::Result<Self> {
        Ok(Self { web: Web::new(url, config)?.confined(), config: config.clone() })
    }
}

#[async_trait]
impl GitOrigin for GitHost {
    fn address_of(&self, path: &RepositoryPath) -> String {
        self.web.route(&path.to_string()).href
    }

    async fn advertise(&self, path: &RepositoryPath) -> Result<Option<Advertised>> {
        let link = self.web.route(&format!("{path}/info/refs?service=git-upload-pack"));
        let Some(answer) = if_found(self.web.send(&link, Request::Download(HeaderMap::new())).await?)? else {
            return Ok(None);
        };
        let not_git = || Error::Wrong(format!("{path} is not served by Git's smart HTTP protocol"));
        let mut url = answer.url().clone();
        let folder = url.path().strip_suffix("/info/refs").ok_or_else(not_git)?.to_owned();
        url.set_path(&folder);
        url.set_query(None);
        let refs =
            Refs::parse(&document_within(answer, MAX_ADVERTISEMENT_BYTES).await?).ok_or_else(not_git)?;
        let credentials =
            self.web.credentials_for(&url).map(|it| ("http.extraHeader", format!("Authorization: {it}")));
        let authority =
            self.config.origin_ca_file.as_ref().map(|file| ("http.sslCAInfo", file.display().to_string()));
        Ok(Some(Advertised { refs, url, settings: credentials.into_iter().chain(authority).collect() }))
    }

    fn lfs_of(&self, path: &RepositoryPath) -> anyhow::Result<(Arc<dyn ReadOrigin>, BucketConfig)> {
        let mut config = self.config.clone();
        config.origin_read_only = true;
        Ok((Arc::new(Lfs::new(self.web.at((self.address_of(path) + "/info/lfs").parse()?))), config))
    }
}

#[async_trait]
impl ReadOrigin for GitHost {
    fn keeps(&self, _: HoldKind) -> bool {
        false
    }

    async fn find(&self, _: &OriginKey) -> Result<Option<Remote>> {
        Ok(None)
    }

    /// A prefix is no repository, so any answer but a failure will do.
    async fn probe(&self) -> Result<()> {
        match successful(self.web.send(&self.web.route(""), Request::Peek).await?) {
            Err(error @ (Error::Down(_) | Error::Throttled(_))) => Err(error),
            _ => Ok(()),
        }
    }

    fn mirror(&self) -> Option<&dyn MirrorOrigin> {
        Some(self)
    }

    fn git(&self) -> Option<&dyn GitOrigin> {
        Some(self)
    }
}

impl MirrorOrigin for GitHost {
    fn protocol(&self) -> Protocol {
        Protocol::Git
    }

    fn name_for(&self, _: &str) -> Option<String> {
        None
    }
}
