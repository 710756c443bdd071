//! How names come to a level and leave it: from its closures, through the commons, and between a publisher and
//! its publication.

use ride_closure::{Family, Name, Pattern, Role, Value};

use super::facts::Certainty;
use super::job::{Job, News, Promise};
use super::level::Level;
use super::loops::Awaited;
use super::names::stem;
use crate::code::{Content, Input, Written};
use crate::identity::{is_open, spell, spell_pattern};

impl Level {
    /// Whether terminals and `find` see a name of this level.
    pub(super) fn is_seen(&self, name: &Name) -> bool {
        let role = self.plan.role(name.family);
        *role == Role::Open || *role == Role::Closed && self.scope == 0
    }

    /// Takes a result of one of its closures, now or when a publication has made it.
    pub(super) fn receive(&mut self, awaited: Awaited, job: &mut Job) {
        let Awaited { key: (id, binding), given } = &awaited;
        let entries = match &given.written {
            Ok(Written::One(content)) => vec![(stem(&given.names), content)],
            Ok(Written::Many(entries)) => entries_under(&given.names, entries).collect(),
            Ok(Written::Nothing) => return self.skip_names(&given.names, Certainty::Demanded, job),
            Err(_) => return self.awaited.push(awaited),
        };
        for (name, content) in entries {
            if self.is_seen(&name) {
                job.file((&self.statements[*id], binding), &name, content, &given.labels);
            }
            self.announce(name, Some(content.clone()), job);
        }
    }

    /// Takes the results that publications have made or given up.
    pub(super) fn collect(&mut self, job: &mut Job) {
        for mut awaited in std::mem::take(&mut self.awaited) {
            match awaited.poll(job) {
                Some(true) => self.receive(awaited, job),
                Some(false) => {
                    self.troubled.insert(awaited.key.0);
                    self.miss([awaited.given.names], job);
                }
                None => {
                    self.awaited.push(awaited);
                    continue;
                }
            }
            self.changes += 1;
        }
    }

    /// Gives a new publication its publisher's inputs and results.
    pub fn take_over(&mut self, inputs: &[Input], results: &[Result<Written, Promise>]) {
        let plan = self.plan.clone();
        let made = || plan.rules.iter().flat_map(|rule| &rule.results).map(|result| &result.template);
        for (&family, role) in &plan.roles {
            let name = Name { family, segments: Default::default() };
            let input = match role {
                Role::Input(at) => inputs[*at].clone(),
                Role::Result(at) => match &results[*at] {
                    Ok(Written::One(content)) => Input::One(content.clone()),
                    Ok(Written::Many(entries)) => {
                        let names = Pattern::from(&name);
                        let entries =
                            entries_under(&names, entries).map(|(name, content)| (name, content.clone()));
                        let mut entries = Vec::from_iter(entries);
                        entries.sort_by(|a, b| a.0.cmp(&b.0));
                        Input::Many(entries.into())
                    }
                    Ok(Written::Nothing) => {
                        self.store(name, None);
                        continue;
                    }
                    Err(_) => {
                        self.owed.extend(
                            made().find(|made| made.family == family).map(|made| (*at, made.clone())),
                        );
                        continue;
                    }
                },
                _ => continue,
            };
            match input {
                Input::One(content) => self.store(name, Some(content)),
                gather => drop(self.facts.gathers.insert(family, gather)),
            }
        }
    }

    /// Gives the publisher each result that is made, is skipped, or will never come.
    pub(super) fn hand_back(&mut self, job: &mut Job) {
        for (position, template) in std::mem::take(&mut self.owed) {
            let family = self.last_seen(template.family);
            let names = Pattern { family, segments: vec![None; template.segments.len()].into() };
            let entry = |(name, content): (&Name, &Option<Content>)| {
                Some((name.segments.last().map(Value::to_string), content.clone()?))
            };
            let mut entries = Vec::from_iter(self.facts.matching(names.clone()).filter_map(entry));
            let makes = |&id: &usize| {
                let rules = &self.plan.rules[id..super::names::inside(&self.plan, id).end];
                let mut results = rules.iter().flat_map(|rule| &rule.results);
                rules[0].within.is_none() && results.any(|result| result.template.family == template.family)
            };
            let is_over = (0..self.plan.rules.len()).filter(makes).all(|id| self.has_completed(id));
            let written = if entries.is_empty() && self.facts.skips(&names).is_some() {
                Some(Written::Nothing)
            } else if entries.is_empty() && !is_over {
                self.owed.push((position, template));
                continue;
            } else if !template.has_star() {
                entries.pop().map(|(_, content)| Written::One(content))
            } else {
                let entries = entries.into_iter().filter_map(|(name, content)| Some((name?, content)));
                (!self.facts.lacks(&names)).then(|| Written::many(entries))
            };
            job.handed.insert((self.scope, position), written);
        }
    }

    /// Learns what the other levels have done with the open families that it mentions.
    pub fn hear(&mut self, job: &Job) {
        let (plan, scope) = (self.plan.clone(), self.scope);
        let open = Vec::from_iter(plan.roles.keys().filter(|&&family| is_open(&plan, family)));
        let own = |spelt: &Value| {
            let Value::Text(spelt) = spelt else { return None };
            open.iter()
                .find(|family| plan.families[family.0 as usize] == **spelt)
                .map(|&&family: &&Family| family)
        };
        let name =
            |name: &Name| Some(Name { family: own(&name.segments[0])?, segments: name.segments[1..].into() });
        let pattern = |names: &Pattern| {
            Some(Pattern { family: own(names.segments[0].as_ref()?)?, segments: names.segments[1..].into() })
        };
        let first = if open.is_empty() { job.commons.len() } else { self.heard };
        for (at, (_, news)) in
            job.commons.iter().enumerate().skip(first).filter(|(_, (by, _))| *by != Some(scope))
        {
            match news {
                News::Block(spelt, content) => {
                    name(spelt).into_iter().for_each(|name| self.learn(name, content.clone()))
                }
                News::Skipped(names, certainty) => {
                    _ = pattern(names).map(|names| self.learn_skip(&names, *certainty))
                }
                News::Missing(names) => {
                    _ = pattern(names).map(|names| self.facts.miss(self.everywhere(&names)))
                }
                News::Unlinked(spelt) => {
                    if let Some(name) = name(spelt).filter(|_| at < self.born) {
                        self.facts.blocks.remove(&name);
                        self.facts.unlinked.insert(name);
                    }
                }
            }
        }
        self.heard = job.commons.len();
    }

    fn announce(&mut self, name: Name, content: Option<Content>, job: &mut Job) {
        if is_open(&self.plan, name.family) {
            job.tell(Some(self.scope), News::Block(spell(&self.plan, &name), content.clone()));
        }
        self.learn(name, content);
    }

    fn learn(&mut self, name: Name, content: Option<Content>) {
        self.store(name.clone(), content);
        self.show_below(&name);
    }

    pub(super) fn store(&mut self, name: Name, content: Option<Content>) {
        if self.facts.blocks.get(&name).is_none_or(|known| known.is_none() && content.is_some()) {
            self.facts.blocks.insert(name.clone(), content);
            self.fresh.push(name);
            self.changes += 1;
        }
    }

    pub(super) fn skip_names(&mut self, names: &Pattern, certainty: Certainty, job: &mut Job) {
        match names.as_name() {
            Some(name) if certainty == Certainty::Demanded => self.announce(name, None, job),
            _ => _ = self.skip_pattern(names, certainty, job),
        }
    }

    /// Tells whether that is news.
    pub(super) fn skip_pattern(&mut self, names: &Pattern, certainty: Certainty, job: &mut Job) -> bool {
        let is_news = self.learn_skip(names, certainty);
        if is_news && is_open(&self.plan, names.family) {
            job.tell(Some(self.scope), News::Skipped(spell_pattern(&self.plan, names), certainty));
        }
        is_news
    }

    fn learn_skip(&mut self, names: &Pattern, certainty: Certainty) -> bool {
        let is_news = self.facts.skipped.get(names).is_none_or(|known| *known < certainty);
        if is_news {
            self.facts.skipped.extend(self.everywhere(names).into_iter().map(|names| (names, certainty)));
            self.changes += 1;
        }
        is_news
    }

    /// Takes note of names that a failure keeps from being made. Tells whether that is news.
    pub(super) fn miss(&mut self, all: impl IntoIterator<Item = Pattern>, job: &mut Job) -> bool {
        let mut any = false;
        for names in all {
            let is_news = self.facts.miss(self.everywhere(&names));
            if is_news && is_open(&self.plan, names.family) {
                job.tell(Some(self.scope), News::Missing(spell_pattern(&self.plan, &names)));
            }
            any |= is_news;
        }
        any
    }
}

fn entries_under<'a>(
    names: &Pattern,
    entries: &'a [(String, Content)],
) -> impl Iterator<Item = (Name, &'a Content)> + use<'a> {
    let stem = stem(names);
    entries.iter().map(move |(entry, content)| {
        let mut name = stem.clone();
        name.segments.push(Value::text(entry));
        (name, content)
    })
}
