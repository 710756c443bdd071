//! What a picture of a program's rules shows, whoever lays it out.

use ride_closure::{Code, Plan, Rule, RuleId};
use serde::Serialize;

use super::edges::{self, Edge, Origin};
use super::spelling;

/// Of a rule's code and of its clauses.
const CHARS_MAX: usize = 2000;

#[derive(Serialize)]
pub struct Drawing {
    /// In the order of the text.
    pub(super) rules: Vec<Figure>,
    /// The inputs that no rule feeds.
    pub(super) outside: Vec<String>,
    pub(super) edges: Vec<Edge>,
    /// How many rules are left out.
    omitted: usize,
}

#[derive(Serialize)]
pub(super) struct Figure {
    pub id: RuleId,
    pub line: u32,
    /// As in a job's status.
    pub title: String,
    pub heading: String,
    pub code: String,
    pub clauses: String,
    pub kind: Kind,
    /// The line of the innermost loop around it.
    pub loop_line: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    /// The params make its `where` false for every binding.
    Off,
    Condition,
    Load,
    Save,
    Scatter,
    System,
    Code,
}

impl Drawing {
    pub fn of(plan: &Plan, rules_max: usize) -> Self {
        let mut shown = plan.rules.iter().enumerate().filter(|(_, rule)| !rule.hidden && !rule.is_loop());
        let rules =
            Vec::from_iter(shown.by_ref().take(rules_max).map(|(id, rule)| Figure::of(plan, id, rule)));
        let is_on = |id| {
            rules.binary_search_by_key(&id, |figure| figure.id).is_ok_and(|at| rules[at].kind != Kind::Off)
        };
        let (outside, mut edges) = edges::of(plan);
        edges.retain(|edge| is_on(edge.to) && !matches!(edge.from, Origin::Rule(id) if !is_on(id)));
        Self { rules, outside, edges, omitted: shown.count() }
    }
}

impl Figure {
    fn of(plan: &Plan, id: RuleId, rule: &Rule) -> Self {
        let code = Vec::from_iter(rule.codes().map(|code| spelling::code(code, rule))).join(" | ");
        let is_condition = rule.within.is_some_and(|level| level + 1 == id);
        let (heading, code) = match (&rule.code, rule.results.last()) {
            (Code::Unlink(_), _) | (_, None) => (code, String::new()),
            _ if is_condition => (format!("while {}", rule.title), code),
            // A title ends with the last name.
            (_, Some(last)) if last.optional => (format!("{}?", rule.title), code),
            _ => (rule.title.clone(), code),
        };
        let kind = match rule.code {
            _ if rule.keeps(&[]) == Ok(false) => Kind::Off,
            _ if is_condition => Kind::Condition,
            Code::Load(_) => Kind::Load,
            Code::Save(_) => Kind::Save,
            _ if rule.results.iter().any(|result| result.template.is_many()) => Kind::Scatter,
            _ if rule.code.executor().is_none() => Kind::System,
            _ => Kind::Code,
        };
        let [heading, code, clauses] =
            [heading, code, spelling::clauses(rule)].map(|text| text.chars().take(CHARS_MAX).collect());
        let loop_line = rule.within.map(|level| plan.rules[level].line);
        Self { id, line: rule.line, title: rule.title.clone(), heading, code, clauses, kind, loop_line }
    }
}
