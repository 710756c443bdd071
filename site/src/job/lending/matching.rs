//! Which idle host gets which queued closure.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use ride_trust::Need;

use super::super::queue::Lane;
use super::super::work::Work;
use super::super::{Env, Job};
use super::{Hearing, bare, need_of};
use crate::lending::{Borrower, LineId};

/// A closure is heavy if its rule takes this many times as long as a costly one, or before that is known, if its `time`
/// is this long.
const HEAVY_FACTOR: u32 = 5;
const HEAVY_LIMIT_MIN: Duration = Duration::from_secs(60);
/// A host that is not reliable gets a heavy closure once it has been passed over for as long as that takes, and for this.
const PASSED_OVER_MIN: Duration = Duration::from_secs(30);

/// Only members and hosts that are vouched for can check a novice. So novices are taken on as fast as those get through
/// their results: so many at first, and so many more for each such host.
const NOVICES: (u32, u32) = (32, 4);

/// A long range that `where` drops must not hold the site up.
const STEPS_MAX: usize = 20_000;

/// One lane in a pass.
struct Walk {
    lane: Lane,
    /// The work before this place suits none of the takers.
    at: usize,
    /// The best first.
    takers: VecDeque<LineId>,
}

/// What decides whether a host may take more of a demand.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    lane: Lane,
    has_member: bool,
    novices_max: u32,
}

impl Job {
    /// Second runs go first, then the highest level. Gives the number of steps that it took.
    pub(super) fn match_hosts(&mut self, env: &mut Env<'_>, idle: &[LineId]) -> usize {
        let lanes =
            self.queue.ready.keys().filter(|lane| !idle.is_empty() && need_of(lane.demand) != Need::Member);
        let (mut walks, mut steps) = (Vec::new(), 0);
        for lane in Vec::from_iter(lanes.copied()) {
            let (opening, heavy) = (self.opening(env, lane), self.heaviness(env, lane));
            let mut takers = VecDeque::from_iter(self.takers(env, opening, idle));
            takers.retain(|line| {
                let borrower = &env.core.crowd.borrowers[line];
                borrower.record.is_some_and(|record| record.is_reliable())
                    || heavy.is_none_or(|time| env.now >= borrower.lent_at + time.max(PASSED_OVER_MIN))
            });
            steps += idle.len();
            walks.push((Walk { lane, at: 0, takers }, opening, heavy));
        }
        for _ in 0..STEPS_MAX {
            let urgency = |&at: &usize| {
                let (Walk { lane, .. }, _, heavy) = walks[at];
                (need_of(lane.demand), lane.level, heavy.is_some(), Reverse(self.queue.turns_until(lane)))
            };
            let Some(next) = (0..walks.len()).max_by_key(urgency) else { return steps };
            let (walk, opening, _) = &mut walks[next];
            steps += 1;
            if self.step(env, walk, *opening, idle.len()).is_none() {
                walks.swap_remove(next);
            }
        }
        env.core.crowd.stir();
        steps
    }

    pub(super) fn opening(&mut self, env: &Env<'_>, lane: Lane) -> Opening {
        let vouched = self.lending.soft.market.vouched;
        let novices_max = NOVICES.0 + NOVICES.1 * vouched + env.slots() as u32;
        Opening { lane, has_member: self.has_member(env, lane.demand), novices_max }
    }

    /// Those of these hosts that could begin a closure of the opening's demand now.
    pub(super) fn takers(&self, env: &mut Env<'_>, opening: Opening, idle: &[LineId]) -> Vec<LineId> {
        let takes = |line: &LineId| {
            let Some(borrower) = env.core.crowd.borrowers.get_mut(line) else { return false };
            self.suits(&env.core.config.platform, borrower, opening.lane.demand)
                && self.has_room(env.now, borrower, opening)
        };
        idle.iter().copied().filter(takes).collect()
    }

    /// Whether a host's platform and gear fit a demand. Code may be built for the members' platform, so a host of
    /// another gets only the rules that ask for it with `on`.
    pub(super) fn suits(&self, platform: &str, borrower: &mut Borrower, digest: u64) -> bool {
        let demand = self.demands.get(digest);
        let ways = |machine: &_| demand.ways(machine).into_iter().map(|way| (way.code, way.order)).collect();
        let own = borrower.profile.platform.as_str();
        (own == platform || demand.tag.as_deref() == Some(own)) && borrower.fits(bare(digest), ways)
    }

    fn has_room(
        &self,
        now: Duration,
        borrower: &Borrower,
        Opening { lane, has_member, novices_max }: Opening,
    ) -> bool {
        let (Some(record), soft) = (borrower.at_work(now), &self.lending.soft) else { return false };
        let (window, loans) = (record.window(borrower.profile.slots), borrower.loans() as u32);
        let in_doubt = loans + soft.doubts.get(&borrower.host).map_or(0, |doubts| doubts.all);
        let is_welcome = match need_of(lane.demand) {
            Need::Anyone => {
                in_doubt < window && (record.is_vouched() || !has_member || soft.novices < novices_max)
            }
            Need::Second if has_member => in_doubt < 2 * window,
            // Hosts whose results wait for each other must always be able to check them.
            Need::Second => loans < window,
            Need::Vouched => record.is_vouched() && loans < window,
            Need::Member => false,
        };
        is_welcome && borrower.free_way(bare(lane.demand), (self.id.job, lane)).is_some()
    }

    /// How long a lane's closures take, if they are heavy and a member or a reliable host can run them.
    fn heaviness(&mut self, env: &Env<'_>, lane: Lane) -> Option<Duration> {
        let heavy = match self.queue.run_times.get(&lane.row) {
            Some(&mean) => Some(mean).filter(|&mean| mean >= env.core.config.tuning.costly * HEAVY_FACTOR),
            None => self.demands.get(lane.demand).time.filter(|&time| time >= HEAVY_LIMIT_MIN),
        };
        heavy.filter(|_| {
            self.has_member(env, lane.demand) || self.lending.soft.market.has_reliable(lane.demand)
        })
    }

    /// Lends a lane's next closure, or takes one step towards that. `None` if the lane has no more to give.
    fn step(&mut self, env: &mut Env<'_>, walk: &mut Walk, opening: Opening, hosts: usize) -> Option<()> {
        let Walk { lane, at, takers } = walk;
        let work = &self.queue.ready.get(lane)?.get(*at)?.work;
        let borrowers = &env.core.crowd.borrowers;
        while !self.has_room(env.now, &borrowers[takers.front()?], opening) {
            takers.pop_front();
        }
        let place = match work {
            // Claims take a round trip, so some are sent ahead.
            Work::Range(_) if env.core.congested || self.claims.pending() > 2 * hosts => None,
            _ => takers.iter().position(|line| {
                let borrower = &borrowers[line];
                work.hearing().is_none_or(|hearing| self.is_new_to(env, hearing, borrower))
                    && self.has_room(env.now, borrower, opening)
            }),
        };
        let Some(place) = place else {
            *at += 1;
            return Some(());
        };
        let queue = self.queue.ready.get_mut(lane)?;
        let queued = queue.remove(*at)?;
        let is_range = matches!(queued.work, Work::Range(_));
        queue.push_front(queued);
        if let Some(closure) = self.next_in(env, *lane) {
            // The hosts take turns, so that each has its first loan before any has its second.
            let line = takers.remove(place)?;
            takers.push_back(line);
            self.begin_loan(env, line, *lane, closure);
        }
        if is_range {
            *at = 0;
        }
        Some(())
    }

    fn is_new_to(&self, env: &Env<'_>, hearing: &Hearing, borrower: &Borrower) -> bool {
        hearing.evidence.admits(borrower.host)
            && self.shadow_hosts(env.me, hearing).all(|host| host != borrower.host)
    }
}
