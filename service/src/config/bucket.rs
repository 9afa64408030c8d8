//! A `[buckets.NAME]` table: mostly the bucket's origin, and how to reach it.

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use quern_proto::{BucketName, wire::BucketMode};
use reqwest::Url;
use serde::Deserialize;

use super::{
    period::{Interval, Period},
    secret::Secret,
};

/// What clients call the registry that a name without a host belongs to.
pub const DOCKER_HUB: &str = "docker.io";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_REVALIDATE_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum OriginUrl {
    Quern {
        server: String,
        bucket: BucketName,
    },
    Lfs(Url),
    Registry(Url),
    Web(Url),
    Hub(Url),
    Git(Url),
    /// The prefix is empty or ends in `/`.
    S3 {
        bucket: String,
        prefix: String,
    },
}

impl TryFrom<String> for OriginUrl {
    type Error = anyhow::Error;

    /// No message repeats the text, which may hold a password.
    fn try_from(text: String) -> anyhow::Result<Self> {
        const FORMS: &str = "an origin is http(s)://HOST/v1/buckets/BUCKET, s3://BUCKET/PREFIX, or http(s)://HOST/PATH after git+, lfs+, oci+, web+ or hf+";
        const NO_PASSWORD: &str = "credentials go in origin_user and origin_secret, not in the address";
        let text = text.trim().trim_end_matches('/');
        if let Some(place) = text.strip_prefix("s3://") {
            let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
            ensure!(!bucket.contains('@'), NO_PASSWORD);
            ensure!(bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)), FORMS);
            let is_plain = object_store::path::Path::parse(prefix).is_ok_and(|path| path.as_ref() == prefix);
            ensure!(is_plain && !bucket.is_empty(), FORMS);
            let prefix = if prefix.is_empty() { String::new() } else { format!("{prefix}/") };
            return Ok(Self::S3 { bucket: bucket.into(), prefix });
        }
        let (kind, address) =
            text.split_once('+').filter(|(kind, _)| !kind.contains(':')).unwrap_or(("", text));
        let url = Url::parse(address).ok().context(FORMS)?;
        ensure!(matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none(), FORMS);
        ensure!(url.username().is_empty() && url.password().is_none(), NO_PASSWORD);
        match kind {
            "git" => return Ok(Self::Git(url)),
            "lfs" => return Ok(Self::Lfs(url)),
            "oci" => return Ok(Self::Registry(url)),
            "web" => return Ok(Self::Web(url)),
            "hf" => return Ok(Self::Hub(url)),
            _ => ensure!(address == text, FORMS),
        }
        let (server, bucket) = url.as_str().rsplit_once("/v1/buckets/").context(FORMS)?;
        Ok(Self::Quern { server: server.into(), bucket: bucket.parse()? })
    }
}

/// A period that may be zero.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct MaxAge(Duration);

impl TryFrom<String> for MaxAge {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "0s" {
            return Ok(Self(Duration::ZERO));
        }
        text.parse().map(|Period(duration)| Self(duration)).map_err(|cause| format!(r#"{cause}, nor "0s""#))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BucketConfig {
    /// `None` keeps the mode that is stored with the bucket.
    pub mode: Option<BucketMode>,
    pub max_size: Option<ByteSize>,
    max_age: Option<Period>,
    max_age_by_prefix: BTreeMap<String, Interval>,
    pub public_read: bool,
    pub(crate) skip_md5: bool,
    pub origin: Option<OriginUrl>,
    pub(crate) origin_user: Option<String>,
    pub origin_secret: Option<Secret>,
    pub origin_secret_file: Option<PathBuf>,
    origin_secret_env: Option<String>,
    pub origin_ca_file: Option<PathBuf>,
    pub(crate) origin_endpoint: Option<String>,
    pub(crate) origin_region: Option<String>,
    pub(crate) origin_read_only: bool,
    pub(crate) origin_check_ranges: bool,
    origin_timeout: Option<Period>,
    revalidate_after: Option<MaxAge>,
    mirror_of: Option<String>,
}

/// All that an origin is made from, its files' contents included. While it stays the same, so does the origin.
#[derive(PartialEq)]
pub struct OriginSettings {
    config: BucketConfig,
    secret: Option<Secret>,
    ca: Option<Vec<u8>>,
}

impl BucketConfig {
    pub fn check_origin(&self) -> anyhow::Result<()> {
        let has_secret = self.origin_secret.is_some()
            || self.origin_secret_file.is_some()
            || self.origin_secret_env.is_some();
        let has_s3_keys = self.origin_endpoint.is_some() || self.origin_region.is_some();
        let is_registry = matches!(self.origin, Some(OriginUrl::Registry(_)));
        ensure!(is_registry || self.mirror_of.is_none(), "mirror_of is only for an oci+ origin");
        let Some(origin) = &self.origin else {
            let has_other_keys = self.origin_user.is_some()
                || self.origin_ca_file.is_some()
                || self.origin_read_only
                || self.origin_check_ranges
                || self.origin_timeout.is_some()
                || self.revalidate_after.is_some();
            ensure!(
                !(has_secret || has_s3_keys || has_other_keys),
                "it has settings for an origin, but no origin"
            );
            return Ok(());
        };
        let is_s3 = matches!(origin, OriginUrl::S3 { .. });
        ensure!(self.mode != Some(BucketMode::Store), "a bucket with an origin is a cache: remove its mode");
        ensure!(is_s3 || !has_s3_keys, "origin_endpoint and origin_region are only for an s3:// origin");
        ensure!(
            has_secret || self.origin_user.is_none(),
            "origin_user needs origin_secret, origin_secret_file or origin_secret_env"
        );
        ensure!(!(is_s3 && has_secret) || self.origin_user.is_some(), "give the access key as origin_user");
        let is_web =
            |text: &String| Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        ensure!(self.origin_endpoint.iter().all(is_web), "origin_endpoint is http://HOST or https://HOST");
        let is_plain = |text: &String| text.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(self.origin_user.iter().all(is_plain), "origin_user is a single word of printable ASCII");
        // It becomes part of a host name, and the S3 client panics on a malformed one.
        let is_label =
            |text: &String| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        ensure!(self.origin_region.iter().all(is_label), "origin_region has only letters, digits, - and _");
        Ok(())
    }

    pub(crate) fn expires_anything(&self) -> bool {
        self.max_age.is_some() || !self.max_age_by_prefix.is_empty()
    }

    /// The longest prefix that the key has decides. `None` is for ever.
    pub(crate) fn max_age_of(&self, key: &[u8]) -> Option<Duration> {
        let rule = self.max_age_by_prefix.iter().rfind(|(prefix, _)| key.starts_with(prefix.as_bytes()));
        rule.map_or(self.max_age.map(|age| age.0), |(_, age)| age.0)
    }

    /// What clients call the registry that this bucket mirrors.
    pub(crate) fn mirrored_registry(&self) -> Option<String> {
        let Some(OriginUrl::Registry(url)) = &self.origin else { return None };
        // With a path it has only a part of that host, under other names.
        (self.mirror_of.is_some() || url.path() == "/").then_some(())?;
        let host = self.mirror_of.as_deref().unwrap_or(url.authority()).to_ascii_lowercase();
        Some(if host.ends_with(".docker.io") { DOCKER_HUB.into() } else { host })
    }

    pub(crate) fn read_origin_secret(&self) -> anyhow::Result<Option<Secret>> {
        let (file, variable) = (self.origin_secret_file.as_deref(), self.origin_secret_env.as_deref());
        Secret::find("origin_secret", self.origin_secret.as_ref(), file, variable)
    }

    pub(crate) fn read_origin_settings(&self) -> anyhow::Result<OriginSettings> {
        let config = Self {
            mode: None,
            max_size: None,
            max_age: None,
            max_age_by_prefix: BTreeMap::new(),
            public_read: false,
            skip_md5: false,
            revalidate_after: None,
            ..self.clone()
        };
        Ok(OriginSettings { config, secret: self.read_origin_secret()?, ca: self.read_origin_ca()? })
    }

    /// Whether both origins hold the same objects, whatever the way to reach them.
    pub(crate) fn has_origin_of(&self, other: &Self) -> bool {
        (&self.origin, &self.origin_endpoint) == (&other.origin, &other.origin_endpoint)
    }

    pub(crate) fn read_origin_ca(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(path) = &self.origin_ca_file else { return Ok(None) };
        let text = fs::read_to_string(path).with_context(|| format!("origin_ca_file {}", path.display()))?;
        ensure!(
            text.contains("BEGIN CERTIFICATE"),
            "origin_ca_file {} holds no PEM certificate",
            path.display()
        );
        Ok(Some(text.trim_start_matches('\u{feff}').into()))
    }

    pub(crate) fn origin_timeout(&self) -> Duration {
        self.origin_timeout.map_or(DEFAULT_TIMEOUT, |period| period.0)
    }

    pub(crate) fn revalidate_after(&self) -> Duration {
        // CI asks for a commit that was pushed a second ago.
        let is_git = matches!(self.origin, Some(OriginUrl::Git(_)));
        self.revalidate_after
            .map_or(if is_git { Duration::ZERO } else { DEFAULT_REVALIDATE_AFTER }, |age| age.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> anyhow::Result<OriginUrl> {
        text.to_owned().try_into()
    }

    #[test]
    fn each_kind_of_origin_is_read_with_or_without_a_last_slash() {
        let s3 = |prefix: &str| OriginUrl::S3 { bucket: "data".into(), prefix: prefix.into() };
        let quern = OriginUrl::Quern { server: "https://core/q".into(), bucket: "abc".parse().unwrap() };
        for (text, expected) in [
            ("https://core/q/v1/buckets/abc", quern),
            ("lfs+https://git/a.git/info/lfs", OriginUrl::Lfs("https://git/a.git/info/lfs".parse().unwrap())),
            ("oci+https://registry", OriginUrl::Registry("https://registry".parse().unwrap())),
            ("web+http://site/a+b", OriginUrl::Web("http://site/a+b".parse().unwrap())),
            ("hf+https://hub", OriginUrl::Hub("https://hub".parse().unwrap())),
            ("git+https://git/team", OriginUrl::Git("https://git/team".parse().unwrap())),
            ("s3://data", s3("")),
            ("s3://data/a b/c", s3("a b/c/")),
        ] {
            assert_eq!(parse(text).unwrap(), expected);
            assert_eq!(parse(&format!("{text}/")).unwrap(), expected);
        }
    }

    #[test]
    fn a_bad_origin_is_refused_without_being_repeated() {
        for text in [
            "",
            "core:7070",
            "http://core:7070",
            "npm+http://core/v1/buckets/abc",
            "ftp://core/v1/buckets/abc",
            "http://core/v1/buckets/abc/names",
            "http://me:8675309@core/v1/buckets/abc",
            "lfs+https://git/lfs?token=8675309",
            "s3://me:8675309@data",
            "s3:///prefix",
            "s3://data//prefix",
        ] {
            assert!(!parse(text).unwrap_err().to_string().contains("8675309"), "{text}");
        }
    }
}
