use super::client::{md5_etag, start};

fn document(tags: &[(&str, &str)]) -> String {
    let tags = String::from_iter(
        tags.iter().map(|(key, value)| format!("<Tag><Key>{key}</Key><Value>{value}</Value></Tag>")),
    );
    format!("<Tagging><TagSet>{tags}</TagSet></Tagging>")
}

#[tokio::test]
async fn tags_follow_an_object_and_change_nothing_else() {
    let daemon = start("");
    let values =
        async |key: &str| daemon.s3(&format!("GET /files/{key}?tagging")).expect(200).await.fields("Value");
    daemon
        .s3("PUT /files/a")
        .header("x-amz-tagging", "b=two%20words&a=1")
        .header("x-amz-meta-m", "kept")
        .body("a")
        .expect(200)
        .await;
    assert_eq!(values("a").await, ["1", "two words"]);
    let before = daemon.native_json("/v1/buckets/files/holds/name/a").await;
    assert_eq!(daemon.s3("HEAD /files/a").expect(200).await.header("x-amz-tagging-count"), "2");

    let copy = |key: &str| daemon.s3(&format!("PUT /files/{key}")).header("x-amz-copy-source", "files/a");
    copy("b").header("x-amz-metadata-directive", "REPLACE").expect(200).await;
    copy("c").header("x-amz-tagging-directive", "REPLACE").header("x-amz-tagging", "c=3").expect(200).await;
    daemon.s3("PUT /files/a?tagging").body(document(&[("é", "a=b")])).expect(200).await;
    assert_eq!(
        [values("a").await, values("b").await, values("c").await].concat(),
        ["a=b", "1", "two words", "3"]
    );
    daemon.s3("DELETE /files/a?tagging").expect(204).await;
    let after = daemon.native_json("/v1/buckets/files/holds/name/a").await;
    assert!(
        values("a").await.is_empty()
            && after["modified"] == before["modified"]
            && after["metadata"]["x-amz-meta-m"] == "kept"
    );

    let id =
        daemon.s3("POST /files/d?uploads").header("x-amz-tagging", "d=4").expect(200).await.field("UploadId");
    daemon.s3(&format!("PUT /files/d?partNumber=1&uploadId={id}")).body("part").expect(200).await;
    let parts = format!("<Part><PartNumber>1</PartNumber><ETag>{}</ETag></Part>", md5_etag("part"));
    daemon
        .s3(&format!("POST /files/d?uploadId={id}"))
        .body(format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"))
        .expect(200)
        .await;
    assert_eq!(values("d").await, ["4"]);
    let attributes = daemon
        .s3("GET /files/d?attributes")
        .header("x-amz-object-attributes", "ObjectSize, ObjectParts")
        .expect(200)
        .await;
    assert_eq!(
        ["ObjectSize", "PartsCount", "Size", "ETag"].map(|name| attributes.fields(name)).concat(),
        ["4", "1", "4"]
    );

    let many = Vec::from_iter(["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k"].map(|key| (key, "")));
    let wide = "字".repeat(256);
    let wide = ["a", "b", "c", "d"].map(|key| (key, wide.as_str()));
    for tags in [&[("", "a")][..], &wide, &[("a", "1"), ("a", "2")], &[("a", &"v".repeat(257))], &many] {
        daemon.s3("PUT /files/b?tagging").body(document(tags)).fails(400, "InvalidTag").await;
    }
    daemon.s3("PUT /files/absent?tagging").body(document(&[])).fails(404, "NoSuchKey").await;
    daemon.s3("PUT /files/b?tagging").by("appender").body(document(&[])).fails(403, "AccessDenied").await;
}
