//! The tokens and their rights, and the caller that a request is found to be.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, ensure};
use headers::{
    Authorization, HeaderMapExt,
    authorization::{Basic, Bearer},
};
use http::{HeaderMap, header::AUTHORIZATION};
use jiff::Timestamp;
use quern_proto::BucketName;

use super::{
    browser::{self, BrowserRefusal},
    last_use::LastUse,
};
use crate::config::{BucketConfig, BucketScope, Secret, TokenConfig};

/// A shorter secret is accepted with a warning.
const SAFE_SECRET_BYTES: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("this needs a token: send `Authorization: Bearer SECRET`, or Basic with its name and secret")]
    NoToken,
    #[error("the token is not known here: check its secret against the daemon's [[tokens]]")]
    WrongToken,
    #[error(
        "the token {token} expired at {at}: get another, or move its `expires` in the daemon's configuration"
    )]
    Expired { token: String, at: Timestamp },
    #[error("the token {token} lacks {right}: add it to the token in the daemon's configuration")]
    NoRight { token: String, right: String },
}

/// The part of the configuration that decides access. A reload replaces it whole.
pub struct Policy {
    tokens: Vec<Token>,
    public_buckets: BTreeSet<BucketName>,
    allowed_hosts: Vec<String>,
}

struct Token {
    config: TokenConfig,
    /// One, or two while it is rotated. Each with its digest.
    secrets: Vec<(blake3::Hash, Secret)>,
    last_use: LastUse,
}

impl Token {
    fn read(config: &TokenConfig) -> anyhow::Result<Self> {
        let name = config.name.as_str();
        let secrets = config.read_secrets().with_context(|| format!("token {name}"))?;
        if secrets.iter().any(|secret| secret.expose().len() < SAFE_SECRET_BYTES) {
            tracing::warn!("token {name} has a secret short enough to guess; use `quern token new`");
        }
        if config.expires.is_some_and(|expiry| expiry.has_passed()) {
            tracing::warn!("token {name} has expired, and is refused");
        }
        let secrets = secrets.into_iter().map(|secret| (blake3::hash(secret.expose().as_bytes()), secret));
        Ok(Self { config: config.clone(), secrets: secrets.collect(), last_use: LastUse::default() })
    }

    fn name(&self) -> &str {
        self.config.name.as_str()
    }

    fn shares_a_secret_with(&self, other: &Self) -> bool {
        self.secrets.iter().any(|(digest, _)| other.secrets.iter().any(|(theirs, _)| digest == theirs))
    }
}

/// The index of a token, and of one of its secrets.
type Credential = (usize, usize);

impl Policy {
    pub fn new(
        configured: &[TokenConfig],
        buckets: &BTreeMap<BucketName, BucketConfig>,
        allowed_hosts: &[String],
    ) -> anyhow::Result<Self> {
        let mut tokens: Vec<Token> = Vec::new();
        for config in configured {
            let (token, name) = (Token::read(config)?, config.name.as_str());
            for other in &tokens {
                ensure!(other.name() != name, "two tokens are named {name}");
                ensure!(
                    !other.shares_a_secret_with(&token),
                    "tokens {} and {name} share a secret",
                    other.name()
                );
            }
            tokens.push(token);
        }
        let public = buckets.iter().filter(|(_, bucket)| bucket.public_read);
        Ok(Self {
            tokens,
            public_buckets: public.map(|(name, _)| name.clone()).collect(),
            allowed_hosts: allowed_hosts.to_vec(),
        })
    }

    /// A token that has kept its name and a secret keeps its last use.
    pub fn with_last_uses_of(mut self, earlier: &Self) -> Self {
        for token in &mut self.tokens {
            if let Some(same) = earlier.named(token.name()).filter(|it| it.shares_a_secret_with(token)) {
                token.last_use.clone_from(&same.last_use);
            }
        }
        self
    }

    /// By the token's name, since the daemon started.
    pub fn last_uses(&self) -> impl Iterator<Item = (&str, Option<Timestamp>)> {
        self.tokens.iter().map(|token| (token.name(), token.last_use.time()))
    }

    pub fn has_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    /// With tokens any host will do, since a web page has none.
    pub fn check_host(&self, headers: &HeaderMap) -> Result<(), BrowserRefusal> {
        if self.has_tokens() { Ok(()) } else { browser::check_host(headers, &self.allowed_hosts) }
    }

    /// Without tokens everyone is an admin, whatever they send. With them, wrong credentials are
    /// refused even where none are needed, so that a stale secret shows at once.
    pub fn authenticate(self: Arc<Self>, headers: &HeaderMap) -> Result<Caller, Denied> {
        if !self.has_tokens() || !headers.contains_key(AUTHORIZATION) {
            return self.caller(None);
        }
        let token = if let Some(Authorization::<Bearer>(bearer)) = headers.typed_get() {
            self.find(bearer.token())
        } else if let Some(Authorization::<Basic>(basic)) = headers.typed_get() {
            self.find_named(basic.username(), basic.password())
        } else {
            None
        };
        self.caller(Some(token.ok_or(Denied::WrongToken)?))
    }

    /// For a request whose signature was checked against this name and secret, or that has none.
    pub fn authenticate_keys(self: Arc<Self>, keys: Option<(&str, &str)>) -> Result<Caller, Denied> {
        let token = keys.map(|(name, secret)| self.find_named(name, secret).ok_or(Denied::WrongToken));
        self.caller(token.transpose()?)
    }

    fn caller(self: Arc<Self>, credential: Option<Credential>) -> Result<Caller, Denied> {
        if let Some(token) = credential.map(|(index, _)| &self.tokens[index]) {
            if let Some(expiry) = token.config.expires.filter(|expiry| expiry.has_passed()) {
                return Err(Denied::Expired { token: token.name().into(), at: expiry.0 });
            }
            token.last_use.note();
        }
        Ok(Caller { policy: self, credential })
    }

    /// What the token of this name signs with: its first secret at 0, and any second one at 1.
    pub fn secret_of(&self, name: &str, index: usize) -> Option<&str> {
        Some(self.named(name)?.secrets.get(index)?.1.expose())
    }

    fn named(&self, name: &str) -> Option<&Token> {
        self.tokens.iter().find(|token| token.name() == name)
    }

    fn find_named(&self, name: &str, secret: &str) -> Option<Credential> {
        self.find(secret).filter(|&(index, _)| self.tokens[index].name() == name)
    }

    /// Digests hide a secret's length, `blake3::Hash` compares in constant time, and every secret is tried.
    fn find(&self, secret: &str) -> Option<Credential> {
        let (digest, mut found) = (blake3::hash(secret.as_bytes()), None);
        for (index, token) in self.tokens.iter().enumerate() {
            for (which, (known, _)) in token.secrets.iter().enumerate() {
                if *known == digest {
                    found = Some((index, which));
                }
            }
        }
        found
    }
}

#[derive(Clone)]
pub struct Caller {
    policy: Arc<Policy>,
    credential: Option<Credential>,
}

impl Caller {
    /// Whether anyone at all may read it.
    pub fn finds_public(&self, bucket: &BucketName) -> bool {
        self.policy.public_buckets.contains(bucket)
    }

    pub(crate) fn may_read(&self, bucket: &BucketName) -> bool {
        self.finds_public(bucket) || self.has(|token| lists(&token.read, bucket))
    }

    /// Also those that are yet to be made, or are gone.
    pub fn may_read_all(&self) -> bool {
        self.has(|token| token.read.iter().any(|scope| scope.as_str() == "*"))
    }

    pub(crate) fn read(&self, bucket: &BucketName) -> Result<(), Denied> {
        if self.may_read(bucket) { Ok(()) } else { Err(self.lacks(format!("read on the bucket {bucket}"))) }
    }

    pub fn write(&self, bucket: &BucketName) -> Result<(), Denied> {
        let may_write = self.has(|token| lists(&token.write, bucket));
        if may_write { Ok(()) } else { Err(self.lacks(format!("write on the bucket {bucket}"))) }
    }

    pub(crate) fn append(&self, bucket: &BucketName) -> Result<(), Denied> {
        if self.has(|token| lists(&token.append, bucket)) { Ok(()) } else { self.write(bucket) }
    }

    /// For a request that shows nothing of what the bucket holds.
    pub fn read_or_write(&self, bucket: &BucketName) -> Result<(), Denied> {
        if self.may_read(bucket) { Ok(()) } else { self.append(bucket) }
    }

    /// Any token will do.
    pub fn known(&self) -> Result<(), Denied> {
        self.has(|_| true).then_some(()).ok_or(Denied::NoToken)
    }

    pub fn monitor(&self) -> Result<(), Denied> {
        self.has(|token| token.monitor).then_some(()).ok_or_else(|| self.lacks("monitor".into()))
    }

    pub fn admin(&self) -> Result<(), Denied> {
        self.is_admin().then_some(()).ok_or_else(|| self.lacks("admin".into()))
    }

    pub fn is_admin(&self) -> bool {
        self.has(|_| false)
    }

    /// Its token's name.
    pub fn name(&self) -> Option<&str> {
        self.token().map(|token| token.name.as_str())
    }

    pub fn has_token(&self) -> bool {
        self.credential.is_some()
    }

    /// The one that it came with.
    pub fn secret(&self) -> Option<&str> {
        self.credential.map(|(index, which)| self.policy.tokens[index].secrets[which].1.expose())
    }

    fn token(&self) -> Option<&TokenConfig> {
        self.credential.map(|(index, _)| &self.policy.tokens[index].config)
    }

    fn has(&self, right: impl FnOnce(&TokenConfig) -> bool) -> bool {
        !self.policy.has_tokens() || self.token().is_some_and(|token| token.admin || right(token))
    }

    fn lacks(&self, right: String) -> Denied {
        self.token()
            .map_or(Denied::NoToken, |token| Denied::NoRight { token: token.name.as_str().into(), right })
    }
}

fn lists(list: &[BucketScope], bucket: &BucketName) -> bool {
    list.iter().any(|entry| entry.includes(bucket))
}
