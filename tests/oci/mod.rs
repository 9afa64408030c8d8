//! The container registry and its mirror. tests/interop has real clients and a real registry.

mod access;
mod blobs;
mod collection;
mod manifests;
mod mirror;

use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use crate::harness::{Daemon, sha256};

const APP: &str = "/v2/images/team/app";
const IMAGE: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": media_type, "digest": digest(bytes), "size": bytes.len() })
}

/// Its config is `{}`.
fn image(layers: &[&[u8]]) -> Value {
    let layers = Vec::from_iter(layers.iter().map(|layer| descriptor("application/x.layer", layer)));
    json!({ "schemaVersion": 2, "mediaType": IMAGE, "config": descriptor("application/x.config", b"{}"), "layers": layers })
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers()[name].to_str().unwrap()
}

async fn expect(status: u16, request: RequestBuilder) -> Response {
    let response = request.send().await.unwrap();
    let (actual, url) = (response.status(), response.url().clone());
    assert!(actual == status, "{url}: {actual}, not {status}: {:.500}", response.text().await.unwrap());
    response
}

async fn refused(status: u16, code: &str, request: RequestBuilder) {
    let answer: Value = expect(status, request).await.json().await.unwrap();
    assert_eq!(answer["errors"][0]["code"], code, "{answer}");
}

impl Daemon {
    /// `line` is a method, a space and a path.
    pub fn ask(&self, line: impl AsRef<str>) -> RequestBuilder {
        let (method, path) = line.as_ref().split_once(' ').unwrap();
        self.request(method.parse().unwrap(), path)
    }

    async fn push_blob(&self, repository: &str, bytes: &[u8]) {
        expect(
            201,
            self.ask(format!("POST {repository}/blobs/uploads/?digest={}", digest(bytes)))
                .body(bytes.to_vec()),
        )
        .await;
    }

    fn put_manifest(&self, repository: &str, reference: &str, manifest: &Value) -> RequestBuilder {
        let request = self.ask(format!("PUT {repository}/manifests/{reference}")).body(manifest.to_string());
        request.header("content-type", manifest["mediaType"].as_str().unwrap_or(IMAGE))
    }

    /// Gives the manifest's bytes.
    async fn push_image(&self, repository: &str, tag: &str, layers: &[&[u8]]) -> Vec<u8> {
        for blob in layers.iter().chain([&&b"{}"[..]]) {
            self.push_blob(repository, blob).await;
        }
        expect(201, self.put_manifest(repository, tag, &image(layers))).await;
        image(layers).to_string().into()
    }

    async fn has_blob(&self, repository: &str, bytes: &[u8]) -> bool {
        let response = self.get(&format!("{repository}/blobs/{}", digest(bytes))).await;
        response.status() == 200 && response.bytes().await.unwrap() == bytes
    }
}
