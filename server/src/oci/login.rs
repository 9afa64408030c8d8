//! Docker's token exchange. A client that is only asked for Basic credentials pulls nothing without them, not even
//! from a public bucket. The token that it gets is its own secret, so there is no second kind to expire or revoke.

use axum::Json;
use http::{HeaderMap, HeaderValue};
use quern_service::Caller;
use serde_json::{Value, json};

use crate::web::{base_url::base_url, problem::Problem};

const ANONYMOUS: &str = "anonymous";

pub fn is_anonymous(authorization: &HeaderValue) -> bool {
    authorization.as_bytes().strip_prefix(b"Bearer ") == Some(ANONYMOUS.as_bytes())
}

pub fn challenge(headers: &HeaderMap, is_tls: bool) -> Option<HeaderValue> {
    format!(r#"Bearer realm="{}/v2/_token",service="quern""#, base_url(headers, is_tls).ok()?).try_into().ok()
}

pub async fn check(caller: Caller) -> Result<Json<Value>, Problem> {
    caller.known()?;
    Ok(Json(json!({})))
}

pub async fn token(caller: Caller) -> ([(&'static str, &'static str); 1], Json<Value>) {
    let token = caller.secret().unwrap_or(ANONYMOUS);
    (
        [("cache-control", "no-store")],
        Json(json!({ "token": token, "access_token": token, "expires_in": 3600 })),
    )
}
