//! Accounts in a world. An operator changes them, one change at a time, while their tokens ask about the jobs at any node.

use std::collections::BTreeMap;
use std::time::Duration;

use ride_access::{Affiliation, Edit, Order, Owner, Role};
use ride_closure::Search;
use ride_site::{AccountRequest, Event, Find, JobId, Reply, Request, RequestId, Seen, Vouched};

use super::{Phase, World};
use crate::scenario::pick;

/// The first so many jobs belong to the users of the same numbers, and the next to the operator, and so on.
const USERS: usize = 4;
const ORGANISATIONS: [Option<&str>; 3] = [Some("lab"), Some("works"), None];
const CHANGES: usize = 2 * USERS + 16;
const PAUSE_MAX: Duration = Duration::from_millis(600);
/// The operator asks again after this.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Office {
    /// In order. A token has the position of the change that made it for its number.
    pub changes: Vec<Change>,
    pub probes: Vec<Probe>,
    asked: BTreeMap<RequestId, Asked>,
    seen: BTreeMap<(u64, JobId), Seen>,
    next_change: Duration,
    /// How many tokens have been tried in the audit.
    audited: usize,
}

pub struct Change {
    pub edit: Edit,
    pub asked_at: Duration,
    pub acknowledged_at: Option<Duration>,
}

/// A token's request, with its reply.
pub struct Probe {
    pub token: u64,
    /// The one that it names.
    pub job: Option<JobId>,
    pub asked_at: Duration,
    pub answered_at: Duration,
    pub is_audit: bool,
    pub reply: Reply,
}

enum Asked {
    Change(usize),
    Probe(Box<Probe>),
}

impl Office {
    pub(super) fn has_asked(&self, id: RequestId) -> bool {
        self.asked.contains_key(&id)
    }

    fn tokens(&self) -> Vec<u64> {
        let made = self.changes.iter().zip(0..).filter(|(change, _)| matches!(change.edit, Edit::Issue(..)));
        made.map(|(_, number)| number).collect()
    }

    fn is_settled(&self) -> bool {
        self.changes.len() == CHANGES && self.changes.iter().all(|change| change.acknowledged_at.is_some())
    }
}

/// As it is added.
fn user(number: usize) -> Owner {
    Owner { user: format!("user-{number}"), organisation: ORGANISATIONS[number % 3].map(str::to_owned) }
}

impl World<'_> {
    /// Of the job at this position in the scenario.
    pub fn owner_of(&self, job: usize) -> Option<Owner> {
        let job = self.scenario.jobs[job].resumes.unwrap_or(job);
        Some(job % (USERS + 1)).filter(|&number| self.scenario.has_accounts && number < USERS).map(user)
    }

    /// The next steps of the operator and the users. Returns whether all is done.
    pub(super) fn keep_office(&mut self) -> bool {
        if !self.scenario.has_accounts || self.phase == Phase::Clean {
            return true;
        }
        let awake = (0..self.nodes.len()).filter(|&node| self.nodes[node].is_awake());
        let Some(node) = self.rng.choice(Vec::from_iter(awake)) else { return false };
        if self.now >= self.office.next_change && !self.office.is_settled() {
            self.change_accounts(node);
        }
        let tokens = self.office.tokens();
        if self.phase == Phase::Audit && self.office.is_settled() {
            let Some(&token) = tokens.get(self.office.audited) else { return true };
            if self.is_in(node) && !self.is_broken(node) {
                self.probe(node, token, None, Request::Accounts(AccountRequest::Actor(None)), true);
            }
        } else if let Some(token) = self.rng.choice(tokens) {
            let job = self.rng.choice(&self.terminals).and_then(|terminal| terminal.job).unwrap_or(JobId(0));
            let (search, seen) =
                (Search::parse("*").expect("`*` is a query"), self.office.seen.get(&(token, job)));
            let (job, request) = match self.rng.u32(0..9) {
                0 => (None, Request::Jobs(None)),
                1 => (None, Request::Find(Find { search, job: None, limit: 50, after: None, passed: 0 })),
                2 => (None, Request::Fabric),
                3 => (Some(job), Request::Plan(job)),
                4 => (Some(job), Request::Usage(job)),
                5 => (Some(job), Request::Accounts(AccountRequest::Actor(Some(job)))),
                _ => (Some(job), Request::Watch { job, seen: seen.copied().unwrap_or_default() }),
            };
            self.probe(node, token, job, request, false);
        }
        false
    }

    /// Begins the next change, or repeats the one that has had no answer.
    fn change_accounts(&mut self, node: usize) {
        if self.office.changes.last().is_none_or(|change| change.acknowledged_at.is_some()) {
            let edit = self.next_edit();
            self.office.changes.push(Change { edit, asked_at: self.now, acknowledged_at: None });
        }
        let (number, id) = (self.office.changes.len() - 1, RequestId(self.next_serial()));
        let change = Vouched::Change(number as u64, self.office.changes[number].edit.clone());
        self.office.asked.insert(id, Asked::Change(number));
        self.office.next_change = self.now + PATIENCE;
        self.post(node, Event::Request { id, request: Request::Accounts(AccountRequest::Vouched(change)) });
    }

    /// It is one that the voters must make.
    fn next_edit(&mut self) -> Edit {
        let (count, rng) = (self.office.changes.len(), &mut self.rng);
        let Owner { user, organisation } =
            user(if count < 2 * USERS { count / 2 } else { rng.usize(0..USERS) });
        let is_revoked = |token| {
            self.office.changes.iter().any(|change| matches!(change.edit, Edit::Revoke(it) if it == token))
        };
        let live = Vec::from_iter(self.office.tokens().into_iter().filter(|&token| !is_revoked(token)));
        match (rng.u32(0..6), rng.choice(live)) {
            _ if count < 2 * USERS && count % 2 == 0 => {
                Edit::Add { user, organisation, role: Role::User, hash: None }
            }
            _ if count < 2 * USERS => Edit::Issue(Some(user), Order::default()),
            _ if count == CHANGES - 1 => Edit::Remove(user),
            (0, _) => Edit::Set {
                user,
                organisation: Affiliation::New(pick(rng, &ORGANISATIONS).map(Into::into)),
                role: None,
            },
            (1, _) => Edit::Set {
                user,
                organisation: Affiliation::Same,
                role: Some(pick(rng, &[Role::User, Role::Administrator])),
            },
            (2 | 3, Some(token)) => Edit::Revoke(token),
            _ => Edit::Issue(Some(user), Order::default()),
        }
    }

    fn probe(&mut self, node: usize, token: u64, job: Option<JobId>, request: Request, is_audit: bool) {
        let probe =
            Probe { token, job, asked_at: self.now, answered_at: self.now, is_audit, reply: Reply::Done };
        let id = RequestId(self.next_serial());
        self.office.asked.insert(id, Asked::Probe(probe.into()));
        self.post(node, Event::RequestBy { id, token, request });
    }

    pub(super) fn answer_office(&mut self, node: usize, id: RequestId, reply: Reply) {
        match (self.office.asked.remove(&id), reply) {
            (None, _) | (_, Reply::NoMajority(_)) => {}
            (Some(Asked::Change(number)), Reply::Done) => {
                if self.office.changes[number].acknowledged_at.is_none() {
                    self.office.changes[number].acknowledged_at = Some(self.now);
                    self.office.next_change =
                        if number < 2 * USERS { self.now } else { self.within(PAUSE_MAX) };
                    self.stay_until(self.now);
                }
            }
            (Some(Asked::Change(number)), reply) => {
                let what = format!("answers {:?} with {reply:?}", self.office.changes[number].edit);
                self.complain(crate::Checker::Rights, node, &what);
            }
            (Some(Asked::Probe(probe)), reply) => {
                let office = &mut self.office;
                if let Reply::Progress(progress) = &reply {
                    office.seen.insert((probe.token, progress.status.job), progress.seen);
                }
                office.audited +=
                    usize::from(probe.is_audit && office.tokens().get(office.audited) == Some(&probe.token));
                office.probes.push(Probe { answered_at: self.now, reply, ..*probe });
            }
        }
    }
}
