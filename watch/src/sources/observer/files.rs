//! The files that the program has open for writing, and that are events or logs.
//!
//! The kernel tells when a file is really closed, whatever duplicates, children and mappings held it. The program
//! cannot change it after that without a call that stops it, and [`Files::catch_up`] comes first at each stop.

use std::fs::{File, Metadata};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::outbox::Outbox;
use crate::sources::lines::Tail;
use crate::sources::lookout::{Log, Lookout, Named};
use crate::sources::writers::{self, Inode, Stamp};
use crate::sources::{Content, Note, Sighting};

/// So many are remembered of a file that is opened again and again while one keeps it open.
const OPENERS_MAX: usize = 1024;

pub struct Files {
    pub inotify: OwnedFd,
    open: FxHashMap<Inode, Open>,
    watches: FxHashMap<i32, Inode>,
    /// The logs that have been written to, in order.
    grown: Vec<Inode>,
}

/// What the files need of the rest of the observer.
pub struct Scene<'a> {
    pub lookout: &'a Lookout,
    pub outbox: &'a mut Outbox,
    /// The program's processes, but for those that are being killed.
    pub processes: &'a FxHashSet<i32>,
}

struct Open {
    file: File,
    watch: i32,
    /// At most so many opens are not yet closed. The kernel merges notifications that are alike.
    writers: u32,
    /// The processes that have opened it, with the descriptors that they got.
    openers: Vec<(i32, i32)>,
    /// How many calls are opening it right now.
    openings: u32,
    /// As it was opened, or at its last event.
    stamp: Stamp,
    is_changed: bool,
    /// Whether its last writer has been killed.
    is_cut: bool,
    written: Option<Sighting>,
    log: Option<(Log, Tail)>,
}

impl Files {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, open: <_>::default(), watches: <_>::default(), grown: Vec::new() })
    }

    pub fn is_behind(&self) -> bool {
        !self.grown.is_empty()
    }

    /// Tells of all closes and lines so far. A close before a line comes before it.
    pub fn catch_up(&mut self, scene: &mut Scene) {
        let mut closed = self.take_notifications(scene);
        let size = |inode| Some((inode, self.open.get(&inode)?.file.metadata().ok()?.len()));
        let sizes = Vec::from_iter(self.grown.drain(..).filter_map(size));
        if !sizes.is_empty() {
            closed.extend(self.take_notifications(scene));
        }
        sizes.into_iter().for_each(|(inode, size)| self.read_log(inode, size, scene));
        closed.into_iter().for_each(|inode| self.forget_if_idle(inode));
    }

    /// Before a call changes a file or takes its name away. The program may have closed it, while a child that knows
    /// nothing of it holds it still. A child that has it for its output does know.
    pub fn conclude(&mut self, inode: Inode, is_lost: bool, scene: &mut Scene) {
        let Some(open) = self.open.get_mut(&inode) else { return };
        let has_opened = |process| open.openers.iter().any(|opener| opener.0 == process);
        let is_in_use =
            || open.openings > 0 || holders(inode, scene).any(|(process, fd)| fd <= 2 || has_opened(process));
        if open.written.is_some() && open.has_bytes() && (is_lost || !is_in_use()) {
            open.tell_if_changed(scene);
            self.narrow(inode);
        }
    }

    /// Before an `open` for writing. If it gives true, the call's end must be [told](Self::end_opening).
    pub fn begin_opening(&mut self, inode: Inode) -> bool {
        self.open.get_mut(&inode).map(|open| open.openings += 1).is_some()
    }

    /// However the call has ended.
    pub fn end_opening(&mut self, inode: Inode, scene: &mut Scene) {
        self.open.entry(inode).and_modify(|open| open.openings -= 1);
        self.settle(inode, scene);
        self.forget_if_idle(inode);
    }

    /// After an `open` for writing. `is_fresh` if it has made or emptied the file.
    pub fn opened(
        &mut self,
        reach: &Path,
        names: &Named,
        opener: Option<(i32, i32)>,
        is_fresh: bool,
        scene: &mut Scene,
    ) {
        let (written, log) = (scene.lookout.written(names), scene.lookout.log(names));
        if written.is_none()
            && log.is_none()
            && Inode::at(reach).is_none_or(|inode| !self.open.contains_key(&inode))
        {
            return;
        }
        let Some((open, metadata)) = self.follow(reach, names, scene) else { return };
        (open.writers, open.is_cut) = (open.writers + 1, false);
        open.openers.extend(opener);
        open.is_changed |= is_fresh;
        open.written = written.or(open.written.take());
        open.log = open.log.take().or_else(|| Some((log?, Tail::after(&open.file, metadata.len()))));
        let inode = Inode::of(&metadata);
        self.read_log(inode, metadata.len(), scene);
        self.narrow(inode);
    }

    /// After a file has got a new name.
    pub fn placed(&mut self, reach: &Path, names: &Named, is_moved: bool, scene: &mut Scene) {
        let Some(written) = scene.lookout.written(names) else {
            if let Some(open) =
                Inode::at(reach).and_then(|inode| self.open.get_mut(&inode)).filter(|_| is_moved)
            {
                open.written = None;
            }
            return;
        };
        let Some((open, metadata)) = self.follow(reach, names, scene) else { return };
        let inode = Inode::of(&metadata);
        (open.written, open.is_changed, open.is_cut) = (Some(written), true, false);
        let holders = Vec::from_iter(holders(inode, scene));
        // How often it is open is not known, so each close is checked.
        open.writers = if holders.is_empty() { 0 } else { u32::MAX / 2 };
        // A descriptor that has written none of the bytes was most likely forgotten, as that of `mkstemp` often is.
        if holders.iter().all(|&(process, fd)| open.has_bytes() && writers::is_at_start(process, fd)) {
            open.tell_if_changed(scene);
        }
        self.narrow(inode);
        self.forget_if_idle(inode);
    }

    /// After a call that may have cut a log.
    pub fn cut(&mut self, inode: Inode) {
        self.grown.push(inode);
    }

    /// Before the kernel closes the files of a process that a signal has killed.
    pub fn orphan(&mut self, process: i32, scene: &Scene) {
        for (_, inode) in writers::written_by(process) {
            if let Some(open) = self.open.get_mut(&inode).filter(|_| holders(inode, scene).next().is_none()) {
                open.is_cut = true;
            }
        }
    }

    pub fn end(&mut self, scene: &mut Scene) {
        // A batch system may write a log on the program's behalf, from another machine.
        self.grown.extend(self.open.keys());
        self.catch_up(scene);
        for (log, tail) in self.open.values_mut().filter_map(|open| open.log.as_mut()) {
            tail.lines.end(&mut |line| scene.outbox.tell(scene.lookout.line(log, line)));
        }
    }

    fn follow(&mut self, reach: &Path, names: &Named, scene: &mut Scene) -> Option<(&mut Open, Metadata)> {
        let mut follow = || -> io::Result<Metadata> {
            let (file, metadata) = writers::open(reach)?;
            let (inode, stamp) = (Inode::of(&metadata), Stamp::of(&metadata));
            if !self.open.contains_key(&inode) {
                let watch = watch(&self.inotify, &file, true)?;
                self.watches.insert(watch, inode);
                let open = Open {
                    file,
                    watch,
                    writers: 0,
                    openers: Vec::new(),
                    openings: 0,
                    stamp,
                    is_changed: false,
                    is_cut: false,
                    written: None,
                    log: None,
                };
                self.open.insert(inode, open);
            }
            Ok(metadata)
        };
        match follow() {
            Ok(metadata) => Some((self.open.get_mut(&Inode::of(&metadata))?, metadata)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                let why = format!("it cannot be followed: {error}");
                match scene.lookout.written(names) {
                    Some(written) => scene.outbox.tell([Note::Seen(written, Content::Lost(why))]),
                    None => scene.outbox.trouble(format!("{}: {why}", scene.lookout.show(names.paths[0]))),
                }
                None
            }
        }
    }

    /// Once a file is known to have changed, its further writes need wake nobody.
    fn narrow(&self, inode: Inode) {
        if let Some(open) = self.open.get(&inode) {
            let _ = watch(&self.inotify, &open.file, open.log.is_some() || !open.is_changed);
        }
    }

    /// Gives the files that were closed.
    fn take_notifications(&mut self, scene: &mut Scene) -> Vec<Inode> {
        let (mut buffer, mut events) = ([MaybeUninit::uninit(); 4096], Vec::new());
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                events.extend(self.open.keys().map(|&inode| (inode, event.events())));
            }
            events.extend(self.watches.get(&event.wd()).map(|&inode| (inode, event.events())));
        }
        let mut closed = Vec::new();
        for (inode, flags) in events {
            let Some(open) = self.open.get_mut(&inode) else { continue };
            if open.log.is_some() && !self.grown.contains(&inode) {
                self.grown.push(inode);
            }
            if flags.contains(ReadFlags::CLOSE_WRITE) {
                open.writers = open.writers.saturating_sub(1);
            }
            if flags.contains(ReadFlags::MODIFY) {
                // With no writer left, it is of a write that has been told of at a late notice of an earlier close.
                if open.writers + open.openings > 0 && !std::mem::replace(&mut open.is_changed, true) {
                    self.narrow(inode);
                }
            } else {
                self.settle(inode, scene);
                closed.push(inode);
            }
        }
        closed
    }

    /// Tells of the file if it has no writer left. A notification may be late, and be of an earlier writer's close.
    fn settle(&mut self, inode: Inode, scene: &mut Scene) {
        let Some(open) = self.open.get_mut(&inode).filter(|open| open.openings == 0) else { return };
        if open
            .openers
            .iter()
            .rev()
            .any(|&(process, fd)| writers::written_through(process, fd) == Some(inode))
            || open.writers > 0 && holders(inode, scene).next().is_some()
        {
            open.writers = open.writers.max(1);
            open.openers.drain(..open.openers.len().saturating_sub(OPENERS_MAX));
        } else {
            (open.writers, open.openers) = (0, Vec::new());
            open.tell_if_changed(scene);
        }
    }

    fn read_log(&mut self, inode: Inode, size: u64, scene: &mut Scene) {
        if let Some(Open { file, log: Some((log, tail)), .. }) = self.open.get_mut(&inode)
            && let Err(error) =
                tail.read(file, size, &mut |line| scene.outbox.tell(scene.lookout.line(log, line)))
        {
            scene.outbox.trouble(format!("cannot read a log: {error}"));
        }
    }

    fn forget_if_idle(&mut self, inode: Inode) {
        let is_idle = |open: &Open| {
            open.writers + open.openings == 0
                && open.log.as_ref().is_none_or(|(_, tail)| !tail.lines.has_partial())
        };
        if self.open.get(&inode).is_some_and(is_idle)
            && !self.grown.contains(&inode)
            && let Some(open) = self.open.remove(&inode)
        {
            self.watches.remove(&open.watch);
            let _ = inotify::remove_watch(&self.inotify, open.watch);
        }
    }
}

impl Open {
    fn has_bytes(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.len() > 0)
    }

    fn tell_if_changed(&mut self, scene: &mut Scene) {
        let Ok(metadata) = self.file.metadata() else { return };
        // Writes through a mapping give no notification.
        let has_new_stamp = std::mem::replace(&mut self.stamp, Stamp::of(&metadata)) != self.stamp;
        let is_changed = std::mem::take(&mut self.is_changed) || has_new_stamp;
        match self.written.clone().filter(|_| is_changed && metadata.nlink() > 0) {
            Some(written) if self.is_cut => {
                scene.outbox.trouble(format!(
                    "{} only in part, by a process that was killed, so that is no event",
                    written.what
                ));
            }
            Some(written) => scene.outbox.tell_with_file(written, &self.file, metadata),
            None => {}
        }
    }
}

fn watch(inotify: &OwnedFd, file: &File, wants_writes: bool) -> io::Result<i32> {
    let writes = if wants_writes { WatchFlags::MODIFY } else { WatchFlags::empty() };
    Ok(inotify::add_watch(
        inotify,
        format!("/proc/self/fd/{}", file.as_raw_fd()),
        WatchFlags::CLOSE_WRITE | writes,
    )?)
}

/// The processes and descriptors that can write to a file.
fn holders(inode: Inode, scene: &Scene) -> impl Iterator<Item = (i32, i32)> {
    scene.processes.iter().flat_map(move |&process| {
        writers::written_by(process).filter(move |(_, open)| *open == inode).map(move |(fd, _)| (process, fd))
    })
}
