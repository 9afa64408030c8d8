use tokio::io::AsyncReadExt;

use super::{BEGIN_UPLOAD, NAME};
use crate::{
    harness::{Daemon, eventually, random_bytes},
    s3,
};

const PROBE: &str = "GET /healthz HTTP/1.1\r\n\r\n";
const DOWNLOAD: &str = "GET /v1/buckets/one/names/a HTTP/1.1\r\n\r\n";
/// More than the kernel buffers for a client that does not read.
const LARGE_BYTES: usize = 24 << 20;

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so_until_another_closes() {
    let daemon = Daemon::builder().config("limits.max_connections = 1").start();
    let mut first = daemon.raw(PROBE).await;
    assert!(first.head().await.starts_with("HTTP/1.1 200"));
    let answer = daemon.raw(PROBE).await.rest().await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("too_many_connections"), "{answer}");
    drop(first);
    eventually("there is room", async || daemon.get("/healthz").await.status() == 200).await;
}

#[tokio::test]
async fn a_silent_or_unfinished_first_request_is_dropped() {
    let daemon =
        Daemon::builder().config("limits = { header_timeout = '200ms', idle_timeout = '1h' }").start();
    for start in ["", "GET /healthz HTTP/1.1\r\nX-Slow: "] {
        assert_eq!(daemon.raw(start).await.rest().await, "");
    }
}

#[tokio::test]
async fn an_idle_connection_is_closed_and_an_oversized_head_is_refused() {
    let daemon = Daemon::builder().config("limits = { header_timeout = '1h', idle_timeout = '2s' }").start();
    assert!(daemon.raw(PROBE).await.rest().await.ends_with("\r\n\r\nok\n"));
    let oversized = format!("GET /healthz HTTP/1.1\r\nX-Large: {}\r\n\r\n", "x".repeat(33 << 10));
    assert!(daemon.raw(&oversized).await.head().await.starts_with("HTTP/1.1 431"));
}

#[tokio::test]
async fn a_transfer_that_stalls_is_ended() {
    let mut daemon = Daemon::start();
    daemon.store(NAME, &vec![0; LARGE_BYTES]).await;
    daemon.reconfigure("limits.stall_timeout = '300ms'");
    daemon.restart();

    let mut upload = daemon.raw(BEGIN_UPLOAD).await;
    upload.head().await;
    upload.send(b"ha").await;
    let answer = upload.rest().await;
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("body_stalled"), "{answer}");

    let mut download = daemon.raw(DOWNLOAD).await;
    assert!(download.head().await.contains(&format!("content-length: {LARGE_BYTES}")));
    eventually("only this client is left", async || daemon.metric("quern_http_connections ").await == 1.0)
        .await;
    assert!(download.rest().await.len() < LARGE_BYTES);
}

#[tokio::test]
async fn stalled_downloads_leave_others_their_buffers_and_go_on_where_they_were() {
    let daemon = s3::client::start(
        "store.download_buffers = '24MiB'\nlimits.stall_timeout = '1h'\nbuckets.one.public_read = true",
    );
    let object = random_bytes(1, 16 << 20);
    daemon.native(&format!("PUT {NAME}")).body(object.clone()).send().await.unwrap();
    let count = async |name: &str| -> u64 {
        let text = daemon.native("GET /metrics").send().await.unwrap().text().await.unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse().unwrap()
    };
    // Twice as many as there are buffers, and each from an odd place.
    let mut stalled = Vec::new();
    for start in (0..42).map(|index| index * 1001) {
        let mut download = daemon.raw(&format!("GET {NAME} HTTP/1.0\r\nRange: bytes={start}-\r\n\r\n")).await;
        download.head().await;
        stalled.push((start, download));
    }

    eventually("a download and a copy read only whole pieces", async || {
        let before = count("quern_download_small_reads_total").await;
        assert!(daemon.read(NAME).await == object);
        let upload = daemon.s3("POST /one/copy?uploads=").expect(200).await.field("UploadId").to_owned();
        let part = daemon.s3(&format!("PUT /one/copy?partNumber=1&uploadId={upload}"));
        part.header("x-amz-copy-source", "one/a")
            .header("x-amz-copy-source-range", "bytes=1-9000000")
            .expect(200)
            .await;
        count("quern_download_small_reads_total").await == before
    })
    .await;

    for (start, mut download) in stalled {
        let mut bytes = Vec::new();
        download.0.read_to_end(&mut bytes).await.unwrap();
        assert!(bytes == object[start..]);
    }
    assert!(count("quern_download_rewinds_total").await > 0);
}

#[tokio::test]
async fn a_client_that_has_closed_its_side_gets_its_answer() {
    let daemon = Daemon::start();
    for start in [
        format!("PUT {NAME} HTTP/1.1\r\nContent-Length: 4\r\n\r\nkept"),
        format!("GET {NAME} HTTP/1.1\r\n\r\n"),
    ] {
        let mut raw = daemon.raw(&start).await;
        tokio::io::AsyncWriteExt::shutdown(&mut raw.0).await.unwrap();
        let answer = raw.rest().await;
        assert!(answer.starts_with("HTTP/1.1 201") || answer.ends_with("kept"), "{answer}");
    }
}

#[tokio::test]
async fn an_empty_upload_that_gets_no_continue_ends_its_connection() {
    let daemon = Daemon::start();
    let mut raw = daemon
        .raw(&format!("PUT {NAME} HTTP/1.1\r\nContent-Length: 0\r\nExpect: 100-continue\r\n\r\n"))
        .await;
    let head = raw.head().await;
    assert!(head.starts_with("HTTP/1.1 201") && head.contains("connection: close"), "{head}");
}
