//! Reading a repository's objects: `scan` and `loose` find them, `families` orders them, and `resolve` and `cache`
//! give their bytes.

mod cache;
mod entry;
mod families;
mod loose;
mod resolve;
mod scan;
mod table;

pub use self::{
    cache::Cache,
    entry::{LARGE_BYTES, NONE},
    resolve::{Content, Visit},
    table::Objects,
};
