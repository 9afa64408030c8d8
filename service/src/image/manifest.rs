//! A manifest or an index, in OCI's form or Docker's. Its bytes are kept as they came, and this only reads them.

use std::collections::BTreeMap;

use oci_spec::image::Descriptor;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    invalid::Invalid,
    names::{Digest, Item},
};

pub const MAX_MANIFEST_BYTES: usize = 4 << 20;
pub const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const IMAGE_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
/// The indexes come first.
pub const MANIFEST_TYPES: [&str; 4] = [
    INDEX_TYPE,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    IMAGE_TYPE,
    "application/vnd.docker.distribution.manifest.v2+json",
];

/// Go writes an empty list as `null`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    schema_version: u32,
    media_type: Option<String>,
    artifact_type: Option<String>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
    subject: Option<Descriptor>,
    annotations: Option<BTreeMap<String, String>>,
}

/// A blob or a manifest that another needs.
pub struct Part {
    pub item: Item,
    pub size: u64,
    /// Clients get it from another place, so a registry need not have it.
    pub is_foreign: bool,
}

fn digest_in(descriptor: &Descriptor) -> Result<Digest, Invalid> {
    descriptor.digest().to_string().parse()
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        serde_json::from_slice(bytes).map_err(|cause| Invalid::Manifest(cause.to_string()))
    }

    /// The type to serve it as, if its fields and the request's `Content-Type` agree on one.
    pub fn media_type(&self, sent_as: &str) -> Result<&'static str, Invalid> {
        let known = |text: &str| MANIFEST_TYPES.into_iter().find(|known| *known == text);
        let sent_as = known(sent_as.split(';').next().unwrap_or_default().trim());
        let by_shape = if self.config.is_some() { IMAGE_TYPE } else { INDEX_TYPE };
        let invalid = |cause: &str| Invalid::Manifest(cause.into());
        let media_type = self.media_type.as_deref().map_or(sent_as.or(Some(by_shape)), known);
        let media_type =
            media_type.ok_or_else(|| invalid("its mediaType is not that of a manifest or an index"))?;
        let is_index = MANIFEST_TYPES[..2].contains(&media_type);
        if self.schema_version != 2 {
            Err(invalid("its schemaVersion is not 2"))
        } else if sent_as.is_some_and(|sent_as| sent_as != media_type) {
            Err(invalid("its mediaType is not the request's Content-Type"))
        } else if is_index && (self.config.is_some() || self.layers.is_some()) {
            Err(invalid("an index has no config and no layers"))
        } else if !is_index && (self.config.is_none() || self.manifests.is_some()) {
            Err(invalid("an image's manifest has a config, and no manifests"))
        } else {
            Ok(media_type)
        }
    }

    pub fn parts(&self) -> Result<Vec<Part>, Invalid> {
        let part = |descriptor: &Descriptor, item: fn(Digest) -> Item| {
            let is_foreign = descriptor.urls().as_ref().is_some_and(|urls| !urls.is_empty());
            Ok(Part { item: item(digest_in(descriptor)?), size: descriptor.size(), is_foreign })
        };
        let blobs = self.config.iter().chain(self.layers.iter().flatten()).map(|it| part(it, Item::Blob));
        blobs.chain(self.manifests.iter().flatten().map(|it| part(it, Item::by_digest))).collect()
    }

    pub fn subject(&self) -> Result<Option<Digest>, Invalid> {
        self.subject.as_ref().map(digest_in).transpose()
    }

    /// Its entry in the list of its subject's referrers.
    pub fn as_referrer(&self, media_type: &str, digest: Digest, size: usize) -> Value {
        let mut entry = json!({ "mediaType": media_type, "digest": digest.to_string(), "size": size });
        let of_config = || self.config.as_ref().map(|config| config.media_type().to_string());
        if let Some(artifact_type) = self.artifact_type.clone().filter(|it| !it.is_empty()).or_else(of_config)
        {
            entry["artifactType"] = artifact_type.into();
        }
        if let Some(annotations) = &self.annotations {
            entry["annotations"] = json!(annotations);
        }
        entry
    }
}
