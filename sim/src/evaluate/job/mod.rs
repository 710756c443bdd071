//! What all the levels of a job share: its open names, its claims, and what it comes to.

mod attempt;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ride_closure::{Binding, Card, Code, Name, Pattern, PatternIndex, Plan, Role, Search};
use ride_site::JobState;

use super::facts::Certainty;
use super::level::Level;
use super::names::{results, save_path};
use super::witness::Unexplained;
use super::{Evaluation, Fate, PassedOver, TooLarge, Witness};
use crate::Addition;
use crate::code::{self, Content, Input, Written};
use crate::identity::{Closure, Statement, is_open, spell_pattern, spell_typed, typed};

/// A position in [`Job::closures`].
pub type Ticket = usize;

/// A position among the levels.
pub type Scope = usize;

pub struct Job<'a> {
    pub limit: usize,
    /// What has become of open names, in order, with the level that it came from. Its names are spelt.
    pub commons: Vec<(Option<Scope>, News)>,
    /// Levels that have not been looked at yet.
    pub born: Vec<Level>,
    /// What publications have made of the results that they were handed. `None` will never come.
    pub handed: BTreeMap<Promise, Option<Written>>,
    /// The open names that a `*` or a standing query is done with.
    pub shut: Vec<Pattern>,
    /// Whether a closure failed while others could still run, so that no `*` over an open family fires.
    pub barred: bool,
    pub stuck: Option<Certainty>,
    /// Whether a loop's condition was no truth.
    pub faulted: bool,
    /// Whether a loop went on past a skip that the contract leaves open, so that a run need not have followed.
    pub doubtful: bool,
    plan: Arc<Plan>,
    witness: Option<&'a Witness>,
    unexplained: Unexplained<'a>,
    count: usize,
    scopes: usize,
    closures: Vec<(Closure, Fate)>,
    passed_over: Vec<(Ticket, Scope, Vec<Input>)>,
    unfounded: Vec<Closure>,
    open_claims: PatternIndex<Ticket>,
    equals: BTreeSet<String>,
    paths: BTreeMap<String, Ticket>,
    /// Closures that share a name or a path. A skipped closure never starts, so its clash may go unseen.
    rivals: BTreeMap<Ticket, Certainty>,
    saves: BTreeMap<String, Content>,
    kept: BTreeMap<Name, Content>,
    labelled: BTreeMap<Name, (Card, Content)>,
    late: bool,
}

pub enum News {
    /// `None` for a skipped block.
    Block(Name, Option<Content>),
    Skipped(Pattern, Certainty),
    Missing(Pattern),
    Unlinked(Name),
}

/// A publication, and the position of a result that it was handed.
pub type Promise = (Scope, usize);

/// Where a closure stands.
pub struct Place<'a> {
    pub scope: Scope,
    /// The plan whose params and code files its publications see.
    pub setting: &'a Arc<Plan>,
    /// The claims to the names that only its level or its round can make.
    pub claims: &'a mut PatternIndex<Ticket>,
}

/// A complete alternative, without its gate.
pub struct Group {
    pub alternative: usize,
    pub inputs: Vec<Input>,
    /// If not, it is open whether it fires, so the run decides.
    pub must_fire: bool,
}

/// What a closure that succeeded gives for one result.
pub struct Given {
    pub names: Pattern,
    pub written: Result<Written, Promise>,
    pub labels: String,
}

impl Given {
    /// Skips them all.
    pub fn nothing(names: Vec<Pattern>) -> Vec<Self> {
        names
            .into_iter()
            .map(|names| Self { names, written: Ok(Written::Nothing), labels: String::new() })
            .collect()
    }
}

impl<'a> Job<'a> {
    pub fn new(plan: &Arc<Plan>, witness: Option<&'a Witness>, limit: usize) -> Self {
        Self {
            limit,
            commons: Vec::new(),
            born: Vec::new(),
            handed: BTreeMap::new(),
            shut: Vec::new(),
            barred: false,
            stuck: None,
            faulted: false,
            doubtful: false,
            plan: plan.clone(),
            witness,
            unexplained: Unexplained::new(witness),
            count: 0,
            scopes: 0,
            closures: Vec::new(),
            passed_over: Vec::new(),
            unfounded: Vec::new(),
            open_claims: PatternIndex::default(),
            equals: BTreeSet::new(),
            paths: BTreeMap::new(),
            rivals: BTreeMap::new(),
            saves: BTreeMap::new(),
            kept: BTreeMap::new(),
            labelled: BTreeMap::new(),
            late: false,
        }
    }

    pub fn add(&mut self, addition: &Addition) {
        match addition {
            Addition::Put { name, path } => {
                self.tell(None, News::Block(spell_typed(name), code::load(path).ok()));
            }
            Addition::Program(program) => _ = self.bear(&program.plan, &program.plan),
        }
    }

    fn bear(&mut self, plan: &Arc<Plan>, setting: &Arc<Plan>) -> &mut Level {
        self.scopes += 1;
        self.born.push_mut(Level::of_scope(self.scopes, plan, setting, self.commons.len()))
    }

    /// Counts one more closure, whatever becomes of it.
    pub fn count(&mut self) -> Result<(), TooLarge> {
        self.count += 1;
        if self.count > self.limit { Err(TooLarge(self.limit)) } else { Ok(()) }
    }

    pub fn tell(&mut self, scope: Option<Scope>, news: News) {
        if let News::Block(name, Some(_)) = &news {
            self.late |= self.shut.iter().any(|names| names.overlaps(&name.into()));
        }
        self.commons.push((scope, news));
    }

    /// Takes note of a block that terminals and `find` can name.
    pub fn file(&mut self, closure: (&Statement, &Binding), name: &Name, content: &Content, labels: &str) {
        let (statement, rule) = (closure.0, closure.0.rule());
        let given = rule.options.label.as_ref().and_then(|label| label.render(closure.1));
        if !rule.options.keep && self.kept.is_empty() && given.is_none() && labels.is_empty() {
            return;
        }
        // A `find` does not see a name that is made again after an `unlink`.
        let is_remade =
            statement.plan.families.split_at_checked(name.family.0 as usize).is_some_and(|(before, own)| {
                rule.gate && own.first().is_some_and(|own| before.contains(own))
            });
        let name = crate::identity::spell(&statement.plan, name);
        if (given.is_some() || !labels.is_empty()) && !is_remade {
            let ride_site::TypedName { family, segments } = typed(&name);
            let labels = format!("{} {labels}", given.unwrap_or_default());
            let maker = format!("{}:{}", statement.plan.file, rule.line);
            let card =
                Card { family, segments, labels, maker, size: Some(content.size()), ..Card::default() };
            self.labelled.insert(name.clone(), (card, content.clone()));
        }
        // Which block a name stands for after the job is open if it was kept, and then made again without `keep`.
        if rule.options.keep {
            self.kept.insert(name, content.clone());
        } else if !rule.hidden {
            self.kept.remove(&name);
        }
    }

    pub fn unkeep(&mut self, name: &Name) {
        self.kept.remove(name);
    }

    pub fn find(&self, query: &str) -> Input {
        let search = Search::parse(query);
        let matches = |card| search.as_ref().is_ok_and(|search| search.matches_labels(card));
        let found = self.labelled.iter().filter(|(_, (card, _))| matches(card));
        Input::Many(Vec::from_iter(found.map(|(name, (_, content))| (name.clone(), content.clone()))).into())
    }

    /// Decides a closure that never gets as far as its claim.
    pub fn refuse(&mut self, statement: &Statement, binding: &Binding) -> Fate {
        self.enter(statement, binding, Fate::Refused).map_or(Fate::Merged, |_| Fate::Refused)
    }

    pub fn skip(&mut self, statement: &Statement, binding: &Binding, place: Place) {
        let names = results(statement.rule(), binding).unwrap_or_default();
        if let Some(ticket) = self.enter(statement, binding, Fate::Skipped) {
            self.claim(ticket, &names, place.claims, Certainty::Allowed);
        }
    }

    /// Gives no ticket to a closure whose equal has one.
    fn enter(&mut self, statement: &Statement, binding: &Binding, fate: Fate) -> Option<Ticket> {
        let closure = statement.with(binding, 0);
        let is_new = equality(&closure).is_none_or(|equality| self.equals.insert(equality));
        self.closures.push((closure, if is_new { fate } else { Fate::Merged }));
        is_new.then(|| self.closures.len() - 1)
    }

    /// Records a closure's names and its path to save, and tells whether it has a rival.
    fn claim(
        &mut self,
        ticket: Ticket,
        names: &[Pattern],
        own: &mut PatternIndex<Ticket>,
        certainty: Certainty,
    ) -> bool {
        let (closure, mut rivals) = (&self.closures[ticket].0, Vec::new());
        let plan = &closure.statement.plan;
        for pattern in names {
            let (claims, pattern) = if closure.rule().within.is_none() && is_open(plan, pattern.family) {
                (&mut self.open_claims, &spell_pattern(plan, pattern))
            } else {
                (&mut *own, pattern)
            };
            claims.overlapping(pattern, |&rival| rivals.push(rival));
            claims.insert(pattern, ticket);
        }
        if let Some(path) = save_path(closure.rule(), &closure.binding) {
            rivals.extend(self.paths.insert(path, ticket));
        }
        for &rival in &rivals {
            let certainty =
                if self.closures[rival].1 == Fate::Skipped { Certainty::Allowed } else { certainty };
            for one in [rival, ticket] {
                let known = self.rivals.entry(one).or_insert(certainty);
                *known = certainty.max(*known);
            }
        }
        !rivals.is_empty()
    }

    pub fn has_failed(&self) -> bool {
        self.faulted
            || self.late
            || self.rivals.values().any(|certainty| *certainty == Certainty::Demanded)
            || self.closures.iter().any(|(_, fate)| fate.is_failure())
    }

    pub fn finish(mut self, mut levels: Vec<Level>) -> Evaluation {
        self.unexplained = Unexplained::default();
        let has_failed = self.has_failed();
        let mut states = match self.stuck {
            _ if has_failed => vec![JobState::Failed],
            Some(Certainty::Demanded) => vec![JobState::Stuck],
            Some(Certainty::Allowed) => vec![JobState::Done, JobState::Stuck],
            None => vec![JobState::Done],
        };
        states.extend((!has_failed && !self.rivals.is_empty()).then_some(JobState::Failed));
        let rivals = || self.rivals.keys().map(|&ticket| &self.closures[ticket].0);
        let pass_over = |(ticket, scope, inputs): &(Ticket, Scope, Vec<Input>)| {
            let closure = self.closures[*ticket].0.clone();
            let excused = self.doubtful
                || self.rivals.contains_key(ticket)
                || states.contains(&JobState::Failed) && waits_for_rest(&closure.statement)
                || levels[*scope].may_hold_back(closure.rule(), rivals(), states != [JobState::Done]);
            PassedOver { closure, inputs: inputs.clone(), excused }
        };
        let passed_over = self.passed_over.iter().map(pass_over).collect();
        let mut blocks = levels.swap_remove(0).into_blocks();
        for (_, news) in &self.commons {
            if let News::Block(name, Some(content)) = news {
                blocks.entry((name.clone(), None)).or_insert_with(|| content.clone());
            }
        }
        Evaluation {
            passed_over,
            disputed: rivals().filter_map(|closure| save_path(closure.rule(), &closure.binding)).collect(),
            closures: self.closures.into_iter().filter(|(closure, _)| !closure.rule().hidden).collect(),
            blocks,
            kept: self.kept,
            labelled: self.labelled.into_iter().map(|(name, (_, content))| (name, content)).collect(),
            saves: self.saves,
            states,
            uncounted: self.faulted || !self.rivals.is_empty(),
            late: self.late,
            unfounded: self.unfounded,
        }
    }
}

impl Fate {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Refused | Self::Ran { succeeded: false, .. })
    }

    /// Whether each of its results is made, skipped or handed on.
    pub fn gives_results(self) -> bool {
        self.is_success() || matches!(self, Self::Tolerated { .. })
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Ran { succeeded: true, .. })
    }
}

/// Whether a rule has a `find`, or a `*` over an open family.
pub fn waits_for_rest(statement: &Statement) -> bool {
    let is_wide = |family| matches!(statement.plan.role(family), Role::Open | Role::Find(_));
    statement.rule().inputs().any(|input| input.has_star() && is_wide(input.family))
}

/// All that equal closures agree in, for one that touches only open names.
pub fn equality(closure: &Closure) -> Option<String> {
    let (plan, rule, binding) = (&closure.statement.plan, closure.rule(), &closure.binding);
    closure.statement.is_public().then(|| {
        let show = |template| plan.show_template(template, binding);
        let inputs = Vec::from_iter(rule.inputs().map(show));
        let results =
            rule.results.iter().map(|result| (show(&result.template), result.optional, &result.local));
        let show_code = |code: &Code| {
            code::text(code)
                .map_or_else(|| format!("{code:?}"), |text| format!("{:?} {text}", code.executor()))
        };
        let rest = (&rule.input_locals, &rule.options, &rule.variables, binding);
        format!(
            "{:?} {inputs:?} {:?} {rest:?}",
            Vec::from_iter(results),
            Vec::from_iter(rule.codes().map(show_code))
        )
    })
}
