//! Body files. They are RocksDB's SST files, but written and read here: its own writer copies each body three
//! times and drops the file from the page cache, and its reader copies it once more.

mod block;
mod handles;
mod table;
mod writer;

pub use self::{
    block::{read_body, read_unchecked},
    handles::Handles,
    writer::{SstWriter, SyncedFile},
};
