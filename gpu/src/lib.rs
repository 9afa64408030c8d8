//! The engine: cuts, hashes and compresses uploads on the GPU or the CPU, whichever serves better.
//!
//! This crate is internal to the daemon. Any of its items may change in any release.
//!
//! A module uses only those to its left: `types < memory < work < card | cpu < schedule < engine`.

mod card;
mod cpu;
mod engine;
mod memory;
mod schedule;
#[cfg(test)]
mod tests;
mod types;
mod work;

/// For the crate that checks and repacks Git repositories, and not offered to other programs.
#[doc(hidden)]
pub mod git {
    pub use crate::{
        card::desk::{Built, Desk},
        engine::desks::{Desks, OwnDesks},
        types::git::{DeskSize, HashKind, INDEX_STRIDE, Kind, Made, Pair, Purpose, Recipe, index_slots},
    };
}

pub use card::{
    cuda::{OLDEST_CARD, OLDEST_DRIVER},
    driver::count_cards,
    telemetry::CardStatus,
};
pub use engine::{
    download::Decoding,
    handle::Engine,
    measure::{Load, Measured, Work},
};
pub use memory::download::DownloadBuffer;
pub use types::{
    error::{Error, UploadError},
    report::{BatchReport, Observer, Path, Retirement, ShadowReport},
    settings::{Mode, Settings},
};
pub use work::{
    body::Body,
    sink::{Claims, Refused, Sink},
};
