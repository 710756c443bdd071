//! Watching a folder for a writer that cannot be traced.
//!
//! It always polls, since a network file system notifies nobody of another machine's writes. A file is complete when
//! a notification says that it was closed or renamed into place, or else when it has stayed unchanged for a while. In
//! either case no process here may have it open for writing. Events wait for each other, to keep the order of the
//! files' times.

use std::ffi::OsStr;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::lines::Tail;
use super::lookout::{Log, Lookout, Named};
use super::spool::Spool;
use super::writers::{self, Inode, Stamp, Time};
use super::{Content, Finish, Note, Setup, Tell};
use crate::experiment::Act;

const POLL_INTERVAL_MIN: Duration = Duration::from_millis(100);
/// A large folder is left alone for so many times as long as listing it takes.
const POLL_PAUSE_FACTOR: u32 = 20;

pub struct Folder {
    lookout: Lookout,
    printed: Option<PathBuf>,
    settle: Duration,
    spool: Spool,
    inotify: Option<OwnedFd>,
    folders: FxHashMap<i32, PathBuf>,
    /// Each file as it was at its last event.
    told: FxHashMap<PathBuf, Stamp>,
    /// Those that have changed since.
    changed: FxHashMap<PathBuf, Change>,
    logs: FxHashMap<(Inode, bool), Followed>,
    /// Events that wait for older files to settle.
    queue: Vec<(Rank, Note)>,
}

/// By time. Within one tick of the clock files come before lines, and notified files in their order.
type Rank = (Time, u64);
const OF_A_LINE: u64 = u64::MAX;

struct Change {
    stamp: Stamp,
    /// When the inode last changed, by its file system's clock.
    time: Time,
    since: Instant,
    /// The number of the notification that it was closed.
    closed: Option<u64>,
    has_writer_here: bool,
}

struct Followed {
    file: File,
    log: Log,
    tail: Tail,
    stamp: Option<Stamp>,
}

impl Folder {
    pub fn new(lookout: Lookout, setup: &Setup, spool: Spool) -> Result<Self, String> {
        let folder = setup.folder.as_deref().unwrap_or(Path::new("."));
        folder
            .read_dir()
            .map_err(|error| format!("cannot watch the folder {}: {error}", folder.display()))?;
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let mut this = Self {
            lookout: lookout.under(folder),
            printed: setup.printed.clone(),
            settle: setup.settle,
            spool,
            inotify: inotify.filter(|_| !setup.only_polls),
            folders: <_>::default(),
            told: <_>::default(),
            changed: <_>::default(),
            logs: <_>::default(),
            queue: Vec::new(),
        };
        this.scan();
        if setup.only_new {
            this.told.extend(this.changed.drain().map(|(path, change)| (path, change.stamp)));
            for Followed { file, tail, .. } in this.logs.values_mut() {
                *tail = Tail::after(file, file.metadata().map_or(0, |metadata| metadata.len()));
            }
        }
        Ok(this)
    }

    pub fn watch(mut self, tell: &Tell, finish: &OnceLock<Finish>) -> Result<(), String> {
        let (mut next_scan, mut notifications) = (Instant::now(), 0);
        let finish = loop {
            let finish = finish.get();
            let has_news = self.take_notifications(&mut notifications);
            let started = Instant::now();
            let scans = started >= next_scan || finish.is_some();
            // A file that was closed before a line was written must be known by the time that the line is.
            let lines = if scans || has_news { self.read_logs()? } else { Vec::new() };
            if scans || !lines.is_empty() {
                self.scan();
                next_scan = Instant::now() + POLL_INTERVAL_MIN.max(started.elapsed() * POLL_PAUSE_FACTOR);
                self.take_notifications(&mut notifications);
            }
            self.queue.extend(lines);
            if let Some(&finish) = finish {
                break finish;
            }
            if scans || has_news {
                self.take_complete(self.settle);
                self.release(tell);
            }
            self.pause();
        };
        self.conclude(finish, tell)
    }

    /// What is still being written then is no event.
    fn conclude(mut self, finish: Finish, tell: &Tell) -> Result<(), String> {
        self.take_complete(self.settle);
        let unsettled = self.changed.values().filter(|change| !change.has_writer_here);
        if let (Some(since), Finish::WriterMayGoOn) = (unsettled.map(|change| change.since).max(), finish) {
            std::thread::sleep(self.settle.saturating_sub(since.elapsed()));
        }
        self.take_complete(Duration::ZERO);
        if finish == Finish::WriterHasEnded {
            // What a network file system had cached of them may have been stale.
            self.take_complete(Duration::ZERO);
        }
        let mut lines = self.read_logs()?;
        for (_, followed) in self.logs.drain().filter(|_| finish == Finish::WriterHasEnded) {
            followed.end(&self.lookout, &mut lines);
        }
        self.queue.extend(lines);
        self.changed.clear();
        self.release(tell);
        Ok(())
    }

    fn pause(&self) {
        let mut fds = Vec::from_iter(self.inotify.iter().map(|inotify| PollFd::new(inotify, PollFlags::IN)));
        // A busy writer's notifications are taken in batches.
        std::thread::sleep(POLL_INTERVAL_MIN / 20);
        let _ = poll(&mut fds, Timespec::try_from(POLL_INTERVAL_MIN).ok().as_ref());
    }

    /// Those that are lost are made up for by polling.
    fn take_notifications(&mut self, count: &mut u64) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let (mut buffer, mut closed) = ([MaybeUninit::uninit(); 16 << 10], Vec::new());
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name())
                && !event.events().contains(ReadFlags::ISDIR)
            {
                closed.push(folder.join(OsStr::from_bytes(name.to_bytes())));
            }
        }
        let before = *count;
        for path in closed {
            if self.lookout.written(&Named::by(&&*path)).is_some() {
                *count += 1;
                self.look_at(&path);
                self.changed.entry(path).and_modify(|change| change.closed = Some(*count));
            }
        }
        *count > before
    }

    fn scan(&mut self) {
        let (mut files, mut logs) = (FxHashSet::default(), FxHashSet::default());
        let mut enter = |folder: &Path| {
            let flags = WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR;
            let watch =
                self.inotify.as_ref().and_then(|inotify| inotify::add_watch(inotify, folder, flags).ok());
            self.folders.extend(watch.map(|watch| (watch, folder.to_owned())));
        };
        for act in self.lookout.acts() {
            let (pattern, paths) = match act {
                Act::Written(pattern) => (pattern, &mut files),
                Act::Logged(_, pattern) => (pattern, &mut logs),
                _ => continue,
            };
            self.lookout.walk(pattern, Path::new("/"), &mut enter, &mut |path| _ = paths.insert(path));
        }
        files.iter().for_each(|path| self.look_at(path));
        let logs =
            logs.iter().filter_map(|path| Some((path, self.lookout.log(&Named::by(&&**path))?, false)));
        let printed = self.printed.as_ref().zip(self.lookout.output()).map(|(path, log)| (path, log, true));
        for (path, log, is_output) in logs.chain(printed) {
            // Only opening it again makes a network file system look for more.
            let Ok((file, metadata)) = writers::open(path) else { continue };
            let key = (Inode::of(&metadata), is_output);
            let (tail, stamp) =
                self.logs.remove(&key).map(|known| (known.tail, known.stamp)).unwrap_or_default();
            self.logs.insert(key, Followed { file, log, tail, stamp });
        }
    }

    fn look_at(&mut self, path: &Path) {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file());
        let Some(metadata) = metadata.filter(|metadata| self.told.get(path) != Some(&Stamp::of(metadata)))
        else {
            self.changed.remove(path);
            return;
        };
        let (stamp, time) = (Stamp::of(&metadata), (metadata.ctime(), metadata.ctime_nsec()));
        if self.changed.get(path).is_none_or(|change| change.stamp != stamp) {
            let change = Change { stamp, time, since: Instant::now(), closed: None, has_writer_here: false };
            self.changed.insert(path.to_owned(), change);
        }
    }

    /// One that was renamed is followed on, and one that was removed to its end.
    fn read_logs(&mut self) -> Result<Vec<(Rank, Note)>, String> {
        let (mut lines, mut removed) = (Vec::new(), Vec::new());
        for (key, Followed { file, log, tail, stamp }) in &mut self.logs {
            let Ok(metadata) = file.metadata() else {
                removed.push(*key);
                continue;
            };
            let rank = ((metadata.ctime(), metadata.ctime_nsec()), OF_A_LINE);
            if stamp.replace(Stamp::of(&metadata)) != *stamp {
                let mut give =
                    |line: &[u8]| lines.extend(self.lookout.line(log, line).map(|note| (rank, note)));
                tail.read(file, metadata.len(), &mut give)
                    .map_err(|error| format!("cannot read a log: {error}"))?;
            }
            removed.extend((metadata.nlink() == 0).then_some(*key));
        }
        removed
            .iter()
            .filter_map(|key| self.logs.remove(key))
            .for_each(|log| log.end(&self.lookout, &mut lines));
        Ok(lines)
    }

    fn take_complete(&mut self, settle: Duration) {
        if self.changed.is_empty() {
            return;
        }
        let open = FxHashSet::from_iter(writers::written_by_any());
        let mut complete = Vec::from_iter(self.changed.extract_if(|_, change| {
            change.has_writer_here = open.contains(&change.stamp.inode);
            !change.has_writer_here && (change.closed.is_some() || change.since.elapsed() >= settle)
        }));
        complete.sort_by(|(a, _), (b, _)| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
        for (path, change) in complete {
            let Some(sighting) = self.lookout.written(&Named::by(&&*path)) else {
                self.told.insert(path, change.stamp);
                continue;
            };
            let content = match writers::open(&path) {
                Ok((file, metadata)) => self.spool.copy(&sighting, &file, &metadata),
                Err(error) => Content::Lost(format!("it cannot be read: {error}")),
            };
            if path.metadata().is_ok_and(|now| Stamp::of(&now) == change.stamp) {
                self.told.insert(path, change.stamp);
                self.queue.push(((change.time, change.closed.unwrap_or(0)), Note::Seen(sighting, content)));
            } else {
                content.discard();
                self.look_at(&path);
            }
        }
    }

    fn release(&mut self, tell: &Tell) {
        let unsettled = self.changed.values().filter(|change| !change.has_writer_here);
        let oldest = unsettled.map(|change| change.time).min();
        self.queue.sort_by_key(|(rank, _)| *rank);
        let due = self.queue.partition_point(|((time, _), _)| oldest.is_none_or(|oldest| *time < oldest));
        self.queue.drain(..due).for_each(|(_, note)| tell(note));
    }
}

impl Followed {
    fn end(mut self, lookout: &Lookout, lines: &mut Vec<(Rank, Note)>) {
        let time = self.file.metadata().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()));
        let rank = (time.unwrap_or_default(), OF_A_LINE);
        self.tail.lines.end(&mut |line| lines.extend(lookout.line(&self.log, line).map(|note| (rank, note))));
    }
}
