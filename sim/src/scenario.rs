//! Scenarios: everything that is decided before a world starts. Times count from that start.

use std::time::Duration;

use fastrand::Rng;
use ride_overlay::{Gear, LINKS_MAX};
use ride_site::{PlantedBug, Tuning};
use ride_trust::Checking;

use crate::crowd::{CrowdChoice, HostSpec};
use crate::faults::{Cue, Fault, Faults, Harm, Target};
use crate::gear::cores_max;
use crate::generate::{BadProgram, generate};
use crate::program::{Addition, Program};
use crate::sharing::{Sharing, Tenant};

/// Larger worlds begin as one view, and measure their packets without really encoding them.
pub const SMALL_WORLD_NODES_MAX: usize = 16;

/// From this size on, a seed picks fewer and smaller faults.
pub(crate) const VAST_WORLD_NODES_MIN: usize = 256;

#[derive(Clone, Debug)]
pub struct Scenario {
    /// Decides identities, clocks and delays.
    pub seed: u64,
    /// The first founds the network.
    pub nodes: Vec<NodeSpec>,
    pub jobs: Vec<JobSpec>,
    /// In the order in which they strike.
    pub faults: Vec<Fault>,
    /// The final phase begins this long after the last fault, unless the jobs end sooner.
    pub heals_after: Duration,
    pub wires: Wires,
    pub disks: Disks,
    pub tuning: Tuning,
    pub planted_bug: Option<PlantedBug>,
    /// Whether to count [`Report::per_name`](crate::Report::per_name).
    pub counts_per_name: bool,
    /// Without it, nodes take no samples and raise no alerts.
    pub monitoring: Option<Monitoring>,
    /// Whether its jobs have owners, whose accounts change while their tokens ask about the jobs.
    pub has_accounts: bool,
    pub volunteers: Vec<HostSpec>,
    /// How many versions of an application are uploaded, one after another, while faults strike.
    pub uploads: usize,
    /// Without it there are no queues.
    pub sharing: Option<Sharing>,
}

#[derive(Clone, Debug, Default)]
pub struct Monitoring {
    /// The final phase begins no sooner.
    pub lasts: Duration,
    /// Whether the faults leave each history a keeper, and the time to find another. All must then survive.
    pub spares_keepers: bool,
}

#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub cluster: usize,
    pub slots: u32,
    /// When it asks a member to let it join. Otherwise it is in the first view.
    pub joins_at: Option<Duration>,
    pub dials_only: bool,
    pub gear: Gear,
    pub tags: Vec<String>,
    /// Whether it can run every closure of the scenario's jobs.
    pub fits_all: bool,
    /// These hold for each of its starts before the final phase, which waits for the lifetimes to end.
    pub lifetime: Option<Duration>,
    pub idle_exit: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct JobSpec {
    pub program: Program,
    /// A position in [`Scenario::nodes`]. The submission waits until that node is a member.
    pub node: usize,
    pub submit_at: Duration,
    /// An earlier job with the same program, whose results it may reuse. `submit_at` counts from that one's end.
    pub resumes: Option<usize>,
    /// A job whose end `submit_at` counts from, and that it does not resume.
    pub follows: Option<usize>,
    pub volunteers: Option<Checking>,
    /// Counts from the job's admission.
    pub cancel_after: Option<Duration>,
    /// How long after its admission it is suspended, and for how long.
    pub suspension: Option<(Duration, Duration)>,
    pub fail_fast: bool,
    pub gang: Option<ride_site::Gang>,
    /// What other terminals bring to it, if it is open.
    pub visits: Vec<Visit>,
    /// An open job is closed so long after its admission, if its visitors have not all had their answers by then.
    pub close_after: Option<Duration>,
    /// How long after its admission its terminal lists its names. With any, it does so once more in the end.
    pub searches: Vec<Duration>,
    /// It counts only in a scenario with [`Sharing`].
    pub tenant: Tenant,
}

#[derive(Clone, Debug)]
pub struct Visit {
    pub addition: Addition,
    /// A position in [`Scenario::nodes`].
    pub node: usize,
    /// Counts from the job's admission.
    pub after: Duration,
}

/// What links and processors are like.
#[derive(Clone, Debug)]
pub struct Wires {
    /// The least delay within a cluster, and between clusters.
    pub near: Duration,
    pub far: Duration,
    /// Within a cluster. Between clusters it is a quarter of this.
    pub bytes_per_second: u64,
    /// How many in a thousand packets are held up, and for how long at most.
    pub stalls: u32,
    pub stall: Duration,
    /// The least time that a flush takes.
    pub flush: Duration,
    /// The most that it takes to start a closure's code.
    pub launch: Duration,
}

/// What disks are like.
#[derive(Clone, Debug)]
pub struct Disks {
    /// The least time that a write takes, and a sync.
    pub write: Duration,
    pub sync: Duration,
    /// The free bytes that sites are told of.
    pub room: u64,
}

/// What a caller fixes. The seed decides the rest.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub program: Option<Program>,
    pub nodes: Option<usize>,
    pub clusters: Option<usize>,
    pub uploads: usize,
    pub faults: Faults,
    pub has_sensors: bool,
    pub has_queues: bool,
    /// Those of every node.
    pub slots: Option<u32>,
    pub crowd: Option<CrowdChoice>,
}

impl Scenario {
    /// A calm world: equal nodes that are dealt to the clusters in turn, steady links, and no job yet.
    pub fn new(seed: u64, nodes: usize, clusters: usize, slots: u32) -> Self {
        let wires = Wires {
            near: Duration::from_micros(50),
            far: Duration::from_millis(2),
            bytes_per_second: 1_000_000_000,
            stalls: 0,
            stall: Duration::ZERO,
            flush: Duration::from_micros(5),
            launch: Duration::from_micros(20),
        };
        let spec = |node| NodeSpec {
            cluster: node % clusters,
            slots,
            joins_at: None,
            dials_only: false,
            gear: Gear::default(),
            tags: Vec::new(),
            fits_all: false,
            lifetime: None,
            idle_exit: None,
        };
        Self {
            seed,
            nodes: (0..nodes).map(spec).collect(),
            jobs: Vec::new(),
            faults: Vec::new(),
            heals_after: Duration::from_secs(60),
            wires,
            disks: Disks {
                write: Duration::from_micros(20),
                sync: Duration::from_micros(500),
                room: 1 << 40,
            },
            tuning: Tuning::default(),
            planted_bug: None,
            counts_per_name: false,
            monitoring: None,
            has_accounts: false,
            volunteers: Vec::new(),
            uploads: 0,
            sharing: None,
        }
    }

    pub fn submit(&mut self, program: Program, node: usize, submit_at: Duration) -> &mut JobSpec {
        let (resumes, cancel_after, suspension) = (None, None, None);
        self.jobs.push_mut(JobSpec {
            program,
            node,
            submit_at,
            resumes,
            follows: None,
            volunteers: None,
            cancel_after,
            suspension,
            fail_fast: false,
            gang: None,
            visits: Vec::new(),
            close_after: None,
            searches: Vec::new(),
            tenant: Tenant::default(),
        })
    }

    /// Adds a fault that strikes at its cue, and lasts for good.
    pub fn strike(&mut self, cue: Cue, harm: Harm, target: Target) -> &mut Fault {
        self.faults.push_mut(Fault { cue, delay: Duration::ZERO, harm, target, lasts: None })
    }

    /// The scenario of a seed. Its programs do not depend on the sizes that are chosen.
    pub fn of_seed(seed: u64, choices: Choices) -> Result<Self, BadProgram> {
        let mut rng = Rng::with_seed(seed);
        let mut programs = rng.fork();
        let most = pick(&mut rng, &[1, 2, 3, 3, 3, 4, 5, 5, 5, 6, 8, 8, 8, 12, 12, 40]);
        let drawn = rng.usize(most / 2 + 1..=most);
        let count = choices.nodes.unwrap_or(drawn.max(choices.clusters.unwrap_or(1))).max(1);
        let drawn = pick(&mut rng, &[1, 1, 1, 2, 2, 3, 5]);
        let clusters = choices.clusters.unwrap_or(drawn).clamp(1, count);
        let mut scenario = Self::new(seed, count, clusters, 1);
        if count > LINKS_MAX {
            // A seed then has the same wires and disks at any size, so that sizes can be compared.
            scenario.vary_nodes(&mut rng.fork(), clusters);
        } else {
            scenario.vary_nodes(&mut rng, clusters);
        }
        scenario.uploads = choices.uploads;
        scenario.nodes.iter_mut().for_each(|node| node.slots = choices.slots.unwrap_or(node.slots));
        scenario.wires = Wires::draw(&mut rng, count);
        scenario.disks = Disks::draw(&mut rng);
        scenario.monitoring = choices.has_sensors.then(Monitoring::default);
        let is_free = choices.program.is_none() && choices.nodes.is_none();
        if let Some(program) = choices.program {
            // A user's program shows the real figures, but for checkpoints that faults can meet.
            if choices.faults != Faults::None && rng.bool() {
                scenario.tuning.checkpoint_closures = program.closures as u64 / 5 + 10;
            }
            let cores = cores_max(&program.plan);
            if scenario.nodes.iter().all(|node| node.slots < cores) {
                scenario.nodes.iter_mut().filter(|node| node.slots > 0).for_each(|node| node.slots = cores);
            }
            scenario.nodes.iter_mut().for_each(|node| node.equip_for(&program.plan));
            scenario.submit(program, rng.usize(0..count), Duration::ZERO);
        } else {
            scenario.tuning = small_tuning(&mut rng);
            scenario.generate_jobs(&mut rng, &mut programs, choices.faults)?;
        }
        if choices.has_queues {
            scenario.share(&mut rng);
        }
        let closures = scenario.jobs.iter().map(|job| job.program.closures as u64).sum();
        scenario.faults = choices.faults.draw(&mut rng, count, clusters, closures);
        if scenario.jobs.iter().any(|job| !job.visits.is_empty()) {
            scenario
                .faults
                .iter_mut()
                .filter(|_| rng.u32(0..100) < 35)
                .for_each(|fault| fault.cue = Cue::Addition);
        }
        scenario.heals_after = Duration::from_millis(pick(&mut rng, &[0, 2000, 8000, 20_000]));
        if choices.nodes.is_none() && choices.faults.has_crashes() && rng.u32(0..100) < 20 {
            scenario.add_transient_nodes(&mut rng);
        }
        match &choices.crowd {
            Some(crowd) => scenario.gather(crowd),
            None if is_free => scenario.draw_volunteers(),
            None => {}
        }
        Ok(scenario)
    }

    /// Each is like one of the others, and joins by itself. Their lives may end within a job, or even within a join.
    fn add_transient_nodes(&mut self, rng: &mut Rng) {
        let count = self.nodes.len();
        for _ in count..(count + rng.usize(1..5)).min(SMALL_WORLD_NODES_MAX) {
            let like = self.nodes[rng.usize(0..count)].clone();
            let most = pick(rng, &[100, 600, 600, 3000, 12_000]);
            self.nodes.push(NodeSpec {
                slots: like.slots.max(1),
                joins_at: Some(moment(rng)),
                fits_all: false,
                lifetime: Some(Duration::from_millis(rng.u64(most / 3..=most))),
                idle_exit: rng.bool().then(|| moment(rng) + Duration::from_millis(1)),
                ..like
            });
        }
    }

    fn generate_jobs(&mut self, rng: &mut Rng, programs: &mut Rng, faults: Faults) -> Result<(), BadProgram> {
        let count = self.nodes.len();
        for _ in 0..pick(programs, &[1, 1, 1, 1, 2, 3]) {
            let deadly = programs.u32(0..100) < 3 && faults.has_crashes();
            let generated = generate(programs, deadly)?;
            // Only a world without a cache shows when blocks are freed.
            if generated.lingers {
                (self.disks.room, self.tuning.checkpoint_closures) =
                    (0, Tuning::default().checkpoint_closures);
            }
            if generated.is_demanding {
                self.nodes.iter_mut().for_each(|node| node.vary_gear(rng));
                (0..rng.u32(1..3)).for_each(|_| self.nodes[rng.usize(0..count)].strengthen());
            }
            let job = self.submit(generated.program, rng.usize(0..count), moment(rng));
            let visit = |addition| Visit { addition, node: rng.usize(0..count), after: moment(rng) };
            job.visits = generated.additions.into_iter().map(visit).collect();
            job.searches = (0..pick(rng, &[0, 0, 0, 1, 2])).map(|_| moment(rng)).collect();
            job.close_after = (job.program.plan.is_open && rng.u32(0..100) < 10).then(|| moment(rng));
            job.cancel_after = (rng.u32(0..100) < 4).then(|| moment(rng));
            job.suspension = (rng.u32(0..100) < 8).then(|| (moment(rng), moment(rng) * 4));
            job.fail_fast = rng.u32(0..100) < 6;
        }
        if rng.u32(0..100) < 12 {
            let JobSpec { program, visits, .. } = self.jobs[0].clone();
            let again = self.submit(program, rng.usize(0..count), moment(rng));
            (again.resumes, again.visits) = (Some(0), visits);
        }
        Ok(())
    }

    fn vary_nodes(&mut self, rng: &mut Rng, clusters: usize) {
        let count = self.nodes.len();
        let small = count <= SMALL_WORLD_NODES_MAX;
        let joining = if small { pick(rng, &[0, 0, 30, 100]) } else { 0 };
        let hidden = if small { pick(rng, &[0, 0, 0, 30]) } else { 0 };
        // A whole cluster may enter late, as a batch allocation does.
        let late = (small && rng.u32(0..100) < 20).then(|| (rng.usize(0..clusters).max(1), moment(rng) * 10));
        for (position, node) in self.nodes.iter_mut().enumerate() {
            node.slots = pick(rng, &[0, 1, 1, 2, 2, 4]);
            if small && position >= clusters {
                node.cluster = if rng.bool() { 0 } else { rng.usize(0..clusters) };
            }
            node.joins_at = (position > 0 && rng.u32(0..100) < joining).then(|| moment(rng));
            node.joins_at =
                late.filter(|(cluster, _)| *cluster == node.cluster).map(|(_, at)| at).or(node.joins_at);
            node.dials_only = position > 0 && rng.u32(0..100) < hidden;
        }
        if !small && rng.bool() {
            self.nodes[count - 1].joins_at = Some(moment(rng));
        }
        if self.nodes.iter().all(|node| node.slots == 0) {
            self.nodes[rng.usize(0..count)].slots = 2;
        }
    }
}

/// Limits that small worlds reach.
fn small_tuning(rng: &mut Rng) -> Tuning {
    let usual = Tuning::default();
    Tuning {
        monitoring: true,
        checkpoint_closures: pick(rng, &[3, 10, 40, usual.checkpoint_closures, usual.checkpoint_closures]),
        costly: pick(rng, &[Duration::from_millis(1), Duration::from_millis(30), usual.costly, usual.costly]),
        cache_bytes: pick(rng, &[0, 300_000, usual.cache_bytes]),
        log_bytes: pick(rng, &[200, 4000, usual.log_bytes]),
        batch: pick(rng, &[usual.batch, usual.batch * 25]),
        ..usual
    }
}

impl Disks {
    fn draw(rng: &mut Rng) -> Self {
        Self {
            write: Duration::from_micros(pick(rng, &[5, 20, 300])),
            sync: Duration::from_micros(pick(rng, &[100, 1000, 1000, 15_000])),
            room: pick(rng, &[0, 100_000, 1 << 30, 1 << 40]),
        }
    }
}

impl Wires {
    /// Nobody joins hundreds of nodes by the slowest links.
    fn draw(rng: &mut Rng, nodes: usize) -> Self {
        let near = Duration::from_micros(pick(rng, &[10, 50, 50, 400]));
        let far = Duration::from_micros(pick(rng, &[500, 2000, 20_000]));
        let slowest = if nodes >= VAST_WORLD_NODES_MIN { 100_000_000 } else { 2_000_000 };
        let bytes_per_second = pick(rng, &[slowest, 100_000_000, 1_000_000_000]);
        let (stalls, stall) = (pick(rng, &[0, 0, 10, 100]), Duration::from_millis(pick(rng, &[2, 20, 150])));
        let flush = Duration::from_micros(pick(rng, &[2, 10, 100]));
        Self { near, far, bytes_per_second, stalls, stall, flush, launch: flush * 4 }
    }
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(0..choices.len())]
}

/// A time on any scale from that of a message to that of a job.
fn moment(rng: &mut Rng) -> Duration {
    let most = pick(rng, &[0, 1000, 10_000, 100_000, 300_000]);
    Duration::from_micros(rng.u64(0..=most))
}
