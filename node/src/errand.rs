//! A program from the network's settings. A supervisor runs it, so none of its processes outlives the node.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use ride_executors::{End, Launch, Supervisor};
use ride_monitor::config::Program;

const SCRIPTS: &str = "scripts";
const EXCERPT_CHARS: usize = 160;
/// Between two reads of a program's standard error, so that a flood there costs the node little.
const READ_PAUSE: Duration = Duration::from_millis(20);
const LAST_WORDS_WAIT: Duration = Duration::from_secs(1);

pub struct Errand {
    /// That of its script's file.
    pub name: String,
    pub program: Program,
    /// The node's folder, as an absolute path. The program runs there.
    pub dir: PathBuf,
    pub variables: Vec<(String, String)>,
    /// Whether it lasts as long as what it leaves in the background, as a mailer may.
    pub awaits_children: bool,
}

/// Dropping the supervisor ends the program.
pub struct Started {
    pub supervisor: Supervisor,
    pub input: File,
    pub output: File,
    pub errors: File,
}

impl Errand {
    pub fn start(&self) -> io::Result<Started> {
        use ride_executors::Program::{Command, Shell};
        let program = match self.program.clone() {
            Program::Shell(text) => Shell(text),
            Program::Command(name, arguments) => Command { name: name.into(), arguments },
            Program::Script { text, interpreter, argument } => {
                fs::create_dir_all(self.dir.join(SCRIPTS))?;
                let path = format!("{SCRIPTS}/{}", self.name);
                fs::write(self.dir.join(&path), text)?;
                Command { name: interpreter.into(), arguments: argument.into_iter().chain([path]).collect() }
            }
        };
        let launch = Launch {
            program: if self.awaits_children { with_its_children(program) } else { program },
            via: None,
            folder: self.dir.clone().into(),
            environment: Vec::new(),
            variables: self.variables.clone(),
            mounts: Vec::new(),
            cpus: Vec::new(),
            memory: None,
            is_measured: false,
        };
        let mut supervisor = Supervisor::start()?;
        let [input, output, errors] = supervisor.run_piped(&launch)?.map(File::from);
        Ok(Started { supervisor, input, output, errors })
    }
}

/// They inherit a pipe, whose reader ends with the last of them.
fn with_its_children(program: ride_executors::Program) -> ride_executors::Program {
    use ride_executors::Program::{Command, Shell};
    let strict = |text: &str| ["-euo", "pipefail", "-c", text].map(str::to_owned).to_vec();
    let (name, arguments) = match program {
        Shell(text) => ("bash".to_owned(), strict(&text)),
        Command { name, arguments } => (name.to_string_lossy().into_owned(), arguments),
    };
    let wrapper = strict(r#""$@" 9>&1 >/dev/null | cat"#);
    Command { name: "bash".into(), arguments: [wrapper, vec!["ride".to_owned(), name], arguments].concat() }
}

/// Empties a stream on a thread of its own, which at the end sends the last line that was not blank.
pub fn last_line(mut stream: File) -> Receiver<String> {
    let (tell, told) = mpsc::channel();
    let drain = move || {
        let (mut chunk, mut tail) = (vec![0; 64 << 10], Vec::new());
        while let Ok(length @ 1..) = stream.read(&mut chunk) {
            tail.extend_from_slice(&chunk[..length]);
            tail.drain(..tail.len().saturating_sub(4096));
            thread::sleep(READ_PAUSE);
        }
        tell.send(excerpt(String::from_utf8_lossy(&tail).trim_end().lines().next_back().unwrap_or_default()))
            .ok()
    };
    thread::Builder::new().name("errand".into()).spawn(drain).ok();
    told
}

/// How a program ended, with the [`last_line`] of its standard error.
pub fn outcome(end: &End, last_words: &Receiver<String>) -> String {
    let words = last_words.recv_timeout(LAST_WORDS_WAIT).ok().filter(|words| !words.is_empty());
    words.map_or_else(|| end.to_string(), |words| format!("{end}: {words}"))
}

/// The start of a line, fit for a terminal.
pub fn excerpt(line: &str) -> String {
    line.trim().chars().take(EXCERPT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
