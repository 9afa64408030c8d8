use super::{answer, server, start};
use crate::harness::Daemon;

const REFS: &str = "info/refs?service=git-upload-pack";

#[tokio::test]
async fn no_path_leaves_the_origins_prefix_and_nothing_is_written_there() {
    let (server, edge) = start("git", "");
    for path in ["a/../../b", "a/%2e%2e/b", "a%3Fb", "a%0Ab", "a//b", "a%20--upload-pack=b", "a%5C..%5Cb"] {
        let head = format!("GET /git/files/{path}/{REFS} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        assert!(edge.raw(&head).await.head().await.starts_with("HTTP/1.1 400"), "{path}");
    }
    let post = |path: &str| edge.request(reqwest::Method::POST, &format!("/git/files/a.git/{path}"));
    assert_eq!(post("git-receive-pack").body("0000").send().await.unwrap().status(), 403);
    let upload =
        serde_json::json!({ "operation": "upload", "objects": [{ "oid": "a".repeat(64), "size": 1 }] });
    let refusal = post("info/lfs/objects/batch").json(&upload).send().await.unwrap().text().await.unwrap();
    assert!(refusal.contains("read-only"), "{refusal}");
    assert_eq!(edge.put("/cache/files/git/a", b"poison").await.status(), 403);
    assert_eq!(edge.get("/git/files/a.git/config").await.status(), 404);
    assert!(server.take().iter().all(|asked| asked.line == "HEAD /base/"));
}

#[tokio::test]
async fn an_origin_that_is_no_git_host_or_refuses_leaves_no_mirror() {
    let (server, edge) = start("git", "");
    for (status, body, expected) in [(200, "<html>", 502), (401, "", 502), (404, "", 404)] {
        server.set(move |_| answer(status, &[], body));
        let response = edge.get(&format!("/git/files/a.git/{REFS}")).await;
        assert_eq!(response.status(), expected);
        assert_eq!(response.headers()["content-type"], "text/plain; charset=utf-8");
    }
    assert!(!edge.data_dir().join("git").exists());
}

#[tokio::test]
async fn without_git_only_this_is_refused() {
    let config = format!("buckets.files.origin = 'git+http://{}'", server().address);
    let edge = Daemon::builder().config(&config).env("PATH", "/nowhere").start();
    let response = edge.get(&format!("/git/files/a.git/{REFS}")).await;
    assert_eq!(response.status(), 501);
    assert!(response.text().await.unwrap().contains("git is not on the daemon's PATH"));
    edge.store("/v1/buckets/other/names/a", b"kept").await;
}
