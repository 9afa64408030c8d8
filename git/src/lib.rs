//! Checks and repacks ordinary Git repositories, with the byte work on a card or on all cores.
//!
//! It is not offered to other programs, and any release may change it.
//!
//! A module uses only those to its left:
//!
//! ```text
//! types < format < repository < objects < crew < history < check < repack
//! ```

mod check;
mod crew;
mod format;
mod history;
mod objects;
mod repack;
mod repository;
#[cfg(test)]
mod tests;
mod types;

pub use self::{
    check::{Checked, fsck},
    crew::{Crew, Effort},
    repack::{Repacked, repack},
    repository::packed_bytes,
    types::{
        error::{Error, Result},
        finding::{Finding, Severity},
    },
};
