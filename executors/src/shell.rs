//! Resident shells. Starting bash costs several times as much as a fork, so a waiting bash runs shell text in a
//! subshell, unless the text could tell the difference. [Plain](crate::plain) text is spared that fork too.
//!
//! Neither a subshell nor plain text can change the shell, so nothing passes from one closure to the next. A resident
//! shell starts with its launches' [`Launch::environment`], since bash reads some variables only then.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use ride_monitor::usage::{Micros, Usage, micros};
use rustix::process::Pid;

use crate::confinement::Enclosure;
use crate::memory::GROWTH_BYTES_PER_MICROSECOND;
use crate::meter::Counters;
use crate::plain::is_plain;
use crate::{Launch, Program};

/// Reads a length and a command from the socket, runs the command, and answers with its status. It is one line,
/// so that messages give the line numbers of the code.
const LOOP: &str = concat!(
    "exec 3>&1 >&0 2>/dev/null; set -uo pipefail; while builtin read -rN8 && builtin read -rN $REPLY; ",
    r#"do eval "$REPLY"; builtin echo $?; done"#,
);
/// The code's standard streams.
const STREAMS: &str = "</dev/null >&3 2>&3 3>&-";

/// Text that holds one of these may look at its shell's process, signals, clock or depth.
const TELLTALES: [&str; 9] = ["$$", "${$", "PPID", "BASH", "SECONDS", "kill", "trap", "set -", "source"];
/// Variables that would disturb the loop, or make bash do something at each start.
const DISTURBING: [&str; 4] = ["BASH_ENV", "REPLY", "SHELLOPTS", "TMOUT"];
/// Bash's own variables whose names a rule's variable could have.
const SPECIAL: [&str; 3] = ["_", "auto_resume", "histchars"];
/// A command fits the socket's buffer, so that sending it never blocks.
const COMMAND_BYTES_MAX: usize = 64 << 10;

/// The kernel tells the peak of memory below a shell only as that ends. So it is ended after code that may have had a
/// high one, and that ran long enough for the start of another not to matter.
const TELLING_TIME_MIN: Duration = Duration::from_millis(60);
/// The CPU time of reaped processes is counted in these.
const TICK: Micros = 10_000;

/// Bash without start-up files, which it would read if it took the node for a remote login.
fn bash() -> Command {
    let mut command = Command::new("bash");
    command.arg("--norc");
    command
}

pub fn node_allows_residents() -> bool {
    DISTURBING.iter().all(|name| std::env::var_os(name).is_none())
}

/// What a resident shell is sent.
pub struct Request {
    line: String,
    /// If so it has no subshell, and its failure ends the resident shell with its status.
    pub is_plain: bool,
}

/// `None` if no resident shell may run the launch.
pub fn request(launch: &Launch) -> Option<Request> {
    let (Program::Shell(text), None, []) = (&launch.program, &launch.via, &launch.mounts[..]) else {
        return None;
    };
    if TELLTALES.iter().any(|word| text.contains(word))
        || launch.environment.iter().any(|(name, _)| DISTURBING.contains(&name.as_str()))
    {
        return None;
    }
    let mut variables = String::new();
    for (name, value) in &launch.variables {
        let is_lower = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !(is_lower || name.starts_with("RIDE_")) || SPECIAL.contains(&name.as_str()) {
            return None;
        }
        write!(variables, "{name}={} ", quote(value.as_bytes())?).ok()?;
    }
    let enter = format!("builtin cd {};unset REPLY OLDPWD", quote(launch.folder.as_bytes())?);
    let (is_plain, text) = (is_plain(text, launch), quote(text.as_bytes())?);
    let command = match is_plain {
        // These variables last for the one command, and with `+h` the shell remembers no program's path.
        true => format!("set -e +h;{{ {enter};{variables}eval -- {text};}} {STREAMS}"),
        false => format!("set +e -h;(set -e;{enter};export {variables}PWD;eval -- {text}) {STREAMS}"),
    };
    (command.len() <= COMMAND_BYTES_MAX)
        .then(|| Request { line: format!("{:<8}{command}", command.len()), is_plain })
}

/// One word of plain ASCII that stands for exactly these bytes in any locale. No word can hold a NUL.
fn quote(bytes: &[u8]) -> Option<String> {
    let mut word = "$'".to_owned();
    for &byte in bytes {
        match byte {
            0 => return None,
            b' '..=b'~' if byte != b'\'' && byte != b'\\' => word.push(byte.into()),
            _ => write!(word, "\\{byte:03o}").ok()?,
        }
    }
    Some(word + "'")
}

/// Its process is a child of this one, and [`Tree::kill`](crate::tree::Tree::kill) ends it.
pub struct Resident {
    pub pid: Pid,
    pub environment: Vec<(String, OsString)>,
    pub cpus: Vec<u32>,
    pub output: PipeReader,
    /// The end of the pipe that all its subshells share.
    writer: PipeWriter,
    socket: UnixStream,
    pub counters: Counters,
    /// No code that it has run can have touched more bytes than these.
    peak_max: u64,
}

impl Resident {
    /// This process must be pinned as the launch is.
    pub fn start(
        Launch { environment, cpus, .. }: &Launch,
        enclosure: Option<&Enclosure>,
    ) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let (output, writer) = io::pipe()?;
        let mut command = bash();
        enclosure.into_iter().for_each(|enclosure| enclosure.admit(&mut command, "/".as_ref()));
        let child = command
            .args(["-c", LOOP])
            .envs(environment.iter().cloned())
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(writer.try_clone()?)
            .stderr(Stdio::null())
            .spawn()?;
        let (environment, cpus) = (environment.clone(), cpus.clone());
        Ok(Self {
            pid: Pid::from_child(&child),
            environment,
            cpus,
            output,
            writer,
            socket,
            counters: Counters::default(),
            peak_max: 0,
        })
    }

    pub fn send(&self, request: &Request) -> io::Result<()> {
        // Some programs leave their standard output non-blocking.
        rustix::io::ioctl_fionbio(&self.writer, false)?;
        (&self.socket).write_all(request.line.as_bytes())
    }

    /// What the code that has just ended used, and whether only the shell's end would tell its peak of memory.
    pub fn measure(&mut self, ran: Duration) -> (Usage, bool) {
        let usage = self.counters.take(ran, || vec![self.pid]);
        let must_end = ran >= TELLING_TIME_MIN && usage.cpu > TICK;
        if !must_end {
            self.peak_max =
                self.peak_max.max(micros(ran).min(usage.cpu + TICK) * GROWTH_BYTES_PER_MICROSECOND);
        }
        (usage, must_end)
    }

    /// The last code's part of all that the shell has used in its life.
    pub fn settle(mut self, totals: Usage) -> Usage {
        let peak_memory = if totals.peak_memory > self.peak_max { totals.peak_memory } else { 0 };
        Usage { peak_memory, ..self.counters.settle(totals) }
    }

    /// Becomes readable when [`Resident::status`] will not block.
    pub fn answer(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// The command's status as a shell gives it, or `None` if the shell has died.
    pub fn status(&self) -> Option<i32> {
        let mut line = [0; 8];
        let length = (&self.socket).read(&mut line).ok()?;
        str::from_utf8(&line[..length]).ok()?.trim_end().parse().ok()
    }
}
