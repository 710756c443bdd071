//! The first process among confined code. The code cannot signal it, its orphans go to it, and none outlives it.
//!
//! It ends the code when the supervisor lets go of it, and also when the node does, since code can hold up a supervisor
//! that is starting another process beside it.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Pid;

use super::{cannot, root, step_inside};
use crate::tree::Tree;

const SWEEPS_MAX: usize = 2000;
const SWEEP_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

pub struct Init {
    pub pid: Pid,
    /// The kernel's list of its children, where it has one.
    orphans: Option<File>,
    leash: Option<PipeWriter>,
}

impl Init {
    /// This process must have one thread, and no child yet in its new namespace.
    pub(super) fn start(root: BorrowedFd, node: BorrowedFd) -> io::Result<Self> {
        let ((mut told, mut tell), (collar, leash)) = (io::pipe()?, io::pipe()?);
        // SAFETY: this process has one thread.
        let forked = match unsafe { libc::fork() } {
            -1 => return Err(cannot("start a process")(io::Error::last_os_error())),
            forked => Pid::from_raw(forked),
        };
        let Some(pid) = forked else {
            drop(leash);
            let tree = settle(root).map_err(|error| write!(tell, "{error}"));
            drop(tell);
            tree.iter().for_each(|tree| attend(tree, &collar, node));
            // SAFETY: it has no precondition.
            unsafe { libc::_exit(0) }
        };
        drop(tell);
        let mut refusal = String::new();
        if told.read_to_string(&mut refusal)? > 0 {
            return Err(io::Error::other(refusal));
        }
        Ok(Self {
            pid,
            orphans: File::open(format!("/proc/{pid}/task/{pid}/children")).ok(),
            leash: Some(leash),
        })
    }

    /// Whether it is known to have no child.
    pub fn has_no_orphans(&self) -> bool {
        self.orphans.as_ref().is_some_and(|list| list.read_at(&mut [0], 0).is_ok_and(|length| length == 0))
    }

    /// Has it kill all the code and exit. No process can start after that.
    pub fn dismiss(&mut self) {
        self.leash = None;
    }
}

fn settle(root: BorrowedFd) -> io::Result<Tree> {
    root::mount_proc(root).map_err(cannot("mount /proc"))?;
    let tree = Tree::watch()?;
    step_inside(root).map_err(cannot("change the root"))?;
    Ok(tree)
}

fn attend(tree: &Tree, collar: &PipeReader, node: BorrowedFd) {
    let alarm = || PollFd::from_borrowed_fd(tree.alarm(), PollFlags::IN);
    loop {
        let mut polled =
            [alarm(), PollFd::new(collar, PollFlags::IN), PollFd::from_borrowed_fd(node, PollFlags::RDHUP)];
        match poll(&mut polled, None) {
            Err(Errno::INTR) => {}
            Ok(_) if polled[1..].iter().all(|fd| fd.revents().is_empty()) => _ = tree.reap(|_, _, _| {}),
            _ => break,
        }
    }
    // Its exit would kill them too, but only what is reaped before counts towards the closure's usage.
    for _ in 0..SWEEPS_MAX {
        tree.reap(|_, _, _| {});
        // SAFETY: it takes only integers, and reaches only this namespace.
        if unsafe { libc::kill(-1, libc::SIGKILL) } < 0 {
            break;
        }
        let _ = poll(&mut [alarm()], Some(&SWEEP_PAUSE));
    }
}
