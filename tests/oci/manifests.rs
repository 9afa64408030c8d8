use super::*;

#[tokio::test]
async fn a_manifest_comes_back_byte_for_byte_with_its_type() {
    let daemon = Daemon::start();
    daemon.push_image(APP, "v1", &[b"layer"]).await;
    let docker = "application/vnd.docker.distribution.manifest.v2+json";
    let mut untyped = image(&[]);
    untyped.as_object_mut().unwrap().remove("mediaType");
    untyped["layers"] = Value::Null;
    let mut foreign = image(&[b"elsewhere"]);
    (foreign["mediaType"], foreign["layers"][0]["urls"]) =
        (docker.into(), json!(["https://layers.example/1"]));
    let child = descriptor(IMAGE, image(&[b"layer"]).to_string().as_bytes());
    let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": [child] });
    for (manifest, media_type) in [(untyped, IMAGE), (foreign, docker), (index, INDEX)] {
        let text = format!("{manifest:#}\n");
        let answer = expect(201, daemon.put_manifest(APP, "latest", &manifest).body(text.clone())).await;
        assert_eq!(header(&answer, "docker-content-digest"), digest(text.as_bytes()));
        for path in [header(&answer, "location"), &format!("{APP}/manifests/latest")] {
            let answer = expect(200, daemon.ask(format!("GET {path}"))).await;
            assert_eq!(header(&answer, "content-type"), media_type);
            expect(304, daemon.ask(format!("GET {path}")).header("if-none-match", header(&answer, "etag")))
                .await;
            assert_eq!(answer.text().await.unwrap(), text);
        }
    }
}

#[tokio::test]
async fn a_manifest_that_is_wrong_or_lacks_a_part_is_refused() {
    let daemon = Daemon::start();
    daemon.push_blob(APP, b"{}").await;
    let edited = |pointer: &str, value: Value| {
        let mut manifest = image(&[]);
        *manifest.pointer_mut(pointer).unwrap() = value;
        daemon.put_manifest(APP, "v1", &manifest)
    };
    let plain = || daemon.put_manifest(APP, "v1", &image(&[]));
    let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": [descriptor(IMAGE, b"{}")] });
    for (status, code, request) in [
        (400, "MANIFEST_BLOB_UNKNOWN", daemon.put_manifest(APP, "v1", &image(&[b"absent"]))),
        (400, "MANIFEST_BLOB_UNKNOWN", daemon.put_manifest(APP, "v1", &index)),
        (400, "MANIFEST_INVALID", edited("/config/size", 3.into())),
        (400, "MANIFEST_INVALID", edited("/schemaVersion", 1.into())),
        (400, "MANIFEST_INVALID", edited("/config", Value::Null)),
        (400, "MANIFEST_INVALID", edited("/mediaType", "text/html".into())),
        (400, "MANIFEST_INVALID", plain().body(index.to_string())),
        (400, "MANIFEST_INVALID", plain().body("[".repeat(100_000))),
        (400, "MANIFEST_INVALID", daemon.put_manifest(APP, "-v1", &image(&[]))),
        (400, "DIGEST_INVALID", daemon.put_manifest(APP, &digest(b"other"), &image(&[]))),
        (413, "SIZE_INVALID", plain().body(" ".repeat((4 << 20) + 1))),
    ] {
        refused(status, code, request).await;
    }
    refused(404, "MANIFEST_UNKNOWN", daemon.ask(format!("GET {APP}/manifests/v1"))).await;
}

/// The items of every page.
async fn follow(daemon: &Daemon, first: &str, field: &str) -> Vec<Value> {
    let (mut next, mut items) = (Some(first.to_owned()), Vec::new());
    while let Some(path) = next {
        let page = expect(200, daemon.ask(format!("GET {path}"))).await;
        next = page
            .headers()
            .get("link")
            .map(|link| link.to_str().unwrap().split(['<', '>']).nth(1).unwrap().into());
        items.extend(page.json::<Value>().await.unwrap()[field].as_array().unwrap().clone());
    }
    items
}

#[tokio::test]
async fn tags_and_repositories_are_listed_in_pages_and_a_delete_by_digest_takes_its_tags() {
    let daemon = Daemon::start();
    for (repository, tag, layer) in [
        (APP, "b", b"1"),
        (APP, "a", b"1"),
        (APP, "c", b"2"),
        ("/v2/images-2/x", "d", b"1"),
        ("/v2/images/team/app/x", "e", b"1"),
    ] {
        daemon.push_image(repository, tag, &[layer]).await;
    }
    daemon.store("/v1/buckets/images/names/team/app:a/no tag", b"").await;
    let tags = async |query: &str| follow(&daemon, &format!("{APP}/tags/list{query}"), "tags").await;
    assert_eq!(tags("?n=2").await, ["a", "b", "c"]);
    assert_eq!(tags("?last=a").await, ["b", "c"]);
    assert!(tags("?n=0").await.is_empty());
    assert_eq!(
        follow(&daemon, "/v2/_catalog?n=1", "repositories").await,
        ["images-2/x", "images/team/app", "images/team/app/x"]
    );

    let by_digest =
        |layer: &[u8]| format!("{APP}/manifests/{}", digest(image(&[layer]).to_string().as_bytes()));
    expect(202, daemon.ask(format!("DELETE {APP}/manifests/c"))).await;
    expect(200, daemon.ask(format!("GET {}", by_digest(b"2")))).await;
    expect(202, daemon.ask(format!("DELETE {}", by_digest(b"1")))).await;
    refused(404, "MANIFEST_UNKNOWN", daemon.ask(format!("DELETE {}", by_digest(b"1")))).await;
    assert!(tags("").await.is_empty());
}

#[tokio::test]
async fn referrers_are_listed_by_subject_and_filtered_by_type() {
    let daemon = Daemon::start();
    let subject = digest(b"not pushed yet");
    let list = format!("{APP}/referrers/{subject}");
    assert!(follow(&daemon, &list, "manifests").await.is_empty());
    daemon.push_blob(APP, b"{}").await;
    let mut digests = Vec::new();
    for index in 0..103 {
        let mut manifest = image(&[]);
        (manifest["subject"], manifest["annotations"]) =
            (descriptor(IMAGE, b"not pushed yet"), json!({ "index": index.to_string() }));
        if index == 7 {
            manifest["artifactType"] = "application/x.signature+json".into();
        }
        digests.push(digest(manifest.to_string().as_bytes()));
        let answer = expect(201, daemon.put_manifest(APP, &digests[index], &manifest)).await;
        assert_eq!(header(&answer, "oci-subject"), subject);
    }
    expect(202, daemon.ask(format!("DELETE {APP}/manifests/{}", digests[0]))).await;
    assert_eq!(
        follow(&daemon, &format!("{list}?artifactType=application/x.config"), "manifests").await.len(),
        101
    );
    let filtered = format!("{list}?artifactType=application/x.signature+json");
    let [only] = &follow(&daemon, &filtered, "manifests").await[..] else { panic!("not one signature") };
    assert_eq!((&only["digest"], &only["annotations"]["index"]), (&json!(digests[7]), &json!("7")));
    let answer = daemon.get(&filtered).await;
    assert_eq!(
        (header(&answer, "content-type"), header(&answer, "oci-filters-applied")),
        (INDEX, "artifactType")
    );
}
