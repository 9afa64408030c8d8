use std::time::Duration;

use quern_proto::wire::JobReport;

use super::{NAMES, OBJECTS};
use crate::{
    edge::origin::{Kind, Origin, start_edge},
    harness::{Daemon, sha256},
};

async fn keys_expired(daemon: &Daemon) -> u64 {
    tokio::time::sleep(Duration::from_millis(5)).await;
    let JobReport::Gc(report) = daemon.run_job("gc").await else { panic!("no collection") };
    report.keys_expired
}

#[tokio::test]
async fn every_kind_of_hold_expires_and_the_longest_prefix_decides() {
    let mut daemon = Daemon::builder().config("buckets.one.max_age = '1h'").start();
    let names = ["a", "keep/a", "keep/tmp/a", "later/a"].map(|name| format!("{NAMES}/{name}"));
    let others = [
        OBJECTS.into(),
        format!("/lfs/one/objects/{}", sha256(b"old")),
        "/cache/one/a".into(),
        "/v1/buckets/two/names/a".into(),
    ];
    for path in names.iter().chain(&others) {
        daemon.put(path, b"old").await.error_for_status().unwrap();
    }
    assert_eq!(keys_expired(&daemon).await, 0);
    daemon.reconfigure("[buckets.one]\nmax_age = '1ms'\nmax_age_by_prefix = { 'keep/' = 'off', 'keep/tmp/' = '1ms', 'later/' = '1h' }");
    daemon.reload();
    assert_eq!(keys_expired(&daemon).await, 5);
    for (path, status) in names.iter().chain(&others[1..]).zip([404, 200, 404, 200, 404, 404, 200]) {
        assert_eq!(daemon.get(path).await.status(), status, "{path}");
    }
}

#[tokio::test]
async fn an_edge_drops_only_its_copies_and_none_that_is_pinned() {
    let origin = Origin::start(Kind::Quern).await;
    let edge = start_edge(&origin.edge_config("max_age = '1ms'"));
    for name in ["a", "pinned"] {
        edge.store(&format!("/v1/buckets/files/names/{name}"), name.as_bytes()).await;
    }
    edge.put("/v1/buckets/files/pins/name?prefix=pinned", b"").await.error_for_status().unwrap();
    assert_eq!(keys_expired(&edge).await, 1);
    let copies: serde_json::Value = edge.json("/v1/buckets/files/local/name").await;
    assert_eq!((copies["items"][0]["key"].as_str(), copies["items"].get(1)), (Some("pinned"), None));
    assert_eq!(edge.read("/v1/buckets/files/names/a").await, b"a");
}
