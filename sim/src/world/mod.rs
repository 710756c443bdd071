//! The simulated world: real sites, and a driver for each that keeps time, carries batches and runs closures.
//!
//! One queue orders everything by time and then by insertion, and all randomness comes from the scenario's seed,
//! so a scenario has exactly one history. A node is busy for a moment after each flush, and then takes all the
//! events that came meanwhile, as a real driver does.

mod driver;
mod links;
mod terminal;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ride_overlay::{Member, NodeId, View};
use ride_site::{AttemptId, BlockId, Config, Event, JobId, RequestId, Site, Stored};
use rustc_hash::FxHashMap;

use crate::check::{Checker, History, Violations};
use crate::{Loss, Manner, Scenario};
use links::{Clock, Links, spread};
pub use terminal::Terminal;

/// A world in which no closure has run and no block has moved for this long hangs.
const PATIENCE: Duration = Duration::from_secs(20);

/// Sites have this long to notice that a node has fallen silent.
const SILENCE_MAX: Duration = Duration::from_secs(90);

/// So many flushes in a row may show no work. That is enough to walk a long range that `where` drops.
const SPINS_MAX: u32 = 50_000;

pub struct World<'a> {
    pub scenario: &'a Scenario,
    pub now: Duration,
    pub nodes: Vec<Node>,
    /// One for each of the scenario's jobs.
    pub terminals: Vec<Terminal>,
    pub history: History,
    pub violations: Violations,
    pub stored_bytes_peak: u64,
    pub trace: blake3::Hasher,
    stored_bytes: u64,
    agenda: BTreeMap<(Duration, u64), Action>,
    actions: u64,
    positions: FxHashMap<NodeId, usize>,
    links: Links,
    rng: Rng,
    /// Which terminal waits for each reply.
    requests: BTreeMap<RequestId, terminal::Asked>,
    /// The latest time at which a closure or a transfer is known to end, or a planned thing to happen.
    busy_until: Duration,
}

pub struct Node {
    pub member: Member,
    /// From when it is a member.
    pub view: Option<Arc<View>>,
    pub lost: Option<Manner>,
    pub store: BTreeMap<BlockId, Arc<Stored>>,
    /// The blocks that its job records list.
    pub recorded: BTreeSet<BlockId>,
    pub peers: BTreeSet<usize>,
    pub messages_sent: u64,
    pub messages_received: u64,
    pub running: BTreeMap<AttemptId, driver::Running>,
    site: Site,
    clock: Clock,
    inbox: Vec<Event>,
    /// The one wake-up in the agenda that still counts.
    wakes_at: Option<Duration>,
    free_at: Duration,
    congested_until: Option<Duration>,
    blocks_made: u64,
    spins: u32,
}

enum Action {
    Deliver { node: usize, event: Event },
    Wake { node: usize },
    Finish { node: usize, attempt: AttemptId },
    Kill { node: usize, attempt: AttemptId },
    Arrive { node: usize, block: Arc<Stored> },
    Drain { node: usize },
    Join { node: usize },
    Lose(Loss),
    Submit { terminal: usize },
    Watch { terminal: usize },
    Cancel { terminal: usize },
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let mut rng = Rng::with_seed(!scenario.seed);
        let clusters = scenario.nodes.iter().map(|spec| spec.cluster).collect();
        let nodes: Vec<_> =
            (0..scenario.nodes.len()).map(|position| Node::new(scenario, position, &mut rng)).collect();
        let mut world = Self {
            scenario,
            now: Duration::ZERO,
            positions: nodes.iter().enumerate().map(|(position, node)| (node.member.id, position)).collect(),
            nodes,
            terminals: scenario.jobs.iter().map(|_| Terminal::default()).collect(),
            history: History::default(),
            violations: Violations::default(),
            stored_bytes_peak: 0,
            trace: blake3::Hasher::new(),
            stored_bytes: 0,
            agenda: BTreeMap::new(),
            actions: 0,
            links: Links::new(scenario.wires.clone(), clusters, rng.fork()),
            rng,
            requests: BTreeMap::new(),
            busy_until: Duration::ZERO,
        };
        let founders: Vec<_> = (0..world.nodes.len())
            .filter(|&node| node == 0 || scenario.nodes[node].joins_at.is_none())
            .collect();
        let view =
            Arc::new(View::new(founders.iter().map(|&node| world.nodes[node].member.clone()).collect()));
        for &node in &founders {
            world.nodes[node].view = Some(view.clone());
            world.post(node, Event::Found(view.clone()));
        }
        for (node, spec) in scenario.nodes.iter().enumerate().skip(1) {
            if let Some(at) = spec.joins_at {
                world.expect(at, Action::Join { node });
            }
        }
        for (terminal, job) in scenario.jobs.iter().enumerate() {
            world.expect(job.submit_at, Action::Submit { terminal });
        }
        scenario.losses.iter().for_each(|&loss| world.expect(loss.at, Action::Lose(loss)));
        world
    }

    /// Runs until every job has ended and word of that has had time to spread, or until the world hangs.
    pub fn run(&mut self) {
        let wires = &self.scenario.wires;
        let aftermath = Duration::from_millis(500) + (wires.far * 3 + wires.stall) * 12;
        let notes_max =
            self.scenario.jobs.iter().map(|job| job.program.closures as u64 * 100 + 1_000_000).sum::<u64>();
        while let Some(entry) = self.agenda.first_entry() {
            let quiet = entry.key().0.saturating_sub(self.busy_until);
            if quiet > aftermath {
                let joined = self.nodes.iter().all(|node| node.view.is_some() || node.lost.is_some());
                let idle = self.nodes.iter().all(|node| node.running.is_empty());
                let ended = self.terminals.iter().all(Terminal::has_ended) && self.requests.is_empty();
                if idle && (joined && ended || quiet > PATIENCE) {
                    break;
                }
            }
            let ((at, _), action) = entry.remove_entry();
            self.now = at;
            self.act(action);
            if self.history.len() > notes_max.max(1) {
                return self
                    .violations
                    .add(Checker::Ends, "closures go on starting, far beyond those of the programs");
            }
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Deliver { node, event } => self.post(node, event),
            Action::Wake { node } => self.wake(node),
            Action::Finish { node, attempt } => self.finish(node, attempt),
            Action::Kill { node, attempt } => self.kill(node, attempt),
            Action::Arrive { node, block } => self.arrive(node, block),
            Action::Drain { node } => self.drain(node),
            Action::Join { node } => self.join(node),
            Action::Lose(loss) => self.lose(loss),
            Action::Submit { terminal } => self.submit(terminal),
            Action::Watch { terminal } => self.watch(terminal),
            Action::Cancel { terminal } => self.cancel(terminal),
        }
    }

    fn schedule(&mut self, at: Duration, action: Action) {
        self.actions += 1;
        self.agenda.insert((at, self.actions), action);
    }

    /// Schedules something that the world must not end before.
    fn expect(&mut self, at: Duration, action: Action) {
        self.stay_until(at);
        self.schedule(at, action);
    }

    fn stay_until(&mut self, at: Duration) {
        self.busy_until = self.busy_until.max(at);
    }

    fn post(&mut self, node: usize, event: Event) {
        if self.nodes[node].lost.is_none() {
            self.nodes[node].inbox.push(event);
            self.wake_by(node, self.now);
        }
    }

    fn wake_by(&mut self, node: usize, at: Duration) {
        let at = at.max(self.now).max(self.nodes[node].free_at);
        if self.nodes[node].wakes_at.is_none_or(|planned| at < planned) {
            self.nodes[node].wakes_at = Some(at);
            self.schedule(at, Action::Wake { node });
        }
    }

    fn wake(&mut self, node: usize) {
        if self.nodes[node].wakes_at == Some(self.now) {
            self.nodes[node].wakes_at = None;
            self.turn(node);
        }
    }

    /// Gives a site its events, flushes it, and carries out its effects.
    fn turn(&mut self, position: usize) {
        let node = &mut self.nodes[position];
        let (time, mut effects) = (node.clock.read(self.now), Vec::new());
        let events = std::mem::take(&mut node.inbox);
        let counts = [position, events.len()].map(|count| count as u64);
        events.into_iter().for_each(|event| node.site.handle(time, event, &mut effects));
        node.site.flush(time, &mut effects);
        let cost = self.scenario.wires.flush;
        node.free_at = self.now + cost + spread(&mut self.rng, cost);
        let deadline = node.site.next_deadline();
        let spun = counts[1] == 0 && effects.is_empty() && deadline.is_some_and(|deadline| deadline <= time);
        node.spins = if spun { node.spins + 1 } else { 0 };
        if node.spins > SPINS_MAX {
            self.complain(
                Checker::Driver,
                position,
                "spins: it always has work pending, and never an effect",
            );
        } else if let Some(deadline) = deadline {
            let at = node.clock.reaches(deadline);
            self.wake_by(position, at);
        }
        self.record(&[self.now.as_nanos() as u64, counts[0], counts[1], effects.len() as u64]);
        effects.into_iter().for_each(|effect| self.apply(position, effect));
    }

    fn record(&mut self, words: &[u64]) {
        words.iter().for_each(|word| _ = self.trace.update(&word.to_le_bytes()));
    }

    fn join(&mut self, node: usize) {
        let is_member =
            |other: &usize| self.nodes[*other].view.is_some() && self.nodes[*other].lost.is_none();
        let members: Vec<_> = (0..self.nodes.len()).filter(is_member).collect();
        if let Some(contact) = self.rng.choice(members) {
            self.connect(node, contact);
            self.post(node, Event::Join { contact: self.nodes[contact].member.id });
        }
    }

    fn connect(&mut self, a: usize, b: usize) {
        self.nodes[a].peers.insert(b);
        self.nodes[b].peers.insert(a);
    }

    fn lose(&mut self, Loss { node, manner, .. }: Loss) {
        if manner == Manner::Leaves {
            self.nodes[node].inbox.push(Event::Leave);
            self.turn(node);
        }
        if manner == Manner::Silent {
            self.stay_until(self.now + SILENCE_MAX);
        }
        let lost = &mut self.nodes[node];
        (lost.lost, lost.wakes_at) = (Some(manner), None);
        lost.running.clear();
        self.stored_bytes -= std::mem::take(&mut lost.store).values().map(|block| block.size).sum::<u64>();
        lost.peers.clone().into_iter().for_each(|peer| self.break_link(node, peer));
        self.cut_terminals_off(node);
    }

    /// Tells `peer` that its link with a lost node is down, after whatever that node had sent.
    fn break_link(&mut self, lost: usize, peer: usize) {
        if self.nodes[lost].lost != Some(Manner::Silent) {
            let at = self.links.carry_batch(self.now, lost, peer, 0).arrives;
            self.schedule(
                at,
                Action::Deliver { node: peer, event: Event::LinkDown { peer: self.nodes[lost].member.id } },
            );
        }
    }
}

impl Node {
    fn new(scenario: &Scenario, position: usize, rng: &mut Rng) -> Self {
        let spec = &scenario.nodes[position];
        let member = Member {
            // The low digits show the position, and the high ones keep the order of identities apart from it.
            id: NodeId(rng.u64(0..1 << 24) << 24 | position as u64),
            boot: 1,
            cluster: format!("cluster-{}", spec.cluster),
            slots: spec.slots,
            tags: Vec::new(),
            host: format!("node-{position}"),
            addresses: Vec::new(),
        };
        let config = Config {
            me: member.clone(),
            first_job: JobId(1),
            notes: true,
            planted_bug: scenario.planted_bug,
        };
        Self {
            member,
            view: None,
            lost: None,
            store: BTreeMap::new(),
            recorded: BTreeSet::new(),
            peers: BTreeSet::new(),
            messages_sent: 0,
            messages_received: 0,
            running: BTreeMap::new(),
            site: Site::new(config),
            clock: Clock::new(rng),
            inbox: Vec::new(),
            wakes_at: None,
            free_at: Duration::ZERO,
            congested_until: None,
            blocks_made: 0,
            spins: 0,
        }
    }
}
