//! Container images: what their parts are called, and what a manifest refers to.

mod invalid;
mod manifest;
mod names;

pub use self::{
    invalid::Invalid,
    manifest::{INDEX_TYPE, MANIFEST_TYPES, MAX_MANIFEST_BYTES, Manifest, Part},
    names::{Digest, Item, Reference, Repository, Tag},
};
