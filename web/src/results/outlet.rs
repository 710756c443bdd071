//! A download: a thread writes it, and the response carries it at the pace of its reader.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::HeaderName;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::api::{Answer, in_time};
use crate::problem::Problem;
use crate::shares::{Bounds, Share};

/// Each takes two threads. A browser makes at most six at once.
pub const DOWNLOADS: Bounds = Bounds { what: "downloads", each: 6, all: 32 };
const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_MAX: usize = 4;
const STALL_MAX: Duration = Duration::from_secs(60);
const TIME_MAX: Duration = Duration::from_secs(6 * 3600);
const NAME_CHARS_MAX: usize = 200;

pub struct Download {
    pub name: String,
    /// Its first bytes.
    pub first: Vec<u8>,
    pub rest: BoxStream<'static, io::Result<Vec<u8>>>,
}

/// It holds back the last bytes until all is known to be sound, since a block's digest is checked at its end.
struct Outlet {
    chunks: mpsc::Sender<Vec<u8>>,
    held: Vec<u8>,
    began: Instant,
}

/// A browser saves it under this name, and never shows it as a page of the dashboard's.
pub fn attachment(name: &str) -> [(HeaderName, String); 2] {
    let name = String::from_iter(name.chars().take(NAME_CHARS_MAX));
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !".-+".contains(c), "_");
    let exact = utf8_percent_encode(&name, NON_ALPHANUMERIC);
    [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}")),
    ]
}

/// A failure of `write` before the first bytes is the answer, and a later one breaks the connection off. `taken` runs
/// once the connection has had all. The download has no name yet.
pub async fn stream(
    share: Share,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    taken: impl Future<Output = ()> + Send + 'static,
) -> Answer<Download> {
    let (chunks, mut received) = mpsc::channel(CHUNKS_MAX);
    let writer = spawn_blocking(move || {
        let (_share, mut outlet) = (share, Outlet { chunks, held: Vec::new(), began: Instant::now() });
        write(&mut outlet).and_then(|()| outlet.send())
    });
    let Some(first) = in_time(received.recv().map(Ok)).await? else {
        return Err(Problem::internal(writer.await?.err().unwrap_or(ErrorKind::UnexpectedEof.into())));
    };
    let rest = stream::poll_fn(move |context| received.poll_recv(context));
    let end = async move {
        writer.await??;
        taken.await;
        io::Result::Ok(Vec::new())
    };
    Ok(Download { name: String::new(), first, rest: rest.map(Ok).chain(stream::once(end)).boxed() })
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let body = Body::from_stream(stream::iter([Ok(self.first)]).chain(self.rest));
        (attachment(&self.name), body).into_response()
    }
}

impl Outlet {
    fn send(&mut self) -> io::Result<()> {
        let sent = self.chunks.send_timeout(std::mem::take(&mut self.held), STALL_MAX);
        let is_sent = self.began.elapsed() < TIME_MAX && Handle::current().block_on(sent).is_ok();
        is_sent.then_some(()).ok_or_else(|| ErrorKind::BrokenPipe.into())
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.held.len() >= CHUNK_BYTES && !bytes.is_empty() {
            self.send()?;
        }
        self.held.extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
