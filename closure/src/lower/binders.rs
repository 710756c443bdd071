//! What binds a rule's variables. They are numbered in the order in which they get values: those that only
//! inputs bind, those of `for`, and those that only the path of a load binds.

use std::ops::ControlFlow;

use rustc_hash::FxHashSet;

use super::params::has_capital;
use super::scope::Scope;
use crate::diagnostic::Problem;
use crate::limits::{ROWS_MAX, STEPS_MAX};
use crate::places::{Places, eval_fault, with_binding};
use crate::source::Span;
use crate::syntax::{self, Closure, Over, Word};
use crate::walk::{Walked, walk};
use crate::{Binder, Expr, Rule, Value, Values, Variable};

/// Declares all the closure's variables, and tells how many of them only inputs bind.
pub fn declare<'s>(closure: &Closure<'s>, in_path: &[Word<'s>], scope: &mut Scope<'_, 's>) -> usize {
    let of_for = || closure.binders.iter().flat_map(|binder| &binder.variables);
    let bound_by_for: FxHashSet<_> = of_for().map(|word| word.text).collect();
    let bare = |group: &[syntax::Name<'s>]| -> Vec<_> {
        group.iter().flat_map(syntax::Name::bare_identifiers).collect()
    };
    let groups: Vec<_> = closure.alternatives.iter().map(|group| bare(group)).collect();
    for word in groups.iter().flatten() {
        if scope.can_be_variable(word.text) && !bound_by_for.contains(word.text) {
            scope.bind(*word);
        }
    }
    let standing = scope.variables.len();
    for (group, words) in closure.alternatives.iter().zip(&groups) {
        let missing =
            scope.variables.iter().find(|variable| words.iter().all(|word| word.text != **variable));
        if let Some(variable) = missing {
            let span = group[0].span.to(group[group.len() - 1].span);
            let problem =
                Problem::new(span, format!("this alternative does not bind `{variable}`, as another does"));
            scope
                .error(problem.help(format!(
                    "let `{variable}` stand bare in one of its inputs, or bind it with `for`"
                )));
        }
    }

    for word in of_for() {
        let name = word.text;
        if has_capital(name) {
            let problem = Problem::new(word.span, format!("the variable `{name}` has a capital letter"));
            scope
                .error(problem.help(format!("names with one are params; call it `{}`", name.to_lowercase())));
        } else if scope.variable(name).is_some() {
            let first = of_for().find(|first| first.text == name).unwrap_or(word);
            let problem = Problem::new(word.span, format!("the variable `{name}` is bound twice"));
            scope.error(problem.related(first.span, "first bound here").help("rename one of them"));
        }
        scope.bind(*word);
    }

    for word in in_path {
        if scope.can_be_variable(word.text) && scope.variable(word.text).is_none() {
            if standing > 0 && scope.sound {
                let what = format!("a load that matches `{}` against files in a standing query", word.text);
                scope.error(
                    Problem::unsupported(word.span, &what)
                        .help("load the files in a rule of their own, and join on it"),
                );
            }
            scope.bind(*word);
        }
    }
    standing
}

/// Adds the binders of the `for` clauses to a rule that has no `where` yet.
pub fn lower<'s>(
    closure: &Closure<'s>,
    standing: usize,
    rule: &mut Rule,
    places: &mut Places,
    scope: &mut Scope<'_, 's>,
) {
    for binder in &closure.binders {
        let Some(variable) = scope.variable(binder.variables[0].text) else { continue };
        scope.visible = variable;
        let lowered = match &binder.over {
            Over::Range(start, end) => {
                Ok(Binder::Range { variable, start: scope.number(start), end: scope.number(end) })
            }
            Over::Sheet => Err(Problem::unsupported(binder.span, "sheets")
                .help("run over a list, or over files with a load")),
            Over::List(list) => match scope.list(list) {
                _ if !scope.sound => continue,
                items if items.iter().all(|item| item.as_constant().is_some()) => {
                    let rows = values(&items, list.span, rule, &[])
                        .map(|values| values.into_iter().map(|value| Values::from_iter([value])));
                    rows.map(|rows| Binder::Rows { variables: vec![variable], rows: rows.collect() })
                }
                items => write_out(&items, list.span, standing..variable + 1, rule, places),
            },
        };
        match lowered {
            Ok(lowered) => {
                rule.binders.push(lowered);
                places.binders.push(binder.span);
            }
            Err(problem) => scope.error(problem),
        }
    }
    scope.visible = usize::MAX;
}

/// The distinct values of a list.
fn values(items: &[Expr], span: Span, rule: &Rule, binding: &[Option<Value>]) -> Result<Vec<Value>, Problem> {
    let mut seen = FxHashSet::default();
    let value = |item: &Expr| {
        let value =
            item.eval(binding).map_err(|error| eval_fault(span, &error, &with_binding(rule, binding)))?;
        if !seen.insert(value.clone()) {
            let message = format!("this list holds {} twice{}", value.quoted(), with_binding(rule, binding));
            return Err(
                Problem::new(span, message).help("each value makes one closure, so remove the repeat")
            );
        }
        Ok(value)
    };
    items.iter().map(value).collect()
}

/// Rows hold constants, so a list that uses earlier variables takes the place of all the binders so far, with
/// a row for each of their bindings and each of its values. The list's variable is the last of `variables`.
fn write_out(
    items: &[Expr],
    span: Span,
    variables: std::ops::Range<Variable>,
    rule: &mut Rule,
    places: &mut Places,
) -> Result<Binder, Problem> {
    let mut reads = rule.binders.iter().flat_map(Binder::reads).chain(items.iter().flat_map(Expr::variables));
    if reads.any(|variable| variable < variables.start) {
        let problem = Problem::unsupported(span, "a list that depends on a variable that only inputs bind");
        return Err(problem.help("use a range, or a list of constant offsets"));
    }
    let too_many =
        || Problem::new(span, format!("a list with variables in it may make at most {ROWS_MAX} bindings"));
    let mut rows = Vec::new();
    let walked = walk(rule, &mut { STEPS_MAX }, 1, |binding| match values(items, span, rule, binding) {
        Ok(_) if rows.len() + items.len() > ROWS_MAX => ControlFlow::Break(too_many()),
        Ok(values) => {
            rows.extend(
                values.into_iter().map(|value| binding.iter().flatten().cloned().chain([value]).collect()),
            );
            ControlFlow::Continue(())
        }
        Err(problem) => ControlFlow::Break(problem),
    });
    match walked {
        Walked::All => {}
        Walked::Part => return Err(too_many()),
        Walked::Stopped(problem) => return Err(problem),
        Walked::Fault(binding, error) => return Err(places.clause_fault(rule, &binding, &error)),
    }
    rule.binders.clear();
    places.binders.clear();
    Ok(Binder::Rows { variables: variables.collect(), rows })
}
