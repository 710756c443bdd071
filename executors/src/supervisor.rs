//! The node's side of a supervisor.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, BufReader, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, RwLock};

use ride_monitor::usage::Usage;
use rustix::process::Pid;

use crate::wire::{self, Order, Report};
use crate::{Confinement, End, Interior, Launch};

/// This path leads to the running binary even after an upgrade has replaced its file.
const THIS_PROGRAM: &str = "/proc/self/exe";

/// Shared while a supervisor starts. Until its `exec` it holds a copy of every open file of the node, and a
/// script that is open for writing anywhere cannot be run ("Text file busy").
static STARTING: RwLock<()> = RwLock::new(());

/// A resident process that starts code, so that the large node never forks. Dropping it ends the process.
pub struct Supervisor {
    process: Child,
    socket: Arc<UnixStream>,
    reports: BufReader<UnixStream>,
    reusable: bool,
    usage: Usage,
}

/// Stops a supervisor's launch from another thread.
pub struct Stopper(Arc<UnixStream>);

impl Supervisor {
    /// Starts the current binary again. Its `main` must begin with [`supervise_if_asked`](crate::supervise_if_asked).
    pub fn start() -> io::Result<Self> {
        Self::start_with(Command::new(THIS_PROGRAM))
    }

    /// Starts one whose launches are all confined together, and have of the node's environment only what is given.
    /// They take no [`Launch::mounts`].
    pub fn confined(
        confinement: &Confinement,
        environment: &[(OsString, OsString)],
    ) -> Result<(Self, Interior), End> {
        let start = || {
            let mut command = Command::new(THIS_PROGRAM);
            command.env_clear().envs(environment.iter().cloned());
            let supervisor = Self::start_with(command)?;
            wire::send(&*supervisor.socket, &Order::Confine(Cow::Borrowed(confinement)), &[])?;
            io::Result::Ok((wire::receive_descriptors(&supervisor.socket)?, supervisor))
        };
        match start().map_err(not_started)? {
            (Some(descriptors), supervisor) => Ok((supervisor, Interior::new(descriptors))),
            (None, mut supervisor) => {
                supervisor.stopper().stop();
                Err(supervisor.await_end())
            }
        }
    }

    fn start_with(mut command: Command) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let reports = BufReader::new(socket.try_clone()?);
        let _starting = STARTING.read();
        let process = command
            .arg0("supervisor")
            .arg(wire::ARGUMENT)
            .env_remove("RIDE_TICKET")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        // It holds the other end of the socket.
        drop(command);
        let mut supervisor =
            Self { process, socket: Arc::new(socket), reports, reusable: true, usage: Usage::default() };
        match wire::receive(&mut supervisor.reports) {
            Ok(Report::Ready) => Ok(supervisor),
            _ => Err(io::Error::other("it exited before it was ready")),
        }
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(self.socket.clone())
    }

    /// Whether it can take a launch, as far as is known. That is never so after [`Stopper::stop`].
    pub fn is_reusable(&self) -> bool {
        use rustix::net::{RecvFlags, recv};
        // An idle supervisor says nothing, so anything but silence means that it has gone.
        let silent = || {
            recv(&*self.socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT)
                == Err(rustix::io::Errno::AGAIN)
        };
        self.reusable && silent()
    }

    /// Runs the code and returns once all its processes are gone. `output` gets what they write to standard
    /// output and standard error, as it comes, and `using` now and then what they have used so far.
    pub fn run(&mut self, launch: &Launch, output: impl FnMut(&[u8]), using: impl Fn(Usage)) -> End {
        drop(STARTING.write());
        self.reusable = false;
        let sent = wire::send(&*self.socket, &Order::Run(Cow::Borrowed(launch)), &[]);
        sent.and_then(|()| self.listen(output, using)).unwrap_or_else(lost)
    }

    /// What the launch that has just ended used.
    pub fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.usage)
    }

    /// Starts the code, and gives the other ends of its standard input, output and error.
    pub fn run_piped(&mut self, launch: &Launch) -> io::Result<[OwnedFd; 3]> {
        drop(STARTING.write());
        self.reusable = false;
        wire::send(&*self.socket, &Order::RunPiped(Cow::Borrowed(launch)), &[])?;
        let pipes = wire::receive_descriptors(&self.socket)?;
        pipes.ok_or_else(|| io::Error::other("its pipes did not arrive; too many files may be open"))
    }

    /// Becomes readable when the piped code has ended.
    pub(crate) fn alarm(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Returns once the piped code's processes are gone.
    pub fn await_end(&mut self) -> End {
        self.listen(|_| {}, |_| {}).unwrap_or_else(lost)
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    fn listen(&mut self, mut output: impl FnMut(&[u8]), using: impl Fn(Usage)) -> io::Result<End> {
        let mut bytes = Vec::new();
        loop {
            match wire::receive(&mut self.reports)? {
                Report::Ready => {}
                Report::Using(usage) => using(usage),
                Report::Output(length) => {
                    bytes.resize(length, 0);
                    self.reports.read_exact(&mut bytes)?;
                    output(&bytes);
                }
                Report::Ended { end, usage, reusable } => {
                    self.usage = usage;
                    self.reusable = reusable && end != End::Stopped;
                    return Ok(end);
                }
            }
        }
    }
}

pub(crate) fn not_started(error: io::Error) -> End {
    End::Lost(format!("cannot start a supervisor process: {error}"))
}

fn lost(_: io::Error) -> End {
    End::Lost("the closure's supervisor process died".to_owned())
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.process.wait();
    }
}

impl Stopper {
    /// Ends the current or next launch, and the supervisor with it. Returns at once.
    pub fn stop(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}
