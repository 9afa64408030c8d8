//! What clients do without being asked to.

use super::client::{Request, start};

fn at_host(mut request: Request, host: &str) -> Request {
    request.address = Some(std::mem::replace(&mut request.host, host.into()));
    request
}

#[tokio::test]
async fn a_host_names_its_bucket_or_the_write_is_refused() {
    let daemon = start("s3.domains = ['example', 'S3.example']");
    at_host(daemon.s3("PUT /"), "my.photos.s3.example:9").expect(200).await;
    at_host(daemon.s3("PUT /invoices/1.pdf").body("pdf"), "my.photos.s3.example").expect(200).await;
    assert_eq!(
        at_host(daemon.s3("GET /my.photos/invoices/1.pdf"), "s3.example").expect(200).await.text(),
        "pdf"
    );
    assert_eq!(
        at_host(daemon.s3("GET /"), "my.photos.s3.example").expect(200).await.fields("Key"),
        ["invoices/1.pdf"]
    );
    at_host(daemon.s3("PUT /invoices/2.pdf"), "my.photos.s3.invalid").fails(404, "NoSuchBucket").await;
    at_host(daemon.s3("PUT /other/a"), "node.invalid").expect(200).await;
    assert_eq!(daemon.s3("GET /").expect(200).await.fields("Name"), ["my.photos", "other"]);
}

#[tokio::test]
async fn only_listed_sites_may_read_answers() {
    for (config, site, is_allowed) in [
        ("", "https://a.example", false),
        ("s3.cors_origins = ['https://a.example']", "https://b.example", false),
        ("s3.cors_origins = ['https://a.example']", "https://a.example", true),
    ] {
        let daemon = start(config);
        let asking = daemon.s3("OPTIONS /files/a").anonymous().header("access-control-request-method", "PUT");
        for request in
            [asking, daemon.s3("PUT /files/a").presigned(60), daemon.s3("GET /files/a").anonymous()]
        {
            let reply = request.unsigned_header("origin", site).send().await;
            assert_eq!(
                reply.headers.get("access-control-allow-origin").is_some_and(|it| it == site),
                is_allowed
            );
        }
        daemon.s3("GET /files/a").anonymous().unsigned_header("origin", site).expect(403).await;
    }
}

#[tokio::test]
async fn what_changes_nothing_is_served() {
    let daemon = start("buckets.open.public_read = true");
    let put = |line| {
        daemon
            .s3(line)
            .header("x-amz-acl", "public-read")
            .header("x-amz-request-payer", "requester")
            .body("a")
    };
    put("PUT /open/a?x-job=7").expect(200).await;
    put("PUT /files/a").fails(501, "NotImplemented").await;
    for query in ["v=3", "1712345", "utm_source=mail"] {
        assert_eq!(daemon.s3(&format!("GET /open/a?{query}")).anonymous().expect(200).await.text(), "a");
    }
    daemon.s3("GET /open").header("x-amz-optional-object-attributes", "RestoreStatus").expect(200).await;
}

#[tokio::test]
async fn any_region_will_do_and_the_signature_still_counts() {
    let daemon = start("");
    let scoped = |scope, token| {
        let mut request = daemon.s3("PUT /files/a").by(token);
        request.scope = scope;
        request
    };
    for scope in ["US/s3", "RegionOne/s3"] {
        scoped(scope, "writer").expect(200).await;
        scoped(scope, "writer").presigned(60).expect(200).await;
        scoped(scope, "reader").fails(403, "AccessDenied").await;
        let mut forged = scoped(scope, "admin");
        forged.keys = Some(("admin".into(), "a guess".into()));
        forged.clone().fails(403, "SignatureDoesNotMatch").await;
        forged.presigned(60).fails(403, "SignatureDoesNotMatch").await;
    }
    scoped("US/sts", "writer").expect(400).await;
}

#[tokio::test]
async fn what_amazon_refuses_is_refused_with_an_id() {
    let daemon = start("log_format = 'json'");
    daemon.s3("PUT /files/a").presigned(7 * 24 * 3600).expect(200).await;
    daemon
        .s3("GET /files/a")
        .presigned(7 * 24 * 3600 + 1)
        .fails(400, "AuthorizationQueryParametersError")
        .await;
    daemon.s3("PUT /files/a").header("content-md5", "").fails(400, "InvalidDigest").await;
    let onto_itself = daemon
        .s3("PUT /files/a")
        .header("x-amz-copy-source", "files/a")
        .unsigned_header("x-request-id", "<7>");
    let refusal = onto_itself.fails(400, "InvalidRequest").await;
    assert!(
        refusal.text().contains("<RequestId>&lt;7&gt;</RequestId></Error>")
            && refusal.header("x-amz-request-id") == "<7>"
    );
}

#[tokio::test]
async fn a_list_is_xml_whatever_a_key_holds_and_has_the_date_of_a_head() {
    let daemon = start("");
    daemon.s3("PUT /files/a%01%EF%BF%BF").expect(200).await;
    let (list, head) =
        (daemon.s3("GET /files").expect(200).await, daemon.s3("HEAD /files/a%01%EF%BF%BF").expect(200).await);
    assert_eq!(list.field("Key"), "a\u{fffd}\u{fffd}");
    let listed: jiff::Timestamp = list.field("LastModified").parse().unwrap();
    assert_eq!(
        std::time::SystemTime::from(listed),
        httpdate::parse_http_date(head.header("last-modified")).unwrap()
    );
}

#[tokio::test]
async fn an_unfinished_upload_does_not_keep_an_empty_bucket() {
    let daemon = start("");
    let id = daemon.s3("POST /files/a?uploads").expect(200).await.field("UploadId");
    daemon.s3(&format!("PUT /files/a?partNumber=1&uploadId={id}")).body("part").expect(200).await;
    daemon.s3("PUT /files/b").expect(200).await;
    daemon.s3("DELETE /files").fails(409, "BucketNotEmpty").await;
    assert_eq!(daemon.s3(&format!("GET /files/a?uploadId={id}")).expect(200).await.fields("Size"), ["4"]);
    daemon.s3("DELETE /files/b").expect(204).await;
    daemon.s3("DELETE /files").expect(204).await;
}
