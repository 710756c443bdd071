//! Ending a scope's frames: sealing `*` inputs, judging what still waits, and following the origin's steps.

use std::collections::BTreeSet;
use std::sync::Arc;

use ride_closure::{Binding, Pattern, Role, RuleId, Step, Template};
use ride_index::{Cause, Hole, Holes, Matches, Port, judge};

use super::state::Frame;
use super::{Scope, Turn};
use crate::Stuck;
use crate::job::commons::Errand;
use crate::job::idle::{Outlook, Survey, Urgency};
use crate::job::lease::{Fruit, Marks};
use crate::job::lexicon::Lexicon;
use crate::job::tally::stuck;
use crate::job::tie::ScopeId;
use crate::job::{Env, Job};
use crate::memory::{Fate, Stage, show_wait};

/// In a larger publication a `*` waits until all of it is idle, since each look goes through all its rules.
const WATCHED_RULES_MAX: usize = 256;

/// The closures of a rule that a survey lists one by one.
const SURVEYED_MAX: usize = 1024;

impl Turn<'_, '_> {
    /// Takes the scope as far as it can go. Returns whether it is over.
    pub(super) fn settle(&mut self) -> bool {
        match self.scope.id {
            ScopeId::Loop(id) => {
                self.advance_loop(id);
                false
            }
            ScopeId::Tree(_) => self.scope.state.heirs.is_empty(),
            ScopeId::Publication(_) => {
                let is_over = self.advance_frame(None) && !self.must_watch();
                if is_over {
                    self.end_publication();
                }
                // What closing has set going may come back through the commons.
                self.frame(None).into_iter().for_each(|frame| frame.is_closing = false);
                is_over
            }
        }
    }

    /// A block that comes late for a `*` must find the scope there, to fail the job.
    fn must_watch(&mut self) -> bool {
        !self.scope.state.shut.is_empty() && self.frame(None).is_some_and(|frame| !frame.is_closing)
    }

    /// Returns whether all the frame's rules are complete.
    pub(super) fn advance_frame(&mut self, within: Option<RuleId>) -> bool {
        let wiring = self.scope.unit.wiring.clone();
        let inner = wiring.rules_of(within).iter().filter(|&&id| wiring.plan.rules[id].is_loop());
        let inner = inner.take(if wiring.has_loops() { usize::MAX } else { 0 });
        inner.clone().for_each(|&id| self.advance_loop(id));
        let (unit, state) = (&self.scope.unit, &self.scope.state);
        let Some(frame) = state.frames.get(&within) else { return false };
        let (is_top, is_idle) = (within.is_none(), frame.stakes.is_empty());
        let has_left = || inner.clone().all(|id| state.loops.get(id).is_none_or(|inner| inner.has_left()));
        if is_idle && frame.undecided.is_empty() && !(is_top && unit.has_standing()) && has_left() {
            return true;
        }
        // Without a `*` or a hole, nothing is gained by knowing which of its strata are complete.
        let may_seal =
            unit.has_star() && (is_idle || (self.may_complete && wiring.queries.len() <= WATCHED_RULES_MAX));
        let may_judge = is_idle && (!unit.reads_open() || !frame.holes.is_empty());
        ((is_idle && frame.is_closing) || (is_top && (may_seal || may_judge))) && self.complete_strata(within)
    }

    /// Completes the strata of a frame that have no work and can get none. Returns whether all are.
    fn complete_strata(&mut self, within: Option<RuleId>) -> bool {
        let (wiring, strata) = (self.scope.unit.wiring.clone(), self.scope.unit.strata(within));
        let plan = &wiring.plan;
        for (number, rules) in strata.iter().enumerate() {
            let Some(frame) = self.scope.state.frames.get(&within).filter(|f| !f.complete.contains(&number))
            else {
                continue;
            };
            let is_fed = |feeders: &Vec<RuleId>| {
                feeders
                    .iter()
                    .map(|&id| plan.rules[id].stratum)
                    .all(|s| s == number || frame.complete.contains(&s))
            };
            let (mut stars, mut is_blocked) = (Vec::new(), false);
            for (&id, rule) in rules.iter().map(|id| (id, &plan.rules[*id])) {
                is_blocked |=
                    !rule.feeders.iter().all(is_fed) || (!frame.is_closing && self.scope.awaits_outside(id));
                let inputs = rule.inputs().zip(&rule.feeders).enumerate();
                let private = inputs.filter(|(_, (t, feeders))| {
                    t.has_star() && !self.scope.unit.is_open(t) && is_fed(feeders)
                });
                stars.extend(private.map(|(input, (template, _))| (Port { rule: id, input }, template)));
            }
            stars.into_iter().for_each(|(port, template)| self.seal(port, template));
            if !is_blocked
                && self.frame(within).is_some_and(|f| !rules.iter().any(|id| f.stakes.contains_key(id)))
            {
                rules.iter().filter(|&&id| plan.rules[id].is_loop()).for_each(|&id| self.close_loop(id));
            }
            let Some(frame) = self.scope.state.frames.get(&within) else { return false };
            if frame.is_closing && !self.scope.state.is_idle() {
                return false;
            }
            if !is_blocked
                && !rules.iter().any(|id| frame.stakes.contains_key(id))
                && rules.iter().all(|id| self.scope.state.loops.get(id).is_none_or(|inner| inner.has_left()))
            {
                self.judge_stratum(within, number, rules);
            }
        }
        self.frame(within)
            .is_some_and(|frame| frame.stakes.is_empty() && frame.complete.len() == strata.len())
    }

    fn seal(&mut self, port: Port, star: &Template) {
        let (scope, mut matches) = (&mut *self.scope, Matches::default());
        if let Some((frame, pattern)) = scope.state.frames.get(&None).zip(star.pattern(&[]).ok())
            && !scope.shard.is_sealed(port)
        {
            let holes =
                frame.holes.overlapping(&pattern).into_iter().filter(|hole| hole.cause != Cause::Skipped);
            scope.shard.seal(&scope.unit.wiring, port, &Vec::from_iter(holes.cloned()), &mut matches);
            self.take_matches(matches);
        }
    }

    /// Tells a loop that it has had all that it will get from the frame around it.
    fn close_loop(&mut self, id: RuleId) {
        let within = self.scope.unit.wiring.plan.rules[id].within;
        let holes = self.frame(within).map(|frame| frame.holes.clone());
        self.close_loop_with(id, holes.unwrap_or_default());
        self.advance_loop(id);
    }

    fn close_loop_with(&mut self, id: RuleId, holes: Holes) {
        self.skip_deferred(id);
        let state = &mut self.scope.state;
        if let Some(inner) = state.loops.get_mut(&id).filter(|inner| inner.closing.is_none()) {
            if let Some(frame) = state.frames.get_mut(&Some(id)) {
                frame.is_closing = true;
                holes.iter().for_each(|hole| _ = frame.holes.add(hole.clone()));
            }
            inner.closing = Some(holes);
        }
    }

    fn judge_stratum(&mut self, within: Option<RuleId>, number: usize, rules: &[RuleId]) {
        let wiring = self.scope.unit.wiring.clone();
        let Scope { shard, state, .. } = &mut *self.scope;
        let Some(frame) = state.frames.get_mut(&within) else { return };
        let is_unsettled = |id: &&RuleId| match &wiring.queries[**id] {
            query if query.is_standing() => query.can_be_stuck(),
            _ => frame.undecided.contains_key(id),
        };
        let censuses =
            Vec::from_iter(rules.iter().filter(is_unsettled).map(|&id| (id, shard.census(&wiring, id))));
        let judgements = judge(&wiring, rules, frame.level.round, censuses, &mut frame.holes);
        frame.complete.insert(number);
        let (mut matches, mut lost) = (Matches::default(), Vec::new());
        for &id in rules {
            shard.close(&wiring, id, &mut matches);
            // A round also has the holes of older values, which say nothing of what this rule has lost.
            let results = wiring.plan.rules[id].results.iter().filter(|_| within.is_none());
            let results = results.filter_map(|result| result.template.pattern(&[]).ok());
            lost.extend(results.flat_map(|all| frame.holes.overlapping(&all)).map(|hole| (id, hole.clone())));
        }
        for (id, judgement) in judgements {
            let (row, Some(frame)) = (self.row(id), self.scope.state.frames.get_mut(&within)) else {
                continue;
            };
            let undecided = frame.undecided.remove(&id).unwrap_or(0);
            lost.extend(judgement.left.into_iter().map(|hole| (id, hole)));
            let counters = self.job.tally.of(row);
            counters.waiting -= undecided as i64;
            if !wiring.plan.rules[id].hidden {
                counters.skipped = counters.skipped.saturating_add_unsigned(judgement.skipped);
            }
            let reports = judgement.reports.iter().map(|wait| stuck(&wiring.plan, id, wait));
            self.job.tally.get_stuck(row, judgement.stuck, reports);
            for wait in judgement.reports {
                let plan = self.scope.unit.is_published().then(|| Arc::new(wiring.plan.extract(id).0));
                let (binding, rule) = (wait.binding.clone(), if plan.is_some() { 0 } else { id });
                let shown = show_wait(&wiring.plan, id, &wait);
                self.job
                    .memory
                    .note(Fate { plan, ..Fate::new(rule, binding, Stage::Stuck(Box::new(shown))) });
            }
        }
        lost.into_iter().for_each(|(id, hole)| self.lose(within, id, hole));
        self.take_matches(matches);
    }

    /// Drops a frame that is complete, with the loops in it.
    pub(super) fn close_frame(&mut self, within: Option<RuleId>) -> Option<Frame> {
        let (wiring, mut matches) = (self.scope.unit.wiring.clone(), std::mem::take(&mut self.job.matches));
        for id in wiring.rules_of(within) {
            self.scope.shard.close(&wiring, *id, &mut matches);
            self.scope.state.loops.remove(id);
        }
        self.take_matches(matches);
        let mut frame = self.scope.state.frames.remove(&within)?;
        std::mem::take(&mut frame.tabled)
            .into_values()
            .for_each(|lease| self.job.give_back(self.env, Some(lease)));
        Some(frame)
    }

    fn end_publication(&mut self) {
        let (Some(frame), plan) = (self.close_frame(None), self.scope.unit.wiring.plan.clone()) else {
            return;
        };
        let row = self.job.published_row();
        while let Some((position, is_optional)) =
            self.scope.state.heirs.first().map(|h| (h.position, h.is_optional))
        {
            let results = plan
                .rules
                .iter()
                .enumerate()
                .flat_map(|(id, rule)| rule.results.iter().map(move |r| (id, r)));
            let mut makers =
                results.filter(|(_, result)| *plan.role(result.template.family) == Role::Result(position));
            let maker = makers.next();
            let pattern = maker.and_then(|(_, result)| result.template.pattern(&[]).ok());
            let causes =
                pattern.iter().flat_map(|pattern| frame.holes.overlapping(pattern)).map(|hole| hole.cause);
            let mut fruit = match (causes.max(), maker) {
                (Some(Cause::Skipped), _) => Fruit::Skipped,
                (None, _) if is_optional => Fruit::Skipped,
                (None, Some((id, _))) => {
                    let (results, closure) = (plan.show_results(id, &[]), plan.show_closure(id, &[]));
                    let waits_for =
                        plan.rules[id].inputs().map(|input| plan.show_template(input, &[])).collect();
                    self.job.tally.get_stuck(
                        row,
                        1,
                        [Stuck { results, closure, has: Vec::new(), waits_for }],
                    );
                    Fruit::Lost(Cause::Broken)
                }
                _ => Fruit::Lost(Cause::Broken),
            };
            self.hand_back(position, &mut fruit, &Marks::default());
        }
        let homes = self.job.roster.clone();
        for home in homes.members().iter().filter(|_| self.scope.state.watches) {
            self.job.send_errand(self.env, row, home.id, Errand::Unsubscribe(self.scope.id));
        }
        self.job.tally.of(row).scopes -= 1;
    }

    /// Adds what the job lacks of these open inputs to the publication's own holes.
    fn take_outlook<'t>(&mut self, inputs: impl Iterator<Item = &'t Template>, outlook: &Outlook) {
        let Some(frame) = self.scope.state.frames.get_mut(&None) else { return };
        for input in inputs {
            let Some((own, all)) =
                input.pattern(&[]).ok().zip(self.scope.unit.pattern(&self.job.lexicon, input))
            else {
                continue;
            };
            for Hole { pattern, cause } in outlook.holes.overlapping(&all) {
                let segments = pattern.segments[pattern.segments.len() - own.segments.len()..].into();
                frame.holes.add(Hole { pattern: Pattern { family: own.family, segments }, cause: *cause });
            }
            if outlook.has_failed {
                frame.holes.add(Hole { pattern: own, cause: Cause::Broken });
            }
        }
    }
}

impl Scope {
    /// Whether a block from outside the scope may yet matter to a rule of a frame.
    fn awaits_outside(&self, id: RuleId) -> bool {
        let (plan, state) = (&self.unit.wiring.plan, &self.state);
        let rule = &plan.rules[id];
        if rule.is_loop() {
            let reads_open =
                plan.rules_within(id).iter().flat_map(|rule| rule.inputs()).any(|i| self.unit.is_open(i));
            return reads_open && state.loops.get(&id).is_some_and(|inner| !inner.has_left());
        }
        let waits = rule.is_standing()
            || state.frames.get(&rule.within).is_some_and(|f| f.undecided.contains_key(&id));
        let is_open = |(input, template)| {
            self.unit.is_open(template) && !state.shut.contains(&Port { rule: id, input })
        };
        waits && rule.inputs().enumerate().any(is_open)
    }

    /// The inputs of open names that a `*` waits for, and that nothing in the scope can add to.
    fn ripe_ports(&self) -> Vec<(Port, &Template)> {
        let (plan, mut ports) = (&self.unit.wiring.plan, self.unit.gathering_ports());
        let Some(frame) = self.state.frames.get(&None) else { return Vec::new() };
        let pending = if ports.is_empty() { BTreeSet::new() } else { self.pending_rules() };
        ports.retain(|(port, _)| {
            let rule = &plan.rules[port.rule];
            let mut feeders = rule.feeders[port.input].iter().map(|&feeder| plan.rules[feeder].stratum);
            let others = rule.feeders.iter().enumerate().filter(|(input, _)| *input != port.input);
            let mut others = others.flat_map(|(_, feeders)| feeders).filter(|&&feeder| feeder != port.rule);
            !others.any(|feeder| pending.contains(feeder))
                && !self.state.shut.contains(port)
                && feeders.all(|s| s == rule.stratum || frame.complete.contains(&s))
        });
        ports
    }

    /// The rules of a publication's own level that have closures yet to end.
    fn pending_rules(&self) -> BTreeSet<RuleId> {
        let (wiring, mut pending) = (&self.unit.wiring, BTreeSet::new());
        let Some(frame) = self.state.frames.get(&None) else { return pending };
        let strata =
            self.unit.strata(None).into_iter().enumerate().filter(|(n, _)| !frame.complete.contains(n));
        for id in strata.flat_map(|(_, rules)| rules) {
            let (rule, query) = (&wiring.plan.rules[id], &wiring.queries[id]);
            let is_unsealed = |(input, t): (usize, &Template)| {
                t.has_star() && !self.shard.is_sealed(Port { rule: id, input })
            };
            if frame.undecided.contains_key(&id)
                || frame.handed.contains_key(&id)
                || self.state.loops.get(&id).is_some_and(|inner| !inner.has_left())
                || (query.is_standing()
                    && ((query.can_be_stuck() && self.shard.waiting(id) > 0)
                        || rule.inputs().enumerate().any(is_unsealed)
                        || rule.feeders.iter().flatten().any(|feeder| pending.contains(feeder))))
            {
                pending.insert(id);
            }
        }
        pending
    }

    /// `None` if it has work, which at such a time is a result that it handed on.
    fn urgency(&self, lexicon: &Lexicon, holes: &Holes) -> Option<Urgency> {
        let (plan, pending) = (&self.unit.wiring.plan, self.pending_rules());
        let gathers = || self.unit.gathering_ports().iter().any(|(port, _)| !self.state.shut.contains(port));
        let inputs = pending.iter().flat_map(|&id| plan.rules_within(id)).flat_map(|rule| rule.inputs());
        let mut wanted =
            inputs.filter(|input| !input.has_star()).filter_map(|input| self.unit.pattern(lexicon, input));
        (self.unit.is_published() && self.state.is_idle()).then(|| match () {
            () if pending.is_empty() => Urgency::Watching,
            () if wanted.any(|pattern| !holes.overlapping(&pattern).is_empty()) => Urgency::Explained,
            () if gathers() => Urgency::Gathering,
            () => Urgency::Waiting,
        })
    }

    fn survey(&self, lexicon: &Lexicon, holes: &Holes, survey: &mut Survey) {
        let plan = &self.unit.wiring.plan;
        let ripe = self.ripe_ports().into_iter();
        survey.gathered.extend(ripe.filter_map(|(_, input)| self.unit.pattern(lexicon, input)));
        for id in self.pending_rules() {
            let bindings = self.waiting_closures(id).unwrap_or_else(|| vec![Binding::new()]);
            for result in plan.results_within(id).filter(|result| self.unit.is_open(result)) {
                let patterns = bindings.iter().filter_map(|binding| result.pattern(binding).ok());
                survey.pending.extend(patterns.map(|pattern| lexicon.pattern(plan, pattern)));
            }
        }
        survey.urgency = survey.urgency.into_iter().chain(self.urgency(lexicon, holes)).min();
    }

    /// The bindings of all of a rule's closures that have yet to end, if they can be listed and are few.
    fn waiting_closures(&self, id: RuleId) -> Option<Vec<Binding>> {
        let (wiring, frame, none) = (&self.unit.wiring, self.state.frames.get(&None)?, <_>::default());
        let (rule, query) = (&wiring.plan.rules[id], &wiring.queries[id]);
        let undecided = frame.undecided.get(&id).filter(|_| !frame.handed.contains_key(&id))?;
        let joins =
            query.progress(rule, 0, self.shard.decided(id).unwrap_or(&none)).filter(|(_, is_over)| !is_over);
        let (mut bindings, mut steps) = (Vec::new(), 0..SURVEYED_MAX);
        for (join, _) in joins.take(*undecided as usize) {
            let mut cursor = query.closures(join);
            while let Some(step) = cursor.step(rule) {
                steps.next()?;
                bindings.extend(if let Step::Binding(binding) = step { Some(binding) } else { None });
            }
        }
        bindings.retain(|binding| rule.keeps(binding) != Ok(false));
        Some(bindings)
    }
}

impl Job {
    pub(in crate::job) fn survey_scopes(&self, holes: &Holes) -> Survey {
        let mut survey = Survey::default();
        let publications = self.scopes.hosted.values().filter(|scope| scope.unit.is_published());
        publications.for_each(|scope| scope.survey(&self.lexicon, holes, &mut survey));
        survey
    }

    /// Takes these patterns of open names to be complete, wherever a `*` waits for one.
    pub(in crate::job) fn shut_scopes(
        &mut self,
        env: &mut Env<'_>,
        patterns: &BTreeSet<Pattern>,
        outlook: &Outlook,
    ) {
        self.each_scope(
            env,
            |scope| scope.unit.has_star() && scope.unit.reads_open(),
            |turn| {
                let is_named = |input| {
                    turn.scope.unit.pattern(&turn.job.lexicon, input).is_some_and(|p| patterns.contains(&p))
                };
                let ports = turn.scope.ripe_ports().into_iter().filter(|(_, input)| is_named(input));
                for (port, input) in Vec::from_iter(ports.map(|(port, input)| (port, input.clone()))) {
                    turn.env.branch("a published `*` fires when nothing else can run");
                    turn.take_outlook([&input].into_iter(), outlook);
                    turn.scope.state.shut.insert(port);
                    if input.has_star() {
                        turn.seal(port, &input);
                    }
                }
            },
        );
    }

    pub(in crate::job) fn close_publications(
        &mut self,
        env: &mut Env<'_>,
        urgency: Urgency,
        outlook: &Outlook,
    ) {
        let lexicon = self.lexicon.clone();
        self.each_scope(
            env,
            |scope| scope.urgency(&lexicon, &outlook.holes) == Some(urgency),
            |turn| {
                let plan = turn.scope.unit.wiring.plan.clone();
                turn.take_outlook(plan.rules.iter().flat_map(|rule| rule.inputs()), outlook);
                turn.frame(None).into_iter().for_each(|frame| frame.is_closing = true);
            },
        );
    }

    pub(in crate::job) fn close_loops(&mut self, env: &mut Env<'_>, loops: &[RuleId], outlook: &Outlook) {
        for &id in loops {
            self.each_scope(
                env,
                |scope| scope.id == ScopeId::Loop(id),
                |turn| turn.close_loop_with(id, outlook.holes.clone()),
            );
        }
    }
}
