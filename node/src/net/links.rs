//! Links: the packets between this node and each peer, in order until the site hears that the link is down.
//!
//! The table lives with the site, and connections talk to it only through [`LinkEvent`]s. It knows nothing
//! of membership, and repeats nothing.
//!
//! A peer has at most two connections, one dialled by each end. This node sends on the first that came up
//! and reads both, which keeps each direction in order with no tie-break between simultaneous dials. The
//! link is down when the sending connection ends; the loss of the other is the peer's to notice.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ride_overlay::NodeId;
use tokio::io::ReadHalf;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::hello::Wire;
use super::lane::{Lane, Misses};
use super::outlet::Outlet;
use super::{Lookout, Peers, frame};

/// Congestion begins above the first, and ends at the second.
pub(super) const QUEUED_BYTES_HIGH: usize = 16 << 20;
const QUEUED_BYTES_LOW: usize = 4 << 20;
/// How long a closed connection may take to deliver what is queued.
const LINGER: Duration = Duration::from_secs(2);
/// The least time from a failed dial to the next, however eagerly the site repeats.
const REDIAL_PAUSE: Duration = Duration::from_millis(100);
/// Two dials that end this close together are taken to have crossed.
const CROSSING_TIME_MAX: Duration = Duration::from_secs(1);

/// Takes an event to [`Links::handle`]. It must not wait for anything, so that links are always drained.
pub type Post = Arc<dyn Fn(LinkEvent) + Send + Sync>;

pub enum LinkEvent {
    /// The peer dialled.
    Accepted {
        peer: NodeId,
        wire: Box<Wire>,
    },
    Dialled {
        peer: NodeId,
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
    Packet { from: NodeId, bytes: Vec<u8> },
    Down { peer: NodeId, refused: bool },
}

pub struct Links {
    peers: Arc<Peers>,
    /// For dials.
    runtime: Handle,
    lookout: Arc<Lookout>,
    gauge: Arc<Gauge>,
    congested: bool,
    links: HashMap<NodeId, Link>,
    /// When dials failed, for as long as that puts off the next.
    failures: HashMap<NodeId, Instant>,
    /// The peers of whose other protocol version or network the operator has been told.
    strangers: HashSet<NodeId>,
    /// Numbers connections.
    serial: u64,
}

#[derive(Default)]
struct Link {
    /// The first is the sending one.
    connections: Vec<Connection>,
    dialling: bool,
    /// What was sent while there was no connection.
    backlog: Vec<Queued>,
}

/// Dropping it closes the connection in good order.
struct Connection {
    serial: u64,
    /// When it came up, if this node dialled it.
    dialled: Option<Instant>,
    outlet: Outlet<Queued>,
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
    /// Call it on the runtime that is to dial.
    pub fn new(peers: Arc<Peers>, post: Post) -> io::Result<Self> {
        Ok(Self {
            peers,
            runtime: Handle::current(),
            lookout: Arc::new(Lookout::start()?),
            gauge: Arc::new(Gauge { bytes: AtomicUsize::new(0), post }),
            congested: false,
            links: HashMap::new(),
            failures: HashMap::new(),
            strangers: HashSet::new(),
            serial: 0,
        })
    }

    pub fn lookout(&self) -> Arc<Lookout> {
        self.lookout.clone()
    }

    /// Queues a packet, and dials if need be.
    pub fn send(&mut self, to: NodeId, bytes: Vec<u8>) {
        self.gauge.bytes.fetch_add(bytes.len(), Ordering::Relaxed);
        let queued = Queued { bytes, gauge: self.gauge.clone() };
        let link = self.links.entry(to).or_default();
        if let Some(connection) = link.connections.first() {
            // If the connection has ended, its event is on the way.
            return connection.outlet.send(queued);
        }
        link.backlog.push(queued);
        if !std::mem::replace(&mut link.dialling, true) {
            let pause = self.failures.get(&to).and_then(|failed| REDIAL_PAUSE.checked_sub(failed.elapsed()));
            let (peers, post) = (self.peers.clone(), self.gauge.post.clone());
            self.runtime.spawn(async move {
                if let Some(pause) = pause {
                    sleep(pause).await;
                }
                post(LinkEvent::Dialled {
                    peer: to,
                    wire: peers.dial(to, Lane::Packets).await.map(Box::new),
                });
            });
        }
    }

    pub fn handle(&mut self, event: LinkEvent) -> Option<LinkNews> {
        match event {
            LinkEvent::Accepted { peer, wire } => {
                // The peer dials again when it finds the connection closed.
                let wire = self.take_over(*wire).ok()?;
                // A peer dials only when it has given up all its connections, whether or not that shows here.
                let crossed =
                    |old: &Connection| old.dialled.is_some_and(|at| at.elapsed() < CROSSING_TIME_MAX);
                let connections = &mut self.links.entry(peer).or_default().connections;
                let broke = connections.first().is_some_and(|sending| !crossed(sending));
                connections.retain(crossed);
                self.adopt(peer, wire, None);
                broke.then_some(LinkNews::Down { peer, refused: false })
            }
            LinkEvent::Dialled { peer, wire } => {
                let wire = wire.and_then(|wire| self.take_over(*wire).map_err(|_| Misses::default()));
                let link = self.links.entry(peer).or_default();
                link.dialling = false;
                match wire {
                    Ok(wire) => self.adopt(peer, wire, Some(Instant::now())),
                    Err(misses) if link.connections.is_empty() => {
                        tracing::debug!(%peer, "cannot dial: {misses}");
                        if misses.refused() && self.strangers.insert(peer) {
                            tracing::warn!("node {peer} refuses this node: {misses}");
                        }
                        self.links.remove(&peer);
                        self.failures.retain(|_, failed| failed.elapsed() < REDIAL_PAUSE);
                        self.failures.insert(peer, Instant::now());
                        return Some(LinkNews::Down { peer, refused: misses.prove_absence() });
                    }
                    Err(_) => {}
                }
                None
            }
            LinkEvent::Frame { peer, connection, bytes } => {
                self.place(peer, connection).map(|_| LinkNews::Packet { from: peer, bytes })
            }
            LinkEvent::Ended { peer, connection, cause } => {
                let place = self.place(peer, connection)?;
                let link = self.links.get_mut(&peer)?;
                link.connections.remove(place);
                if link.connections.is_empty() && !link.dialling {
                    self.links.remove(&peer);
                }
                (place == 0).then(|| {
                    tracing::info!(%peer, "the link is down: {cause}");
                    LinkNews::Down { peer, refused: false }
                })
            }
            LinkEvent::Drained => None,
        }
    }

    /// Closes the connections with a peer, with no news.
    pub fn cut(&mut self, peer: NodeId) {
        if let Some(link) = self.links.get_mut(&peer) {
            link.connections.clear();
        }
    }

    pub fn congestion_change(&mut self) -> Option<bool> {
        let limit = if self.congested { QUEUED_BYTES_LOW } else { QUEUED_BYTES_HIGH };
        let congested = self.gauge.bytes.load(Ordering::Relaxed) > limit;
        (std::mem::replace(&mut self.congested, congested) != congested).then_some(congested)
    }

    /// Whether some packet waits for a dial.
    pub fn has_backlog(&self) -> bool {
        self.links.values().any(|link| !link.backlog.is_empty())
    }

    /// Delivers what is queued, within [`LINGER`].
    pub async fn close(self) {
        let connections = self.links.into_values().flat_map(|link| link.connections);
        futures::future::join_all(connections.map(|connection| connection.task)).await;
    }

    fn place(&self, peer: NodeId, serial: u64) -> Option<usize> {
        self.links.get(&peer)?.connections.iter().position(|connection| connection.serial == serial)
    }

    /// Moves a connection to the lookout's runtime.
    fn take_over(&self, wire: Wire) -> io::Result<Wire> {
        let _runtime = self.lookout.runtime().enter();
        let wire = wire.try_map(|tcp| TcpStream::from_std(tcp.into_std()?));
        wire.inspect_err(|error| tracing::warn!("cannot watch a link's connection: {error}"))
    }

    fn adopt(&mut self, peer: NodeId, wire: Wire, dialled: Option<Instant>) {
        self.serial += 1;
        let serial = self.serial;
        let (reader, writer) = tokio::io::split(wire);
        let (outlet, written) = Outlet::new(writer);
        let (open, closed) = oneshot::channel();
        let carried = carry(peer, serial, reader, written, closed, self.gauge.post.clone());
        let task = self.lookout.runtime().spawn(carried);
        let link = self.links.entry(peer).or_default();
        link.backlog.drain(..).for_each(|queued| outlet.send(queued));
        link.connections.push(Connection { serial, dialled, outlet, task, _open: open });
    }
}

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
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
    mut reader: ReadHalf<Wire>,
    written: impl Future<Output = io::Result<()>>,
    closed: oneshot::Receiver<()>,
    post: Post,
) {
    let read = async {
        loop {
            match frame::read(&mut reader, frame::BYTES_MAX).await {
                Ok(bytes) => post(LinkEvent::Frame { peer, connection, bytes }),
                Err(error) => return error,
            }
            // One read may bring thousands of frames, and other links wait for this thread.
            tokio::task::coop::consume_budget().await;
        }
    };
    let write = async {
        let cause = written.await.err();
        // Reading goes on, for the peer's last packets, and since closing a socket with unread bytes resets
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
