//! Errors in the specification's form. A problem's code that is in capitals is one of its own already.

use axum::{body::Body, extract::Request, middleware::Next, response::Response};
use http::{
    HeaderValue, StatusCode,
    header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use serde_json::json;

use super::login;
use crate::web::problem::Problem;

/// What is not found gets `code`.
pub fn unknown(code: &'static str, error: impl Into<Problem>) -> Problem {
    let problem = error.into();
    if problem.is_not_found() {
        Problem::new(StatusCode::NOT_FOUND, code, problem.into_parts().2)
    } else {
        problem
    }
}

fn code_for(status: StatusCode, code: &'static str) -> &'static str {
    match (code, status.as_u16()) {
        _ if code.starts_with(char::is_uppercase) => code,
        ("invalid_name" | "invalid_bucket" | "invalid_path", _) => "NAME_INVALID",
        ("invalid_digest" | "digest_mismatch", _) => "DIGEST_INVALID",
        ("invalid_manifest", _) => "MANIFEST_INVALID",
        ("manifest_incomplete", _) => "MANIFEST_BLOB_UNKNOWN",
        ("body_incomplete" | "body_stalled", _) => "BLOB_UPLOAD_INVALID",
        (_, 401) => "UNAUTHORIZED",
        (_, 403 | 409 | 507) => "DENIED",
        (_, 404) => "NAME_UNKNOWN",
        (_, 413 | 416) => "SIZE_INVALID",
        (_, 429) => "TOOMANYREQUESTS",
        (_, 500..) => "UNAVAILABLE",
        _ => "UNSUPPORTED",
    }
}

pub async fn in_own_form(is_tls: bool, mut request: Request, next: Next) -> Response {
    let challenge = login::challenge(request.headers(), is_tls);
    if request.headers().get(AUTHORIZATION).is_some_and(login::is_anonymous) {
        request.headers_mut().remove(AUTHORIZATION);
    }
    let mut response = next.run(request).await;
    response
        .headers_mut()
        .insert("docker-distribution-api-version", HeaderValue::from_static("registry/2.0"));
    if let Some((status, code, message)) = response.extensions_mut().remove().map(Problem::into_parts) {
        let errors = json!({ "errors": [{ "code": code_for(status, code), "message": message }] });
        *response.body_mut() = Body::from(errors.to_string());
        response.headers_mut().remove(CONTENT_LENGTH);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(challenge) = challenge.filter(|_| status == StatusCode::UNAUTHORIZED) {
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
    }
    response
}
