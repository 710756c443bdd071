//! Running a program and seeing what it does.
//!
//! That is the work of a process of its own, the *observer*. A traced program cannot go on without its tracer, so the
//! tracer does nothing else, and outlives a terminal that is killed. A seccomp filter stops the program only at the
//! calls that the events need.

mod connections;
mod files;
mod filter;
mod launch;
mod outbox;
mod serve;
mod streams;
mod tracee;
mod tracer;

use std::ffi::OsString;
use std::io::{self, BufReader, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};

use super::lookout::Lookout;
use super::spool::Spool;
use super::{Note, Setup, Tell};

/// With no "ride" in it, so that `pkill ride` sends one signal to the program and not none.
const NAME: &str = "observer";
const ARGUMENT: &str = "--observe";
/// The status of `wait` that stands for a program whose observer is gone.
const FAILED: i32 = libc::W_EXITCODE(1, 0);

pub struct Observer(UnixStream);

/// The first message to an observer, which answers whether it is ready.
#[derive(Serialize, Deserialize)]
struct Brief {
    command: Vec<OsString>,
    lookout: Lookout,
    spool: Spool,
    grace: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(String),
    Signal(i32),
    Stop,
}

/// Every `main` that may watch a command calls this first, before it has a second thread. In an observer it never returns.
pub fn observe_if_asked() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_some_and(|name| name == NAME)
        && arguments.next().is_some_and(|argument| argument == ARGUMENT)
        && let Some(fd) = arguments.next().and_then(|fd| fd.to_str()?.parse().ok())
    {
        // SAFETY: `spawn` has left this descriptor open for nothing else.
        let socket = unsafe { UnixStream::from_raw_fd(fd) };
        std::process::exit(serve::serve(socket).is_err().into());
    }
}

impl Observer {
    pub fn spawn(lookout: Lookout, setup: &Setup, spool: Spool, tell: Tell) -> Result<Self, String> {
        let fate = if tracer::options(&lookout).is_some() { "with it" } else { "may be running on" };
        let brief = Brief { command: setup.command.clone(), lookout, spool, grace: setup.grace };
        let spawn = || -> io::Result<Result<Self, String>> {
            let (near, far) = UnixStream::pair()?;
            let (mut command, fd) = (Command::new("/proc/self/exe"), far.as_raw_fd());
            command.arg0(NAME).arg(ARGUMENT).arg(fd.to_string());
            // SAFETY: it makes one system call, on a descriptor that is open until after the fork.
            unsafe {
                command.pre_exec(move || Ok(fcntl_setfd(BorrowedFd::borrow_raw(fd), FdFlags::empty())?))
            };
            command.spawn()?;
            drop(far);
            send(&near, &brief)?;
            let mut notes = BufReader::new(near.try_clone()?);
            let readiness: Result<(), String> = rmp_serde::from_read(&mut notes).map_err(io::Error::other)?;
            Ok(readiness.map(|()| {
                std::thread::spawn(move || pass_on(notes, &tell, fate));
                Self(near)
            }))
        };
        spawn().map_err(|error| format!("cannot start an observer: {error}"))?
    }

    /// If the observer is gone, its notes say so.
    pub fn order(&mut self, order: &Order) {
        let _ = send(&self.0, order);
    }
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&rmp_serde::to_vec(message).map_err(io::Error::other)?)
}

/// `fate` is the program's, if the observer should die.
fn pass_on(mut notes: BufReader<UnixStream>, tell: &Tell, fate: &str) {
    let why = loop {
        match rmp_serde::from_read(&mut notes) {
            Ok(Note::Done) => return tell(Note::Done),
            Ok(Note::Broken(why)) => break why,
            Ok(note) => tell(note),
            Err(_) => break "has been killed".to_owned(),
        }
    };
    let why = format!("the observer {why}, and the program {fate}");
    [Note::Broken(why), Note::Exited(FAILED), Note::Done].into_iter().for_each(|note| tell(note));
}
