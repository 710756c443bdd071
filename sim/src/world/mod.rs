//! The simulated world: real sites, and a driver for each that keeps time, carries packets and runs closures.
//!
//! One queue orders everything by time and then by insertion, and all randomness comes from the scenario's seed,
//! so a scenario has exactly one history. A node is busy for a moment after each flush, and then takes all the
//! events that came meanwhile, as a real driver does.

mod accounts;
mod agenda;
mod closures;
mod disk;
mod driver;
mod gangs;
mod librarian;
mod links;
mod net;
mod node;
mod phases;
mod queues;
mod sensors;
mod storm;
mod terminal;
#[cfg(test)]
mod tests;
mod visitors;
mod volunteers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ride_overlay::{NodeId, View};
use ride_site::{AttemptId, Book, Event, Packet, RequestId};
use rustc_hash::FxHashMap;

use crate::check::{Checker, History, Members, Promises, Violations};
use crate::{Scenario, trace};
use accounts::Office;
pub use accounts::Probe;
use agenda::Agenda;
use gangs::Gangs;
use librarian::Librarian;
use links::Links;
pub use node::Node;
pub use phases::Phase;
use queues::Operator;
pub use queues::Regime;
use sensors::Observatory;
pub use sensors::{LEVEL, SensorTraffic, Try, wall};
pub use storm::Blow;
use storm::Storm;
pub use terminal::{Errand, Terminal};
pub use visitors::Verdict;

pub struct World<'a> {
    pub scenario: &'a Scenario,
    pub now: Duration,
    pub phase: Phase,
    pub nodes: Vec<Node>,
    /// One for each of the scenario's jobs, and then one for each of their visits.
    pub terminals: Vec<Terminal>,
    pub storm: Storm,
    pub history: History,
    pub members: Members,
    pub observatory: Observatory,
    pub gangs: Gangs,
    pub promises: Promises,
    pub office: Office,
    pub operator: Operator,
    pub crowd: volunteers::Crowd,
    /// Whether no node joins late, no job resumes another, and no volunteer can be wrong.
    pub is_settled: bool,
    pub violations: Violations,
    pub stored_bytes_peak: u64,
    pub log_bytes_peak: usize,
    pub digest: blake3::Hasher,
    pub positions: FxHashMap<NodeId, usize>,
    stored_bytes: u64,
    librarian: Librarian,
    agenda: Agenda<Action>,
    /// Numbers requests, connections and fetches.
    serial: u64,
    links: Links,
    rng: Rng,
    requests: BTreeMap<RequestId, terminal::Asked>,
    /// The latest time at which a job moved on, or a transfer or a planned thing is known to happen.
    busy_until: Duration,
    /// How many flushes there have been since `busy_until` last grew.
    idle_turns: u64,
}

enum Action {
    /// Dropped if the node's process of that boot has ended.
    Process {
        node: usize,
        boot: u64,
        act: Act,
    },
    Packet {
        from: usize,
        to: usize,
        connection: u64,
        packet: Box<Packet>,
    },
    /// Dropped if the node has started since that boot.
    Start {
        node: usize,
        boot: u64,
    },
    Terminal {
        terminal: usize,
        act: Box<terminal::Act>,
    },
    Host {
        host: usize,
        act: Box<volunteers::Act>,
    },
    Strike {
        cued: Option<usize>,
    },
    /// Ends the partitions whose time is up.
    Mend,
    Review,
}

enum Act {
    Post(Box<Event>),
    Wake,
    Finish(AttemptId),
    Kill(AttemptId),
    /// The batch of this attempt has lasted too long.
    Return(AttemptId),
    Arrive {
        fetch: u64,
    },
    Disk(Book),
    Dial {
        peer: usize,
        connection: u64,
        until: Duration,
    },
    HangUp {
        peer: usize,
        connection: u64,
    },
    TimeOut {
        peer: usize,
        connection: u64,
    },
    Drain,
    Measure,
    Join,
    Unpause,
    /// A leave has taken too long.
    Halt,
    /// Its lifetime is over.
    Expire,
    Exit,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let mut rng = Rng::with_seed(!scenario.seed);
        let clusters = scenario.nodes.iter().map(|spec| spec.cluster).collect();
        let nodes: Vec<_> =
            (0..scenario.nodes.len()).map(|position| Node::new(scenario, position, &mut rng)).collect();
        let founders: Vec<_> =
            (0..nodes.len()).filter(|&node| node == 0 || scenario.nodes[node].joins_at.is_none()).collect();
        let first = |&node: &usize| ride_overlay::Member { boot: 1, ..nodes[node].member.clone() };
        let view = Arc::new(View::new(founders.iter().map(first).collect()));
        let mut world = Self {
            scenario,
            now: Duration::ZERO,
            phase: Phase::Storm,
            positions: nodes.iter().enumerate().map(|(position, node)| (node.member.id, position)).collect(),
            members: Members::new(view.clone(), nodes.len()),
            is_settled: scenario.nodes.iter().all(|node| node.joins_at.is_none())
                && scenario.jobs.iter().all(|job| job.resumes.is_none())
                && scenario.volunteers.is_empty(),
            nodes,
            terminals: Terminal::all(scenario, &mut rng),
            storm: Storm::default(),
            observatory: Observatory::new(scenario.nodes.len()),
            office: Office::default(),
            operator: Operator::default(),
            crowd: volunteers::Crowd::new(scenario),
            history: History::default(),
            gangs: Gangs::default(),
            promises: Promises::default(),
            violations: Violations::default(),
            stored_bytes_peak: 0,
            log_bytes_peak: 0,
            digest: blake3::Hasher::new(),
            stored_bytes: 0,
            librarian: Librarian::default(),
            agenda: Agenda::default(),
            serial: 0,
            links: Links::new(scenario.wires.clone(), clusters, rng.fork()),
            rng,
            requests: BTreeMap::new(),
            busy_until: Duration::ZERO,
            idle_turns: 0,
        };
        for node in 0..world.nodes.len() {
            match scenario.nodes[node].joins_at.filter(|_| node > 0) {
                Some(at) => world.start_at(at, node),
                None => world.open(node, Some(view.clone())),
            }
        }
        for (terminal, job) in
            scenario.jobs.iter().enumerate().filter(|(_, job)| job.resumes.or(job.follows).is_none())
        {
            world.expect(job.submit_at, Action::Terminal { terminal, act: terminal::Act::Begin.into() });
        }
        if let Some(monitoring) = &scenario.monitoring {
            world.storm.lasts_until(monitoring.lasts);
        }
        world.arm();
        world.schedule(Duration::ZERO, Action::Review);
        world
    }

    /// Runs until the last phase is over, or the world hangs.
    pub fn run(&mut self) {
        while !self.phase.is_over() && self.step() {}
    }

    fn step(&mut self) -> bool {
        let Some((at, action)) = self.agenda.pop() else { return false };
        self.now = at;
        trace::enter(at, None);
        match action {
            Action::Process { node, boot, act } => {
                if self.nodes[node].is_up() && self.nodes[node].member.boot == boot {
                    trace::enter(at, Some(node));
                    self.act(node, act);
                }
            }
            Action::Packet { from, to, connection, packet } => self.receive(from, to, connection, *packet),
            Action::Start { node, boot } => {
                if self.nodes[node].member.boot == boot {
                    self.open(node, None);
                }
            }
            Action::Terminal { terminal, act } => self.terminal_acts(terminal, *act),
            Action::Host { host, act } => self.host_acts(host, *act),
            Action::Strike { cued } => self.strike(cued),
            Action::Mend => self.mend(),
            Action::Review => self.review(),
        }
        true
    }

    fn act(&mut self, node: usize, act: Act) {
        match act {
            Act::Post(event) => self.post(node, *event),
            Act::Wake => self.wake(node),
            Act::Finish(attempt) => self.finish(node, attempt),
            Act::Return(attempt) => self.return_rest(node, attempt),
            Act::Kill(attempt) => self.kill(node, attempt),
            Act::Arrive { fetch } => self.arrive(node, fetch),
            Act::Disk(book) => self.work_disk(node, book),
            Act::Dial { peer, connection, until } => self.dial(node, peer, connection, until),
            Act::HangUp { peer, connection } => self.hang_up(node, peer, connection, false),
            Act::TimeOut { peer, connection } => self.time_out(node, peer, connection),
            Act::Measure => self.measure(node),
            Act::Drain => self.drain(node),
            Act::Join => self.join(node),
            Act::Unpause => self.unpause(node),
            Act::Halt => self.halt(node),
            Act::Expire => self.check_expiry(node),
            Act::Exit => self.exit(node),
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn schedule(&mut self, at: Duration, action: Action) {
        self.agenda.push(at, action);
    }

    /// Schedules something for the node's present process.
    fn plan(&mut self, at: Duration, node: usize, act: Act) {
        self.schedule(at, Action::Process { node, boot: self.nodes[node].member.boot, act });
    }

    /// Schedules something that the world must not count as hanging before.
    fn expect(&mut self, at: Duration, action: Action) {
        self.stay_until(at);
        self.schedule(at, action);
    }

    fn stay_until(&mut self, at: Duration) {
        (self.busy_until, self.idle_turns) = (self.busy_until.max(at), 0);
    }

    fn record(&mut self, words: &[u64]) {
        words.iter().for_each(|word| _ = self.digest.update(&word.to_le_bytes()));
    }

    /// A time from now to `most` later.
    fn within(&mut self, most: Duration) -> Duration {
        self.now + links::spread(&mut self.rng, most)
    }

    pub fn complain(&mut self, checker: Checker, node: usize, what: &str) {
        self.violations.add(checker, format!("at {:?}, node-{node} {what}", self.now));
    }
}
