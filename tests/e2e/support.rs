//! The one place that starts programs. Whatever a test starts ends with the test, even if it panics.

use std::fmt::{self, Debug, Formatter};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub const RIDE: &str = env!("CARGO_BIN_EXE_ride");
const RIDE_NODE: &str = env!("CARGO_BIN_EXE_ride-node");

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Longer than it takes to evict a silent node. Only waiting shows that something does not happen.
pub const EVICTION_TIME: Duration = Duration::from_secs(15);

/// Closures find these on their `PATH`. They also inherit `$NODE`, their node's folder, and `$NODE_PID`.
const TOOLS: [(&str, &str); 3] = [
    // `await NAME…` returns once the test has made one of those files.
    (
        "await",
        "for _ in $(seq 3000); do for name; do [ -e \"$HERE/$name\" ] && exit; done; sleep 0.05; done; exit 1",
    ),
    // `meet N [PLACE]` returns once closures on N different nodes have called it.
    (
        "meet",
        "place=$HERE/${2-met}; mkdir -p \"$place\"; touch \"$place/$RIDE_NODE\"
         for _ in $(seq 3000); do [ $(ls \"$place\" | wc -l) -ge $1 ] && exit; sleep 0.05; done; exit 1",
    ),
    // `note NAME` counts a run, for `Desk::runs`.
    ("note", "echo \"$1 ${NODE-}\" >> \"$HERE/runs\""),
];

/// An empty folder to work in, and a user with no node.
pub struct Desk {
    root: TempDir,
    /// The process in whose network namespace this user's commands run.
    pub inside: Option<Pid>,
}

/// A program that is running.
pub struct Process {
    child: Child,
    /// A node has one, under which its warnings are shown.
    name: Option<String>,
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
    /// What it is started with again. No ticket is among them.
    options: String,
    inside: Option<Pid>,
}

impl Desk {
    pub fn new() -> Self {
        let desk = Self { root: TempDir::new().unwrap(), inside: None };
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
    #[track_caller]
    pub fn found(&self, name: &str, options: &str) -> Node {
        let mut node = self.launch(name, options, "", None);
        self.await_ticket(&mut node);
        node
    }

    #[track_caller]
    pub fn join(&self, name: &str, member: &Node, options: &str) -> Node {
        let mut node = self.launch(name, options, &format!("{}/ticket", member.dir), None);
        self.await_ticket(&mut node);
        node
    }

    /// Starts a node and does not wait for it. The arguments in `once` are left out when it starts again.
    pub fn launch(&self, name: &str, options: &str, once: &str, inside: Option<Pid>) -> Node {
        let _ = fs::remove_file(self.path(&format!("{name}/ticket")));
        let mut command = self.command_inside("sh", inside);
        command.args(["-c", "exec env NODE_PID=$$ \"$@\"", "sh", RIDE_NODE]);
        command.args(["join", "--dir", name, "--exit-with-stdin"]);
        if inside.is_none() {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        command.args(options.split_whitespace()).args(once.split_whitespace());
        command.env("NODE", name).env("RUST_LOG", std::env::var_os("RUST_LOG").unwrap_or("warn".into()));
        let mut process = Process::spawn(command.stdin(Stdio::piped()));
        process.name = Some(name.to_owned());
        Node { dir: name.to_owned(), process, options: options.to_owned(), inside }
    }

    /// Starts a node that has ended again, with no ticket, and does not wait for it.
    #[track_caller]
    pub fn relaunch(&self, node: &mut Node, once: &str) {
        assert!(!node.process.is_running());
        *node = self.launch(&node.dir, &node.options, once, node.inside);
    }

    /// Starts nodes that have ended again, all at once, and waits until they are members.
    #[track_caller]
    pub fn restart(&self, nodes: &mut [Node]) {
        nodes.iter_mut().for_each(|node| self.relaunch(node, ""));
        nodes.iter_mut().for_each(|node| self.await_ticket(node));
    }

    #[track_caller]
    pub fn await_ticket(&self, Node { dir, process, .. }: &mut Node) {
        until(&format!("node {dir} is a member"), || {
            assert!(process.is_running(), "node {dir} ended: {}", process.stderr());
            self.has(&format!("{dir}/ticket"))
        });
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

    /// The live members, or none while the node has no majority.
    pub fn members(&self, node: &Node) -> Vec<Value> {
        let ended = self.ride(&format!("nodes --json --dir {}", node.dir));
        if ended.code == Some(3) { Vec::new() } else { ended.exits(0).json().as_array().unwrap().clone() }
    }

    #[track_caller]
    pub fn await_members(&self, node: &Node, count: usize) {
        until(&format!("{} sees {count} members", node.dir), || self.members(node).len() == count);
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
        self.command_inside(program, self.inside)
    }

    /// A command that runs in the user and network namespaces of a process, if one is given.
    pub fn command_inside(&self, program: &str, inside: Option<Pid>) -> Command {
        let programs = [self.path("../tools"), Path::new(RIDE).parent().unwrap().to_owned()];
        let path = std::env::var_os("PATH").unwrap_or_default();
        // `ip` and `nft` are not on an ordinary user's path.
        let path = programs.into_iter().chain(std::env::split_paths(&path)).chain(["/usr/sbin".into()]);
        let path = std::env::join_paths(path).unwrap();
        let mut command = Command::new(if inside.is_some() { "nsenter" } else { program });
        if let Some(pid) = inside {
            command.args([
                "--user",
                "--net",
                "--preserve-credentials",
                "--target",
                &pid.to_string(),
                program,
            ]);
        }
        command.current_dir(self.path("")).stdin(Stdio::null());
        command.env("HERE", self.path("")).env("PATH", path).env("XDG_STATE_HOME", self.path("../state"));
        command.env("XDG_CACHE_HOME", self.path("../cache"));
        command.env("XDG_CONFIG_HOME", self.path("../config"));
        for inherited in ["RIDE_CONFIG", "RIDE_DIR", "RIDE_TICKET", "RUST_LOG", "CLICOLOR_FORCE"] {
            command.env_remove(inherited);
        }
        command
    }
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.process_group(0).spawn().unwrap(), name: None, stdout, stderr }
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

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Signals this process alone.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Sends a signal, after which the process must end in good order.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        until("the process ends", || !self.is_running());
        assert_eq!(self.child.wait().unwrap().code(), Some(0), "{}", self.stderr());
    }

    /// Signals its whole process group, as a terminal does.
    pub fn press_ctrl_c(&self) {
        kill_process_group(self.pid(), Signal::INT).unwrap();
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

impl Debug for Process {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_deref().unwrap_or("a process"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = kill_process_group(self.pid(), Signal::KILL);
            let _ = self.child.wait();
        }
        // The harness shows this only if the test fails.
        if let Some(name) = &self.name {
            eprintln!("--- {name} said:\n{}", self.stderr());
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{:.2000}\n{}", self.stdout, self.stderr);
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

/// Tells the same story for each case, side by side, since stories of faults mostly wait.
pub fn each<T: Debug + Send>(cases: impl IntoIterator<Item = T>, story: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            let name = format!("{} with {case:?}", std::thread::current().name().unwrap_or_default());
            std::thread::Builder::new().name(name).spawn_scoped(scope, || story(case)).unwrap();
        }
    });
}

/// Says past the harness's capture that this machine cannot run the test. Under `scripts/test` that fails it.
#[track_caller]
pub fn skip(why: &str) {
    assert!(std::env::var_os("RIDE_TEST_NO_SKIP").is_none(), "this test cannot run, since {why}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr()
        .write_all(format!("\nSKIPPED, NOT PASSED: {test}, since {}\n", why.trim()).as_bytes())
        .unwrap();
}

/// What `seq LAST` prints.
pub fn lines(last: u32) -> String {
    (1..=last).map(|line| format!("{line}\n")).collect()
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
        pause = (pause * 2).min(Duration::from_millis(100));
    }
    true
}
