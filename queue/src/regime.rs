//! What the voters keep beside the settings, and how they give waiting jobs their places among the running ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use crate::policy::{self, Contender};
use crate::{Allotment, Blocking, Limit, PolicyName, Queues, Quota, Rank, Reason, Usage};

/// A running job counts this much, divided by its user's share.
const JOB_LOAD: u64 = 1 << 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Regime {
    pub blocked: BTreeMap<NodeId, Blocking>,
    pub holds: BTreeSet<Hold>,
    pub usage: Usage,
    /// The version of the log at which a job last moved to another queue.
    pub moved: u64,
}

/// On a user's jobs in a queue and its descendants, or else on all of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hold {
    pub user: String,
    pub queue: Option<String>,
}

/// A job that has not ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Applicant<'a> {
    pub job: u64,
    pub user: &'a str,
    /// The one that it was submitted to.
    pub queue: Option<&'a str>,
    pub priority: i32,
    /// No more of its priority than this counts against other users.
    pub ceiling: i32,
    pub is_suspended: bool,
    /// It runs no code, so it waits for nothing and counts for nothing.
    pub is_dry: bool,
    /// It keeps a place for as long as it may run, whatever becomes of the quotas.
    pub has_place: bool,
    /// A gang has one, from [`Regime::stamp`].
    pub stamp: Option<u64>,
}

/// How many jobs there are in each queue with its descendants: in all, and of each user.
#[derive(Default)]
struct Counts<'a>(BTreeMap<(&'a str, Option<&'a str>), u32>);

impl Regime {
    /// One for each applicant. Those with no reason to wait have places now, unless they are suspended.
    pub fn line_up(&self, queues: &Queues, applicants: &[Applicant<'_>]) -> Vec<Allotment> {
        let mut allotments = Vec::from_iter(applicants.iter().map(|applicant| self.allot(queues, applicant)));
        keep_turns(&mut allotments);
        swap_seniorities(&mut allotments);
        let (mut counts, mut running, mut waiting) = (Counts::default(), Vec::new(), Vec::new());
        for (at, (applicant, allotment)) in applicants.iter().zip(&allotments).enumerate() {
            if (applicant.is_suspended && !applicant.has_place)
                || applicant.is_dry
                || allotment.reason.is_some()
            {
                continue;
            }
            if applicant.has_place {
                counts.add(queues, applicant);
                running.push(at);
            } else {
                waiting.push(at);
            }
        }
        let mut refusals = Vec::new();
        self.in_order(applicants, &allotments, &running, &waiting, |at| {
            let full = counts.full(queues, &applicants[at], &Quota::RUNNING);
            let has_room = full.is_none();
            match full {
                Some(limit) => refusals.push((at, limit)),
                None => counts.add(queues, &applicants[at]),
            }
            has_room
        });
        refusals.into_iter().for_each(|(at, limit)| allotments[at].reason = Some(Reason::Quota(limit)));
        allotments
    }

    /// The positions of these jobs, once they are lined up: the running ones, those that wait for their turn in the order
    /// in which it would come now, and the rest.
    pub fn order(&self, applicants: &[Applicant<'_>], allotments: &[Allotment]) -> Vec<usize> {
        let mut classes: [Vec<usize>; 3] = Default::default();
        for (at, (applicant, allotment)) in applicants.iter().zip(allotments).enumerate() {
            let class = match allotment.reason {
                None if !applicant.is_suspended => 0,
                Some(Reason::Quota(_)) => 1,
                _ => 2,
            };
            classes[class].push(at);
        }
        let mut order = Vec::new();
        for class in &classes {
            self.in_order(applicants, allotments, &order.clone(), class, |at| {
                order.push(at);
                true
            });
        }
        order
    }

    /// Where a new gang comes among the others. Their order must be the same on all nodes, and must not change as they
    /// hoard. By fair share it comes one step after its user's last, or else beside the first of all.
    pub fn stamp(queues: &Queues, others: &[Applicant<'_>], newcomer: &Applicant<'_>) -> u64 {
        let (queue, all) = (queues.of(newcomer.queue), others.iter().filter_map(|other| other.stamp));
        let own = others.iter().filter(|other| other.user == newcomer.user).filter_map(|other| other.stamp);
        let step = JOB_LOAD / u64::from(queues.share(queue, newcomer.user));
        match queues.policy(queue).0 {
            PolicyName::FirstCome => all.max(),
            PolicyName::FairShare => own.max().map(|last| last.saturating_add(step)).or(all.min()),
        }
        .unwrap_or(0)
    }

    /// The quota of waiting jobs that would be exceeded if this job waited beside these.
    pub fn lack_of_room<'a>(
        queues: &'a Queues,
        waiting: impl IntoIterator<Item = &'a Applicant<'a>>,
        newcomer: &Applicant<'a>,
    ) -> Option<Limit> {
        let mut counts = Counts::default();
        waiting
            .into_iter()
            .filter(|other| other.job != newcomer.job)
            .for_each(|other| counts.add(queues, other));
        counts.full(queues, newcomer, &Quota::WAITING)
    }

    fn allot(&self, queues: &Queues, applicant: &Applicant<'_>) -> Allotment {
        let &Applicant { job, user, priority, ceiling, .. } = applicant;
        let queue = queues.of(applicant.queue);
        let (policy, group) = queues.policy(queue);
        let covers = |hold: &Hold| {
            hold.user == user && hold.queue.as_ref().is_none_or(|outer| queues.is_within(queue, outer))
        };
        let reason = match queue.filter(|queue| !queues.by_name.contains_key(*queue)) {
            _ if applicant.is_dry || applicant.is_suspended => None,
            Some(removed) => Some(Reason::NoQueue(removed.to_owned())),
            None => self.holds.iter().any(covers).then_some(Reason::Held),
        };
        let rank = Rank {
            user: user.to_owned(),
            policy,
            group: group.map(str::to_owned),
            priority: queues.priority(queue, user).saturating_add(priority.min(ceiling)),
            own_priority: priority,
            share: queues.share(queue, user),
            turn: job,
            seniority: applicant.stamp.map(|stamp| (stamp, job)),
        };
        let (slot_limits, times) = (queues.limits(queue, &Quota::SLOTS), queues.times(queue));
        Allotment { queue: queue.map(str::to_owned), rank, slot_limits, times, reason }
    }

    /// Offers each of the `waiting` a place in its turn. One that takes it counts as running from then on.
    fn in_order(
        &self,
        applicants: &[Applicant<'_>],
        allotments: &[Allotment],
        running: &[usize],
        waiting: &[usize],
        mut takes: impl FnMut(usize) -> bool,
    ) {
        let mut loads = BTreeMap::<&str, u64>::new();
        running.iter().for_each(|&at| *loads.entry(applicants[at].user).or_default() += JOB_LOAD);
        let contender = |at: usize, loads: &BTreeMap<&str, u64>| {
            let rank @ Rank { user, share, .. } = &allotments[at].rank;
            let load = loads.get(user.as_str()).unwrap_or(&0);
            let user_has = (load / u64::from(*share), self.usage.of(user) / *share);
            Contender { job: applicants[at].job, rank, user_has, job_has: (0, Duration::ZERO) }
        };
        let mut lines = BTreeMap::<_, VecDeque<usize>>::new();
        for &at in waiting {
            let Rank { group, user, .. } = &allotments[at].rank;
            lines.entry((group, user)).or_default().push_back(at);
        }
        for line in lines.values_mut() {
            line.make_contiguous().sort_by(|&a, &b| contender(a, &loads).cmp_own(&contender(b, &loads)));
        }
        while let Some(first) =
            policy::first(lines.values().filter_map(|line| Some(contender(*line.front()?, &loads))))
            && let Some(at) =
                lines.get_mut(&(&first.rank.group, &first.rank.user)).and_then(VecDeque::pop_front)
        {
            *loads.entry(applicants[at].user).or_default() += if takes(at) { JOB_LOAD } else { 0 };
        }
    }
}

/// A job that its user puts before its earlier ones does not take their turns: they fall back to its own.
fn keep_turns(allotments: &mut [Allotment]) {
    let mut ranks = Vec::from_iter(allotments.iter_mut().map(|allotment| &mut allotment.rank));
    ranks.sort_by_key(|rank| (Reverse(rank.own_priority), rank.turn));
    let mut latest = BTreeMap::new();
    for Rank { user, group, priority, turn, .. } in ranks {
        let latest = latest.entry((&*user, &*group, *priority)).or_insert(*turn);
        *latest = u64::max(*turn, *latest);
        *turn = *latest;
    }
}

/// A user's gangs take their places in the order of their own priorities.
fn swap_seniorities(allotments: &mut [Allotment]) {
    let ranks = allotments.iter_mut().map(|allotment| &mut allotment.rank);
    let mut gangs = Vec::from_iter(ranks.filter(|rank| rank.seniority.is_some()));
    gangs.sort_by_key(|rank| (rank.user.clone(), rank.priority, rank.seniority));
    for own in gangs.chunk_by_mut(|a, b| (&a.user, a.priority) == (&b.user, b.priority)) {
        let places = Vec::from_iter(own.iter().map(|rank| rank.seniority));
        own.sort_by_key(|rank| Reverse(rank.own_priority));
        own.iter_mut().zip(places).for_each(|(rank, place)| rank.seniority = place);
    }
}

impl<'a> Counts<'a> {
    fn add(&mut self, queues: &'a Queues, applicant: &Applicant<'a>) {
        for queue in queues.chain(queues.of(applicant.queue)) {
            for user in [None, Some(applicant.user)] {
                *self.0.entry((&queue.name, user)).or_default() += 1;
            }
        }
    }

    /// One of these quotas that has no room for the applicant.
    fn full(&self, queues: &Queues, applicant: &Applicant<'_>, quotas: &[Quota]) -> Option<Limit> {
        queues.limits(queues.of(applicant.queue), quotas).into_iter().find(|limit| {
            let user = limit.quota.is_per_user().then_some(applicant.user);
            *self.0.get(&(limit.queue.as_str(), user)).unwrap_or(&0) >= limit.most
        })
    }
}
