//! The desk: terminals' requests, from the site that is asked to the sites that know, and back.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use ride_overlay::{NodeId, Time};
use serde::{Deserialize, Serialize};

use crate::job::{Job, Remains};
use crate::message::{Admission, Message};
use crate::{Block, Effect, JobId, JobStatus, Reply, Request, RequestId, Site, Submission};

/// An origin forgets its older jobs, if they keep nothing and a terminal has had their saves.
const SPENT_RECORDS_MAX: usize = 100;

/// Where an answer goes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Asker {
    pub node: NodeId,
    pub ask: u64,
}

/// Of the answers that several sites give, the one of the highest rank is the reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub rank: u8,
    pub reply: Reply,
}

pub(crate) struct Desk {
    asks: u64,
    open: BTreeMap<u64, Open>,
}

struct Open {
    id: RequestId,
    request: Request,
    awaited: usize,
    best: Option<Answer>,
}

impl Desk {
    /// An answer to an earlier start of this node must not pass for one to this.
    pub fn new(boot: u64) -> Self {
        Self { asks: boot << 40, open: BTreeMap::new() }
    }
}

impl Asker {
    pub fn reply(self, reply: Reply) -> (NodeId, Message) {
        self.answer(Answer { rank: u8::MAX, reply })
    }

    fn answer(self, answer: Answer) -> (NodeId, Message) {
        (self.node, Message::Answer { ask: self.ask, answer: Box::new(answer) })
    }
}

impl Submission {
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.code_files.iter().chain(self.loads.iter().map(|(_, block)| block))
    }
}

impl Site {
    pub(crate) fn take_request(&mut self, now: Time, id: RequestId, request: Request, out: &mut Vec<Effect>) {
        if let Request::Loaded { job, block: Ok(block), .. } = &request {
            match self.jobs.get_mut(job) {
                Some(job) => job.hold_to_the_end(&self.core.env(now, out), block),
                None => free([block], out),
            }
        }
        self.ask(id, request, JobId(0));
    }

    /// Whoever was to answer may be gone, so every open request starts again.
    pub(crate) fn ask_again(&mut self) {
        for open in mem::take(&mut self.desk.open).into_values() {
            self.ask(open.id, open.request, JobId(0));
        }
    }

    fn ask(&mut self, id: RequestId, request: Request, at_least: JobId) {
        self.desk.asks += 1;
        let me = self.core.config.me.id;
        let asker = Asker { node: me, ask: self.desk.asks };
        let mut asked = Vec::new();
        match (&self.core.joined, &request) {
            (None, _) => {}
            (_, Request::Submit(_)) => {
                let number = Message::Number { asker, at_least: at_least.max(self.next_job) };
                self.core.outbox.route(self.membership.keeper(), number);
            }
            (_, Request::Nodes) => asked.push(me),
            (Some(view), request) => {
                // Only the origin can tell of a job that is running. One that has ended may have outlived it.
                let running = match request {
                    Request::Jobs(Some(job)) | Request::Watch { job, .. } | Request::Cancel { job, .. } => {
                        self.jobs.get(job).filter(|job| !job.is_lost()).map(Job::origin)
                    }
                    Request::Loaded { origin, .. } => Some(*origin),
                    _ => None,
                };
                match running {
                    Some(origin) if view.rank(origin).is_none() => asked.push(me),
                    Some(origin) => asked.push(origin),
                    None => asked.extend(view.members().iter().map(|member| member.id)),
                }
            }
        }
        for &node in &asked {
            self.core.outbox.route(node, Message::Ask(asker, Box::new(request.clone())));
        }
        self.desk.open.insert(asker.ask, Open { id, request, awaited: asked.len(), best: None });
    }

    pub(crate) fn take_answer(&mut self, ask: u64, answer: Answer, out: &mut Vec<Effect>) {
        let Some(mut open) = self.desk.open.remove(&ask) else { return };
        let best = match (open.best.take(), answer) {
            (
                Some(Answer { reply: Reply::Jobs(mut jobs), rank }),
                Answer { reply: Reply::Jobs(more), .. },
            ) => {
                jobs.extend(more);
                // After a loss only the origin has counts.
                jobs.sort_by_key(|status| (status.job, status.rules.is_empty()));
                jobs.dedup_by_key(|status| status.job);
                Answer { rank, reply: Reply::Jobs(jobs) }
            }
            (Some(best), answer) if best.rank >= answer.rank => best,
            (_, answer) => answer,
        };
        if open.awaited <= 1 {
            out.push(Effect::Reply { id: open.id, reply: best.reply });
        } else {
            self.desk.open.insert(ask, Open { awaited: open.awaited - 1, best: Some(best), ..open });
        }
    }

    /// The keeper has numbered a submission, so this site becomes its origin.
    pub(crate) fn begin_job(&mut self, now: Time, ask: u64, job: JobId, out: &mut Vec<Effect>) {
        let Some(Open { id, request: Request::Submit(submission), .. }) = self.desk.open.remove(&ask) else {
            return;
        };
        self.saw_job(job);
        if self.core.joined.is_none() || self.jobs.contains_key(&job) || self.records.contains_key(&job) {
            return self.ask(id, Request::Submit(submission), job);
        }
        let admission = Admission {
            job,
            origin: self.core.config.me.id,
            roster: self.core.view.version(),
            plan: submission.plan.clone(),
            code_files: submission.code_files.as_slice().into(),
            submitted_at: submission.submitted_at,
        };
        if let Err(fault) = admission.validate() {
            free(submission.blocks(), out);
            return out
                .push(Effect::Reply { id, reply: Reply::Refused(format!("the job is malformed: {fault}")) });
        }
        let env = &mut self.core.env(now, out);
        self.jobs.insert(job, Job::originate(env, Arc::new(admission), id, submission));
    }

    /// Answers for this site alone. Some answers come later, from the job.
    pub(crate) fn answer(&mut self, now: Time, asker: Asker, request: Request, out: &mut Vec<Effect>) {
        let reply = |reply| Some(Answer { rank: 1, reply });
        let me = self.core.config.me.id;
        // A site that is not the origin has nothing to add, unless its job is about to end by a loss.
        let knows = |job: &&mut Job| job.origin() == me || job.is_lost();
        let answer = match request {
            Request::Submit(_) => None,
            Request::Nodes => reply(Reply::Nodes(self.core.view.members().to_vec())),
            Request::Jobs(only) => reply(Reply::Jobs(self.statuses(now, only))),
            Request::Watch { job, seen, .. } => {
                match (self.jobs.get_mut(&job).filter(knows), self.records.get_mut(&job)) {
                    (Some(job), _) => return job.watch(asker, seen),
                    (_, Some(record)) => Some(record.watch(me, seen, out)),
                    _ => Some(no_job(job)),
                }
            }
            Request::Cancel { job, .. } => match self.jobs.get_mut(&job).filter(knows) {
                Some(job) => return job.cancel(&mut self.core.env(now, out), asker),
                None if self.records.contains_key(&job) => reply(Reply::Done),
                None => Some(no_job(job)),
            },
            Request::Loaded { job, load, block, .. } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.loaded(&mut self.core.env(now, out), load, block);
                }
                reply(Reply::Done)
            }
            Request::Get { job, name } => Some(match (self.jobs.get(&job), self.records.get(&job)) {
                (Some(job), _) => job.get(&name),
                (_, Some(record)) => record.memory.get(&name, |_| None),
                _ => no_job(job),
            }),
            Request::Why { job, name } => Some(match (self.jobs.get(&job), self.records.get(&job)) {
                (Some(job), _) => job.why(now, &name),
                (_, Some(record)) => {
                    let gone =
                        record.status.nodes.iter().any(|&(node, _)| self.core.view.rank(node).is_none());
                    record.memory.why(&name, gone, |_| Vec::new())
                }
                _ => no_job(job),
            }),
        };
        if let Some((to, message)) = answer.map(|answer| asker.answer(answer)) {
            self.core.outbox.route(to, message);
        }
    }

    /// Each job is told of by its origin, or if that is gone, by all who remember it.
    fn statuses(&self, now: Time, only: Option<JobId>) -> Vec<JobStatus> {
        let wanted = |job: JobId| only.is_none_or(|only| only == job);
        let (me, view) = (self.core.config.me.id, &self.core.view);
        let ended =
            self.records.values().filter(|r| wanted(r.job()) && (r.status.origin == me || r.is_orphan(view)));
        let ended = ended.map(|record| &record.status);
        let live = self.jobs.iter().filter(|(id, job)| wanted(**id) && (job.origin() == me || job.is_lost()));
        let live = live.map(|(_, job)| job.status(now));
        let mut statuses: Vec<_> = ended.cloned().chain(live).collect();
        statuses.sort_by_key(|status| status.job);
        statuses
    }

    pub(crate) fn take_remains(&mut self, now: Time, remains: Remains, out: &mut Vec<Effect>) {
        match remains {
            Remains::Nothing => {}
            Remains::Refused { id, submission, free_number } => {
                self.ask(id, Request::Submit(submission), free_number)
            }
            Remains::Record { record, requests } => {
                self.records.insert(record.job(), *record);
                for (asker, request) in requests {
                    self.answer(now, asker, request, out);
                }
                self.forget_spent_jobs();
            }
        }
    }

    fn forget_spent_jobs(&mut self) {
        let origin = self.core.config.me.id;
        let spent =
            self.records.values().rev().filter(|record| record.status.origin == origin && record.is_spent());
        for job in spent.skip(SPENT_RECORDS_MAX).map(|record| record.job()) {
            for member in self.core.view.members() {
                self.core.outbox.route(member.id, Message::Forget { job, origin });
            }
        }
    }

    pub(crate) fn forget(&mut self, job: JobId, origin: NodeId, out: &mut Vec<Effect>) {
        if let Some(record) = self.records.get(&job).filter(|record| record.status.origin == origin) {
            out.extend(record.blocks().into_iter().map(Effect::Free));
            out.push(Effect::Forget(job));
            self.records.remove(&job);
        }
    }
}

fn no_job(job: JobId) -> Answer {
    Answer { rank: 0, reply: Reply::Refused(format!("there is no job {job}")) }
}

fn free<'a>(blocks: impl IntoIterator<Item = &'a Block>, out: &mut Vec<Effect>) {
    let ids: BTreeSet<_> = blocks.into_iter().filter_map(Block::stored).map(|stored| stored.id).collect();
    out.extend(ids.into_iter().map(Effect::Free));
}
