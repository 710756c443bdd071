//! The tables of the settings that give the queues. `docs/queues.md` is their manual.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use ride_overlay::NodeId;
use ride_queue::{NodeSet, PRIORITIES, People, PolicyName, Queue, Queues, Quota, Times};
use serde::Deserialize;
use toml::Spanned;

use super::file::{Flaw, check_name, duration, flaw};

const QUEUES_MAX: usize = 1024;
const DEPTH_MAX: usize = 16;
const COUNT_MAX: u32 = 1_000_000;
const TIMES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(10 * 31_557_600);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct QueuesTable {
    default: Option<Spanned<String>>,
    half_life: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct QueueTable {
    parent: Option<Spanned<String>>,
    nodes: Option<NodesTable>,
    submit: Option<People>,
    operate: People,
    policy: Option<PolicyName>,
    priority: Option<Spanned<i32>>,
    priorities: BTreeMap<String, Spanned<i32>>,
    shares: BTreeMap<String, Spanned<u32>>,
    job_time: Option<Spanned<String>>,
    closure_time: Option<Spanned<String>>,
    closure_time_max: Option<Spanned<String>>,
    slots_per_job: Option<Spanned<u32>>,
    slots_per_user: Option<Spanned<u32>>,
    running_jobs: Option<Spanned<u32>>,
    running_jobs_per_user: Option<Spanned<u32>>,
    waiting_jobs: Option<Spanned<u32>>,
    waiting_jobs_per_user: Option<Spanned<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NodesTable {
    tags: Vec<String>,
    clusters: Vec<String>,
    hosts: Vec<String>,
    ids: Vec<Spanned<String>>,
}

impl QueuesTable {
    pub(super) fn read(self, tables: BTreeMap<Spanned<String>, QueueTable>) -> Result<Queues, Flaw> {
        let mut queues = Queues::default();
        queues.half_life = duration(self.half_life, TIMES)?.unwrap_or(queues.half_life);
        let parents = Vec::from_iter(tables.values().filter_map(|table| table.parent.clone()));
        for (name, table) in tables {
            check_name(&name, "queues", queues.by_name.len(), QUEUES_MAX)?;
            queues.by_name.insert(name.get_ref().clone(), table.read(name.into_inner())?);
        }
        let mut named = parents.iter().chain(&self.default);
        if let Some(unknown) = named.find(|name| !queues.by_name.contains_key(name.get_ref())) {
            return Err(flaw(unknown, format!("there is no `[queue.{:.64}]`", unknown.get_ref())));
        }
        for parent in &parents {
            let ancestors = queues.chain(Some(parent.get_ref())).take(DEPTH_MAX);
            if ancestors.clone().skip(1).any(|queue| queue.name == *parent.get_ref()) {
                return Err(flaw(parent, format!("the queue `{}` lies within itself", parent.get_ref())));
            }
            if ancestors.count() == DEPTH_MAX {
                return Err(flaw(parent, format!("the parents go in a circle, or over {DEPTH_MAX} deep")));
            }
        }
        let is_obvious = |name: &&String| queues.by_name.len() == 1 || *name == "default";
        queues.default =
            self.default.map(Spanned::into_inner).or(queues.by_name.keys().find(is_obvious).cloned());
        Ok(queues)
    }
}

impl QueueTable {
    fn read(self, name: String) -> Result<Queue, Flaw> {
        let counts = [
            (Quota::SlotsPerJob, self.slots_per_job, 1),
            (Quota::SlotsPerUser, self.slots_per_user, 1),
            (Quota::RunningJobs, self.running_jobs, 0),
            (Quota::RunningJobsPerUser, self.running_jobs_per_user, 0),
            (Quota::WaitingJobs, self.waiting_jobs, 0),
            (Quota::WaitingJobsPerUser, self.waiting_jobs_per_user, 0),
        ];
        let mut quotas = BTreeMap::new();
        for (quota, count, least) in counts {
            quotas.extend(
                count.map(|count| number(count, least..=COUNT_MAX)).transpose()?.map(|most| (quota, most)),
            );
        }
        let closure_max = duration(self.closure_time_max, TIMES)?;
        let closure = duration(self.closure_time, *TIMES.start()..=closure_max.unwrap_or(*TIMES.end()))?;
        Ok(Queue {
            name,
            parent: self.parent.map(Spanned::into_inner),
            nodes: self.nodes.map(NodesTable::read).transpose()?,
            submitters: self.submit,
            operators: self.operate,
            policy: self.policy,
            priority: self.priority.map(|priority| number(priority, PRIORITIES)).transpose()?,
            priorities: by_user(self.priorities, PRIORITIES)?,
            shares: by_user(self.shares, 1..=COUNT_MAX)?,
            quotas,
            times: Times { job: duration(self.job_time, TIMES)?, closure, closure_max },
        })
    }
}

impl NodesTable {
    fn read(self) -> Result<NodeSet, Flaw> {
        let id = |text: &Spanned<String>| {
            let id = u64::from_str_radix(text.get_ref(), 16).ok().map(NodeId);
            id.filter(|id| id.to_string() == *text.get_ref())
                .ok_or_else(|| flaw(text, "write a node's id in full, as `ride nodes` shows it"))
        };
        let ids = self.ids.iter().map(id).collect::<Result<_, _>>()?;
        Ok(NodeSet { tags: self.tags, clusters: self.clusters, hosts: self.hosts, ids })
    }
}

fn number<T: PartialOrd + Display>(value: Spanned<T>, bounds: RangeInclusive<T>) -> Result<T, Flaw> {
    match bounds.contains(value.get_ref()) {
        true => Ok(value.into_inner()),
        false => Err(flaw(&value, format!("the number must be from {} to {}", bounds.start(), bounds.end()))),
    }
}

fn by_user<T: PartialOrd + Display + Clone>(
    values: BTreeMap<String, Spanned<T>>,
    bounds: RangeInclusive<T>,
) -> Result<BTreeMap<String, T>, Flaw> {
    values.into_iter().map(|(user, value)| Ok((user, number(value, bounds.clone())?))).collect()
}
