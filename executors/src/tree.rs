//! The processes below this one.
//!
//! This process is a subreaper, so every orphan below it becomes its child, whatever its session. It signals
//! only its own children, whose ids cannot be reused before it reaps them, and their groups.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ride_monitor::usage::Usage;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal};

use crate::meter;

/// How long to wait for a process that SIGKILL does not end: one stuck in the kernel, or another user's.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
const KILL_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
const CHILDREN: &str = "/proc/thread-self/children";
/// As proc_pid_stat(5) numbers them.
const PARENT_FIELD: usize = 4;
const CPU_FIELD: usize = 39;

pub struct Tree {
    /// Readable after a SIGCHLD.
    alarm: UnixStream,
    /// The kernel's list of this process's children, where it has one.
    list: Option<File>,
}

impl Tree {
    pub fn adopt_orphans() -> io::Result<()> {
        Ok(process::set_child_subreaper(Some(process::getpid()))?)
    }

    /// Call [`Tree::adopt_orphans`] before starting a process.
    pub fn watch() -> io::Result<Self> {
        let (alarm, bell) = UnixStream::pair()?;
        alarm.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(libc::SIGCHLD, bell)?;
        Ok(Self { alarm, list: File::open(CHILDREN).ok() })
    }

    /// Becomes readable when [`Tree::reap`] may have something to do.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    /// Collects the children that have ended, and tells whether any child is left.
    pub fn reap(&self, mut ended: impl FnMut(Pid, ExitStatus, Usage)) -> bool {
        let _ = (&self.alarm).read(&mut [0; 256]);
        loop {
            match wait(None, libc::WNOHANG) {
                Ok(Some((pid, status, usage))) => ended(pid, status, usage),
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Ends a child that has none of its own, and tells what it and those that it has reaped have used.
    pub fn end(child: Pid) -> Usage {
        let _ = process::kill_process(child, Signal::KILL);
        wait(Some(child), 0).ok().flatten().map(|(.., usage)| usage).unwrap_or_default()
    }

    pub fn can_count(&self) -> bool {
        self.list.is_some()
    }

    /// Whether this process is known to have exactly this many children, a few at most.
    pub fn has_children(&self, count: usize) -> bool {
        let mut list = [0; 256];
        let length = self.list.as_ref().and_then(|file| file.read_at(&mut list, 0).ok());
        length.is_some_and(|length| list[..length].iter().filter(|&&byte| byte == b' ').count() == count)
    }

    /// Kills every process below this one, a generation at a time, and tells whether all are gone. A child that is
    /// `leaving` by itself is only waited for.
    pub fn kill(&self, leaving: Option<Pid>, mut ended: impl FnMut(Pid, Usage)) -> bool {
        let deadline = Instant::now() + KILL_PATIENCE;
        while self.reap(|pid, _, usage| ended(pid, usage)) {
            if Instant::now() > deadline {
                return false;
            }
            let children = if self.can_count() { listed_children } else { scan_for_children };
            for child in children(process::getpid()).into_iter().filter(|&child| Some(child) != leaving) {
                // Killing the group as well catches a process that forks and exits faster than the scan.
                if let Some(group) = group(child).filter(|&it| Some(it) != group(process::getpid())) {
                    let _ = process::kill_process_group(group, Signal::KILL);
                }
                let _ = process::kill_process(child, Signal::KILL);
            }
            let _ = poll(&mut [PollFd::new(&self.alarm, PollFlags::IN)], Some(&KILL_PAUSE));
        }
        true
    }
}

/// A group that began outside this process's namespace has no id here.
fn group(process: Pid) -> Option<Pid> {
    // SAFETY: it takes no pointer.
    Pid::from_raw(unsafe { libc::getpgid(process.as_raw_pid()) }.max(0))
}

/// Only this call tells a child's peak of memory.
fn wait(child: Option<Pid>, options: i32) -> io::Result<Option<(Pid, ExitStatus, Usage)>> {
    let (wanted, mut status, mut usage) =
        (child.map_or(-1, |pid| pid.as_raw_nonzero().get()), 0, libc::rusage::default());
    // SAFETY: the call only writes to `status` and `usage`.
    match unsafe { libc::wait4(wanted, &mut status, options, &mut usage) } {
        -1 => Err(io::Error::last_os_error()),
        pid => {
            Ok(Pid::from_raw(pid).map(|pid| (pid, ExitStatus::from_raw(status), meter::from_rusage(&usage))))
        }
    }
}

/// The processes below `root`, less those in `spared` and below them.
pub fn descendants(root: Pid, spared: &[Pid]) -> Vec<Pid> {
    let children = if Path::new(CHILDREN).exists() { listed_children } else { scan_for_children };
    let (mut found, mut seen) = (vec![root], HashSet::<Pid>::from_iter(spared.iter().copied()));
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent).into_iter().filter(|&child| seen.insert(child)));
        next += 1;
    }
    found.split_off(1)
}

/// The id of the process or thread that started last, where the kernel tells that.
pub fn last_started() -> Option<u32> {
    static FILE: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/sys/kernel/ns_last_pid").ok());
    let mut text = [0; 16];
    let length = FILE.as_ref()?.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..length]).ok()?.trim().parse().ok()
}

pub fn last_cpu(process: Pid) -> Option<u32> {
    stat_field(process, CPU_FIELD)
}

pub fn threads(process: Pid) -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
}

fn listed_children(parent: Pid) -> Vec<Pid> {
    let list = |thread| std::fs::read_to_string(format!("/proc/{parent}/task/{thread}/children")).ok();
    let lists: String = threads(parent).filter_map(list).collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

fn scan_for_children(parent: Pid) -> Vec<Pid> {
    let parent = parent.as_raw_nonzero().get();
    let child = |entry: io::Result<std::fs::DirEntry>| {
        let pid: i32 = entry.ok()?.file_name().to_str()?.parse().ok()?;
        Pid::from_raw(pid).filter(|&pid| stat_field(pid, PARENT_FIELD) == Some(parent))
    };
    std::fs::read_dir("/proc").into_iter().flatten().filter_map(child).collect()
}

fn stat_field<T: std::str::FromStr>(process: Pid, number: usize) -> Option<T> {
    let stat = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    // The line reads `pid (name) state parent …`, and the name may hold any byte.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(number - 3)?.parse().ok()
}
