//! The `quern` binary: the daemon and the commands that talk to it.
//!
//! A module uses only those to its left:
//!
//! ```text
//! config < logging | metrics < requests < listener < web < native | s3 | lfs | cache | oci | mirror | git
//!     | status < routes < daemon < cli
//! ```

mod cache;
mod cli;
mod config;
mod daemon;
mod git;
mod lfs;
mod listener;
mod logging;
mod metrics;
mod mirror;
mod native;
mod oci;
mod requests;
mod routes;
mod s3;
mod status;
mod web;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
