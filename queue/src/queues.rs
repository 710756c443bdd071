//! The queues as the settings give them, and what a child has from its parents.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use ride_access::{Actor, Denial, Owner};
use ride_overlay::{Member, NodeId};
use serde::{Deserialize, Serialize};

use crate::{Limit, PolicyName, Quota};

/// Those of queues, users and jobs alike.
pub const PRIORITIES: RangeInclusive<i32> = -1_000_000..=1_000_000;

/// Every parent is among them, and none is its own ancestor.
#[derive(Clone, Debug, PartialEq)]
pub struct Queues {
    pub by_name: BTreeMap<String, Queue>,
    pub default: Option<String>,
    /// After this long, usage counts half.
    pub half_life: Duration,
}

/// What it leaves unset, it has from its parent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub name: String,
    pub parent: Option<String>,
    pub nodes: Option<NodeSet>,
    pub submitters: Option<People>,
    pub operators: People,
    pub policy: Option<PolicyName>,
    pub priority: Option<i32>,
    /// By user.
    pub priorities: BTreeMap<String, i32>,
    pub shares: BTreeMap<String, u32>,
    pub quotas: BTreeMap<Quota, u32>,
    pub times: Times,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Times {
    /// The longest that a job may run.
    pub job: Option<Duration>,
    /// The limit of a closure that has no `time`, and the most that any has.
    pub closure: Option<Duration>,
    pub closure_max: Option<Duration>,
}

/// The nodes that match any of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSet {
    pub tags: Vec<String>,
    pub clusters: Vec<String>,
    pub hosts: Vec<String>,
    pub ids: Vec<NodeId>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct People {
    pub users: Vec<String>,
    pub organisations: Vec<String>,
}

impl Times {
    /// The time limit of a closure that asks for this one.
    pub fn limit_for(&self, own: Option<Duration>) -> Option<Duration> {
        own.or(self.closure).into_iter().chain(self.closure_max).min()
    }
}

impl NodeSet {
    pub fn has(&self, member: &Member) -> bool {
        self.ids.contains(&member.id)
            || self.hosts.contains(&member.host)
            || self.clusters.contains(&member.cluster)
            || self.tags.iter().any(|tag| member.tags.contains(tag))
    }
}

impl People {
    fn has(&self, Owner { user, organisation }: &Owner) -> bool {
        self.users.contains(user) || organisation.as_ref().is_some_and(|own| self.organisations.contains(own))
    }
}

impl Default for Queues {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), default: None, half_life: Duration::from_secs(24 * 3600) }
    }
}

impl Queues {
    /// A queue, its parent, and so on. It is empty if there is no such queue.
    pub fn chain(&self, name: Option<&str>) -> impl Iterator<Item = &Queue> + Clone + use<'_> {
        let first = name.and_then(|name| self.by_name.get(name));
        std::iter::successors(first, |queue| self.by_name.get(queue.parent.as_ref()?))
    }

    /// The queue of a job that was submitted to this one. With no queues at all, a job is in none.
    pub fn of<'a>(&'a self, submitted_to: Option<&'a str>) -> Option<&'a str> {
        submitted_to.or(self.default.as_deref()).filter(|_| !self.by_name.is_empty())
    }

    pub fn is_within(&self, name: Option<&str>, outer: &str) -> bool {
        self.chain(name).any(|queue| queue.name == outer)
    }

    pub fn has_node(&self, name: &str, member: &Member) -> bool {
        self.node_sets(Some(name)).all(|set| set.has(member))
    }

    /// Those that a node of the queue is in.
    pub fn node_sets(&self, name: Option<&str>) -> impl Iterator<Item = &NodeSet> + use<'_> {
        self.chain(name).filter_map(|queue| queue.nodes.as_ref())
    }

    /// Its own quotas, and its ancestors'.
    pub fn limits(&self, name: Option<&str>, wanted: &[Quota]) -> Vec<Limit> {
        let of = |queue: &Queue, quota: Quota| {
            Some(Limit { most: *queue.quotas.get(&quota)?, quota, queue: queue.name.clone() })
        };
        self.chain(name).flat_map(|queue| wanted.iter().filter_map(move |&quota| of(queue, quota))).collect()
    }

    pub fn times(&self, name: Option<&str>) -> Times {
        let all = self.chain(name).map(|queue| queue.times);
        Times {
            job: all.clone().filter_map(|times| times.job).min(),
            closure: all.clone().find_map(|times| times.closure),
            closure_max: all.filter_map(|times| times.closure_max).min(),
        }
    }

    /// The policy, and the queue that it is set for. All that have it from there are ordered together.
    pub fn policy(&self, name: Option<&str>) -> (PolicyName, Option<&str>) {
        let from = self.chain(name).find(|queue| queue.policy.is_some() || queue.parent.is_none());
        (from.and_then(|queue| queue.policy).unwrap_or_default(), from.map(|queue| queue.name.as_str()))
    }

    /// That of the queue and that of the user in it, together.
    pub fn priority(&self, name: Option<&str>, user: &str) -> i32 {
        self.chain(name).find_map(|queue| queue.priority).unwrap_or(0)
            + self.chain(name).find_map(|queue| queue.priorities.get(user)).unwrap_or(&0)
    }

    pub fn share(&self, name: Option<&str>, user: &str) -> u32 {
        *self.chain(name).find_map(|queue| queue.shares.get(user)).unwrap_or(&1)
    }

    pub fn is_operated_by(&self, name: Option<&str>, actor: &Actor) -> bool {
        let is_named = |owner| self.chain(name).any(|queue| queue.operators.has(owner));
        actor.administers() || actor.owner().is_some_and(is_named)
    }

    pub fn is_open_to(&self, name: &str, actor: &Actor) -> bool {
        let admits = |queue: &Queue| {
            queue.submitters.as_ref().is_none_or(|people| actor.owner().is_some_and(|own| people.has(own)))
                || self.is_operated_by(Some(&queue.name), actor)
        };
        self.chain(Some(name)).all(admits)
    }

    /// Blocking a node takes it from all its queues. So each must be the actor's, or lie around one that is.
    pub fn may_block(&self, member: &Member, actor: &Actor) -> bool {
        let all = self.by_name.keys().map(String::as_str).filter(|name| self.has_node(name, member));
        let own = Vec::from_iter(all.clone().filter(|name| self.is_operated_by(Some(name), actor)));
        let is_covered = |name| own.iter().any(|own| self.is_within(Some(own), name));
        actor.administers() || (!own.is_empty() && all.into_iter().all(is_covered))
    }

    /// The queue that gets a job for which the actor names this one, or none.
    pub fn choose(&self, named: Option<&str>, actor: &Actor) -> Result<Option<String>, Denial> {
        let others = || {
            let open = self.by_name.keys().filter(|name| self.is_open_to(name, actor));
            match Vec::from_iter(open.map(String::as_str)).join(", ") {
                _ if self.by_name.is_empty() => "the network has no queues".to_owned(),
                names if names.is_empty() => "no queue is open to you".to_owned(),
                names => format!("`--queue` takes one of these: {names}"),
            }
        };
        match named.or(self.default.as_deref()) {
            None if self.by_name.is_empty() => Ok(None),
            None => Err(Denial::invalid(format!("there is no default queue; {}", others()))),
            Some(name) if !self.by_name.contains_key(name) => {
                Err(Denial::invalid(format!("there is no queue `{name:.64}`; {}", others())))
            }
            Some(name) if !self.is_open_to(name, actor) => {
                Err(Denial::forbidden(format!("the queue `{name}` is closed to you; {}", others())))
            }
            Some(name) => Ok(Some(name.to_owned())),
        }
    }
}
