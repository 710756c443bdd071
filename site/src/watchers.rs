//! Terminals that wait for news of a job. Its origin serves them while it has one, and any holder of the ledger else.

use std::mem;

use ride_overlay::{NodeId, Time};

use crate::council::Council;
use crate::counter::{no_job, status};
use crate::desk::{Answer, Ask};
use crate::ledger::{Entry, Ledger};
use crate::message::Message;
use crate::{JobId, JobState, JobStatus, Progress, Reply, Request, Save, Seen, Site};

const SAVES_PER_REPLY_MAX: usize = 4096;

impl Progress {
    /// With the saves that a terminal has yet to see.
    pub(crate) fn new<T>(mut status: JobStatus, seen: Seen, all: &[T], save: impl Fn(&T) -> Save) -> Self {
        let first = seen.saves.min(all.len());
        let saves = Vec::from_iter(all[first..].iter().take(SAVES_PER_REPLY_MAX).map(save));
        let seen = Seen { saves: first + saves.len(), ..seen };
        if seen.saves < all.len() && status.state.has_ended() {
            status.state = JobState::Running;
        }
        Self { status, saves, loads: Vec::new(), links: Vec::new(), originals: Vec::new(), seen }
    }

    /// The reply, with the originals that the terminal must know of to write its saves.
    fn into_reply(mut self, entry: &Entry) -> Reply {
        if !self.saves.is_empty() {
            for (&number, paths) in entry.links.range(self.seen.originals.saturating_add(1)..) {
                self.originals.extend_from_slice(paths);
                self.seen.originals = number;
            }
        }
        Reply::Progress(Box::new(self))
    }
}

impl Seen {
    /// What it covers of a generation.
    pub(crate) fn of(self, generation: u64) -> Self {
        if self.generation == generation { self } else { Self { generation, ..Self::default() } }
    }
}

impl Site {
    /// Answers the watchers that have something to hear, and sends on those that are another's to serve.
    pub(crate) fn serve_watchers(&mut self, now: Time) {
        for (asker, id, seen) in mem::take(&mut self.counter.watchers) {
            let (view, me) = (self.core.view.clone(), self.core.me());
            let is_seated = self.seat().is_some();
            let ledger = self.council.as_ref().and_then(Council::ledger).filter(|_| is_seated);
            let entry = ledger.and_then(|ledger| ledger.jobs.get(&id));
            let elsewhere =
                |to: NodeId| (to, Message::Ask(asker, Box::new(Ask::Site(Request::Watch { job: id, seen }))));
            let origin = entry.and_then(|entry| entry.generation.as_ref());
            let mut onward = None;
            let reply = match (ledger, entry, origin) {
                _ if view.rank(asker.node).is_none() => continue,
                (None, ..) => {
                    onward = (view.leader() != me && !view.holds_log(me)).then(|| elsewhere(view.leader()));
                    None
                }
                (Some(ledger), ..) if ledger.head.version < self.core.docket.version => {
                    self.log_fault().map(Reply::NoMajority)
                }
                (_, None, _) => Some(no_job(id)),
                (_, _, Some(generation)) if generation.origin != me => {
                    onward = Some(elsewhere(generation.origin));
                    None
                }
                (_, Some(entry), Some(generation)) => {
                    let job = self.jobs.get_mut(&id).filter(|job| job.tag().generation == generation.number);
                    job.and_then(|job| job.progress(now, seen)).map(|progress| progress.into_reply(entry))
                }
                (Some(ledger), Some(entry), None) => {
                    progress(ledger, id, entry, seen, asker.ask).map(|progress| progress.into_reply(entry))
                }
            };
            match (reply, onward) {
                (Some(reply), _) => self.reply(asker, Answer::last(reply)),
                (_, Some((to, message))) => self.core.outbox.route(to, message),
                _ => self.counter.watchers.push((asker, id, seen)),
            }
        }
    }

    pub(crate) fn watchers_deadline(&self, now: Time) -> Option<Time> {
        let due =
            self.counter.watchers.iter().filter_map(|(_, job, seen)| self.jobs.get(job)?.progress_due(*seen));
        due.filter(|&due| due > now).min()
    }
}

/// The news of a job that has no generation, if there is any.
fn progress(ledger: &Ledger, job: JobId, entry: &Entry, seen: Seen, turn: u64) -> Option<Progress> {
    let view = ledger.view();
    let Some(results) = &entry.ending else {
        let now_seen = Seen { version: view.version().max(ledger.head.docket.version), ..Seen::default() };
        let (saves, loads) = (Vec::new(), Vec::new());
        return (seen != now_seen).then(|| Progress {
            status: status(view, job, entry),
            saves,
            loads,
            links: Vec::new(),
            originals: Vec::new(),
            seen: now_seen,
        });
    };
    let locate = |(_, save): &(_, Save)| Save {
        path: save.path.clone(),
        block: entry.locate(view, &save.block, turn),
    };
    Some(Progress::new(results.status.clone(), seen.of(u64::MAX), &results.saves, locate))
}
