//! The driver: it takes the events at hand, flushes the site, and applies the effects.
//!
//! It waits only for its mailbox. Sockets, the disk, processes and standard error have threads of their own, so a
//! stalled disk does not stop the site.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use ride_overlay::{NodeId, View};
use ride_site::{Effect, Event, Packet, Reply, RequestId, Site, Standing, codec};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::alerts::Notifier;
use crate::books::Books;
use crate::calls::Services;
use crate::catalog::Catalog;
use crate::console;
use crate::folder::Folder;
use crate::janitor::Janitor;
use crate::local::{Finished, Runner};
use crate::mailbox::{Inbox, Mail};
use crate::net::{LinkEvent, LinkNews, Links, frame};
use crate::sensors::Sensors;

/// A flood of events must not put off the flush, which sends the heartbeats.
const MAIL_PER_FLUSH_MAX: usize = 1024;
const MAIL_TIME_MAX: Duration = Duration::from_millis(100);
/// How long a node that has left waits for the dials that its last packets need.
const LAST_DIALS_TIME_MAX: Duration = Duration::from_secs(1);
/// The site is told again when the wall clock has been set by more than this.
const DRIFT_MAX: Duration = Duration::from_millis(100);

/// Takes an event to the site, and returns at once.
pub type Report = Arc<dyn Fn(Event) + Send + Sync>;

/// What carries out a site's effects. Each part finishes its work when it is dropped, the folder's lock last.
pub struct Crew {
    pub runtime: Handle,
    pub view: watch::Sender<Option<Arc<View>>>,
    pub standing: watch::Sender<Option<Standing>>,
    /// An embedded node has none.
    pub links: Option<Links>,
    pub runner: Runner,
    pub books: Books,
    pub catalog: Catalog,
    pub janitor: Janitor,
    /// None only to measure what they cost.
    pub sensors: Option<Sensors>,
    pub notifier: Notifier,
    pub services: Arc<Services>,
    pub folder: Folder,
}

pub struct Driver {
    site: Site,
    crew: Crew,
    started: Instant,
    epoch: Duration,
    effects: Vec<Effect>,
    /// Events that the driver makes itself. They go before the mail.
    pending: VecDeque<Event>,
    requests: HashMap<RequestId, oneshot::Sender<Reply>>,
    last_request: u64,
    halted: bool,
    gone: bool,
    span: tracing::Span,
}

impl Driver {
    pub fn new(site: Site, crew: Crew, first: Option<Event>) -> Self {
        Self {
            site,
            crew,
            started: Instant::now(),
            epoch: Duration::ZERO,
            effects: Vec::new(),
            pending: first.into_iter().collect(),
            requests: HashMap::new(),
            last_request: 0,
            halted: false,
            gone: false,
            span: tracing::Span::current(),
        }
    }

    /// Returns after [`Event::Halt`] or [`Standing::Gone`], once the last packets are sent, no closure runs and
    /// the books are written.
    pub fn run(mut self: Box<Self>, inbox: &Inbox) {
        self.turn(|| None);
        while !self.is_over() {
            self = inbox.rest(self);
            if !self.is_over() {
                self.turn(|| inbox.next());
            }
        }
        let Crew { runtime, links, runner, sensors, services, .. } = self.crew;
        drop((sensors, runner));
        if let Some(mut links) = links {
            let deadline = Instant::now() + LAST_DIALS_TIME_MAX;
            while !self.halted && links.has_backlog() && Instant::now() < deadline {
                if let Some(Mail::Link(event)) = inbox.wait(deadline - Instant::now().min(deadline)) {
                    links.handle(event);
                }
            }
            runtime.block_on(links.close());
        }
        services.store.await_removals();
    }

    pub fn is_over(&self) -> bool {
        self.halted || self.gone
    }

    /// When it needs a turn even without mail.
    pub fn deadline(&self) -> Option<Instant> {
        let at = if self.pending.is_empty() { self.site.next_deadline()? } else { Duration::ZERO };
        self.started.checked_add(at)
    }

    /// Takes the mail at hand, and flushes the site.
    pub fn turn(&mut self, next: impl FnMut() -> Option<Mail>) {
        let _node = self.span.clone().entered();
        self.tell_the_time();
        self.take_pending();
        self.take_mail(std::iter::from_fn(next));
        self.flush();
    }

    fn tell_the_time(&mut self) {
        let epoch = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(self.started.elapsed());
        if epoch.abs_diff(self.epoch) > DRIFT_MAX {
            self.epoch = epoch;
            self.handle(Event::Epoch(epoch));
        }
    }

    fn take_mail(&mut self, mut inbox: impl Iterator<Item = Mail>) {
        let began = Instant::now();
        for _ in 0..MAIL_PER_FLUSH_MAX {
            let Some(mail) = inbox.next() else { return };
            match mail {
                Mail::Event(Event::Halt) => self.halt(&mut inbox),
                Mail::Event(event) => self.handle(event),
                Mail::Finished(batch) => {
                    for Finished { attempt, outcome, ran, usage } in batch {
                        self.handle(Event::Finished { attempt, outcome, ran, usage });
                    }
                }
                Mail::Link(event) => self.take_link_event(event),
                Mail::Request(request, reply) => {
                    self.take_request(reply, |id| Event::Request { id, request })
                }
                Mail::RequestBy(token, request, reply) => {
                    self.take_request(reply, |id| Event::RequestBy { id, token, request })
                }
            }
            if self.is_over() || began.elapsed() > MAIL_TIME_MAX {
                return;
            }
            self.take_pending();
        }
    }

    fn take_request(&mut self, reply: oneshot::Sender<Reply>, event: impl FnOnce(RequestId) -> Event) {
        self.last_request += 1;
        self.requests.insert(RequestId(self.last_request), reply);
        self.handle(event(RequestId(self.last_request)));
    }

    /// The end of a run's job is in samples that come after the halt. No other mail counts any more.
    fn halt(&mut self, inbox: impl Iterator<Item = Mail>) {
        self.crew.sensors.iter().for_each(Sensors::await_sample);
        for mail in inbox.take(MAIL_PER_FLUSH_MAX) {
            if let Mail::Event(event @ Event::Measured(_)) = mail {
                self.handle(event);
            }
        }
        self.handle(Event::Halt);
    }

    fn take_pending(&mut self) {
        for _ in 0..self.pending.len() {
            if let Some(event) = self.pending.pop_front() {
                self.handle(event);
            }
        }
    }

    fn take_link_event(&mut self, event: LinkEvent) {
        let Some(links) = &mut self.crew.links else { return };
        let news = links.handle(event);
        if let (Some(LinkNews::Packet { bytes, .. }), Some(sensors)) = (&news, &self.crew.sensors) {
            sensors.note_received(bytes.len());
        }
        let event = match news {
            None => return,
            Some(LinkNews::Down { peer, refused }) => Event::LinkDown { peer, refused },
            Some(LinkNews::Packet { from, bytes }) => match codec::decode(&bytes) {
                Ok(packet) => Event::Packet { from, packet },
                Err(error) => {
                    tracing::warn!("dropping the link with node {from}: {error}");
                    links.cut(from);
                    Event::LinkDown { peer: from, refused: false }
                }
            },
        };
        self.handle(event);
    }

    fn handle(&mut self, event: Event) {
        self.halted |= matches!(event, Event::Halt);
        self.site.handle(self.started.elapsed(), event, &mut self.effects);
        self.apply_effects();
    }

    fn flush(&mut self) {
        self.site.flush(self.started.elapsed(), &mut self.effects);
        self.apply_effects();
        if let Some(links) = &mut self.crew.links {
            self.pending.extend(links.congestion_change().map(Event::Congested));
        }
    }

    fn apply_effects(&mut self) {
        let mut effects = std::mem::take(&mut self.effects);
        effects.drain(..).for_each(|effect| self.apply(effect));
        self.effects = effects;
    }

    fn apply(&mut self, effect: Effect) {
        let Crew { runtime, services, runner, books, catalog, janitor, folder, standing, .. } = &self.crew;
        match effect {
            Effect::Send { to, packet } => self.send(to, &packet),
            Effect::View(view) => self.set_view(view),
            Effect::Standing(now) => {
                tracing::info!("standing: {now:?}");
                self.gone |= now == Standing::Gone;
                standing.send_replace(Some(now));
            }
            Effect::Leaving(why) => console::tell(why),
            Effect::Start(tasks) => runner.start(tasks),
            Effect::Stop(attempt) => runner.stop(attempt),
            Effect::Fetch(stored) => drop(runtime.spawn(services.clone().fetch(stored))),
            Effect::Duplicate(stored, twin) => drop(runtime.spawn(services.clone().duplicate(stored, twin))),
            Effect::Free(block) => services.store.free(block),
            Effect::Append { book, bytes } => {
                books.append(book, bytes);
                catalog.grown(book);
            }
            Effect::Replace { book, bytes } => books.replace(book, bytes),
            Effect::Sync { id, book, blocks } => books.sync(id, book, blocks),
            Effect::Read { id, books: wanted, inherited } => books.read(id, &wanted, inherited),
            Effect::Search { id, books: wanted, lookup } => {
                books.after_names(catalog.search(id, wanted, lookup))
            }
            Effect::Remove(book) => {
                books.remove(book);
                catalog.removed(book);
            }
            Effect::SetAside(book) => books.set_aside(book),
            Effect::Retire(job) => runner.retire(job),
            Effect::Forget(job) => janitor.forget(job),
            Effect::Reply { id, reply } => {
                if let Reply::Admitted(job) = reply {
                    tracing::info_span!("job", id = job.0).in_scope(|| tracing::info!("admitted"));
                }
                if let Some(terminal) = self.requests.remove(&id) {
                    terminal.send(reply).ok();
                }
            }
            Effect::Warn(text) => console::tell(format!("warning: in {}: {text}", folder.path().display())),
            Effect::Measure => self.crew.sensors.iter().for_each(Sensors::measure),
            Effect::Sense { interval, plug_ins } => {
                if let Some(sensors) = &self.crew.sensors {
                    sensors.sense(interval, plug_ins);
                }
            }
            Effect::Notify(parcel) => self.crew.notifier.notify(parcel),
            Effect::Tell(line, message) => services.tell_volunteer(line, message),
            Effect::Log(loan, output) => {
                let services = services.clone();
                runtime.spawn_blocking(move || services.keep_log(&loan, &output));
            }
            Effect::Note(_) => {}
        }
    }

    fn send(&mut self, to: NodeId, packet: &Packet) {
        match (&mut self.crew.links, frame::encode(packet)) {
            (Some(links), Ok(bytes)) => {
                self.crew.sensors.iter().for_each(|sensors| sensors.note_sent(bytes.len()));
                return links.send(to, bytes);
            }
            (_, Err(error)) => tracing::error!("cannot send a packet to node {to}: {error}"),
            (None, Ok(_)) => {}
        }
        self.pending.push_back(Event::LinkDown { peer: to, refused: false });
    }

    fn set_view(&mut self, view: Arc<View>) {
        let (members, voters) = (view.members().len(), view.voters().len());
        tracing::info!(version = view.version(), members, voters, "new view");
        if let Some(peers) = &self.crew.services.peers {
            peers.follow(&view);
        }
        self.crew.view.send_replace(Some(view));
    }
}
