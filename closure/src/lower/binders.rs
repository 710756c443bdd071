//! What binds a rule's variables. They are numbered in the order in which they get values: `round`, those of an
//! enclosing `unlink`, those that only inputs bind, those of `for`, and those that only the path of a load binds.

use std::ops::ControlFlow;

use rustc_hash::FxHashSet;

use super::params::has_capital;
use super::scope::Scope;
use crate::budget::{Budget, weight_of};
use crate::diagnostic::Problem;
use crate::limits::ROWS_MAX;
use crate::places::{Places, eval_fault, with_binding};
use crate::source::Span;
use crate::syntax::{self, Closure, Over, Word};
use crate::walk::{Walked, walk};
use crate::{Binder, Binding, Expr, Rule, Value, Values, Variable};

/// Declares the closure's own variables, and tells whether it is a standing query. It is one in any case if it
/// `follows_standing`: it stands among the statements of an `unlink` that is one.
pub fn declare<'s>(
    closure: &Closure<'s>,
    in_path: &[Word<'s>],
    follows_standing: bool,
    scope: &mut Scope<'_, 's>,
) -> bool {
    let inherited = scope.variables.len();
    let of_for = || closure.binders.iter().flat_map(|binder| &binder.variables);
    let bound_by_for: FxHashSet<_> = of_for().map(|word| word.text).collect();
    let bare = |group: &[syntax::Name<'s>]| -> Vec<_> {
        group.iter().flat_map(syntax::Name::bare_identifiers).collect()
    };
    let groups: Vec<_> = closure.alternatives.iter().map(|group| bare(group)).collect();
    for word in groups.iter().flatten() {
        if !scope.in_loop && scope.can_be_variable(word.text) && !bound_by_for.contains(word.text) {
            scope.bind(*word);
        }
    }
    let is_standing = follows_standing || scope.variables.len() > inherited;
    for (group, words) in closure.alternatives.iter().zip(&groups) {
        let missing = scope.variables[inherited..]
            .iter()
            .find(|variable| words.iter().all(|word| word.text != **variable));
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
        } else if let Some(variable) = scope.variable(name) {
            scope.sound = false;
            let is_round = scope.in_loop && variable == 0;
            scope.report.error_with(|| {
                let problem = Problem::new(word.span, format!("the variable `{name}` is bound twice"));
                if is_round {
                    return problem.help("inside a loop it counts the rounds; choose another name");
                } else if variable < inherited {
                    return problem
                        .help("the statements of an `unlink` have its variables; choose another name");
                }
                let first = of_for().find(|first| first.text == name).unwrap_or(word);
                problem.related(first.span, "first bound here").help("rename one of them")
            });
        }
        scope.bind(*word);
    }

    for word in in_path {
        if !scope.in_loop && scope.can_be_variable(word.text) && scope.variable(word.text).is_none() {
            if is_standing && scope.sound {
                let what = format!("a load that matches `{}` against files in a standing query", word.text);
                scope.error(
                    Problem::unsupported(word.span, &what)
                        .help("load the files in a rule of their own, and join on it"),
                );
            }
            scope.bind(*word);
        }
    }
    is_standing
}

/// Adds the binders of the `for` clauses to a rule that has no `where` yet.
pub fn lower<'s>(closure: &Closure<'s>, rule: &mut Rule, places: &mut Places, scope: &mut Scope<'_, 's>) {
    for binder in &closure.binders {
        let Some(variable) = scope.variable(binder.variables[0].text) else { continue };
        scope.visible = variable;
        let lowered = match &binder.over {
            Over::Range(start, end) => {
                Ok(Binder::Range { variable, start: scope.number(start), end: scope.number(end) })
            }
            Over::Sheet if scope.is_published => {
                Err(Problem::new(binder.span, "a published closure cannot read a sheet")
                    .help("sheets lie at the terminal; run over a list"))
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
                items => write_out(&items, list.span, variable, rule, places, scope.budget),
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
/// a row for each of their bindings and each of its values.
fn write_out(
    items: &[Expr],
    span: Span,
    variable: Variable,
    rule: &mut Rule,
    places: &mut Places,
    budget: &Budget,
) -> Result<Binder, Problem> {
    let mut variables: Vec<_> = rule.binders.iter().flat_map(Binder::variables).copied().collect();
    let mut reads = rule.binders.iter().flat_map(Binder::reads).chain(items.iter().flat_map(Expr::variables));
    if let Some(read) = reads.find(|read| !variables.contains(read)) {
        let cause = if Some(read) == rule.round() { "`round`" } else { "a variable that only inputs bind" };
        let problem = Problem::unsupported(span, &format!("a list that depends on {cause}"));
        return Err(problem.help("use a range, or a list of constant offsets"));
    }
    let work = items.iter().map(|item| 2 + variables.len() + weight_of(item)).sum();
    let too_many =
        || Problem::new(span, format!("a list with variables in it may make at most {ROWS_MAX} bindings"));
    let mut rows = Vec::new();
    let mut visit = |binding: &Binding| match values(items, span, rule, binding) {
        Ok(_) if !budget.spend(work) => ControlFlow::Break(Budget::refusal(Some(span))),
        Ok(_) if rows.len() + items.len() > ROWS_MAX => ControlFlow::Break(too_many()),
        Ok(values) => {
            let earlier = || variables.iter().filter_map(|&variable| binding[variable].clone());
            rows.extend(values.into_iter().map(|value| earlier().chain([value]).collect()));
            ControlFlow::Continue(())
        }
        Err(problem) => ControlFlow::Break(problem),
    };
    match budget.lend(|steps| walk(rule, steps, 1, &mut visit)) {
        Walked::All => {}
        Walked::Part => return Err(too_many()),
        Walked::Stopped(problem) => return Err(problem),
        Walked::Fault(binding, error) => return Err(places.clause_fault(rule, &binding, &error)),
    }
    rule.binders.clear();
    places.binders.clear();
    variables.push(variable);
    Ok(Binder::Rows { variables, rows })
}
