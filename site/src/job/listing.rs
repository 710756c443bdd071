//! The names and paths that the text of an open job's programs shows, and the clashes between them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use ride_closure::{
    Binding, Code, Cursor, Family, Pattern, PatternIndex, Plan, Role, RuleId, Step, check_save, normal_path,
};
use ride_index::Wiring;

use super::claims::Owner;
use super::lexicon::Lexicon;
use super::tie::merges;
use crate::Block;
use crate::receipt::Signatures;

/// Clashes among the further names of one program are left to run time.
const STEPS_MAX: usize = 200_000;

/// What one program would make, each with its closure.
#[derive(Default)]
pub(super) struct Listed {
    names: Vec<(Pattern, Owner)>,
    paths: Vec<(String, Owner)>,
    /// Its standing queries, by their results and inputs as text.
    queries: Vec<(String, Owner)>,
    /// Why no job could take it.
    fault: Option<String>,
}

/// All that the accepted additions list.
#[derive(Default)]
pub(super) struct Lists {
    names: PatternIndex<Owner>,
    paths: BTreeMap<String, Owner>,
    queries: BTreeMap<String, Owner>,
    /// Of the job's own program, whose paths and queries are among the others once it has these.
    signatures: OnceLock<Signatures>,
}

impl Listed {
    pub fn new(plan: &Plan, code_files: &[Block], lexicon: &Lexicon) -> Self {
        Self::list(plan, &Signatures::new(plan, code_files), Some(lexicon))
    }

    pub fn names(&self) -> impl Iterator<Item = &(Pattern, Owner)> {
        self.names.iter()
    }

    pub fn paths(&self) -> impl Iterator<Item = (&String, &Owner)> {
        self.paths.iter().map(|(path, owner)| (path, owner))
    }

    /// Without a lexicon it is the job's own program, whose names can be solved for instead.
    fn list(plan: &Plan, signatures: &Signatures, lexicon: Option<&Lexicon>) -> Self {
        let (mut listed, mut steps) = (Self::default(), 0..STEPS_MAX);
        let may_merge = lexicon.is_none() || plan.rules.iter().all(|rule| rule.within.is_none());
        if plan.roles.values().any(|role| matches!(role, Role::Find(_))) {
            listed.fault = Some("only the program that starts a job can have a `find` input".to_owned());
        }
        for (id, rule) in plan.rules.iter().enumerate().filter(|(_, rule)| rule.within.is_none()) {
            let owner = |binding: &Binding| owner(plan, signatures, id, binding, may_merge);
            let open =
                || rule.results.iter().map(|r| &r.template).filter(|r| *plan.role(r.family) == Role::Open);
            if plan.file == "ride put" && open().next().is_none() {
                listed.fault = Some("a family that starts with `_` is private to its program".to_owned());
            }
            if rule.is_standing() {
                let spell = |name: &ride_closure::Template| {
                    (&plan.families[name.family.0 as usize], name.segments.clone())
                };
                let inputs = Vec::from_iter(rule.inputs().map(spell));
                let is_public = rule.inputs().all(|input| *plan.role(input.family) == Role::Open);
                let text = |result| format!("{:?}", (spell(result), &inputs, &rule.binders, &rule.filter));
                listed.queries.extend(
                    open().filter(|_| is_public).map(|result| (text(result), owner(&rule.unbound()))),
                );
                continue;
            }
            let path = if let Code::Save(path) = &rule.code { Some(path) } else { None };
            let mut cursor = (path.is_some() || (lexicon.is_some() && open().next().is_some()))
                .then(|| Cursor::over(rule));
            while let Some(step) = cursor.as_mut().and_then(|cursor| steps.next().and(cursor.step(rule))) {
                let Step::Binding(binding) = step else { continue };
                if rule.keeps(&binding) != Ok(true) {
                    continue;
                }
                let names = lexicon.into_iter().flat_map(|lexicon| {
                    open().filter_map(|result| Some(lexicon.pattern(plan, result.pattern(&binding).ok()?)))
                });
                let owner = owner(&binding);
                listed.names.extend(names.map(|names| (names, owner.clone())));
                let path = path.and_then(|path| check_save(path, &binding).ok());
                listed.paths.extend(path.map(|path| (normal_path(&path), owner)));
            }
        }
        listed
    }
}

impl Lists {
    pub fn add(&mut self, listed: Listed) {
        listed.names.into_iter().for_each(|(names, owner)| self.names.insert(&names, owner));
        self.paths.extend(listed.paths);
        self.queries.extend(listed.queries);
    }

    /// Why the job cannot take a program, as far as their texts tell.
    pub fn fault(
        &mut self,
        new: &Listed,
        (wiring, code_files): (&Arc<Wiring>, &Arc<[Block]>),
    ) -> Option<String> {
        let plan = &wiring.plan;
        if self.signatures.get().is_none() {
            let own =
                Listed::list(plan, self.signatures.get_or_init(|| Signatures::new(plan, code_files)), None);
            self.add(own);
        }
        let signatures = self.signatures.get()?;
        let both = |rival: &Owner, own: &Owner| {
            (!own.is_equal(rival)).then(|| format!("{}, and {}", rival.show(plan), own.show(plan)))
        };
        let name_clash = new.names.iter().find_map(|(names, own)| {
            let mut clash = None;
            self.names.overlapping(names, |rival| clash = clash.take().or_else(|| both(rival, own)));
            if names.family != Family::OTHER {
                wiring.makers(names, |id, binding| {
                    if plan.rules[id].within.is_none() && !wiring.queries[id].is_standing() {
                        clash =
                            clash.take().or_else(|| both(&owner(plan, signatures, id, &binding, true), own));
                    }
                });
            }
            Some(format!("two closures would make {}: {}", plan.show_pattern(names), clash?))
        });
        let path_clash = || {
            let clash = |(path, own): &(String, Owner)| {
                Some(format!("two closures would save to {path}: {}", both(self.paths.get(path)?, own)?))
            };
            new.paths.iter().find_map(clash)
        };
        let query_clash = || {
            let clash = new.queries.iter().find_map(|(text, own)| both(self.queries.get(text)?, own))?;
            Some(format!("two rules would make the same names from the same inputs: {clash}"))
        };
        new.fault.clone().or(name_clash).or_else(path_clash).or_else(query_clash)
    }
}

fn owner(plan: &Plan, signatures: &Signatures, id: RuleId, binding: &Binding, may_merge: bool) -> Owner {
    let identity =
        if may_merge && merges(plan, &plan.rules[id]) { signatures.identity(plan, id, binding) } else { 0 };
    Owner::shown(plan.show_closure(id, binding), identity)
}
