//! Volunteers in a world: real state machines, on machines that may be faulty, and their lines with the members.
//!
//! A line keeps its order. Partitions do not cut it, so a lender may lose its majority and keep its hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ride_closure::{Binding, Plan, RuleId};
use ride_overlay::NodeId;
use ride_site::lending::{
    Ending, FromVolunteer, Hello, Lender, LineEvent, LineId, LoanId, ToVolunteer, VolunteerRequest,
};
use ride_site::volunteer::{Effect, Event, Miss, Volunteer};
use ride_site::{
    AttemptId, Block, BlockId, Fault, JobId, Kind, Lineage, Outcome, Reply, Request, RequestId, Stored, Task,
};
use ride_trust::{Host, Profile};
use rustc_hash::FxHashMap;
use tracing::{debug, info};

use super::links::spread;
use super::{Action, Phase, World};
use crate::check::{Checker, Witnesses};
use crate::code::{self, Content, Output, Written};
use crate::identity::{Closure, digest};
use crate::{Conduct, HostReport, Scenario};

/// An operator asks again after this.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long a dial takes that nobody answers, and a start after a closure has killed the host.
const SETBACK_TIME: Duration = Duration::from_secs(1);
const LATENCY_MAX: Duration = Duration::from_millis(10);
const BYTES_PER_SECOND: u64 = 20_000_000;
/// A host is not late for the time that its inputs would take at this rate.
const SLOW_BYTES_PER_SECOND: u64 = 100_000;

/// A closure as a site notes it.
type Noted = (JobId, RuleId, Option<Lineage>, Binding);

#[derive(Default)]
pub struct Crowd {
    pub hosts: Vec<Machine>,
    pub witnesses: Witnesses,
    lines: FxHashMap<u64, Line>,
    /// By lender and loan: the closures that are about to be sent.
    noted: FxHashMap<(usize, LoanId), Noted>,
    /// The invitations that the voters are not known to have, and when the operator next asks for what is lacking.
    uninvited: BTreeSet<u64>,
    next_ask: Duration,
    /// An invitation, or with `None` the list.
    asked: BTreeMap<RequestId, Option<u64>>,
    is_listed: bool,
}

pub struct Machine {
    pub host: Host,
    pub report: HostReport,
    /// While it is up.
    brain: Option<Volunteer>,
    line: Option<u64>,
    wakes_at: Option<Duration>,
    blocks: BTreeSet<BlockId>,
    /// That of the loan which it is being handed.
    handed: Option<Noted>,
    attempts: u64,
    runs: BTreeMap<AttemptId, Run>,
}

struct Line {
    host: usize,
    node: usize,
    boot: u64,
    latency: Duration,
    /// When the last message arrives, at the lender and at the host.
    arrivals: [Duration; 2],
}

struct Run {
    /// Tells it from a run of the same attempt before a restart.
    number: u64,
    closure: Closure,
    outcome: Result<Output, String>,
    fate: Fate,
    /// Until its loan is recalled.
    is_wanted: bool,
}

#[derive(PartialEq)]
enum Fate {
    Ends,
    KillsItsHost,
    Vanishes,
}

pub enum Act {
    Start,
    Wake,
    Dial(Option<NodeId>, Box<Hello>),
    Post(Event),
    Finish(AttemptId, u64),
    /// With `None` the line has been closed.
    AtHost(u64, Option<(ToVolunteer, Option<Noted>)>),
    AtLender(u64, LineEvent),
}

impl Crowd {
    pub fn has_wanted_runs(&self) -> bool {
        self.hosts.iter().flat_map(|machine| machine.runs.values()).any(|run| run.is_wanted)
    }

    pub(super) fn new(scenario: &Scenario) -> Self {
        let mut rng = Rng::with_seed(scenario.seed);
        let machine = |(position, spec): (usize, &crate::HostSpec)| Machine {
            host: Host {
                invitation: spec.invitation,
                id: NodeId(rng.u64(1..1 << 24) << 24 | position as u64),
            },
            report: HostReport::default(),
            brain: None,
            line: None,
            wakes_at: None,
            blocks: BTreeSet::new(),
            handed: None,
            attempts: 0,
            runs: BTreeMap::new(),
        };
        Self {
            hosts: scenario.volunteers.iter().enumerate().map(machine).collect(),
            uninvited: scenario.volunteers.iter().map(|spec| spec.invitation).collect(),
            ..Self::default()
        }
    }

    pub(super) fn has_asked(&self, id: RequestId) -> bool {
        self.asked.contains_key(&id)
    }
}

impl World<'_> {
    /// The operator invites the hosts, and lists them in the audit. Returns whether all is done.
    pub(super) fn invite_hosts(&mut self) -> bool {
        let (crowd, is_audit) = (&self.crowd, self.phase == Phase::Audit);
        if crowd.hosts.is_empty() || crowd.is_listed || (crowd.uninvited.is_empty() && !is_audit) {
            return true;
        }
        let members =
            (0..self.nodes.len()).filter(|&node| self.nodes[node].is_awake() && !self.is_broken(node));
        let Some(node) = self.rng.choice(Vec::from_iter(members)).filter(|_| self.now >= self.crowd.next_ask)
        else {
            return false;
        };
        self.crowd.next_ask = self.now + PATIENCE;
        let wanted = self.crowd.uninvited.iter().copied().map(Some).chain(is_audit.then_some(None));
        for invitation in Vec::from_iter(wanted) {
            let invite = |number| VolunteerRequest::Invite { number, label: String::new(), made_at: 0 };
            let (id, request) =
                (RequestId(self.next_serial()), invitation.map_or(VolunteerRequest::List, invite));
            self.crowd.asked.insert(id, invitation);
            self.post(node, ride_site::Event::Request { id, request: Request::Volunteers(request) });
        }
        false
    }

    pub(super) fn answer_inviter(&mut self, node: usize, id: RequestId, reply: Reply) {
        match (self.crowd.asked.remove(&id).flatten(), reply) {
            (Some(invitation), Reply::Done) => {
                let is_news = self.crowd.uninvited.remove(&invitation);
                let hosts = self.scenario.volunteers.iter().enumerate().filter(|_| is_news);
                for (host, _) in hosts.filter(|(_, spec)| spec.invitation == invitation) {
                    self.plan_for(self.now, host, Act::Start);
                }
            }
            (None, Reply::Volunteers(list)) => {
                let records =
                    BTreeMap::from_iter(list.hosts.iter().map(|status| (status.host, status.record)));
                self.crowd.hosts.iter_mut().for_each(|it| it.report.record = records.get(&it.host).copied());
                self.crowd.is_listed = true;
            }
            (_, Reply::NoMajority(_)) => {}
            (_, reply) => {
                self.complain(Checker::Driver, node, &format!("answers the inviter with {reply:?}"))
            }
        }
    }

    pub(super) fn plan_of(&self, job: JobId) -> Option<&Arc<Plan>> {
        let terminal = self.terminals.iter().find(|terminal| terminal.job == Some(job))?;
        Some(&self.scenario.jobs[terminal.spec].program.plan)
    }

    pub(super) fn note_loan(&mut self, node: usize, loan: LoanId, closure: Noted) {
        self.crowd.noted.insert((node, loan), closure);
    }

    pub(super) fn tell_host(&mut self, node: usize, LineId(number): LineId, mut message: ToVolunteer) {
        let (mut closure, mut bytes) = (None, 0);
        let Some(host) = self.crowd.lines.get(&number).map(|line| line.host) else { return };
        if let ToVolunteer::Loan(loan, blocks) = &mut message {
            closure = self.crowd.noted.remove(&(node, loan.id));
            self.check_loan(node, host, loan, blocks);
            blocks.retain(|stored| self.nodes[node].disk.sound(stored.id).is_some());
            bytes = blocks.iter().map(|stored| stored.size).sum();
        }
        self.carry(number, bytes, Act::AtHost(number, Some((message, closure))));
    }

    pub(super) fn host_acts(&mut self, host: usize, act: Act) {
        let machine = &mut self.crowd.hosts[host];
        match act {
            Act::Start => {
                let spec = &self.scenario.volunteers[host];
                let profile =
                    Profile { name: format!("host-{host}"), platform: String::new(), slots: spec.slots };
                let hello = Hello { profile, gear: spec.gear.clone(), is_on_duty: true, ..Hello::default() };
                machine.brain = Some(Volunteer::new(self.now, hello, false));
                self.run_host(host, None)
            }
            Act::Wake if machine.wakes_at.take_if(|at| *at == self.now).is_some() => {
                self.run_host(host, None)
            }
            Act::Wake => {}
            Act::Post(event) => self.run_host(host, Some(event)),
            Act::Dial(member, hello) => self.dial_lender(host, member, hello),
            Act::Finish(attempt, number) => self.end_run(host, attempt, number),
            Act::AtHost(line, _) if machine.line != Some(line) => {}
            Act::AtHost(_, None) => self.run_host(host, Some(Event::Closed)),
            Act::AtHost(_, Some((message, closure))) => {
                if let ToVolunteer::Loan(_, blocks) = &message {
                    machine.blocks.extend(blocks.iter().map(|stored| stored.id));
                }
                machine.handed = closure;
                self.run_host(host, Some(Event::Said(message)))
            }
            Act::AtLender(line, event) => self.reach_lender(line, event),
        }
    }

    fn plan_for(&mut self, at: Duration, host: usize, act: Act) {
        self.schedule(at, Action::Host { host, act: act.into() });
    }

    fn carry(&mut self, line: u64, bytes: u64, act: Act) {
        let Some(Line { host, latency, arrivals, .. }) = self.crowd.lines.get_mut(&line) else { return };
        let arrival = &mut arrivals[usize::from(matches!(act, Act::AtHost(..)))];
        *arrival = (self.now + *latency).max(*arrival)
            + Duration::from_micros(bytes / (BYTES_PER_SECOND / 1_000_000));
        let (at, host) = (*arrival, *host);
        self.plan_for(at, host, act);
    }

    fn run_host(&mut self, host: usize, event: Option<Event>) {
        let (machine, mut effects) = (&mut self.crowd.hosts[host], Vec::new());
        let Some(brain) = &mut machine.brain else { return };
        event.into_iter().for_each(|event| brain.handle(self.now, event, &mut effects));
        let deadline = brain.flush(self.now, &mut effects).map(|at| at.max(self.now));
        if let Some(at) = deadline.filter(|at| machine.wakes_at.is_none_or(|planned| *at < planned)) {
            machine.wakes_at = Some(at);
            self.plan_for(at, host, Act::Wake);
        }
        effects.into_iter().for_each(|effect| self.serve_host(host, effect));
    }

    fn serve_host(&mut self, host: usize, effect: Effect) {
        let machine = &mut self.crowd.hosts[host];
        match effect {
            Effect::Dial(lender, hello) => {
                let at = self.within(LATENCY_MAX);
                self.plan_for(at, host, Act::Dial(lender.map(|Lender { id, .. }| id), hello))
            }
            Effect::Send(message) => {
                let ending =
                    if let FromVolunteer::Done { ending, .. } = &message { Some(ending) } else { None };
                let bytes = ending.into_iter().flat_map(Ending::stored).map(|stored| stored.size).sum();
                if let Some(line) = machine.line {
                    self.carry(line, bytes, Act::AtLender(line, LineEvent::Said(message)));
                }
            }
            Effect::HangUp => {
                let line = machine.line.take();
                line.into_iter().for_each(|line| self.carry(line, 0, Act::AtLender(line, LineEvent::Closed)))
            }
            Effect::Start(task) => self.begin_run(host, &task),
            Effect::Stop(attempt) => {
                let stalls = self.scenario.volunteers[host].conduct == Conduct::Stalling;
                machine.runs.entry(attempt).and_modify(|run| run.is_wanted = false);
                if let Some(run) = machine.runs.get_mut(&attempt).filter(|_| !stalls) {
                    (run.outcome, run.fate) = (Err("stopped".to_owned()), Fate::Ends);
                    let number = run.number;
                    self.plan_for(self.now, host, Act::Finish(attempt, number));
                }
            }
            Effect::Free(block) => _ = machine.blocks.remove(&block),
            Effect::Welcomed(_) => {
                machine.report.lender = machine.line.map(|line| self.crowd.lines[&line].node);
                info!("host-{host} is welcomed by node {:?}", machine.report.lender)
            }
            Effect::Retire(_) | Effect::Waiting(_) => {}
            Effect::Gone(why) => {
                self.violations.add(Checker::Volunteers, format!("host-{host} is sent away: {why:?}"))
            }
        }
    }

    fn dial_lender(&mut self, host: usize, member: Option<NodeId>, hello: Box<Hello>) {
        let answers = |node: &usize| self.nodes[*node].is_awake() && !self.nodes[*node].member.dials_only;
        let nodes = member.map_or(0..self.nodes.len(), |id| self.positions[&id]..self.positions[&id] + 1);
        let Some(node) = self.rng.choice(Vec::from_iter(nodes.filter(answers))) else {
            let miss = Event::Dialled(Err(Miss::NoAnswer(String::new())));
            return self.plan_for(self.now + SETBACK_TIME, host, Act::Post(miss));
        };
        let (line, boot, latency) =
            (self.next_serial(), self.nodes[node].member.boot, spread(&mut self.rng, LATENCY_MAX));
        self.crowd.lines.insert(line, Line { host, node, boot, latency, arrivals: [self.now; 2] });
        self.crowd.hosts[host].line = Some(line);
        self.carry(line, 0, Act::AtLender(line, LineEvent::Opened(self.crowd.hosts[host].host, hello)));
        self.run_host(host, Some(Event::Dialled(Ok(()))));
    }

    fn reach_lender(&mut self, number: u64, mut event: LineEvent) {
        let Some(&Line { node, boot, .. }) = self.crowd.lines.get(&number) else { return };
        let is_last = matches!(event, LineEvent::Closed);
        if self.nodes[node].is_up() && self.nodes[node].member.boot == boot {
            if let LineEvent::Said(FromVolunteer::Done { ending: Ending::Made(made), .. }) = &mut event {
                *made = Output::from(&made[..]).into_made(|content| self.hold(node, content));
            }
            self.post(node, ride_site::Event::Line(LineId(number), event));
        } else if self.nodes[node].powered {
            self.carry(number, 0, Act::AtHost(number, None));
        }
        if is_last {
            self.crowd.lines.remove(&number);
        }
    }

    fn begin_run(&mut self, host: usize, task: &Task) {
        let (job, rule, lineage, binding) =
            self.crowd.hosts[host].handed.take().expect("a site notes each loan");
        let Some(plan) = self.plan_of(job) else {
            // Its terminal has yet to hear the job's number.
            let (attempt, outcome, log) = (task.attempt, Outcome::Returned, [][..].into());
            return self.plan_for(self.now, host, Act::Post(Event::Finished { attempt, outcome, log }));
        };
        let closure = Closure::noted(plan, rule, lineage.as_ref(), &binding);
        let (spec, machine) = (&self.scenario.volunteers[host], &mut self.crowd.hosts[host]);
        let blocks = task.inputs.iter().flat_map(|input| input.blocks()).chain(&*task.code_files);
        if let Some(lacking) =
            blocks.filter_map(Block::stored).find(|stored| !machine.blocks.contains(&stored.id))
        {
            let (attempt, outcome, log) = (task.attempt, Outcome::Spoilt(lacking.id), [][..].into());
            return self.plan_for(self.now, host, Act::Post(Event::Finished { attempt, outcome, log }));
        }
        debug!("host-{host} runs {closure} of job {}", task.job);
        let (rule, choice) = (&task.plan.rules[0], self.rng.u64(..));
        let inputs = code::contents(rule, &task.inputs, |block| block.into());
        let mut tried = code::run(rule, &task.binding, task.try_number, &inputs, choice);
        machine.report.loans += 1;
        let conduct =
            if spec.shows_in.contains(&machine.report.loans) { spec.conduct } else { Conduct::Honest };
        let is_sound = conduct == Conduct::Honest && tried.outcome.is_ok();
        match conduct {
            Conduct::Wrong(salt) => tried.outcome.iter_mut().for_each(|output| spoil(output, salt)),
            Conduct::Failing => tried.outcome = Err("exit status 127".to_owned()),
            Conduct::Honest | Conduct::Stalling => {}
        }
        let (fate, takes) = match spec.vanishes_in == Some(machine.report.loans) {
            true => (Fate::Vanishes, tried.duration / 2),
            false => (if tried.deadly { Fate::KillsItsHost } else { Fate::Ends }, tried.duration),
        };
        let sound = is_sound.then(|| (code::fingerprint(&inputs), choice));
        self.crowd.witnesses.note_run(task.job, &closure, sound, fate == Fate::Vanishes);
        machine.attempts += 1;
        let number = machine.attempts;
        machine
            .runs
            .insert(task.attempt, Run { number, closure, outcome: tried.outcome, fate, is_wanted: true });
        self.record(&[host as u64, self.now.as_nanos() as u64]);
        if conduct == Conduct::Stalling {
            let bytes =
                inputs.iter().flat_map(code::Input::blocks).map(|content| content.size()).sum::<u64>();
            self.stay_until(self.now + Duration::from_secs(bytes / SLOW_BYTES_PER_SECOND));
        } else {
            self.stay_until(self.now + takes.min(Duration::from_secs(60)));
            self.plan_for(self.now + takes, host, Act::Finish(task.attempt, number));
        }
    }

    fn end_run(&mut self, host: usize, attempt: AttemptId, number: u64) {
        let machine = &mut self.crowd.hosts[host];
        let Some((_, run)) = machine.runs.extract_if(attempt..=attempt, |_, run| run.number == number).next()
        else {
            return;
        };
        if run.fate != Fate::Ends {
            info!("host-{host} is gone");
            (machine.brain, machine.runs, machine.blocks) = Default::default();
            machine.report.has_vanished = run.fate == Fate::Vanishes;
            // A machine that loses its power closes nothing.
            if let Some(line) =
                machine.line.take().filter(|_| self.rng.bool() || run.fate == Fate::KillsItsHost)
            {
                self.carry(line, 0, Act::AtLender(line, LineEvent::Closed));
            }
            if run.fate == Fate::KillsItsHost {
                self.plan_for(self.now + SETBACK_TIME, host, Act::Start);
            }
            return;
        }
        let (maker, mut number) = (machine.host, number << 24);
        run.outcome.iter().for_each(|output| self.crowd.witnesses.note_result(&run.closure, maker, output));
        let hold = |content| match content {
            Content::Small(bytes) => Block::Inline { bytes, executable: false },
            Content::Large { size, digest } => {
                number += 1;
                Block::Stored(
                    Stored::new(BlockId { maker: maker.id, number }, Kind::File, size, digest).into(),
                )
            }
        };
        let outcome = match run.outcome {
            Ok(output) => Outcome::Made(output.into_made(hold)),
            Err(cause) => Outcome::Failed(Fault::new(cause)),
        };
        self.run_host(host, Some(Event::Finished { attempt, outcome, log: [][..].into() }));
    }
}

/// The labels make it wrong even if it has no block.
fn spoil(output: &mut Output, salt: u64) {
    let spoil = |content: &mut Content| match content {
        Content::Small(bytes) => {
            *bytes = format!("{}\n", 1000 + digest(&(&bytes[..], salt)) % 1000).as_bytes().into()
        }
        Content::Large { digest, .. } => {
            *digest = blake3::keyed_hash(&mem::take(digest), &salt.to_le_bytes()).into()
        }
    };
    for written in &mut output.written {
        match written {
            Written::One(content) => spoil(content),
            Written::Many(entries) => entries.iter_mut().for_each(|(_, content)| spoil(content)),
            Written::Nothing => {}
        }
    }
    output.labels = Some(format!("wrong{salt}"));
}
