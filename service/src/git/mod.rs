//! Git mirrors. Stock `git` fetches and negotiates, and its answers are cached in the pool. docs/git.md describes them.

mod answers;
mod flights;
mod folder;
mod metrics;
mod mirror;
mod program;
mod table;
pub(crate) mod upkeep;

pub use self::{answers::Question, table::Mirrors};
pub use crate::origin::git_terms::{InvalidPath, RepositoryPath};
