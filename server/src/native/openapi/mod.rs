//! /openapi.json. Bodies and queries are described by the types that parse and print them.
//!
//! A test holds these operations against the router, and schemathesis holds them against the daemon.

mod operation;

use std::sync::LazyLock;

use axum::Json;
use quern_proto::wire::{
    BackupRequest, BucketItem, HoldItem, JobRun, KeysRequest, METADATA_HEADER, NameItem, ObjectItem,
    PartItem, PinItem, ProblemList, RangesRequest, Stats, Stored, UsageItem, UsageRequest,
};
use utoipa::openapi::{
    ComponentsBuilder,
    HttpMethod::{self, Delete, Get, Post, Put},
    InfoBuilder, License, OpenApi, OpenApiBuilder,
    security::{Http, HttpAuthScheme, SecurityScheme},
};

use self::operation::{BYTES, Operation, SCHEMES};
use super::{
    buckets::DeleteQuery,
    bulk, holds,
    jobs::BackupQuery,
    lists::{HoldsQuery, ListQuery},
    objects, uploads,
};

const SUMMARY: &str = "Quern's native API. Every GET also takes HEAD. A daemon with no tokens asks for none. \
    S3, Git LFS and the build cache follow their own specifications, and are not described here.";

pub async fn serve() -> Json<&'static OpenApi> {
    static DOCUMENT: LazyLock<OpenApi> = LazyLock::new(document);
    Json(&DOCUMENT)
}

fn document() -> OpenApi {
    let info = InfoBuilder::new()
        .title("Quern")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(SUMMARY))
        .license(Some(License::new(env!("CARGO_PKG_LICENSE"))));
    let mut components = ComponentsBuilder::new();
    for (name, scheme) in SCHEMES.into_iter().zip([HttpAuthScheme::Bearer, HttpAuthScheme::Basic]) {
        components = components.security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
    }
    let mut document = OpenApiBuilder::new().info(info).components(Some(components.build())).build();
    let groups = [
        ("objects", objects()),
        ("uploads", uploads()),
        ("buckets", buckets()),
        ("edge", edge()),
        ("jobs", jobs()),
        ("status", status()),
    ];
    for (tag, operations) in groups {
        for operation in operations {
            operation.add_to(&mut document, tag);
        }
    }
    document
}

fn on_bucket(method: HttpMethod, rest: &str, id: &str, summary: &str) -> Operation {
    let is_read = method == Get;
    let operation = Operation::new(method, &format!("/v1/buckets/{{bucket}}{rest}"), id, summary);
    // A bucket with an origin passes on its failures.
    operation.needs(if is_read { "read" } else { "write" }).fails(&[404, 429, 501, 502, 504])
}

fn upload(operation: Operation) -> Operation {
    operation.takes_bytes().fails(&[408, 409, 412, 413, 507])
}

fn conditional(operation: Operation) -> Operation {
    operation
        .header("If-Match", "Only if the ETag is one of these")
        .header("If-None-Match", "Only if the ETag is none of these. With *, only if there is no object")
        .fails(&[412])
}

fn objects() -> Vec<Operation> {
    let store = |method, rest, id, summary| {
        upload(on_bucket(method, rest, id, summary)).query::<objects::PutQuery>().json::<Stored>(201)
    };
    let fetch = |rest, id, summary| {
        conditional(on_bucket(Get, rest, id, summary))
            .query::<objects::GetQuery>()
            .header("Range", "One range of bytes, such as bytes=0-1023")
            .header("If-Range", "The range applies only if this is the ETag")
            .body(200, BYTES)
            .body(206, BYTES)
            .empty(304)
            .fails(&[416])
    };
    let release =
        |rest, id, summary| conditional(on_bucket(Delete, rest, id, summary)).empty(204).fails(&[409]);
    vec![
        store(Put, "/objects", "putObject", "Store the body, held by its id"),
        store(Post, "/objects", "postObject", "Store the body, held by its id"),
        conditional(store(Put, "/objects/{id}", "putObjectById", "Store the body if it has this id")),
        conditional(store(Put, "/names/{name}", "putName", "Store the body under a name")),
        fetch("/objects/{id}", "getObject", "Download an object that the bucket holds in any way"),
        fetch("/names/{name}", "getName", "Download the object of a name"),
        release("/objects/{id}", "deleteObject", "Drop the hold by id"),
        release("/names/{name}", "deleteName", "Drop a name"),
        conditional(on_bucket(Put, "/copies/{name}", "copyObject", "Give a stored object another name"))
            .needs("read and write")
            .query::<bulk::CopyQuery>()
            .json::<HoldItem>(201)
            .fails(&[409, 413, 507]),
        on_bucket(Delete, "/holds/{kind}", "deleteHolds", "Drop a page of the holds that have a prefix")
            .needs("read and write")
            .query::<bulk::RemoveQuery>()
            .page::<HoldItem>(),
        on_bucket(Get, "/objects/{id}/manifest", "getManifest", "List an object's chunks")
            .query::<ListQuery>()
            .without("prefix")
            .json::<super::lists::ManifestPage>(200),
        on_bucket(Post, "/objects/{id}/ranges", "getRanges", "Download many ranges, compressed")
            .query::<super::patch::RangesQuery>()
            .needs("read")
            .takes::<RangesRequest>()
            .body(200, BYTES),
    ]
}

fn uploads() -> Vec<Operation> {
    let path = "/uploads/{upload}";
    vec![
        on_bucket(Put, path, "openUpload", "Begin an upload in parts, or list the parts that it has")
            .query::<uploads::OpenQuery>()
            .page::<PartItem>()
            .fails(&[409, 413, 507]),
        upload(on_bucket(Put, "/uploads/{upload}/{part}", "putPart", "Store the body as a part"))
            .query::<holds::PutQuery>()
            .json::<Stored>(201),
        on_bucket(Post, path, "finishUpload", "Join the parts, and store the object")
            .query::<uploads::FinishQuery>()
            .json::<Stored>(201)
            .fails(&[409, 413, 507]),
        on_bucket(Delete, path, "abandonUpload", "Drop an upload and its parts").empty(204),
    ]
}

fn buckets() -> Vec<Operation> {
    vec![
        Operation::new(Get, "/v1/buckets", "listBuckets", "List the buckets that the caller may read")
            .needs("any")
            .query::<ListQuery>()
            .page::<BucketItem>(),
        on_bucket(Get, "", "getBucket", "Describe a bucket").json::<BucketItem>(200),
        on_bucket(Delete, "", "deleteBucket", "Delete a bucket")
            .query::<DeleteQuery>()
            .empty(204)
            .fails(&[409]),
        on_bucket(Get, "/objects", "listObjects", "List a bucket's objects")
            .query::<ListQuery>()
            .page::<ObjectItem>(),
        on_bucket(Get, "/names", "listNames", "List a bucket's names")
            .query::<ListQuery>()
            .page::<NameItem>(),
    ]
}

fn edge() -> Vec<Operation> {
    let (hold, copy) = ("/holds/{kind}/{key}", "/local/{kind}/{key}");
    vec![
        on_bucket(Get, "/holds/{kind}", "listHolds", "List the holds of one kind, other than id")
            .query::<HoldsQuery>()
            .page::<HoldItem>(),
        on_bucket(Post, "/holds/{kind}", "findHolds", "Describe those of many keys that exist")
            .needs("read")
            .takes::<KeysRequest>()
            .page::<HoldItem>(),
        on_bucket(Get, hold, "getHold", "Describe a hold of any kind").json::<HoldItem>(200),
        conditional(upload(on_bucket(Put, hold, "putHold", "Store the body under a hold of any kind")))
            .query::<holds::PutQuery>()
            .header(METADATA_HEADER, "A JSON object of strings, in unpadded base64url")
            .json::<HoldItem>(201),
        conditional(on_bucket(Delete, hold, "deleteHold", "Drop a hold of any kind"))
            .empty(204)
            .fails(&[409]),
        on_bucket(Put, copy, "pullCopy", "Fetch an object from the origin now")
            .needs("read")
            .json::<HoldItem>(200)
            .fails(&[409, 413, 507]),
        on_bucket(Delete, copy, "purgeCopy", "Drop this node's copy, and leave the origin's")
            .empty(204)
            .fails(&[409]),
        on_bucket(Get, "/local/{kind}", "listCopies", "List this node's copies")
            .query::<ListQuery>()
            .page::<HoldItem>()
            .fails(&[409]),
        on_bucket(Get, "/pins", "listPins", "List the prefixes whose copies are never evicted")
            .query::<ListQuery>()
            .page::<PinItem>()
            .fails(&[409]),
        on_bucket(Put, "/pins/{kind}", "putPin", "Keep a prefix's copies from eviction")
            .query::<holds::PinQuery>()
            .empty(204)
            .fails(&[409, 507]),
        on_bucket(Delete, "/pins/{kind}", "deletePin", "Let a prefix's copies be evicted again")
            .query::<holds::PinQuery>()
            .empty(204)
            .fails(&[409]),
        on_bucket(Delete, "/local", "purgeCopies", "Drop all of this node's copies").empty(204).fails(&[409]),
    ]
}

fn jobs() -> Vec<Operation> {
    let start =
        |path, id, summary| Operation::new(Post, path, id, summary).needs("admin").json::<JobRun>(202);
    let follow = |path, id, summary| Operation::new(Get, path, id, summary).needs("monitor");
    vec![
        start("/v1/jobs/{job}", "startJob", "Start a job. Only a backup takes a body").fails(&[404, 409]),
        start("/v1/jobs/backup", "startBackup", "Start a backup")
            .query::<BackupQuery>()
            .takes::<BackupRequest>()
            .fails(&[409]),
        follow("/v1/jobs", "listJobs", "Describe each job's latest run").page::<JobRun>(),
        follow("/v1/jobs/{job}", "getJob", "Describe a job's latest run").json::<JobRun>(200).fails(&[404]),
        follow("/v1/jobs/{job}/{run}", "getRun", "Describe one run").json::<JobRun>(200).fails(&[404]),
    ]
}

fn status() -> Vec<Operation> {
    let get = |path, id, summary| Operation::new(Get, path, id, summary);
    vec![
        get("/v1/problems", "listProblems", "All that needs an operator")
            .needs("monitor")
            .json::<ProblemList>(200),
        get("/v1/stats", "getStats", "The store in figures").needs("monitor").json::<Stats>(200),
        Operation::new(
            Post,
            "/v1/usage",
            "getUsage",
            "What readable buckets or prefixes take, in their order",
        )
        .needs("monitor")
        .takes::<UsageRequest>()
        .page::<UsageItem>()
        .fails(&[404, 413]),
        get("/", "getStatusPage", "The status page").needs("monitor").body(200, "text/html"),
        get("/metrics", "getMetrics", "Metrics for Prometheus").needs("monitor").body(200, "text/plain"),
        get("/healthz", "getHealth", "Whether the daemon runs").body(200, "text/plain"),
        get("/readyz", "getReadiness", "Whether the node is neither read-only nor stalled")
            .body(200, "text/plain"),
        get("/openapi.json", "getOpenApi", "This document").body(200, "application/json"),
    ]
}
