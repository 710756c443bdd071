//! The listening side of the port: it hears the hello, and hands each proven connection to its lane.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use ride_access::Grant;
use ride_overlay::{NodeId, View};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::hello::{HelloError, Proven, Wire, in_time};
use super::lane::{Lane, OPENING_BYTES_MAX, Verdict};
use super::links::{LinkEvent, Post};
use super::{Peers, frame};

pub(super) const UNPROVEN_MAX: usize = 256;
/// When no place has come free for this long, all unproven connections are dropped. Otherwise idle strangers
/// could keep members out.
const CROWDED_TIME_MAX: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A firewall shows sooner, at the limit for a connection. The rest is for a hello between busy machines.
const DIAL_BACK_TIME_MAX: Duration = Duration::from_secs(8);

pub struct Door {
    peers: Arc<Peers>,
    post: Post,
    view: watch::Receiver<Option<Arc<View>>>,
    calls: mpsc::UnboundedSender<Visitor>,
}

/// A proven connection for calls, or with an invitation a volunteer's line.
pub struct Visitor {
    pub peer: NodeId,
    /// If it has only a lesser ticket.
    pub grant: Option<Grant>,
    pub wire: Wire,
    /// Whether it is for one [`transfer`](super::transfer).
    pub is_transfer: bool,
}

impl Door {
    /// Links go to `post`, and connections for calls to the returned queue.
    pub fn new(
        peers: Arc<Peers>,
        view: watch::Receiver<Option<Arc<View>>>,
        post: Post,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Visitor>) {
        let (calls, callers) = mpsc::unbounded_channel();
        (Arc::new(Self { peers, post, view, calls }), callers)
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(UNPROVEN_MAX));
        let crowded = Arc::new(Notify::new());
        let mut visits = JoinSet::new();
        loop {
            let (tcp, from) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let place = loop {
                match timeout(CROWDED_TIME_MAX, places.clone().acquire_owned()).await {
                    Ok(place) => break place,
                    Err(_) => crowded.notify_waiters(),
                }
            };
            while visits.try_join_next().is_some() {}
            let (door, crowded) = (self.clone(), crowded.clone());
            visits.spawn(async move {
                let proven = tokio::select! {
                    proven = door.peers.credentials.answer(tcp) => proven,
                    () = crowded.notified() => Err(HelloError::Silent),
                };
                drop(place);
                match in_time(async { door.admit(proven?).await }).await {
                    Ok(()) => {}
                    Err(error @ (HelloError::WrongTicket | HelloError::Version { .. })) => {
                        tracing::info!("refused {from}: {error}");
                    }
                    Err(error) => tracing::debug!("dropped {from}: {error}"),
                }
            });
        }
    }

    async fn admit(&self, Proven { peer, grant, mut wire }: Proven) -> Result<(), HelloError> {
        let lane: Lane = frame::receive(&mut wire, OPENING_BYTES_MAX).await?;
        if let Some(why) = lane.bars(grant) {
            return Ok(frame::send(&mut wire, &Verdict::Barred(why.to_owned())).await?);
        }
        let verdict = match &lane {
            Lane::Join { addresses } => self.judge_join(peer, addresses).await,
            _ => Verdict::Open,
        };
        frame::send(&mut wire, &verdict).await?;
        match lane {
            Lane::Join { .. } => {}
            Lane::Packets => (self.post)(LinkEvent::Accepted { peer, wire: Box::new(wire) }),
            Lane::Calls | Lane::Loans => {
                drop(self.calls.send(Visitor { peer, grant, wire, is_transfer: false }))
            }
            Lane::Transfer => drop(self.calls.send(Visitor { peer, grant, wire, is_transfer: true })),
            Lane::Standby => self.peers.adopt_standby(peer, wire),
        }
        Ok(())
    }

    async fn judge_join(&self, peer: NodeId, addresses: &[SocketAddr]) -> Verdict {
        let first_cluster = self.view.borrow().as_ref().map(|view| view.roll().first_cluster.clone());
        let Some(first_cluster) = first_cluster else { return Verdict::Starting };
        let attempts = self.peers.credentials.greet_all(addresses, Some(peer));
        let answers = attempts.any(|(_, proven)| std::future::ready(proven.is_ok()));
        Verdict::Welcome {
            first_cluster,
            dialled_back: timeout(DIAL_BACK_TIME_MAX, answers).await == Ok(true),
        }
    }
}
