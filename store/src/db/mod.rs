//! The data folder and the database in it. No other module knows that it is RocksDB.

pub mod backup_folder;
mod batch;
pub mod blocks;
mod body_file;
mod column;
mod database;
pub mod folder;
pub mod image;
mod instance;
pub mod keys;
mod lease;
mod logs;
pub mod manifest;
mod rescue;
pub mod rows;
mod scan;
pub mod transplant;
mod tuning;
pub mod verify;

pub use self::{
    batch::Batch,
    body_file::{SstWriter, SyncedFile, read_body, read_unchecked},
    column::{Column, Family, Table},
    database::{Db, LiveFile},
    lease::Lease,
    scan::Scan,
    tuning::{DELETED_RUN_KEYS, Recovery, max_open_files},
};
