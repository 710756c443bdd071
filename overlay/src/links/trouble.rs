//! What is wrong with a link, for people.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Links;
use crate::{NodeId, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trouble {
    /// This third node carries its packets.
    Relayed(NodeId),
    /// No path has answered for so long.
    Silent(Duration),
    /// The same, and its connection has broken or is refused.
    Broken(Duration),
}

impl<M, L> Links<M, L> {
    /// Nothing is known against the link with a peer that is not watched.
    pub fn trouble(&self, now: Time, id: NodeId) -> Option<Trouble> {
        let peer = self.peers.get(&id).filter(|peer| peer.watched.is_some())?;
        match peer.via {
            Some(via) if !peer.is_sought(now) => Some(Trouble::Relayed(via)),
            _ if peer.broken.is_some() || peer.refused.is_some() => Some(Trouble::Broken(peer.silence(now))),
            _ => peer.is_sought(now).then(|| Trouble::Silent(peer.silence(now))),
        }
    }
}
