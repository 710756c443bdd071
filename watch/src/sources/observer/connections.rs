//! Whether a `connect` has made a connection. One that does not block returns before that is known.

use std::io;
use std::os::fd::OwnedFd;

use rustc_hash::FxHashSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{SocketType, getpeername, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::outbox::Outbox;
use crate::sources::Note;

/// So many sockets are remembered, since a program may call `connect` again to ask how the first call has fared.
const KNOWN_MAX: usize = 100_000;

#[derive(Default)]
pub struct Connections {
    /// Copies of the program's sockets. Reading their errors would take those from the program.
    pending: Vec<(OwnedFd, Note)>,
    known: FxHashSet<u64>,
}

impl Connections {
    /// After the call has returned `result`.
    pub fn add(&mut self, process: i32, fd: i32, result: i64, note: Note, outbox: &mut Outbox) {
        let is_pending = [libc::EINPROGRESS, libc::EINTR].contains(&(-result as i32));
        if result != 0 && !is_pending {
            return;
        }
        let socket = match borrow(process, fd) {
            Ok(socket) => socket,
            Err(_) if !is_pending => return outbox.tell([note]),
            Err(error) => {
                return outbox
                    .trouble(format!("connections that are made without blocking go unseen: {error}"));
            }
        };
        if self.known.len() == KNOWN_MAX {
            self.known.clear();
        }
        let is_new = rustix::fs::fstat(&socket).is_ok_and(|status| self.known.insert(status.st_ino));
        if is_new && sockopt::socket_type(&socket) != Ok(SocketType::DGRAM) {
            if is_pending { self.pending.push((socket, note)) } else { outbox.tell([note]) }
        }
    }

    pub fn fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.pending.iter().map(|(socket, _)| PollFd::new(socket, PollFlags::OUT))
    }

    pub fn catch_up(&mut self, outbox: &Outbox) {
        let is_decided = |(socket, _): &mut (OwnedFd, Note)| {
            poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default())) != Ok(0)
        };
        for (socket, note) in self.pending.extract_if(.., is_decided) {
            if getpeername(&socket).is_ok() {
                outbox.tell([note]);
            } else if let Ok(status) = rustix::fs::fstat(&socket) {
                self.known.remove(&status.st_ino);
            }
        }
    }
}

fn borrow(process: i32, fd: i32) -> io::Result<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(process).ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
    Ok(pidfd_getfd(process, fd, PidfdGetfdFlags::empty())?)
}
