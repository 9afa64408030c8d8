//! The client commands, run as a user would run them.

mod admin;
mod bench;
mod bulk;
mod du;
mod get;
mod git;
mod names;
mod put;
mod resume;
mod trees;

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Output},
    thread,
};

use serde_json::Value;

use crate::harness::{Daemon, quern};

/// The standard output of a command that must succeed in silence.
pub fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(
        status.success() && stderr.is_empty(),
        "{command:?}: {status}: {}",
        String::from_utf8_lossy(&stderr)
    );
    String::from_utf8(stdout).unwrap()
}

/// The standard output of a command that must fail and name `cause`.
pub fn fails(command: &mut Command, cause: &str) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(
        matches!(status.code(), Some(1 | 2)) && stderr.contains(cause),
        "{command:?}: {status}: {stderr}"
    );
    String::from_utf8_lossy(&stdout).into_owned()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn write_file(daemon: &Daemon, path: &str, bytes: &[u8]) {
    let path = daemon.folder().join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, bytes).unwrap();
}

/// `quern`, pointed at a server that misbehaves. `answer` is given the start of each request, such as `GET /`.
fn against_mock(answer: impl Fn(&str, &mut TcpStream) + Copy + Send + 'static) -> Command {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = quern();
    command.env("QUERN_SERVER", listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            thread::spawn(move || {
                let lines = stream.by_ref().lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
                stream.read_exact(&mut vec![0; length.map_or(0, |length| length.parse().unwrap())]).unwrap();
                if let Some(start) = head.first() {
                    answer(start, stream.get_mut());
                }
            });
        }
    });
    command
}

fn reply(stream: &mut TcpStream, stated_bytes: usize, body: &[u8]) {
    let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {stated_bytes}\r\n\r\n");
    let _client_gone = stream.write_all(&[head.as_bytes(), body].concat());
}
