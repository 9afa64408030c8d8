//! Between s3s's check of a signature and the handler: who the caller is, and whether we do what they ask.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, Uri, header::AUTHORIZATION, request::Parts};
use quern_proto::BucketName;
use s3s::{
    S3Result,
    access::{S3Access, S3AccessContext},
    s3_error,
};

use super::{
    adapter::Adapter,
    call::Call,
    error,
    fields::{Query, authorization_field, header, to_header},
    hosts::likely_bucket,
    page::escape,
    signed::Signer,
    supported::Operation,
    withheld::Withheld,
};
use crate::requests::{Remarks, Route};

/// The parameters of a URL that is presigned with version 4.
const SIGNING_PARAMETERS: [&str; 6] = [
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-SignedHeaders",
    "X-Amz-Signature",
];

/// All that s3s is shown. It would refuse values that S3 takes, such as an accent in a file's name.
const PARSED_HEADERS: [&str; 7] = [
    "host",
    "content-length",
    COPY_SOURCE,
    "x-amz-copy-source-range",
    "x-amz-object-attributes",
    "x-amz-max-parts",
    "x-amz-part-number-marker",
];
const MAX_LINK_SECONDS: u64 = 7 * 24 * 3600;
const COPY_SOURCE: &str = "x-amz-copy-source";

/// A request as it came.
#[derive(Clone)]
struct Original {
    signer: Signer,
    uri: Uri,
    query: Query,
    headers: HeaderMap,
    body: Withheld,
}

/// Cuts a head down to what s3s must parse, with no signature. The gate gets all of it.
pub fn for_parser(mut head: Parts, signer: Signer, body: Withheld) -> S3Result<Parts> {
    let (query, headers) = (parse_query(&head.uri)?, std::mem::take(&mut head.headers));
    for name in PARSED_HEADERS {
        if let Some(text) = header(&headers, name) {
            // As on Amazon, a plus in a copy's source is a space.
            let text = if name == COPY_SOURCE { text.replace('+', "%20") } else { text.into() };
            head.headers.extend(to_header(name, &text));
        }
    }
    if !query.is_empty() {
        let is_parsed = |name: &str| !name.ends_with("Signature") && !name.starts_with("response-");
        let pairs = query.iter().filter(|(name, _)| is_parsed(name));
        let pairs = Vec::from_iter(pairs.map(|(name, value)| format!("{}={}", escape(name), escape(value))));
        let target = format!("{}?{}", head.uri.path(), pairs.join("&"));
        head.uri = target.try_into().map_err(|cause| s3_error!(InvalidURI, "{cause}"))?;
    }
    head.extensions.insert(Original { signer, uri: head.uri.clone(), query, headers, body });
    Ok(head)
}

pub struct Gate(pub Arc<Adapter>);

#[async_trait::async_trait]
impl S3Access for Gate {
    async fn check(&self, context: &mut S3AccessContext<'_>) -> S3Result<()> {
        let operation = Operation::named(context.s3_op().name())?;
        let remarks: Remarks = context.extensions_mut().remove().unwrap_or_default();
        remarks.note_route(Route::Operation(operation.route));
        match context.s3_op().name() {
            "DeleteBucket" => remarks.note_act("delete a bucket"),
            "DeleteObjects" => remarks.note_act("delete many keys"),
            _ => {}
        }
        let original = context.extensions_mut().remove();
        let Original { signer: Signer(keys), uri, mut query, mut headers, body } =
            original.ok_or_else(|| error::internal("the request is lost"))?;
        let keys = keys.as_ref().map(|keys| (keys.access_key.as_str(), keys.secret_key.expose()));
        let caller = Arc::clone(&self.0.app.policy.read()).authenticate_keys(keys).map_err(error::denied)?;
        remarks.note_caller(&caller);
        if !context.method().is_safe() {
            caller.known().map_err(error::denied)?;
        }

        if caller.has_token() {
            check_signed(&mut query, &mut headers)?;
        }
        if let Some(bucket) = context.s3_path().get_bucket_name().and_then(|name| name.parse().ok()) {
            remarks.note_bucket(&bucket);
            if caller.finds_public(&bucket) && header(&headers, "x-amz-acl") == Some("public-read") {
                headers.remove("x-amz-acl");
            }
            if !context.method().is_safe() && context.s3_path().get_object_key().is_some() {
                self.check_host(header(&headers, "host").unwrap_or_default(), &bucket)?;
            }
        }
        operation.check(context.method(), &query, &headers)?;

        context.extensions_mut().insert(Call {
            adapter: Arc::clone(&self.0),
            caller,
            uri,
            query,
            headers,
            body,
        });
        Ok(())
    }
}

impl Gate {
    /// A client that puts the bucket in a host which we do not know would make a bucket of its key's first folder.
    fn check_host(&self, host: &str, bucket: &BucketName) -> S3Result<()> {
        let exists = |name: &BucketName| self.0.app.buckets.exists(name);
        match likely_bucket(host).and_then(|name| name.parse().ok()) {
            Some(meant) if exists(&meant) && !exists(bucket) => Err(s3_error!(
                NoSuchBucket,
                "there is no bucket {bucket}. If the host names the bucket, add its domain to s3.domains, or use path-style addressing"
            )),
            _ => Ok(()),
        }
    }
}

fn parse_query(uri: &Uri) -> S3Result<Query> {
    let pairs = axum::extract::Query::<Vec<(String, String)>>::try_from_uri(uri);
    let mut query = Query::new();
    for (name, value) in pairs.map_err(|cause| s3_error!(InvalidURI, "{cause}"))?.0 {
        // Version 2 leaves a repeated parameter out of the signature.
        if query.contains_key(&name) {
            return Err(s3_error!(InvalidArgument, "the parameter {name:?} is given twice"));
        }
        query.insert(name, value);
    }
    Ok(query)
}

/// s3s lets unsigned headers through, so whoever held a URL for one upload could make it a copy of any
/// object. Headers that a presigner moved into the query are moved back here.
fn check_signed(query: &mut Query, headers: &mut HeaderMap) -> S3Result<()> {
    // s3s would take a version 2 header of any age, and looks at it before a version 4 query.
    if headers.get_all(AUTHORIZATION).iter().any(|value| value.as_bytes().starts_with(b"AWS ")) {
        return Err(s3_error!(
            NotImplemented,
            "signature version 2 is taken only in presigned URLs: use version 4"
        ));
    } else if query.contains_key("Signature") {
        // Version 2 signs every such header, and none of the copies that boto3 puts in the query.
        query.retain(|name, value| header(headers, name) != Some(value));
        return Ok(());
    }
    let is_presigned = query.contains_key("X-Amz-Signature");
    let signed = if is_presigned {
        query.get("X-Amz-SignedHeaders").map(String::as_str)
    } else {
        header(headers, AUTHORIZATION.as_str()).and_then(|text| authorization_field(text, "SignedHeaders"))
    };
    let signed = signed.ok_or_else(|| s3_error!(AccessDenied, "the signature lists no headers"))?;
    let is_unsigned = |name: &&str| {
        name.starts_with("x-amz-")
            && *name != "x-amz-content-sha256"
            && !signed.split(';').any(|it| it == *name)
    };
    if let Some(name) = headers.keys().map(HeaderName::as_str).find(is_unsigned) {
        return Err(s3_error!(AccessDenied, "the header {name} is not signed"));
    }
    if is_presigned {
        if query
            .get("X-Amz-Expires")
            .and_then(|text| text.parse().ok())
            .is_none_or(|it: u64| it > MAX_LINK_SECONDS)
        {
            let cause = format!("X-Amz-Expires is at most {MAX_LINK_SECONDS} seconds, which is a week");
            return Err(error::custom(
                http::StatusCode::BAD_REQUEST,
                "AuthorizationQueryParametersError",
                cause,
            ));
        }
        query.retain(|name, _| !SIGNING_PARAMETERS.contains(&name.as_str()));
        // The JavaScript SDK signs the CRC32 of no bytes into each URL for an upload that is yet to come.
        if query.contains_key("x-id") && query.contains_key("x-amz-sdk-checksum-algorithm") {
            query.retain(|name, value| {
                (name.as_str(), value.as_str()) != ("x-amz-checksum-crc32", "AAAAAA==")
            });
        }
        for (name, value) in query.extract_if(.., |name, _| name.to_ascii_lowercase().starts_with("x-amz-")) {
            let moved = to_header(&name, &value);
            let (name, value) =
                moved.ok_or_else(|| s3_error!(InvalidArgument, "{name:?} cannot be a header"))?;
            headers.insert(name, value);
        }
    }
    Ok(())
}
