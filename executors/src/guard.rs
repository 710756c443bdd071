//! How a supervisor starts: as a guard process, and below it the process that serves the node.
//!
//! Both are subreapers in a session of their own, so no signal to the node's group or terminal reaches them. The
//! server ends a launch's processes; the guard ends them if the server dies. Both hold the socket, so the node
//! reads its end only after that.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::server::Server;
use crate::tree::Tree;
use crate::wire;

/// Every `main` that may start a [`Supervisor`](crate::Supervisor) calls this first, before it has a second
/// thread. In a supervisor it never returns.
pub fn supervise_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == wire::ARGUMENT) {
        std::process::exit(supervise().is_err().into());
    }
}

fn supervise() -> io::Result<()> {
    process::setsid()?;
    rustix::thread::set_name(c"supervisor")?;
    // A batch system sends these to every process of the node, and the supervisor must outlive the code. Unlike
    // an ignored or blocked signal, a handled one is back to its default in the code.
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    Tree::adopt_orphans()?;
    // SAFETY: this process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Server::new()?.serve(),
        server => guard(Pid::from_raw(server)),
    }
}

/// Linux may share the CPUs between sessions first, and then a process's niceness counts only within its own.
fn keep_niceness(niceness: i32) {
    // Users may make one such change in a tenth of a second.
    let is_refused = || {
        std::fs::write("/proc/self/autogroup", niceness.to_string())
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    };
    (0..1000)
        .take_while(|_| is_refused())
        .for_each(|_| std::thread::sleep(std::time::Duration::from_millis(50)));
}

fn guard(server: Option<Pid>) -> io::Result<()> {
    if let Ok(niceness @ 1..) = process::getpriority_process(None) {
        let _ = std::thread::Builder::new().spawn(move || keep_niceness(niceness));
    }
    loop {
        match process::waitpid(server, WaitOptions::UNTRACED) {
            Err(Errno::INTR) => {}
            // Code can stop its parent, which could then no longer end it.
            Ok(Some((server, status))) if status.stopped() => _ = process::kill_process(server, Signal::CONT),
            _ => break,
        }
    }
    Tree::watch()?.kill(None, |_, _| {});
    Ok(())
}
