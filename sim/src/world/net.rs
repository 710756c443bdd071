//! Connections and block transfers.
//!
//! Each end of a connection learns of its fate by itself, as with TCP. A partition holds packets back until it
//! heals or the connection times out. A packet for an end that no longer exists is lost.

use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{NodeId, View};
use ride_site::{BlockId, Event, Miss, Packet, Stored, codec};
use tracing::{debug, trace};

use super::{Act, Action, World};
use crate::SMALL_WORLD_NODES_MAX;
use crate::check::Checker;

/// A site hears that its links are congested when a packet has to wait this long to leave.
const BACKLOG_MAX: Duration = Duration::from_millis(2);

/// A dial or a fetch that gets no answer is repeated at this interval.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The most that a driver waits for a dial, for a connection that is silent, and for a block's holder.
const DIAL_MAX: Duration = Duration::from_secs(5);
const SILENCE_MAX: Duration = Duration::from_secs(30);
const FETCH_MAX: Duration = Duration::from_secs(10);

/// One end of a connection.
pub struct End {
    connection: u64,
    dialling: bool,
    /// Whether its peer is among the node's links in the figures.
    is_counted: bool,
    /// What waits for the dial, or behind a partition.
    held: Vec<Parcel>,
}

struct Parcel {
    packet: Packet,
    bytes: u64,
}

pub struct Fetch {
    block: Arc<Stored>,
    /// When the driver gives up on a holder that does not answer.
    until: Duration,
}

impl World<'_> {
    /// Whether packets pass both ways.
    pub fn is_open(&self, a: usize, b: usize) -> bool {
        !self.storm.blocks(a, b) && !self.storm.blocks(b, a)
    }

    /// Whether two nodes can talk, directly or through one member.
    pub fn has_route(&self, a: usize, b: usize) -> bool {
        let direct = |a: usize, b: usize| {
            self.is_open(a, b) && !(self.nodes[a].member.dials_only && self.nodes[b].member.dials_only)
        };
        let relays = |member: &ride_overlay::Member| {
            let relay = self.positions[&member.id];
            let node = &self.nodes[relay];
            let serves = node.is_awake() && node.member.boot == member.boot && !member.dials_only;
            serves && direct(a, relay) && direct(relay, b)
        };
        a == b || direct(a, b) || self.members.newest().members().iter().any(relays)
    }

    pub(super) fn send(&mut self, from: usize, peer: NodeId, packet: Packet) {
        let Some(to) = self.positions.get(&peer).copied().filter(|&to| to != from) else {
            return self.complain(Checker::Driver, from, &format!("sends to {peer}, which is no other node"));
        };
        trace!("sends to node-{to} {packet:?}");
        let carried = if self.nodes.len() <= SMALL_WORLD_NODES_MAX {
            codec::encode(&packet).and_then(|bytes| {
                self.digest.update(&bytes);
                Ok((bytes.len(), codec::decode(&bytes)?))
            })
        } else {
            codec::encoded_len(&packet).map(|length| (length, packet))
        };
        let parcel = match carried {
            Ok((length, packet)) => Parcel { packet, bytes: length as u64 },
            Err(error) => {
                return self.complain(Checker::Driver, from, &format!("sends a bad packet: {error}"));
            }
        };
        self.record(&[to as u64, parcel.bytes]);
        if self.nodes[from].process.links.contains_key(&to) {
            return self.transmit(from, to, parcel);
        }
        let names = |view: &Arc<View>| view.member(peer).is_some() || view.is_voter(peer);
        if self.nodes[to].member.dials_only || !self.nodes[from].process.directory.iter().rev().any(names) {
            let event = Box::new(Event::LinkDown { peer, refused: false });
            return self.plan(self.now + self.scenario.wires.near, from, Act::Post(event));
        }
        let connection = self.next_serial();
        self.nodes[from]
            .process
            .links
            .insert(to, End { connection, dialling: true, is_counted: false, held: vec![parcel] });
        let (at, until) = (self.now + self.links.round_trip(from, to), self.within(DIAL_MAX));
        self.plan(at, from, Act::Dial { peer: to, connection, until });
    }

    fn end(&mut self, node: usize, peer: usize, connection: u64) -> Option<&mut End> {
        self.nodes[node].process.links.get_mut(&peer).filter(|end| end.connection == connection)
    }

    pub(super) fn dial(&mut self, node: usize, peer: usize, connection: u64, until: Duration) {
        if self.end(node, peer, connection).is_none() {
            return;
        }
        let reached = self.is_open(node, peer) && self.nodes[peer].powered;
        if reached && !self.nodes[peer].is_up() {
            self.hang_up(node, peer, connection, true);
        } else if reached && self.nodes[peer].is_awake() {
            self.connect(node, peer);
        } else if self.now >= until {
            self.hang_up(node, peer, connection, false);
        } else {
            self.plan(self.now + RETRY_INTERVAL, node, Act::Dial { peer, connection, until });
        }
    }

    /// Makes sure of a connection. It replaces what is left of an older one at either end.
    pub(super) fn connect(&mut self, a: usize, b: usize) {
        let known = self.nodes[a].process.links.get(&b).map(|end| end.connection);
        if known.is_some_and(|connection| self.end(b, a, connection).is_some()) {
            return;
        }
        let connection = self.next_serial();
        for (node, peer) in [(a, b), (b, a)] {
            let fresh = End { connection, dialling: false, is_counted: false, held: Vec::new() };
            match self.nodes[node].process.links.insert(peer, fresh) {
                Some(old) if old.dialling => {
                    old.held.into_iter().for_each(|parcel| self.transmit(node, peer, parcel));
                }
                Some(_) => {
                    self.post(node, Event::LinkDown { peer: self.nodes[peer].member.id, refused: false })
                }
                None => {}
            }
        }
    }

    fn transmit(&mut self, from: usize, to: usize, parcel: Parcel) {
        let blocked = self.storm.blocks(from, to);
        let Some(end) = self.nodes[from].process.links.get_mut(&to) else { return };
        let connection = end.connection;
        if end.dialling || blocked {
            end.held.push(parcel);
            if !end.dialling && end.held.len() == 1 {
                let at = self.within(SILENCE_MAX);
                self.plan(at, from, Act::TimeOut { peer: to, connection });
            }
            return;
        }
        if self.scenario.monitoring.is_some() && parcel.packet.has_samples() {
            self.observatory.carry(self.now, [from, to], parcel.bytes);
        }
        if self.phase.counts_traffic() {
            let is_counted = std::mem::replace(&mut end.is_counted, true);
            let messages = parcel.packet.message_count() as u64;
            let is_echo = self.scenario.counts_per_name && parcel.packet.echo_count() > 0;
            self.nodes[from].traffic.echo_packets += u64::from(is_echo);
            self.nodes[from].traffic.packets += 1;
            self.nodes[from].traffic.sent += messages;
            self.nodes[to].traffic.received += messages;
            if !is_counted {
                self.nodes[from].traffic.peers.insert(to);
                self.nodes[to].traffic.peers.insert(from);
            }
        }
        let passage = self.links.carry_packet(self.now, from, to, parcel.bytes);
        self.schedule(passage.arrives, Action::Packet { from, to, connection, packet: parcel.packet.into() });
        let congested_until = self.nodes[from].process.congested_until;
        if passage.sent > congested_until.unwrap_or(self.now + BACKLOG_MAX) {
            if congested_until.is_none() {
                self.post(from, Event::Congested(true));
            }
            self.nodes[from].process.congested_until = Some(passage.sent);
            self.plan(passage.sent, from, Act::Drain);
        }
    }

    pub(super) fn drain(&mut self, node: usize) {
        if self.nodes[node].process.congested_until.take_if(|until| *until <= self.now).is_some() {
            self.post(node, Event::Congested(false));
        }
    }

    pub(super) fn receive(&mut self, from: usize, to: usize, connection: u64, packet: Packet) {
        if self.end(to, from, connection).is_some() {
            self.post(to, Event::Packet { from: self.nodes[from].member.id, packet });
        } else if self.end(from, to, connection).is_some() {
            let resets = self.nodes[to].powered && !self.storm.blocks(to, from);
            let at = if resets {
                self.links.carry_packet(self.now, to, from, 0).arrives
            } else {
                self.within(SILENCE_MAX)
            };
            self.plan(at, from, Act::HangUp { peer: to, connection });
        }
    }

    pub(super) fn time_out(&mut self, node: usize, peer: usize, connection: u64) {
        if self.storm.blocks(node, peer) {
            self.hang_up(node, peer, connection, false);
        }
    }

    pub(super) fn hang_up(&mut self, node: usize, peer: usize, connection: u64, refused: bool) {
        if self.end(node, peer, connection).is_some() {
            debug!("has no link with node-{peer}{}", if refused { ", which refuses" } else { "" });
            self.nodes[node].process.links.remove(&peer);
            self.post(node, Event::LinkDown { peer: self.nodes[peer].member.id, refused });
        }
    }

    /// Closes a node's ends, and gives their peers. These hear of it after what is in flight, unless it is `abrupt`.
    pub(super) fn close_links(&mut self, node: usize, abrupt: bool) -> Vec<usize> {
        let links = std::mem::take(&mut self.nodes[node].process.links);
        for (&peer, end) in &links {
            if !self.storm.blocks(node, peer) {
                let after = self.links.carry_packet(self.now, node, peer, 0).arrives;
                let at = if abrupt { self.within(after - self.now) } else { after };
                self.plan(at, peer, Act::HangUp { peer: node, connection: end.connection });
            }
        }
        links.into_keys().collect()
    }

    pub(super) fn disconnect(&mut self, node: usize) {
        for peer in self.close_links(node, true) {
            self.post(node, Event::LinkDown { peer: self.nodes[peer].member.id, refused: false });
        }
    }

    /// Sends what partitions that have healed were holding back.
    pub(super) fn release_packets(&mut self) {
        for node in 0..self.nodes.len() {
            let ends = self.nodes[node].process.links.iter_mut();
            let free = ends.filter(|(peer, end)| !end.dialling && !self.storm.blocks(node, **peer));
            let held: Vec<_> = free.map(|(&peer, end)| (peer, std::mem::take(&mut end.held))).collect();
            for (peer, parcels) in held {
                parcels.into_iter().for_each(|parcel| self.transmit(node, peer, parcel));
            }
        }
    }

    pub(super) fn fetch(&mut self, node: usize, block: Arc<Stored>) {
        let Some(&holder) = self.positions.get(&block.holder) else {
            return self.complain(Checker::Driver, node, &format!("fetches {block:?} from no node"));
        };
        debug!("fetches {:?} from node-{holder}", block.id);
        let mut at = self.now + self.links.round_trip(node, holder);
        if self.serves(holder, node) && self.nodes[holder].disk.sound(block.id).is_some() {
            at = self.links.carry_block(self.now, holder, node, block.size);
            self.stay_until(at);
            for end in [node, holder] {
                let until = &mut self.nodes[end].process.transfers_until;
                *until = at.max(*until);
            }
        }
        let (fetch, until) = (self.next_serial(), self.within(FETCH_MAX));
        self.nodes[node].process.fetches.insert(fetch, Fetch { block, until });
        self.plan(at, node, Act::Arrive { fetch });
    }

    pub(super) fn duplicate(&mut self, node: usize, block: Arc<Stored>, twin: BlockId) {
        if self.nodes[node].disk.sound(twin).is_none_or(|held| held.digest != block.digest) {
            return self.fetch(node, block);
        }
        self.put(node, block.clone());
        self.post(node, Event::Fetched { block: block.id, result: Ok(()) });
    }

    /// Whether a holder would hand a block to a node now.
    pub(super) fn serves(&self, holder: usize, node: usize) -> bool {
        let knows = |view: &Arc<View>| view.member(self.nodes[holder].member.id).is_some();
        let known = holder == node || self.nodes[node].process.directory.last().is_some_and(knows);
        known && self.nodes[holder].is_awake() && self.has_route(holder, node)
    }

    /// The holder must have had the block until the last byte, as it must for a folder.
    pub(super) fn arrive(&mut self, node: usize, fetch: u64) {
        let Some(Fetch { block, until }) = self.nodes[node].process.fetches.get(&fetch) else { return };
        let (id, holder) = (block.id, self.positions[&block.holder]);
        let known = self.nodes[node].view.as_ref().is_some_and(|view| view.member(block.holder).is_some());
        let stalled_until = self.nodes[node].disk.stalled_until.max(self.nodes[holder].disk.stalled_until);
        let result = if !self.serves(holder, node) {
            if known && self.now < *until {
                return self.plan(self.now + RETRY_INTERVAL, node, Act::Arrive { fetch });
            }
            Err(Miss::Unreachable(format!("Node {} does not answer.", self.nodes[holder].member)))
        } else if stalled_until > self.now {
            return self.plan(stalled_until, node, Act::Arrive { fetch });
        } else if self.nodes[holder].disk.sound(id).is_some_and(|held| held.digest == block.digest) {
            self.put(node, block.clone());
            self.nodes[holder].traffic.blocks_sent += 1;
            Ok(())
        } else {
            Err(Miss::Spoilt(
                id,
                format!("Node {} has no sound copy of the block.", self.nodes[holder].member),
            ))
        };
        self.end_fetch(node, fetch, result);
    }

    /// Ends the fetches whose holders are not in a node's new view.
    pub(super) fn drop_fetches(&mut self, node: usize, view: &View) {
        let fetches = self.nodes[node].process.fetches.iter();
        let lost = fetches.filter(|(_, fetch)| view.member(fetch.block.holder).is_none());
        for fetch in Vec::from_iter(lost.map(|(&fetch, _)| fetch)) {
            self.end_fetch(node, fetch, Err(Miss::Unreachable("The block's holder is lost.".to_owned())));
        }
    }

    fn end_fetch(&mut self, node: usize, fetch: u64, result: Result<(), Miss>) {
        if let Some(Fetch { block, .. }) = self.nodes[node].process.fetches.remove(&fetch) {
            debug!("has fetched {:?}: {result:?}", block.id);
            self.post(node, Event::Fetched { block: block.id, result });
        }
    }
}
