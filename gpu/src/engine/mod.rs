//! What the engine offers: its `handle`, and a module for each kind of request.

pub(crate) mod desks;
mod digest;
pub(crate) mod download;
pub(crate) mod handle;
pub(crate) mod measure;
mod repack;
mod upload;
