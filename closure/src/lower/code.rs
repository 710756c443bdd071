//! Code: which executor runs a closure, and whether the closure has the shape that it needs.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::scope::{Part, Position, Scope, parts, push_literal};
use super::{Globals, call, unlink};
use crate::diagnostic::{Problem, closest, count, excerpt};
use crate::source::Span;
use crate::syntax::{self, Closure, Word, parse_calc};
use crate::{Code, Expr, Op, Piece, Rule, Segment, Template, Text};

const SYSTEM_ACTIONS: [&str; 5] = ["link", "cat", "sum", "calc", "unlink"];
const HOME_ACTIONS: [&str; 3] = ["load", "link", "save"];

/// A code that has been recognised, before the rule's variables are known.
#[derive(Clone, Copy)]
pub enum Action<'s> {
    Shell(&'s str),
    Program(&'s str),
    /// With its executor.
    Call(&'s str, Word<'s>),
    Link,
    Cat,
    Sum,
    Calc(Span),
    /// It has no path if that is the block's name. In place, it is `home.link`.
    Load {
        path: Option<Word<'s>>,
        in_place: bool,
    },
    Save(Option<Word<'s>>),
    Unlink,
}

impl Action<'_> {
    /// Whether it is the users' code, not `system` or `home`.
    pub fn is_users(self) -> bool {
        matches!(self, Self::Shell(_) | Self::Program(_) | Self::Call(..))
    }

    /// Whether the code knows its inputs and results by their local names.
    pub fn needs_locals(self) -> bool {
        self.is_users() && !matches!(self, Self::Call("python", _))
    }
}

/// The closure's codes, with those of `system` and `home` first.
pub fn recognise<'s>(
    closure: &Closure<'s>,
    globals: &Globals,
    scope: &mut Scope<'_, 's>,
) -> Vec<(Action<'s>, Span)> {
    let mut actions = Vec::new();
    for code in &closure.codes {
        if let (true, Some(Word { text: "home", span })) = (scope.is_published, code.executor) {
            let problem = Problem::new(span, "a published closure cannot reach `home`");
            scope.error(problem.help("hand the block to the program, which can load and save"));
            continue;
        }
        if closure.unlink.as_ref().is_some_and(|unlink| code.span.range().contains(&unlink.verb.start())) {
            actions.insert(0, (Action::Unlink, code.span));
            continue;
        }
        if let Some(executor) = code.executor.filter(|executor| call::is_call(executor.text)) {
            if globals.plug_ins.admit(executor, code.text, scope) {
                actions.push((Action::Call(executor.text, code.text), code.span));
            }
            continue;
        }
        match action(code) {
            Ok(action) => actions.push((action, code.span)),
            Err(problem) => scope.error(problem),
        }
    }
    actions.sort_by_key(|(action, _)| action.is_users());
    actions
}

fn action<'s>(code: &syntax::Code<'s>) -> Result<Action<'s>, Problem> {
    let text = code.text;
    let Some(executor) = code.executor.filter(|executor| executor.text != "linux") else {
        return Ok(if text.is_quoted() { Action::Shell(text.text) } else { Action::Program(text.text) });
    };
    let (own, other, others) = match executor.text {
        "system" => (&SYSTEM_ACTIONS[..], "home", &HOME_ACTIONS[..]),
        _ => (&HOME_ACTIONS[..], "system", &SYSTEM_ACTIONS[..]),
    };

    let trimmed = |start: usize, end: usize| {
        let start = end - text.text[start..end].trim_start().len();
        let end = start + text.text[start..end].trim_end().len();
        Word { text: &text.text[start..end], span: text.part(start, end) }
    };
    let start = text.text.len() - text.text.trim_start().len();
    let end = text.text[start..].find(char::is_whitespace).map_or(text.text.len(), |length| start + length);
    let (verb, rest) =
        (trimmed(start, end), Some(trimmed(end, text.text.len())).filter(|rest| !rest.text.is_empty()));
    let problem = match (executor.text, verb.text, rest) {
        ("system", "link", None) => return Ok(Action::Link),
        ("system", "cat", None) => return Ok(Action::Cat),
        ("system", "sum", None) => return Ok(Action::Sum),
        ("system", "calc", Some(rest)) => return Ok(Action::Calc(rest.span)),
        ("home", "load" | "link", path) => return Ok(Action::Load { path, in_place: verb.text == "link" }),
        ("home", "save", path) => return Ok(Action::Save(path)),
        ("system", "unlink", _) => return Ok(Action::Unlink),
        ("system", "calc", None) => Problem::new(verb.span, "`calc` has no expression")
            .help("write it inside the quotes: `system.'calc a + 1'`"),
        ("system", "link" | "cat" | "sum", Some(rest)) => {
            Problem::new(rest.span, format!("`{}` takes no arguments", verb.text))
                .help(format!("it works on the closure's inputs: write `system.{}`", verb.text))
        }
        (executor, name, _) => {
            Problem::new(verb.span, format!("`{executor}` has no action `{}`", excerpt(name)))
                .maybe_help(
                    others.contains(&name).then(|| format!("`{name}` belongs to the executor `{other}`")),
                )
                .suggest(name, own.iter().copied())
                .help(format!("its actions are `{}`", own.join("`, `")))
        }
    };
    Err(problem)
}

/// The identifiers in the path of a closure's load, which bind the variables that nothing else does.
pub fn path_identifiers<'s>(closure: &Closure<'s>, action: Option<Action<'s>>) -> Vec<Word<'s>> {
    let path = match action {
        Some(Action::Load { path: Some(path), .. }) => path,
        Some(Action::Load { path: None, .. }) => {
            return closure.results.iter().flat_map(syntax::Name::bare_identifiers).collect();
        }
        Some(_) => return Vec::new(),
        // Code that was refused may have been meant as a load.
        None => closure.codes[0].text,
    };
    let identifier = |part| if let Ok(Part::Identifier(word)) = part { Some(word) } else { None };
    parts(path).filter_map(identifier).collect()
}

/// Checks an action against the rule's inputs and results, and lowers it.
pub fn lower<'s>(
    (action, span): (Action<'s>, Span),
    closure: &Closure<'s>,
    rule: &Rule,
    globals: &Globals<'_, 's>,
    scope: &mut Scope<'_, 's>,
) -> Code {
    check_shape(action, span, closure, rule, scope);
    let mut path = |path: Option<Word<'s>>, name: Option<(&syntax::Name, &Template)>| match (path, name) {
        (Some(path), _) => scope.text(path),
        (None, Some((name, template))) => name_as_path(name, template, scope),
        (None, None) => Text(Vec::new()),
    };
    match action {
        Action::Call(executor, text) => call::lower(executor, text, globals, scope),
        Action::Link => Code::Link,
        Action::Cat => Code::Cat,
        Action::Sum => Code::Sum,
        Action::Unlink => Code::Unlink(unlink::listed(closure, rule, globals.source, scope)),
        Action::Load { path: text, .. } => Code::Load(path(
            text,
            closure.results.first().zip(rule.results.first().map(|result| &result.template)),
        )),
        Action::Save(text) => {
            Code::Save(path(text, closure.alternatives.iter().flatten().zip(rule.inputs()).next()))
        }
        Action::Calc(part) => Code::Calc(calc(part, rule, globals, scope)),
        Action::Shell(text) => {
            let files =
                with_those_of_via(globals.code_files.occurring_in(text, globals.budget), rule, globals);
            let verb = text.split_whitespace().next().unwrap_or_default();
            // With inputs, `link` is more likely the program of that name.
            if matches!(verb, "load" | "save" | "calc") || verb == "link" && closure.alternatives.is_empty() {
                warn_of_missing_executor(verb, span, closure, globals, scope);
            }
            Code::Shell { text: text.to_owned(), files }
        }
        Action::Program(name) => {
            let file = globals.code_files.named(name);
            if file.is_none() && (HOME_ACTIONS.contains(&name) || SYSTEM_ACTIONS.contains(&name)) {
                warn_of_missing_executor(name, span, closure, globals, scope);
            }
            let files = if rule.options.via.is_empty() {
                Vec::new()
            } else {
                with_those_of_via(Vec::from_iter(file), rule, globals)
            };
            Code::Program { name: name.to_owned(), file, files }
        }
    }
}

/// Adds the code files that the rule's `via` names.
fn with_those_of_via(mut files: Vec<usize>, rule: &Rule, globals: &Globals) -> Vec<usize> {
    if !rule.options.via.is_empty() {
        files.extend(globals.code_files.occurring_in(&rule.options.via.join(" "), globals.budget));
        files.sort_unstable();
        files.dedup();
    }
    files
}

/// The params that the rule's codes see, with their values.
pub fn environment(rule: &Rule, globals: &Globals) -> Vec<(String, String)> {
    let mut found = BTreeSet::new();
    for code in rule.codes() {
        if let Code::Shell { text, .. } | Code::Program { name: text, .. } | Code::Call { text, .. } = code {
            globals.params.find_in(text, &mut found);
        }
    }
    let files: BTreeSet<_> = rule.codes().flat_map(Code::files).collect();
    found.extend(files.into_iter().flat_map(|&file| &globals.code_files.files[file].params));
    globals.params.environment(&found, globals.budget)
}

fn warn_of_missing_executor(verb: &str, span: Span, closure: &Closure, globals: &Globals, scope: &mut Scope) {
    if closure.codes.iter().any(|code| code.span == span && code.executor.is_none()) {
        let is_home = HOME_ACTIONS.contains(&verb) && (verb != "link" || closure.alternatives.is_empty());
        let executor = if is_home { "home" } else { "system" };
        let help = format!(
            "did you mean `{executor}.{}`? If not, write `linux.` before it",
            excerpt(globals.source.slice(span))
        );
        scope.report.warn(Problem::new(span, format!("this runs a program called `{verb}`")).help(help));
    }
}

fn check_shape(action: Action, span: Span, closure: &Closure, rule: &Rule, scope: &mut Scope) {
    let (verb, one_input, results) = match action {
        Action::Shell(_) | Action::Program(_) | Action::Call(..) | Action::Unlink => return,
        Action::Link => ("link", true, 1),
        Action::Cat => ("cat", false, 1),
        Action::Sum => ("sum", false, 1),
        Action::Calc(_) => ("calc", false, 1),
        Action::Load { in_place, .. } => (if in_place { "link" } else { "load" }, false, 1),
        Action::Save(_) => ("save", true, 0),
    };
    if rule.results.len() != results {
        let (makes, help) = match results {
            0 => ("no result", "write `()` for its results"),
            _ => ("one result", "give each result a statement of its own"),
        };
        scope.error(
            Problem::new(
                span,
                format!("`{verb}` makes {makes}, but this closure has {}", rule.results.len()),
            )
            .help(help),
        );
    } else if rule.results.iter().any(|result| result.template.is_many()) {
        let help = match action {
            Action::Load { .. } => {
                "a variable gives one block for each file, as in `Text.f : home.'load books/$f.txt'`"
            }
            _ => "a variable gives one closure for each block, as in `B.i = A.i`",
        };
        scope.error(
            Problem::new(closure.results[0].span, format!("`{verb}` makes one block, not a scatter"))
                .help(help),
        );
    }
    if !one_input {
        return;
    }
    let inputs = rule.input_locals.len();
    let gather = closure.alternatives.iter().flatten().zip(rule.inputs()).find(|(_, input)| input.is_many());
    if inputs != 1 {
        let problem = Problem::new(
            span,
            format!("`{verb}` takes one input, but this closure has {}", count(inputs, "input")),
        );
        scope.error(problem.help("give each input a statement of its own, or join them with `system.cat`"));
    } else if let Some((name, _)) = gather {
        let problem = Problem::new(name.span, format!("`{verb}` takes one block, not a gather"));
        scope.error(problem.help("a variable gives one closure for each block, and `system.cat` joins them"));
    }
}

/// The path of a plain `home.load` or `home.save`.
fn name_as_path(name: &syntax::Name, template: &Template, scope: &mut Scope) -> Text {
    let mut text = Text(vec![Piece::Literal(name.family.text.to_owned())]);
    for segment in &template.segments {
        push_literal(&mut text, ".");
        // Other segments, and empty expressions, have been refused already.
        let Segment::One(Expr(ops)) = segment else { continue };
        match &ops[..] {
            [] => {}
            [Op::Constant(value)] => push_literal(&mut text, &value.to_string()),
            [Op::Variable(variable)] => text.0.push(Piece::Variable(*variable)),
            _ => {
                let problem = Problem::unsupported(name.span, "arithmetic in a name that serves as a path");
                scope.error(problem.help("give the path, as in `home.'save out/$i.txt'`"));
                break;
            }
        }
    }
    text
}

/// It is not folded: a fault in it fails the closure, like a fault in any other code.
fn calc<'s>(part: Span, rule: &Rule, globals: &Globals<'_, 's>, scope: &mut Scope<'_, 's>) -> Expr {
    // Each of several equivalent codes goes over the inputs again.
    if !globals.budget.spend(2 * rule.alternatives.len() * rule.input_locals.len()) {
        return Expr(Vec::new());
    }
    let Some(expr) = parse_calc(&globals.source.text, part, scope.report) else { return Expr(Vec::new()) };
    let locals: Vec<_> =
        rule.input_locals.iter().map(|local| local.render(&[]).unwrap_or_default()).collect();
    let mut positions = FxHashMap::<_, Vec<_>>::default();
    locals
        .iter()
        .enumerate()
        .for_each(|(input, local)| positions.entry(local.as_str()).or_default().push(input));
    let mut is_gather = vec![false; locals.len()];
    for group in &rule.alternatives {
        is_gather.iter_mut().zip(group).for_each(|(is_gather, input)| *is_gather |= input.is_many());
    }
    let mut reported = BTreeSet::new();
    scope.unfolded(&expr, |scope, word| {
        let name = word.text;
        let mut inputs = positions.get(name).into_iter().flatten().copied();
        let has_other_meaning = scope.variable(name).is_some() || scope.is_param(name);
        let problem = match (inputs.next(), inputs.next()) {
            (Some(_), Some(_)) => Problem::new(word.span, format!("several inputs are called `{name}`"))
                .help("give them local names after the code, as in `system.'calc a + b' a b`"),
            (Some(input), None) if is_gather[input] => {
                Problem::new(word.span, format!("`{name}` is a gather, where one number is needed"))
                    .help("`system.sum` adds up a gather")
            }
            (Some(input), None) => {
                if has_other_meaning && reported.insert(name) {
                    let problem = Problem::new(
                        word.span,
                        format!("`{name}` means the input here, not the variable or param"),
                    );
                    scope.report.warn(problem.help("give the input another local name"));
                }
                return Some(Op::Variable(scope.variables.len() + input));
            }
            _ if has_other_meaning || locals.is_empty() || globals.excused.contains(name) => {
                return scope.resolve(word, Position::Expression);
            }
            _ if reported.contains(name) || scope.report.is_full() => {
                scope.sound = false;
                return None;
            }
            _ => {
                let known = locals.iter().map(String::as_str).chain(scope.variables.iter().copied());
                let help = match closest(name, known.chain(globals.params.names())) {
                    Some(other) => format!("did you mean `{other}`?"),
                    None => format!("the inputs' local names are `{}`", excerpt(&locals.join("`, `"))),
                };
                Problem::new(word.span, format!("`{name}` is no input, variable or param")).help(help)
            }
        };
        if reported.insert(name) {
            scope.error(problem);
        }
        None
    })
}
