//! `quern pull`, `quern rm --local`, and `quern put` through an edge.

use std::{fs, process::Command};

use quern_proto::ObjectId;

use super::{
    MIB, NAMES,
    origin::{KINDS_WITH_NAMES, Kind, Origin},
    relay::Fault,
};
use crate::{
    cli::{fails, succeeds},
    harness::{Daemon, random_bytes, sha256},
};

pub fn quern(daemon: &Daemon, line: &str) -> Command {
    let mut command = daemon.command();
    command.env("QUERN_BUCKET", "files").args(line.split(' '));
    command
}

#[tokio::test]
async fn pull_warms_an_edge_and_rm_local_empties_only_the_edge() {
    for kind in KINDS_WITH_NAMES {
        let origin = Origin::start(kind).await;
        let edge = origin.edge("revalidate_after = '1h'");
        for name in ["v1/a", "v1/b", "v2/a"] {
            origin.plant(name, name.as_bytes()).await;
        }
        assert_eq!(succeeds(&mut quern(&edge, "pull --prefix v1/")).lines().count(), 2);
        origin.plant("v1/a", b"newer").await;
        let pulled = fails(&mut quern(&edge, "pull absent v1/a"), "absent");
        assert!(pulled.starts_with(&ObjectId::of(b"newer").to_string()), "{pulled}");

        origin.relay.set(Fault::CutAt(0));
        let cached = async || {
            let status = async |name| edge.get(&format!("{NAMES}/{name}")).await.status() == 200;
            [status("v1/a").await, status("v1/b").await, status("v2/a").await]
        };
        assert_eq!(edge.read(&format!("{NAMES}/v1/a")).await, b"newer");
        assert_eq!(cached().await, [true, true, false]);
        succeeds(&mut quern(&edge, &format!("rm --local {} v2/a", ObjectId::of(b"newer"))));
        assert_eq!(cached().await, [false, true, false]);
        succeeds(&mut quern(&edge, "rm --local --all"));
        assert_eq!(cached().await, [false; 3]);

        origin.relay.set(Fault::None);
        assert_eq!(cached().await, [true; 3]);
    }
}

#[tokio::test]
async fn both_commands_take_lfs_oids_and_need_an_origin() {
    let origin = Origin::start(Kind::Lfs).await;
    let (edge, plain, oid) = (origin.edge(""), Daemon::start(), sha256(b"a"));
    origin.plant("", b"a").await;
    succeeds(&mut quern(&edge, &format!("pull --kind lfs {oid}")));
    assert_eq!(edge.stats().await.objects, 1);
    let pinned = quern(&edge, "pull --pin --kind lfs --prefix=").output().unwrap();
    assert!(pinned.status.success() && pinned.stderr.starts_with(b"quern: pinned, but nothing is pulled"));
    assert_eq!(succeeds(&mut quern(&edge, "ls --pins")), "lfs    \"\"\n");
    assert!(succeeds(&mut quern(&edge, "ls --local")).ends_with(&format!(" lfs:{oid}\n")));
    succeeds(&mut quern(&edge, &format!("rm --local --kind lfs {oid}")));
    assert_eq!(edge.stats().await.objects, 0);

    plain.store(&format!("{NAMES}/a"), b"a").await;
    for line in ["pull a", "pull --pin a", "ls --local", "rm --local a", "rm --local --all"] {
        fails(&mut quern(&plain, line), "has no origin");
    }
    fails(&mut quern(&plain, "rm --all"), "--local");
    assert_eq!(plain.stats().await.objects, 1);
}

#[tokio::test]
async fn a_new_version_put_through_a_cold_edge_reaches_the_origin_as_a_patch() {
    let (origin, old) = (Origin::start(Kind::Quern).await, random_bytes(1, 6 * MIB));
    let (edge, path) = (origin.edge(""), origin.plant("a", &old).await);
    let new = [&old[..MIB], b"inserted", &old[MIB..]].concat();
    fs::write(edge.folder().join("new"), &new).unwrap();
    succeeds(&mut quern(&edge, "put new --name a"));
    assert!(origin.relay.take_moved_bytes() < MIB / 2);
    assert!(origin.read(&path).await == Some(new));
}

#[tokio::test]
async fn a_copy_out_of_a_cold_edge_fetches_and_a_delete_takes_no_dry_run() {
    let origin = Origin::start(Kind::Quern).await;
    let edge = origin.edge("");
    let path = origin.plant("a", b"bytes").await;
    assert_eq!(edge.put("/v1/buckets/own/copies/b?from_bucket=files&from_name=a", b"").await.status(), 201);
    assert_eq!(edge.read("/v1/buckets/own/names/b").await, b"bytes");
    for route in ["names/a", "holds/name/a", "local/name/a", "local"] {
        for query in ["dry_run=true", "prefix=z"] {
            assert_eq!(edge.delete(&format!("/v1/buckets/files/{route}?{query}")).await.status(), 400);
        }
    }
    assert_eq!(origin.read(&path).await.unwrap(), b"bytes");
}

#[tokio::test]
async fn rm_local_works_on_a_full_store_and_keeps_the_lifecycle_rules() {
    let origin = Origin::start(Kind::Quern).await;
    let config = format!("{}\n{}", crate::s3::client::CONFIG, origin.edge_config(""));
    let mut edge = super::origin::start_edge(&config);
    let rule = "<Rule><Status>Enabled</Status><Expiration><Days>2</Days></Expiration></Rule>";
    edge.s3("PUT /files?lifecycle")
        .body(format!("<LifecycleConfiguration>{rule}</LifecycleConfiguration>"))
        .expect(200)
        .await;
    edge.s3("PUT /own/large").body(random_bytes(1, 20 * MIB)).expect(200).await;
    edge.stop();
    edge.reconfigure(&format!("max_disk = '16MiB'\n{config}"));
    edge.restart();
    assert_eq!(edge.native("DELETE /v1/buckets/files/local").send().await.unwrap().status(), 204);
    edge.s3("GET /files?lifecycle").expect(200).await;
}
