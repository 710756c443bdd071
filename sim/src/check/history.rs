//! The record of what sites noted, in the world's order, and the first promise: no closure starts before its
//! names are green, and a name has one maker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ride_closure::{Claim, Name, Pattern, PatternIndex, Plan, Template};
use ride_site::{Block, BlockId, Input, JobId, Note, Task};

use super::{Checker, Violations};
use crate::code;
use crate::evaluate::{Closure, Starts};

#[derive(Default)]
pub struct History {
    /// When and where each note was made.
    notes: BTreeMap<JobId, Vec<(Duration, usize, Note)>>,
    /// The try numbers that each closure was handed to a driver with.
    tasks: BTreeMap<(JobId, Closure), Vec<u32>>,
    /// The job whose closure made each stored block.
    pub owners: BTreeMap<BlockId, JobId>,
    /// When and where a block failed to arrive because its holder had freed it.
    pub late_fetches: Vec<(Duration, usize, BlockId)>,
    length: u64,
}

/// What one job did.
#[derive(Default)]
pub struct Record {
    pub starts: Starts,
    pub tries: BTreeMap<Closure, u32>,
    pub made: BTreeMap<Name, Block>,
}

impl History {
    pub fn note(&mut self, now: Duration, node: usize, note: Note) {
        let (Note::Admitted { job }
        | Note::Claimed { job, .. }
        | Note::Started { job, .. }
        | Note::Made { job, .. }) = note;
        self.notes.entry(job).or_default().push((now, node, note));
        self.length += 1;
    }

    pub fn task(&mut self, task: &Task) {
        self.tasks.entry((task.job, (task.rule, task.binding.clone()))).or_default().push(task.try_number);
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn notes(&self, job: JobId) -> &[(Duration, usize, Note)] {
        self.notes.get(&job).map_or(&[], Vec::as_slice)
    }

    /// Goes through a job's notes, and checks each against those before it.
    pub fn replay(&self, job: JobId, plan: &Plan, founders: &[usize], found: &mut Violations) -> Record {
        let mut record = Record::default();
        let mut unaware: BTreeSet<_> = founders.iter().collect();
        let mut claimed: BTreeSet<(Pattern, Closure)> = BTreeSet::new();
        let mut makers: PatternIndex<Closure> = PatternIndex::default();
        for (at, node, note) in self.notes(job) {
            let mut complain = |checker, what: String| {
                found.add(checker, format!("at {at:?}, node-{node} {what} in job {job}"))
            };
            match note {
                Note::Admitted { .. } => _ = unaware.remove(node),
                Note::Claimed { names, rule, binding, .. } => {
                    _ = claimed.insert((names.clone(), (*rule, binding.clone())))
                }
                Note::Made { name, block, .. } => {
                    let mut has_maker = false;
                    makers.matching(name, |_| has_maker = true);
                    if record.made.insert(name.clone(), block.clone()).is_some() {
                        complain(Checker::Unique, format!("makes {} a second time", plan.show(name)));
                    } else if !has_maker {
                        complain(Checker::Unique, format!("makes {} with no closure", plan.show(name)));
                    }
                }
                Note::Started { rule: id, binding, inputs, .. } => {
                    let (rule, closure) = (&plan.rules[*id], (*id, binding.clone()));
                    let mut complain = |checker, what: String| {
                        complain(checker, format!("starts {} {what}", plan.show_closure(*id, binding)))
                    };
                    if let Some(founder) = unaware.first() {
                        complain(Checker::Green, format!("before node-{founder} has the pattern claims"));
                    }
                    let fits = |group: &Vec<Template>| {
                        group.len() == inputs.len()
                            && group
                                .iter()
                                .zip(inputs)
                                .all(|(template, input)| record.has(template, &closure, input))
                    };
                    if !(rule.alternatives.iter().any(fits)
                        || rule.alternatives.is_empty() && inputs.is_empty())
                    {
                        complain(Checker::Inputs, "with inputs that were not made".to_owned());
                    }
                    let tries = record.tries.entry(closure.clone()).or_default();
                    *tries += 1;
                    if *tries - 1 > rule.options.retries {
                        complain(
                            Checker::Unique,
                            format!("for try {tries}, with {} retries", rule.options.retries),
                        );
                    }
                    if *tries > 1 {
                        continue;
                    }
                    for names in
                        rule.results.iter().filter_map(|result| result.template.pattern(binding).ok())
                    {
                        if rule.claim == Claim::Names && !claimed.contains(&(names.clone(), closure.clone()))
                        {
                            complain(
                                Checker::Green,
                                format!("before a home has its claim to {}", plan.show_pattern(&names)),
                            );
                        }
                        makers.overlapping(&names, |(rival, its)| {
                            let (rival, names) = (plan.show_closure(*rival, its), plan.show_pattern(&names));
                            complain(Checker::Unique, format!("after {rival}, and both make {names}"));
                        });
                        makers.insert(&names, closure.clone());
                    }
                    record.starts.insert(closure, code::contents(inputs));
                }
            }
        }
        for ((_, closure), numbers) in self.tasks.iter().filter(|((of, _), _)| *of == job) {
            let noted = record.tries.get(closure).copied().unwrap_or(0);
            if !numbers.iter().copied().eq(0..noted) {
                let closure = plan.show_closure(closure.0, &closure.1);
                found.add(
                    Checker::Unique,
                    format!("{closure} in job {job} ran as tries {numbers:?}, with {noted} starts noted"),
                );
            }
        }
        record
    }
}

impl Record {
    /// Whether an input holds the very blocks that were made under its names.
    fn has(&self, template: &Template, (_, binding): &Closure, input: &Input) -> bool {
        match input {
            Input::One(block) => template.name(binding).is_ok_and(|name| self.made.get(&name) == Some(block)),
            Input::Many(entries) => entries.iter().all(|(name, block)| self.made.get(name) == Some(block)),
        }
    }
}
