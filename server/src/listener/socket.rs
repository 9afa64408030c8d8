//! A TCP stream whose writes fail once the peer has stopped reading.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use parking_lot::Mutex;
use quern_service::{StallTimer, Stalled};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

/// Whether the peer has closed its side, even behind bytes that are still to be read.
pub fn has_stopped_sending(stream: &TcpStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}

pub struct Socket<'a, 'stream> {
    /// Shared only within its task.
    stream: &'a Mutex<&'stream mut TcpStream>,
    stall: StallTimer,
}

impl<'a, 'stream> Socket<'a, 'stream> {
    pub fn new(stream: &'a Mutex<&'stream mut TcpStream>, stall_timeout: Duration) -> Self {
        Self { stream, stall: StallTimer::new(stall_timeout) }
    }
}

impl AsyncRead for Socket<'_, '_> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self.stream.lock()).poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket<'_, '_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut **self.stream.lock()).poll_write_vectored(cx, bufs);
        self.stall.watch(cx, written).map(|result| result.map_err(|Stalled| io::ErrorKind::TimedOut)?)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self.stream.lock()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self.stream.lock()).poll_shutdown(cx)
    }
}
