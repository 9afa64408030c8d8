//! The keys of the tables. Numbers are big-endian, and a zero byte ends a bucket's name.

use quern_proto::{BucketName, ObjectId};

use super::rows::Slot;
use crate::types::{Error, HoldKey, HoldKind, Result};

pub const TOTALS: &[u8] = b"totals";
pub const SLOT_LEASE: &[u8] = b"lease/slot";
pub const FILE_LEASE: &[u8] = b"lease/file";
pub const MANIFEST_LEASE: &[u8] = b"lease/manifest";
pub const BUCKETS: &[u8] = b"bucket/";
pub const DAMAGED_SLOTS: &[u8] = b"damaged-slot/";
pub const DAMAGED_OBJECTS: &[u8] = b"damaged-object/";
pub const JOBS: &[u8] = b"job/";

pub fn slot(slot: Slot) -> [u8; 8] {
    slot.0.to_be_bytes()
}

/// In the sketches table, whose other keys have eight bytes.
pub fn viewpoint(of: Slot) -> Vec<u8> {
    after(&slot(of))
}

pub fn page(manifest: u64, end_offset: u64) -> [u8; 16] {
    (u128::from(manifest) << 64 | u128::from(end_offset)).to_be_bytes()
}

pub fn bucket(name: &BucketName) -> Vec<u8> {
    [BUCKETS, name.as_str().as_bytes()].concat()
}

pub fn damaged_slot(damaged: Slot) -> Vec<u8> {
    [DAMAGED_SLOTS, &slot(damaged)].concat()
}

pub fn damaged_object(id: ObjectId) -> Vec<u8> {
    [DAMAGED_OBJECTS, id.as_bytes()].concat()
}

/// What a bucket's keys begin with in the holds, members and notes tables.
pub fn within(bucket: &BucketName) -> Vec<u8> {
    [bucket.as_str().as_bytes(), &[0]].concat()
}

pub fn hold(bucket: &BucketName, kind: HoldKind, key: &[u8]) -> Vec<u8> {
    [bucket.as_str().as_bytes(), &[0, kind as u8], key].concat()
}

pub fn member(bucket: &BucketName, id: ObjectId) -> Vec<u8> {
    [bucket.as_str().as_bytes(), &[0], id.as_bytes()].concat()
}

/// The row in the members table that leads from an object back to a hold. A hold by id needs none.
pub fn holder(bucket: &BucketName, id: ObjectId, key: &HoldKey) -> Option<Vec<u8>> {
    (key.kind != HoldKind::Id)
        .then(|| [bucket.as_str().as_bytes(), &[0], id.as_bytes(), &[key.kind as u8], &key.key].concat())
}

pub fn note(bucket: &BucketName, topic: &str, key: &[u8]) -> Vec<u8> {
    [bucket.as_str().as_bytes(), &[0], topic.as_bytes(), &[0], key].concat()
}

/// The first key after `key`.
pub fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

fn malformed() -> Error {
    Error::Damaged("a key is malformed".into())
}

/// The number that `bytes` begins with.
pub fn parse_number(bytes: &[u8]) -> Result<u64> {
    bytes.first_chunk().map(|bytes| u64::from_be_bytes(*bytes)).ok_or_else(malformed)
}

/// The manifest's number and the page's end offset.
pub fn parse_page(bytes: &[u8]) -> Result<(u64, u64)> {
    Ok((parse_number(bytes)?, parse_number(&bytes[8..])?))
}

pub fn parse_id(bytes: &[u8]) -> Result<[u8; 32]> {
    bytes.first_chunk().copied().ok_or_else(malformed)
}

pub fn parse_bucket(bytes: &[u8]) -> Result<BucketName> {
    str::from_utf8(bytes).ok().and_then(|text| text.parse().ok()).ok_or_else(malformed)
}

/// A kind and a key.
pub fn parse_hold_key(bytes: &[u8]) -> Result<HoldKey> {
    let (kind, key) = bytes.split_first().ok_or_else(malformed)?;
    Ok(HoldKey::new(HoldKind::from_byte(*kind).ok_or_else(malformed)?, key))
}

/// A whole key of the holds table.
pub fn parse_hold(bytes: &[u8]) -> Result<(BucketName, HoldKey)> {
    let end = bytes.iter().position(|&byte| byte == 0).ok_or_else(malformed)?;
    Ok((parse_bucket(&bytes[..end])?, parse_hold_key(&bytes[end + 1..])?))
}
