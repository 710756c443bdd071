//! Simulated terminals. Each submits one job at its origin and follows it to its end, as `ride submit` does.

use std::collections::BTreeSet;
use std::time::Duration;

use ride_site::{
    Block, BlockId, Event, JobId, JobState, JobStatus, Progress, Reply, Request, RequestId, Save, Seen,
    Submission,
};

use super::links::spread;
use super::{Action, World};
use crate::check::Checker;
use crate::code;

/// The most that a terminal takes to act on a reply.
const THINKING_TIME: Duration = Duration::from_millis(3);

#[derive(Default)]
pub struct Terminal {
    pub job: Option<JobId>,
    /// The members of the origin's view from the submission to the admission, by position.
    pub founders: Vec<usize>,
    pub submitted_at: Duration,
    pub ended_at: Option<Duration>,
    /// The last that it saw.
    pub status: Option<JobStatus>,
    pub saves: Vec<Save>,
    pub cancelled: bool,
    /// Whether its node was lost before the job's end.
    pub cut_off: bool,
    /// The stored blocks that it handed to its node.
    pub loaded: Vec<BlockId>,
    seen: Seen,
}

pub struct Asked {
    terminal: usize,
    what: Question,
}

#[derive(Clone, Copy, Debug)]
pub enum Question {
    Submit,
    Watch,
    Loaded,
    Cancel,
}

impl Terminal {
    pub fn has_ended(&self) -> bool {
        self.ended_at.is_some()
    }
}

impl World<'_> {
    /// The kinds of request that still wait for a reply.
    pub fn unanswered(&self) -> impl Iterator<Item = Question> {
        self.requests.values().map(|asked| asked.what)
    }

    pub(super) fn submit(&mut self, terminal: usize) {
        let spec = &self.scenario.jobs[terminal];
        let Some(view) = &self.nodes[spec.origin].view else {
            return self.schedule(self.now + Duration::from_millis(1), Action::Submit { terminal });
        };
        self.terminals[terminal].founders =
            view.members().iter().map(|member| self.positions[&member.id]).collect();
        self.terminals[terminal].submitted_at = self.now;
        let plan = spec.program.plan.clone();
        let code_files = plan
            .code_files
            .iter()
            .flat_map(|file| self.load(terminal, &format!("large/{}", file.path)))
            .collect();
        let loads = spec
            .program
            .loads
            .iter()
            .filter_map(|path| Some((path.clone(), self.load(terminal, path).ok()?)))
            .collect();
        let submission = Submission { plan, code_files, loads, fail_fast: spec.fail_fast, submitted_at: 0 };
        self.ask(terminal, Question::Submit, Request::Submit(Box::new(submission)));
    }

    fn load(&mut self, terminal: usize, path: &str) -> Result<Block, String> {
        let block = self.hold(self.scenario.jobs[terminal].origin, code::load(path)?);
        self.terminals[terminal].loaded.extend(block.stored().map(|stored| stored.id));
        Ok(block)
    }

    pub(super) fn watch(&mut self, terminal: usize) {
        if let Terminal { job: Some(job), seen, .. } = self.terminals[terminal] {
            let origin = self.nodes[self.scenario.jobs[terminal].origin].member.id;
            self.ask(terminal, Question::Watch, Request::Watch { job, origin, seen });
        }
    }

    pub(super) fn cancel(&mut self, terminal: usize) {
        if let Some(job) = self.terminals[terminal].job {
            self.terminals[terminal].cancelled = !self.terminals[terminal].has_ended();
            let origin = self.nodes[self.scenario.jobs[terminal].origin].member.id;
            self.ask(terminal, Question::Cancel, Request::Cancel { job, origin });
        }
    }

    fn ask(&mut self, terminal: usize, what: Question, request: Request) {
        let origin = self.scenario.jobs[terminal].origin;
        if self.nodes[origin].lost.is_none() {
            self.actions += 1;
            let id = RequestId(self.actions);
            self.requests.insert(id, Asked { terminal, what });
            self.post(origin, Event::Request { id, request });
        }
    }

    pub(super) fn cut_terminals_off(&mut self, node: usize) {
        self.requests.retain(|_, asked| self.scenario.jobs[asked.terminal].origin != node);
        for (terminal, spec) in self.terminals.iter_mut().zip(&self.scenario.jobs) {
            if spec.origin == node && !terminal.has_ended() {
                (terminal.cut_off, terminal.ended_at) = (true, Some(self.now));
            }
        }
    }

    pub(super) fn reply(&mut self, node: usize, id: RequestId, reply: Reply) {
        let Some(Asked { terminal, what }) = self.requests.remove(&id) else {
            return self
                .violations
                .add(Checker::Driver, format!("node-{node} answers a request twice, with {reply:?}"));
        };
        match (what, reply) {
            (Question::Submit, Reply::Admitted { job, .. }) => {
                let view = self.nodes[node].view.iter().flat_map(|view| view.members());
                let members: BTreeSet<_> = view.map(|member| self.positions[&member.id]).collect();
                self.terminals[terminal].founders.retain(|founder| members.contains(founder));
                self.terminals[terminal].job = Some(job);
                self.watch(terminal);
                if let Some(delay) = self.scenario.jobs[terminal].cancel_after {
                    self.expect(self.now + delay, Action::Cancel { terminal });
                }
            }
            (Question::Watch, Reply::Progress(progress)) => self.follow(terminal, *progress),
            (Question::Loaded | Question::Cancel, Reply::Done) => {}
            (_, reply) => {
                self.violations.add(Checker::Driver, format!("node-{node} answers {what:?} with {reply:?}"));
                self.terminals[terminal].ended_at.get_or_insert(self.now);
            }
        }
    }

    fn follow(&mut self, terminal: usize, Progress { status, saves, loads, seen }: Progress) {
        for (load, path) in loads {
            let block = self.load(terminal, &path);
            self.ask(
                terminal,
                Question::Loaded,
                Request::Loaded { job: status.job, origin: status.origin, load, block },
            );
        }
        if status.state == JobState::Running {
            let at = self.now + spread(&mut self.rng, THINKING_TIME);
            self.schedule(at, Action::Watch { terminal });
        } else {
            self.stay_until(self.now);
            self.terminals[terminal].ended_at = Some(self.now);
        }
        let terminal = &mut self.terminals[terminal];
        terminal.saves.extend(saves);
        (terminal.status, terminal.seen) = (Some(status), seen);
    }
}
