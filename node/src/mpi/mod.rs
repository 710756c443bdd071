//! The code of `ride mpirun`'s gang: this program again, once on each node of the team. `docs/mpi.md` is the manual.
//!
//! The `captain` runs the MPI's own `launcher`, and passes the commands that it would run by ssh to each `mate`, over a
//! `channel`. The ranks of a node share a copy of the user's `folder`. In the end the mates send the files that have
//! changed, and the captain writes all the closure's results.

mod captain;
mod channel;
mod folder;
mod launcher;
mod mate;
mod ranks;

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs, process};

use anyhow::Context;
use ride_site::Rendezvous;
use serde::{Deserialize, Serialize};

pub use self::folder::path_of_entry;
pub use self::launcher::on_path;

/// The closure's code.
pub const CODE: &str = r#"exec "$RIDE_PROGRAM" --serve-mpi"#;
const ARGUMENT: &str = "--serve-mpi";
pub(crate) const PROGRAM_VARIABLE: &str = "RIDE_PROGRAM";
pub(crate) const BRIEFING_VARIABLE: &str = "RIDE_BRIEFING";

/// The families of the closure's results: what the ranks printed, and a scatter of the files that they wrote.
pub const STREAMS: [&str; 2] = ["Stdout", "Stderr"];
pub const FILES: &str = "File";

/// The closure's code file, and what lies in it. The name of the [`Invocation`] carries the version of its format.
pub const KIT: &str = "kit";
pub const INVOCATION: &str = "invocation-1.json";
pub const ARCHIVE: &str = "folder.tar";
pub const STDIN: &str = "stdin";
/// Where the archive is unpacked.
pub const FOLDER: &str = "folder";
const SCRATCH: &str = "scratch";

/// What the user has asked for.
#[derive(Serialize, Deserialize)]
pub struct Invocation {
    pub ranks: u32,
    pub program: PathBuf,
    /// If so its path is within the closure's folder.
    pub is_shipped: bool,
    pub arguments: Vec<OsString>,
    pub environment: Vec<(String, OsString)>,
    /// Where the ranks run. A relative path is within the copy of the user's folder.
    pub folder: PathBuf,
    pub mpi: Option<Mpi>,
    /// For the launcher of each.
    pub open_mpi_options: Vec<String>,
    pub mpich_options: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Mpi {
    Openmpi,
    Mpich,
}

/// What a node tells its code of the [`Team`](ride_site::Team).
#[derive(Serialize, Deserialize)]
pub(crate) struct Briefing {
    /// Of each node.
    pub slots: Vec<u32>,
    pub position: usize,
    pub host: String,
    pub addresses: Vec<String>,
    pub rendezvous: Option<Rendezvous>,
}

/// The captain tells its node things in frames, among its ordinary output. A frame is this byte, its kind, the length of
/// the rest in four bytes, and the rest. The kind is a position in [`STREAMS`], or else the rest is the rendezvous.
pub(crate) const FRAME_MARK: u8 = 0;

/// Returns at once, unless a node has started this process as a gang's code.
pub fn serve_mpi_if_asked() {
    if env::args_os().nth(1).is_none_or(|argument| argument != ARGUMENT) {
        return;
    }
    process::exit(serve().inspect_err(|error| eprintln!("{error:#}")).map_or(1, |()| 0));
}

fn serve() -> anyhow::Result<()> {
    let briefing =
        env::var(BRIEFING_VARIABLE).context("only a node starts this, for a job of `ride mpirun`")?;
    let briefing: Briefing = serde_json::from_str(&briefing)?;
    let invocation =
        fs::read(PathBuf::from(KIT).join(INVOCATION)).context("the job is of another version of RiDE")?;
    let invocation = serde_json::from_slice(&invocation)?;
    fs::create_dir(SCRATCH)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match briefing.rendezvous {
            None => captain::lead(&briefing, &invocation).await,
            Some(rendezvous) => mate::follow(&briefing, rendezvous, &invocation).await,
        }
    })
}
