use reqwest::Method;

use super::NAMES;
use crate::harness::{Daemon, assert_problem, eventually, random_bytes};

#[tokio::test]
async fn a_store_bucket_is_a_problem_at_its_limit_or_after_a_refusal_and_a_cache_never() {
    let config = "buckets.one.max_size = 1000\nbuckets.two = { mode = 'cache', max_size = 1000 }";
    let daemon = Daemon::builder().config(config).start();
    daemon.store("/v1/buckets/two/names/a", &[0; 1000]).await;
    assert_problem(daemon.put("/v1/buckets/two/names/b", &[0; 1001]).await, 507, "bucket_full").await;
    daemon.store(&format!("{NAMES}/a"), &[1; 600]).await;
    daemon.expect_problems(&[]).await;

    assert_problem(daemon.put(&format!("{NAMES}/b"), &[2; 600]).await, 507, "bucket_full").await;
    let refusing = daemon.expect_problem("bucket_full", "An upload of 600 B was refused").await;
    assert_eq!(refusing.bucket.unwrap().as_str(), "one");
    daemon.store(&format!("{NAMES}/c"), &[3; 400]).await;
    assert_eq!(daemon.expect_problem("bucket_full", "takes no more").await.since, refusing.since);

    daemon.delete(&format!("{NAMES}/a")).await;
    daemon.expect_problems(&[]).await;
    let log = daemon.log();
    assert_eq!(["has begun", "has ended"].map(|words| log.matches(words).count()), [1, 1], "{log}");
}

#[tokio::test]
async fn a_refused_large_upload_is_a_problem_until_there_is_room_for_it() {
    let daemon = Daemon::builder().config("max_disk = '128MiB'").start();
    let room_bytes = daemon.metric("quern_disk_available_bytes").await as usize;
    daemon.store(&format!("{NAMES}/old"), &random_bytes(1, room_bytes * 7 / 10)).await;
    let large =
        daemon.request(Method::PUT, &format!("{NAMES}/large")).body(random_bytes(2, room_bytes * 4 / 10));
    // The refusal may close the connection while the body is still being sent.
    assert!(!large.send().await.is_ok_and(|answer| answer.status() != 507));
    eventually("a small one fits", async || {
        daemon.put(&format!("{NAMES}/small"), b"a").await.status() == 201
    })
    .await;
    daemon.expect_problem("short_of_room", "was refused for lack of room").await;

    daemon.delete(&format!("{NAMES}/old")).await;
    // The refused upload keeps its chunks from a collection until its last segments have left the engine.
    eventually("only the small one is left", async || {
        daemon.run_job("gc").await;
        daemon.stats().await.chunks == 1
    })
    .await;
    daemon.expect_problems(&[]).await;
}

#[tokio::test]
async fn a_full_node_says_so_and_stays_ready() {
    let daemon = Daemon::builder().config("store.reserve = '1000PiB'").start();
    assert_problem(daemon.put(&format!("{NAMES}/a"), b"a").await, 507, "disk_full").await;
    daemon.expect_problem("full", "max_disk").await;
    assert_eq!(daemon.text("/readyz").await, "ready, but full: uploads are refused\n");
}
