//! The origin's reading of the waves: which rules are complete, which `*` may fire, and when the job has ended.
//!
//! A stratum is quiet if its feeders are complete, its `*` inputs were sealed by an earlier wave, all the work
//! ever opened for it is closed, and the latest wave brought no change. There was then a moment between two
//! waves at which nothing of it was under way anywhere, and nothing is left that could start more.
//!
//! Published closures belong to no stratum, and may feed any that reads an open family. Such a stratum is not quiet
//! until it has been shut, which is done only when the whole job is `idle` in the same sense.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ride_closure::{Pattern, Role, RuleId};
use ride_index::{Cause, Census, Holes, Port, Wiring, judge};
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::failures;
use super::idle::{Order, Survey, open_inputs};
use super::tally::{Counters, FAILURES_SHOWN_MAX, FORESEEN_SHOWN_MAX, News, Report, stuck};
use crate::{Failure, Foreseen, Stuck, Toll};

const SETTLING_WAVES_MAX: u64 = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Conductor {
    /// By rule, and last for the published closures.
    pub totals: Vec<Counters>,
    pub ran: BTreeMap<NodeId, u64>,
    pub failures: Vec<Failure>,
    #[serde(default)]
    pub tolls: Vec<(RuleId, Toll)>,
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
    pub strata: Vec<Stratum>,
    pub incomplete: usize,
    pub stars: Vec<Star>,
    /// Strata that may be quiet.
    candidates: BTreeSet<usize>,
    /// Quiet strata whose census the current wave takes.
    counting: Vec<usize>,
    pub holes: Holes,
    waves: u64,
    /// The open work of the whole job, promises aside, and the last wave that changed it.
    work: i64,
    stirred: u64,
    stirred_by_origin: u64,
    /// Whether the origin waits for the job to settle.
    pub is_watched: bool,
    /// Whether a terminal may yet add to the job.
    may_grow: bool,
    /// What the scopes have said, if nothing has happened since.
    pub survey: Option<Survey>,
    pub closed_loops: BTreeSet<RuleId>,
    /// Nothing can run, no step is left, and yet the job is not over.
    pub is_wedged: bool,
    /// How many unchanged waves must follow the last change. Only a planted bug makes it 0.
    proof: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Star {
    pub port: Port,
    /// How many strata may still add to it.
    pub feeders: usize,
    /// Whether any closure may.
    pub is_open: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Stratum {
    pub rules: Vec<RuleId>,
    /// Whether published closures may feed it.
    pub is_open: bool,
    /// That, incomplete feeders and unsealed `*` inputs.
    pub blockers: usize,
    readers: Vec<usize>,
    /// Positions in `stars` of those that it feeds.
    stars: Vec<usize>,
    open_work: i64,
    /// The last wave that changed it.
    stirred: u64,
    quiet: bool,
    pub complete: bool,
}

impl Conductor {
    pub fn new(wiring: &Wiring, trusts_one_wave: bool) -> Self {
        let rules = &wiring.plan.rules;
        let mut strata: Vec<Stratum> = Vec::new();
        let own = || wiring.rules_of(None).iter().map(|&id| (id, &rules[id]));
        strata.resize_with(own().map(|(_, rule)| rule.stratum + 1).max().unwrap_or(0), Stratum::default);
        let mut stars = Vec::new();
        for (id, rule) in own() {
            let stratum = &mut strata[rule.stratum];
            stratum.rules.push(id);
            if open_inputs(wiring, id).next().is_some() && !mem::replace(&mut stratum.is_open, true) {
                stratum.blockers += 1;
            }
            let mut inputs = rule.inputs();
            for (input, feeders) in rule.feeders.iter().enumerate() {
                let mut feeders: BTreeSet<_> = feeders.iter().map(|&feeder| rules[feeder].stratum).collect();
                feeders.remove(&rule.stratum);
                if let Some(star) = inputs.next().filter(|template| template.has_star()) {
                    feeders.iter().for_each(|&feeder| strata[feeder].stars.push(stars.len()));
                    let is_open = matches!(wiring.plan.role(star.family), Role::Open | Role::Find(_));
                    stars.push(Star { port: Port { rule: id, input }, feeders: feeders.len(), is_open });
                    strata[rule.stratum].blockers += 1;
                } else {
                    feeders.iter().for_each(|&feeder| strata[feeder].readers.push(rule.stratum));
                    strata[rule.stratum].blockers += feeders.len();
                }
            }
        }
        strata.iter_mut().for_each(|stratum| stratum.stirred = 1);
        let mut conductor = Self {
            totals: vec![Counters::default(); rules.len() + 1],
            ran: BTreeMap::new(),
            failures: Vec::new(),
            tolls: Vec::new(),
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
            work: 0,
            stirred: 1,
            stirred_by_origin: 0,
            is_watched: false,
            may_grow: wiring.plan.is_open,
            survey: None,
            closed_loops: BTreeSet::new(),
            is_wedged: false,
            proof: (!trusts_one_wave).into(),
            strata,
            stars,
        };
        (0..conductor.stars.len()).for_each(|star| conductor.seal_if_fed(wiring, star));
        conductor
    }

    pub fn is_finished(&self) -> bool {
        self.incomplete == 0 && self.scopes() == 0 && self.is_idle() && !self.may_grow
    }

    pub fn has_failed(&self) -> bool {
        self.failures.iter().any(|failure| !failure.tolerated)
    }

    pub fn is_complete(&self, wiring: &Wiring, row: RuleId) -> bool {
        stratum_of(wiring, row).map_or(self.is_finished(), |stratum| self.strata[stratum].complete)
    }

    pub fn scopes(&self) -> i64 {
        self.totals.last().map_or(0, |published| published.scopes)
    }

    /// Call it only while no addition is on its way into the tallies.
    pub fn stop_growing(&mut self) {
        if mem::take(&mut self.may_grow) {
            self.stirred = self.waves + 1;
        }
    }

    /// Whether closures may be waiting for the next wave's news.
    pub fn has_urgent_news(&self) -> bool {
        !self.news.seals.is_empty() || !self.news.census.is_empty() || self.news.order.is_some()
    }

    fn is_idle(&self) -> bool {
        self.work == 0 && self.is_still()
    }

    fn is_still(&self) -> bool {
        self.stirred + self.proof <= self.waves
    }

    /// Notes that the origin has opened work, and will ask whether that [`Self::has_settled`].
    pub fn stir(&mut self) {
        (self.stirred, self.stirred_by_origin) = (self.waves + 1, self.waves);
    }

    /// Whether the job has done all that it can without waiting for code, or has had a long time to.
    pub fn has_settled(&self) -> bool {
        let runs = || self.totals.iter().any(|totals| totals.running > 0);
        (self.is_still() && (self.work == 0 || runs()))
            || self.waves > self.stirred_by_origin + SETTLING_WAVES_MAX
    }

    /// Gives such a rule once their other closures are over. More of those may differ, and one generation serves all.
    pub fn take_difference(&mut self) -> Option<RuleId> {
        let is_idle = |&rule: &RuleId| self.totals[rule].running + self.totals[rule].ready <= 0;
        self.differed.iter().all(is_idle).then(|| mem::take(&mut self.differed).pop_first())?
    }

    pub fn has_news(&self) -> bool {
        !self.news.complete.is_empty() || !self.news.spent.is_empty()
    }

    /// Whether one more unchanged wave would complete a stratum, or show that nothing can run.
    pub fn awaits_proof(&self) -> bool {
        !self.candidates.is_empty() || ((self.work == 0 || self.is_watched) && !self.is_still())
    }

    /// Takes the sum of a wave.
    pub fn absorb(&mut self, wiring: &Wiring, mut report: Report) {
        self.waves += 1;
        self.survey = report.survey.take().or(self.survey.take());
        for (rule, counters) in report.counters {
            self.totals[rule].add(counters);
            self.differed.extend((counters.differed > 0).then_some(rule));
            let ended = [counters.ran, counters.reused, counters.failed, counters.skipped];
            self.ended = ended.into_iter().fold(self.ended, u64::saturating_add_signed);
            if counters.opened == 0 && counters.closed == 0 && counters.scopes == 0 {
                continue;
            }
            let opened = counters.opened.wrapping_sub(counters.closed);
            self.work = self.work.wrapping_add(opened).wrapping_sub(counters.promised);
            (self.stirred, self.survey) = (self.stirred.max(self.waves), None);
            if let Some(number) = stratum_of(wiring, rule) {
                let stratum = &mut self.strata[number];
                stratum.open_work = stratum.open_work.wrapping_add(opened);
                stratum.stirred = stratum.stirred.max(self.waves);
                self.candidates.insert(number);
            }
        }
        self.stuck.extend(report.stuck);
        self.stuck.truncate(FAILURES_SHOWN_MAX);
        report.ran.into_iter().for_each(|(node, ran)| *self.ran.entry(node).or_default() += ran);
        failures::list(&mut self.failures, report.failures);
        failures::count(&mut self.tolls, report.tolls);
        self.foreseen.extend(report.foreseen);
        self.foreseen.truncate(FORESEEN_SHOWN_MAX);
        report.holes.into_iter().for_each(|hole| _ = self.holes.add(hole));
        for stratum in mem::take(&mut self.counting) {
            let rules = self.strata[stratum].rules.iter();
            let censuses = rules.filter_map(|rule| report.census.remove_entry(rule)).collect();
            self.complete(wiring, stratum, censuses);
        }
        self.complete_the_quiet(wiring);
        while self.is_idle() && !self.may_grow && !self.is_finished() && !self.is_wedged {
            if self.has_urgent_news() || !self.candidates.is_empty() {
                break;
            }
            self.is_wedged = !self.step_when_idle(wiring);
            if self.news.order.as_ref().is_some_and(|order| !matches!(order, Order::Survey(_))) {
                self.stirred = self.waves + 1;
            }
            self.complete_the_quiet(wiring);
        }
        self.news.spent.extend(self.unspent.extract_if(.., |&rule| self.totals[rule].dormant <= 0));
    }

    fn complete_the_quiet(&mut self, wiring: &Wiring) {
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
    }

    pub fn needs_census(&self, wiring: &Wiring, id: RuleId) -> bool {
        let (rule, query, totals) = (&wiring.plan.rules[id], &wiring.queries[id], &self.totals[id]);
        match query.is_standing() {
            true => query.can_be_stuck() && (totals.waiting > 0 || query.tracks_uses()),
            false => !rule.alternatives.is_empty() && (totals.decided as u64) < query.join_count(rule, 0),
        }
    }

    fn complete(&mut self, wiring: &Wiring, number: usize, censuses: Vec<(RuleId, Census)>) {
        let plan = &wiring.plan;
        for (rule, judgement) in judge(wiring, &self.strata[number].rules, 0, censuses, &mut self.holes) {
            let (totals, skipped) =
                (&mut self.totals[rule], if plan.rules[rule].hidden { 0 } else { judgement.skipped });
            totals.skipped = totals.skipped.saturating_add_unsigned(skipped);
            totals.stuck = totals.stuck.saturating_add_unsigned(judgement.stuck);
            let reports = judgement.reports.iter().take(FAILURES_SHOWN_MAX - self.stuck.len());
            self.stuck.extend(reports.map(|wait| stuck(plan, rule, wait)));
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
        self.news.complete.extend(stratum.rules.iter().flat_map(|&id| id..id + plan.rules_within(id).len()));
        self.unspent.extend(&stratum.rules);
        let (readers, stars) = (mem::take(&mut stratum.readers), mem::take(&mut stratum.stars));
        readers.into_iter().for_each(|reader| self.unblock(reader));
        for star in stars {
            self.stars[star].feeders -= 1;
            self.seal_if_fed(wiring, star);
        }
    }

    pub fn seal_if_fed(&mut self, wiring: &Wiring, star: usize) {
        let Star { port, feeders: 0, is_open: false } = self.stars[star] else { return };
        let rule = &wiring.plan.rules[port.rule];
        let pattern = rule.inputs().nth(port.input).and_then(|template| template.pattern(&[]).ok());
        let holes = pattern.iter().flat_map(|pattern| self.holes.overlapping(pattern));
        self.news.seals.push((port, holes.filter(|hole| hole.cause != Cause::Skipped).cloned().collect()));
        (self.strata[rule.stratum].stirred, self.stirred) = (self.waves + 1, self.waves + 1);
        self.unblock(rule.stratum);
    }

    pub fn unblock(&mut self, stratum: usize) {
        self.strata[stratum].blockers -= 1;
        self.candidates.insert(stratum);
    }
}

/// The stratum whose work a row's closures are.
fn stratum_of(wiring: &Wiring, row: RuleId) -> Option<usize> {
    let plan = &wiring.plan;
    (row < plan.rules.len()).then(|| plan.rules[plan.outermost(row)].stratum)
}
