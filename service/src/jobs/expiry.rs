//! Releases what is older than its bucket's `max_age` or lifecycle rules allow. On an edge, those are only copies.

use quern_store::{Hold, HoldKey, HoldKind};

use crate::{
    config::{BucketConfig, OriginUrl},
    error::Result,
    lifecycle::{self, Rule},
    local::{LASTING_KINDS, Local},
    registry::Registry,
};

/// Blocks. Gives the number of keys that went.
pub fn run(local: &Local, config: &BucketConfig, images: &Registry) -> Result<u64> {
    let rules = lifecycle::load(local)?;
    if rules.is_empty() && !config.expires_anything() {
        return Ok(0);
    }
    let (store, mut pins) = (local.store(), local.store().pinned(&local.name)?);
    if matches!(config.origin, Some(OriginUrl::Registry(_))) {
        // An image is pinned by its repository's digests, and needs its tags too.
        let tags = |pin: &HoldKey| Some(HoldKey::new(pin.kind, [pin.key.strip_suffix(b"@")?, b":"].concat()));
        pins.extend(Vec::from_iter(pins.iter().filter_map(tags)));
    }
    let is_expired = |HoldKey { kind, key }: &HoldKey, hold: &Hold| {
        let configured = config.max_age_of(if *kind == HoldKind::Id { &[] } else { key });
        let by_rule = Rule::limit(&rules, key, |rule| rule.expire_days).filter(|_| *kind == HoldKind::Name);
        let age = hold.modified.elapsed().unwrap_or_default();
        configured.into_iter().chain(by_rule).any(|limit| age > limit)
            && !pins.iter().any(|pin| pin.kind == *kind && key.starts_with(&pin.key))
    };
    let mut released = images.expire(local, &is_expired)?;
    for kind in LASTING_KINDS {
        local.walk(kind, "", |page| {
            let mut due = Vec::new();
            for (key, hold) in page {
                if is_expired(&key, &hold) && !Registry::has_charge_of(local, &key)? {
                    due.push((key, hold));
                }
            }
            released += if due.is_empty() { 0 } else { store.release_unchanged(&local.name, due)?.len() };
            Ok(())
        })?;
    }
    Ok(released as u64)
}
