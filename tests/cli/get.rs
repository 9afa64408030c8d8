use std::{
    fs::{self, Permissions},
    io::{Read, Write},
    os::unix::fs::{PermissionsExt, symlink},
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
};

use quern_proto::ObjectId;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{against_mock, fails, json_lines, reply, succeeds, write_file};
use crate::harness::{Daemon, eventually, random_bytes};

#[tokio::test]
async fn an_object_comes_back_by_id_or_name_to_a_file_or_a_pipe() {
    let daemon = Daemon::start();
    for size in [0, 3_000_000] {
        let bytes = random_bytes(1, size);
        let id = daemon.store("/v1/buckets/default/names/a/b", &bytes).await.id.to_string();
        assert!(daemon.command().args(["get", "a/b"]).output().unwrap().stdout == bytes);
        let printed = succeeds(daemon.command().args(["get", &id.to_uppercase(), "-o", "out", "--json"]));
        assert_eq!(json_lines(&printed)[0]["id"], id);
        assert!(fs::read(daemon.folder().join("out")).unwrap() == bytes);
    }
    fails(daemon.command().args(["get", "nothing", "-o", "absent"]), "name_not_found");
    assert!(!daemon.folder().join("absent").exists());
}

#[tokio::test]
async fn an_existing_file_keeps_its_mode_a_link_stays_a_link_and_a_pipe_is_written_to() {
    let daemon = Daemon::start();
    daemon.store("/v1/buckets/default/names/n", b"new").await;
    write_file(&daemon, "script", b"old");
    let [script, link] = ["script", "link"].map(|name| daemon.folder().join(name));
    fs::set_permissions(&script, Permissions::from_mode(0o770)).unwrap();
    symlink("script", &link).unwrap();

    succeeds(daemon.command().args(["get", "n", "-o", "link"]));
    assert!(link.is_symlink());
    assert_eq!(fs::read(&script).unwrap(), b"new");
    assert_eq!(script.metadata().unwrap().permissions().mode() & 0o777, 0o770);
    assert_eq!(succeeds(daemon.command().args(["get", "n", "-o", "/proc/self/fd/1"])), "new");
    let log = fs::File::options().append(true).open(&script).unwrap();
    succeeds(daemon.command().args(["get", "n", "-o", "/dev/stdout"]).stdout(log));
    assert_eq!(fs::read(&script).unwrap(), b"newnew");
}

#[test]
fn wrong_or_missing_bytes_leave_the_old_file_and_only_what_can_be_resumed() {
    let folder = TempDir::new().unwrap();
    let out = folder.path().join("out");
    fs::write(&out, "old").unwrap();
    let id = ObjectId::of(b"right").to_string();
    for (sent, cause, files) in
        [("wrong", "but its bytes have the id", 1), ("rig", "the connection broke", 2)]
    {
        let mut command = against_mock(move |_, stream| reply(stream, 5, sent.as_bytes()));
        assert_ne!(fails(command.args(["get", &id]), cause).len(), 5);
        fails(command.arg("-o").arg(&out), cause);
        assert_eq!(fs::read(&out).unwrap(), b"old");
        assert_eq!(folder.path().read_dir().unwrap().count(), files);
    }
}

#[test]
fn damage_in_the_middle_is_reported_as_damage() {
    static WAS_CUT: AtomicBool = AtomicBool::new(false);
    let mut command = against_mock(|_, stream| {
        if !WAS_CUT.swap(true, Ordering::SeqCst) {
            return reply(stream, 5, b"rig");
        }
        let problem = r#"{"status":500,"code":"damaged","title":"","detail":"upload it again"}"#;
        write!(stream, "HTTP/1.1 500 Error\r\nconnection: close\r\n\r\n{problem}").unwrap();
    });
    fails(command.args(["get", &ObjectId::of(b"right").to_string()]), "upload it again (500 damaged)");
}

#[tokio::test]
async fn an_interrupted_download_leaves_only_its_hidden_part() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let folder = TempDir::new().unwrap();
        let mut command = against_mock(|_, stream| {
            reply(stream, 2000, &[0; 1000]);
            let _client_gone = stream.read(&mut [0]);
        });
        command.args(["get", &ObjectId::of(&[0; 2000]).to_string(), "-o", "out"]).current_dir(&folder);
        let mut get = command.spawn().unwrap();
        let files = || folder.path().read_dir().unwrap().map(Result::unwrap);
        eventually("half has arrived", async || files().any(|file| file.metadata().unwrap().len() == 1000))
            .await;
        assert!(!folder.path().join("out").exists());

        kill_process(Pid::from_child(&get), signal).unwrap();
        assert_eq!(get.wait().unwrap().code(), Some(status));
        assert!(files().all(|file| file.file_name().to_string_lossy().ends_with(".partial")));
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_every_command_quietly() {
    let daemon = Daemon::start();
    daemon.store("/v1/buckets/default/names/n", b"bytes").await;
    for line in ["get n", "ls", "ls --json", "stat n", "stats", "bucket ls", "gc", "put config.toml"] {
        let (reader, writer) = std::io::pipe().unwrap();
        // Another test's child may hold the reader for a moment, between its fork and its exec.
        drop(reader);
        eventually("the pipe closes", async || std::io::Write::write(&mut &writer, b"x").is_err()).await;
        let output =
            daemon.command().args(line.split(' ')).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), stderr.as_str()), (Some(141), ""), "{line}");
    }
}
