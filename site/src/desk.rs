//! The desk: what this site asks of others, for terminals and for itself, until it is answered.
//!
//! A question is lost only with a member or a leader, and every one is safe to repeat. So all that are open are asked
//! again in each new era, and of each new leader.
//!
//! Only the leader knows what a token may do. So it clears a token's request before any other site is asked, and a watch
//! once more before its news is passed on.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use ride_access::{Denial, Ground};
use ride_closure::Plan;
use ride_overlay::{NodeId, Time};
use serde::{Deserialize, Serialize};

use crate::job::{add_backlogs, put};
use crate::ledger::Command;
use crate::lending::VolunteerRequest;
use crate::memory::NAMES_SHOWN_MAX;
use crate::message::Message;
use crate::{
    AccountReply, Added, Block, Effect, PlantedBug, Reply, Request, RequestId, Sight, Site, Submission,
};

/// A terminal waits this long for a node that has no majority, which covers a join.
const PATIENCE: Duration = Duration::from_secs(2);
/// For one token, of watches and of other requests each. One that its terminal has given up stays until it is answered.
const OPEN_MAX: usize = 1024;

/// Where an answer goes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Asker {
    pub node: NodeId,
    pub ask: u64,
    /// None for the operator, and for a site that asks for itself.
    pub token: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Ask {
    /// For the leader, which answers from the ledger.
    Leader(Request),
    /// For any site, which answers from what it runs or remembers.
    Site(Request),
    /// For the leader, which only judges it, and tells what its asker may see.
    Clear(Request),
    Propose(Command),
    /// The asker has handed over, and is to be taken out of the view. That is the only answer.
    Leave,
}

/// Of the answers that several sites give, the one of the highest rank is the reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub rank: u8,
    pub reply: Reply,
}

pub(crate) struct Desk {
    numbers: u64,
    open: BTreeMap<u64, Open>,
}

struct Open {
    /// `None` if the site asks for itself.
    terminal: Option<RequestId>,
    token: Option<u64>,
    /// Once the leader has cleared it.
    sight: Option<Sight>,
    /// The news for a watch, until the leader has cleared that.
    held: Option<Reply>,
    ask: Ask,
    since: Time,
    awaited: usize,
    best: Option<Answer>,
}

impl Open {
    fn new(now: Time, terminal: Option<RequestId>, token: Option<u64>, ask: Ask) -> Self {
        Self { terminal, token, sight: None, held: None, ask, since: now, awaited: 0, best: None }
    }
}

impl Desk {
    /// An answer to an earlier start of this node must not pass for one to this.
    pub fn new(boot: u64) -> Self {
        Self { numbers: boot << 40, open: BTreeMap::new() }
    }

    /// A number that this node has never used.
    pub fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    /// What one of its own askers may see, unless that no longer waits.
    pub fn sight(&self, asker: Asker) -> Option<Sight> {
        if asker.token.is_none() { Some(Sight::All) } else { self.open.get(&asker.ask)?.sight.clone() }
    }

    fn is_crowded_by(&self, new: &Open) -> bool {
        let is_like = |open: &&Open| open.token == new.token && open.ask.is_watch() == new.ask.is_watch();
        new.token.is_some() && self.open.values().filter(is_like).count() >= OPEN_MAX
    }

    pub fn awaits_the_log(&self) -> bool {
        self.open.values().any(|open| matches!(open.ask, Ask::Propose(_)))
    }
}

impl Answer {
    /// One that no other can better.
    pub fn last(reply: Reply) -> Self {
        Self { rank: u8::MAX, reply }
    }
}

impl Submission {
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.code_files.iter().chain(self.loads.iter().map(|(_, block)| block))
    }
}

impl Request {
    /// Whether the asked site answers it by itself or by a poll, without the leader.
    fn is_polled(&self) -> bool {
        matches!(self, Self::Sensors(_) | Self::Fabric | Self::Outlook)
    }
}

impl Ask {
    /// What a terminal has put in this node's store for it.
    fn uploads(&self) -> Vec<&Block> {
        if let Self::Leader(request) = self { request.blocks() } else { Vec::new() }
    }

    fn is_watch(&self) -> bool {
        matches!(self, Self::Leader(Request::Watch { .. }))
    }
}

impl Site {
    pub(crate) fn take_request(
        &mut self,
        now: Time,
        id: RequestId,
        token: Option<u64>,
        request: Request,
        out: &mut Vec<Effect>,
    ) {
        let check = |plan: &Plan, code_files: &[Block]| match code_files.len() == plan.code_files.len() {
            true => plan.validate(),
            false => Err("it lacks code files".into()),
        };
        let fault = match &request {
            Request::Outlook if token.is_none() => {
                return out.push(Effect::Reply { id, reply: Reply::Outlook(self.outlook(now).into()) });
            }
            Request::Submit(job) => check(&job.plan, &job.code_files),
            Request::Add(_, addition) => match &addition.content {
                Added::Program { plan, code_files, .. } => check(plan, code_files),
                Added::Block(name, _) => put(name).validate(),
            },
            _ => Ok(()),
        };
        let open = Open::new(now, Some(id), token, Ask::Leader(request));
        open.ask
            .uploads()
            .into_iter()
            .filter_map(Block::stored)
            .for_each(|stored| self.core.stock.lend(stored));
        match fault {
            Ok(()) if self.desk.is_crowded_by(&open) => {
                let cause = format!("the token has {OPEN_MAX} requests that wait at this node");
                self.close(open, Reply::Denied(Denial::new(Ground::Throttled, cause)), out)
            }
            Ok(()) => self.send_out(open),
            Err(fault) => self.close(open, Reply::Refused(format!("the job is malformed: {fault}")), out),
        }
    }

    pub(crate) fn ask(&mut self, now: Time, terminal: Option<RequestId>, ask: Ask) {
        self.send_out(Open::new(now, terminal, None, ask));
    }

    pub(crate) fn ask_again(&mut self) {
        self.inquiries.clear();
        self.polls.begin_again(self.core.view.era());
        mem::take(&mut self.desk.open)
            .into_values()
            .for_each(|open| self.send_out(Open { sight: None, ..open }));
    }

    pub(crate) fn reply(&mut self, asker: Asker, answer: Answer) {
        self.core.outbox.route(asker.node, Message::Answer { ask: asker.ask, answer: Box::new(answer) });
    }

    pub(crate) fn take_answer(&mut self, ask: u64, answer: Answer, out: &mut Vec<Effect>) {
        let Some(mut open) = self.desk.open.remove(&ask) else { return };
        let best = match (open.best.take(), answer) {
            (_, Answer { reply: Reply::Accounts(AccountReply::Cleared(sight)), .. }) => {
                match open.held.take() {
                    Some(news) => Answer::last(news),
                    None => return self.send_out(Open { sight: Some(sight), ..open }),
                }
            }
            (_, Answer { reply: news @ Reply::Progress(_), .. })
                if open.token.is_some() && !self.core.config.has_bug(PlantedBug::WatchOnAfterRevocation) =>
            {
                return self.send_out(Open { held: Some(news), ..open });
            }
            (
                Some(Answer { reply: Reply::Jobs(mut jobs), rank }),
                Answer { reply: Reply::Jobs(more), .. },
            ) => {
                jobs.extend(more);
                // The ledger knows best of a job that has ended, and its origin of one that has not.
                jobs.sort_by_key(|status| (status.job, !status.state.has_ended(), status.rules.is_empty()));
                jobs.dedup_by_key(|status| status.job);
                Answer { rank, reply: Reply::Jobs(jobs) }
            }
            (
                Some(Answer { reply: Reply::Why(first), rank }),
                Answer { reply: Reply::Why(second), rank: other },
            ) => {
                let (mut best, rest) = if rank >= other { (first, second) } else { (second, first) };
                best.held_by.extend(rest.held_by);
                best.held_by.sort();
                best.held_by.dedup();
                best.held_by.truncate(NAMES_SHOWN_MAX);
                Answer { rank: rank.max(other), reply: Reply::Why(best) }
            }
            (
                Some(Answer { reply: Reply::Backlog(sum), rank }),
                Answer { reply: Reply::Backlog(more), .. },
            ) => Answer { rank, reply: Reply::Backlog(add_backlogs(sum, more)) },
            (Some(Answer { reply: Reply::Usage(books), rank }), Answer { reply: Reply::Usage(more), .. }) => {
                Answer { rank, reply: Reply::Usage(books.merge(more)) }
            }
            (
                Some(Answer { reply: Reply::Volunteers(list), rank }),
                Answer { reply: Reply::Volunteers(more), .. },
            ) => Answer { rank, reply: Reply::Volunteers(list.merge(more)) },
            (Some(best), answer) if best.rank >= answer.rank => best,
            (_, answer) => answer,
        };
        if open.awaited <= 1 || best.rank == u8::MAX {
            self.close(open, best.reply, out);
        } else {
            self.desk.open.insert(ask, Open { awaited: open.awaited - 1, best: Some(best), ..open });
        }
    }

    pub(crate) fn refuse_stalled_requests(&mut self, now: Time, out: &mut Vec<Effect>) {
        if self.desk_deadline().is_some_and(|deadline| deadline <= now) {
            let lack = || self.lack_of_log().filter(|_| self.core.has_lease);
            let cause = self.log_fault().or_else(lack).unwrap_or_else(|| self.missing_voters(now));
            let stalled = self
                .desk
                .open
                .extract_if(.., |_, open| open.terminal.is_some() && open.since + PATIENCE <= now);
            for (_, open) in Vec::from_iter(stalled) {
                self.close(open, Reply::NoMajority(cause.clone()), out);
            }
        }
    }

    pub(crate) fn desk_deadline(&self) -> Option<Time> {
        let stalled = !self.core.has_lease
            || self.lack_of_log().is_some()
            || (self.core.view.leader() == self.core.me() && self.log_fault().is_some());
        let terminals = self.desk.open.values().filter(|open| stalled && open.terminal.is_some());
        terminals.map(|open| open.since + PATIENCE).min()
    }

    pub(crate) fn log_fault(&self) -> Option<String> {
        let fault = self.council.as_ref()?.fault.as_ref()?;
        Some(format!("node {} cannot write the voters' log: {fault}", self.core.config.me))
    }

    fn send_out(&mut self, open: Open) {
        let (me, view) = (self.core.me(), &self.core.view);
        let mut asked =
            Vec::from_iter(self.membership.is_member().then(|| (view.leader(), open.ask.clone())));
        if let (Ask::Leader(request), true) = (&open.ask, self.membership.is_member()) {
            asked.retain(|_| !request.is_polled());
            let sites = view.members().iter().map(|member| member.id).filter(|&id| match request {
                Request::Jobs(_) => view.holds_log(id),
                Request::Get { .. } | Request::Why { .. } | Request::Backlog | Request::Usage(_) => true,
                Request::Volunteers(VolunteerRequest::List) => true,
                Request::Find(_) => id == me,
                Request::Plan(_) => id == me || view.holds_log(id),
                _ => request.is_polled() && id == me,
            });
            asked.extend(sites.map(|id| (id, Ask::Site(request.clone()))));
            let is_for_sites = asked.iter().any(|(_, ask)| matches!(ask, Ask::Site(_)));
            if open.token.is_some() && ((is_for_sites && open.sight.is_none()) || open.held.is_some()) {
                asked = vec![(view.leader(), Ask::Clear(request.clone()))];
            }
        }
        let asker = Asker { node: me, ask: self.desk.number(), token: open.token };
        self.desk.open.insert(asker.ask, Open { awaited: asked.len(), best: None, ..open });
        asked
            .into_iter()
            .for_each(|(to, ask)| self.core.outbox.route(to, Message::Ask(asker, Box::new(ask))));
    }

    fn close(&mut self, open: Open, mut reply: Reply, out: &mut Vec<Effect>) {
        if let Some(sight) = open.sight.filter(|_| !self.core.config.has_bug(PlantedBug::ShowAllJobs)) {
            sight.narrow(&mut reply);
        }
        open.ask
            .uploads()
            .into_iter()
            .filter_map(Block::stored)
            .for_each(|stored| self.core.stock.give_back(stored.id));
        out.extend(open.terminal.map(|id| Effect::Reply { id, reply }));
    }
}
