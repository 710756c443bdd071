//! Real servers for `ride alloc`, which the scripts in `tests/labs` start in namespaces of their own.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Desk, Ended, Process, skip, until};

/// Its commands run in the servers' network, which has only loopback.
pub struct Lab {
    pub desk: Desk,
    servers: Process,
}

impl Lab {
    /// Gives nothing, and says so, on a machine that cannot do it.
    pub fn new(script: &str, programs: &str, program: &str) -> Option<Self> {
        let desk = Desk::with(program);
        // Both servers call `setgroups`, which an ordinary user's namespace forbids.
        let probe = desk.shell(&format!("type {programs} && unshare --net --pid --mount-proc --fork true"));
        if probe.code != Some(0) {
            skip(&format!("it needs root, and {programs}: {}", probe.stderr));
            return None;
        }
        fs::create_dir_all(desk.path("lab/tmp")).unwrap();
        let mut command = desk.command("unshare");
        command.args(["--net", "--pid", "--mount-proc", "--uts", "--kill-child"]);
        command.arg(format!("{}/tests/labs/{script}", env!("CARGO_MANIFEST_DIR"))).arg(desk.path("lab"));
        let mut servers = Process::spawn(command.stdin(Stdio::piped()));
        until("the servers are ready", || {
            assert!(servers.is_running(), "{}", servers.stderr());
            servers.stdout() == "ready\n"
        });
        Some(Self { desk, servers })
    }

    /// Starts one command of the shell.
    pub fn start(&self, line: &str) -> Process {
        Process::spawn(&mut self.command(&format!("exec {line}")))
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> Ended {
        Process::spawn(&mut self.command(script)).end()
    }

    /// A node without slots, in the folder `home`.
    pub fn found(&self) -> Process {
        let founder = self.start("ride-node join --dir home --slots 0 --listen 127.0.0.1:0");
        self.desk.await_file("home/ticket");
        founder
    }

    /// Those that have slots.
    #[track_caller]
    pub fn workers(&self) -> Vec<Value> {
        let members = self.desk.ride("nodes --json --dir home").exits(0).json();
        members.as_array().unwrap().iter().filter(|member| member["slots"] != 0).cloned().collect()
    }

    /// The command lines and environments of the processes in the lab's network.
    pub fn processes(&self) -> String {
        let network = |process: &std::path::Path| fs::read_link(process.join("ns/net")).ok();
        let own = network(format!("/proc/{}", self.servers.pid()).as_ref());
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let files = processes
            .filter(|path| network(path) == own)
            .flat_map(|p| [p.join("cmdline"), p.join("environ")]);
        String::from_utf8_lossy(&Vec::from_iter(files.flat_map(fs::read).flatten())).into_owned()
    }

    fn command(&self, script: &str) -> Command {
        let mut command = self.desk.command("nsenter");
        command.args([
            "--net",
            "--target",
            &self.servers.pid().to_string(),
            "bash",
            "-o",
            "pipefail",
            "-c",
            script,
        ]);
        command.env("SLURM_CONF", self.desk.path("lab/slurm.conf")).env("TMPDIR", self.desk.path("lab/tmp"));
        command
    }
}
