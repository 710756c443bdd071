//! A network of real nodes on loopback, and a terminal's folder beside them.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;

pub struct Network {
    nodes: Vec<Child>,
    folder: TempDir,
}

impl Network {
    /// Starts one node for each count of slots.
    pub fn start(slots: &[u32]) -> Result<Self> {
        let mut network = Self { nodes: Vec::new(), folder: TempDir::new()? };
        for (number, slots) in slots.iter().enumerate() {
            let mut command = Command::new(env!("CARGO_BIN_EXE_ride-node"));
            command
                .arg("join")
                .args((number > 0).then(|| network.dir(0).join("ticket")))
                .env_remove("RIDE_TICKET");
            command.args([
                "--listen",
                "127.0.0.1:0",
                "--slots",
                &slots.to_string(),
                "--exit-with-stdin",
                "--dir",
            ]);
            network
                .nodes
                .push(command.arg(network.dir(number)).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?);
            wait_until("a node", || network.dir(number).join("ticket").exists())?;
        }
        Ok(network)
    }

    pub fn dir(&self, node: usize) -> PathBuf {
        self.folder.path().join(format!("node-{node}"))
    }

    /// Runs `ride` against the first node, and gives its output.
    pub fn ride(&self, args: &[&str]) -> Result<String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ride"));
        let output = command.args(args).arg("--dir").arg(self.dir(0)).current_dir(&self.folder).output()?;
        ensure!(output.status.success(), "ride {args:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn submit(&self, program: &str, options: &[&str]) -> Result<String> {
        fs::write(self.folder.path().join("main.ride"), program)?;
        self.ride(&[&["submit", "main.ride"], options].concat())
    }

    /// The time from starting `ride submit` to its exit, for a program that saves `expected` as `out`.
    pub fn time(&self, program: &str, expected: &str) -> Result<Duration> {
        // The last job's clean-up is not this one's cost.
        std::thread::sleep(Duration::from_millis(200));
        let began = Instant::now();
        self.submit(program, &[])?;
        let elapsed = began.elapsed();
        let out = self.folder.path().join("out");
        ensure!(fs::read_to_string(&out)? == expected, "wrong result of:\n{program}");
        fs::remove_file(out)?;
        Ok(elapsed)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Waiting closes a node's standard input, which makes it leave.
        self.nodes.iter_mut().rev().for_each(|node| _ = node.wait());
    }
}

pub fn wait_until(what: &str, ready: impl Fn() -> bool) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !ready() {
        ensure!(Instant::now() < deadline, "{what} did not come in a minute");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
