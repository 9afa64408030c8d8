//! The `[gc]`, `[scrub]` and `[repack]` tables.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use super::period::{Interval, Period};

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GcConfig {
    pub interval: Interval,
    /// How long a blob may wait for the manifest that uses it.
    pub blob_grace: Period,
}

impl Default for GcConfig {
    fn default() -> Self {
        Self {
            interval: Interval(Some(Duration::from_hours(6))),
            blob_grace: Period(Duration::from_hours(1)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScrubConfig {
    pub interval: Interval,
    /// Bytes of chunks a second, or 0 for no limit.
    pub rate: ByteSize,
}

impl Default for ScrubConfig {
    fn default() -> Self {
        Self { interval: Interval(Some(Duration::from_hours(7 * 24))), rate: ByteSize::mib(500) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RepackConfig {
    pub idle: Interval,
}

impl Default for RepackConfig {
    fn default() -> Self {
        Self { idle: Interval(Some(Duration::from_mins(1))) }
    }
}
