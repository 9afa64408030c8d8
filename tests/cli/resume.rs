//! Uploads that outlive the daemon, or the command.

use std::{
    io::Write,
    process::{Child, Stdio},
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use quern_proto::{
    ObjectId,
    wire::{BucketItem, Page, PartItem},
};
use reqwest::Method;

use super::{against_mock, fails, json_lines, reply, succeeds, write_file};
use crate::{
    edge::relay::{Fault, Relay},
    harness::{Daemon, assert_problem, eventually, random_bytes},
};

const MIB: usize = 1 << 20;
/// The least that goes in parts.
const LARGE_BYTES: usize = 64 * MIB;

fn start_put(daemon: &Daemon, link: &Relay, line: &str) -> Child {
    let mut command = daemon.command();
    command.args(["put", "--json", "--server", &link.url()]).args(line.split(' '));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The ids that it printed, and what it said.
fn outcome_of(put: Child) -> (Vec<ObjectId>, String) {
    let output = put.wait_with_output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    let lines = json_lines(&String::from_utf8(output.stdout).unwrap());
    (lines.iter().map(|line| line["id"].as_str().unwrap().parse().unwrap()).collect(), stderr)
}

async fn stall_after(link: &Relay, moved_bytes: usize) {
    link.set(Fault::StallAfterTotal(moved_bytes));
    eventually("the upload stalls", async || link.moved_bytes() >= moved_bytes).await;
}

#[tokio::test]
async fn files_and_a_short_pipe_are_sent_again_after_a_restart() {
    let mut daemon = Daemon::start();
    let (link, files) = (Relay::to(daemon.address()), [random_bytes(1, 2 * MIB), random_bytes(2, 300_000)]);
    write_file(&daemon, "file", &files[0]);
    link.set(Fault::StallAfterTotal(100_000));
    let mut put = start_put(&daemon, &link, "file -");
    put.stdin.take().unwrap().write_all(&files[1]).unwrap();
    stall_after(&link, 100_000).await;
    daemon.kill();
    link.set(Fault::None);
    daemon.restart();
    link.redirect(daemon.address());

    let (ids, said) = outcome_of(put);
    assert!(said.starts_with("quern: retrying for up to 60s: "), "{said}");
    for (index, bytes) in files.iter().enumerate() {
        assert!(daemon.read(&format!("/v1/buckets/default/objects/{}", ids[index])).await == *bytes);
    }
}

#[tokio::test]
async fn a_large_upload_sends_only_the_rest_after_the_command_and_then_the_daemon_is_killed() {
    // The parts and the object would not fit together.
    let config = "buckets.default.max_size = '100MiB'";
    let mut daemon = Daemon::builder().config(config).on_shim(false).start();
    let (link, bytes) = (Relay::to(daemon.address()), random_bytes(1, LARGE_BYTES));
    write_file(&daemon, "large", &bytes);
    link.set(Fault::StallAfterTotal(30 * MIB));
    let mut first = start_put(&daemon, &link, "--name n large");
    stall_after(&link, 30 * MIB).await;
    first.kill().unwrap();
    first.wait().unwrap();
    assert_problem(daemon.get("/v1/buckets/default/names/n").await, 404, "name_not_found").await;

    link.set(Fault::StallAfterTotal(60 * MIB));
    let second = start_put(&daemon, &link, "--name n large");
    stall_after(&link, 60 * MIB).await;
    daemon.kill();
    link.set(Fault::None);
    daemon.restart();
    daemon.run_job("gc").await;
    link.redirect(daemon.address());

    assert_eq!(outcome_of(second).0, [ObjectId::of(&bytes)]);
    // Each interruption loses at most three parts of 4 MiB. Starting again twice would move 124 MiB.
    let moved_bytes = link.moved_bytes();
    assert!(moved_bytes < LARGE_BYTES + 25 * MIB, "{moved_bytes}");
    assert!(daemon.read("/v1/buckets/default/names/n").await == bytes);
    let bucket: BucketItem = daemon.json("/v1/buckets/default").await;
    assert_eq!((bucket.objects, bucket.size), (1, LARGE_BYTES as u64));

    // Now the parts do not fit beside the old version, though the new one does in its place.
    let newer = [b"newer", &bytes[..]].concat();
    write_file(&daemon, "large", &newer);
    link.take_moved_bytes();
    assert_eq!(outcome_of(start_put(&daemon, &link, "--name n large")).0, [ObjectId::of(&newer)]);
    assert!(link.moved_bytes() < MIB, "{}", link.moved_bytes());
    eventually("no part is left", async || {
        daemon.json::<BucketItem>("/v1/buckets/default").await.objects == 1
    })
    .await;
}

#[test]
fn only_what_may_pass_is_tried_again_and_only_for_as_long_as_asked() {
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);
    let refusing = |status: u16, code: &'static str, times: usize| {
        REQUESTS.store(0, SeqCst);
        let mut command = against_mock(move |_, stream| {
            if REQUESTS.fetch_add(1, SeqCst) < times {
                let problem = format!(r#"{{"status":{status},"code":"{code}","title":"","detail":"no"}}"#);
                return write!(stream, "HTTP/1.1 {status} No\r\nconnection: close\r\n\r\n{problem}").unwrap();
            }
            let answer = format!(r#"{{"id":"{}","size":0,"chunks":0}}"#, ObjectId::of(b""));
            reply(stream, answer.len(), answer.as_bytes());
        });
        command.args(["put", "/dev/null"]);
        command
    };
    for (status, code) in [(503, "stopping"), (502, "http_error"), (408, "body_stalled")] {
        assert!(refusing(status, code, 2).output().unwrap().status.success(), "{code}");
    }
    for (status, code) in [(503, "read_only"), (502, "origin_down"), (507, "disk_full"), (403, "forbidden")] {
        fails(&mut refusing(status, code, 1), code);
    }
    fails(refusing(503, "stopping", 1).args(["--retry-for", "off"]), "stopping");
    fails(refusing(503, "stopping", usize::MAX).args(["--retry-for", "200ms"]), "retrying for up to 200ms");
}

#[tokio::test]
async fn parts_belong_to_their_token_and_join_only_into_the_stated_id() {
    let tokens =
        ["one", "two"].map(|it| format!("[[tokens]]\nname = '{it}'\nsecret = '{it}'\nadmin = true\n"));
    let daemon =
        Daemon::builder().config(&format!("limits.max_object_size = 9\n{}", tokens.concat())).start();
    let send = async |token, method, tail: &str, body| {
        let request = daemon.request(method, &format!("/v1/buckets/default/uploads/key{tail}"));
        request.bearer_auth(token).body(body).send().await.unwrap()
    };
    let listed =
        async |token| send(token, Method::PUT, "", "").await.json::<Page<PartItem>>().await.unwrap().items;
    assert_problem(send("one", Method::PUT, "/1", "a").await, 404, "upload_not_found").await;
    assert_problem(send("one", Method::PUT, "?size=10", "").await, 413, "too_large").await;
    assert_eq!(listed("one").await, []);
    for (tail, body, status) in [("/2", "b", 201), ("/1", "a", 201), ("/0", "", 400), ("/10001", "", 400)] {
        assert_eq!(send("one", Method::PUT, tail, body).await.status(), status);
    }
    assert_eq!(listed("one").await[1], PartItem { number: 2, id: ObjectId::of(b"b"), size: 1 });
    assert_eq!(listed("two").await, []);

    let finish = async |token, parts, bytes| {
        send(token, Method::POST, &format!("?name=n&parts={parts}&id={}", ObjectId::of(bytes)), "").await
    };
    assert_problem(finish("two", 2, b"ab").await, 404, "upload_not_found").await;
    assert_problem(finish("one", 3, b"ab").await, 404, "upload_not_found").await;
    assert_problem(finish("one", 2, b"ba").await, 400, "id_mismatch").await;
    let taken = daemon.request(Method::PUT, "/v1/buckets/default/names/n").bearer_auth("one").send().await;
    assert_eq!(taken.unwrap().status(), 201);
    let path = format!("/v1/buckets/default/uploads/key?name=n&parts=2&id={}", ObjectId::of(b"ab"));
    let only_new = daemon.request(Method::POST, &path).bearer_auth("one").header("if-none-match", "*");
    assert_eq!(only_new.send().await.unwrap().status(), 412);
    assert_eq!(finish("one", 2, b"ab").await.status(), 201);
    assert_eq!(succeeds(daemon.command().args(["get", "n", "--token", "two"])), "ab");
    assert_eq!(listed("one").await, []);
}
