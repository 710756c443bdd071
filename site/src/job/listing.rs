//! The names and paths that the text of an open job's programs shows, and the clashes between them.
//!
//! A program lists the names of its rules that are no standing queries. A standing query of one input adds those that
//! it will make of listed names. Clashes among other names show only when their closures claim them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ride_closure::{
    Binding, Code, Cursor, Family, Pattern, PatternIndex, Plan, Role, RuleId, Step, Template, check_save,
    normal_path,
};
use ride_index::{Wiring, bind};

use super::claims::Owner;
use super::lexicon::Lexicon;
use super::tie::merges;
use crate::Block;
use crate::receipt::Signatures;

/// For one program, what follows from it included.
const STEPS_MAX: usize = 200_000;
const DEPTH_MAX: usize = 16;

/// A plan, with what it takes to tell its closures from others.
struct Program {
    wiring: Arc<Wiring>,
    signatures: Signatures,
}

/// A standing query of one input that is no gather.
type Query = (Arc<Program>, RuleId);

/// What one program would make, each with its closure.
#[derive(Default)]
pub(super) struct Listed {
    names: Vec<(Pattern, Owner)>,
    paths: Vec<(String, Owner)>,
    /// All its standing queries, by their results and inputs as text.
    texts: Vec<(String, Owner)>,
    /// By the names that they read.
    queries: Vec<(Pattern, Query)>,
    /// Why no job could take it.
    fault: Option<String>,
}

/// All that the job's program and its accepted additions list.
#[derive(Default)]
pub(super) struct Lists {
    names: PatternIndex<(Pattern, Owner)>,
    paths: BTreeMap<String, Owner>,
    texts: BTreeMap<String, Owner>,
    queries: PatternIndex<Query>,
    /// The job's own, once it is among these.
    own: Option<Arc<Program>>,
}

impl Program {
    fn owner(&self, id: RuleId, binding: &Binding) -> Owner {
        let plan = &self.wiring.plan;
        let identity =
            merges(&self.wiring, &plan.rules[id]).then(|| self.signatures.identity(plan, id, binding));
        Owner::shown(plan.show_closure(id, binding), identity.unwrap_or(0))
    }

    fn is_open(&self, name: &Template) -> bool {
        *self.wiring.plan.role(name.family) == Role::Open
    }
}

impl Listed {
    pub fn names(&self) -> impl Iterator<Item = &(Pattern, Owner)> {
        self.names.iter()
    }

    pub fn paths(&self) -> impl Iterator<Item = &(String, Owner)> {
        self.paths.iter()
    }

    fn add_rule(&mut self, program: &Arc<Program>, id: RuleId, lexicon: &Lexicon, steps: &mut Range<usize>) {
        let plan = &program.wiring.plan;
        let rule = &plan.rules[id];
        let mut results =
            rule.results.iter().map(|result| &result.template).filter(|name| program.is_open(name));
        if !rule.is_standing() {
            let mut cursor = Cursor::over(rule);
            let is_listed = results.next().is_some() || matches!(rule.code, Code::Save(_));
            while let Some(step) = is_listed.then(|| steps.next().and(cursor.step(rule))).flatten() {
                if let Step::Binding(binding) = step {
                    self.add_closure(program, id, &binding, lexicon);
                }
            }
        } else if rule.inputs().all(|input| program.is_open(input)) {
            let spell = |name: &Template| (&plan.families[name.family.0 as usize], name.segments.clone());
            let inputs = Vec::from_iter(rule.inputs().map(spell));
            let text = |result| format!("{:?}", (spell(result), &inputs, &rule.binders, &rule.filter));
            self.texts.extend(results.map(|result| (text(result), program.owner(id, &rule.unbound()))));
            if let ([input], false) = (&Vec::from_iter(rule.inputs())[..], rule.recursive)
                && let Some(read) =
                    input.pattern(&[]).ok().filter(|_| !input.is_many() && rule.binders.is_empty())
            {
                self.queries.push((lexicon.pattern(plan, read), (program.clone(), id)));
            }
        }
    }

    fn add_closure(&mut self, program: &Program, id: RuleId, binding: &Binding, lexicon: &Lexicon) {
        let plan = &program.wiring.plan;
        let rule = &plan.rules[id];
        if rule.keeps(binding) != Ok(true) {
            return;
        }
        let owner = program.owner(id, binding);
        let results = rule.results.iter().map(|result| &result.template).filter(|name| program.is_open(name));
        let names = results.filter_map(|result| result.pattern(binding).ok());
        self.names.extend(names.map(|names| (lexicon.pattern(plan, names), owner.clone())));
        if let Code::Save(path) = &rule.code {
            self.paths.extend(check_save(path, binding).ok().map(|path| (normal_path(&path), owner)));
        }
    }

    /// Adds the closure that a query has for a listed name.
    fn add_answer(&mut self, (program, id): &Query, names: &Pattern, lexicon: &Lexicon) {
        let rule = &program.wiring.plan.rules[*id];
        let Some(input) = rule.inputs().next().filter(|_| names.as_name().is_some()) else { return };
        let segments = names.segments[usize::from(names.family == Family::OTHER)..].into();
        if let Some(binding) = bind(rule, input, &Pattern { family: input.family, segments }) {
            self.add_closure(program, *id, &binding, lexicon);
        }
    }
}

impl Lists {
    /// What a program would add to the lists. `own` is the job's own, with its code files.
    pub fn list(
        &mut self,
        plan: &Arc<Plan>,
        code_files: &[Block],
        lexicon: &Lexicon,
        own: (&Arc<Wiring>, &[Block]),
    ) -> Listed {
        if self.own.is_none() {
            let program =
                Arc::new(Program { wiring: own.0.clone(), signatures: Signatures::new(&own.0.plan, own.1) });
            self.add(self.list_program(&program, lexicon));
            self.own = Some(program);
        }
        let program = Program {
            wiring: Arc::new(Wiring::new(plan.clone())),
            signatures: Signatures::new(plan, code_files),
        };
        let mut listed = self.list_program(&Arc::new(program), lexicon);
        if plan.roles.values().any(|role| matches!(role, Role::Find(_))) {
            listed.fault = Some("only the program that starts a job can have a `find` input".to_owned());
        } else if plan.rules.iter().any(|rule| rule.hidden && matches!(rule.code, Code::Load(_)))
            && listed.names.is_empty()
        {
            listed.fault = Some("a family that starts with `_` is private to its program".to_owned());
        }
        listed
    }

    pub fn add(&mut self, listed: Listed) {
        for (names, owner) in listed.names {
            // Equal closures are listed once, so that a later query answers them once.
            let known = self.names.entries_mut(&names);
            if !known.iter().any(|(_, other)| owner.is_equal(other)) {
                known.push((names, owner));
            }
        }
        self.paths.extend(listed.paths);
        self.texts.extend(listed.texts);
        listed.queries.into_iter().for_each(|(read, query)| self.queries.insert(&read, query));
    }

    /// Why the job cannot take a program, as far as their texts tell.
    pub fn fault(&self, new: &Listed) -> Option<String> {
        let own = self.own.as_ref()?;
        let plan = &own.wiring.plan;
        let both = |rival: &Owner, new: &Owner| {
            (!new.is_equal(rival)).then(|| format!("{}, and {}", rival.show(plan), new.show(plan)))
        };
        let mut earlier = PatternIndex::<&Owner>::default();
        let name_clash = new.names.iter().find_map(|(names, new)| {
            let mut clash = None;
            self.names.overlapping(names, |(_, rival)| clash = clash.take().or_else(|| both(rival, new)));
            earlier.overlapping(names, |rival| clash = clash.take().or_else(|| both(rival, new)));
            earlier.insert(names, new);
            // The program may have more names than were listed.
            own.wiring.makers(names, |id, binding| {
                if plan.rules[id].within.is_none()
                    && !own.wiring.queries[id].is_standing()
                    && names.as_name().is_some()
                {
                    clash = clash.take().or_else(|| both(&own.owner(id, &binding), new));
                }
            });
            Some(format!("two closures would make {}: {}", plan.show_pattern(names), clash?))
        });
        let path_clash = |(path, new): &(String, Owner)| {
            Some(format!("two closures would save to {path}: {}", both(self.paths.get(path)?, new)?))
        };
        let text_clash = || {
            let clash = new.texts.iter().find_map(|(text, new)| both(self.texts.get(text)?, new))?;
            Some(format!("two rules would make the same names from the same inputs: {clash}"))
        };
        new.fault.clone().or(name_clash).or_else(|| new.paths.iter().find_map(path_clash)).or_else(text_clash)
    }

    fn list_program(&self, program: &Arc<Program>, lexicon: &Lexicon) -> Listed {
        let (mut listed, mut steps) = (Listed::default(), 0..STEPS_MAX);
        program
            .wiring
            .rules_of(None)
            .iter()
            .for_each(|&id| listed.add_rule(program, id, lexicon, &mut steps));
        if program.wiring.plan.is_news {
            return listed;
        }
        let mut queries = PatternIndex::default();
        for (read, query) in listed.queries.clone() {
            self.names.overlapping(&read, |(names, _)| {
                steps.next().into_iter().for_each(|_| listed.add_answer(&query, names, lexicon))
            });
            queries.insert(&read, query);
        }
        // Queries of different programs may feed each other for ever, so each name is followed only so far.
        let mut next = 0;
        for _ in 0..DEPTH_MAX {
            for at in std::mem::replace(&mut next, listed.names.len())..listed.names.len() {
                let (names, owner) = listed.names[at].clone();
                // The queries have answered its equal, and their closures need not be one with theirs.
                let mut is_known = false;
                self.names.overlapping(&names, |(_, other)| is_known |= owner.is_equal(other));
                if is_known {
                    continue;
                }
                let mut answer =
                    |query| steps.next().into_iter().for_each(|_| listed.add_answer(query, &names, lexicon));
                self.queries.overlapping(&names, &mut answer);
                queries.overlapping(&names, &mut answer);
            }
        }
        listed
    }
}
