//! Lets the store's blocking code read and write the network's streams, on threads of tokio's blocking pool.

use std::io::{self, BufReader, Read, Write};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::SyncIoBridge;

pub const BUFFER_BYTES: usize = 64 << 10;

pub struct WriteError {
    pub cause: io::Error,
    /// Whether the stream failed, rather than what was being written to it.
    pub stream_broke: bool,
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Only for use inside [`blocking`].
pub fn read_blocking(stream: impl AsyncRead + Unpin) -> impl Read {
    BufReader::with_capacity(BUFFER_BYTES, SyncIoBridge::new(stream))
}

/// Only for use inside [`blocking`].
pub fn write_blocking(
    stream: impl AsyncWrite + Unpin,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), WriteError> {
    let mut writer = Watched { inner: SyncIoBridge::new(stream), broke: false };
    let written = write(&mut writer).and_then(|()| writer.flush());
    written.map_err(|cause| WriteError { cause, stream_broke: writer.broke })
}

struct Watched<W> {
    inner: W,
    broke: bool,
}

impl<W: Write> Write for Watched<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect_err(|_| self.broke = true)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush().inspect_err(|_| self.broke = true)
    }
}
