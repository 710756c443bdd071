//! What a job tells its [`Recorder`]: each try as it ends, and now and then a page.

use std::time::Duration;

use ride_closure::{Code, Options, Plan, RuleId, Template};
use ride_monitor::usage::{NodeFacts, Recorder, RuleFacts, Single, Span, Stay, Sums, Trail, Usage, micros};
use ride_overlay::Time;

use super::running::Attempt;
use super::tie::Form;
use super::work::Closure;
use super::{Env, Job};
use crate::message::{Admission, Message};
use crate::{AttemptId, Book, PlantedBug};

const FEEDERS_MAX: usize = 64;
/// Each page repeats the closures that run, at some 150 bytes each. A node of cluster-0 hears of one in this time at most.
const DELAY_PER_RUNNING: Duration = Duration::from_millis(3);

/// It has no recorder while monitoring is off.
#[derive(Default)]
pub(super) struct Recording {
    recorder: Option<Box<Recorder>>,
    /// When the next page is to be written.
    due: Option<Time>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Done,
    Failed,
    Stopped,
}

impl Recording {
    /// Goes on with that of an earlier generation, if there is one.
    pub fn begin(env: &Env<'_>, admission: &Admission, before: Option<Self>) -> Self {
        let me = &env.core.config.me;
        let new = || {
            let cpus = me.gear.domains.iter().map(|domain| domain.cpus.len() as u32).sum();
            let node = NodeFacts { host: me.host.clone(), slots: me.slots, cpus };
            let stay = (me.id, me.boot, admission.tag.generation);
            Box::new(Recorder::new(stay, node, admission.homes, env.now, admission.clock))
        };
        let mut recording = before
            .unwrap_or_else(|| Self { recorder: env.core.config.tuning.monitoring.then(new), due: None });
        recording.catch_up(env.now, admission.clock);
        recording.recorder.iter_mut().for_each(|recorder| recorder.set_nodes(admission.homes));
        recording
    }

    pub fn is_on(&self) -> bool {
        self.recorder.is_some()
    }

    pub fn catch_up(&mut self, now: Time, theirs: u64) {
        self.recorder.iter_mut().for_each(|recorder| recorder.catch_up(now, theirs));
    }
}

impl Job {
    /// The trail of what happens now for no closure's sake.
    pub fn bare_trail(&self, now: Time) -> Trail {
        Trail::bare(self.recording.recorder.as_ref().map_or(0, |recorder| recorder.clock(now)))
    }

    /// The reading of the job's clock for an admission. `job` is this site's part in it so far.
    pub(super) fn clock(env: &Env<'_>, job: Option<&Self>) -> u64 {
        let own = job.map(|job| job.bare_trail(env.now).at).filter(|&at| at > 0);
        own.unwrap_or_else(|| micros(env.core.wall(env.now)))
    }

    /// The span of an attempt so far. Those of a batch follow each other in their berth, and the last has the rest of
    /// its time.
    pub(super) fn span_of(
        &self,
        now: Time,
        attempt: &Attempt,
        ran: Option<Duration>,
        usage: Usage,
    ) -> Option<Span> {
        let (recorder, held) = (self.recording.recorder.as_ref()?, self.dispatch.held(attempt.berth));
        let started = if attempt.has_started() { attempt.since } else { now };
        let (taken, cores) = (held.accounted.min(now), held.reservation.berth.cores);
        let run = ran.unwrap_or(now - started.max(taken));
        let end = if held.attempts > 1 { now.min(started.max(taken) + run) } else { now };
        let sums = Sums {
            wait: recorder.clock(taken).saturating_sub(attempt.closure.trail.at),
            held: micros(end - taken) * u64::from(cores),
            transfer: attempt.fetched.map_or(0, |_| micros(started.saturating_sub(taken))),
            run: micros(run),
            longest: micros(run),
            fetched: attempt.fetched.unwrap_or(0),
            usage,
            ..Sums::default()
        };
        let (rule, slot) = (attempt.closure.rule as u32, Some(held.slot));
        let (start, end) = (recorder.clock(taken), recorder.clock(end));
        Some(Span { rule, slot, cores, start, end, sums, ..Span::default() })
    }

    /// All that follows in this event has the try for its cause, and so has the closure's next try.
    pub(super) fn record(
        &mut self,
        env: &mut Env<'_>,
        closure: &mut Closure,
        span: Option<Span>,
        ending: Ending,
    ) {
        let Some((recorder, mut span)) = self.recording.recorder.as_mut().zip(span) else { return };
        (span.sums.done, span.sums.failed, span.sums.stopped) =
            [Ending::Done, Ending::Failed, Ending::Stopped].map(|each| u64::from(each == ending)).into();
        let (at, describe) = (recorder.clock(env.now), || single(closure.form(&self.wiring), closure));
        env.trail = recorder.record(span, &closure.trail, at, describe);
        closure.trail = env.trail;
    }

    /// The same for a closure that needs no slot.
    pub(super) fn record_instant(&mut self, env: &mut Env<'_>, closure: &Closure, ending: Ending) {
        let form = closure.form(&self.wiring);
        if let Some(recorder) = self.recording.recorder.as_mut().filter(|_| !form.rule.hidden) {
            let (rule, at) = (closure.rule as u32, recorder.clock(env.now));
            env.trail = recorder
                .record_instant(rule, ending == Ending::Done, &closure.trail, at, || single(form, closure));
        }
    }

    pub fn take_usage(&mut self, attempt: AttemptId, usage: Usage) {
        self.running.entry(attempt).and_modify(|attempt| attempt.usage = usage);
    }

    /// The stay that is being recorded.
    pub fn stay(&self) -> Option<Stay> {
        self.recording.recorder.as_ref().map(|recorder| recorder.stay())
    }

    /// Writes a page if one is due, and tells when the next is. Other jobs hold so many of the node's slots.
    pub fn keep_chronicle(&mut self, env: &mut Env<'_>, others: usize) -> Option<Time> {
        let has_stopped = self.has_stopped(env);
        let recorder = self.recording.recorder.as_mut()?;
        recorder.share(env.now, others as u32);
        if self.recording.due.is_none() && (recorder.has_news() || !self.running.is_empty()) {
            self.recording.due = Some(env.now + recorder.page_delay(env.now));
        }
        if has_stopped || self.recording.due.is_some_and(|due| due <= env.now) {
            self.write_page(env);
        }
        self.recording.due
    }

    /// Writes all that the chronicle lacks, to this node's disk and to a second node's.
    pub fn write_page(&mut self, env: &mut Env<'_>) {
        let is_closed = self.has_stopped(env);
        let is_behind = |recorder: &Recorder| !is_closed || !recorder.is_closed() || recorder.has_news();
        if !self.recording.recorder.as_deref().is_some_and(is_behind) {
            self.recording.due = None;
            return;
        }
        let running = self.running_spans(env.now);
        let Some(recorder) = &mut self.recording.recorder else { return };
        self.recording.due = (!running.is_empty()).then(|| env.now + recorder.page_delay(env.now));
        let mut page = recorder.page(env.now, micros(env.core.wall(env.now)), running, is_closed);
        for span in page.spans.iter().chain(&page.running) {
            page.rules.entry(span.rule).or_insert_with(|| facts(&self.wiring.plan, span.rule as RuleId));
        }
        let (job, view) = (self.id.job, &env.core.view);
        let bytes = Book::Usage(job).page(&page);
        // Any other cluster may vanish whole. In a large network few nodes would have to hear from all.
        let is_exposed =
            !view.is_candidate(env.me) && (!view.is_large() || env.core.config.me.is_transient());
        let senders = view.members().len() / view.candidates().count().max(1);
        if let Some(due) = self.recording.due.as_mut().filter(|_| is_exposed) {
            *due = (*due).max(env.now + DELAY_PER_RUNNING * (senders * page.running.len()) as u32);
        }
        let second = if is_exposed { view.candidate_for(env.me) } else { self.buddy(env) };
        if let Some(second) = second.filter(|_| !env.has_bug(PlantedBug::LoneChronicle)) {
            env.core.outbox.route(second, Message::Usage { job, bytes: bytes.clone().into() });
        }
        env.core.add_to_chronicles(job, bytes, env.out);
    }

    fn has_stopped(&self, env: &Env<'_>) -> bool {
        self.running.is_empty() && (!self.is_live() || env.core.is_leaving)
    }

    /// Of a batch only the first is running.
    fn running_spans(&self, now: Time) -> Vec<Span> {
        let mut attempts = Vec::from_iter(self.running.values());
        attempts.sort_by_key(|attempt| attempt.berth);
        attempts.dedup_by_key(|attempt| attempt.berth);
        let span = |attempt: &Attempt| {
            let mut single = single(attempt.closure.form(&self.wiring), &attempt.closure);
            single.try_number += u32::from(!attempt.has_started());
            let span = self.span_of(now, attempt, None, attempt.usage)?;
            Some(Span { sequel: Trail::bare(span.end), single: Some(Box::new(single)), ..span })
        };
        attempts.into_iter().filter_map(|attempt| span(attempt)).collect()
    }
}

fn single(Form { plan, id, rule, .. }: Form<'_>, Closure { binding, tries, trail, .. }: &Closure) -> Single {
    let title = plan.show_results(id, binding);
    let first = rule.results.first().filter(|_| !matches!(rule.code, Code::Unlink(_)));
    let (name, title) = match first {
        Some(_) if rule.results.len() == 1 => (Some(title), None),
        first => (first.map(|first| plan.show_template(&first.template, binding)), Some(title)),
    };
    Single { name, title, place: plan.show_closure(id, binding), try_number: *tries, cause: *trail }
}

fn facts(plan: &Plan, id: RuleId) -> RuleFacts {
    let Some(rule) = plan.rules.get(id) else {
        return RuleFacts { title: "published closures".to_owned(), ..RuleFacts::default() };
    };
    let Options { memory, gpus, cores, .. } = &rule.options;
    let reserves = [("memory", memory.is_empty()), ("gpus", gpus.is_empty()), ("cores", cores.is_empty())];
    RuleFacts {
        line: rule.line,
        title: rule.title.clone(),
        feeders: rule.feeders.iter().flatten().take(FEEDERS_MAX).map(|&feeder| feeder as u32).collect(),
        gathers: rule.inputs().any(Template::is_many),
        is_pinned: !cores.is_empty(),
        reserves: reserves.into_iter().filter(|(_, lacks)| !lacks).map(|(key, _)| key.to_owned()).collect(),
        is_at_home: matches!(rule.code, Code::Load(_) | Code::Save(_)),
    }
}
