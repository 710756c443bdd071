//! The site: takes events, hands them to its parts, and flushes those in order.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::links::Links;
use ride_overlay::{Convoys, NodeId, Outbox, Roll, Time, View};
use ride_queue::Shares;

use crate::alerts::{Courier, Lookout};
use crate::berths::Berths;
use crate::canvass::Canvasses;
use crate::catalog::{Catalog, Catch, Inquiries};
use crate::council::Council;
use crate::counter::Counter;
use crate::departure::Departure;
use crate::desk::{Ask, Desk};
use crate::disk::{Chores, Wait};
use crate::job::{Env, Job};
use crate::jobs::Slots;
use crate::journal::Journal;
use crate::keeper::Keeper;
use crate::leave::Leave;
use crate::ledger::{Command, Docket, Ledger};
use crate::lending::Crowd;
use crate::membership::Membership;
use crate::memory::Memory;
use crate::message::{Loose, Message};
use crate::poll::{Polls, Returns};
use crate::rest::Rest;
use crate::sensing::Sensing;
use crate::settings::InForce;
use crate::steward::Steward;
use crate::stock::Stock;
use crate::usage::Chronicles;
use crate::watch::Watch;
use crate::{Book, Config, Disk, DiskId, Effect, Event, JobId, Miss, Note, Packet, Tier};

pub struct Site {
    pub(crate) core: Core,
    pub(crate) links: Links<Message, Loose>,
    pub(crate) membership: Membership,
    pub(crate) watch: Watch,
    /// Only a voter or a learner has one.
    pub(crate) council: Option<Council>,
    /// Only the leader has one.
    pub(crate) steward: Option<Steward>,
    pub(crate) keeper: Keeper,
    pub(crate) leave: Option<Leave>,
    pub(crate) departure: Departure,
    pub(crate) jobs: BTreeMap<JobId, Job>,
    pub(crate) records: BTreeMap<JobId, Memory>,
    pub(crate) slots: Slots,
    pub(crate) desk: Desk,
    pub(crate) counter: Counter,
    pub(crate) inquiries: Inquiries,
    pub(crate) polls: Polls,
    pub(crate) canvasses: Canvasses,
    pub(crate) sensing: Sensing,
    pub(crate) rest: Rest,
    pub(crate) in_force: InForce,
    pub(crate) lookout: Lookout,
    pub(crate) courier: Courier,
    /// The effects of opening the books.
    first_effects: Vec<Effect>,
    driver_is_congested: bool,
    deadline: Option<Time>,
}

/// What jobs borrow from the site.
pub(crate) struct Core {
    pub config: Config,
    /// The latest that this site knows. It has the version 0 if that is none.
    pub view: Arc<View>,
    pub docket: Arc<Docket>,
    pub outbox: Outbox<Message>,
    pub stock: Stock,
    pub berths: Berths,
    pub shares: Shares,
    pub crowd: Crowd,
    /// How many attempts it has begun.
    pub attempts: u64,
    pub journal: Journal,
    /// In a large network: records of costly receipts, by the node of cluster-0 that is to store them, job and epoch.
    pub tribute: Convoys<(NodeId, JobId, u64), u8>,
    pub catalog: Catalog,
    pub chronicles: Chronicles,
    pub chores: Chores,
    /// What jobs have for the voters' log.
    pub proposals: Vec<Command>,
    pub congested: bool,
    /// Whether this node is a member that has had a recent sign of a majority.
    pub has_lease: bool,
    pub is_leaving: bool,
    /// Until a node with a lifetime begins to leave.
    pub time_left: Option<Duration>,
    epoch: Duration,
}

impl Core {
    pub fn me(&self) -> NodeId {
        self.config.me.id
    }

    /// The time since the Unix epoch. It is only recorded and shown: no protocol rests on it.
    pub fn wall(&self, now: Time) -> Duration {
        self.epoch.saturating_add(now)
    }

    /// A node that is leaving has none.
    pub fn slots(&self) -> usize {
        if self.is_leaving { 0 } else { self.config.me.slots as usize }
    }

    pub fn note_branch(&self, branch: &'static str, out: &mut Vec<Effect>) {
        tracing::debug!("{branch}");
        out.extend(self.config.notes.then_some(Effect::Note(Note::Branch(branch))));
    }

    /// Lets a job act, and counts the messages that it sends.
    pub fn run<T>(
        &mut self,
        now: Time,
        job: &mut Job,
        out: &mut Vec<Effect>,
        act: impl FnOnce(&mut Job, &mut Env<'_>) -> T,
    ) -> T {
        let mut env = Env { now, me: self.me(), core: self, out, sent: job.sent, trail: job.bare_trail(now) };
        let result = act(job, &mut env);
        job.serve_scopes(&mut env);
        job.sent = env.sent;
        result
    }
}

impl Site {
    /// Takes up what an earlier start left. Its first effects come with the first event or flush. The error is a
    /// whole sentence: a book is of a later version, or a take-over is not possible.
    pub fn open(config: Config, disk: Disk) -> Result<Self, String> {
        let mut out = Vec::new();
        let bytes =
            |wanted| disk.books.iter().find(|(book, _)| *book == wanted).map_or(&[][..], |book| &book.1);
        let mut records = BTreeMap::new();
        for (book, bytes) in &disk.books {
            if let Book::Record(job) = *book {
                match last_value(*book, bytes, &mut out)? {
                    Some(memory) => _ = records.insert(job, memory),
                    None => out.push(Effect::Remove(*book)),
                }
            }
        }
        let books = disk.books.iter().map(|book| book.0).chain(disk.receipts.iter().map(|book| book.0));
        let catalog = Catalog::open(config.me.id, books.clone());
        let after = books.filter_map(Book::job).map(|job| JobId(job.0.saturating_add(1)));
        let next_job = after.fold(config.first_job, Ord::max);
        let remembered: Option<Arc<View>> = last_value(Book::View, bytes(Book::View), &mut out)?;
        let whole = remembered.as_ref().filter(|view| !view.is_excerpt());
        let council = Council::restart(&config, bytes(Book::Council), whole, next_job, &mut out)?;
        let logged = council.as_ref().and_then(Council::ledger).map(|ledger| ledger.view());
        // A new reign is told of only once it is on the disk.
        let logged =
            logged.filter(|view| view.member(config.me.id).is_none_or(|me| me.boot < config.me.boot));
        let view = remembered.iter().chain(logged).max_by_key(|view| view.version()).cloned();
        out.extend(view.clone().map(Effect::View));
        let blank = || Roll { version: 0, ..View::new(vec![config.me.clone()]).roll().clone() };
        let view = view
            .unwrap_or_else(|| Arc::new(Roll { members: Vec::new(), voters: Vec::new(), ..blank() }.into()));
        let mut stock = Stock::open(&config, bytes(Book::Stock), &disk, &mut out)?;
        // The ledger knows what this node keeps, even if the stock's book has lost that.
        let deposits = council.as_ref().and_then(Council::ledger).into_iter().flat_map(Ledger::deposits);
        for (job, _, deposit) in deposits.filter(|(.., deposit)| deposit.keepers.contains(&config.me.id)) {
            for stored in &deposit.blocks {
                if stock.has(stored) {
                    stock.pin(stored.id, job, deposit.term());
                }
            }
        }
        let mut links = Links::new(&config.me);
        links.follow(&view);
        let restarted = view.version() > 0 || view.is_excerpt() || council.is_some();
        Ok(Self {
            links,
            membership: Membership::new(restarted, &view, config.me.id),
            watch: Watch::default(),
            council,
            steward: None,
            keeper: Keeper::default(),
            leave: None,
            departure: Departure::default(),
            jobs: BTreeMap::new(),
            records,
            slots: Slots::default(),
            desk: Desk::new(config.me.boot),
            counter: Counter::default(),
            inquiries: Inquiries::default(),
            polls: Polls::default(),
            canvasses: Canvasses::default(),
            in_force: InForce::default(),
            lookout: Lookout::default(),
            courier: Courier::default(),
            sensing: Sensing::open(&config, bytes(Book::Samples), &mut out)?,
            rest: Rest::default(),
            core: Core {
                view,
                docket: Arc::default(),
                outbox: Outbox::new(config.me.id),
                stock,
                berths: Berths::new(&config.me),
                shares: Shares::default(),
                crowd: Crowd::default(),
                attempts: 0,
                journal: Journal::open(&disk.receipts),
                tribute: Convoys::default(),
                catalog,
                chronicles: Chronicles::open(&disk.receipts),
                chores: Chores::default(),
                proposals: Vec::new(),
                congested: false,
                has_lease: false,
                is_leaving: false,
                time_left: None,
                epoch: Duration::ZERO,
                config: Config { first_job: next_job, ..config },
            },
            first_effects: out,
            driver_is_congested: false,
            deadline: restarted.then_some(Time::ZERO),
        })
    }

    /// Whether it has been a member before. It then finds its way back by itself, and must not found a network.
    pub fn remembers_a_network(&self) -> bool {
        self.core.view.version() > 0 || self.core.view.is_excerpt() || self.council.is_some()
    }

    /// Takes one event. Call [`Site::flush`] after the last event at hand.
    pub fn handle(&mut self, now: Time, event: Event, out: &mut Vec<Effect>) {
        out.append(&mut self.first_effects);
        self.count_down(now, out);
        if !matches!(event, Event::Packet { .. }) {
            self.rest.stir();
        }
        match event {
            Event::Found(view) => self.found(now, view, out),
            Event::Join { contact } => self.membership.ask(now, contact),
            Event::Leave => self.begin_to_leave(now, out),
            Event::Halt => self.halt(now, out),
            Event::Packet { from, packet } => self.take_packet(now, from, packet, out),
            Event::LinkDown { peer, refused } => self.links.down(now, peer, refused),
            Event::Congested(congested) => self.driver_is_congested = congested,
            Event::Room(bytes) => self.core.stock.set_room(bytes),
            Event::Epoch(epoch) => self.core.epoch = epoch,
            Event::Measured(measured) => self.take_measurement(now, *measured, out),
            Event::Notified { number, result } => self.take_delivery(now, number, result, out),
            Event::Finished { attempt, outcome, ran, usage } => {
                self.take_outcome(now, attempt, outcome, (ran, usage), out)
            }
            Event::Using { attempt, usage } => {
                self.jobs.values_mut().for_each(|job| job.take_usage(attempt, usage))
            }
            Event::Listening { attempt, rendezvous } => {
                self.each_job(now, out, |job, env| job.take_rendezvous(env, attempt, rendezvous))
            }
            Event::Fetched { block, result } => {
                let Some(stored) = self.core.stock.fetched(block) else { return };
                // It is freed at once if nothing wants it any more.
                result.iter().for_each(|()| self.core.stock.lend(&stored));
                result.iter().for_each(|()| self.sensing.note_fetch(stored.size));
                self.keep_fetched(&stored, &result, out);
                self.each_job(now, out, |job, env| job.fetched(env, &stored, &result));
                result.iter().for_each(|()| self.core.stock.give_back(block));
            }
            Event::Synced { id, result } => self.synced(now, id, result, out),
            Event::Read { id, books } => match self.core.chores.close(id) {
                Some(Wait::Receipts(tag)) => {
                    if let Some(job) = self.jobs.get_mut(&tag.job).filter(|job| job.tag() == tag) {
                        self.core.run(now, job, out, |job, env| job.file_receipts(env, books));
                    }
                }
                Some(Wait::Usage(asker, job)) => self.answer_with_usage(asker, job, books),
                Some(Wait::Pages(job)) => self.core.chronicles.join_pages(job, &books, out),
                Some(Wait::Bequest) => self.bequeath(books, out),
                Some(Wait::Names(job)) => self.core.catalog.take_bequest(job, &books, out),
                _ => {}
            },
            Event::Searched { id, findings } => {
                if let Some(Wait::Search(ticket)) = self.core.chores.close(id) {
                    let catch = Catch { findings, ..Catch::default() };
                    self.take_returns(now, ticket, Returns::Catalog(catch), out);
                }
            }
            Event::Line(line, event) => self.take_line_event(now, line, event, out),
            Event::Request { id, request } => self.take_request(now, id, None, request, out),
            Event::RequestBy { id, token, request } => self.take_request(now, id, Some(token), request, out),
        }
    }

    /// Does a bounded amount of pending work, fires timers, starts closures and sends one batch to each peer.
    pub fn flush(&mut self, now: Time, out: &mut Vec<Effect>) {
        let parts = self.rests_until(now).or_else(|| self.flush_parts(now, out));
        let is_large = self.core.view.is_large();
        let pace = self.core.outbox.pace(now, |message| is_large && message.can_wait());
        self.send(now, out);
        self.rest.begin(parts);
        let deadlines = [parts, pace, self.links.next_deadline()];
        self.deadline = deadlines.into_iter().flatten().min().filter(|_| !self.membership.is_gone());
    }

    /// Gives the time at which one of the parts next has something to do.
    fn flush_parts(&mut self, now: Time, out: &mut Vec<Effect>) -> Option<Time> {
        out.append(&mut self.first_effects);
        let mut jobs_deadline = None;
        if !self.membership.is_gone() {
            self.count_down(now, out);
            self.keep_watch(now, out);
            self.ask_to_join(now);
            self.flush_council(now, out);
            self.core.congested = self.is_congested();
            self.receive_local(now, out);
            self.consider_leaving(now, out);
            jobs_deadline = self.advance_jobs(now, out);
            self.canvass(now, out);
            self.note_activity(now);
            self.go_on_leaving(now, out);
            self.halt_at_the_end(now, out);
            self.deliver_alerts(now, out);
            self.tend_crowd(now, out);
            for command in mem::take(&mut self.core.proposals) {
                self.ask(now, None, Ask::Propose(command));
            }
            self.serve_watchers(now);
            self.receive_local(now, out);
            self.flush_council(now, out);
            self.follow_settings(out);
            self.refuse_stalled_requests(now, out);
            self.tell_standing(now, out);
        }
        self.sense(now, out);
        let Core { config, journal, catalog, outbox, stock, .. } = &mut self.core;
        if self.membership.is_gone() || journal.due.is_some_and(|due| due <= now) {
            journal.flush(config.me.id, outbox, out);
        }
        catalog.flush(
            now,
            self.membership.is_gone() || self.jobs.values().any(Job::must_list_now),
            outbox,
            out,
        );
        stock.flush(out);
        self.pass_tribute(now);

        let pending = self.core.outbox.has_local() || mem::take(&mut self.membership.stirred);
        let deadlines = [
            pending.then_some(now),
            jobs_deadline,
            self.core.journal.due,
            self.core.tribute.next_deadline(),
            self.core.catalog.due,
            self.membership.next_deadline(),
            self.watch_deadline(),
            self.steward.as_ref().and_then(Steward::next_deadline),
            self.leave.as_ref().and_then(|leave| leave.next_deadline(now)),
            self.departure_deadline(now),
            self.desk_deadline(),
            self.canvass_deadline(),
            self.core.crowd.next_deadline(now),
            self.courier.next_deadline(now),
            self.watchers_deadline(now),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.driver_is_congested || self.links.is_backed_up()
    }

    /// When to call [`Site::flush`] even without an event. A time in the past means that work is pending.
    pub fn next_deadline(&self) -> Option<Time> {
        self.deadline
    }

    pub(crate) fn each_job(
        &mut self,
        now: Time,
        out: &mut Vec<Effect>,
        mut act: impl FnMut(&mut Job, &mut Env<'_>),
    ) {
        self.jobs.values_mut().for_each(|job| self.core.run(now, job, out, &mut act));
    }

    pub(crate) fn receive_local(&mut self, now: Time, out: &mut Vec<Effect>) {
        while let Some(message) = self.core.outbox.next_local() {
            self.receive(now, self.core.me(), message, out);
        }
    }

    fn take_packet(&mut self, now: Time, link: NodeId, Packet(packet): Packet, out: &mut Vec<Effect>) {
        if self.membership.is_gone() {
            return;
        }
        let Some(packet) = self.links.pass_on(now, &self.core.view, link, packet) else { return };
        self.links.expect(&self.core.view, &packet);
        let arrival = self.links.receive(now, link, packet);
        let (from, stamp) = (arrival.from, arrival.stamp);
        let mut asks = arrival.pinged;
        for loose in arrival.loose {
            self.rest.stir();
            match loose {
                Loose::Charter(charter) => self.adopt(now, charter, out),
                Loose::Ballot(ballot) => self.take_ballot(now, from, stamp.life.0, &ballot, out),
                Loose::Silent(members) => self.take_suspicion(now, from, stamp.life, &members),
                Loose::Join(joiner) => {
                    asks |= joiner.id == from;
                    self.take_joiner(now, from, *joiner);
                }
            }
        }
        for message in arrival.batch.map(|batch| self.core.outbox.open(batch)).into_iter().flatten() {
            if !message.is_inert() {
                self.rest.stir();
            }
            self.receive(now, from, message, out);
        }
        self.take_pulse(now, stamp);
        if asks && stamp.version < self.core.view.version() {
            self.bring_up_to_date(now, from, stamp.life);
        }
    }

    /// `from` is the last hop, which is the sender only of what came over a link of its own.
    fn receive(&mut self, now: Time, from: NodeId, message: Message, out: &mut Vec<Effect>) {
        match message {
            Message::Job(tag, trail, message) => {
                if let Some(job) = self.jobs.get_mut(&tag.job).filter(|job| job.tag() == tag) {
                    self.core.run(now, job, out, |job, env| job.receive(env, from, trail, message));
                }
            }
            Message::Charter(charter) => self.take_charter(now, from, charter, out),
            Message::Admit(admission) => self.admit(now, from, admission, out),
            Message::Amendment(amendment) => self.take_amendment(now, from, amendment, out),
            Message::Tribute { to, job, epoch, bytes } if to != self.core.me() => {
                self.core.tribute.add((to, job, epoch), bytes.into_vec())
            }
            Message::Receipts { job, epoch, bytes } | Message::Tribute { job, epoch, bytes, .. } => {
                if !self.core.docket.is_forgotten(job) {
                    self.core.journal.append(job, epoch, bytes.into_vec(), out);
                }
            }
            Message::Keep(keeping) => self.keep(*keeping, out),
            Message::Kept { errand, at, result } => {
                self.kept(now, errand, at, result.map_err(|lack| *lack), out)
            }
            Message::Ask(asker, ask) => self.answer(now, asker, *ask, out),
            Message::Answer { ask, answer } => self.take_answer(ask, *answer, out),
            Message::Names { job, .. } if self.core.docket.is_forgotten(job) => {}
            Message::Names { job, bytes, is_bequest: true } => {
                self.core.catalog.inherit(job, &bytes, &mut self.core.chores, out)
            }
            Message::Names { job, bytes, .. } => {
                self.core.catalog.append(job, Tier::Prized, bytes.into_vec(), out)
            }
            Message::Sensors(message) => self.take_sensor_message(now, *message),
            Message::Settings(message) => self.take_settings_message(message, out),
            Message::Usage { job, bytes } => self.core.add_to_chronicles(job, bytes.into_vec(), out),
            Message::Canvass => self.take_call_for_canvass(),
            Message::Crowd(message) => self.take_crowd_message(now, *message, out),
            Message::Poll(poll) => self.relay(now, poll, out),
            Message::Returns(ticket, returns) => self.take_returns(now, ticket, *returns, out),
        }
    }

    fn synced(&mut self, now: Time, id: DiskId, result: Result<(), Miss>, out: &mut Vec<Effect>) {
        match self.core.chores.close(id) {
            Some(Wait::Council(round)) => {
                let Some(council) = &mut self.council else { return };
                if let (Err(miss), None) = (&result, &council.fault) {
                    out.push(Effect::Warn(format!("the voters' log cannot be written: {}", miss.cause())));
                }
                council.synced(round, result.map_err(|miss| miss.cause().to_owned()));
            }
            Some(Wait::Keeping(number)) => self.keep_synced(number, result, out),
            // A disk that cannot take the note must not hold the closure up.
            Some(Wait::Start(attempt)) => self.each_job(now, out, |job, env| job.witnessed(env, attempt)),
            _ => {}
        }
    }

    fn pass_tribute(&mut self, now: Time) {
        let (me, Core { tribute, view, outbox, is_leaving, .. }) = (self.core.me(), &mut self.core);
        for ((to, job, epoch), bytes) in tribute.take(now, !*is_leaving) {
            let hop = view.next_hop(me, to).unwrap_or(to);
            outbox.route(hop, Message::Tribute { to, job, epoch, bytes: bytes.into() });
        }
    }

    fn send(&mut self, now: Time, out: &mut Vec<Effect>) {
        let (view, mut batches) = (self.core.view.clone(), Vec::new());
        self.core.outbox.drain(&view, |hop, batch| batches.push((hop, batch)));
        for (hop, batch) in batches {
            if let Some(member) = view.member(hop).filter(|_| self.membership.is_member()) {
                self.tell_charter(now, member);
                self.links.send(now, member, batch);
            }
        }
        out.extend(
            self.links.flush(now, &view).map(|(to, packet)| Effect::Send { to, packet: Packet(packet) }),
        );
    }
}

/// What a book of one record holds, unless it is missing or damaged.
fn last_value<T: serde::de::DeserializeOwned>(
    book: Book,
    bytes: &[u8],
    out: &mut Vec<Effect>,
) -> Result<Option<T>, String> {
    let mut pages = book.read(bytes)?;
    out.extend(pages.complaint(book).map(Effect::Warn));
    Ok(pages.records.pop())
}
