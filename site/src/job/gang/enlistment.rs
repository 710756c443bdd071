//! A node's part while a gang is recruited: it hoards its portion, and keeps the origin told of what it has.

use std::time::Duration;

use ride_overlay::Time;
use serde::{Deserialize, Serialize};

use super::{GangMessage, RULE, Round, TRANSIT};
use crate::berths::{Order, Petition, Room};
use crate::job::queue::Lane;
use crate::job::work::Work;
use crate::job::{Env, Job};
use crate::site::Core;

/// A node tells of changes no more often than this, with so much more for each member, unless the gang may be waiting
/// for just that.
const INTERVAL: Duration = Duration::from_millis(50);
const INTERVAL_PER_MEMBER: Duration = Duration::from_millis(1);

pub(super) struct Enlistment {
    round: Round,
    lane: Lane,
    slots: u32,
    /// That of the whole gang, by the time limits of what runs.
    start: Option<Time>,
    /// When this node could have its portion, and until when it does not go by `start`. Work that has ended early here may
    /// have done so elsewhere too.
    own_start: Option<Time>,
    doubts_until: Time,
    /// Its last word, with the time at which that wait ends in place of the wait.
    told: Option<Vacancy>,
    quiet_until: Time,
    has_news: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Vacancy {
    /// All that the gang could ever have of the node, and what it could have now.
    pub slots: u32,
    pub free: u32,
    /// Its portion.
    pub asked: u32,
    is_hoarded: bool,
    /// For its portion, or for all that it could have if it has none, by the time limits of what runs.
    pub wait: Option<Duration>,
    /// How many teams have begun to run, as far as the node knows.
    pub starts: u32,
}

impl Vacancy {
    pub fn is_ready(&self) -> bool {
        self.is_hoarded && self.free >= self.asked
    }
}

impl Enlistment {
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let doubt = Some(self.doubts_until).filter(|&until| until > now);
        self.has_news.then_some(self.quiet_until).into_iter().chain(doubt).min()
    }
}

impl Job {
    pub(super) fn enlist(&mut self, env: &mut Env<'_>, round: Round, slots: u32, start: Option<Duration>) {
        // The closure is at the origin, so any attempt here is of a team that has broken up.
        self.interrupt(env);
        let demand = self.demand_of(env, &Work::Closure(self.mates_closure()));
        let (lane, start) = (self.queue.lane(demand, RULE), start.map(|wait| env.now.saturating_add(wait)));
        let same =
            self.queue.ganging.enlistment.take().filter(|old| (old.round, old.slots) == (round, slots));
        let (own_start, doubts_until, quiet_until) = (Some(Time::MAX), Time::ZERO, Time::ZERO);
        let new = Enlistment {
            round,
            lane,
            slots,
            start,
            own_start,
            doubts_until,
            told: None,
            quiet_until,
            has_news: false,
        };
        self.queue.ganging.enlistment = Some(Enlistment { start, ..same.unwrap_or(new) });
        self.renew_hoard(env);
    }

    /// Its hoard goes before the site next starts anything.
    pub(super) fn discharge(&mut self, round: Round) {
        self.queue.ganging.enlistment.take_if(|enlistment| enlistment.round == round);
    }

    /// The gang's lane, if this node has a portion in that round.
    pub(super) fn portion_lane(&self, core: &Core, round: Round) -> Option<Lane> {
        let enlistment = self.queue.ganging.enlistment.as_ref()?;
        (enlistment.round == round && self.has_portion(core)).then_some(enlistment.lane)
    }

    pub(in crate::job) fn portion(&self) -> Option<u32> {
        self.queue.ganging.enlistment.as_ref().map(|enlistment| enlistment.slots)
    }

    /// Whether this node has a portion, and could give it.
    pub(in crate::job) fn has_portion(&self, core: &Core) -> bool {
        self.queue.ganging.enlistment.as_ref().is_some_and(|enlistment| {
            (1..=self.slots_for_gang(core, enlistment.lane)).contains(&enlistment.slots)
                && self.dispatch.duty.is_none()
                && !self.is_resting(core)
        })
    }

    /// Like other wide work, it begins to hoard when a free slot would go to its job.
    pub(in crate::job) fn may_hoard_portion(&self, core: &Core) -> bool {
        self.queue.ganging.enlistment.as_ref().is_some_and(|Enlistment { lane, slots, .. }| {
            self.has_portion(core)
                && !core.berths.is_hoarding((self.id.job, *lane))
                && core.berths.room(self.gang_petition(*lane), &Order::of(*slots)) != Room::None
        })
    }

    pub(in crate::job) fn hoard_portion(&mut self, env: &mut Env<'_>) {
        let Some(petition) = self.queue.ganging.enlistment.as_ref().map(|it| self.gang_petition(it.lane))
        else {
            return;
        };
        let Some(Enlistment { slots, start, own_start, doubts_until, .. }) =
            &mut self.queue.ganging.enlistment
        else {
            return;
        };
        let (order, berths) = (Order::of(*slots), &mut env.core.berths);
        let own = berths.start_by_limits(petition, &order);
        if std::mem::replace(own_start, own) > own {
            *doubts_until = env.now + TRANSIT;
        }
        berths.hoard_for(petition, order, start.filter(|_| env.now >= *doubts_until));
    }

    /// Keeps its hoard, if it has one, in step with its portion, its start and its job's priority.
    pub(super) fn renew_hoard(&mut self, env: &mut Env<'_>) {
        let enlistment = self.queue.ganging.enlistment.as_ref();
        if enlistment.is_some_and(|enlistment| env.core.berths.is_hoarding((self.id.job, enlistment.lane))) {
            self.hoard_portion(env);
        }
    }

    pub(super) fn gang_petition(&self, lane: Lane) -> Petition {
        let seniority = self.rank().and_then(|rank| rank.seniority).unwrap_or((0, self.id.job.0));
        Petition { seniority: Some(seniority), ..self.petition(lane) }
    }

    fn slots_for_gang(&self, core: &Core, lane: Lane) -> u32 {
        let fits = !self.demands.ways(lane.demand).is_empty() && !self.is_short_for(core, lane);
        if fits { core.slots() as u32 } else { 0 }
    }

    pub(super) fn report_vacancy(&mut self, env: &mut Env<'_>) {
        let enlistment = self.queue.ganging.enlistment.as_ref().filter(|_| self.dispatch.duty.is_none());
        let Some((&Enlistment { round, lane, slots: asked, told, quiet_until, .. }, gang)) =
            enlistment.zip(self.gang())
        else {
            return;
        };
        let (berths, petition, slots) =
            (&env.core.berths, self.gang_petition(lane), self.slots_for_gang(env.core, lane));
        let at = berths
            .start_by_limits(petition, &Order::of(if asked > 0 { asked } else { slots.min(gang.slots) }));
        let vacancy = Vacancy {
            slots,
            free: berths.slots_for(petition).min(slots),
            asked,
            is_hoarded: berths.is_hoarding(petition.party),
            wait: at.map(|at| if at > env.now { at } else { Time::ZERO }),
            starts: self.dispatch.gang_starts,
        };
        let is_urgent = told.is_none_or(|told| told.is_ready() != vacancy.is_ready());
        let (is_news, is_due) = (told != Some(vacancy), is_urgent || env.now >= quiet_until);
        let interval = INTERVAL + INTERVAL_PER_MEMBER * self.roster.members().len() as u32;
        let Some(enlistment) = &mut self.queue.ganging.enlistment else { return };
        enlistment.has_news = is_news && !is_due;
        if is_news && is_due {
            (enlistment.told, enlistment.quiet_until) = (Some(vacancy), env.now + interval);
            let wait = at.map(|at| at.saturating_sub(env.now));
            self.tell_origin(env, GangMessage::Vacancy(round, env.me, Vacancy { wait, ..vacancy }));
        }
    }
}
