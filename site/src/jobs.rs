//! The jobs at one site: following the docket, beginning generations, and sharing the node's slots between them.

use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{NodeId, Time};

use crate::council::Council;
use crate::job::{Env, Job, Load};
use crate::ledger::Listing;
use crate::message::Admission;
use crate::{Book, Effect, JobId, Note, PlantedBug, Site, Step};

/// How many closures or range steps one flush does without a slot, so that links and slots are not kept waiting.
const STEPS_PER_FLUSH: usize = 2048;

#[derive(Default)]
pub(crate) struct Slots {
    /// The slot time that the job which started a closure last had used by then.
    clock: Duration,
}

impl Site {
    pub(crate) fn follow_docket(&mut self, now: Time, out: &mut Vec<Effect>) {
        let docket = self.core.docket.clone();
        self.each_job(now, out, |job, env| job.follow(env, docket.jobs.get(&job.tag().job)));
        self.retire_jobs(now, out);
        self.tidy(out);
        self.follow_ledger(now, out);
    }

    /// Begins the generations that this node is the origin of, and tells those of their entries.
    pub(crate) fn follow_ledger(&mut self, now: Time, out: &mut Vec<Effect>) {
        let ledger = self.council.as_ref().and_then(Council::ledger).filter(|_| self.membership.is_member());
        let Some((ledger, ratings)) = ledger.map(|ledger| (ledger, &ledger.head.ratings)) else { return };
        for (&id, entry) in &ledger.jobs {
            if let Some(results) = entry.ending.as_ref().filter(|_| self.core.config.notes) {
                out.push(Effect::Note(Note::Job {
                    job: id,
                    generation: results.generation,
                    step: Step::Ended,
                }));
            }
            let Some(generation) = entry.generation.as_ref().filter(|g| g.origin == self.core.me()) else {
                continue;
            };
            // The docket is ahead of the ledger, or the generation was for an earlier stay of this node.
            if !self.core.docket.runs(id, generation.number) || generation.number < self.core.config.me.joined
            {
                continue;
            }
            if self.jobs.get(&id).is_none_or(|job| job.tag().generation != generation.number) {
                if self.core.config.has_bug(PlantedBug::OriginForEver) && !generation.first {
                    continue;
                }
                let mut env = Env {
                    now,
                    me: self.core.me(),
                    core: &mut self.core,
                    out,
                    sent: 0,
                    trail: <_>::default(),
                };
                let job = Job::originate(&mut env, id, entry, ratings, self.jobs.remove(&id));
                self.jobs.extend(job.map(|job| (id, job)));
            }
            if let Some(job) = self.jobs.get_mut(&id) {
                self.core.run(now, job, out, |job, env| {
                    job.follow_entry(env, entry);
                    job.follow_terms(env, entry);
                });
            }
        }
    }

    pub(crate) fn admit(
        &mut self,
        now: Time,
        from: NodeId,
        admission: Arc<Admission>,
        out: &mut Vec<Effect>,
    ) {
        let (tag, id) = (admission.tag, admission.tag.job);
        if !self.core.docket.runs(id, tag.generation)
            || self.jobs.get(&id).is_some_and(|job| job.tag() == tag)
        {
            return;
        }
        if let Err(fault) = admission.validate() {
            return tracing::error!(job = %id, %from, "ignoring a malformed job: {fault}");
        }
        let mut env =
            Env { now, me: self.core.me(), core: &mut self.core, out, sent: 0, trail: <_>::default() };
        let job = Job::admit(&mut env, admission, from, self.jobs.remove(&id));
        self.jobs.insert(id, job);
    }

    /// Lets each job work, and gives the time at which one next has something to do.
    pub(crate) fn advance_jobs(&mut self, now: Time, out: &mut Vec<Effect>) -> Option<Time> {
        let steps = (STEPS_PER_FLUSH / self.jobs.len().max(1)).max(64);
        self.each_job(now, out, |job, env| job.advance(env, steps));
        self.receive_local(now, out);
        // A closure that found the disk full needs the room before it starts again.
        self.core.stock.flush(out);
        let load = self.fill_slots(now, out);
        self.lend(now, out);
        self.each_job(now, out, |job, env| job.converse(env, load));
        let mut deadline = self.keep_chronicles(now, out);
        if self.retire_jobs(now, out) {
            self.tidy(out);
        }
        self.receive_local(now, out);
        self.each_job(now, out, |job, env| {
            deadline = job.next_deadline(env, load).into_iter().chain(deadline).min()
        });
        deadline
    }

    fn fill_slots(&mut self, now: Time, out: &mut Vec<Effect>) -> Load {
        for party @ (job, lane) in Vec::from_iter(self.core.berths.parties()) {
            if !self.jobs.get(&job).is_some_and(|job| job.waits_in(&self.core, lane)) {
                self.core.berths.stop_hoarding(party);
            }
        }
        self.each_job(now, out, |job, env| {
            job.start_the_waiting(env);
            job.keep_devices(env);
        });
        for _ in 0..STEPS_PER_FLUSH {
            let Some(job) = self.next_to_start(now).and_then(|id| self.jobs.get_mut(&id)) else { break };
            if self.core.run(now, job, out, |job, env| job.start_next(env)) {
                // A job earns no credit for the time in which it had nothing to run.
                job.slot_time = job.slot_time.max(self.slots.clock);
                self.slots.clock = job.slot_time;
            }
        }
        Load {
            free_slots: self.core.slots().min(self.core.berths.free_slots() as usize),
            jobs: self.jobs.len(),
        }
    }

    /// The job that gets a free slot: by the policies, or if no job is set apart the one that has the fewest, and among
    /// those the one that has used least.
    fn next_to_start(&mut self, now: Time) -> Option<JobId> {
        let is_plain = self.core.docket.lineup.jobs.is_empty();
        if !(is_plain && self.core.shares.is_empty()) {
            let ranked = self.jobs.values().filter_map(|job| Some((job.rank()?, job.slots_taken() as u32)));
            self.core.shares.follow(now, ranked);
        }
        let wanting = self.jobs.values().filter(|job| job.can_start(&self.core));
        if is_plain || self.core.config.has_bug(PlantedBug::ShareByJob) {
            return wanting.min_by_key(|job| (job.slots_taken(), job.slot_time)).map(|job| job.tag().job);
        }
        let bids = Vec::from_iter(self.jobs.values().filter_map(|job| job.bid(&self.core)));
        self.core.shares.choose(self.core.config.me.slots, &bids).map(JobId)
    }

    /// Turns the jobs that have ended into records. Returns whether there were any.
    fn retire_jobs(&mut self, now: Time, out: &mut Vec<Effect>) -> bool {
        let (docket, count) = (self.core.docket.clone(), self.jobs.len());
        for (id, mut job) in
            self.jobs.extract_if(.., |&id, job| !docket.is_open(id) && job.slots_taken() == 0)
        {
            self.core.run(now, &mut job, out, |job, env| job.write_page(env));
            job.application_code().for_each(|stored| self.core.stock.cache_code(stored, id));
            if docket.jobs.get(&id) == Some(&Listing::Ended) {
                out.push(Effect::Replace {
                    book: Book::Record(id),
                    bytes: Book::Record(id).page(&job.memory),
                });
            }
            self.records.insert(id, job.into_record());
            out.push(Effect::Retire(id));
        }
        self.jobs.len() < count
    }

    /// Removes what the docket has no use for.
    fn tidy(&mut self, out: &mut Vec<Effect>) {
        let docket = &self.core.docket;
        self.core.stock.follow(docket, |job| self.jobs.contains_key(&job));
        self.core.journal.flush(self.core.config.me.id, &mut self.core.outbox, out);
        self.core.catalog.follow(docket, out);
        self.core.chronicles.follow(docket, out);
        let mut forgotten = self.core.journal.follow(docket, out);
        for (job, _) in self.records.extract_if(.., |&job, _| docket.is_forgotten(job)) {
            out.push(Effect::Remove(Book::Record(job)));
            forgotten.insert(job);
        }
        out.extend(forgotten.into_iter().map(Effect::Forget));
    }
}
