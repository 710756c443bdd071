//! Nodes: a machine with a disk, and on it a process that starts, takes turns, pauses and ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ride_overlay::{Member, NodeId, View};
use ride_site::{AttemptId, Config, Event, JobId, Site};
use tracing::info;

use super::closures::Running;
use super::disk::{Disk, Queues};
use super::links::{Clock, spread};
use super::net::{End, Fetch};
use super::{Act, Action, Blow, Phase, World};
use crate::check::Checker;
use crate::identity::Closure;
use crate::{Harm, Scenario, trace};

/// So many flushes in a row may show no work. That is enough to walk a long range that `where` drops.
const SPINS_MAX: u32 = 50_000;

/// How often a node that knows no network dials the nodes of its ticket.
const JOIN_INTERVAL: Duration = Duration::from_secs(2);

/// An operator who has waited this long for a leave halts the node, unless blocks are still on their way to or from it.
const LEAVE_MAX: Duration = Duration::from_secs(45);
const AFTER_TRANSFERS: Duration = Duration::from_secs(5);

/// The wall clock as a world begins.
pub const EPOCH: Duration = Duration::from_secs(1_800_000_000);

pub struct Node {
    /// Its boot number is 0 until it first starts.
    pub member: Member,
    pub disk: Disk,
    pub powered: bool,
    pub process: Process,
    /// Whether it is down or leaving, and only the final phase may start it again.
    pub given_up: bool,
    /// The last view that any of its processes had.
    pub view: Option<Arc<View>>,
    pub traffic: Traffic,
    /// When it last began to leave by itself.
    pub left_at: Option<Duration>,
    pub(super) blocks_made: u64,
}

/// What a node loses when its process ends.
#[derive(Default)]
pub struct Process {
    site: Option<Site>,
    pub is_member: bool,
    /// What it last said that it waits for.
    pub waits_for: String,
    pub running: BTreeMap<AttemptId, Running>,
    /// The attempts that have failed on a transient node, whose site may still take them for interrupted.
    pub(super) failed: BTreeMap<AttemptId, (JobId, Closure, usize)>,
    pub started_at: Duration,
    pub(super) runs_plug_ins: bool,
    /// What its last sample said of the probe.
    pub(super) is_hot: bool,
    /// When a closure last ended here.
    pub worked_at: Duration,
    pub paused_until: Option<Duration>,
    /// Once it has been told to leave: how long it then stays away, unless that is for good.
    pub leaving: Option<Option<Duration>>,
    /// Whether it found a network in its books. If not, its driver needs a ticket.
    remembers: bool,
    /// Whether its site is done, and only the disk's queues are left.
    pub(super) exiting: bool,
    pub(super) links: BTreeMap<usize, End>,
    /// One view for each era that it has seen. They give the addresses that it can dial.
    pub(super) directory: Vec<Arc<View>>,
    pub(super) fetches: BTreeMap<u64, Fetch>,
    pub(super) queues: Queues,
    /// When the last block that is under way to it or from it will have arrived.
    pub(super) transfers_until: Duration,
    pub(super) congested_until: Option<Duration>,
    clock: Clock,
    inbox: Vec<Event>,
    /// The one wake-up in the agenda that still counts.
    wakes_at: Option<Duration>,
    free_at: Duration,
    spins: u32,
}

/// Counted until the last job has ended.
#[derive(Default)]
pub struct Traffic {
    pub peers: BTreeSet<usize>,
    pub packets: u64,
    /// Those with a message of Echo, if the scenario compares them with a table's.
    pub echo_packets: u64,
    pub sent: u64,
    pub received: u64,
    pub blocks_sent: u64,
}

impl Node {
    pub(super) fn new(scenario: &Scenario, position: usize, rng: &mut Rng) -> Self {
        let spec = &scenario.nodes[position];
        // The low digits show the position, and the high ones keep the order of identities apart from it.
        let id = NodeId(rng.u64(1..1 << 24) << 24 | position as u64);
        let member = Member::new(id, &format!("cluster-{}", spec.cluster), &format!("node-{position}"));
        Self {
            member: Member {
                boot: 0,
                slots: spec.slots,
                dials_only: spec.dials_only,
                gear: spec.gear.clone().into(),
                tags: spec.tags.clone(),
                lifetime: spec.lifetime,
                idle_exit: spec.idle_exit,
                ..member
            },
            disk: Disk::default(),
            powered: true,
            process: Process::default(),
            given_up: false,
            view: None,
            traffic: Traffic::default(),
            left_at: None,
            blocks_made: 0,
        }
    }

    pub fn is_up(&self) -> bool {
        self.process.site.is_some()
    }

    pub fn is_awake(&self) -> bool {
        self.is_up() && self.process.paused_until.is_none() && !self.process.exiting
    }
}

impl World<'_> {
    pub(super) fn start_at(&mut self, at: Duration, node: usize) {
        self.nodes[node].given_up = false;
        self.expect(at, Action::Start { node, boot: self.nodes[node].member.boot });
    }

    /// Starts a node's process, as a founder if it is given the first view.
    pub(super) fn open(&mut self, position: usize, first_view: Option<Arc<View>>) {
        trace::enter(self.now, Some(position));
        let node = &mut self.nodes[position];
        (node.member.boot, node.powered, node.given_up) = (node.member.boot + 1, true, false);
        if self.phase != Phase::Storm {
            (node.member.lifetime, node.member.idle_exit) = (None, None);
        }
        let config = Config {
            notes: true,
            secret: blake3::hash(&(node.member.id.0 ^ node.member.boot).to_le_bytes()).into(),
            tuning: self.scenario.tuning.clone(),
            planted_bug: self.scenario.planted_bug,
            ..Config::new(node.member.clone())
        };
        let site = match Site::open(config, node.disk.contents()) {
            Ok(site) => site,
            Err(error) => return self.complain(Checker::Driver, position, &format!("cannot start: {error}")),
        };
        let remembers = site.remembers_a_network();
        info!("starts as {}, boot {}; remembers a network: {remembers}", node.member.id, node.member.boot);
        node.process =
            Process { site: Some(site), remembers, clock: Clock::new(&mut self.rng), ..Process::default() };
        node.process.started_at = self.now;
        if let Some(lifetime) = node.member.lifetime {
            // Its clock may run slow.
            let end = self.now + lifetime + lifetime / 500 + Duration::from_millis(1);
            self.storm.lasts_until(end);
            self.plan(end, position, Act::Expire);
        }
        let epoch = EPOCH + self.now - self.nodes[position].process.clock.read(self.now);
        self.post(position, Event::Epoch(epoch));
        self.post(position, Event::Room(self.scenario.disks.room));
        if let Some(view) = first_view {
            self.post(position, Event::Found(view));
        } else if !remembers || self.rng.bool() {
            self.introduce(position);
        }
        self.plan(self.now + JOIN_INTERVAL, position, Act::Join);
        self.start_sampler(position);
        self.survey();
    }

    /// A node that remembers a network must find its own way back, unless all the nodes that it knows are gone.
    pub(super) fn join(&mut self, position: usize) {
        let node = &self.nodes[position];
        let remembers = node.process.remembers;
        let serves = |member: &Member| {
            let other = self.positions[&member.id];
            other != position && !member.dials_only && !self.is_broken(other)
        };
        let stranded = || {
            let known = node.process.directory.last();
            self.phase != Phase::Storm && !known.is_some_and(|view| view.members().iter().any(serves))
        };
        if !node.process.is_member && node.process.leaving.is_none() && (!remembers || stranded()) {
            self.introduce(position);
        }
        self.plan(self.now + JOIN_INTERVAL, position, Act::Join);
    }

    fn introduce(&mut self, node: usize) {
        let answers = |&other: &usize| {
            let contact = &self.nodes[other];
            other != node && contact.is_awake() && !contact.member.dials_only && self.is_open(node, other)
        };
        let mut contacts: Vec<_> = (0..self.nodes.len()).filter(answers).collect();
        if contacts.iter().any(|&other| self.nodes[other].process.is_member) {
            contacts.retain(|&other| self.nodes[other].process.is_member);
        }
        if let Some(contact) = self.rng.choice(contacts) {
            info!("asks node-{contact} to let it join");
            self.connect(node, contact);
            self.post(node, Event::Join { contact: self.nodes[contact].member.id });
        }
    }

    pub(super) fn post(&mut self, node: usize, event: Event) {
        if self.nodes[node].is_up() {
            self.nodes[node].process.inbox.push(event);
            self.wake_by(node, self.now);
        }
    }

    fn wake_by(&mut self, node: usize, at: Duration) {
        let process = &mut self.nodes[node].process;
        let at = at.max(self.now).max(process.free_at);
        if process.wakes_at.is_none_or(|planned| at < planned) {
            process.wakes_at = Some(at);
            self.plan(at, node, Act::Wake);
        }
    }

    pub(super) fn wake(&mut self, node: usize) {
        let due = self.nodes[node].process.wakes_at.take_if(|at| *at == self.now).is_some();
        if due && self.nodes[node].is_awake() {
            self.turn(node);
        }
    }

    /// Gives a site its events, flushes it, and carries out its effects.
    fn turn(&mut self, position: usize) {
        let process = &mut self.nodes[position].process;
        let Some(site) = &mut process.site else { return };
        let (time, mut effects) = (process.clock.read(self.now), Vec::new());
        let events = std::mem::take(&mut process.inbox);
        let counts = [position, events.len()].map(|count| count as u64);
        for event in events {
            tracing::trace!("gets {event:?}");
            site.handle(time, event, &mut effects);
        }
        site.flush(time, &mut effects);
        let cost = self.scenario.wires.flush;
        process.free_at = self.now + cost + spread(&mut self.rng, cost);
        let deadline = site.next_deadline();
        let spun = counts[1] == 0 && effects.is_empty() && deadline.is_some_and(|deadline| deadline <= time);
        process.spins = if spun { process.spins + 1 } else { 0 };
        if process.spins > SPINS_MAX {
            self.complain(
                Checker::Driver,
                position,
                "spins: it always has work pending, and never an effect",
            );
            self.phase = Phase::Abandoned;
        } else if let Some(deadline) = deadline {
            let at = process.clock.reaches(deadline);
            self.wake_by(position, at);
        }
        self.idle_turns += 1;
        self.record(&[self.now.as_nanos() as u64, counts[0], counts[1], effects.len() as u64]);
        effects.into_iter().for_each(|effect| self.apply(position, effect));
    }

    pub(super) fn pause(&mut self, node: usize, lasts: Option<Duration>) {
        let until = lasts.map_or(Duration::MAX, |lasts| self.now + lasts);
        let process = &mut self.nodes[node].process;
        process.paused_until = process.paused_until.max(Some(until));
        self.excuse_pause(node, lasts);
        if lasts.is_some() {
            self.plan(until, node, Act::Unpause);
        }
    }

    pub(super) fn unpause(&mut self, node: usize) {
        if self.nodes[node].process.paused_until.take_if(|until| *until <= self.now).is_some() {
            info!("wakes up");
            self.wake_by(node, self.now);
            self.survey();
        }
    }

    pub(super) fn leave(&mut self, node: usize, away: Option<Duration>) {
        if self.nodes[node].process.leaving.is_none() {
            (self.nodes[node].process.leaving, self.nodes[node].given_up) = (Some(away), away.is_none());
            self.post(node, Event::Leave);
            self.plan(self.now + LEAVE_MAX, node, Act::Halt);
        }
    }

    /// The site has begun to leave by itself.
    pub(super) fn depart(&mut self, node: usize) {
        self.check_departure(node);
        self.storm.blows.push(Blow { at: self.now, harm: Harm::Leave, nodes: vec![node] });
        self.nodes[node].process.leaving.get_or_insert(None);
        self.nodes[node].left_at = Some(self.now);
        self.survey();
    }

    pub(super) fn halt(&mut self, node: usize) {
        let patience = self.nodes[node].process.transfers_until + AFTER_TRANSFERS;
        if self.now < patience {
            return self.plan(patience, node, Act::Halt);
        }
        if self.storm.is_one_node_only() {
            self.complain(Checker::Members, node, &format!("has not left after {LEAVE_MAX:?}"));
        }
        if self.nodes[node].is_awake() {
            self.nodes[node].process.inbox.push(Event::Halt);
            self.turn(node);
        }
        self.exit(node);
    }

    /// Ends the process of a site that is done, once its writes are.
    pub(super) fn exit(&mut self, node: usize) {
        let process = &mut self.nodes[node].process;
        process.exiting = true;
        if !process.queues.is_empty() {
            return self.plan(self.now + Duration::from_millis(5), node, Act::Exit);
        }
        info!("exits");
        let away = process.leaving.flatten();
        // The final phase has counted on this node.
        let is_needed = self.phase != Phase::Storm && self.nodes[node].member.is_transient();
        let away = if is_needed { Some(Duration::ZERO) } else { away };
        self.close_links(node, false);
        self.end_process(node, away);
        self.survey();
    }

    pub(super) fn crash(&mut self, node: usize, away: Option<Duration>) {
        self.tear_writes(node);
        let abrupt = self.rng.bool();
        self.close_links(node, abrupt);
        self.end_process(node, away);
    }

    pub(super) fn cut_power(&mut self, node: usize, away: Option<Duration>) {
        if self.nodes[node].is_up() {
            self.tear_writes(node);
            self.end_process(node, away);
        }
        let lost = self.nodes[node].disk.lose_power(&mut self.rng);
        self.stored_bytes = self.stored_bytes.saturating_sub(lost);
        self.nodes[node].powered = false;
    }

    fn end_process(&mut self, node: usize, away: Option<Duration>) {
        if std::mem::take(&mut self.nodes[node].process).leaving.is_some() {
            self.observatory.leavers.push((node, self.nodes[node].member.boot));
        }
        self.cut_terminals_off(node);
        match away {
            Some(away) => {
                self.storm.lasts_until(self.now + away);
                self.start_at(self.now + away, node);
            }
            None => self.nodes[node].given_up = true,
        }
    }
}
