//! S3, on a port of its own. docs/s3.md describes it.
//!
//! A request meets s3s twice: `signed` has its signature checked, and then its operation is found. `gate`
//! finds the caller and refuses whatever `supported` does not list, and `operations` names the handler.
//! s3s never sees an upload: see `withheld`.

mod adapter;
mod attributes;
mod body;
mod buckets;
mod call;
mod checksums;
mod copy;
mod delete;
mod error;
mod etag;
mod fields;
mod gate;
mod hosts;
mod layout;
mod lifecycle;
mod list;
mod metadata;
mod multipart;
mod operations;
mod page;
mod read;
mod signed;
mod supported;
mod tags;
mod turns;
mod withheld;
mod write;
mod xml;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, Method, StatusCode,
    header::{CONNECTION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
};
use s3s::{
    S3Result, s3_error,
    service::{S3Service, S3ServiceBuilder},
};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, Any, CorsLayer};

use self::{
    adapter::Adapter,
    gate::Gate,
    hosts::Domains,
    operations::Operations,
    signed::{NameSigner, Secrets},
    turns::Turns,
    withheld::Withheld,
};
use crate::{
    config::S3Config,
    listener::Routes,
    requests::{ErrorCode, Remarks, Route},
    web::App,
};

#[derive(Clone)]
struct Passes {
    /// For the first secrets, and for the second ones, since s3s tries only one.
    checkers: [S3Service; 2],
    parser: S3Service,
}

pub fn routes(app: App, config: &S3Config, stall_timeout: Duration) -> Routes {
    let adapter = Arc::new(Adapter { app, stall_timeout, turns: Turns::default() });
    let builder = |secret_index| {
        let mut builder = S3ServiceBuilder::new(Operations);
        builder.set_auth(Secrets(Arc::clone(&adapter), secret_index));
        builder.set_host(Domains(config.domains.clone()));
        builder
    };
    let checkers = [0, 1].map(builder).map(|mut checker| {
        checker.set_route(NameSigner);
        checker.build()
    });
    let mut parser = builder(0);
    parser.set_access(Gate(Arc::clone(&adapter)));
    let s3 = Passes { checkers, parser: parser.build() };
    let mut usual = Router::new().fallback(async move |request| serve(&adapter, &s3, request).await);
    if !config.cors_origins.is_empty() {
        usual = usual.layer(cors(config.cors_origins.clone()));
    }
    let overloaded = Router::new().fallback(async || {
        let cause = s3_error!(
            SlowDown,
            "the daemon has as many connections as limits.max_connections and its limit on open files allow"
        );
        ([(CONNECTION, "close")], error::response(cause)).into_response()
    });
    Routes { usual, overloaded }
}

/// Pages of these origins may read the answers. They still need a signature, and no cookie counts.
fn cors(origins: Vec<String>) -> CorsLayer {
    let is_listed = move |origin: &HeaderValue, _: &_| {
        origins.iter().any(|it| it == "*" || it.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    };
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(is_listed))
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(Any)
        .max_age(Duration::from_hours(1))
}

async fn serve(adapter: &Adapter, s3: &Passes, request: Request) -> Response {
    let remarks = request.extensions().get::<Remarks>().cloned().unwrap_or_default();
    let mut response = answer(adapter, s3, request).await.unwrap_or_else(error::response);
    if response.extensions().get::<ErrorCode>().is_some() && !response.status().is_success() {
        response = xml::identify(response, remarks.id()).await;
    }

    // A browser may show or embed an object, but never runs it.
    let headers = response.headers_mut();
    headers.insert(X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
    headers.insert(CONTENT_SECURITY_POLICY, const { HeaderValue::from_static("sandbox") });

    // Unless the gate has found a better one.
    remarks.note_route(Route::Operation("s3:unknown"));
    response
}

async fn answer(adapter: &Adapter, s3: &Passes, request: Request) -> S3Result<Response> {
    let (head, body) = request.into_parts();
    // Its signature is in its body, which s3s is not shown.
    let is_form =
        |value: &HeaderValue| value.as_bytes().to_ascii_lowercase().starts_with(b"multipart/form-data");
    if head.method == Method::POST && head.headers.get(CONTENT_TYPE).is_some_and(is_form) {
        return Err(s3_error!(NotImplemented, "uploads by HTML form are not supported: use a presigned PUT"));
    }

    let signer = match signed::verify(&s3.checkers, &head).await {
        Ok(signer) => signer,
        Err(refusal) => return Ok(refusal),
    };
    let (withheld, document) = Withheld::new(&head, body, adapter.stall_timeout);
    let head = gate::for_parser(head, signer, withheld.clone())?;
    let response = s3.parser.call(http::Request::from_parts(head, document)).await;
    withheld.check_document()?;
    let mut response = xml::mend(response.map_err(|cause| error::internal(format!("{cause:?}")))?);
    // s3s drops the status that a handler sets, but passes on its extensions.
    if let Some(status) = response.extensions_mut().remove::<StatusCode>() {
        *response.status_mut() = status;
    }
    Ok(multipart::mend_late_error(response))
}
