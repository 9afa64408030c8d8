//! What mirrors need beside requests: eviction when the disk is short, and a check and a repack when the node is idle.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::Duration,
};

use quern_git::{Crew, Severity};
use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    folder::{Folder, Survey},
    mirror::Mirror,
    program::Call,
    table::Mirrors,
};
use crate::error::Result;

const RETRY_AFTER: Duration = Duration::from_mins(1);
const TICK: Duration = Duration::from_millis(500);
/// The store evicts to keep twice this free, so mirrors go only once that is not enough.
const LOW_WATER_PARTS: u64 = 32;
const MEMORY_BYTES: u64 = 512 << 20;
/// Each fetch adds a pack. Only new ones count, or a mirror that cannot be repacked would be due for ever.
const PACKS_WORTH_A_REPACK: usize = 8;
/// With so many, it does not wait for the node to be idle.
const TOO_MANY_PACKS: usize = 50;
const REPACK_CHANGES_AFTER: Duration = Duration::from_hours(24);
const CHECK_AFTER: Duration = Duration::from_hours(7 * 24);

fn is_due(Survey { packs, last_checked, packs_when_checked, .. }: Survey, is_idle: bool) -> bool {
    let patience = if packs > 1 { REPACK_CHANGES_AFTER } else { CHECK_AFTER };
    let is_recent = last_checked.is_some_and(|time| time.elapsed().is_ok_and(|age| age <= patience));
    let new_packs = packs.saturating_sub(packs_when_checked);
    new_packs >= TOO_MANY_PACKS || (is_idle && (new_packs >= PACKS_WORTH_A_REPACK || !is_recent))
}

/// Never ends.
pub async fn keep_tidy(mirrors: Arc<Mirrors>) {
    let mut swept = HashMap::new();
    loop {
        if let Err(cause) = tidy(&mirrors, &mut swept).await {
            tracing::warn!("cannot tidy the Git mirrors: {cause}");
            sleep(RETRY_AFTER).await;
        }
        sleep(TICK).await;
    }
}

/// `swept` has the generation whose outdated answers have gone, for each mirror.
async fn tidy(mirrors: &Mirrors, swept: &mut HashMap<Folder, u64>) -> Result<()> {
    let store = mirrors.pipeline.store.clone();
    let is_short =
        || store.available_bytes() <= (store.available_bytes() + store.stats().disk_bytes) / LOW_WATER_PARTS;
    let oldest = || {
        let present = mirrors.unused().into_iter().filter_map(|(_, it)| Some((it.survey()?.last_used, it)));
        present.min_by_key(|(last_used, _)| *last_used)
    };
    if is_short() && oldest().is_some() {
        // It also measures the folder anew, and so sees what the last tick has removed.
        let store = store.clone();
        spawn_blocking(move || store.evict()).await??;
        if let Some((_, mirror)) = oldest().filter(|_| is_short()) {
            mirror.remove().await?;
            mirrors.metrics.evicted.inc();
        }
    }
    for (bucket, mirror) in mirrors.unused() {
        if swept.insert(mirror.folder.clone(), mirror.generation()) != Some(mirror.generation()) {
            mirrors.forget_outdated(bucket, Arc::clone(&mirror)).await?;
        }
        if mirror.survey().is_none() {
            // A clone that its client gave up may have left a part.
            if let Ok(_turn) = mirror.turn.try_lock() {
                mirror.on_disk(Folder::abandon).await?;
            }
            swept.remove(&mirror.folder);
            mirrors.strike_off(mirror);
        }
    }
    let sizes = Vec::from_iter(mirrors.all().iter().filter_map(|(_, mirror)| Some(mirror.survey()?.bytes)));
    mirrors.metrics.mirrors.set(sizes.len() as i64);
    mirrors.metrics.bytes.set(sizes.iter().sum::<u64>().cast_signed());
    Ok(())
}

/// Never ends. The node is idle once no Git client has come for `idle`, and the engine is free.
pub async fn repack_when_idle(mirrors: Arc<Mirrors>, idle: Duration, stopping: CancellationToken) {
    loop {
        let requests = mirrors.requests.load(Relaxed);
        sleep(idle).await;
        let is_idle = || mirrors.requests.load(Relaxed) == requests && !mirrors.pipeline.engine().is_busy();
        let mut seen = Vec::new();
        // One at a time is in hand, so that the others can be evicted.
        while let Some((_, mirror)) = mirrors.all().into_iter().find(|(_, mirror)| {
            !seen.contains(&mirror.folder) && mirror.survey().is_some_and(|survey| is_due(survey, is_idle()))
        }) {
            seen.push(mirror.folder.clone());
            if let Err(cause) = overhaul(&mirrors, &mirror, &stopping).await {
                tracing::warn!("cannot repack the Git mirror in {}: {cause:#}", mirror.folder.0.display());
            }
        }
    }
}

async fn overhaul(
    mirrors: &Arc<Mirrors>,
    mirror: &Arc<Mirror>,
    stopping: &CancellationToken,
) -> anyhow::Result<()> {
    let (all, one, stopping) = (Arc::clone(mirrors), Arc::clone(mirror), stopping.clone());
    let outcome = spawn_blocking(move || {
        let threads = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "git".into()).build()?;
        anyhow::Ok(pool.install(|| check_and_repack(&all, &one, &stopping)))
    });
    match outcome.await?? {
        Err(quern_git::Error::Stopped) => Ok(()),
        Err(quern_git::Error::Damaged(cause)) => {
            let label = mirror.on_disk(|folder| Ok(folder.label())).await?;
            tracing::warn!("the Git mirror of {label:?} is damaged, and will be fetched anew: {cause:?}");
            mirror.remove().await?;
            mirrors.metrics.damaged.inc();
            Ok(())
        }
        outcome => {
            // After a failure too, which would otherwise recur at every pause.
            mirror.on_disk(Folder::note_check).await?;
            outcome?;
            let _turn = mirror.turn.lock().await;
            mirror
                .git
                .run(&mirror.folder.0, Call { arguments: &["pack-refs", "--all"], ..Call::default() })
                .await?;
            Ok(mirror.on_disk(|_| Ok(())).await?)
        }
    }
}

fn check_and_repack(
    mirrors: &Mirrors,
    mirror: &Mirror,
    stopping: &CancellationToken,
) -> quern_git::Result<()> {
    let goes_on = || !stopping.is_cancelled() && mirror.survey().is_some();
    let crew = Crew::new(Some(mirrors.pipeline.engine()), MEMORY_BYTES, &goes_on);
    let checked = quern_git::fsck(&mirror.folder.0, &crew);
    mirrors.metrics.count("fsck", checked.is_ok(), &crew.take_effort());
    if let Some(damage) = checked?.findings.first().filter(|worst| worst.severity == Severity::Damage) {
        return Err(quern_git::Error::Damaged(damage.to_string()));
    }
    let has_room = |bytes| bytes < mirrors.pipeline.store.available_bytes() / 2;
    if mirror.survey().is_some_and(|it| (it.packs > 1 || it.last_checked.is_none()) && has_room(it.bytes)) {
        let repacked = quern_git::repack(&mirror.folder.0, false, &crew);
        mirrors.metrics.count("repack", repacked.is_ok(), &crew.take_effort());
        repacked?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_mirror_is_due_by_its_new_packs_and_by_the_time_since_its_check() {
        // Its packs, those that its check left, the hours since, and whether it is due on an idle and on a busy node.
        for (packs, packs_when_checked, hours, expected) in [
            (1, 1, 100, [false, false]),
            (1, 1, 170, [true, false]),
            (2, 1, 25, [true, false]),
            (8, 1, 1, [false, false]),
            (9, 1, 1, [true, false]),
            (51, 1, 1, [true, true]),
            (60, 60, 1, [false, false]),
        ] {
            let last_used = SystemTime::now();
            let last_checked = Some(last_used - Duration::from_hours(hours));
            let survey = Survey { bytes: 0, packs, last_used, last_checked, packs_when_checked };
            assert_eq!([true, false].map(|is_idle| is_due(survey, is_idle)), expected, "{packs}, {hours}");
        }
    }
}
