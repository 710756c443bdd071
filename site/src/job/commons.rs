//! The commons: the blocks of open families, each at its name's home, for closures that may be published later.
//!
//! A home puts a name's block, its subscribers and its `unlink` in one order, so a subscriber gets each block once.

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Name, Pattern, PatternIndex, RuleId};
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::lease::Item;
use super::lexicon::key;
use super::publishing::Ack;
use super::scope::Tiding;
use super::tie::ScopeId;
use super::{Env, Job};
use crate::Block;
use crate::message::JobMessage;

/// A scope and its host.
pub(super) type Subscriber = (NodeId, ScopeId);

#[derive(Default)]
pub(super) struct Commons {
    slots: BTreeMap<Name, Slot>,
    /// Every home has all the subscriptions to patterns.
    patterns: BTreeMap<ScopeId, (NodeId, Vec<Pattern>)>,
    index: PatternIndex<Subscriber>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Slot {
    item: Option<Item>,
    /// The closure that unlinked it.
    unlinked: Option<Box<str>>,
    waiting: Vec<Subscriber>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Errand {
    Shelve(Name, Item),
    /// No name matches a pattern.
    Subscribe {
        subscriber: Subscriber,
        names: Vec<Name>,
        patterns: Vec<Pattern>,
        ack: Option<Ack>,
    },
    Unsubscribe(ScopeId),
    Unlink {
        names: Vec<Name>,
        by: Box<str>,
        ack: Ack,
    },
}

/// The commons in a checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Image {
    slots: Vec<(Name, Slot)>,
    patterns: BTreeMap<ScopeId, (NodeId, Vec<Pattern>)>,
}

impl Commons {
    pub fn get(&self, name: &Name) -> Option<&Item> {
        self.slots.get(name)?.item.as_ref()
    }

    pub fn unlinked_by(&self, name: &Name) -> Option<&str> {
        self.slots.get(name)?.unlinked.as_deref()
    }

    pub fn kept(&self) -> impl Iterator<Item = (Name, Block)> {
        let kept = |slot: &Slot| slot.item.as_ref().filter(|item| item.marks.keep)?.block().cloned();
        self.slots.iter().filter_map(move |(name, slot)| kept(slot).map(|block| (name.clone(), block)))
    }

    pub fn weight(&self) -> usize {
        self.slots.len() + self.patterns.len()
    }

    pub fn image(&self) -> Image {
        Image { slots: self.slots.clone().into_iter().collect(), patterns: self.patterns.clone() }
    }

    pub fn restore(&mut self, image: Image) {
        self.slots.extend(image.slots);
        image.patterns.into_iter().for_each(|(scope, (host, patterns))| self.watch((host, scope), patterns));
    }

    fn watch(&mut self, subscriber: Subscriber, patterns: Vec<Pattern>) {
        patterns.iter().for_each(|pattern| self.index.insert(pattern, subscriber));
        if !patterns.is_empty() {
            self.patterns.insert(subscriber.1, (subscriber.0, patterns));
        }
    }

    /// Those under its leading constants are neighbours.
    fn matching(&self, pattern: &Pattern) -> impl Iterator<Item = &Name> {
        let first = Name {
            family: pattern.family,
            segments: pattern.segments.iter().map_while(Clone::clone).collect(),
        };
        let later = self.slots.range(first.clone()..).map(|(name, _)| name);
        let under = later.take_while(move |name| {
            name.family == first.family && name.segments.starts_with(&first.segments)
        });
        under.filter(|name| pattern.overlaps(&(*name).into()))
    }
}

impl Image {
    pub fn merge(&mut self, other: Self) {
        self.slots.extend(other.slots);
        self.patterns.extend(other.patterns);
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        self.slots.iter_mut().filter_map(|(_, slot)| slot.item.as_mut()?.block_mut())
    }

    /// Gives each of the `homes` its part. `home` picks one for a key.
    pub fn deal(mut self, homes: &[NodeId], home: impl Fn(u64) -> NodeId) -> BTreeMap<NodeId, Self> {
        self.patterns.iter_mut().for_each(|(scope, (host, _))| *host = home(scope.key()));
        let part = |&home| (home, Self { slots: Vec::new(), patterns: self.patterns.clone() });
        let mut parts = BTreeMap::from_iter(homes.iter().map(part));
        for (name, mut slot) in self.slots {
            slot.waiting.iter_mut().for_each(|(host, scope)| *host = home(scope.key()));
            parts.entry(home(key(name.family, &name.segments))).or_default().slots.push((name, slot));
        }
        parts
    }
}

impl Job {
    pub(super) fn home_of_name(&self, name: &Name) -> NodeId {
        self.roster.home(key(name.family, &name.segments))
    }

    pub(super) fn send_errand(&mut self, env: &mut Env<'_>, row: RuleId, home: NodeId, errand: Errand) {
        self.tally.of(row).opened += 1;
        env.route(self.id, home, JobMessage::Commons(row, Box::new(errand)));
    }

    pub(super) fn take_errand(&mut self, env: &mut Env<'_>, row: RuleId, errand: Errand) {
        match errand {
            Errand::Shelve(name, item) => self.shelve(env, row, name, item),
            Errand::Subscribe { subscriber, names, patterns, ack } => {
                let there = patterns.iter().flat_map(|pattern| self.commons.matching(pattern));
                let there = BTreeSet::from_iter(there.cloned());
                there.into_iter().for_each(|name| self.serve(env, subscriber, name, false));
                names.into_iter().for_each(|name| self.serve(env, subscriber, name, true));
                self.commons.watch(subscriber, patterns);
                ack.into_iter().for_each(|ack| self.acknowledge(env, ack));
            }
            Errand::Unsubscribe(scope) => {
                for pattern in self.commons.patterns.remove(&scope).into_iter().flat_map(|(_, all)| all) {
                    self.commons.index.entries_mut(&pattern).retain(|subscriber| subscriber.1 != scope);
                }
            }
            Errand::Unlink { names, by, ack } => {
                for name in names {
                    let slot = self.commons.slots.entry(name).or_default();
                    slot.unlinked.get_or_insert_with(|| by.clone());
                    let lease = slot.item.take().and_then(|item| item.lease);
                    self.give_back(env, lease);
                }
                self.acknowledge(env, ack);
            }
        }
    }

    fn shelve(&mut self, env: &mut Env<'_>, row: RuleId, name: Name, mut item: Item) {
        let mut slot = self.commons.slots.remove(&name).unwrap_or_default();
        let mut subscribers = BTreeSet::from_iter(slot.waiting.drain(..));
        self.commons.index.matching(&name, |&subscriber| _ = subscribers.insert(subscriber));
        for subscriber in subscribers {
            self.tell(env, self.published_row(), subscriber, Tiding::Import(name.clone(), item.split()));
        }
        // The `unlink` heard of it first.
        if slot.unlinked.is_some() {
            self.give_back(env, item.lease);
        } else {
            if let Some(block) = item.block().filter(|_| item.marks.keep || self.wiring.plan.is_open) {
                self.require(env, row, block);
            }
            slot.item = Some(item);
        }
        self.commons.slots.insert(name, slot);
    }

    /// Tells a new subscriber what there is of a name. If that is nothing yet, it may wait for the name.
    fn serve(&mut self, env: &mut Env<'_>, subscriber: Subscriber, name: Name, waits: bool) {
        let slot = self.commons.slots.entry(name.clone()).or_default();
        let tiding = match (&mut slot.item, &slot.unlinked) {
            (Some(item), _) => Tiding::Import(name, item.split()),
            (None, Some(by)) => Tiding::Unlinked(name, by.clone()),
            (None, None) => return slot.waiting.extend(waits.then_some(subscriber)),
        };
        self.tell(env, self.published_row(), subscriber, tiding);
    }
}
