//! What is stored of an open upload, and the keys of its parts.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use quern_proto::Name;
use quern_store::{HoldKey, HoldKind, Metadata};
use serde::{Deserialize, Serialize};

pub(super) use crate::edge::OPEN_UPLOADS as TOPIC;
use crate::error::{Error, Result};
pub use crate::origin::backend::MAX_PARTS;

/// Its JSON is part of the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OpenUpload {
    pub name: Name,
    /// Hex digits. Those of S3's uploads sort by age.
    pub id: String,
    pub started: SystemTime,
    pub metadata: Metadata,
}

impl OpenUpload {
    pub fn new(name: Name, metadata: Metadata) -> std::result::Result<Self, getrandom::Error> {
        let started = SystemTime::now();
        let micros = started.duration_since(UNIX_EPOCH).unwrap_or(Duration::ZERO).as_micros();
        Ok(Self { name, id: format!("{micros:016x}{:016x}", getrandom::u64()?), started, metadata })
    }

    /// Uploads are listed in the order of this.
    pub fn sort_key(name: &str, id: &str) -> Vec<u8> {
        format!("{name}\0{id}").into()
    }

    pub fn part_key(&self, number: u16) -> HoldKey {
        HoldKey::new(HoldKind::Part, format!("{}/{number:05}", self.id))
    }

    pub(super) fn decode(note: &[u8]) -> Result<Self> {
        serde_json::from_slice(note).map_err(|cause| damaged(&cause.to_string()))
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(|cause| quern_store::Error::Invalid(cause.to_string()).into())
    }
}

/// The upload's id and the part's number.
pub(super) fn parse_part_key(key: &HoldKey) -> Result<(&str, u16)> {
    let fields = str::from_utf8(&key.key).ok().and_then(|text| text.split_once('/'));
    fields.and_then(|(id, number)| Some((id, number.parse().ok()?))).ok_or_else(|| damaged(&key.to_string()))
}

fn damaged(what: &str) -> Error {
    quern_store::Error::Damaged(format!("a multipart upload cannot be read: {what}")).into()
}
