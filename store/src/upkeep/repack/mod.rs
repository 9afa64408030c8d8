//! Repack: rewrites bodies as zstd, against a similar chunk where that pays. See `docs/repack.md`.
//!
//! A `round` deals out `page`s of the chunks that no repack has seen. A page finds similar chunks through
//! `similar`, picks `bases` among them, holds a `contest` between the bodies that these allow, and replaces the
//! old ones through `output`.

mod bases;
mod contest;
mod output;
mod page;
mod report;
mod round;
mod similar;

pub use self::{
    output::{NewBody, Outputs, Recoding},
    report::Repacked,
    round::{RepackCrew, RepackRound, Repacker},
};
