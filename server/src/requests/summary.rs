//! A request that has ended, as the logs tell it. docs/monitoring.md lists the fields.

use std::net::SocketAddr;

use quern_proto::BucketName;
use serde::Serialize;

/// It has no place for a header or the query, where secrets and signatures travel.
#[derive(Serialize)]
pub struct Summary<'a> {
    pub time: String,
    pub peer: SocketAddr,
    pub token: Option<&'a str>,
    pub method: &'a str,
    pub path: &'a str,
    pub bucket: Option<BucketName>,
    pub status: u16,
    pub error: Option<&'a str>,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub duration_us: u64,
    pub finished: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<&'a str>,
}
