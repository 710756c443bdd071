//! The closures that wait, as the cards that `ride find` shows.
//!
//! A closure that has none of its inputs is in no shard. So each site tells which of a rule's bindings it knows, and the
//! site that was asked adds the rest.

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Binding, Card, CardState, Plan, Role, RuleId, Search};
use ride_index::Wait;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::Job;
use super::life::Phase;
use crate::JobId;
use crate::memory::{Memory, show_wait};

/// A site looks at no more of one job's closures than this, since it does nothing else meanwhile.
const CLOSURES_MAX: usize = 500_000;

/// What some sites know of the closures that wait in one generation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WaitingPart {
    cards: Vec<Card>,
    /// For the rules that are no standing queries: the join bindings that are decided, or among the cards' candidates.
    known: BTreeMap<RuleId, RoaringTreemap>,
    complete: BTreeSet<RuleId>,
}

/// Collects the first cards that match.
struct Picker<'a> {
    job: JobId,
    search: &'a Search,
    limit: usize,
    cards: Vec<Card>,
    /// No card after this one is among the first.
    last: Option<Card>,
    steps: usize,
}

impl WaitingPart {
    pub fn merge(&mut self, other: Self) {
        self.cards.extend(other.cards);
        other.known.into_iter().for_each(|(rule, known)| *self.known.entry(rule).or_default() |= known);
        self.complete.extend(other.complete);
    }
}

impl<'a> Picker<'a> {
    fn new(job: JobId, search: &'a Search, limit: usize) -> Self {
        Self { job, search, limit, cards: Vec::new(), last: None, steps: 0 }
    }

    /// Returns whether to go on.
    fn step(&mut self) -> bool {
        self.steps += 1;
        self.steps < CLOSURES_MAX
    }

    /// A closure has a card for each result, or else one that says what it does.
    fn offer(&mut self, plan: &Plan, id: RuleId, binding: &Binding, lacks: impl Fn() -> Vec<String>) -> bool {
        let rule = &plan.rules[id];
        let results = rule.results.iter().filter_map(|result| result.template.pattern(binding).ok());
        let results = results.filter(|names| *plan.role(names.family) != Role::Hidden).map(|names| {
            let segments = names.segments.into_iter().map(|segment| segment.unwrap_or(Card::UNKNOWN));
            (plan.families[names.family.0 as usize].clone(), segments.collect())
        });
        let deed = rule.results.is_empty().then(|| (plan.show_results(id, binding), <_>::default()));
        for (family, segments) in results.chain(deed).filter(|_| !rule.hidden) {
            let labels =
                rule.options.label.as_ref().and_then(|label| label.render(binding)).unwrap_or_default();
            let (job, maker) = (self.job.0, plan.show_closure(id, &[]));
            let card =
                Card { job, family, segments, labels, maker, state: CardState::Waiting, ..Card::default() };
            let is_late = self.last.as_ref().is_some_and(|last| card.order(last).is_gt());
            if self.search.matches(&card) && !is_late {
                self.cards.push(Card { waits_for: lacks(), ..card });
            }
        }
        if self.cards.len() > self.limit.saturating_mul(2).max(64) {
            self.trim();
        }
        self.step()
    }

    fn offer_wait(&mut self, plan: &Plan, id: RuleId, binding: &Binding, wait: impl Fn() -> Wait) -> bool {
        self.offer(plan, id, binding, || show_wait(plan, id, &wait()).1)
    }

    fn trim(&mut self) {
        self.cards.sort_by(Card::order);
        self.last = self.cards.get(self.limit).cloned().or(self.last.take());
        self.cards.truncate(self.limit);
    }

    fn finish(mut self) -> Vec<Card> {
        self.trim();
        self.cards
    }
}

impl Job {
    pub fn waiting_part(&self, search: &Search, limit: usize) -> WaitingPart {
        let (wiring, mut picker) = (&self.wiring, Picker::new(self.id.job, search, limit));
        let (mut part, plan) = (WaitingPart::default(), &wiring.plan);
        if !self.is_live() {
            return part;
        }
        for &id in wiring.rules_of(None) {
            if self.complete[id] {
                part.complete.insert(id);
                continue;
            }
            let wait = |binding: &Binding| self.shard.wait(wiring, id, binding.clone());
            let _ = self
                .shard
                .waiting_bindings(id)
                .all(|binding| picker.offer_wait(plan, id, binding, || wait(binding)));
            part.known.extend(self.shard.known(wiring, id).map(|known| (id, known)));
        }
        self.waiting_in_scopes(|wiring, shard, id, binding| {
            picker.offer_wait(&wiring.plan, id, &binding, || shard.wait(wiring, id, binding.clone()))
        });
        self.memory.offer_waits(&mut picker);
        WaitingPart { cards: picker.finish(), ..part }
    }

    /// The first `limit` that match, in name order, from the parts of all sites.
    pub fn waiting_cards(&self, part: WaitingPart, search: &Search, limit: usize) -> Vec<Card> {
        let (wiring, none) = (&self.wiring, RoaringTreemap::new());
        let mut picker = Picker { cards: part.cards, ..Picker::new(self.id.job, search, limit) };
        for &id in wiring.rules_of(None).iter().filter(|id| self.is_live() && !part.complete.contains(id)) {
            let (rule, query) = (&wiring.plan.rules[id], &wiring.queries[id]);
            if query.is_standing() || rule.alternatives.is_empty() {
                continue;
            }
            let _ =
                query.progress(rule, 0, part.known.get(&id).unwrap_or(&none)).all(|(binding, is_known)| {
                    let lacks =
                        || rule.inputs().map(|input| wiring.plan.show_template(input, &binding)).collect();
                    if is_known { picker.step() } else { picker.offer(&wiring.plan, id, &binding, lacks) }
                });
        }
        picker.finish()
    }

    /// Its names must be on their way to the buddy before a terminal hears of the end, or a checkpoint covers their makers.
    pub fn must_list_now(&self) -> bool {
        self.frozen || matches!(self.phase, Phase::Ending(_) | Phase::Over)
    }
}

impl Memory {
    /// The first `limit` that match, in name order, of the closures that waited here when the job ended.
    pub fn waiting_cards(&self, job: JobId, search: &Search, limit: usize) -> Vec<Card> {
        let mut picker = Picker::new(job, search, limit);
        self.offer_waits(&mut picker);
        picker.finish()
    }

    fn offer_waits(&self, picker: &mut Picker<'_>) {
        for (fate, lacks) in self.waits() {
            picker.offer(self.plan_of(fate), fate.rule, &fate.binding, || lacks.clone());
        }
    }
}
