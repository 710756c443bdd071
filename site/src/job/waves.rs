//! Waves: the origin floods its news down the job's tree, and the sites' reports are summed back up.
//!
//! One wave is under way at a time, and only when some site has something to report.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{NodeId, Time};

use super::idle::Order;
use super::origin::Stage;
use super::tally::{News, Report};
use super::{Env, Job};
use crate::ledger::JobNews;
use crate::message::JobMessage;
use crate::{JobState, PlantedBug};

/// While work goes on, waves are spaced by this part of the time since a `*` was last sealed. That bounds
/// both their number and the delay that they add to a job.
const PAUSE_DIVISOR: u32 = 64;
/// Past so many since then, the job is no short one. Its waves then leave closures that take microseconds some room.
const QUICK_WAVES: u32 = 8;
const PAUSE_MIN: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// A wave costs each member a few messages, so among thousands the pause may be this long for each.
const PAUSE_PER_MEMBER: Duration = Duration::from_micros(100);

/// A wave that takes longer than this is worth a remark.
const WAVE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Wave {
    /// The sum so far, while a wave is here.
    sum: Option<Report>,
    pub poked_from_below: bool,
    poked_parent: bool,
}

/// When the origin's waves leave.
pub(super) struct Pace {
    last_seal: Time,
    waves_since_seal: u32,
    began: Time,
    next: Time,
    /// The last wave left early, only to prove the one before it.
    hurried: bool,
    /// Terminals have been told that the current wave is late.
    late: bool,
}

impl Pace {
    pub fn new(now: Time) -> Self {
        Self { last_seal: now, waves_since_seal: 0, began: now, next: now, hurried: false, late: false }
    }
}

impl Job {
    pub(super) fn take_wave(&mut self, env: &mut Env<'_>, news: Arc<News>) {
        for &child in self.tree.ask() {
            env.send(self.id, child, JobMessage::Wave(news.clone()));
        }
        let mut sum = Report::default();
        for &rule in &news.complete {
            self.remember_waits(rule);
            self.shard.close(&self.wiring, rule, &mut self.matches);
            self.stop_orphans(env, rule);
            self.scopes.forget(rule);
            self.complete[rule] = true;
        }
        news.spent.iter().for_each(|&rule| self.release_shared(env, rule));
        for (port, holes) in news.seals.iter().filter(|_| self.is_home) {
            self.shard.seal(&self.wiring, *port, holes, &mut self.matches);
            self.tally.of(port.rule);
        }
        self.take_matches(env);
        match &news.order {
            None => {}
            Some(Order::Survey(holes)) => sum.survey = Some(self.survey_scopes(holes)),
            Some(Order::Shut(patterns, outlook)) => self.shut_scopes(env, patterns, outlook),
            Some(Order::CloseLoops(loops, outlook)) => self.close_loops(env, loops, outlook),
            Some(Order::Close(urgency, outlook)) => self.close_publications(env, *urgency, outlook),
        }
        sum.census.extend(news.census.iter().map(|&rule| (rule, self.shard.census(&self.wiring, rule))));
        self.wave = Wave { sum: Some(sum), poked_from_below: false, poked_parent: false };
    }

    pub(super) fn take_report(&mut self, from: NodeId, report: Report) {
        if let Some(sum) = &mut self.wave.sum
            && self.tree.answered(from)
        {
            sum.merge(report);
        }
    }

    pub(super) fn pass_waves(&mut self, env: &mut Env<'_>) {
        if let Some(mut sum) = self.wave.sum.take_if(|_| self.tree.all_answered()) {
            sum.merge(self.tally.take(env.me, |rule| self.shard.waiting(rule)));
            match self.tree.parent() {
                Some(parent) => env.send(self.id, parent, JobMessage::Report(Box::new(sum))),
                None => self.conclude_wave(env, sum),
            }
        }
        if let Some(parent) = self.tree.parent() {
            let poke = self.wave.sum.is_none() && self.wants_wave() && !env.has_bug(PlantedBug::NeverPoke);
            if poke && !mem::replace(&mut self.wave.poked_parent, true) {
                env.send(self.id, parent, JobMessage::Poke);
            }
        } else if self.wave_deadline(env).is_some_and(|due| due <= env.now) {
            match (&self.wave.sum, &mut self.origin) {
                (Some(_), Some(origin)) => (origin.pace.late, origin.version) = (true, origin.version + 1),
                _ => match self.checkpoint_call(env) {
                    Some(call) => self.take_call(env, call),
                    None => self.begin_wave(env),
                },
            }
        }
    }

    /// What a wave that is late waits for.
    pub(super) fn silent_nodes(&self, now: Time) -> Option<String> {
        let began = self.origin.as_ref()?.pace.began;
        let node =
            self.tree.awaited().next().filter(|_| self.wave.sum.is_some() && now >= began + WAVE_PATIENCE)?;
        let node = self.roster.member(node).map_or(node.to_string(), ToString::to_string);
        Some(format!("it waits for node {node} or one beyond it"))
    }

    pub(super) fn wave_deadline(&self, env: &Env<'_>) -> Option<Time> {
        if self.wave.sum.is_some() {
            let late_at = self
                .origin
                .as_ref()
                .filter(|origin| !origin.pace.late)
                .map(|origin| origin.pace.began + WAVE_PATIENCE);
            return self.tree.all_answered().then_some(env.now).or(late_at);
        }
        let Some(origin) = &self.origin else {
            let unsaid = self.wants_wave() && !self.wave.poked_parent && !env.has_bug(PlantedBug::NeverPoke);
            return unsaid.then_some(env.now);
        };
        let conductor = &origin.conductor;
        if !self.is_running() || self.round.is_some() || !matches!(origin.stage, Stage::Working) {
            None
        } else if conductor.has_urgent_news()
            || self.checkpoint_call(env).is_some()
            || (conductor.awaits_proof() && !origin.pace.hurried)
        {
            Some(env.now)
        } else {
            let wanted = self.wants_wave()
                || conductor.awaits_proof()
                || conductor.has_news()
                || origin.carried.is_some();
            (wanted || conductor.is_finished()).then_some(origin.pace.next)
        }
    }

    fn wants_wave(&self) -> bool {
        self.wave.poked_from_below || self.tally.has_changes()
    }

    fn begin_wave(&mut self, env: &mut Env<'_>) {
        let Some(origin) = &mut self.origin else { return };
        let pace = &mut origin.pace;
        pace.hurried = env.now < pace.next && !origin.conductor.has_urgent_news();
        pace.began = env.now;
        let news = mem::take(&mut origin.conductor.news);
        if !news.seals.is_empty() || news.order.is_some() {
            (pace.last_seal, pace.waves_since_seal) = (env.now, 0);
        }
        pace.waves_since_seal = pace.waves_since_seal.saturating_add(1);
        self.take_wave(env, Arc::new(news));
        // A lone site has nobody to wait for.
        if self.tree.children().is_empty() {
            let mut sum = self.wave.sum.take().unwrap_or_default();
            sum.merge(self.tally.take(env.me, |rule| self.shard.waiting(rule)));
            self.conclude_wave(env, sum);
        }
    }

    fn conclude_wave(&mut self, env: &mut Env<'_>, mut sum: Report) {
        let Some(origin) = &mut self.origin else { return };
        sum.merge(origin.carried.take().unwrap_or_default());
        origin.version += u64::from(mem::take(&mut origin.pace.late) || !sum.counters.is_empty());
        let conductor = &mut origin.conductor;
        conductor.absorb(&self.wiring, sum);
        self.memory.skipped.append(&mut conductor.skipped);
        let pace = &mut origin.pace;
        let least = if pace.waves_since_seal > QUICK_WAVES { PAUSE_MIN } else { Duration::ZERO };
        let longest = PAUSE_MAX.max(PAUSE_PER_MEMBER * self.roster.members().len() as u32);
        let pause =
            ((env.now - pace.last_seal) / PAUSE_DIVISOR).clamp(least, longest).max(env.now - pace.began);
        pace.next = if self.tree.children().is_empty() { env.now } else { env.now + pause };

        conductor
            .take_difference()
            .into_iter()
            .for_each(|rule| env.propose(self.id, JobNews::Differed(rule)));
        let failed = conductor.has_failed();
        if conductor.is_finished() {
            let sound = if conductor.stuck.is_empty() { JobState::Done } else { JobState::Stuck };
            self.conclude(env, if failed { JobState::Failed } else { sound }, None);
        } else if conductor.is_wedged {
            let remark = "nothing can run, and what is left waits for itself".to_owned();
            self.conclude(env, if failed { JobState::Failed } else { JobState::Stuck }, Some(remark));
        } else if failed && origin.fail_fast {
            self.conclude(env, JobState::Failed, Some("it was stopped at its first failure".to_owned()));
        }
    }
}
