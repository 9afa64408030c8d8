//! Git, web and model mirrors, in front of scripted servers. tests/interop has git, apt and huggingface_hub.

mod git;
mod hub;
mod web;

use crate::{
    edge::{
        front::{Act, Front},
        origin::start_edge,
    },
    harness::Daemon,
};

/// One whose script answers every request.
fn server() -> Front {
    let server = Front::of(([127, 0, 0, 1], 0).into());
    server.set(|_| Act::status(404));
    server
}

/// The edge's bucket `files` mirrors the server's folder `base`.
fn start(kind: &str, more: &str) -> (Front, Daemon) {
    let server = server();
    let origin = format!(
        "origin = '{kind}+http://{}/base'\norigin_secret = 'secret'\norigin_timeout = '2m'",
        server.address
    );
    let edge = start_edge(&format!("[buckets.files]\n{origin}\n{more}"));
    (server, edge)
}

fn answer(status: u16, headers: &[(&'static str, &str)], body: &str) -> Act {
    Act::Answer(status, headers.iter().map(|&(name, value)| (name, value.into())).collect(), body.into())
}
