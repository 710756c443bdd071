//! Every result of a plan, with what is known of the names that it stands for and of the loops that carry them.

use super::domain::{Domain, Domains};
use super::pattern;
use crate::budget::Budget;
use crate::places::Places;
use crate::source::Span;
use crate::{Binder, Code, PatternIndex, Plan, Rule, RuleId, Segment, Template, Value, Variable};

/// One result of a rule.
pub struct Maker<'a> {
    pub id: RuleId,
    pub rule: &'a Rule,
    pub template: &'a Template,
    pub span: Span,
    /// For a result inside a loop, the outermost loop that may carry one of its names. Every loop between does too,
    /// except one whose condition this is.
    pub carrier: Option<RuleId>,
    /// For a result inside a loop, the positions of those above it that may make its names first.
    pub firsts: Vec<usize>,
}

pub struct Makers<'a> {
    pub plan: &'a Plan,
    /// For each rule.
    pub domains: &'a [Domains],
    /// In the order of the text.
    pub list: Vec<Maker<'a>>,
    index: PatternIndex<usize>,
    pub budget: &'a Budget,
}

impl<'a> Makers<'a> {
    pub fn new(plan: &'a Plan, places: &[Places], domains: &'a [Domains], budget: &'a Budget) -> Self {
        let mut makers = Self { plan, domains, list: Vec::new(), index: PatternIndex::default(), budget };
        for (id, rule) in plan.rules.iter().enumerate() {
            for (result, &span) in rule.results.iter().zip(&places[id].results) {
                let (template, mut firsts, mut carrier) = (&result.template, Vec::new(), None::<RuleId>);
                // The index holds only what stands above, so far.
                for position in rule.within.map_or_else(Vec::new, |_| makers.matching(template)) {
                    let (place, first) = makers.side_by_side(id, makers.list[position].id);
                    if first == makers.list[position].id && place != id && place + 1 != id {
                        firsts.push(position);
                        carrier = Some(carrier.map_or(place, |other| other.min(place)));
                    }
                }
                makers.index.insert(&pattern(template), makers.list.len());
                makers.list.push(Maker { id, rule, template, span, carrier, firsts });
            }
        }
        makers
    }

    /// The positions of those that could match, judged by patterns with ranges left aside, in order.
    pub fn matching(&self, name: &Template) -> Vec<usize> {
        let mut found = Vec::new();
        self.index.overlapping_while(
            &pattern(name),
            || self.budget.spend(1),
            |&position| {
                found.extend(kinds_agree(name, self.list[position].template).then_some(position));
            },
        );
        found.sort_unstable();
        found
    }

    /// Two rules, or the loops around them, at the innermost level that holds both.
    pub fn side_by_side(&self, mut a: RuleId, mut b: RuleId) -> (RuleId, RuleId) {
        let rules = &self.plan.rules;
        // A loop stands before all that is in it, so the later level cannot hold the other rule.
        while rules[a].within != rules[b].within {
            self.budget.spend(1);
            let inner = if rules[a].within > rules[b].within { &mut a } else { &mut b };
            *inner = rules[*inner].within.unwrap_or(*inner);
        }
        (a, b)
    }

    pub fn is_condition(&self, id: RuleId) -> bool {
        self.plan.rules[id].within.is_some_and(|level| level + 1 == id)
    }

    pub fn is_inside(&self, id: RuleId, level: RuleId) -> bool {
        matches!(self.plan.rules[level].code, Code::Loop { end } if (level + 1..end).contains(&id))
    }

    /// Whether a loop around the maker may carry one of its names.
    pub fn may_carry(&self, level: RuleId, maker: &Maker) -> bool {
        maker.carrier.is_some_and(|carrier| carrier <= level) && maker.id != level + 1
    }

    /// Whether its own loop carries every name of the maker.
    pub fn is_surely_carried(&self, maker: &Maker) -> bool {
        let mut firsts = maker.firsts.iter().take_while(|_| self.budget.spend(1));
        !self.is_condition(maker.id)
            && firsts.any(|&first| self.covers(&self.list[first], maker.id, maker.template))
    }

    /// Whether the domains of the segments leave room for a name that both have.
    pub fn meets(&self, maker: &Maker, id: RuleId, name: &Template) -> bool {
        let meets = |(a, b)| self.domains[maker.id].of_entries(a).meets(self.domains[id].of_entries(b));
        self.budget.spend(self.cost(maker, name))
            && maker.template.segments.iter().zip(&name.segments).all(meets)
    }

    /// Whether the maker surely has every name that a template of rule `id` stands for.
    pub fn covers(&self, maker: &Maker, id: RuleId, name: &Template) -> bool {
        let mut seen = Vec::new();
        let covers = |(own, other): (&Segment, &Segment)| {
            let Segment::One(expr) = own else { return true };
            match (expr.as_constant(), expr.as_variable()) {
                (Some(_), _) => own == other,
                (_, Some(variable)) if !seen.contains(&variable) => {
                    seen.push(variable);
                    takes_all(maker.rule, variable, self.domains[id].of_entries(other))
                }
                _ => false,
            }
        };
        self.budget.spend(self.cost(maker, name))
            && maker.rule.filter.is_none()
            && maker.template.segments.iter().zip(&name.segments).all(covers)
            && maker
                .rule
                .binders
                .iter()
                .all(|binder| binder.variables().iter().all(|bound| seen.contains(bound)))
    }

    fn cost(&self, maker: &Maker, name: &Template) -> usize {
        let terms = |name: &Template| {
            name.segments.iter().flat_map(Segment::exprs).map(|expr| expr.0.len()).sum::<usize>()
        };
        1 + terms(maker.template) + terms(name)
    }
}

/// Whether the variable surely takes each of these values, whatever the others do.
fn takes_all(rule: &Rule, variable: Variable, values: Domain) -> bool {
    match rule.binders.iter().find(|binder| binder.variables().contains(&variable)) {
        Some(Binder::Range { start, end, .. }) => match (start.eval_int(&[]), end.eval_int(&[])) {
            (Ok(start), Ok(end)) => !values.text && values.low >= start.into() && values.high < end.into(),
            _ => false,
        },
        Some(Binder::Rows { .. } | Binder::List { .. }) => false,
        None => rule.is_standing_variable(variable),
    }
}

pub fn could_match(a: &Template, b: &Template) -> bool {
    pattern(a).overlaps(&pattern(b)) && kinds_agree(a, b)
}

/// Arithmetic and ranges give numbers, which never equal a text.
fn kinds_agree(a: &Template, b: &Template) -> bool {
    let is_text = |segment: &Segment| matches!(segment, Segment::One(expr) if matches!(expr.as_constant(), Some(Value::Text(_))));
    let is_number = |segment: &Segment| match segment {
        Segment::One(expr) => expr.0.len() > 1,
        Segment::Range(..) => true,
        Segment::Star => false,
    };
    a.segments
        .iter()
        .zip(&b.segments)
        .all(|(a, b)| !(is_text(a) && is_number(b) || is_number(a) && is_text(b)))
}
