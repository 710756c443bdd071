//! From the program's stops to events. A stop is of one thread, and the others run on.

use std::collections::hash_map::Entry;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags};

use super::connections::Connections;
use super::files::{Files, Scene};
use super::outbox::Outbox;
use super::streams::Streams;
use super::tracee::{Spot, Syscall, Tracee};
use crate::experiment::Act;
use crate::sources::calls::{self, Call, Flags, NATIVE};
use crate::sources::lookout::{Lookout, Named, normal};
use crate::sources::writers::{self, Inode};
use crate::sources::{Content, Note, Sighting};

const HERE: u64 = libc::AT_FDCWD as u64;
const PARKING_STEP: Duration = Duration::from_micros(200);
const ADDRESS_BYTES_MAX: u64 = size_of::<libc::sockaddr_storage>() as u64;

pub struct Tracer {
    lookout: Lookout,
    pub outbox: Outbox,
    files: Option<Files>,
    streams: Option<Streams>,
    connections: Connections,
    tasks: FxHashMap<Tracee, Task>,
    /// All but those that are being killed.
    processes: FxHashSet<i32>,
    /// The file that the thread at hand may be about to change.
    at_stake: Option<Inode>,
    /// The threads that stay stopped until such a file is copied.
    parked: Vec<(Tracee, Inode)>,
}

struct Task {
    process: i32,
    /// The call that it is in.
    call: Option<Begun>,
    /// Of each program that it has run, since those end together.
    endings: Vec<Sighting>,
}

/// What there is to do when a call returns.
enum Begun {
    Open { spot: Spot, flags: Flags, existed: bool, followed: Option<Inode> },
    Place { spots: Vec<Spot>, is_moved: bool },
    Cut(Inode),
    Print { stream: usize, buffers: Vec<u64> },
    Connect { fd: i32, note: Note },
}

impl Begun {
    fn opening(&self) -> Option<Inode> {
        if let Self::Open { followed, .. } = self { *followed } else { None }
    }
}

/// The options of `ptrace`. Nothing if these events need none.
pub fn options(lookout: &Lookout) -> Option<i32> {
    let stops_at_exit = lookout.acts().any(|act| matches!(act, Act::Written(_)));
    let children = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
    let calls = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACEEXEC;
    // Without its tracer, each call that the filter traps would fail.
    let options = children | calls | libc::PTRACE_O_EXITKILL;
    lookout.first().map(|_| options | if stops_at_exit { libc::PTRACE_O_TRACEEXIT } else { 0 })
}

/// Lets a thread go on as if it were not traced.
pub fn pass(tracee: Tracee, status: i32) {
    match (status >> 16, libc::WSTOPSIG(status)) {
        (libc::PTRACE_EVENT_STOP, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => {
            tracee.leave_stopped()
        }
        (0, signal) if signal != libc::SIGTRAP | 0x80 => tracee.resume(signal),
        _ => tracee.resume(0),
    }
}

impl Tracer {
    /// The program has this process's streams.
    pub fn new(lookout: Lookout, outbox: Outbox, files: Option<Files>) -> Self {
        let (streams, connections) = (lookout.output().map(Streams::new), Connections::default());
        let mut tracer = Self {
            lookout,
            outbox,
            files,
            streams,
            connections,
            tasks: <_>::default(),
            processes: <_>::default(),
            at_stake: None,
            parked: Vec::new(),
        };
        for stream in ["/proc/self/fd/1", "/proc/self/fd/2"].map(Path::new) {
            let name = stream.read_link().unwrap_or_default();
            if tracer.lookout.log(&Named::by(&&*name)).is_some() {
                tracer
                    .with_files(|files, scene| files.opened(stream, &Named::by(&&*name), None, false, scene));
            }
        }
        tracer
    }

    /// When one of them is ready, it must [catch up](Self::catch_up).
    pub fn fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.files
            .iter()
            .map(|files| PollFd::new(&files.inotify, PollFlags::IN))
            .chain(self.connections.fds())
    }

    /// It must also catch up after so long.
    pub fn patience(&self) -> Option<Duration> {
        let is_behind = self.files.as_ref().is_some_and(Files::is_behind);
        is_behind.then_some(Duration::ZERO).or((!self.parked.is_empty()).then_some(PARKING_STEP))
    }

    /// Tells of what has happened without a stop.
    pub fn catch_up(&mut self) {
        self.connections.catch_up(&self.outbox);
        self.with_files(Files::catch_up);
        for (tracee, _) in
            Vec::from_iter(self.parked.extract_if(.., |(_, inode)| !self.outbox.is_copying(*inode)))
        {
            self.resume(tracee);
        }
    }

    pub fn end(mut self) -> Outbox {
        self.parked.iter().for_each(|&(tracee, _)| self.resume(tracee));
        self.connections.catch_up(&self.outbox);
        self.with_files(Files::end);
        self.streams.iter_mut().for_each(|streams| streams.end(&self.lookout, &self.outbox));
        self.outbox
    }

    pub fn exited(&mut self, tracee: Tracee, status: i32) {
        self.processes.remove(&tracee.0);
        self.parked.retain(|parked| parked.0 != tracee);
        self.catch_up();
        let code =
            if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
        let Some(Task { call, endings, .. }) = self.tasks.remove(&tracee) else { return };
        self.end_opening(call.as_ref().and_then(Begun::opening));
        self.outbox
            .tell(endings.into_iter().rev().map(|ending| ending.with_line(code.to_string().as_bytes())));
    }

    pub fn stopped(&mut self, tracee: Tracee, status: i32) {
        self.meet(tracee);
        let (process, call) =
            self.tasks.get_mut(&tracee).map_or((tracee.0, None), |task| (task.process, task.call.take()));
        self.parked.retain(|parked| parked.0 != tracee);
        let opening = call.as_ref().and_then(Begun::opening);
        let outcome = match (status >> 16, call) {
            (libc::PTRACE_EVENT_SECCOMP, _) => {
                self.catch_up();
                tracee.syscall().and_then(|syscall| self.begin(tracee, &syscall))
            }
            (0, Some(call)) if libc::WSTOPSIG(status) == libc::SIGTRAP | 0x80 => tracee
                .syscall()
                .and_then(|syscall| self.finish(tracee, process, call, syscall.word as i64))
                .map(|()| None),
            // The child holds its parent's files, also before its own first stop is taken.
            (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE, _) => {
                tracee.message().map(|child| self.meet(Tracee(child))).map(|()| None)
            }
            (libc::PTRACE_EVENT_EXEC, _) => self.started(tracee).map(|()| None),
            (libc::PTRACE_EVENT_EXIT, _) => {
                tracee.message().map(|status| self.exits(process, status)).map(|()| None)
            }
            _ => Ok(None),
        };
        self.end_opening(opening);
        let goes_on = matches!(outcome, Ok(Some(_)));
        match outcome {
            Ok(Some(call)) => _ = self.tasks.entry(tracee).and_modify(|task| task.call = Some(call)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.outbox.trouble(format!(
                    "`{}` lets nobody look into it, so its events go unseen",
                    tracee.name()
                ));
            }
            // The call will fail too, or the thread has been killed.
            Ok(None) | Err(_) => {}
        }
        match self.at_stake.take().filter(|&inode| self.outbox.is_copying(inode)) {
            Some(inode) => self.parked.push((tracee, inode)),
            None if goes_on => tracee.finish_call(),
            None => pass(tracee, status),
        }
    }

    fn meet(&mut self, tracee: Tracee) {
        if let Entry::Vacant(task) = self.tasks.entry(tracee)
            && let Some(process) = tracee.process()
        {
            self.processes.insert(process);
            task.insert(Task { process, call: None, endings: Vec::new() });
        }
    }

    /// For one that was parked in a call.
    fn resume(&self, tracee: Tracee) {
        if self.tasks.get(&tracee).is_some_and(|task| task.call.is_some()) {
            tracee.finish_call()
        } else {
            tracee.resume(0)
        }
    }

    fn end_opening(&mut self, inode: Option<Inode>) {
        inode.into_iter().for_each(|inode| self.with_files(|files, scene| files.end_opening(inode, scene)));
    }

    fn with_files(&mut self, work: impl FnOnce(&mut Files, &mut Scene)) {
        if let Some(files) = &mut self.files {
            work(
                files,
                &mut Scene { lookout: &self.lookout, outbox: &mut self.outbox, processes: &self.processes },
            );
        }
    }

    fn started(&mut self, tracee: Tracee) -> io::Result<()> {
        // A thread that runs a program takes over its process's id.
        let former = Tracee(tracee.message()?);
        if former != tracee {
            self.tasks.remove(&former);
        }
        self.catch_up();
        let is_of_programs = |act: &Act| matches!(act, Act::Started(_) | Act::Ended(_));
        if !self.lookout.acts().all(is_of_programs) && tracee.syscall()?.arch != NATIVE {
            self.outbox.trouble(format!(
                "`{}` is a 32-bit program, whose files, lines and connections go unseen",
                tracee.name()
            ));
        }
        if self.lookout.acts().any(is_of_programs) {
            let command = tracee.command()?;
            self.outbox.tell(self.lookout.started(&command));
            self.tasks.entry(tracee).and_modify(|task| task.endings.extend(self.lookout.ending(&command)));
        }
        Ok(())
    }

    fn exits(&mut self, process: i32, status: i32) {
        self.catch_up();
        if libc::WIFSIGNALED(status) && self.processes.remove(&process) {
            self.with_files(|files, scene| files.orphan(process, scene));
        }
    }

    fn begin(&mut self, tracee: Tracee, syscall: &Syscall) -> io::Result<Option<Begun>> {
        let [a, b, c, d, e, _] = syscall.arguments;
        let Some(call) = Call::of(syscall.arch, syscall.word) else { return Ok(None) };
        Ok(match call {
            Call::Open => Some(self.open(tracee.spot(HERE, a)?, Flags(b as i32))),
            Call::Creat => Some(self.open(tracee.spot(HERE, a)?, Flags::OF_CREAT)),
            Call::Openat => Some(self.open(tracee.spot(a, b)?, Flags(c as i32))),
            Call::Openat2 => {
                let flags = tracee.words(c, 1)?.pop().unwrap_or_default();
                Some(self.open(tracee.spot(a, b)?, Flags(flags as i32)))
            }
            Call::Renameat2 if e as u32 & libc::RENAME_EXCHANGE != 0 => {
                Some(Begun::Place { spots: vec![tracee.spot(a, b)?, tracee.spot(c, d)?], is_moved: true })
            }
            Call::Rename => Some(self.rename(&tracee.spot(HERE, a)?, tracee.spot(HERE, b)?, true)),
            Call::Renameat | Call::Renameat2 => {
                let may_replace = call == Call::Renameat || e as u32 & libc::RENAME_NOREPLACE == 0;
                Some(self.rename(&tracee.spot(a, b)?, tracee.spot(c, d)?, may_replace))
            }
            Call::Link => Some(Begun::Place { spots: vec![tracee.spot(HERE, b)?], is_moved: false }),
            Call::Linkat => Some(Begun::Place { spots: vec![tracee.spot(c, d)?], is_moved: false }),
            // A network file system would keep the file under another name while it is being copied.
            Call::Unlink => self.protect(&tracee.spot(HERE, a)?.reach, false).and(None),
            Call::Unlinkat => self.protect(&tracee.spot(a, b)?.reach, false).and(None),
            Call::Truncate => self.protect(&tracee.spot(HERE, a)?.reach, false).map(Begun::Cut),
            Call::Ftruncate => Inode::at(tracee.fd(a)).map(Begun::Cut),
            Call::Write | Call::Writev => {
                match self.streams.as_ref().and_then(|streams| streams.behind(tracee, a)) {
                    Some(stream) if call == Call::Write => Some(Begun::Print { stream, buffers: vec![b, c] }),
                    Some(stream) => Some(Begun::Print {
                        stream,
                        buffers: tracee.words(b, 2 * c.min(libc::UIO_MAXIOV as u64))?,
                    }),
                    None => None,
                }
            }
            Call::Connect => {
                let address = calls::address(&tracee.bytes(b, u64::from(c as u32).min(ADDRESS_BYTES_MAX))?);
                address
                    .and_then(|address| self.lookout.connected(&address))
                    .map(|note| Begun::Connect { fd: a as i32, note })
            }
            Call::IoUringSetup => {
                self.outbox.trouble(format!(
                    "`{}` uses io_uring; a file that it opens that way goes unseen",
                    tracee.name()
                ));
                None
            }
            _ => None,
        })
    }

    fn open(&mut self, spot: Spot, flags: Flags) -> Begun {
        // With O_EXCL, it fails on a file that is there.
        if !flags.may_write() && !flags.has(libc::O_TRUNC)
            || flags.has(libc::O_EXCL) && flags.has(libc::O_CREAT)
        {
            return Begun::Open { spot, flags, existed: !flags.has(libc::O_EXCL), followed: None };
        }
        let inode = self.protect(&spot.reach, flags.has(libc::O_TRUNC));
        let followed =
            inode.filter(|&inode| self.files.as_mut().is_some_and(|files| files.begin_opening(inode)));
        Begun::Open { spot, flags, existed: inode.is_some(), followed }
    }

    fn rename(&mut self, from: &Spot, to: Spot, may_replace: bool) -> Begun {
        // The call follows no link at a path's end, and replaces a file only with another of its file system.
        let [moved, replaced] = [from, &to].map(|spot| spot.reach.symlink_metadata().ok());
        if let Some(moved) = moved {
            let gives_way =
                |old: &Metadata| !moved.is_dir() && old.dev() == moved.dev() && old.ino() != moved.ino();
            if let Some(replaced) = replaced.filter(|old| may_replace && gives_way(old)) {
                self.conclude(Inode::of(&replaced), true);
            }
            self.conclude(Inode::of(&moved), false);
        }
        Begun::Place { spots: vec![to], is_moved: true }
    }

    fn protect(&mut self, reach: &Path, is_lost: bool) -> Option<Inode> {
        self.at_stake = Inode::at(reach).inspect(|&inode| self.conclude(inode, is_lost));
        self.at_stake
    }

    fn conclude(&mut self, inode: Inode, is_lost: bool) {
        self.with_files(|files, scene| files.conclude(inode, is_lost, scene));
    }

    fn finish(&mut self, tracee: Tracee, process: i32, call: Begun, result: i64) -> io::Result<()> {
        let root = tracee.root();
        match call {
            Begun::Connect { fd, note } => self.connections.add(process, fd, result, note, &mut self.outbox),
            _ if result < 0 => {}
            Begun::Open { spot, flags, existed, .. } => {
                let reach = tracee.fd(result as u64);
                let names = Named { paths: &[&spot.name, &reach.read_link()?], root: Some(&root) };
                if let Some(read) = self.lookout.read(&names).filter(|_| existed && flags.may_read()) {
                    match writers::open(&reach) {
                        Ok((file, metadata)) => self.outbox.tell_with_file(read, &file, metadata),
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                        Err(error) => self
                            .outbox
                            .tell([Note::Seen(read, Content::Lost(format!("it cannot be read: {error}")))]),
                    }
                    let is_written =
                        |inode: &Inode| writers::written_by(process).any(|(_, open)| open == *inode);
                    self.at_stake =
                        Inode::at(&reach).filter(|&inode| self.outbox.is_copying(inode)).filter(is_written);
                }
                if flags.may_write() {
                    self.with_files(|files, scene| {
                        files.opened(
                            &reach,
                            &names,
                            Some((process, result as i32)),
                            !existed || flags.has(libc::O_TRUNC),
                            scene,
                        )
                    });
                }
            }
            Begun::Place { spots, is_moved } => {
                spots.iter().for_each(|spot| self.placed(spot, &root, is_moved))
            }
            Begun::Cut(inode) => self.with_files(|files, scene| {
                files.cut(inode);
                files.catch_up(scene);
            }),
            Begun::Print { stream, buffers } => {
                if let Some(streams) = &mut self.streams {
                    streams.add(stream, tracee, &buffers, result as u64, &self.lookout, &self.outbox)?;
                }
            }
        }
        Ok(())
    }

    /// A folder brings the files in it into place.
    fn placed(&mut self, Spot { name, reach }: &Spot, root: &Path, is_moved: bool) {
        if reach.is_symlink() {
            return;
        }
        let name = &normal(name);
        let real = name.parent().and_then(|folder| Some(folder.canonicalize().ok()?.join(name.file_name()?)));
        if !reach.is_dir() {
            let names = Named { paths: &[name, real.as_ref().unwrap_or(name)], root: Some(root) };
            return self.with_files(|files, scene| files.placed(reach, &names, is_moved, scene));
        }
        let inside = self.lookout.written_in(real.as_ref().unwrap_or(name));
        self.with_files(|files, scene| {
            inside.iter().for_each(|path| files.placed(path, &Named::by(&&**path), true, scene))
        });
    }
}
