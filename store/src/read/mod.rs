//! Reading: a client gets the exact bytes or an error.

pub mod chunks;
pub mod lists;
mod packed;
mod reader;
mod recency;
mod slots;

pub use self::{
    reader::{Reader, Readers},
    recency::Uses,
};
