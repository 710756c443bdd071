//! A job's dealings with volunteers.
//!
//! Its queued work is sorted by its [`Need`], which is part of the digest of its demand. So members run and steal it as
//! any other, and the narrowest first. In each pass a lender gives its idle hosts what suits them (`matching`), as
//! `loans`. A closure that comes back has a *hearing*, and is queued again until its result stands (`checking`). The
//! `market` brings work to the lenders whose hosts it suits.

mod checking;
mod loans;
mod market;
mod matching;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Code, Plan, RuleId, Value};
use ride_overlay::{NodeId, Time};
use ride_trust::{Evidence, Host, Maker, Need, Testimony};
use serde::{Deserialize, Serialize};

pub(super) use self::checking::Finding;
pub(crate) use self::loans::Delivery;
use self::loans::Lent;
use self::market::{Delegation, Market};
use super::board::BoardMessage;
use super::tie::Form;
use super::work::{Closure, Course, Work};
use super::{Env, Job};
use crate::lending::{LineId, LoanId};
use crate::message::JobMessage;
use crate::{Input, JobStatus};

/// The need is in a digest's bits from this one on.
const NEED_SHIFT: u32 = 62;
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// All but `soft` outlasts a generation.
#[derive(Default)]
pub(super) struct Lending {
    loans: BTreeMap<LoanId, Lent>,
    /// By rule and code: what a volunteer is sent of the plan.
    plans: BTreeMap<(RuleId, usize), Arc<Plan>>,
    /// By their [keys](Form::key): the rules whose runs on members have differed, how often the runs of others have
    /// not, and whom this site has found wrong.
    erratic: BTreeSet<u64>,
    proofs: BTreeMap<u64, u32>,
    blamed: Vec<(u64, Testimony)>,
    soft: Soft,
}

#[derive(Default)]
struct Soft {
    /// The loans that are yet to be sent, those that have been answered, and the shadows that have a result.
    unsent: BTreeSet<LoanId>,
    answered: VecDeque<LoanId>,
    outrun: BTreeSet<LoanId>,
    /// The closures that a member is to run once more, each with when.
    repeats: VecDeque<(Time, Closure)>,
    doubts: BTreeMap<Host, Doubts>,
    /// How many first runs and results of hosts that nobody has vouched for are out.
    novices: u32,
    /// By demand, in the view of this version: whether a member can run it.
    able: (u64, BTreeMap<u64, bool>),
    /// Whether the need of queued work may have changed.
    is_unsorted: bool,
    /// How much work the last pass left queued.
    left: usize,
    next_review: Time,
    /// A trusted host has failed a check, and the voters are to close the generation.
    is_void: bool,
    market: Market,
}

#[derive(Default)]
struct Doubts {
    /// How many of a host's words await a verdict, and how many of those are from before it was trusted.
    all: u32,
    early: u32,
    /// How many more of its results must come before one is checked for being its last.
    respite: u32,
}

/// What a closure carries once it has been lent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Hearing {
    evidence: Evidence,
    /// The loans of it that were late and go on, each with its lender.
    shadows: Vec<(NodeId, LoanId)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum LendingMessage {
    /// Along the tree: a lender's hosts, a rule that is not deterministic, and the board of a demand.
    Delegation(NodeId, Arc<Delegation>),
    Erratic(u64),
    Board(u64, BoardMessage),
    /// To a lender: its want for this demand has been taken, and any work for it has gone ahead.
    Served(u64),
    /// To a shadow's lender: the closure has ended. If it succeeded, it took this long.
    Moot(LoanId, Option<Duration>),
    /// To the origin: what work here waits for that nobody can run.
    Waits(NodeId, Option<String>),
}

impl Lending {
    /// The closures that are out, each with since when.
    pub fn closures(&self) -> impl Iterator<Item = (&Closure, Time)> {
        let repeats = self.soft.repeats.iter().map(|(at, closure)| (closure, *at - checking::REPEAT_PAUSE));
        self.loans.values().filter_map(|lent| Some((lent.closure.as_ref()?, lent.since))).chain(repeats)
    }

    pub fn is_void(&self) -> bool {
        self.soft.is_void
    }
}

impl Form<'_> {
    /// The same for the closures of a rule. Each publication has rules of its own, which count by their code.
    fn key(&self) -> u64 {
        let text = |code: &Code| match code {
            Code::Shell { text, .. } | Code::Program { name: text, .. } | Code::Call { text, .. } => {
                Value::text(text)
            }
            _ => Value::Int(0),
        };
        self.rule.codes().fold(self.id as u64, |key, code| text(code).mix_into(key))
    }
}

impl Work {
    fn hearing(&self) -> Option<&Hearing> {
        if let Self::Closure(closure) = self { closure.hearing.as_deref() } else { None }
    }
}

impl Job {
    pub fn lends(&self) -> bool {
        self.admission.terms.volunteers.is_some() && !self.admission.is_alone
    }

    pub fn loans(&self) -> usize {
        self.lending.loans.len()
    }

    /// Whether it has news for a pass, or is due for a review.
    pub fn wants_pass(&self, now: Time) -> bool {
        let soft = &self.lending.soft;
        soft.is_unsorted
            || soft.left != self.queue.ready_count
            || now >= soft.next_review
            || self.has_market_news()
    }

    /// Its part in a pass. The best of the `idle` hosts come first. Gives the number of steps that it took.
    pub fn take_pass(&mut self, env: &mut Env<'_>, idle: &[LineId]) -> usize {
        if !self.is_running() || self.is_resting(env.core) {
            return 0;
        }
        let is_review = env.now >= self.lending.soft.next_review;
        self.sort_anew(env);
        self.choose_delegates(env);
        if is_review {
            self.lending.soft.next_review = env.now + REVIEW_INTERVAL;
            self.review_loans(env);
        }
        self.hear_shadows(env);
        let steps = self.match_hosts(env, idle);
        self.send_loans(env);
        self.trade_with_lenders(env, idle, is_review);
        self.lending.soft.left = self.queue.ready_count;
        steps
    }

    pub(super) fn lending_deadline(&self, env: &Env<'_>) -> Option<Time> {
        let repeat = self.lending.soft.repeats.front().filter(|_| !self.frozen).map(|(at, _)| *at);
        self.pass_deadline(env).into_iter().chain(repeat).min()
    }

    fn pass_deadline(&self, env: &Env<'_>) -> Option<Time> {
        let soft = &self.lending.soft;
        if !self.lends() || self.frozen || !self.is_running() {
            return None;
        }
        let is_busy =
            self.queue.ready_count > 0 || !self.lending.loans.is_empty() || soft.market.is_waiting();
        let pass = match soft.is_unsorted || soft.left != self.queue.ready_count {
            _ if !soft.answered.is_empty() => return Some(env.now),
            _ if self.is_resting(env.core) => return None,
            true => env.now,
            false => is_busy.then_some(soft.next_review)?,
        };
        Some(pass.max(env.core.crowd.next_pass))
    }

    pub(super) fn take_lending_message(&mut self, env: &mut Env<'_>, from: NodeId, message: LendingMessage) {
        env.core.crowd.stir();
        match message {
            LendingMessage::Delegation(lender, delegation) => {
                self.take_delegation(env, from, lender, delegation)
            }
            LendingMessage::Erratic(key) => self.take_erratic(env, from, key),
            LendingMessage::Board(demand, message) => self.lending.soft.market.receive(from, demand, message),
            LendingMessage::Served(demand) => self.lending.soft.market.serve(env.now, demand),
            LendingMessage::Moot(loan, took) => self.take_moot(env, loan, took),
            LendingMessage::Waits(node, wait) => self.take_wait(node, wait),
        }
    }

    /// Moves what volunteers ran out of the counts of the nodes.
    pub(super) fn count_volunteers(status: &mut JobStatus) {
        for (node, ran) in status.nodes.extract_if(.., |(node, _)| Maker::of(*node).is_some()) {
            status.volunteers.ran += ran;
            status.volunteers.unchecked +=
                if Maker::of(node).is_some_and(|it| it.is_checked) { 0 } else { ran };
        }
    }

    /// Adds the work's need to the digest of its demand.
    pub(super) fn classify(&mut self, env: &mut Env<'_>, work: &Work, demand: u64) -> u64 {
        if !self.lends() {
            return demand;
        }
        let has_member = self.has_member(env, demand);
        let form = work.form(&self.wiring);
        let (tries, course) = match work {
            Work::Closure(closure) => (closure.tries, closure.course),
            Work::Range(_) => (0, Course::Fresh),
        };
        let setting = work.tie().and_then(|tie| tie.setting.as_ref());
        let code_files = setting.map_or(&self.admission.code_files, |setting| &setting.code_files);
        let blocks = || work.parts().1.inputs().iter().flat_map(Input::blocks).chain(&**code_files);
        let stays = course == Course::Alone
            || blocks().any(|block| block.linked().is_some())
            || (!self.lending.erratic.is_empty() && self.lending.erratic.contains(&form.key()))
            || (has_member && (tries > 0 || form.rule.code.executor().is_none()));
        let need = match work.hearing() {
            _ if stays => Need::Member,
            hearing => hearing.map_or(Need::Anyone, |hearing| hearing.evidence.need(has_member)),
        };
        let digest = demand | (need as u64) << NEED_SHIFT;
        if self.demands.digests().all(|known| known != digest) {
            self.hear_of_demand(env, env.me, digest, self.demands.get(demand).clone());
        }
        digest
    }

    /// Whether a member can run work of this demand, whatever its need.
    fn has_member(&mut self, env: &Env<'_>, demand: u64) -> bool {
        let (view, soft, demand) = (&env.core.view, &mut self.lending.soft, bare(demand));
        let version = view.version().max(env.core.docket.version);
        if mem::replace(&mut soft.able.0, version) != version {
            for (demand, was_able) in mem::take(&mut soft.able.1) {
                self.lending.soft.is_unsorted |= self.has_member(env, demand) != was_able;
            }
        }
        if let Some(&is_able) = self.lending.soft.able.1.get(&demand) {
            return is_able;
        }
        let is_able = self.able_members(env, demand).next().is_some();
        self.lending.soft.able.1.insert(demand, is_able);
        is_able
    }

    fn able_members<'a>(&'a self, env: &'a Env<'_>, demand: u64) -> impl Iterator<Item = NodeId> + 'a {
        let (view, demand) = (&env.core.view, self.demands.get(demand));
        let open = view.members().iter().filter(|member| member.slots > 0 && !view.is_leaving(member.id));
        open.filter(move |member| demand.fits(member) && self.ration.admits(env.core, member))
            .map(|member| member.id)
    }

    /// Queues all work again, if a member's coming or a rule's proving erratic may have changed its need.
    fn sort_anew(&mut self, env: &mut Env<'_>) {
        self.has_member(env, 0);
        if mem::take(&mut self.lending.soft.is_unsorted) {
            let mut all = Vec::new();
            for lane in Vec::from_iter(self.queue.ready.keys().copied()) {
                all.extend(std::iter::from_fn(|| self.dequeue(lane, true)));
            }
            all.into_iter().for_each(|queued| self.enqueue(env, queued.work));
        }
    }

    /// Whether work is queued here that any host may begin.
    fn has_fresh_work(&self) -> bool {
        self.queue.ready.keys().next().is_some_and(|lane| need_of(lane.demand) == Need::Anyone)
    }

    fn flood(&self, env: &mut Env<'_>, from: NodeId, message: &LendingMessage) {
        for &next in self.tree.parent().iter().chain(self.tree.children()).filter(|&&next| next != from) {
            env.send(self.id, next, JobMessage::Lending(message.clone().into()));
        }
    }

    fn tell_lending(&self, env: &mut Env<'_>, to: NodeId, message: LendingMessage) {
        env.route(self.id, to, JobMessage::Lending(message.into()));
    }
}

/// The digest of the demand alone.
pub(super) fn bare(digest: u64) -> u64 {
    digest & ((1 << NEED_SHIFT) - 1)
}

fn need_of(digest: u64) -> Need {
    [Need::Anyone, Need::Second, Need::Vouched, Need::Member][(digest >> NEED_SHIFT) as usize]
}
