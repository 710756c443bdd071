//! When a transient node leaves by itself: before its lifetime is over, or once it has been idle for long enough.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use ride_monitor::usage::Usage;
use ride_overlay::Time;

use crate::{AttemptId, Effect, Outcome, Site};

/// How often jobs look at what no longer fits in the time that is left.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// A batch system that ends an allocation signals its closures together with the node. A failure counts only after
/// this long, so that one which the leave follows costs no try.
const FAILURE_DELAY: Duration = Duration::from_millis(250);

/// Without a majority nothing can be handed over, so an idle node gives the voters this long to come back.
const STRANDED_MAX: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Departure {
    began: Option<Time>,
    next_review: Time,
    idle_since: Time,
    was_busy: bool,
    had_lease: bool,
    /// Each with when it counts, how long it ran and what it used.
    failures: VecDeque<(Time, AttemptId, Outcome, (Duration, Usage))>,
}

impl Site {
    /// Comes before anything that may start a closure.
    pub(crate) fn count_down(&mut self, now: Time, out: &mut Vec<Effect>) {
        self.core.berths.now = now;
        let is_transient = self.core.config.me.is_transient();
        if !is_transient && self.core.berths.parties().next().is_none() {
            return;
        }
        if is_transient && self.departure.began.is_none() {
            (self.departure.began, self.departure.idle_since) = (Some(now), now);
        }
        self.core.time_left = self.working_end().map(|end| end.saturating_sub(now));
        self.each_job(now, out, |job, env| job.give_back_the_late(env));
    }

    pub(crate) fn take_outcome(
        &mut self,
        now: Time,
        attempt: AttemptId,
        outcome: Outcome,
        ran: (Duration, Usage),
        out: &mut Vec<Effect>,
    ) {
        if self.core.config.me.is_transient() && matches!(outcome, Outcome::Failed(_)) {
            self.departure.failures.push_back((now + FAILURE_DELAY, attempt, outcome, ran));
        } else {
            self.finish(now, attempt, outcome, ran, out);
        }
    }

    pub(crate) fn consider_leaving(&mut self, now: Time, out: &mut Vec<Effect>) {
        if !self.core.config.me.is_transient() {
            return;
        }
        self.note_activity(now);
        if let Some(why) = self.reason_to_leave(now).filter(|_| self.leave.is_none()) {
            out.push(Effect::Leaving(why));
            self.begin_to_leave(now, out);
        }
        let is_leaving = self.core.is_leaving;
        while let Some((_, attempt, outcome, ran)) =
            self.departure.failures.pop_front_if(|(due, ..)| is_leaving || *due <= now)
        {
            self.finish(now, attempt, outcome, ran, out);
        }
        if now >= self.departure.next_review {
            self.departure.next_review = now + REVIEW_INTERVAL;
            self.each_job(now, out, |job, env| job.tell_of_shortage(env));
        }
    }

    pub(crate) fn note_activity(&mut self, now: Time) {
        let (departure, core) = (&mut self.departure, &self.core);
        if core.config.me.idle_exit.is_some() {
            let is_busy = self.jobs.values().any(|job| job.is_busy(core)) || core.crowd.has_loans();
            let lease_changed = mem::replace(&mut departure.had_lease, core.has_lease) != core.has_lease;
            if mem::replace(&mut departure.was_busy, is_busy) || is_busy || lease_changed {
                departure.idle_since = now;
            }
        }
    }

    pub(crate) fn halt_at_the_end(&mut self, now: Time, out: &mut Vec<Effect>) {
        if self.end().is_some_and(|end| now >= end) && !self.membership.is_gone() {
            let warning = "the node's lifetime ended before its hand-over, so some closures may run again";
            out.push(Effect::Warn(warning.to_owned()));
            self.halt(now, out);
        }
    }

    pub(crate) fn departure_deadline(&self, now: Time) -> Option<Time> {
        let Departure { began, next_review, failures, .. } = &self.departure;
        let failure = failures.front().map(|(due, ..)| *due);
        let deadlines =
            [began.and(Some(*next_review)), failure, self.working_end(), self.end(), self.idle_end()];
        deadlines.into_iter().flatten().filter(|&at| at > now).min()
    }

    fn finish(
        &mut self,
        now: Time,
        attempt: AttemptId,
        outcome: Outcome,
        (ran, usage): (Duration, Usage),
        out: &mut Vec<Effect>,
    ) {
        if let Some(job) = self.jobs.values_mut().find(|job| job.runs(attempt)) {
            self.core.run(now, job, out, |job, env| job.finished(env, attempt, outcome, ran, usage));
        }
    }

    fn reason_to_leave(&self, now: Time) -> Option<String> {
        if self.working_end().is_some_and(|end| now >= end) {
            let stops = self.jobs.values().any(|job| job.slots_taken() > 0);
            let more = if stops { " Its closures are stopped, and will run elsewhere." } else { "" };
            return Some(format!("This node's lifetime is nearly over, so it leaves.{more}"));
        }
        let is_idle = self.idle_end().is_some_and(|end| now >= end) && !self.departure.was_busy;
        let idle = self.core.config.me.idle_exit.filter(|_| is_idle && !self.is_indispensable())?;
        Some(format!("This node has been idle for {}, so it leaves.", humantime::format_duration(idle)))
    }

    /// The last node of cluster-0 would take the network with it, and the jobs that others work on.
    fn is_indispensable(&self) -> bool {
        let (view, docket, me) = (&self.core.view, &self.core.docket, self.core.me());
        view.candidates().map(|member| member.id).eq([me])
            && view.members().len() > 1
            && docket.jobs.keys().any(|&job| docket.is_open(job))
    }

    fn working_end(&self) -> Option<Time> {
        Some(self.departure.began?.saturating_add(self.core.config.me.working_time()?))
    }

    fn end(&self) -> Option<Time> {
        Some(self.departure.began?.saturating_add(self.core.config.me.lifetime?))
    }

    fn idle_end(&self) -> Option<Time> {
        let least = if self.core.has_lease { Duration::ZERO } else { STRANDED_MAX };
        Some(self.departure.idle_since.saturating_add(self.core.config.me.idle_exit?.max(least)))
    }
}
