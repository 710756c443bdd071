//! One closure, lowered to a rule.

use super::code::{self, Action};
use super::families::{Families, Usage};
use super::scope::{Position, Scope};
use super::{Lowering, Origin, binders, call, options, sheets};
use crate::budget::size_of_clauses;
use crate::diagnostic::{Problem, count, excerpt};
use crate::places::Places;
use crate::source::Span;
use crate::syntax::{self, Closure, NameKind, Word, misspelt_clause};
use crate::{Code, Expr, Output, Piece, Rule, Segment, Template, Text};

impl<'s> Lowering<'_, 's> {
    /// The rule with the families that the text names, and its variables. What an enclosing `unlink` does to names is
    /// still to come.
    pub(super) fn rule(&mut self, closure: &Closure<'s>) -> (Rule, Places, Vec<&'s str>) {
        let globals = self.globals;
        let (inherited, unlink) = match self.unlink_of_this_level() {
            Some(unlink) => (unlink.variables.clone(), Some(unlink.rule)),
            None => (Vec::from_iter(self.within.map(|_| "round")), None),
        };
        let outer = unlink.map(|id| (&self.rules[id], &self.places[id]));
        let families = &mut self.families;
        let scope = &mut Scope::new(&globals.params, globals.excused, globals.budget, self.report);
        (scope.variables, scope.in_loop) = (inherited, self.within.is_some());
        scope.is_published = matches!(globals.origin, Origin::Publication(_));
        let actions = code::recognise(closure, globals, scope);
        let in_path = code::path_identifiers(closure, actions.first().map(|(action, _)| *action));
        let is_standing =
            binders::declare(closure, &in_path, outer.is_some_and(|(rule, _)| rule.is_standing()), scope);

        let first_group = closure.alternatives.first().map_or(&[][..], Vec::as_slice);
        let alternatives = alternatives(closure, families, scope);
        let results: Vec<_> = closure.results.iter().map(|name| result(name, families, scope)).collect();
        let (result_locals, result_local_spans) =
            locals(&closure.result_locals, &closure.results, "result", scope);
        let (input_locals, input_local_spans) = locals(&closure.input_locals, first_group, "input", scope);
        let output = |((template, local), name): (_, &syntax::Name)| Output {
            template,
            optional: name.optional,
            local,
        };
        let mut rule = Rule {
            line: globals.source.line(closure.span.start()) as u32,
            title: excerpt(match (closure.results.first(), closure.results.last()) {
                (Some(first), Some(last)) => globals.source.slice(first.span.to(last.span)),
                _ if closure.unlink.is_some() => {
                    closure.codes[0].text.text.split(';').next().unwrap_or_default()
                }
                _ => closure.codes[0].text.text,
            }),
            variables: scope.variables.iter().map(|name| (*name).to_owned()).collect(),
            results: results.into_iter().zip(result_locals).zip(&closure.results).map(output).collect(),
            alternatives,
            input_locals,
            options: options::lower(&closure.options, scope),
            within: self.within,
            ..Rule::default()
        };
        let mut places = Places {
            results: closure.results.iter().map(|name| name.span).collect(),
            inputs: closure.alternatives.iter().flatten().map(|name| name.span).collect(),
            result_locals: result_local_spans,
            input_locals: input_local_spans,
            filter: closure.filters.iter().map(|filter| filter.span).reduce(Span::to).unwrap_or_default(),
            has_folder: actions.first().is_some_and(|(action, _)| action.is_users())
                && actions.iter().any(|(action, _)| action.needs_locals()),
            ..Places::default()
        };
        if let Some((outer, outer_places)) = outer {
            globals.budget.spend(size_of_clauses(outer));
            (rule.binders, places.binders) = (outer.binders.clone(), outer_places.binders.clone());
            places.unlink = unlink;
            scope.sound &= outer_places.sound;
        }
        binders::lower(closure, &mut rule, &mut places, &mut self.loads.disk, scope);
        let filters = closure.filters.iter().map(|filter| scope.number(filter));
        rule.filter = filters
            .fold(outer.and_then(|(rule, _)| rule.filter.clone()), |all, next| Some(Expr::both(all, next)));
        if let (Some((_, outer_places)), []) = (outer, &closure.filters[..]) {
            places.filter = outer_places.filter;
        }

        if scope.sound
            && let Err(problem) = sheets::check_repeats(closure, &rule, &places)
        {
            scope.error(problem);
        }
        check_stars(closure, &rule, scope);
        rule.options.in_place = matches!(actions.first(), Some((Action::Load { in_place: true, .. }, _)));

        let work = 1 + places.inputs.len() / 16;
        let actions = actions.into_iter().take_while(|_| globals.budget.spend(work));
        let (codes, spans): (Vec<_>, Vec<_>) =
            actions.map(|action| (code::lower(action, closure, &rule, globals, scope), action.1)).unzip();
        let mut codes = codes.into_iter();
        if let Some(first) = codes.next() {
            // Nothing is quicker than `system` or `home` code, and every node has it.
            rule.equivalents = codes.filter(|_| first.executor().is_some()).collect();
            (rule.code, places.code) = (first, spans[0]);
            call::check_options(closure, &rule, &spans, scope);
            options::check(closure, &rule, scope);
        }
        rule.params = code::environment(&rule, globals);

        if matches!(rule.code, Code::Unlink(_)) {
            // These would act on its gate.
            (rule.options.keep, rule.options.label) = (false, None);
        }

        if scope.sound
            && !is_standing
            && let Err(problem) = self.loads.resolve(&mut rule, &mut places)
        {
            scope.error(problem);
        }
        places.sound = scope.sound;
        (rule, places, std::mem::take(&mut scope.variables))
    }
}

fn template<'s>(
    name: &syntax::Name<'s>,
    usage: Usage,
    families: &mut Families<'_, 's>,
    scope: &mut Scope<'_, 's>,
) -> Template {
    let template = if name.kind == NameKind::Family {
        let segment = |segment: &syntax::Segment<'s>| match segment {
            syntax::Segment::One(expr) => Segment::One(scope.expr(expr, Position::Arithmetic)),
            syntax::Segment::Range(start, end) => Segment::Range(scope.number(start), scope.number(end)),
            syntax::Segment::Star(_) => Segment::Star,
        };
        let segments = name.segments.iter().map(segment).collect();
        Template { family: families.named(name.family, scope.report), segments }
    } else {
        let (family, is_many) = families.special(name, usage, scope);
        Template { family, segments: Vec::from_iter(is_many.then_some(Segment::Star)) }
    };
    if scope.in_loop && template.has_star() {
        let (what, help) = match (name.kind, usage) {
            (NameKind::Find, _) => ("`find`", "search above or below the loop"),
            (NameKind::Publisher, _) => ("a gather of the publisher", "join its blocks above the loop"),
            (_, Usage::Reads) => ("`*`", "gather a range, as in `Part.(0..N)`, or gather above the loop"),
            (_, Usage::Makes) => ("a scatter", "make each name with a `for`, or one block that is a folder"),
        };
        scope.error(Problem::new(name.span, format!("{what} is not allowed inside a loop")).help(help));
    }
    template
}

fn result<'s>(
    name: &syntax::Name<'s>,
    families: &mut Families<'_, 's>,
    scope: &mut Scope<'_, 's>,
) -> Template {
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
    template(name, Usage::Makes, families, scope)
}

fn alternatives<'s>(
    closure: &Closure<'s>,
    families: &mut Families<'_, 's>,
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
        group.iter().map(|name| template(name, Usage::Reads, families, scope)).collect()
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
        let slip = if scope.report.is_full() { None } else { misspelt_clause(written) };
        let help = match written.len() > names.len() && noun == "input" {
            true => "words after the code name its inputs; a command and its arguments stand in one string"
                .to_owned(),
            false => format!("give one for each {noun}, in order, or none"),
        };
        scope.error(Problem::new(first.span.to(last.span), message).maybe_help(slip).help(help));
    }
    let literal = |text: &str| Text(vec![Piece::Literal(text.to_owned())]);
    let local = |(position, name): (usize, &syntax::Name)| match written.get(position) {
        Some(word) if word.is_quoted() => (scope.text(*word), word.span),
        Some(word) => (literal(word.text), word.span),
        None => (literal(name.family.text), name.span),
    };
    names.iter().enumerate().map(local).unzip()
}

/// A `*` stands only in a gather's local name, and only where the program spells it.
fn check_stars(closure: &Closure, rule: &Rule, scope: &mut Scope) {
    for word in closure.result_locals.iter().filter(|word| word.text.contains('*')) {
        let problem = Problem::new(word.span, "the local name of a result cannot hold a `*`");
        scope.error(problem.help("a scatter's local name is a folder, and each entry left in it is a block"));
    }
    for (position, (word, local)) in closure.input_locals.iter().zip(&rule.input_locals).enumerate() {
        let mut inputs = rule.alternatives.iter().filter_map(|group| group.get(position));
        let spelt = word.text.matches('*').count();
        let stars =
            |piece: &Piece| if let Piece::Literal(text) = piece { text.matches('*').count() } else { 0 };
        if spelt > 0 && !inputs.all(Template::is_many) {
            let problem = Problem::new(word.span, "this local name has a `*`, but its input is no gather");
            scope.error(
                problem.help(
                    "a `*` stands for each entry's name; for one block use a variable, as in `'$s.bam'`",
                ),
            );
        } else if local.0.iter().map(stars).sum::<usize>() > spelt
            && rule.alternatives.iter().filter_map(|group| group.get(position)).any(Template::is_many)
        {
            let problem = Problem::new(word.span, "a param puts a `*` into the local name of this gather");
            scope.error(
                problem.help("write the `*` here, as in `'$DIR/*.bam'`, and leave it out of the param"),
            );
        }
    }
}
