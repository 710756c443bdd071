//! Closures in slots: fetching their inputs, starting them, their time limits, and their outcomes.

use std::collections::BTreeSet;
use std::time::Duration;

use ride_closure::{Code, Rule};
use ride_overlay::Time;

use super::work::Closure;
use super::{Env, Job};
use crate::{AttemptId, Block, BlockId, Effect, Fault, Input, Made, Outcome, Task};

/// How many failures' folders each node keeps for a job.
const FOLDERS_KEPT_MAX: usize = 3;

pub(super) struct Attempt {
    pub closure: Closure,
    /// The blocks that must be fetched before it starts.
    missing: BTreeSet<BlockId>,
    /// When it took its slot, and then when its code started.
    pub since: Time,
    limit: Option<Duration>,
    stopped: bool,
}

impl Attempt {
    fn deadline(&self) -> Option<Time> {
        self.limit.filter(|_| !self.stopped).map(|limit| self.since.saturating_add(limit))
    }
}

impl Job {
    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn runs(&self, attempt: AttemptId) -> bool {
        self.running.contains_key(&attempt)
    }

    pub fn fetches(&self, block: BlockId) -> bool {
        self.holdings.fetches(block)
    }

    /// Returns whether a closure took the slot.
    pub fn start_next(&mut self, env: &mut Env<'_>, id: AttemptId) -> bool {
        let Some(closure) = self.next_for_slot(env) else { return false };
        let files = match &self.wiring.plan.rules[closure.rule].code {
            Code::Shell { files, .. } => files,
            Code::Program { file, .. } => file.as_slice(),
            _ => &[],
        };
        let code = files.iter().map(|&file| &self.admission.code_files[file]);
        let stored =
            closure.action.inputs().iter().flat_map(Input::blocks).chain(code).filter_map(Block::stored);
        let missing =
            stored.filter(|stored| !self.holdings.obtain(env, stored)).map(|stored| stored.id).collect();
        self.tally.of(closure.rule).running += 1;
        self.running.insert(id, Attempt { closure, missing, since: env.now, limit: None, stopped: false });
        self.start_if_supplied(env, id);
        true
    }

    pub fn fetched(&mut self, env: &mut Env<'_>, block: BlockId, result: Result<(), String>) {
        self.holdings.fetched(env, block, result.is_ok());
        let waiting =
            self.running.iter_mut().filter_map(|(id, attempt)| attempt.missing.remove(&block).then_some(*id));
        for id in waiting.collect::<Vec<_>>() {
            match &result {
                Ok(()) => self.start_if_supplied(env, id),
                Err(cause) => {
                    let Some(mut attempt) = self.vacate(env, id) else { continue };
                    attempt.closure.tries = attempt.closure.tries.saturating_add(1);
                    self.try_again(
                        env,
                        attempt.closure,
                        Fault::new(format!("an input could not be fetched: {cause}")),
                    );
                }
            }
        }
    }

    fn start_if_supplied(&mut self, env: &mut Env<'_>, id: AttemptId) {
        let Some(mut attempt) = self.running.remove(&id) else { return };
        if attempt.missing.is_empty() {
            let (plan, closure) = (&self.wiring.plan, &mut attempt.closure);
            let options = &plan.rules[closure.rule].options;
            let try_number = closure.tries;
            attempt.limit = options.time.get(try_number as usize).or(options.time.last()).copied();
            attempt.since = env.now;
            self.note_start(env, closure);
            env.out.push(Effect::Start(Box::new(Task {
                attempt: id,
                job: self.id,
                plan: plan.clone(),
                rule: closure.rule,
                binding: closure.binding.clone(),
                try_number,
                alternative: closure.action.alternative(),
                inputs: closure.action.inputs().to_vec(),
                code_files: self.admission.code_files.clone(),
                keep_folder: try_number >= options.retries && self.tally.failed < FOLDERS_KEPT_MAX,
            })));
        }
        self.running.insert(id, attempt);
    }

    pub fn finished(&mut self, env: &mut Env<'_>, id: AttemptId, outcome: Outcome) {
        let Some(Attempt { closure, since, limit, stopped, .. }) = self.vacate(env, id) else { return };
        let elapsed = env.now - since;
        let mean = self.queue.run_times.entry(closure.rule).or_insert(elapsed);
        *mean = (*mean * 3 + elapsed) / 4;
        let mut fault = match outcome {
            Outcome::Made(made) if self.is_live() && fills(&self.wiring.plan.rules[closure.rule], &made) => {
                return self.succeed(env, closure, made, elapsed);
            }
            Outcome::Made(made) => {
                let blocks = made.iter().flat_map(Made::blocks).filter_map(Block::stored);
                env.out.extend(blocks.map(|stored| Effect::Free(stored.id)));
                Fault::new("its executor gave other results than the closure names")
            }
            Outcome::Failed(fault) => fault,
        };
        if let Some(limit) = limit.filter(|_| stopped) {
            fault.cause = format!("it passed its time limit of {}", humantime::format_duration(limit));
        }
        if self.is_live() {
            self.try_again(env, closure, fault);
        }
    }

    fn vacate(&mut self, env: &Env<'_>, id: AttemptId) -> Option<Attempt> {
        let attempt = self.running.remove(&id)?;
        self.tally.of(attempt.closure.rule).running -= 1;
        self.slot_time += env.now - attempt.since;
        Some(attempt)
    }

    pub(super) fn time_limit(&self) -> Option<Time> {
        self.running.values().filter_map(Attempt::deadline).min()
    }

    pub(super) fn stop_overdue(&mut self, env: &mut Env<'_>) {
        self.stop_where(env, |attempt, now| attempt.deadline().is_some_and(|deadline| deadline <= now));
    }

    pub(super) fn stop_attempts(&mut self, env: &mut Env<'_>) {
        self.running.retain(|_, attempt| attempt.missing.is_empty());
        self.stop_where(env, |attempt, _| !attempt.stopped);
    }

    fn stop_where(&mut self, env: &mut Env<'_>, wanted: impl Fn(&Attempt, Time) -> bool) {
        for (&id, attempt) in self.running.iter_mut().filter(|(_, attempt)| wanted(attempt, env.now)) {
            attempt.stopped = true;
            env.out.push(Effect::Stop(id));
        }
    }
}

/// Whether these are the results that the rule names.
fn fills(rule: &Rule, made: &[Made]) -> bool {
    made.len() == rule.results.len()
        && rule.results.iter().zip(made).all(|(result, made)| match made {
            Made::One(_) => !result.template.is_many(),
            Made::Many(_) => result.template.is_many(),
            Made::Unwritten => result.optional,
        })
}
