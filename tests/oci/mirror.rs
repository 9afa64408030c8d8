use futures_util::future::join_all;

use super::*;
use crate::{
    edge::{
        front::{Act, Asked, Front},
        origin::start_edge,
    },
    harness::random_bytes,
};

const MIRRORED: &str = "/v2/hub/team/app";

/// The origin's bucket `images` is the namespace that the edge's bucket `hub` mirrors.
fn start(more: &str) -> (Daemon, Front, Daemon) {
    let origin = Daemon::start();
    let front = Front::of(origin.address());
    let edge = start_edge(&format!(
        "[buckets.hub]\norigin = 'oci+http://{}/images'\norigin_timeout = '2m'\n{more}",
        front.address
    ));
    (origin, front, edge)
}

fn is_download(asked: &Asked) -> bool {
    asked.line.starts_with("GET /v2/images/")
}

#[tokio::test]
async fn many_pullers_share_one_fetch_and_the_same_bytes_under_another_name_need_none() {
    let (origin, front, edge) = start("");
    let layer = random_bytes(1, 3 << 20);
    let manifest = origin.push_image(APP, "v1", &[&layer]).await;
    origin.push_image("/v2/images/other", "v1", &[&layer]).await;
    assert!(join_all((0..8).map(|_| edge.has_blob(MIRRORED, &layer))).await.into_iter().all(|has| has));
    let head = expect(200, edge.ask(format!("HEAD {MIRRORED}/manifests/v1"))).await;
    assert_eq!(
        (header(&head, "docker-content-digest"), header(&head, "content-type")),
        (&*digest(&manifest), IMAGE)
    );
    assert_eq!(edge.read(&format!("{MIRRORED}/manifests/{}", digest(&manifest))).await, manifest);
    assert_eq!(edge.read("/v2/hub/other/manifests/v1").await, manifest);
    assert!(edge.has_blob("/v2/hub/other", &layer).await);
    assert_eq!(front.count(is_download), 2);

    assert_eq!(
        edge.json::<Value>(&format!("{MIRRORED}/tags/list")).await,
        json!({ "name": "hub/team/app", "tags": ["v1"] })
    );
    assert_eq!(
        edge.json::<Value>(&format!("{MIRRORED}/referrers/{}", digest(&manifest))).await["manifests"],
        json!([])
    );
    refused(404, "MANIFEST_UNKNOWN", edge.ask(format!("GET {MIRRORED}/manifests/v2"))).await;
    refused(403, "DENIED", edge.ask(format!("POST {MIRRORED}/blobs/uploads/"))).await;
}

#[tokio::test]
async fn a_tag_follows_its_origin_and_outlasts_an_outage_and_throttling() {
    let (origin, front, mut edge) = start("revalidate_after = '0s'");
    let tag = format!("{MIRRORED}/manifests/v1");
    let first = origin.push_image(APP, "v1", &[b"first"]).await;
    for _ in 0..3 {
        expect(200, edge.ask(format!("HEAD {tag}"))).await;
    }
    assert_eq!(front.count(is_download), 1);

    let second = origin.push_image(APP, "v1", &[b"second"]).await;
    front.set(|asked| if is_download(asked) { Act::status(429) } else { Act::Pass });
    assert_eq!(edge.read(&tag).await, first);
    refused(429, "TOOMANYREQUESTS", edge.ask(format!("GET {MIRRORED}/blobs/{}", digest(b"second")))).await;
    front.set(|_| Act::Pass);
    assert_eq!(edge.read(&tag).await, second);
    assert!(edge.has_blob(MIRRORED, b"second").await);

    front.set(|_| Act::status(503));
    edge.stop();
    edge.restart();
    assert_eq!(edge.read(&tag).await, second);
    assert_eq!(edge.read(&format!("{MIRRORED}/manifests/{}", digest(&second))).await, second);
    assert!(edge.has_blob(MIRRORED, b"second").await);
    refused(502, "UNAVAILABLE", edge.ask(format!("GET {MIRRORED}/manifests/v2"))).await;
}

#[tokio::test]
async fn wrong_bytes_from_the_origin_are_neither_served_nor_kept() {
    let (origin, front, edge) = start("");
    origin.push_image(APP, "v1", &[b"layer"]).await;
    front.set(|asked| if is_download(asked) { Act::Edit(|_, body| body[2] ^= 1) } else { Act::Pass });
    for path in ["manifests/v1".to_owned(), format!("blobs/{}", digest(b"layer"))] {
        refused(502, "UNAVAILABLE", edge.ask(format!("GET {MIRRORED}/{path}"))).await;
    }
    assert_eq!(edge.stats().await.objects, 0);
}

#[tokio::test]
async fn the_credential_goes_to_the_login_and_nothing_follows_a_redirect() {
    let (origin, front, edge) = start("origin_user = 'edge'\norigin_secret = 'secret'");
    let (login, storage) = (Front::of(origin.address()), Front::of(origin.address()));
    origin.push_image(APP, "v1", &[b"layer"]).await;
    login.set(|_| Act::Answer(200, Vec::new(), r#"{"access_token": "granted"}"#.into()));
    let (realm, elsewhere) = (login.address, storage.address);
    front.set(move |asked| match asked.line.split_once(' ').unwrap().1 {
        _ if asked.headers["authorization"] != "Bearer granted" => Act::Answer(
            401,
            vec![("www-authenticate", format!("Bearer realm=\"http://{realm}/token\",service=\"s\""))],
            String::new(),
        ),
        path if path.contains("/blobs/") => {
            Act::Answer(307, vec![("location", format!("http://{elsewhere}{path}"))], String::new())
        }
        _ => Act::Pass,
    });
    // A signed link is for one method.
    storage.set(|asked| if asked.line.starts_with("HEAD") { Act::status(403) } else { Act::Pass });
    edge.read(&format!("{MIRRORED}/manifests/v1")).await;
    assert!(edge.has_blob(MIRRORED, b"layer").await);

    let logins = Vec::from_iter(login.take().into_iter().filter(|asked| asked.line.contains("scope")));
    let [only] = &logins[..] else { panic!("{} logins", logins.len()) };
    assert_eq!(only.line, "GET /token?service=s&scope=repository%3Aimages%2Fteam%2Fapp%3Apull");
    assert_eq!(only.headers["authorization"], "Basic ZWRnZTpzZWNyZXQ=");
    assert!(
        storage.count(|_| true) > 0
            && storage.count(|asked| asked.headers.contains_key("authorization")) == 0
    );
}

#[tokio::test]
async fn docker_and_containerd_find_the_mirror_without_naming_its_bucket() {
    let (origin, _front, edge) = start("mirror_of = 'docker.io'");
    let manifest = origin.push_image("/v2/images/library/alpine", "3", &[]).await;
    for path in [
        "library/alpine/manifests/3",
        "alpine/manifests/3?ns=docker.io",
        "hub/alpine/manifests/3",
        "hub/library/alpine/manifests/3?ns=docker.io",
    ] {
        assert_eq!(edge.read(&format!("/v2/{path}")).await, manifest, "{path}");
    }
    refused(404, "MANIFEST_UNKNOWN", edge.ask("GET /v2/library/alpine/manifests/3?ns=other.example")).await;
    let own = edge.push_image("/v2/own/alpine", "3", &[b"own"]).await;
    assert_eq!(edge.read("/v2/own/alpine/manifests/3").await, own);
}

#[tokio::test]
async fn pull_ls_and_rm_take_an_image_by_its_tag() {
    let (origin, front, edge) = start("");
    let child = origin.push_image(APP, "child", &[b"layer"]).await;
    let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": [descriptor(IMAGE, &child)] });
    expect(201, origin.put_manifest(APP, "latest", &index)).await;
    let quern = |words: &[&str]| {
        let output = edge.command().args(words).args(["--bucket", "hub"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    quern(&["pull", "--pin", "team/app:latest"]);
    front.take();
    assert!(edge.has_blob(MIRRORED, b"layer").await);
    assert_eq!(front.count(is_download), 0);
    assert!(quern(&["ls"]).contains("team/app:latest") && quern(&["ls", "--pins"]).contains("team/app@"));
    quern(&["rm", "--local", "team/app"]);
    assert_eq!(edge.stats().await.objects, 0);
}

#[tokio::test]
async fn a_mirror_keeps_to_its_size_limit() {
    let (origin, _front, edge) = start("max_size = '1MiB'");
    for (seed, size) in [(1, 400_000), (2, 400_000), (3, 400_000), (4, 2_000_000)] {
        let layer = random_bytes(seed, size);
        origin.push_blob(APP, &layer).await;
        assert!(edge.has_blob(MIRRORED, &layer).await);
    }
    edge.run_job("gc").await;
    assert!((1..=1 << 20).contains(&edge.json::<Value>("/v1/buckets/hub").await["size"].as_u64().unwrap()));
}

#[tokio::test]
async fn an_edge_of_a_quern_serves_its_images() {
    let origin = Daemon::start();
    let manifest = origin.push_image(APP, "v1", &[b"layer"]).await;
    let edge = start_edge(&format!("buckets.images.origin = '{}/v1/buckets/images'", origin.url()));
    assert_eq!(edge.read(&format!("{APP}/manifests/v1")).await, manifest);
    assert!(edge.has_blob(APP, b"layer").await);
    assert_eq!(edge.json::<Value>(&format!("{APP}/tags/list")).await["tags"], json!(["v1"]));
}

#[tokio::test]
async fn a_list_that_was_redirected_leads_no_credential_to_that_host() {
    let (origin, front, edge) = start("origin_user = 'edge'\norigin_secret = 'secret'");
    let other = Front::of(origin.address());
    let elsewhere = other.address;
    front.set(move |_| Act::Answer(307, vec![("location", format!("http://{elsewhere}/1"))], String::new()));
    other.set(move |asked| match asked.line.ends_with("/1") {
        true => Act::Answer(200, vec![("link", "</2>; rel=\"next\"".into())], r#"{"tags":[]}"#.into()),
        false => Act::Answer(
            401,
            vec![("www-authenticate", format!("Bearer realm=\"http://{elsewhere}/1\""))],
            String::new(),
        ),
    });
    refused(502, "UNAVAILABLE", edge.ask(format!("GET {MIRRORED}/tags/list"))).await;
    assert_eq!(other.count(|asked| asked.headers.contains_key("authorization")), 0);
}
