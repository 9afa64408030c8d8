//! One thread reads and hashes while the connection sends.

use std::{
    io::{self, Read},
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Method, header, request};
use http_body::Frame;
use http_body_util::BodyExt;
use quern_proto::{ObjectId, wire::Stored};
use serde::de::DeserializeOwned;
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::{
    Client, Error,
    client::{read_json, whole_body},
};

const PIECE_BYTES: u64 = 1 << 20;
const PAGE_BYTES: u64 = 4 << 10;
const QUEUED_PIECES: usize = 2;

pub(crate) async fn upload(
    client: &Client,
    path: &str,
    mut source: impl Read + Send + 'static,
    size_bytes: Option<u64>,
) -> Result<Stored, Error> {
    let (first, source) = joined(spawn_blocking(move || Ok((read_piece(&mut source)?, source)))).await?;
    let head = client.request(Method::PUT, path);
    let (stored, actual): (Stored, _) = if (first.len() as u64) < PIECE_BYTES {
        // Files under /sys claim to fill one page.
        if size_bytes.is_some_and(|size| size > PAGE_BYTES.max(first.len() as u64)) {
            return Err(Error::Source(shrank()));
        }
        let id = ObjectId::of(&first);
        let head = head.header(header::CONTENT_LENGTH, first.len());
        (read_json(client.send(head, whole_body(first)).await?).await?, id)
    } else {
        // Files under /proc claim to be empty.
        let size_bytes = size_bytes.filter(|&size| size >= PIECE_BYTES);
        let head = size_bytes.into_iter().fold(head, |head, size| head.header(header::CONTENT_LENGTH, size));
        send_fed(client, head, move |sender| feed(first, source, size_bytes, sender)).await?
    };
    check_id(stored.id, actual).map(|()| stored)
}

/// Sends what `feed` makes on a blocking thread, which ends with an empty piece. Returns the answer, and the
/// id that `feed` found.
pub(crate) async fn send_fed<T: DeserializeOwned>(
    client: &Client,
    head: request::Builder,
    feed: impl FnOnce(&mpsc::Sender<Bytes>) -> io::Result<ObjectId> + Send + 'static,
) -> Result<(T, ObjectId), Error> {
    let (sender, receiver) = mpsc::channel(QUEUED_PIECES);
    let reading = spawn_blocking(move || feed(&sender));
    match client.send(head, Pieces(receiver).boxed()).await {
        Ok(response) => Ok((read_json(response).await?, joined(reading).await?)),
        // We break the connection ourselves when the source fails, and then that is the cause.
        Err(broken @ Error::Broken(_)) => Err(joined(reading).await.err().unwrap_or(broken)),
        Err(error) => Err(error),
    }
}

pub(crate) fn check_id(stated: ObjectId, actual: ObjectId) -> Result<(), Error> {
    if stated == actual { Ok(()) } else { Err(Error::WrongId { stated, actual }) }
}

pub(crate) fn shrank() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it shrank while it was being read")
}

pub(crate) async fn joined<T>(task: tokio::task::JoinHandle<io::Result<T>>) -> Result<T, Error> {
    task.await.map_err(io::Error::from).flatten().map_err(Error::Source)
}

fn read_piece(source: &mut impl Read) -> io::Result<Bytes> {
    let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
    source.take(PIECE_BYTES).read_to_end(&mut piece)?;
    Ok(piece.into())
}

/// Sends the pieces and then an empty one. Returns the id of what was sent.
fn feed(
    first: Bytes,
    source: impl Read,
    size_bytes: Option<u64>,
    sender: &mpsc::Sender<Bytes>,
) -> io::Result<ObjectId> {
    let mut source = source.take(size_bytes.unwrap_or(u64::MAX) - first.len() as u64);
    let mut hasher = blake3::Hasher::new();
    let mut piece = first;
    while !piece.is_empty() && sender.blocking_send(piece.clone()).is_ok() {
        hasher.update(&piece);
        piece = read_piece(&mut source)?;
    }
    if piece.is_empty() {
        if size_bytes.is_some_and(|size| hasher.count() < size) {
            return Err(shrank());
        }
        // With a known size, the connection may have stopped listening already.
        let _ = sender.blocking_send(piece);
    }
    Ok(hasher.finalize().into())
}

/// A body that ends well only at an empty piece, so a failed read never passes for the end of the object.
struct Pieces(mpsc::Receiver<Bytes>);

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(cx).map(|piece| match piece {
            Some(piece) if piece.is_empty() => None,
            Some(piece) => Some(Ok(Frame::data(piece))),
            None => Some(Err(io::ErrorKind::UnexpectedEof.into())),
        })
    }
}
