//! The canvass: the leader's poll of what each job uses and wants. It moves permits, finds out why jobs wait, and counts
//! their run time and their users' usage. There is none while the lineup is empty.
//!
//! One is under way at a time. Its question carries the rulings that followed from the last, which a site obeys only
//! under the leader and the epoch that they were made for. So the first canvass of a leader, an era or an epoch has none.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use ride_overlay::{NodeId, Time};
use ride_queue::{Lineup, Rulings, Turnout};
use serde::{Deserialize, Serialize};

use crate::desk::Asker;
use crate::ledger::{Command, Decree};
use crate::message::Message;
use crate::poll::Question;
use crate::{Effect, JobId, PlantedBug, Site};

/// Canvasses are this far apart when sites ask for them, and when none does. Each member adds to that.
const PAUSE: Duration = Duration::from_millis(5);
const PAUSE_PER_MEMBER: Duration = Duration::from_micros(100);
const PAUSES_UNASKED: u32 = 100;

/// Run time and usage go to the log this often. The loss of the leader forgives jobs what it had not logged.
const LOG_INTERVAL: Duration = Duration::from_secs(1);
/// A longer time between two canvasses means that the voters had no majority, and closures could not start.
const CHARGE_MAX: Duration = Duration::from_secs(15);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Canvass {
    basis: Basis,
    rulings: Rulings,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Basis {
    leader: (NodeId, u64),
    era: u64,
    epoch: u64,
}

#[derive(Default)]
pub(crate) struct Canvasses {
    /// Whether this site has asked for one since it last answered.
    has_asked: bool,
    /// Only the leader has one.
    pub canvasser: Option<Canvasser>,
}

#[derive(Default)]
pub(crate) struct Canvasser {
    /// That of the last canvass, with the stay of this node.
    basis: Option<(Basis, u64)>,
    /// When the one that is under way began.
    began: Option<Time>,
    /// When the last one ended, and how long it took.
    ended: Option<(Time, Duration)>,
    is_wanted: bool,
    docket: u64,
    /// What the last one found, and what followed from that.
    pub turnout: Turnout,
    pub rulings: Rulings,
    /// Whether it has yet to look there for suspended jobs that have come to rest.
    is_fresh: bool,
    /// What is yet to be logged.
    ran: BTreeMap<JobId, Duration>,
    usage: BTreeMap<String, Duration>,
    logged_at: Time,
}

impl Canvasser {
    fn due(&self, lineup: &Lineup, members: usize) -> Option<Time> {
        let pause = PAUSE + PAUSE_PER_MEMBER * members as u32;
        let pause = if self.is_wanted { pause } else { pause * PAUSES_UNASKED };
        let is_needed = self.began.is_none() && !(lineup.jobs.is_empty() && self.turnout.jobs.is_empty());
        is_needed.then(|| self.ended.map_or(Time::ZERO, |(at, took)| at + pause.max(took)))
    }
}

impl Site {
    /// Asks for a canvass if this site has news, and at the leader begins one that is due.
    pub(crate) fn canvass(&mut self, now: Time, out: &mut Vec<Effect>) {
        let (docket, leader, me) = (self.core.docket.clone(), self.core.view.leader(), self.core.me());
        if !docket.lineup.jobs.is_empty() {
            let has_news =
                self.jobs.values_mut().fold(false, |any, job| job.weigh_stake(now, &self.core) | any);
            if has_news && !mem::replace(&mut self.canvasses.has_asked, true) {
                self.core.outbox.route(leader, Message::Canvass);
            }
        }
        if leader != me || !self.membership.is_member() {
            return self.canvasses.canvasser = None;
        }
        let (basis, joined) = (self.basis(), self.core.config.me.joined);
        let canvasser = self.canvasses.canvasser.get_or_insert_default();
        canvasser.is_wanted |= mem::replace(&mut canvasser.docket, docket.version) != docket.version;
        // Any poll under way has been dropped, unless only the epoch has changed.
        if canvasser
            .basis
            .is_some_and(|(old, stay)| (old.leader, old.era, stay) != (basis.leader, basis.era, joined))
        {
            (canvasser.basis, canvasser.began, canvasser.is_wanted) = (None, None, true);
        }
        if canvasser.due(&docket.lineup, self.core.view.members().len()).is_some_and(|due| due <= now) {
            if canvasser.basis.replace((basis, joined)) != Some((basis, joined)) {
                canvasser.rulings.permits.clear();
            }
            (canvasser.began, canvasser.is_wanted) = (Some(now), false);
            let rulings = canvasser.rulings.clone();
            if !rulings.permits.is_empty() {
                self.core.note_branch("permits are moved", out);
            }
            let question = Question::Canvass(Canvass { basis, rulings });
            self.poll(now, Asker { node: me, ask: 0, token: None }, question, out);
            self.membership.stirred = true;
        }
        self.log_usage(now);
    }

    pub(crate) fn canvass_deadline(&self) -> Option<Time> {
        self.canvasses.canvasser.as_ref()?.due(&self.core.docket.lineup, self.core.view.members().len())
    }

    pub(crate) fn take_call_for_canvass(&mut self) {
        self.canvasses.canvasser.iter_mut().for_each(|canvasser| canvasser.is_wanted = true);
    }

    pub(crate) fn answer_canvass(&mut self, now: Time, canvass: &Canvass) -> Turnout {
        if canvass.basis != self.basis() {
            return Turnout { is_outdated: true, ..Turnout::default() };
        }
        let (core, me) = (&self.core, self.core.me());
        self.canvasses.has_asked = false;
        let activities = self.jobs.iter_mut().filter_map(|(id, job)| {
            job.take_rulings(core, &canvass.rulings);
            Some((id.0, job.activity(now, core)?))
        });
        let mut jobs = BTreeMap::from_iter(activities);
        if core.config.has_bug(PlantedBug::CountOnlyPermits) {
            jobs.values_mut().flat_map(|job| &mut job.stakes).for_each(|(_, stake)| stake.used = 0);
        }
        let slots = self.jobs.values().map(|job| job.slots_taken() as u32).sum();
        let blocked =
            core.docket.lineup.blocked.contains_key(&me).then_some((me, slots)).into_iter().collect();
        Turnout { jobs, usage: self.core.shares.take_usage(now), blocked, is_outdated: false }
    }

    pub(crate) fn conclude_canvass(&mut self, now: Time, canvass: &Canvass, mut turnout: Turnout) {
        let (is_current, lineup) = (canvass.basis == self.basis(), &self.core.docket.lineup);
        let Some(canvasser) = &mut self.canvasses.canvasser else { return };
        let took = now - canvasser.began.take().unwrap_or(now);
        let elapsed = canvasser.ended.replace((now, took)).map_or(Duration::ZERO, |(at, _)| now - at);
        for (user, time) in mem::take(&mut turnout.usage) {
            *canvasser.usage.entry(user).or_default() += time;
        }
        for (&job, activity) in
            turnout.jobs.iter().filter(|(job, _)| canvasser.turnout.jobs.contains_key(job))
        {
            // A job that only waits for slots, or rests, does not run.
            let is_free = activity.ready == 0 && self.core.docket.is_awake(JobId(job));
            if activity.has_worked || is_free {
                *canvasser.ran.entry(JobId(job)).or_default() += elapsed.min(CHARGE_MAX);
            }
        }
        if turnout.is_outdated || !is_current {
            canvasser.rulings.permits.clear();
            return canvasser.is_wanted = true;
        }
        turnout.follow(&canvasser.turnout, elapsed);
        let rulings = turnout.rule(lineup);
        canvasser.is_wanted |= rulings.differ_from(&canvasser.rulings);
        (canvasser.turnout, canvasser.rulings, canvasser.is_fresh) = (turnout, rulings, true);
    }

    fn basis(&self) -> Basis {
        let (view, lineup) = (&self.core.view, &self.core.docket.lineup);
        Basis { leader: view.roll().leader, era: view.era(), epoch: lineup.epoch }
    }

    /// It is not asked for again if it is lost, so nothing counts twice.
    fn log_usage(&mut self, now: Time) {
        let Some((canvasser, council)) = self.canvasses.canvasser.as_mut().zip(self.council.as_mut()) else {
            return;
        };
        if mem::take(&mut canvasser.is_fresh)
            && let Some(ledger) = council.ledger()
        {
            let still = canvasser.turnout.jobs.iter().filter(|(_, it)| !it.is_awake && it.slots == 0);
            let keeps_place =
                |job: &JobId| ledger.jobs.get(job).is_some_and(|it| it.suspended && it.turn.has_place);
            let idle = Vec::from_iter(still.map(|(&job, _)| JobId(job)).filter(keeps_place));
            if !idle.is_empty() {
                council.propose(&Command::Queues(Decree::Idle(idle)));
            }
        }
        let is_due = now >= canvasser.logged_at + LOG_INTERVAL || canvasser.turnout.jobs.is_empty();
        if is_due && !(canvasser.ran.is_empty() && canvasser.usage.is_empty()) {
            let (ran, usage) = (mem::take(&mut canvasser.ran), mem::take(&mut canvasser.usage));
            canvasser.logged_at = now;
            // Without queues no job waits for its turn, and none has a limit.
            if !self.in_force.settings.queues.by_name.is_empty() {
                council.propose(&Command::Queues(Decree::Charge { at: self.core.wall(now), ran, usage }));
            }
        }
    }
}
