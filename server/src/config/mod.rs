//! The daemon's settings, and where they come from. `config.toml` describes each one.

mod address;
mod changes;
mod doubts;
mod file;
mod limits;
mod log;
mod s3;
mod settings;
mod sources;

pub use self::{
    file::read as read_file,
    limits::Limits,
    log::{LogFormat, LogLevel, LogTarget},
    s3::S3Config,
    settings::{Config, TlsConfig},
    sources::Sources,
};
