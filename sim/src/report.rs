//! Running a scenario, and what came of it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use ride_overlay::NodeId;
use ride_site::{JobStatus, Step};
use rustc_hash::FxHashSet;

use crate::check::{self, Checker, Violation, Violations};
use crate::identity::{Closure, digest};
use crate::world::{Terminal, Verdict, World};
use crate::{Effort, HostReport, PerName, Scenario, SensorTraffic};

#[derive(Clone, Debug)]
pub struct Report {
    pub violations: Vec<Violation>,
    /// In the scenario's order, like `nodes`.
    pub jobs: Vec<JobReport>,
    pub nodes: Vec<NodeReport>,
    pub volunteers: Vec<HostReport>,
    /// When each fault struck.
    pub faults: Vec<Duration>,
    /// How often sites took each rare path.
    pub branches: BTreeMap<&'static str, u64>,
    /// The most bytes that all stores held at once.
    pub stored_bytes_peak: u64,
    /// About the most bytes that the voters' logs held at once. A checkpoint there has all of a job's live state.
    pub log_bytes_peak: usize,
    /// The rule of each alert that its receiver took, repeats included.
    pub alerts: Vec<String>,
    /// If the scenario asks for it.
    pub per_name: Option<PerName>,
    /// A hash of the time, place and size of every flush and packet, and of every closure that started.
    pub trace_digest: String,
}

#[derive(Clone, Debug)]
pub struct JobReport {
    /// The last that its terminal saw.
    pub status: Option<JobStatus>,
    pub ended_at: Option<Duration>,
    /// When and at which node each try of a closure started.
    pub starts: Vec<(Duration, usize)>,
    /// How often a closure was started or recalled that an earlier generation had had.
    pub replayed: usize,
    /// How often a driver ran a closure that had succeeded before.
    pub reruns: usize,
    pub effort: Effort,
    /// For each of its visits: whether the addition was taken.
    pub taken: Vec<bool>,
}

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub id: NodeId,
    /// How many peers it exchanged packets with.
    pub links: usize,
    /// A packet has one batch, or a ping or a pong.
    pub packets_sent: u64,
    /// Each hop of a message counts.
    pub messages_sent: u64,
    pub messages_received: u64,
    /// How many stored blocks others have fetched from it.
    pub blocks_sent: u64,
    pub sensor_traffic: SensorTraffic,
    /// How often its process started.
    pub boots: u64,
    /// If it is a member in the end: the version of the view that last let it in.
    pub joined: Option<u64>,
    /// When it last began to leave by itself.
    pub left_at: Option<Duration>,
}

pub fn simulate(scenario: &Scenario) -> Report {
    let mut world = World::new(scenario);
    let mut judged = Violations::default();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        world.run();
        check::judge(&world, &mut judged);
    }));
    let mut found = std::mem::take(&mut world.violations);
    found.0.extend(judged.0);
    if let Err(panic) = outcome {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        found.add(Checker::Driver, format!("at {:?}, a panic: {}", world.now, text.unwrap_or("no message")));
    }
    let jobs = world.terminals[..scenario.jobs.len()].iter().map(|terminal| JobReport::new(&world, terminal));
    let nodes = world.nodes.iter().enumerate().map(|(position, node)| NodeReport {
        id: node.member.id,
        links: node.traffic.peers.len(),
        packets_sent: node.traffic.packets,
        messages_sent: node.traffic.sent,
        messages_received: node.traffic.received,
        blocks_sent: node.traffic.blocks_sent,
        sensor_traffic: world.observatory.traffic(position, world.now),
        boots: node.member.boot,
        joined: world.life(position).map(|(_, joined)| joined),
        left_at: node.left_at,
    });
    Report {
        violations: found.0,
        jobs: jobs.collect(),
        nodes: nodes.collect(),
        volunteers: world.crowd.hosts.iter().map(|host| host.report.clone()).collect(),
        faults: world.storm.blows.iter().map(|blow| blow.at).collect(),
        branches: world.history.branches.clone(),
        stored_bytes_peak: world.stored_bytes_peak,
        log_bytes_peak: world.log_bytes_peak,
        alerts: world
            .observatory
            .tries
            .iter()
            .filter(|one| one.is_taken)
            .filter_map(|one| Some(one.matter.alert()?.rule.clone()))
            .collect(),
        per_name: scenario.counts_per_name.then(|| PerName::count(&world)),
        trace_digest: world.digest.finalize().to_hex()[..32].to_owned(),
    }
}

impl JobReport {
    fn new(world: &World, terminal: &Terminal) -> Self {
        let (status, ended_at) = (terminal.status.clone(), terminal.ended_at);
        let taken = world.visitors(terminal.spec).map(|(_, visitor)| visitor.verdict == Some(Verdict::Taken));
        let effort = terminal.job.map(|job| world.effort(job)).unwrap_or_default();
        let mut report = Self {
            status,
            ended_at,
            starts: Vec::new(),
            replayed: 0,
            reruns: 0,
            effort,
            taken: taken.collect(),
        };
        let plan = &world.scenario.jobs[terminal.spec].program.plan;
        let Some(history) = terminal.job.map(|job| world.history.job(job)) else { return report };
        let (mut earlier, last) = (FxHashSet::default(), history.generations.keys().next_back());
        for (number, generation) in &history.generations {
            let mut closures = Vec::new();
            for (at, node, step) in generation.steps.iter() {
                if let Step::Started { rule, lineage, binding, .. }
                | Step::Recalled { rule, lineage, binding, .. } = &step
                {
                    let closure = digest(&Closure::noted(plan, *rule, lineage.as_ref(), binding));
                    report.replayed += usize::from(earlier.contains(&closure));
                    closures.extend((Some(number) != last).then_some(closure));
                    report.starts.extend(matches!(step, Step::Started { .. }).then_some((at, node)));
                }
            }
            earlier.extend(closures);
        }
        report.starts.sort();
        let after_success =
            history.runs.values().map(|runs| runs.iter().skip_while(|run| run.made.is_none()));
        report.reruns = after_success.map(|runs| runs.skip(1).count()).sum();
        report
    }
}

impl Report {
    /// How many closures succeeded.
    pub fn closures(&self) -> u64 {
        self.jobs.iter().filter_map(|job| job.status.as_ref()).map(|status| status.closures.ran).sum()
    }

    /// When the last job ended.
    pub fn simulated(&self) -> Duration {
        self.jobs.iter().filter_map(|job| job.ended_at).max().unwrap_or_default()
    }

    pub fn messages(&self) -> u64 {
        self.nodes.iter().map(|node| node.messages_sent).sum()
    }

    pub fn packets(&self) -> u64 {
        self.nodes.iter().map(|node| node.packets_sent).sum()
    }

    pub fn max_links(&self) -> usize {
        self.nodes.iter().map(|node| node.links).max().unwrap_or(0)
    }

    /// The most messages that one node sent and received.
    pub fn busiest_node_messages(&self) -> u64 {
        self.nodes.iter().map(|node| node.messages_sent + node.messages_received).max().unwrap_or(0)
    }

    /// The most of any node.
    pub fn sensor_traffic(&self) -> SensorTraffic {
        let most = |of: fn(SensorTraffic) -> u64| {
            self.nodes.iter().map(|node| of(node.sensor_traffic)).max().unwrap_or(0)
        };
        SensorTraffic { mean: most(|traffic| traffic.mean), peak: most(|traffic| traffic.peak) }
    }

    pub fn alerts_delivered(&self, rule: &str) -> usize {
        self.alerts.iter().filter(|name| *name == rule).count()
    }

    pub fn broke(&self, checker: Checker) -> bool {
        self.violations.iter().any(|violation| violation.checker == checker)
    }
}
