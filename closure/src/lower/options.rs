//! The `with` clause.

use std::time::Duration;

use super::scope::Scope;
use crate::diagnostic::Problem;
use crate::limits::TIME_MAX;
use crate::source::Span;
use crate::syntax::{List, Word};
use crate::{Options, Value};

const KEYS: [&str; 5] = ["retries", "time", "cores", "keep", "partial"];
const UNSUPPORTED_KEYS: [&str; 10] =
    ["memory", "gpus", "tolerate", "via", "on", "label", "fanin", "flags", "size", "global"];

pub fn lower<'s>(written: &[(Word<'s>, Option<List<'s>>)], scope: &mut Scope<'_, 's>) -> Options {
    let mut options = Options::default();
    let mut given = [None; KEYS.len()];
    for (key, list) in written {
        // A fault here says nothing about the rule's names, so the rule stays sound for further checks.
        let Some(position) = KEYS.iter().position(|known| *known == key.text) else {
            scope.report.error(unknown(*key));
            continue;
        };
        if let Some(first) = given[position].replace(key.span) {
            let problem = Problem::new(key.span, format!("`{}` is given twice", key.text));
            scope.report.error(problem.related(first, "first given here").help("remove one of them"));
        }
        let (span, values) = match list.as_ref().map(|list| (list.span, scope.constants(list))) {
            Some((_, None)) => continue,
            other => other.unwrap_or((key.span, None)),
        };
        scope.report.take(set(&mut options, key.text, values.as_deref(), span));
    }
    options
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
