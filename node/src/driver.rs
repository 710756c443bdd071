//! The site's thread: it takes the events at hand, flushes the site, and applies the effects.
//!
//! It waits only for its mailbox. Sockets, the disk and processes have threads of their own, so a busy site
//! starves none of them and a stalled disk does not stop the site.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ride_overlay::{NodeId, View};
use ride_site::{Batch, Effect, Event, JobId, Reply, Request, RequestId, Site, codec};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::calls::Services;
use crate::clerk::{Chore, Clerk};
use crate::local::Runner;
use crate::net::{LinkEvent, LinkNews, Links, frame};

/// A flood of events must not put off the flush, which sends the heartbeats.
const MAIL_PER_FLUSH_MAX: usize = 1024;
/// How long a leaving node waits for the dials that its last batches need.
const LAST_DIALS_TIME_MAX: Duration = Duration::from_secs(1);

/// Has no bound, since a full mailbox would stop links from being drained. What fills it is bounded at the
/// source: by congestion at the senders, by slots, and by calls per connection.
pub type Mailbox = mpsc::Sender<Mail>;

pub enum Mail {
    Event(Event),
    Link(LinkEvent),
    Request(Request, oneshot::Sender<Reply>),
    Leave,
}

pub struct Driver {
    pub site: Site,
    pub runtime: Handle,
    pub services: Arc<Services>,
    pub runner: Runner,
    pub clerk: Clerk,
    /// An embedded node has none.
    pub links: Option<Links>,
    pub view: watch::Sender<Option<Arc<View>>>,
    pub last_job: JobId,
    pub books: Books,
}

pub struct Books {
    started: Instant,
    effects: Vec<Effect>,
    /// Events that the driver makes itself. They go before the mail.
    pending: VecDeque<Event>,
    requests: HashMap<RequestId, oneshot::Sender<Reply>>,
    last_request: u64,
}

impl Books {
    pub fn new(first_events: impl IntoIterator<Item = Event>) -> Self {
        Self {
            started: Instant::now(),
            effects: Vec::new(),
            pending: first_events.into_iter().collect(),
            requests: HashMap::new(),
            last_request: 0,
        }
    }
}

impl Driver {
    /// Returns after [`Mail::Leave`], once the last batches are sent, no closure runs and the records are stored.
    pub fn run(mut self, mail: &mpsc::Receiver<Mail>) {
        while self.take_mail(mail) {
            self.flush();
        }
        self.handle(Event::Leave);
        self.flush();
        if let Some(mut links) = self.links {
            let deadline = Instant::now() + LAST_DIALS_TIME_MAX;
            while links.has_backlog() && Instant::now() < deadline {
                if let Ok(Mail::Link(event)) = mail.recv_timeout(deadline - Instant::now().min(deadline)) {
                    links.handle(event);
                }
            }
            self.runtime.block_on(links.close());
        }
        drop(self.runner);
        self.clerk.finish();
    }

    /// Waits for mail or the site's deadline, and takes what is at hand. Returns whether to carry on.
    fn take_mail(&mut self, mail: &mpsc::Receiver<Mail>) -> bool {
        let idle = self.books.pending.is_empty();
        self.take_pending();
        let first = match self.site.next_deadline().map(|at| at.saturating_sub(self.books.started.elapsed()))
        {
            _ if !idle => None,
            Some(Duration::ZERO) => None,
            Some(wait) => mail.recv_timeout(wait).ok(),
            None => mail.recv().ok(),
        };
        for mail in first.into_iter().chain(mail.try_iter()).take(MAIL_PER_FLUSH_MAX) {
            match mail {
                Mail::Event(event) => self.handle(event),
                Mail::Link(event) => self.take_link_event(event),
                Mail::Request(request, reply) => {
                    self.books.last_request += 1;
                    let id = RequestId(self.books.last_request);
                    self.books.requests.insert(id, reply);
                    self.handle(Event::Request { id, request });
                }
                Mail::Leave => return false,
            }
            self.take_pending();
        }
        true
    }

    fn take_pending(&mut self) {
        for _ in 0..self.books.pending.len() {
            if let Some(event) = self.books.pending.pop_front() {
                self.handle(event);
            }
        }
    }

    fn take_link_event(&mut self, event: LinkEvent) {
        let Some(links) = &mut self.links else { return };
        let event = match links.handle(event) {
            None => return,
            Some(LinkNews::Down(peer)) => Event::LinkDown { peer },
            Some(LinkNews::Batch { from, bytes }) => match codec::decode(&bytes) {
                Ok(batch) => Event::Batch { from, batch },
                Err(error) => {
                    tracing::warn!("dropping the link with node {from}: {error}");
                    links.fail(from, &error);
                    Event::LinkDown { peer: from }
                }
            },
        };
        self.handle(event);
    }

    fn handle(&mut self, event: Event) {
        self.site.handle(self.books.started.elapsed(), event, &mut self.books.effects);
        self.apply_effects();
    }

    fn flush(&mut self) {
        self.site.flush(self.books.started.elapsed(), &mut self.books.effects);
        self.apply_effects();
        if let Some(links) = &mut self.links {
            self.books.pending.extend(links.congestion_change().map(Event::Congested));
        }
    }

    fn apply_effects(&mut self) {
        let mut effects = std::mem::take(&mut self.books.effects);
        effects.drain(..).for_each(|effect| self.apply(effect));
        self.books.effects = effects;
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Send { to, batch } => self.send(to, &batch),
            Effect::View(view) => self.set_view(view),
            Effect::Start(task) => {
                self.saw_job(task.job);
                self.runner.start(task);
            }
            Effect::Stop(attempt) => self.runner.stop(attempt),
            Effect::Fetch(stored) => drop(self.runtime.spawn(self.services.clone().fetch(stored))),
            Effect::Free(block) => self.services.store.free(block),
            Effect::Reply { id, reply } => {
                if let Reply::Admitted { job, .. } = reply {
                    tracing::info_span!("job", id = job.0).in_scope(|| tracing::info!("admitted"));
                    self.saw_job(job);
                }
                if let Some(terminal) = self.books.requests.remove(&id) {
                    terminal.send(reply).ok();
                }
            }
            Effect::Record(record) => {
                tracing::info_span!("job", id = record.job().0).in_scope(|| tracing::info!("ended"));
                self.saw_job(record.job());
                self.clerk.ask(Chore::Record(record));
            }
            Effect::Forget(job) => self.clerk.ask(Chore::Forget(job)),
            Effect::Note(_) => {}
        }
    }

    fn send(&mut self, to: NodeId, batch: &Batch) {
        let Some(links) = &mut self.links else { return };
        let news = match frame::encode(batch) {
            Ok(bytes) => links.send(to, bytes),
            Err(error) => {
                tracing::error!("cannot send a batch to node {to}: {error}");
                links.fail(to, &error)
            }
        };
        if news.is_some() {
            self.books.pending.push_back(Event::LinkDown { peer: to });
        }
    }

    fn set_view(&mut self, view: Arc<View>) {
        tracing::info!(era = view.era(), members = view.members().len(), "new view");
        if let Some(links) = &mut self.links {
            links.set_view(view.clone());
        }
        if let Some(peers) = &self.services.peers {
            peers.follow(&view);
        }
        self.clerk.ask(Chore::SawView(view.clone()));
        self.view.send_replace(Some(view));
    }

    fn saw_job(&mut self, job: JobId) {
        if job > self.last_job {
            self.last_job = job;
            self.clerk.ask(Chore::SawJob(job));
        }
    }
}
