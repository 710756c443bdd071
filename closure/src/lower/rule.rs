//! One closure, lowered to a rule.

use super::code::{self, Action};
use super::load::Loads;
use super::scope::{Position, Scope};
use super::{Families, Globals, binders, options};
use crate::diagnostic::{Problem, Report, count, excerpt};
use crate::places::Places;
use crate::source::Span;
use crate::syntax::{self, Closure, NameKind, Word, misspelt_clause};
use crate::{BinaryOp, Claim, Code, Expr, Op, Output, Piece, Rule, Segment, Template, Text};

pub fn lower<'s>(
    closure: &Closure<'s>,
    globals: &Globals<'_, 's>,
    families: &mut Families<'s>,
    loads: &mut Loads,
    report: &mut Report,
) -> (Rule, Places) {
    let scope = &mut Scope::new(&globals.params, globals.excused, report);
    let actions = code::recognise(closure, scope);
    let in_path = code::path_identifiers(closure, actions.first().map(|(action, _)| *action));
    let standing = binders::declare(closure, &in_path, scope);

    let first_group = closure.alternatives.first().map_or(&[][..], Vec::as_slice);
    let alternatives = alternatives(closure, families, scope);
    let results: Vec<_> = closure.results.iter().map(|name| result(name, families, scope)).collect();
    let (result_locals, result_local_spans) =
        locals(&closure.result_locals, &closure.results, "result", scope);
    let (input_locals, input_local_spans) = locals(&closure.input_locals, first_group, "input", scope);
    let output =
        |((template, local), name): (_, &syntax::Name)| Output { template, optional: name.optional, local };
    let mut rule = Rule {
        line: globals.source.line(closure.span.start()) as u32,
        title: excerpt(match (closure.results.first(), closure.results.last()) {
            (Some(first), Some(last)) => globals.source.slice(first.span.to(last.span)),
            _ => closure.codes[0].text.text,
        }),
        variables: scope.variables.iter().map(|name| (*name).to_owned()).collect(),
        binders: Vec::new(),
        filter: None,
        results: results.into_iter().zip(result_locals).zip(&closure.results).map(output).collect(),
        alternatives,
        input_locals,
        code: Code::Cat,
        params: Vec::new(),
        options: options::lower(&closure.options, scope),
        claim: Claim::Pattern,
        feeders: Vec::new(),
        stratum: 0,
        ..Rule::default()
    };
    let mut places = Places {
        results: closure.results.iter().map(|name| name.span).collect(),
        inputs: closure.alternatives.iter().flatten().map(|name| name.span).collect(),
        result_locals: result_local_spans,
        input_locals: input_local_spans,
        filter: closure.filters.iter().map(|filter| filter.span).reduce(Span::to).unwrap_or_default(),
        has_folder: actions.iter().any(|(action, _)| matches!(action, Action::Shell(_) | Action::Program(_))),
        ..Places::default()
    };
    binders::lower(closure, standing, &mut rule, &mut places, scope);
    rule.filter = closure.filters.iter().map(|filter| scope.number(filter)).reduce(both);

    // Going backwards checks every code and leaves the first in the rule.
    for action in actions.into_iter().rev() {
        rule.code = code::lower(action, closure, &rule, globals, scope);
        places.code = action.1;
    }
    rule.params = code::environment(&rule.code, globals);

    if scope.sound
        && standing == 0
        && let Err(problem) = loads.resolve(&mut rule, &mut places)
    {
        scope.error(problem);
    }
    places.sound = scope.sound;
    (rule, places)
}

fn both(mut first: Expr, second: Expr) -> Expr {
    first.0.extend(second.0);
    first.0.push(Op::Binary(BinaryOp::And));
    first
}

fn template<'s>(name: &syntax::Name<'s>, families: &mut Families<'s>, scope: &mut Scope<'_, 's>) -> Template {
    let family = match name.kind {
        NameKind::Family => name.family.text,
        NameKind::Publisher | NameKind::Find => {
            let what = if name.kind == NameKind::Find { "`find` inputs" } else { "`@` names" };
            scope.error(Problem::unsupported(name.span, what));
            // No identifier is empty, so the checks know to pass over this family.
            ""
        }
    };
    let segment = |segment: &syntax::Segment<'s>| match segment {
        syntax::Segment::One(expr) => Segment::One(scope.expr(expr, Position::Arithmetic)),
        syntax::Segment::Range(start, end) => Segment::Range(scope.number(start), scope.number(end)),
        syntax::Segment::Star(_) => Segment::Star,
    };
    Template { family: families.intern(family), segments: name.segments.iter().map(segment).collect() }
}

fn result<'s>(name: &syntax::Name<'s>, families: &mut Families<'s>, scope: &mut Scope<'_, 's>) -> Template {
    for (position, segment) in name.segments.iter().enumerate() {
        match segment {
            syntax::Segment::Range(start, end) => {
                scope.error(Problem::new(start.span.to(end.span), "a result cannot hold a range").help(
                    "use a variable and `for` for one closure each, or end the name in `*` for a scatter",
                ))
            }
            syntax::Segment::Star(span) if position + 1 < name.segments.len() => scope.error(
                Problem::new(*span, "only the last segment of a result can be `*`")
                    .help("a scatter's entries give one segment; scatter again for another"),
            ),
            _ => {}
        }
    }
    template(name, families, scope)
}

fn alternatives<'s>(
    closure: &Closure<'s>,
    families: &mut Families<'s>,
    scope: &mut Scope<'_, 's>,
) -> Vec<Vec<Template>> {
    let span = |group: &[syntax::Name]| group[0].span.to(group[group.len() - 1].span);
    let group = |group: &Vec<syntax::Name<'s>>| {
        let first = &closure.alternatives[0];
        if group.len() != first.len() {
            let message = format!(
                "this alternative has {}, but the first has {}",
                count(group.len(), "input"),
                first.len()
            );
            let help = "the code sees every alternative under the same local names, so all have one length";
            scope.error(Problem::new(span(group), message).related(span(first), "the first").help(help));
        }
        group.iter().map(|name| template(name, families, scope)).collect()
    };
    closure.alternatives.iter().map(group).collect()
}

/// One local for each of `names`, with its place.
fn locals<'s>(
    written: &[Word<'s>],
    names: &[syntax::Name<'s>],
    noun: &str,
    scope: &mut Scope<'_, 's>,
) -> (Vec<Text>, Vec<Span>) {
    if let (Some(first), Some(last)) = (written.first(), written.last())
        && written.len() != names.len()
    {
        let message = format!("{} for {}", count(written.len(), "local name"), count(names.len(), noun));
        let help = match written.len() > names.len() && noun == "input" {
            true => "words after the code name its inputs; a command and its arguments stand in one string"
                .to_owned(),
            false => format!("give one for each {noun}, in order, or none"),
        };
        scope.error(
            Problem::new(first.span.to(last.span), message).maybe_help(misspelt_clause(written)).help(help),
        );
    }
    let literal = |text: &str| Text(vec![Piece::Literal(text.to_owned())]);
    let local = |(position, name): (usize, &syntax::Name)| match written.get(position) {
        Some(word) if word.is_quoted() => {
            if word.text.contains('*') {
                let problem = Problem::unsupported(word.span, "`*` in a local name");
                scope.error(problem.help("a gather is a folder under its local name"));
            }
            (scope.text(*word), word.span)
        }
        Some(word) => (literal(word.text), word.span),
        None => (literal(name.family.text), name.span),
    };
    names.iter().enumerate().map(local).unzip()
}
