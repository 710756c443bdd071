//! A network of real nodes on loopback, and a terminal's folder beside them.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct Network {
    /// The live nodes with their folders, in the order of their joining.
    nodes: Vec<(Child, PathBuf)>,
    folder: TempDir,
}

impl Network {
    /// Starts one node for each count of slots.
    pub fn start(slots: &[u32], options: &[&str]) -> Result<Self> {
        Self::start_each(&Vec::from_iter(slots.iter().map(|&slots| (slots, options.to_vec()))), &[])
    }

    /// Each node has its slots and its options.
    pub fn start_each(nodes: &[(u32, Vec<&str>)], environment: &[(&str, &OsStr)]) -> Result<Self> {
        let mut network = Self { nodes: Vec::new(), folder: TempDir::new()? };
        for (number, (slots, options)) in nodes.iter().enumerate() {
            let dir = network.path(&format!("node-{number}"));
            let mut command = Command::new(env!("CARGO_BIN_EXE_ride-node"));
            command.arg("join").args(network.nodes.first().map(|(_, first)| first.join("ticket")));
            command.args(["--listen", "127.0.0.1:0", "--slots", &slots.to_string(), "--exit-with-stdin"]);
            command.envs(environment.iter().copied()).args(options).arg("--dir").arg(&dir);
            // The peers' harness leaves numpy to choose its kernels too.
            command.env_remove("OPENBLAS_CORETYPE");
            command.env_remove("RIDE_TICKET").env("HERE", network.folder.path());
            let ticket = dir.join("ticket");
            network.nodes.push((command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?, dir));
            wait_until("a node", || ticket.exists())?;
        }
        Ok(network)
    }

    /// A file in the terminal's folder, which closures know as `$HERE`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn dir(&self, node: usize) -> &Path {
        &self.nodes[node].1
    }

    pub fn pid(&self, node: usize) -> u32 {
        self.nodes[node].0.id()
    }

    /// The bytes in the live nodes' folders.
    pub fn disk(&self) -> u64 {
        self.nodes.iter().map(|(_, dir)| bytes_under(dir)).sum()
    }

    /// The most of [`Network::disk`] that is seen while `work` lasts.
    pub fn peak_disk(&self, work: impl FnOnce() -> Result<Duration> + Send) -> Result<u64> {
        std::thread::scope(|scope| {
            let (work, mut most) = (scope.spawn(work), 0);
            while !work.is_finished() {
                most = most.max(self.disk());
                std::thread::sleep(Duration::from_millis(5));
            }
            work.join().ok().context("the job's thread panicked")?.map(|_| most.max(self.disk()))
        })
    }

    /// The sum of the most resident bytes that each live node has had, by the kernel's count.
    pub fn peak_memory(&self) -> Result<u64> {
        let peak = |(process, _): &(Child, PathBuf)| {
            let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
            let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
            Ok(kib.context("the kernel tells no peak of memory")?.trim().parse::<u64>()? << 10)
        };
        self.nodes.iter().map(peak).sum()
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self, node: usize) -> Result<()> {
        let (mut process, _) = self.nodes.remove(node);
        process.kill()?;
        process.wait()?;
        Ok(())
    }

    /// Runs `ride` against the first live node, and gives its output.
    pub fn ride(&self, args: &[&str]) -> Result<String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ride"));
        let output = command.args(args).arg("--dir").arg(self.dir(0)).current_dir(&self.folder).output()?;
        ensure!(output.status.success(), "ride {args:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn submit(&self, program: &str, options: &[&str]) -> Result<String> {
        fs::write(self.path("main.ride"), program)?;
        self.ride(&[&["submit", "main.ride"], options].concat())
    }

    /// The time from starting `ride submit` to its exit, for a program that saves `expected` as `out`.
    pub fn time(&self, program: &str, expected: &str) -> Result<Duration> {
        // The last job's clean-up is not this one's cost.
        std::thread::sleep(Duration::from_millis(200));
        let began = Instant::now();
        self.submit(program, &[])?;
        let elapsed = began.elapsed();
        self.check(program, expected)?;
        Ok(elapsed)
    }

    pub fn check(&self, program: &str, expected: &str) -> Result<()> {
        ensure!(fs::read_to_string(self.path("out"))? == expected, "wrong result of:\n{program}");
        Ok(fs::remove_file(self.path("out"))?)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        while !self.nodes.is_empty() {
            _ = self.kill(0);
        }
    }
}

pub fn wait_until(what: &str, ready: impl Fn() -> bool) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(600);
    while !ready() {
        ensure!(Instant::now() < deadline, "{what} did not come in ten minutes");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Files vanish while this walks, and count as nothing. A file with several links counts for each.
fn bytes_under(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => bytes_under(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    folder.read_dir().into_iter().flatten().flatten().map(size).sum()
}
