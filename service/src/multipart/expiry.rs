//! Ends the multipart uploads that their clients have abandoned.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use quern_proto::vital::Vital;

use super::{
    parts,
    upload::{MAX_PARTS, OpenUpload, TOPIC, parse_part_key},
};
use crate::{
    error::{Error, Result},
    lifecycle::{self, Rule},
    local::Local,
    pipeline::Pipeline,
};

const LONGEST_PAUSE: Duration = Duration::from_hours(1);
const NOTES_PER_PAGE: usize = 256;

/// Runs until the store closes. An upload ends once no part has come for `patience`, or as a lifecycle rule says.
pub async fn expire(pipeline: Arc<Pipeline>, patience: Duration) {
    let _vital = Vital::new("the expiry of multipart uploads");
    loop {
        for bucket in pipeline.store.buckets() {
            match expire_in(&Local::new(bucket.name.clone(), &pipeline), patience).await {
                Ok(()) => {}
                Err(Error::Store(quern_store::Error::Closed)) => return,
                Err(cause) => tracing::warn!("cannot expire uploads in {}: {cause}", bucket.name),
            }
        }
        tokio::time::sleep(LONGEST_PAUSE.min(patience / 2)).await;
    }
}

async fn expire_in(local: &Arc<Local>, patience: Duration) -> Result<()> {
    let is_old = |time: SystemTime| time.elapsed().is_ok_and(|age| age > patience);
    // Read before the notes, which precede their parts. What is left over lost its note to a crash.
    let mut orphans = uploads_with_parts(local).await?;
    let (rules, mut from) = (local.blocking(lifecycle::load).await?, Vec::new());
    loop {
        let page = move |local: &Local| {
            Ok(local.store().list_notes(&local.name, TOPIC, &[], &from, NOTES_PER_PAGE)?)
        };
        let notes = local.blocking(page).await?;
        let Some((last, _)) = notes.last() else { break };
        from = [&last[..], &[0]].concat();
        for (_, note) in notes {
            let upload = OpenUpload::decode(&note)?;
            orphans.remove(&upload.id);
            let limit = Rule::limit(&rules, upload.name.as_str().as_bytes(), |rule| rule.abort_days);
            let is_overdue = limit.is_some_and(|limit| upload.started.elapsed().is_ok_and(|age| age > limit));
            if is_overdue || is_old(upload.started) {
                let parts = parts::list(local, &upload.id, Vec::new(), MAX_PARTS.into()).await?;
                if is_overdue || parts.iter().all(|(_, part)| is_old(part.modified)) {
                    tracing::info!("the multipart upload {} in {} has expired", upload.id, local.name);
                    parts::forget_upload(local, &upload).await?;
                }
            }
        }
    }
    for id in orphans {
        parts::release(local, &id).await?;
    }
    Ok(())
}

async fn uploads_with_parts(local: &Arc<Local>) -> Result<BTreeSet<String>> {
    let (mut ids, mut from) = (BTreeSet::new(), Vec::new());
    while let Some((key, _)) = parts::list(local, "", from, 1).await?.pop() {
        let (id, _) = parse_part_key(&key)?;
        from = [id.as_bytes(), &[u8::MAX]].concat();
        ids.insert(id.to_owned());
    }
    Ok(ids)
}
