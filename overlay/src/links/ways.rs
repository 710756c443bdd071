//! Ways round: which paths a ping takes, and how a packet reaches a node that is no neighbour.
//!
//! In a small network a third node simply dials the addressee. In a large one that would give the voters, and any node
//! in trouble, a link with hundreds. There a packet follows the cubes' edges past the neighbours that do not answer, and
//! only a node that has no such way left dials.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Links, Packet, Peer};
use crate::{Bulk, NodeId, Time, View};

/// Nodes whose views differ could pass a packet round for ever.
const HOPS_MAX: u8 = 40;
/// A node that watches more peers than this, as the leader does when a cluster is lost, dials those that are no
/// neighbours only once they have been silent for so long.
const WATCHED_MAX: usize = 28;
const DIAL_AFTER: Duration = Duration::from_secs(5);

impl<M: Clone + Bulk, L> Links<M, L> {
    /// Whether packets for a node should follow the cubes' edges, and a neighbour on the way answers.
    pub fn has_way(&self, now: Time, view: &View, to: NodeId) -> bool {
        self.way(now, view, to, &[]).is_some()
    }

    /// Like [`Links::tell`], but for a node that this one should not need a link with.
    pub fn tell_afar(&mut self, now: Time, view: &View, to: NodeId, message: L) {
        let is_watched = self.peers.get(&to).is_some_and(|peer| peer.watched.is_some());
        match self.way(now, view, to, &[]).filter(|&way| way != to && !is_watched) {
            Some(way) => self.emit(to, Some(way), |packet| packet.loose.push(message)),
            None => self.tell(to, message),
        }
    }

    /// Passes on a packet that came over `link`, or gives it back if it is for this node.
    pub fn pass_on(
        &mut self,
        now: Time,
        view: &View,
        link: NodeId,
        mut packet: Packet<M, L>,
    ) -> Option<Packet<M, L>> {
        let (from, to) = (packet.from, packet.to);
        if to == self.me {
            return Some(packet);
        }
        if (from == link || packet.hops > 0) && to != link && packet.hops < HOPS_MAX {
            let way = self.way(now, view, to, &[from, link]).filter(|_| !only_dials(view, from));
            packet.hops += u8::from(way.is_some());
            self.outgoing.push((way.unwrap_or(to), packet));
        }
        None
    }

    /// The third nodes that a ping is to go through. `None` stands for the direct link.
    pub(super) fn paths(
        &self,
        now: Time,
        view: &View,
        id: NodeId,
        peer: &Peer<M>,
    ) -> BTreeSet<Option<NodeId>> {
        let mut paths = BTreeSet::from([None, peer.via]);
        let is_crowded = self.peers.len() > WATCHED_MAX && self.silences(now).nth(WATCHED_MAX).is_some();
        if is_crowded
            && peer.silence(now) < DIAL_AFTER
            && !view.holds_log(id)
            && peer.channel.as_ref().is_none_or(|channel| channel.unacked.is_empty())
            && let Some(way) = self.way(now, view, id, &[]).filter(|&way| way != id)
            && !view.neighbours(self.me).contains(&id)
        {
            paths = BTreeSet::from([Some(way)]);
        }
        if peer.is_sought(now) {
            for mut group in self.thirds(now, view, id) {
                // One that only dials cannot relay blocks, and would hide a cut that these cannot pass.
                group.retain(|&third| third != id && third != self.me && !only_dials(view, third));
                paths.extend(group.get(self.rounds % group.len().max(1)).map(|&third| Some(third)));
            }
        }
        paths
    }

    /// Groups of nodes that may reach a peer. One of each is tried at a time.
    fn thirds(&self, now: Time, view: &View, id: NodeId) -> Vec<Vec<NodeId>> {
        let is_heard =
            |peer: &Peer<M>| peer.watched.is_some() && peer.answered.is_some() && peer.is_sound(now);
        let heard = Vec::from_iter(self.peers.iter().filter(|(_, peer)| is_heard(peer)).map(|(&id, _)| id));
        // All the others may be out of reach for a node that can only dial.
        let only_dials = only_dials(view, id) || only_dials(view, self.me);
        if view.is_large() && !only_dials && !heard.is_empty() {
            let (some, others) = heard.split_at(heard.len() / 2);
            return vec![some.to_vec(), others.to_vec()];
        }
        let voters = view.voters().iter().map(|voter| voter.id).collect();
        let listeners = view.members().iter().filter(|m| only_dials && !m.dials_only).map(|m| m.id).collect();
        vec![vec![view.leader()], voters, view.neighbours(id), view.neighbours(self.me), listeners, heard]
    }

    /// In a large network: the addressee if it is a neighbour, or else one that is nearer to it. It must answer.
    fn way(&self, now: Time, view: &View, to: NodeId, shunned: &[NodeId]) -> Option<NodeId> {
        if !view.is_large() || only_dials(view, to) || view.member(self.me)?.life() != self.stamp.life {
            return None;
        }
        let serves = |id: &NodeId| {
            let is_member = |life| view.member(*id).is_some_and(|member| member.life() == life);
            let is_fit = |peer: &Peer<M>| peer.is_sound(now) && peer.claims.is_none_or(is_member);
            !shunned.contains(id) && self.peers.get(id).is_some_and(is_fit)
        };
        let mut ways = view.nearer(self.me, to);
        ways.retain(serves);
        ways.get(self.rounds % ways.len().max(1)).copied()
    }
}

fn only_dials(view: &View, id: NodeId) -> bool {
    view.member(id).is_some_and(|member| member.dials_only)
}
