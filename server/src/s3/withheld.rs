//! Request bodies, which are withheld from s3s.
//!
//! s3s would gather each aws-chunked chunk in memory, and some clients send an object as one chunk. It
//! would also hash on the async threads, check no checksum, and wait for ever. So a handler takes an
//! upload's body from here, and s3s gets only XML documents, once they are read and verified.

use std::{future::poll_fn, sync::Arc, time::Duration};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::request::Parts;
use parking_lot::Mutex;
use quern_service::{StallTimer, Stalled};
use s3s::{S3Error, S3Result, s3_error};

use super::{
    checksums::{PAYLOAD_HASH, StatedHashes},
    error,
    fields::header,
};

/// Room for 10,000 parts with their checksums, or 1,000 keys of the greatest length, escaped.
const MAX_DOCUMENT_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Withheld(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    body: Body,
    document: Bytes,
    /// s3s would report it as an internal error.
    document_fault: Option<S3Error>,
}

impl Withheld {
    /// Also returns the stand-in for s3s, which reads the body as a document if it is ever polled.
    pub fn new(head: &Parts, body: Body, stall_timeout: Duration) -> (Self, s3s::Body) {
        let is_empty = body.is_end_stream();
        let withheld = Self(Arc::new(Mutex::new(State { body, ..State::default() })));
        if is_empty {
            return (withheld, s3s::Body::empty());
        }
        let (source, stated) = (withheld.clone(), stated_for_document(head));
        let document = stream::once(async move {
            let document = async { read_document(source.take(), stated?, stall_timeout).await }.await;
            document.inspect(|document| source.0.lock().document = document.clone()).map_err(|fault| {
                source.0.lock().document_fault = Some(fault);
                "the document was refused"
            })
        });
        (withheld, s3s::Body::http_body_unsync(Body::from_stream(document)))
    }

    pub fn check_document(&self) -> S3Result<()> {
        self.0.lock().document_fault.take().map_or(Ok(()), Err)
    }

    pub fn document_has(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.0.lock().document).contains(text)
    }

    /// Whether such an element begins with text, which s3s skips where it expects other elements.
    pub fn has_bare_text_in(&self, element: &str) -> bool {
        let document = self.0.lock().document.clone();
        String::from_utf8_lossy(&document)
            .split(&format!("<{element}>"))
            .skip(1)
            .any(|rest| !rest.trim_start().starts_with('<'))
    }

    pub fn take(&self) -> Body {
        std::mem::take(&mut self.0.lock().body)
    }
}

fn stated_for_document(head: &Parts) -> S3Result<StatedHashes> {
    if header(&head.headers, PAYLOAD_HASH).is_some_and(|it| it.starts_with("STREAMING-")) {
        return Err(s3_error!(NotImplemented, "only objects and parts may be sent in aws-chunked encoding"));
    }
    // The checksums of a request that completes an upload are those of the object.
    let is_completion = head.uri.query().is_some_and(|query| query.contains("uploadId="));
    if is_completion { StatedHashes::of_payload(&head.headers) } else { StatedHashes::new(&head.headers) }
}

async fn read_document(body: Body, stated: StatedHashes, stall_timeout: Duration) -> S3Result<Bytes> {
    let too_long =
        || s3_error!(MaxMessageLengthExceeded, "a request's XML is at most {MAX_DOCUMENT_BYTES} bytes");
    if body.size_hint().lower() > MAX_DOCUMENT_BYTES as u64 {
        return Err(too_long());
    }
    let (mut frames, mut stall, mut document) =
        (body.into_data_stream(), StallTimer::new(stall_timeout), Vec::new());
    while let Some(frame) = poll_fn(|cx| {
        let frame = frames.poll_next_unpin(cx);
        stall.watch(cx, frame)
    })
    .await
    .map_err(|Stalled| error::of_service(quern_service::Error::BodyStalled(stall_timeout)))?
    {
        document.extend_from_slice(
            &frame.map_err(|cause| error::of_service(quern_service::Error::BodyBroken(cause.to_string())))?,
        );
        if document.len() > MAX_DOCUMENT_BYTES {
            return Err(too_long());
        }
    }
    stated.verify(|algorithm| Some(algorithm.digest(&document)))?;
    // s3s would skip it, and so delete or expire under another key than the one meant.
    if String::from_utf8_lossy(&document).contains("<![CDATA[") {
        return Err(s3_error!(MalformedXML, "CDATA is not supported: escape the text with &amp; and &lt;"));
    }
    Ok(document.into())
}
