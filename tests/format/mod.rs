//! Every version opens the stores in `tests/fixtures`, and finds in each all that `fill` put there.

mod fill;

use std::{collections::HashSet, path::Path, process::Command};

use quern_proto::{
    Codec, ObjectId,
    lens::samples::{self, Float},
    wire::{JobReport, NameItem, Page},
};
use quern_store::{Options, Slot, Store};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    cli::succeeds,
    harness::{Daemon, assert_problem, random_bytes, sha256},
    s3::client::{self, md5_etag},
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
/// However old the fixture is, nothing may tidy it before it is checked. Ten years is the longest expiry.
const UNTOUCHED: &str = "gc.interval = 'off'\nscrub.interval = 'off'\ns3.multipart_expiry = '3650d'\n";
const DAMAGED: &str = "/v1/buckets/files/names/damaged";
const S3_HEADERS: [(&str, &str); 3] =
    [("content-type", "text/plain"), ("x-amz-meta-colour", "green"), ("x-amz-checksum-crc32", "O4unxw==")];
const PARTS: [&[u8]; 2] = [b"the first part, ", b"and the second"];

/// A path and its bytes.
type Object = (String, Vec<u8>);

fn named(name: &str, bytes: Vec<u8>) -> Object {
    (format!("/v1/buckets/files/names/{name}"), bytes)
}

fn text(seed: u64) -> Vec<u8> {
    random_bytes(seed, 1000).iter().flat_map(|byte| format!("word-{} ", byte % 16).into_bytes()).collect()
}

fn damaged_bytes() -> Vec<u8> {
    random_bytes(9, 5000)
}

/// Raw, zstd, a delta, and enough chunks for a manifest in pages.
fn repacked_objects() -> Vec<Object> {
    let noise = random_bytes(1, 6000);
    let edited = [&noise[..], b"an edit"].concat();
    vec![
        named("raw", noise),
        named("zstd", text(2)),
        named("delta", edited),
        named("zeros", vec![0; 3 << 20]),
    ]
}

/// LZ4, and a hold of each other kind.
fn shelved_objects() -> Vec<Object> {
    let [by_id, lfs, blob] = [4, 5, 6].map(|seed| random_bytes(seed, 100));
    vec![
        named("lz4/ü", text(3)),
        named("empty", Vec::new()),
        (format!("/v1/buckets/files/objects/{}", ObjectId::of(&by_id)), by_id),
        (format!("/lfs/files/objects/{}", sha256(&lfs)), lfs),
        (format!("/cache/builds/cas/{}", sha256(&blob)), blob),
    ]
}

/// These are only in the write-ahead log.
fn logged_objects() -> Vec<Object> {
    vec![named("inbox", text(7)), ("/cache/builds/key".into(), random_bytes(8, 100))]
}

/// Since format 2.
fn tray_objects() -> Vec<Object> {
    vec![named("tray", random_bytes(11, 132 << 10))]
}

/// Since format 2: through each lens, and against two bases. Their bytes are checked by their ids, since what
/// makes them may change.
fn lens_objects() -> Vec<Object> {
    let archives =
        [1, 2].map(|version| named(&format!("lens/gzip-{version}"), samples::gzip(1, version, 400_000)));
    let floats = [Float::Bf16, Float::Fp32].into_iter().flat_map(|float| {
        [0, 1].map(|version| {
            named(&format!("lens/{float:?}-{version}"), samples::weights(float, 2, version, 24_001))
        })
    });
    let halves = [12, 13].map(|seed| random_bytes(seed, 4000));
    let joined = [
        named("lens/left", halves[0].clone()),
        named("lens/right", halves[1].clone()),
        named("lens/both", halves.concat()),
    ];
    archives.into_iter().chain(floats).chain(joined).collect()
}

fn copy_of(store: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    succeeds(Command::new("cp").arg("-RT").arg(store).arg(copy.path()));
    copy
}

fn codecs_in(store: &Path) -> HashSet<Codec> {
    let copy = copy_of(store);
    let store = Store::open(copy.path(), Options::default()).unwrap();
    let plan = store.scrub_plan(Slot::default(), usize::MAX).unwrap().unwrap();
    let page = store.scrub_read(&plan, &mut []).unwrap();
    page.bodies().map(|body| body.codec).collect()
}

async fn assert_holds_the_objects(daemon: &Daemon, more: &[Object]) {
    for (path, bytes) in [repacked_objects(), shelved_objects(), logged_objects(), more.to_vec()].concat() {
        assert!(daemon.read(&path).await == bytes, "{path}");
    }
}

/// `more` is what the store has beyond the objects of format 1.
async fn check(store: &Path, more: &[Object]) {
    let (codecs, lensed) = if more.is_empty() { (&Codec::ALL[..4], 0) } else { (&Codec::ALL[..], 9) };
    assert_eq!(codecs_in(store), codecs.iter().copied().collect());
    let copy = copy_of(store);
    let mut daemon = Daemon::builder().config(UNTOUCHED).data_dir(copy.path()).start();
    assert_holds_the_objects(&daemon, more).await;
    let stats = daemon.stats().await;
    assert_eq!(stats.objects as usize, 15 + more.len() + lensed);
    assert!(if lensed == 0 { stats.delta_chunks == 1 } else { stats.delta_chunks > 4 }, "{stats:?}");
    let listed = daemon.json::<Page<NameItem>>("/v1/buckets/files/names?prefix=lens/").await.items;
    assert_eq!(listed.len(), lensed);
    for NameItem { name, id, .. } in listed {
        assert_eq!(ObjectId::of(&daemon.read(&format!("/v1/buckets/files/names/{name}")).await), id.unwrap());
    }
    // Whatever a repack without lenses has seen gets another look, once.
    assert_eq!(stats.repack_pending_chunks == stats.chunks - stats.delta_chunks, lensed == 0);
    assert_eq!(daemon.json::<Value>("/v1/buckets/builds").await["mode"], "cache");
    assert_eq!(daemon.json::<Value>("/lfs/files/locks").await["locks"][0]["path"], "model.bin");
    assert_eq!(daemon.json::<Value>("/v1/jobs/repack").await["state"], "finished");
    assert_problem(daemon.get("/v1/buckets/files/names/deleted").await, 404, "name_not_found").await;

    // The mark, the index and the sketches are used only by later uploads.
    assert_eq!(daemon.store(DAMAGED, &damaged_bytes()).await.new_bytes, Some(5000));
    let (path, noise) = repacked_objects().swap_remove(0);
    assert_eq!(daemon.store(&path, &noise).await.new_bytes, Some(0));
    daemon.store(&format!("{path}-edited"), &[&noise[..], b"another edit"].concat()).await;
    daemon.run_job("repack").await;
    daemon.run_job("gc").await;
    let after = daemon.stats().await;
    assert_eq!((after.delta_chunks, after.repack_pending_chunks), (stats.delta_chunks + 1, 0));
    let JobReport::Scrub(report) = daemon.run_job("scrub").await else { panic!() };
    assert_eq!(report.damaged_objects, 0);
    assert_holds_the_objects(&daemon, more).await;

    daemon.reconfigure(&[client::CONFIG, UNTOUCHED].concat());
    daemon.restart();
    check_s3(&daemon).await;
}

async fn check_s3(daemon: &Daemon) {
    let reply = daemon.s3("GET /files/described").header("x-amz-checksum-mode", "ENABLED").expect(200).await;
    assert_eq!([&reply.text(), reply.header("etag")], ["text", &md5_etag("text")]);
    S3_HEADERS.iter().for_each(|(name, value)| assert_eq!(reply.header(name), *value));

    let id = daemon.s3("GET /files?uploads").expect(200).await.field("UploadId");
    finish_upload(daemon, &format!("/files/unfinished?uploadId={id}")).await;
    for key in ["finished", "unfinished"] {
        let reply = daemon.s3(&format!("GET /files/{key}")).expect(200).await;
        assert_eq!((reply.header("x-amz-meta-colour"), &reply.body), ("green", &PARTS.concat()));
        assert_eq!(daemon.s3(&format!("GET /files/{key}?partNumber=2")).expect(206).await.body, PARTS[1]);
    }
}

/// Sends the second part of a multipart upload, and completes it.
async fn finish_upload(daemon: &Daemon, target: &str) {
    daemon.s3(&format!("PUT {target}&partNumber=2")).body(PARTS[1]).expect(200).await;
    let part = |(number, bytes)| {
        format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", md5_etag(bytes))
    };
    let parts = String::from_iter((1..).zip(PARTS).map(part));
    let list = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
    daemon.s3(&format!("POST {target}")).body(list).expect(200).await;
}

#[tokio::test]
async fn a_store_in_format_1_still_opens_and_works() {
    check(&Path::new(FIXTURES).join("format-1"), &[]).await;
}

#[tokio::test]
async fn a_store_in_format_2_still_opens_and_works() {
    check(&Path::new(FIXTURES).join("format-2"), &tray_objects()).await;
}

/// With `QUERN_FIXTURE_DIR` set to an absolute path, this keeps the store there as a new fixture.
#[tokio::test]
async fn a_store_that_this_version_fills_passes_the_same_check() {
    let scratch = TempDir::new().unwrap();
    let store = std::env::var_os("QUERN_FIXTURE_DIR").map_or(scratch.path().join("store"), Into::into);
    fill::fill(&store).await;
    check(&store, &tray_objects()).await;
}
