//! What a supervisor is asked to run, and how that can end.

use std::ffi::OsString;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Via;

/// One run of some code. Its standard input is `/dev/null`, unless it is a [`Worker`](crate::Worker).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: Program,
    pub via: Option<Via>,
    /// The absolute path of the folder that it runs in.
    pub folder: OsString,
    /// Added to the node's environment, less `RIDE_TICKET`. Many launches in a row have the same.
    pub environment: Vec<(String, OsString)>,
    /// Environment variables that differ from one launch to the next.
    pub variables: Vec<(String, String)>,
    /// They are made in this order.
    pub mounts: Vec<Mount>,
    /// The CPUs that it may run on. Empty for those of the node.
    pub cpus: Vec<u32>,
    pub memory: Option<MemoryLimit>,
    pub is_measured: bool,
}

/// A limit on the resident memory of all of a launch's processes together. Mapped files do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryLimit {
    pub bytes: u64,
    /// The kernel counts mapped files of a tmpfs as shared memory, so this is false if the inputs are on one.
    pub counts_shared: bool,
}

/// What only the code sees mounted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mount {
    Overlay(Overlay),
    /// This folder, where it is, but read-only even for root.
    ReadOnly(OsString),
    /// Each file or folder, read-only even for root, on an empty one at a path within [`Launch::folder`].
    Inputs(Vec<(OsString, OsString)>),
    /// All of the machine's files, read-only even for root. The path's parent folder is hidden to make room for them.
    View(OsString),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// Text for `bash -euo pipefail`.
    Shell(String),
    /// An absolute path, or a name on `PATH`.
    Command { name: OsString, arguments: Vec<String> },
}

/// Shows the code the files of another folder as if they were in its own, without letting it change them.
///
/// Both are names of folders beside [`Launch::folder`], and hold no `,`, `:` or `\`. Whatever the code writes
/// lands in [`Launch::folder`]. Where it removes a shown file, it leaves a character device there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlay {
    pub shown: String,
    /// An empty folder for the kernel's use.
    pub scratch: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    Stopped,
    /// It was stopped when it had `used` bytes.
    OverMemory {
        limit: u64,
        used: u64,
    },
    /// The code could not be started, for this reason.
    NotStarted(String),
    /// The code was not started, because the kernel refused its [`Mount`] for this reason.
    NoMount(String),
    /// The supervisor died, or could not be started, or a worker broke the protocol.
    Lost(String),
}

impl Program {
    /// The command that runs it.
    pub fn words(&self) -> Vec<OsString> {
        match self {
            Self::Shell(text) => {
                ["bash", "--norc", "-euo", "pipefail", "-c", "--", text].map(OsString::from).into()
            }
            Self::Command { name, arguments } => {
                std::iter::once(name.clone()).chain(arguments.iter().map(OsString::from)).collect()
            }
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = signal_hook::low_level::signal_name;
        match self {
            // A shell reports the signal that killed its command as 128 plus the signal's number.
            Self::Exited(status) => match name(status - 128) {
                Some(signal) => write!(f, "exit status {status} (a shell's status for {signal})"),
                None => write!(f, "exit status {status}"),
            },
            Self::Signalled(number) => match name(*number) {
                Some(signal) => write!(f, "killed by {signal}"),
                None => write!(f, "killed by signal {number}"),
            },
            Self::Stopped => f.write_str("stopped"),
            Self::NotStarted(reason) | Self::Lost(reason) => f.write_str(reason),
            Self::OverMemory { limit, used } => {
                write!(f, "stopped for passing its memory limit of {}, with {}", Size(*limit), Size(*used))
            }
            Self::NoMount(reason) => write!(f, "cannot mount the inputs: {reason}"),
        }
    }
}

/// Bytes as `with memory` spells them.
struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, 'T'), (30, 'G'), (20, 'M'), (10, 'K')];
        match units.into_iter().find(|(bits, _)| self.0 >> bits > 0) {
            Some((bits, unit)) if self.0.trailing_zeros() >= bits => write!(f, "{}{unit}", self.0 >> bits),
            Some((bits, unit)) => write!(f, "{:.1}{unit}", self.0 as f64 / (1u64 << bits) as f64),
            None => write!(f, "{} bytes", self.0),
        }
    }
}
