//! The pack cache. What `git upload-pack` answers is kept as an object, for all who ask the same of the same refs.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use quern_store::{HoldKey, HoldKind, NewHold};

use super::{
    flights::Flights,
    metrics::GitMetrics,
    mirror::Mirror,
    program::{Call, Output},
};
use crate::{
    buckets::open::Readable,
    error::{Error, Result},
    keeper::{Found, Keeper, Locator},
    local::Local,
    origin::git_terms::packets,
};

/// One request of a client.
#[derive(Clone)]
pub struct Question {
    pub speaks_version_2: bool,
    /// `None` asks for the advertisement.
    pub body: Option<Bytes>,
}

impl Question {
    /// What the answer depends on, and whether that has a pack. `None` for a step of a negotiation, which nobody repeats.
    fn essence(&self) -> Option<(blake3::Hash, bool)> {
        let mut lines = packets(self.body.as_deref().unwrap_or_default())?;
        let has = |start: &[u8]| lines.iter().any(|line| line.starts_with(start));
        let (is_done, is_negotiating) = (has(b"done"), has(b"have "));
        lines.retain(|line| !line.starts_with(b"agent=") && !line.starts_with(b"session-id="));
        let mut hasher = blake3::Hasher::new();
        hasher.update(&[self.speaks_version_2.into(), self.body.is_some().into()]);
        lines.iter().for_each(|line| _ = hasher.update(&line.len().to_le_bytes()).update(line));
        (is_done || !is_negotiating).then(|| (hasher.finalize(), is_done))
    }

    async fn put_to(self, mirror: &Mirror) -> Result<Output> {
        let listing = self.body.is_none().then_some("--advertise-refs");
        let arguments =
            Vec::from_iter(["upload-pack", "--stateless-rpc"].into_iter().chain(listing).chain(["."]));
        let (input, speaks_version_2) = (self.body.unwrap_or_default(), self.speaks_version_2);
        mirror
            .git
            .start(
                &mirror.folder.0,
                Call { arguments: &arguments, input, speaks_version_2, ..Call::default() },
            )
            .await
    }
}

#[derive(Default)]
pub struct Answers(Flights<Vec<u8>, bool>);

fn prefix_of(mirror: &Mirror) -> String {
    format!("git/{}/", mirror.folder.0.file_stem().unwrap_or_default().display())
}

impl Answers {
    pub async fn get(
        &self,
        bucket: &Readable,
        mirror: Arc<Mirror>,
        question: Question,
        metrics: &GitMetrics,
    ) -> Result<Output> {
        let Some((essence, has_pack)) = question.essence() else { return question.put_to(&mirror).await };
        let text = format!("{}{:016x}/{essence}", prefix_of(&mirror), mirror.generation());
        let (key, local) = (HoldKey::new(HoldKind::CacheKey, text), bucket.local());
        let read = async || {
            let whole = |found: Found| ((), Some(0..found.size));
            local.get(Locator::Key(key.clone()), whole).await.ok().and_then(|((), content)| content)
        };
        let mut content = read().await;
        if content.is_none() {
            let made = has_pack.then(|| metrics.packs_made.clone());
            let (local, mirror, question, key) =
                (Arc::clone(local), Arc::clone(&mirror), question.clone(), key.clone());
            let keeping = self.0.join(key.key.clone(), async move {
                // The last flight may have landed since the look.
                local.current_hold(key.clone()).await.is_ok_and(|hold| hold.is_some()) || {
                    made.inspect(|counter| counter.inc());
                    keep(&local, &mirror, question, key).await.is_ok()
                }
            });
            content = if keeping.await { read().await } else { None };
        }
        metrics.packs_sent.inc_by(has_pack.into());
        match content {
            Some(content) => Ok(content.boxed()),
            // A pool that is full does not stop a clone, and git words its own refusals.
            None => {
                metrics.packs_made.inc_by(has_pack.into());
                question.put_to(&mirror).await
            }
        }
    }
}

async fn keep(local: &Arc<Local>, mirror: &Mirror, question: Question, key: HoldKey) -> Result<()> {
    local.store().writable()?;
    let (received, _) = local.pipeline.receive(&[], None, question.put_to(mirror).await?).await?;
    let mut hold = NewHold::by_id(local.name.clone());
    hold.key = Some(key);
    received.commit(hold).await.map(drop)
}

/// Blocks. Drops the answers that were about other refs than the mirror has now.
pub fn forget_outdated(local: &Local, mirror: &Mirror) -> Result<()> {
    let prefix = prefix_of(mirror);
    let current = format!("{prefix}{:016x}/", mirror.generation());
    let walked = local.walk(HoldKind::CacheKey, &prefix, |mut page| {
        page.retain(|(key, _)| !key.key.starts_with(current.as_bytes()));
        Ok(local.store().release_unchanged(&local.name, page).map(drop)?)
    });
    match walked {
        Err(Error::Store(quern_store::Error::NoSuchBucket)) => Ok(()),
        walked => walked,
    }
}
