//! What a node and a resident worker say to each other: one JSON object a line. `docs/executors.md` is the contract.

mod json;
mod serve;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use serve::serve;

pub const VERSION: u32 = 1;
/// Has a worker forget all that it has run, and say hello again.
pub const RENEW: &[u8] = b"{\"renew\":true}\n";

/// A worker's first line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// Whether it forks once for each job, and takes [`RENEW`] between two.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub renews: bool,
}

/// Closures of one code, to be run in order.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// Left out if it is that of the previous request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    pub closures: Vec<Closure>,
    /// No closure but the first may start after this time of [`clock`].
    #[serde(default)]
    pub until: u64,
    /// Goes to standard error before each closure but the first.
    #[serde(default)]
    pub mark: String,
}

/// What the closures of a request share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    #[serde(default)]
    pub job: u64,
    /// As the program spells it, such as `mul.cl:tile`.
    pub text: String,
    /// Holds the code files. In a worker's life, files are only added to it.
    pub folder: PathBuf,
    /// The path in `folder` of the file that the text names.
    pub file: Option<String>,
    /// What follows that file's name and a colon.
    pub entry: Option<String>,
    pub flags: Option<String>,
    pub params: BTreeMap<String, Value>,
    pub variables: Vec<String>,
    /// The inputs' locals.
    pub inputs: Vec<String>,
    pub results: Vec<Output>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub local: String,
    pub scatter: bool,
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Int(i64),
    Text(String),
    /// Only a param can be one.
    List(Vec<Value>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Closure {
    /// One for each of [`Code::variables`].
    pub variables: Vec<Value>,
    /// One for each of [`Code::inputs`].
    pub inputs: Vec<Input>,
    /// The bytes of each result, if the rule has `size`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub size: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub global: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Input {
    One(Block),
    /// In name order.
    Gather(Vec<Entry>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Those that were gathered.
    pub segments: Vec<Value>,
    pub block: Block,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Block {
    Inline(#[serde(serialize_with = "json::base64")] Vec<u8>),
    Stored(Stored),
}

/// A file or folder that can be read until its closure is answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub path: PathBuf,
    pub folder: bool,
    pub size: u64,
    /// For a file, the BLAKE3 hash of its bytes. So a worker can tell the digest of a block that it makes. That of
    /// a linked file covers its path, size and time instead.
    #[serde(with = "json::digest")]
    pub digest: [u8; 32],
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// One for each of [`Code::results`], unless there is an error.
    pub results: Vec<Made>,
    /// Why the closure failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// How long it took, without what only a first closure needs. If left out, the node's own measure counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nanos: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<String>,
    /// Whether it left no file in the worker's folder or in `$RIDE_SCRATCH`. If it did, the request ends here.
    pub clean: bool,
    /// Whether the worker is to be ended, and get no other closure.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub spent: bool,
    /// In place of an answer: [`Request::until`] has passed, so the request ends before this closure.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Made {
    Unwritten,
    Inline(#[serde(serialize_with = "json::base64")] Vec<u8>),
    /// A file or folder. A relative path starts in the worker's folder, which the node then empties.
    File {
        path: PathBuf,
    },
    /// Each entry's last segment, and a block.
    Scatter {
        entries: BTreeMap<String, Made>,
    },
}

impl Answer {
    pub fn failure(cause: impl Into<String>) -> Self {
        Self { error: Some(cause.into()), ..Self::default() }
    }
}

impl Made {
    pub fn has_files(&self) -> bool {
        match self {
            Self::Unwritten | Self::Inline(_) => false,
            Self::File { .. } => true,
            Self::Scatter { entries } => entries.values().any(Self::has_files),
        }
    }
}

/// The nanoseconds of `CLOCK_MONOTONIC`.
pub fn clock() -> u64 {
    let mut now = libc::timespec::default();
    // SAFETY: the call only writes to `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
