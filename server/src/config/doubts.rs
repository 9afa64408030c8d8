//! Settings that are allowed, but may not mean what their writer thinks.

use bytesize::ByteSize;
use quern_service::config::Secret;

use super::{address::Address, settings::Config};

/// Nobody wants a size below this, but many programs count a bare number in larger units.
const SMALLEST_LIKELY_SIZE: ByteSize = ByteSize::kib(16);

impl Config {
    pub fn log_doubts(&self) {
        doubt_size("max_disk", self.max_disk);
        doubt_size("store.cache", Some(self.store.cache));
        doubt_size("store.hot_cache", Some(self.store.hot_cache));
        doubt_size("store.download_buffers", Some(self.store.download_buffers));
        doubt_size("store.reserve", self.store.reserve);
        doubt_size("limits.max_object_size", Some(self.limits.max_object_size));
        doubt_size("scrub.rate", Some(self.scrub.rate));
        for (name, bucket) in &self.buckets {
            doubt_size(&format!("buckets.{name}.max_size"), bucket.max_size);
            doubt_secret(&format!("buckets.{name}"), "origin_secret", bucket.origin_secret.as_ref());
        }
        for token in &self.tokens {
            let owner = format!("token {}", token.name.as_str());
            doubt_secret(&owner, "secret", token.secret.as_ref());
            doubt_secret(&owner, "second_secret", token.second_secret.as_ref());
        }
    }

    pub fn log_who_may_connect(&self) {
        let is_local = |Address(address)| address.ip().to_canonical().is_loopback();
        match (self.tokens.is_empty(), is_local(self.listen)) {
            (true, true) => tracing::info!(
                "there are no tokens: every user and program on this machine may do anything, and nobody else can connect"
            ),
            (true, false) => {
                tracing::warn!("there are no tokens: anyone who can reach {} may do anything", self.listen.0);
            }
            (false, false) if self.tls.is_none() => {
                tracing::warn!("there is no [tls]: tokens cross the network in the clear");
            }
            (false, _) => {}
        }
    }
}

fn doubt_size(key: &str, size: Option<ByteSize>) {
    if let Some(ByteSize(bytes @ 1..)) = size.filter(|&size| size < SMALLEST_LIKELY_SIZE) {
        tracing::warn!(
            r#"{key} is only {bytes} bytes: if you meant more, give a unit, as in "{bytes}MiB" or "{bytes}GiB""#
        );
    }
}

fn doubt_secret(owner: &str, key: &str, secret: Option<&Secret>) {
    if secret.is_some_and(Secret::is_placeholder) {
        tracing::warn!(
            "{owner}: {key} looks like a placeholder, but nothing is expanded, so that very text is the secret: \
             to read a variable, give its name as {key}_env"
        );
    }
}
