//! End-to-end tests, which start the real binary. They are one target, so that they link once.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod api;
mod cache;
mod cli;
mod daemon;
mod edge;
mod format;
mod harness;
mod health;
mod lfs;
mod mirror;
mod oci;
mod s3;
mod soak;
