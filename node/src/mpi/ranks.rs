//! The MPI's daemon on one node, and the ranks that it starts.
//!
//! A launcher gives all ranks one folder and one command. So that command only runs a script, which each node has written
//! for itself. It also keeps the user's arguments from the launcher, which has uses for some.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs, io};

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::mpsc;

use super::channel::Word;
use super::{BRIEFING_VARIABLE, FOLDER, Invocation, KIT, PROGRAM_VARIABLE, SCRATCH, STDIN};

pub const COMMAND: [&str; 3] = ["/bin/sh", "-c", r#". "$RIDE_RANK_SCRIPT""#];
const SCRIPT_VARIABLE: &str = "RIDE_RANK_SCRIPT";
const STATUSES: &str = "statuses";

/// A node may itself run in a batch system's job, whose hosts the MPI must not take for its own.
const FOREIGN_VARIABLES: [&str; 6] = ["SLURM_", "PBS_", "LSB_", "SGE_", "PMI_", "PMIX_"];

/// What one node's ranks must know of the others.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ground {
    /// The ranks on its host, and whether some of those are another node's.
    pub ranks: u32,
    pub is_shared: bool,
}

/// A command with a folder of its own for temporary files, which goes with the closure's.
pub fn command(program: &str, temporary: &str) -> io::Result<Command> {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if FOREIGN_VARIABLES.iter().any(|start| name.as_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    fs::create_dir(scratch(temporary)?)?;
    command.env_remove(BRIEFING_VARIABLE).env_remove(PROGRAM_VARIABLE).env("TMPDIR", scratch(temporary)?);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

/// Starts the daemon, and tells what becomes of it. `ip` is the one by which this node reaches the others.
pub fn start_daemon(
    text: &str,
    ground: Ground,
    ip: IpAddr,
    invocation: &Invocation,
    words: mpsc::Sender<Word>,
) -> io::Result<()> {
    fs::write(scratch("rank")?, script(ground, ip, invocation)?)?;
    let mut daemon = command("/bin/sh", "daemon")?;
    daemon.args(["-c", &format!("exec 2>&1; {text}")]).env(SCRIPT_VARIABLE, scratch("rank")?);
    let mut daemon = daemon.spawn()?;
    let mut output = daemon.stdout.take().expect("it is piped");
    tokio::spawn(async move {
        let mut bytes = Vec::new();
        while output.read_buf(&mut bytes).await.is_ok_and(|length| length > 0) {
            words.send(Word::Said(std::mem::take(&mut bytes))).await.ok();
        }
        if let Some(status) = daemon.wait().await.ok().filter(|status| !status.success()) {
            let node = env::var("RIDE_NODE").unwrap_or_default();
            words
                .send(Word::Failed(format!("the MPI's daemon on node {node} ended with {status}")))
                .await
                .ok();
        }
    });
    Ok(())
}

/// That of the first rank here that has failed, if the launcher cannot tell.
pub fn status() -> Option<i32> {
    fs::read_to_string(scratch(STATUSES).ok()?).ok()?.lines().next()?.parse().ok()
}

pub fn program(invocation: &Invocation) -> io::Result<PathBuf> {
    if invocation.is_shipped {
        std::path::absolute(&invocation.program)
    } else {
        Ok(invocation.program.clone())
    }
}

fn scratch(name: &str) -> io::Result<PathBuf> {
    std::path::absolute(Path::new(SCRATCH).join(name))
}

fn script(ground: Ground, ip: IpAddr, invocation: &Invocation) -> io::Result<Vec<u8>> {
    let mut script = Vec::new();
    let mut add = |text: &str, word: &OsStr, end: &str| {
        let parts = Vec::from_iter(word.as_bytes().split(|&byte| byte == b'\''));
        script.extend([text.as_bytes(), b"'", &parts.join(&br"'\''"[..]), b"'", end.as_bytes()].concat());
    };
    for (name, value) in &invocation.environment {
        add(&format!("export {name}="), value, "\n");
    }
    let interface =
        if_addrs::get_if_addrs()?.into_iter().find(|it| it.ip() == ip).map_or("lo".to_owned(), |it| it.name);
    let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32);
    let temporary = scratch("daemon")?;
    // Each holds unless the user or the node has set it, or the variable beside it.
    let defaults = [
        // Other interfaces may be those of containers, with the same addresses on every host.
        (true, "OMPI_MCA_btl_tcp_if_include", "$OMPI_MCA_btl_tcp_if_exclude", interface.as_ref()),
        // In /dev/shm the files of two nodes would have the same names, and would outlast a job that is stopped.
        (true, "OMPI_MCA_btl_vader_backing_directory", "", temporary.as_os_str()),
        (true, "OMPI_MCA_osc_sm_backing_directory", "", temporary.as_os_str()),
        (true, "OMPI_MCA_osc_rdma_backing_directory", "", temporary.as_os_str()),
        (ground.ranks > cpus, "OMPI_MCA_mpi_yield_when_idle", "", "1".as_ref()),
        // Ranks on one host would try to share memory, which confined ones cannot.
        (ground.is_shared, "UCX_TLS", "", "tcp,self".as_ref()),
        (ground.is_shared, "UCX_NET_DEVICES", "", interface.as_ref()),
    ];
    for (_, name, rival, value) in defaults.into_iter().filter(|(applies, ..)| *applies) {
        add(&format!("[ \"${name}{rival}\" ] || export {name}="), value, "\n");
    }
    // MPICH's launcher gives up on input that is not read at once.
    add("[ \"$PMI_RANK\" = 0 ] && exec < ", std::path::absolute(Path::new(KIT).join(STDIN))?.as_ref(), "\n");
    add("cd ", std::path::absolute(FOLDER)?.join(&invocation.folder).as_ref(), " || exit\n");
    add("set -- ", program(invocation)?.as_ref(), "");
    invocation.arguments.iter().for_each(|argument| add(" ", argument, ""));
    // Only MPICH sets that variable. Its launcher is sure to end the other ranks only if one is killed.
    let ending = "\n[ \"$PMI_RANK\" ] || exec \"$@\"\n\"$@\" && exit\necho $? >> ";
    add(ending, scratch(STATUSES)?.as_ref(), "\nkill -KILL $$\n");
    Ok(script)
}
