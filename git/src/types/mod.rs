//! Ids, errors and findings.

pub mod error;
pub mod finding;
pub mod id;
