//! The queues in the ledger: which jobs have places among the running ones, and what operators have decreed.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::NodeId;
use ride_queue::{Applicant, Blocking, Hold, Limit, Lineup, Reason, Regime};
use serde::{Deserialize, Serialize};

use super::{Docket, Entry, Ledger};
use crate::{JobId, JobState, Terms};

/// A job counts for this much as it gets a place, so that users take turns even with jobs too short to be measured.
const USAGE_OF_A_START: Duration = Duration::from_secs(1);

/// Where a job stands in its queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Turn {
    /// Whether it counts as running. It gets no first generation until it does.
    pub has_place: bool,
    /// Why it has none, unless it is only suspended.
    pub reason: Option<Reason>,
    pub ran: Duration,
    /// Why it must end, once it has run for longer than its queue allows.
    pub excess: Option<String>,
    /// Until it has been lined up once.
    pub is_new: bool,
    /// As in [`Applicant`].
    pub stamp: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Decree {
    Block(Vec<(NodeId, Blocking)>),
    Unblock(Vec<NodeId>),
    Hold(Vec<Hold>),
    Release(Vec<Hold>),
    /// As in [`Terms`]. What is `None` stays.
    Terms {
        job: JobId,
        queue: Option<String>,
        priority: Option<i32>,
        ceiling: Option<i32>,
    },
    /// These suspended jobs run nothing any more.
    Idle(Vec<JobId>),
    /// What has run since the last, by the leader's wall clock.
    Charge {
        at: Duration,
        ran: BTreeMap<JobId, Duration>,
        usage: BTreeMap<String, Duration>,
    },
}

impl Terms {
    pub(crate) fn applicant(&self, job: JobId) -> Applicant<'_> {
        let (user, queue) = (self.user().unwrap_or_default(), self.queue.as_deref());
        Applicant {
            job: job.0,
            user,
            queue,
            priority: self.priority,
            ceiling: self.ceiling,
            ..Applicant::default()
        }
    }
}

impl Docket {
    /// Whether the job may start closures.
    pub fn is_awake(&self, job: JobId) -> bool {
        matches!(self.jobs.get(&job), Some(super::Listing::Open { suspended: false, .. }))
    }
}

impl Ledger {
    pub(super) fn decree(&mut self, decree: Decree) {
        let regime = Arc::make_mut(&mut self.head.regime);
        match decree {
            Decree::Block(nodes) => regime.blocked.extend(nodes),
            Decree::Unblock(nodes) => regime.blocked.retain(|node, _| !nodes.contains(node)),
            Decree::Hold(holds) => regime.holds.extend(holds),
            Decree::Release(holds) => regime.holds.retain(|hold| !holds.contains(hold)),
            Decree::Terms { job, queue, priority, ceiling } => {
                let Some(entry) = self.jobs.get_mut(&job).filter(|entry| entry.ending.is_none()) else {
                    return;
                };
                let terms = Arc::make_mut(&mut entry.terms);
                (terms.priority, terms.ceiling) =
                    (priority.unwrap_or(terms.priority), ceiling.unwrap_or(terms.ceiling));
                if queue.is_some() && queue != terms.queue {
                    (terms.queue, entry.turn.has_place, regime.moved) = (queue, false, self.head.version);
                }
            }
            Decree::Idle(jobs) => {
                for job in jobs {
                    self.change(job, |entry| entry.turn.has_place &= !entry.suspended);
                }
            }
            Decree::Charge { at, ran, usage } => {
                regime.usage.fade(at, self.head.settings.queues.half_life);
                usage.into_iter().for_each(|(user, time)| regime.usage.add(&user, time));
                for (job, time) in ran {
                    self.change(job, |entry| entry.turn.ran = entry.turn.ran.saturating_add(time));
                }
            }
        }
    }

    /// The jobs that have not ended.
    pub fn applicants(&self) -> Vec<Applicant<'_>> {
        let open = self.jobs.iter().filter(|(_, entry)| entry.ending.is_none());
        Vec::from_iter(open.map(|(&job, entry)| Applicant {
            is_suspended: entry.suspended,
            is_dry: entry.is_dry,
            has_place: entry.turn.has_place,
            stamp: entry.turn.stamp,
            ..entry.terms.applicant(job)
        }))
    }

    /// The quota of waiting jobs that has no room for this one.
    pub fn lack_of_room(&self, newcomer: &Applicant<'_>) -> Option<Limit> {
        let applicants = self.applicants();
        let waiting = applicants.iter().filter(|other| !other.has_place && !other.is_dry);
        Regime::lack_of_room(&self.head.settings.queues, waiting, newcomer)
    }

    /// Reviews the jobs, and gives places to those whose turn it is. A job that ends in its review frees a place.
    pub(super) fn review_in_turn(&mut self, docket: &mut Docket) {
        let open = |ledger: &Self| ledger.jobs.values().filter(|entry| entry.ending.is_none()).count();
        loop {
            let before = open(self);
            docket.lineup = Arc::new(self.line_up(docket.settings));
            self.jobs.iter_mut().for_each(|(&job, entry)| entry.review(job, &self.head));
            if open(self) == before {
                return;
            }
        }
    }

    fn stamp_gangs(&mut self) {
        let is_new = |entry: &Entry| {
            entry.terms.gang.is_some() && entry.ending.is_none() && entry.turn.stamp.is_none()
        };
        while let Some((&job, entry)) = self.jobs.iter().find(|(_, entry)| is_new(entry)) {
            let stamp =
                Regime::stamp(&self.head.settings.queues, &self.applicants(), &entry.terms.applicant(job));
            self.jobs.entry(job).and_modify(|entry| entry.turn.stamp = Some(stamp));
        }
    }

    /// `settings` is their version.
    fn line_up(&mut self, settings: u64) -> Lineup {
        self.stamp_gangs();
        let (in_force, regime) = (self.head.settings.clone(), &self.head.regime);
        let queues = &in_force.queues;
        let is_apart = |Entry { ending, terms, .. }: &Entry| {
            ending.is_none() && (terms.owner.is_some() || terms.priority != 0 || terms.gang.is_some())
        };
        if queues.by_name.is_empty() && regime.blocked.is_empty() && !self.jobs.values().any(is_apart) {
            for turn in self.jobs.values_mut().map(|entry| &mut entry.turn) {
                (turn.has_place, turn.reason, turn.is_new) = (true, None, false);
            }
            return Lineup::default();
        }
        let (blocked, epoch) = (regime.blocked.clone(), settings.max(regime.moved));
        let mut lineup =
            Lineup { blocked, epoch, revision: self.head.docket.lineup.revision, ..Lineup::default() };
        let applicants = self.applicants();
        let allotments = regime.line_up(queues, &applicants);
        let jobs = Vec::from_iter(applicants.iter().map(|applicant| JobId(applicant.job)));
        let mut newcomers = Vec::new();
        for (job, allotment) in jobs.into_iter().zip(allotments) {
            let Some(Entry { turn, opened, suspended, .. }) = self.jobs.get_mut(&job) else { continue };
            // A suspended job keeps its place until its closures have ended.
            let has_place = allotment.reason.is_none() && (!*suspended || (turn.has_place && *opened));
            if !mem::replace(&mut turn.has_place, has_place) && has_place && allotment.queue.is_some() {
                Arc::make_mut(&mut self.head.regime).usage.add(&allotment.rank.user, USAGE_OF_A_START);
            }
            if mem::replace(&mut turn.reason, allotment.reason.clone()) != turn.reason {
                lineup.revision = self.head.version;
            }
            newcomers.extend((mem::take(&mut turn.is_new) && !has_place).then_some(job));
            if let Some((most, queue)) =
                allotment.times.job.filter(|&most| turn.ran > most).zip(allotment.queue.as_ref())
            {
                let most = humantime::format_duration(most);
                turn.excess =
                    Some(format!("it passed the run time of {most} that the queue `{queue}` allows a job"));
            }
            if has_place || *opened {
                if let Some(queue) =
                    allotment.queue.as_ref().filter(|queue| !lineup.nodes.contains_key(*queue))
                {
                    lineup.nodes.insert(queue.clone(), queues.node_sets(Some(queue)).cloned().collect());
                }
                lineup.jobs.insert(job.0, allotment.into());
            }
        }
        // The leader has looked for room, but not at the submissions that were on their way to the log.
        for job in newcomers {
            if let Some(limit) =
                self.jobs.get(&job).and_then(|entry| self.lack_of_room(&entry.terms.applicant(job)))
            {
                self.change(job, |entry| entry.abort(JobState::Failed, Some(no_room(&limit))));
            }
        }
        lineup
    }
}

pub(crate) fn no_room(limit: &Limit) -> String {
    format!("the job would have to wait, and {limit}")
}
