//! All that each operation understands. Whatever else could change its outcome is refused, never ignored.

use http::{HeaderMap, Method};
use s3s::{S3Result, s3_error};

use super::fields::Query;

/// A name that ends in `*` is a prefix, and one with `=` allows only that value.
type Names = &'static [&'static str];

pub struct Operation {
    /// Its label in the metrics.
    pub route: &'static str,
    query: &'static [Names],
    headers: &'static [Names],
}

const ANY_QUERY: Names = &["AWSAccessKeyId", "Expires", "Signature"];
const ANY_HEADERS: Names = &[
    "x-amz-date",
    "x-amz-content-sha256",
    "x-amz-user-agent",
    "x-amz-api-version",
    "x-amz-te",
    // Nobody pays, nothing is locked or archived, and all has one owner.
    "x-amz-request-payer",
    "x-amz-bypass-governance-retention",
    "x-amz-optional-object-attributes",
    "x-amz-expected-bucket-owner=quern",
    "x-amz-source-expected-bucket-owner=quern",
];
const LISTING: Names = &["prefix", "delimiter", "encoding-type=url"];
const ONLY_VERSION: Names = &["versionId=null"];
const OVERRIDES: Names = &[
    "response-cache-control",
    "response-content-disposition",
    "response-content-encoding",
    "response-content-language",
    "response-content-type",
    "response-expires",
];
const PART: Names = &["uploadId", "partNumber"];

/// Tokens alone decide access, so only the ACLs that grant nothing are true. The gate lets `public-read` by where it is.
const PRIVATE: Names =
    &["x-amz-acl=private", "x-amz-acl=bucket-owner-read", "x-amz-acl=bucket-owner-full-control"];
const NEW_BUCKET: Names =
    &["x-amz-bucket-object-lock-enabled=false", "x-amz-object-ownership=BucketOwnerEnforced"];
const NEW_OBJECT: Names = &["x-amz-meta-*", "x-amz-storage-class=STANDARD", "x-amz-tagging"];
const CHECKSUMS: Names = &[
    "x-amz-sdk-checksum-algorithm",
    "x-amz-checksum-algorithm",
    "x-amz-checksum-crc32",
    "x-amz-checksum-crc32c",
    "x-amz-checksum-crc64nvme",
    "x-amz-checksum-sha1",
    "x-amz-checksum-sha256",
];
const CHUNKED: Names = &["x-amz-decoded-content-length", "x-amz-trailer"];
const CONDITIONS: Names = &["if-match", "if-none-match", "if-unmodified-since"];
const SOURCE: Names = &[
    "x-amz-copy-source",
    "x-amz-copy-source-if-match",
    "x-amz-copy-source-if-none-match",
    "x-amz-copy-source-if-modified-since",
    "x-amz-copy-source-if-unmodified-since",
];
const COPY: Names = &[
    "x-amz-checksum-algorithm",
    "x-amz-metadata-directive=COPY",
    "x-amz-metadata-directive=REPLACE",
    "x-amz-tagging-directive=COPY",
    "x-amz-tagging-directive=REPLACE",
    // No object has annotations, so copying them and dropping them come to the same.
    "x-amz-object-annotation-directive",
];
const READ: Names = &["x-amz-checksum-mode"];

const fn operation(route: &'static str, query: &'static [Names], headers: &'static [Names]) -> Operation {
    Operation { route, query, headers }
}

const OPERATIONS: &[Operation] = &[
    operation("s3:ListBuckets", &[&["prefix", "max-buckets", "continuation-token"]], &[]),
    operation("s3:CreateBucket", &[], &[PRIVATE, NEW_BUCKET]),
    operation("s3:HeadBucket", &[], &[]),
    operation("s3:DeleteBucket", &[], &[]),
    operation("s3:GetBucketLocation", &[&["location"]], &[]),
    operation("s3:GetBucketVersioning", &[&["versioning"]], &[]),
    operation("s3:GetBucketLifecycleConfiguration", &[&["lifecycle"]], &[]),
    operation(
        "s3:PutBucketLifecycleConfiguration",
        &[&["lifecycle"]],
        &[CHECKSUMS, &["x-amz-transition-default-minimum-object-size"]],
    ),
    operation("s3:DeleteBucketLifecycle", &[&["lifecycle"]], &[]),
    operation("s3:ListObjects", &[LISTING, &["marker", "max-keys"]], &[]),
    operation(
        "s3:ListObjectsV2",
        &[LISTING, &["list-type", "continuation-token", "start-after", "max-keys", "fetch-owner"]],
        &[],
    ),
    operation(
        "s3:ListObjectVersions",
        &[LISTING, &["versions", "key-marker", "version-id-marker=null", "version-id-marker=", "max-keys"]],
        &[],
    ),
    operation("s3:PutObject", &[], &[PRIVATE, NEW_OBJECT, CHECKSUMS, CHUNKED, CONDITIONS]),
    operation("s3:GetObject", &[ONLY_VERSION, OVERRIDES, &["partNumber"]], &[READ]),
    operation("s3:HeadObject", &[ONLY_VERSION, OVERRIDES, &["partNumber"]], &[READ]),
    operation("s3:GetObjectTagging", &[ONLY_VERSION, &["tagging"]], &[]),
    operation("s3:PutObjectTagging", &[ONLY_VERSION, &["tagging"]], &[CHECKSUMS]),
    operation("s3:DeleteObjectTagging", &[ONLY_VERSION, &["tagging"]], &[]),
    operation(
        "s3:GetObjectAttributes",
        &[ONLY_VERSION, &["attributes"]],
        &[&["x-amz-object-attributes", "x-amz-max-parts", "x-amz-part-number-marker"]],
    ),
    operation("s3:CopyObject", &[], &[PRIVATE, NEW_OBJECT, SOURCE, COPY, CONDITIONS]),
    operation("s3:DeleteObject", &[ONLY_VERSION], &[CONDITIONS]),
    operation("s3:DeleteObjects", &[&["delete"]], &[CHECKSUMS]),
    operation(
        "s3:CreateMultipartUpload",
        &[&["uploads"]],
        &[PRIVATE, NEW_OBJECT, &["x-amz-checksum-algorithm", "x-amz-checksum-type"]],
    ),
    operation("s3:UploadPart", &[PART], &[CHECKSUMS, CHUNKED]),
    operation("s3:UploadPartCopy", &[PART], &[SOURCE, &["x-amz-copy-source-range"]]),
    operation(
        "s3:CompleteMultipartUpload",
        &[&["uploadId"]],
        &[CHECKSUMS, CONDITIONS, &["x-amz-checksum-type", "x-amz-mp-object-size"]],
    ),
    operation("s3:AbortMultipartUpload", &[&["uploadId"]], &[]),
    operation("s3:ListParts", &[&["uploadId", "max-parts", "part-number-marker"]], &[]),
    operation(
        "s3:ListMultipartUploads",
        &[LISTING, &["uploads", "key-marker", "upload-id-marker", "max-uploads"]],
        &[],
    ),
];

impl Operation {
    pub fn named(name: &str) -> S3Result<&'static Self> {
        let found = OPERATIONS.iter().find(|operation| operation.route.strip_prefix("s3:") == Some(name));
        found.ok_or_else(|| s3_error!(NotImplemented, "{name} is not supported"))
    }

    /// Such as a cache-buster. Amazon leaves `x-` to applications, and a download changes nothing whatever it is sent.
    fn is_not_for_us(&self, parameter: &str) -> bool {
        let name = parameter.to_ascii_lowercase();
        let is_download = ["s3:GetObject", "s3:HeadObject"].contains(&self.route);
        !name.starts_with("x-amz-")
            && (name.starts_with("x-")
                || (is_download && name != "versionid" && !name.starts_with("response-")))
    }

    pub fn check(&self, method: &Method, query: &Query, headers: &HeaderMap) -> S3Result<()> {
        let refuse = |kind, name: &str| {
            Err(s3_error!(
                NotImplemented,
                "{} does not support the {kind} {name:?}, or its value",
                self.route
            ))
        };
        for (name, value) in query {
            if !self.is_not_for_us(name) && !allows(ANY_QUERY, self.query, name, value.as_bytes()) {
                return refuse("parameter", name);
            }
        }
        for (name, value) in headers {
            let name = name.as_str();
            let changes_meaning = name.starts_with("x-amz-")
                || !method.is_safe() && (CONDITIONS.contains(&name) || name == "content-range");
            if changes_meaning
                && !value.is_empty()
                && !allows(ANY_HEADERS, self.headers, name, value.as_bytes())
            {
                return refuse("header", name);
            }
        }
        Ok(())
    }
}

fn allows(always: Names, groups: &[Names], name: &str, value: &[u8]) -> bool {
    always.iter().chain(groups.iter().copied().flatten()).any(|pattern| {
        match (pattern.split_once('='), pattern.strip_suffix('*')) {
            (Some((known, only)), _) => known == name && only.as_bytes().eq_ignore_ascii_case(value),
            (None, Some(prefix)) => name.starts_with(prefix),
            (None, None) => *pattern == name,
        }
    })
}
