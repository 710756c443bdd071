//! A search sees everything that finished before it was asked.
//!
//! Lists of names are not synced, and only those of kept and labelled blocks have a copy. So faults may take names
//! away, but one crash takes none of those.

use std::collections::BTreeMap;
use std::time::Duration;

use ride_closure::{Card, CardState, Name, Role};
use ride_site::{JobState, Step, TypedName};

use super::results::Trial;
use super::{Checker, Violations};
use crate::Harm;
use crate::identity::{spell, spell_typed};
use crate::world::{Terminal, World};

pub fn check(world: &World, terminal: &Terminal, trial: &Trial, found: &mut Violations) {
    let (plan, job) = (&trial.spec.program.plan, trial.status.job);
    for listing in
        terminal.listings.iter().filter(|listing| !listing.found.more && listing.found.cut.is_empty())
    {
        let mut complain = |what: String| {
            found.add(Checker::Found, format!("the search of job {job} at {:?} {what}", listing.asked_at));
        };
        let name = |card: &Card| {
            spell_typed(&TypedName { family: card.family.clone(), segments: card.segments.clone() })
        };
        let made = Vec::from_iter(listing.found.cards.iter().filter(|card| card.state != CardState::Waiting));
        let listed: BTreeMap<Name, _> = made.iter().map(|card| (name(card), card.size)).collect();
        if listed.len() < made.len() {
            complain("lists a name twice".to_owned());
        }
        let blows = Vec::from_iter(world.storm.blows.iter().filter(|blow| blow.at <= listing.answered_at));
        let is_seen = |name: &Name| matches!(plan.role(name.family), Role::Closed | Role::Open);
        for (at, _, step) in world.history.job(job).steps().filter(|_| blows.is_empty()) {
            if let Step::Made { name, .. } = &step
                && at < listing.asked_at
                && is_seen(name)
                && !listed.contains_key(&spell(plan, name))
            {
                complain(format!("lacks {}, which was made at {at:?}", plan.show(name)));
            }
        }
        let is_final = terminal.ended_at.unwrap_or(Duration::MAX) <= listing.asked_at;
        let is_whole = blows.is_empty()
            || matches!(blows[..], [blow] if blow.harm == Harm::Crash && blow.nodes.len() == 1);
        if is_final && is_whole && trial.status.state == JobState::Done {
            for (name, content) in trial.expected.kept.iter().chain(&trial.expected.labelled) {
                if listed.get(name) != Some(&Some(content.size())) {
                    complain(format!(
                        "has the size {:?} for {}, which is {content}",
                        listed.get(name),
                        plan.show(name)
                    ));
                }
            }
        }
    }
}
