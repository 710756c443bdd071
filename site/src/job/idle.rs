//! What the origin does when nothing can run, and the job is not over: it takes open names to be complete.
//!
//! Any closure might still publish a maker of such a name, so each step takes as little as it can, and the next waits
//! until nothing can run again. Gathers go before anything is called stuck, since what they make may be awaited.

use std::collections::BTreeSet;

use ride_closure::{Pattern, PatternIndex, Role, RuleId, Template};
use ride_index::{Cause, Hole, Holes, Port, Wiring, bind};
use serde::{Deserialize, Serialize};

use super::conductor::Conductor;

/// What a wave asks of the scopes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// With the job's holes.
    Survey(Holes),
    /// Take these patterns of open names to be complete.
    Shut(BTreeSet<Pattern>, Outlook),
    /// Nothing more will come from outside for these loops, or for the publications of this urgency.
    CloseLoops(Vec<RuleId>, Outlook),
    Close(Urgency, Outlook),
}

/// What the job is known to lack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outlook {
    pub holes: Holes,
    /// A closure that failed might have published the maker of any open name.
    pub has_failed: bool,
}

/// The publications that are not over, in the job's names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// The open names that a `*` of theirs waits for.
    pub gathered: BTreeSet<Pattern>,
    /// Those that their waiting closures would make.
    pub pending: BTreeSet<Pattern>,
    /// The first among them.
    pub urgency: Option<Urgency>,
}

/// The order in which publications are closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Urgency {
    /// A closure of it waits for a name that is known never to come, so it may only have to be skipped.
    Explained,
    /// One waits for another name.
    Waiting,
    /// One waits for a `*`, which may fire once those are known to be skipped.
    Gathering,
    /// It has only standing queries left.
    Watching,
}

impl Survey {
    pub fn merge(&mut self, other: Self) {
        self.gathered.extend(other.gathered);
        self.pending.extend(other.pending);
        self.urgency = self.urgency.into_iter().chain(other.urgency).min();
    }
}

impl Conductor {
    /// Returns whether there was a step to take.
    pub(super) fn step_when_idle(&mut self, wiring: &Wiring) -> bool {
        let survey = match self.survey.take() {
            None if self.scopes() > 0 => return self.order(Order::Survey(self.holes.clone())),
            survey => survey.unwrap_or_default(),
        };
        let (plan, mut awaited) = (&wiring.plan, PatternIndex::default());
        survey.pending.iter().for_each(|pattern| awaited.insert(pattern, pattern));
        let is_awaited = |rule: RuleId, input: &Template| {
            let (mut is_awaited, all) = (false, input.pattern(&[]));
            // The input of a loop is that of a rule inside it.
            let reads = |names| plan.rules[rule].is_loop() || bind(&plan.rules[rule], input, names).is_some();
            all.iter()
                .for_each(|all| awaited.overlapping(all, |names| is_awaited = is_awaited || reads(names)));
            is_awaited
        };
        let pending = self.pending_rules(wiring);
        // Otherwise it could not fire yet, and what it waits for may add to it.
        let has_the_rest = |Port { rule, input }| {
            let others = plan.rules[rule].inputs().zip(&plan.rules[rule].feeders).enumerate();
            others.filter(|(other, _)| *other != input).all(|(_, (template, feeders))| {
                !is_awaited(rule, template)
                    && !feeders.iter().any(|&feeder| feeder != rule && pending[feeder])
            })
        };
        let is_find = |input: &Template| matches!(plan.role(input.family), Role::Find(_));
        let close = |this: &mut Self, up_to| {
            survey
                .urgency
                .is_some_and(|urgency| urgency <= up_to && this.order(Order::Close(urgency, this.outlook())))
        };
        // A loop that is closed goes on, and may make what publications wait for.
        let loops =
            (0..plan.rules.len()).filter(|&id| plan.rules[id].is_loop() && plan.rules[id].within.is_none());
        let for_loops =
            Vec::from_iter(loops.filter(|&id| self.totals[id].promised > 0).map(|id| plan.rules[id].stratum));
        let (for_stars, for_holes) = (self.awaited_by_stars(wiring), self.lacking(wiring));

        self.shut_publications(wiring, &survey, &pending, &awaited)
            || self.seal_open_stars(wiring, |port, input| {
                !is_find(input) && !is_awaited(port.rule, input) && has_the_rest(port)
            })
            || self.shut_ripe(wiring, &for_stars, |rule, input| !pending[rule] && !is_awaited(rule, input))
            || self.seal_open_stars(wiring, |port, input| is_find(input) && has_the_rest(port))
            || self.shut_ripe(wiring, &for_stars, |rule, input| !is_awaited(rule, input))
            || self.close_loops(wiring)
            || self.shut_ripe(wiring, &for_loops, |rule, input| !is_awaited(rule, input))
            || close(self, Urgency::Explained)
            || self.shut_ripe(wiring, &for_holes, |rule, input| !is_awaited(rule, input))
            || self.seal_open_stars(wiring, |port, input| !is_awaited(port.rule, input))
            || close(self, Urgency::Watching)
            || self.seal_open_stars(wiring, |_, _| true)
            || self.shut(wiring, Vec::from_iter(0..self.strata.len()))
    }

    fn order(&mut self, order: Order) -> bool {
        self.news.order = Some(order);
        true
    }

    fn outlook(&self) -> Outlook {
        Outlook { holes: self.holes.clone(), has_failed: self.has_failed() }
    }

    /// For each rule, whether it is of the job's own level and has closures yet to end.
    fn pending_rules(&self, wiring: &Wiring) -> Vec<bool> {
        let mut pending = vec![false; wiring.plan.rules.len()];
        self.stars
            .iter()
            .filter(|star| star.feeders > 0 || star.is_open)
            .for_each(|star| pending[star.port.rule] = true);
        for &id in self.strata.iter().filter(|stratum| !stratum.complete).flat_map(|stratum| &stratum.rules) {
            let (rule, query, totals) = (&wiring.plan.rules[id], &wiring.queries[id], &self.totals[id]);
            pending[id] |= totals.promised > 0
                || match query.is_standing() {
                    true => {
                        (query.can_be_stuck() && totals.waiting > 0)
                            || rule.feeders.iter().flatten().any(|&f| pending[f])
                    }
                    false => self.needs_census(wiring, id),
                };
        }
        pending
    }

    fn shut_publications(
        &mut self,
        wiring: &Wiring,
        survey: &Survey,
        pending: &[bool],
        awaited: &PatternIndex<&Pattern>,
    ) -> bool {
        let mut own = PatternIndex::default();
        let rules = (0..pending.len()).filter(|&id| pending[id] && !survey.gathered.is_empty());
        let results = rules.flat_map(|id| wiring.plan.results_within(id));
        results.filter_map(|result| result.pattern(&[]).ok()).for_each(|pattern| own.insert(&pattern, ()));
        let ripe = survey
            .gathered
            .iter()
            .filter(|pattern| !own.any_overlaps(pattern) && !awaited.any_overlaps(pattern));
        let ripe = BTreeSet::from_iter(ripe.cloned());
        !ripe.is_empty() && self.order(Order::Shut(ripe, self.outlook()))
    }

    /// Seals the `chosen` of the `*` inputs over open families and of the `find` inputs that no rule can add to.
    fn seal_open_stars(&mut self, wiring: &Wiring, chosen: impl Fn(Port, &Template) -> bool) -> bool {
        let mut sealed = false;
        for star in 0..self.stars.len() {
            let (port, is_ripe) =
                (self.stars[star].port, self.stars[star].is_open && self.stars[star].feeders == 0);
            let input = wiring.plan.rules[port.rule].inputs().nth(port.input);
            if let Some(input) = input.filter(|input| is_ripe && chosen(port, input)) {
                self.bar_after_failure(input);
                (self.stars[star].is_open, sealed) = (false, true);
                self.seal_if_fed(wiring, star);
            }
        }
        sealed
    }

    /// The strata that feed an unsealed `*`.
    fn awaited_by_stars(&self, wiring: &Wiring) -> Vec<usize> {
        let (rules, stars) =
            (&wiring.plan.rules, self.stars.iter().filter(|star| star.feeders > 0 || star.is_open));
        stars
            .flat_map(|star| &rules[star.port.rule].feeders[star.port.input])
            .map(|&f| rules[f].stratum)
            .collect()
    }

    /// Those with an open input that has a hole. Their own holes may explain what publications wait for.
    fn lacking(&self, wiring: &Wiring) -> Vec<usize> {
        let has_hole =
            |input: &Template| input.pattern(&[]).is_ok_and(|all| !self.holes.overlapping(&all).is_empty());
        let lacks = |&id: &RuleId| self.needs_census(wiring, id) && open_inputs(wiring, id).any(has_hole);
        (0..self.strata.len())
            .filter(|&n| self.strata[n].is_open && self.strata[n].rules.iter().any(lacks))
            .collect()
    }

    /// Shuts the `wanted` strata and those that lead to them, as far as all their open inputs are `ripe`.
    fn shut_ripe(
        &mut self,
        wiring: &Wiring,
        wanted: &[usize],
        ripe: impl Fn(RuleId, &Template) -> bool,
    ) -> bool {
        let rules = &wiring.plan.rules;
        let feeders = |number: usize| {
            let feeders = self.strata[number].rules.iter().flat_map(|&id| rules[id].feeders.iter().flatten());
            feeders.map(|&feeder| rules[feeder].stratum).filter(move |&other| other != number)
        };
        let (mut is_awaited, mut is_ripe) = (vec![false; self.strata.len()], vec![true; self.strata.len()]);
        wanted.iter().for_each(|&number| is_awaited[number] = true);
        for star in self.stars.iter().filter(|star| star.feeders > 0 || star.is_open) {
            is_ripe[rules[star.port.rule].stratum] = false;
        }
        for number in (0..self.strata.len()).rev() {
            if is_awaited[number] {
                feeders(number).for_each(|feeder| is_awaited[feeder] = true);
            }
        }
        for (number, stratum) in self.strata.iter().enumerate().filter(|(_, stratum)| !stratum.complete) {
            let is_ready = |&id: &RuleId| open_inputs(wiring, id).all(|input| ripe(id, input));
            is_ripe[number] &=
                feeders(number).all(|feeder| is_ripe[feeder]) && stratum.rules.iter().all(is_ready);
        }
        self.shut(wiring, Vec::from_iter((0..self.strata.len()).filter(|&n| is_awaited[n] && is_ripe[n])))
    }

    /// Takes it that publications add nothing more to what these strata read.
    fn shut(&mut self, wiring: &Wiring, mut strata: Vec<usize>) -> bool {
        strata.retain(|&number| std::mem::take(&mut self.strata[number].is_open));
        for &number in &strata {
            for id in self.strata[number].rules.clone() {
                open_inputs(wiring, id).for_each(|input| self.bar_after_failure(input));
            }
            self.unblock(number);
        }
        !strata.is_empty()
    }

    fn bar_after_failure(&mut self, input: &Template) {
        if let Some(pattern) = input.pattern(&[]).ok().filter(|_| self.has_failed()) {
            self.holes.add(Hole { pattern, cause: Cause::Broken });
        }
    }

    /// Closes the loops that wait although all their feeders are complete.
    fn close_loops(&mut self, wiring: &Wiring) -> bool {
        let fed =
            self.strata.iter().filter(|stratum| stratum.blockers == 0).flat_map(|stratum| &stratum.rules);
        let waiting = fed.filter(|&&id| wiring.plan.rules[id].is_loop() && self.totals[id].promised > 0);
        let loops = Vec::from_iter(waiting.copied().filter(|&id| self.closed_loops.insert(id)));
        !loops.is_empty() && self.order(Order::CloseLoops(loops, self.outlook()))
    }
}

/// The inputs of a rule, or in a loop, that a published closure may feed. Those with a `*` are sealed instead.
pub(super) fn open_inputs(wiring: &Wiring, id: RuleId) -> impl Iterator<Item = &Template> {
    let inputs = wiring.plan.rules_within(id).iter().flat_map(|rule| rule.inputs());
    inputs.filter(|input| !input.has_star() && *wiring.plan.role(input.family) == Role::Open)
}
