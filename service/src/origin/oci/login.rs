//! Requests to a registry, which may want a token for each repository from a server that it names.

use std::collections::HashMap;

use http::{HeaderMap, StatusCode, header::WWW_AUTHENTICATE};
use parking_lot::Mutex;
use reqwest::{Response, Url};
use serde::Deserialize;

use crate::{
    config::BucketConfig,
    error::origin::{Error, Result},
    origin::{
        http::successful,
        link::{Link, Request, Web, read_json},
    },
};

const MAX_TOKENS: usize = 1024;

pub struct Session {
    pub web: Web,
    /// By repository. One is used until it is refused.
    tokens: Mutex<HashMap<String, String>>,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl Session {
    pub fn new(home: &Url, config: &BucketConfig) -> anyhow::Result<Self> {
        Ok(Self { web: Web::new(home, config)?, tokens: Mutex::default() })
    }

    pub async fn get(&self, repository: &str, link: &Link, headers: HeaderMap) -> Result<Response> {
        let headers = &headers;
        self.with_token(repository, link, |link| async move {
            self.web.send(&link, Request::Download(headers.clone())).await
        })
        .await
    }

    pub async fn describe(&self, repository: &str, link: &Link, headers: HeaderMap) -> Result<Response> {
        let headers = &headers;
        self.with_token(
            repository,
            link,
            |link| async move { self.web.describe(&link, headers.clone()).await },
        )
        .await
    }

    /// Some registries hand out no token without a repository, so only a refusal of the credentials counts.
    pub async fn probe(&self) -> Result<()> {
        let link = self.web.route("");
        let answer = self.web.send(&link, Request::Download(HeaderMap::new())).await?;
        let answer = match login_for(&answer, &link, None) {
            Some(login) if self.web.has_credentials() => {
                self.web.send(&login, Request::Download(HeaderMap::new())).await?
            }
            Some(_) => return Ok(()),
            None if answer.status() == StatusCode::NOT_FOUND => {
                return Err(Error::NoBucket("it has no /v2/".into()));
            }
            None => return successful(answer).map(drop),
        };
        if matches!(answer.status().as_u16(), 400 | 403) { Ok(()) } else { successful(answer).map(drop) }
    }

    async fn with_token<F: Future<Output = Result<Response>>>(
        &self,
        repository: &str,
        link: &Link,
        ask: impl Fn(Link) -> F,
    ) -> Result<Response> {
        let bearing = |token: Option<String>| {
            let header = token.map(|token| [("authorization".into(), format!("Bearer {token}"))].into());
            Link { header, ..link.clone() }
        };
        let known = self.tokens.lock().get(repository).cloned();
        let answer = ask(bearing(known)).await?;
        let Some(login) = login_for(&answer, link, Some(repository)) else { return Ok(answer) };
        let granted = successful(self.web.send(&login, Request::Download(HeaderMap::new())).await?)?;
        let Grant { token, access_token } = read_json(granted).await?;
        let token = token.or(access_token).ok_or_else(|| Error::Wrong("its login gives no token".into()))?;
        {
            let mut tokens = self.tokens.lock();
            if tokens.len() >= MAX_TOKENS {
                tokens.clear();
            }
            tokens.insert(repository.into(), token.clone());
        }
        ask(bearing(Some(token))).await
    }
}

/// Where to get the token that an answer asks for. Only the registry itself may say so, and not a host that it
/// redirects to. Credentials that left under TLS stay under it.
fn login_for(answer: &Response, asked: &Link, repository: Option<&str>) -> Option<Link> {
    let is_from_registry = Url::parse(&asked.href).is_ok_and(|url| url.origin() == answer.url().origin());
    if answer.status() != StatusCode::UNAUTHORIZED || !is_from_registry {
        return None;
    }
    let lines = answer.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok());
    let (_, fields) = lines
        .filter_map(|line| line.split_once(' '))
        .find(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let field = |name: &str| {
        let mut pairs = fields.split(',').filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
    };
    let mut login = Url::parse(field("realm")?)
        .ok()
        .filter(|url| ["https", answer.url().scheme()].contains(&url.scheme()))?;
    login.query_pairs_mut().extend_pairs(field("service").map(|service| ("service", service)));
    login.query_pairs_mut().extend_pairs(repository.map(|name| ("scope", format!("repository:{name}:pull"))));
    Some(Link { is_login: true, ..Link::to(login) })
}
