//! Freeing: no block goes while someone needs it, and none stays that nobody asked to keep.

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Code, PatternIndex};
use ride_site::{Block, BlockId, Note};

use super::{Checker, Violations, was_cut_short};
use crate::world::{Terminal, World};

/// A job that is cut short frees its blocks whoever is fetching them. No other may.
pub fn check_fetches(world: &World, found: &mut Violations) {
    for (at, node, block) in &world.history.late_fetches {
        let owner = world.history.owners.get(block).copied();
        let owns = |terminal: &&Terminal| {
            terminal.loaded.contains(block) || owner.is_some() && terminal.job == owner
        };
        if !world
            .terminals
            .iter()
            .find(owns)
            .is_some_and(|terminal| terminal.has_ended() && was_cut_short(world, terminal))
        {
            found.add(
                Checker::Stores,
                format!("at {at:?}, node-{node} is fetching {block:?}, which its holder has freed"),
            );
        }
    }
}

/// Once all jobs have ended, the stores hold their kept and saved blocks, each at its holder, and nothing else.
pub fn check_leftovers(world: &World, found: &mut Violations) {
    let (mut allowed, mut required, mut names) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    let id = |block: &Block| block.stored().map(|stored| stored.id);
    for (terminal, spec) in world.terminals.iter().zip(&world.scenario.jobs) {
        let (plan, Some(job)) = (&spec.program.plan, terminal.job) else { continue };
        let mut kept_names = PatternIndex::default();
        let mut lasting: BTreeSet<BlockId> = BTreeSet::new();
        for (_, _, note) in world.history.notes(job) {
            match note {
                Note::Started { rule, binding, inputs, .. } => {
                    let rule = &plan.rules[*rule];
                    if matches!(rule.code, Code::Save(_)) {
                        allowed.extend(inputs.iter().flat_map(|input| input.blocks()).filter_map(id));
                    }
                    let results = rule.results.iter().filter(|_| rule.options.keep);
                    results
                        .flat_map(|result| result.template.pattern(binding))
                        .for_each(|names| kept_names.insert(&names, ()));
                }
                Note::Made { name, block, .. } => {
                    names.extend(id(block).map(|id| (id, format!("{} of job {job}", plan.show(name)))));
                    kept_names.matching(name, |()| lasting.extend(id(block)));
                }
                Note::Admitted { .. } | Note::Claimed { .. } => {}
            }
        }
        let cut_short = was_cut_short(world, terminal);
        // After a loss each site ends the job by itself, perhaps before it has heard of a save.
        if !cut_short || world.scenario.losses.is_empty() {
            required.extend(terminal.saves.iter().filter_map(|save| id(&save.block)));
        }
        if !cut_short {
            required.extend(&lasting);
        }
        allowed.extend(lasting);
    }
    let show = |block: &BlockId| names.get(block).cloned().unwrap_or_else(|| format!("{block:?}"));
    for node in world.nodes.iter().filter(|node| node.lost.is_none()) {
        let mut complain = |what: &str, block| {
            found.add(Checker::Stores, format!("{} {what} {}", node.member.host, show(block)))
        };
        for block in node.store.keys() {
            if block.holder != node.member.id {
                complain("is left with a copy of", block);
            } else if !allowed.contains(block) {
                complain("is left with", block);
            } else if !node.recorded.contains(block) {
                complain("has no job record that lists", block);
            }
        }
        for block in
            required.iter().filter(|block| block.holder == node.member.id && !node.store.contains_key(block))
        {
            complain("has freed the kept or saved block", block);
        }
    }
}
