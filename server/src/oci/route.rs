//! What a path below /v2 asks for, and where.

use http::StatusCode;
use quern_proto::BucketName;
use quern_service::image::{Invalid, Reference, Repository};

use crate::web::{App, problem::Problem};

#[derive(Clone, Copy)]
pub enum Route<'a> {
    Blob(&'a str),
    Uploads,
    Upload(&'a str),
    Manifest(&'a str),
    Referrers(&'a str),
    Tags,
}

impl<'a> Route<'a> {
    /// With the name that comes before it.
    pub fn parse(path: &'a str) -> Result<(&'a str, Self), Problem> {
        let parse = || {
            let (rest, last) = path.rsplit_once('/')?;
            let (name, kind) = rest.rsplit_once('/')?;
            Some(match (kind, last) {
                ("uploads", "") => (name.strip_suffix("/blobs")?, Self::Uploads),
                ("uploads", id) => (name.strip_suffix("/blobs")?, Self::Upload(id)),
                ("blobs", "uploads") => (name, Self::Uploads),
                ("blobs", digest) => (name, Self::Blob(digest)),
                ("manifests", reference) => (name, Self::Manifest(reference)),
                ("referrers", subject) => (name, Self::Referrers(subject)),
                ("tags", "list") => (name, Self::Tags),
                _ => return None,
            })
        };
        parse()
            .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "UNSUPPORTED", "a registry has no such route"))
    }

    pub fn methods(self) -> &'static str {
        match self {
            Self::Blob(_) => "GET,HEAD,DELETE",
            Self::Uploads => "POST",
            Self::Upload(_) => "GET,HEAD,PATCH,PUT,DELETE",
            Self::Manifest(_) => "GET,HEAD,PUT,DELETE",
            Self::Referrers(_) | Self::Tags => "GET,HEAD",
        }
    }
}

/// A tag that cannot be is one that is not there.
pub fn to_find(reference: &str) -> Result<Reference, Problem> {
    reference.parse().map_err(|invalid| match invalid {
        Invalid::Tag => Problem::new(StatusCode::NOT_FOUND, "MANIFEST_UNKNOWN", invalid),
        invalid => invalid.into(),
    })
}

pub struct Place {
    pub bucket: BucketName,
    pub repository: Repository,
}

impl Place {
    pub fn named(name: &str) -> Result<Self, Problem> {
        let lacks_bucket =
            || Problem::bad_request("invalid_name", "an image's name here is BUCKET/REPOSITORY");
        let (bucket, repository) = name.split_once('/').ok_or_else(lacks_bucket)?;
        Ok(Self { bucket: bucket.parse()?, repository: repository.parse()? })
    }

    /// A client that takes this node for a mirror names no bucket.
    pub fn to_pull(app: &App, name: &str, registry: Option<&str>) -> Result<Self, Problem> {
        let named = Self::named(name);
        match app.buckets.mirror_for(named.as_ref().ok().map(|place| &place.bucket), registry) {
            Some(bucket) => Ok(Self { bucket, repository: name.parse()? }),
            None => named,
        }
    }
}
