//! The GPU path. A card (`handle`) lends `lane`s, on which `scan`, `pack`, `unpack`, `digest` and `recode` run
//! their kernels. Every call goes through `driver`, which gives it a deadline, to a `device`.

pub(crate) mod cuda;
mod deputy;
pub(crate) mod desk;
pub(crate) mod device;
pub(crate) mod digest;
pub(crate) mod driver;
mod exit;
pub(crate) mod handle;
pub(crate) mod lane;
pub(crate) mod layout;
mod libcuda;
pub(crate) mod pack;
mod plan;
pub(crate) mod recode;
pub(crate) mod scan;
#[cfg(feature = "shim")]
pub(crate) mod shim;
pub(crate) mod sight;
pub(crate) mod telemetry;
pub(crate) mod unpack;
mod verdict;
