use quern_proto::ObjectId;
use reqwest::Method;
use tokio::io::AsyncWriteExt;

use super::{NAMES, OBJECTS};
use crate::harness::{Daemon, assert_problem, random_bytes};

#[tokio::test]
async fn bad_requests_get_a_problem_that_names_the_cause_and_store_nothing() {
    let daemon = Daemon::start();
    let (id, long_name) = (ObjectId::of(b"other"), "n".repeat(1025));
    for (method, path, status, code, cause) in [
        (Method::PUT, "/v1/buckets/One/objects".into(), 400, "invalid_bucket", "lower-case"),
        (Method::PUT, "/v1/buckets/a%2Fb/names/a".into(), 400, "invalid_bucket", "lower-case"),
        (Method::PUT, format!("{OBJECTS}/abc"), 400, "invalid_id", "64 hex digits"),
        (Method::GET, format!("{OBJECTS}/abc/manifest"), 400, "invalid_id", "64 hex digits"),
        (Method::PUT, format!("{OBJECTS}/{id}"), 400, "id_mismatch", "nothing was stored"),
        (Method::PUT, format!("{NAMES}/a?id={id}"), 400, "id_mismatch", "nothing was stored"),
        (Method::PUT, format!("{NAMES}/a?id=abc"), 400, "invalid_id", "64 hex digits"),
        (Method::PUT, format!("{NAMES}/a?di={id}"), 400, "invalid_query", "`di`"),
        (Method::PUT, format!("{NAMES}/"), 400, "invalid_name", "has 0"),
        (Method::PUT, format!("{NAMES}/{long_name}"), 400, "invalid_name", "has 1025"),
        (Method::PUT, format!("{NAMES}/%FF"), 400, "invalid_path", "UTF-8"),
        (Method::GET, format!("{NAMES}?limit=0"), 400, "invalid_query", "limit"),
        (Method::GET, format!("{NAMES}?limit=many"), 400, "invalid_query", "limit"),
        (Method::GET, format!("{NAMES}?cursor=!"), 400, "invalid_query", "cursor"),
        (Method::GET, format!("{OBJECTS}?cursor=AAAA"), 400, "invalid_query", "cursor"),
        (Method::GET, format!("{OBJECTS}?prefix=xyz"), 400, "invalid_query", "hex"),
        (Method::DELETE, "/v1/buckets/one?force=please".into(), 400, "invalid_query", "force"),
        (Method::POST, "/v1/jobs/backup".into(), 400, "invalid_json", "line 1"),
        (Method::POST, "/v1/jobs/tidy".into(), 404, "job_not_found", "gc, scrub"),
        (Method::GET, "/v1/jobs/gc/first".into(), 404, "run_not_found", "POST"),
        (Method::GET, "/v3/stats".into(), 404, "route_not_found", "/v1/buckets"),
        (Method::PATCH, format!("{NAMES}/a"), 405, "method_not_allowed", "PATCH"),
    ] {
        let response = daemon.request(method, &path).body("body").send().await.unwrap();
        assert_eq!(response.headers().contains_key("allow"), status == 405, "{path}");
        let detail = assert_problem(response, status, code).await;
        assert!(detail.contains(cause), "{path}: {detail}");
    }
    let partial = daemon.request(Method::PUT, &format!("{NAMES}/a")).header("content-range", "bytes 0-3/8");
    assert_problem(partial.body("half").send().await.unwrap(), 400, "invalid_request").await;
    assert_problem(daemon.put("/v1/buckets/one/objects/abc", &[0; 4 << 20]).await, 400, "invalid_id").await;
    let huge_json = daemon.request(Method::POST, "/v1/jobs/backup").body(" ".repeat(65 << 10));
    assert_problem(huge_json.send().await.unwrap(), 413, "too_large").await;
    assert_problem(daemon.get("/v1/buckets/one").await, 404, "bucket_not_found").await;
    assert_eq!(daemon.stats().await.objects, 0);
}

#[tokio::test]
async fn wrong_bytes_under_a_known_id_leave_the_good_copy_untouched() {
    let daemon = Daemon::start();
    let good = random_bytes(1, 300_000);
    let path = format!("{OBJECTS}/{}", daemon.store(OBJECTS, &good).await.id);
    for wrong in [&good[..299_999], &random_bytes(2, 300_000), &[]] {
        assert_problem(daemon.put(&path, wrong).await, 400, "id_mismatch").await;
    }
    assert!(daemon.read(&path).await == good);
    assert_eq!(daemon.stats().await.objects, 1);
}

#[tokio::test]
async fn a_body_cut_short_never_becomes_visible() {
    let daemon = Daemon::start();
    let name = format!("{NAMES}/a");
    daemon.store(&name, b"before").await;
    for size in [10, 9 << 20] {
        for (framing, tail) in [
            (format!("Content-Length: {}\r\n\r\n", size + 1), ""),
            (format!("Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n"), "\r\n"),
            (format!("Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n"), "\r\nnot a size\r\n"),
        ] {
            let mut raw = daemon.raw(&format!("PUT {name} HTTP/1.1\r\n{framing}")).await;
            raw.send(&[&random_bytes(1, size), tail.as_bytes()].concat()).await;
            raw.0.shutdown().await.unwrap();
            let answer = raw.rest().await;
            assert!(
                answer.starts_with("HTTP/1.1 400") && answer.contains("body_incomplete"),
                "{framing}{answer}"
            );
        }
    }
    assert_eq!(daemon.read(&name).await, b"before");
    assert_eq!(daemon.stats().await.objects, 1);
}

#[tokio::test]
async fn an_object_past_the_limit_is_refused_before_its_body_or_as_soon_as_it_shows() {
    let daemon = Daemon::builder().config("limits.max_object_size = 1000").start();
    daemon.store(OBJECTS, &[0; 1000]).await;
    for rest in [
        "Content-Length: 1001\r\nExpect: 100-continue\r\n\r\n".into(),
        format!("Transfer-Encoding: chunked\r\n\r\nffff\r\n{}", "x".repeat(1001)),
    ] {
        let answer = daemon.raw(&format!("PUT {OBJECTS} HTTP/1.1\r\n{rest}")).await.rest().await;
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("at most 1000 bytes"), "{answer}");
    }
    // Some clients send the whole body before they look for an answer.
    let mut raw =
        daemon.raw(&format!("PUT {OBJECTS} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", 16 << 20)).await;
    raw.send(&vec![0; 16 << 20]).await;
    assert!(raw.head().await.starts_with("HTTP/1.1 413"));
    assert_eq!(daemon.stats().await.objects, 1);
}
