//! The origin's reading of the waves: which rules are complete, which `*` may fire, and when the job has ended.
//!
//! A stratum is quiet if its feeders are complete, its `*` inputs were sealed by an earlier wave, all the work
//! ever opened for it is closed, and the latest wave brought no change. There was then a moment between two
//! waves at which nothing of it was under way anywhere, and nothing is left that could start more.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ride_closure::{Pattern, RuleId};
use ride_index::{Cause, Census, Holes, Port, Wiring, judge};
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::tally::{Counters, FAILURES_SHOWN_MAX, FORESEEN_SHOWN_MAX, News, Report};
use crate::memory::show_wait;
use crate::{Failure, Foreseen, Stuck};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Conductor {
    pub totals: Vec<Counters>,
    pub stuck_counts: BTreeMap<RuleId, u64>,
    pub ran: BTreeMap<NodeId, u64>,
    pub failures: Vec<Failure>,
    pub stuck: Vec<Stuck>,
    pub foreseen: Vec<Foreseen>,
    /// How many closures have succeeded, failed or been skipped.
    pub ended: u64,
    /// Complete rules that have dormant closures.
    unspent: BTreeSet<RuleId>,
    /// Rules of which a block came out different.
    differed: BTreeSet<RuleId>,
    /// Names found to be skipped only by judging. The job takes these to answer `why`.
    pub skipped: Vec<Pattern>,
    /// For the next wave.
    pub news: News,
    strata: Vec<Stratum>,
    pub incomplete: usize,
    /// The `*` inputs, each with the number of strata that may still add to it.
    stars: Vec<(Port, usize)>,
    /// Strata that may be quiet.
    candidates: BTreeSet<usize>,
    /// Quiet strata whose census the current wave takes.
    counting: Vec<usize>,
    holes: Holes,
    waves: u64,
    /// How many unchanged waves must follow the last change. Only a planted bug makes it 0.
    proof: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Stratum {
    rules: Vec<RuleId>,
    /// Incomplete feeders and unsealed `*` inputs.
    blockers: usize,
    readers: Vec<usize>,
    /// Positions in `stars` of those that it feeds.
    stars: Vec<usize>,
    open_work: i64,
    /// The last wave that changed it.
    stirred: u64,
    quiet: bool,
    complete: bool,
}

impl Conductor {
    pub fn new(wiring: &Wiring, trusts_one_wave: bool) -> Self {
        let rules = &wiring.plan.rules;
        let mut strata: Vec<Stratum> = Vec::new();
        strata.resize_with(rules.iter().map(|rule| rule.stratum + 1).max().unwrap_or(0), Stratum::default);
        let mut stars = Vec::new();
        for (id, rule) in rules.iter().enumerate() {
            strata[rule.stratum].rules.push(id);
            for (input, (template, feeders)) in rule.inputs().zip(&rule.feeders).enumerate() {
                let mut feeders: BTreeSet<_> = feeders.iter().map(|&feeder| rules[feeder].stratum).collect();
                feeders.remove(&rule.stratum);
                if template.has_star() {
                    feeders.iter().for_each(|&feeder| strata[feeder].stars.push(stars.len()));
                    stars.push((Port { rule: id, input }, feeders.len()));
                    strata[rule.stratum].blockers += 1;
                } else {
                    feeders.iter().for_each(|&feeder| strata[feeder].readers.push(rule.stratum));
                    strata[rule.stratum].blockers += feeders.len();
                }
            }
        }
        strata.iter_mut().for_each(|stratum| stratum.stirred = 1);
        let mut conductor = Self {
            totals: vec![Counters::default(); rules.len()],
            stuck_counts: BTreeMap::new(),
            ran: BTreeMap::new(),
            failures: Vec::new(),
            stuck: Vec::new(),
            foreseen: Vec::new(),
            ended: 0,
            unspent: BTreeSet::new(),
            differed: BTreeSet::new(),
            skipped: Vec::new(),
            news: News::default(),
            incomplete: strata.len(),
            candidates: (0..strata.len()).collect(),
            counting: Vec::new(),
            holes: Holes::default(),
            waves: 0,
            proof: (!trusts_one_wave).into(),
            strata,
            stars,
        };
        (0..conductor.stars.len()).for_each(|star| conductor.seal_if_fed(wiring, star));
        conductor
    }

    pub fn is_finished(&self) -> bool {
        self.incomplete == 0
    }

    pub fn is_complete(&self, wiring: &Wiring, rule: RuleId) -> bool {
        self.strata[wiring.plan.rules[rule].stratum].complete
    }

    /// Whether closures may be waiting for the next wave's news.
    pub fn has_urgent_news(&self) -> bool {
        !self.news.seals.is_empty() || !self.news.census.is_empty()
    }

    /// Gives such a rule once their other closures are over. More of those may differ, and one generation serves all.
    pub fn take_difference(&mut self) -> Option<RuleId> {
        let is_idle = |&rule: &RuleId| self.totals[rule].running + self.totals[rule].ready <= 0;
        self.differed.iter().all(is_idle).then(|| mem::take(&mut self.differed).pop_first())?
    }

    pub fn has_news(&self) -> bool {
        !self.news.complete.is_empty() || !self.news.spent.is_empty()
    }

    /// Whether one more unchanged wave would complete a stratum.
    pub fn awaits_proof(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// Takes the sum of a wave.
    pub fn absorb(&mut self, wiring: &Wiring, mut report: Report) {
        self.waves += 1;
        let plan = &wiring.plan;
        for (rule, counters) in report.counters {
            self.totals[rule].add(counters);
            self.differed.extend((counters.differed > 0).then_some(rule));
            let ended = [counters.ran, counters.reused, counters.failed, counters.skipped];
            self.ended = ended.into_iter().fold(self.ended, u64::saturating_add_signed);
            if counters.opened != 0 || counters.closed != 0 {
                let stratum = &mut self.strata[plan.rules[rule].stratum];
                stratum.open_work =
                    stratum.open_work.wrapping_add(counters.opened).wrapping_sub(counters.closed);
                stratum.stirred = stratum.stirred.max(self.waves);
                self.candidates.insert(plan.rules[rule].stratum);
            }
        }
        report.ran.into_iter().for_each(|(node, ran)| *self.ran.entry(node).or_default() += ran);
        self.failures.extend(report.failures);
        self.failures.truncate(FAILURES_SHOWN_MAX);
        self.foreseen.extend(report.foreseen);
        self.foreseen.truncate(FORESEEN_SHOWN_MAX);
        report.holes.into_iter().for_each(|hole| _ = self.holes.add(hole));
        for stratum in mem::take(&mut self.counting) {
            let rules = self.strata[stratum].rules.iter();
            let censuses = rules.filter_map(|rule| report.census.remove_entry(rule)).collect();
            self.complete(wiring, stratum, censuses);
        }

        let mut unproven = BTreeSet::new();
        while let Some(number) = self.candidates.pop_first() {
            let stratum = &self.strata[number];
            if stratum.quiet || stratum.blockers > 0 || stratum.open_work != 0 {
                continue;
            }
            if stratum.stirred + self.proof > self.waves {
                unproven.insert(number);
                continue;
            }
            let unsettled: Vec<_> =
                stratum.rules.iter().copied().filter(|&rule| self.needs_census(wiring, rule)).collect();
            self.strata[number].quiet = true;
            if unsettled.is_empty() {
                self.complete(wiring, number, Vec::new());
            } else {
                self.news.census.extend(unsettled);
                self.counting.push(number);
            }
        }
        self.candidates = unproven;
        self.news.spent.extend(self.unspent.extract_if(.., |&rule| self.totals[rule].dormant <= 0));
    }

    fn needs_census(&self, wiring: &Wiring, id: RuleId) -> bool {
        let (rule, query, totals) = (&wiring.plan.rules[id], &wiring.queries[id], &self.totals[id]);
        match query.is_standing() {
            true => query.can_be_stuck() && (totals.waiting > 0 || query.tracks_uses()),
            false => !rule.alternatives.is_empty() && (totals.decided as u64) < query.join_count(rule),
        }
    }

    fn complete(&mut self, wiring: &Wiring, number: usize, censuses: Vec<(RuleId, Census)>) {
        let plan = &wiring.plan;
        for (rule, judgement) in judge(wiring, &self.strata[number].rules, censuses, &mut self.holes) {
            self.totals[rule].skipped = self.totals[rule].skipped.saturating_add_unsigned(judgement.skipped);
            self.stuck_counts.insert(rule, judgement.stuck);
            for wait in judgement.reports.iter().take(FAILURES_SHOWN_MAX - self.stuck.len()) {
                let (has, waits_for) = show_wait(plan, rule, wait);
                let (results, closure) =
                    (plan.show_results(rule, &wait.binding), plan.show_closure(rule, &wait.binding));
                self.stuck.push(Stuck { results, closure, has, waits_for });
            }
        }
        for result in self.strata[number].rules.iter().flat_map(|&rule| &plan.rules[rule].results) {
            let holes =
                result.template.pattern(&[]).map(|all| self.holes.overlapping(&all)).unwrap_or_default();
            self.skipped
                .extend(holes.iter().filter(|h| h.cause == Cause::Skipped).map(|h| h.pattern.clone()));
        }
        let stratum = &mut self.strata[number];
        stratum.complete = true;
        self.incomplete -= 1;
        self.news.complete.extend(&stratum.rules);
        self.unspent.extend(&stratum.rules);
        let (readers, stars) = (mem::take(&mut stratum.readers), mem::take(&mut stratum.stars));
        readers.into_iter().for_each(|reader| self.unblock(reader));
        for star in stars {
            self.stars[star].1 -= 1;
            self.seal_if_fed(wiring, star);
        }
    }

    fn seal_if_fed(&mut self, wiring: &Wiring, star: usize) {
        let (port, 0) = self.stars[star] else { return };
        let rule = &wiring.plan.rules[port.rule];
        let pattern = rule.inputs().nth(port.input).and_then(|template| template.pattern(&[]).ok());
        let holes = pattern.iter().flat_map(|pattern| self.holes.overlapping(pattern));
        self.news.seals.push((port, holes.filter(|hole| hole.cause != Cause::Skipped).cloned().collect()));
        self.strata[rule.stratum].stirred = self.waves + 1;
        self.unblock(rule.stratum);
    }

    fn unblock(&mut self, stratum: usize) {
        self.strata[stratum].blockers -= 1;
        self.candidates.insert(stratum);
    }
}
