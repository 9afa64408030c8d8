//! Git LFS at /lfs/{bucket}: the batch API, basic transfers and locks. docs/clients.md describes it.

mod batch;
mod locks;
mod objects;
mod oid;
mod origin_locks;
mod reply;
mod repository;

use axum::{
    Router,
    middleware::map_response,
    routing::{get, post},
};

use crate::web::App;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/lfs/{bucket}/objects/batch", post(batch::answer))
        .route("/lfs/{bucket}/objects/verify", post(objects::verify))
        .route("/lfs/{bucket}/objects/{oid}", get(objects::get).put(objects::put).delete(objects::delete))
        .route("/lfs/{bucket}/locks", get(locks::list).post(locks::create))
        .route("/lfs/{bucket}/locks/verify", post(locks::verify))
        .route("/lfs/{bucket}/locks/{lock}/unlock", post(locks::unlock))
        .route_layer(map_response(reply::reword_problem))
}
