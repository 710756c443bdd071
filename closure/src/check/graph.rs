//! Which rules feed which, judged by patterns with ranges left aside.
//!
//! Feeders never cross levels. Where a reader and a maker stand at different ones, the loops around them take their
//! places, at the innermost level that holds both.

use rustc_hash::FxHashSet;

use super::makers::{Maker, Makers, could_match};
use super::{loops, strata, unfed};
use crate::diagnostic::{Problem, Report};
use crate::limits::FEEDERS_MAX;
use crate::lower::Lowered;
use crate::places::Places;
use crate::source::Span;
use crate::{Code, Plan, Role, Rule, RuleId, Template};

/// For each rule and each of its inputs, the rules that feed it.
pub type Feeders = Vec<Vec<Vec<RuleId>>>;

/// One input, and the results that could match it.
pub struct Reading<'a> {
    pub id: RuleId,
    pub input: &'a Template,
    pub span: Span,
    pub matches: Vec<Match<'a>>,
}

pub struct Match<'a> {
    pub maker: &'a Maker<'a>,
    /// The reader, or the loop around it, at the innermost level that holds the maker too.
    pub place: RuleId,
    /// The maker, or the loop around it, at that level.
    pub source: RuleId,
}

impl Match<'_> {
    /// Whether the maker stands at the reader's level or an enclosing one, and not in another loop.
    pub fn is_plain(&self) -> bool {
        self.source == self.maker.id
    }
}

/// Finds the feeders, and reports the inputs that can have no block.
pub fn feeders(makers: &Makers, lowered: &Lowered, report: &mut Report) -> Result<Feeders, Problem> {
    let Lowered { plan, places, .. } = lowered;
    let lists = |rule: &Rule| if let Code::Loop { .. } = rule.code { vec![Vec::new()] } else { Vec::new() };
    let (mut feeders, mut pairs): (Feeders, usize) = (plan.rules.iter().map(lists).collect(), 0);
    let mut read = |id: RuleId, input, span| {
        let of_maker = |position: usize| {
            let maker = &makers.list[position];
            let (place, source) = makers.side_by_side(id, maker.id);
            Match { maker, place, source }
        };
        let matches: Vec<_> = makers.matching(input).into_iter().map(of_maker).collect();
        pairs += matches.len();
        if pairs > FEEDERS_MAX {
            let message =
                format!("there are over {FEEDERS_MAX} pairs of an input and a result that could match");
            return Err(Problem::new(span, message).help("write alike statements as one rule with `for`"));
        }
        Ok(Reading { id, input, span, matches })
    };

    for (id, rule) in plan.rules.iter().enumerate() {
        for (input, &span) in rule.inputs().zip(&places[id].inputs) {
            let reading = read(id, input, span)?;
            feeders[id].push(Vec::new());
            for (place, source) in edges(makers, &reading) {
                feeders[place].last_mut().into_iter().for_each(|list| list.push(source));
            }
            check_fed(makers, &reading, lowered, report);
            if rule.within.is_some() && places[id].sound {
                loops::check_reading(makers, &reading, report);
            }
        }
        // A loop needs the first value of what it carries, also if nothing in it reads that.
        for (result, &span) in rule.results.iter().zip(&places[id].results).filter(|_| rule.within.is_some())
        {
            let reading = read(id, &result.template, span)?;
            for (place, source) in
                edges(makers, &reading).filter(|&(place, source)| place != id && source < place)
            {
                feeders[place][0].push(source);
            }
        }
    }
    for list in feeders.iter_mut().flatten() {
        list.sort_unstable();
        list.dedup();
    }
    Ok(feeders)
}

/// Each rule that must wait for this input's blocks, with a feeder that it waits for.
fn edges<'a>(makers: &'a Makers, reading: &'a Reading) -> impl Iterator<Item = (RuleId, RuleId)> + 'a {
    let rules = &makers.plan.rules;
    let in_loop = rules[reading.id].within.is_some();
    // Within the innermost loop that surely makes the name, no maker below that loop is in sight.
    let covering = reading.matches.iter().filter(|found| {
        in_loop
            && found.is_plain()
            && found.maker.rule.within.is_some()
            && makers.covers(found.maker, reading.id, reading.input)
    });
    let own_level = covering.filter_map(|found| found.maker.rule.within).max();
    let carriers = loops::Carriers::new(makers, reading);
    let feeds = move |found: &&Match| {
        let Match { maker, place, source } = **found;
        if makers.is_condition(place) {
            false
        } else if !found.is_plain() {
            source < place && makers.may_carry(source, maker) && carriers.has_first_value(source)
        } else if source > place && own_level > maker.rule.within {
            false
        } else {
            !makers.is_surely_carried(maker) || carriers.hand_on(found)
        }
    };
    reading.matches.iter().filter(feeds).map(|found| (found.place, found.source))
}

fn check_fed(makers: &Makers, reading: &Reading, lowered: &Lowered, report: &mut Report) {
    let (Lowered { plan, excused, renewed, .. }, &Reading { id, input, span, .. }) = (lowered, reading);
    let (rule, family) = (&plan.rules[id], plan.families[input.family.0 as usize].as_str());
    if family.is_empty() || excused.contains(family) || rule.hidden && rule.is_standing() {
        return;
    }
    // A condition runs before the rest of its round, and no closure can wait for itself.
    let is_too_late = |found: &Match| {
        let is_own = found.maker.id == id && found.maker.template == input && rule.alternatives.len() == 1;
        found.maker.rule.within.is_some() && (makers.is_condition(found.place) || is_own)
    };
    let late = reading.matches.iter().find(|found| is_too_late(found));
    // A name that the loop surely makes can come from outside only as a first value.
    let is_the_loops = late.is_some_and(|found| makers.covers(found.maker, id, input));
    let feeds = |found: &Match| {
        found.is_plain() && !is_too_late(found) && (!is_the_loops || found.source < found.place)
    };
    if reading.matches.iter().any(feeds) {
        return;
    }
    let comes_from_outside = match plan.role(input.family) {
        Role::Open => !is_the_loops,
        Role::Find(_) | Role::Input(_) => true,
        // A scatter that was left empty may be read as that, or handed on.
        Role::Result(position) => lowered.written.get(*position) == Some(&true) || input.has_star(),
        Role::Closed | Role::Hidden => false,
    };
    if !comes_from_outside {
        report.error_with(|| match (late, reading.matches.first(), renewed.get(&input.family)) {
            (Some(found), ..) => unfed::has_no_first_value(plan, input, span, found.maker),
            (_, Some(found), _) => unfed::lasts_one_round(plan, input, span, found.maker),
            (.., Some(&unlink)) => unfed::is_unlinked(plan, input, span, unlink),
            _ => unfed::nothing_makes(lowered, input, span),
        });
    }
}

/// Gives the rules their feeders and strata, and refuses each `*` that could never be complete.
pub fn link(plan: &mut Plan, feeders: Feeders, places: &[Places], report: &mut Report) {
    plan.rules.iter_mut().zip(feeders).for_each(|(rule, feeders)| rule.feeders = feeders);
    report.take(feed_searches(plan, places));
    strata::assign(&mut plan.rules);

    // A segment with an error is open, and could close a cycle that the user did not write.
    let unsound = plan.rules.iter().zip(places).filter(|(_, places)| !places.sound);
    let outermost = |rule: &Rule| {
        let levels = std::iter::successors(rule.within, |&level| plan.rules[level].within);
        levels.last().map_or(rule.stratum, |level| plan.rules[level].stratum)
    };
    let doubtful: FxHashSet<_> = unsound.map(|(rule, _)| outermost(rule)).collect();
    let suspects = plan.rules.iter().zip(places).filter(|(rule, _)| rule.recursive && rule.within.is_none());
    for (rule, own) in suspects.filter(|(rule, _)| !doubtful.contains(&rule.stratum)) {
        for ((input, feeders), &span) in rule.inputs().zip(&rule.feeders).zip(&own.inputs) {
            if input.has_star()
                && let Some(&feeder) =
                    feeders.iter().find(|&&feeder| plan.rules[feeder].stratum == rule.stratum)
            {
                report.error_with(|| {
                    let mut results = plan.rules[feeder].results.iter().zip(&places[feeder].results);
                    let made = results.find(|(result, _)| could_match(input, &result.template));
                    Problem::new(span, "this `*` waits for names that depend on its own results")
                        .related(made.map_or(places[feeder].code, |(_, span)| *span), "this can add to it")
                        .help(
                            "it could never be complete: gather a range, or give the results another family",
                        )
                });
            }
        }
    }
}

/// A `find` waits for the rules with a label, except those that wait for it. Later ones choose first, so of two
/// that could each wait for the other, the one below does.
fn feed_searches(plan: &mut Plan, places: &[Places]) -> Result<(), Problem> {
    let is_search = |input: &Template| matches!(plan.role(input.family), Role::Find(_));
    let searches = |(id, rule): (RuleId, &Rule)| {
        let inputs: Vec<_> =
            rule.inputs().enumerate().filter(|(_, input)| is_search(input)).map(|(n, _)| n).collect();
        (rule.within.is_none() && !inputs.is_empty()).then_some((id, inputs))
    };
    let searches: Vec<_> = plan.rules.iter().enumerate().filter_map(searches).collect();
    if searches.is_empty() {
        return Ok(());
    }
    let (mut readers, mut labelled) = (vec![Vec::new(); plan.rules.len()], Vec::new());
    let mut outermost = 0;
    for (id, rule) in plan.rules.iter().enumerate() {
        outermost = if rule.within.is_none() { id } else { outermost };
        labelled.extend(rule.options.label.as_ref().map(|_| outermost));
        rule.feeders.iter().flatten().for_each(|&feeder| readers[feeder].push(id));
    }
    labelled.dedup();

    // For each rule, the latest search that it was found to wait for.
    let (mut waits_for, mut work) = (vec![None; plan.rules.len()], 0);
    for (id, inputs) in searches.into_iter().rev() {
        let mut pending = vec![id];
        while let Some(rule) = pending.pop() {
            work += 1;
            if waits_for[rule].replace(id) != Some(id) {
                pending.extend(&readers[rule]);
            }
        }
        work += labelled.len() * inputs.len();
        if work > 5 * FEEDERS_MAX {
            let problem =
                Problem::new(places[id].code, "there are too many `find` inputs for a program of this size");
            return Err(problem.help("write alike statements as one rule with `for`"));
        }
        let feeders: Vec<_> = labelled.iter().copied().filter(|&rule| waits_for[rule] != Some(id)).collect();
        feeders.iter().for_each(|&feeder| readers[feeder].push(id));
        inputs.into_iter().for_each(|input| plan.rules[id].feeders[input].clone_from(&feeders));
    }
    Ok(())
}
