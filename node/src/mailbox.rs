//! The way to the site, and whose thread runs it.
//!
//! Waking a thread takes longer than a short closure does. So the site's thread leaves the [`Driver`] here while it
//! sleeps, and a thread that brings an outcome or a packet takes a turn with it, instead of waking the site's.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ride_site::{Event, Reply, Request};
use tokio::sync::oneshot;

use crate::driver::Driver;
use crate::local::{Finished, lock};
use crate::net::LinkEvent;

/// For every thread that may run the site.
pub const STACK_BYTES: usize = 16 << 20;
/// A guest has work of its own, so after this it leaves further turns to the site's thread.
const VISIT_TIME_MAX: Duration = Duration::from_micros(200);
/// A packet that follows the last this closely was already waiting, and a larger one is part of some bulk.
const PACKET_GAP_MIN: Duration = Duration::from_micros(20);
const LONE_PACKET_BYTES_MAX: usize = 16 << 10;

pub enum Mail {
    Event(Event),
    Finished(Vec<Finished>),
    Link(LinkEvent),
    Request(Request, oneshot::Sender<Reply>),
    /// With the token that its terminal has proved.
    RequestBy(u64, Request, oneshot::Sender<Reply>),
}

/// Has no bound, since a full mailbox would stop links from being drained. What fills it is bounded at the
/// source: by congestion at the senders, by slots, and by calls per connection.
#[derive(Clone, Default)]
pub struct Mailbox(Arc<Shared>);

/// The site's end. Once it is dropped, so is all mail.
pub struct Inbox(Mailbox);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    stirred: Condvar,
}

#[derive(Default)]
struct State {
    mail: VecDeque<Mail>,
    /// The driver, while no thread runs it.
    idle: Option<Box<Driver>>,
    /// When the site's thread wakes by itself.
    alarm: Option<Instant>,
    /// A guest's, for the site's thread to go on with.
    panic: Option<Box<dyn Any + Send>>,
    is_closed: bool,
    /// When the last packet was handed over, and since when they have followed each other without a gap.
    stream: Option<(Instant, Instant)>,
}

impl Mailbox {
    pub fn new() -> (Self, Inbox) {
        let mailbox = Self::default();
        (mailbox.clone(), Inbox(mailbox))
    }

    /// Returns at once.
    pub fn send(&self, mail: Mail) {
        let mut state = lock(&self.0.state);
        if !state.is_closed {
            state.mail.push_back(mail);
            drop(state);
            self.0.stirred.notify_one();
        }
    }

    /// Runs the site on this thread if it is idle. The caller must hold no lock, and have [`STACK_BYTES`].
    pub fn hand_in(&self, mail: Mail) {
        let mut state = lock(&self.0.state);
        if state.is_closed || state.panic.is_some() {
            return;
        }
        state.mail.push_back(mail);
        let Some(mut driver) = state.idle.take_if(|driver| !driver.is_over()) else {
            // Whoever has the driver looks for mail before leaving it.
            return;
        };
        let began = Instant::now();
        let is_urgent = loop {
            drop(state);
            let panic = catch_unwind(AssertUnwindSafe(|| driver.turn(|| self.next()))).err();
            state = lock(&self.0.state);
            let is_over = panic.is_some() || driver.is_over();
            state.panic = panic;
            let now = Instant::now();
            let has_more = !state.mail.is_empty() || driver.deadline().is_some_and(|at| at <= now);
            if is_over || !has_more || now - began > VISIT_TIME_MAX {
                break is_over || has_more;
            }
        };
        let is_sooner = driver.deadline().is_some_and(|at| state.alarm.is_none_or(|alarm| at < alarm));
        state.idle = Some(driver);
        drop(state);
        if is_urgent || is_sooner {
            self.0.stirred.notify_one();
        }
    }

    /// Hands in a packet, but leaves a stream of them to the site's thread. They then share its flushes, and the caller
    /// goes on reading all links.
    pub fn take_packet(&self, mail: Mail, bytes: usize) {
        let (now, stream) = (Instant::now(), lock(&self.0.state).stream);
        let since = stream.filter(|&(last, _)| now - last < PACKET_GAP_MIN).map_or(now, |(_, since)| since);
        match now - since < VISIT_TIME_MAX && bytes <= LONE_PACKET_BYTES_MAX {
            true => self.hand_in(mail),
            false => self.send(mail),
        }
        lock(&self.0.state).stream = Some((Instant::now(), since));
    }

    fn next(&self) -> Option<Mail> {
        lock(&self.0.state).mail.pop_front()
    }
}

impl Inbox {
    pub fn next(&self) -> Option<Mail> {
        self.0.next()
    }

    /// Lends the driver out until there is mail, its deadline has come or it is over.
    pub fn rest(&self, driver: Box<Driver>) -> Box<Driver> {
        let mut state = lock(&self.0.0.state);
        state.idle = Some(driver);
        loop {
            let (now, is_called) = (Instant::now(), !state.mail.is_empty() || state.panic.is_some());
            let is_due = |it: &mut Box<Driver>| it.is_over() || it.deadline().is_some_and(|at| at <= now);
            if let Some(driver) = state.idle.take_if(|driver| is_called || is_due(driver)) {
                let panic = state.panic.take();
                drop(state);
                return panic.map_or(driver, |panic| resume_unwind(panic));
            }
            state.alarm = state.idle.as_ref().and_then(|driver| driver.deadline());
            let stirred = &self.0.0.stirred;
            state = match state.alarm.map(|alarm| alarm - now) {
                Some(time) => stirred.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0,
                None => stirred.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }

    /// For a node that is ending. It does not hear of what is handed in before the time is up.
    pub fn wait(&self, time: Duration) -> Option<Mail> {
        let waited =
            self.0.0.stirred.wait_timeout_while(lock(&self.0.0.state), time, |it| it.mail.is_empty());
        waited.unwrap_or_else(PoisonError::into_inner).0.mail.pop_front()
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0.state);
        state.is_closed = true;
        let mail = std::mem::take(&mut state.mail);
        drop(state);
        // Dropping a connection's event may send more.
        drop(mail);
    }
}
