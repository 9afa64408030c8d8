//! The collector gives space back, in steps whose cost does not depend on the size of the store.
//!
//! A `census` knows which slots are garbage and how much of each file is live. One step `sweep`s some rows,
//! and another `rewrite`s or drops some files. The janitor takes such steps when room is short, and a
//! `collection` takes all that there are.

mod census;
mod collection;
mod collector;
mod counts;
mod files;
mod forecast;
mod orphans;
mod rewrite;
mod sweep;

pub use self::{
    collection::{collect, give_back_files},
    collector::{Collected, Collector},
    files::ALL,
    forecast::forecast,
};
