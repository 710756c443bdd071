//! The sheets that a `for` runs over: finding them, and refusing rows that repeat.

use std::io::ErrorKind;

use rustc_hash::FxHashMap;

use super::path_match::Disk;
use super::scope::{Position, Scope, push_literal};
use crate::diagnostic::Problem;
use crate::limits::SOURCE_BYTES_MAX;
use crate::places::{Places, with_binding};
use crate::sheet::Sheet;
use crate::source::Span;
use crate::syntax::{Closure, List, Term};
use crate::{Op, Piece, Rule, Text, Value, Variable, decode};

/// A string may hold variables and params, as any path does.
pub fn path<'s>(written: &List<'s>, scope: &mut Scope<'_, 's>) -> Text {
    let mut path = Text(Vec::new());
    let ops = match &written.items[..] {
        [item] => match item.terms[..] {
            [Term::String(word)] => return scope.text(word),
            _ => Some(scope.expr(item, Position::Expression).0),
        },
        _ => None,
    };
    match ops.as_deref() {
        Some([]) => scope.sound = false,
        Some([Op::Variable(variable)]) => path.0.push(Piece::Variable(*variable)),
        Some([Op::Constant(value)]) => push_literal(&mut path, &value.to_string()),
        _ => scope.error(
            Problem::new(written.span, "variables in parentheses run over the rows of one sheet")
                .help("give its path, as in `for (s, fastq) in 'samples.csv'`; over a list, write `for s in ('a', 'b')`"),
        ),
    }
    path
}

pub fn read(
    path: &str,
    columns: &[(&str, Variable)],
    span: Span,
    disk: &mut Disk,
) -> Result<(Sheet, Option<Problem>), Problem> {
    let bytes = disk.sheet(path);
    if disk.may_lack_data() && bytes.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        let variables = columns.iter().map(|&(_, variable)| variable).collect();
        return Ok((Sheet { path: path.to_owned(), span, variables, rows: Vec::new() }, None));
    }
    let bytes = bytes.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Problem::new(span, format!("there is no sheet `{path}`"))
            .maybe_help(disk.similar(path).map(|similar| format!("did you mean `{similar}`?")))
            .help("the path is relative to the folder where `ride` is run"),
        _ => Problem::new(span, format!("cannot read the sheet `{path}`: {error}")),
    })?;
    if bytes.len() > SOURCE_BYTES_MAX {
        let message = format!("the sheet `{path}` is larger than {} MiB", SOURCE_BYTES_MAX >> 20);
        return Err(Problem::new(span, message));
    }
    let text = decode(&bytes).map_err(|why| {
        Problem::new(span, format!("the sheet `{path}` {why}")).help("save it as CSV in UTF-8")
    })?;
    Sheet::read(path, text, columns, span)
}

/// Rows that agree in all named columns would be two closures that nothing tells apart, unless `where` drops them.
pub fn check_repeats(closure: &Closure, rule: &Rule, places: &Places) -> Result<(), Problem> {
    for sheet in &places.sheets {
        let mut seen = FxHashMap::default();
        for (number, row) in &sheet.rows {
            let Some(first) = seen.insert(row, number) else { continue };
            let mut binding = rule.unbound();
            sheet
                .variables
                .iter()
                .zip(row)
                .for_each(|(&variable, value)| binding[variable] = Some(value.clone()));
            if rule.keeps(&binding) == Ok(false) {
                continue;
            }
            let name = closure.results.first().zip(rule.results.first()).and_then(|(name, result)| {
                let segments = result.template.pattern(&binding).ok()?.segments.into_iter();
                let segments = segments.map(|segment| segment.as_ref().map_or("*".to_owned(), Value::quoted));
                Some(segments.fold(name.family.text.to_owned(), |name, segment| name + "." + &segment))
            });
            let clash = name.map(|name| format!(", so two closures make `{name}`")).unwrap_or_default();
            let message = format!(
                "rows {first} and {number} of the sheet `{}` are alike{}{clash}",
                sheet.path,
                with_binding(rule, &binding)
            );
            return Err(Problem::new(sheet.span, message)
                .help("remove one, or add a variable for a column in which they differ"));
        }
    }
    Ok(())
}
