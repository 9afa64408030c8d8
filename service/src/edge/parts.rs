//! What belongs to a mirror's copy: an image's layers, or a model's files.

use std::{collections::HashSet, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    error::Result,
    local::Local,
    origin::{key::OriginKey, watched::Origin},
};

const PARTS_AT_ONCE: usize = 4;
const MAX_LISTING_BYTES: u64 = 16 << 20;

pub struct Parts<'a> {
    pub origin: &'a Origin,
    pub local: &'a Arc<Local>,
}

impl Parts<'_> {
    /// Gives `first` and its parts at any depth. Each part is visited before its copy is read for more.
    pub async fn walk<F: Future<Output = Result<()>>>(
        &self,
        first: OriginKey,
        visit: impl Fn(OriginKey) -> F,
    ) -> Result<HashSet<OriginKey>> {
        let (mut seen, mut unread) = (HashSet::from([first.clone()]), vec![first]);
        while let Some(key) = unread.pop() {
            let mut parts = self.of(&key).await?;
            parts.retain(|part| seen.insert(part.clone()));
            stream::iter(parts.clone())
                .map(&visit)
                .buffer_unordered(PARTS_AT_ONCE)
                .try_collect::<()>()
                .await?;
            unread.extend(parts);
        }
        Ok(seen)
    }

    async fn of(&self, key: &OriginKey) -> Result<Vec<OriginKey>> {
        let Some(mirror) = self.origin.mirror().filter(|mirror| mirror.may_have_parts(&key.text)) else {
            return Ok(Vec::new());
        };
        let held = key.hold_key();
        let read = move |local: &Local| local.read_small(&held, MAX_LISTING_BYTES);
        let bytes = self.local.blocking(read).await?.and_then(|(_, bytes)| bytes).unwrap_or_default();
        Ok(mirror
            .parts(&key.text, &bytes)
            .into_iter()
            .map(|text| OriginKey { text, kind: key.kind })
            .collect())
    }
}
