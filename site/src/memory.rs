//! What one site remembers of a job's closures and results, and how it answers `get` and `why` from that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Binding, Family, Name, Pattern, Plan, Rule, RuleId, Value};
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
}

/// What became of one result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Written {
    Nothing,
    Bytes(u64),
    /// The last segments of a scatter's blocks.
    Entries(Box<[Value]>),
    TooManyEntries,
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
        if !matches!(fate.stage, Stage::Waiting(_) | Stage::Failed(_)) {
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
    pub fn entries(&mut self, entries: &[(String, Block)]) -> Written {
        if self.entries + entries.len() > ENTRIES_MAX {
            return Written::TooManyEntries;
        }
        self.entries += entries.len();
        Written::Entries(entries.iter().map(|(entry, _)| Value::text(entry)).collect())
    }

    /// `held` looks among the blocks that are held for readers.
    pub fn get(&self, typed: &TypedName, held: impl Fn(&Name) -> Option<Block>) -> Answer {
        let Some(name) = typed.resolve(&self.plan.families).filter(|name| !self.makers(name).is_empty())
        else {
            return Answer {
                rank: 2,
                reply: Reply::Refused(format!("no rule of this job makes {}", show(typed))),
            };
        };
        match find_result(&self.saves, &self.kept, &name).cloned().or_else(|| held(&name)) {
            Some(block) => Answer { rank: 3, reply: Reply::Block(block) },
            None => not_held(typed),
        }
    }

    /// `live` gives the unfinished closures that may make a name. What absent nodes knew is gone.
    pub fn why(&self, typed: &TypedName, view: &View, live: impl Fn(&Name) -> Vec<Fate>) -> Answer {
        let gone = self.homes.iter().any(|&home| view.rank(home).is_none());
        let mut explanation = Explanation {
            name: show(typed),
            state: BlockState::Unknown,
            closures: Vec::new(),
            node: None,
            inputs: Vec::new(),
            waits_for: Vec::new(),
            size: None,
            elapsed: None,
            fault: None,
            held_by: Vec::new(),
        };
        let mut rank = 2;
        if let Some(name) = typed.resolve(&self.plan.families) {
            let live = live(&name);
            let mut fates = live.iter().chain(&self.troubled).chain(&self.recent);
            let skipped = self.skipped.iter().any(|pattern| pattern.overlaps(&(&name).into()));
            match fates.find_map(|fate| Some((fate, self.result_of(fate, &name)?))) {
                Some((fate, result)) if !skipped || !matches!(fate.stage, Stage::Waiting(_)) => {
                    self.explain(&mut explanation, &name, fate, result);
                    rank = if explanation.state == BlockState::Waiting {
                        4
                    } else {
                        6 + explanation.state as u8
                    };
                }
                _ => {
                    self.explain_from_plan(&mut explanation, &name, skipped, gone);
                    rank = if skipped { 5 } else { 2 + u8::from(self.forgot) };
                }
            }
        }
        Answer { rank, reply: Reply::Why(explanation) }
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

    /// Which of a closure's results has this name.
    pub fn position(rule: &Rule, binding: &[Option<Value>], name: &Name) -> Option<usize> {
        rule.results.iter().position(|result| {
            result.template.family == name.family
                && result.template.pattern(binding).is_ok_and(|pattern| pattern.overlaps(&name.into()))
        })
    }

    fn result_of(&self, fate: &Fate, name: &Name) -> Option<usize> {
        Self::position(self.plan.rules.get(fate.rule)?, &fate.binding, name)
    }

    fn explain(&self, explanation: &mut Explanation, name: &Name, fate: &Fate, result: usize) {
        let plan = &self.plan;
        explanation.closures = vec![plan.show_closure(fate.rule, &fate.binding)];
        explanation.node = Some(self.node.clone());
        explanation.inputs = self.show_inputs(fate.rule, 0, &fate.binding);
        explanation.state = match &fate.stage {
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
                explanation.inputs = self.show_inputs(fate.rule, *alternative, &fate.binding);
                explanation.elapsed = Some(*elapsed);
                match results.get(result) {
                    Some(Written::Bytes(size)) => {
                        explanation.size = Some(*size);
                        BlockState::Made
                    }
                    Some(Written::Entries(all))
                        if name.segments.last().is_some_and(|last| all.contains(last)) =>
                    {
                        BlockState::Made
                    }
                    Some(Written::Entries(_)) => BlockState::Unwritten,
                    Some(Written::TooManyEntries) => BlockState::Forgotten,
                    Some(Written::Nothing) | None => BlockState::Skipped,
                }
            }
        };
    }

    /// No closure here knows of the name, so only the rules can tell.
    fn explain_from_plan(&self, explanation: &mut Explanation, name: &Name, skipped: bool, gone: bool) {
        let makers = self.makers(name);
        explanation.closures =
            makers.iter().map(|(rule, binding)| self.plan.show_closure(*rule, binding)).collect();
        let inputs = makers.iter().flat_map(|(rule, binding)| self.show_inputs(*rule, 0, binding));
        let inputs: Vec<_> = inputs.take(NAMES_SHOWN_MAX).collect();
        explanation.state = match () {
            () if makers.is_empty() => BlockState::Unknown,
            () if skipped => BlockState::Skipped,
            () if self.forgot || gone => BlockState::Forgotten,
            () if inputs.is_empty() => BlockState::Ready,
            () => BlockState::Waiting,
        };
        if explanation.state == BlockState::Waiting {
            explanation.waits_for = inputs;
        } else {
            explanation.inputs = inputs;
        }
    }

    fn show_inputs(&self, rule: RuleId, alternative: usize, binding: &Binding) -> Vec<String> {
        let templates = self.plan.rules[rule].alternatives.get(alternative).into_iter().flatten();
        templates.take(NAMES_SHOWN_MAX).map(|template| self.plan.show_template(template, binding)).collect()
    }
}

impl TypedName {
    pub(crate) fn resolve(&self, families: &[String]) -> Option<Name> {
        let family = families.iter().position(|family| *family == self.family)?;
        Some(Name { family: Family(family as u32), segments: self.segments.clone() })
    }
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

pub(crate) fn not_held(typed: &TypedName) -> Answer {
    let text = format!(
        "no node has {}: it is not made, or it was freed after its last reader; `with keep` keeps a result",
        show(typed)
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

fn show(typed: &TypedName) -> String {
    typed.segments.iter().fold(typed.family.clone(), |shown, segment| shown + "." + &segment.quoted())
}
