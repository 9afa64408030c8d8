use super::client::start;

#[tokio::test]
async fn what_is_not_supported_is_refused_and_changes_nothing() {
    let daemon = start("");
    let plain =
        daemon.s3("PUT /files/a").header("x-amz-acl", "private").header("x-amz-storage-class", "STANDARD");
    plain.body("kept").expect(200).await;
    for line in [
        "GET /files?acl",
        "PUT /files?versioning",
        "DELETE /files?policy",
        "DELETE /files?unknown",
        "GET /files/a?versionId=1",
        "PUT /files/a?partNumber=1",
        "PUT /files/a?renameObject",
        "DELETE /files/a?versionId=1",
        "DELETE /files/a?acl",
        "PATCH /files/a",
    ] {
        daemon.s3(line).fails(501, "NotImplemented").await;
    }
    for (line, name, value) in [
        ("PUT /files/a", "x-amz-acl", "public-read"),
        ("PUT /files/a", "x-amz-grant-read", "id=1"),
        ("PUT /files/a", "x-amz-storage-class", "GLACIER"),
        ("PUT /files/a", "x-amz-server-side-encryption", "AES256"),
        ("PUT /files/a", "x-amz-server-side-encryption-customer-key", "a"),
        ("PUT /files/a", "x-amz-object-lock-mode", "COMPLIANCE"),
        ("PUT /files/a", "x-amz-write-offset-bytes", "4"),
        ("PUT /files/a", "x-amz-checksum-xxhash64", "AAAAAAAAAAA="),
        ("PUT /files/a", "x-amz-trailer", "x-amz-checksum-sha512"),
        ("PUT /files/a", "x-amz-copy-source", "files/a?versionId=1"),
        ("PUT /files/a", "content-range", "bytes 0-1/4"),
        ("PUT /locked", "x-amz-bucket-object-lock-enabled", "true"),
        ("POST /files/a?uploads", "x-amz-server-side-encryption", "aws:kms"),
        ("POST /files/a?uploads", "if-none-match", "*"),
        ("POST /files", "content-type", "Multipart/Form-Data; boundary=a"),
        ("DELETE /files/a", "x-amz-if-match-size", "1"),
        ("GET /files/a", "x-amz-expected-bucket-owner", "1"),
    ] {
        daemon.s3(line).header(name, value).fails(501, "NotImplemented").await;
    }
    let tags = "<CreateBucketConfiguration><Tags><Tag><Key>a</Key></Tag></Tags></CreateBucketConfiguration>";
    daemon.s3("PUT /tagged").body(tags).fails(501, "NotImplemented").await;
    assert_eq!(daemon.s3("GET /files/a?versionId=null").expect(200).await.text(), "kept");
    assert_eq!(daemon.s3("GET /").expect(200).await.fields("Name"), ["files"]);
}
