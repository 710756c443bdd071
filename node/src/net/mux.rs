//! Many calls on one connection, each on a Yamux stream of its own. One end calls, and the other answers.
//!
//! The answering end also sends a pulse, so that the caller can tell a slow answer from a frozen node. No upload
//! delays it, since it goes the other way, and the bytes of a download count in its place.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tokio_util::io::InspectReader;
use tokio_util::task::AbortOnDropHandle;
use yamux::{Connection, ConnectionError, Mode};

/// Further calls wait their turn.
const CALLS_MAX: usize = 256;
/// One stream more kills the connection. The margin is for streams that only one end has dropped so far.
const STREAMS_MAX: usize = 8 * CALLS_MAX;
const PULSE_PAUSE: Duration = Duration::from_secs(2);
/// Counted in ticks of the caller's own, so that it does not blame the other end for having been stopped itself.
const SILENT_SECONDS_MAX: u32 = 12;
/// Each frame costs an allocation and a system call.
const FRAME_BYTES_MAX: usize = 128 << 10;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// What a call and its answer travel on.
pub type StreamIo = Box<dyn Duplex>;

/// The calling end. The connection lasts as long as a clone or a stream does.
#[derive(Clone)]
pub struct Mux(Arc<Shared>);

struct Shared {
    wanted: mpsc::UnboundedSender<oneshot::Sender<yamux::Stream>>,
    turns: Arc<Semaphore>,
    task: AbortOnDropHandle<()>,
}

pub struct CallStream {
    pub io: StreamIo,
    _held: Box<dyn Send>,
}

impl CallStream {
    /// `held` lasts as long as the stream.
    pub(super) fn new(io: impl Duplex + 'static, held: impl Send + 'static) -> Self {
        Self { io: Box::new(io), _held: Box::new(held) }
    }
}

impl Mux {
    pub fn caller(connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let (wanted, queue) = mpsc::unbounded_channel();
        let silence = Arc::new(AtomicU32::new(0));
        let heard = silence.clone();
        let connection = InspectReader::new(connection, move |_: &[u8]| heard.store(0, Ordering::Relaxed));
        let task = tokio::spawn(async move {
            let silent = async {
                while silence.fetch_add(1, Ordering::Relaxed) < SILENT_SECONDS_MAX {
                    sleep(Duration::from_secs(1)).await;
                }
            };
            tokio::select! {
                end = open_streams(connection, queue) => tracing::debug!(?end, "calls ended"),
                () = silent => tracing::debug!("calls ended in silence"),
            }
        });
        let turns = Arc::new(Semaphore::new(CALLS_MAX));
        Self(Arc::new(Shared { wanted, turns, task: AbortOnDropHandle::new(task) }))
    }

    /// The answering end. Returns when the connection ends.
    pub async fn answer(
        connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        mut on_stream: impl FnMut(StreamIo),
    ) {
        let mut muxer = Connection::new(connection.compat(), config(), Mode::Server);
        let Ok(pulse) = poll_fn(|cx| muxer.poll_new_outbound(cx)).await else { return };
        let _pulse = AbortOnDropHandle::new(tokio::spawn(beat(pulse.compat())));
        while let Some(Ok(stream)) = poll_fn(|cx| muxer.poll_next_inbound(cx)).await {
            on_stream(Box::new(stream.compat()));
        }
    }

    pub async fn open(&self) -> io::Result<CallStream> {
        let closed = || io::Error::new(io::ErrorKind::ConnectionAborted, "the connection has closed");
        let turn = self.0.turns.clone().acquire_owned().await.map_err(|_| closed())?;
        let (sender, stream) = oneshot::channel();
        self.0.wanted.send(sender).map_err(|_| closed())?;
        Ok(CallStream::new(stream.await.map_err(|_| closed())?.compat(), (turn, self.clone())))
    }

    /// Ends the connection, and with it every call.
    pub fn close(&self) {
        self.0.task.abort();
    }

    pub fn is_closed(&self) -> bool {
        self.0.wanted.is_closed()
    }

    pub fn is_idle(&self) -> bool {
        self.0.turns.available_permits() == CALLS_MAX
    }
}

fn config() -> yamux::Config {
    let mut config = yamux::Config::default();
    config.set_max_num_streams(STREAMS_MAX).set_split_send_size(FRAME_BYTES_MAX);
    config
}

async fn beat(mut pulse: impl Duplex) -> io::Result<()> {
    loop {
        sleep(PULSE_PAUSE).await;
        pulse.write_u8(0).await?;
        pulse.flush().await?;
    }
}

async fn open_streams(
    connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    mut queue: mpsc::UnboundedReceiver<oneshot::Sender<yamux::Stream>>,
) -> Result<(), ConnectionError> {
    use std::task::Poll::{Pending, Ready};

    let mut muxer = Connection::new(connection.compat(), config(), Mode::Client);
    let mut next = None;
    poll_fn(|cx| {
        loop {
            if next.is_none() {
                let Ready(Some(wanted)) = queue.poll_recv(cx) else { break };
                next = Some(wanted);
            }
            let Ready(stream) = muxer.poll_new_outbound(cx)? else { break };
            next.take().map(|wanted| wanted.send(stream));
        }
        // Yamux moves bytes only while it is asked for inbound streams.
        while let Ready(pulse) = muxer.poll_next_inbound(cx) {
            let pulse = pulse.ok_or(ConnectionError::Closed)??;
            tokio::spawn(async { tokio::io::copy(&mut pulse.compat(), &mut tokio::io::sink()).await });
        }
        Pending
    })
    .await
}
