//! The daemon's errors in S3's words.

use std::fmt::Display;

use axum::response::{IntoResponse, Response};
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use quern_service::Denied;
use s3s::{S3Error, S3ErrorCode, s3_error};

use super::xml;
use crate::web::problem::Problem;

pub fn response(error: S3Error) -> Response {
    let response = error.to_http_response().map(xml::mend);
    response.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

pub fn internal(cause: impl Display) -> S3Error {
    Problem::internal(cause).into()
}

pub fn precondition_failed() -> S3Error {
    Problem::precondition_failed().into()
}

/// For a code that s3s does not know.
pub fn custom(status: StatusCode, code: &'static str, message: impl Display) -> S3Error {
    let mut error = S3Error::with_message(S3ErrorCode::Custom(code.into()), message.to_string());
    error.set_status_code(status);
    error
}

impl From<Problem> for S3Error {
    fn from(problem: Problem) -> Self {
        use S3ErrorCode::*;
        let (retry_after, (status, code, detail)) = (problem.retry_after(), problem.into_parts());
        if let Some(seconds) = retry_after {
            let mut error = Self::with_message(SlowDown, detail);
            let xml = HeaderValue::from_static("application/xml");
            error.set_headers(HeaderMap::from_iter([(RETRY_AFTER, seconds), (CONTENT_TYPE, xml)]));
            return error;
        }
        let code = match code {
            "bucket_not_found" => NoSuchBucket,
            "object_not_found" | "name_not_found" => NoSuchKey,
            "bucket_not_empty" => {
                return s3_error!(BucketNotEmpty, "the bucket still holds objects: delete them");
            }
            "cache_keys_only" => InvalidBucketState,
            "invalid_bucket" => InvalidBucketName,
            "digest_mismatch" => BadDigest,
            "metadata_too_large" => MetadataTooLarge,
            "too_large" => EntityTooLarge,
            "body_incomplete" => IncompleteBody,
            "body_stalled" => RequestTimeout,
            _ => match status {
                StatusCode::BAD_REQUEST => InvalidArgument,
                StatusCode::FORBIDDEN => AccessDenied,
                StatusCode::PRECONDITION_FAILED => PreconditionFailed,
                StatusCode::NOT_IMPLEMENTED => NotImplemented,
                StatusCode::INSUFFICIENT_STORAGE => return custom(status, "InsufficientStorage", detail),
                StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => {
                    ServiceUnavailable
                }
                _ => InternalError,
            },
        };
        Self::with_message(code, detail)
    }
}

pub fn of_service(error: quern_service::Error) -> S3Error {
    Problem::from(error).into()
}

pub fn denied(denied: Denied) -> S3Error {
    match denied {
        Denied::NoToken => {
            s3_error!(AccessDenied, "sign the request, with a token's name and secret as the two keys")
        }
        Denied::WrongToken => s3_error!(InvalidAccessKeyId, "the access key is not the name of a token"),
        Denied::Expired { .. } | Denied::NoRight { .. } => s3_error!(AccessDenied, "{denied}"),
    }
}
