//! Sheets: the named columns of a CSV or TSV file, as people and spreadsheets save them.

use crate::diagnostic::{Problem, closest, excerpt};
use crate::limits::ROWS_MAX;
use crate::source::Span;
use crate::{Value, Values, Variable};

const DELIMITERS: [char; 3] = [',', ';', '\t'];
/// Takes the place of a quote that opens a cell and does not close it. No sheet has one of its own.
const UNCLOSED: char = '\0';

pub struct Sheet {
    pub path: String,
    /// Where the program names it.
    pub span: Span,
    /// The variable of each column.
    pub variables: Vec<Variable>,
    /// Each with its number, counted as a spreadsheet shows it.
    pub rows: Vec<(usize, Values)>,
}

/// A file read with one delimiter, from its header on.
struct Table {
    header: Row,
    /// Those that are not empty.
    rows: Vec<Row>,
}

struct Row {
    number: usize,
    /// Trimmed, and without the empty ones at the end.
    cells: csv::StringRecord,
}

impl Sheet {
    /// Reads the column of each variable. A warning may come with it. Problems point at `span`.
    pub fn read(
        path: &str,
        text: &str,
        columns: &[(&str, Variable)],
        span: Span,
    ) -> Result<(Self, Option<Problem>), Problem> {
        let problem = |message: String| Problem::new(span, message);
        if text.contains(UNCLOSED) {
            return Err(problem(format!("the sheet `{path}` holds a NUL character, so it is no text"))
                .help("save it as CSV in UTF-8"));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let names = Vec::from_iter(columns.iter().map(|(name, _)| name.to_lowercase()));
        let tables = delimiters(&text).into_iter().filter_map(|delimiter| table(&text, delimiter, &names));
        // A header of one column does not show its delimiter, so it is one that splits no row.
        let rank =
            |table: &Table| (table.header.number, table.header.cells.len() == 1, table.too_long().is_some());
        let table = tables.min_by_key(rank).ok_or_else(|| no_header(path, &text, &names, span))?;

        let place = |row: &Row, column: usize| {
            format!("row {}, column {} of the sheet `{path}`", row.number, column + 1)
        };
        for row in std::iter::once(&table.header).chain(&table.rows) {
            if let Some(column) = row.cells.iter().position(|cell| cell.starts_with(UNCLOSED)) {
                return Err(problem(format!("{} has a quote that is not closed", place(row, column)))
                    .help("a quoted cell ends in `\"`, and a quote inside it is written `\"\"`"));
            }
        }
        let mut positions = Vec::new();
        for name in &names {
            let mut called = table.header.called(name);
            positions.extend(called.next());
            if let Some(second) = called.next() {
                return Err(problem(format!("{} is a second `{name}`", place(&table.header, second)))
                    .help("rename one of the two columns"));
            }
        }
        if table.rows.len() > ROWS_MAX {
            return Err(problem(format!("the sheet `{path}` has more than {ROWS_MAX} rows")));
        }
        let values = |row: &Row| -> Result<_, Problem> {
            let value = |(&column, name): (&usize, &String)| match row.cells.get(column) {
                None | Some("") => {
                    Err(problem(format!("{} is empty, so `{name}` has no value", place(row, column)))
                        .help("fill the cell in, or remove the row"))
                }
                Some(cell) => Ok(Value::text(cell)),
            };
            Ok((row.number, positions.iter().zip(&names).map(value).collect::<Result<_, _>>()?))
        };
        let rows = table.rows.iter().map(values).collect::<Result<Vec<_>, _>>()?;
        let warning = match table.too_long() {
            Some(row) => Some(
                problem(format!("{} lies beyond its header", place(row, row.cells.len() - 1)))
                    .help("a cell that holds the separator needs quotes; if it is meant, name its column"),
            ),
            None => rows.is_empty().then(|| {
                problem(format!("the sheet `{path}` has no row below its header"))
                    .help("this rule stands for no closure")
            }),
        };
        let variables = columns.iter().map(|(_, variable)| *variable).collect();
        Ok((Self { path: path.to_owned(), span, variables, rows }, warning))
    }

    /// The number of the row that a binding comes from.
    pub fn row_of(&self, binding: &[Option<Value>]) -> Option<usize> {
        let agrees = |(&variable, value): (&Variable, &Value)| binding[variable].as_ref() == Some(value);
        self.rows
            .iter()
            .find(|(_, row)| self.variables.iter().zip(row).all(agrees))
            .map(|(number, _)| *number)
    }
}

impl Table {
    fn too_long(&self) -> Option<&Row> {
        self.rows.iter().find(|row| row.cells.len() > self.header.cells.len())
    }
}

impl Row {
    fn called(&self, name: &str) -> impl Iterator<Item = usize> {
        self.cells.iter().enumerate().filter(move |(_, cell)| cell.to_lowercase() == name).map(|(at, _)| at)
    }
}

/// Excel reads a first line `sep=;` as the delimiter.
fn delimiters(text: &str) -> Vec<char> {
    let first = text.lines().next().unwrap_or_default().trim_matches('"').to_lowercase();
    match first.strip_prefix("sep=").and_then(|rest| rest.chars().next()) {
        Some(delimiter) if delimiter.is_ascii() && delimiter != '"' => vec![delimiter],
        _ => DELIMITERS.to_vec(),
    }
}

fn table(text: &str, delimiter: char, names: &[String]) -> Option<Table> {
    let text = with_regular_quotes(text, delimiter);
    let mut rows = rows(&text, delimiter);
    let header = rows.find(|row| names.iter().all(|name| row.called(name).next().is_some()))?;
    Some(Table { header, rows: rows.take(ROWS_MAX + 1).collect() })
}

/// The rows that are not empty.
fn rows(text: &str, delimiter: char) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter as u8).has_headers(false).flexible(true);
    let mut number = 0;
    // With text in memory and rows of any length, the reader has nothing to fail on.
    let records = builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
    records.filter_map(move |record| {
        // The reader passes over blank lines, which are rows to a spreadsheet.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        number += 1 + text.as_bytes()[start..].iter().take_while(|&&byte| byte == b'\n').count();
        let mut cells = csv::StringRecord::from_iter(record.iter().map(|cell| cell.trim_matches(is_space)));
        let length = cells.len() - cells.iter().rev().take_while(|cell| cell.is_empty()).count();
        cells.truncate(length);
        (length > 0).then_some(Row { number, cells })
    })
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

/// The reader takes a quote after a space for a letter, and lets one that is not closed swallow the rows below. So this
/// drops the spaces before a quoted cell, and marks the quotes that are [`UNCLOSED`].
fn with_regular_quotes(text: &str, delimiter: char) -> String {
    let is_padding = |c: char| is_space(c) && c != delimiter && c != '\n';
    let (mut regular, mut rest) = (String::with_capacity(text.len()), text);
    while !rest.is_empty() {
        let plain = rest.find([delimiter, '\n']).unwrap_or(rest.len());
        let (cell, after) = rest.split_at(plain);
        let quoted = rest.trim_start_matches(is_padding).strip_prefix('"');
        rest = match quoted.map(|inside| (inside, closing_quote(inside))) {
            None => {
                regular.push_str(cell);
                after
            }
            Some((inside, Some(end)))
                if inside[end + 1..]
                    .chars()
                    .find(|&c| !is_padding(c))
                    .is_none_or(|c| c == delimiter || c == '\n') =>
            {
                regular.extend(["\"", &inside[..=end]]);
                inside[end + 1..].trim_start_matches(is_padding)
            }
            // The quotes are part of the text, as in `"wild" type`.
            Some((inside, Some(end))) if !inside[..end].contains([delimiter, '\n']) => {
                regular.extend(["\"", &cell.replace('"', "\"\""), "\""]);
                after
            }
            Some(_) => {
                regular.push(UNCLOSED);
                after
            }
        };
        let mut chars = rest.chars();
        regular.extend(chars.next());
        rest = chars.as_str();
    }
    regular
}

/// The first quote that is not doubled.
fn closing_quote(text: &str) -> Option<usize> {
    let mut at = text.find('"')?;
    while text[at + 1..].starts_with('"') {
        at += 2 + text[at + 2..].find('"')?;
    }
    Some(at)
}

/// Points at the row that comes closest to being the header.
fn no_header(path: &str, text: &str, names: &[String], span: Span) -> Problem {
    const ROWS_TRIED_MAX: usize = 100;
    let problem = |lacks: &[&str]| {
        Problem::new(span, format!("the sheet `{path}` has no column `{}`", lacks.join("` and no `")))
    };
    let lacks = |row: &Row| {
        Vec::from_iter(names.iter().map(String::as_str).filter(|name| row.called(name).next().is_none()))
    };
    let first_rows = |delimiter| {
        Vec::from_iter(rows(&with_regular_quotes(text, delimiter), delimiter).take(ROWS_TRIED_MAX))
    };
    let candidates = delimiters(text).into_iter().flat_map(first_rows);
    let Some(row) = candidates.min_by_key(|row| (lacks(row).len(), row.cells.len() == 1, row.number)) else {
        return Problem::new(span, format!("the sheet `{path}` is empty"))
            .help(format!("it starts with a header, such as `{}`", names.join(",")));
    };
    let lacks = lacks(&row);
    let help = match lacks.iter().find_map(|name| closest(name, &row.cells)) {
        _ if row.cells.iter().any(|cell| cell.starts_with(UNCLOSED)) => {
            format!("row {} has a quote that is not closed", row.number)
        }
        Some(cell) => format!("row {} has `{}`; spell the variable and the column alike", row.number, cell),
        None => format!(
            "one row must name every variable, with commas, semicolons or tabs between; row {} has `{}`",
            row.number,
            Vec::from_iter(row.cells.iter().take(12).map(excerpt)).join("`, `")
        ),
    };
    problem(&lacks).help(help)
}
