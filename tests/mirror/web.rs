use std::time::{Duration, SystemTime};

use super::*;
use crate::{edge::front::Asked, harness::assert_problem};

const TAGGED: (&str, &str) = ("etag", "\"1\"");

fn is_file(asked: &Asked) -> bool {
    !asked.line.ends_with("/base/")
}

fn is_download(asked: &Asked) -> bool {
    asked.line.starts_with("GET")
}

#[tokio::test]
async fn a_copy_is_served_for_as_long_as_its_headers_allow() {
    let (server, mut edge) = start("web", "revalidate_after = '0s'");
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
    let cases = [
        ("fresh", vec![TAGGED, ("cache-control", "max-age=3600")], 0, 0),
        ("expires", vec![TAGGED, ("expires", &in_an_hour)], 0, 0),
        ("expired", vec![TAGGED, ("expires", "0")], 1, 0),
        ("aged", vec![TAGGED, ("cache-control", "max-age=3600"), ("age", "3600")], 1, 0),
        ("shared", vec![TAGGED, ("cache-control", "max-age=3600"), ("cache-control", "s-maxage=0")], 1, 0),
        ("dated", vec![("last-modified", "Sun, 09 Sep 2001 01:46:40 GMT")], 1, 0),
        ("weak", vec![("etag", "W/\"1\"")], 1, 0),
        ("dists/stable/InRelease", vec![TAGGED, ("cache-control", "max-age=3600")], 1, 0),
        ("noarch/repodata.json.zst", vec![TAGGED, ("cache-control", "max-age=3600")], 1, 0),
        ("unvalidated", vec![], 2, 1),
        ("private", vec![TAGGED, ("cache-control", "private, max-age=3600")], 2, 1),
        ("varies", vec![TAGGED, ("cache-control", "max-age=3600"), ("vary", "*")], 2, 1),
    ];
    for (name, headers, requests, downloads) in cases {
        let headers = Vec::from_iter(headers.iter().map(|&(name, value)| (name, value.to_owned())));
        server.set(move |_| Act::Answer(200, headers.clone(), name.into()));
        assert_eq!(edge.text(&format!("/mirror/files/{name}")).await, name);
        if name == "fresh" {
            edge.stop();
            edge.restart();
        }
        server.take();
        assert_eq!(edge.text(&format!("/mirror/files/{name}")).await, name);
        assert_eq!((server.count(is_file), server.count(is_download)), (requests, downloads), "{name}");
    }
}

#[tokio::test]
async fn clients_get_the_origins_headers_conditions_and_ranges_but_never_a_live_page() {
    let (server, edge) = start("web", "");
    let headers = [
        TAGGED,
        ("content-type", "text/html"),
        ("cache-control", "max-age=3600"),
        ("age", "100"),
        ("set-cookie", "a=b"),
    ];
    server.set(move |_| answer(200, &headers, "<script></script>"));
    let ask = async |name, value| {
        edge.ask("GET /mirror/files/a%2bb%7e.html?v=1").header(name, value).send().await.unwrap()
    };
    assert_eq!(ask("range", "bytes=1-6").await.text().await.unwrap(), "script");
    assert_eq!(ask("if-none-match", "\"1\"").await.status(), 304);
    assert_eq!(ask("if-match", "\"2\"").await.status(), 412);
    let page = ask("cookie", "mine").await;
    let header = |name| page.headers().get(name).map(|value| value.to_str().unwrap());
    assert_eq!(
        [header("etag"), header("content-type"), header("set-cookie")],
        [Some("\"1\""), Some("text/html"), None]
    );
    assert_eq!(header("content-security-policy"), Some("sandbox; default-src 'none'"));
    assert!((100..3600).contains(&header("age").unwrap().parse::<u64>().unwrap()));
    assert_eq!(server.count(|asked| asked.line == "GET /base/a%2Bb~.html?v=1"), 1);

    server.set(|_| answer(200, &[("etag", "\"2\"")], "newer"));
    assert_eq!(ask("cache-control", "max-age=0").await.text().await.unwrap(), "newer");
    assert_eq!(edge.put("/mirror/files/a", b"mine").await.status(), 405);
    assert_problem(edge.put("/v1/buckets/files/names/a", b"mine").await, 403, "origin_read_only").await;
}

#[tokio::test]
async fn a_stale_copy_is_served_while_the_origin_fails_unless_that_is_forbidden() {
    let (server, edge) = start("web", "revalidate_after = '0s'");
    server.set(|asked| {
        let strictness = if asked.line.contains("strict") { "must-revalidate" } else { "public" };
        answer(200, &[TAGGED, ("cache-control", strictness)], "old")
    });
    for name in ["lenient", "strict", "removed"] {
        edge.read(&format!("/mirror/files/{name}")).await;
    }
    server.set(|_| Act::status(404));
    assert_problem(edge.get("/mirror/files/removed").await, 404, "name_not_found").await;
    server.set(|_| Act::status(500));
    assert_eq!(edge.text("/mirror/files/lenient").await, "old");
    for name in ["strict", "removed"] {
        assert_problem(edge.get(&format!("/mirror/files/{name}")).await, 502, "origin_down").await;
    }
}

#[tokio::test]
async fn a_file_that_changes_between_the_look_and_the_fetch_is_not_mixed_up() {
    let (server, edge) = start("web", "");
    let mut is_first = true;
    server.set(move |asked| match is_file(asked) && std::mem::take(&mut is_first) {
        true => answer(200, &[TAGGED], "old"),
        false if asked.line.starts_with("HEAD") => Act::status(405),
        false => answer(200, &[("etag", "\"2\"")], "new"),
    });
    let response = edge.get("/mirror/files/a").await;
    assert_eq!(response.headers()["etag"], "\"2\"");
    assert_eq!(response.text().await.unwrap(), "new");
}

#[tokio::test]
async fn no_request_leaves_the_prefix_and_no_credential_follows_a_redirect_out_of_it() {
    let ((server, edge), elsewhere) = (start("web", ""), server());
    for path in
        ["../secret", "%2e%2e/secret", "a/..%2f..%2fsecret", "..%5csecret", "%252e%252e/secret", "..;/secret"]
    {
        for route in ["/mirror/files", "/v1/buckets/files/names"] {
            let head = edge
                .raw(&format!("GET {route}/{path} HTTP/1.1\r\nhost: localhost\r\n\r\n"))
                .await
                .head()
                .await;
            assert!(head.starts_with("HTTP/1.1 404"), "{route}/{path}: {head}");
        }
    }
    assert_eq!(server.count(is_file), 0);

    let away = format!("http://{}/base/file", elsewhere.address);
    elsewhere.set(|_| answer(200, &[TAGGED], "far"));
    server.set(move |asked| match asked.line.split_once(' ').unwrap().1 {
        "/base/file" => answer(302, &[("location", "/based/file")], ""),
        _ => answer(302, &[("location", &away)], ""),
    });
    assert_eq!(edge.text("/mirror/files/file").await, "far");
    for asked in server.take() {
        assert_eq!(
            asked.headers.contains_key("authorization"),
            asked.line.contains(" /base/"),
            "{}",
            asked.line
        );
    }
    assert_eq!(elsewhere.count(|asked| asked.headers.contains_key("authorization")), 0);
}

#[tokio::test]
async fn a_pin_is_spelt_as_its_copy_is() {
    let (server, edge) = start("web", "");
    server.set(|_| answer(200, &[TAGGED], "bytes"));
    let run = |words: &[&str]| crate::cli::succeeds(edge.command().args(words).args(["--bucket", "files"]));
    run(&["pull", "--pin", "/a b%7e.deb"]);
    assert!(run(&["ls", "--pins"]).contains("a%20b~.deb") && run(&["ls"]).contains("a%20b~.deb"));
}
