//! The plan's families, and the role of each.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Origin;
use super::scope::Scope;
use crate::diagnostic::{Problem, Report, excerpt};
use crate::source::Span;
use crate::syntax::{self, Name, NameKind, Term, Word};
use crate::{Family, Publisher, Role, Search, Text, Value, local_path, normal_path};

pub struct Families<'a, 's> {
    origin: Origin<'a>,
    pub names: Vec<String>,
    pub roles: BTreeMap<Family, Role>,
    /// The families that statements name with an identifier, apart from those made again after an `unlink`.
    named: FxHashMap<&'s str, Family>,
    queries: FxHashMap<&'s str, Family>,
    /// The publisher's inputs and results, by local name. It is filled when the first is needed.
    locals: BTreeMap<String, Local>,
}

/// What an `@` name stands for.
struct Local {
    role: Role,
    is_many: bool,
    exists: bool,
    family: Option<Family>,
    made_at: Option<Span>,
}

/// How a statement uses a name.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Reads,
    Makes,
}

impl<'a, 's> Families<'a, 's> {
    pub fn new(origin: Origin<'a>) -> Self {
        let (names, roles, named, queries, locals) = Default::default();
        Self { origin, names, roles, named, queries, locals }
    }

    pub fn add(&mut self, spelling: String, role: Role) -> Family {
        let family = Family(self.names.len() as u32);
        self.names.push(spelling);
        if role != Role::Closed {
            self.roles.insert(family, role);
        }
        family
    }

    pub fn spelling(&self, family: Family) -> &str {
        &self.names[family.0 as usize]
    }

    pub fn open(&mut self, word: Word<'s>, report: &mut Report) {
        if word.text.starts_with('_') {
            let problem = Problem::new(word.span, format!("`{}` cannot be open", word.text));
            return report.error(problem.help("a family that starts with `_` is private; drop the `_`"));
        }
        let family = self.intern(word.text, |_| Role::Open);
        self.roles.insert(family, Role::Open);
    }

    /// The family that an identifier names outside every `unlink`.
    pub fn named(&mut self, word: Word<'s>, report: &mut Report) -> Family {
        self.intern(word.text, |origin| match origin {
            _ if word.text.starts_with('_') => Role::Closed,
            Origin::Program => Role::Closed,
            Origin::OpenProgram => Role::Open,
            Origin::Publication(publisher) => {
                if (publisher.is_closed)(word.text) {
                    let name = excerpt(word.text);
                    let message = format!("the family `{name}` belongs to the program, and is not open");
                    report.error(Problem::new(word.span, message).help(format!(
                        "add `open {name};` to the program, or use a private family such as `_{name}`"
                    )));
                }
                Role::Open
            }
        })
    }

    /// The family of a `find` input or an `@` name, and whether it stands for many blocks.
    pub fn special(&mut self, name: &Name<'s>, usage: Usage, scope: &mut Scope) -> (Family, bool) {
        let found = match (name.kind, self.origin) {
            (NameKind::Find, Origin::Publication(_)) => {
                Err(Problem::new(name.span, "a published closure cannot have a `find` input")
                    .help("let the program search, and hand the blocks to the publisher"))
            }
            (NameKind::Find, _) => self.query(name, usage).map(|family| (family, true)),
            (_, Origin::Publication(publisher)) => self.local(name, usage, publisher, scope),
            _ => Err(Problem::new(name.span, "an `@` name has a meaning only in published closures")
                .help("there it is an input or a result of the closure that published them")),
        };
        found.unwrap_or_else(|problem| {
            scope.error(problem);
            // No identifier is empty, so the checks know to pass over this family.
            (self.intern("", |_| Role::Closed), false)
        })
    }

    fn intern(&mut self, name: &'s str, role: impl FnOnce(Origin) -> Role) -> Family {
        if let Some(&family) = self.named.get(name) {
            return family;
        }
        let family = self.add(name.to_owned(), role(self.origin));
        self.named.insert(name, family);
        family
    }

    fn query(&mut self, name: &Name<'s>, usage: Usage) -> Result<Family, Problem> {
        if usage == Usage::Makes {
            let problem = Problem::new(name.span, "`find` is an input, and cannot be a result");
            return Err(problem.help("give a result words to be found by, as in `with label = 'hot'`"));
        }
        let terms = if let [syntax::Segment::One(expr)] = &name.segments[..] { &expr.terms[..] } else { &[] };
        let &[Term::String(query)] = terms else {
            return Err(Problem::new(name.span, "`find` takes one query in quotes")
                .help("write it like `find.'frame AND hot'`"));
        };
        if let Some(&family) = self.queries.get(query.text) {
            return Ok(family);
        }
        Search::parse(query.text).map_err(|error| {
            let at = query.text.floor_char_boundary(error.offset);
            let length = query.text[at..].chars().next().map_or(0, char::len_utf8);
            Problem::new(query.part(at, at + length), format!("in this query, {}", error.message))
        })?;
        let spelling = format!("find.{}", Value::Text(query.text.to_owned().into()).quoted());
        let family = self.add(spelling, Role::Find(query.text.to_owned()));
        self.queries.insert(query.text, family);
        Ok(family)
    }

    fn local(
        &mut self,
        name: &Name<'s>,
        usage: Usage,
        publisher: &Publisher,
        scope: &Scope,
    ) -> Result<(Family, bool), Problem> {
        if self.locals.is_empty() {
            self.locals = locals(publisher);
        }
        let (path, next) = (normal_path(name.family.text), Family(self.names.len() as u32));
        let shown = || format!("`@{}`", excerpt(name.family.text));
        let Some(local) = self.locals.get_mut(&path) else {
            let message = format!("the publisher has no input or result with the local name of {}", shown());
            let known: Vec<_> = self.locals.keys().map(String::as_str).take(20).collect();
            let stem = path.rsplit_once('.').and_then(|(stem, _)| self.locals.get(stem));
            let help = match stem {
                Some(stem) if stem.is_many => {
                    "an `@` name stands for a gather or a scatter as a whole".to_owned()
                }
                _ if known.is_empty() => "the publisher has neither inputs nor results".to_owned(),
                _ => format!("its local names are `{}`", known.join("`, `")),
            };
            return Err(Problem::new(name.span, message).help(help));
        };
        let refuse = |message: String, help: &str| Err(Problem::new(name.span, message).help(help));
        if !matches!((&name.segments[..], local.is_many), ([], _) | ([syntax::Segment::Star(_)], true)) {
            return refuse(
                format!("{} takes no segments", shown()),
                "it stands for the whole input or result",
            );
        }
        if usage == Usage::Makes {
            if matches!(local.role, Role::Input(_)) {
                let message = format!("{} is an input of the publisher, so it cannot be made", shown());
                return refuse(message, "only a result that the publisher left unwritten can");
            }
            if local.exists {
                let message = format!("the publisher has written {} itself", shown());
                return refuse(message, "to hand a result on, leave it unwritten");
            }
            if let Some(first) = local.made_at.replace(name.span) {
                let problem = Problem::new(name.span, format!("{} is made twice", shown()));
                return Err(problem.related(first, "also made here").help("a name has one maker"));
            }
            if scope.in_loop {
                let message = format!("{} cannot be made inside a loop", shown());
                return refuse(message, "carry a private name, and link the result to it below the loop");
            }
        }
        let found = (*local.family.get_or_insert(next), local.is_many);
        if found.0 == next {
            let role = local.role.clone();
            self.add(format!("@{path}"), role);
        }
        Ok(found)
    }
}

fn locals(publisher: &Publisher) -> BTreeMap<String, Local> {
    let rule = &publisher.plan.rules[publisher.rule];
    let entry = |text: &Text, role, is_many, exists| {
        let local = Local { role, is_many, exists, family: None, made_at: None };
        Some((local_path(text, publisher.binding).ok()?, local))
    };
    let group = rule.alternatives.get(publisher.alternative).into_iter().flatten();
    let inputs = (rule.input_locals.iter().zip(group).enumerate())
        .map(|(position, (local, input))| entry(local, Role::Input(position), input.is_many(), true));
    let results = rule.results.iter().enumerate().map(|(position, result)| {
        let is_written = publisher.written.get(position) == Some(&true);
        entry(&result.local, Role::Result(position), result.template.is_many(), is_written)
    });
    inputs.chain(results).flatten().collect()
}
