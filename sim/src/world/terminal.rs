//! Simulated terminals. Each submits one job and follows it to its end, as `ride submit` does.
//!
//! A terminal has errands, which are requests that have not had their answer. When its node dies, falls silent or
//! has no majority, it moves to another and repeats them all.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ride_closure::{Name, Search};
use ride_overlay::View;
use ride_site::{
    Block, CARDS_PER_REPLY_MAX, Control, Event, Find, Found, JobId, JobState, JobStatus, Progress, Reply,
    Request, RequestId, Reuse, Save, Seen, Submission, UsageBooks,
};
use tracing::{debug, info};

use super::{Action, Verdict, World};
use crate::check::Checker;
use crate::code::{self, Content};
use crate::identity::typed;
use crate::{Cue, Harm, Scenario};

/// The most that a terminal takes to act on a reply.
const THINKING_TIME: Duration = Duration::from_millis(3);

/// The most that it waits before it tries another node, or asks again for a block that it could not read.
const RETRY_TIME: Duration = Duration::from_millis(600);

/// It leaves a node that has been silent for this long.
const SILENCE_MAX: Duration = Duration::from_secs(5);

/// An audit reads no more of a job's kept blocks.
const AUDITED_MAX: usize = 20;

#[derive(Default)]
pub struct Terminal {
    /// The position of its job in the scenario, and for a visitor that of its visit.
    pub spec: usize,
    pub visit: Option<usize>,
    pub verdict: Option<Verdict>,
    pub refusal: String,
    pub job: Option<JobId>,
    /// The view of the node that it first asked.
    pub first_view: Option<Arc<View>>,
    pub ended_at: Option<Duration>,
    /// The last that it saw.
    pub status: Option<JobStatus>,
    pub saves: Vec<Save>,
    /// The kept blocks that the audit has read, or the block that a visitor has put. Their names are spelt.
    pub read: Vec<(Name, Content)>,
    pub listings: Vec<Listing>,
    /// What the audit has got of the job's chronicles.
    pub usage: Option<UsageBooks>,
    pub cancelled: bool,
    pub closed: bool,
    pub errands: BTreeSet<Errand>,
    /// Why it last had to repeat an errand.
    pub setback: String,
    pub node: Option<usize>,
    pub(super) token: u64,
    /// Grows with every move, so that answers to what it asked elsewhere are ignored.
    moves: u64,
    moving: bool,
    begun: bool,
    suspending: bool,
    seen: Seen,
}

/// The answer to a search for all of a job's names.
pub struct Listing {
    pub asked_at: Duration,
    pub answered_at: Duration,
    pub found: Found,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errand {
    Submit,
    Watch,
    Load(String),
    Cancel,
    Suspend,
    Resume,
    Add,
    Close,
    Collect,
    Get(Name),
    /// List the job's names. The number tells its searches apart.
    Find(usize),
    Usage,
    Clean,
}

pub enum Act {
    Begin,
    Attach,
    Ask(Errand),
    Repeat {
        errand: Errand,
        moves: u64,
    },
    /// Looks whether its node is still awake.
    Probe {
        moves: u64,
        missed: bool,
    },
}

pub struct Asked {
    terminal: usize,
    moves: u64,
    node: usize,
    errand: Errand,
    at: Duration,
}

impl Terminal {
    pub(super) fn all(scenario: &Scenario, rng: &mut Rng) -> Vec<Self> {
        let jobs = scenario.jobs.iter().enumerate();
        let visits =
            jobs.clone().flat_map(|(spec, job)| (0..job.visits.len()).map(move |visit| (spec, Some(visit))));
        let all = jobs.map(|(spec, _)| (spec, None)).chain(visits);
        all.map(|(spec, visit)| Self { spec, visit, token: rng.u64(..), ..Self::default() }).collect()
    }

    /// Whether it has nothing more to ask.
    pub fn is_served(&self) -> bool {
        self.begun && self.errands.is_empty()
    }
}

impl World<'_> {
    /// The requests that survivors have not answered.
    pub fn unanswered(&self) -> impl Iterator<Item = String> {
        let asked = self.requests.values().filter(|asked| !self.is_broken(asked.node));
        asked.map(|asked| format!("node-{} never answers the request {:?}", asked.node, asked.errand))
    }

    pub(super) fn terminal_acts(&mut self, terminal: usize, act: Act) {
        let state = &mut self.terminals[terminal];
        match act {
            Act::Begin => {
                state.begun = true;
                let errand = if state.visit.is_some() { Errand::Add } else { Errand::Submit };
                self.ask(terminal, errand);
            }
            Act::Attach => self.attach(terminal),
            Act::Ask(errand) if state.ended_at.is_none() => {
                state.cancelled |= errand == Errand::Cancel;
                state.closed |= errand == Errand::Close;
                state.suspending = errand == Errand::Suspend || state.suspending && errand != Errand::Resume;
                self.ask(terminal, errand);
            }
            Act::Repeat { errand, moves } if moves == state.moves => self.request(terminal, errand),
            Act::Probe { moves, missed } if moves == state.moves => {
                let silent = state.node.is_some_and(|node| !self.nodes[node].is_awake());
                if silent && missed {
                    return self.detach(terminal, "its node is silent");
                }
                self.later(self.now + SILENCE_MAX, terminal, Act::Probe { moves, missed: silent });
            }
            Act::Ask(_) | Act::Repeat { .. } | Act::Probe { .. } => {}
        }
    }

    fn later(&mut self, at: Duration, terminal: usize, act: Act) {
        self.schedule(at, Action::Terminal { terminal, act: act.into() });
    }

    pub(super) fn ask(&mut self, terminal: usize, errand: Errand) {
        let state = &mut self.terminals[terminal];
        if !state.errands.insert(errand.clone()) {
            return;
        }
        if state.node.is_some() {
            self.request(terminal, errand);
        } else if !std::mem::replace(&mut state.moving, true) {
            self.attach(terminal);
        }
    }

    fn repeat(&mut self, terminal: usize, errand: Errand, most: Duration) {
        let (at, moves) = (self.within(most), self.terminals[terminal].moves);
        self.later(at, terminal, Act::Repeat { errand, moves });
    }

    /// It begins at the node that its job names, and waits for that one to join as long as nothing has gone wrong.
    fn attach(&mut self, terminal: usize) {
        let Terminal { spec, visit, moves, .. } = self.terminals[terminal];
        let spec = &self.scenario.jobs[spec];
        let first = visit.map_or(spec.node, |visit| spec.visits[visit].node);
        let is_member = |&node: &usize| self.nodes[node].is_awake() && self.nodes[node].process.is_member;
        let (choices, wait): (Vec<_>, _) = if moves == 0 && (is_member(&first) || self.storm.blows.is_empty())
        {
            (Some(first).into_iter().filter(is_member).collect(), Duration::from_millis(1))
        } else {
            let any = self.rng.u32(0..4) == 0;
            let fits = |node: &usize| is_member(node) || any && self.nodes[*node].is_awake();
            ((0..self.nodes.len()).filter(fits).collect(), RETRY_TIME)
        };
        let Some(node) = self.rng.choice(choices) else {
            return self.later(self.now + wait, terminal, Act::Attach);
        };
        debug!("terminal {terminal} attaches to node-{node}");
        let state = &mut self.terminals[terminal];
        (state.node, state.moving) = (Some(node), false);
        state.errands.clone().into_iter().for_each(|errand| self.request(terminal, errand));
        self.later(self.now + SILENCE_MAX, terminal, Act::Probe { moves, missed: false });
    }

    fn detach(&mut self, terminal: usize, why: &str) {
        info!("terminal {terminal} moves, since {why}");
        let state = &mut self.terminals[terminal];
        (state.node, state.moving, state.moves) = (None, true, state.moves + 1);
        state.setback = why.to_owned();
        let at = self.within(RETRY_TIME);
        self.later(at, terminal, Act::Attach);
    }

    pub(super) fn cut_terminals_off(&mut self, node: usize) {
        self.requests.retain(|_, asked| asked.node != node);
        for terminal in 0..self.terminals.len() {
            if self.terminals[terminal].node == Some(node) {
                self.detach(terminal, "its node is gone");
            }
        }
    }

    fn request(&mut self, terminal: usize, errand: Errand) {
        let Terminal { node: Some(node), job, seen, moves, .. } = self.terminals[terminal] else { return };
        let view = self.nodes[node].view.as_ref().unwrap_or(self.members.first());
        self.terminals[terminal].first_view.get_or_insert_with(|| view.clone());
        let request = match (&errand, job) {
            (Errand::Clean, _) => Request::Clean { jobs: Vec::new(), all: true },
            (Errand::Submit, _) | (_, None) => Request::Submit(Box::new(self.submission(terminal, node))),
            (Errand::Watch, Some(job)) => Request::Watch { job, seen },
            (Errand::Load(path), Some(job)) => {
                let block = code::load(path).map(|content| self.hold(node, content));
                Request::Loaded { job, path: path.clone(), block }
            }
            (Errand::Cancel, Some(job)) => Request::Control(job, Control::Cancel),
            (Errand::Suspend, Some(job)) => Request::Control(job, Control::Suspend),
            (Errand::Resume, Some(job)) => Request::Control(job, Control::Resume),
            (Errand::Usage, Some(job)) => Request::Usage(job),
            (Errand::Collect, Some(job)) => Request::Collected(job),
            (Errand::Find(_), Some(job)) => {
                let search = Search::parse("*").expect("`*` is a query");
                Request::Find(Find {
                    search,
                    job: Some(job),
                    limit: CARDS_PER_REPLY_MAX,
                    after: None,
                    passed: 0,
                })
            }
            (Errand::Close, Some(job)) => Request::Control(job, Control::Close),
            (Errand::Add, Some(job)) => {
                let Some(addition) = self.addition(terminal, node) else { return };
                Request::Add(job, addition)
            }
            (Errand::Get(name), Some(job)) => Request::Get { job, name: typed(name) },
        };
        if errand != Errand::Watch {
            info!("terminal {terminal} asks node-{node}: {errand:?}");
        }
        let id = RequestId(self.next_serial());
        self.requests.insert(id, Asked { terminal, moves, node, errand, at: self.now });
        self.post(node, Event::Request { id, request });
    }

    fn submission(&mut self, terminal: usize, node: usize) -> Submission {
        let spec = &self.scenario.jobs[terminal];
        let (code_files, loads) = self.upload(&spec.program, node);
        let terms = ride_site::Terms {
            owner: self.owner_of(terminal),
            volunteers: spec.volunteers,
            gang: spec.gang.clone(),
            ..Default::default()
        };
        Submission {
            plan: spec.program.plan.clone(),
            code_files,
            loads,
            fail_fast: spec.fail_fast,
            is_alone: false,
            reuse: if spec.resumes.is_some() { Reuse::Resume } else { Reuse::Nothing },
            submitted_at: 0,
            recipients: self.recipients(),
            terms: if self.scenario.sharing.is_some() { spec.tenant.terms(terms) } else { terms }.into(),
            token: self.terminals[terminal].token,
        }
    }

    pub(super) fn reply(&mut self, node: usize, id: RequestId, reply: Reply) {
        let Some(Asked { terminal, moves, errand, at, .. }) = self.requests.remove(&id) else {
            return self.complain(Checker::Driver, node, &format!("answers a request twice, with {reply:?}"));
        };
        if !matches!(reply, Reply::Progress(_) | Reply::Found(_) | Reply::Usage(_)) {
            info!("answers terminal {terminal}'s {errand:?} with {reply:?}");
        }
        let state = &mut self.terminals[terminal];
        if moves != state.moves {
            return;
        }
        let ended = state.job.is_some_and(|job| self.history.job(job).ending.is_some());
        match (&errand, reply) {
            (_, Reply::NoMajority(why)) => return self.detach(terminal, &why),
            // Its node may have no way to a second keeper. A user would try again elsewhere.
            (Errand::Submit | Errand::Add, Reply::Refused(why))
                if why.contains("cannot be stored")
                    && self.storm.blows.iter().any(|blow| matches!(blow.harm, Harm::Partition { .. }))
                    && why.contains("does not answer") =>
            {
                state.token = state.token.wrapping_add(1);
                return self.detach(terminal, &why);
            }
            (Errand::Submit, Reply::Denied(denial)) if denial.to_string().contains("has no queues") => {
                return self.repeat(terminal, errand, THINKING_TIME * 10);
            }
            (Errand::Submit, Reply::Admitted(job)) => self.admitted(terminal, node, job),
            (Errand::Watch, Reply::Progress(progress)) => {
                if !self.follow(terminal, node, *progress) {
                    return;
                }
            }
            (Errand::Load(path), Reply::Done) => self.check_loads(terminal, node, [path.clone()]),
            (Errand::Suspend, Reply::Done) => {
                let lasts =
                    self.scenario.jobs[terminal].suspension.map(|(_, lasts)| lasts).unwrap_or_default();
                self.expect(
                    self.now + lasts,
                    Action::Terminal { terminal, act: Act::Ask(Errand::Resume).into() },
                );
            }
            (Errand::Add, Reply::Done) => self.taken(terminal, node),
            (Errand::Add, Reply::Refused(why)) => self.refused(terminal, why),
            (Errand::Cancel | Errand::Resume | Errand::Close | Errand::Collect, Reply::Done) => {}
            (Errand::Usage, Reply::Usage(books)) => self.terminals[terminal].usage = Some(books),
            (Errand::Clean, Reply::Cleaned { .. }) => {}
            (Errand::Find(_), Reply::Found(found)) => {
                self.terminals[terminal].listings.push(Listing {
                    asked_at: at,
                    answered_at: self.now,
                    found,
                });
            }
            (
                Errand::Load(_) | Errand::Cancel | Errand::Suspend | Errand::Resume | Errand::Close,
                Reply::Refused(_),
            ) if ended => {}
            (Errand::Get(name), Reply::Block(block)) if self.can_read(node, &block) => {
                self.terminals[terminal].read.push((name.clone(), (&block).into()));
            }
            (Errand::Get(_), _) if ended && self.terminals[terminal].visit.is_some() => {}
            (Errand::Get(_), reply) => {
                self.terminals[terminal].setback = format!("it cannot read what it is given: {reply:?}");
                return self.repeat(terminal, errand, RETRY_TIME);
            }
            (_, reply) => {
                let vanished = errand != Errand::Submit && matches!(reply, Reply::Refused(_));
                let checker = if vanished { Checker::Durable } else { Checker::Driver };
                self.complain(checker, node, &format!("answers {errand:?} with {reply:?}"));
                self.phase = super::Phase::Abandoned;
            }
        }
        self.terminals[terminal].errands.remove(&errand);
        if self.terminals[terminal].visit.is_some() {
            self.close_if_served(self.terminals[terminal].spec);
        }
        self.stay_until(self.now);
    }

    fn admitted(&mut self, terminal: usize, node: usize, job: JobId) {
        let spec = &self.scenario.jobs[terminal];
        self.terminals[terminal].job = Some(job);
        self.check_loads(terminal, node, spec.program.paths());
        self.cue(Cue::Admission, node);
        self.ask(terminal, Errand::Watch);
        self.invite(terminal);
        let suspend_after = spec.suspension.map(|(after, _)| after);
        let searches =
            spec.searches.iter().enumerate().map(|(number, after)| (Some(*after), Errand::Find(number)));
        let controls = [(spec.cancel_after, Errand::Cancel), (suspend_after, Errand::Suspend)];
        for (after, errand) in controls.into_iter().chain(searches) {
            if let Some(after) = after {
                self.expect(self.now + after, Action::Terminal { terminal, act: Act::Ask(errand).into() });
            }
        }
    }

    /// Tells whether the job has ended, and its saves are written.
    fn follow(&mut self, terminal: usize, node: usize, progress: Progress) -> bool {
        let Progress { status, saves, loads, seen, .. } = progress;
        debug!(
            "tells terminal {terminal}: {:?} {:?} {:?} {seen:?}",
            status.state, status.closures, status.remark
        );
        let (job_state, state) = (status.state, &mut self.terminals[terminal]);
        if seen.generation != state.seen.generation {
            state.saves.clear();
        }
        state.saves.extend(saves);
        (state.status, state.seen) = (Some(status), seen);
        // A request that a node without a majority held may take effect after the one that undid it.
        if job_state == JobState::Suspended && !state.suspending {
            self.ask(terminal, Errand::Resume);
        }
        loads.into_iter().for_each(|path| self.ask(terminal, Errand::Load(path)));
        if !job_state.has_ended() {
            self.repeat(terminal, Errand::Watch, THINKING_TIME);
            return false;
        }
        let unread = self.terminals[terminal].saves.iter().find(|save| !self.can_read(node, &save.block));
        if let Some(save) = unread.filter(|_| job_state == JobState::Done) {
            let setback = format!("it cannot read {save:?}");
            info!("terminal {terminal} asks again, since {setback}");
            (self.terminals[terminal].setback, self.terminals[terminal].seen) = (setback, Seen::default());
            self.terminals[terminal].saves.clear();
            self.repeat(terminal, Errand::Watch, RETRY_TIME * 3);
            return false;
        }
        info!("terminal {terminal} has seen its job end as {job_state:?}");
        self.terminals[terminal].ended_at = Some(self.now);
        self.ask(terminal, Errand::Collect);
        for (next, spec) in self.scenario.jobs.iter().enumerate() {
            if spec.resumes.or(spec.follows) == Some(terminal) {
                self.expect(
                    self.now + spec.submit_at,
                    Action::Terminal { terminal: next, act: Act::Begin.into() },
                );
            }
        }
        true
    }

    fn can_read(&self, node: usize, block: &Block) -> bool {
        block.stored().is_none_or(|stored| {
            self.positions.get(&stored.holder).is_some_and(|&holder| {
                let held = self.nodes[holder].disk.sound(stored.id);
                self.serves(holder, node) && held.is_some_and(|held| held.digest == stored.digest)
            })
        })
    }

    /// Asks for some of the kept blocks of a job that is done, and for the names of one that is searched.
    pub(super) fn audit(&mut self, terminal: usize) {
        let searches = self.scenario.jobs[terminal].searches.len();
        if searches > 0 && self.terminals[terminal].job.is_some() {
            self.ask(terminal, Errand::Find(searches));
        }
        if self.terminals[terminal].job.is_some() {
            self.ask(terminal, Errand::Usage);
        }
        let is_done =
            self.terminals[terminal].status.as_ref().is_some_and(|status| status.state == JobState::Done);
        // An evaluation is costly. Only these texts can keep anything: the program, and what it publishes or is given.
        let spec = &self.scenario.jobs[terminal];
        let may_keep = spec.program.text.contains("keep") || !spec.visits.is_empty();
        let Some(Ok(trial)) = (is_done && may_keep).then(|| self.trial(terminal)).flatten() else { return };
        let mut names = Vec::from_iter(trial.expected.kept.into_keys());
        self.rng.shuffle(&mut names);
        names.into_iter().take(AUDITED_MAX).for_each(|name| self.ask(terminal, Errand::Get(name)));
    }
}
