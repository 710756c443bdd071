//! What binds a rule's variables. They are numbered in the order in which they get values: `round`, those of an
//! enclosing `unlink`, those that only inputs bind, those of `for`, and those that only the path of a load binds.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::ControlFlow;

use rustc_hash::FxHashSet;

use super::params::has_capital;
use super::path_match::Disk;
use super::scope::Scope;
use super::sheets;
use crate::budget::{Budget, weight_of};
use crate::diagnostic::Problem;
use crate::limits::{LATE_ITEMS_MAX, ROWS_MAX};
use crate::path::mentions;
use crate::places::{Places, eval_fault, with_binding};
use crate::sheet::Sheet;
use crate::source::Span;
use crate::syntax::{self, Closure, Over, Word};
use crate::walk::{Walked, walk};
use crate::{Binder, Binding, Expr, Rule, Text, Value, Values, Variable};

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
pub fn lower<'s>(
    closure: &Closure<'s>,
    rule: &mut Rule,
    places: &mut Places,
    disk: &mut Disk,
    scope: &mut Scope<'_, 's>,
) {
    for binder in &closure.binders {
        let Some(variable) = scope.variable(binder.variables[0].text) else { continue };
        scope.visible = variable;
        let lowered = match &binder.over {
            Over::Range(start, end) => {
                Ok(Binder::Range { variable, start: scope.number(start), end: scope.number(end) })
            }
            Over::Sheet(_) if scope.is_published => {
                Err(Problem::new(binder.span, "a published closure cannot read a sheet")
                    .help("sheets lie at the terminal; run over a list"))
            }
            Over::Sheet(written) => match sheets::path(written, scope) {
                _ if !scope.sound => continue,
                path => sheet(binder, (&path, written.span), rule, places, disk, scope),
            },
            Over::List(written) => match scope.list(written) {
                _ if !scope.sound => continue,
                items => list(&items, written.span, variable, rule, places, scope.budget),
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

fn list(
    items: &[Expr],
    span: Span,
    variable: Variable,
    rule: &mut Rule,
    places: &mut Places,
    budget: &Budget,
) -> Result<Binder, Problem> {
    let reads = Vec::from_iter(items.iter().flat_map(Expr::variables));
    if unknown_yet(&reads, rule).is_some() {
        return match items.len() {
            ..=LATE_ITEMS_MAX => Ok(Binder::List { variable, items: items.to_vec() }),
            _ => Err(Problem::new(
                span,
                format!("a list that is known only at run time may have at most {LATE_ITEMS_MAX} items"),
            )
            .help("run over a list of constant offsets")),
        };
    }
    let work = items.iter().map(|item| 2 + rule.variables.len() + weight_of(item)).sum();
    write_out((&reads, vec![variable]), span, rule, places, budget, |rule, binding| {
        if !reads.is_empty() && !budget.spend(work) {
            return Err(Budget::refusal(Some(span)));
        }
        Ok(values(items, span, rule, binding)?.into_iter().map(|value| Values::from_iter([value])).collect())
    })
}

fn sheet(
    binder: &syntax::Binder,
    (path, span): (&Text, Span),
    rule: &mut Rule,
    places: &mut Places,
    disk: &mut Disk,
    scope: &mut Scope,
) -> Result<Binder, Problem> {
    let reads = Vec::from_iter(mentions(path));
    if let Some(cause) = unknown_yet(&reads, rule) {
        return Err(Problem::new(span, format!("this sheet depends on {cause}"))
            .help("a sheet is read at submission; give it a column for that, and compare with `where`"));
    }
    let column = |word: &Word<'_>| scope.variable(word.text);
    let variables = Vec::from_iter(binder.variables.iter().filter_map(column));
    let columns = Vec::from_iter(binder.variables.iter().map(|word| word.text).zip(variables.clone()));
    let mut read = BTreeMap::<String, Sheet>::new();
    let lowered = write_out((&reads, variables), span, rule, places, scope.budget, |_, binding| {
        let sheet: &Sheet = match read.entry(path.render(binding).unwrap_or_default()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let (sheet, warning) = sheets::read(new.key(), &columns, span, disk)?;
                warning.into_iter().for_each(|warning| scope.report.warn(warning));
                new.insert(sheet)
            }
        };
        // Repeats are judged once the `where` is known.
        let mut seen = FxHashSet::default();
        Ok(sheet.rows.iter().map(|(_, row)| row).filter(|row| seen.insert(*row)).cloned().collect())
    });
    places.sheets.extend(read.into_values());
    lowered
}

/// What keeps a binder that `reads` these variables from being written out before the job runs.
fn unknown_yet(reads: &[Variable], rule: &Rule) -> Option<&'static str> {
    let is_bound = |read: &Variable| rule.binders.iter().any(|binder| binder.variables().contains(read));
    let earlier = rule.binders.iter().flat_map(Binder::reads).filter(|_| !reads.is_empty());
    let read = earlier.chain(reads.iter().copied()).find(|read| !is_bound(read))?;
    Some(if Some(read) == rule.round() { "`round`" } else { "a variable that only inputs bind" })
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

/// A binder of `own` variables over the rows that `rows_under` gives. Rows hold constants, so one that `reads` earlier
/// variables takes the place of all the binders so far, with its rows for each of their bindings.
fn write_out(
    (reads, own): (&[Variable], Vec<Variable>),
    span: Span,
    rule: &mut Rule,
    places: &mut Places,
    budget: &Budget,
    mut rows_under: impl FnMut(&Rule, &[Option<Value>]) -> Result<Vec<Values>, Problem>,
) -> Result<Binder, Problem> {
    if reads.is_empty() {
        return Ok(Binder::Rows { variables: own, rows: rows_under(rule, &[])? });
    }
    let mut variables: Vec<_> = rule.binders.iter().flat_map(Binder::variables).copied().collect();
    let too_many = || {
        let message =
            format!("a list or sheet that depends on variables may make at most {ROWS_MAX} bindings");
        Problem::new(span, message)
    };
    let mut rows = Vec::new();
    let mut visit = |binding: &Binding| match rows_under(rule, binding) {
        Ok(more) if rows.len() + more.len() > ROWS_MAX => ControlFlow::Break(too_many()),
        Ok(more) => {
            let earlier = || variables.iter().filter_map(|&variable| binding[variable].clone());
            rows.extend(more.into_iter().map(|row| earlier().chain(row).collect()));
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
    variables.extend(own);
    Ok(Binder::Rows { variables, rows })
}
