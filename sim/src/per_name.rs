//! What a job would have sent through a distributed hash table, counted from the run that it really had.
//!
//! The maker of a name puts it at the name's home, with one message. A closure gets each name that it reads from there,
//! with a request and a reply. Small blocks ride in these. Nothing else is counted: the table is given the closures'
//! places for free, never asks too early, and needs no heartbeats, receipts or waves.

use std::sync::Arc;

use ride_closure::{Name, Plan, Value};
use ride_overlay::{NodeId, View};
use ride_site::{Input, Step};

use crate::world::World;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerName {
    /// If every node had a link with every other.
    pub direct: u64,
    /// Counted at each hop, on the routes that the sites have.
    pub routed: u64,
    /// What the sites sent instead: the batches that had names or closures in them, counted at each hop.
    pub echo_batches: u64,
}

impl PerName {
    /// Covers the names of the jobs' own levels, and not those within loops and publications.
    pub(crate) fn count(world: &World) -> Self {
        let echo_batches = world.nodes.iter().map(|node| node.traffic.echo_packets).sum();
        let mut count = Self { echo_batches, ..Self::default() };
        for (spec, terminal) in world.scenario.jobs.iter().zip(&world.terminals) {
            let generations =
                terminal.job.iter().flat_map(|&job| world.history.job(job).generations.values());
            for generation in generations {
                for (_, node, step) in generation.steps.iter() {
                    count.add(&spec.program.plan, &generation.view, world.nodes[node].member.id, &step);
                }
            }
        }
        count
    }

    fn add(&mut self, plan: &Arc<Plan>, view: &View, node: NodeId, step: &Step) {
        let home = |name: &Name| {
            let family = Value::Int(name.family.0.into()).mix_into(0);
            view.home(name.segments.iter().fold(family, |hash, segment| segment.mix_into(hash)))
        };
        let mut get = |name: &Name| {
            self.send(view, node, home(name));
            self.send(view, home(name), node);
        };
        match step {
            Step::Started { rule, lineage: None, binding, inputs, .. } => {
                // Any alternative has as many names, whose homes are as far away.
                for (template, input) in plan.rules[*rule].inputs().zip(inputs) {
                    match input {
                        Input::One(_) => template.name(binding).iter().for_each(&mut get),
                        Input::Many(entries) => entries.iter().for_each(|(name, _)| get(&name)),
                    }
                }
            }
            Step::Made { name, .. } => self.send(view, node, home(name)),
            _ => {}
        }
    }

    fn send(&mut self, view: &View, from: NodeId, to: NodeId) {
        self.direct += u64::from(from != to);
        self.routed +=
            std::iter::successors(view.next_hop(from, to), |&at| view.next_hop(at, to)).count() as u64;
    }
}
