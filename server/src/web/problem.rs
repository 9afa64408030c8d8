//! Errors as `application/problem+json` (RFC 9457). The codes are a promise: docs/api.md lists them.

use std::{fmt::Display, time::Duration};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, Method, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use quern_proto::{IdError, NameError, wire};
use quern_service::{BrowserRefusal, Denied, OriginError, git::InvalidPath, image::Invalid};

use crate::requests::ErrorCode;

/// Its response carries it as an extension too, for a protocol that words errors in its own way.
#[derive(Debug, Clone)]
pub struct Problem {
    status: StatusCode,
    code: &'static str,
    detail: String,
    retry_after: Option<Duration>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Display) -> Self {
        Self { status, code, detail: detail.to_string(), retry_after: None }
    }

    /// The header's value, in whole seconds.
    pub fn retry_after(&self) -> Option<HeaderValue> {
        self.retry_after.map(|wait| (wait.as_secs_f64().ceil() as u64).max(1).into())
    }

    /// For a protocol that has its own form of error.
    pub fn into_parts(self) -> (StatusCode, &'static str, String) {
        (self.status, self.code, self.detail)
    }

    pub fn is_not_found(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
    }

    /// Whether the same request may well succeed in a moment.
    pub fn is_shortage(&self) -> bool {
        self.code == "too_many_open_files" || self.retry_after.is_some()
    }

    pub fn bad_request(code: &'static str, detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, detail)
    }

    pub fn precondition_failed() -> Self {
        let detail = "what is stored does not meet the request's If-* headers: read it again and decide anew";
        Self::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", detail)
    }

    pub fn unknown_route() -> Self {
        let detail = "there is no such route: objects are at /v1/buckets/BUCKET/objects/ID and /v1/buckets/BUCKET/names/NAME";
        Self::new(StatusCode::NOT_FOUND, "route_not_found", detail)
    }

    pub fn wrong_method(method: &Method) -> Self {
        let detail = format!("this route does not take {method}: the Allow header lists what it takes");
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
    }

    /// The cause may name files and other buckets, so only the log gets it.
    pub fn internal(cause: impl Display) -> Self {
        tracing::error!("a request failed: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "the daemon failed, and its log says why")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (Self { status, code, detail, .. }, retry_after) = (self.clone(), self.retry_after());
        let title = status.canonical_reason().unwrap_or_default().into();
        let body = Json(wire::Problem { status: status.as_u16(), code: code.into(), title, detail });
        let mut response = (status, [(CONTENT_TYPE, "application/problem+json")], body).into_response();
        response.extensions_mut().insert(self);
        response.extensions_mut().insert(ErrorCode(code.into()));
        let headers = response.headers_mut();
        if status == StatusCode::UNAUTHORIZED {
            headers.append(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="quern""#));
            headers.append(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer realm="quern""#));
        } else if let Some(seconds) = retry_after {
            headers.insert(RETRY_AFTER, seconds);
        } else if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl From<quern_service::Error> for Problem {
    fn from(error: quern_service::Error) -> Self {
        use quern_service::Error::*;
        let (status, code) = match error {
            NoBucket(_) => (StatusCode::NOT_FOUND, "bucket_not_found"),
            NoObject(_) => (StatusCode::NOT_FOUND, "object_not_found"),
            NoKey(_) => (StatusCode::NOT_FOUND, "name_not_found"),
            NoRepository(_) => (StatusCode::NOT_FOUND, "repository_not_found"),
            NoGit(_) => (StatusCode::NOT_IMPLEMENTED, "git_missing"),
            GitFailed(_) => (StatusCode::BAD_REQUEST, "git_failed"),
            HeldOtherwise(_) => (StatusCode::CONFLICT, "object_in_use"),
            AppendOnly(_) => (StatusCode::FORBIDDEN, "append_only"),
            WrongId { .. } => (StatusCode::BAD_REQUEST, "id_mismatch"),
            WrongDigest { .. } => (StatusCode::BAD_REQUEST, "digest_mismatch"),
            TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            BodyBroken(_) => (StatusCode::BAD_REQUEST, "body_incomplete"),
            BodyStalled(_) => (StatusCode::REQUEST_TIMEOUT, "body_stalled"),
            Image(cause) => return cause.into(),
            Origin(ref cause @ OriginError::Throttled(wait)) => {
                let (status, code) = cause.status_and_code();
                return Self {
                    retry_after: Some(wait.unwrap_or_default()),
                    ..Self::new(status, code, cause)
                };
            }
            Origin(ref cause) => cause.status_and_code(),
            Store(cause) => return cause.into(),
            Engine(_) | Task(_) => return Self::internal(error),
        };
        Self::new(status, code, error)
    }
}

impl From<quern_store::Error> for Problem {
    fn from(error: quern_store::Error) -> Self {
        use quern_store::Error::*;
        let (status, code) = match error {
            Full => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
            BucketFull { .. } => (StatusCode::INSUFFICIENT_STORAGE, "bucket_full"),
            ReadOnly(_) => (StatusCode::SERVICE_UNAVAILABLE, "read_only"),
            Closed => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
            Interrupted => (StatusCode::SERVICE_UNAVAILABLE, "interrupted"),
            OutOfDescriptors => (StatusCode::SERVICE_UNAVAILABLE, "too_many_open_files"),
            Precondition => return Self::precondition_failed(),
            NoSuchObject => (StatusCode::NOT_FOUND, "object_not_found"),
            NoSuchBucket => (StatusCode::NOT_FOUND, "bucket_not_found"),
            BucketNotEmpty => {
                let detail =
                    "the bucket still holds objects: delete them, or add ?force=true to delete them with it";
                return Self::new(StatusCode::CONFLICT, "bucket_not_empty", detail);
            }
            CacheKeysOnly(_) => (StatusCode::CONFLICT, "cache_keys_only"),
            Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
            Damaged(_) => {
                tracing::error!("a request met damage: {error}");
                let detail = "stored data is damaged: upload the same bytes again, or run `quern scrub`";
                return Self::new(StatusCode::INTERNAL_SERVER_ERROR, "damaged", detail);
            }
            _ => return Self::internal(error),
        };
        Self::new(status, code, error)
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        let code = match invalid {
            Invalid::Repository => "invalid_name",
            Invalid::Digest => "invalid_digest",
            Invalid::Tag | Invalid::Manifest(_) => "invalid_manifest",
            Invalid::MissingPart(_) => "manifest_incomplete",
        };
        Self::bad_request(code, invalid)
    }
}

impl From<Denied> for Problem {
    fn from(denied: Denied) -> Self {
        let (status, code) = match denied {
            Denied::NoToken => (StatusCode::UNAUTHORIZED, "token_required"),
            Denied::WrongToken | Denied::Expired { .. } => (StatusCode::UNAUTHORIZED, "token_invalid"),
            Denied::NoRight { .. } => (StatusCode::FORBIDDEN, "forbidden"),
        };
        Self::new(status, code, denied)
    }
}

impl From<BrowserRefusal> for Problem {
    fn from(refused: BrowserRefusal) -> Self {
        let code = match refused {
            BrowserRefusal::CrossOrigin => "cross_origin",
            BrowserRefusal::UnknownHost(_) => "host_not_allowed",
        };
        Self::new(StatusCode::FORBIDDEN, code, refused)
    }
}

impl From<NameError> for Problem {
    fn from(error: NameError) -> Self {
        Self::bad_request(
            if matches!(error, NameError::Bucket(_)) { "invalid_bucket" } else { "invalid_name" },
            error,
        )
    }
}

impl From<InvalidPath> for Problem {
    fn from(error: InvalidPath) -> Self {
        Self::bad_request("invalid_name", error)
    }
}

impl From<IdError> for Problem {
    fn from(error: IdError) -> Self {
        Self::bad_request("invalid_id", error)
    }
}
