//! Calls: the answering side here, for terminals and members alike, and in [`reach`] those that this node makes.
//!
//! A call is one frame on a stream of its own, and its [`Answer`] is another. An upload's block follows the call, and a
//! download's follows the answer. A caller with a lesser ticket comes through the [`lobby`], and is a [`guest`].

mod accounts;
mod blocks;
mod copies;
mod guest;
mod linked;
mod lobby;
mod near;
mod reach;
mod volunteers;

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use ride_access::{Denial, Grant};
use ride_overlay::{NodeId, View};
use ride_site::{AccountRequest, Block, BlockId, Linked, Request, Stored};
use ride_trust::Host;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

pub use self::accounts::{AccountCall, PASSWORD_BYTES_MAX};
pub use self::copies::Copies;
pub use self::linked::Seer;
pub use self::near::NEAR_BYTES_MIN;
pub use self::reach::Reach;
use crate::bridge::{blocking, read_blocking};
use crate::local::original::Lookout;
use crate::local::{LogReply, LogRequest, Logs, Store, lock};
use crate::mailbox::Mailbox;
use crate::net::{Duplex, Mux, Peers, StreamIo, Visitor, frame, transfer};
use crate::ticket::Ticket;

/// Further fetches wait their turn.
const FETCHES_MAX: usize = 8;
/// Further readers wait their turn. Each reader already has its own, so the waits form no cycle.
const SENDS_MAX: usize = 64;
/// From this size on, a connection of its own saves a block more than the hello costs.
const LARGE_BYTES_MIN: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Gets `()`.
    Ping,
    /// Gets an `Option<Ticket>`.
    Ticket,
    /// Gets the ids of the members that this node last knew of, with or without a majority.
    Members,
    /// Gets a [`ride_site::Reply`].
    Request(Request),
    /// Gets a [`Block`].
    Upload,
    /// Gets a `Found<()>`, and then the block.
    Block { stored: Arc<Stored>, reach: Reach },
    /// Says that a block came with other bytes than its digest says, so that those who may have sent it check their
    /// copies before they use them again. Gets a `Found<()>`.
    Doubt { stored: Arc<Stored>, reach: Reach },
    /// Gets a `Found<LogReply>`.
    Logs { member: NodeId, request: LogRequest, reach: Reach },
    /// Gets a [`Seer`] for each.
    Seers(Vec<Arc<Linked>>),
    /// Gets a `Found<Vec<Sight>>`: what the member sees at each path.
    Look { member: NodeId, links: Vec<Arc<Linked>>, reach: Reach },
    /// Gets a `Found<()>`, and then the block as the member reads it at its path.
    Original { member: NodeId, linked: Arc<Linked>, reach: Reach },
    /// Gets a `Found<PathBuf>`: where the block lies in the store of the first node on the way that has it.
    Locate { stored: Arc<Stored>, reach: Reach },
    /// Gets an `Option<String>`. The address is where a password comes from, and counts only on the operator's word.
    Account(AccountCall, IpAddr),
    /// Gets the text of a new invitation's ticket. It has this label.
    Invite(String),
}

impl Call {
    /// Whether a large block follows its answer.
    fn is_large(&self) -> bool {
        match self {
            Self::Block { stored, .. } => stored.size >= LARGE_BYTES_MIN,
            Self::Original { linked, .. } => linked.size >= LARGE_BYTES_MIN,
            _ => false,
        }
    }
}

/// Members hear only the first two, and read them as a `Result<T, String>`.
#[derive(Serialize, Deserialize)]
pub enum Answer<T> {
    Given(T),
    Failed(String),
    Rebuffed(Rebuff),
}

/// Why a terminal does not get what it calls for.
#[derive(Clone, Serialize, Deserialize)]
pub enum Rebuff {
    Denied(Denial),
    /// This node cannot act for the network now, and another may.
    NoNode(String),
    Failed(String),
}

impl From<Denial> for Rebuff {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

/// The answer of the member that a call names. Unlike the failure to reach it, its error is final.
pub type Found<T> = Result<T, String>;

/// What calls need of a node.
pub struct Services {
    me: NodeId,
    pub mailbox: Mailbox,
    pub store: Arc<Store>,
    logs: Arc<Logs>,
    pub view: watch::Receiver<Option<Arc<View>>>,
    /// An embedded node has none.
    pub peers: Option<Arc<Peers>>,
    /// If so, no block passes straight between its store and another on this machine.
    uses_only_sockets: bool,
    lookout: Arc<Lookout>,
    fetches: Semaphore,
    sends: Semaphore,
    hashes: Arc<Semaphore>,
    lobby: lobby::Lobby,
    shares: guest::Shares,
    lines: volunteers::Lines,
}

/// One caller's connection.
struct Session {
    services: Arc<Services>,
    /// Blocks that the site does not own yet. They go with the session.
    uploads: Mutex<HashMap<BlockId, Arc<Stored>>>,
}

impl Services {
    pub fn new(
        me: NodeId,
        mailbox: Mailbox,
        store: Arc<Store>,
        logs: Arc<Logs>,
        view: watch::Receiver<Option<Arc<View>>>,
        peers: Option<Arc<Peers>>,
    ) -> Self {
        let (fetches, sends) = (Semaphore::new(FETCHES_MAX), Semaphore::new(SENDS_MAX));
        let uses_only_sockets = peers.as_ref().is_some_and(|peers| peers.uses_only_sockets);
        Self {
            me,
            mailbox,
            store,
            logs,
            view,
            peers,
            uses_only_sockets,
            lookout: Arc::default(),
            fetches,
            sends,
            hashes: Arc::new(Semaphore::new(accounts::HASHES_MAX)),
            lobby: <_>::default(),
            shares: <_>::default(),
            lines: <_>::default(),
        }
    }

    /// Answers those who call at the port.
    pub async fn serve_all(self: Arc<Self>, mut callers: mpsc::UnboundedReceiver<Visitor>) {
        let mut sessions = JoinSet::new();
        while let Some(Visitor { peer, grant, wire, is_transfer }) = callers.recv().await {
            while sessions.try_join_next().is_some() {}
            let services = self.clone();
            if let Some(grant) = grant {
                if let Grant::Invitation(invitation) = grant {
                    sessions.spawn(services.lend_to(Host { invitation, id: peer }, wire));
                } else if let Ok(from) = wire.stream().peer_addr() {
                    sessions.spawn(services.serve_lesser(grant, from.ip(), wire));
                }
                continue;
            }
            sessions.spawn(async move {
                // A member that is frozen would keep its turns for ever. No view ever has a terminal.
                let evicted = async {
                    services.view_with(peer).await;
                    services.loss_of(peer).await
                };
                let serve = async {
                    if !is_transfer {
                        services.clone().serve(wire).await;
                    } else if let Ok((stream, _cutter)) = transfer::answer(wire) {
                        attend(Session::new(services.clone()).answer(stream)).await;
                    }
                };
                tokio::select! { () = serve => {}, _ = evicted => {} }
            });
        }
    }

    /// Answers a connection's calls until it ends.
    pub async fn serve(self: Arc<Self>, connection: impl Duplex + 'static) {
        let session = Session::new(self);
        answer_calls(connection, usize::MAX, |stream| session.clone().answer(stream)).await
    }

    async fn read_logs(
        &self,
        member: NodeId,
        request: LogRequest,
        reach: Reach,
    ) -> io::Result<Found<LogReply>> {
        if member != self.me {
            let call = |reach| Call::Logs { member, request: request.clone(), reach };
            return Ok(self.call(member, reach, call).await?.0);
        }
        let logs = self.logs.clone();
        Ok(blocking(move || logs.read(&request)).await.map_err(|error| error.to_string()))
    }

    fn ticket(&self) -> Option<Ticket> {
        Some(Ticket::of_members(self.peers.as_ref()?.secret().clone(), self.view.borrow().as_deref()))
    }

    fn members(&self) -> Vec<NodeId> {
        match &*self.view.borrow() {
            Some(view) => view.members().iter().map(|member| member.id).collect(),
            None => vec![self.me],
        }
    }
}

impl Session {
    fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self { services, uploads: Mutex::default() })
    }

    async fn answer(self: Arc<Self>, mut stream: StreamIo) -> io::Result<()> {
        match frame::receive(&mut stream, frame::BYTES_MAX).await {
            Ok(call) => self.perform(call, stream).await,
            Err(error) => reply::<()>(&mut stream, Err(error)).await,
        }
    }

    /// With the operator's rights.
    async fn perform(self: Arc<Self>, call: Call, mut stream: StreamIo) -> io::Result<()> {
        match call {
            Call::Ping => reply(&mut stream, Ok(())).await,
            Call::Ticket => reply(&mut stream, Ok(self.services.ticket())).await,
            Call::Members => reply(&mut stream, Ok(self.services.members())).await,
            Call::Request(request) => self.request(request, stream).await,
            Call::Upload => self.upload(stream).await,
            Call::Block { stored, reach } => self.services.send_block(stored, reach, stream).await,
            Call::Doubt { stored, reach } => {
                self.services.doubt(&stored, reach).await;
                reply(&mut stream, Ok(Found::Ok(()))).await
            }
            Call::Logs { member, request, reach } => {
                reply(&mut stream, self.services.read_logs(member, request, reach).await).await
            }
            Call::Seers(links) => reply(&mut stream, Ok(self.services.seers(&links).await)).await,
            Call::Look { member, links, reach } => {
                reply(&mut stream, self.services.look(member, links, reach).await).await
            }
            Call::Original { member, linked, reach } => {
                self.services.send_original(member, linked, reach, stream).await
            }
            Call::Locate { stored, reach } => {
                reply(&mut stream, self.services.locate(&stored, reach).await).await
            }
            Call::Invite(label) => give(&mut stream, self.services.invite(None, label).await).await,
            Call::Account(call, from) => {
                give(&mut stream, self.services.change_accounts(None, from, call).await).await
            }
        }
    }

    async fn request(&self, request: Request, mut stream: StreamIo) -> io::Result<()> {
        let answer = async {
            self.hand_over(&request, |_, _| true)?;
            self.services.ask(None, request).await
        };
        // The caller sends no more, unless it gives up.
        let answer =
            tokio::select! { biased; answer = answer => answer, _ = stream.read_u8() => return Ok(()) };
        give(&mut stream, answer).await
    }

    /// From here on the site frees the request's blocks. `may_bring` gets each, with the upload that has its id.
    fn hand_over(
        &self,
        request: &Request,
        may_bring: fn(&Block, Option<&Arc<Stored>>) -> bool,
    ) -> Result<(), Denial> {
        if matches!(request, Request::Accounts(AccountRequest::Vouched(_))) {
            return Err(Denial::forbidden("only a node may ask that"));
        }
        let (blocks, mut uploads) = (request.blocks(), self.uploads());
        if !blocks
            .iter()
            .all(|block| may_bring(block, block.stored().and_then(|stored| uploads.get(&stored.id))))
        {
            return Err(Denial::forbidden(
                "a token's terminal may bring only the blocks that it has just uploaded",
            ));
        }
        for stored in blocks.into_iter().filter_map(Block::stored) {
            uploads.remove(&stored.id);
        }
        Ok(())
    }

    async fn upload(self: Arc<Self>, mut stream: StreamIo) -> io::Result<()> {
        // The thread notes the block, since this task is dropped if the connection ends meanwhile.
        let ingest = move || {
            let block = self.services.store.ingest(read_blocking(&mut stream));
            self.uploads().extend(
                block.as_ref().ok().and_then(Block::stored).map(|stored| (stored.id, stored.clone())),
            );
            Ok((block, stream))
        };
        let (block, mut stream) = blocking(ingest).await?;
        reply(&mut stream, block).await
    }

    fn uploads(&self) -> MutexGuard<'_, HashMap<BlockId, Arc<Stored>>> {
        lock(&self.uploads)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.uploads().drain().for_each(|(block, _)| self.services.store.free(block));
    }
}

/// Returns when the connection ends. A call beyond so many at once is dropped.
async fn answer_calls<F>(connection: impl Duplex + 'static, calls_max: usize, answer: impl Fn(StreamIo) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut calls = JoinSet::new();
    Mux::answer(connection, |stream| {
        while calls.try_join_next().is_some() {}
        if calls.len() < calls_max {
            calls.spawn(attend(answer(stream)));
        }
    })
    .await
}

async fn attend(call: impl Future<Output = io::Result<()>>) {
    if let Err(error) = call.await {
        tracing::debug!("a call broke off: {error}");
    }
}

async fn reply<T: Serialize>(stream: &mut StreamIo, answer: io::Result<T>) -> io::Result<()> {
    send(stream, answer.map_or_else(|error| Answer::Failed(error.to_string()), Answer::Given)).await
}

async fn give<T: Serialize>(stream: &mut StreamIo, answer: Result<T, Rebuff>) -> io::Result<()> {
    send(stream, answer.map_or_else(Answer::Rebuffed, Answer::Given)).await
}

async fn send<T: Serialize>(stream: &mut StreamIo, answer: Answer<T>) -> io::Result<()> {
    let bytes =
        frame::encode(&answer).or_else(|error| frame::encode(&Answer::<()>::Failed(error.to_string())))?;
    frame::send_encoded(stream, &bytes).await
}
