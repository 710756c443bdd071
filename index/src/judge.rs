//! Judging a rule that nothing can reach any more: is what still waits skipped, stuck, or the victim of an
//! earlier fault? Only the first cause of a hang counts as stuck.

use std::collections::BTreeSet;

use ride_closure::{Binding, Cursor, Name, Pattern, PatternIndex, Rule, RuleId, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::query::{Reader, project};
use crate::{Cause, Census, Hole, Holes, Query, Wait, Wiring, bind};

const REPORTS_MAX: usize = 10;

/// This many take a small fraction of a second, in which the site does nothing else.
const JUDGED_ONE_BY_ONE: u64 = 100_000;

#[derive(Debug, Default)]
pub struct Judgement {
    pub skipped: u64,
    pub stuck: u64,
    /// The first few that are stuck.
    pub reports: Vec<Wait>,
    /// For a rule in a loop, the holes that its own closures leave.
    pub left: Vec<Hole>,
}

/// Judges the rules of one stratum, each with its census from all sites, and adds the holes that they leave.
pub fn judge(
    wiring: &Wiring,
    stratum: &[RuleId],
    round: i64,
    censuses: Vec<(RuleId, Census)>,
    holes: &mut Holes,
) -> Vec<(RuleId, Judgement)> {
    holes.spread(wiring, stratum);
    // Rules that wait for each other must not excuse each other, so all are judged by the holes so far.
    let mut left = Holes::default();
    let mut judgements = Vec::new();
    for (id, mut census) in censuses {
        census.waits.sort_by(|a, b| a.binding.cmp(&b.binding));
        let (rule, query) = (&wiring.plan.rules[id], &wiring.queries[id]);
        let is_skipped = |input: usize| {
            let reader = &query.readers[input];
            let in_hole = || {
                let pattern = reader.template.pattern(&[]);
                pattern.is_ok_and(|pattern| {
                    holes.overlapping(&pattern).iter().any(|hole| hole.cause == Cause::Skipped)
                })
            };
            !reader.direct
                && !reader.has_variables
                && !reader.star
                && census.constants.get(&input).copied().unwrap_or_else(in_hole)
        };
        let ruled_out = query.alternatives().map(|mut inputs| inputs.any(is_skipped)).collect();
        let mut judge =
            Judge { rule, query, holes, ruled_out, left: &mut left, judgement: Judgement::default() };
        if query.is_standing() {
            judge.standing(&census)
        } else {
            judge.listed(census, round)
        }
        judgements.push((id, judge.judgement));
    }
    for result in stratum.iter().flat_map(|&id| &wiring.plan.rules[id].results) {
        for hole in result.template.pattern(&[]).iter().flat_map(|pattern| left.overlapping(pattern)) {
            holes.add(hole.clone());
        }
    }
    holes.spread(wiring, stratum);
    judgements
}

struct Judge<'a> {
    rule: &'a Rule,
    query: &'a Query,
    holes: &'a Holes,
    /// For each alternative, whether an input that all bindings share is skipped.
    ruled_out: Vec<bool>,
    left: &'a mut Holes,
    judgement: Judgement,
}

impl Judge<'_> {
    /// Every closure of a rule that is no standing query had to be decided.
    fn listed(&mut self, census: Census, round: i64) {
        let (rule, query) = (self.rule, self.query);
        let mut waits: FxHashMap<_, _> = census.waits.into_iter().map(|w| (w.binding.clone(), w)).collect();
        let (mut judged, mut broken) = (0, false);
        for (binding, _) in query.progress(rule, round, &census.decided).filter(|(_, is_over)| !is_over) {
            let closures = query.fan(rule, &binding);
            let wait = waits.remove(&binding).unwrap_or_else(|| Wait::unseen(query, binding));
            let cause = if closures > 0 { self.sentence(wait, closures) } else { Some(Cause::Skipped) };
            broken |= cause != Some(Cause::Skipped);
            judged += 1;
            // Once the job's end is certain, the rest of a vast range is taken to go the way of this binding.
            if judged % JUDGED_ONE_BY_ONE == 0 && (broken || self.is_all_skipped()) {
                let rest = query.join_count(rule, round).saturating_sub(census.decided.len() + judged);
                let cause = if broken { cause.filter(|&cause| cause != Cause::Skipped) } else { cause };
                return self.count(&rule.unbound(), cause, rest.saturating_mul(closures));
            }
        }
    }

    /// Whether each alternative has an input that one skip covers under every binding.
    fn is_all_skipped(&self) -> bool {
        let covered = |input: usize| {
            let reader = &self.query.readers[input];
            let Some(all) = reader.template.pattern(&[]).ok().filter(|_| !reader.many) else { return false };
            let covers = |hole: &&Hole| {
                hole.pattern.segments.iter().zip(&all.segments).all(|(a, b)| a.is_none() || a == b)
            };
            self.holes.overlapping(&all).into_iter().filter(covers).any(|hole| hole.cause == Cause::Skipped)
        };
        self.query
            .alternatives()
            .zip(&self.ruled_out)
            .all(|(mut inputs, &ruled_out)| ruled_out || inputs.any(covered))
    }

    /// Every block that matches an input with variables had to belong to a complete binding.
    fn standing(&mut self, census: &Census) {
        let (rule, query) = (self.rule, self.query);
        let incomplete: FxHashSet<_> = census.waits.iter().map(|wait| &wait.binding).collect();
        // A binding that waits only because of a skip is as good as complete.
        let excused: Vec<_> = census.waits.iter().filter(|w| self.cause(w) == Some(Cause::Skipped)).collect();
        let mut excused_uses: FxHashMap<&Name, Vec<Values>> = FxHashMap::default();
        for wait in &excused {
            self.judgement.skipped += query.fan(rule, &wait.binding);
            for (_, name) in &wait.has {
                excused_uses.entry(name).or_default().push(project(&wait.binding, &query.ranged));
            }
        }
        let uses = |name: &Name| {
            let mut uses = complete_uses(rule, query, census, &incomplete, name);
            uses.extend(excused_uses.get(name).into_iter().flatten().cloned());
            uses
        };

        let mut reported = FxHashSet::default();
        for wait in &census.waits {
            let lost = |(input, name): &(usize, Name)| {
                let reader = &query.readers[*input];
                reader.direct && query.must_use(*input) && !serves(query, reader, &uses(name), &wait.binding)
            };
            if wait.has.iter().any(lost) && query.fan(rule, &wait.binding) > 0 {
                reported.extend(wait.has.iter().map(|(_, name)| name));
                self.sentence(wait.clone(), 1);
            }
        }
        let (mut there, mut skipped) = (PatternIndex::default(), FxHashSet::default());
        for ((input, group), shared) in census.shared.iter().filter(|(_, shared)| shared.there) {
            let reader = &query.readers[*input];
            if !reader.many {
                let name = Name { family: reader.template.family, segments: group.clone() };
                there.insert(&(&name).into(), ());
                skipped.extend((reader.is_tracked() && shared.names.is_empty()).then_some(name));
            }
        }
        let names = census
            .shared
            .iter()
            .flat_map(|((input, _), shared)| shared.names.iter().map(move |n| (input, n)));
        let mut sentenced = FxHashSet::default();
        for (input, name) in names.filter(|(input, _)| query.must_use(**input)) {
            let reader = &query.readers[*input];
            let Some(partial) = bind(rule, &reader.template, &name.into()) else { continue };
            let uses = uses(name);
            for binding in demands(rule, query, reader, partial) {
                if rule.keeps(&binding) != Ok(false) && !serves(query, reader, &uses, &binding) {
                    // The blocks of a gather wait together.
                    if !sentenced.insert((input, binding.clone(), reader.group_of(&name.segments))) {
                        continue;
                    }
                    let lacks = mates_missing(query, *input, &binding, &there);
                    let is_skipped = |mate: &Reader| {
                        !mate.many && mate.template.name(&binding).is_ok_and(|name| skipped.contains(&name))
                    };
                    let open = if query.readers.iter().any(is_skipped) { Vec::new() } else { vec![0] };
                    let wait = Wait { has: vec![(*input, name.clone())], lacks, open, binding };
                    // A block that fits several inputs leaves a hole for each, but is reported once.
                    let stuck = self.cause(&wait).is_none();
                    self.sentence(wait, (!stuck || reported.insert(name)).into());
                }
            }
        }
    }

    /// Judges a wait that stands for so many closures, and gives what explains it.
    fn sentence(&mut self, wait: Wait, closures: u64) -> Option<Cause> {
        let cause = self.cause(&wait);
        // The closure that waits for it is the one to be called stuck.
        if cause.is_none() && self.rule.hidden {
            return None;
        }
        self.count(&wait.binding, cause, closures);
        if cause.is_none() && closures > 0 && self.judgement.reports.len() < REPORTS_MAX {
            self.judgement.reports.push(wait);
        }
        cause
    }

    fn count(&mut self, binding: &Binding, cause: Option<Cause>, closures: u64) {
        for hole in Hole::of(&self.rule.results, binding, cause.unwrap_or(Cause::Broken)) {
            self.judgement.left.extend(self.rule.within.map(|_| hole.clone()));
            self.left.add(hole);
        }
        let Judgement { skipped, stuck, .. } = &mut self.judgement;
        match cause {
            Some(Cause::Skipped) => *skipped = skipped.saturating_add(closures),
            Some(_) => {}
            None => *stuck = stuck.saturating_add(closures),
        }
    }

    /// The hole that explains a wait, if there is one.
    fn cause(&self, wait: &Wait) -> Option<Cause> {
        let falls = |alternative: usize, skipped: bool| {
            let lacks = wait.lacks.iter().filter(|(input, _)| input / self.query.width == alternative);
            lacks.into_iter().any(|(input, pattern)| {
                let counts = !skipped || !self.query.readers[*input].star || self.query.binds_alone(*input);
                counts
                    && self.holes.overlapping(pattern).iter().any(|h| (h.cause == Cause::Skipped) == skipped)
            })
        };
        if wait.open.iter().any(|&alternative| falls(alternative, false)) {
            return Some(Cause::Broken);
        }
        wait.open
            .iter()
            .all(|&alternative| self.ruled_out.get(alternative) == Some(&true) || falls(alternative, true))
            .then_some(Cause::Skipped)
    }
}

/// What a shared block at `input` lacks. `there` has the names at the shared inputs that are no gathers.
fn mates_missing(
    query: &Query,
    input: usize,
    binding: &Binding,
    there: &PatternIndex<()>,
) -> Vec<(usize, Pattern)> {
    let others = query.readers.iter().enumerate().filter(|(other, _)| *other != input);
    let others = others.filter_map(|(other, reader)| Some((other, reader.template.pattern(binding).ok()?)));
    let (absent, present): (Vec<_>, Vec<_>) = others.partition(|(_, pattern)| !there.any_overlaps(pattern));
    if !absent.is_empty() {
        return absent;
    }
    // Each has candidates, but they do not agree with each other.
    present.into_iter().filter(|(_, pattern)| pattern.as_name().is_none()).collect()
}

/// The values of the `for` variables in each complete binding that the block belongs to, at any input.
fn complete_uses(
    rule: &Rule,
    query: &Query,
    census: &Census,
    incomplete: &FxHashSet<&Binding>,
    name: &Name,
) -> BTreeSet<Values> {
    let mut uses = BTreeSet::new();
    for (input, reader) in query.readers.iter().enumerate() {
        let template = &reader.template;
        if template.family != name.family || template.segments.len() != name.segments.len() {
            continue;
        }
        let Some(partial) = reader.solver.partial(rule, template, |n| name.segments.get(n)) else { continue };
        if reader.direct {
            reader.solver.complete(rule, template, name, partial, &query.join_binders, &mut |binding| {
                if !incomplete.contains(&binding) {
                    uses.insert(project(&binding, &query.ranged));
                }
            });
        } else {
            let keys = [reader.use_key(name), reader.group_of(&name.segments)];
            let noted = keys.into_iter().filter_map(|key| census.shared.get(&(input, key)));
            uses.extend(noted.flat_map(|shared| shared.uses.iter().cloned()));
        }
    }
    uses
}

/// A block's partial binding, once for each value of the `for` variables that its input does not mention.
fn demands<'a>(
    rule: &'a Rule,
    query: &Query,
    reader: &Reader,
    partial: Binding,
) -> impl Iterator<Item = Binding> + use<'a> {
    let unmentioned = |&binder: &usize| {
        let binder = &rule.binders[binder];
        reader.template.variables().all(|v| !binder.variables().contains(&v))
            && binder.reads().iter().all(|&v| partial[v].is_some())
    };
    let binders: Vec<_> = query.join_binders.iter().copied().filter(unmentioned).collect();
    Cursor::new(partial, binders).walk(rule).flatten()
}

/// Whether one of the uses agrees with the binding on the `for` variables that the input does not mention.
fn serves(query: &Query, reader: &Reader, uses: &BTreeSet<Values>, binding: &Binding) -> bool {
    let free = |v: usize| binding[v].is_none() || reader.template.variables().any(|mentioned| mentioned == v);
    uses.iter().any(|used| {
        query.ranged.iter().zip(used).all(|(&v, value)| free(v) || binding[v].as_ref() == Some(value))
    })
}
