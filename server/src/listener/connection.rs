//! One connection, from its handshake to its close.

use std::{
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use axum::Router;
use futures_util::TryFutureExt;
use http::{
    HeaderValue,
    header::{CONNECTION, EXPECT},
};
use hyper::{
    Request,
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::{Mutex, RwLock};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::Instrument;

use super::socket::{Socket, has_stopped_sending};
use crate::{
    config::Limits,
    requests::{Record, Recorder},
};

/// The request line and all headers.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// The largest read from a socket. The buffer grows to this while reads fill it, and a stalled upload keeps it.
const MAX_READ_BYTES: usize = 192 << 10;
/// rustls asks for 4 KiB at a time, which would cost more in system calls than its cipher does.
const TLS_READ_BYTES: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(5);
const HALF_CLOSE_PATIENCE: Duration = Duration::from_secs(4);
const DESERTION_CHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Progress {
    has_asked: AtomicBool,
    /// The head of an answer is yet to be made.
    owes_answer: AtomicBool,
}

/// The client's address, which every request carries as an extension.
#[derive(Clone, Copy)]
pub struct Peer(pub SocketAddr);

/// What every connection is served under.
pub struct Terms {
    pub limits: Limits,
    pub tls: RwLock<Option<TlsAcceptor>>,
    pub recorder: Arc<Recorder>,
    pub draining: CancellationToken,
}

pub async fn serve(terms: &Terms, mut stream: TcpStream, peer: Peer, router: Router, is_tls: bool) {
    let (shared, progress) = (Mutex::new(&mut stream), Progress::default());
    let ended = tokio::select! {
        biased;
        ended = secure_and_answer(terms, &shared, peer, router, is_tls, &progress) => ended,
        () = until_deserted(&shared, &progress) => Err(anyhow!("the client has left")),
    };
    match ended {
        // Closing on unread bytes resets the connection, and a client that is still sending a
        // refused upload would lose the answer that says why.
        Ok(()) => {
            let mut sink = tokio::io::sink();
            let discarding = timeout(LINGER, tokio::io::copy(&mut stream, &mut sink));
            terms.draining.run_until_cancelled(discarding).await;
        }
        Err(cause) => tracing::debug!(peer = %peer.0, "connection ended: {cause:#}"),
    }
}

/// A client that has closed its side may still want its answer, and only a write can tell. So the work goes on for a while.
async fn until_deserted(stream: &Mutex<&mut TcpStream>, progress: &Progress) {
    let mut deserted_for = Duration::ZERO;
    while deserted_for < HALF_CLOSE_PATIENCE {
        sleep(DESERTION_CHECK).await;
        let is_deserted = progress.owes_answer.load(Relaxed) && has_stopped_sending(&stream.lock());
        deserted_for = if is_deserted { deserted_for + DESERTION_CHECK } else { Duration::ZERO };
    }
}

async fn secure_and_answer(
    terms: &Terms,
    stream: &Mutex<&mut TcpStream>,
    peer: Peer,
    router: Router,
    is_tls: bool,
    progress: &Progress,
) -> anyhow::Result<()> {
    let first_head_by = Instant::now() + terms.limits.header_timeout.0;
    stream.lock().set_nodelay(true)?;
    let socket = Socket::new(stream, terms.limits.stall_timeout.0);
    let Some(tls) = terms.tls.read().clone().filter(|_| is_tls) else {
        return answer(terms, socket, peer, router, first_head_by, progress).await;
    };
    // Boxed, so that plain connections do not carry room for TLS.
    Box::pin(async {
        let socket = BufReader::with_capacity(TLS_READ_BYTES, socket);
        let handshake = terms.draining.run_until_cancelled(timeout_at(first_head_by, tls.accept(socket)));
        let secured = handshake.await.context("stopping")?.context("no TLS handshake in time")??;
        answer(terms, secured, peer, router, first_head_by, progress).await
    })
    .await
}

async fn answer(
    terms: &Terms,
    io: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    router: Router,
    first_head_by: Instant,
    Progress { has_asked, owes_answer }: &Progress,
) -> anyhow::Result<()> {
    let service = service_fn(|mut request: Request<Incoming>| {
        has_asked.store(true, Relaxed);
        owes_answer.store(true, Relaxed);
        request.extensions_mut().insert(peer);
        let has_body = !request.body().is_end_stream();
        // hyper sends no `100 Continue` for an empty body, and botocore then misreads the next answer on this connection.
        let misses_continue = !has_body && request.headers().contains_key(EXPECT);
        let (record, request) = Record::begin(Arc::clone(&terms.recorder), peer.0, request);
        let span = record.span.clone();
        let answering = router.clone().oneshot(request).map_ok(move |mut response| {
            owes_answer.store(false, Relaxed);
            // hyper hangs up on an unread body without a word, and the client's next request would be lost.
            if misses_continue || (has_body && !response.status().is_success()) {
                response.headers_mut().insert(CONNECTION, const { HeaderValue::from_static("close") });
            }
            record.answer(response)
        });
        answering.instrument(span)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .half_close(true)
            // hyper counts this from the end of the last answer.
            .header_read_timeout(terms.limits.idle_timeout.0)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(MAX_READ_BYTES)
            .serve_connection(TokioIo::new(io), service)
    );
    // Polling a token locks it, so each connection has its own.
    let draining = terms.draining.child_token();
    let silence = async {
        sleep_until(first_head_by).await;
        if has_asked.load(Relaxed) {
            std::future::pending().await
        }
    };
    tokio::select! {
        biased;
        result = connection.as_mut() => return Ok(result?),
        () = silence => bail!("no request in time"),
        () = draining.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}
