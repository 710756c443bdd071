//! Bringing work to the lenders whose hosts it suits, and telling what work waits for that suits nobody.
//!
//! Each lender floods a *delegation*: for each demand, a few of its hosts, of different invitations. A closure that needs a
//! second run goes straight to a lender that has a host for it. All other work moves as between members, by boards of its
//! own: a lender with an idle host posts a want, and is given half of what suits its delegation.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{NodeId, Time};
use ride_trust::{Host, Need, TESTIMONIES_MAX};
use serde::{Deserialize, Serialize};

use super::super::board::{Board, BoardMessage};
use super::super::queue::{Lane, Queued};
use super::super::work::Work;
use super::super::{Env, Job};
use super::{Hearing, LendingMessage, bare, need_of};
use crate::lending::LineId;
use crate::message::JobMessage;

/// A lender's delegations are this far apart for each of its borrowers.
const PAUSE_PER_BORROWER: Duration = Duration::from_millis(2);
/// A lender whose hosts take nothing of what it was given waits this long before it asks again.
const QUIET_TIME: Duration = Duration::from_millis(500);
/// No more work is added to a gift of this size.
const GIVEN_BYTES_MAX: u64 = 8 << 20;

/// By the digests of demands, without their needs. No list is empty.
pub(crate) type Delegation = BTreeMap<u64, Vec<Delegate>>;

/// The best host of its invitation. The best of those sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Delegate {
    is_novice: bool,
    is_shaky: bool,
    host: Host,
}

#[derive(Default)]
pub(super) struct Market {
    /// None is empty.
    delegations: BTreeMap<NodeId, Arc<Delegation>>,
    /// When this site next holds its own, unless it hears of a new demand, and how many it knew at the last.
    next_delegation: (Time, usize),
    /// How many of its borrowers were vouched for then.
    pub vouched: u32,
    /// How many of its children in the tree know what it does.
    told: usize,
    /// By demand, each with when this site may next post a want.
    boards: BTreeMap<u64, (Board, Time)>,
    /// How much work it has sent on, so that the lenders take turns.
    sent: usize,
    /// Whether the last review found work that nobody can run, and what the origin was last told of that.
    is_stuck: bool,
    told_wait: Option<String>,
    /// At the origin: what each site has told.
    waits: BTreeMap<NodeId, String>,
}

impl Delegate {
    fn suits(&self, demand: u64, hearing: Option<&Hearing>) -> bool {
        let is_enough = match need_of(demand) {
            Need::Anyone | Need::Second => true,
            Need::Vouched => !self.is_novice,
            Need::Member => false,
        };
        is_enough && hearing.is_none_or(|hearing| hearing.evidence.admits(self.host))
    }
}

impl Market {
    pub fn receive(&mut self, from: NodeId, demand: u64, message: BoardMessage) {
        self.boards.entry(demand).or_default().0.receive(from, message);
    }

    pub fn serve(&mut self, now: Time, demand: u64) {
        let (board, quiet_until) = self.boards.entry(demand).or_default();
        (board.asking, *quiet_until) = (false, now + QUIET_TIME);
    }

    pub fn note_loan(&mut self, demand: u64) {
        self.boards.entry(demand).or_default().1 = Time::ZERO;
    }

    pub fn is_waiting(&self) -> bool {
        self.is_stuck
    }

    pub fn has_reliable(&self, demand: u64) -> bool {
        self.delegates(demand).any(|(_, delegate)| !delegate.is_shaky)
    }

    /// Whether a host other than this one could run a closure.
    pub fn has_other(&self, demand: u64, hearing: Option<&Hearing>, host: Host) -> bool {
        self.delegates(demand).any(|(_, delegate)| delegate.host != host && delegate.suits(demand, hearing))
    }

    /// Each with its lender.
    fn delegates(&self, demand: u64) -> impl Iterator<Item = (NodeId, &Delegate)> {
        let lists = self
            .delegations
            .iter()
            .filter_map(move |(lender, delegation)| Some((*lender, delegation.get(&bare(demand))?)));
        lists.flat_map(|(lender, list)| list.iter().map(move |delegate| (lender, delegate)))
    }

    fn suits(&self, lender: NodeId, demand: u64, work: &Work) -> bool {
        let list = self.delegations.get(&lender).and_then(|delegation| delegation.get(&bare(demand)));
        list.into_iter().flatten().any(|delegate| delegate.suits(demand, work.hearing()))
    }

    /// The other lenders that have a host for it.
    fn buyers(&self, me: NodeId, demand: u64, work: &Work) -> impl Iterator<Item = NodeId> {
        self.delegations
            .keys()
            .copied()
            .filter(move |&lender| lender != me && self.suits(lender, demand, work))
    }
}

impl Job {
    /// What the job waits for, if some work suits no member and no host.
    pub(in crate::job) fn lending_wait(&self) -> Option<String> {
        self.lending.soft.market.waits.values().next().cloned()
    }

    pub(in crate::job) fn has_volunteers(&self) -> bool {
        !self.lending.soft.market.delegations.is_empty()
    }

    /// Whether a child or a demand has come since it last chose its delegates.
    pub(super) fn has_market_news(&self) -> bool {
        let market = &self.lending.soft.market;
        market.told != self.tree.children().len() || market.next_delegation.1 != self.bare_demands().count()
    }

    fn bare_demands(&self) -> impl Iterator<Item = u64> {
        self.demands.digests().filter(|&digest| digest == bare(digest))
    }

    pub(super) fn choose_delegates(&mut self, env: &mut Env<'_>) {
        let (lending, children) = (&mut self.lending, self.tree.children());
        for &child in &children[mem::replace(&mut lending.soft.market.told, children.len())..] {
            let delegations = lending
                .soft
                .market
                .delegations
                .iter()
                .map(|(of, it)| LendingMessage::Delegation(*of, it.clone()));
            for news in delegations.chain(lending.erratic.iter().copied().map(LendingMessage::Erratic)) {
                env.send(self.id, child, JobMessage::Lending(news.into()));
            }
        }
        let demands = Vec::from_iter(self.bare_demands());
        let (borrowers, (due, known)) =
            (&mut env.core.crowd.borrowers, self.lending.soft.market.next_delegation);
        if env.now < due && known == demands.len() && borrowers.len() > TESTIMONIES_MAX {
            return;
        }
        let next = (env.now + PAUSE_PER_BORROWER * borrowers.len() as u32, demands.len());
        let (mut delegation, mut vouched) = (Delegation::new(), 0);
        for borrower in borrowers.values_mut() {
            let Some(record) = borrower.at_work(env.now) else { continue };
            let delegate = Delegate {
                is_novice: !record.is_vouched(),
                is_shaky: !record.is_reliable(),
                host: borrower.host,
            };
            vouched += u32::from(!delegate.is_novice);
            for &demand in
                demands.iter().filter(|&&demand| self.suits(&env.core.config.platform, borrower, demand))
            {
                delegation.entry(demand).or_default().push(delegate);
            }
        }
        for list in delegation.values_mut() {
            list.sort_by_key(|delegate| (delegate.host.invitation, *delegate));
            list.dedup_by_key(|delegate| delegate.host.invitation);
            list.sort();
            // A closure that hosts may still run has been to fewer invitations than these.
            list.truncate(TESTIMONIES_MAX);
        }
        (self.lending.soft.market.next_delegation, self.lending.soft.market.vouched) = (next, vouched);
        if self
            .lending
            .soft
            .market
            .delegations
            .get(&env.me)
            .map_or(!delegation.is_empty(), |last| **last != delegation)
        {
            self.take_delegation(env, env.me, env.me, delegation.into());
        }
    }

    pub(super) fn take_delegation(
        &mut self,
        env: &mut Env<'_>,
        from: NodeId,
        lender: NodeId,
        delegation: Arc<Delegation>,
    ) {
        self.flood(env, from, &LendingMessage::Delegation(lender, delegation.clone()));
        let delegations = &mut self.lending.soft.market.delegations;
        let was_empty = delegations.is_empty();
        delegations.remove(&lender);
        delegations.extend((!delegation.is_empty()).then_some((lender, delegation)));
        self.origin
            .iter_mut()
            .for_each(|origin| origin.version += u64::from(was_empty != delegations.is_empty()));
    }

    pub(super) fn take_wait(&mut self, node: NodeId, wait: Option<String>) {
        self.lending.soft.market.waits.remove(&node);
        self.lending.soft.market.waits.extend(wait.map(|wait| (node, wait)));
        self.origin.iter_mut().for_each(|origin| origin.version += 1);
    }

    /// Queues work where there is a host for it: here by preference, or else with a member that can run it.
    pub(super) fn send_on(&mut self, env: &mut Env<'_>, work: Work) {
        let (demand, market) = (self.demand_of(env, &work), &mut self.lending.soft.market);
        if market.suits(env.me, demand, &work) {
            return self.enqueue(env, work);
        }
        market.sent += 1;
        let buyers = Vec::from_iter(market.buyers(env.me, demand, &work));
        match buyers.get(market.sent % buyers.len().max(1)) {
            Some(&to) => env.route(self.id, to, JobMessage::Give { work: vec![work], asked: None }),
            None => self.place(env, work),
        }
    }

    pub(super) fn trade_with_lenders(&mut self, env: &mut Env<'_>, idle: &[LineId], is_review: bool) {
        if is_review {
            self.tell_of_wait(env);
        }
        if self.tree.parent().is_none() && self.tree.children().is_empty() {
            return;
        }
        for demand in Vec::from_iter(self.demands.digests().filter(|&it| need_of(it) != Need::Member)) {
            let (mut board, mut quiet_until) =
                self.lending.soft.market.boards.remove(&demand).unwrap_or_default();
            let opening = self.opening(env, self.queue.lane(demand, 0));
            let is_hungry = (is_review || !board.asking) && !self.takers(env, opening, idle).is_empty();
            if is_hungry && is_review {
                self.pass_on_the_unsuited(env, demand);
            }
            if is_hungry && env.now >= quiet_until {
                board.post(env.me);
            }
            let id = self.id;
            let tell = |env: &mut Env<'_>, to, message| {
                env.send(id, to, JobMessage::Lending(LendingMessage::Board(demand, message).into()))
            };
            while board.has_wants() && self.has_spare(env.me, demand) {
                match board.take(&mut |to, message| tell(env, to, message)) {
                    Some(wanter) if wanter != env.me => self.give(env, wanter, demand),
                    _ => (board.asking, quiet_until) = (false, env.now + QUIET_TIME),
                }
            }
            board
                .pass_on(self.has_spare(env.me, demand), self.tree.parent(), &mut |to, it| tell(env, to, it));
            self.lending.soft.market.boards.insert(demand, (board, quiet_until));
        }
    }

    /// Takes out the queued work that is `wanted`, each with its demand.
    pub(super) fn take_queued(&mut self, wanted: impl Fn(u64, &Work) -> bool) -> Vec<(Work, u64)> {
        let mut taken = Vec::new();
        for lane in Vec::from_iter(self.queue.ready.keys().copied()) {
            taken.extend(
                self.take_last(lane, usize::MAX, u64::MAX, |work| wanted(lane.demand, work))
                    .into_iter()
                    .map(|work| (work, lane.demand)),
            );
        }
        taken
    }

    /// Takes up to `count` of a lane's last work that is `wanted`, and no more once it carries `bytes`.
    fn take_last(
        &mut self,
        lane: Lane,
        count: usize,
        bytes: u64,
        wanted: impl Fn(&Work) -> bool,
    ) -> Vec<Work> {
        let Some(queue) = self.queue.ready.get_mut(&lane) else { return Vec::new() };
        let (mut taken, mut kept, mut carried) = (Vec::new(), Vec::new(), 0);
        while taken.len() < count
            && carried < bytes
            && let Some(queued) = queue.pop_back()
        {
            carried += if wanted(&queued.work) {
                taken.push_mut(queued).carried_bytes
            } else {
                kept.push(queued);
                0
            };
        }
        let count = taken.len();
        queue.extend(kept.into_iter().rev().chain(taken));
        (0..count).filter_map(|_| self.dequeue(lane, false)).map(|queued| queued.work).collect()
    }

    fn has_spare(&self, me: NodeId, demand: u64) -> bool {
        let (market, mut queued) =
            (&self.lending.soft.market, self.queue.lanes(demand).flat_map(|(_, it)| it.iter().rev()));
        let is_spare =
            |queued: &Queued| is_movable(queued) && market.buyers(me, demand, &queued.work).next().is_some();
        market.delegations.keys().any(|&lender| lender != me) && queued.any(is_spare)
    }

    fn give(&mut self, env: &mut Env<'_>, to: NodeId, demand: u64) {
        let (market, mut work) = (mem::take(&mut self.lending.soft.market), Vec::new());
        let lanes = Vec::from_iter(self.queue.lanes(demand).map(|(lane, queue)| (*lane, queue.len())));
        for &(lane, length) in &lanes {
            let suits = |work: &Work| {
                market.suits(to, demand, work) && work.parts().1.carried_bytes(|_| true) < GIVEN_BYTES_MAX
            };
            let last =
                self.queue.ready.get_mut(&lane).and_then(|queue| queue.back_mut()).map(|it| &mut it.work);
            if let Some(Work::Range(range)) = last.filter(|last| suits(last))
                && let Some(half) = range.halve()
            {
                self.tally.of(half.rule).opened += 1;
                work.push(Work::Range(half));
            } else {
                work.extend(self.take_last(
                    lane,
                    length.div_ceil(2),
                    GIVEN_BYTES_MAX / lanes.len() as u64 + 1,
                    suits,
                ));
            }
        }
        self.lending.soft.market = market;
        env.route(self.id, to, JobMessage::Give { work, asked: None });
        self.tell_lending(env, to, LendingMessage::Served(demand));
    }

    /// A site with spare work takes its own want off the board. So two lenders whose hosts could check each other's
    /// results would wait for ever.
    fn pass_on_the_unsuited(&mut self, env: &mut Env<'_>, demand: u64) {
        let (me, market) = (env.me, mem::take(&mut self.lending.soft.market));
        let is_stray = |of: u64, work: &Work| {
            of == demand
                && !market.suits(me, demand, work)
                && market.buyers(me, demand, work).next().is_some()
        };
        let strays = self.take_queued(is_stray);
        self.lending.soft.market = market;
        strays.into_iter().for_each(|(work, _)| self.send_on(env, work));
    }

    /// It takes two reviews in a row, since delegations and hosts' rests come and go.
    fn tell_of_wait(&mut self, env: &mut Env<'_>) {
        let mut lanes = Vec::from_iter(self.queue.ready.keys().copied());
        lanes.retain(|lane| !self.has_member(env, lane.demand));
        let wait = lanes.into_iter().rev().find_map(|lane| {
            let is_stuck = |work: &&Work| {
                let is_busy = |host| {
                    work.hearing().is_some_and(|it| self.shadow_hosts(env.me, it).any(|of| of == host))
                };
                let mut delegates = self.lending.soft.market.delegates(lane.demand);
                !delegates.any(|(_, it)| it.suits(lane.demand, work.hearing()) && !is_busy(it.host))
            };
            let work = self.queue.ready[&lane].iter().map(|queued| &queued.work).find(is_stuck)?;
            Some(self.show_wait(lane.demand, work))
        });
        let market = &mut self.lending.soft.market;
        let was_stuck = mem::replace(&mut market.is_stuck, wait.is_some());
        let wait = wait.filter(|_| was_stuck);
        if mem::replace(&mut market.told_wait, wait.clone()) != wait {
            self.tell_lending(env, self.admission.origin, LendingMessage::Waits(env.me, wait));
        }
    }

    fn show_wait(&self, demand: u64, work: &Work) -> String {
        let (form, needs) = (work.form(&self.wiring), self.demands.get(demand).needs(false));
        let volunteer = match need_of(demand) {
            Need::Anyone => ", or for such a volunteer",
            Need::Second | Need::Vouched => ", or for a volunteer of another invitation",
            Need::Member => "",
        };
        let doubt = work.hearing().and_then(|hearing| hearing.evidence.doubt());
        let doubt = doubt.or((volunteer.is_empty()).then(|| "no volunteer may run it".to_owned()));
        let since = doubt.map_or(String::new(), |doubt| format!(", since {doubt}"));
        format!("{} waits for a node with {needs}{volunteer}{since}", form.plan.show_closure(form.id, &[]))
    }
}

fn is_movable(queued: &Queued) -> bool {
    queued.carried_bytes < GIVEN_BYTES_MAX
}
