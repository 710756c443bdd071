//! This node's own place in the network: joining, learning what the voters decide, and passing that on.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{Batch, Life, Member, NodeId, Time, View};

use crate::council::{Ballot, Council, reign};
use crate::ledger::Ledger;
use crate::message::{Amendment, Charter, Loose, Message};
use crate::{Book, Effect, Site, Standing};

/// A joiner asks this often at first, and then ever less often, up to the second.
const ASK_INTERVALS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));

/// In a large network a joiner asks so many of its former neighbours at a time. It turns to the voters themselves only
/// after asking so often: without any answer, and without being let in.
const NEIGHBOURS_ASKED: usize = 3;
const PATIENCES: (u32, u32) = (8, 36);

pub(crate) struct Membership {
    state: State,
    /// Nodes outside the view that may know the way in.
    contacts: Vec<NodeId>,
    /// Those that it last had as a member of a large network.
    neighbours: Vec<NodeId>,
    standing: Option<Standing>,
    /// Whether an earlier start of this node was a member.
    pub restarted: bool,
    /// The version of the ledger that the jobs have followed.
    followed: u64,
    /// Whether the voters' decisions have given the site more to do since its flush began.
    pub stirred: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    Joining {
        next: Time,
        asked: u32,
    },
    /// `settled` once cluster-0 has had all its voters.
    Member {
        settled: bool,
    },
    Gone,
}

const JOINING: State = State::Joining { next: Time::ZERO, asked: 0 };

impl Membership {
    pub fn new(restarted: bool, view: &View, me: NodeId) -> Self {
        let state = if restarted { JOINING } else { State::Outside };
        let known = view.members().iter().map(|member| member.id).filter(|_| view.is_excerpt());
        let neighbours = known.filter(|&id| id != me && !view.is_voter(id)).collect();
        Self {
            state,
            contacts: Vec::new(),
            neighbours,
            standing: None,
            restarted,
            followed: 0,
            stirred: false,
        }
    }

    /// Whether it is joining a large network through other members, and leaves the voters alone.
    pub fn spares_voters(&self, view: &View) -> bool {
        let State::Joining { asked, .. } = self.state else { return false };
        let is_patient =
            (view.is_excerpt() && asked <= PATIENCES.0) || (view.is_large() && asked <= PATIENCES.1);
        is_patient && !(self.contacts.is_empty() && self.neighbours.is_empty())
    }

    pub fn is_member(&self) -> bool {
        matches!(self.state, State::Member { .. })
    }

    pub fn is_gone(&self) -> bool {
        self.state == State::Gone
    }

    pub fn ask(&mut self, now: Time, contact: NodeId) {
        if matches!(self.state, State::Outside | State::Joining { .. }) {
            self.contacts.retain(|&known| known != contact);
            self.contacts.push(contact);
            self.state = State::Joining { next: now, asked: 0 };
        }
    }

    pub fn go(&mut self, out: &mut Vec<Effect>) {
        if mem::replace(&mut self.state, State::Gone) != State::Gone {
            out.push(Effect::Standing(Standing::Gone));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        if let State::Joining { next, .. } = self.state { Some(next) } else { None }
    }
}

impl Site {
    pub(crate) fn found(&mut self, now: Time, view: Arc<View>, out: &mut Vec<Effect>) {
        if self.remembers_a_network() {
            return;
        }
        let ledger = Ledger::new(view.clone(), self.core.config.first_job);
        let charter = Charter { view: Some(view.clone()), docket: Some(ledger.head.docket.clone()) };
        // Every founder has all this.
        self.links.follow(&view);
        for member in view.neighbours(self.core.me()).into_iter().filter_map(|id| view.member(id)) {
            self.links.told(member).into_iter().for_each(|told| *told = [view.version(); 2]);
        }
        self.council = view.is_voter(self.core.me()).then(|| Council::found(self.core.me(), ledger));
        self.adopt(now, charter, out);
    }

    /// Asks the contacts, the voters, and one other member in turn.
    pub(crate) fn ask_to_join(&mut self, now: Time) {
        let State::Joining { next, asked } = &mut self.membership.state else { return };
        if now < *next {
            return;
        }
        *asked = asked.saturating_add(1);
        *next = now + (ASK_INTERVALS.0 * asked.div_ceil(4)).min(ASK_INTERVALS.1);
        let (view, me) = (self.core.view.clone(), self.core.config.me.clone());
        let turn = *asked as usize;
        let mut asked = if self.membership.spares_voters(&view) {
            let neighbours = self.membership.neighbours.iter().copied().cycle();
            neighbours.skip(turn * NEIGHBOURS_ASKED).take(NEIGHBOURS_ASKED).collect()
        } else {
            let other = view.members().get(turn % view.members().len().max(1)).filter(|_| turn > 1);
            Vec::from_iter(view.voters().iter().chain(other).map(|member| member.id))
        };
        asked.extend(&self.membership.contacts);
        asked.sort();
        asked.dedup();
        asked.into_iter().for_each(|id| self.links.tell(id, Loose::Join(Box::new(me.clone()))));
        if let Some(steward) = &mut self.steward {
            steward.welcome(now, me);
        }
    }

    pub(crate) fn take_joiner(&mut self, now: Time, from: NodeId, joiner: Member) {
        let view = &self.core.view;
        let passes_on =
            view.version() > 0 && (!view.is_large() || self.membership.is_member() || self.council.is_some());
        match &mut self.steward {
            Some(steward) => steward.welcome(now, joiner),
            None if joiner.id == from && passes_on => {
                self.links.tell_afar(now, view, self.leader(), Loose::Join(Box::new(joiner)))
            }
            None => {}
        }
    }

    /// The council, unless this node has lost its seat. It keeps the log even so: if it forgot its votes and entries,
    /// a voter with an old log could win with its help.
    pub(crate) fn seat(&self) -> Option<&Council> {
        let is_seated = |council: &&Council| {
            let views = council.ledger().map(Ledger::view).into_iter().chain([&self.core.view]);
            views.max_by_key(|view| view.version()).is_some_and(|view| view.holds_log(self.core.me()))
        };
        self.council.as_ref().filter(is_seated)
    }

    /// A voter whose copy was damaged cannot vote until a leader has sent it another.
    pub(crate) fn lack_of_log(&self) -> Option<String> {
        let me = &self.core.config.me;
        (self.council.as_ref().and_then(Council::ledger).is_none() && self.core.view.is_voter(me.id)).then(
            || format!("node {me} has lost its copy of the voters' log, and no leader has sent it another"),
        )
    }

    /// A voter knows of a new leader before any view does.
    pub(crate) fn leader(&self) -> NodeId {
        self.seat().and_then(Council::leader).unwrap_or(self.core.view.leader())
    }

    pub(crate) fn take_ballot(
        &mut self,
        now: Time,
        from: NodeId,
        boot: u64,
        ballot: &Ballot,
        out: &mut Vec<Effect>,
    ) {
        if self.council.as_ref().is_some_and(|council| council.reign < ballot.reign) {
            self.give_up_seat(out);
        }
        if ballot.reign >= reign(self.core.view.version()) {
            let council = self.council.get_or_insert_with(|| Council::blank(self.core.me(), ballot.reign));
            if council.reign == ballot.reign {
                let term = council.term();
                let from_leader = council.receive(from, boot, ballot);
                self.watch.heard_ballot(now, from_leader, council.term() > term);
            }
        }
    }

    /// Moves the log on, takes up what it decides, and lets the leader act on that.
    pub(crate) fn flush_council(&mut self, now: Time, out: &mut Vec<Effect>) {
        loop {
            let Some(council) = &mut self.council else { return self.steward = None };
            for (to, ballot) in council.flush(&self.core.config, &mut self.core.chores, out) {
                self.links.tell(to, Loose::Ballot(ballot));
            }
            let last = council.last_index();
            let head = council.ledger().map(|ledger| ledger.head.clone()).filter(|_| council.is_durable);
            if let Some(head) = head.filter(|head| head.version != self.membership.followed) {
                (self.membership.followed, self.membership.stirred) = (head.version, true);
                self.adopt(now, Charter { view: Some(head.view), docket: Some(head.docket) }, out);
                self.follow_ledger(now, out);
            }
            self.lead(now, out);
            if self.council.as_ref().is_none_or(|council| council.last_index() == last && !council.has_news())
            {
                return;
            }
        }
    }

    pub(crate) fn take_charter(&mut self, now: Time, from: NodeId, charter: Charter, out: &mut Vec<Effect>) {
        let versions =
            [charter.view.as_ref().map(|view| view.version()), charter.docket.as_ref().map(|d| d.version)];
        let view = charter.view.as_ref().unwrap_or(&self.core.view);
        if let Some(told) = view.member(from).and_then(|sender| self.links.told(sender)) {
            told.iter_mut().zip(versions).for_each(|(told, version)| *told = version.unwrap_or(0).max(*told));
        }
        self.adopt(now, charter, out);
    }

    pub(crate) fn take_amendment(
        &mut self,
        now: Time,
        from: NodeId,
        amendment: Amendment,
        out: &mut Vec<Effect>,
    ) {
        let Amendment { changes, view, docket } = amendment;
        let view = view.or_else(|| self.core.view.catch_up(&changes).map(Arc::new));
        self.take_charter(now, from, Charter { view, docket }, out);
    }

    /// Answers a node that has shown an older view.
    pub(crate) fn bring_up_to_date(&mut self, now: Time, id: NodeId, life: Life) {
        let view = self.core.view.clone();
        match view.member(id).filter(|member| member.life() == life && self.membership.is_member()) {
            Some(member) => self.tell_charter(now, member),
            // A view never travels without the docket of its time, if this site has one.
            None => self.links.tell(id, Loose::Charter(self.charter())),
        }
    }

    /// Sends a member what it may not have.
    pub(crate) fn tell_charter(&mut self, now: Time, to: &Member) {
        let (view, docket) = (&self.core.view, &self.core.docket);
        let Some(told) = self.links.told(to) else { return };
        let before = mem::replace(told, [view.version().max(told[0]), docket.version.max(told[1])]);
        if before != *told {
            let view = (before[0] < view.version()).then(|| view.clone());
            let docket = (before[1] < docket.version).then(|| docket.clone());
            let message =
                match view.as_ref().and_then(|view| view.changes_since(before[0])).map(<[_]>::to_vec) {
                    Some(changes) => Message::Amendment(Amendment { changes, view, docket }),
                    None => Message::Charter(Charter { view, docket }),
                };
            self.links.send(now, to, Batch::of(to.id, message));
        }
    }

    pub(crate) fn adopt(&mut self, now: Time, charter: Charter, out: &mut Vec<Effect>) {
        let view = charter.view.filter(|view| view.version() > self.core.view.version());
        let docket = charter.docket.filter(|docket| docket.version > self.core.docket.version);
        if view.is_none() && docket.is_none() {
            return;
        }
        self.rest.stir();
        let before = docket.map(|docket| mem::replace(&mut self.core.docket, docket));
        if before.is_some_and(|before| before.cleaned != self.core.docket.cleaned)
            && self.membership.is_member()
        {
            self.core.stock.clean();
        }
        if let Some(view) = view {
            self.follow_view(now, view, out);
        }
        if self.membership.is_member() {
            let view = self.core.view.clone();
            for member in view.neighbours(self.core.me()).into_iter().filter_map(|id| view.member(id)) {
                self.tell_charter(now, member);
            }
            self.follow_docket(now, out);
        }
    }

    pub(crate) fn tell_standing(&mut self, now: Time, out: &mut Vec<Effect>) {
        let lack = self.lack_of_log();
        let standing = match &mut self.membership.state {
            State::Outside | State::Gone => return,
            // Whoever waits for this node may stop another voter next.
            State::Member { settled: false }
                if self.core.has_lease
                    && let Some(lack) = lack =>
            {
                Standing::Waiting(lack)
            }
            State::Member { settled } if self.core.has_lease => {
                *settled = *settled || self.core.view.is_settled();
                match settled {
                    true => Standing::Member,
                    false => Standing::Waiting("cluster-0 is seating its voters".to_owned()),
                }
            }
            _ => Standing::Waiting(self.missing_voters(now)),
        };
        if self.membership.standing.as_ref() != Some(&standing) {
            out.push(Effect::Standing(self.membership.standing.insert(standing).clone()));
        }
    }

    fn charter(&self) -> Charter {
        Charter { view: Some(self.core.view.clone()), docket: Some(self.core.docket.clone()) }
    }

    fn follow_view(&mut self, now: Time, view: Arc<View>, out: &mut Vec<Effect>) {
        let before = mem::replace(&mut self.core.view, view.clone());
        tracing::info!(version = view.version(), members = view.members().len(), leader = %view.leader(), "new view");
        out.push(Effect::View(view.clone()));
        self.remember_view(&view, out);
        self.links.follow(&view);
        let me = self.core.me();
        if self.council.as_ref().is_some_and(|council| council.reign < reign(view.version())) {
            self.give_up_seat(out);
        }
        if self.council.as_mut().is_some_and(|council| council.learn_of_sole_vote(&view)) {
            self.core.note_branch("a voter learns that it is the only one", out);
        }
        // A leaver has no neighbour left to tell it that it may go.
        let tells =
            |id| if before.is_large() { before.neighbours(me).contains(&id) } else { view.leader() == me };
        for &leaver in before.roll().leaving.iter().filter(|&&id| view.rank(id).is_none() && tells(id)) {
            self.links.tell(leaver, Loose::Charter(self.charter()));
        }

        let joined =
            view.member(me).filter(|member| member.boot == self.core.config.me.boot).map(|me| me.joined);
        let stays = self.membership.is_member() && joined == Some(self.core.config.me.joined);
        if self.membership.is_member() && !stays {
            if self.leave.is_some() {
                return self.halt(now, out);
            }
            out.push(Effect::Warn("the network took this node for lost; it joins again".to_owned()));
            self.core.note_branch("an evicted node learns of it", out);
            self.each_job(now, out, |job, env| job.abandon(env));
            (self.membership.state, self.core.has_lease) = (JOINING, false);
        }
        if let Some(joined) = joined {
            if !stays {
                self.core.config.me.joined = joined;
                self.membership.state = State::Member { settled: false };
                self.membership.contacts.clear();
            }
            self.renew_lease(now);
            if !stays || view.era() != before.era() || view.roll().leader != before.roll().leader {
                self.ask_again();
                self.watch.report_again();
            }
        }
        if view.era() != before.era() {
            self.leave.iter_mut().for_each(|leave| leave.begin_again());
        }
        self.choose_whom_to_watch(now);
    }

    /// Of a large view, a node that holds no log writes down only what it needs to come back.
    fn remember_view(&mut self, view: &View, out: &mut Vec<Effect>) {
        let me = self.core.me();
        if view.is_large() && view.rank(me).is_some() {
            self.membership.neighbours = view.neighbours(me);
        }
        let page = match view.is_large() && self.council.is_none() && !view.holds_log(me) {
            true if view.rank(me).is_none() && !self.membership.neighbours.is_empty() => return,
            true => Book::View.page(&view.excerpt(me)),
            false => Book::View.page(view),
        };
        // Twice, since a node that loses it cannot find its network.
        out.push(Effect::Replace { book: Book::View, bytes: page.repeat(2) });
    }

    fn give_up_seat(&mut self, out: &mut Vec<Effect>) {
        (self.council, self.steward, self.membership.followed) = (None, None, 0);
        self.core.chores.forget_council();
        out.push(Effect::Remove(Book::Council));
    }
}
