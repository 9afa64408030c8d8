//! The bucket's settings, laid over the `AWS_*` variables that docs/origins.md lists. object_store finds the
//! credentials.

use std::{env, fs, sync::Arc};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue};
use object_store::{
    StaticCredentialProvider,
    aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider},
};
use reqwest::{Proxy, Url};

use super::client::S3Client;
use crate::{config::BucketConfig, origin::http::client, pipeline::digests::Algorithm};

/// With none of these, object_store asks the instance's metadata service.
const CREDENTIAL_SOURCES: [&str; 4] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|text| ["1", "true", "on", "yes", "y"].contains(&&*text.to_lowercase()))
}

pub fn connect(bucket: &str, config: &BucketConfig) -> anyhow::Result<S3Client> {
    let region = config.origin_region.clone().or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION"));
    let region = region.unwrap_or_else(|| "us-east-1".into());
    ensure!(region.bytes().all(|byte| byte.is_ascii_graphic()), "AWS_REGION is a single word");
    let ca_pem = match (config.read_origin_ca()?, variable("AWS_CA_BUNDLE")) {
        (None, Some(path)) => {
            let text = fs::read_to_string(&path).with_context(|| format!("AWS_CA_BUNDLE {path}"))?;
            Some(text.trim_start_matches('\u{feff}').into())
        }
        (pem, _) => pem,
    };
    let mut http = client(ca_pem)?;
    if let Some(proxy) = variable("AWS_PROXY_URL") {
        http = http.proxy(Proxy::all(proxy).ok().context("AWS_PROXY_URL is no proxy's address")?);
    }
    let is_express = is_on("AWS_S3_EXPRESS");
    let (for_reads, for_writes) = encryption().context("the AWS_SSE_* variables")?;
    Ok(S3Client {
        http: http.build()?,
        bucket_url: bucket_url(bucket, &region, is_express, config)?,
        credentials: credentials(bucket, &region, config)?,
        region,
        is_express,
        requester_pays: is_on("AWS_REQUEST_PAYER"),
        for_reads,
        for_writes,
    })
}

fn bucket_url(bucket: &str, region: &str, is_express: bool, config: &BucketConfig) -> anyhow::Result<String> {
    let variables = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    let endpoint = config.origin_endpoint.clone().or_else(|| variables.into_iter().find_map(variable));
    let url = match (endpoint, is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")) {
        (Some(endpoint), true) => endpoint,
        (Some(endpoint), false) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
        (None, _) if is_express => {
            let zone = bucket.strip_suffix("--x-s3").and_then(|name| name.rsplit_once("--"));
            let (_, zone) = zone.context("a directory bucket's name ends in --ZONE--x-s3")?;
            format!("https://{bucket}.s3express-{zone}.{region}.amazonaws.com")
        }
        (None, true) => format!("https://{bucket}.s3.{region}.amazonaws.com"),
        (None, false) => format!("https://s3.{region}.amazonaws.com/{bucket}"),
    };
    let url =
        Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
    Ok(url.context("the S3 endpoint is http://HOST or https://HOST")?.as_str().trim_end_matches('/').into())
}

/// `None` sends requests unsigned.
fn credentials(
    bucket: &str,
    region: &str,
    config: &BucketConfig,
) -> anyhow::Result<Option<AwsCredentialProvider>> {
    if let (Some(key_id), Some(secret)) = (config.origin_user.clone(), config.read_origin_secret()?) {
        let credential = AwsCredential { key_id, secret_key: secret.expose().into(), token: None };
        return Ok(Some(Arc::new(StaticCredentialProvider::new(credential))));
    }
    if is_on("AWS_SKIP_SIGNATURE") {
        return Ok(None);
    }
    if !CREDENTIAL_SOURCES.into_iter().any(|name| variable(name).is_some()) {
        ensure!(
            !is_on("AWS_EC2_METADATA_DISABLED"),
            "it has no credentials, and AWS_EC2_METADATA_DISABLED forbids the instance's: give origin_user and a secret"
        );
        if variable("AWS_PROFILE").is_some() {
            tracing::warn!("AWS_PROFILE is not read, so s3://{bucket} is reached with the instance's role");
        }
    }
    let store = AmazonS3Builder::from_env().with_bucket_name(bucket).with_region(region).build()?;
    Ok(Some(Arc::clone(store.credentials())))
}

/// The headers for every request about an object's bytes, and the further ones for the request that creates it.
fn encryption() -> anyhow::Result<(HeaderMap, HeaderMap)> {
    let (mut for_reads, mut for_writes) = (HeaderMap::new(), HeaderMap::new());
    let add = |headers: &mut HeaderMap, tail: &str, text: Option<String>| -> anyhow::Result<()> {
        let name = http::HeaderName::try_from(format!("x-amz-server-side-encryption{tail}"))?;
        headers.extend(text.map(HeaderValue::try_from).transpose()?.map(|value| (name, value)));
        Ok(())
    };
    match variable("AWS_SERVER_SIDE_ENCRYPTION") {
        Some(kind) if kind == "sse-c" => {
            let key = variable("AWS_SSE_CUSTOMER_KEY_BASE64").context("sse-c needs a key")?;
            let md5 =
                Algorithm::Md5.digest(&BASE64_STANDARD.decode(&key).ok().context("the key is not base64")?);
            add(&mut for_reads, "-customer-algorithm", Some("AES256".into()))?;
            add(&mut for_reads, "-customer-key", Some(key))?;
            add(&mut for_reads, "-customer-key-md5", Some(BASE64_STANDARD.encode(md5)))?;
        }
        Some(kind) => {
            add(&mut for_writes, "", Some(kind))?;
            add(&mut for_writes, "-aws-kms-key-id", variable("AWS_SSE_KMS_KEY_ID"))?;
            let has_bucket_key = "AWS_SSE_BUCKET_KEY_ENABLED";
            add(
                &mut for_writes,
                "-bucket-key-enabled",
                variable(has_bucket_key).map(|_| is_on(has_bucket_key).to_string()),
            )?;
        }
        None => {}
    }
    Ok((for_reads, for_writes))
}
