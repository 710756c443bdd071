//! The listening side of the port: it hears the hello, and hands each proven connection to its lane.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ride_overlay::{NodeId, View};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::frame;
use super::hello::{Credentials, HelloError, Proven, Wire, in_time};
use super::lane::{Lane, OPENING_BYTES_MAX, Verdict};
use super::links::{LinkEvent, Post};

pub(super) const UNPROVEN_MAX: usize = 256;
/// When no place has come free for this long, all unproven connections are dropped. Otherwise idle strangers
/// could keep members out.
const CROWDED_TIME_MAX: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Door {
    pub(super) credentials: Arc<Credentials>,
    pub(super) boot: u64,
    pub(super) post: Post,
    view: watch::Receiver<Option<Arc<View>>>,
    calls: mpsc::UnboundedSender<Wire>,
    start: Mutex<Start>,
}

/// How far this node is from being a member. Of several nodes that start at once and might each found their
/// network again, the lowest id does.
#[derive(Clone, Copy)]
pub(super) enum Start {
    /// It will not found the network.
    Joining,
    Seeking {
        /// A lower id has asked to join since this was last cleared.
        outranked: bool,
    },
    /// It is founding, or has found a member.
    Entering,
}

impl Door {
    /// Links go to `post`, and connections for calls to the returned queue.
    pub fn new(
        credentials: Arc<Credentials>,
        boot: u64,
        view: watch::Receiver<Option<Arc<View>>>,
        post: Post,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Wire>) {
        let (calls, callers) = mpsc::unbounded_channel();
        let start = Mutex::new(Start::Seeking { outranked: false });
        (Arc::new(Self { credentials, boot, post, view, calls, start }), callers)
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
                    proven = door.credentials.answer(tcp) => proven,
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

    pub(super) fn with_start<T>(&self, change: impl FnOnce(&mut Start) -> T) -> T {
        change(&mut self.start.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn admit(&self, Proven { peer, mut wire }: Proven) -> Result<(), HelloError> {
        let lane = frame::receive(&mut wire, OPENING_BYTES_MAX).await?;
        let verdict = match lane {
            Lane::Join { may_found, .. } => self.judge_join(peer, may_found),
            Lane::Batches { listener_boot, .. } if listener_boot != self.boot => Verdict::Restarted,
            Lane::Batches { .. } | Lane::Calls => Verdict::Open,
        };
        frame::send(&mut wire, &verdict).await?;
        match (verdict, lane) {
            (Verdict::Starting { .. } | Verdict::Restarted, _) => {}
            (_, Lane::Calls) => drop(self.calls.send(wire)),
            (_, Lane::Join { boot, .. } | Lane::Batches { boot, .. }) => {
                (self.post)(LinkEvent::Accepted { peer, boot, wire: Box::new(wire) });
            }
        }
        Ok(())
    }

    fn judge_join(&self, peer: NodeId, may_found: bool) -> Verdict {
        if let Some(first) = self.view.borrow().as_ref().and_then(|view| view.members().first()) {
            return Verdict::Welcome { boot: self.boot, first_cluster: first.cluster.clone() };
        }
        let wait = self.with_start(|start| match start {
            Start::Joining => false,
            Start::Seeking { outranked } if may_found && peer < self.credentials.id() => {
                *outranked = true;
                false
            }
            Start::Seeking { .. } | Start::Entering => true,
        });
        Verdict::Starting { wait }
    }
}
