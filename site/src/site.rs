//! The site: takes events, hands messages to their jobs, and shares the node's slots between jobs.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::green::Colour;
use ride_overlay::membership::Membership;
use ride_overlay::{NodeId, Outbox, Time, View};

use crate::desk::Desk;
use crate::job::{Env, Job, Load};
use crate::message::{Admission, JobMessage, Message};
use crate::{AttemptId, Batch, Config, Effect, Event, JobId, JobRecord};

/// How many closures or range steps one flush does without a slot, so that links and slots are not kept waiting.
const STEPS_PER_FLUSH: usize = 2048;

pub struct Site {
    pub(crate) core: Core,
    pub(crate) membership: Membership,
    pub(crate) jobs: BTreeMap<JobId, Job>,
    pub(crate) records: BTreeMap<JobId, JobRecord>,
    pub(crate) desk: Desk,
    /// No job that this site knows has this number or a higher one.
    pub(crate) next_job: JobId,
    /// Messages about jobs that need a later view than this site has, with their senders.
    early: Vec<(NodeId, Message)>,
    /// The slot time that the job which started a closure last had used by then.
    slot_clock: Duration,
    attempts: u64,
    deadline: Option<Time>,
}

/// What jobs borrow from the site.
pub(crate) struct Core {
    pub config: Config,
    /// The view that the driver and the jobs have been told of; `None` while this node is no member.
    pub joined: Option<Arc<View>>,
    pub view: Arc<View>,
    pub outbox: Outbox<Message>,
    pub congested: bool,
}

impl Core {
    pub fn env<'a>(&'a mut self, now: Time, out: &'a mut Vec<Effect>) -> Env<'a> {
        let Self { config, view, outbox, congested, .. } = self;
        Env { now, me: config.me.id, config, view, outbox, congested: *congested, out }
    }
}

impl Site {
    pub fn new(config: Config) -> Self {
        let membership = Membership::new(config.me.clone());
        let desk = Desk::new(config.me.boot);
        let (view, outbox) = (membership.view().clone(), Outbox::new(config.me.id));
        Self {
            next_job: config.first_job,
            core: Core { config, joined: None, view, outbox, congested: false },
            membership,
            jobs: BTreeMap::new(),
            records: BTreeMap::new(),
            desk,
            early: Vec::new(),
            slot_clock: Duration::ZERO,
            attempts: 0,
            deadline: None,
        }
    }

    /// Takes one event. Call [`Site::flush`] after the last event at hand.
    pub fn handle(&mut self, now: Time, event: Event, out: &mut Vec<Effect>) {
        match event {
            Event::Found(view) => self.membership.found(now, view),
            Event::Join { contact } => self.membership.join(now, contact),
            Event::Leave => {
                self.fail_jobs(now, &format!("node {} left the network", self.core.config.me), out);
                out.extend(self.jobs.values().filter_map(Job::record_so_far).map(Effect::Record));
                self.membership.leave();
            }
            Event::Restore(record) => {
                self.saw_job(record.job());
                self.records.insert(record.job(), *record);
            }
            Event::Batch { from, batch } => {
                self.membership.heard(now, from);
                for message in self.core.outbox.open(batch.0) {
                    self.receive(now, from, message, out);
                }
            }
            Event::LinkDown { peer } => self.membership.link_down(peer),
            Event::Congested(congested) => self.core.congested = congested,
            Event::Finished { attempt, outcome } => {
                if let Some(job) = self.jobs.values_mut().find(|job| job.runs(attempt)) {
                    job.finished(&mut self.core.env(now, out), attempt, outcome);
                }
            }
            Event::Fetched { block, result } => {
                if let Some(job) = self.jobs.values_mut().find(|job| job.fetches(block)) {
                    job.fetched(&mut self.core.env(now, out), block, result);
                }
            }
            Event::Request { id, request } => self.take_request(now, id, request, out),
        }
        self.follow_view(now, out);
    }

    /// Does a bounded amount of pending work, fires timers, starts closures and sends one batch to each peer.
    pub fn flush(&mut self, now: Time, out: &mut Vec<Effect>) {
        for (to, message) in self.membership.flush(now) {
            self.core.outbox.send(to, Message::Membership(message));
        }
        self.follow_view(now, out);
        self.receive_local(now, out);
        let steps = (STEPS_PER_FLUSH / self.jobs.len().max(1)).max(64);
        for job in self.jobs.values_mut() {
            job.advance(&mut self.core.env(now, out), steps);
        }
        self.receive_local(now, out);
        let load = self.fill_slots(now, out);
        for job in self.jobs.values_mut() {
            job.converse(&mut self.core.env(now, out), load);
        }
        self.retire_jobs(now, out);
        self.receive_local(now, out);

        let env = self.core.env(now, out);
        let jobs = self.jobs.values().filter_map(|job| job.next_deadline(&env, load));
        self.deadline = jobs.chain(self.membership.next_deadline()).min();
        self.core
            .outbox
            .drain(now, &self.core.view, |to, batch| out.push(Effect::Send { to, batch: Batch(batch) }));
    }

    /// When to call [`Site::flush`] even without an event. A time in the past means that work is pending.
    pub fn next_deadline(&self) -> Option<Time> {
        self.deadline
    }

    pub(crate) fn saw_job(&mut self, job: JobId) {
        self.next_job = self.next_job.max(JobId(job.0.saturating_add(1)));
    }

    fn receive_local(&mut self, now: Time, out: &mut Vec<Effect>) {
        while let Some(message) = self.core.outbox.next_local() {
            self.receive(now, self.core.config.me.id, message, out);
        }
    }

    /// `from` is the last hop, which is the sender only of what came over a link of its own.
    fn receive(&mut self, now: Time, from: NodeId, message: Message, out: &mut Vec<Effect>) {
        match message {
            Message::Job(id, message) => match self.jobs.get_mut(&id) {
                Some(job) => job.receive(&mut self.core.env(now, out), from, message),
                None if self
                    .early
                    .iter()
                    .any(|(_, early)| matches!(early, Message::Admit(a) if a.job == id)) =>
                {
                    self.early.push((from, Message::Job(id, message)));
                }
                None => {}
            },
            Message::Membership(message) => {
                self.membership.handle(now, from, message);
                self.follow_view(now, out);
            }
            Message::Admit(admission) => self.admit(now, from, admission, out),
            Message::Number { asker, at_least } => {
                let job = self.next_job.max(at_least);
                self.saw_job(job);
                self.core.outbox.route(asker.node, Message::Numbered { ask: asker.ask, job });
            }
            Message::Numbered { ask, job } => self.begin_job(now, ask, job, out),
            Message::Ask(asker, request) => self.answer(now, asker, *request, out),
            Message::Answer { ask, answer } => self.take_answer(ask, *answer, out),
            Message::Forget { job, origin } => self.forget(job, origin, out),
        }
    }

    fn admit(&mut self, now: Time, from: NodeId, admission: Arc<Admission>, out: &mut Vec<Effect>) {
        let id = admission.job;
        if self.core.joined.as_ref().is_none_or(|view| view.version() < admission.roster) {
            return self.early.push((from, Message::Admit(admission)));
        }
        // The job of an earlier era has failed, as its origin is about to learn.
        if admission.roster.0 != self.core.view.era() {
            return;
        }
        if let Err(fault) = admission.validate() {
            return tracing::error!(job = %id, %from, "ignoring a malformed job: {fault}");
        }
        self.saw_job(id);
        if self.jobs.contains_key(&id) || self.records.contains_key(&id) {
            let red = JobMessage::Admitted { colour: Colour::Red(self.next_job), slots: 0 };
            return self.core.outbox.send(from, Message::Job(id, red));
        }
        self.jobs.insert(id, Job::admit(&mut self.core.env(now, out), admission, from));
    }

    /// Tells the driver, the jobs and the desk of a change in the membership.
    fn follow_view(&mut self, now: Time, out: &mut Vec<Effect>) {
        let view = self.membership.is_member().then(|| self.membership.view());
        if view.map(Arc::as_ptr) == self.core.joined.as_ref().map(Arc::as_ptr) {
            return;
        }
        let view = view.cloned();
        let before = mem::replace(&mut self.core.joined, view.clone());
        let Some(view) = view else {
            let me = &self.core.config.me;
            return self.fail_jobs(now, &format!("node {me} was cut off from the network"), out);
        };
        self.core.view = view.clone();
        out.push(Effect::View(view.clone()));
        if before.is_none_or(|before| before.era() != view.era()) {
            let lost: Vec<_> = view.departed().iter().map(ToString::to_string).collect();
            let cause = match &lost[..] {
                [node] => format!("node {node} was lost"),
                nodes => format!("nodes {} were lost", nodes.join(", ")),
            };
            self.fail_jobs(now, &cause, out);
            self.ask_again();
        }
        for job in self.jobs.values_mut() {
            job.follow_view(&mut self.core.env(now, out));
        }
        for (from, message) in mem::take(&mut self.early) {
            self.receive(now, from, message, out);
        }
    }

    fn fail_jobs(&mut self, now: Time, cause: &str, out: &mut Vec<Effect>) {
        for job in self.jobs.values_mut() {
            job.lose(&mut self.core.env(now, out), cause);
        }
    }

    /// Gives each free slot to the job that has the fewest, and among those to the one that has used least.
    fn fill_slots(&mut self, now: Time, out: &mut Vec<Effect>) -> Load {
        let env = &mut self.core.env(now, out);
        let mut free =
            (env.config.me.slots as usize).saturating_sub(self.jobs.values().map(Job::running).sum());
        let mut steps = STEPS_PER_FLUSH;
        while free > 0 && steps > 0 {
            let wanting = self.jobs.values_mut().filter(|job| job.can_start(env));
            let Some(job) = wanting.min_by_key(|job| (job.running(), job.slot_time)) else { break };
            steps -= 1;
            self.attempts += 1;
            if job.start_next(env, AttemptId(self.attempts)) {
                free -= 1;
                // A job earns no credit for the time in which it had nothing to run.
                job.slot_time = job.slot_time.max(self.slot_clock);
                self.slot_clock = job.slot_time;
            }
        }
        Load { free_slots: free, jobs: self.jobs.len() }
    }

    fn retire_jobs(&mut self, now: Time, out: &mut Vec<Effect>) {
        let over: Vec<_> = self.jobs.extract_if(.., |_, job| job.is_over()).collect();
        for (_, job) in over {
            let remains = job.retire(&mut self.core.env(now, out));
            self.take_remains(now, remains, out);
        }
    }
}

impl Admission {
    pub fn validate(&self) -> Result<(), String> {
        if self.code_files.len() != self.plan.code_files.len() || self.roster.1 == 0 {
            return Err("it lacks code files or nodes".to_owned());
        }
        self.plan.validate()
    }
}
