//! What one site remembers of a job's closures and results, and how it answers `get` and `why` from that.

mod given;
mod leads;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Binding, Card, Code, Family, Name, Pattern, Plan, Role, Rule, RuleId, Value};
use ride_index::{Wait, bind};
use ride_overlay::{NodeId, View};
use ride_trust::Maker;
use serde::{Deserialize, Serialize};

pub(crate) use self::given::Given;
use crate::desk::Answer;
use crate::message::Admission;
use crate::{Block, BlockState, Explanation, Fault, Provenance, Reply, Reuse, Save, TypedName};

/// How many closures a site remembers: its latest successes and skips, and as many of the first that went wrong.
const FATES_MAX: usize = 10_000;
const ENTRIES_MAX: usize = 200_000;
/// With this many entries of gathers in memory, each further gather keeps only its first few.
const GATHERED_MAX: usize = 50_000;
pub(crate) const NAMES_SHOWN_MAX: usize = 8;

/// Once the job has ended, it is stored as the job's record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Memory {
    pub plan: Arc<Plan>,
    /// This site's node, as messages name it.
    pub node: String,
    /// The job's homes, each of which remembers its own closures.
    homes: Vec<NodeId>,
    /// Stands for those in a large network, where any later loss is taken to be one of them.
    #[serde(default)]
    era: Option<u64>,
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
    #[serde(skip)]
    gathered: usize,
    #[serde(default)]
    pub resumes: bool,
    /// The digests of the plan's code files.
    #[serde(default)]
    code_files: Vec<u64>,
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
    #[serde(default)]
    pub given: Box<[Given]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Stage {
    Waiting(Box<Wait>),
    Ready,
    Running(Duration),
    Skipped,
    Failed(Box<Fault>),
    /// It failed `with tolerate`, so its results are skipped.
    Tolerated(Box<Fault>),
    /// It was reused, and then ran again for a result whose bytes were gone.
    Remade,
    /// `by` is the node that ran it, if it was recalled here.
    Made {
        alternative: usize,
        elapsed: Duration,
        by: Option<NodeId>,
        #[serde(default)]
        reused: bool,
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

impl Fate {
    /// For a rule of the job's plan.
    pub fn new(rule: RuleId, binding: Binding, stage: Stage) -> Self {
        Self { rule, binding, stage, plan: None, given: Box::default() }
    }

    fn gathered(&self) -> usize {
        self.given.iter().map(|given| given.entries.len()).sum()
    }
}

impl Memory {
    pub fn new(admission: &Admission, node: String, roster: &View) -> Self {
        let (kept, saves, skipped) = (Vec::new(), Vec::new(), Vec::new());
        Self {
            plan: admission.plan.clone(),
            node,
            homes: roster
                .members()
                .iter()
                .take_while(|_| !roster.is_large())
                .map(|member| member.id)
                .collect(),
            era: roster.is_large().then(|| roster.era()),
            kept,
            saves,
            skipped,
            recent: VecDeque::new(),
            troubled: Vec::new(),
            forgot: admission.base.is_some(),
            entries: 0,
            gathered: 0,
            resumes: admission.reuse != Reuse::Nothing,
            code_files: admission.code_files.iter().map(given::digest).collect(),
        }
    }

    pub fn note(&mut self, mut fate: Fate) {
        for given in fate.given.iter_mut().filter(|_| self.gathered >= GATHERED_MAX) {
            given.entries.truncate(NAMES_SHOWN_MAX);
            given.entries.shrink_to_fit();
        }
        self.gathered += fate.gathered();
        if !matches!(fate.stage, Stage::Waiting(_) | Stage::Stuck(_) | Stage::Failed(_)) {
            if self.recent.len() == FATES_MAX {
                let freed = self.recent.pop_front().map_or(0, |oldest| oldest.gathered());
                self.gathered = self.gathered.saturating_sub(freed);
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
        if typed.is_pattern() {
            return self.why_not_all(typed, &live);
        }
        let gone = self.homes.iter().any(|&home| view.rank(home).is_none())
            || self.era.is_some_and(|era| era != view.era());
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
                    (Stage::Carried(_), _) => 8 + BlockState::Made as u8,
                    (Stage::Remade, _) => 7 + BlockState::Made as u8,
                    (_, BlockState::Waiting) => 4,
                    (_, state) => 6 + state as u8,
                }
            }
            _ => {
                self.explain_from_plan(
                    &mut explanation,
                    typed,
                    skipped,
                    (self.forgot || gone) && !is_looping,
                );
                if skipped { 5 } else { 2 + u8::from(self.forgot) }
            }
        };
        Answer { rank, reply: Reply::Why(Box::new(explanation)) }
    }

    /// Tells of a closure that keeps the blocks of a pattern from being all there.
    fn why_not_all(&self, typed: &TypedName, live: &[Fate]) -> Answer {
        let (mut explanation, names) = (Explanation::new(typed, BlockState::Unknown), self.names(typed));
        let rank = |fate: &Fate| match &fate.stage {
            Stage::Failed(_) => Some(8),
            Stage::Running(_) => Some(7),
            Stage::Ready => Some(6),
            Stage::Waiting(wait) => holds_up(&self.plan.rules[fate.rule], wait).then_some(5),
            Stage::Stuck(_) => Some(4),
            _ => None,
        };
        let fates = live.iter().chain(&self.troubled);
        let fates = fates.filter_map(|fate| Some((self.result_of(fate, typed, &names)?, rank(fate)?, fate)));
        let Some((result, rank, fate)) = fates.min_by_key(|(_, rank, _)| u8::MAX - rank) else {
            self.explain_from_plan(&mut explanation, typed, false, false);
            if explanation.state == BlockState::Ready {
                explanation.state = BlockState::Waiting;
            }
            return Answer { rank: 2, reply: Reply::Why(Box::new(explanation)) };
        };
        let plan = self.plan_of(fate);
        explanation.name = plan.show_template(&plan.rules[fate.rule].results[result].template, &fate.binding);
        self.explain(&mut explanation, typed, fate, result);
        Answer { rank, reply: Reply::Why(Box::new(explanation)) }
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
        let pattern = pattern(name.family, &name.segments);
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
        explanation.leads = leads::of_fate(plan, fate);
        self.describe_code(explanation, plan, fate.rule, &fate.binding);
        explanation.reuse = explanation.reuse.and(match fate.stage {
            Stage::Made { reused: true, .. } => Some(Provenance::Reused),
            Stage::Made { .. } | Stage::Running(_) | Stage::Failed(_) | Stage::Tolerated(_) => {
                Some(Provenance::Fresh)
            }
            Stage::Remade => Some(Provenance::Remade),
            _ => None,
        });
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
            Stage::Remade => BlockState::Made,
            Stage::Tolerated(fault) => {
                explanation.fault = Some((**fault).clone());
                explanation.script = fault.script(&plan.rules[fate.rule]);
                BlockState::Skipped
            }
            Stage::Failed(fault) => {
                explanation.fault = Some((**fault).clone());
                explanation.script = fault.script(&plan.rules[fate.rule]);
                BlockState::Failed
            }
            Stage::Made { alternative, elapsed, by, results, .. } => {
                explanation.node = by.map(Maker::show).or(explanation.node.take());
                explanation.inputs = show_inputs(plan, fate.rule, *alternative, &fate.binding);
                explanation.elapsed = Some(*elapsed);
                results.get(result).unwrap_or(&Written::Nothing).explain(explanation, name)
            }
        };
    }

    fn describe_code(&self, explanation: &mut Explanation, plan: &Plan, rule: RuleId, binding: &Binding) {
        if let Code::Load(path) = &plan.rules[rule].code {
            explanation.path = path.render(binding);
        }
        explanation.ingredients = self.ingredients(plan, rule, binding);
        explanation.reuse =
            (self.resumes && !explanation.ingredients.is_empty()).then_some(Provenance::Unknown);
    }

    /// No closure here knows of the name, so only the rules can tell.
    fn explain_from_plan(
        &self,
        explanation: &mut Explanation,
        typed: &TypedName,
        skipped: bool,
        forgot: bool,
    ) {
        let names = self.names(typed);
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
        let first = makers.iter().take(NAMES_SHOWN_MAX);
        explanation.leads =
            first.flat_map(|(rule, binding)| leads::of_rule(&self.plan, *rule, binding)).collect();
        match (explanation.state, &makers[..]) {
            (BlockState::Unknown, _) if is_open => {
                explanation.remark =
                    Some("its family is open, and no closure or terminal has added it".to_owned());
            }
            (BlockState::Unknown, _) => explanation.remark = self.near_miss(typed),
            (BlockState::Forgotten, [(rule, binding)]) => {
                self.describe_code(explanation, &self.plan, *rule, binding)
            }
            _ => {}
        }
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
            leads: Vec::new(),
            path: None,
            script: None,
            remark: None,
            reuse: None,
            ingredients: Vec::new(),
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
            Self::Nothing => {
                explanation.remark = Some("its code left it unwritten".to_owned());
                BlockState::Skipped
            }
            Self::Handed => {
                explanation.waits_for = vec!["the closures that it published".to_owned()];
                BlockState::Waiting
            }
            Self::Lost => {
                explanation.fault = Some(Fault::new(crate::LOST_IN_PUBLICATION));
                BlockState::Failed
            }
        }
    }
}

impl TypedName {
    /// Whether it has [`Card::UNKNOWN`] for a segment, and so stands for many names.
    pub fn is_pattern(&self) -> bool {
        self.segments.contains(&Card::UNKNOWN)
    }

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
            plan.families.get(result.family.0 as usize) == Some(&self.family)
                && *plan.role(result.family) != Role::Hidden
                && result
                    .pattern(binding)
                    .is_ok_and(|own| own.overlaps(&pattern(result.family, &self.segments)))
        })
    }
}

impl fmt::Display for TypedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.family)?;
        self.segments.iter().try_for_each(|segment| match *segment == Card::UNKNOWN {
            true => f.write_str(".*"),
            false => write!(f, ".{}", segment.quoted()),
        })
    }
}

fn pattern(family: Family, segments: &[Value]) -> Pattern {
    let known = |segment: &Value| (*segment != Card::UNKNOWN).then(|| segment.clone());
    Pattern { family, segments: segments.iter().map(known).collect() }
}

/// Whether a wait explains why a rule's results are not all there. One that may stay for good does not, nor does a
/// step of a recurrence that only waits for the step before.
pub(crate) fn holds_up(rule: &Rule, wait: &Wait) -> bool {
    let is_own = |lacked: &Pattern| rule.results.iter().any(|result| result.template.family == lacked.family);
    !rule.options.partial && wait.lacks.iter().any(|(_, lacked)| !is_own(lacked))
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
