//! What can be wrong with the store: its room, its disk and its data.

use std::time::Duration;

use bytesize::ByteSize;
use quern_proto::{BucketName, wire::BucketMode};
use quern_store::{Error, Health, Store};

use super::problem::{NodeProblem, ProblemKind::*, quoted};
use crate::{
    buckets::{refusals::Refusal, table::Buckets},
    jobs::Jobs,
};

/// A writer may wait a minute for room.
const STALL_AFTER: Duration = Duration::from_secs(75);
/// A refusal for lack of room counts for this long, unless the room comes sooner.
const REFUSAL_MEMORY: Duration = Duration::from_secs(300);
/// The store keeps trying, and between its tries the system's refusal looks like a thing of the past.
const SYSTEM_REFUSAL_MEMORY: Duration = Duration::from_secs(30);

pub fn examine(store: &Store, health: &Health, buckets: &Buckets, jobs: &Jobs, found: &mut Vec<NodeProblem>) {
    if health.stalled_for > STALL_AFTER {
        let detail = "The store has writes to do and finishes none. Its disk is stuck or very slow: check it \
                      and the kernel's log, then restart.";
        found.push(NodeProblem::new(Stalled, detail).lasting(health.stalled_for));
    }
    found.extend(refusal(store, health, buckets));
    found.extend(buckets.configured_names().iter().filter_map(|name| quota(store, buckets, name)));
    if let Some(cause) = health.upkeep_failure.as_ref().filter(|cause| health.refusal.as_ref() != Some(cause))
    {
        let cure = match cause {
            Error::Damaged(_) => "Run `quern scrub`, which finds the damage and names its cure",
            _ => "Mend that, then run `quern gc`",
        };
        let detail =
            format!("Eviction and collection are failing, so no room comes back: {}. {cure}.", quoted(cause));
        found.push(NodeProblem::new(UpkeepFailing, detail));
    }
    found.extend(damage(health, jobs));
}

/// The gravest reason for which the store turns uploads away.
fn refusal(store: &Store, health: &Health, buckets: &Buckets) -> Option<NodeProblem> {
    const ROOM: &str = "Delete objects and run `quern gc`, raise max_disk, or free space on the file system.";
    let (refusals, available_bytes) = (&buckets.activity.refusals, store.available_bytes());
    let by_system = match &health.refusal {
        Some(Error::ReadOnly(cause)) => {
            let detail = format!(
                "The store is read-only since a write failed: {}. Mend the disk, restart, then run \
                 `quern scrub`.",
                quoted(cause)
            );
            return Some(NodeProblem::new(ReadOnly, detail));
        }
        Some(Error::Full) if !health.is_refused_by_system || available_bytes == 0 => {
            return Some(NodeProblem::new(Full, format!("The store is full and refuses uploads. {ROOM}")));
        }
        Some(cause) => Some(cause.clone()),
        None => refusals.by_system().filter(|it| it.at.elapsed() < SYSTEM_REFUSAL_MEMORY).map(|it| it.cause),
    };
    let room = ByteSize(available_bytes);
    match by_system {
        Some(Error::OutOfDescriptors) => {
            let detail = "Uploads are refused because the system has no file descriptor to give. Raise the \
                          limit on open files (LimitNOFILE, ulimit -n), or lower limits.max_connections.";
            return Some(NodeProblem::new(WritesRefused, detail));
        }
        Some(_) if available_bytes > 0 => {
            let detail = format!(
                "The system refuses the store's writes, though {room} seem free. Look for a disk quota or a \
                 lack of inodes, and lift it or set max_disk below it."
            );
            return Some(NodeProblem::new(WritesRefused, detail));
        }
        _ => {}
    }
    // An upload may need its size twice over while it is being filed.
    let would_fit_now = |it: &Refusal| it.size.is_some_and(|size| size <= available_bytes / 2);
    let refused = refusals.for_room().filter(|it| it.at.elapsed() < REFUSAL_MEMORY && !would_fit_now(it));
    let cause = match refused {
        Some(refused) => format!("{} was refused for lack of room, with {room} left", upload(&refused)),
        None if health.is_short_of_room => {
            format!("Only {room} are left and nothing more can be freed, so large uploads will be refused")
        }
        None => return None,
    };
    Some(NodeProblem::new(ShortOfRoom, format!("{cause}. {ROOM}")))
}

/// A cache at its limit is doing its job.
fn quota(store: &Store, buckets: &Buckets, name: &BucketName) -> Option<NodeProblem> {
    let refused = buckets.activity.refusals.by_quota(name).filter(|it| it.at.elapsed() < REFUSAL_MEMORY);
    let (size, max_size) = match (store.bucket(name), &refused) {
        (Some(bucket), _) if bucket.mode == BucketMode::Store => (bucket.size, bucket.max_size?),
        (None, Some(Refusal { cause: Error::BucketFull { max_size, .. }, .. })) => (0, *max_size),
        _ => return None,
    };
    let would_fit_now = |it: &Refusal| it.size.is_some_and(|more| size.saturating_add(more) <= max_size);
    let cause = match refused.filter(|it| !would_fit_now(it)) {
        _ if size >= max_size => "It takes no more".into(),
        Some(refused) => format!("{} was refused", upload(&refused)),
        None => return None,
    };
    let detail = format!(
        "The bucket {name} holds {} of its max_size of {}. {cause}: delete objects, or raise max_size and \
         reload.",
        ByteSize(size),
        ByteSize(max_size)
    );
    Some(NodeProblem::new(BucketFull, detail).in_bucket(name))
}

fn upload(refused: &Refusal) -> String {
    refused.size.map_or("An upload".into(), |size| format!("An upload of {}", ByteSize(size)))
}

fn damage(health: &Health, jobs: &Jobs) -> Option<NodeProblem> {
    let scrubbed = jobs.damage_found();
    let objects = health.damaged_objects.max(scrubbed.map_or(0, |(objects, _)| objects));
    let (count, noun) = if objects > 0 { (objects, "object") } else { (health.damaged_chunks, "chunk") };
    (count > 0).then(|| {
        let detail = format!(
            "Damage was found in {count} {noun}{}. `quern scrub` names the objects: upload them again or \
             delete them, then run `quern gc` and scrub once more.",
            if count == 1 { "" } else { "s" }
        );
        let problem = NodeProblem::new(Damage, detail);
        let since = scrubbed.map_or(problem.since, |(_, ended)| ended);
        problem.since(since)
    })
}
