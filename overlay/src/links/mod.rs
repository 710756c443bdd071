//! Links: ordered, reliable batches over connections that are neither, and a watch on who still answers.
//!
//! Batches are numbered, and kept until they are acknowledged. A peer that does not answer pings is sought through
//! third nodes, and the first path that answers carries its packets. So a broken connection costs nothing but time,
//! and a peer is silent only if those third nodes cannot reach it either.

mod trouble;
mod ways;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::trouble::Trouble;
use crate::{Batch, Bulk, Life, Member, NodeId, Time, View};

/// A peer that has not answered for this long is sought on other paths.
const SEEK_AFTER: Duration = Duration::from_millis(2500);
/// A link that has just broken is tried this often, for so long. After that the pings do it.
const SEEK_INTERVAL: Duration = Duration::from_millis(200);
const SEEK_TIME: Duration = Duration::from_secs(1);
/// In a large network, a peer that has shown so recently that the link works both ways is not pinged.
const FRESH: Duration = Duration::from_millis(500);
/// A receiver with nothing to send acknowledges this many batches at once.
const ACK_BATCHES: u64 = 8;
/// It does not wait for so many if one is this bulky, since the sender keeps it until then.
const ACK_BULK: usize = 64;
/// With more batches than this unacknowledged on one link, the sources of messages should rest.
const UNACKED_MAX: usize = 512;

/// `M` travels reliably, between members. `L` is loose: it may be lost, and may come from anyone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packet<M, L> {
    from: NodeId,
    to: NodeId,
    /// How many nodes have passed it along the cubes' edges.
    hops: u8,
    stamp: Stamp,
    channel: Option<Head>,
    batch: Option<(u64, Arc<Batch<M>>)>,
    probe: Option<Probe>,
    loose: Vec<L>,
}

/// What every packet tells of its sender.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stamp {
    pub life: Life,
    /// That of its view.
    pub version: u64,
    /// The latest sign of a majority that it has had, and whether that was a moment ago.
    pub pulse: u64,
    pub is_assured: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Head {
    to_life: Life,
    received: u64,
}

/// A pong echoes its ping. If it acknowledges less than was `sent` before the ping, batches were lost.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Probe {
    is_pong: bool,
    /// Whether the last ping before this one had its pong.
    is_answered: bool,
    sent: u64,
    repeats: u64,
}

/// What a packet brought for this node.
pub struct Arrival<M, L> {
    pub from: NodeId,
    pub stamp: Stamp,
    pub pinged: bool,
    pub batch: Option<Batch<M>>,
    pub loose: Vec<L>,
}

pub struct Links<M, L> {
    me: NodeId,
    pub stamp: Stamp,
    peers: BTreeMap<NodeId, Peer<M>>,
    /// The peers that are owed an acknowledgement or a search.
    pending: BTreeSet<NodeId>,
    loose: BTreeMap<NodeId, Vec<L>>,
    outgoing: Vec<(NodeId, Packet<M, L>)>,
    backed_up: BTreeSet<NodeId>,
    rounds: usize,
}

struct Peer<M> {
    /// As of the last change of the view.
    life: Option<Life>,
    /// As of its last packet.
    claims: Option<Life>,
    /// The third node that carries its packets.
    via: Option<NodeId>,
    /// Since when it has been pinged, if it is.
    watched: Option<Time>,
    /// Whether the caller wants it watched, even with nothing to acknowledge.
    wanted: bool,
    answered: Option<Time>,
    /// Whether it has been pinged since its last pong.
    owes_pong: bool,
    /// When its path broke, and when to look for another next.
    broken: Option<(Time, Time)>,
    refused: Option<Time>,
    channel: Option<Channel<M>>,
}

/// Lasts as long as both its ends stay members.
struct Channel<M> {
    life: Life,
    sent: u64,
    unacked: VecDeque<Arc<Batch<M>>>,
    repeats: u64,
    received: u64,
    /// How many it will have received when it must say so.
    acks_at: u64,
    told: [u64; 2],
}

impl<M, L> Packet<M, L> {
    pub fn batch(&self) -> Option<&Batch<M>> {
        self.batch.as_ref().map(|(_, batch)| &**batch)
    }

    pub fn message_count(&self) -> usize {
        let batch = self.batch.as_ref().map_or(0, |(_, batch)| batch.message_count());
        batch + self.loose.len() + usize::from(self.probe.is_some())
    }
}

impl<M> Default for Peer<M> {
    fn default() -> Self {
        Self {
            life: None,
            claims: None,
            via: None,
            watched: None,
            wanted: false,
            answered: None,
            owes_pong: false,
            broken: None,
            refused: None,
            channel: None,
        }
    }
}

impl<M> Peer<M> {
    fn silence(&self, now: Time) -> Duration {
        self.watched
            .map_or(Duration::ZERO, |since| now.saturating_sub(self.answered.unwrap_or(since).max(since)))
    }

    fn is_sought(&self, now: Time) -> bool {
        self.broken.is_some() || self.silence(now) > SEEK_AFTER
    }

    /// Whether its own link works, for all that is known.
    fn is_sound(&self, now: Time) -> bool {
        self.via.is_none() && self.refused.is_none() && !self.is_sought(now)
    }

    fn channel_with(&mut self, life: Life) -> Option<&mut Channel<M>> {
        if self.channel.as_ref().is_none_or(|channel| channel.life < life) {
            let unacked = VecDeque::new();
            self.channel = Some(Channel {
                life,
                sent: 0,
                unacked,
                repeats: 0,
                received: 0,
                acks_at: ACK_BATCHES,
                told: [0; 2],
            });
        }
        self.channel.as_mut().filter(|channel| channel.life == life)
    }
}

impl<M: Clone + Bulk, L> Links<M, L> {
    pub fn new(me: &Member) -> Self {
        Self {
            me: me.id,
            stamp: Stamp { life: me.life(), ..Stamp::default() },
            peers: BTreeMap::new(),
            pending: BTreeSet::new(),
            loose: BTreeMap::new(),
            outgoing: Vec::new(),
            backed_up: BTreeSet::new(),
            rounds: 0,
        }
    }

    /// Drops the channels with those who are members no more, or all if this node is not the member that it was.
    pub fn follow(&mut self, view: &View) {
        self.stamp.version = view.version();
        let mine = view.member(self.me).map(Member::life).filter(|life| life.0 == self.stamp.life.0);
        let stays = mine == Some(self.stamp.life);
        self.stamp.life = mine.unwrap_or(self.stamp.life);
        self.peers.retain(|&id, peer| {
            let life = view.member(id).map(Member::life);
            if peer.channel.take_if(|channel| !stays || life != Some(channel.life)).is_some() {
                self.backed_up.remove(&id);
            }
            // What was found of one stay of a node says nothing of the next.
            if mem::replace(&mut peer.life, life) != life && life.is_some() {
                (peer.refused, peer.broken, peer.claims) = (None, None, None);
            }
            peer.wanted || life.is_some()
        });
    }

    /// Sets the peers that are pinged even when they owe nothing, and pings those that are new.
    pub fn watch(&mut self, now: Time, view: &View, wanted: &BTreeSet<NodeId>) {
        self.peers.iter_mut().for_each(|(id, peer)| peer.wanted &= wanted.contains(id));
        let (me, mut fresh) = (self.me, Vec::new());
        for &id in wanted.iter().filter(|&&id| id != me) {
            let peer = self.peers.entry(id).or_default();
            if !mem::replace(&mut peer.wanted, true) || peer.watched.is_none() {
                peer.watched.get_or_insert(now);
                fresh.push(id);
            }
        }
        fresh.into_iter().for_each(|id| self.ping(now, view, id));
    }

    pub fn is_watching(&self) -> bool {
        self.peers.values().any(|peer| peer.watched.is_some())
    }

    /// Silence proves nothing if this node was itself stopped.
    pub fn forgive(&mut self, now: Time) {
        for peer in self.peers.values_mut() {
            (peer.watched, peer.refused) = (peer.watched.map(|_| now), None);
        }
    }

    /// The watched peers, each with how long it has not answered.
    pub fn silences(&self, now: Time) -> impl Iterator<Item = (NodeId, Duration)> {
        self.peers
            .iter()
            .filter(|(_, peer)| peer.watched.is_some())
            .map(move |(&id, peer)| (id, peer.silence(now)))
    }

    /// When a peer last answered a ping.
    pub fn answered(&self, id: NodeId) -> Option<Time> {
        self.peers.get(&id)?.answered
    }

    /// When a peer's machine said that it was not there, if nothing has come from it since.
    pub fn refused(&self, id: NodeId) -> Option<Time> {
        self.peers.get(&id)?.refused
    }

    /// Whether no link has broken a moment ago, and no peer is owed anything.
    pub fn is_calm(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_backed_up(&self) -> bool {
        !self.backed_up.is_empty()
    }

    /// Two numbers that the caller keeps with a member's channel, and that start from 0 with it.
    pub fn told(&mut self, to: &Member) -> Option<&mut [u64; 2]> {
        Some(&mut self.peers.entry(to.id).or_default().channel_with(to.life())?.told)
    }

    pub fn send(&mut self, now: Time, to: &Member, batch: Batch<M>) {
        let peer = self.peers.entry(to.id).or_default();
        peer.watched.get_or_insert(now);
        let Some(channel) = peer.channel_with(to.life()) else { return };
        let batch = Arc::new(batch);
        channel.sent += 1;
        channel.unacked.push_back(batch.clone());
        if channel.unacked.len() > UNACKED_MAX {
            self.backed_up.insert(to.id);
        }
        let (numbered, via) = ((channel.sent, batch), peer.via);
        self.emit(to.id, via, |packet| packet.batch = Some(numbered));
    }

    pub fn tell(&mut self, to: NodeId, message: L) {
        if to != self.me {
            self.loose.entry(to).or_default().push(message);
        }
    }

    /// Takes what [`Links::pass_on`] has given back. `link` is the other end of the connection that it came over.
    pub fn receive(&mut self, now: Time, link: NodeId, packet: Packet<M, L>) -> Arrival<M, L> {
        let Packet { from, stamp, channel: head, batch, probe, loose, .. } = packet;
        let path = (link != from).then_some(link);
        // A joiner learns of its admission from the first batch of a channel.
        if let (Some(head), Some((1, _))) = (head, &batch)
            && head.to_life.0 == self.stamp.life.0
            && head.to_life > self.stamp.life
        {
            self.stamp.life = head.to_life;
            self.peers.values_mut().for_each(|peer| peer.channel = None);
            self.backed_up.clear();
        }
        let peer = self.peers.entry(from).or_default();
        peer.claims = Some(stamp.life);
        if peer.watched.is_none() {
            peer.via = path;
        }
        // It is there after all, so the search begins anew.
        if peer.refused.take().is_some() && path.is_none() {
            peer.broken = Some((now, now));
            self.pending.insert(from);
        }
        // With no later view than this node's, a sender that has no channel yet has lost its last one.
        let known = stamp.version > self.stamp.version || peer.channel.is_some();
        let (mut fresh, mut lost) = (None, false);
        if let Some(head) = head.filter(|head| known && head.to_life == self.stamp.life)
            && let Some(channel) = peer.channel_with(stamp.life)
        {
            let unacked = channel.sent.saturating_sub(head.received) as usize;
            channel.unacked.drain(..channel.unacked.len().saturating_sub(unacked));
            if channel.unacked.len() <= UNACKED_MAX / 2 {
                self.backed_up.remove(&from);
            }
            lost = probe.is_some_and(|p| p.is_pong && p.repeats == channel.repeats && head.received < p.sent);
            fresh = batch.filter(|(number, _)| *number == channel.received + 1).map(|(_, batch)| batch);
            channel.received += u64::from(fresh.is_some());
            if fresh.as_ref().is_some_and(|batch| batch.bulk() >= ACK_BULK) {
                channel.acks_at = channel.received;
            }
            if channel.received >= channel.acks_at {
                self.pending.insert(from);
            }
        } else if let Some(probe) = probe.filter(|probe| probe.is_pong) {
            // It has no channel with this node yet, so it has received nothing.
            lost = peer.channel.as_ref().is_some_and(|c| probe.repeats == c.repeats && probe.sent > 0);
        }
        match probe {
            Some(probe @ Probe { is_pong: false, .. }) => {
                if probe.is_answered && path.is_none() && peer.watched.is_some() && peer.is_sound(now) {
                    peer.answered = Some(now);
                }
                self.emit(from, path, |packet| packet.probe = Some(Probe { is_pong: true, ..probe }))
            }
            Some(_) => {
                if peer.is_sought(now) || (path.is_none() && peer.via.is_some()) {
                    lost |= peer.broken.is_some() || peer.via != path;
                    peer.via = path;
                }
                (peer.answered, peer.broken, peer.owes_pong) = (Some(now), None, false);
                if lost {
                    self.repeat(from);
                }
            }
            None => {}
        }
        let pinged = probe.is_some_and(|probe| !probe.is_pong);
        Arrival { from, stamp, pinged, batch: fresh.map(Arc::unwrap_or_clone), loose }
    }

    /// Makes sure of a channel with a member, so that its batches are taken. Call it before [`Links::receive`].
    pub fn expect(&mut self, view: &View, packet: &Packet<M, L>) {
        if let Some(member) = view.member(packet.from)
            && view.member(self.me).is_some_and(|me| me.life() == self.stamp.life)
        {
            self.told(member);
        }
    }

    pub fn down(&mut self, now: Time, link: NodeId, refused: bool) {
        for (&id, peer) in &mut self.peers {
            if peer.watched.is_some() && peer.via.unwrap_or(id) == link {
                peer.broken.get_or_insert((now, now));
                self.pending.insert(id);
            }
            if id == link && refused && peer.via.is_none() && peer.watched.is_some() {
                peer.refused.get_or_insert(now);
            }
        }
    }

    /// Pings the watched peers. In a large network one end of a link mostly does that for both.
    pub fn beat(&mut self, now: Time, view: &View) {
        for peer in self.peers.values_mut() {
            if !peer.wanted && peer.channel.as_ref().is_none_or(|channel| channel.unacked.is_empty()) {
                (peer.watched, peer.broken, peer.refused) = (None, None, None);
            }
        }
        self.rounds += 1;
        let is_fresh = |peer: &Peer<M>| {
            view.is_large()
                && peer.answered.is_some_and(|at| now < at + FRESH)
                && peer.is_sound(now)
                && peer.channel.as_ref().is_none_or(|channel| channel.unacked.is_empty())
        };
        let due = self.peers.iter().filter(|(_, peer)| peer.watched.is_some() && !is_fresh(peer));
        Vec::from_iter(due.map(|(&id, _)| id)).into_iter().for_each(|id| self.ping(now, view, id));
    }

    /// Pings on the peer's path and directly, and if it is sought, through others.
    pub fn ping(&mut self, now: Time, view: &View, id: NodeId) {
        let Some(peer) = self.peers.get(&id) else { return };
        let (via, paths) = (peer.via, self.paths(now, view, id, peer));
        let (sent, repeats) = peer.channel.as_ref().map_or((0, 0), |channel| (channel.sent, channel.repeats));
        let is_answered = view.is_large() && !peer.owes_pong && peer.answered.is_some() && peer.is_sound(now);
        self.peers.entry(id).and_modify(|peer| peer.owes_pong = true);
        for path in paths {
            // Only a ping that follows the batches can tell that they were lost.
            let probe =
                Probe { is_pong: false, is_answered, sent: if path == via { sent } else { 0 }, repeats };
            self.emit(id, path, |packet| packet.probe = Some(probe));
        }
    }

    /// Gives out the packets, each with the link that it takes.
    pub fn flush(&mut self, now: Time, view: &View) -> impl Iterator<Item = (NodeId, Packet<M, L>)> {
        for (to, loose) in mem::take(&mut self.loose) {
            self.emit(to, self.peers.get(&to).and_then(|peer| peer.via), |packet| packet.loose = loose);
        }
        for id in mem::take(&mut self.pending) {
            let Some(peer) = self.peers.get_mut(&id) else { continue };
            let owed = peer.channel.as_ref().is_some_and(|channel| channel.received >= channel.acks_at);
            let via = peer.via;
            if let Some((_, next)) = peer.broken.as_mut().filter(|(since, next)| *next < *since + SEEK_TIME) {
                self.pending.insert(id);
                if *next <= now {
                    *next = now + SEEK_INTERVAL;
                    self.rounds += 1;
                    self.ping(now, view, id);
                }
            }
            if owed {
                self.emit(id, via, |_| {});
            }
        }
        self.outgoing.drain(..)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.pending.iter().filter_map(|id| Some(self.peers.get(id)?.broken?.1)).min()
    }

    fn repeat(&mut self, id: NodeId) {
        let Some(Peer { via, channel: Some(channel), .. }) = self.peers.get_mut(&id) else { return };
        channel.repeats += 1;
        let (via, first) = (*via, channel.sent + 1 - channel.unacked.len() as u64);
        for numbered in (first..).zip(channel.unacked.clone()) {
            self.emit(id, via, |packet| packet.batch = Some(numbered));
        }
    }

    fn emit(&mut self, to: NodeId, via: Option<NodeId>, fill: impl FnOnce(&mut Packet<M, L>)) {
        let channel = self.peers.get_mut(&to).and_then(|peer| peer.channel.as_mut()).map(|channel| {
            channel.acks_at = channel.received + ACK_BATCHES;
            Head { to_life: channel.life, received: channel.received }
        });
        let (from, stamp) = (self.me, self.stamp);
        let mut packet =
            Packet { from, to, hops: 0, stamp, channel, batch: None, probe: None, loose: Vec::new() };
        fill(&mut packet);
        self.outgoing.push((via.unwrap_or(to), packet));
    }
}

#[cfg(test)]
mod tests;
