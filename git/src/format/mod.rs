//! Git's formats, as bytes in memory. No reader here trusts its input.

pub mod bitmap;
pub mod commit;
pub mod config;
pub mod delta;
pub mod differ;
pub mod entry;
pub mod pack_index;
pub mod staging;
pub mod tree;
pub mod zlib;
