use quern_proto::wire::{JobReport, RepackReport};
use reqwest::Method;

use super::NAMES;
use crate::harness::{Daemon, eventually, random_bytes};

const SIZE: usize = 3 << 20;

/// Words from a small vocabulary: zstd shrinks them well, and LZ4 less so.
fn prose(seed: u64, size: usize) -> Vec<u8> {
    let word = |number: &u8| format!("{:x} ", u32::from(*number).pow(3)).into_bytes();
    random_bytes(seed, size / 4).iter().flat_map(word).take(size).collect()
}

/// The same bytes with a new date every few KiB, so that no chunk is the same.
fn release(original: &[u8], date: u8) -> Vec<u8> {
    let mut bytes = original.to_vec();
    bytes.iter_mut().step_by(6000).for_each(|byte| *byte = date);
    bytes
}

async fn repack(daemon: &Daemon) -> RepackReport {
    let JobReport::Repack(report) = daemon.run_job("repack").await else { panic!() };
    report
}

async fn damaged_objects(daemon: &Daemon) -> u64 {
    let JobReport::Scrub(report) = daemon.run_job("scrub").await else { panic!() };
    report.damaged_objects
}

/// Stores `releases` under the names 0, 1 and so on, and repacks them.
async fn repacked(releases: &[Vec<u8>]) -> Daemon {
    let daemon = Daemon::start();
    for (name, bytes) in releases.iter().enumerate() {
        daemon.store(&format!("{NAMES}/{name}"), bytes).await;
    }
    repack(&daemon).await;
    daemon
}

#[tokio::test]
async fn a_new_release_costs_little_and_each_chunk_is_seen_once() {
    let releases = [1, 2].map(|date| release(&prose(1, SIZE), date));
    let mut daemon = Daemon::start();
    let first = daemon.store(&format!("{NAMES}/0"), &releases[0]).await;
    let as_uploaded = daemon.stats().await;
    let report = repack(&daemon).await;
    let one = daemon.stats().await;
    assert_eq!((report.chunks_seen, report.chunks_compressed), (first.chunks, first.chunks));
    assert_eq!(report.saved_bytes, as_uploaded.stored_bytes - one.stored_bytes);
    assert!(one.stored_bytes < as_uploaded.stored_bytes * 3 / 4, "{one:?}");

    daemon.restart();
    let second = daemon.store(&format!("{NAMES}/1"), &releases[1]).await;
    let manifest = daemon.read(&format!("/v1/buckets/one/objects/{}/manifest", second.id)).await;
    let before = daemon.stats().await;
    assert_eq!((second.new_bytes, before.repack_pending_chunks), (Some(second.size), second.chunks));
    let report = repack(&daemon).await;
    let two = daemon.stats().await;
    assert_eq!((report.chunks_seen, report.deltas_made), (second.chunks, two.delta_chunks));
    assert!(two.stored_bytes - one.stored_bytes < one.stored_bytes / 8, "{two:?}");
    assert!(before.disk_bytes - two.disk_bytes > report.saved_bytes * 3 / 4, "{before:?} {two:?}");
    let saved = two.saved_by_deduplication_bytes + two.saved_by_compression_bytes + two.saved_by_deltas_bytes;
    assert_eq!(two.logical_bytes - saved, two.stored_bytes);
    assert_eq!(daemon.metric(r#"quern_saved_bytes{by="deltas"}"#).await, two.saved_by_deltas_bytes as f64);

    daemon.restart();
    assert_eq!(repack(&daemon).await, RepackReport::default());
    assert_eq!(daemon.read(&format!("/v1/buckets/one/objects/{}/manifest", second.id)).await, manifest);
    for (name, bytes) in releases.iter().enumerate() {
        assert!(daemon.read(&format!("{NAMES}/{name}")).await == *bytes);
    }
    let part = daemon.request(Method::GET, &format!("{NAMES}/1")).header("range", "bytes=1000-299999");
    assert!(part.send().await.unwrap().bytes().await.unwrap() == releases[1][1000..300_000]);
    assert_eq!(daemon.store(&format!("{NAMES}/again"), &releases[1]).await.new_bytes, Some(0));
    assert_eq!(damaged_objects(&daemon).await, 0);
}

#[tokio::test]
async fn noise_is_left_alone_but_an_edit_of_it_is_a_delta() {
    let noise = random_bytes(1, SIZE);
    let daemon = repacked(std::slice::from_ref(&noise)).await;
    assert_eq!(daemon.stats().await.stored_bytes, SIZE as u64);
    daemon.store(&format!("{NAMES}/1"), &release(&noise, 1)).await;
    let report = repack(&daemon).await;
    assert!(report.chunks_compressed == 0 && report.saved_bytes > SIZE as u64 * 3 / 4, "{report:?}");

    // LZ4 cannot shrink this, and entropy coding can.
    let six_bits = Vec::from_iter(random_bytes(2, SIZE).iter().map(|byte| byte % 64));
    daemon.store(&format!("{NAMES}/2"), &six_bits).await;
    assert!(repack(&daemon).await.saved_bytes > SIZE as u64 / 5);
}

#[tokio::test]
async fn a_base_outlives_its_object_only_while_it_saves_space() {
    let releases = [1, 2, 3].map(|date| release(&prose(1, SIZE), date));
    let daemon = repacked(&releases).await;
    let all = daemon.stats().await;

    daemon.delete(&format!("{NAMES}/0")).await;
    daemon.run_job("gc").await;
    let two = daemon.stats().await;
    assert!(two.delta_chunks > all.delta_chunks * 3 / 4 && two.stored_bytes <= all.stored_bytes, "{two:?}");
    assert!(daemon.read(&format!("{NAMES}/1")).await == releases[1]);

    daemon.delete(&format!("{NAMES}/1")).await;
    daemon.run_job("gc").await;
    let one = daemon.stats().await;
    // The collector encodes on the CPU, and on this text the card's frames were a little smaller.
    let is_from_card = daemon.metric("quern_recode_bytes_total{path=\"gpu\"").await > 0.0;
    let most_bytes = two.stored_bytes + if is_from_card { two.stored_bytes / 20 } else { 0 };
    assert!(one.unique_bytes < SIZE as u64 * 9 / 8 && one.stored_bytes < most_bytes, "{one:?}");
    assert!(daemon.read(&format!("{NAMES}/2")).await == releases[2]);

    // What was a delta is now a base for the next release.
    daemon.store(&format!("{NAMES}/0"), &releases[0]).await;
    repack(&daemon).await;
    assert!(daemon.stats().await.stored_bytes < one.stored_bytes * 9 / 8);

    daemon.delete(&format!("{NAMES}/0")).await;
    daemon.delete(&format!("{NAMES}/2")).await;
    daemon.run_job("gc").await;
    let none = daemon.stats().await;
    assert_eq!((none.chunks, none.stored_bytes, none.delta_chunks, none.saved_by_deltas_bytes), (0, 0, 0, 0));
}

/// Flips a bit in the body that holds the middle of `noise`, which is stored as it is.
fn damage(daemon: &mut Daemon, noise: &[u8]) {
    daemon.damage(&noise[noise.len() / 2..][..16]);
}

#[tokio::test]
async fn a_damaged_base_is_named_with_its_deltas_and_either_upload_heals_its_own() {
    let releases = [1, 2, 3].map(|date| release(&random_bytes(1, SIZE), date));
    let mut daemon = repacked(&releases).await;
    damage(&mut daemon, &releases[0]);
    assert_eq!(damaged_objects(&daemon).await, 3);

    daemon.store(&format!("{NAMES}/1"), &releases[1]).await;
    assert!(daemon.read(&format!("{NAMES}/1")).await == releases[1]);
    repack(&daemon).await;
    assert_eq!(damaged_objects(&daemon).await, 2);

    daemon.store(&format!("{NAMES}/0"), &releases[0]).await;
    repack(&daemon).await;
    assert_eq!(damaged_objects(&daemon).await, 0);
    assert!(daemon.read(&format!("{NAMES}/2")).await == releases[2]);
}

#[tokio::test]
async fn an_upload_does_not_trust_a_delta_whose_base_is_known_to_be_damaged() {
    let releases = [1, 2].map(|date| release(&random_bytes(1, SIZE), date));
    let mut daemon = repacked(&releases).await;
    damage(&mut daemon, &releases[0]);
    let failed = daemon.get(&format!("{NAMES}/0")).await;
    assert!(!failed.status().is_success() || failed.bytes().await.is_err());
    daemon.store(&format!("{NAMES}/again"), &releases[1]).await;
    assert!(daemon.read(&format!("{NAMES}/again")).await == releases[1]);
}

#[tokio::test]
async fn a_damaged_chunk_is_reported_and_never_becomes_a_base() {
    let releases = [1, 2].map(|date| release(&random_bytes(1, SIZE), date));
    let mut daemon = Daemon::start();
    daemon.store(&format!("{NAMES}/0"), &releases[0]).await;
    damage(&mut daemon, &releases[0]);
    daemon.store(&format!("{NAMES}/1"), &releases[1]).await;
    assert_eq!(repack(&daemon).await.damaged_chunks, 1);
    assert!(daemon.read(&format!("{NAMES}/1")).await == releases[1]);
    daemon.store(&format!("{NAMES}/0"), &releases[0]).await;
    assert_eq!(repack(&daemon).await.chunks_seen, 1);
    assert_eq!(damaged_objects(&daemon).await, 0);
}

#[tokio::test]
async fn an_idle_node_repacks_unasked() {
    // The second release has as many chunks as the first, and comes before the daemon looks again.
    let daemon = Daemon::builder().config("repack.idle = '500ms'").start();
    for date in [1, 2] {
        daemon.store(&format!("{NAMES}/{date}"), &release(&prose(1, 500_000), date)).await;
        eventually("all is seen", async || daemon.stats().await.repack_pending_chunks == 0).await;
    }
    assert!(daemon.stats().await.delta_chunks > 0);
}
