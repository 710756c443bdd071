//! The answering side of calls, for terminals and members alike, and the calls that this node makes itself.
//!
//! A call is one frame on a stream of its own, and its answer one frame with a `Result<_, String>`. An upload's
//! block follows the call, and a download's follows the answer. A call is relayed only to the member that it
//! names, which answers it itself.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ride_overlay::{NodeId, View};
use ride_site::{Block, BlockId, Event, Reply, Request, Stored};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::JoinSet;

use crate::bridge::{blocking, read_blocking, write_blocking};
use crate::driver::{Mail, Mailbox};
use crate::local::{LogReply, LogRequest, Logs, Store};
use crate::net::{Mux, MuxStream, Peers, StreamIo, frame};

/// Further fetches wait their turn.
pub const FETCHES_MAX: usize = 8;
/// Further readers wait their turn. Each reader already has its own, so the waits form no cycle.
pub const SENDS_MAX: usize = 64;
/// A joiner's block can be announced here before the view that has the joiner.
const VIEW_LAG_MAX: Duration = Duration::from_secs(2);
const RELAY_BUFFER_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Gets `()`.
    Ping,
    /// Gets a [`Reply`].
    Request(Request),
    /// Gets a [`Block`].
    Upload,
    /// Gets `()`, and then the block.
    Block(BlockId),
    /// Gets a [`LogReply`].
    Logs { member: NodeId, request: LogRequest },
}

/// What calls need of a node.
pub struct Services {
    pub me: NodeId,
    pub mailbox: Mailbox,
    pub store: Arc<Store>,
    pub logs: Arc<Logs>,
    pub view: watch::Receiver<Option<Arc<View>>>,
    /// An embedded node has none.
    pub peers: Option<Peers>,
    pub fetches: Semaphore,
    pub sends: Semaphore,
}

/// One caller's connection.
struct Session {
    services: Arc<Services>,
    /// Blocks that the site does not own yet. They go with the session.
    uploads: Mutex<HashSet<BlockId>>,
}

impl Services {
    /// Answers a connection's calls until it ends.
    pub async fn serve(self: Arc<Self>, connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let session = Arc::new(Session { services: self, uploads: Mutex::default() });
        let mut calls = JoinSet::new();
        Mux::answer(connection, |stream| {
            while calls.try_join_next().is_some() {}
            let session = session.clone();
            calls.spawn(async move {
                if let Err(error) = session.answer(stream).await {
                    tracing::debug!("a call broke off: {error}");
                }
            });
        })
        .await;
    }

    /// Copies a block from its holder, and tells the site.
    pub async fn fetch(self: Arc<Self>, stored: Arc<Stored>) {
        let block = stored.id;
        let result = self.copy(stored).await.map_err(|error| {
            format!("node {} cannot fetch a block from node {}: {error}", self.me, block.holder)
        });
        tracing::debug!(?block, ?result, "fetched");
        self.mailbox.send(Mail::Event(Event::Fetched { block, result })).ok();
    }

    pub async fn copy(&self, stored: Arc<Stored>) -> io::Result<()> {
        let _turn = self.fetches.acquire().await;
        if self.store.contains(stored.id) {
            return Ok(());
        }
        let ((), mut stream) = self.call(stored.id.holder, &Call::Block(stored.id)).await?;
        let store = self.store.clone();
        blocking(move || store.receive(&stored, read_blocking(&mut stream.io))).await
    }

    async fn call<T: DeserializeOwned>(&self, id: NodeId, call: &Call) -> io::Result<(T, MuxStream)> {
        let gone = || io::Error::other(format!("node {id} is not a member of the network"));
        let peers = self.peers.as_ref().ok_or_else(gone)?;
        let mut views = self.view.clone();
        let known = views.wait_for(|view| {
            let departed = |view: &View| view.departed().iter().any(|member| member.id == id);
            view.as_ref().is_some_and(|view| view.member(id).is_some() || departed(view))
        });
        tokio::time::timeout(VIEW_LAG_MAX, known).await.ok();
        let member = views.borrow().as_ref().and_then(|view| view.member(id).cloned()).ok_or_else(gone)?;
        let attempt = async || {
            let mut stream = peers.open(&member).await?;
            let answer = async {
                frame::send(&mut stream.io, call).await?;
                frame::receive::<Result<T, String>>(&mut stream.io, frame::BYTES_MAX).await
            };
            io::Result::Ok((answer.await, stream))
        };
        // A kept connection may have broken unnoticed, and these calls are safe to repeat.
        let (answer, stream) = match attempt().await? {
            (Err(_), _) => attempt().await?,
            answered => answered,
        };
        let answer =
            answer.map_err(|error| io::Error::other(format!("node {member} does not answer: {error}")))?;
        Ok((answer.map_err(io::Error::other)?, stream))
    }

    async fn send_block(&self, id: BlockId, mut stream: StreamIo) -> io::Result<()> {
        if self.store.contains(id) {
            let _turn = self.sends.acquire().await;
            reply(&mut stream, Ok(())).await?;
            let store = self.store.clone();
            let send =
                move || write_blocking(stream, |writer| store.send(id, writer)).map_err(|error| error.cause);
            return blocking(send).await;
        }
        if id.holder == self.me {
            let missing = io::Error::other(format!("node {} no longer has the block", self.me));
            return reply::<()>(&mut stream, Err(missing)).await;
        }
        match self.call::<()>(id.holder, &Call::Block(id)).await {
            Ok(((), mut source)) => {
                reply(&mut stream, Ok(())).await?;
                let mut source = BufReader::with_capacity(RELAY_BUFFER_BYTES, &mut source.io);
                tokio::io::copy_buf(&mut source, &mut stream).await.map(drop)
            }
            Err(error) => reply::<()>(&mut stream, Err(error)).await,
        }
    }

    async fn read_logs(&self, member: NodeId, request: LogRequest) -> io::Result<LogReply> {
        if member != self.me {
            return Ok(self.call(member, &Call::Logs { member, request }).await?.0);
        }
        let logs = self.logs.clone();
        blocking(move || logs.read(&request)).await
    }
}

impl Session {
    async fn answer(self: Arc<Self>, mut stream: StreamIo) -> io::Result<()> {
        match frame::receive(&mut stream, frame::BYTES_MAX).await {
            Ok(Call::Ping) => reply(&mut stream, Ok(())).await,
            Ok(Call::Request(request)) => self.request(request, stream).await,
            Ok(Call::Upload) => self.upload(stream).await,
            Ok(Call::Block(id)) => self.services.send_block(id, stream).await,
            Ok(Call::Logs { member, request }) => {
                reply(&mut stream, self.services.read_logs(member, request).await).await
            }
            Err(error) => reply::<()>(&mut stream, Err(error)).await,
        }
    }

    async fn request(&self, request: Request, mut stream: StreamIo) -> io::Result<()> {
        self.hand_over(&request);
        let (sender, receiver) = oneshot::channel::<Reply>();
        self.services.mailbox.send(Mail::Request(request, sender)).ok();
        // No answer tells the caller that the node has gone. The caller sends no more, unless it gives up.
        let answer = tokio::select! {
            answer = receiver => answer.map_err(|_| io::Error::other("the node has stopped"))?,
            _ = stream.read_u8() => return Ok(()),
        };
        reply(&mut stream, Ok(answer)).await
    }

    /// From here on the site frees the request's blocks.
    fn hand_over(&self, request: &Request) {
        let blocks: Vec<&Block> = match request {
            Request::Submit(job) => {
                job.code_files.iter().chain(job.loads.iter().map(|(_, block)| block)).collect()
            }
            Request::Loaded { block: Ok(block), .. } => vec![block],
            _ => return,
        };
        let mut uploads = self.uploads();
        for stored in blocks.into_iter().filter_map(Block::stored) {
            uploads.remove(&stored.id);
        }
    }

    async fn upload(self: Arc<Self>, mut stream: StreamIo) -> io::Result<()> {
        // The thread notes the block, since this task is dropped if the connection ends meanwhile.
        let ingest = move || {
            let block = self.services.store.ingest(read_blocking(&mut stream));
            self.uploads().extend(block.as_ref().ok().and_then(Block::stored).map(|stored| stored.id));
            Ok((block, stream))
        };
        let (block, mut stream) = blocking(ingest).await?;
        reply(&mut stream, block).await
    }

    fn uploads(&self) -> MutexGuard<'_, HashSet<BlockId>> {
        self.uploads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.uploads().drain().for_each(|block| self.services.store.free(block));
    }
}

async fn reply<T: Serialize>(stream: &mut StreamIo, answer: io::Result<T>) -> io::Result<()> {
    let bytes = frame::encode(&answer.map_err(|error| error.to_string()))
        .or_else(|error| frame::encode(&Err::<(), _>(error.to_string())))?;
    frame::send_encoded(stream, &bytes).await
}
