//! S3's lifecycle rules, which are one note in their bucket. A collection applies them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const TOPIC: &str = "lifecycle";

use crate::{
    buckets::open::{OpenBucket, Writable},
    error::Result,
    local::Local,
};

#[derive(Serialize, Deserialize)]
pub struct Rule {
    pub id: Option<String>,
    pub prefix: String,
    pub is_enabled: bool,
    /// Since a name was written.
    pub expire_days: Option<u32>,
    /// Since a multipart upload began.
    pub abort_days: Option<u32>,
}

impl Rule {
    /// The shortest time that any of `rules` gives this key.
    pub(crate) fn limit(rules: &[Self], key: &[u8], days: impl Fn(&Self) -> Option<u32>) -> Option<Duration> {
        let fitting = rules.iter().filter(|rule| rule.is_enabled && key.starts_with(rule.prefix.as_bytes()));
        fitting.filter_map(days).min().map(|days| Duration::from_hours(24 * u64::from(days)))
    }
}

/// Blocks.
pub(crate) fn load(local: &Local) -> Result<Vec<Rule>> {
    let note = local.store().note(&local.name, TOPIC, &[])?;
    let rules = note.map_or(Ok(Vec::new()), |note| serde_json::from_slice(&note));
    Ok(rules
        .map_err(|cause| quern_store::Error::Damaged(format!("lifecycle rules do not decode ({cause})")))?)
}

pub async fn get<Right>(bucket: &OpenBucket<Right>) -> Result<Vec<Rule>> {
    bucket.describe()?;
    bucket.local().blocking(load).await
}

pub async fn set(bucket: &Writable, rules: &[Rule]) -> Result<()> {
    bucket.describe()?;
    let note = serde_json::to_vec(rules).ok().filter(|_| !rules.is_empty());
    let replace = move |local: &Local| loop {
        let earlier = local.store().note(&local.name, TOPIC, &[])?;
        match local.store().swap_note(&local.name, TOPIC, &[], earlier.as_deref(), note.as_deref()) {
            Err(quern_store::Error::Precondition) => {}
            swapped => return Ok(swapped?),
        }
    };
    bucket.local().blocking(replace).await
}
