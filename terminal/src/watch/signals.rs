//! The signals that are passed on to the program, and ending as the program did.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use futures::FutureExt;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Error, Result};

/// These would end this process. Those of job control reach the program through its group.
const PASSED: [i32; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGXCPU,
];

pub struct Signals(Vec<(i32, Signal)>);

impl Signals {
    pub fn catch() -> Result<Self> {
        if is_ignored(libc::SIGCHLD) {
            // SAFETY: no handler is replaced. If it stayed ignored, `--stop-with` could not be waited for.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        }
        let signals = PASSED
            .iter()
            .filter(|&&number| number != libc::SIGHUP || !is_ignored(number))
            .map(|&number| Ok((number, signal(SignalKind::from_raw(number))?)));
        signals
            .collect::<std::io::Result<_>>()
            .map(Self)
            .map_err(|error| Error::failed(format!("cannot catch signals: {error}")))
    }

    pub async fn next(&mut self) -> i32 {
        let signals = self.0.iter_mut().map(|(number, signal)| Box::pin(signal.recv().map(|_| *number)));
        futures::future::select_all(signals).await.0
    }
}

/// As under `nohup`.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid action, and it is only written.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether it asks for an end.
pub fn is_interrupt(signal: i32) -> bool {
    [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT].contains(&signal)
}

pub fn exit_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // This process's core would take the place of the program's.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        // SAFETY: neither takes a pointer.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}
