//! Which family a name belongs to among the statements of an `unlink`: the new one if it is unlinked, else the old.
//!
//! Where that depends on the binding, or a gather has both kinds, the rule gets a hidden family in its place.
//! *Relays* join that to the real ones: a hidden `system.link` rule for each, whose `where` picks its names. A
//! hidden name has the segments of the real one, after those of any further variables that tell its closure.

use std::ops::ControlFlow;

use super::Lowering;
use super::families::Usage;
use super::unlink::segments_for;
use super::unlinked::{Membership, is_among};
use crate::budget::{Budget, size_of_clauses, weight_of_template};
use crate::check::Domains;
use crate::diagnostic::Problem;
use crate::limits::{SEGMENTS_MAX, VARIABLES_MAX};
use crate::places::Places;
use crate::source::Span;
use crate::walk::{Walked, walk};
use crate::{Binder, Code, Expr, Family, Op, Options, Output, Role, Rule, RuleId, Segment, Template, Text};

/// Bindings that are tried to show that a relay would have no closure.
const TRIAL_STEPS_MAX: usize = 100_000;

/// One family that a name may belong to, if it belongs to none of the earlier cases.
struct Case {
    /// The position of its `unlink` among the enclosing ones. It has none if the name is not unlinked.
    unlink: Option<usize>,
    /// The templates that the name must be among. The last case has none, and takes all the rest.
    among: Vec<Template>,
}

/// A relay before its families and its case are known.
struct Draft {
    rule: Rule,
    /// The segments of the real name.
    segments: Vec<Expr>,
    /// The segments that the hidden name has before those.
    key: Vec<Segment>,
}

impl Lowering<'_, '_> {
    /// Adds a rule, with the right family for each name, its gate, and its relays around it.
    pub(super) fn push_after_unlinks(
        &mut self,
        mut rule: Rule,
        mut places: Places,
        is_condition: bool,
    ) -> RuleId {
        if self.unlinks.is_empty() {
            return self.push(rule, places);
        }
        let gate = self.gate().map(|unlink| (unlink.gate.clone(), unlink.verb));
        let domains = Domains::new(&rule);
        let (mut alternatives, mut results) =
            (std::mem::take(&mut rule.alternatives), std::mem::take(&mut rule.results));
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let inputs = alternatives.iter_mut().flatten().zip(&places.inputs).map(|name| (name, Usage::Reads));
        let outputs = results.iter_mut().map(|result| &mut result.template).zip(&places.results);
        let mut sound = places.sound;
        for ((name, &span), usage) in inputs.chain(outputs.map(|name| (name, Usage::Makes))) {
            let cases = self.cases(name, &rule, &domains);
            let relays = match &cases[..] {
                [.., case] if cases.len() == 1 || !sound => {
                    name.family = self.family(case, name.family);
                    continue;
                }
                _ => self.relays(name, span, usage, &cases, &rule),
            };
            match relays {
                Ok(relays) if is_condition && !relays.is_empty() => {
                    let what = "a condition with a name that is only in part unlinked";
                    self.report.error(
                        Problem::unsupported(span, what).help("link it to another name above the loop"),
                    );
                }
                Ok(relays) => {
                    let list = if usage == Usage::Reads { &mut before } else { &mut after };
                    list.extend(relays.into_iter().map(|relay| (relay, span)));
                }
                Err(problem) => {
                    self.report.error(problem);
                    sound = false;
                }
            }
        }
        (rule.alternatives, rule.results, places.sound) = (alternatives, results, sound);

        for (relay, span) in before {
            self.push_gated(relay, Places::of_relay(span, sound), gate.as_ref());
        }
        let id = self.push_gated(rule, places, gate.as_ref());
        for (relay, span) in after {
            self.push(relay, Places::of_relay(span, sound));
        }
        id
    }

    fn push_gated(&mut self, mut rule: Rule, mut places: Places, gate: Option<&(Template, Span)>) -> RuleId {
        if let Some((gate, span)) = gate {
            if rule.alternatives.is_empty() {
                rule.alternatives.push(Vec::new());
            }
            let mut spans = std::mem::take(&mut places.inputs).into_iter();
            for group in &mut rule.alternatives {
                places.inputs.extend(spans.by_ref().take(group.len()).chain([*span]));
                group.push(gate.clone());
                if !self.globals.budget.spend(1 + gate.segments.len()) {
                    break;
                }
            }
            rule.gate = true;
        }
        self.push(rule, places)
    }

    /// From the innermost `unlink` outwards.
    fn cases(&self, name: &Template, rule: &Rule, domains: &Domains) -> Vec<Case> {
        let mut cases = Vec::new();
        for (position, unlink) in self.unlinks.iter().enumerate().rev() {
            match unlink.unlinked.holds(name, rule, domains, self.globals.budget) {
                Membership::None => {}
                Membership::Some(among) => cases.push(Case { unlink: Some(position), among }),
                Membership::All => {
                    cases.push(Case { unlink: Some(position), among: Vec::new() });
                    return cases;
                }
            }
        }
        cases.push(Case { unlink: None, among: Vec::new() });
        cases
    }

    fn family(&mut self, case: &Case, named: Family) -> Family {
        let Some(unlink) = case.unlink.map(|position| &mut self.unlinks[position]) else { return named };
        *unlink.renewed.entry(named).or_insert_with(|| {
            let family = self.families.add(self.families.spelling(named).to_owned(), Role::Closed);
            self.renewed.insert(family, unlink.verb);
            family
        })
    }

    /// Gives the name its family: a hidden one with relays, or the real one if only one case has any binding.
    fn relays(
        &mut self,
        name: &mut Template,
        span: Span,
        usage: Usage,
        cases: &[Case],
        rule: &Rule,
    ) -> Result<Vec<Rule>, Problem> {
        if usage == Usage::Makes && name.is_many() {
            return Err(Problem::new(
                span,
                "this scatter covers names that are unlinked, and others that may not be",
            )
            .help("unlink all that its `*` covers, or scatter into another family"));
        }
        let (budget, among) = (self.globals.budget, cases.iter().flat_map(|case| &case.among));
        let tests = among
            .map(|other| 1 + other.segments.len() + weight_of_template(other) + weight_of_template(name));
        if !budget.spend(4 * cases.len() * (16 + size_of_clauses(rule) + tests.sum::<usize>())) {
            return Err(Budget::refusal(Some(span)));
        }
        let draft = self.draft(name, usage, rule);
        if draft.key.len() + name.segments.len() > SEGMENTS_MAX || draft.rule.variables.len() > VARIABLES_MAX
        {
            return Err(Problem::new(
                span,
                "this name is only in part unlinked, and has too many segments for that",
            )
            .help(format!("with the rule's other variables, they may number {SEGMENTS_MAX}")));
        }

        let (mut relays, mut rest) = (Vec::new(), draft.rule.filter.clone());
        for case in cases {
            let mut relay = Rule { filter: rest.clone(), ..draft.rule.clone() };
            if !case.among.is_empty() {
                let mut test = is_among(&draft.segments, &case.among);
                relay.filter = Some(Expr::both(relay.filter, test.clone()));
                test.0.push(Op::Not);
                rest = Some(Expr::both(rest, test));
            }
            let is_idle = !relay.is_standing()
                && budget.lend(|steps| {
                    let mut trial = TRIAL_STEPS_MAX.min(*steps / 8);
                    *steps -= trial;
                    let walked = walk(&relay, &mut trial, 1, |_| ControlFlow::Break(()));
                    *steps += trial;
                    matches!(walked, Walked::All) && !relay.depends_on_round()
                });
            if !is_idle {
                relays.push((relay, case));
            }
        }
        if relays.len() <= 1 {
            name.family =
                self.family(relays.first().map_or(&cases[cases.len() - 1], |(_, case)| case), name.family);
            return Ok(Vec::new());
        }

        let named = name.family;
        name.family = self.families.add(self.families.spelling(named).to_owned(), Role::Hidden);
        name.segments.splice(..0, draft.key.iter().cloned());
        let segments = || draft.segments.iter().cloned().map(Segment::One);
        let finish = |(mut relay, case): (Rule, &Case)| {
            let hidden = Template {
                family: name.family,
                segments: draft.key.iter().cloned().chain(segments()).collect(),
            };
            let real = Template { family: self.family(case, named), segments: segments().collect() };
            let (input, template) = if usage == Usage::Reads { (real, hidden) } else { (hidden, real) };
            relay.alternatives = vec![vec![input]];
            relay.results = vec![Output { template, optional: false, local: Text(Vec::new()) }];
            relay
        };
        Ok(relays.into_iter().map(finish).collect())
    }

    /// Where the rule's bindings tell the names, a relay runs over those. Otherwise it is a standing query over
    /// the bindings of the `unlink`, and passes on whatever matches.
    fn draft(&self, name: &Template, usage: Usage, rule: &Rule) -> Draft {
        let is_listed = usage == Usage::Makes || !(rule.is_standing() || name.has_star());
        let base = self
            .unlink_of_this_level()
            .filter(|_| !is_listed)
            .map_or(rule, |unlink| &self.rules[unlink.rule]);
        let mut relay = Rule {
            line: rule.line,
            title: rule.title.clone(),
            variables: base.variables.clone(),
            binders: base.binders.clone(),
            filter: base.filter.clone(),
            input_locals: vec![Text(Vec::new())],
            code: Code::Link,
            options: Options { partial: true, ..Options::default() },
            within: rule.within,
            hidden: true,
            ..Rule::default()
        };
        if usage == Usage::Makes {
            (relay.options.keep, relay.options.label) = (rule.options.keep, rule.options.label.clone());
        }
        let known = base.variables.len();
        let segment = |segment: &Segment| match segment {
            Segment::One(expr)
                if expr.variables().all(|variable| variable < known) && (is_listed || expr.0.len() == 1) =>
            {
                expr.clone()
            }
            _ => {
                let variable = relay.variables.len();
                relay.variables.push(format!("segment{}", variable - known + 1));
                if let (Segment::Range(start, end), true) = (segment, is_listed) {
                    relay.binders.push(Binder::Range { variable, start: start.clone(), end: end.clone() });
                }
                Expr::variable(variable)
            }
        };
        let segments: Vec<_> = name.segments.iter().map(segment).collect();
        let is_told = |variable: &usize| segments.iter().any(|expr| expr.as_variable() == Some(*variable));
        let key = segments_for(base, (0..known).filter(|variable| !is_told(variable)));
        Draft { rule: relay, segments, key }
    }
}
