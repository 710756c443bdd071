//! The supervisor's own side: a guard process, and below it the process that serves the node.
//!
//! Both are subreapers in a session of their own, so no signal to the node's group or terminal reaches them. The
//! server ends a launch's processes; the guard ends them if the server dies. Both hold the socket, so the node
//! reads its end only after that.

use std::fs::File;
use std::io::{self, BufReader, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

use crate::tree::Tree;
use crate::wire::{self, Report};
use crate::{End, Launch, Program, overlay};

const OUTPUT_CHUNK_BYTES: usize = 64 << 10;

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

fn guard(server: Option<Pid>) -> io::Result<()> {
    while matches!(process::waitpid(server, WaitOptions::empty()), Err(Errno::INTR)) {}
    Tree::watch()?.kill();
    Ok(())
}

struct Server {
    node: BufReader<UnixStream>,
    tree: Tree,
    null: File,
    chunk: Vec<u8>,
}

impl Server {
    fn new() -> io::Result<Self> {
        Tree::adopt_orphans()?;
        Ok(Self {
            node: BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into()),
            tree: Tree::watch()?,
            null: File::open("/dev/null")?,
            chunk: vec![0; OUTPUT_CHUNK_BYTES],
        })
    }

    fn serve(mut self) -> io::Result<()> {
        let served = self.take_launches();
        self.tree.kill();
        served
    }

    fn take_launches(&mut self) -> io::Result<()> {
        wire::send(self.node.get_ref(), &Report::Ready, &[])?;
        while let Ok(launch) = wire::receive(&mut self.node) {
            let (end, reusable) = self.run(&launch)?;
            wire::send(self.node.get_ref(), &Report::Ended { end, reusable }, &[])?;
            if !reusable {
                break;
            }
        }
        Ok(())
    }

    /// How the launch ended, and whether another may follow.
    fn run(&mut self, launch: &Launch) -> io::Result<(End, bool)> {
        let (code, output) = match self.spawn(launch) {
            Ok(started) => started,
            Err(end) => return Ok((end, true)),
        };
        let mut output = Some(output);
        let end = self.attend(code, &mut output)?;
        let all_gone = self.tree.kill();
        if let Some(pipe) = &output {
            // One read empties a pipe of any size, and a process that could not be killed cannot prolong it.
            let length = rustix::io::ioctl_fionread(pipe)? as usize;
            if length > 0 {
                self.chunk.resize(length.max(OUTPUT_CHUNK_BYTES), 0);
                self.relay(&mut output)?;
            }
        }
        let reusable = all_gone && end != End::Stopped;
        Ok((end, reusable))
    }

    fn spawn(&self, launch: &Launch) -> Result<(Pid, PipeReader), End> {
        let mut command = match &launch.program {
            Program::Shell(text) => {
                let mut command = Command::new("bash");
                command.args(["-euo", "pipefail", "-c", "--", text]);
                command
            }
            Program::Command { name, arguments } => {
                let mut command = Command::new(name);
                command.args(arguments);
                command
            }
        };
        let program = Path::new(command.get_program()).to_owned();
        let not_started = |error: io::Error| End::NotStarted(why_not_started(&program, &error));
        let (output, writer) = io::pipe().map_err(not_started)?;
        command
            .current_dir(&launch.folder)
            .env("PWD", &launch.folder)
            .envs(launch.environment.iter().map(|(name, value)| (name, value)))
            // In a group of its own, the code's `kill 0` spares the supervisor.
            .process_group(0)
            .stdin(self.null.try_clone().map_err(not_started)?)
            .stdout(writer.try_clone().map_err(not_started)?)
            .stderr(writer);
        let arrange = |overlay| overlay::arrange(&mut command, launch.folder.as_ref(), overlay);
        let refusal = launch.overlay.as_ref().map(arrange).transpose().map_err(not_started)?;
        let child = command.spawn();
        drop(command);
        match child {
            Ok(child) => Ok((Pid::from_child(&child), output)),
            Err(error) => {
                Err(refusal.and_then(overlay::Refusal::reason).map_or(not_started(error), End::NoOverlay))
            }
        }
    }

    /// Relays output until the code's first process ends or the node closes its side.
    fn attend(&mut self, code: Pid, output: &mut Option<PipeReader>) -> io::Result<End> {
        loop {
            let sources = [self.node.get_ref().as_fd(), self.tree.alarm()];
            let sources = sources.into_iter().chain(output.as_ref().map(AsFd::as_fd));
            let mut polled: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            match poll(&mut polled, None) {
                Err(Errno::INTR) => continue,
                result => result?,
            };
            let ready = |n: usize| polled.get(n).is_some_and(|fd| !fd.revents().is_empty());
            let (node_closed, child_ended, has_output) = (ready(0), ready(1), ready(2));
            if has_output {
                self.relay(output)?;
            }
            let mut status = None;
            if child_ended {
                self.tree.reap(|pid, ended| status = status.or((pid == code).then_some(ended)));
            }
            if node_closed {
                return Ok(End::Stopped);
            }
            if let Some(status) = status {
                return Ok(end_of(status));
            }
        }
    }

    /// Passes on one read of a pipe that is ready, or forgets the pipe at its end.
    fn relay(&mut self, output: &mut Option<PipeReader>) -> io::Result<()> {
        let Some(pipe) = output else { return Ok(()) };
        match pipe.read(&mut self.chunk)? {
            0 => *output = None,
            length => wire::send(self.node.get_ref(), &Report::Output(length), &self.chunk[..length])?,
        }
        Ok(())
    }
}

fn end_of(status: WaitStatus) -> End {
    status.terminating_signal().map_or(End::Exited(status.exit_status().unwrap_or(-1)), End::Signalled)
}

fn why_not_started(program: &Path, error: &io::Error) -> String {
    let cause = match error.raw_os_error() {
        Some(libc::ENOENT | libc::EACCES) if program.is_relative() => {
            "the node's PATH has no such program that it may run".to_owned()
        }
        Some(libc::ENOENT) => {
            "the node lacks its interpreter (check the `#!` line, and that it has no Windows line ending)"
                .to_owned()
        }
        Some(libc::ENOEXEC) => "it is no program for this machine, and does not begin with `#!`".to_owned(),
        Some(libc::E2BIG) => "its text, arguments or variables are longer than the kernel allows".to_owned(),
        _ => error.to_string(),
    };
    format!("cannot run {}: {cause}", program.file_name().unwrap_or_default().display())
}
