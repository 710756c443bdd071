//! Scopes in a form that can travel, to a loop's next host or into a checkpoint, and what can be told of them.

use std::sync::Arc;

use ride_closure::{Binding, Name, Plan, RuleId};
use ride_index::{Image, Shard, Wiring};
use serde::{Deserialize, Serialize};

use super::Scope;
use super::state::State;
use super::tree::Tree;
use super::unit::Unit;
use crate::Block;
use crate::job::Job;
use crate::job::tie::{ScopeId, Setting, Tie};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ScopeImage {
    pub id: ScopeId,
    /// Unless it is the job's.
    plan: Option<Arc<Plan>>,
    shard: Image<Block>,
    state: State,
}

impl ScopeImage {
    /// Whether every position in it exists in its plan.
    pub fn fits(&self, program: &Plan) -> bool {
        let plan = self.plan.as_deref().unwrap_or(program);
        let is_loop = |id: &RuleId| plan.rules.get(*id).is_some_and(|rule| rule.is_loop());
        let is_own = match self.id {
            ScopeId::Loop(id) => is_loop(&id),
            ScopeId::Tree(_) => self.state.tree.is_some(),
            ScopeId::Publication(_) => false,
        };
        self.plan.as_ref().map_or(is_own, |plan| plan.validate().is_ok())
            && self.state.tree.as_ref().is_none_or(|tree| tree.fits(program))
            && self.state.loops.keys().chain(self.state.frames.keys().flatten()).all(is_loop)
            && self
                .state
                .heirs
                .iter()
                .all(|heir| heir.row < program.rules.len() + usize::from(heir.tie.is_some()))
    }

    pub fn bulk(&self) -> usize {
        self.state.tree.as_ref().map_or(1, Tree::weight)
    }

    pub fn blocks_mut(&mut self, mut visit: impl FnMut(&mut Block)) {
        self.shard.blocks_mut(&mut visit);
        self.state.blocks_mut().for_each(visit);
    }

    pub fn setting_mut(&mut self) -> &mut Option<Arc<Setting>> {
        &mut self.state.setting
    }

    pub fn ties_mut(&mut self) -> impl Iterator<Item = &mut Tie> {
        self.state.heirs.iter_mut().filter_map(|heir| heir.tie.as_deref_mut())
    }
}

impl Scope {
    pub(super) fn image(&self) -> ScopeImage {
        let wiring = &self.unit.wiring;
        let plan = self.unit.is_published().then(|| wiring.plan.clone());
        let mut state = self.state.clone();
        state.tree.iter_mut().for_each(Tree::trim);
        ScopeImage { id: self.id, plan, shard: self.shard.image(wiring, true), state }
    }

    /// About how many rules, names and bindings its image has.
    pub(super) fn weight(&self) -> u64 {
        let rules = if self.unit.is_published() { self.unit.wiring.plan.rules.len() } else { 1 };
        let values = self
            .state
            .loops
            .values()
            .map(|state| state.values.len() + state.next.len() + state.residue.len());
        let claims = self.state.frames.values().map(|frame| frame.claims.count());
        let calls = self.state.tree.as_ref().map_or(0, Tree::weight);
        self.shard.weight() + (rules + calls + values.chain(claims).sum::<usize>()) as u64
    }
}

impl Job {
    pub(in crate::job) fn scope_images(&self) -> Vec<ScopeImage> {
        self.scopes.hosted.values().map(|scope| scope.image()).collect()
    }

    pub(super) fn revive(&mut self, ScopeImage { id, plan, shard: image, state }: ScopeImage) -> Box<Scope> {
        let unit = plan.map_or_else(|| Unit::own(self.wiring.clone()), Unit::published);
        let mut shard = Shard::default();
        if image.fits(&unit.wiring) {
            shard.restore(&unit.wiring, image);
        }
        self.scopes.moved.remove(&id);
        Box::new(Scope { id, unit, shard, state })
    }

    /// Hosts a scope from a checkpoint. It goes on when it is next told something.
    pub(in crate::job) fn restore_scope(&mut self, image: ScopeImage) {
        let scope = self.revive(image);
        for (&rule, &count) in scope.state.frames.values().flat_map(|frame| &frame.undecided) {
            let row =
                if scope.unit.is_published() { self.published_row() } else { rule.min(self.published_row()) };
            self.tally.of(row).waiting += count as i64;
        }
        self.scopes.hosted.insert(scope.id, scope);
    }

    /// Visits the closures that wait in the scopes here, each with its plan and its shard, while `visit` says so.
    pub(in crate::job) fn waiting_in_scopes(
        &self,
        mut visit: impl FnMut(&Wiring, &Shard<Block>, RuleId, Binding) -> bool,
    ) {
        for Scope { unit: Unit { wiring, .. }, shard, state, .. } in
            self.scopes.hosted.values().map(|scope| &**scope)
        {
            for frame in state.frames.values() {
                for &id in wiring.rules_of(frame.level.within) {
                    let (rule, query) = (&wiring.plan.rules[id], &wiring.queries[id]);
                    let none = <_>::default();
                    let decided = shard.decided(id).unwrap_or(&none);
                    let listed = frame
                        .undecided
                        .contains_key(&id)
                        .then(|| query.progress(rule, frame.level.round, decided));
                    let listed = listed
                        .into_iter()
                        .flatten()
                        .filter(|(_, is_over)| !is_over)
                        .map(|(binding, _)| binding);
                    let standing = shard.waiting_bindings(id).filter(|_| query.is_standing()).cloned();
                    if !listed.chain(standing).all(|binding| visit(wiring, shard, id, binding)) {
                        return;
                    }
                }
            }
        }
    }

    /// The loops here that have a value of one of the job's names, each with that.
    pub(in crate::job) fn loops_holding(&self, name: &Name) -> Vec<(String, Option<&Block>)> {
        let mut holders = Vec::new();
        for scope in self.scopes.hosted.values().filter(|scope| !scope.state.loops.is_empty()) {
            let Some(name) = scope.unit.name(&self.wiring.plan, name) else { continue };
            for (&id, state) in scope.state.loops.iter().filter(|(_, state)| !state.has_left()) {
                let item = state.values.get(&name).map(|value| &value.item).or(state.residue.get(&name));
                holders.extend(item.map(|item| (scope.unit.wiring.plan.show_closure(id, &[]), item.block())));
            }
        }
        holders
    }
}
