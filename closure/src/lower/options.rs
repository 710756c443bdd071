//! The `with` clause.

use std::time::Duration;

use super::scope::{Part, Position, Scope, parts, push_literal};
use crate::budget::weight_of_value;
use crate::diagnostic::{Problem, count};
use crate::limits::{DIMENSIONS_MAX, TIME_MAX};
use crate::source::Span;
use crate::syntax::{Closure, List, Term, Word};
use crate::{Expr, Op, Options, Piece, Rule, Text, Value};

const KEYS: [&str; 15] = [
    "retries", "tolerate", "time", "cores", "memory", "gpus", "on", "via", "keep", "partial", "fanin",
    "label", "flags", "size", "global",
];
/// No process starts in less, so a smaller number has probably lost its unit.
const MEMORY_LEAST: i64 = 1 << 20;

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
        match key.text {
            "label" => options.label = label(*key, list.as_ref(), scope),
            "flags" => options.flags = flags(*key, list.as_ref(), scope),
            "via" => options.via = via(*key, list.as_ref(), scope).unwrap_or_default(),
            "size" => options.size = extents(*key, list.as_ref(), scope),
            "global" => options.global = extents(*key, list.as_ref(), scope),
            _ => {
                let (span, values) = match list.as_ref().map(|list| (list.span, scope.constants(list))) {
                    Some((_, None)) => continue,
                    other => other.unwrap_or((key.span, None)),
                };
                if let ("memory", Some([Value::Int(bytes @ 1..MEMORY_LEAST), ..])) =
                    (key.text, values.as_deref())
                {
                    let problem =
                        Problem::new(span, format!("this is only {}", count(*bytes as usize, "byte")));
                    scope
                        .report
                        .warn(problem.help(format!("give a unit, as in `'{bytes}M'` or `'{bytes}G'`")));
                }
                scope.report.take(set(&mut options, key.text, values.as_deref(), span));
            }
        }
    }
    options
}

/// Checks the keys that need something of the rule's names or code.
pub fn check(closure: &Closure, rule: &Rule, scope: &mut Scope) {
    let given =
        |name: &str| closure.options.iter().find(|(key, _)| key.text == name).map(|(key, _)| key.span);
    if let Some(span) = given("via").filter(|_| rule.code.executor().is_none()) {
        let problem = Problem::new(span, "`via` has no effect on this code");
        scope.report.warn(problem.help("`system` and `home` code starts no process"));
    }
    let Options { time, cores, memory, gpus, .. } = &rule.options;
    for (key, values) in
        [("time", time.len()), ("cores", cores.len()), ("memory", memory.len()), ("gpus", gpus.len())]
    {
        if let Some(span) = given(key).filter(|_| values > 1 && given("retries").is_none()) {
            let problem = Problem::new(
                span,
                format!("`{key}` has a value for each of {values} tries, but there is one"),
            );
            scope.report.warn(problem.help(format!("add `retries = {}`", values - 1)));
        }
    }
    if let Some(span) = given("fanin")
        && let Err(needs) = rule.fits_fanin()
    {
        let help = "its code combines some entries into one that it can take again, as in `All = Part.* : …`";
        scope.report.error(Problem::new(span, format!("`fanin` needs {needs}")).help(help));
    }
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

/// The items with spaces between. Params are filled in before the text is split, so one may hold several flags.
fn flags<'s>(key: Word, list: Option<&List<'s>>, scope: &mut Scope<'_, 's>) -> Option<String> {
    let example = "write `with flags = '-O3 -DN=$N'`, where `N` is a param";
    let why_no_variable = "code is compiled once for all closures, and reads its variables as it runs";
    let (list, items) = texts(key, list, example, scope)?;
    let filled = fill(&items.join(" "), (key, list.span, why_no_variable), scope, |value| value)?;
    if filled.contains('\0') || shell_words::split(&filled).is_err() {
        scope.report.error(unsplittable("flags", list.span));
    }
    Some(filled)
}

/// The words of the items. A param's value stays within its word, unless that param is all there is.
fn via<'s>(key: Word, list: Option<&List<'s>>, scope: &mut Scope<'_, 's>) -> Option<Vec<String>> {
    let example = "write `with via = 'apptainer exec $IMAGE'`, where `IMAGE` is a param";
    let why_no_variable =
        "all closures of a rule start through one command; use a param, or a rule for each command";
    let (list, items) = texts(key, list, example, scope)?;
    // While the text is split, a value's number between two NULs stands for it.
    let (mut values, mut marked) = (Vec::new(), Vec::new());
    let mut mark = |value| {
        values.push(value);
        format!("\0{}\0", values.len() - 1)
    };
    for (position, item) in items.iter().enumerate() {
        marked.push(match list.items.len() > 1 && list.items[position].as_identifier().is_some() {
            true => mark(item.clone()),
            false => fill(item, (key, list.span, why_no_variable), scope, &mut mark)?,
        });
    }
    let has_nul = items.iter().chain(&values).any(|text| text.contains('\0'));
    let Some(words) = shell_words::split(&marked.join(" ")).ok().filter(|_| !has_nul) else {
        scope.report.error(unsplittable("words", list.span));
        return None;
    };
    let unmark = |word: &String| {
        let value = |number: &str| values.get(number.parse::<usize>().ok()?).map(String::as_str);
        let pieces = word.split('\0').enumerate();
        String::from_iter(
            pieces.filter_map(|(at, piece)| if at % 2 == 0 { Some(piece) } else { value(piece) }),
        )
    };
    Some(Vec::from_iter(words.iter().map(unmark))).filter(|words| *words != [""])
}

/// The items of `flags` or `via`.
fn texts<'l, 's>(
    key: Word,
    list: Option<&'l List<'s>>,
    example: &str,
    scope: &mut Scope<'_, 's>,
) -> Option<(&'l List<'s>, Vec<String>)> {
    let Some(list) = list else {
        scope.report.error(Problem::new(key.span, format!("`{}` takes a text", key.text)).help(example));
        return None;
    };
    Some((list, scope.constants(list)?.iter().map(Value::to_string).collect()))
}

/// The text, where each `$N` that names a param is replaced by what `paste` makes of its value.
fn fill(
    written: &str,
    (key, span, why_no_variable): (Word, Span, &str),
    scope: &mut Scope,
    mut paste: impl FnMut(String) -> String,
) -> Option<String> {
    let word = Word { text: written, span: Span::new(0, written.len()) };
    let (mut filled, mut copied) = (String::new(), 0);
    for name in
        parts(word).filter_map(|part| if let Ok(Part::Identifier(name)) = part { Some(name) } else { None })
    {
        if scope.variable(name.text).is_some() {
            let problem =
                Problem::new(span, format!("`{}` cannot hold the variable `{}`", key.text, name.text));
            scope.report.error(problem.help(why_no_variable));
        } else if let Some(values) = scope.param(name.text) {
            let value = values.iter().map(Value::to_string).collect::<Vec<_>>().join(",");
            if !scope.budget.spend(values.len() + value.len() / 16) {
                return None;
            }
            filled.extend([&written[copied..name.span.start()], &paste(value)]);
            copied = name.span.end();
        }
    }
    Some(filled + &written[copied..])
}

fn unsplittable(what: &str, span: Span) -> Problem {
    Problem::new(span, format!("these {what} have a quote that is not closed, or a NUL character"))
        .help("they are split into words as a shell would")
}

/// The items of `size` or `global`.
fn extents<'s>(key: Word, list: Option<&List<'s>>, scope: &mut Scope<'_, 's>) -> Vec<Expr> {
    let items = list.map(|list| scope.list(list)).unwrap_or_default();
    let is_natural = |item: &Expr| item.as_constant().is_none_or(|value| matches!(value, Value::Int(0..)));
    let (most, what, example) = match key.text {
        "size" => (usize::MAX, "numbers of bytes", "4 * N * N"),
        _ => (DIMENSIONS_MAX, "one, two or three natural numbers", "(N, N)"),
    };
    if !(1..=most).contains(&items.len()) || !items.iter().all(is_natural) {
        let problem =
            Problem::new(list.map_or(key.span, |list| list.span), format!("`{}` takes {what}", key.text));
        scope.report.error(problem.help(format!("write `with {} = {example}`", key.text)));
    }
    items
}

fn unknown(key: Word) -> Problem {
    Problem::new(key.span, format!("`with` has no key `{}`", key.text))
        .suggest(key.text, KEYS)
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
        "tolerate" => options.tolerate = flag()?,
        "fanin" => {
            let fanin = if let Some([value]) = values { count_of(value) } else { None };
            options.fanin = Some(
                fanin
                    .filter(|&fanin| fanin >= 2)
                    .ok_or_else(|| needs("a number from 2 to 4294967295", "fanin = 8"))?,
            );
        }
        "retries" => {
            // One less than the most, so that the number of tries fits too.
            let retries = match values {
                Some([Value::Int(number)]) => u32::try_from(*number).ok().filter(|&number| number < u32::MAX),
                _ => None,
            };
            options.retries = retries.ok_or_else(|| needs("a number from 0 to 4294967294", "retries = 2"))?;
        }
        "cores" => {
            options.cores = each(values, |value| count_of(value).filter(|&cores| cores > 0))
                .ok_or_else(|| needs("a number from 1 to 4294967295", "cores = 4"))?;
        }
        "gpus" => {
            options.gpus =
                each(values, count_of).ok_or_else(|| needs("a number from 0 to 4294967295", "gpus = 1"))?;
        }
        "memory" => {
            options.memory = each(values, |value| bytes(&value.to_string()))
                .ok_or_else(|| needs("a size above zero, in bytes or with K, M, G or T", "memory = '8G'"))?;
        }
        "on" => {
            let tag = if let Some([tag]) = values { tag.to_string() } else { String::new() };
            options.on = Some(
                Some(tag).filter(|tag| !tag.is_empty()).ok_or_else(|| needs("one tag", "on = 'bigmem'"))?,
            );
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

/// One value for each try, if there are any and all are good.
fn each<T>(values: Option<&[Value]>, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    values.filter(|values| !values.is_empty())?.iter().map(read).collect()
}

fn count_of(value: &Value) -> Option<u32> {
    u32::try_from(value.as_int()?).ok()
}

/// As in Slurm and Docker, `8G`, `8GB` and `8GiB` all count in powers of 1024.
pub fn bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = match unit.trim_start().as_bytes() {
        [] | b"b" => 0,
        [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => {
            1 + b"kmgtp".iter().position(|other| other == prefix)?
        }
        _ => return None,
    };
    let bytes = number.parse::<f64>().ok()? * (1u64 << (10 * power)) as f64;
    (1.0..=i64::MAX as f64).contains(&bytes).then_some(bytes as u64)
}

/// As the library reads a time, but without its panic where the parts of one add up to an overflow.
pub fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    const BYTES_MAX: usize = 64;
    const DIGITS_MAX: usize = 10;
    let numbers = text.split(|c: char| !(c.is_ascii_digit() || c.is_whitespace()));
    let digits = numbers.map(|number| number.bytes().filter(u8::is_ascii_digit).count());
    let digits = Vec::from_iter(digits.filter(|&digits| digits > 0));
    let is_modest = text.len() <= BYTES_MAX && digits.iter().all(|&digits| digits <= DIGITS_MAX);
    match is_modest || digits.len() <= 1 {
        true => humantime::parse_duration(text),
        false => Err(humantime::DurationError::NumberOverflow),
    }
}

fn duration(value: &Value, span: Span) -> Result<Duration, Problem> {
    let refuse = |why: &str| Problem::new(span, format!("{} is no time limit: {why}", value.quoted()));
    match (value, parse_duration(&value.to_string())) {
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
