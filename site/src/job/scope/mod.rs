//! Scopes: publications, programs added to an open job, and loops. Each has names of its own, and one site, its
//! *host*, where they meet their readers. Its closures run anywhere, and tell the host how they ended.
//!
//! A scope has a *frame* for a publication's own level, and one for the current round of each loop that is under way
//! (`looping`). The host sees all of a frame, so it knows without a wave when that has nothing left to do (`ending`).
//! A `tree` is a scope with neither names nor frames: its host only passes results from call to call.

mod ending;
mod image;
mod looping;
mod matching;
mod state;
mod tree;
mod unit;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ride_closure::{Binding, Family, Name, Pattern, Plan, RuleId};
use ride_index::{Level, Shard};
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub(crate) use self::image::ScopeImage;
use self::state::{Frame, Loop, State};
use self::unit::Unit;
use super::claims::Claim;
use super::commons::{Errand, Subscriber};
use super::lease::{Fruit, Item, Marks};
use super::publishing::{Ack, Heir};
use super::tie::{ScopeId, Setting};
use super::{Env, Job};
use crate::Block;
use crate::message::JobMessage;

#[derive(Default)]
pub(super) struct Scopes {
    hosted: BTreeMap<ScopeId, Box<Scope>>,
    /// Where the loops that were here have gone.
    moved: BTreeMap<ScopeId, NodeId>,
    /// What this site has told its own scopes. It is empty between events.
    inbox: VecDeque<(RuleId, ScopeId, Tiding)>,
}

struct Scope {
    id: ScopeId,
    unit: Unit,
    shard: Shard<Block>,
    state: State,
}

/// A scope in the hands of its host.
struct Turn<'a, 'e> {
    job: &'a mut Job,
    env: &'a mut Env<'e>,
    scope: &'a mut Scope,
    /// Where it is to go when the turn is over.
    leaves_for: Option<NodeId>,
    /// Whether a rule may have run out of work.
    may_complete: bool,
}

/// What a host is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Tiding {
    /// The job has begun, so its loops do, whether or not they have inputs.
    Begin,
    /// From the origin: a program for an open job.
    Found(Box<Birth>),
    Ended(Ended),
    /// A block from outside, by the job's name for it.
    Import(Name, Item),
    /// It would be, but for this closure.
    Unlinked(Name, Box<str>),
    /// To names of the frame of this rule.
    Claim(RuleId, Box<Claim>),
    /// The loop or the subtree is the addressee's now.
    Moved(Box<ScopeImage>),
}

/// A closure or a range has ended, or a result that it handed on has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ended {
    pub rule: RuleId,
    pub binding: Binding,
    pub stake: u64,
    /// By position.
    pub results: SmallVec<[(usize, Fruit); 1]>,
    pub marks: Marks,
    pub was_handed: bool,
}

/// All that a publication starts with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Birth {
    pub plan: Arc<Plan>,
    pub setting: Option<Arc<Setting>>,
    pub lineage: u64,
    pub depth: u32,
    /// The blocks of its `@` names.
    pub given: Vec<(Family, Fruit)>,
    pub heirs: Vec<Heir>,
}

impl Tiding {
    pub fn bulk(&self) -> usize {
        if let Self::Moved(image) = self { image.bulk() } else { 1 }
    }

    /// Whether what it brings for a new scope is sound. The host checks the rest against the scope's plan.
    pub fn fits(&self, plan: &Plan) -> bool {
        match self {
            Self::Found(birth) => {
                birth.given.is_empty()
                    && birth.heirs.is_empty()
                    && birth
                        .setting
                        .as_ref()
                        .is_some_and(|s| s.code_files.len() == birth.plan.code_files.len())
                    && birth.plan.validate().is_ok()
            }
            Self::Moved(image) => image.fits(plan),
            _ => true,
        }
    }
}

impl Scopes {
    pub fn weight(&self) -> u64 {
        self.hosted.values().map(|scope| scope.weight()).sum()
    }

    /// Forgets a loop that is complete.
    pub fn forget(&mut self, rule: RuleId) {
        self.hosted.remove(&ScopeId::Loop(rule));
        self.moved.remove(&ScopeId::Loop(rule));
    }
}

impl Job {
    /// The row in the tallies that all published closures share.
    pub(super) fn published_row(&self) -> RuleId {
        self.wiring.plan.rules.len()
    }

    pub(super) fn tell(&mut self, env: &mut Env<'_>, row: RuleId, (host, scope): Subscriber, tiding: Tiding) {
        self.tally.of(row).opened += 1;
        match host == env.me {
            true => self.scopes.inbox.push_back((row, scope, tiding)),
            false => env.route(self.id, host, JobMessage::Tell(row, scope, Box::new(tiding))),
        }
    }

    pub(super) fn take_tiding(&mut self, row: RuleId, scope: ScopeId, tiding: Tiding) {
        self.scopes.inbox.push_back((row, scope, tiding));
    }

    /// Has the scopes here act on what they were told. A queue keeps long chains of results off the stack.
    pub fn serve_scopes(&mut self, env: &mut Env<'_>) {
        while let Some((row, id, tiding)) = self.scopes.inbox.pop_front() {
            if self.is_live() {
                self.hear(env, row, id, tiding);
                self.tally.of(row).closed += 1;
            }
        }
    }

    /// Hosts a publication here. Gives the number of homes that will acknowledge its subscriptions.
    pub(super) fn found_publication(&mut self, env: &mut Env<'_>, birth: Birth, ack: Option<Ack>) -> usize {
        let Birth { plan, setting, lineage, depth, given, heirs } = birth;
        let (id, unit) = (ScopeId::Publication(self.draw(env) as u64), Unit::published(plan));
        let (names, patterns) = unit.subscriptions(&self.lexicon);
        let mut state = State { setting, depth, heirs, watches: !patterns.is_empty(), ..State::default() };
        state.frames.insert(None, Frame::new(Level::default(), lineage));
        let awaited = self.subscribe(env, id, names, &patterns, ack);
        self.tally.of(self.published_row()).scopes += 1;
        let scope = Box::new(Scope { id, unit, shard: Shard::default(), state });
        self.take_turn(env, scope, |turn| turn.begin_publication(given));
        awaited
    }

    fn subscribe(
        &mut self,
        env: &mut Env<'_>,
        id: ScopeId,
        names: Vec<Name>,
        patterns: &[Pattern],
        ack: Option<Ack>,
    ) -> usize {
        let all = self.roster.members().iter().filter(|_| !patterns.is_empty());
        let mut parcels = BTreeMap::from_iter(all.map(|member| (member.id, Vec::new())));
        names.into_iter().for_each(|name| parcels.entry(self.home_of_name(&name)).or_default().push(name));
        let homes = parcels.len();
        for (home, names) in parcels {
            let errand =
                Errand::Subscribe { subscriber: (env.me, id), names, patterns: patterns.to_vec(), ack };
            self.send_errand(env, self.published_row(), home, errand);
        }
        homes
    }

    fn hear(&mut self, env: &mut Env<'_>, row: RuleId, id: ScopeId, tiding: Tiding) {
        let (scope, tiding) = match (self.scopes.hosted.remove(&id), id, tiding) {
            (Some(scope), _, tiding) => (scope, tiding),
            (None, _, Tiding::Found(birth)) => {
                self.found_publication(env, *birth, None);
                return;
            }
            (None, _, Tiding::Moved(image)) => (self.revive(*image), Tiding::Begin),
            (None, ScopeId::Loop(rule), tiding) if self.is_open_loop(rule) => {
                let first = self.roster.home(id.key());
                // A site that has never had it is told only if the loop is on its way there.
                match self.scopes.moved.get(&id).copied().or((first != env.me).then_some(first)) {
                    Some(host) => return self.tell(env, row, (host, id), tiding),
                    None => {
                        let state = State { loops: [(rule, Loop::new(0))].into(), ..State::default() };
                        let (unit, shard) = (Unit::own(self.wiring.clone()), Shard::default());
                        (Box::new(Scope { id, unit, shard, state }), tiding)
                    }
                }
            }
            (None, _, Tiding::Import(_, item)) => return self.give_back(env, item.lease),
            (None, ..) => return,
        };
        self.take_turn(env, scope, |turn| match tiding {
            Tiding::Ended(ended) if matches!(id, ScopeId::Tree(_)) => turn.take_call(ended),
            Tiding::Begin if matches!(id, ScopeId::Tree(_)) => turn.grow(),
            Tiding::Ended(ended) => turn.take_ending(ended),
            Tiding::Import(name, item) => turn.import(name, item),
            Tiding::Unlinked(name, by) => turn.take_unlinked(&name, &by),
            Tiding::Claim(rule, claim) => turn.judge_claim(rule, *claim),
            Tiding::Begin | Tiding::Found(_) | Tiding::Moved(_) => {}
        });
    }

    fn is_open_loop(&self, id: RuleId) -> bool {
        let rule = self.wiring.plan.rules.get(id);
        rule.is_some_and(|rule| rule.within.is_none() && rule.is_loop()) && !self.complete[id]
    }

    /// Lets a scope act and go on as far as it can, and then hosts it, passes it on or drops it.
    fn take_turn(&mut self, env: &mut Env<'_>, mut scope: Box<Scope>, act: impl FnOnce(&mut Turn<'_, '_>)) {
        let mut turn = Turn { job: self, env, scope: &mut scope, leaves_for: None, may_complete: true };
        act(&mut turn);
        let is_over = turn.settle();
        match (turn.leaves_for, scope.id) {
            (Some(host), id @ ScopeId::Loop(row)) => {
                env.branch("a loop moves to another host");
                self.scopes.moved.insert(id, host);
                self.tell(env, row, (host, id), Tiding::Moved(Box::new(scope.image())));
            }
            _ if is_over => {}
            (_, id) => _ = self.scopes.hosted.insert(id, scope),
        }
    }

    fn each_scope(
        &mut self,
        env: &mut Env<'_>,
        wanted: impl Fn(&Scope) -> bool,
        act: impl Fn(&mut Turn<'_, '_>),
    ) {
        for id in
            Vec::from_iter(self.scopes.hosted.values().filter(|scope| wanted(scope)).map(|scope| scope.id))
        {
            if let Some(scope) = self.scopes.hosted.remove(&id) {
                self.take_turn(env, scope, &act);
            }
        }
    }
}
