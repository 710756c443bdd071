//! What terminals ask of the queues, and the leader's judgement of that.

use std::sync::Arc;

use ride_access::{Actor, Denial};
use ride_closure::count;
use ride_overlay::{Member, NodeId};
use ride_queue::{Applicant, Blocking, Hold, PRIORITIES, Quota};
use serde::{Deserialize, Serialize};

use crate::ledger::{Decree, Entry, Ledger, no_room};
use crate::{JobId, Reuse, Submission};

/// Each gets [`Reply::Done`](crate::Reply::Done) once the voters have it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum QueueChange {
    /// A node is named by its id or the beginning of that. A host's name stands for all its nodes.
    Block {
        node: String,
        drains: bool,
    },
    Unblock(String),
    /// Without a queue, in all that the caller operates.
    Hold(Hold),
    Release(Hold),
    Priority(JobId, i32),
    Move(JobId, Destination),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Destination {
    /// Before the other jobs of its queue, or if the caller does not operate that, before its user's others.
    First,
    Last,
    Queue(String),
}

impl Ledger {
    /// Gives a submission its queue, or says why it may have none. It has its owner already.
    pub(crate) fn judge_queue(&self, actor: &Actor, submission: &mut Submission) -> Result<(), Denial> {
        let (queues, terms) = (&self.head.settings.queues, Arc::make_mut(&mut submission.terms));
        // A repeat is not refused. The job may be gone by the time that it is logged, so it gets no new terms.
        if let Some((_, Entry { terms: taken, .. })) = self.job_of(submission.token) {
            (terms.queue, terms.priority, terms.ceiling) =
                (taken.queue.clone(), taken.priority, taken.ceiling);
            return Ok(());
        }
        if let Some(gang) = &terms.gang {
            gang.check(&submission.plan).map_err(Denial::invalid)?;
            if terms.volunteers.is_some() {
                return Err(Denial::invalid("the ranks of an MPI job cannot run on volunteers"));
            }
        }
        check_priority(terms.priority)?;
        terms.queue = queues.choose(terms.queue.as_deref(), actor)?;
        terms.ceiling = if queues.is_operated_by(terms.queue.as_deref(), actor) { terms.priority } else { 0 };
        if submission.reuse == Reuse::DryRun {
            return Ok(());
        }
        let newcomer = submission.terms.applicant(JobId(self.head.docket.next_job));
        self.check_fit(submission, &newcomer)
    }

    pub(crate) fn judge_change(&self, actor: &Actor, change: QueueChange) -> Result<Decree, Denial> {
        match change {
            QueueChange::Block { node, drains } => {
                let members = self.view().members().iter().map(|member| (member.id, member.host.as_str()));
                let nodes = self.nodes_named(actor, &node, members, "no node")?.into_iter();
                Ok(Decree::Block(
                    nodes.map(|(id, host)| (id, Blocking { host: host.to_owned(), drains })).collect(),
                ))
            }
            QueueChange::Unblock(node) => {
                let members = self.view().members().iter().map(|member| (member.id, member.host.as_str()));
                let away =
                    self.head.regime.blocked.iter().filter(|(id, _)| self.view().member(**id).is_none());
                let all = members.chain(away.map(|(id, blocking)| (*id, blocking.host.as_str())));
                let nodes = self.nodes_named(actor, &node, all, "no member and no blocked node")?;
                Ok(Decree::Unblock(nodes.into_iter().map(|(id, _)| id).collect()))
            }
            QueueChange::Hold(hold) => self.holds(actor, hold).map(Decree::Hold),
            QueueChange::Release(hold) => self.release(actor, hold).map(Decree::Release),
            QueueChange::Priority(job, priority) => self.prioritise(actor, job, check_priority(priority)?),
            QueueChange::Move(job, Destination::Queue(queue)) => self.transfer(actor, job, &queue),
            QueueChange::Move(job, end) => {
                let priority = self.priority_at(actor, job, matches!(end, Destination::First))?;
                self.prioritise(actor, job, priority.clamp(*PRIORITIES.start(), *PRIORITIES.end()))
            }
        }
    }

    pub(crate) fn operates(&self, actor: &Actor, entry: &Entry) -> bool {
        let queues = &self.head.settings.queues;
        queues.is_operated_by(queues.of(entry.terms.queue.as_deref()), actor)
    }

    pub(crate) fn may_block(&self, actor: &Actor, node: NodeId) -> bool {
        let is_theirs = |member: &Member| self.head.settings.queues.may_block(member, actor);
        actor.administers() || self.view().member(node).is_some_and(is_theirs)
    }

    /// Whether the quotas of the applicant's queue would ever let it run, and have room for it if it must wait.
    fn check_fit(&self, submission: &Submission, applicant: &Applicant<'_>) -> Result<(), Denial> {
        let (queues, plan) = (&self.head.settings.queues, &submission.plan);
        let widest = plan.rules.iter().enumerate().map(|(id, rule)| (rule.options.cores_for(0), id)).max();
        let narrowest = queues.limits(applicant.queue, &Quota::SLOTS).into_iter().min();
        if let Some(((cores, rule), limit)) =
            widest.zip(narrowest).filter(|((cores, _), limit)| *cores > limit.most)
        {
            let (place, cores) = (plan.show_closure(rule, &[]), count(cores, "core"));
            return Err(Denial::invalid(format!("{place} needs {cores}, and {limit}")));
        }
        if let Some(gang) = &submission.terms.gang
            && let Some(limit) = queues
                .limits(applicant.queue, &Quota::SLOTS)
                .into_iter()
                .filter(|limit| limit.most < gang.slots)
                .min()
        {
            return Err(Denial::invalid(format!(
                "the job needs {} at once, and {limit}",
                count(gang.slots, "slot")
            )));
        }
        let Some(limit) = self.lack_of_room(applicant) else { return Ok(()) };
        let mut applicants = self.applicants();
        applicants.retain(|other| other.job != applicant.job);
        applicants.push(*applicant);
        let allotment = self.head.regime.line_up(queues, &applicants).pop();
        match applicant.is_suspended || allotment.is_some_and(|allotment| allotment.reason.is_some()) {
            true => Err(Denial::invalid(no_room(&limit))),
            false => Ok(()),
        }
    }

    /// `none` is the subject of the sentence that says that there is no such node.
    fn nodes_named<'a>(
        &self,
        actor: &Actor,
        name: &str,
        all: impl Iterator<Item = (NodeId, &'a str)>,
        none: &str,
    ) -> Result<Vec<(NodeId, &'a str)>, Denial> {
        let is_meant = |(id, host): &(NodeId, &str)| *host == name || id.to_string().starts_with(name);
        let mut nodes = Vec::from_iter(all.filter(|node| !name.is_empty() && is_meant(node)));
        if nodes.iter().any(|(_, host)| *host == name) {
            nodes.retain(|(_, host)| *host == name);
        } else if nodes.len() != 1 {
            return Err(Denial::invalid(match nodes.len() {
                0 => format!("{none} has the host or id `{name:.64}`; `ride nodes` lists the members"),
                _ => format!("`{name}` fits several nodes; give more of an id from `ride nodes`"),
            }));
        }
        match nodes.iter().find(|(id, _)| !self.may_block(actor, *id)) {
            Some((id, _)) => Err(Denial::forbidden(format!(
                "only an administrator, or an operator of all the queues of node {id}, may block or unblock it"
            ))),
            None => Ok(nodes),
        }
    }

    fn holds(&self, actor: &Actor, Hold { user, queue }: Hold) -> Result<Vec<Hold>, Denial> {
        let queues = &self.head.settings.queues;
        if let Some(name) = queue.as_ref().filter(|name| !queues.by_name.contains_key(*name)) {
            return Err(Denial::invalid(format!("there is no queue `{name:.64}`; `ride queues` lists them")));
        }
        let is_theirs = |queue: &Option<String>| queues.is_operated_by(queue.as_deref(), actor);
        let tops = queues.by_name.values().filter(|own| queue.is_none() && !is_theirs(&own.parent));
        let scopes = tops.map(|own| Some(own.name.clone())).chain([queue.clone()]).filter(is_theirs);
        let holds = Vec::from_iter(scopes.map(|queue| Hold { user: user.clone(), queue }));
        let has_jobs = || self.jobs.values().any(|entry| entry.terms.user() == Some(&user));
        if holds.is_empty() {
            Err(Denial::forbidden(
                "only an administrator or an operator of the queue may hold or release jobs",
            ))
        } else if self.head.accounts.owner(&user).is_none() && !has_jobs() {
            Err(Denial::invalid(format!("there is no account `{user:.64}`")))
        } else {
            Ok(holds)
        }
    }

    /// The holds that lie within what the actor could hold in the same words.
    fn release(&self, actor: &Actor, hold: Hold) -> Result<Vec<Hold>, Denial> {
        let (queues, user) = (&self.head.settings.queues, hold.user.clone());
        let all = self.head.regime.holds.iter().filter(|held| held.user == user);
        if actor.administers() && hold.queue.is_none() && all.clone().next().is_some() {
            return Ok(all.cloned().collect());
        }
        let scopes = self.holds(actor, hold)?;
        let lies_in = |inner: &Hold, outer: &Hold| {
            outer.queue.as_ref().is_none_or(|outer| queues.is_within(inner.queue.as_deref(), outer))
        };
        let (lifted, left): (Vec<_>, Vec<_>) =
            all.cloned().partition(|held| scopes.iter().any(|scope| lies_in(held, scope)));
        match left.iter().find(|held| scopes.iter().any(|scope| lies_in(scope, held))) {
            Some(Hold { queue, .. }) => {
                let scope = queue
                    .as_ref()
                    .map_or("the whole network".to_owned(), |name| format!("the queue `{name}`"));
                Err(Denial::forbidden(format!(
                    "the jobs of {user} are held in {scope}, and must be released there"
                )))
            }
            None => Ok(lifted),
        }
    }

    /// A job that the actor may reorder, and whether it does so as an operator.
    fn movable(&self, actor: &Actor, job: JobId) -> Result<(&Entry, bool), Denial> {
        let entry =
            self.jobs.get(&job).filter(|entry| self.shows(actor, entry) || self.operates(actor, entry));
        let entry = entry.ok_or_else(|| Denial::invalid(format!("there is no job {job}")))?;
        let operates = self.operates(actor, entry);
        if !operates && !actor.manages(entry.terms.owner.as_ref()) {
            let who = "its owner, their moderator or an operator of its queue";
            Err(Denial::forbidden(format!("only {who} may reorder job {job}")))
        } else if entry.ending.is_some() {
            Err(Denial::invalid(format!("job {job} has ended")))
        } else {
            Ok((entry, operates))
        }
    }

    fn prioritise(&self, actor: &Actor, job: JobId, priority: i32) -> Result<Decree, Denial> {
        let ceiling = self.movable(actor, job)?.1.then_some(priority);
        Ok(Decree::Terms { job, queue: None, priority: Some(priority), ceiling })
    }

    /// The priority that puts a job at one end. That is its own if it is there already.
    fn priority_at(&self, actor: &Actor, job: JobId, is_first: bool) -> Result<i32, Denial> {
        let ((entry, operates), queues) = (self.movable(actor, job)?, &self.head.settings.queues);
        let own = entry.terms.applicant(job);
        let (queue, is_among_own) = (queues.of(own.queue), is_first && !operates);
        let level = |other: &Applicant<'_>| match is_among_own {
            true => other.priority,
            false => {
                other.priority.min(other.ceiling) + queues.priority(queue, other.user)
                    - queues.priority(queue, own.user)
            }
        };
        let mut others = self.applicants();
        others.retain(|other| other.job != own.job && queues.of(other.queue) == queue);
        others.retain(|other| !is_among_own || other.user == own.user);
        let levels = others.iter().map(level);
        Ok(match is_first {
            true => levels.map(|level| level + 1).fold(level(&own), i32::max),
            false => levels.map(|level| level - 1).fold(level(&own), i32::min),
        })
    }

    fn transfer(&self, actor: &Actor, job: JobId, queue: &str) -> Result<Decree, Denial> {
        let (entry, queues) = (self.movable(actor, job)?.0, &self.head.settings.queues);
        let queue = queues.choose(Some(queue), actor)?;
        if let Some(submission) = entry.submission.as_ref().filter(|_| queue != entry.terms.queue) {
            let (queue, is_suspended) = (queue.as_deref(), entry.suspended);
            self.check_fit(submission, &Applicant { queue, is_suspended, ..entry.terms.applicant(job) })?;
        }
        // What the operator of one queue has granted counts for nothing in another.
        let is_granted = queue == entry.terms.queue || queues.is_operated_by(queue.as_deref(), actor);
        Ok(Decree::Terms {
            job,
            queue,
            priority: None,
            ceiling: (!is_granted).then_some(entry.terms.ceiling.min(0)),
        })
    }
}

fn check_priority(priority: i32) -> Result<i32, Denial> {
    let (least, most) = PRIORITIES.into_inner();
    let refusal = || Denial::invalid(format!("a priority is from {least} to {most}"));
    PRIORITIES.contains(&priority).then_some(priority).ok_or_else(refusal)
}
