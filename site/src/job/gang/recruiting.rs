//! The origin's choice of a team.
//!
//! It takes slots that are free if there are enough. Otherwise it has the largest nodes hoard, and keeps to those unless
//! enough come free elsewhere.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use ride_closure::count;
use ride_overlay::{Member, NodeId, Time, View};

use super::enlistment::Vacancy;
use super::{GangMessage, RULE, Round, TRANSIT};
use crate::job::work::Closure;
use crate::job::{Env, Job};
use crate::{Effect, Fault, Gang, Note, PlantedBug, Portion};

/// A gang fails when it has lost a node in so many teams that had begun to run.
const STARTS_MAX: u32 = 5;

/// A change of the team gives up what was hoarded. So it waits this long after the first choice, and twice as long after
/// each further one, until there is time for the hoards to fill.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Recruiting {
    round: Round,
    /// Until the captain gets it.
    closure: Option<Closure>,
    joiners: BTreeSet<NodeId>,
    /// Those that have had a summons, each with its last word and when by that it could have its portion.
    nodes: BTreeMap<NodeId, Option<(Vacancy, Option<Time>)>>,
    team: Vec<Portion>,
    /// As the team was told.
    start: Option<Time>,
    choices: u32,
    next_choice: Time,
    /// Whether the nodes that may take part have enough slots, free or not.
    fits: bool,
    /// Whether the captain has the closure, and some berths may not be taken yet.
    is_manning: bool,
    remark: Option<String>,
}

impl Recruiting {
    pub fn welcome(&mut self, joiner: NodeId) {
        self.joiners.insert(joiner);
    }

    pub fn note(&mut self, now: Time, round: Round, node: NodeId, vacancy: Vacancy) {
        if let Some(word) = self.nodes.get_mut(&node).filter(|_| round == self.round) {
            *word = Some((vacancy, vacancy.wait.map(|wait| now.saturating_add(wait))));
        }
    }

    pub fn end(&mut self, round: Round) {
        self.is_manning &= round != self.round;
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        Some(self.next_choice).filter(|&at| at > now && self.closure.is_some())
    }

    /// A member's word on its present portion.
    fn answer(&self, portion: &Portion) -> Option<(Vacancy, Option<Time>)> {
        (*self.nodes.get(&portion.node)?).filter(|(vacancy, _)| vacancy.asked == portion.slots)
    }

    fn vacancies<'a>(&self, view: &'a View) -> impl Iterator<Item = (&'a Member, Vacancy, Option<Time>)> {
        self.nodes.iter().filter_map(|(&node, word)| Some((view.member(node)?, (*word)?.0, (*word)?.1)))
    }

    fn all_have(&self, view: &View, team: &[Portion], slots: impl Fn(&Vacancy) -> u32) -> bool {
        let has = |portion: &Portion| {
            view.member(portion.node).is_some()
                && self.nodes[&portion.node].is_some_and(|(vacancy, _)| slots(&vacancy) >= portion.slots)
        };
        !team.is_empty() && team.iter().all(has)
    }

    /// Another team, if it should have one.
    fn choose(&self, now: Time, gang: &Gang, view: &View) -> Option<Vec<Portion>> {
        let is_sound = self.all_have(view, &self.team, |vacancy| vacancy.slots);
        if is_sound && (now < self.next_choice || self.all_have(view, &self.team, |vacancy| vacancy.free)) {
            return None;
        }
        let mut nodes = Vec::from_iter(self.vacancies(view));
        nodes.sort_by_key(|(_, vacancy, at)| (at.unwrap_or(Time::MAX).max(now), Reverse(vacancy.free)));
        let by = |slots: fn(&Vacancy) -> u32| {
            gang.spread(&Vec::from_iter(nodes.iter().map(|(member, vacancy, _)| (*member, slots(vacancy)))))
        };
        by(|vacancy| vacancy.free).or_else(|| by(|vacancy| vacancy.slots).filter(|_| !is_sound))
    }
}

impl Job {
    /// At the origin: the slots that a quota must have room for, and whether they are being taken. Once all berths are
    /// taken, each node counts its own.
    pub(in crate::job) fn gang_stake(&self) -> Option<(u32, bool)> {
        let recruiting = &self.queue.ganging.recruiting;
        let is_due = recruiting.closure.is_some() && recruiting.fits && !self.suspended;
        self.gang()
            .filter(|_| is_due || recruiting.is_manning)
            .map(|gang| (gang.slots, recruiting.is_manning))
    }

    /// At the origin: the slots of a gang that has no team yet.
    pub(in crate::job) fn unrecruited(&self) -> Option<u32> {
        self.queue.ganging.recruiting.closure.as_ref().and(self.gang()).map(|gang| gang.slots)
    }

    pub(in crate::job) fn gang_remark(&self) -> Option<&String> {
        self.queue.ganging.recruiting.remark.as_ref()
    }

    pub(super) fn begin_round(&mut self, env: &mut Env<'_>, closure: Closure) {
        self.tally.of(RULE).ready += 1;
        let recruiting = &mut self.queue.ganging.recruiting;
        let (round, joiners) =
            ((self.id.generation, recruiting.round.1 + 1), mem::take(&mut recruiting.joiners));
        *recruiting = Recruiting { round, closure: Some(closure), joiners, ..Recruiting::default() };
        if round.1 > 1 {
            env.branch("a gang is recruited again");
        }
        let homes = self.roster.members().iter().filter(|member| member.slots > 0);
        Vec::from_iter(homes.map(|member| member.id)).into_iter().for_each(|node| self.summon(env, node, 0));
    }

    pub(super) fn recruit(&mut self, env: &mut Env<'_>) {
        let (terms, view) = (self.admission.terms.clone(), env.core.view.clone());
        let Some(gang) = terms.gang.as_ref().filter(|_| self.unrecruited().is_some()) else { return };
        let recruiting = &self.queue.ganging.recruiting;
        let new = Vec::from_iter(
            recruiting.joiners.iter().copied().filter(|node| !recruiting.nodes.contains_key(node)),
        );
        new.into_iter().for_each(|node| self.summon(env, node, 0));
        let recruiting = &self.queue.ganging.recruiting;
        // One that never answers is evicted, which ends the generation.
        if recruiting.nodes.values().any(Option::is_none) {
            return;
        }
        let starts = recruiting.vacancies(&view).map(|(_, vacancy, _)| vacancy.starts).max().unwrap_or(0);
        let usable =
            recruiting.vacancies(&view).map(|(member, vacancy, _)| gang.usable(member, vacancy.slots));
        let usable = usable.fold(0, u32::saturating_add);
        let lack = (usable < gang.slots).then(|| lack(gang, usable, &view));
        if starts >= STARTS_MAX {
            return self.fail_gang(env, format!("it was started {starts} times, and lost a node each time"));
        }
        if let Some(lack) = lack.as_ref().filter(|_| self.admission.is_alone) {
            return self.fail_gang(env, format!("it needs {lack}"));
        }
        self.queue.ganging.recruiting.fits = lack.is_none();
        let quota = self.unmet_quota(gang.slots);
        if lack.is_some() || quota.is_some() || self.is_resting(env.core) {
            self.change_team(env, Vec::new());
            let quota =
                quota.map(|limit| format!("it waits for {} at once, and {limit}", count(gang.slots, "slot")));
            return self.remark_on_gang(lack.map(|lack| format!("it waits for {lack}")).or(quota));
        }
        if let Some(team) = self.queue.ganging.recruiting.choose(env.now, gang, &view) {
            self.change_team(env, team);
        }
        let recruiting = &self.queue.ganging.recruiting;
        let Some(answers) =
            Option::<Vec<_>>::from_iter(recruiting.team.iter().map(|portion| recruiting.answer(portion)))
        else {
            return;
        };
        let heeded = if env.has_bug(PlantedBug::LoneCaptain) { 1 } else { answers.len() };
        if answers.iter().take(heeded).all(|(vacancy, _)| vacancy.is_ready()) {
            return self.hand_to_captain(env, starts);
        }
        let start = Option::<Vec<_>>::from_iter(answers.iter().map(|(_, at)| *at))
            .and_then(|all| all.into_iter().max());
        let has: u32 = answers.iter().map(|(vacancy, _)| vacancy.free.min(vacancy.asked)).sum();
        let (slots, nodes) = (count(gang.slots, "slot"), count(answers.len() as u64, "node"));
        self.remark_on_gang(Some(format!(
            "it waits for {slots} at once on {nodes}, and other work has {}",
            gang.slots - has
        )));
        // All times that have passed are alike.
        let start = start.map(|at| if at > env.now { at } else { Time::ZERO });
        if mem::replace(&mut self.queue.ganging.recruiting.start, start) != start {
            self.summon_team(env);
        }
    }

    fn change_team(&mut self, env: &mut Env<'_>, team: Vec<Portion>) {
        let recruiting = &mut self.queue.ganging.recruiting;
        if recruiting.team == team {
            return;
        }
        let old = mem::replace(&mut recruiting.team, team);
        recruiting.next_choice = env.now.saturating_add(PATIENCE * (1 << recruiting.choices.min(24)));
        (recruiting.choices, recruiting.start) = (recruiting.choices + 1, None);
        let stay = BTreeSet::from_iter(recruiting.team.iter().map(|portion| portion.node));
        let note = || Effect::Note(Note::Team(self.id.job, recruiting.team.clone()));
        env.out.extend(env.core.config.notes.then(note));
        old.iter().filter(|old| !stay.contains(&old.node)).for_each(|old| self.summon(env, old.node, 0));
        self.summon_team(env);
    }

    fn summon_team(&mut self, env: &mut Env<'_>) {
        for Portion { node, slots, .. } in self.queue.ganging.recruiting.team.clone() {
            self.summon(env, node, slots);
        }
    }

    fn summon(&mut self, env: &mut Env<'_>, node: NodeId, slots: u32) {
        let Recruiting { round, nodes, start, .. } = &mut self.queue.ganging.recruiting;
        nodes.entry(node).or_default();
        let (round, start) = (*round, start.map(|at| at.saturating_sub(env.now + TRANSIT)));
        self.tell_node(env, node, GangMessage::Summons { round, slots, start });
    }

    fn hand_to_captain(&mut self, env: &mut Env<'_>, starts: u32) {
        let recruiting = &mut self.queue.ganging.recruiting;
        let (round, portions) = (recruiting.round, mem::take(&mut recruiting.team));
        recruiting.is_manning = true;
        portions.iter().for_each(|portion| _ = recruiting.nodes.remove(&portion.node));
        let closure = self.stop_recruiting(env).map(Box::new);
        self.tell_node(env, portions[0].node, GangMessage::Take { round, portions, starts, closure });
    }

    fn fail_gang(&mut self, env: &mut Env<'_>, cause: String) {
        self.stop_recruiting(env)
            .into_iter()
            .for_each(|closure| self.give_up(env, closure, Fault::new(&cause)));
    }

    fn stop_recruiting(&mut self, env: &mut Env<'_>) -> Option<Closure> {
        let Recruiting { round, nodes, closure, .. } = &mut self.queue.ganging.recruiting;
        let (round, nodes, closure) = (*round, mem::take(nodes), closure.take());
        nodes.into_keys().for_each(|node| self.tell_node(env, node, GangMessage::Dismissal(round)));
        self.tally.of(RULE).ready -= 1;
        self.remark_on_gang(None);
        closure
    }

    fn remark_on_gang(&mut self, remark: Option<String>) {
        let is_news = self.queue.ganging.recruiting.remark != remark;
        self.queue.ganging.recruiting.remark = remark;
        self.origin.iter_mut().for_each(|origin| origin.version += u64::from(is_news));
    }
}

fn lack(gang: &Gang, usable: u32, view: &View) -> String {
    let each = gang.per_node.map(|each| format!(", {each} on each node")).unwrap_or_default();
    let (needs, all) = (count(gang.slots, "slot"), view.slots());
    match u64::from(usable) < all {
        true => format!("{needs} at once{each}, and may use only {usable} of the network's {all}"),
        false => format!("{needs} at once{each}, and the network has only {all}"),
    }
}
