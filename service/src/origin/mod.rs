//! Origins: where a bucket's objects really live, when this node keeps only copies. docs/edge.md says what
//! a user gets.
//!
//! Each kind of origin is a module with the traits of `backend`, and `configure` picks one. `watched` adds
//! time limits and retries, and `probe` tells an outage from trouble with one object. `edge` joins that to the local store.

pub mod backend;
pub mod condition;
pub mod configure;
mod git;
pub mod git_terms;
pub mod http;
pub mod hub;
pub mod key;
mod lfs;
pub mod link;
pub mod metrics;
mod oci;
mod pages;
pub mod probe;
mod pulse;
mod quern;
mod retry;
mod s3;
pub mod watched;
mod web;
