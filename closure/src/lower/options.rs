//! The `with` clause.

use std::time::Duration;

use super::scope::{Position, Scope, push_literal};
use crate::budget::weight_of_value;
use crate::diagnostic::Problem;
use crate::limits::TIME_MAX;
use crate::source::Span;
use crate::syntax::{List, Term, Word};
use crate::{Op, Options, Piece, Text, Value};

const KEYS: [&str; 6] = ["retries", "time", "cores", "keep", "partial", "label"];
const UNSUPPORTED_KEYS: [&str; 9] =
    ["memory", "gpus", "tolerate", "via", "on", "fanin", "flags", "size", "global"];

pub fn lower<'s>(written: &[(Word<'s>, Option<List<'s>>)], scope: &mut Scope<'_, 's>) -> Options {
    let mut options = Options::default();
    let mut given = [None; KEYS.len()];
    for (key, list) in written {
        // A fault here says nothing about the rule's names, so the rule stays sound for further checks.
        let Some(position) = KEYS.iter().position(|known| *known == key.text) else {
            scope.report.error_with(|| unknown(*key));
            continue;
        };
        if let Some(first) = given[position].replace(key.span) {
            let problem = Problem::new(key.span, format!("`{}` is given twice", key.text));
            scope.report.error(problem.related(first, "first given here").help("remove one of them"));
        }
        if key.text == "label" {
            options.label = label(*key, list.as_ref(), scope);
            continue;
        }
        let (span, values) = match list.as_ref().map(|list| (list.span, scope.constants(list))) {
            Some((_, None)) => continue,
            other => other.unwrap_or((key.span, None)),
        };
        scope.report.take(set(&mut options, key.text, values.as_deref(), span));
    }
    options
}

/// The items with spaces between. A string may hold variables and params, as a path does.
fn label<'s>(key: Word, list: Option<&List<'s>>, scope: &mut Scope<'_, 's>) -> Option<Text> {
    let refuse = |span, scope: &mut Scope| {
        let problem = Problem::new(span, "`label` takes words in quotes");
        scope.report.error(problem.help("write `with label = 'frame step $t'`"));
        None
    };
    let Some(list) = list else { return refuse(key.span, scope) };
    let items = match list.as_identifier() {
        Some(_) => scope.list(list).into_iter().map(Err).collect(),
        None => Vec::from_iter(list.items.iter().map(|item| match item.terms[..] {
            [Term::String(word)] => Ok(scope.text(word)),
            _ => Err(scope.expr(item, Position::Expression)),
        })),
    };
    let mut label = Text(Vec::new());
    for (position, item) in items.into_iter().enumerate() {
        push_literal(&mut label, if position == 0 { "" } else { " " });
        let pieces = match item.as_ref().map_err(|expr| &expr.0[..]) {
            Ok(text) => text.0.clone(),
            Err([]) => Vec::new(),
            Err([Op::Variable(variable)]) => vec![Piece::Variable(*variable)],
            Err([Op::Constant(value)]) if scope.budget.spend(4 * weight_of_value(value)) => {
                vec![Piece::Literal(value.to_string())]
            }
            Err(_) => return refuse(list.span, scope),
        };
        for piece in pieces {
            match piece {
                Piece::Literal(literal) => push_literal(&mut label, &literal),
                variable => label.0.push(variable),
            }
        }
    }
    Some(label)
}

fn unknown(key: Word) -> Problem {
    if UNSUPPORTED_KEYS.contains(&key.text) {
        return Problem::unsupported(key.span, &format!("`with {}`", key.text));
    }
    Problem::new(key.span, format!("`with` has no key `{}`", key.text))
        .suggest(key.text, KEYS.into_iter().chain(UNSUPPORTED_KEYS))
        .help(format!("the keys are `{}`", KEYS.join("`, `")))
}

fn set(options: &mut Options, key: &str, values: Option<&[Value]>, span: Span) -> Result<(), Problem> {
    let needs = |what: &str, example: &str| {
        Problem::new(span, format!("`{key}` takes {what}")).help(format!("write `with {example}`"))
    };
    let flag = || match values {
        None => Ok(true),
        Some([Value::Int(number)]) => Ok(*number != 0),
        Some(_) => Err(needs("no value, or a number that is 0 for off", key)),
    };
    match key {
        "keep" => options.keep = flag()?,
        "partial" => options.partial = flag()?,
        "retries" => {
            // One less than the most, so that the number of tries fits too.
            let retries = match values {
                Some([Value::Int(number)]) => u32::try_from(*number).ok().filter(|&number| number < u32::MAX),
                _ => None,
            };
            options.retries = retries.ok_or_else(|| needs("a number from 0 to 4294967294", "retries = 2"))?;
        }
        "cores" => {
            let count = |value: &Value| u32::try_from(value.as_int()?).ok().filter(|&count| count > 0);
            let counts =
                values.filter(|values| !values.is_empty()).and_then(|all| all.iter().map(count).collect());
            options.cores = counts.ok_or_else(|| needs("a number from 1 to 4294967295", "cores = 4"))?;
        }
        _ => {
            let values = values
                .filter(|values| !values.is_empty())
                .ok_or_else(|| needs("a duration", "time = '90s'"))?;
            options.time = values.iter().map(|value| duration(value, span)).collect::<Result<_, _>>()?;
        }
    }
    Ok(())
}

fn duration(value: &Value, span: Span) -> Result<Duration, Problem> {
    let refuse = |why: &str| Problem::new(span, format!("{} is no time limit: {why}", value.quoted()));
    match (value, humantime::parse_duration(&value.to_string())) {
        (Value::Int(number @ 1..), _) => {
            Err(refuse("it has no unit").help(format!("for seconds, write `'{number}s'`")))
        }
        (_, Ok(Duration::ZERO)) => Err(refuse("it is zero").help("for no limit, leave `time` out")),
        (_, Ok(duration)) if duration > TIME_MAX => {
            Err(refuse("it is over 100 years").help("for no limit, leave `time` out"))
        }
        (_, Ok(duration)) => Ok(duration),
        (_, Err(error)) => {
            Err(refuse(&error.to_string()).help("write it like `'90s'`, `'5m'` or `'1h 30m'`"))
        }
    }
}
