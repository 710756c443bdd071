//! Users who share a world through two queues, `all` and its child `part`, and what an operator does meanwhile.

use std::fmt::Write;
use std::time::Duration;

use fastrand::Rng;
use ride_access::Owner;
use ride_site::Terms;

use crate::gear::cores_max;
use crate::scenario::pick;
use crate::{Program, Scenario};

pub(crate) const USERS: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Sharing {
    /// No job is taken before the voters have these.
    pub rules: Rules,
    /// Each comes so long after the answer to the one before.
    pub orders: Vec<(Duration, Order)>,
    /// Whether all closures are alike and every user could fill every slot, so that each must get its part.
    pub is_saturated: bool,
}

/// Those of the queue `all`, but where they name `part`.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Positions in [`Scenario::nodes`]. Without them, `part` has all nodes.
    pub part: Option<Vec<usize>>,
    pub slots_per_job: Option<u32>,
    pub slots_per_user: Option<u32>,
    pub slots_per_user_in_part: Option<u32>,
    pub running_jobs_per_user: Option<u32>,
    pub job_time: Option<Duration>,
    pub is_first_come: bool,
}

/// Nodes and users go by their numbers.
#[derive(Clone, Debug)]
pub enum Order {
    Configure(Rules),
    Block { node: usize, drains: bool },
    Unblock(usize),
    Hold(usize),
    Release(usize),
}

/// Whose a job is, and where it goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tenant {
    pub user: usize,
    pub is_in_part: bool,
    pub priority: i32,
}

pub(crate) fn user_name(user: usize) -> String {
    format!("tenant-{user}")
}

impl Tenant {
    pub(crate) fn terms(self, others: Terms) -> Terms {
        let owner = Some(Owner { user: user_name(self.user), organisation: None });
        let queue = Some(if self.is_in_part { "part" } else { "all" }.to_owned());
        Terms { owner, queue, priority: self.priority, ..others }
    }
}

impl Rules {
    pub(crate) fn text(&self) -> String {
        let policy = if self.is_first_come { "first-come" } else { "fair-share" };
        let mut text = format!("[queue]\nall.policy = '{policy}'\npart.parent = 'all'\n");
        let hosts = |part: &Vec<usize>| Vec::from_iter(part.iter().map(|node| format!("node-{node}")));
        let values = [
            ("all.slots_per_job", self.slots_per_job.map(|most| most.to_string())),
            ("all.slots_per_user", self.slots_per_user.map(|most| most.to_string())),
            ("part.slots_per_user", self.slots_per_user_in_part.map(|most| most.to_string())),
            ("all.running_jobs_per_user", self.running_jobs_per_user.map(|most| most.to_string())),
            ("all.job_time", self.job_time.map(|time| format!("'{}s'", time.as_secs()))),
            ("part.nodes.hosts", self.part.as_ref().map(|part| format!("{:?}", hosts(part)))),
        ];
        for (key, value) in values {
            value.into_iter().for_each(|value| _ = writeln!(text, "{key} = {value}"));
        }
        text
    }

    /// No quota is less than `cores`, or a job would be refused.
    fn draw(rng: &mut Rng, nodes: usize, cores: u32) -> Self {
        let mut slots =
            || pick(rng, &[None, None, Some(1), Some(2), Some(3), Some(6)]).map(|most| cores.max(most));
        Self {
            slots_per_job: slots(),
            slots_per_user: slots(),
            slots_per_user_in_part: slots(),
            part: Some((0..nodes).filter(|_| rng.u32(0..3) > 0).collect()),
            running_jobs_per_user: pick(rng, &[None, Some(1), Some(2)]),
            job_time: None,
            is_first_come: rng.bool(),
        }
    }
}

impl Scenario {
    /// Adds jobs that keep the slots busy, deals all jobs to users, and draws rules and orders.
    pub(crate) fn share(&mut self, rng: &mut Rng) {
        let nodes = self.nodes.len();
        for _ in 0..rng.u32(1..5) {
            let (ms, count) = pick(rng, &[(5, 60), (60, 30), (400, 20), (3000, 8)]);
            let text = format!("Nap.i : 'sim ms={ms}' for i in 0..{count};");
            let program = Program::in_memory(&text, Default::default()).expect("the program is sound");
            self.submit(program, rng.usize(0..nodes), Duration::from_millis(rng.u64(0..300)));
        }
        for job in 0..self.jobs.len() {
            let user =
                self.jobs[job].resumes.map_or(rng.usize(0..USERS), |first| self.jobs[first].tenant.user);
            self.jobs[job].tenant =
                Tenant { user, is_in_part: rng.bool(), priority: pick(rng, &[0, 0, 0, 1, -1]) };
        }
        let cores = self.jobs.iter().map(|job| cores_max(&job.program.plan)).max().unwrap_or(1);
        let order = |_| {
            let (node, user) = (rng.usize(0..nodes), rng.usize(0..USERS));
            let order = match rng.u32(0..10) {
                0..3 => Order::Configure(Rules::draw(rng, nodes, cores)),
                3..6 => Order::Block { node, drains: rng.bool() },
                6 => Order::Unblock(node),
                7..9 => Order::Hold(user),
                _ => Order::Release(user),
            };
            (Duration::from_millis(pick(rng, &[0, 100, 400, 2000])), order)
        };
        let orders = (0..[0, 2, 6][self.seed as usize % 3]).map(order).collect();
        self.sharing = Some(Sharing { rules: Rules::draw(rng, nodes, cores), orders, is_saturated: false });
    }
}
