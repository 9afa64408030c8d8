//! All the settings together, and the rules between them.

use std::{collections::BTreeMap, net::Ipv4Addr, path::PathBuf};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use quern_proto::{BucketName, limits::MAX_OBJECT_BYTES, wire::BucketMode};
use quern_service::{
    Policy,
    config::{BucketConfig, EngineConfig, GcConfig, RepackConfig, ScrubConfig, TokenConfig},
};
use serde::Deserialize;

use super::{
    address::Address,
    limits::Limits,
    log::{LogFormat, LogLevel, LogTarget},
    s3::S3Config,
};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Address,
    pub plain_listen: Option<Address>,
    pub data_dir: PathBuf,
    pub max_disk: Option<ByteSize>,
    pub allow_anonymous: bool,
    pub allowed_hosts: Vec<String>,
    pub log: LogLevel,
    pub log_format: LogFormat,
    pub access_log: LogTarget,
    pub engine: EngineConfig,
    pub store: StoreConfig,
    pub limits: Limits,
    pub gc: GcConfig,
    pub scrub: ScrubConfig,
    pub s3: S3Config,
    pub repack: RepackConfig,
    pub tls: Option<TlsConfig>,
    pub buckets: BTreeMap<BucketName, BucketConfig>,
    pub tokens: Vec<TokenConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: Address((Ipv4Addr::LOCALHOST, 7070).into()),
            plain_listen: None,
            data_dir: "quern-data".into(),
            max_disk: None,
            allow_anonymous: false,
            allowed_hosts: Vec::new(),
            log: LogLevel::Info,
            log_format: LogFormat::Text,
            access_log: LogTarget::Off,
            engine: EngineConfig::default(),
            store: StoreConfig::default(),
            limits: Limits::default(),
            gc: GcConfig::default(),
            scrub: ScrubConfig::default(),
            s3: S3Config::default(),
            repack: RepackConfig::default(),
            tls: None,
            buckets: BTreeMap::new(),
            tokens: Vec::new(),
        }
    }
}

impl Config {
    /// The rules that no single value's type can state.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.data_dir.iter().all(|part| part != "~"),
            "data_dir would make a folder named ~, since only a shell expands ~: give the whole path"
        );
        let Address(listen) = self.listen;
        ensure!(
            listen.ip().to_canonical().is_loopback() || !self.tokens.is_empty() || self.allow_anonymous,
            "anyone who can reach {listen} could read and delete everything: add a token \
             (`quern token new`), or set allow_anonymous = true"
        );
        ensure!(
            self.s3.listen.is_none() || !self.tokens.is_empty(),
            "S3 clients sign with a token's name and secret, so s3.listen needs a token: run `quern token new`"
        );
        ensure!(
            self.limits.max_object_size.as_u64() <= MAX_OBJECT_BYTES,
            "limits.max_object_size is at most {}",
            ByteSize(MAX_OBJECT_BYTES)
        );
        ensure!(
            self.max_disk != Some(ByteSize(0)),
            "max_disk = 0 leaves no room: leave it out for the default"
        );
        for (name, bucket) in &self.buckets {
            let is_empty = bucket.max_size == Some(ByteSize(0));
            ensure!(!is_empty, "buckets.{name}.max_size = 0 leaves no room: leave it out for no limit");
            bucket.check_origin().with_context(|| format!("buckets.{name}"))?;
        }
        ensure!(
            self.plain_listen.is_none_or(|Address(plain)| plain.ip().to_canonical().is_loopback()),
            "plain_listen has no TLS, so it takes only a loopback address"
        );
        for origin in &self.s3.cors_origins {
            let is_origin = origin
                .split_once("://")
                .is_some_and(|(_, host)| !host.is_empty() && !host.contains(['/', '*', ' ']));
            ensure!(
                is_origin || origin == "*",
                "s3.cors_origins takes \"*\" or origins such as \"https://app.example\", with no path, and {origin:?} is neither"
            );
        }
        let hosts = self.allowed_hosts.iter().map(|host| ("allowed_hosts", host));
        for (key, host) in hosts.chain(self.s3.domains.iter().map(|host| ("s3.domains", host))) {
            let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
            ensure!(
                is_name,
                "{key} takes bare host names, with no scheme, port or *, and {host:?} is not one"
            );
        }
        Ok(())
    }

    /// The settings of buckets that the store enforces.
    pub fn bucket_rules(
        &self,
    ) -> impl Iterator<Item = (&BucketName, (Option<BucketMode>, Option<ByteSize>, bool))> {
        let rules = self.buckets.iter().map(|(name, it)| (name, (it.mode, it.max_size, it.origin.is_some())));
        rules.filter(|(_, rules)| *rules != Default::default())
    }

    /// Reads the files that hold secrets.
    pub fn policy(&self) -> anyhow::Result<Policy> {
        Policy::new(&self.tokens, &self.buckets, &self.allowed_hosts)
    }

    pub fn store_options(&self) -> quern_store::Options {
        let bytes = |size: Option<ByteSize>| size.map(|size| size.as_u64());
        let mut options = quern_store::Options::default();
        options.cache_bytes = self.store.cache.as_u64();
        options.max_disk = bytes(self.max_disk);
        options.reserve_bytes = bytes(self.store.reserve);
        options.salvage = self.store.salvage;
        for (name, bucket) in &self.buckets {
            let mode = bucket.mode.or(bucket.origin.as_ref().map(|_| BucketMode::Cache));
            if mode != bucket.mode {
                options.must_not_be_stores.push(name.clone());
            }
            let policy = quern_store::BucketPolicy { mode, max_size: bytes(bucket.max_size) };
            options.buckets.insert(name.clone(), policy);
        }
        options
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreConfig {
    pub cache: ByteSize,
    pub download_buffers: ByteSize,
    pub hot_cache: ByteSize,
    pub reserve: Option<ByteSize>,
    pub salvage: bool,
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self {
            cache: ByteSize::mib(512),
            download_buffers: ByteSize::mib(320),
            hot_cache: ByteSize::mib(256),
            reserve: None,
            salvage: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}
