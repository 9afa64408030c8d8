//! Moving only what changed, and buckets with an origin. tests/interop has git-lfs, MinIO and nginx.

mod bad_days;
mod changes;
mod commands;
mod faults;
pub mod front;
mod lfs_origin;
mod model;
mod offline;
pub mod origin;
mod ranges;
mod reads;
pub mod relay;
mod room;
mod s3_origin;
mod stored;
mod tls;
mod writes;

const MIB: usize = 1 << 20;
const NAMES: &str = "/v1/buckets/files/names";
const OBJECTS: &str = "/v1/buckets/files/objects";
