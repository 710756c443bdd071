//! What one site remembers of a job's closures and results, and how it answers `get` and `why` from that.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Binding, Family, Name, Pattern, Plan, Role, Rule, RuleId, Value};
use ride_index::{Wait, bind};
use ride_overlay::{NodeId, View};
use serde::{Deserialize, Serialize};

use crate::desk::Answer;
use crate::{Block, BlockState, Explanation, Fault, Reply, Save, TypedName};

/// How many closures a site remembers: its latest successes and skips, and as many of the first that went wrong.
const FATES_MAX: usize = 10_000;
const ENTRIES_MAX: usize = 200_000;
pub(crate) const NAMES_SHOWN_MAX: usize = 8;

/// Once the job has ended, it is stored as the job's record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Memory {
    pub plan: Arc<Plan>,
    /// This site's node, as messages name it.
    pub node: String,
    /// The job's homes, each of which remembers its own closures.
    homes: Vec<NodeId>,
    /// Results made here `with keep`, until the job's end takes them to the voters.
    #[serde(skip)]
    pub kept: Vec<(Name, Block)>,
    /// At the origin: the saves, each with its block's name.
    #[serde(skip)]
    pub saves: Vec<(Name, Save)>,
    /// At the origin: names that were skipped because a recurrence ended or a scatter was skipped.
    pub skipped: Vec<Pattern>,
    recent: VecDeque<Fate>,
    troubled: Vec<Fate>,
    pub forgot: bool,
    /// How many entries of scatters have been remembered.
    entries: usize,
}

/// Where a closure stands, or how it ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fate {
    pub rule: RuleId,
    pub binding: Binding,
    pub stage: Stage,
    /// The plan that has its rule, if that is not the job's.
    #[serde(default)]
    pub plan: Option<Arc<Plan>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Stage {
    Waiting(Box<Wait>),
    Ready,
    Running(Duration),
    Skipped,
    Failed(Box<Fault>),
    /// `by` is the node that ran it, if it was recalled here.
    Made {
        alternative: usize,
        elapsed: Duration,
        by: Option<NodeId>,
        results: smallvec::SmallVec<[Written; 1]>,
    },
    /// It waits in a scope, with some of the names that it has and that it lacks.
    Stuck(Box<(Vec<String>, Vec<String>)>),
    /// The result at this position has come from its publication.
    Inherited(usize, Written),
    /// It is a loop, and this is the size of a carried name's last value, unless that is skipped.
    Carried(Box<(Name, Option<u64>)>),
}

/// What became of one result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Written {
    Nothing,
    Bytes(u64),
    /// The last segments of a scatter's blocks.
    Entries(Box<[Value]>),
    TooManyEntries,
    /// A closure that its own has published is to make it, or has failed to.
    Handed,
    Lost,
}

impl Memory {
    pub fn new(plan: Arc<Plan>, node: String, roster: &View) -> Self {
        let (kept, saves, skipped) = (Vec::new(), Vec::new(), Vec::new());
        Self {
            plan,
            node,
            homes: roster.members().iter().map(|member| member.id).collect(),
            kept,
            saves,
            skipped,
            recent: VecDeque::new(),
            troubled: Vec::new(),
            forgot: false,
            entries: 0,
        }
    }

    pub fn note(&mut self, fate: Fate) {
        if !matches!(fate.stage, Stage::Waiting(_) | Stage::Stuck(_) | Stage::Failed(_)) {
            if self.recent.len() == FATES_MAX {
                self.recent.pop_front();
                self.forgot = true;
            }
            self.recent.push_back(fate);
        } else if self.troubled.len() < FATES_MAX {
            self.troubled.push(fate);
        } else {
            self.forgot = true;
        }
    }

    /// What to remember of a scatter.
    pub fn entries(&mut self, entries: impl Iterator<Item = Value>) -> Written {
        let count = entries.size_hint().1.unwrap_or(0);
        if self.entries + count > ENTRIES_MAX {
            return Written::TooManyEntries;
        }
        self.entries += count;
        Written::Entries(entries.collect())
    }

    /// What a user's name may stand for, the latest family first.
    pub fn names(&self, typed: &TypedName) -> Vec<Name> {
        let mut names = typed.resolve(&self.plan.families);
        names.retain(|name| *self.plan.role(name.family) != Role::Hidden);
        names
    }

    /// `held` looks among the blocks that are held for readers.
    pub fn get(&self, typed: &TypedName, held: impl Fn(&Name) -> Option<Block>) -> Answer {
        let names = self.names(typed);
        let found = |name| find_result(&self.saves, &self.kept, name).cloned().or_else(|| held(name));
        let is_unknown =
            |name: &Name| *self.plan.role(name.family) != Role::Open && self.makers(name).is_empty();
        // A name that is made again after an `unlink` has a later family, whose block goes first.
        match names.iter().enumerate().find_map(|(place, name)| Some((place, found(name)?))) {
            Some((place, block)) => Answer { rank: 3 + u8::from(place == 0), reply: Reply::Block(block) },
            None if names.iter().all(is_unknown) => {
                Answer { rank: 2, reply: Reply::Refused(format!("no rule of this job makes {typed}")) }
            }
            None => not_held(typed),
        }
    }

    /// `live` has the unfinished closures that may make the name. While a loop that makes it `is_looping`, the rounds
    /// that are over say nothing of it. What absent nodes knew is gone.
    pub fn why(&self, typed: &TypedName, view: &View, live: Vec<Fate>, is_looping: bool) -> Answer {
        let gone = self.homes.iter().any(|&home| view.rank(home).is_none());
        let mut explanation = Explanation::new(typed, BlockState::Unknown);
        let names = self.names(typed);
        let skipped =
            self.skipped.iter().any(|pattern| names.iter().any(|name| pattern.overlaps(&name.into())));
        let is_current = |fate: &&Fate| !is_looping || matches!(fate.stage, Stage::Carried(_));
        let fates = live.iter().chain(&self.troubled).chain(self.recent.iter().rev().filter(is_current));
        let fates = fates.filter_map(|fate| Some((fate, self.result_of(fate, typed, &names)?)));
        let is_handed = |(fate, result): &(&Fate, usize)| matches!(&fate.stage, Stage::Made { results, .. } if matches!(results.get(*result), Some(Written::Handed)));
        let rank = match fates.min_by_key(is_handed) {
            Some((fate, result)) if !skipped || !matches!(fate.stage, Stage::Waiting(_)) => {
                self.explain(&mut explanation, typed, fate, result);
                match (&fate.stage, explanation.state) {
                    (Stage::Carried(_), _) => 7 + BlockState::Made as u8,
                    (_, BlockState::Waiting) => 4,
                    (_, state) => 6 + state as u8,
                }
            }
            _ => {
                self.explain_from_plan(
                    &mut explanation,
                    &names,
                    skipped,
                    (self.forgot || gone) && !is_looping,
                );
                if skipped { 5 } else { 2 + u8::from(self.forgot) }
            }
        };
        Answer { rank, reply: Reply::Why(explanation) }
    }

    /// The closures that were left waiting, each with some of the names that it lacks.
    pub fn waits(&self) -> impl Iterator<Item = (&Fate, Vec<String>)> {
        self.troubled.iter().filter_map(|fate| match &fate.stage {
            Stage::Waiting(wait) => Some((fate, show_wait(&self.plan, fate.rule, wait).1)),
            Stage::Stuck(shown) => Some((fate, shown.1.clone())),
            _ => None,
        })
    }

    pub fn plan_of<'a>(&'a self, fate: &'a Fate) -> &'a Plan {
        fate.plan.as_ref().unwrap_or(&self.plan)
    }

    /// The rules that could make a name, each with what the name tells of the binding.
    pub fn makers(&self, name: &Name) -> Vec<(RuleId, Binding)> {
        let pattern = name.into();
        let binding = |rule: &Rule| {
            let results = rule.results.iter().filter(|result| result.template.family == name.family);
            let mut bindings = results.filter_map(|result| bind(rule, &result.template, &pattern));
            bindings.find(|binding| rule.keeps(binding) != Ok(false))
        };
        self.plan.rules.iter().enumerate().filter_map(|(id, rule)| Some((id, binding(rule)?))).collect()
    }

    fn result_of(&self, fate: &Fate, typed: &TypedName, names: &[Name]) -> Option<usize> {
        let position = || typed.position(self.plan_of(fate), fate.rule, &fate.binding);
        match &fate.stage {
            Stage::Carried(carried) => names.contains(&carried.0).then_some(0),
            Stage::Inherited(own, _) => position().filter(|position| position == own),
            _ => position(),
        }
    }

    fn explain(&self, explanation: &mut Explanation, name: &TypedName, fate: &Fate, result: usize) {
        let plan = self.plan_of(fate);
        explanation.closures = vec![plan.show_closure(fate.rule, &fate.binding)];
        explanation.node = Some(self.node.clone());
        explanation.inputs = show_inputs(plan, fate.rule, 0, &fate.binding);
        explanation.state = match &fate.stage {
            Stage::Stuck(shown) => {
                ((explanation.inputs, explanation.waits_for), explanation.node) = ((**shown).clone(), None);
                BlockState::Waiting
            }
            Stage::Carried(carried) => {
                (explanation.size, explanation.node) = (carried.1, None);
                if carried.1.is_some() { BlockState::Made } else { BlockState::Skipped }
            }
            Stage::Inherited(_, written) => written.explain(explanation, name),
            Stage::Waiting(wait) => {
                (explanation.inputs, explanation.waits_for) = show_wait(plan, fate.rule, wait);
                explanation.node = None;
                BlockState::Waiting
            }
            Stage::Ready => BlockState::Ready,
            Stage::Running(elapsed) => {
                explanation.elapsed = Some(*elapsed);
                BlockState::Running
            }
            Stage::Skipped => BlockState::Skipped,
            Stage::Failed(fault) => {
                explanation.fault = Some((**fault).clone());
                BlockState::Failed
            }
            Stage::Made { alternative, elapsed, by, results } => {
                explanation.node = by.map(|node| node.to_string()).or(explanation.node.take());
                explanation.inputs = show_inputs(plan, fate.rule, *alternative, &fate.binding);
                explanation.elapsed = Some(*elapsed);
                results.get(result).unwrap_or(&Written::Nothing).explain(explanation, name)
            }
        };
    }

    /// No closure here knows of the name, so only the rules can tell.
    fn explain_from_plan(&self, explanation: &mut Explanation, names: &[Name], skipped: bool, forgot: bool) {
        let makers = Vec::from_iter(names.iter().flat_map(|name| self.makers(name)));
        explanation.closures =
            makers.iter().map(|(rule, binding)| self.plan.show_closure(*rule, binding)).collect();
        let inputs = makers.iter().flat_map(|(rule, binding)| show_inputs(&self.plan, *rule, 0, binding));
        let inputs: Vec<_> = inputs.take(NAMES_SHOWN_MAX).collect();
        let is_open = names
            .iter()
            .any(|name| name.family != Family::OTHER && *self.plan.role(name.family) == Role::Open);
        explanation.state = match () {
            () if makers.is_empty() && !(is_open && forgot) => BlockState::Unknown,
            () if skipped => BlockState::Skipped,
            () if forgot => BlockState::Forgotten,
            () if inputs.is_empty() => BlockState::Ready,
            () => BlockState::Waiting,
        };
        if explanation.state == BlockState::Waiting {
            explanation.waits_for = inputs;
        } else {
            explanation.inputs = inputs;
        }
    }
}

impl Explanation {
    pub(crate) fn new(name: &TypedName, state: BlockState) -> Self {
        let [closures, inputs, waits_for, held_by] = Default::default();
        let (node, size, elapsed, fault) = Default::default();
        Self {
            name: name.to_string(),
            state,
            closures,
            node,
            inputs,
            waits_for,
            size,
            elapsed,
            fault,
            held_by,
        }
    }
}

impl Written {
    fn explain(&self, explanation: &mut Explanation, name: &TypedName) -> BlockState {
        match self {
            Self::Bytes(size) => {
                explanation.size = Some(*size);
                BlockState::Made
            }
            Self::Entries(all) if name.segments.last().is_some_and(|last| all.contains(last)) => {
                BlockState::Made
            }
            Self::Entries(_) => BlockState::Unwritten,
            Self::TooManyEntries => BlockState::Forgotten,
            Self::Nothing => BlockState::Skipped,
            Self::Handed => {
                explanation.waits_for = vec!["the closures that it published".to_owned()];
                BlockState::Waiting
            }
            Self::Lost => {
                explanation.fault = Some(Fault::new("a closure that it published failed or is stuck"));
                BlockState::Failed
            }
        }
    }
}

impl TypedName {
    /// What it may stand for, the latest family first.
    pub(crate) fn resolve(&self, families: &[String]) -> Vec<Name> {
        let spelt = (0..families.len()).rev().filter(|&family| families[family] == self.family);
        let name = |family| Name { family: Family(family as u32), segments: self.segments.clone() };
        let mut names = Vec::from_iter(spelt.map(name));
        if names.is_empty() {
            let segments = [Value::text(&self.family)].into_iter().chain(self.segments.iter().cloned());
            names.push(Name { family: Family::OTHER, segments: segments.collect() });
        }
        names
    }

    /// Which of a closure's results it is.
    pub(crate) fn position(&self, plan: &Plan, rule: RuleId, binding: &[Option<Value>]) -> Option<usize> {
        plan.rules.get(rule)?.results.iter().map(|result| &result.template).position(|result| {
            let name = || Name { family: result.family, segments: self.segments.clone() };
            plan.families.get(result.family.0 as usize) == Some(&self.family)
                && *plan.role(result.family) != Role::Hidden
                && result.pattern(binding).is_ok_and(|pattern| pattern.overlaps(&(&name()).into()))
        })
    }
}

impl fmt::Display for TypedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.family)?;
        self.segments.iter().try_for_each(|segment| write!(f, ".{}", segment.quoted()))
    }
}

fn show_inputs(plan: &Plan, rule: RuleId, alternative: usize, binding: &Binding) -> Vec<String> {
    let rule = &plan.rules[rule];
    let templates = rule.alternatives.get(alternative).into_iter().flatten();
    let shown = templates.take(NAMES_SHOWN_MAX.min(rule.input_locals.len()));
    shown.map(|template| plan.show_template(template, binding)).collect()
}

pub(crate) fn find_result<'a>(
    saves: &'a [(Name, Save)],
    kept: &'a [(Name, Block)],
    name: &Name,
) -> Option<&'a Block> {
    let saved = saves.iter().map(|(name, save)| (name, &save.block));
    kept.iter()
        .map(|(name, block)| (name, block))
        .chain(saved)
        .find(|known| known.0 == name)
        .map(|known| known.1)
}

pub(crate) const KEEP_HOLDS: &str = "`with keep`, until the job is cleaned";

/// What keeps one of these names' blocks for the user.
pub(crate) fn holders(saves: &[(Name, Save)], kept: &[(Name, Block)], names: &[Name]) -> Vec<String> {
    let keep = kept.iter().any(|(name, _)| names.contains(name)).then(|| KEEP_HOLDS.to_owned());
    let saves = saves.iter().filter(|(name, _)| names.contains(name));
    keep.into_iter()
        .chain(saves.map(|(_, save)| format!("its save to {}", save.path)))
        .take(NAMES_SHOWN_MAX)
        .collect()
}

pub(crate) fn not_held(typed: &TypedName) -> Answer {
    let text = format!(
        "no node has {typed}: it is not made, or it was freed after its last reader or at the job's end; `with keep` keeps a result"
    );
    Answer { rank: 1, reply: Reply::Refused(text) }
}

/// Some of the names that a waiting closure has, and some that it lacks.
pub(crate) fn show_wait(plan: &Plan, rule: RuleId, wait: &Wait) -> (Vec<String>, Vec<String>) {
    let has = wait.has.iter().take(NAMES_SHOWN_MAX).map(|(_, name)| plan.show(name)).collect();
    let mut lacks: Vec<_> = wait.lacks.iter().map(|(_, pattern)| plan.show_pattern(pattern)).collect();
    let negative = plan.rules[rule].inputs().filter(|template| template.pattern(&wait.binding).is_err());
    lacks.extend(negative.map(|template| plan.show_template(template, &wait.binding)));
    lacks.truncate(NAMES_SHOWN_MAX);
    (has, lacks)
}
