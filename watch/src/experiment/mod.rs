//! What a file says beside its rules: the events, the picks among them, and the model.

mod events;
mod fit;
pub(crate) mod syntax;

use ride_closure::reading::{Kind, Problem, Report, Source, Span, Token, identifier_length, lex};
use ride_closure::{Compiled, Diagnostics, Plan, Rule, Template, Value};
use serde::{Deserialize, Serialize};

use self::syntax::{Statement, Word};
use crate::model::{self, Net};
use crate::pattern::{PathPattern, Pattern};

/// A block of this family stops the program.
pub const STOP: &str = "Stop";
/// `Departure.0` tells of the first departure from the model.
pub const DEPARTURE: &str = "Departure";
/// `Events.k` are the parts of the list of events as it grows, and `Events` is the whole.
pub const EVENTS: &str = "Events";
const RESERVED: [&str; 3] = [STOP, DEPARTURE, EVENTS];

#[derive(Debug)]
pub struct Experiment {
    pub(crate) events: Vec<Event>,
    pub net: Option<Net>,
}

#[derive(Debug)]
pub(crate) struct Event {
    pub family: String,
    pub line: usize,
    /// Its segments. The first one counts.
    pub variables: Vec<String>,
    pub origin: Origin,
    /// Whether it gives blocks, or a pick of it does.
    pub needs_bytes: bool,
}

#[derive(Debug)]
pub(crate) enum Origin {
    Seen(Act),
    Pick(Pick),
}

/// Something that a program does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Act {
    Written(PathPattern),
    Read(PathPattern),
    Printed(Pattern),
    Logged(Pattern, PathPattern),
    Started(Pattern),
    Ended(Pattern),
    Connected(Pattern),
}

#[derive(Debug)]
pub(crate) struct Pick {
    pub which: Which,
    /// The event whose bytes it has.
    pub source: Mention,
    /// The event whose number it has.
    pub trigger: Mention,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Which {
    Previous,
    Next,
    /// The source is its own trigger.
    Every(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Mention {
    pub event: usize,
    /// None, or one for each segment.
    pub variables: Vec<String>,
}

/// A file's statements for `ride watch`, before its rules are compiled.
pub struct Statements {
    source: Source,
    tokens: Vec<Token>,
    statements: Vec<Statement>,
    /// Where each stands, also those with errors.
    spans: Vec<Span>,
    report: Report,
}

impl Statements {
    /// Nothing if there are none.
    pub fn find(file: &str, text: &str) -> Option<Self> {
        let may_have_one = ["event", "stage", "model"].iter().any(|keyword| text.contains(keyword));
        may_have_one.then(|| Self::read(file, text)).filter(|found| !found.spans.is_empty())
    }

    pub fn read(file: &str, text: &str) -> Self {
        let (source, mut report) = (Source::new(file, text), Report::default());
        let text = &source.text;
        // The compiler reports what is wrong with the tokens of the rules.
        let tokens = lex(text, Span::new(0, text.len()), &mut Report::default());
        let (mut statements, mut spans) = (Vec::new(), Vec::new());
        for own in syntax::find(text, &tokens) {
            let span = own[0].span.to(own[own.len() - 1].span);
            if own.iter().any(|token| token.kind == Kind::Bad) {
                lex(text, span, &mut report);
            } else {
                statements.extend(report.take(syntax::parse(text, own)));
            }
            spans.push(span);
        }
        Self { source, tokens, statements, spans, report }
    }

    /// The file with blanks in their place, or their errors of syntax.
    pub fn rules(&mut self) -> Result<String, Diagnostics> {
        if self.report.error_count() > 0 {
            return Err(std::mem::take(&mut self.report).finish(self.source.clone()));
        }
        let (text, mut rules, mut at) = (&self.source.text, String::new(), 0);
        for span in &self.spans {
            rules += &text[at..span.start()];
            rules.extend(text[span.range()].chars().map(|c| if c == '\n' { c } else { ' ' }));
            at = span.end();
        }
        Ok(rules + &text[at..])
    }

    /// For a command that cannot watch.
    pub fn refusal(self) -> Diagnostics {
        let problem =
            Problem::new(self.spans.first().copied(), "only `ride watch` runs a program with events");
        let mut report = Report::default();
        report.error(problem.help("as in `ride watch FILE -- COMMAND`"));
        report.finish(self.source)
    }

    /// With what the [rules](Self::rules) have been compiled to, which gets further warnings.
    pub fn resolve(self, Compiled { plan, warnings, .. }: &mut Compiled) -> Result<Experiment, Diagnostics> {
        let Self { source, mut tokens, statements, spans, mut report } = self;
        tokens.retain(|token| {
            let at = spans.partition_point(|span| span.end() <= token.span.start());
            spans.get(at).is_none_or(|span| token.span.start() < span.start())
        });
        let events = events::resolve(&statements, plan, &source, &mut report);
        let mut net = None;
        if report.error_count() == 0 {
            net = model::compile(&statements, &events, plan, &source, &mut report);
            fit::check(&events, plan, &source, &tokens, &mut report);
        }
        if report.error_count() > 0 {
            return Err(report.finish(source));
        }
        warnings.join(report.finish(source));
        Ok(Experiment { events, net })
    }
}

impl Experiment {
    pub fn event_count(&self) -> usize {
        self.events.len()
    }

    /// Whether a rule reads the blocks of this event, or of a pick of it.
    pub fn is_read(&self, event: usize, plan: &Plan) -> bool {
        let is_input = |input: &Template| plan.families[input.family.0 as usize] == self.events[event].family;
        let picks = |other: &Event| matches!(&other.origin, Origin::Pick(pick) if pick.source.event == event);
        plan.rules.iter().flat_map(Rule::inputs).any(is_input)
            || self.events.iter().enumerate().any(|(at, other)| picks(other) && self.is_read(at, plan))
    }
}

impl Event {
    /// It gives no block.
    pub fn is_private(&self) -> bool {
        self.family.starts_with('_')
    }
}

/// Whether an event may have this name.
pub fn is_family(text: &str) -> bool {
    !text.is_empty() && identifier_length(text) == text.len() && !RESERVED.contains(&text)
}

fn param<'p>(plan: &'p Plan, name: &str) -> Result<&'p Value, String> {
    match plan.params.iter().find(|param| param.name == name).map(|param| &param.values[..]) {
        Some([value]) => Ok(value),
        Some(_) => Err(format!("the param `{name}` is a list")),
        None => Err(format!(
            "`{name}` is no param; a variable has no capital letter, and the environment is not read"
        )),
    }
}

/// A number or a param.
pub(crate) fn count(plan: &Plan, word: &Word) -> Result<u64, Problem> {
    let Word { text, span } = word;
    let value = match text.starts_with(|c: char| c.is_ascii_digit()) {
        true => Value::text(text),
        false => param(plan, text)
            .map_err(|_| Problem::new(*span, format!("`{text}` is neither a number nor a param with one")))?
            .clone(),
    };
    let count = value.as_int().and_then(|count| count.try_into().ok());
    count.ok_or_else(|| Problem::new(*span, format!("{} is no count", value.quoted())))
}
