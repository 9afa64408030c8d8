//! What the engine is told, what it tells, and how it fails.

pub(crate) mod error;
pub(crate) mod git;
pub(crate) mod report;
pub(crate) mod settings;
