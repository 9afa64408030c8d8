use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use super::*;
use crate::harness::{assert_problem, sha256};

const FIRST: &str = "1111111111111111111111111111111111111111";
const SECOND: &str = "2222222222222222222222222222222222222222";
const MODEL: &str = "/mirror/files/team/model/resolve";

/// A Hub whose `main` is at `commit`. Its weights are on `storage`, and it sends `config` for the text `{}`.
fn play_hub(hub: &Front, storage: &Front, commit: &'static str, config: &'static str) {
    let weights = format!("http://{}/signed", storage.address);
    hub.set(move |asked| {
        let path = asked.line.split([' ', '?']).nth(1).unwrap().replace(commit, "COMMIT");
        let config_id = format!("\"{}\"", hex::encode(Sha1::digest(b"blob 2\0{}")));
        let siblings = json!([{ "rfilename": "config.json" }, { "rfilename": "weights.bin" }]);
        match path.as_str() {
            _ if asked.headers["authorization"] != "Bearer secret" => Act::status(401),
            "/base/" => Act::status(200),
            "/base/api/models/team/model/revision/main" => {
                answer(200, &[], &json!({ "sha": commit, "siblings": siblings }).to_string())
            }
            "/base/api/models/team/model/tree/COMMIT" if asked.line.contains("cursor") => {
                answer(200, &[], r#"[{"path": "weights.bin", "xetHash": "1"}]"#)
            }
            "/base/api/models/team/model/tree/COMMIT" => {
                answer(200, &[("link", "<?cursor=2>; rel=\"next\"")], r#"[{"path": "config.json"}]"#)
            }
            "/base/team/model/resolve/COMMIT/config.json" => {
                answer(307, &[("location", "/base/cached/config.json")], "")
            }
            "/base/cached/config.json" => answer(200, &[("etag", &config_id)], config),
            "/base/team/model/resolve/COMMIT/weights.bin" => {
                let hash = format!("\"{}\"", sha256(b"weights"));
                answer(
                    302,
                    &[
                        ("location", &weights),
                        ("x-linked-etag", &hash),
                        ("x-linked-size", "7"),
                        ("x-xet-hash", "1"),
                    ],
                    "",
                )
            }
            _ if path.contains("team/model") => Act::status(404),
            _ => answer(401, &[("x-error-code", "RepoNotFound")], ""),
        }
    });
}

#[tokio::test]
async fn files_are_kept_by_commit_and_served_while_the_hub_is_down() {
    let ((hub, edge), storage) = (start("hf", "revalidate_after = '0s'"), server());
    storage.set(|_| answer(200, &[], "weights"));
    for commit in [FIRST, SECOND] {
        play_hub(&hub, &storage, commit, "{}");
        let head = edge.ask(format!("HEAD {MODEL}/main/weights.bin")).send().await.unwrap();
        let headers =
            ["x-repo-commit", "etag", "content-length"].map(|name| head.headers()[name].to_str().unwrap());
        assert_eq!(headers, [commit, &format!("\"{}\"", sha256(b"weights")), "7"]);
        assert!(!head.headers().contains_key("x-xet-hash"));
        assert_eq!(edge.text(&format!("{MODEL}/{commit}/weights.bin")).await, "weights");
    }
    let [only] = &storage.take()[..] else { panic!("unchanged weights were fetched again") };
    assert!(!only.headers.contains_key("authorization"));
    for (path, code) in [
        ("team/model/resolve/main/absent", "EntryNotFound"),
        ("team/model/resolve/v9/config.json", "RevisionNotFound"),
        ("api/models/team/absent", "RepoNotFound"),
    ] {
        let response = edge.get(&format!("/mirror/files/{path}")).await;
        assert_eq!(
            (response.status().as_u16(), response.headers()["x-error-code"].to_str().unwrap()),
            (404, code)
        );
    }
    assert_problem(edge.get("/mirror/files/api/whoami-v2").await, 404, "route_not_found").await;

    assert!(
        edge.command().args(["pull", "--bucket", "files", "team/model"]).output().unwrap().status.success()
    );
    hub.set(|_| Act::status(503));
    assert_eq!(edge.text(&format!("{MODEL}/main/config.json")).await, "{}");
    assert_eq!(edge.get(&format!("{MODEL}/main/absent")).await.headers()["x-error-code"], "EntryNotFound");
    let tree = edge.json::<Value>("/mirror/files/api/models/team/model/tree/main?recursive=True").await;
    assert_eq!(tree, json!([{ "path": "config.json" }, { "path": "weights.bin" }]));
    assert!(
        edge.command()
            .args(["rm", "--local", "--bucket", "files", "team/model@main"])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_problem(edge.get(&format!("{MODEL}/{SECOND}/config.json")).await, 502, "origin_down").await;
}

#[tokio::test]
async fn a_file_that_does_not_match_its_hash_is_refused() {
    let ((hub, edge), storage) = (start("hf", ""), server());
    storage.set(|_| answer(200, &[], "weighty"));
    play_hub(&hub, &storage, FIRST, "[]");
    for file in ["config.json", "weights.bin"] {
        assert_problem(edge.get(&format!("{MODEL}/{FIRST}/{file}")).await, 502, "origin_wrong").await;
    }
    assert_eq!(edge.stats().await.objects, 0);
}
