//! The MPI's own launcher. It takes the team's nodes for hosts, and a script for ssh, which only hands each command over.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{CWD, Mode};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::process::Child;

use super::{Invocation, KIT, Mpi, SCRATCH, STDIN, ranks};

/// A host's name is the position of its node, after any letters.
const AGENT: &str = r#"#!/bin/sh
host=${1#ride}
shift
printf %s "$*" > "scratch/command-$host" && echo "$host" > scratch/commands
"#;

/// The names of a program's libraries lie near its start.
const SEARCHED_BYTES_MAX: u64 = 64 << 20;

/// The commands that the launcher wants run.
pub struct Commands(Lines<BufReader<pipe::Receiver>>);

impl Commands {
    /// The position of a node, and text for a shell there. Safe to cancel, as in `select!`.
    pub async fn next(&mut self) -> anyhow::Result<(usize, String)> {
        let position = self.0.next_line().await?.unwrap_or_default().parse()?;
        Ok((position, fs::read_to_string(format!("{SCRATCH}/command-{position}"))?))
    }
}

/// `ranks` are those of each node, and `ip` is the one by which the others reach this one.
pub fn start(invocation: &Invocation, ranks: &[u32], ip: IpAddr) -> anyhow::Result<(Child, Commands)> {
    let (agent, pipe) = (format!("{SCRATCH}/agent"), format!("{SCRATCH}/commands"));
    fs::write(&agent, AGENT)?;
    fs::set_permissions(&agent, fs::Permissions::from_mode(0o700))?;
    rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR)?;
    let commands =
        Commands(BufReader::new(pipe::OpenOptions::new().read_write(true).open_receiver(pipe)?).lines());

    let hosts = |start: &str| {
        let hosts = ranks.iter().enumerate().map(|(position, ranks)| format!("{start}{position}:{ranks}"));
        Vec::from_iter(hosts).join(",")
    };
    let mpi = invocation.mpi.map_or_else(|| mpi_of(invocation), Ok)?;
    // Debian has both under names of their own.
    let (own_name, name) = match mpi {
        Mpi::Openmpi => ("mpirun.openmpi", "mpirun"),
        Mpi::Mpich => ("mpiexec.mpich", "mpiexec.hydra"),
    };
    let mut command =
        ranks::command(if on_path(own_name.as_ref()).is_some() { own_name } else { name }, "launcher")?;
    match mpi {
        Mpi::Openmpi => {
            // The daemons look for the agent too, and only `sh` is everywhere.
            let settings = [
                ("plm", "rsh"),
                ("plm_rsh_agent", &format!("sh {agent}")),
                ("plm_rsh_no_tree_spawn", "1"),
                ("if_base_do_not_resolve", "1"),
                ("orte_leave_session_attached", "1"),
                ("hwloc_base_binding_policy", "none"),
                // Daemons on one host would share the file of its topology.
                ("rtc_hwloc_vmhole", "none"),
            ];
            let settings =
                settings.into_iter().chain(ip.is_loopback().then_some(("oob_tcp_if_include", "lo")));
            command.envs(settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)));
            // A confined user has no login shell.
            command.env("SHELL", "/bin/sh").stdin(File::open(Path::new(KIT).join(STDIN))?);
            command.args(["--allow-run-as-root", "-H", &hosts("ride")]).args(&invocation.open_mpi_options);
        }
        // A bare number is an address to the resolver, so no name server is asked.
        Mpi::Mpich => {
            command.env("HYDRA_LAUNCHER_AUTOFORK", "0");
            command.args(["-rmk", "user", "-launcher", "rsh", "-launcher-exec", &format!("./{agent}")]);
            command.args(["-localhost", &ip.to_string(), "-disable-hostname-propagation", "-genvnone"]);
            command.args(["-hosts", &hosts("")]).args(&invocation.mpich_options);
        }
    }
    command.args(["-wdir", "/", "-n", &invocation.ranks.to_string()]).args(ranks::COMMAND);
    let launcher = command
        .spawn()
        .with_context(|| format!("cannot start {own_name} or {name}; is that MPI installed?"))?;
    Ok((launcher, commands))
}

/// By the library that the program names, or else by the default launcher.
fn mpi_of(invocation: &Invocation) -> io::Result<Mpi> {
    let mut bytes = Vec::new();
    if let Some(program) = on_path(&ranks::program(invocation)?) {
        File::open(program)?.take(SEARCHED_BYTES_MAX).read_to_end(&mut bytes)?;
    }
    let names = |library: &str| {
        bytes.starts_with(b"\x7fELF") && memchr::memmem::find(&bytes, library.as_bytes()).is_some()
    };
    let default = on_path("mpirun".as_ref()).and_then(|launcher| launcher.canonicalize().ok());
    let is_mpich = names("libmpich.so")
        || names("libmpichfort.so")
        || names("libmpi.so.12")
        || (!names("libmpi.so")
            && !names("libmpi_")
            && default.is_some_and(|it| it.ends_with("mpiexec.hydra")));
    Ok(if is_mpich { Mpi::Mpich } else { Mpi::Openmpi })
}

/// An absolute path stands for itself.
pub fn on_path(program: &Path) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}
