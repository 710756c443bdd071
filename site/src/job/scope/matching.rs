//! Matching in a scope: opening a frame's rules, offering it blocks, and taking in its closures' results.

use std::ops::Range;

use ride_closure::{Binding, Family, Name, Role, RuleId};
use ride_index::{Cause, Decision, Hole, Matches, Route, Source};

use super::state::{Frame, Loop, add, count_down};
use super::{Ended, Turn};
use crate::job::announce::Notice;
use crate::job::claims::Claim;
use crate::job::lease::{Fruit, Item, Lease, Marks, stir};
use crate::job::tie::{ScopeId, Tie};
use crate::job::work::{Action, WHOLE};
use crate::{Block, Fault};

impl Turn<'_, '_> {
    pub(super) fn frame(&mut self, within: Option<RuleId>) -> Option<&mut Frame> {
        self.scope.state.frames.get_mut(&within)
    }

    /// What a rule's closures count as.
    pub(super) fn row(&self, rule: RuleId) -> RuleId {
        if self.scope.unit.is_published() { self.job.published_row() } else { rule }
    }

    pub(super) fn begin_publication(&mut self, given: Vec<(Family, Fruit)>) {
        self.open_rules(None, 0..usize::MAX);
        for (family, fruit) in given {
            for (name, lease) in entries(Name { family, segments: <_>::default() }, fruit) {
                self.pass(None, &name, Item { lease, marks: Marks::default() }, Source::Made);
            }
        }
    }

    /// Opens the work of a frame's rules that no block will trigger, and counts the rest.
    pub(super) fn open_rules(&mut self, within: Option<RuleId>, among: Range<RuleId>) {
        let wiring = self.scope.unit.wiring.clone();
        let Some((round, lineage)) = self.frame(within).map(|frame| (frame.level.round, frame.lineage))
        else {
            return;
        };
        let mut matches = Matches::default();
        for &id in wiring.rules_of(within).iter().filter(|id| among.contains(id)) {
            let (rule, query) = (&wiring.plan.rules[id], &wiring.queries[id]);
            if rule.is_loop() {
                self.scope.state.loops.insert(id, Loop::new(lineage));
            } else if rule.alternatives.is_empty() {
                self.open(id, rule.in_round(round), Action::without_inputs());
            } else if !query.is_standing() {
                let count = query.join_count(rule, round);
                self.job.tally.of(self.row(id)).waiting += count as i64;
                self.frame(within)
                    .into_iter()
                    .filter(|_| count > 0)
                    .for_each(|f| _ = f.undecided.insert(id, count));
                for binding in
                    query.seeds(rule, round).into_iter().flat_map(|seeds| seeds.walk(rule).flatten())
                {
                    self.scope.shard.seed(&wiring, id, binding, &mut matches);
                }
            }
        }
        self.take_matches(matches);
    }

    /// Hands a value to its readers `among` a frame's rules.
    pub(super) fn offer(
        &mut self,
        within: Option<RuleId>,
        name: &Name,
        item: &mut Item,
        source: Source,
        among: Range<RuleId>,
    ) {
        let wiring = self.scope.unit.wiring.clone();
        let Some(level) = self.frame(within).map(|frame| frame.level) else { return };
        let mut matches = std::mem::take(&mut self.job.matches);
        // The one `*` of an `@` name stands for all the segments that the publisher gathered.
        let is_entry = name.segments.len() > 1 && matches!(wiring.plan.role(name.family), Role::Input(_));
        let short = is_entry.then(|| Name { family: name.family, segments: name.segments[..1].into() });
        wiring.route(level, short.as_ref().unwrap_or(name), Some(source), among, |port, route| {
            if self.is_judged(port.rule) || self.scope.state.shut.contains(&port) {
                return self.take_late(port, name, item);
            }
            match route {
                Route::Closure { binding, .. } => {
                    let (name, block) =
                        (wiring.is_gather(port).then(|| name.clone()), item.lease.as_mut().map(Lease::read));
                    self.scope.shard.deliver(&wiring, port, binding, name, block, &mut matches);
                }
                Route::Table { .. } | Route::Tables => {
                    if let Some((lease, frame)) = item.lease.as_mut().zip(self.frame(within))
                        && let Some(id) = lease.block.counted().map(|stored| stored.id)
                    {
                        let lease = lease.split();
                        frame.tabled.entry(id).and_modify(|held| held.absorb(&lease)).or_insert(lease);
                    }
                    self.scope.shard.share(&wiring, port, name.clone(), item.block().cloned(), &mut matches);
                }
                Route::Loop => self.enter_loop(port.rule, name.clone(), item.split()),
            }
        });
        self.take_matches(matches);
    }

    /// Offers a value that nothing here keeps.
    fn pass(&mut self, within: Option<RuleId>, name: &Name, mut item: Item, source: Source) {
        self.offer(within, name, &mut item, source, 0..usize::MAX);
        self.job.give_back(self.env, item.lease);
    }

    pub(super) fn take_matches(&mut self, mut matches: Matches<Block>) {
        for block in matches.unread.drain(..) {
            block.stored().into_iter().for_each(|stored| self.job.release(self.env, stored, WHOLE));
        }
        let wiring = self.scope.unit.wiring.clone();
        for (id, binding, decision) in matches.decided.drain(..) {
            let (query, row) = (&wiring.queries[id], self.row(id));
            let Some(frame) = self.scope.state.frames.get_mut(&wiring.plan.rules[id].within) else {
                continue;
            };
            self.job.tally.of(row).waiting -= i64::from(count_down(&mut frame.undecided, id));
            match decision {
                Decision::Fire { alternative, inputs } => {
                    // Its closure may outlast the frame's tables, if it lies dormant.
                    let first = alternative * inputs.len();
                    let shared = inputs.iter().enumerate().filter(|(n, _)| !query.is_direct(first + n));
                    for stored in shared.flat_map(|(_, input)| input.blocks()).filter_map(Block::counted) {
                        frame.tabled.entry(stored.id).and_modify(|lease| _ = lease.read());
                    }
                    self.open(id, binding, Action::Run { alternative, inputs, weight: WHOLE });
                }
                Decision::Skip => self.open(id, binding, Action::Skip),
                Decision::Fault(error) => self.refuse(id, binding, error.to_string()),
            }
        }
        self.job.matches = matches;
    }

    fn open(&mut self, id: RuleId, binding: Binding, action: Action) {
        let (row, tie, query) = (self.row(id), self.tie(id), &self.scope.unit.wiring.queries[id]);
        let cursor = query.fans_out().then(|| query.closures(binding.clone()));
        self.job.open(self.env, (row, tie), binding, cursor, action);
    }

    /// Fails a binding that never became a closure.
    pub(super) fn refuse(&mut self, id: RuleId, binding: Binding, cause: String) {
        let (row, tie) = (self.row(id), self.tie(id));
        self.job.refuse(self.env, (row, tie), binding, Fault::new(cause));
    }

    /// The tie of a new piece of work.
    fn tie(&mut self, rule: RuleId) -> Option<Box<Tie>> {
        let (scope, state) = (self.scope.id, &mut self.scope.state);
        state.stakes += 1;
        let stake = stir(scope.key() ^ state.stakes);
        let frame = state.frames.get_mut(&self.scope.unit.wiring.plan.rules[rule].within);
        let lineage = frame.map_or(0, |frame| {
            add(&mut frame.stakes, rule, stake);
            frame.lineage
        });
        let (recipe, setting) = (self.scope.unit.recipe(rule), state.setting.clone());
        let lineage = match &recipe {
            Some(recipe) if recipe.merges => 0,
            Some(_) => stir(lineage ^ rule as u64),
            None => lineage,
        };
        Some(Box::new(Tie {
            scope,
            host: self.env.me,
            rule,
            stake,
            lineage,
            depth: state.depth,
            recipe,
            setting,
            whole: None,
        }))
    }

    pub(super) fn judge_claim(&mut self, rule: RuleId, claim: Claim) {
        let within = self.scope.unit.wiring.plan.rules.get(rule).map(|rule| rule.within);
        if let Some(frame) = within.and_then(|within| self.scope.state.frames.get_mut(&within)) {
            let colour = frame.claims.record(claim.names, claim.owner);
            let shown =
                colour.map(|(names, owner)| (self.scope.unit.wiring.plan.show_pattern(&names), owner));
            self.job.answer_claim(self.env, claim.claimant, shown);
        }
    }

    pub(super) fn take_ending(
        &mut self,
        Ended { rule: id, binding, stake, results, marks, was_handed }: Ended,
    ) {
        let wiring = self.scope.unit.wiring.clone();
        let Some(rule) = wiring.plan.rules.get(id) else { return };
        let Some(frame) = self.frame(rule.within) else { return };
        let is_quiet = add(&mut frame.stakes, id, stake.wrapping_neg());
        // A result may come back before the news that it was handed on, so the count wraps.
        let handed = results.iter().filter(|(_, fruit)| matches!(fruit, Fruit::Handed)).count() as u64;
        if handed > 0 || was_handed {
            add(&mut frame.handed, id, handed.wrapping_sub(was_handed.into()));
        }
        self.may_complete = is_quiet;
        self.scope.state.served += 1;
        let marks = Marks { maker: id, ..marks };
        for (position, mut fruit) in results.into_iter().filter(|(_, fruit)| !matches!(fruit, Fruit::Handed))
        {
            let Some(result) = rule.results.get(position) else { continue };
            if let Role::Result(position) = *wiring.plan.role(result.template.family) {
                self.hand_back(position, &mut fruit, &marks);
            }
            let (cause, binding) = match fruit {
                Fruit::Lost(cause) => (cause, &binding[..]),
                Fruit::Ended => (Cause::Skipped, &[][..]),
                Fruit::Skipped if result.template.is_many() => (Cause::Skipped, &binding[..]),
                fruit => {
                    let Ok(name) = result.template.name(&binding) else { continue };
                    for (name, lease) in entries(name, fruit) {
                        self.made(rule.within, name, Item { lease, marks: marks.clone() }, Source::Made, id);
                    }
                    continue;
                }
            };
            let holes = Hole::of(std::slice::from_ref(result), binding, cause);
            holes.into_iter().for_each(|hole| self.lose(rule.within, id, hole));
        }
    }

    /// Notes names of a level that the rule will never make.
    pub(super) fn lose(&mut self, within: Option<RuleId>, rule: RuleId, hole: Hole) {
        let (plan, row) = (&self.scope.unit.wiring.plan, self.row(rule));
        match (within, self.scope.id) {
            (None, ScopeId::Loop(_)) => self.job.tally.hole(row, hole.clone()),
            (None, _) if *plan.role(hole.pattern.family) == Role::Open => {
                let pattern = self.job.lexicon.pattern(plan, hole.pattern.clone());
                self.job.tally.hole(row, Hole { pattern, ..hole });
            }
            _ => {}
        }
        if let Some(frame) = self.frame(within) {
            frame.lost.extend(
                (within.is_some() && hole.cause != Cause::Skipped).then(|| (rule, hole.pattern.clone())),
            );
            frame.holes.add(hole);
        }
    }

    /// Gives the publisher a result that it handed on.
    pub(super) fn hand_back(&mut self, position: usize, fruit: &mut Fruit, marks: &Marks) {
        let heirs = &mut self.scope.state.heirs;
        if let Some(mut heir) =
            heirs.iter().position(|heir| heir.position == position).map(|at| heirs.remove(at))
        {
            heir.marks.join(marks);
            self.job.inherit(self.env, heir, fruit.split());
        }
    }

    /// Takes a value that the rule at `place`, a closure or a loop, has given a name of a level.
    pub(super) fn made(
        &mut self,
        within: Option<RuleId>,
        name: Name,
        item: Item,
        source: Source,
        place: RuleId,
    ) {
        let wiring = self.scope.unit.wiring.clone();
        let notice = Notice { row: self.row(place), source, marks: &item.marks, place: None };
        match (within, self.scope.id) {
            (Some(id), _) => self.made_in_round(id, name, item, source, place),
            (None, ScopeId::Loop(_)) => self.job.announce(self.env, name, item.lease.into(), &notice),
            // It comes back by the subscription, as it would from an equal closure elsewhere.
            (None, _) if *wiring.plan.role(name.family) == Role::Open && wiring.is_last(&name, source) => {
                let maker = wiring.plan.show_closure(item.marks.maker, &[]);
                let notice = Notice { source: Source::Made, place: Some(&maker), ..notice };
                self.job.announce(
                    self.env,
                    self.job.lexicon.name(&wiring.plan, name),
                    item.lease.into(),
                    &notice,
                );
            }
            (None, _) => self.pass(None, &name, item, source),
        }
    }

    pub(super) fn import(&mut self, name: Name, item: Item) {
        let wiring = self.scope.unit.wiring.clone();
        match (self.scope.id, self.scope.unit.name(&self.job.wiring.plan, &name)) {
            (ScopeId::Loop(id), _) => self.enter_loop(id, name, item),
            (_, Some(name)) => {
                let source = wiring.last_source(&name);
                self.pass(None, &name, Item { marks: Marks::default(), ..item }, source)
            }
            (_, None) => self.job.give_back(self.env, item.lease),
        }
    }

    /// Fails the closures that cannot do without a name.
    pub(super) fn take_unlinked(&mut self, name: &Name, by: &str) {
        let wiring = self.scope.unit.wiring.clone();
        let Some(name) = self.scope.unit.name(&self.job.wiring.plan, name) else { return };
        let mut is_needed = false;
        wiring.route(<_>::default(), &name, None, 0..usize::MAX, |port, route| {
            let rule = &wiring.plan.rules[port.rule];
            let input = rule.inputs().nth(port.input);
            // A `*` leaves it out, a standing query does not see it, and an alternative may do.
            if input.is_some_and(|input| {
                input.has_star() || input.variables().any(|v| rule.is_standing_variable(v))
            }) || rule.alternatives.len() > 1
            {
                return;
            }
            is_needed = true;
            let cause =
                format!("it needs {}, which was freed by the `unlink` at {by}", wiring.plan.show(&name));
            match route {
                // It makes its claims first, since an equal closure may have run in time.
                Route::Closure { binding, .. } => self.open(port.rule, binding, Action::Fail(cause.into())),
                _ => self.refuse(port.rule, rule.unbound(), cause),
            }
        });
        if let Some(frame) = self.frame(None).filter(|_| is_needed) {
            frame.holes.add(Hole { pattern: (&name).into(), cause: Cause::Broken });
        }
    }

    fn is_judged(&self, id: RuleId) -> bool {
        let rule = &self.scope.unit.wiring.plan.rules[id];
        !rule.is_loop()
            && self.scope.state.frames.get(&rule.within).is_some_and(|f| f.complete.contains(&rule.stratum))
    }

    /// A block has come for an input that was taken to be complete.
    fn take_late(&mut self, port: ride_index::Port, name: &Name, item: &Item) {
        let plan = self.scope.unit.wiring.plan.clone();
        if item.lease.is_some() && self.scope.state.shut.contains(&port) {
            let cause = crate::job::echo::too_late(&plan, port, name);
            self.refuse(port.rule, plan.rules[port.rule].unbound(), cause);
        }
    }
}

/// The names and blocks of a result.
fn entries(name: Name, fruit: Fruit) -> impl Iterator<Item = (Name, Option<Lease>)> {
    let (one, many) = match fruit {
        Fruit::One(lease) => (Some(Some(lease)), Vec::new()),
        Fruit::Many(entries) => (None, entries),
        Fruit::Skipped => (Some(None), Vec::new()),
        Fruit::Ended | Fruit::Lost(_) | Fruit::Handed => (None, Vec::new()),
    };
    let one = one.map(|lease| (name.clone(), lease));
    one.into_iter().chain(many.into_iter().map(move |(last, lease)| {
        (
            Name { family: name.family, segments: name.segments.iter().cloned().chain(last).collect() },
            Some(lease),
        )
    }))
}
