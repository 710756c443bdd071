//! From the statements `event` to events: their patterns, their variables, and what picks refer to.

use ride_closure::Plan;
use ride_closure::reading::{Problem, Report, SEGMENTS_MAX, Source};

use super::syntax::{Definition, Name, Statement, Word};
use super::{Act, Event, Mention, Origin, Pick, RESERVED, Which, count, param};
use crate::pattern::{self, PathPattern, Pattern, Piece};

/// Each thing that a program does is tried on all of them.
const EVENTS_MAX: usize = 1000;

type Resolved<T> = Result<T, Problem>;

/// Those with an error are left out, and so are picks of those.
pub fn resolve(statements: &[Statement], plan: &Plan, source: &Source, report: &mut Report) -> Vec<Event> {
    let (mut events, mut faulty) = (Vec::new(), Vec::new());
    for statement in statements {
        let Statement::Event(name, definition) = statement else { continue };
        if events.len() + faulty.len() == EVENTS_MAX {
            report.error(Problem::new(name.family.span, format!("a file has at most {EVENTS_MAX} events")));
            break;
        }
        let follows_a_fault = match definition {
            Definition::Previous(a, b) | Definition::Next(a, b) => vec![a, b],
            Definition::Every(_, source) => vec![source],
            Definition::Seen(..) => Vec::new(),
        };
        let follows_a_fault = follows_a_fault.iter().any(|name| faulty.contains(&&name.family.text));
        let origin = || check_name(name, &events).and_then(|()| origin(name, definition, &events, plan));
        match (!follows_a_fault).then(|| report.take(origin())).flatten() {
            Some(origin) => events.push(Event {
                family: name.family.text.clone(),
                line: source.line(name.family.span.start()),
                variables: texts(&name.variables),
                origin,
                needs_bytes: !name.family.text.starts_with('_'),
            }),
            None => faulty.push(&name.family.text),
        }
    }
    for at in (0..events.len()).rev() {
        if let Event { origin: Origin::Pick(Pick { source, .. }), needs_bytes: true, .. } = &events[at] {
            let source = source.event;
            events[source].needs_bytes = true;
        }
    }
    events
}

fn texts(words: &[Word]) -> Vec<String> {
    words.iter().map(|word| word.text.clone()).collect()
}

fn check_name(name: &Name, events: &[Event]) -> Resolved<()> {
    let Word { text: family, span } = &name.family;
    let problem = |message: String| Problem::new(*span, message);
    if RESERVED.contains(&family.as_str()) {
        Err(problem(format!("`{family}` is a family of `ride watch` itself"))
            .help("give the event another name"))
    } else if let Some(twin) = events.iter().find(|event| event.family == *family) {
        Err(problem(format!("line {} has an event `{family}` already", twin.line)))
    } else if name.variables.is_empty() {
        let help = format!("write `{family}.n`; the first one is then `{family}.0`");
        Err(problem("an event's name needs a segment that counts".to_owned()).help(help))
    } else if name.variables.len() > SEGMENTS_MAX {
        Err(problem(format!("a name has at most {SEGMENTS_MAX} segments")))
    } else {
        check_variables(name)
    }
}

fn check_variables(name: &Name) -> Resolved<()> {
    for (at, Word { text, span }) in name.variables.iter().enumerate() {
        if text.contains(char::is_uppercase) {
            return Err(Problem::new(
                *span,
                format!("`{text}` is no variable, since it has a capital letter"),
            ));
        } else if name.variables[..at].iter().any(|earlier| earlier.text == *text) {
            return Err(Problem::new(*span, format!("`{text}` stands twice in this name")));
        }
    }
    Ok(())
}

fn origin(name: &Name, definition: &Definition, events: &[Event], plan: &Plan) -> Resolved<Origin> {
    let (which, source, trigger) = match definition {
        Definition::Seen(verb, pattern, path) => {
            return act(name, verb, pattern, path.as_ref(), plan).map(Origin::Seen);
        }
        Definition::Previous(source, trigger) => (Which::Previous, source, trigger),
        Definition::Next(source, trigger) => (Which::Next, source, trigger),
        Definition::Every(word, source) => match count(plan, word)? {
            0 => return Err(Problem::new(word.span, "`every` needs a count above 0")),
            count => (Which::Every(count), source, source),
        },
    };
    let pick = Pick { which, source: mention(source, events)?, trigger: mention(trigger, events)? };
    let (counter, counted) = (&name.variables[0], &trigger.family.text);
    let is_the_counter = match pick.trigger.variables.first() {
        Some(first) => *first == counter.text,
        None => !pick.source.variables.contains(&counter.text),
    };
    if !is_the_counter {
        let problem =
            Problem::new(counter.span, format!("a pick's first segment is the number of its `{counted}`"));
        return Err(problem.help(format!("use the variable that stands first behind `{counted}`")));
    }
    let help = "write the events after `=` with their segments, as in `previous Array.k.step on Log.n`";
    check_bound(name, &[&pick.source.variables[..], &pick.trigger.variables].concat(), |_| help.to_owned())?;
    Ok(Origin::Pick(pick))
}

fn mention(name: &Name, events: &[Event]) -> Resolved<Mention> {
    let Word { text: family, span } = &name.family;
    let event = events.iter().position(|event| event.family == *family).ok_or_else(|| {
        Problem::new(*span, format!("no event `{family}` stands above this one"))
            .suggest(family, events.iter().map(|event| event.family.as_str()))
    })?;
    let declared = &events[event].variables;
    if !name.variables.is_empty() && name.variables.len() != declared.len() {
        let problem = Problem::new(*span, format!("this event is `{family}.{}`", declared.join(".")));
        return Err(problem.help("write all of its segments, or none"));
    }
    check_variables(name).map(|()| Mention { event, variables: texts(&name.variables) })
}

fn check_bound(name: &Name, bound: &[String], help: impl Fn(&str) -> String) -> Resolved<()> {
    let Some(Word { text, span }) = name.variables[1..].iter().find(|word| !bound.contains(&word.text))
    else {
        return Ok(());
    };
    let problem = Problem::new(*span, format!("nothing binds `{text}`"));
    Err(problem.suggest(text, bound.iter().map(String::as_str)).help(help(text)))
}

fn act(name: &Name, verb: &Word, pattern: &Word, path: Option<&Word>, plan: &Plan) -> Resolved<Act> {
    let mut bound = Vec::new();
    let mut pieces = |word: &Word| {
        let pieces = pattern::pieces(&word.text, |name| param(plan, name).map(ToString::to_string));
        let pieces = pieces.map_err(|why| Problem::new(word.span, why))?;
        let variable =
            |piece: &Piece| if let Piece::Variable(name) = piece { Some(name.clone()) } else { None };
        bound.extend(pieces.iter().filter_map(variable));
        Resolved::Ok(pieces)
    };
    let as_path = |word: &Word, pieces: &[Piece]| {
        if word.text.contains('*') {
            let problem = Problem::new(word.span, "a path has no `*`");
            return Err(problem.help("write a variable in its place, as in 'out/$f.bin'"));
        }
        if word.text.starts_with("~/") {
            return Err(Problem::new(word.span, "a path has no `~`")
                .help("write the folder out, or give it as a param"));
        }
        PathPattern::new(pieces).map_err(|why| Problem::new(word.span, why))
    };
    let (first, fault) = (pieces(pattern)?, |why| Problem::new(pattern.span, why));
    let act = match (verb.text.as_str(), path) {
        ("written", _) => Act::Written(as_path(pattern, &first)?),
        ("read", _) => Act::Read(as_path(pattern, &first)?),
        ("line", Some(path)) => {
            Act::Logged(Pattern::line(&first).map_err(fault)?, as_path(path, &pieces(path)?)?)
        }
        ("line", None) => Act::Printed(Pattern::line(&first).map_err(fault)?),
        ("started", _) => Act::Started(Pattern::command(&first).map_err(fault)?),
        ("ended", _) => Act::Ended(Pattern::command(&first).map_err(fault)?),
        _ => Act::Connected(Pattern::address(&first).map_err(fault)?),
    };
    let (family, counter) = (&name.family.text, &name.variables[0]);
    if bound.contains(&counter.text) {
        let fresh = if bound.iter().any(|variable| variable == "n") { "count" } else { "n" };
        let problem = Problem::new(counter.span, "an event's first segment counts, so no pattern binds it");
        return Err(problem.help(format!("write `{family}.{fresh}.{}`", texts(&name.variables).join("."))));
    }
    check_bound(name, &bound, |variable| format!("put `${{{variable}}}` into the pattern")).map(|()| act)
}
