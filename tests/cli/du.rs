use super::{fails, json_lines, succeeds};
use crate::harness::{Daemon, random_bytes};

#[tokio::test]
async fn deleting_frees_what_was_foretold() {
    let (daemon, base) = (Daemon::start(), random_bytes(1, 400_000));
    let mut similar = base.clone();
    similar.iter_mut().step_by(4000).for_each(|byte| *byte ^= 1);
    let (shared, own) = (random_bytes(2, 300_000), random_bytes(3, 200_000));
    for (path, bytes) in [
        ("one/names/v/1", &base),
        ("one/names/v/2", &similar),
        ("one/names/a/1", &shared),
        ("one/names/a/2", &own),
        ("one/names/a/3", &own),
        ("two/names/a", &shared),
    ] {
        daemon.store(&format!("/v1/buckets/{path}"), bytes).await;
        daemon.run_job("repack").await;
    }
    let du =
        |arguments: &[&str]| json_lines(&succeeds(daemon.command().args(["du", "--json"]).args(arguments)));
    let figures =
        |line: &serde_json::Value| ["keys", "size", "freed_bytes"].map(|field| line[field].as_u64().unwrap());
    let lines = du(&["--bucket", "one", "a/", "a/2", "v/1", "absent"]);
    assert_eq!(Vec::from_iter(lines.iter().map(figures))[..2], [[3, 700_000, 200_000], [1, 200_000, 0]]);
    // Its chunks are the bases of the next version.
    assert!(figures(&lines[2])[2] < 100_000 && figures(&lines[3]) == [0; 3]);
    assert_eq!(Vec::from_iter(du(&[]).iter().map(|line| figures(line)[0])), [5, 1]);
    assert!(succeeds(daemon.command().arg("du")).contains("DELETING FREES"));
    fails(daemon.command().args(["du", "a"]), "no bucket default");

    for prefix in ["a/", "v/"] {
        let (before, foretold) =
            (daemon.stats().await.stored_bytes, figures(&du(&["--bucket", "one", prefix])[0])[2]);
        succeeds(daemon.command().args(["rm", "--bucket", "one", "--prefix", prefix]));
        daemon.run_job("gc").await;
        assert_eq!(before - daemon.stats().await.stored_bytes, foretold, "{prefix}");
    }
}
