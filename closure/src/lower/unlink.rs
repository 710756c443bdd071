//! `system.'unlink A B; STATEMENTS'`. The statements become ordinary rules, which run over the closure's variables
//! too and wait for its hidden result, the *gate*. The names that it lists belong to new families among them.

use rustc_hash::FxHashMap;

use super::Lowering;
use super::scope::Scope;
use super::unlinked::Unlinked;
use crate::check::Domains;
use crate::diagnostic::{Problem, closest, excerpt};
use crate::limits::SEGMENTS_MAX;
use crate::places::Places;
use crate::source::{Source, Span};
use crate::syntax::{self, Closure, NameKind};
use crate::{
    BinaryOp, Code, Expr, Family, Op, Output, Role, Rule, RuleId, Segment, Template, Text, Value, Variable,
};

/// An `unlink` whose statements are being lowered.
pub struct Unlink<'s> {
    pub rule: RuleId,
    pub verb: Span,
    pub variables: Vec<&'s str>,
    pub gate: Template,
    pub unlinked: Unlinked,
    /// The new family for each family of the text that it unlinks names of, once a statement has needed it.
    pub renewed: FxHashMap<Family, Family>,
}

/// The positions of the inputs that an `unlink` lists, each as it is written or by its local name.
pub fn listed<'s>(
    closure: &Closure<'s>,
    rule: &Rule,
    source: &Source,
    scope: &mut Scope<'_, 's>,
) -> Vec<usize> {
    let Some(syntax::Unlink { verb, listed: Some(words), statements }) = &closure.unlink else {
        scope.sound = false;
        return Vec::new();
    };
    if let Some(result) = closure.results.first() {
        let problem = Problem::new(result.span, "`unlink` makes no result");
        scope.error(problem.help("write `()` for its results; the statements after its `;` can make blocks"));
    }
    if let [first, .., last] = &closure.codes[..] {
        scope.error(Problem::new(first.span.to(last.span), "no other code is equivalent to `unlink`"));
    }
    if words.is_empty() {
        let problem = Problem::new(*verb, "`unlink` lists no input");
        scope.error(problem.help("name those to free, as in `() = A B Done : system.'unlink A B'`"));
    }

    // A name inside the string may have to use other quotes than the input does.
    let key = |text: &str| text.split_whitespace().collect::<String>().replace("'''", "'").replace('"', "'");
    let (mut written, mut locals) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
    for (position, name) in closure.alternatives.iter().flat_map(|group| group.iter().enumerate()) {
        written.entry(key(source.slice(name.span))).or_default().push(position);
    }
    for (position, name) in closure.alternatives.first().into_iter().flatten().enumerate() {
        locals
            .entry(key(closure.input_locals.get(position).unwrap_or(&name.family).text))
            .or_default()
            .push(position);
    }
    let mut positions = Vec::new();
    for word in words {
        let key = key(word.text);
        // Taking the positions out keeps a repeated word from costing more.
        match written.get_mut(&key).or_else(|| locals.get_mut(key.trim_matches('\''))) {
            Some(found) => positions.append(found),
            None => {
                scope.sound = false;
                scope.report.error_with(|| unknown(*word, closure, source));
            }
        }
    }
    positions.sort_unstable();
    positions.dedup();
    positions.retain(|&position| position < rule.input_locals.len());

    for (group, names) in
        rule.alternatives.iter().zip(&closure.alternatives).filter(|_| scope.sound).collect::<Vec<_>>()
    {
        for &position in &positions {
            let name = &names[position];
            if name.kind == NameKind::Find {
                let problem = Problem::new(name.span, "a `find` input cannot be unlinked");
                scope.error(problem.help("its blocks are freed by themselves, once it has been read"));
            } else if !statements.is_empty() && group[position] != rule.alternatives[0][position] {
                let message =
                    "an input that is unlinked before statements must be the same in every alternative";
                let help = "the statements must know which names are new; write one `unlink` for each";
                scope.error(Problem::new(name.span, message).help(help));
            }
        }
    }
    positions
}

fn unknown(word: syntax::Word, closure: &Closure, source: &Source) -> Problem {
    let inputs = || closure.alternatives.iter().flatten().map(|name| source.slice(name.span));
    let help = match closest(word.text, inputs()) {
        _ if word.text.contains(',') => "only spaces stand between names".to_owned(),
        _ if matches!(word.text, ":" | "=") => "is a `;` missing before the statements?".to_owned(),
        _ if closure.alternatives.is_empty() => {
            "it frees only its own inputs, as in `() = A : system.'unlink A'`".to_owned()
        }
        Some(input) => format!("did you mean `{input}`?"),
        None => format!(
            "it frees only its own inputs, which are `{}`",
            excerpt(&inputs().take(20).collect::<Vec<_>>().join(" "))
        ),
    };
    Problem::new(word.span, format!("`{}` is no input of this `unlink`", excerpt(word.text))).help(help)
}

/// One segment for each of the variables, such that different values give different names.
pub fn segments_for(rule: &Rule, variables: impl Iterator<Item = Variable>) -> Vec<Segment> {
    let domains = Domains::new(rule);
    let segment = |variable: Variable| {
        let (mut expr, domain) = (Expr::variable(variable), domains.variables[variable]);
        // A `for` may run over negative numbers, which no name can hold.
        if domain.may_be_negative() && !domain.text {
            let least = domain.low.max(i128::from(i64::MIN / 2)) as i64;
            expr.0.extend([Op::Constant(Value::Int(least)), Op::Binary(BinaryOp::Subtract)]);
        }
        Segment::One(expr)
    };
    variables.filter(|&variable| Some(variable) != rule.round()).map(segment).collect()
}

impl<'s> Lowering<'_, 's> {
    /// Gives an `unlink` that has statements its gate. Its inputs are still of the families that the text names.
    pub(super) fn open_gate(
        &mut self,
        written: &syntax::Unlink,
        rule: &mut Rule,
        places: &mut Places,
        variables: Vec<&'s str>,
    ) -> Unlink<'s> {
        let family = self.families.add(format!("(the unlink of line {})", rule.line), Role::Hidden);
        let gate = Template { family, segments: segments_for(rule, 0..rule.variables.len()) };
        if gate.segments.len() > SEGMENTS_MAX {
            let message = format!("an `unlink` with statements may have at most {SEGMENTS_MAX} variables");
            self.report.error(Problem::new(written.verb, message));
            places.sound = false;
        }
        rule.results.push(Output { template: gate.clone(), optional: false, local: Text(Vec::new()) });
        places.results.push(written.verb);
        places.result_locals.push(written.verb);

        let positions = if let Code::Unlink(positions) = &rule.code { &positions[..] } else { &[] };
        let inputs = positions.iter().map(|&position| &rule.alternatives[0][position]);
        // What the publisher holds keeps its `@` name.
        let is_named = |input: &&Template| !self.families.spelling(input.family).starts_with('@');
        let unlinked = Unlinked::new(inputs.filter(is_named));
        Unlink { rule: 0, verb: written.verb, variables, gate, unlinked, renewed: FxHashMap::default() }
    }

    /// The `unlink` whose variables and clauses the next rule takes over.
    pub(super) fn unlink_of_this_level(&self) -> Option<&Unlink<'s>> {
        self.unlinks.last().filter(|unlink| self.rules[unlink.rule].within == self.within)
    }

    /// The gate that the next rule waits for. A body needs none, since it waits for its condition.
    pub(super) fn gate(&self) -> Option<&Unlink<'s>> {
        let unlink = self.unlinks.last()?;
        let level = self.rules[unlink.rule].within;
        let is_condition =
            self.within.is_some_and(|id| id + 1 == self.rules.len() && self.rules[id].within == level);
        (level == self.within || is_condition).then_some(unlink)
    }

    /// Why no loop can stand among the statements of the enclosing `unlink`: a loop runs once, and has a `round`
    /// of its own.
    pub(super) fn hindrance_to_loop(&self, keyword: Span) -> Option<Problem> {
        let unlink = self.unlink_of_this_level()?;
        let rule = &self.rules[unlink.rule];
        let has = if !unlink.gate.segments.is_empty() {
            "variables"
        } else if rule.filter.is_some() {
            "a `where`"
        } else if self.unlinks.iter().any(|unlink| unlink.unlinked.has_variables) {
            "`round` in a name that it frees"
        } else {
            return None;
        };
        let problem = Problem::unsupported(keyword, &format!("a loop after an `unlink` that has {has}"));
        Some(problem.related(unlink.verb, "this one").help("move the loop out of the string"))
    }
}
