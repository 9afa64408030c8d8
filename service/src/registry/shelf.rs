//! One repository's names in this node's store. All of it blocks.

use std::sync::Arc;

use quern_store::{Hold, HoldKey};

use crate::{
    error::{Error, Result},
    image::{MAX_MANIFEST_BYTES, Manifest, Repository},
    local::Local,
};

/// The topic of a note for each repository, so that finding them takes no walk through a bucket's other names.
pub const REPOSITORIES: &str = "images";

pub struct Shelf<'a> {
    pub local: &'a Local,
    pub repository: &'a Repository,
}

impl Shelf<'_> {
    pub async fn run<T: Send + 'static>(
        local: &Arc<Local>,
        repository: &Repository,
        work: impl FnOnce(Shelf) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let repository = repository.clone();
        local.blocking(move |local| work(Shelf { local, repository: &repository })).await
    }

    /// Adds up what `release` gives for each of a bucket's repositories.
    pub fn sum_over_all(local: &Local, release: impl Fn(&Shelf) -> Result<usize>) -> Result<usize> {
        let mut released = 0;
        for (name, _) in local.store().list_notes(&local.name, REPOSITORIES, &[], &[], usize::MAX)? {
            let Ok(repository) = String::from_utf8_lossy(&name).parse() else { continue };
            match release(&Shelf { local, repository: &repository }) {
                Err(Error::Store(cause @ quern_store::Error::Damaged(_))) => {
                    tracing::warn!(
                        "all of {}/{repository} stays, since a manifest cannot be read: {cause}",
                        local.name
                    );
                }
                outcome => released += outcome?,
            }
        }
        Ok(released)
    }

    pub fn is_enrolled(&self) -> Result<bool> {
        Ok(self
            .local
            .store()
            .note(&self.local.name, REPOSITORIES, self.repository.to_string().as_bytes())?
            .is_some())
    }

    pub fn enrol(&self) -> Result<()> {
        if self.is_enrolled()? { Ok(()) } else { self.swap_note(None, Some(&[])) }
    }

    pub fn strike_off(&self) -> Result<()> {
        self.swap_note(Some(&[]), None)
    }

    fn swap_note(&self, expected: Option<&[u8]>, new: Option<&[u8]>) -> Result<()> {
        let (Local { name, .. }, key) = (self.local, self.repository.to_string());
        match self.local.store().swap_note(name, REPOSITORIES, key.as_bytes(), expected, new) {
            Err(quern_store::Error::Precondition) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// `None` if it has gone, or is no manifest.
    pub fn manifest(&self, key: &HoldKey) -> Result<Option<(Hold, Manifest)>> {
        let Some((hold, reader)) = self.local.store().read_hold(&self.local.name, key)? else {
            return Ok(None);
        };
        let mut bytes = vec![0; reader.size().min(MAX_MANIFEST_BYTES as u64) as usize];
        reader.read_at(0, &mut bytes)?;
        Ok(Manifest::parse(&bytes).ok().map(|manifest| (hold, manifest)))
    }
}
