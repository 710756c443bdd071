//! Starting code through another command, such as `nice` or `apptainer exec x.sif`.
//!
//! Such a command may print to its standard output, hold back its child's, pass on no input and close other
//! descriptors; `conda run` does all of that. So a worker below one speaks through named pipes, which it opens itself.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat, open};
use serde::{Deserialize, Serialize};

use crate::Launch;

/// Takes a folder, three pipes and a command.
const PLUMBING: &str = r#"exec <"$2" >"$3" 2>"$4"; cd "$1" && shift 4 && exec "$@""#;

/// A command that gets the code's own as its further arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Via {
    /// Never empty.
    pub words: Vec<OsString>,
    /// Where it starts. Only for a worker may that be another than [`Launch::folder`].
    pub folder: OsString,
}

/// A worker's named pipes, which lie beside its folder.
pub struct Tunnel {
    /// What starts the worker on them.
    pub launch: Launch,
    /// Those of requests, answers and output.
    pub node_ends: [File; 3],
    /// Keep the first two pipes open until the worker has opened them.
    pub held: [File; 2],
    /// For all that the command of `via` prints.
    pub output: File,
}

impl Via {
    /// The words of a command that starts `inner`.
    pub fn around(words: &[OsString], inner: Vec<OsString>) -> Vec<OsString> {
        // `env` and `sudo` would take a program with such a name for a setting.
        let is_ambiguous = inner.first().is_some_and(|name| name.as_encoded_bytes().contains(&b'='));
        let shield = ["sh", "-c", r#"exec "$0" "$@""#].into_iter().filter(|_| is_ambiguous);
        words.iter().cloned().chain(shield.map(OsString::from)).chain(inner).collect()
    }
}

impl Tunnel {
    pub fn dig(launch: &Launch) -> io::Result<Self> {
        let paths =
            ["requests", "answers", "output"].map(|name| Path::new(&launch.folder).with_file_name(name));
        let (requests, answers, output) = (pipe(&paths[0])?, pipe(&paths[1])?, pipe(&paths[2])?);
        let mut launch = launch.clone();
        if let Some(via) = &mut launch.via {
            via.words.extend(["sh", "-c", PLUMBING, "sh"].map(OsString::from));
            via.words.push(launch.folder.clone());
            via.words.extend(paths.map(OsString::from));
        }
        Ok(Self {
            launch,
            node_ends: [requests.1, answers.0, output.0],
            held: [requests.0, answers.1],
            output: output.1,
        })
    }
}

/// Makes a named pipe, and gives its ends for reading and for writing.
fn pipe(path: &Path) -> io::Result<(File, File)> {
    // A start whose mounts were refused has left one.
    let _ = fs::remove_file(path);
    mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    let reader = open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    Ok((reader.into(), File::options().write(true).open(path)?))
}
