//! Watching a folder for a writer that cannot be traced.
//!
//! It always polls, since a network file system notifies nobody of another machine's writes. Events wait for files that
//! have yet to settle, to keep the order of their times. So do those of a command that is traced beside it.

mod files;
mod logs;
mod notifications;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime};

use rustc_hash::FxHashSet;

use self::files::Files;
use self::logs::Logs;
use self::notifications::Notifications;
use super::lookout::{Lookout, Named};
use super::spool::Spool;
use super::writers::Time;
use super::{Finish, Note, Setup, Tell};
use crate::course::Order;
use crate::experiment::Act;

const POLL_INTERVAL_MIN: Duration = Duration::from_millis(100);
/// A large folder is left alone for so many times as long as listing it takes.
const POLL_PAUSE_FACTOR: u32 = 20;
/// A busy writer's notifications are taken in batches.
const BATCH_TIME: Duration = Duration::from_millis(5);
const BATCH_PAUSE_FACTOR: u32 = 3;
/// What happens between two looks that are further apart is in no known order.
const LOOK_TIME_MAX: Duration = Duration::from_secs(2);

pub struct Folder {
    lookout: Lookout,
    printed: Option<PathBuf>,
    settle: Duration,
    notifications: Notifications,
    files: Files,
    logs: Logs,
    /// What the command has been seen to do.
    traced: Receiver<Note>,
    queue: Queue,
}

/// Events that wait for older files to settle.
#[derive(Default)]
struct Queue {
    notes: Vec<(Rank, Note)>,
    blurs: Vec<Blur>,
    troubles: FxHashSet<&'static str>,
}

/// A span in which lines were written at times that nobody saw.
struct Blur {
    times: RangeInclusive<Time>,
    /// That of the least sure of them.
    order: Order,
    /// Without one, their order is known after all.
    has_file: bool,
}

/// By time. Within one tick of the clock files come before lines, and notified files in their order.
type Rank = (Time, u64);
const OF_A_LINE: u64 = u64::MAX;

impl Folder {
    pub fn new(
        lookout: Lookout,
        setup: &Setup,
        spool: Spool,
        traced: Receiver<Note>,
    ) -> Result<Self, String> {
        let folder = setup.folder.as_deref().unwrap_or(Path::new("."));
        folder
            .read_dir()
            .map_err(|error| format!("cannot watch the folder {}: {error}", folder.display()))?;
        let mut this = Self {
            lookout: lookout.under(folder),
            printed: setup.printed.clone(),
            settle: setup.settle,
            notifications: Notifications::new(!setup.only_polls),
            files: Files::new(spool),
            logs: Logs::default(),
            traced,
            queue: Queue::default(),
        };
        this.scan();
        if setup.only_new {
            this.files.pass_over();
            this.logs.pass_over();
        }
        Ok(this)
    }

    pub fn watch(mut self, tell: &Tell, finish: &OnceLock<Finish>) {
        let has_lines = self.lookout.acts().any(|act| !matches!(act, Act::Written(_)));
        let (mut next_scan, mut is_due) = (Instant::now(), false);
        let finish = loop {
            let (finish, started) = (finish.get(), Instant::now());
            let polls = started >= next_scan || finish.is_some();
            if self.take_notifications() || polls || is_due {
                // What happened before these is known once everything has been looked at again.
                let known = self.queue.latest();
                self.logs.read(&self.lookout, &mut self.queue);
                if polls || has_lines || self.queue.notes.iter().any(|((_, order), _)| *order == OF_A_LINE) {
                    self.scan();
                    next_scan = Instant::now() + POLL_INTERVAL_MIN.max(started.elapsed() * POLL_PAUSE_FACTOR);
                    self.logs.read(&self.lookout, &mut self.queue);
                }
                self.queue
                    .notes
                    .extend(self.traced.try_iter().map(|note| ((time_of(&note), OF_A_LINE), note)));
                self.take_complete(self.settle);
                if let Some(&finish) = finish {
                    break finish;
                }
                let unsettled = self.files.unsettled().map(|(time, _)| time).min();
                is_due = self.queue.latest() > known;
                self.queue.release(
                    |time| Some(time) <= known && unsettled.is_none_or(|oldest| time < oldest),
                    tell,
                );
            }
            let rest = BATCH_TIME.max(started.elapsed() * BATCH_PAUSE_FACTOR);
            self.notifications.wait(if is_due { Duration::ZERO } else { POLL_INTERVAL_MIN });
            std::thread::sleep(rest.min(LOOK_TIME_MAX / 4));
        };
        self.conclude(finish);
        self.queue.release(|_| true, tell);
    }

    /// What is still being written then is no event.
    fn conclude(&mut self, finish: Finish) {
        if let (Some(since), Finish::WriterMayGoOn) =
            (self.files.unsettled().map(|(_, since)| since).max(), finish)
        {
            std::thread::sleep(self.settle.saturating_sub(since.elapsed()));
        }
        self.take_complete(Duration::ZERO);
        if finish == Finish::WriterHasEnded {
            // What a network file system had cached of them may have been stale.
            self.take_complete(Duration::ZERO);
            self.logs.end(&self.lookout, &mut self.queue);
        }
    }

    /// Gives whether any was of an event's file. Those that are lost are made up for by polling.
    fn take_notifications(&mut self) -> bool {
        let mut has_news = false;
        for (path, is_closed) in self.notifications.take() {
            if self.lookout.written(&Named::by(&&*path)).is_some() {
                self.files.hear_of(&path, is_closed);
                has_news |= is_closed;
            }
            has_news |= self.lookout.log(&Named::by(&&*path)).is_some();
        }
        has_news
    }

    fn take_complete(&mut self, settle: Duration) {
        self.take_notifications();
        self.files.copy_complete(settle, &self.lookout, &mut self.queue);
        self.take_notifications();
        self.files.confirm(&mut self.queue);
    }

    fn scan(&mut self) {
        let (mut files, mut logs) = (FxHashSet::default(), FxHashSet::default());
        for act in self.lookout.acts() {
            let (pattern, paths) = match act {
                Act::Written(pattern) => (pattern, &mut files),
                Act::Logged(_, pattern) => (pattern, &mut logs),
                _ => continue,
            };
            self.lookout.walk(
                pattern,
                Path::new("/"),
                &mut |folder| self.notifications.add(folder),
                &mut |path| _ = paths.insert(path),
            );
        }
        files.iter().for_each(|path| self.files.look_at(path));
        let logs =
            logs.iter().filter_map(|path| Some((path, self.lookout.log(&Named::by(&&**path))?, false)));
        let printed = self.printed.as_ref().zip(self.lookout.output()).map(|(path, log)| (path, log, true));
        self.logs.find(logs.chain(printed), &self.lookout, &mut self.queue);
    }
}

impl Queue {
    /// Only the first of each kind is told.
    fn trouble(&mut self, kind: &'static str, trouble: String) {
        if self.troubles.insert(kind) {
            self.notes.push((Rank::default(), Note::Trouble(trouble)));
        }
    }

    fn latest(&self) -> Option<Time> {
        self.notes.iter().map(|((time, _), _)| *time).max()
    }

    fn release(&mut self, is_past: impl Fn(Time) -> bool, tell: &Tell) {
        self.notes.sort_by_key(|(rank, _)| *rank);
        let due = self.notes.partition_point(|((time, _), _)| is_past(*time));
        for ((time, rank), mut note) in self.notes.drain(..due) {
            if let Note::Seen(sighting, _) = &mut note {
                let blurs = self.blurs.iter_mut().filter(|blur| blur.times.contains(&time));
                if rank != OF_A_LINE {
                    blurs.for_each(|blur| {
                        (sighting.order, blur.has_file) = (sighting.order.max(blur.order), true)
                    });
                } else if !blurs.into_iter().any(|blur| blur.has_file) {
                    sighting.order = Order::Known;
                }
            }
            tell(note);
        }
        self.blurs.retain(|blur| !is_past(*blur.times.end()));
    }
}

fn time_of(note: &Note) -> Time {
    let at = if let Note::Seen(sighting, _) = note { sighting.at } else { SystemTime::now() };
    let since = at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (since.as_secs() as i64, since.subsec_nanos().into())
}
