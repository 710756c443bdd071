//! What waves carry: news down the tree, and each site's counts since the last wave back up.

use std::collections::BTreeMap;
use std::mem;

use ride_closure::{Output, Pattern, Plan, RuleId, Value};
use ride_index::{Cause, Census, HOLES_PER_SHAPE_MAX, Hole, Port, Wait, Wiring};
use ride_overlay::NodeId;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::failures;
use super::idle::{Order, Survey};
use crate::memory::show_wait;
use crate::{Failure, Foreseen, Stuck, Toll};

/// A job's status lists this many stuck closures, and counts the rest.
pub(super) const FAILURES_SHOWN_MAX: usize = 20;
pub(super) const FORESEEN_SHOWN_MAX: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct News {
    /// `*` inputs that nothing can add to any more, each with the holes in it.
    pub seals: Vec<(Port, Vec<Hole>)>,
    /// Rules whose leftovers the origin wants to see.
    pub census: Vec<RuleId>,
    pub complete: Vec<RuleId>,
    /// Complete rules with no dormant closure, whose shared inputs nothing can read any more.
    pub spent: Vec<RuleId>,
    pub order: Option<Order>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub counters: BTreeMap<RuleId, Counters>,
    pub ran: Vec<(NodeId, u64)>,
    pub failures: Vec<Failure>,
    #[serde(default)]
    pub tolls: Vec<(RuleId, Toll)>,
    pub foreseen: Vec<Foreseen>,
    pub holes: Vec<Hole>,
    pub census: BTreeMap<RuleId, Census>,
    /// The closures that the hosts of scopes have found stuck.
    pub stuck: Vec<Stuck>,
    pub survey: Option<Survey>,
}

/// Changes, in a report; sums of all changes, at the origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub opened: i64,
    pub closed: i64,
    /// Join bindings that a shard decided.
    pub decided: i64,
    pub waiting: i64,
    pub ready: i64,
    pub running: i64,
    /// Recalled closures that may have to run again.
    pub dormant: i64,
    /// Those of them that did, and made something else.
    pub differed: i64,
    pub ran: i64,
    pub reused: i64,
    pub foreseen: i64,
    pub failed: i64,
    pub skipped: i64,
    #[serde(default)]
    pub tolerated: i64,
    pub stuck: i64,
    /// The part of its open work that only waits: loops, and results that were handed on.
    pub promised: i64,
    /// Publications that are not over.
    pub scopes: i64,
}

/// What one site has yet to report.
pub(super) struct Tally {
    rules: Vec<RuleTally>,
    touched: Vec<RuleId>,
    failures: Vec<Failure>,
    tolls: Vec<(RuleId, Toll)>,
    foreseen: Vec<Foreseen>,
    stuck: Vec<Stuck>,
    /// Of the closures that ran, those that did so in an earlier generation, by node.
    recalled: BTreeMap<NodeId, u64>,
    holes: Vec<Hole>,
    /// The holes without a binding that this site has reported.
    whole_holes: FxHashSet<(Pattern, Cause)>,
    /// How many closures have failed here, and apart from those how many were tolerated.
    failed: usize,
    tolerated: usize,
}

#[derive(Clone, Default)]
struct RuleTally {
    counters: Counters,
    touched: bool,
    reported_waiting: i64,
    /// By cause.
    holes: [usize; 3],
}

impl News {
    pub fn fits(&self, wiring: &Wiring) -> bool {
        self.seals.iter().all(|(port, _)| wiring.has(*port))
            && self
                .census
                .iter()
                .chain(&self.complete)
                .chain(&self.spent)
                .all(|&rule| rule < wiring.queries.len())
    }
}

impl Report {
    pub fn fits(&self, plan: &Plan) -> bool {
        self.counters.keys().all(|&rule| rule <= plan.rules.len())
            && self
                .census
                .iter()
                .all(|(&rule, census)| plan.rules.get(rule).is_some_and(|rule| census.fits(rule)))
    }

    pub fn merge(&mut self, other: Self) {
        other
            .counters
            .into_iter()
            .for_each(|(rule, counters)| self.counters.entry(rule).or_default().add(counters));
        other
            .census
            .into_iter()
            .for_each(|(rule, census)| self.census.entry(rule).or_default().merge(census));
        other.survey.into_iter().for_each(|survey| self.survey.get_or_insert_default().merge(survey));
        self.stuck.extend(other.stuck);
        self.stuck.truncate(FAILURES_SHOWN_MAX);
        self.ran.extend(other.ran);
        self.holes.extend(other.holes);
        failures::list(&mut self.failures, other.failures);
        failures::count(&mut self.tolls, other.tolls);
        self.foreseen.extend(other.foreseen);
        self.foreseen.truncate(FORESEEN_SHOWN_MAX);
    }
}

impl Counters {
    pub fn clear_gauges(&mut self) {
        (self.waiting, self.ready, self.running, self.dormant) = (0, 0, 0, 0);
    }

    pub fn add(&mut self, other: Self) {
        let sum = |mine: &mut i64, theirs| *mine = mine.saturating_add(theirs);
        sum(&mut self.opened, other.opened);
        sum(&mut self.closed, other.closed);
        sum(&mut self.decided, other.decided);
        sum(&mut self.waiting, other.waiting);
        sum(&mut self.ready, other.ready);
        sum(&mut self.running, other.running);
        sum(&mut self.dormant, other.dormant);
        sum(&mut self.differed, other.differed);
        sum(&mut self.ran, other.ran);
        sum(&mut self.reused, other.reused);
        sum(&mut self.foreseen, other.foreseen);
        sum(&mut self.failed, other.failed);
        sum(&mut self.skipped, other.skipped);
        sum(&mut self.tolerated, other.tolerated);
        sum(&mut self.stuck, other.stuck);
        sum(&mut self.promised, other.promised);
        sum(&mut self.scopes, other.scopes);
    }
}

impl Tally {
    pub fn new(rules: usize) -> Self {
        let rules = vec![RuleTally::default(); rules];
        Self {
            rules,
            touched: Vec::new(),
            failures: Vec::new(),
            tolls: Vec::new(),
            foreseen: Vec::new(),
            stuck: Vec::new(),
            recalled: BTreeMap::new(),
            holes: Vec::new(),
            whole_holes: FxHashSet::default(),
            failed: 0,
            tolerated: 0,
        }
    }

    pub fn of(&mut self, rule: RuleId) -> &mut Counters {
        let tally = &mut self.rules[rule];
        if !mem::replace(&mut tally.touched, true) {
            self.touched.push(rule);
        }
        &mut tally.counters
    }

    pub fn has_changes(&self) -> bool {
        !self.touched.is_empty()
    }

    /// `recalled` is the node of its receipt, and whether that is from an earlier job.
    pub fn succeed(&mut self, rule: RuleId, recalled: Option<(NodeId, bool)>) {
        match recalled {
            Some((_, true)) => return self.of(rule).reused += 1,
            Some((node, false)) => *self.recalled.entry(node).or_default() += 1,
            None => {}
        }
        self.of(rule).ran += 1;
    }

    pub fn foresee(&mut self, rule: RuleId, foreseen: impl FnOnce() -> Foreseen) {
        self.of(rule).foreseen += 1;
        self.foreseen.extend((self.foreseen.len() < FORESEEN_SHOWN_MAX).then(foreseen));
    }

    /// The caller counts a tolerated one as skipped too.
    pub fn fail(&mut self, failure: Failure) {
        let Failure { rule, tolerated, .. } = failure;
        let counters = self.of(rule);
        *if tolerated { &mut counters.tolerated } else { &mut counters.failed } += 1;
        *if tolerated { &mut self.tolerated } else { &mut self.failed } += 1;
        let (cause, example) = (Some(failure.fault.cause.clone()), failure.results.clone());
        failures::count(&mut self.tolls, [(rule, Toll { cause, tolerated, count: 1, example })]);
        failures::list(&mut self.failures, [failure]);
    }

    /// How many of either kind there have been here.
    pub fn failures(&self, tolerated: bool) -> usize {
        if tolerated { self.tolerated } else { self.failed }
    }

    pub fn get_stuck(&mut self, rule: RuleId, count: u64, first: impl IntoIterator<Item = Stuck>) {
        let counters = self.of(rule);
        counters.stuck = counters.stuck.saturating_add_unsigned(count);
        self.stuck.extend(first.into_iter().take(FAILURES_SHOWN_MAX.saturating_sub(self.stuck.len())));
    }

    /// Opens, or with -1 closes, work that keeps a rule from being complete while nothing of it need run.
    pub fn promise(&mut self, rule: RuleId, change: i64) {
        let counters = self.of(rule);
        counters.promised += change;
        *if change > 0 { &mut counters.opened } else { &mut counters.closed } += 1;
    }

    /// Notes names that a scope will never give the job. Once a row has too many holes, each covers its family.
    pub fn hole(&mut self, row: RuleId, mut hole: Hole) {
        self.of(row);
        let count = &mut self.rules[row].holes[hole.cause as usize];
        *count += 1;
        if *count > HOLES_PER_SHAPE_MAX {
            hole.widen();
        }
        if self.whole_holes.insert((hole.pattern.clone(), hole.cause)) {
            self.holes.push(hole);
        }
    }

    /// Notes that these results of a closure will never be announced. An empty binding stands for all the
    /// rule's closures, as does any once the rule has too many holes.
    pub fn holes(&mut self, rule: RuleId, results: &[Output], binding: &[Option<Value>], cause: Cause) {
        let count = &mut self.rules[rule].holes[cause as usize];
        *count += 1;
        let binding = if *count > HOLES_PER_SHAPE_MAX { &[] } else { binding };
        for hole in Hole::of(results, binding, cause) {
            if !binding.is_empty() || self.whole_holes.insert((hole.pattern.clone(), cause)) {
                self.holes.push(hole);
            }
        }
    }

    /// `waiting` tells how many of a rule's bindings wait here now.
    pub fn take(&mut self, me: NodeId, waiting: impl Fn(RuleId) -> u64) -> Report {
        let mut report = Report {
            failures: mem::take(&mut self.failures),
            tolls: mem::take(&mut self.tolls),
            foreseen: mem::take(&mut self.foreseen),
            stuck: mem::take(&mut self.stuck),
            holes: mem::take(&mut self.holes),
            ran: mem::take(&mut self.recalled).into_iter().collect(),
            ..Report::default()
        };
        let mut ran = -(report.ran.iter().map(|(_, ran)| *ran).sum::<u64>() as i64);
        for rule in self.touched.drain(..) {
            let tally = &mut self.rules[rule];
            let now = waiting(rule) as i64;
            tally.counters.waiting += now - mem::replace(&mut tally.reported_waiting, now);
            tally.touched = false;
            ran += tally.counters.ran;
            report.counters.insert(rule, mem::take(&mut tally.counters));
        }
        report.ran.extend((ran > 0).then_some((me, ran as u64)));
        report
    }
}

pub(super) fn stuck(plan: &Plan, rule: RuleId, wait: &Wait) -> Stuck {
    let (has, waits_for) = show_wait(plan, rule, wait);
    let (results, closure) = (plan.show_results(rule, &wait.binding), plan.show_closure(rule, &wait.binding));
    Stuck { results, closure, has, waits_for }
}
