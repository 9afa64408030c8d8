//! Images expire by their tags and manifests. What a younger one needs stays, and blobs are left to the sweep.

use std::collections::HashSet;

use quern_store::{Hold, HoldKey, HoldKind};

use super::{Registry, shelf::Shelf};
use crate::{
    error::Result,
    image::{Digest, Item, Reference},
    local::Local,
    origin::backend::sha256_of,
};

type IsExpired<'a> = dyn Fn(&HoldKey, &Hold) -> bool + 'a;

fn item_of(key: &HoldKey) -> Option<Item> {
    Some(Item::parse(str::from_utf8(&key.key).ok()?)?.1)
}

impl Registry {
    /// Blocks. Whether the key is part of an image that was pushed here.
    pub(crate) fn has_charge_of(local: &Local, key: &HoldKey) -> Result<bool> {
        let parsed =
            str::from_utf8(&key.key).ok().and_then(Item::parse).filter(|(it, item)| it.key(item) == *key);
        parsed.map_or(Ok(false), |(repository, _)| Shelf { local, repository: &repository }.is_enrolled())
    }

    /// Blocks. Gives the number of keys that went.
    pub(crate) fn expire(&self, local: &Local, is_expired: &IsExpired) -> Result<usize> {
        Shelf::sum_over_all(local, |shelf| {
            let _alone = self.adding.blocking_write();
            let due = due_on(shelf, is_expired)?;
            Ok(if due.is_empty() { 0 } else { local.store().release_unchanged(&local.name, due)?.len() })
        })
    }
}

/// Tags come first, so that no crash leaves one without its manifest.
fn due_on(shelf: &Shelf, is_expired: &IsExpired) -> Result<Vec<(HoldKey, Hold)>> {
    let Shelf { local, repository } = shelf;
    let under = |prefix: String| {
        let mut holds = Vec::new();
        local
            .walk(HoldKind::Name, &prefix, |page| {
                holds.extend(page);
                Ok(())
            })
            .map(|()| holds)
    };
    let all = [repository.tags_prefix(), repository.all_referrers_prefix(), repository.manifests_prefix()];
    let all = all.into_iter().map(under).collect::<Result<Vec<_>>>()?.concat();
    let (mut due, mut needed): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|(key, hold)| is_expired(key, hold));
    let mut kept = HashSet::new();
    while let Some((key, hold)) = needed.pop().filter(|_| !due.is_empty()) {
        if !kept.insert(hold.object) {
            continue;
        }
        let parts = shelf.manifest(&key)?.and_then(|(_, manifest)| manifest.parts().ok()).unwrap_or_default();
        for key in parts
            .iter()
            .filter(|part| matches!(part.item, Item::Manifest(_)))
            .map(|part| repository.key(&part.item))
        {
            needed.extend(local.store().find_hold(&local.name, &key)?.map(|hold| (key, hold)));
        }
        // Its signatures and the like.
        if let Some(digest) = sha256_of(&hold.metadata) {
            needed.extend(under(repository.referrers_prefix(Digest(digest)))?);
        }
    }
    due.retain(|(key, hold)| {
        matches!(item_of(key), Some(Item::Manifest(Reference::Tag(_)))) || !kept.contains(&hold.object)
    });
    Ok(due)
}
