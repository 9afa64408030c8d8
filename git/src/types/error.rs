//! Why a check or a repack did not run to its end. Damage that a check finds is a finding instead.

use std::{io, path::Path};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Damaged(String),
    #[error("{0}: {1}")]
    Io(String, io::Error),
    #[error("it was told to stop")]
    Stopped,
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io(path.display().to_string(), cause)
    }
}
