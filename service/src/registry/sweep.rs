//! Releases the blobs that no manifest of their repository uses.

use std::collections::HashSet;

use quern_proto::ObjectId;
use quern_store::HoldKind;

use super::{Registry, shelf::Shelf};
use crate::{
    error::Result,
    image::{Digest, Item},
    local::Local,
};

#[derive(Default)]
struct Uses {
    manifests: HashSet<ObjectId>,
    blobs: HashSet<Digest>,
}

impl Uses {
    /// Reads the manifests that it has not seen yet.
    fn catch_up(&mut self, shelf: &Shelf) -> Result<()> {
        for prefix in [shelf.repository.manifests_prefix(), shelf.repository.tags_prefix()] {
            shelf.local.walk(HoldKind::Name, &prefix, |page| {
                for (key, listed) in page {
                    if !self.manifests.contains(&listed.object)
                        && let Some((hold, manifest)) = shelf.manifest(&key)?
                    {
                        self.manifests.insert(hold.object);
                        self.blobs
                            .extend(manifest.parts().iter().flatten().filter_map(|part| part.item.digest()));
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl Registry {
    /// Blocks. Gives the number of blobs that went.
    pub(crate) fn sweep(&self, local: &Local) -> Result<usize> {
        Shelf::sum_over_all(local, |shelf| self.sweep_one(shelf))
    }

    fn sweep_one(&self, shelf: &Shelf) -> Result<usize> {
        let (local, mut uses, mut released) = (shelf.local, Uses::default(), 0);
        let blobs = shelf.repository.blobs_prefix();
        uses.catch_up(shelf)?;
        let is_unused = |uses: &Uses, name: &[u8]| matches!(Item::parse(&String::from_utf8_lossy(name)), Some((_, Item::Blob(it))) if !uses.blobs.contains(&it));
        local.walk(HoldKind::Name, &blobs, |mut page| {
            page.retain(|(key, hold)| {
                hold.modified.elapsed().is_ok_and(|age| age > self.blob_grace) && is_unused(&uses, &key.key)
            });
            if !page.is_empty() {
                let _alone = self.adding.blocking_write();
                uses.catch_up(shelf)?;
                page.retain(|(key, _)| is_unused(&uses, &key.key));
                released += local.store().release_unchanged(&local.name, page)?.len();
            }
            Ok(())
        })?;
        if uses.manifests.is_empty() {
            let _alone = self.adding.blocking_write();
            uses.catch_up(shelf)?;
            if uses.manifests.is_empty()
                && local.store().list_holds(&local.name, HoldKind::Name, blobs.as_bytes(), &[], 1)?.is_empty()
            {
                shelf.strike_off()?;
            }
        }
        Ok(released)
    }
}
