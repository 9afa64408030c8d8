//! The S3 port, by hand. tests/interop runs the real clients against it.

mod access;
mod bodies;
pub mod client;
mod everyday;
mod lifecycle;
mod lists;
mod multipart;
mod objects;
mod pool;
mod tags;
mod unsupported;
