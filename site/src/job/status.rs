//! Telling of a job that is under way: its status, its blocks, and what its closures are doing.

use ride_closure::{Binding, Code, Name, RuleId, Step};
use ride_index::Level;
use ride_overlay::{Time, View};

use super::Job;
use super::lease::Item;
use super::origin::Origin;
use super::work::{Action, Closure, Work};
use crate::block::Custody;
use crate::desk::Answer;
use crate::memory::{Fate, NAMES_SHOWN_MAX, Stage, holds_up, show_wait};
use crate::{BlockState, Counts, JobState, JobStatus, RULES_SHOWN_MAX, Reply, RuleStatus, TypedName};

/// How many waiting closures of a complete rule each site remembers for `why`.
const WAITS_REMEMBERED_MAX: usize = 1000;
/// How many of those in its scopes it goes through for one answer.
const WAITS_SEARCHED_MAX: usize = 500_000;

impl Job {
    /// Only the origin has it.
    pub fn status(&self, now: Time) -> Option<JobStatus> {
        let origin = self.origin.as_ref()?;
        let state = match self.reason_to_rest() {
            Some(_) => JobState::Waiting,
            None if self.suspended => JobState::Suspended,
            None if self.gang_remark().is_some() => JobState::Waiting,
            None => JobState::Running,
        };
        let mut status = JobStatus { state, elapsed: now - self.began, ..origin.bare_status.clone() };
        let conductor = &origin.conductor;
        let (rules, mut rows) = (&self.wiring.plan.rules, 0);
        for id in 0..=rules.len() {
            let row = self.rule_status(origin, id);
            status.closures.add(row.closures);
            if rules.get(id).is_none_or(|rule| rule.hidden || rule.is_loop())
                && (row.closures == Counts::default()
                    || rules.get(id).is_some_and(|_| row.closures.failed == 0))
            {
                continue;
            }
            rows += 1;
            match status.rules.last_mut().filter(|_| rows > RULES_SHOWN_MAX) {
                None => status.rules.push(row),
                Some(rest) => {
                    rest.closures.add(row.closures);
                    rest.total = rest.total.zip(row.total).map(|(a, b)| a.saturating_add(b));
                    rest.complete &= row.complete;
                    rest.causes.extend(row.causes);
                }
            }
        }
        if let Some(rest) = status.rules.last_mut().filter(|_| rows > RULES_SHOWN_MAX) {
            rest.title = format!("{} more rules", rows - RULES_SHOWN_MAX + 1);
        }
        let homes = self.roster.members().iter().map(|member| member.id);
        let joiners = conductor.ran.keys().copied().filter(|&node| self.roster.rank(node).is_none());
        status.nodes =
            homes.chain(joiners).map(|node| (node, conductor.ran.get(&node).copied().unwrap_or(0))).collect();
        Self::count_volunteers(&mut status);
        status.failures.clone_from(&conductor.failures);
        status.stuck.clone_from(&conductor.stuck);
        status.foreseen.clone_from(&conductor.foreseen);
        let ruled = self.ration.ruling.reason.as_ref();
        let ruled = ruled.filter(|reason| !self.suspended && !matches!(reason, ride_queue::Reason::Gang(_)));
        status.remark = (self.reason_to_rest().map(ToString::to_string))
            .or_else(|| self.silent_nodes(now))
            .or_else(|| self.gang_remark().cloned())
            .or_else(|| self.outside_wait(origin, &status))
            .or_else(|| ruled.map(ToString::to_string));
        Some(status)
    }

    pub(super) fn last_status(
        &self,
        now: Time,
        state: JobState,
        remark: Option<String>,
    ) -> Option<JobStatus> {
        let mut status = JobStatus { state, remark, is_open: false, ..self.status(now)? };
        for counts in status.rules.iter_mut().map(|rule| &mut rule.closures).chain([&mut status.closures]) {
            (counts.running, counts.ready, counts.waiting) = (0, 0, 0);
        }
        Some(status)
    }

    fn rule_status(&self, origin: &Origin, id: RuleId) -> RuleStatus {
        let (rule, conductor) = (self.wiring.plan.rules.get(id), &origin.conductor);
        let (totals, complete) = (&conductor.totals[id], conductor.is_complete(&self.wiring, id));
        let count = |total: i64| total.max(0) as u64;
        let closures = Counts {
            ran: count(totals.ran),
            reused: count(totals.reused),
            foreseen: count(totals.foreseen),
            failed: count(totals.failed),
            skipped: count(totals.skipped),
            tolerated: count(totals.tolerated),
            stuck: count(totals.stuck),
            running: count(totals.running),
            ready: count(totals.ready),
            waiting: if complete { 0 } else { count(totals.waiting) },
        };
        let ended = [closures.reused, closures.foreseen, closures.failed, closures.skipped, closures.stuck]
            .into_iter()
            .fold(closures.ran, u64::saturating_add);
        let total =
            rule.and_then(|rule| self.wiring.queries[id].closure_count(rule)).or(complete.then_some(ended));
        let (line, title) =
            rule.map_or((0, "published closures".to_owned()), |rule| (rule.line, rule.title.clone()));
        let causes = conductor.tolls.iter().filter(|(rule, _)| *rule == id).map(|(_, toll)| toll.clone());
        RuleStatus { line, title, closures, total, complete, causes: causes.collect() }
    }

    fn outside_wait(&self, origin: &Origin, status: &JobStatus) -> Option<String> {
        let needs_slots =
            self.wiring.plan.rules.iter().any(|rule| !matches!(rule.code, Code::Load(_) | Code::Save(_)));
        let has_slots = origin.view.members().iter().any(|member| member.slots > 0);
        if let Some((path, _)) = origin.loading.values().next() {
            Some(format!("it waits for a terminal to load {path}; `ride wait {}` attaches one", self.id.job))
        } else if self.has_volunteers() || self.lending_wait().is_some() {
            self.lending_wait()
        } else if (needs_slots || status.closures.ready > 0) && !has_slots {
            if self.lends() {
                return None;
            }
            Some("it waits for a node with slots to join".to_owned())
        } else {
            let has_work = |row: RuleId| {
                origin.conductor.totals.get(row).is_some_and(|t| t.opened - t.closed > t.promised + t.running)
            };
            self.demands.unmet(&self.wiring.plan, &origin.view, has_work).filter(|_| !self.admission.is_alone)
        }
    }

    pub fn get(&self, typed: &TypedName) -> Answer {
        let held = |name: &Name| {
            let mut held =
                self.commons.get(name).and_then(Item::block).cloned().or_else(|| self.holdings.find(name));
            self.shard.held(&self.wiring, Level::default(), name, |rule, _, block| {
                if held.is_none() && self.wiring.is_last_at(name, rule) {
                    held = Some(block.clone());
                }
            });
            held.iter_mut().for_each(|block| self.absences.fill(block));
            held.filter(|block| {
                block.stored().is_none_or(|stored| self.is_live() && stored.custody != Custody::Absent)
            })
        };
        let (answer, names) = (self.memory.get(typed, held), self.memory.names(typed));
        match names.iter().find_map(|name| self.commons.unlinked_by(name)) {
            Some(by) if !matches!(answer.reply, Reply::Block(_)) => Answer {
                rank: 2,
                reply: Reply::Refused(format!("{typed} was freed by the `unlink` at {by}")),
            },
            _ => answer,
        }
    }

    pub fn why(&self, now: Time, view: &View, typed: &TypedName) -> Answer {
        let names = self.memory.names(typed);
        let makers = names.iter().flat_map(|name| self.memory.makers(name));
        let mut looped = makers.filter(|(rule, _)| self.wiring.plan.rules[*rule].within.is_some());
        let is_looping = self.is_live() && looped.any(|(rule, _)| !self.complete[rule]);
        let mut answer = self.memory.why(typed, view, self.unfinished(now, typed, &names), is_looping);
        if let Reply::Why(explanation) = &mut answer.reply {
            explanation.held_by =
                names.iter().flat_map(|name| self.holders(name)).take(NAMES_SHOWN_MAX).collect();
            if explanation.state == BlockState::Ready && self.is_live() {
                let mut makers = names.iter().flat_map(|name| self.memory.makers(name));
                let lack =
                    makers.find_map(|(rule, _)| self.demands.lack(&self.wiring.plan.rules[rule], view));
                explanation.waits_for.extend(lack);
            }
        }
        answer
    }

    /// Notes for `why` what still waits here, before the shard forgets it.
    pub(super) fn remember_waits(&mut self, rule: RuleId) {
        for wait in self.shard.waits(&self.wiring, rule, |_| true).take(WAITS_REMEMBERED_MAX) {
            self.memory.note(Fate::new(rule, wait.binding.clone(), Stage::Waiting(Box::new(wait))));
        }
    }

    /// The closures here that have not ended and that make this name.
    fn unfinished(&self, now: Time, typed: &TypedName, names: &[Name]) -> Vec<Fate> {
        let queued = self.queue.ready.values().flatten().filter_map(|queued| match &queued.work {
            Work::Closure(closure) => Some((closure, Stage::Ready)),
            Work::Range(_) => None,
        });
        let running =
            self.running.values().map(|attempt| (&attempt.closure, Stage::Running(now - attempt.since)));
        let loading = self.origin.iter().flat_map(|origin| origin.loading.values());
        let running = running.chain(loading.map(|(_, closure)| (closure, Stage::Running(Time::ZERO))));
        let running =
            running.chain(self.lending.closures().map(|(it, since)| (it, Stage::Running(now - since))));
        let makes = |closure: &Closure| {
            let form = closure.form(&self.wiring);
            typed.position(form.plan, form.id, &closure.binding).is_some()
        };
        let unfinished = running.chain(queued).filter(|(closure, _)| makes(closure));
        let mut fates = Vec::from_iter(
            unfinished.take(1).map(|(closure, stage)| closure.clone().into_fate(&self.wiring, stage)),
        );
        if fates.is_empty() {
            fates.extend(self.in_a_range(typed));
        }
        for (rule, _) in names.iter().flat_map(|name| self.memory.makers(name)) {
            let makes = |binding: &Binding| typed.position(&self.wiring.plan, rule, binding).is_some();
            let mut waits = self.shard.waits(&self.wiring, rule, makes).take(WAITS_REMEMBERED_MAX);
            let wait =
                waits.find(|wait| !typed.is_pattern() || holds_up(&self.wiring.plan.rules[rule], wait));
            fates.extend(
                wait.map(|wait| Fate::new(rule, wait.binding.clone(), Stage::Waiting(Box::new(wait)))),
            );
        }
        let mut steps = 0..WAITS_SEARCHED_MAX;
        self.waiting_in_scopes(|wiring, shard, rule, binding| {
            if typed.position(&wiring.plan, rule, &binding).is_some() {
                let shown = show_wait(&wiring.plan, rule, &shard.wait(wiring, rule, binding.clone()));
                let fate = Fate::new(rule, binding, Stage::Stuck(Box::new(shown)));
                fates.push(Fate { plan: Some(wiring.plan.clone()), ..fate });
                return false;
            }
            steps.next().is_some()
        });
        fates
    }

    /// A closure that makes this name, among those of the queued ranges that are not yet expanded.
    fn in_a_range(&self, typed: &TypedName) -> Option<Fate> {
        let mut steps = 0..WAITS_SEARCHED_MAX;
        self.queue.ready.values().flatten().find_map(|queued| {
            let Work::Range(range) = &queued.work else { return None };
            let (form, mut cursor) = (range.form(&self.wiring), range.cursor.clone());
            let makes = |binding: &Binding| typed.position(form.plan, form.id, binding).is_some();
            if !matches!(range.action, Action::Run { .. }) || !makes(cursor.start()) {
                return None;
            }
            let binding = std::iter::from_fn(|| steps.next().and_then(|_| cursor.step(form.rule))).find_map(
                |step| match step {
                    Step::Binding(binding) if makes(&binding) && form.rule.keeps(&binding) != Ok(false) => {
                        Some(binding)
                    }
                    _ => None,
                },
            )?;
            let closure = Closure::new((range.rule, range.tie.clone()), binding, range.action.clone());
            Some(closure.into_fate(&self.wiring, Stage::Ready))
        })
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
        sum(&mut self.tolerated, other.tolerated);
        sum(&mut self.stuck, other.stuck);
        sum(&mut self.running, other.running);
        sum(&mut self.ready, other.ready);
        sum(&mut self.waiting, other.waiting);
    }
}
