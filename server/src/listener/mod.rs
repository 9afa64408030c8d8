//! Accepts connections, within limits, and drains them at the end. Knows nothing of routes.

mod connection;
mod metrics;
mod seats;
mod socket;
pub mod tls;
mod validity;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::Router;
use parking_lot::RwLock;
use prometheus::Registry;
use quern_proto::vital::Vital;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{connection::Terms, metrics::ConnectionMetrics, seats::Seats};
use crate::{config::Limits, requests::Recorder};

pub use self::connection::Peer;

const BACKLOG: u32 = 4096;
/// Connections past the limit that are being told so. Any more are closed without a word.
pub const MAX_REFUSALS: u64 = 64;
/// Accepting fails when file descriptors or memory run out, which takes time to mend.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What one port answers, in its own protocol.
pub struct Routes {
    pub usual: Router,
    /// For a connection past the limit.
    pub overloaded: Router,
}

/// What all ports share: the limits, the certificate and the way to stop.
pub struct Listeners {
    terms: Terms,
    metrics: ConnectionMetrics,
    room: Arc<Seats>,
    refusals: Arc<Seats>,
    tasks: TaskTracker,
}

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || -> io::Result<TcpListener> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

impl Listeners {
    pub fn new(
        limits: Limits,
        max_connections: u64,
        tls: Option<TlsAcceptor>,
        recorder: Arc<Recorder>,
        registry: &Registry,
    ) -> prometheus::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            room: Seats::new(max_connections),
            refusals: Seats::new(MAX_REFUSALS),
            terms: Terms { limits, tls: RwLock::new(tls), recorder, draining: CancellationToken::new() },
            metrics: ConnectionMetrics::new(registry)?,
            tasks: TaskTracker::new(),
        }))
    }

    /// Open connections keep the certificate that they began with.
    pub fn set_tls(&self, tls: Option<TlsAcceptor>) {
        *self.terms.tls.write() = tls;
    }

    /// Connections that are open stay so.
    pub fn set_max_connections(&self, max_connections: u64) {
        self.room.set_count(max_connections);
    }

    pub fn serve(self: &Arc<Self>, listener: TcpListener, routes: Routes, is_tls: bool) {
        let accepting = Arc::clone(self).accept(listener, routes, is_tls);
        self.tasks.spawn(self.terms.draining.clone().run_until_cancelled_owned(accepting));
    }

    /// Closes the ports and idle connections, and waits for the requests in progress.
    pub async fn drain(&self) {
        self.terms.draining.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, routes: Routes, is_tls: bool) {
        let _vital = Vital::new("the task that accepts connections");
        loop {
            let (stream, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(cause) => {
                    tracing::warn!("cannot accept a connection: {cause}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            let (seat, router) = if let Some(seat) = self.room.take() {
                (seat, routes.usual.clone())
            } else {
                self.metrics.refused.inc();
                let Some(seat) = self.refusals.take() else { continue };
                (seat, routes.overloaded.clone())
            };
            let listeners = Arc::clone(&self);
            self.tasks.spawn(async move {
                listeners.metrics.open.inc();
                connection::serve(&listeners.terms, stream, Peer(address), router, is_tls).await;
                drop(seat);
                listeners.metrics.open.dec();
            });
        }
    }
}
