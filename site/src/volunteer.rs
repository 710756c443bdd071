//! A volunteer's brain, as a state machine like a site's: it finds a lender, runs what it is lent, and answers.
//!
//! It knows nothing of the network or of any job beyond its loans. When its line ends, it stops them and frees all that
//! came with them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{NodeId, Time};

use crate::lending::{BEAT, Ending, FromVolunteer, Hello, Lender, Loan, LoanId, SILENCE_MAX, ToVolunteer};
use crate::{AttemptId, BlockId, Bytes, JobId, Made, Outcome, Task};

/// An answer must fit one frame with its log.
const CAUSE_CHARS_MAX: usize = 1000;
/// After a round in which nobody takes it, it pauses this long, and then twice as long each time, up to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(15));
/// One that has never been welcomed gives up after this long without an answer.
const FIRST_SILENCE_MAX: Duration = Duration::from_secs(3);
const PASSED_MAX: usize = 64;

pub struct Volunteer {
    hello: Hello,
    state: State,
    /// The members that it was last told of, and those that it has yet to try in this round. `None` is its ticket.
    lenders: Vec<Lender>,
    untried: VecDeque<Option<Lender>>,
    rounds: u32,
    /// Until a member has answered one that has never been welcomed.
    gives_up_at: Option<Time>,
    attempts: u64,
    runs: BTreeMap<AttemptId, Run>,
    blocks: BTreeSet<BlockId>,
    jobs: BTreeSet<JobId>,
}

enum State {
    Pausing {
        until: Time,
    },
    Dialling(Option<NodeId>),
    /// `member` is `None` if it was reached by the ticket.
    OnLine {
        member: Option<NodeId>,
        is_welcome: bool,
        heard_at: Time,
        told_at: Time,
    },
    Gone,
}

struct Run {
    /// `None` once its line has ended.
    loan: Option<Arc<Loan>>,
    deadline: Option<Time>,
    /// What to answer, if it is being stopped.
    stopped: Option<Ending>,
}

#[derive(Debug)]
pub enum Event {
    /// The end of an [`Effect::Dial`].
    Dialled(Result<(), Miss>),
    /// Its blocks are in the store.
    Said(ToVolunteer),
    /// A long message is making progress.
    Heard,
    /// The line broke. None follows [`Effect::HangUp`], and nor does anything else from that line.
    Closed,
    /// The end of a task, with the end of its output.
    Finished {
        attempt: AttemptId,
        outcome: Outcome,
        log: Bytes,
    },
    /// Whether it is within its hours.
    Duty(bool),
    Leave,
}

/// Each has a whole sentence.
#[derive(Debug)]
pub enum Miss {
    NoAnswer(String),
    Refused(String),
}

#[derive(Debug)]
pub enum Effect {
    /// Open a line with this member, or with any at the ticket's addresses, and say hello.
    Dial(Option<Lender>, Box<Hello>),
    /// The driver frees the stored blocks in it, once it has sent them or cannot.
    Send(FromVolunteer),
    /// After what has been sent.
    HangUp,
    Start(Box<Task>),
    Stop(AttemptId),
    Free(BlockId),
    /// Free a job's workers, and remove its logs.
    Retire(JobId),
    /// A member has taken it in. These are worth remembering.
    Welcomed(Vec<Lender>),
    /// No member has, in a whole round.
    Waiting(String),
    /// It has ended, by its owner's wish or for this cause.
    Gone(Result<(), Miss>),
}

impl Volunteer {
    /// `is_new` unless the network has welcomed it before.
    pub fn new(now: Time, hello: Hello, is_new: bool) -> Self {
        Self {
            hello,
            state: State::Pausing { until: now },
            lenders: Vec::new(),
            untried: VecDeque::new(),
            rounds: 0,
            gives_up_at: is_new.then_some(now + FIRST_SILENCE_MAX),
            attempts: 0,
            runs: BTreeMap::new(),
            blocks: BTreeSet::new(),
            jobs: BTreeSet::new(),
        }
    }

    pub fn handle(&mut self, now: Time, event: Event, out: &mut Vec<Effect>) {
        if let (State::OnLine { heard_at, .. }, Event::Said(_) | Event::Heard) = (&mut self.state, &event) {
            *heard_at = now;
        }
        match (event, &self.state) {
            (Event::Finished { attempt, outcome, log }, _) => self.finish(now, attempt, outcome, log, out),
            (_, State::Gone) => {}
            (Event::Dialled(Ok(())), &State::Dialling(member)) => {
                self.state = State::OnLine { member, is_welcome: false, heard_at: now, told_at: now };
                self.gives_up_at = None;
                // Its hours may have begun or ended since it said hello.
                self.tell(now, FromVolunteer::Duty(self.hello.is_on_duty), out);
            }
            (Event::Dialled(Err(miss)), &State::Dialling(member)) => {
                self.pass(member);
                self.try_next(now, miss, out)
            }
            (Event::Said(message), State::OnLine { .. }) => self.receive(now, message, out),
            (Event::Closed, State::OnLine { .. }) => self.look_elsewhere(now, None, out),
            (Event::Duty(is_on_duty), _) if is_on_duty != self.hello.is_on_duty => {
                self.hello.is_on_duty = is_on_duty;
                self.tell(now, FromVolunteer::Duty(is_on_duty), out);
                self.stop(|_| !is_on_duty, &Ending::Returned, out);
            }
            (Event::Leave, _) => {
                self.tell(now, FromVolunteer::Bye, out);
                self.go(Ok(()), out)
            }
            _ => {}
        }
    }

    /// Acts on the time, and tells when to be called again.
    pub fn flush(&mut self, now: Time, out: &mut Vec<Effect>) -> Option<Time> {
        let is_overdue = |run: &Run| run.deadline.is_some_and(|deadline| deadline <= now);
        self.stop(is_overdue, &Ending::Failed("it passed its time limit".to_owned()), out);
        match self.state {
            State::Pausing { until } if until <= now => {
                self.hello.passed.clear();
                self.untried = self.lenders.iter().cloned().map(Some).chain([None]).collect();
                self.try_next(now, Miss::NoAnswer(String::new()), out);
            }
            State::OnLine { heard_at, .. } if heard_at + SILENCE_MAX <= now => {
                self.tell(now, FromVolunteer::Bye, out);
                self.look_elsewhere(now, None, out);
            }
            State::OnLine { told_at, .. } if told_at + BEAT <= now => {
                self.tell(now, FromVolunteer::Beat, out)
            }
            _ => {}
        }
        let own = match self.state {
            State::Pausing { until } => Some(until),
            State::OnLine { heard_at, told_at, .. } => Some((heard_at + SILENCE_MAX).min(told_at + BEAT)),
            State::Dialling(_) | State::Gone => None,
        };
        self.runs.values().filter_map(|run| run.deadline).chain(own).min()
    }

    fn receive(&mut self, now: Time, message: ToVolunteer, out: &mut Vec<Effect>) {
        match message {
            ToVolunteer::Welcome(lenders) => {
                if let State::OnLine { is_welcome, .. } = &mut self.state {
                    *is_welcome = true;
                }
                (self.lenders, self.rounds) = (lenders.clone(), 0);
                out.push(Effect::Welcomed(lenders));
            }
            ToVolunteer::Beat => {}
            ToVolunteer::Loan(loan, blocks) => {
                self.blocks.extend(blocks.iter().map(|stored| stored.id));
                self.jobs.insert(loan.job);
                self.begin(now, loan, out);
            }
            ToVolunteer::Recall(id) => {
                self.stop(|run| run.loan.as_ref().is_some_and(|loan| loan.id == id), &Ending::Returned, out)
            }
            ToVolunteer::Free(blocks) => {
                out.extend(blocks.into_iter().filter(|block| self.blocks.remove(block)).map(Effect::Free))
            }
            ToVolunteer::Retire(job) => out.extend(self.jobs.take(&job).map(Effect::Retire)),
            ToVolunteer::Move { from, to } => self.look_elsewhere(now, Some((from, to)), out),
            ToVolunteer::Dismiss(cause) => self.go(Err(Miss::Refused(cause)), out),
        }
    }

    /// The owner's limits hold whatever a lender sends.
    fn begin(&mut self, now: Time, loan: Arc<Loan>, out: &mut Vec<Effect>) {
        let taken = self.runs.values().flat_map(|run| &run.loan).map(|loan| loan.cores).sum::<u32>();
        if !self.hello.is_on_duty || loan.cores > self.hello.profile.slots.saturating_sub(taken) {
            return self.answer(now, loan.id, Ending::Returned, [][..].into(), out);
        }
        self.attempts += 1;
        let (attempt, deadline) = (AttemptId(self.attempts), loan.time.map(|time| now.saturating_add(time)));
        out.push(Effect::Start(loan.task(attempt).into()));
        self.runs.insert(attempt, Run { loan: Some(loan), deadline, stopped: None });
    }

    fn finish(&mut self, now: Time, attempt: AttemptId, outcome: Outcome, log: Bytes, out: &mut Vec<Effect>) {
        let Some(Run { loan, stopped, .. }) = self.runs.remove(&attempt) else { return };
        let ending = match outcome {
            Outcome::Made(made) => {
                let (publishes, made) =
                    (made.iter().any(|made| matches!(made, Made::Published(_))), Ending::Made(made));
                if publishes || loan.is_none() {
                    out.extend(made.stored().map(|stored| Effect::Free(stored.id)));
                }
                if publishes { Ending::Published } else { made }
            }
            Outcome::Failed(fault) | Outcome::Fatal(fault) | Outcome::NoRoom(fault) => {
                stopped.unwrap_or(Ending::Failed(fault.cause.chars().take(CAUSE_CHARS_MAX).collect()))
            }
            Outcome::Spoilt(_) | Outcome::Returned => Ending::Returned,
        };
        loan.into_iter().for_each(|loan| self.answer(now, loan.id, ending.clone(), log.clone(), out));
    }

    fn answer(&mut self, now: Time, loan: LoanId, ending: Ending, log: Bytes, out: &mut Vec<Effect>) {
        self.tell(now, FromVolunteer::Done { loan, ending, log }, out);
    }

    fn tell(&mut self, now: Time, message: FromVolunteer, out: &mut Vec<Effect>) {
        if let State::OnLine { told_at, .. } = &mut self.state {
            *told_at = now;
            out.push(Effect::Send(message));
        }
    }

    fn stop(&mut self, wanted: impl Fn(&Run) -> bool, ending: &Ending, out: &mut Vec<Effect>) {
        for (&attempt, run) in self.runs.iter_mut().filter(|(_, run)| run.stopped.is_none() && wanted(run)) {
            (run.stopped, run.deadline) = (Some(ending.clone()), None);
            out.push(Effect::Stop(attempt));
        }
    }

    fn hang_up(&mut self, out: &mut Vec<Effect>) {
        out.push(Effect::HangUp);
        self.stop(|_| true, &Ending::Returned, out);
        self.runs.values_mut().for_each(|run| run.loan = None);
        out.extend(mem::take(&mut self.blocks).into_iter().map(Effect::Free));
        out.extend(mem::take(&mut self.jobs).into_iter().map(Effect::Retire));
    }

    fn go(&mut self, why: Result<(), Miss>, out: &mut Vec<Effect>) {
        self.hang_up(out);
        self.state = State::Gone;
        out.push(Effect::Gone(why));
    }

    /// Ends its line. `moved` has the member that has sent it on, and where to.
    fn look_elsewhere(&mut self, now: Time, moved: Option<(NodeId, Vec<Lender>)>, out: &mut Vec<Effect>) {
        let State::OnLine { member, is_welcome: was_welcome, .. } = self.state else { return };
        self.hang_up(out);
        if was_welcome {
            self.hello.passed.clear();
        }
        match moved {
            Some((from, to)) => {
                self.pass(Some(from).filter(|from| to.iter().all(|lender| lender.id != *from)));
                // Two copies of one folder would otherwise push each other out as fast as they can dial.
                if was_welcome && self.hello.passed.is_empty() {
                    return self.state = State::Pausing { until: now + BEAT };
                }
                self.untried = to.into_iter().map(Some).chain(mem::take(&mut self.untried)).collect();
            }
            None if was_welcome => return self.state = State::Pausing { until: now + PAUSES.0 },
            None => self.pass(member),
        }
        self.try_next(now, Miss::NoAnswer("the members that answer take no volunteer now".to_owned()), out);
    }

    fn pass(&mut self, member: Option<NodeId>) {
        self.hello.passed.extend(member.filter(|_| self.hello.passed.len() < PASSED_MAX));
    }

    /// `last` tells why the last one would not do.
    fn try_next(&mut self, now: Time, last: Miss, out: &mut Vec<Effect>) {
        let passed = &self.hello.passed;
        self.untried.retain(|next| {
            next.as_ref().is_none_or(|it| !passed.contains(&it.id) && passed.len() < PASSED_MAX)
        });
        match (self.untried.pop_front(), last) {
            (Some(next), _) => {
                self.state = State::Dialling(next.as_ref().map(|lender| lender.id));
                out.push(Effect::Dial(next, self.hello.clone().into()));
            }
            (None, last @ Miss::Refused(_)) if self.gives_up_at.is_some() => self.go(Err(last), out),
            (None, last) if self.gives_up_at.is_some_and(|at| at <= now) => self.go(Err(last), out),
            (None, Miss::NoAnswer(cause) | Miss::Refused(cause)) => {
                self.state =
                    State::Pausing { until: now + (PAUSES.0 * (1 << self.rounds.min(16))).min(PAUSES.1) };
                self.rounds = self.rounds.saturating_add(1);
                out.push(Effect::Waiting(cause));
            }
        }
    }
}
