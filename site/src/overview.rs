//! The overview of the queues and their jobs, as the leader shows it to one caller.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ride_access::Actor;
use ride_overlay::NodeId;
use ride_queue::{Allotment, Blocking, Hold, Limit, PolicyName, Quota, Reason, Times};
use serde::{Deserialize, Serialize};

use crate::canvass::Canvasser;
use crate::ledger::{Entry, Ledger};
use crate::{JobId, JobState, Terms};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    /// By name.
    pub queues: Vec<QueueRow>,
    /// Those that have not ended: the running ones, then those that wait for their turn in the order in which it would
    /// come now, then the rest.
    pub jobs: Vec<JobRow>,
    pub blocked: Vec<BlockedNode>,
    /// The caller's own, and those of the users and queues that it stands above.
    pub holds: Vec<Hold>,
    /// The slot time of those users, as far as it has not faded. The operator's jobs have the empty name.
    pub usage: Vec<(String, Duration)>,
    /// The members that the caller may block.
    pub blockable: Vec<NodeId>,
}

/// With what it has from its ancestors, and the jobs of its descendants.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueRow {
    pub name: String,
    pub parent: Option<String>,
    pub is_default: bool,
    pub policy: PolicyName,
    /// The members in it, and the slots of those that are not blocked.
    pub nodes: Vec<NodeId>,
    pub slots: u64,
    pub used_slots: u64,
    pub running: usize,
    pub waiting: usize,
    pub limits: Vec<Limit>,
    pub times: Times,
    pub is_open: bool,
    pub is_operated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRow {
    pub queue: Option<String>,
    pub state: JobState,
    /// As of a moment ago. They are not counted while no queue, owner or priority sets any job apart.
    pub slots: Option<u32>,
    /// Unless the caller may neither see the job nor operates its queue.
    pub details: Option<JobDetails>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDetails {
    pub job: JobId,
    pub file: String,
    pub submitted_at: u64,
    pub terms: Arc<Terms>,
    /// What counts against other users' jobs, with the priorities of its queue and its user.
    pub total_priority: i32,
    /// What counts against its queue's `job_time`.
    pub ran: Duration,
    pub reason: Option<Reason>,
    /// Whether the caller may reorder it, and whether it may suspend, resume and cancel it.
    pub is_movable: bool,
    pub is_managed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockedNode {
    pub id: NodeId,
    pub host: String,
    pub is_member: bool,
    /// Whether closures may still be running there.
    pub is_draining: bool,
}

impl Ledger {
    pub(crate) fn overview(&self, actor: &Actor, canvasser: Option<&Canvasser>) -> Overview {
        let (queues, regime, applicants) = (&self.head.settings.queues, &self.head.regime, self.applicants());
        let allotments = regime.line_up(queues, &applicants);
        let jobs = Vec::from_iter(regime.order(&applicants, &allotments).into_iter().filter_map(|at| {
            let job = JobId(applicants[at].job);
            Some(self.job_row(actor, canvasser, (job, self.jobs.get(&job)?), &allotments[at]))
        }));
        let blocked = regime.blocked.iter().map(|(&id, Blocking { host, .. })| {
            let (is_member, slots) =
                (self.view().rank(id).is_some(), canvasser.and_then(|m| m.turnout.blocked.get(&id)));
            let is_draining = is_member && !self.head.docket.lineup.jobs.is_empty() && slots != Some(&0);
            BlockedNode { id, host: host.clone(), is_member, is_draining }
        });
        let operated = applicants.iter().filter(|job| queues.is_operated_by(queues.of(job.queue), actor));
        let operated = BTreeSet::from_iter(operated.map(|job| job.user));
        let manages = |user: &str| actor.manages(self.head.accounts.owner(user).as_ref());
        let is_shown =
            |hold: &&Hold| manages(&hold.user) || queues.is_operated_by(hold.queue.as_deref(), actor);
        let usage = regime.usage.all().filter(|(user, _)| manages(user) || operated.contains(user));
        Overview {
            queues: queues.by_name.keys().map(|name| self.queue_row(actor, name, &jobs)).collect(),
            jobs,
            blocked: blocked.collect(),
            holds: regime.holds.iter().filter(is_shown).cloned().collect(),
            usage: usage.map(|(user, time)| (user.to_owned(), time)).collect(),
            blockable: self
                .view()
                .members()
                .iter()
                .map(|m| m.id)
                .filter(|&id| self.may_block(actor, id))
                .collect(),
        }
    }

    fn job_row(
        &self,
        actor: &Actor,
        canvasser: Option<&Canvasser>,
        (job, entry): (JobId, &Entry),
        allotment: &Allotment,
    ) -> JobRow {
        let (operates, is_managed) = (self.operates(actor, entry), actor.manages(entry.terms.owner.as_ref()));
        let ruled = || canvasser.filter(|_| entry.turn.has_place)?.rulings.jobs.get(&job.0)?.reason.clone();
        let details = (operates || self.shows(actor, entry)).then(|| JobDetails {
            job,
            file: entry.file.clone(),
            submitted_at: entry.submitted_at,
            terms: entry.terms.clone(),
            total_priority: allotment.rank.priority,
            ran: entry.turn.ran,
            reason: entry.turn.reason.clone().or_else(ruled),
            is_movable: operates || is_managed,
            is_managed,
        });
        let counted = canvasser.and_then(|canvasser| canvasser.turnout.jobs.get(&job.0)).map(|job| job.slots);
        let slots = counted.or((!entry.opened).then_some(0));
        let state = match entry.state() {
            JobState::Running if matches!(ruled(), Some(Reason::Gang(_))) => JobState::Waiting,
            state => state,
        };
        JobRow { queue: allotment.queue.clone(), state, slots, details }
    }

    fn queue_row(&self, actor: &Actor, name: &str, jobs: &[JobRow]) -> QueueRow {
        let (queues, queue) = (&self.head.settings.queues, Some(name));
        let members = self.view().members().iter().filter(|member| queues.has_node(name, member));
        let unblocked = members.clone().filter(|member| !self.head.regime.blocked.contains_key(&member.id));
        let jobs = jobs.iter().filter(|job| queues.is_within(job.queue.as_deref(), name));
        let running = jobs.clone().filter(|job| job.state == JobState::Running).count();
        QueueRow {
            name: name.to_owned(),
            parent: queues.chain(queue).nth(1).map(|parent| parent.name.clone()),
            is_default: queues.default.as_deref() == queue,
            policy: queues.policy(queue).0,
            nodes: members.map(|member| member.id).collect(),
            slots: unblocked.map(|member| u64::from(member.slots)).sum(),
            used_slots: jobs.clone().filter_map(|job| job.slots).map(u64::from).sum(),
            running,
            waiting: jobs.count() - running,
            limits: queues.limits(queue, &[Quota::SLOTS, Quota::RUNNING, Quota::WAITING].concat()),
            times: queues.times(queue),
            is_open: queues.is_open_to(name, actor),
            is_operated: queues.is_operated_by(queue, actor),
        }
    }
}
