//! Telling of a job that is under way: its status, its blocks, and what its closures are doing.

use ride_closure::{Binding, Code, Name, RuleId};
use ride_overlay::{Time, View};

use super::Job;
use super::origin::Origin;
use super::work::Work;
use crate::block::Custody;
use crate::desk::Answer;
use crate::memory::{Fate, Memory, Stage};
use crate::{Counts, JobState, JobStatus, RULES_SHOWN_MAX, RuleStatus, TypedName};

/// How many waiting closures of a complete rule each site remembers for `why`.
const WAITS_REMEMBERED_MAX: usize = 1000;

impl Job {
    /// Only the origin has it.
    pub fn status(&self, now: Time) -> Option<JobStatus> {
        let origin = self.origin.as_ref()?;
        let state = if self.suspended { JobState::Suspended } else { JobState::Running };
        let mut status = JobStatus { state, elapsed: now - self.began, ..origin.bare_status.clone() };
        let conductor = &origin.conductor;
        for id in 0..self.wiring.plan.rules.len() {
            let row = self.rule_status(origin, id);
            status.closures.add(row.closures);
            match status.rules.last_mut().filter(|_| id >= RULES_SHOWN_MAX) {
                None => status.rules.push(row),
                Some(rest) => {
                    rest.closures.add(row.closures);
                    rest.total = rest.total.zip(row.total).map(|(a, b)| a.saturating_add(b));
                    rest.complete &= row.complete;
                }
            }
        }
        if let Some(rest) = status.rules.last_mut().filter(|_| self.wiring.plan.rules.len() > RULES_SHOWN_MAX)
        {
            rest.title = format!("{} more rules", self.wiring.plan.rules.len() - RULES_SHOWN_MAX + 1);
        }
        let homes = self.roster.members().iter().map(|member| member.id);
        let joiners = conductor.ran.keys().copied().filter(|&node| self.roster.rank(node).is_none());
        status.nodes =
            homes.chain(joiners).map(|node| (node, conductor.ran.get(&node).copied().unwrap_or(0))).collect();
        status.failures.clone_from(&conductor.failures);
        status.stuck.clone_from(&conductor.stuck);
        status.foreseen.clone_from(&conductor.foreseen);
        status.remark = self.silent_nodes(now).or_else(|| self.outside_wait(origin, &status));
        Some(status)
    }

    pub(super) fn last_status(
        &self,
        now: Time,
        state: JobState,
        remark: Option<String>,
    ) -> Option<JobStatus> {
        let mut status = JobStatus { state, remark, ..self.status(now)? };
        for counts in status.rules.iter_mut().map(|rule| &mut rule.closures).chain([&mut status.closures]) {
            (counts.running, counts.ready, counts.waiting) = (0, 0, 0);
        }
        Some(status)
    }

    fn rule_status(&self, origin: &Origin, id: RuleId) -> RuleStatus {
        let (rule, conductor) = (&self.wiring.plan.rules[id], &origin.conductor);
        let (totals, complete) = (&conductor.totals[id], conductor.is_complete(&self.wiring, id));
        let count = |total: i64| total.max(0) as u64;
        let closures = Counts {
            ran: count(totals.ran),
            reused: count(totals.reused),
            foreseen: count(totals.foreseen),
            failed: count(totals.failed),
            skipped: count(totals.skipped),
            stuck: conductor.stuck_counts.get(&id).copied().unwrap_or(0),
            running: count(totals.running),
            ready: count(totals.ready),
            waiting: if complete { 0 } else { count(totals.waiting) },
        };
        let ended = [closures.reused, closures.foreseen, closures.failed, closures.skipped, closures.stuck]
            .into_iter()
            .fold(closures.ran, u64::saturating_add);
        let total = self.wiring.queries[id].closure_count(rule).or(complete.then_some(ended));
        RuleStatus { line: rule.line, title: rule.title.clone(), closures, total, complete }
    }

    fn outside_wait(&self, origin: &Origin, status: &JobStatus) -> Option<String> {
        let needs_slots =
            self.wiring.plan.rules.iter().any(|rule| !matches!(rule.code, Code::Load(_) | Code::Save(_)));
        let has_slots = self.roster.members().iter().any(|member| member.slots > 0)
            || status.nodes.len() > self.roster.members().len()
            || status.closures.running > 0;
        if let Some((path, _)) = origin.loading.values().next() {
            Some(format!("it waits for a terminal to load {path}; `ride wait {}` attaches one", self.id.job))
        } else {
            (needs_slots && !has_slots).then(|| "it waits for a node with slots to join".to_owned())
        }
    }

    pub fn get(&self, name: &TypedName) -> Answer {
        self.memory.get(name, |name| {
            let held = self.holdings.find(name).or_else(|| self.shard.held(&self.wiring, name).cloned());
            held.filter(|block| {
                block.stored().is_none_or(|stored| self.is_live() && stored.custody != Custody::Absent)
            })
        })
    }

    pub fn why(&self, now: Time, view: &View, name: &TypedName) -> Answer {
        self.memory.why(name, view, |name| self.unfinished(now, name))
    }

    /// Notes for `why` what still waits here, before the shard forgets it.
    pub(super) fn remember_waits(&mut self, rule: RuleId) {
        for wait in self.shard.waits(&self.wiring, rule, |_| true).take(WAITS_REMEMBERED_MAX) {
            self.memory.note(Fate {
                rule,
                binding: wait.binding.clone(),
                stage: Stage::Waiting(Box::new(wait)),
            });
        }
    }

    /// The closures here that have not ended and that make this name.
    fn unfinished(&self, now: Time, name: &Name) -> Vec<Fate> {
        let rules = &self.wiring.plan.rules;
        let makes = |rule: RuleId, binding: &Binding| Memory::position(&rules[rule], binding, name).is_some();
        let queued = self.queue.ready.values().flatten().filter_map(|queued| match &queued.work {
            Work::Closure(closure) => Some((closure, Stage::Ready)),
            Work::Range(_) => None,
        });
        let running =
            self.running.values().map(|attempt| (&attempt.closure, Stage::Running(now - attempt.since)));
        let loading = self.origin.iter().flat_map(|origin| origin.loading.values());
        let running = running.chain(loading.map(|(_, closure)| (closure, Stage::Running(Time::ZERO))));
        let mut fates: Vec<_> =
            (running.chain(queued).filter(|(closure, _)| makes(closure.rule, &closure.binding)))
                .map(|(closure, stage)| Fate { rule: closure.rule, binding: closure.binding.clone(), stage })
                .collect();
        for (rule, _) in self.memory.makers(name) {
            let wait = self.shard.waits(&self.wiring, rule, |binding| makes(rule, binding)).next();
            fates.extend(wait.map(|wait| Fate {
                rule,
                binding: wait.binding.clone(),
                stage: Stage::Waiting(Box::new(wait)),
            }));
        }
        fates
    }
}

impl Counts {
    fn add(&mut self, other: Self) {
        let sum = |mine: &mut u64, theirs| *mine = mine.saturating_add(theirs);
        sum(&mut self.ran, other.ran);
        sum(&mut self.reused, other.reused);
        sum(&mut self.foreseen, other.foreseen);
        sum(&mut self.failed, other.failed);
        sum(&mut self.skipped, other.skipped);
        sum(&mut self.stuck, other.stuck);
        sum(&mut self.running, other.running);
        sum(&mut self.ready, other.ready);
        sum(&mut self.waiting, other.waiting);
    }
}
