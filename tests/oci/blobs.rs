use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::*;
use crate::harness::{assert_problem, random_bytes};

async fn begin(daemon: &Daemon) -> String {
    header(&expect(202, daemon.ask(format!("POST {APP}/blobs/uploads/"))).await, "location").into()
}

#[tokio::test]
async fn a_blob_arrives_whole_however_it_is_sent() {
    let daemon = Daemon::start();
    for (seed, pieces, last) in [(1, 0, 0), (2, 0, 300_000), (3, 1, 0), (4, 1, 10), (5, 3, 0), (6, 2, 70_000)]
    {
        let bytes = random_bytes(seed, pieces * 200_000 + last);
        let mut location = begin(&daemon).await;
        for index in 0..pieces {
            let piece =
                daemon.ask(format!("PATCH {location}")).body(bytes[index * 200_000..][..200_000].to_vec());
            let answer = expect(202, piece).await;
            assert_eq!(header(&answer, "range"), format!("0-{}", index * 200_000 + 199_999));
            location = header(&answer, "location").into();
        }
        let closing = daemon
            .ask(format!("PUT {location}&digest={}", digest(&bytes)))
            .body(bytes[pieces * 200_000..].to_vec());
        let answer = expect(201, closing).await;
        assert_eq!(daemon.read(header(&answer, "location")).await, bytes);
        let head = expect(200, daemon.ask(format!("HEAD {}", header(&answer, "location")))).await;
        assert_eq!(header(&head, "docker-content-digest"), digest(&bytes));
        assert_eq!(header(&head, "content-length"), bytes.len().to_string());
        refused(404, "BLOB_UPLOAD_UNKNOWN", daemon.ask(format!("GET {location}"))).await;
    }
    assert_eq!(daemon.stats().await.objects, 6);
}

#[tokio::test]
async fn an_upload_goes_on_after_a_restart_and_takes_its_pieces_only_in_order() {
    let mut daemon = Daemon::start();
    let location = begin(&daemon).await;
    let piece = |daemon: &Daemon, range: &str, text| {
        daemon.ask(format!("PATCH {location}")).header("content-range", range).body(text)
    };
    expect(202, piece(&daemon, "0-2", "abc")).await;
    daemon.kill();
    daemon.restart();
    assert_eq!(header(&expect(204, daemon.ask(format!("GET {location}"))).await, "range"), "0-2");
    for range in ["0-2", "4-6", "3-9", "3-1", "soon", "3-18446744073709551615"] {
        refused(416, "BLOB_UPLOAD_INVALID", piece(&daemon, range, "def")).await;
    }
    expect(202, piece(&daemon, "3-5", "def")).await;
    refused(400, "DIGEST_INVALID", daemon.ask(format!("PUT {location}&digest={}", digest(b"abc")))).await;
    refused(400, "DIGEST_INVALID", daemon.ask(format!("PUT {location}"))).await;
    expect(201, daemon.ask(format!("PUT {location}&digest={}", digest(b"abcdef")))).await;
    let part = daemon.ask(format!("GET {APP}/blobs/{}", digest(b"abcdef"))).header("range", "bytes=2-3");
    assert_eq!(expect(206, part).await.text().await.unwrap(), "cd");

    let location = begin(&daemon).await;
    expect(202, daemon.ask(format!("PATCH {location}")).body("unwanted")).await;
    expect(204, daemon.ask(format!("DELETE {location}"))).await;
    refused(404, "BLOB_UPLOAD_UNKNOWN", daemon.ask(format!("PATCH {location}")).body("more")).await;
    assert_eq!(daemon.stats().await.objects, 1);
}

#[tokio::test]
async fn no_route_puts_wrong_bytes_under_a_digest() {
    let daemon = Daemon::start();
    let (right, name) = (digest(b"right"), format!("team/app@blob:{}", digest(b"right")));
    refused(
        400,
        "DIGEST_INVALID",
        daemon.ask(format!("POST {APP}/blobs/uploads/?digest={right}")).body("wrong"),
    )
    .await;
    let metadata = BASE64_URL_SAFE_NO_PAD.encode(json!({ "quern-sha256": sha256(b"right") }).to_string());
    let vouched =
        daemon.ask(format!("PUT /v1/buckets/images/holds/name/{name}")).header("quern-metadata", metadata);
    assert_problem(vouched.body("wrong").send().await.unwrap(), 400, "digest_mismatch").await;
    daemon.store(&format!("/v1/buckets/images/names/{name}"), b"wrong").await;
    refused(404, "BLOB_UNKNOWN", daemon.ask(format!("GET {APP}/blobs/{right}"))).await;
    daemon.push_blob(APP, b"{}").await;
    refused(400, "MANIFEST_BLOB_UNKNOWN", daemon.put_manifest(APP, "v1", &image(&[b"right"]))).await;
    daemon.push_blob(APP, b"right").await;
    assert!(daemon.has_blob(APP, b"right").await);
}

#[tokio::test]
async fn a_blob_belongs_to_its_repository_until_it_is_mounted_or_deleted() {
    let daemon = Daemon::start();
    daemon.push_blob(APP, b"layer").await;
    let (other, layer) = ("/v2/others/app", digest(b"layer"));
    assert!(!daemon.has_blob(other, b"layer").await);
    for from in ["", "&from=images/absent", "&from=absent/app", "&from=!"] {
        expect(202, daemon.ask(format!("POST {other}/blobs/uploads/?mount={layer}{from}"))).await;
    }
    expect(201, daemon.ask(format!("POST {other}/blobs/uploads/?mount={layer}&from=images/team/app"))).await;
    expect(202, daemon.ask(format!("DELETE {APP}/blobs/{layer}"))).await;
    refused(404, "BLOB_UNKNOWN", daemon.ask(format!("DELETE {APP}/blobs/{layer}"))).await;
    assert!(!daemon.has_blob(APP, b"layer").await && daemon.has_blob(other, b"layer").await);
}

#[tokio::test]
async fn bad_requests_get_the_codes_of_the_specification() {
    let daemon = Daemon::builder().config("limits.max_object_size = 10").start();
    assert_eq!(
        header(&expect(200, daemon.ask("GET /v2/")).await, "docker-distribution-api-version"),
        "registry/2.0"
    );
    for (status, code, line) in [
        (400, "NAME_INVALID", "GET /v2/images/App/tags/list"),
        (400, "NAME_INVALID", "GET /v2/alone/tags/list"),
        (400, "NAME_INVALID", "POST /v2/i/app/blobs/uploads/"),
        (404, "NAME_UNKNOWN", "GET /v2/images/absent/tags/list"),
        (400, "DIGEST_INVALID", "GET /v2/images/app/blobs/md5:00"),
        (400, "DIGEST_INVALID", "GET /v2/images/app/manifests/sha256:00"),
        (400, "DIGEST_INVALID", "GET /v2/images/app/referrers/v1"),
        (404, "MANIFEST_UNKNOWN", "GET /v2/images/app/manifests/.INVALID"),
        (404, "BLOB_UPLOAD_UNKNOWN", "PATCH /v2/images/app/blobs/uploads/1"),
        (404, "UNSUPPORTED", "GET /v2/images/app/other"),
        (405, "UNSUPPORTED", "POST /v2/images/app/tags/list"),
        (400, "UNSUPPORTED", "GET /v2/images/app/tags/list?n=-1"),
    ] {
        refused(status, code, daemon.ask(line)).await;
    }
    let location = begin(&daemon).await;
    expect(202, daemon.ask(format!("PATCH {location}")).body("six..6")).await;
    refused(413, "SIZE_INVALID", daemon.ask(format!("PATCH {location}")).body("six..6")).await;
}
