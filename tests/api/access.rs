use std::collections::BTreeSet;

use quern_proto::{
    ObjectId,
    wire::{BucketItem, Page, Stored},
};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::json;
use walkdir::WalkDir;

use super::{NAMES, OBJECTS};
use crate::harness::{Daemon, assert_problem, sha256};

/// Each token's secret is its name and this.
const SUFFIX: &str = "-0123456789abcdef";

fn daemon_with_tokens() -> Daemon {
    let rights = [
        ("reader", "read = ['one']"),
        ("writer", "write = ['one']"),
        ("appender", "append = ['one']"),
        ("editor", "read = ['one']\nwrite = ['one']"),
        ("neighbour", "read = ['two']\nwrite = ['two']"),
        ("monitor", "monitor = true"),
        ("admin", "admin = true"),
    ];
    let tokens = rights
        .map(|(name, rights)| format!("[[tokens]]\nname = '{name}'\nsecret = '{name}{SUFFIX}'\n{rights}\n"));
    Daemon::builder()
        .config(&format!("log = 'debug'\nbuckets.open.public_read = true\n{}", tokens.concat()))
        .start()
}

async fn send_as(token: &str, request: RequestBuilder) -> Response {
    let request = if token == "nobody" { request } else { request.bearer_auth(format!("{token}{SUFFIX}")) };
    request.send().await.unwrap()
}

/// Each route, the tokens besides the admin's that may use it, and what they get. The editor may do all that the
/// reader or the writer may, and the appender all that the writer may but delete and pin.
const ROUTES: &[(&str, &str, &str, u16)] = &[
    ("GET HEAD", "/v1/buckets", "reader writer neighbour monitor", 200),
    ("GET HEAD", "/v1/buckets/{bucket}", "reader", 200),
    ("DELETE", "/v1/buckets/{bucket}", "writer", 409),
    ("GET HEAD", "/v1/buckets/{bucket}/objects", "reader", 200),
    ("PUT POST", "/v1/buckets/{bucket}/objects", "writer", 201),
    ("GET HEAD", "/v1/buckets/{bucket}/objects/{id}", "reader", 200),
    ("PUT", "/v1/buckets/{bucket}/objects/{id}", "writer", 201),
    ("DELETE", "/v1/buckets/{bucket}/objects/{id}", "writer", 204),
    ("GET HEAD", "/v1/buckets/{bucket}/objects/{id}/manifest", "reader", 200),
    ("POST", "/v1/buckets/{bucket}/objects/{id}/ranges", "reader", 400),
    ("GET HEAD", "/v1/buckets/{bucket}/names", "reader", 200),
    ("GET HEAD PUT DELETE", "/v1/buckets/{bucket}/names/", EVERYONE, 400),
    ("GET HEAD", "/v1/buckets/{bucket}/names/{*name}", "reader", 200),
    ("PUT", "/v1/buckets/{bucket}/names/{*name}", "writer", 201),
    ("DELETE", "/v1/buckets/{bucket}/names/{*name}", "writer", 204),
    ("PUT", "/v1/buckets/{bucket}/copies/{*name}", "editor", 201),
    ("PUT", "/v1/buckets/{bucket}/uploads/{upload}", "writer", 200),
    ("POST", "/v1/buckets/{bucket}/uploads/{upload}", "writer", 404),
    ("DELETE", "/v1/buckets/{bucket}/uploads/{upload}", "writer", 204),
    ("PUT", "/v1/buckets/{bucket}/uploads/{upload}/{part}", "writer", 404),
    ("GET HEAD POST", "/v1/buckets/{bucket}/holds/{kind}", "reader", 200),
    ("DELETE", "/v1/buckets/{bucket}/holds/{kind}", "editor", 200),
    ("GET HEAD", "/v1/buckets/{bucket}/holds/{kind}/{*key}", "reader", 200),
    ("PUT", "/v1/buckets/{bucket}/holds/{kind}/{*key}", "writer", 201),
    ("DELETE", "/v1/buckets/{bucket}/holds/{kind}/{*key}", "writer", 204),
    ("DELETE", "/v1/buckets/{bucket}/local", "writer", 409),
    ("GET HEAD", "/v1/buckets/{bucket}/local/{kind}", "reader", 409),
    ("GET HEAD", "/v1/buckets/{bucket}/pins", "reader", 409),
    ("PUT DELETE", "/v1/buckets/{bucket}/pins/{kind}", "writer", 409),
    ("PUT", "/v1/buckets/{bucket}/local/{kind}/{*key}", "reader", 409),
    ("DELETE", "/v1/buckets/{bucket}/local/{kind}/{*key}", "writer", 409),
    ("GET HEAD", "/v1/jobs", "monitor", 200),
    ("POST", "/v1/jobs/{job}", "", 202),
    ("GET HEAD", "/v1/jobs/{job}", "monitor", 200),
    ("GET HEAD", "/v1/jobs/{job}/{run}", "monitor", 404),
    ("GET HEAD", "/v1/problems", "monitor", 200),
    ("GET HEAD", "/v1/stats", "monitor", 200),
    ("POST", "/v1/usage", "monitor", 200),
    ("GET HEAD", "/", "monitor", 200),
    ("GET HEAD", "/metrics", "monitor", 200),
    ("GET HEAD", "/openapi.json", EVERYONE, 200),
    ("GET HEAD", "/healthz", EVERYONE, 200),
    ("GET HEAD", "/readyz", EVERYONE, 200),
    ("POST", "/lfs/{bucket}/objects/batch", "writer", 200),
    ("POST", "/lfs/{bucket}/objects/verify", "writer", 200),
    ("GET HEAD", "/lfs/{bucket}/objects/{oid}", "reader", 200),
    ("PUT", "/lfs/{bucket}/objects/{oid}", "writer", 200),
    ("DELETE", "/lfs/{bucket}/objects/{oid}", "writer", 204),
    ("GET HEAD", "/lfs/{bucket}/locks", "reader", 200),
    ("POST", "/lfs/{bucket}/locks", "writer", 422),
    ("POST", "/lfs/{bucket}/locks/verify", "writer", 200),
    ("POST", "/lfs/{bucket}/locks/{lock}/unlock", "writer", 404),
    ("PROPFIND", "/cache/{bucket}", "reader writer", 207),
    ("PROPFIND", "/cache/{bucket}/", "reader writer", 207),
    ("GET HEAD", "/cache/{bucket}/{*key}", "reader", 200),
    ("PUT", "/cache/{bucket}/{*key}", "writer", 201),
    ("DELETE", "/cache/{bucket}/{*key}", "writer", 204),
    ("PROPFIND", "/cache/{bucket}/{*key}", "reader", 207),
    ("GET HEAD", "/mirror/{bucket}/", "reader", 404),
    ("GET HEAD", "/mirror/{bucket}/{*path}", "reader", 404),
    ("GET HEAD POST", "/git/{bucket}/{*path}", "reader", 404),
    ("GET HEAD", "/v2", "reader writer neighbour monitor", 200),
    ("GET HEAD", "/v2/", "reader writer neighbour monitor", 200),
    ("GET HEAD", "/v2/_token", "nobody reader writer neighbour monitor", 200),
    ("GET HEAD", "/v2/_catalog", "reader writer neighbour monitor", 200),
    // tests/oci/access.rs walks the operations behind it.
    ("GET HEAD", "/v2/{*path}", "reader", 404),
];
const EVERYONE: &str = "nobody wrong reader writer editor appender neighbour monitor admin";

#[test]
fn the_walk_leaves_out_no_route() {
    let files = WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).into_iter().map(Result::unwrap);
    let files = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "rs"));
    let source = String::from_iter(files.map(|file| std::fs::read_to_string(file.path()).unwrap()));
    for call in [".nest(", ".nest_service(", ".route_service(", ".routes("] {
        assert!(!source.contains(call), "the walk does not see the routes that {call}) adds");
    }
    let mut served =
        Vec::from_iter(source.split(".route(").skip(1).map(|call| call.split('"').nth(1).unwrap()));
    let mut walked = Vec::from_iter(ROUTES.iter().map(|route| route.1));
    walked.dedup();
    walked.sort();
    served.sort();
    assert_eq!(walked, served);
}

#[tokio::test]
async fn openapi_describes_every_native_route_with_the_right_that_it_needs() {
    let mut walked = BTreeSet::new();
    let is_native = |path: &str| {
        !["/lfs", "/cache", "/git", "/mirror", "/v2"].iter().any(|it| path.starts_with(it))
            && !path.ends_with("names/")
    };
    for &(methods, path, allowed, _) in ROUTES.iter().filter(|route| is_native(route.1)) {
        let right = match allowed {
            "reader" => "read",
            "writer" => "write",
            "editor" => "read and write",
            "monitor" => "monitor",
            "" => "admin",
            EVERYONE => "none",
            _ => "any",
        };
        let methods = methods.split(' ').filter(|&method| method != "HEAD");
        walked.extend(methods.map(|method| format!("{method} {} {right}", path.replace('*', ""))));
    }

    let document: serde_json::Value = daemon_with_tokens().json("/openapi.json").await;
    let mut described = BTreeSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let right =
                operation["description"].as_str().unwrap_or("none").trim_start_matches("Right needed: ");
            described.insert(format!(
                "{} {} {right}",
                method.to_uppercase(),
                path.replace("backup", "{job}")
            ));
        }
    }
    assert_eq!(described, walked);
    for reference in
        document.to_string().split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next())
    {
        assert!(document.pointer(reference).is_some(), "{reference} leads nowhere");
    }
}

#[tokio::test]
async fn every_route_lets_in_only_the_tokens_with_its_right() {
    let daemon = daemon_with_tokens();
    let id = ObjectId::of(b"kept").to_string();
    let oid = sha256(b"kept");
    let lfs_body = json!({ "operation": "upload", "objects": [], "oid": oid, "size": 4, "path": "" });
    let fill = async || {
        for path in [OBJECTS, &format!("{NAMES}/a"), &format!("/lfs/one/objects/{oid}"), "/cache/one/a"] {
            send_as("admin", daemon.request(Method::PUT, path).body("kept"))
                .await
                .error_for_status()
                .unwrap();
        }
    };
    fill().await;
    for &(methods, pattern, allowed, success) in ROUTES {
        let values = [
            ("{bucket}", "one"),
            ("{id}", &id),
            ("{*name}", "a"),
            ("{job}", "gc"),
            ("{run}", "1"),
            ("{oid}", &oid),
            ("{lock}", "1"),
            ("{upload}", "a"),
            ("{part}", "1"),
            ("{kind}", "name"),
            ("{*key}", "a"),
            ("{*path}", "one/a/tags/list"),
        ];
        let path = values.iter().fold(pattern.to_owned(), |path, (key, value)| path.replace(key, value));
        for method in ["GET", "HEAD", "PUT", "POST", "DELETE", "PROPFIND"] {
            let is_listed = ROUTES.iter().any(|route| route.1 == pattern && route.0.contains(method));
            if !is_listed && allowed != EVERYONE {
                let response = send_as("admin", daemon.request(method.parse().unwrap(), &path)).await;
                assert_eq!(response.status(), 405, "{method} {pattern} is served but not walked");
            }
        }
        for (method, token) in
            methods.split(' ').flat_map(|method| EVERYONE.split(' ').map(move |token| (method, token)))
        {
            let request = daemon.request(method.parse().unwrap(), &path);
            let request = match method {
                "POST" if path.starts_with("/lfs") => request.json(&lfs_body),
                "POST" if path == "/v1/usage" => request.json(&json!({ "scopes": [] })),
                "POST" if pattern.ends_with("{kind}") => request.json(&json!({ "keys": ["a"] })),
                "POST" if path.contains("/uploads/") => request.query(&[("parts", "1"), ("id", &id)]),
                "PUT" if path.contains("/copies/") => request.query(&[("from_id", &id)]),
                "DELETE" if pattern.ends_with("{kind}") => request.query(&[("prefix", "absent")]),
                "PUT" | "POST" => request.body("kept"),
                _ => request,
            };
            let response = send_as(token, request).await;
            let expected = match token {
                _ if token == "admin" || allowed.contains(token) => success,
                "appender"
                    if allowed.contains("writer")
                        && !path.contains("/pins/")
                        && (method != "DELETE" || path.contains("/uploads/")) =>
                {
                    success
                }
                "editor" if allowed.contains("reader") || allowed.contains("writer") => success,
                "nobody" | "wrong" => 401,
                _ => 403,
            };
            assert_eq!(response.status(), expected, "{method} {pattern} as {token}");
            assert_eq!(response.headers().contains_key("www-authenticate"), expected == 401);
            if expected == 204 {
                fill().await;
            }
        }
    }
    daemon.logged(&["/readyz"]);
    assert!(!daemon.log().contains(SUFFIX));
}

#[tokio::test]
async fn knowing_an_id_gives_nothing_and_only_admins_learn_what_was_new() {
    let daemon = daemon_with_tokens();
    let put = async |token, bucket, body| {
        let request = daemon.request(Method::PUT, &format!("/v1/buckets/{bucket}/objects")).body(body);
        send_as(token, request).await.json::<Stored>().await.unwrap()
    };
    let secret = put("admin", "one", "secret").await;
    assert_eq!(secret.new_bytes, Some(6));
    assert_eq!(put("neighbour", "two", "own").await.new_bytes, None);
    for (method, tail) in [(Method::GET, ""), (Method::GET, "/manifest"), (Method::DELETE, "")] {
        let request = daemon.request(method, &format!("/v1/buckets/two/objects/{}{tail}", secret.id));
        assert_problem(send_as("neighbour", request).await, 404, "object_not_found").await;
    }
    let claim = daemon.request(Method::PUT, &format!("/v1/buckets/two/objects/{}", secret.id));
    assert_problem(send_as("neighbour", claim).await, 400, "id_mismatch").await;
    let listed: Page<BucketItem> =
        send_as("neighbour", daemon.request(Method::GET, "/v1/buckets")).await.json().await.unwrap();
    assert_eq!(Vec::from_iter(listed.items.iter().map(|bucket| bucket.name.as_str())), ["two"]);
}

#[tokio::test]
async fn basic_credentials_need_the_right_name_and_a_public_bucket_needs_none_to_be_read() {
    let daemon = daemon_with_tokens();
    let path = "/v1/buckets/open/names/a";
    let put_as = async |name| {
        daemon
            .request(Method::PUT, path)
            .basic_auth(name, Some(format!("admin{SUFFIX}")))
            .body("hi")
            .send()
            .await
            .unwrap()
    };
    assert_problem(put_as("reader").await, 401, "token_invalid").await;
    assert_eq!(put_as("admin").await.status(), 201);
    assert_eq!(daemon.read(path).await, b"hi");
    assert_problem(daemon.put(path, b"mine").await, 401, "token_required").await;
    assert_problem(daemon.delete(path).await, 401, "token_required").await;
    for header in ["Bearer", "Bearer admin", "Basic !", "Digest x", "Bearer ~"] {
        let response =
            daemon.request(Method::GET, path).header("authorization", header).send().await.unwrap();
        assert_problem(response, 401, "token_invalid").await;
    }
}

#[tokio::test]
async fn a_web_page_can_neither_write_nor_reach_the_daemon_under_its_own_name() {
    let daemon = Daemon::builder().config("allowed_hosts = ['edge.example']").start();
    let send = async |method, path: &str, (name, value): (&str, &str)| {
        daemon.request(method, path).header(name, value).send().await.unwrap()
    };
    for header in [
        ("origin", "https://page.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        for path in [OBJECTS, "/v1/jobs/gc"] {
            assert_problem(send(Method::POST, path, header).await, 403, "cross_origin").await;
        }
    }
    for (method, path) in [(Method::POST, OBJECTS), (Method::GET, "/v1/buckets")] {
        assert_problem(send(method, path, ("host", "page.example:7070")).await, 403, "host_not_allowed")
            .await;
    }
    let preflight = send(Method::OPTIONS, OBJECTS, ("origin", "https://page.example")).await;
    assert!(!preflight.headers().contains_key("access-control-allow-origin"));
    assert_eq!(daemon.stats().await.objects, 0);

    for header in [("origin", daemon.url()), ("host", "localhost:7070"), ("host", "edge.example")] {
        assert_eq!(send(Method::POST, OBJECTS, header).await.status(), 201, "{header:?}");
    }
}

#[tokio::test]
async fn stored_html_is_never_served_as_a_page() {
    let daemon = Daemon::start();
    let path = format!("{NAMES}/page.html");
    daemon
        .request(Method::PUT, &path)
        .header("content-type", "text/html")
        .body("<script></script>")
        .send()
        .await
        .unwrap();
    let response = daemon.get(&path).await;
    assert_eq!(response.headers()["content-type"], "application/octet-stream");
    assert_eq!(response.headers()["x-content-type-options"], "nosniff");
    assert_eq!(response.headers()["content-security-policy"], "sandbox; default-src 'none'");
}

#[tokio::test]
async fn usage_is_told_only_of_buckets_that_the_monitor_may_read() {
    let daemon = daemon_with_tokens();
    let request = daemon
        .request(Method::POST, "/v1/usage")
        .json(&json!({ "scopes": [{ "bucket": "one", "prefix": "a" }] }));
    assert_problem(send_as("monitor", request).await, 403, "forbidden").await;
}
