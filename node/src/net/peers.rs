//! This node's way to the others: its credentials, their addresses, and a connection for calls to each, which is
//! kept for the next call while it is among the few that are in use.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use ride_overlay::{NodeId, View};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::directory::Directory;
use super::hello::Wire;
use super::lane::{Lane, Misses};
use super::{CallStream, Credentials, Mux, transfer};
use crate::local::lock;
use crate::ticket::Secret;

/// Beyond this many, idle connections are closed.
const KEPT_MAX: usize = 16;
/// At this interval too, so that a node which all have once called does not keep a connection with each.
const KEPT_TIME: Duration = Duration::from_secs(30);
/// Further large blocks share the connections for calls. If they waited, relays could wait for each other.
const TRANSFERS_MAX: usize = 8;
/// How long calls go straight to the relay that a member needed, before a dial is tried again.
const RELAY_TIME: Duration = Duration::from_secs(60);
/// How long a voter waits for a node that only dials out to do so.
const STANDBY_TIME_MAX: Duration = Duration::from_secs(2);

pub struct Peers {
    pub(super) credentials: Arc<Credentials>,
    pub directory: Directory,
    /// Whether blocks go through sockets even to and from nodes on this machine.
    pub uses_only_sockets: bool,
    dialled: Arc<Dialled>,
    transfers: Arc<Semaphore>,
    /// The connections that nodes which cannot be dialled have made, for this one to call them on.
    standbys: watch::Sender<HashMap<NodeId, Mux>>,
    relays: Mutex<HashMap<NodeId, (NodeId, Instant)>>,
}

type Dialled = Mutex<HashMap<NodeId, Dial>>;

/// Calls that come during a dial share its outcome.
type Dial = Shared<Dialling>;
type Dialling = BoxFuture<'static, Result<Mux, String>>;

impl Peers {
    pub fn new(credentials: Credentials) -> Self {
        Self {
            credentials: Arc::new(credentials),
            directory: Directory::default(),
            uses_only_sockets: false,
            dialled: Arc::default(),
            transfers: Arc::new(Semaphore::new(TRANSFERS_MAX)),
            standbys: watch::Sender::default(),
            relays: Mutex::default(),
        }
    }

    pub(crate) fn secret(&self) -> &Secret {
        &self.credentials.secret
    }

    /// A stream for one call. One that `is_large` gets a connection of its own where it can.
    pub async fn open(&self, id: NodeId, as_voter: bool, is_large: bool) -> io::Result<CallStream> {
        let standby = |standbys: &HashMap<_, Mux>| standbys.get(&id).filter(|mux| !mux.is_closed()).cloned();
        let dials_only = self.directory.dials_only(id);
        if dials_only && as_voter {
            timeout(STANDBY_TIME_MAX, self.standbys.subscribe().wait_for(|all| standby(all).is_some()))
                .await
                .ok();
        }
        let standby = standby(&self.standbys.borrow());
        match standby {
            Some(mux) => mux.open().await,
            None if dials_only => {
                Err(io::Error::other("it only dials out, and has no connection with this node"))
            }
            None => {
                let shared = self.dial_calls(id).await.map_err(io::Error::other)?.open().await?;
                let turn = is_large.then(|| self.transfers.clone().try_acquire_owned().ok()).flatten();
                let Some(turn) = turn else { return Ok(shared) };
                match self.dial(id, Lane::Transfer).await {
                    Ok(wire) => transfer::call(wire, shared, turn),
                    Err(_) => Ok(shared),
                }
            }
        }
    }

    /// A connection on which `voter` calls this node.
    pub async fn dial_standby(&self, voter: NodeId) -> Result<Wire, Misses> {
        self.dial(voter, Lane::Standby).await
    }

    /// The relay through which a member was reached a short while ago.
    pub fn relay_to(&self, id: NodeId) -> Option<NodeId> {
        lock(&self.relays).get(&id).filter(|(_, since)| since.elapsed() < RELAY_TIME).map(|&(relay, _)| relay)
    }

    pub fn set_relay(&self, id: NodeId, relay: Option<NodeId>) {
        match relay {
            Some(relay) => lock(&self.relays).insert(id, (relay, Instant::now())),
            None => lock(&self.relays).remove(&id),
        };
    }

    /// Notes the addresses, and ends the calls to those who are members no more.
    pub fn follow(&self, view: &View) {
        for id in self.directory.follow(view) {
            self.set_relay(id, None);
            let dial = lock(&self.dialled).remove(&id);
            dial.and_then(|dial| dial.peek()?.clone().ok()).inspect(Mux::close);
            self.standbys.send_modify(|standbys| standbys.remove(&id).iter().for_each(Mux::close));
        }
    }

    pub(super) fn adopt_standby(&self, id: NodeId, wire: Wire) {
        self.standbys.send_modify(|standbys| {
            standbys.retain(|_, mux| !mux.is_closed());
            standbys.insert(id, Mux::caller(wire)).iter().for_each(Mux::close);
        });
    }

    pub(super) fn dial(&self, id: NodeId, lane: Lane) -> impl Future<Output = Result<Wire, Misses>> + use<> {
        let (credentials, addresses) = (self.credentials.clone(), self.directory.addresses(id));
        async move { credentials.dial_lane(&addresses, Some(id), lane).await }
    }

    fn dial_calls(&self, id: NodeId) -> Dial {
        let mut dialled = lock(&self.dialled);
        let full = dialled.len() >= KEPT_MAX;
        dialled.retain(|&other, dial| match dial.clone().now_or_never() {
            Some(Ok(mux)) => !(mux.is_closed() || full && other != id && mux.is_idle()),
            Some(Err(_)) => false,
            None => true,
        });
        let dial = || {
            // A task, so that the dial ends in its time even if its callers give up.
            let task = tokio::spawn(self.dial(id, Lane::Calls).map(|wire| wire.map(Mux::caller)));
            let outcome = task.map(|dialled| dialled.map_err(|e| e.to_string())?.map_err(|e| e.to_string()));
            let dial = outcome.boxed().shared();
            tokio::spawn(close_when_idle(Arc::downgrade(&self.dialled), id, dial.downgrade()));
            dial
        };
        dialled.entry(id).or_insert_with(dial).clone()
    }
}

/// Ends as well once the connection is no longer kept.
async fn close_when_idle(dialled: Weak<Dialled>, id: NodeId, dial: Option<WeakShared<Dialling>>) {
    loop {
        sleep(KEPT_TIME).await;
        let Some((dialled, dial)) = dialled.upgrade().zip(dial.as_ref().and_then(WeakShared::upgrade)) else {
            return;
        };
        if dial.now_or_never().is_some_and(|mux| mux.as_ref().map_or(true, Mux::is_idle)) {
            lock(&dialled).remove(&id);
            return;
        }
    }
}
