//! Connections for calls to other members: at most one to each, kept for the next call.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ride_overlay::{Member, NodeId, View};
use tokio::sync::OnceCell;

use super::{Credentials, Mux, MuxStream, address};

/// Beyond this many, idle connections are closed.
const KEPT_MAX: usize = 64;

pub struct Peers {
    credentials: Arc<Credentials>,
    connections: Mutex<Connections>,
}

/// By id and boot number. Calls that come during a dial wait for it in the cell.
type Connections = HashMap<(NodeId, u64), Arc<OnceCell<Mux>>>;

impl Peers {
    pub fn new(credentials: Arc<Credentials>) -> Self {
        Self { credentials, connections: Mutex::default() }
    }

    pub async fn open(&self, member: &Member) -> io::Result<MuxStream> {
        let cell = {
            let mut connections = self.connections();
            let full = connections.len() >= KEPT_MAX;
            connections.retain(|_, cell| match cell.get() {
                Some(mux) => !(mux.is_closed() || full && mux.is_idle()),
                None => Arc::strong_count(cell) > 1,
            });
            connections.entry((member.id, member.boot)).or_default().clone()
        };
        let dial = async || match self.credentials.dial_calls(&address::of(member), Some(member.id)).await {
            Ok(wire) => Ok(Mux::caller(wire)),
            Err(misses) => Err(io::Error::other(format!("node {member} cannot be reached: {misses}"))),
        };
        cell.get_or_try_init(dial).await?.open().await
    }

    /// Ends the calls to those who are members no more. One that is merely frozen would never end them.
    pub fn follow(&self, view: &View) {
        self.connections().retain(|&(id, boot), cell| {
            let stays = view.member(id).is_some_and(|member| member.boot == boot);
            if !stays && let Some(mux) = cell.get() {
                mux.close();
            }
            stays
        });
    }

    fn connections(&self) -> MutexGuard<'_, Connections> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
