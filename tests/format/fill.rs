//! Makes a small store with every kind of row and body.

use std::{fs, path::Path};

use reqwest::Method;
use serde_json::json;

use super::*;

async fn put_all(daemon: &Daemon, objects: Vec<Object>) {
    for (path, bytes) in objects {
        daemon.put(&path, &bytes).await.error_for_status().unwrap();
    }
}

/// Sends the first part, and returns the upload's target.
async fn begin_upload(daemon: &Daemon, key: &str) -> String {
    let begin = daemon.s3(&format!("POST /files/{key}?uploads")).header("x-amz-meta-colour", "green");
    let target = format!("/files/{key}?uploadId={}", begin.expect(200).await.field("UploadId"));
    daemon.s3(&format!("PUT {target}&partNumber=1")).body(PARTS[0]).expect(200).await;
    target
}

pub async fn fill(store: &Path) {
    let mut daemon = Daemon::builder().config(client::CONFIG).start();
    let described = daemon.s3("PUT /files/described").body("text");
    S3_HEADERS.iter().fold(described, |request, (name, value)| request.header(name, value)).expect(200).await;
    finish_upload(&daemon, &begin_upload(&daemon, "finished").await).await;
    begin_upload(&daemon, "unfinished").await;
    daemon.reconfigure("");
    daemon.restart();

    put_all(&daemon, [repacked_objects(), lens_objects()].concat()).await;
    daemon.run_job("repack").await;
    // Alone in its file, so that no other body shares its block.
    daemon.store(DAMAGED, &damaged_bytes()).await;
    daemon.run_job("gc").await;
    put_all(&daemon, shelved_objects()).await;
    let lock = daemon.request(Method::POST, "/lfs/files/locks").json(&json!({ "path": "model.bin" }));
    assert_eq!(lock.send().await.unwrap().status(), 201);
    daemon.run_job("gc").await;
    daemon.damage(&damaged_bytes()[..16]);
    assert_eq!(daemon.get(DAMAGED).await.status(), 500);

    put_all(&daemon, logged_objects()).await;
    let (deleted, bytes) = named("deleted", text(10));
    daemon.store(&deleted, &bytes).await;
    assert_eq!(daemon.delete(&deleted).await.status(), 204);
    put_all(&daemon, tray_objects()).await;
    daemon.kill();

    fs::create_dir_all(store.join("db")).unwrap();
    fs::copy(daemon.data_dir().join("FORMAT"), store.join("FORMAT")).unwrap();
    let files = fs::read_dir(daemon.data_dir().join("db")).unwrap();
    let names = Vec::from_iter(files.map(|file| file.unwrap().file_name().into_string().unwrap()));
    assert!(names.iter().any(|name| name.ends_with(".tray")), "{names:?}");
    // RocksDB never reads its accounts of its settings and its work, which are most of the bytes.
    for name in names.iter().filter(|name| !name.starts_with("OPTIONS") && !name.starts_with("LO")) {
        fs::copy(daemon.data_dir().join("db").join(name), store.join("db").join(name)).unwrap();
    }
}
