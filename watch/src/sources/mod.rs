//! Where events come from: a program that runs here, a folder, and audit records.
//!
//! Each event is left to one source, so it is seen once. The sources run beside the caller and give it [`Note`]s.

mod audit;
mod calls;
mod folder;
mod lines;
mod lookout;
mod observer;
mod spool;
mod writers;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use self::audit::Audit;
pub use self::audit::rules as audit_rules;
use self::folder::Folder;
use self::lookout::Lookout;
use self::observer::Observer;
pub use self::observer::observe_if_asked;
use self::spool::Spool;
use crate::course::Order;
use crate::experiment::{Act, Experiment};
use crate::pattern::Bound;

#[derive(Default)]
pub struct Setup {
    /// Empty if the program runs elsewhere.
    pub command: Vec<OsString>,
    /// How long a program that is being stopped has until it is killed.
    pub grace: Duration,
    pub folder: Option<PathBuf>,
    /// The file that has the standard output of a program elsewhere.
    pub printed: Option<PathBuf>,
    /// How long a file in the folder must stay unchanged, unless it is seen to be closed.
    pub settle: Duration,
    pub only_polls: bool,
    /// Whether what the folder and the records hold at the start is left out.
    pub only_new: bool,
    /// `-` for standard input.
    pub audit: Option<PathBuf>,
    /// Whether to wait for more at the end of that file.
    pub follows: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Note {
    Seen(Sighting, Content),
    Trouble(String),
    /// The command could not be run, for this `errno`.
    Unstarted(i32),
    /// The command has ended, with this status of `wait`.
    Exited(i32),
    /// Events may have been missed, and the source cannot go on.
    Broken(String),
    /// The last note of each source.
    Done,
}

/// Something that the program did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    /// The events that it is, by their positions in the file.
    pub events: Vec<(usize, Bound)>,
    /// For the user.
    pub what: String,
    pub order: Order,
    needs_bytes: bool,
    at: SystemTime,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Content {
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A copy, which the receiver removes.
    Spooled(OsString),
    /// With the cause.
    Lost(String),
}

/// Why the folder and the records are watched no longer.
#[derive(Clone, Copy, PartialEq)]
pub enum Finish {
    WriterHasEnded,
    WriterMayGoOn,
}

type Tell = Arc<dyn Fn(Note) + Send + Sync>;

/// A source that runs on a thread, and returns when it is done.
type Vigil = Box<dyn FnOnce(&Tell, &OnceLock<Finish>) -> Result<(), String> + Send>;

pub struct Sources {
    observer: Option<Observer>,
    unstarted: Vec<Vigil>,
    count: usize,
    finish: Arc<OnceLock<Finish>>,
    tell: Tell,
    _spool: TempDir,
}

impl Sources {
    /// The command gets this process's signal dispositions, limits and priority as they are now.
    pub fn new(
        experiment: &Experiment,
        setup: &Setup,
        tell: impl Fn(Note) + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let here =
            std::env::current_dir().map_err(|error| format!("cannot find the current folder: {error}"))?;
        let mut rest = Lookout::new(experiment, &here);
        let in_folder = rest.take(|act| match act {
            Act::Written(_) | Act::Logged(..) => setup.folder.is_some(),
            Act::Printed(_) => setup.printed.is_some(),
            _ => false,
        });
        let in_records = rest.take(|act| setup.audit.is_some() && audit::sees(act));
        if let Some(unseen) = rest.first().filter(|_| setup.command.is_empty()) {
            let Experiment { events, .. } = experiment;
            let source = match unseen.act {
                Act::Written(_) => "--folder or --audit",
                Act::Logged(..) => "--folder",
                Act::Printed(_) => "--printed",
                _ => "--audit",
            };
            let (family, line) = (&events[unseen.event].family, events[unseen.event].line);
            return Err(format!(
                "nothing would see the event `{family}` of line {line}; it needs a command, or {source}"
            ));
        }
        let folder = tempfile::Builder::new().prefix("ride-watch-").permissions(spool::private()).tempdir();
        let folder =
            folder.map_err(|error| format!("cannot make a folder for the events' files: {error}"))?;
        let (spool, tell) = (Spool::new(folder.path()), Arc::new(tell) as Tell);
        let (mut unstarted, mut tell_traced) = (Vec::<Vigil>::new(), tell.clone());
        if setup.folder.is_some() || setup.printed.is_some() {
            let ((queue, traced), tell) = (mpsc::channel(), tell.clone());
            let folder = Folder::new(in_folder, setup, spool.clone(), traced)?;
            unstarted.push(Box::new(|tell, finish| {
                folder.watch(tell, finish);
                Ok(())
            }));
            tell_traced = Arc::new(
                move |note| if let Note::Seen(..) = note { _ = queue.send(note) } else { tell(note) },
            );
        }
        if let Some(path) = &setup.audit {
            let audit = Audit::new(in_records, path, setup, spool.clone())?;
            unstarted.push(Box::new(|tell, finish| audit.watch(tell, finish)));
        }
        let observer = (!setup.command.is_empty())
            .then(|| Observer::spawn(rest, setup, spool, tell_traced))
            .transpose()?;
        let count = unstarted.len() + usize::from(observer.is_some());
        Ok(Self { observer, unstarted, count, finish: Arc::default(), tell, _spool: folder })
    }

    /// How many will say that they are [done](Note::Done).
    pub fn count(&self) -> usize {
        self.count
    }

    /// The command finds `job` in `$RIDE_WATCH`.
    pub fn start(&mut self, job: String) {
        for vigil in self.unstarted.drain(..) {
            let (tell, finish) = (self.tell.clone(), self.finish.clone());
            std::thread::spawn(move || {
                vigil(&tell, &finish).unwrap_or_else(|why| tell(Note::Broken(why)));
                tell(Note::Done);
            });
        }
        self.order(&observer::Order::Start(job));
    }

    /// Passes a signal on to the command, unless that has got it too.
    pub fn signal(&mut self, signal: i32) {
        self.order(&observer::Order::Signal(signal));
    }

    /// Ends the command, and all that it has started.
    pub fn stop(&mut self) {
        self.order(&observer::Order::Stop);
    }

    pub fn finish(&self, finish: Finish) {
        let _ = self.finish.set(finish);
    }

    fn order(&mut self, order: &observer::Order) {
        self.observer.iter_mut().for_each(|observer| observer.order(order));
    }
}

impl Sighting {
    fn new(events: Vec<(usize, Bound)>, what: String, needs_bytes: bool) -> Self {
        Self { events, what, order: Order::Known, needs_bytes, at: SystemTime::now() }
    }

    /// For what is no file.
    fn with_line(self, text: &[u8]) -> Note {
        Note::Seen(Self { at: SystemTime::now(), ..self }, Content::Bytes([text, b"\n"].concat()))
    }
}
