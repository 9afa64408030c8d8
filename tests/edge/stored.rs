//! Quern's own clients get chunks as they are stored, and all others the plain bytes.

use std::fs;

use quern_proto::lens::samples;
use reqwest::Method;
use serde_json::json;

use super::{
    MIB,
    relay::{Fault, Relay},
};
use crate::{
    cli::succeeds,
    harness::{Daemon, random_bytes},
};

const NAMES: &str = "/v1/buckets/default/names";

/// It compresses to about a third.
fn words(seed: u64) -> Vec<u8> {
    random_bytes(seed, MIB / 2).chunks(32).flat_map(|word| word.repeat(3)).collect()
}

#[tokio::test]
async fn a_download_moves_what_is_stored_whatever_its_codec_and_a_wrong_chunk_is_fetched_again() {
    let daemon = Daemon::start();
    let (relay, old) = (Relay::to(daemon.address()), words(1));
    let new = Vec::from_iter(old.chunks(30_000).flat_map(|part| [part, b"an edit"].concat()));
    daemon.store(&format!("{NAMES}/old"), &old).await;
    let stored_bytes = daemon.stats().await.stored_bytes as usize;
    let moved_by_get = |name, bytes: &[u8]| {
        succeeds(daemon.command().env("QUERN_SERVER", relay.url()).args(["get", name, "-o", "out"]));
        assert!(fs::read(daemon.folder().join("out")).unwrap() == bytes);
        relay.take_moved_bytes()
    };
    let as_lz4 = moved_by_get("old", &old);
    assert!((stored_bytes..stored_bytes + 5000).contains(&as_lz4) && as_lz4 < old.len() / 2, "{as_lz4}");

    daemon.store(&format!("{NAMES}/new"), &new).await;
    daemon.run_job("repack").await;
    assert!(daemon.stats().await.delta_chunks > 0);
    assert!(moved_by_get("old", &old).max(moved_by_get("new", &new)) < old.len() / 2);

    // A base may be another bucket's, so no part of it may come along.
    let patch = daemon.read(&format!("{NAMES}/new?stored=true")).await;
    assert!(patch.len() < new.len() / 2 && patch[0] == 2);

    let noise = random_bytes(2, 300_000);
    daemon.store(&format!("{NAMES}/noise"), &noise).await;
    // The second request is for less than this.
    relay.set(Fault::FlipAt(280_000));
    assert!(moved_by_get("noise", &noise) > noise.len() + 20_000);
}

#[tokio::test]
async fn only_a_client_that_asks_gets_stored_chunks() {
    let (daemon, bytes) = (Daemon::start(), &words(1)[..200_000]);
    let id = daemon.store(&format!("{NAMES}/a"), bytes).await.id;
    for (query, first_kind) in [("", 2), ("?stored=true", 3)] {
        let path = format!("/v1/buckets/default/objects/{id}/ranges{query}");
        let request = daemon.request(Method::POST, &path).json(&json!({ "ranges": [[0, bytes.len()]] }));
        assert_eq!(request.send().await.unwrap().bytes().await.unwrap()[0], first_kind);
    }
    let get = || daemon.request(Method::GET, &format!("{NAMES}/a?stored=true"));
    let whole = get().send().await.unwrap();
    assert_eq!(
        [&whole.headers()["content-type"], &whole.headers()["quern-size"]],
        ["application/vnd.quern.patch", "200000"]
    );
    assert_eq!(get().header("range", "bytes=5-9").send().await.unwrap().bytes().await.unwrap(), bytes[5..10]);
    assert_eq!(get().header("if-none-match", format!("\"{id}\"")).send().await.unwrap().status(), 304);
}

#[tokio::test]
async fn a_client_that_has_the_earlier_version_gets_deltas_if_it_may_read_every_bucket() {
    let tokens = "tokens = [{ name = 'all', secret = 'a', read = ['*'] }, { name = 'one', secret = 'o', read = ['default'] }]";
    let (mut origin, [old, new]) =
        (Daemon::start(), [1, 2].map(|version| samples::gzip(1, version, 2 * MIB)));
    origin.store(&format!("{NAMES}/old"), &old).await;
    let id = origin.store(&format!("{NAMES}/new"), &new).await.id;
    origin.run_job("repack").await;
    origin.reconfigure(tokens);
    origin.restart();
    let relay = Relay::to(origin.address());
    for (secret, has_old, gets_deltas) in [("a", true, true), ("a", false, false), ("o", true, false)] {
        let config = format!(
            "buckets.default = {{ origin = '{}/v1/buckets/default', origin_secret = '{secret}' }}",
            relay.url()
        );
        let edge = Daemon::builder().config(&config).start();
        assert!(!has_old || edge.read(&format!("{NAMES}/old")).await == old);
        relay.take_moved_bytes();
        assert!(edge.read(&format!("{NAMES}/new")).await == new);
        let moved = relay.take_moved_bytes();
        assert!(
            if gets_deltas {
                moved < new.len() / 4
            } else {
                (new.len()..new.len() * 11 / 10).contains(&moved)
            },
            "{moved}"
        );
    }

    let object = format!("/v1/buckets/default/objects/{id}");
    let ranges =
        origin.request(Method::POST, &format!("{object}/ranges?stored=true&deltas=true")).bearer_auth("o");
    let patch =
        ranges.json(&json!({ "ranges": [[0, new.len()]] })).send().await.unwrap().bytes().await.unwrap();
    let manifest = origin
        .request(Method::GET, &format!("{object}/manifest"))
        .bearer_auth("o")
        .header("quern-bases", "true")
        .send()
        .await
        .unwrap();
    assert!(patch.len() > new.len() * 9 / 10 && !manifest.text().await.unwrap().contains("bases"));
}
