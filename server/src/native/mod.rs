//! The native API: /v1, the probes and /metrics. docs/api.md describes it.

pub mod backup_dir;
mod buckets;
mod bulk;
mod holds;
mod jobs;
mod lists;
mod objects;
mod openapi;
mod patch;
mod status;
mod uploads;

use axum::{
    Router,
    routing::{any, delete, get, post, put},
};
use quern_proto::NameError;

use crate::web::{App, problem::Problem};

pub fn routes() -> Router<App> {
    let object = || get(objects::get).put(objects::put).delete(objects::delete);
    Router::new()
        .route("/v1/buckets", get(lists::buckets))
        .route("/v1/buckets/{bucket}", get(buckets::get).delete(buckets::delete))
        .route("/v1/buckets/{bucket}/objects", get(lists::objects).put(objects::put).post(objects::put))
        .route("/v1/buckets/{bucket}/objects/{id}", object())
        .route("/v1/buckets/{bucket}/objects/{id}/manifest", get(lists::manifest))
        .route("/v1/buckets/{bucket}/objects/{id}/ranges", post(patch::ranges))
        .route("/v1/buckets/{bucket}/names", get(lists::names))
        .route("/v1/buckets/{bucket}/names/", any(async || Problem::from(NameError::Length(0))))
        .route("/v1/buckets/{bucket}/names/{*name}", object())
        .route("/v1/buckets/{bucket}/copies/{*name}", put(bulk::copy))
        .route(
            "/v1/buckets/{bucket}/uploads/{upload}",
            put(uploads::open).post(uploads::finish).delete(uploads::abandon),
        )
        .route("/v1/buckets/{bucket}/uploads/{upload}/{part}", put(uploads::put_part))
        .route(
            "/v1/buckets/{bucket}/holds/{kind}",
            get(lists::holds).post(holds::find_many).delete(bulk::remove),
        )
        .route(
            "/v1/buckets/{bucket}/holds/{kind}/{*key}",
            get(holds::get).put(holds::put).delete(holds::delete),
        )
        .route("/v1/buckets/{bucket}/local", delete(holds::purge_bucket))
        .route("/v1/buckets/{bucket}/local/{kind}", get(lists::copies))
        .route("/v1/buckets/{bucket}/pins", get(lists::pins))
        .route("/v1/buckets/{bucket}/pins/{kind}", put(holds::set_pin).delete(holds::set_pin))
        .route("/v1/buckets/{bucket}/local/{kind}/{*key}", put(holds::pull).delete(holds::purge))
        .route("/v1/jobs", get(jobs::list))
        .route("/v1/jobs/{job}", get(jobs::get).post(jobs::start))
        .route("/v1/jobs/{job}/{run}", get(jobs::get))
        .route("/v1/problems", get(status::problems))
        .route("/v1/stats", get(status::stats))
        .route("/v1/usage", post(buckets::usage))
        .route("/metrics", get(status::metrics))
        .route("/openapi.json", get(openapi::serve))
        .route("/healthz", get(status::alive))
        .route("/readyz", get(status::ready))
}
