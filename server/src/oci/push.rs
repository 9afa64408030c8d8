//! Uploads, mounts, manifests and deletes.

use axum::{
    body::{Body, HttpBody},
    response::{AppendHeaders, IntoResponse, Response},
};
use http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_RANGE, CONTENT_TYPE},
};
use quern_service::{
    Caller, Error,
    image::{Digest, MAX_MANIFEST_BYTES, Reference},
    registry::{BlobUpload, Target},
};

use super::{
    Asked,
    pull::DIGEST,
    reply::unknown,
    route::{Place, to_find},
};
use crate::web::{App, extract::collect, problem::Problem, transfer::frames};

pub struct Push<'a> {
    pub app: &'a App,
    pub caller: &'a Caller,
    pub name: &'a str,
    pub asked: &'a Asked,
    pub target: Target,
}

impl Push<'_> {
    fn created(&self, kind: &str, digest: Digest) -> Response {
        let location = format!("/v2/{}/{kind}/{digest}", self.name);
        (StatusCode::CREATED, [("location", location), (DIGEST, digest.to_string())]).into_response()
    }

    /// An upload without bytes has the range `0-0` too.
    fn progress(&self, id: &str, pieces: u16, size: u64) -> [(&'static str, String); 3] {
        let location = format!("/v2/{}/blobs/uploads/{id}?pieces={pieces}", self.name);
        [
            ("location", location),
            ("range", format!("0-{}", size.saturating_sub(1))),
            ("docker-upload-uuid", id.into()),
        ]
    }

    pub async fn begin(&self, body: Body) -> Result<Response, Problem> {
        let (Asked { digest, mount, from, .. }, images) = (self.asked, &self.app.images);
        if let Some(digest) = digest.as_deref().map(str::parse).transpose()? {
            images.put_blob(&self.target, digest, body.size_hint().exact(), frames(body)).await?;
            return Ok(self.created("blobs", digest));
        }
        // A source that the caller may not read is answered as one that lacks the blob.
        if let Some(digest) = mount.as_deref().map(str::parse).transpose()?
            && let Some(Ok(source)) = from.as_deref().map(Place::named)
            && let Ok(bucket) = self.app.buckets.read(self.caller, source.bucket)
            && images.mount(&self.target, digest, bucket, &source.repository).await?
        {
            return Ok(self.created("blobs", digest));
        }
        let id = BlobUpload::begin(&self.target, self.caller).await?;
        Ok((StatusCode::ACCEPTED, self.progress(&id, 0, 0)).into_response())
    }

    pub async fn go_on(
        &self,
        id: &str,
        method: &Method,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<Response, Problem> {
        let not_open = || {
            Problem::new(
                StatusCode::NOT_FOUND,
                "BLOB_UPLOAD_UNKNOWN",
                "this upload is not open: begin another",
            )
        };
        let found = BlobUpload::find(&self.target, self.caller, id, self.asked.pieces).await;
        let mut upload =
            found.map_err(|error| unknown("BLOB_UPLOAD_UNKNOWN", error))?.ok_or_else(not_open)?;
        let progress = |upload: &BlobUpload| self.progress(id, upload.pieces(), upload.size());
        let digest: Option<Digest> = match *method {
            Method::PATCH => None,
            Method::PUT => Some(self.asked.digest.as_deref().unwrap_or_default().parse()?),
            Method::DELETE => {
                return Ok(upload.abandon().await.map(|()| StatusCode::NO_CONTENT.into_response())?);
            }
            _ => return Ok((StatusCode::NO_CONTENT, progress(&upload)).into_response()),
        };
        let (declared_size, out_of_order) = (body.size_hint().exact(), |upload: &BlobUpload| {
            let detail = format!(
                "the next piece begins at byte {}, and its range is as long as its body",
                upload.size()
            );
            Ok((
                progress(upload),
                Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, "BLOB_UPLOAD_INVALID", detail),
            )
                .into_response())
        });
        if !follows(headers, upload.size(), declared_size) {
            return out_of_order(&upload);
        }
        if let Some(digest) = digest.filter(|_| upload.pieces() == 0) {
            self.app.images.put_blob(&self.target, digest, declared_size, frames(body)).await?;
            upload.abandon().await?;
            return Ok(self.created("blobs", digest));
        }
        match if declared_size == Some(0) { Ok(()) } else { upload.append(declared_size, frames(body)).await }
        {
            Err(Error::Store(quern_store::Error::Precondition)) => return out_of_order(&upload),
            outcome => outcome?,
        }
        let Some(digest) = digest else {
            return Ok((StatusCode::ACCEPTED, progress(&upload)).into_response());
        };
        upload.finish(&self.app.images, digest).await?;
        Ok(self.created("blobs", digest))
    }

    pub async fn manifest(
        &self,
        reference: Reference,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<Response, Problem> {
        let sent_as = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let bytes = collect(body, MAX_MANIFEST_BYTES).await?;
        let (digest, subject) = self.app.images.put_manifest(&self.target, reference, sent_as, bytes).await?;
        let subject = AppendHeaders(subject.map(|subject| ("oci-subject", subject.to_string())));
        Ok((subject, self.created("manifests", digest)).into_response())
    }

    pub async fn delete_manifest(&self, reference: &str) -> Result<Response, Problem> {
        self.target
            .delete_manifest(to_find(reference)?)
            .await
            .map_err(|error| unknown("MANIFEST_UNKNOWN", error))?;
        Ok(StatusCode::ACCEPTED.into_response())
    }

    pub async fn delete_blob(&self, digest: Digest) -> Result<Response, Problem> {
        self.target.delete_blob(digest).await.map_err(|error| unknown("BLOB_UNKNOWN", error))?;
        Ok(StatusCode::ACCEPTED.into_response())
    }
}

/// Whether a piece's `Content-Range`, if it has one, is that of the bytes from `size` on. It is `FIRST-LAST` here.
fn follows(headers: &HeaderMap, size: u64, length: Option<u64>) -> bool {
    let Some(range) = headers.get(CONTENT_RANGE).filter(|_| length != Some(0)) else { return true };
    let ends = range
        .to_str()
        .ok()
        .and_then(|text| text.trim_start_matches("bytes ").split('/').next()?.split_once('-'));
    let told = ends.and_then(|(first, last)| {
        let first = first.parse().ok().filter(|&first: &u64| first == size)?;
        last.parse::<u64>().ok()?.checked_sub(first)?.checked_add(1)
    });
    told.is_some_and(|told| length.is_none_or(|length| length == told))
}
