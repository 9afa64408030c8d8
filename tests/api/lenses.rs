//! Archives and weights cost little after their first version, and come back as they were sent.

use quern_proto::{
    lens::samples::{self, Float},
    wire::JobReport,
};
use reqwest::Method;

use super::NAMES;
use crate::harness::{Daemon, eventually, random_bytes};

/// Stores it, repacks, and returns the share of its size that it has added.
async fn add(daemon: &Daemon, name: &str, bytes: &[u8]) -> f64 {
    let before = daemon.stats().await.stored_bytes;
    daemon.store(&format!("{NAMES}/{name}"), bytes).await;
    daemon.run_job("repack").await;
    assert!(daemon.read(&format!("{NAMES}/{name}")).await == bytes);
    (daemon.stats().await.stored_bytes - before) as f64 / bytes.len() as f64
}

async fn damaged_objects(daemon: &Daemon) -> u64 {
    let JobReport::Scrub(report) = daemon.run_job("scrub").await else { panic!() };
    report.damaged_objects
}

#[tokio::test]
async fn the_next_version_of_a_gzip_or_a_zip_costs_little_and_outlives_the_first() {
    for make in [samples::gzip, samples::zip] {
        let (mut daemon, [old, new]) = (Daemon::start(), [1, 2].map(|version| make(1, version, 2 << 20)));
        assert!(add(&daemon, "old", &old).await > 0.9);
        daemon.restart();
        let added = add(&daemon, "new", &new).await;
        assert!(added < 0.25, "{added}");
        let stats = daemon.stats().await;
        assert!(
            stats.saved_by_deflate_lens_bytes as usize > new.len() * 3 / 4
                && stats.saved_by_float_lens_bytes == 0
        );
        assert_eq!(
            daemon.metric(r#"quern_lens_saved_bytes{lens="deflate"}"#).await,
            stats.saved_by_deflate_lens_bytes as f64
        );
        assert!(String::from_utf8(daemon.read("/").await).unwrap().contains("inside gzip and zip"));
        assert_eq!(damaged_objects(&daemon).await, 0);

        daemon.delete(&format!("{NAMES}/old")).await;
        daemon.run_job("gc").await;
        daemon.restart();
        assert!((daemon.stats().await.stored_bytes as usize) < new.len() * 9 / 8);
        assert!(daemon.read(&format!("{NAMES}/new")).await == new);
    }
}

#[tokio::test]
async fn weights_shrink_and_a_fine_tune_shrinks_more_wherever_its_tensors_begin() {
    for (float, most) in [(Float::Bf16, [0.72, 0.5]), (Float::Fp16, [0.9, 0.7]), (Float::Fp32, [0.87, 0.75])]
    {
        let daemon = Daemon::start();
        let tuned = [&b"a longer header"[..], &samples::weights(float, 1, 1, 1 << 20)].concat();
        let added = [
            add(&daemon, "base", &samples::weights(float, 1, 0, 1 << 20)).await,
            add(&daemon, "tuned", &tuned).await,
        ];
        assert!(added[0] < most[0] && added[1] < most[1], "{float:?}: {added:?}");
        assert!(daemon.stats().await.saved_by_float_lens_bytes > 1 << 18);
        assert_eq!(damaged_objects(&daemon).await, 0);
    }
}

#[tokio::test]
async fn a_range_rebuilds_only_its_own_chunks_and_a_third_reader_none() {
    let (daemon, [old, new]) = (Daemon::start(), [1, 2].map(|version| samples::gzip(1, version, 2 << 20)));
    daemon.store(&format!("{NAMES}/old"), &old).await;
    daemon.store(&format!("{NAMES}/new"), &new).await;
    daemon.run_job("repack").await;
    for _ in 0..2 {
        assert!(daemon.read(&format!("{NAMES}/new")).await == new);
    }
    assert_eq!(daemon.metric("quern_download_hot_bytes_total").await, 0.0);

    // A base is spoilt behind the daemon's back, so only what needs none of it, or was kept, can answer.
    daemon.damage_while_running(&old[400_000..][..16]);
    let part = daemon.request(Method::GET, &format!("{NAMES}/new")).header("range", "bytes=1000-1099");
    assert!(part.send().await.unwrap().bytes().await.unwrap() == new[1000..1100]);
    assert!(daemon.read(&format!("{NAMES}/new")).await == new);
    assert_eq!(daemon.metric("quern_download_hot_bytes_total").await as usize, new.len());
    assert_eq!(damaged_objects(&daemon).await, 2);
}

#[tokio::test]
async fn strange_archives_come_back_as_they_came() {
    let daemon = Daemon::start();
    let strange = Vec::from_iter((0..150).flat_map(samples::strange_archive));
    add(&daemon, "strange", &strange).await;
    let edited = Vec::from_iter(strange.chunks(7000).flat_map(|part| [part, b"!"].concat()));
    assert!(add(&daemon, "edited", &edited).await < 0.9);
    assert_eq!(damaged_objects(&daemon).await, 0);
}

#[tokio::test]
async fn a_node_that_never_stops_taking_uploads_repacks_all_the_same() {
    let daemon = Daemon::builder().config("repack.idle = '300ms'").start();
    for version in [1, 2] {
        daemon.store(&format!("{NAMES}/{version}"), &samples::gzip(1, version, 1 << 20)).await;
    }
    let mut seed = 0;
    eventually("the archive is repacked", async || {
        seed += 1;
        daemon.store(&format!("{NAMES}/busy"), &random_bytes(seed, 100)).await;
        daemon.stats().await.saved_by_deflate_lens_bytes > 0
    })
    .await;
}
