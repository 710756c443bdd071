//! Errors and warnings: how the passes collect them, and how users see them.

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::Serialize;

use crate::limits::DIAGNOSTICS_MAX;
use crate::source::{Source, Span};

/// Errors and warnings, in the order of the text. It serialises as a list of [`Diagnostic`].
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub struct Diagnostics {
    list: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    /// Absent for a fault outside the text, such as one in `--set`.
    pub place: Option<Place>,
    /// A likely fix.
    pub help: Option<String>,
    /// Other places that have a part in it.
    pub related: Vec<Related>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// Lines and columns count from 1, columns in characters. The end is left out.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
    #[serde(skip)]
    span: Span,
    #[serde(skip)]
    source: Arc<Source>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Related {
    pub message: String,
    pub place: Place,
}

impl Diagnostics {
    /// As a terminal shows them, each with `file:line:column`, its line and a likely fix. Ends in a newline,
    /// unless there are none. `Display` gives the same without colour.
    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let shown = self.list.iter().map(|diagnostic| renderer.render(&[Self::group(diagnostic)]) + "\n");
        shown.collect::<Vec<_>>().join("\n")
    }

    pub fn list(&self) -> &[Diagnostic] {
        &self.list
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Adds those of another reading of the same file.
    pub fn join(&mut self, other: Self) {
        self.list.extend(other.list);
        self.list.sort_by_key(|diagnostic| diagnostic.place.as_ref().map(|place| (place.line, place.column)));
    }

    fn group(diagnostic: &Diagnostic) -> Group<'_> {
        let level = match diagnostic.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut group = Group::with_title(level.primary_title(&diagnostic.message));
        if let Some(place) = &diagnostic.place {
            // The renderer measures every line that it is given, so it gets only those between the marks.
            let spans = diagnostic.related.iter().map(|related| related.place.span);
            let first = spans.clone().map(Span::start).fold(place.span.start(), usize::min);
            let last = spans.map(Span::end).fold(place.span.end(), usize::max);
            let (start, end) = (place.source.line_around(first).start, place.source.line_around(last).end);
            let within = |place: &Place| place.span.start() - start..place.span.end() - start;
            let related = diagnostic
                .related
                .iter()
                .map(|related| AnnotationKind::Context.span(within(&related.place)).label(&related.message));
            let snippet = Snippet::source(&place.source.text[start..end])
                .path(&place.file)
                .line_start(place.source.line(start))
                .annotation(AnnotationKind::Primary.span(within(place)))
                .annotations(related);
            group = group.element(snippet);
        }
        group.elements(diagnostic.help.iter().map(|help| Level::HELP.message(help)))
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Diagnostics {}

/// A diagnostic as a pass states it, before its lines and columns are known.
#[derive(Debug)]
pub struct Problem {
    message: String,
    span: Option<Span>,
    help: Option<String>,
    related: Vec<(Span, String)>,
}

impl Problem {
    pub fn new(span: impl Into<Option<Span>>, message: impl Into<String>) -> Self {
        Self { message: message.into(), span: span.into(), help: None, related: Vec::new() }
    }

    /// Something that the language has and this version cannot run.
    pub fn unsupported(span: Span, what: &str) -> Self {
        Self::new(span, format!("this version does not support {what}"))
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        self.maybe_help(Some(help.into()))
    }

    /// Gives the help unless there is one already, so the likeliest fix goes first.
    pub fn maybe_help(mut self, help: Option<String>) -> Self {
        self.help = self.help.or(help);
        self
    }

    /// Offers the candidate that is spelt most like `word`, if one is close.
    pub fn suggest<'a>(self, word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        self.maybe_help(closest(word, candidates).map(|candidate| format!("did you mean `{candidate}`?")))
    }

    pub fn related(mut self, span: Span, message: impl Into<String>) -> Self {
        if Some(span) != self.span {
            self.related.push((span, message.into()));
        }
        self
    }
}

/// The problems found so far. It keeps the first [`DIAGNOSTICS_MAX`] of each severity, and counts all errors.
pub struct Report {
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
    error_count: usize,
    errors_max: usize,
    warnings_max: usize,
}

impl Default for Report {
    fn default() -> Self {
        Self { warnings_max: DIAGNOSTICS_MAX, ..Self::brief(DIAGNOSTICS_MAX) }
    }
}

impl Report {
    /// Keeps only so many errors, and no warning.
    pub fn brief(errors_max: usize) -> Self {
        Self { errors: Vec::new(), warnings: Vec::new(), error_count: 0, errors_max, warnings_max: 0 }
    }

    pub fn error(&mut self, problem: Problem) {
        self.error_with(|| problem);
    }

    /// For an error that is costly to word, such as one that searches the whole program for a fix.
    pub fn error_with(&mut self, problem: impl FnOnce() -> Problem) {
        if !self.is_full() {
            self.errors.push(problem());
        }
        self.error_count += 1;
    }

    pub fn warn(&mut self, problem: Problem) {
        if self.takes_warnings() {
            self.warnings.push(problem);
        }
    }

    pub fn takes_warnings(&self) -> bool {
        self.warnings.len() < self.warnings_max
    }

    /// The value, or else nothing, with the error recorded.
    pub fn take<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.error(problem)).ok()
    }

    pub fn error_count(&self) -> usize {
        self.error_count
    }

    pub fn is_full(&self) -> bool {
        self.errors.len() >= self.errors_max
    }

    /// The errors as plain text of a bounded size, for a source that the user cannot open.
    pub fn summary(mut self, source: &Source) -> String {
        const CHARS_MAX: usize = 300;
        const BYTES_AROUND: usize = 60;
        let clip = |text: &str| match text.char_indices().nth(CHARS_MAX) {
            Some((end, _)) => printable(&text[..end]) + "…",
            None => printable(text),
        };
        self.errors.sort_by_key(|problem| problem.span.map(Span::start));
        let mut lines = Vec::new();
        for Problem { message, span, help, .. } in &self.errors {
            if let Some(at) = span.map(Span::start) {
                let line = source.line_around(at);
                let start = source.text.ceil_char_boundary(at.saturating_sub(BYTES_AROUND).max(line.start));
                let end = source.text.floor_char_boundary(line.end.min(at + BYTES_AROUND));
                let dots = |is_cut: bool| if is_cut { "…" } else { "" };
                let text = clip(source.text[start..end].trim());
                lines.push(format!("line {}: {}", source.line(at), clip(message)));
                lines.push(format!("  | {}{text}{}", dots(start > line.start), dots(end < line.end)));
            } else {
                lines.push(clip(message));
            }
            lines.extend(help.iter().map(|help| format!("  help: {}", clip(help))));
        }
        let left_out = self.error_count - self.errors.len();
        lines.extend((left_out > 0).then(|| format!("and {}", count(left_out, "more error"))));
        lines.join("\n")
    }

    pub fn finish(self, source: Source) -> Diagnostics {
        let left_out = self.error_count - self.errors.len();
        let errors = self.errors.into_iter().map(|problem| (Severity::Error, problem));
        let warnings = self.warnings.into_iter().map(|problem| (Severity::Warning, problem));
        let mut problems: Vec<_> = errors.chain(warnings).collect();
        problems.sort_by_key(|(_, problem)| problem.span.map(Span::start));
        if left_out > 0 {
            problems.push((
                Severity::Error,
                Problem::new(None, format!("and {}", count(left_out, "more error"))),
            ));
        }
        let source = Arc::new(source);
        let place = |span: Span| Place {
            file: source.file.clone(),
            line: source.line(span.start()),
            column: source.column(span.start()),
            end_line: source.line(span.end()),
            end_column: source.column(span.end()),
            span,
            source: source.clone(),
        };
        let related =
            |(span, message): (Span, String)| Related { message: printable(&message), place: place(span) };
        let diagnostic = |(severity, problem): (Severity, Problem)| Diagnostic {
            severity,
            message: printable(&problem.message),
            place: problem.span.map(place),
            help: problem.help.as_deref().map(printable),
            related: problem.related.into_iter().map(related).collect(),
        };
        Diagnostics { list: problems.into_iter().map(diagnostic).collect() }
    }
}

/// `1 closure`, `3 closures`.
pub fn count(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// The start of a text, on one line, for a message or a table.
pub(crate) fn excerpt(text: &str) -> String {
    const CHARS_MAX: usize = 48;
    let words = text.split_whitespace().flat_map(|word| [" ", word]).skip(1);
    let mut chars = words.flat_map(str::chars);
    let start: String = chars.by_ref().take(CHARS_MAX).collect();
    if chars.next().is_some() { start + "…" } else { start }
}

/// The candidate that is fewest edits from `word`, letter case aside, if it is close enough to be meant.
pub(crate) fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // These keep the search short in a generated program.
    const CHARS_MAX: usize = 100;
    const CANDIDATES_MAX: usize = 10_000;
    let (lower, length) = (word.to_lowercase(), word.chars().count());
    let edits_max = (length / 3).max(usize::from(length > 1));
    let comparable = |candidate: &&str| {
        *candidate != word && length <= CHARS_MAX && candidate.chars().count().abs_diff(length) <= edits_max
    };
    let candidates = candidates.into_iter().filter(comparable).take(CANDIDATES_MAX);
    let scored =
        candidates.map(|candidate| (strsim::osa_distance(&lower, &candidate.to_lowercase()), candidate));
    scored.filter(|(edits, _)| *edits <= edits_max).min().map(|(_, candidate)| candidate)
}

/// Messages quote file names and strings, whose control characters must not reach a terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
