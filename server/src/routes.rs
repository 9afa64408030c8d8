//! What the main port answers: every protocol's routes, and what is said when none fits.

use std::sync::Arc;

use axum::{Router, middleware};
use http::{Method, StatusCode, header::CONNECTION};

use crate::{
    cache, git, lfs,
    listener::Routes,
    mirror, native, oci,
    status::{self, StatusPage},
    web::{self, App, problem::Problem},
};

pub fn main_port(app: App, status_page: Arc<StatusPage>) -> Routes {
    let usual = native::routes()
        .merge(lfs::routes())
        .merge(cache::routes())
        .merge(oci::routes(app.is_tls))
        .merge(mirror::routes())
        .merge(git::routes())
        .merge(status::routes(status_page))
        .method_not_allowed_fallback(async |method: Method| Problem::wrong_method(&method))
        .fallback(async || Problem::unknown_route())
        .layer(middleware::from_fn(web::finish))
        .with_state(app);
    let overloaded = Router::new().fallback(async || {
        let detail = "the daemon has as many connections as limits.max_connections and its limit on open files allow: try again soon";
        (
            [(CONNECTION, "close")],
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "too_many_connections", detail),
        )
    });
    Routes { usual, overloaded }
}
