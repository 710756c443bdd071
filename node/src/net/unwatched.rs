//! A socket that the runtime watches only while something waits for it.
//!
//! The runtime's thread is woken by every segment that comes to a socket which it watches, even while the reader is busy.
//! For a large block those are tens of thousands.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

/// Only one read or write may wait at a time.
pub struct Unwatched {
    tcp: Arc<TcpStream>,
    watch: Option<AsyncFd<Arc<TcpStream>>>,
}

impl Unwatched {
    pub fn new(tcp: tokio::net::TcpStream) -> io::Result<Self> {
        Ok(Self { tcp: Arc::new(tcp.into_std()?), watch: None })
    }

    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut step: impl FnMut(&TcpStream) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            self.watch = None;
            match step(&self.tcp) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return Poll::Ready(done),
            }
            // SAFETY: the watch's own clone keeps the socket open, and nothing replaces its descriptor.
            let watch = unsafe { AsyncFd::register_with_interest(self.tcp.clone(), interest) }?;
            // A new watch tells of what has come since the step.
            let watch = self.watch.insert(watch);
            let is_ready =
                if interest.is_readable() { watch.poll_read_ready(cx) } else { watch.poll_write_ready(cx) };
            ready!(is_ready)?.retain_ready();
        }
    }
}

impl AsyncRead for Unwatched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read =
            ready!(self.poll(cx, Interest::READABLE, |mut tcp| tcp.read(buffer.initialize_unfilled())));
        Poll::Ready(read.map(|length| buffer.advance(length)))
    }
}

impl AsyncWrite for Unwatched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(cx, Interest::WRITABLE, |mut tcp| tcp.write(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.tcp.shutdown(Shutdown::Write))
    }
}
