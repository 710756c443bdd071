//! Where nodes listen: what the latest view that named each one said, kept after it has left.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;

use ride_overlay::{NodeId, View};

use super::address;
use crate::local::lock;

/// Beyond this many, those who left longest ago are forgotten.
const DEPARTED_MAX: usize = 4096;

#[derive(Default)]
pub struct Directory(Mutex<HashMap<NodeId, Entry>>);

#[derive(Default)]
struct Entry {
    /// As the view gave them.
    listed: Vec<String>,
    /// The address in a ticket at which it answered, which a view may not have yet, or ever.
    met: Option<SocketAddr>,
    dials_only: bool,
    /// The version of the latest view that named it.
    version: u64,
    presence: Presence,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    #[default]
    Unseen,
    Member,
    Left,
}

impl Directory {
    /// Returns those who were members and are none now.
    pub fn follow(&self, view: &View) -> Vec<NodeId> {
        let mut entries = lock(&self.0);
        // A voter's entry may be that of its last start, so the member's counts.
        let lost_voters = view.voters().iter().filter(|voter| view.member(voter.id).is_none());
        for node in lost_voters.chain(view.members()) {
            let entry = entries.entry(node.id).or_default();
            if entry.listed != node.addresses {
                entry.met = entry.met.filter(|_| entry.listed.is_empty());
                entry.listed = node.addresses.clone();
            }
            (entry.dials_only, entry.version) = (node.dials_only, view.version());
        }
        let mut left = Vec::new();
        for (&id, entry) in entries.iter_mut() {
            if view.member(id).is_some() {
                entry.presence = Presence::Member;
            } else if entry.presence == Presence::Member {
                entry.presence = Presence::Left;
                left.push(id);
            }
        }
        if entries.len() > view.members().len() + DEPARTED_MAX {
            let oldest = entries.values().map(|entry| entry.version).filter(|&v| v < view.version()).min();
            entries.retain(|_, entry| Some(entry.version) != oldest);
        }
        left
    }

    pub fn met(&self, id: NodeId, address: SocketAddr) {
        lock(&self.0).entry(id).or_default().met = Some(address);
    }

    /// Empty for a node that is unknown or cannot be dialled.
    pub fn addresses(&self, id: NodeId) -> Vec<SocketAddr> {
        let entries = lock(&self.0);
        let Some(entry) = entries.get(&id) else { return Vec::new() };
        let listed =
            address::parse(&entry.listed).filter(|&listed| !entry.dials_only && Some(listed) != entry.met);
        entry.met.into_iter().chain(listed).collect()
    }

    pub fn dials_only(&self, id: NodeId) -> bool {
        lock(&self.0).get(&id).is_some_and(|entry| entry.dials_only)
    }

    pub fn has_left(&self, id: NodeId) -> bool {
        lock(&self.0).get(&id).is_some_and(|entry| entry.presence == Presence::Left)
    }
}
