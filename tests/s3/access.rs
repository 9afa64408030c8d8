use super::client::{CONFIG, start};
use crate::harness::Daemon;

#[tokio::test]
async fn every_operation_asks_for_its_right() {
    let daemon = start("");
    let parts = "<CompleteMultipartUpload><Part><PartNumber>1</PartNumber></Part></CompleteMultipartUpload>";
    // Who may: the reader, the writer, either, or only one with both rights.
    let walk = [
        ("GET /", "", "reader writer"),
        ("PUT /files", "", "writer"),
        ("HEAD /files", "", "reader writer"),
        ("GET /files?location", "", "reader writer"),
        ("GET /files?versioning", "", "reader writer"),
        ("GET /files", "", "reader"),
        ("GET /files?list-type=2", "", "reader"),
        ("GET /files?versions", "", "reader"),
        ("GET /files?uploads", "", "reader"),
        ("PUT /files/a", "", "writer"),
        ("GET /files/a", "", "reader"),
        ("HEAD /files/a", "", "reader"),
        ("GET /files/a?tagging", "", "reader"),
        ("PUT /files/a?tagging", "<Tagging><TagSet></TagSet></Tagging>", "writer"),
        ("DELETE /files/a?tagging", "", "writer"),
        ("GET /files/a?attributes", "", "reader"),
        ("GET /files?lifecycle", "", "reader writer"),
        (
            "PUT /files?lifecycle",
            "<LifecycleConfiguration><Rule><Status>Enabled</Status></Rule></LifecycleConfiguration>",
            "writer",
        ),
        ("DELETE /files?lifecycle", "", "writer"),
        ("PUT /files/copy", "", ""),
        ("POST /files/a?uploads", "", "writer"),
        ("PUT /files/a?uploadId=1&partNumber=1", "", "writer"),
        ("GET /files/a?uploadId=1", "", "reader writer"),
        ("POST /files/a?uploadId=1", parts, "writer"),
        ("DELETE /files/a?uploadId=1", "", "writer"),
        ("DELETE /files/a", "", "writer"),
        ("POST /files?delete", "<Delete><Object><Key>a</Key></Object></Delete>", "writer"),
        ("DELETE /files", "", "writer"),
    ];
    // The one more is the copy of a part, below.
    let served = include_str!("../../server/src/s3/operations.rs").matches("Input) -> ").count();
    assert_eq!(walk.len() + 1, served, "an operation is served but not walked");
    for (line, body, allowed) in walk {
        let request = |line: &str| {
            let request = daemon.s3(line).body(body);
            match line.rsplit(['/', '?']).next() {
                Some("copy") => request.header("x-amz-copy-source", "files/a"),
                Some("attributes") => request.header("x-amz-object-attributes", "ETag"),
                _ => request,
            }
        };
        request(line).anonymous().expect(403).await;
        let mut forged = request(line);
        forged.keys = Some(("admin".into(), "a-wrong-secret".into()));
        forged.expect(403).await;
        // The appender reads too, and is refused only what removes or alters.
        let removes = line.ends_with("?delete")
            || body.starts_with("<Tagging")
            || body.starts_with("<Lifecycle")
            || (line.starts_with("DELETE") && !line.contains("uploadId"));
        assert_eq!(request(line).by("appender").send().await.status == 403, removes, "appender: {line}");
        for token in ["reader", "writer"] {
            let status = request(line).by(token).send().await.status;
            assert!(status < 500 && (status != 403) == allowed.contains(token), "{token}: {line}: {status}");
            if line != "GET /" {
                request(&line.replace("files", "other")).by(token).expect(403).await;
            }
        }
    }
    let id = daemon.s3("POST /files/b?uploads").by("writer").expect(200).await.field("UploadId");
    let part = daemon.s3(&format!("PUT /files/b?uploadId={id}&partNumber=1")).by("writer");
    part.header("x-amz-copy-source", "files/a").fails(403, "AccessDenied").await;
}

#[tokio::test]
async fn wrong_and_stale_signatures_are_refused() {
    let mut daemon = start("buckets.open.public_read = true");
    daemon.s3("PUT /open/a").body("text").expect(200).await;
    assert_eq!(daemon.s3("GET /open/a").anonymous().expect(200).await.text(), "text");
    daemon.s3("PUT /open/a").anonymous().fails(403, "AccessDenied").await;
    daemon.s3("GET /open/a?response-content-type=a").anonymous().fails(400, "InvalidRequest").await;

    daemon.s3("PUT /open/b").by("nobody").fails(403, "InvalidAccessKeyId").await;
    let mut forged = daemon.s3("PUT /open/b");
    forged.keys = Some(("admin".into(), "reader-secret-for-tests".into()));
    assert!(forged.fails(403, "SignatureDoesNotMatch").await.field("Message").contains("secret key"));
    let scoped = |scope| {
        let mut request = daemon.s3("PUT /open/b");
        request.scope = scope;
        request
    };
    scoped("anywhere/sts").fails(501, "NotImplemented").await;
    let mut old = daemon.s3("PUT /open/b");
    old.time = "20200101T000000Z".into();
    old.clone().fails(403, "RequestTimeTooSkewed").await;
    old.presigned(60).fails(403, "AccessDenied").await;

    daemon.reconfigure(&CONFIG.replace("admin-secret", "another-secret"));
    daemon.reload();
    daemon.s3("PUT /open/b").fails(403, "SignatureDoesNotMatch").await;
}

#[tokio::test]
async fn a_presigned_url_does_only_what_was_signed() {
    let daemon = start("");
    daemon.s3("PUT /private/a").body("secret").expect(200).await;
    let url = daemon.s3("PUT /files/a?x-amz-meta-n=1").presigned(600);
    url.clone().body("text").expect(200).await;
    url.unsigned_header("x-amz-copy-source", "private/a").fails(403, "AccessDenied").await;
    daemon
        .s3("PUT /files/a")
        .unsigned_header("x-amz-copy-source", "private/a")
        .fails(403, "AccessDenied")
        .await;
    daemon
        .s3("PUT /files/a?x-amz-checksum-crc32=AAAAAA%3D%3D")
        .presigned(600)
        .body("b")
        .fails(400, "BadDigest")
        .await;

    let reply = daemon.s3("GET /files/a?x-id=GetObject").presigned(600).expect(200).await;
    assert_eq!([&reply.text(), reply.header("x-amz-meta-n")], ["text", "1"]);
}

#[test]
fn the_port_needs_a_token() {
    let log = Daemon::builder().config("s3.listen = '127.0.0.1:0'").try_start().err().unwrap();
    assert!(log.contains("s3.listen needs a token"), "{log}");
}

#[tokio::test]
async fn a_version_2_header_is_refused_whatever_the_query_has() {
    let (daemon, date) = (start(""), "Sun, 09 Sep 2001 01:46:40 GMT");
    daemon.s3("PUT /files/a").expect(200).await;
    // The right HMAC-SHA1 of this request.
    let signature = "AWS admin:+xZoU/rDYSyU0AKsrHGq2XJidi8=";
    for query in ["", "?X-Amz-Signature=x&X-Amz-SignedHeaders=host&X-Amz-Expires=1"] {
        let request = daemon.s3(&format!("GET /files/a{query}")).anonymous().unsigned_header("date", date);
        request
            .header("x-amz-content-sha256", "UNSIGNED-PAYLOAD")
            .unsigned_header("authorization", signature)
            .fails(501, "NotImplemented")
            .await;
    }
}
