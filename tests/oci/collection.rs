use std::cell::Cell;

use super::*;
use crate::harness::eventually;

#[tokio::test]
async fn only_blobs_that_no_manifest_uses_go_and_only_after_their_grace() {
    let mut daemon = Daemon::start();
    daemon.push_image(APP, "kept", &[b"shared"]).await;
    let gone = daemon.push_image(APP, "gone", &[b"shared", b"own"]).await;
    daemon.push_image(APP, "moved", &[b"untagged"]).await;
    daemon.push_image(APP, "moved", &[]).await;
    daemon.push_blob("/v2/images/lonely", b"shared").await;
    expect(202, daemon.ask(format!("DELETE {APP}/manifests/{}", digest(&gone)))).await;
    daemon.run_job("gc").await;
    assert!(daemon.has_blob(APP, b"own").await);

    daemon.reconfigure("gc.blob_grace = '1ms'");
    daemon.stop();
    daemon.restart();
    daemon.run_job("gc").await;
    assert!(!daemon.has_blob(APP, b"own").await);
    assert!(daemon.has_blob(APP, b"shared").await && daemon.has_blob(APP, b"untagged").await);
    assert_eq!(daemon.json::<Value>("/v2/_catalog").await["repositories"], json!(["images/team/app"]));
}

#[tokio::test]
async fn a_blob_that_a_pusher_was_told_of_gets_a_new_grace() {
    let daemon = Daemon::builder().config("gc.blob_grace = '200ms'").start();
    daemon.push_blob(APP, b"layer").await;
    let path = format!("/v1/buckets/images/holds/name/team/app@blob:{}", digest(b"layer"));
    let first = daemon.json::<Value>(&path).await;
    eventually("its date is renewed", async || {
        expect(200, daemon.ask(format!("HEAD {APP}/blobs/{}", digest(b"layer")))).await;
        daemon.json::<Value>(&path).await["modified"] != first["modified"]
    })
    .await;
}

#[tokio::test]
async fn a_manifest_that_is_taken_beside_collections_keeps_all_its_blobs() {
    let daemon = Daemon::builder().config("gc.blob_grace = '1ms'").start();
    let is_done = Cell::new(false);
    let pushing = async {
        let mut taken = Vec::new();
        while taken.len() < 60 {
            let layer = format!("layer {}", taken.len()).into_bytes();
            daemon.push_blob(APP, b"{}").await;
            daemon.push_blob(APP, &layer).await;
            if daemon.put_manifest(APP, "latest", &image(&[&layer])).send().await.unwrap().status() == 201 {
                taken.push(layer);
            }
        }
        is_done.set(true);
        taken
    };
    let collecting = async {
        while !is_done.get() {
            daemon.ask("POST /v1/jobs/gc").send().await.unwrap();
        }
    };
    let (taken, ()) = tokio::join!(pushing, collecting);
    daemon.run_job("gc").await;
    for layer in taken {
        assert!(daemon.has_blob(APP, &layer).await);
    }
}

#[tokio::test]
async fn an_image_expires_by_its_tag_and_keeps_all_that_a_younger_one_needs() {
    let rules = "{ 'team/app:' = '1ms', 'team/app:young' = 'off' }";
    let config =
        format!("gc.blob_grace = '1ms'\nbuckets.images = {{ max_age = '1ms', max_age_by_prefix = {rules} }}");
    let daemon = Daemon::builder().config(&config).start();
    let old = daemon.push_image(APP, "old", &[b"shared", b"own"]).await;
    let child = daemon.push_image(APP, "child", &[b"shared"]).await;
    let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": [descriptor(IMAGE, &child)] });
    expect(201, daemon.put_manifest(APP, "young", &index)).await;
    let mut signature = image(&[]);
    signature["subject"] = descriptor(IMAGE, &child);
    let signature_digest = digest(signature.to_string().as_bytes());
    expect(201, daemon.put_manifest(APP, &signature_digest, &signature)).await;
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    daemon.run_job("gc").await;

    assert_eq!(daemon.json::<Value>(&format!("{APP}/tags/list")).await["tags"], json!(["young"]));
    for (reference, status) in [
        (digest(&old), 404),
        (digest(&child), 200),
        (digest(index.to_string().as_bytes()), 200),
        (signature_digest, 200),
    ] {
        expect(status, daemon.ask(format!("GET {APP}/manifests/{reference}"))).await;
    }
    assert!(daemon.has_blob(APP, b"shared").await && !daemon.has_blob(APP, b"own").await);
}
