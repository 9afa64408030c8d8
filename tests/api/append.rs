//! The right to append, on every protocol. The walks in `access.rs` show which routes it opens.

use futures_util::future::join_all;
use quern_proto::wire::HoldItem;
use reqwest::Response;
use serde_json::{Value, json};

use crate::{
    cli::{fails, succeeds},
    edge::origin::{KINDS_WITH_NAMES, Origin, start_edge},
    harness::{Daemon, assert_problem, random_bytes, sha256},
    s3::client,
};

const SECRET: &str = "appender-secret-for-tests";
const NAMES: &str = "/v1/buckets/files/names";

async fn append(daemon: &Daemon, line: &str, body: impl Into<reqwest::Body>) -> Response {
    let (method, path) = line.split_once(' ').unwrap();
    daemon.request(method.parse().unwrap(), path).bearer_auth(SECRET).body(body).send().await.unwrap()
}

async fn held(daemon: &Daemon, kind_and_key: &str) -> HoldItem {
    serde_json::from_value(daemon.native_json(&format!("/v1/buckets/files/holds/{kind_and_key}")).await)
        .unwrap()
}

#[tokio::test]
async fn what_is_absent_is_created_and_what_is_present_stays_as_it_is() {
    let daemon = client::start("");
    for (path, hold) in [
        (&*format!("{NAMES}/a"), "name/a"),
        ("/v1/buckets/files/holds/name/b", "name/b"),
        ("/cache/files/c", "cache/c"),
    ] {
        assert_eq!(append(&daemon, &format!("PUT {path}"), "first").await.status(), 201);
        let before = held(&daemon, hold).await;
        assert_eq!(append(&daemon, &format!("PUT {path}"), "first").await.status(), 201);
        for (method, body, code) in
            [("PUT", "other", "append_only"), ("PUT", "longer", "append_only"), ("DELETE", "", "forbidden")]
        {
            assert_problem(append(&daemon, &format!("{method} {path}"), body).await, 403, code).await;
        }
        assert_eq!(held(&daemon, hold).await, before);
    }
    for condition in ["*", &format!("\"{}\"", held(&daemon, "name/a").await.id.unwrap())] {
        let request =
            daemon.request(reqwest::Method::PUT, &format!("{NAMES}/a")).header("if-match", condition);
        assert_eq!(request.bearer_auth(SECRET).body("other").send().await.unwrap().status(), 403);
    }
    let head = format!("PUT {NAMES}/a HTTP/1.1\r\nauthorization: Bearer {SECRET}\r\ncontent-length: 9\r\n");
    let answer = daemon.raw(&format!("{head}expect: 100-continue\r\n\r\n")).await.head().await;
    assert!(answer.starts_with("HTTP/1.1 403"), "{answer}");

    let racers =
        join_all((0..8).map(|seed| append(&daemon, "PUT /cache/files/race", random_bytes(seed, 200_000))));
    let mut statuses = Vec::from_iter(racers.await.iter().map(|answer| answer.status().as_u16()));
    statuses.sort();
    assert_eq!(statuses, [201, 403, 403, 403, 403, 403, 403, 403]);
    let blob = format!("PUT /cache/files/cas/{}", sha256(b"blob"));
    assert!(
        join_all((0..8).map(|_| append(&daemon, &blob, "blob"))).await.iter().all(|it| it.status() == 201)
    );
}

#[tokio::test]
async fn s3_adds_by_put_copy_and_parts_but_changes_neither_bytes_nor_metadata() {
    let daemon = client::start("");
    let s3 = |line: &str| daemon.s3(line).by("appender");
    for key in ["a", "a", "b"] {
        s3(&format!("PUT /files/{key}")).body(key).expect(200).await;
    }
    let before = held(&daemon, "name/a").await;
    let copy = |to: &str, from: &str| {
        s3(&format!("PUT /files/{to}")).header("x-amz-copy-source", format!("files/{from}"))
    };
    copy("c", "b").expect(200).await;
    for change in [
        s3("PUT /files/a").body("x"),
        s3("PUT /files/a").body("a").header("content-type", "text/html"),
        copy("a", "b"),
        copy("a", "b").header("x-amz-checksum-algorithm", "CRC32"),
        copy("a", "a").header("x-amz-metadata-directive", "REPLACE").header("x-amz-meta-n", 1),
    ] {
        change.fails(403, "AccessDenied").await;
    }
    for (key, status) in [("new", 200), ("a", 403)] {
        let id = s3(&format!("POST /files/{key}?uploads")).expect(200).await.field("UploadId");
        let part = s3(&format!("PUT /files/{key}?uploadId={id}&partNumber=1"));
        part.clone().body("sent again").expect(200).await;
        let etag = part.body("x").expect(200).await.header("etag").to_owned();
        let parts = format!(
            "<CompleteMultipartUpload><Part><PartNumber>1</PartNumber><ETag>{etag}</ETag></Part></CompleteMultipartUpload>"
        );
        s3(&format!("POST /files/{key}?uploadId={id}")).body(parts).expect(status).await;
    }
    assert_eq!(held(&daemon, "name/a").await, before);
}

#[tokio::test]
async fn an_appender_releases_its_own_lock_and_breaks_no_other() {
    let daemon = client::start("");
    let unlock = async |lock: Response, force| {
        let id = lock.json::<Value>().await.unwrap()["lock"]["id"].as_str().unwrap().to_owned();
        append(&daemon, &format!("POST /lfs/files/locks/{id}/unlock"), json!({ "force": force }).to_string())
            .await
            .status()
    };
    let own = append(&daemon, "POST /lfs/files/locks", json!({ "path": "a" }).to_string()).await;
    assert_eq!(unlock(own, false).await, 200);
    let other = daemon.native("POST /lfs/files/locks").json(&json!({ "path": "a" })).send().await.unwrap();
    assert_eq!(unlock(other, true).await, 403);
}

#[tokio::test]
async fn the_commands_append_through_an_edge_that_has_no_copy_of_what_its_origin_holds() {
    for kind in KINDS_WITH_NAMES {
        let origin = Origin::start(kind).await;
        let token = format!("[[tokens]]\nname = 'ci'\nsecret = '{SECRET}'\nread = ['*']\nappend = ['f*']");
        let edge = start_edge(&format!("{}\n{token}", origin.edge_config("")));
        let kept = origin.plant("kept", b"kept").await;
        std::fs::write(edge.folder().join("file"), "mine").unwrap();
        let quern = |line: &str| {
            let mut command = edge.command();
            command.env("QUERN_TOKEN", SECRET).env("QUERN_BUCKET", "files").args(line.split(' '));
            command
        };
        for line in ["put file --name new", "put file --name new", "cp new newer"] {
            succeeds(&mut quern(line));
        }
        for line in ["put file --name kept", "cp new kept", "rm kept", "rm --prefix k", "rm --local --all"] {
            fails(&mut quern(line), "(403 ");
        }
        std::fs::write(edge.folder().join("kept"), "mine").unwrap();
        assert!(fails(&mut quern("put -j1 --names kept file"), "append_only").ends_with("  file\n"));
        assert_eq!(origin.read(&kept).await.unwrap(), b"kept");
        assert_eq!(origin.read(&origin.path_for("newer", b"")).await.unwrap(), b"mine");
    }
}
