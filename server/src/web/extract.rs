//! The parts of a request, parsed once into their types, with problems for what does not parse.

use std::{error::Error, time::Duration};

use axum::{
    body::{Body, Bytes},
    extract::{self, FromRequestParts, RawPathParams},
};
use http::{StatusCode, request::Parts};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use quern_proto::BucketName;
use quern_service::Locator;
use quern_store::HoldKey;
use serde::de::DeserializeOwned;

use super::problem::Problem;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The parameters in a route's path, percent-decoded once.
pub struct Path(RawPathParams);

impl<S: Send + Sync> FromRequestParts<S> for Path {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let params = RawPathParams::from_request_parts(parts, state).await;
        params.map(Self).map_err(|cause| Problem::bad_request("invalid_path", cause.body_text()))
    }
}

impl Path {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find_map(|(known, value)| (known == key).then_some(value))
    }

    pub fn bucket(&self) -> Result<BucketName, Problem> {
        Ok(self.get("bucket").unwrap_or_default().parse()?)
    }

    /// `None` on a route with neither an id nor a name.
    pub fn locator(&self) -> Result<Option<Locator>, Problem> {
        Ok(match (self.get("id"), self.get("name")) {
            (Some(id), _) => Some(Locator::Id(id.parse()?)),
            (None, Some(name)) => Some(Locator::Key(HoldKey::name(&name.parse()?))),
            (None, None) => None,
        })
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        match extract::Query::try_from_uri(&parts.uri) {
            Ok(extract::Query(query)) => Ok(Self(query)),
            Err(rejection) => Err(invalid_query(rejection.source().unwrap_or(&rejection))),
        }
    }
}

/// For a delete that takes none of the parameters by which the bulk one removes less. To ignore them would remove more
/// than was meant.
pub struct Unnarrowed;

impl<S: Send + Sync> FromRequestParts<S> for Unnarrowed {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let mut names =
            form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).map(|(name, _)| name);
        match names.find(|name| ["dry_run", "prefix", "older_than"].contains(&&**name)) {
            Some(name) => Err(invalid_query(format!("this route does not take {name}"))),
            None => Ok(Self),
        }
    }
}

pub fn invalid_query(cause: impl std::fmt::Display) -> Problem {
    Problem::bad_request("invalid_query", format!("bad query: {cause}"))
}

/// A small JSON body, whatever its `Content-Type`.
pub async fn json<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    json_within(body, MAX_BODY_BYTES).await
}

pub async fn json_within<T: DeserializeOwned>(body: Body, max_bytes: usize) -> Result<T, Problem> {
    serde_json::from_slice(&collect(body, max_bytes).await?)
        .map_err(|cause| Problem::bad_request("invalid_json", format!("bad JSON body: {cause}")))
}

/// Reads a small body and drops it. One that is left unread closes its connection.
pub async fn discard(body: Body) -> Result<(), Problem> {
    collect(body, MAX_BODY_BYTES).await.map(drop)
}

pub async fn collect(body: Body, max_bytes: usize) -> Result<Bytes, Problem> {
    let reading = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, max_bytes).collect());
    match reading.await.map_err(|_| quern_service::Error::BodyStalled(BODY_TIMEOUT))? {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(cause) if cause.is::<LengthLimitError>() => {
            let detail = format!("this request's body is at most {max_bytes} bytes");
            Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail))
        }
        Err(cause) => Err(quern_service::Error::BodyBroken(cause.to_string()).into()),
    }
}
