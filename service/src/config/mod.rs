//! The tables of the configuration that the service reads. `config.toml` describes each setting.

mod bucket;
mod engine;
mod jobs;
mod period;
mod secret;
mod tokens;

pub(crate) use self::bucket::{DOCKER_HUB, OriginSettings, OriginUrl};
pub use self::{
    bucket::BucketConfig,
    engine::EngineConfig,
    jobs::{GcConfig, RepackConfig, ScrubConfig},
    period::{Interval, Period},
    secret::Secret,
    tokens::{BucketScope, Expiry, TokenConfig, TokenName},
};
