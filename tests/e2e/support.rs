//! The one place that starts programs. Whatever a test starts ends with the test, even if it panics.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub const RIDE: &str = env!("CARGO_BIN_EXE_ride");
const RIDE_NODE: &str = env!("CARGO_BIN_EXE_ride-node");

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Closures find these on their `PATH`.
const TOOLS: [(&str, &str); 2] = [
    // `await NAME` returns once the test has made that file.
    ("await", "for _ in $(seq 6000); do [ -e \"$HERE/$1\" ] && exit; sleep 0.02; done; exit 1"),
    // `meet N` returns once closures on N different nodes have called it.
    (
        "meet",
        "mkdir -p \"$HERE/met\"; touch \"$HERE/met/$RIDE_NODE\"
         for _ in $(seq 6000); do [ $(ls \"$HERE/met\" | wc -l) -ge $1 ] && exit; sleep 0.02; done; exit 1",
    ),
];

/// An empty folder to work in, and a user with no node.
pub struct Desk {
    root: TempDir,
}

/// A program that is running.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// A program that has ended.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub struct Node {
    pub dir: String,
    pub process: Process,
}

impl Desk {
    pub fn new() -> Self {
        let desk = Self { root: TempDir::new().unwrap() };
        fs::create_dir(desk.path("")).unwrap();
        for (name, script) in TOOLS {
            desk.write(&format!("../tools/{name}"), format!("#!/bin/sh\n{script}\n"));
        }
        desk
    }

    /// A desk with this text as `main.ride`.
    pub fn with(program: &str) -> Self {
        let desk = Self::new();
        desk.write("main.ride", program);
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("desk").join(name)
    }

    /// A file that begins with `#!` is executable.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        use std::os::unix::fs::PermissionsExt;
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &bytes).unwrap();
        if bytes.as_ref().starts_with(b"#!") {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// The names in a folder, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[track_caller]
    pub fn await_file(&self, name: &str) {
        until(&format!("{name} exists"), || self.has(name));
    }

    /// Runs `ride` with arguments that are separated by spaces.
    #[track_caller]
    pub fn ride(&self, args: &str) -> Ended {
        self.start(args).end()
    }

    pub fn start(&self, args: &str) -> Process {
        Process::spawn(self.command(RIDE).args(args.split_whitespace()))
    }

    /// Runs a bash script, in which `ride` is on the `PATH`.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Ended {
        Process::spawn(self.command("bash").args(["-o", "pipefail", "-c", script])).end()
    }

    /// Founds a network. The node's folder is `name`.
    pub fn found(&self, name: &str, options: &str) -> Node {
        let mut command = self.command(RIDE_NODE);
        command.args(["join", "--dir", name, "--listen", "127.0.0.1:0", "--exit-with-stdin"]);
        let mut process = Process::spawn(command.args(options.split_whitespace()).stdin(Stdio::piped()));
        until(&format!("node {name} is a member"), || {
            assert!(process.is_running(), "node {name} ended: {}", process.stderr());
            self.has(&format!("{name}/ticket"))
        });
        Node { dir: name.to_owned(), process }
    }

    pub fn join(&self, name: &str, member: &Node, options: &str) -> Node {
        self.found(name, &format!("{}/ticket {options}", member.dir))
    }

    /// Nodes `n0`, `n1` and so on, which all know each other.
    pub fn network(&self, count: usize, options: &str) -> Vec<Node> {
        let mut nodes = vec![self.found("n0", options)];
        for n in 1..count {
            nodes.push(self.join(&format!("n{n}"), &nodes[0], options));
        }
        nodes.iter().for_each(|node| self.await_members(node, count));
        nodes
    }

    #[track_caller]
    pub fn await_members(&self, node: &Node, count: usize) {
        let members = || self.ride(&format!("nodes --json --dir {}", node.dir)).exits(0).json();
        until(&format!("{} sees {count} members", node.dir), || members().as_array().unwrap().len() == count);
    }

    /// Submits a program without attaching, and gives the job's id.
    #[track_caller]
    pub fn detach(&self, file: &str, node: &Node) -> u64 {
        let ended = self.ride(&format!("submit {file} --detach --dir {}", node.dir)).exits(0);
        ended.stdout.strip_suffix('\n').and_then(|id| id.parse().ok()).expect("the job's id alone")
    }

    #[track_caller]
    pub fn status(&self, job: u64, node: &Node) -> Value {
        self.ride(&format!("status {job} --json --dir {}", node.dir)).exits(0).json()
    }

    pub fn command(&self, program: &str) -> Command {
        let programs = [self.path("../tools"), Path::new(RIDE).parent().unwrap().to_owned()];
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(programs.into_iter().chain(std::env::split_paths(&path))).unwrap();
        let mut command = Command::new(program);
        command.current_dir(self.path("")).stdin(Stdio::null());
        command.env("HERE", self.path("")).env("PATH", path).env("XDG_STATE_HOME", self.path("../state"));
        for inherited in ["RIDE_DIR", "RIDE_TICKET", "RUST_LOG", "CLICOLOR_FORCE"] {
            command.env_remove(inherited);
        }
        command
    }
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.process_group(0).spawn().unwrap(), stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Signals its whole process group, as a terminal does.
    pub fn press_ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    /// Sends SIGKILL to this process alone.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// If it hangs, it is killed and has no exit code.
    pub fn end(mut self) -> Ended {
        let code = if eventually(|| !self.is_running()) { self.child.wait().unwrap().code() } else { None };
        Ended { code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Checks standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "standard error lacks {text:?}:\n{}", self.stderr);
        self
    }

    /// Checks standard output.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "standard output lacks {text:?}:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Standard output, which must be one line.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.stdout.lines().count(), 1, "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// How many closures each node ran, from a job's JSON.
pub fn shares(job: &Value) -> Vec<u64> {
    job["nodes"].as_array().unwrap().iter().map(|node| node["ran"].as_u64().unwrap()).collect()
}

/// Whether any process holds a lock on the file.
pub fn is_locked(path: &Path) -> bool {
    File::open(path).unwrap().try_lock().is_err()
}

#[track_caller]
pub fn until(what: &str, holds: impl FnMut() -> bool) {
    assert!(eventually(holds), "gave up waiting until {what}");
}

fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
    true
}
