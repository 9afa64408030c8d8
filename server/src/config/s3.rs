//! The `[s3]` table.

use std::time::Duration;

use quern_service::config::Period;
use serde::Deserialize;

use super::address::Address;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct S3Config {
    pub listen: Option<Address>,
    pub domains: Vec<String>,
    pub cors_origins: Vec<String>,
    pub multipart_expiry: Period,
}

impl Default for S3Config {
    fn default() -> Self {
        Self {
            listen: None,
            domains: vec!["s3.localhost".into()],
            cors_origins: Vec::new(),
            multipart_expiry: Period(Duration::from_hours(7 * 24)),
        }
    }
}
