//! The observer's life: it starts the program, passes signals on, stops it when told to, and tells when it has ended.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use procfs::process::Stat;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Resource, Rlimit};

use super::files::Files;
use super::filter::filter;
use super::launch::Launch;
use super::outbox::Outbox;
use super::tracee::Tracee;
use super::tracer::{self, Tracer};
use super::{Brief, Order, send};
use crate::experiment::Act;
use crate::sources::spool::Spool;
use crate::sources::{Note, calls};

/// A signal that reaches both the terminal and this process within so long was sent to their group.
const ECHO_TIME: Duration = Duration::from_millis(50);
/// After a signal has ended the command, what that left running has so long to end too.
const STRAGGLER_TIME: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(20);
/// So many stops are handled before orders and signals get a turn.
const STOPS_MAX: usize = 256;
/// Stops come in bursts, and waking from sleep for each would take longer than handling it.
const AWAKE_TIME: Duration = Duration::from_micros(300);

struct Life {
    socket: Option<UnixStream>,
    signals: File,
    launch: Launch,
    /// Gone once the terminal has been told of the end, or is gone itself.
    tracer: Option<Tracer>,
    /// It may still be sending.
    outbox: Option<Outbox>,
    spool: Spool,
    grace: Duration,
    /// The command's, and when it ended.
    status: Option<(i32, Instant)>,
    /// When the terminal last got each signal, until that is passed on, and when this process did.
    ordered: Vec<(i32, Instant)>,
    received: FxHashMap<i32, Instant>,
    was_interrupted: bool,
    has_told_of_waiting: bool,
    kill_at: Option<Instant>,
    looked_at: Option<Instant>,
}

pub fn serve(socket: UnixStream) -> io::Result<()> {
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    let brief = rmp_serde::from_read(&socket).map_err(io::Error::other)?;
    match Life::new(brief, &socket) {
        Ok(life) => {
            // It has no standard error by now.
            std::panic::set_hook(Box::new(move |panic| {
                let why = format!("has crashed ({panic})");
                let _ = send(&socket, &Note::Broken(why));
                std::process::abort()
            }));
            life.live()
        }
        Err(error) => send(&socket, &Err::<(), _>(error.to_string())),
    }
}

impl Life {
    fn new(Brief { command, lookout, spool, grace }: Brief, socket: &UnixStream) -> io::Result<Self> {
        let explain = |what: &'static str| move |error| io::Error::other(format!("{what}: {error}"));
        rustix::thread::set_name(c"observer")?;
        process::set_child_subreaper(Some(process::getpid()))?;
        let (signals, mask) = catch_all_signals()?;
        let launch = Launch::fork(&command, &filter(&lookout), &mask)?;
        // SAFETY: no handler is set. If it were ignored, no child could be waited for.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        if let Some(options) = tracer::options(&lookout) {
            check_machine().and_then(|()| Tracee(launch.pid).seize(options)).map_err(explain(
                "the program cannot be traced here, as under a debugger or another watch; --folder needs no tracing",
            ))?;
        }
        let limit = process::getrlimit(Resource::Nofile);
        let _ = process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let has_files = lookout.acts().any(|act| matches!(act, Act::Written(_) | Act::Logged(..)));
        let files =
            has_files.then(Files::new).transpose().map_err(explain("cannot get an instance of inotify"))?;
        send(socket, &Ok::<(), String>(()))?;
        let tracer = Tracer::new(lookout, Outbox::new(socket.try_clone()?, spool.clone()), files);
        // Whoever reads the program's output must not wait for this process.
        let null = File::options().read(true).write(true).open("/dev/null")?;
        [rustix::stdio::dup2_stdin, rustix::stdio::dup2_stdout, rustix::stdio::dup2_stderr]
            .iter()
            .try_for_each(|dup| dup(&null))?;
        Ok(Self {
            socket: Some(socket.try_clone()?),
            signals,
            launch,
            tracer: Some(tracer),
            outbox: None,
            spool,
            grace,
            status: None,
            ordered: Vec::new(),
            received: <_>::default(),
            was_interrupted: false,
            has_told_of_waiting: false,
            kill_at: None,
            looked_at: None,
        })
    }

    fn live(mut self) -> io::Result<()> {
        let mut is_busy = false;
        loop {
            let has_order = self.wait(is_busy);
            self.take_signals();
            if has_order {
                self.take_order();
            }
            self.tracer.iter_mut().for_each(Tracer::catch_up);
            let Some(stops) = self.take_stops() else { break };
            is_busy = stops == STOPS_MAX;
            self.pass_signals_on();
            self.look_at_processes();
        }
        self.end();
        self.outbox.take().into_iter().for_each(Outbox::close);
        // The terminal removes the spool, unless it is killed first.
        self.socket.iter().for_each(|mut socket| _ = io::copy(&mut socket, &mut io::sink()));
        std::fs::remove_dir_all(self.spool.folder())
    }

    /// Gives whether the terminal has something to say.
    fn wait(&self, is_busy: bool) -> bool {
        let mut fds = Vec::from_iter(self.socket.iter().map(|socket| PollFd::new(socket, PollFlags::IN)));
        fds.push(PollFd::new(&self.signals, PollFlags::IN));
        fds.extend(self.tracer.iter().flat_map(Tracer::fds));
        let is_timed = !self.ordered.is_empty()
            || self.kill_at.is_some()
            || self.status.is_some() && self.tracer.is_some();
        let patience = self.tracer.as_ref().and_then(Tracer::patience);
        let timeout = is_busy.then_some(Duration::ZERO).or(patience).or(is_timed.then_some(TICK));
        let _ = poll(&mut fds, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
        self.socket.is_some() && !fds[0].revents().is_empty()
    }

    fn take_signals(&mut self) {
        const BYTES: usize = size_of::<libc::signalfd_siginfo>();
        let mut buffer = [0; 16 * BYTES];
        let length = self.signals.read(&mut buffer).unwrap_or(0);
        for &[a, b, c, d, ..] in buffer[..length].as_chunks::<BYTES>().0 {
            self.received.insert(i32::from_ne_bytes([a, b, c, d]), Instant::now());
        }
    }

    fn take_order(&mut self) {
        match self.socket.as_ref().and_then(|socket| rmp_serde::from_read(socket).ok()) {
            Some(Order::Start(job)) => self.launch.release(Some(&job)),
            Some(Order::Signal(signal)) => {
                self.was_interrupted |= [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT].contains(&signal);
                self.ordered.push((signal, Instant::now()));
            }
            Some(Order::Stop) if self.kill_at.is_none() => {
                self.kill_at = Instant::now().checked_add(self.grace);
                for process in descendants() {
                    kill(process.pid, libc::SIGTERM);
                    kill(process.pid, libc::SIGCONT);
                }
            }
            Some(Order::Stop) => {}
            None => {
                self.launch.release(None);
                self.socket = None;
                self.tracer.take().map(Tracer::end).into_iter().for_each(Outbox::close);
                let _ = std::fs::remove_dir_all(self.spool.folder());
            }
        }
    }

    /// How many there were. Nothing once no process is left.
    fn take_stops(&mut self) -> Option<usize> {
        let (mut stops, mut awake_until) = (0, Instant::now());
        while stops < STOPS_MAX {
            let mut status = 0;
            // SAFETY: it writes only the status.
            let tracee = match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) } {
                0 if Instant::now() < awake_until => {
                    std::thread::yield_now();
                    continue;
                }
                0 => return Some(stops),
                ..0 => return None,
                pid => Tracee(pid),
            };
            match &mut self.tracer {
                Some(tracer) if libc::WIFSTOPPED(status) => tracer.stopped(tracee, status),
                Some(tracer) => tracer.exited(tracee, status),
                None if libc::WIFSTOPPED(status) => tracer::pass(tracee, status),
                None => {}
            }
            (stops, awake_until) = (stops + 1, Instant::now() + AWAKE_TIME);
            if tracee.0 == self.launch.pid && !libc::WIFSTOPPED(status) {
                // A command that succeeds has dealt with the signal, and means what it leaves running.
                self.was_interrupted &= status != 0 || self.status.is_some();
                self.status.get_or_insert((status, Instant::now()));
            }
        }
        Some(STOPS_MAX)
    }

    fn pass_signals_on(&mut self) {
        for (signal, at) in self.ordered.extract_if(.., |(_, at)| at.elapsed() >= ECHO_TIME) {
            let went_to_group =
                self.received.remove(&signal).is_some_and(|received| received + 10 * ECHO_TIME > at);
            // SAFETY: it takes no pointer.
            let group = unsafe { libc::getpgrp() };
            let is_meant = |process: &&Stat| self.status.is_some() || process.pid == self.launch.pid;
            let has_it = |process: &Stat| went_to_group && process.pgrp == group;
            descendants()
                .iter()
                .filter(is_meant)
                .filter(|it| !has_it(it))
                .for_each(|it| kill(it.pid, signal));
        }
    }

    /// The run lasts as long as what the command has left running, daemons aside.
    fn look_at_processes(&mut self) {
        let kills = self.kill_at.is_some_and(|at| at <= Instant::now());
        let ended_at = self.status.filter(|_| self.tracer.is_some()).map(|(_, at)| at);
        if !kills && ended_at.is_none() || self.looked_at.is_some_and(|at| at.elapsed() < 5 * TICK) {
            return;
        }
        self.looked_at = Some(Instant::now());
        // SAFETY: it takes no pointer.
        let (left, session) = (descendants(), unsafe { libc::getsid(0) });
        left.iter().filter(|_| kills).for_each(|process| kill(process.pid, libc::SIGKILL));
        let Some(ended_at) = ended_at.filter(|_| self.kill_at.is_none()) else { return };
        match (left.iter().find(|process| process.session == session), ended_at.elapsed() > STRAGGLER_TIME) {
            (Some(_), false) => {}
            (Some(process), true) if !self.was_interrupted => {
                let waits = format!(
                    "the command has ended, and the watch goes on for `{}`, which it left running",
                    process.comm
                );
                if !std::mem::replace(&mut self.has_told_of_waiting, true) {
                    self.tracer.iter_mut().for_each(|tracer| tracer.outbox.trouble(waits.clone()));
                }
            }
            (left, _) => {
                if let Some((process, tracer)) = left.zip(self.tracer.as_mut()) {
                    tracer.outbox.trouble(format!("`{}` runs on, and is watched no longer", process.comm));
                }
                // One may have ended since its stops were taken.
                self.take_stops();
                self.end();
            }
        }
    }

    fn end(&mut self) {
        let Some(outbox) = self.tracer.take().map(Tracer::end) else { return };
        let exited = self.status.map(|(status, _)| Note::Exited(status));
        outbox.tell(self.launch.failure().map(Note::Unstarted).or(exited).into_iter().chain([Note::Done]));
        self.outbox = Some(outbox);
    }
}

fn check_machine() -> io::Result<()> {
    if !calls::is_known(calls::NATIVE) {
        return Err(io::Error::other("that needs x86-64, AArch64 or RISC-V"));
    }
    match procfs::KernelVersion::current() {
        Ok(version) if version < procfs::KernelVersion::new(5, 3, 0) => {
            Err(io::Error::other("that needs Linux 5.3"))
        }
        _ => Ok(()),
    }
}

/// Gives a descriptor that they are read from, and the signals that were blocked before.
fn catch_all_signals() -> io::Result<(File, libc::sigset_t)> {
    // SAFETY: zeros are an empty set, and the descriptor is new.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        match libc::signalfd(-1, &all, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok((File::from_raw_fd(fd), before)),
        }
    }
}

/// Orphans come to this process, so these are all that the command has started.
fn descendants() -> Vec<Stat> {
    let mut children = FxHashMap::<i32, Vec<Stat>>::default();
    for stat in procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|process| process.stat().ok())
    {
        children.entry(stat.ppid).or_default().push(stat);
    }
    let (mut found, mut next) = (children.remove(&(std::process::id() as i32)).unwrap_or_default(), 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

fn kill(pid: i32, signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(pid, signal) };
}
