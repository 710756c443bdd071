//! The parts of an explanation with which a terminal goes further: to the blocks behind a block, and to earlier jobs.

use ride_closure::{Binding, Card, Code, Pattern, Piece, Plan, Role, RuleId, Template, Text, Value, Values};
use ride_index::Wait;

use super::{Fate, Given, Memory, NAMES_SHOWN_MAX, Stage};
use crate::{Ingredient, IngredientKind, Lead, TypedName};

/// A closure may have hundreds of inputs, and a name hundreds of rules that could make it.
const LEADS_MAX: usize = 256;

/// What it lacks, or else what it had.
pub(super) fn of_fate(plan: &Plan, fate: &Fate) -> Vec<Lead> {
    let rule = &plan.rules[fate.rule];
    let alternative = match &fate.stage {
        Stage::Waiting(wait) => return of_wait(plan, fate.rule, wait),
        Stage::Stuck(_) | Stage::Skipped => return of_rule(plan, fate.rule, &fate.binding),
        Stage::Carried(_) => return of_loop(plan, fate.rule),
        Stage::Made { alternative, .. } => *alternative,
        _ => 0,
    };
    let inputs = rule.alternatives.get(alternative).into_iter().flatten().take(rule.input_locals.len());
    let lead = |(position, template): (usize, &Template)| {
        let mut lead = Lead::new(plan, template, &fate.binding);
        fate.given.get(position).into_iter().for_each(|given| lead.fill(plan, template, given));
        // Every publication has its own blocks of that name.
        if fate.plan.is_some() && *plan.role(template.family) == Role::Closed {
            (lead.name, lead.entries) = (None, Vec::new());
        }
        lead
    };
    inputs.enumerate().map(lead).take(LEADS_MAX).collect()
}

/// The inputs of all alternatives.
pub(super) fn of_rule(plan: &Plan, rule: RuleId, binding: &Binding) -> Vec<Lead> {
    let inputs = plan.rules[rule].inputs().take(LEADS_MAX);
    inputs.map(|template| Lead::new(plan, template, binding)).collect()
}

fn of_wait(plan: &Plan, rule: RuleId, wait: &Wait) -> Vec<Lead> {
    let lead = |(input, pattern): &(usize, Pattern)| {
        let template = plan.rules[rule].inputs().nth(*input)?;
        let lead = Lead::new(plan, template, &wait.binding);
        let name = lead.name.is_some().then(|| typed(plan, template, open(pattern))).flatten();
        Some(Lead {
            shown: if name.is_some() { plan.show_pattern(pattern) } else { lead.shown },
            name,
            ..lead
        })
    };
    wait.lacks.iter().filter_map(lead).take(NAMES_SHOWN_MAX).collect()
}

/// What a loop reads and does not make.
fn of_loop(plan: &Plan, id: RuleId) -> Vec<Lead> {
    let inside = plan.rules_within(id);
    let is_made = |input: &Template| {
        inside.iter().flat_map(|rule| &rule.results).any(|result| result.template.family == input.family)
    };
    let mut leads = Vec::new();
    for input in inside.iter().flat_map(|rule| rule.inputs()).take(LEADS_MAX).filter(|input| !is_made(input))
    {
        let lead = Lead::new(plan, input, &[]);
        if !leads.contains(&lead) && *plan.role(input.family) != Role::Hidden {
            leads.push(lead);
        }
    }
    leads
}

impl Lead {
    fn new(plan: &Plan, template: &Template, binding: &[Option<Value>]) -> Self {
        let pattern = template.pattern(binding).ok();
        let is_search = matches!(plan.role(template.family), Role::Find(_));
        Self {
            shown: plan.show_template(template, binding),
            name: pattern.filter(|_| !is_search).and_then(|pattern| typed(plan, template, open(&pattern))),
            is_star: template.has_star(),
            digest: None,
            gathered: None,
            entries: Vec::new(),
        }
    }

    fn fill(&mut self, plan: &Plan, template: &Template, given: &Given) {
        (self.digest, self.gathered) = (given.digest, given.gathered);
        let entry =
            |(segments, digest): &(Values, u64)| Some((typed(plan, template, segments.clone())?, *digest));
        self.entries = given.entries.iter().filter_map(entry).collect();
    }
}

fn open(pattern: &Pattern) -> Values {
    pattern.segments.iter().map(|segment| segment.clone().unwrap_or(Card::UNKNOWN)).collect()
}

/// The name that a user would give, if there is one.
fn typed(plan: &Plan, template: &Template, segments: Values) -> Option<TypedName> {
    match plan.role(template.family) {
        Role::Input(_) | Role::Result(_) => None,
        Role::Find(_) => {
            let (family, rest) = segments.split_first()?;
            Some(TypedName { family: family.to_string(), segments: rest.iter().cloned().collect() })
        }
        _ => Some(TypedName { family: plan.families.get(template.family.0 as usize)?.clone(), segments }),
    }
}

impl Memory {
    /// None unless it is users' code, since the rest is hardly ever reused.
    pub(super) fn ingredients(&self, plan: &Plan, id: RuleId, binding: &Binding) -> Vec<Ingredient> {
        use IngredientKind::{CodeFile, Locals, Param, Setting, Variable};
        let (rule, mut all) = (&plan.rules[id], Vec::new());
        if rule.code.executor().is_none() {
            return all;
        }
        let mut add = |kind, name: &str, value| all.push(Ingredient { kind, name: name.to_owned(), value });
        let texts = rule.codes().map(|code| match code {
            Code::Shell { text, .. } => format!("{text:?}"),
            Code::Program { name, .. } => name.clone(),
            Code::Call { executor, text, .. } => format!("{executor}.{text:?}"),
            _ => String::new(),
        });
        add(IngredientKind::Code, "", Some(Vec::from_iter(texts).join(" ")));
        for file in rule.codes().flat_map(Code::files).filter_map(|&file| plan.code_files.get(file)) {
            let shipped =
                self.plan.code_files.iter().zip(&self.code_files).find(|(own, _)| own.path == file.path);
            add(CodeFile, &file.name, shipped.map(|(_, digest)| format!("{digest:016x}")));
        }
        rule.params.iter().for_each(|(name, value)| add(Param, name, Some(value.clone())));
        for (name, value) in rule.variables.iter().zip(binding) {
            add(Variable, name, value.as_ref().map(Value::quoted));
        }
        let options = &rule.options;
        add(Setting, "via", Some(options.via.join(" ")));
        add(Setting, "flags", Some(options.flags.clone().unwrap_or_default()));
        add(Setting, "size", Some(format!("{:?}", options.size)));
        add(Setting, "global", Some(format!("{:?}", options.global)));
        add(Setting, "fanin", Some(format!("{:?}", options.fanin)));
        let results =
            rule.results.iter().map(|r| spell(&r.local, &rule.variables) + if r.optional { "?" } else { "" });
        let inputs = rule.input_locals.iter().map(|local| spell(local, &rule.variables));
        add(Locals, "", Some(Vec::from_iter(results.chain(inputs)).join(" ")));
        all
    }

    /// For a name that no rule makes: the rule that comes nearest, and why it does not.
    pub(super) fn near_miss(&self, typed: &TypedName) -> Option<String> {
        let plan = &self.plan;
        let is_kin = |template: &Template| {
            plan.families.get(template.family.0 as usize) == Some(&typed.family)
                && template.segments.len() == typed.segments.len()
        };
        let (id, rule) =
            plan.rules.iter().enumerate().find(|(_, rule)| {
                !rule.hidden && rule.results.iter().any(|result| is_kin(&result.template))
            })?;
        let (place, title) = (plan.show_closure(id, &[]), &rule.title);
        Some(match &rule.code {
            Code::Load(path) if path.render(&[]).is_none() => {
                format!("{place} loads {title} from {}, and has no file for it", spell(path, &rule.variables))
            }
            _ if rule.binders.is_empty() && rule.filter.is_none() => format!("{place} makes only {title}"),
            _ => format!("{place} makes {title}, but its `for` or `where` leaves this one out"),
        })
    }
}

/// As it is written.
fn spell(text: &Text, variables: &[String]) -> String {
    let piece = |piece: &Piece| match piece {
        Piece::Literal(literal) => literal.clone(),
        Piece::Variable(variable) => format!("${}", variables.get(*variable).map_or("?", String::as_str)),
    };
    text.0.iter().map(piece).collect()
}
