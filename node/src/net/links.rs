//! Links: the ordered batches between this node and each peer.
//!
//! The table lives on the site's thread, and connections talk to it only through [`LinkEvent`]s. So whether
//! a connection is stale is decided in the same order in which the site sees views and batches.
//!
//! A peer has at most two connections, one dialled by each end. This node sends on the first that came up
//! and reads both, which keeps each direction in order with no tie-break between simultaneous dials. The
//! link is down when the sending connection ends; the loss of the other is the peer's to notice.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ride_overlay::{NodeId, View};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::frame;
use super::hello::{Credentials, Wire};
use super::lane::Misses;

/// Congestion begins above the first, and ends at the second.
pub(super) const QUEUED_BYTES_HIGH: usize = 16 << 20;
const QUEUED_BYTES_LOW: usize = 4 << 20;
/// How long a closed connection may take to deliver what is queued.
const LINGER: Duration = Duration::from_secs(2);

/// Takes an event to [`Links::handle`]. It must not block, so that links are always drained.
pub type Post = Arc<dyn Fn(LinkEvent) + Send + Sync>;

pub enum LinkEvent {
    /// The peer dialled.
    Accepted {
        peer: NodeId,
        boot: u64,
        wire: Box<Wire>,
    },
    /// This node dialled, in order to join.
    Joined {
        peer: NodeId,
        boot: u64,
        wire: Box<Wire>,
    },
    Dialled {
        peer: NodeId,
        dial: u64,
        wire: Result<Box<Wire>, Misses>,
    },
    Frame {
        peer: NodeId,
        connection: u64,
        bytes: Vec<u8>,
    },
    Ended {
        peer: NodeId,
        connection: u64,
        cause: io::Error,
    },
    /// Only a reason to look at [`Links::congestion_change`].
    Drained,
}

/// What the site must hear.
#[derive(Debug, PartialEq)]
pub enum LinkNews {
    Batch { from: NodeId, bytes: Vec<u8> },
    Down(NodeId),
}

pub struct Links {
    credentials: Arc<Credentials>,
    boot: u64,
    runtime: Handle,
    gauge: Arc<Gauge>,
    congested: bool,
    view: Option<Arc<View>>,
    peers: HashMap<NodeId, Peer>,
    /// Numbers dials and connections.
    serial: u64,
}

#[derive(Default)]
struct Peer {
    boot: u64,
    /// It was a member, and is none now.
    departed: bool,
    /// The first is the sending one.
    connections: Vec<Connection>,
    dial: Option<u64>,
    /// What was sent before there was a connection.
    backlog: Vec<Queued>,
}

/// Dropping it closes the connection in good order.
struct Connection {
    serial: u64,
    accepted: bool,
    queue: mpsc::UnboundedSender<Queued>,
    task: JoinHandle<()>,
    _open: oneshot::Sender<()>,
}

/// Counts the bytes that no socket has taken yet.
struct Gauge {
    bytes: AtomicUsize,
    post: Post,
}

struct Queued {
    bytes: Vec<u8>,
    gauge: Arc<Gauge>,
}

impl Links {
    /// Call it on the runtime that is to carry the connections.
    pub fn new(credentials: Arc<Credentials>, boot: u64, post: Post) -> Self {
        Self {
            credentials,
            boot,
            runtime: Handle::current(),
            gauge: Arc::new(Gauge { bytes: AtomicUsize::new(0), post }),
            congested: false,
            view: None,
            peers: HashMap::new(),
            serial: 0,
        }
    }

    /// Queues a batch, and dials if need be.
    pub fn send(&mut self, to: NodeId, bytes: Vec<u8>) -> Option<LinkNews> {
        if !self.peers.contains_key(&to) {
            let Some(member) = self.view.as_ref().and_then(|view| view.member(to)).cloned() else {
                return Some(LinkNews::Down(to));
            };
            self.serial += 1;
            let (dial, boot) = (self.serial, self.boot);
            self.peers.insert(to, Peer { boot: member.boot, dial: Some(dial), ..Peer::default() });
            let (credentials, post) = (self.credentials.clone(), self.gauge.post.clone());
            self.runtime.spawn(async move {
                let wire = credentials.dial_batches(boot, &member).await.map(Box::new);
                post(LinkEvent::Dialled { peer: to, dial, wire });
            });
        }
        self.gauge.bytes.fetch_add(bytes.len(), Ordering::Relaxed);
        let queued = Queued { bytes, gauge: self.gauge.clone() };
        let peer = self.peers.get_mut(&to)?;
        match peer.connections.first() {
            // If the connection has ended, its event is on the way.
            Some(connection) => drop(connection.queue.send(queued)),
            None => peer.backlog.push(queued),
        }
        None
    }

    pub fn handle(&mut self, event: LinkEvent) -> Option<LinkNews> {
        match event {
            LinkEvent::Accepted { peer, boot, wire } => self.adopt(peer, boot, *wire, true),
            LinkEvent::Joined { peer, boot, wire } => self.adopt(peer, boot, *wire, false),
            LinkEvent::Dialled { peer: id, dial, wire } => {
                let peer = self.peers.get_mut(&id).filter(|peer| peer.dial == Some(dial))?;
                peer.dial = None;
                let boot = peer.boot;
                match wire {
                    Ok(wire) => self.adopt(id, boot, *wire, false),
                    Err(misses) if peer.connections.is_empty() => return self.fail(id, &misses),
                    Err(_) => {}
                }
            }
            LinkEvent::Frame { peer, connection, bytes } => {
                self.place(peer, connection)?;
                return Some(LinkNews::Batch { from: peer, bytes });
            }
            LinkEvent::Ended { peer, connection, cause } => match self.place(peer, connection)? {
                0 => return self.fail(peer, &cause),
                place => drop(self.peers.get_mut(&peer)?.connections.remove(place)),
            },
            LinkEvent::Drained => {}
        }
        None
    }

    /// Takes the link down.
    pub fn fail(&mut self, peer: NodeId, cause: &dyn std::fmt::Display) -> Option<LinkNews> {
        tracing::info!(%peer, "the link is down: {cause}");
        self.peers.remove(&peer);
        Some(LinkNews::Down(peer))
    }

    /// Links with an earlier start of a member go at once, and with no news. Those with the departed stay, so
    /// that a node that was only frozen can learn of its eviction.
    pub fn set_view(&mut self, view: Arc<View>) {
        let old = self.view.replace(view.clone());
        self.peers.retain(|&id, peer| {
            let was = old.as_ref().and_then(|old| old.member(id)).is_some_and(|old| old.boot == peer.boot);
            peer.departed = (peer.departed || was) && view.member(id).is_none();
            view.member(id).is_none_or(|member| member.boot <= peer.boot)
        });
    }

    pub fn congestion_change(&mut self) -> Option<bool> {
        let limit = if self.congested { QUEUED_BYTES_LOW } else { QUEUED_BYTES_HIGH };
        let congested = self.gauge.bytes.load(Ordering::Relaxed) > limit;
        if congested {
            // What is queued for a frozen node would congest this one for good.
            self.peers.retain(|_, peer| !peer.departed);
        }
        (std::mem::replace(&mut self.congested, congested) != congested).then_some(congested)
    }

    /// Whether some batch waits for a dial.
    pub fn has_backlog(&self) -> bool {
        self.peers.values().any(|peer| !peer.backlog.is_empty())
    }

    /// Delivers what is queued, within [`LINGER`].
    pub async fn close(mut self) {
        // A peer that saw the other connection end first would take the link for down, and stop reading.
        let linked = self.peers.values_mut().filter(|peer| !peer.connections.is_empty());
        futures::future::join_all(linked.map(|peer| peer.connections.remove(0).task)).await;
    }

    fn place(&self, peer: NodeId, serial: u64) -> Option<usize> {
        self.peers.get(&peer)?.connections.iter().position(|connection| connection.serial == serial)
    }

    fn adopt(&mut self, id: NodeId, boot: u64, wire: Wire, accepted: bool) {
        let viewed = self.view.as_ref().and_then(|view| view.member(id)).map(|member| member.boot);
        let linked = self.peers.get(&id).map(|peer| peer.boot);
        if Some(boot) < viewed.max(linked) {
            return;
        }
        let peer = self.peers.entry(id).or_default();
        if linked != Some(boot) {
            *peer = Peer { boot, ..Peer::default() };
        }
        self.serial += 1;
        let serial = self.serial;
        let (queue, queued) = mpsc::unbounded_channel();
        let (open, closed) = oneshot::channel();
        let task = self.runtime.spawn(carry(id, serial, wire, queued, closed, self.gauge.post.clone()));
        for queued in peer.backlog.drain(..) {
            queue.send(queued).ok();
        }
        let connection = Connection { serial, accepted, queue, task, _open: open };
        // A peer dials again only when it has given up all its connections, whether or not that shows here.
        if accepted && peer.connections.iter().any(|old| old.accepted) {
            peer.connections.clear();
        }
        peer.connections.push(connection);
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        let before = self.gauge.bytes.fetch_sub(self.bytes.len(), Ordering::Relaxed);
        if before > QUEUED_BYTES_LOW && before - self.bytes.len() <= QUEUED_BYTES_LOW {
            (self.gauge.post)(LinkEvent::Drained);
        }
    }
}

async fn carry(
    peer: NodeId,
    connection: u64,
    wire: Wire,
    mut queue: mpsc::UnboundedReceiver<Queued>,
    closed: oneshot::Receiver<()>,
    post: Post,
) {
    let (mut reader, mut writer) = tokio::io::split(wire);
    let read = async {
        loop {
            match frame::read(&mut reader, frame::BYTES_MAX).await {
                Ok(bytes) => post(LinkEvent::Frame { peer, connection, bytes }),
                Err(error) => return error,
            }
        }
    };
    let write = async {
        let written = async {
            while let Some(queued) = queue.recv().await {
                frame::write(&mut writer, &queued.bytes).await?;
                if queue.is_empty() {
                    writer.flush().await?;
                }
            }
            writer.shutdown().await
        };
        let cause = written.await.err();
        // Reading goes on, for the peer's last batches, and since closing a socket with unread bytes resets
        // the connection, which can destroy those still on their way out.
        sleep(LINGER).await;
        cause.unwrap_or(io::ErrorKind::TimedOut.into())
    };
    let give_up = async {
        closed.await.ok();
        sleep(LINGER).await;
        io::ErrorKind::TimedOut.into()
    };
    let cause = tokio::select! { cause = read => cause, cause = write => cause, cause = give_up => cause };
    post(LinkEvent::Ended { peer, connection, cause });
}
