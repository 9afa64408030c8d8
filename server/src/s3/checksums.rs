//! What a request says that its body hashes to, and the checksums that are kept with an object.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, StatusCode};
use quern_service::{Algorithm, Digests};
use quern_store::Metadata;
use s3s::{S3Result, s3_error};

use super::{error, fields::header};

/// Each is a header, a trailer, and a key in a hold's metadata.
pub const NAMES: [(Algorithm, &str); 5] = [
    (Algorithm::Crc32, "x-amz-checksum-crc32"),
    (Algorithm::Crc32c, "x-amz-checksum-crc32c"),
    (Algorithm::Crc64Nvme, "x-amz-checksum-crc64nvme"),
    (Algorithm::Sha1, "x-amz-checksum-sha1"),
    (Algorithm::Sha256, "x-amz-checksum-sha256"),
];
pub const ALGORITHM: &str = "x-amz-checksum-algorithm";
pub const TYPE: &str = "x-amz-checksum-type";
pub const FULL_OBJECT: &str = "FULL_OBJECT";
/// A checksum of the parts' checksums, with their count after a `-`.
pub const COMPOSITE: &str = "COMPOSITE";
pub const PAYLOAD_HASH: &str = "x-amz-content-sha256";

/// Fills the five checksum fields that several of s3s's types have.
macro_rules! with_checksums {
    ($metadata:expr, $type:ident { $($others:tt)* }) => {
        $type {
            checksum_crc32: $metadata.get("x-amz-checksum-crc32").cloned(),
            checksum_crc32c: $metadata.get("x-amz-checksum-crc32c").cloned(),
            checksum_crc64nvme: $metadata.get("x-amz-checksum-crc64nvme").cloned(),
            checksum_sha1: $metadata.get("x-amz-checksum-sha1").cloned(),
            checksum_sha256: $metadata.get("x-amz-checksum-sha256").cloned(),
            $($others)*
        }
    };
}
pub(super) use with_checksums;

pub fn is_checksum(name: &str) -> bool {
    name.starts_with("x-amz-checksum-")
}

/// From a name such as `CRC32`.
pub fn parse_algorithm(text: &str) -> S3Result<Algorithm> {
    let known = NAMES.iter().map(|(algorithm, _)| *algorithm).find(|it| it.name().eq_ignore_ascii_case(text));
    known.ok_or_else(|| s3_error!(NotImplemented, "the checksum algorithm {text:?} is not supported"))
}

/// The checksums of a whole object, as they are kept with it.
pub fn to_metadata(digests: &Digests, kept: &[Algorithm]) -> Metadata {
    let checksums = NAMES.iter().filter(|(algorithm, _)| kept.contains(algorithm));
    let mut metadata: Metadata = checksums
        .filter_map(|&(algorithm, name)| Some((name.into(), BASE64_STANDARD.encode(digests.get(algorithm)?))))
        .collect();
    if !metadata.is_empty() {
        metadata.insert(TYPE.into(), FULL_OBJECT.into());
    }
    metadata
}

/// The digests that a body must have.
#[derive(Default)]
pub struct StatedHashes {
    stated: Vec<Claim>,
    /// Checksums that follow the body.
    promised: Vec<(Algorithm, &'static str)>,
    /// Those to keep with the object.
    pub kept: Vec<Algorithm>,
}

struct Claim {
    algorithm: Algorithm,
    header: &'static str,
    digest: Vec<u8>,
}

impl StatedHashes {
    /// `Content-MD5` and the signed hash alone.
    pub fn of_payload(headers: &HeaderMap) -> S3Result<Self> {
        let mut stated = Self::default();
        if headers.contains_key("content-md5") {
            stated.state(
                Algorithm::Md5,
                "content-md5",
                header(headers, "content-md5").unwrap_or_default(),
            )?;
        }
        if let Some(digest) = header(headers, PAYLOAD_HASH).and_then(|text| hex::decode(text).ok()) {
            stated.stated.push(Claim { algorithm: Algorithm::Sha256, header: PAYLOAD_HASH, digest });
        }
        Ok(stated)
    }

    pub fn new(headers: &HeaderMap) -> S3Result<Self> {
        let mut stated = Self::of_payload(headers)?;
        for (algorithm, name) in NAMES {
            if let Some(text) = header(headers, name) {
                stated.state(algorithm, name, text)?;
                stated.kept.push(algorithm);
            }
        }
        for trailer in header(headers, "x-amz-trailer").into_iter().flat_map(|list| list.split(',')) {
            let known = NAMES.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(trailer.trim()));
            let known =
                known.ok_or_else(|| s3_error!(NotImplemented, "the trailer {trailer:?} is not supported"))?;
            stated.promised.push(known);
            stated.kept.push(known.0);
        }
        for name in [ALGORITHM, "x-amz-sdk-checksum-algorithm"] {
            stated.kept.extend(header(headers, name).map(parse_algorithm).transpose()?);
        }
        Ok(stated)
    }

    pub fn algorithms(&self) -> Vec<Algorithm> {
        self.stated.iter().map(|claim| claim.algorithm).chain(self.kept.iter().copied()).collect()
    }

    /// They must be exactly those that `x-amz-trailer` promised.
    pub fn add_trailers(&mut self, mut trailers: Metadata) -> S3Result<()> {
        for (algorithm, name) in std::mem::take(&mut self.promised) {
            let text = trailers.remove(name).ok_or_else(|| malformed_trailer(name, "did not come"))?;
            self.state(algorithm, name, &text)?;
        }
        trailers.keys().next().map_or(Ok(()), |name| Err(malformed_trailer(name, "is not in x-amz-trailer")))
    }

    pub fn verify(&self, digest_by: impl Fn(Algorithm) -> Option<Vec<u8>>) -> S3Result<()> {
        match self.stated.iter().find(|claim| digest_by(claim.algorithm).as_ref() != Some(&claim.digest)) {
            None => Ok(()),
            Some(claim) => {
                let code =
                    if claim.header == PAYLOAD_HASH { "XAmzContentSHA256Mismatch" } else { "BadDigest" };
                let message = format!("the body does not match its {}, so nothing was changed", claim.header);
                Err(error::custom(StatusCode::BAD_REQUEST, code, message))
            }
        }
    }

    fn state(&mut self, algorithm: Algorithm, header: &'static str, text: &str) -> S3Result<()> {
        let digest = BASE64_STANDARD.decode(text).ok().filter(|it| it.len() == algorithm.digest(&[]).len());
        let digest = digest.ok_or_else(|| match algorithm {
            Algorithm::Md5 => s3_error!(InvalidDigest, "{header} is not an MD5 in base64"),
            _ => s3_error!(InvalidRequest, "{header} is not a {algorithm} in base64"),
        })?;
        self.stated.push(Claim { algorithm, header, digest });
        Ok(())
    }
}

fn malformed_trailer(name: &str, fault: &str) -> s3s::S3Error {
    error::custom(StatusCode::BAD_REQUEST, "MalformedTrailerError", format!("the trailer {name:?} {fault}"))
}
