//! What every HTTP protocol shares: the daemon's state, the caller, and what is done to each answer.

pub mod base_url;
pub mod conditions;
pub mod extract;
pub mod folders;
pub mod problem;
mod range;
pub mod transfer;

use std::{ops::Deref, sync::Arc};

use axum::{
    extract::{FromRequestParts, MatchedPath, Request},
    middleware::Next,
    response::Response,
};
use http::{
    HeaderName, HeaderValue,
    header::{CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS},
    request::Parts,
};
use parking_lot::RwLock;
use quern_service::{Buckets, Caller, Health, Jobs, Policy, check_origin, git::Mirrors, registry::Registry};

use self::problem::Problem;
use crate::{
    metrics::Exporter,
    requests::{Remarks, Route},
};

/// The state of every route, cheap to clone.
#[derive(Clone)]
pub struct App {
    pub components: Arc<Components>,
    /// Of the port that it answers on.
    pub is_tls: bool,
}

pub struct Components {
    pub buckets: Arc<Buckets>,
    pub health: Health,
    pub images: Arc<Registry>,
    pub jobs: Arc<Jobs>,
    pub mirrors: Arc<Mirrors>,
    pub policy: RwLock<Arc<Policy>>,
    pub exporter: Arc<Exporter>,
}

impl Deref for App {
    type Target = Components;

    fn deref(&self) -> &Components {
        &self.components
    }
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let policy = Arc::clone(&app.policy.read());
        policy.check_host(&parts.headers)?;
        check_origin(&parts.method, &parts.headers)?;
        let caller = policy.authenticate(&parts.headers)?;
        if let Some(remarks) = parts.extensions.get::<Remarks>() {
            remarks.note_caller(&caller);
        }
        Ok(caller)
    }
}

/// The only middleware. It notes the route, and tells browsers never to run or embed the answer.
pub async fn finish(request: Request, next: Next) -> Response {
    if let Some((remarks, pattern)) =
        request.extensions().get::<Remarks>().zip(request.extensions().get::<MatchedPath>())
    {
        remarks.note_route(Route::Pattern(pattern.clone()));
    }
    let mut response = next.run(request).await;

    let headers = response.headers_mut();
    headers.insert(X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
    // Only the status page brings a policy of its own.
    headers
        .entry(CONTENT_SECURITY_POLICY)
        .or_insert(const { HeaderValue::from_static("sandbox; default-src 'none'") });
    headers.insert(
        const { HeaderName::from_static("cross-origin-resource-policy") },
        const { HeaderValue::from_static("same-origin") },
    );
    response
}
