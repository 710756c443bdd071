//! A store, logs and a runner in a folder, and tasks to give them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use ride_closure::{
    Claim, Code, CodeFile, Expr, Family, Name, Options, Output, Piece, Plan, Role, Rule, Segment, Template,
    Text, Value,
};
use ride_monitor::usage::Usage;
use ride_node::equipment::Equipment;
use ride_node::local::{self, Finished, Logs, Runner, Store};
use ride_overlay::{Member, NodeId};
use ride_site::{AttemptId, Berth, Block, Fault, Input, JobId, Made, Outcome, Task};
use tempfile::TempDir;

pub const JOB: JobId = JobId(7);
pub const NODE: &str = "0000000000ab (testhost)";
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Bench {
    pub runner: Runner,
    pub store: Arc<Store>,
    pub logs: Arc<Logs>,
    outcomes: Receiver<Finished>,
    pub dir: PathBuf,
    /// For files outside the node's folder. Code finds it as `$OUTSIDE`.
    pub outside: TempDir,
}

pub fn member(boot: u64) -> Member {
    Member { boot, slots: 2, ..Member::new(NodeId(0xab), "0", "testhost") }
}

impl Bench {
    pub fn new() -> Self {
        Self::with(None, u64::MAX)
    }

    pub fn with(dir: Option<&Path>, log_cap: u64) -> Self {
        let outside = TempDir::new().unwrap();
        let dir = dir.map_or(outside.path().join("a node, with: odd\\name"), Path::to_owned);
        Self::equipped(dir, log_cap, outside, Equipment::survey())
    }

    pub fn equipped(dir: PathBuf, log_cap: u64, outside: TempDir, equipment: Equipment) -> Self {
        let (store, _) = Store::open(&dir, &member(1), &[]).unwrap();
        let logs = Logs::with_cap(&dir, log_cap).unwrap();
        let (sender, outcomes) = mpsc::channel();
        let finished = move |batch: Vec<Finished>| batch.into_iter().for_each(|one| drop(sender.send(one)));
        let runner =
            Runner::new(&dir, &member(1), Arc::new(equipment), store.clone(), logs.clone(), None, finished)
                .unwrap();
        Self { runner, store, logs, outcomes, dir, outside }
    }

    pub fn start(&self, closure: Closure) -> AttemptId {
        self.start_batch([closure])[0]
    }

    /// The closures differ only in their bindings and inputs.
    pub fn start_batch(&self, closures: impl IntoIterator<Item = Closure>) -> Vec<AttemptId> {
        static ATTEMPTS: AtomicU64 = AtomicU64::new(0);
        let mut tasks = Vec::from_iter(closures.into_iter().map(|closure| closure.0));
        let mut plan = tasks[0].plan.clone();
        let outside = ("OUTSIDE".to_owned(), self.outside.path().display().to_string());
        Arc::make_mut(&mut plan).rules[0].params.push(outside);
        for task in &mut tasks {
            (task.attempt, task.plan) = (AttemptId(ATTEMPTS.fetch_add(1, Ordering::Relaxed)), plan.clone());
        }
        let attempts = tasks.iter().map(|task| task.attempt).collect();
        self.runner.start(tasks);
        attempts
    }

    pub fn next(&self) -> (AttemptId, Outcome) {
        let Finished { attempt, outcome, .. } = self.outcomes.recv_timeout(PATIENCE).expect("an outcome");
        (attempt, outcome)
    }

    /// What a closure that succeeds has used.
    #[track_caller]
    pub fn usage(&self, closure: Closure) -> Usage {
        self.start(closure);
        let Finished { outcome, usage, .. } = self.outcomes.recv_timeout(PATIENCE).expect("an outcome");
        assert!(matches!(outcome, Outcome::Made(_)), "{outcome:?}");
        usage
    }

    pub fn run(&self, closure: Closure) -> Outcome {
        let attempt = self.start(closure);
        let (finished, outcome) = self.next();
        assert_eq!(finished, attempt);
        outcome
    }

    #[track_caller]
    pub fn made(&self, closure: Closure) -> Vec<Made> {
        match self.run(closure) {
            Outcome::Made(made) => made,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn fault(&self, closure: Closure) -> Fault {
        failure(self.run(closure))
    }

    #[track_caller]
    pub fn block(&self, closure: Closure) -> Block {
        match &self.made(closure)[..] {
            [Made::One(block)] => block.clone(),
            made => panic!("{made:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self, closure: Closure) -> String {
        self.read(&self.block(closure))
    }

    /// A file's text. A stored one is checked against its digest.
    pub fn read(&self, block: &Block) -> String {
        let mut bytes = Vec::new();
        match block {
            Block::Inline { bytes: inline, .. } => bytes.extend_from_slice(inline),
            Block::Stored(stored) => {
                local::unpack_to_writer(stored, &self.stream(block)[..], &mut bytes).unwrap()
            }
            Block::Linked(linked) => panic!("code made {linked:?}"),
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn stream(&self, block: &Block) -> Vec<u8> {
        let mut stream = Vec::new();
        self.store.send(block.stored().unwrap().id, &mut stream).unwrap();
        stream
    }

    pub fn stored_files(&self) -> Vec<PathBuf> {
        list(&self.dir.join("blocks"))
    }

    /// Waits for the line that code writes to a file in `$OUTSIDE`.
    pub fn await_line(&self, name: &str) -> String {
        await_line(&self.outside.path().join(name))
    }
}

#[track_caller]
pub fn failure(outcome: Outcome) -> Fault {
    match outcome {
        Outcome::Failed(fault) => fault,
        other => panic!("the outcome is {other:?}"),
    }
}

pub fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

pub fn await_line(path: &Path) -> String {
    let read = || std::fs::read_to_string(path).unwrap_or_default();
    eventually("the code writes its line", || read().ends_with('\n'));
    read()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let pause = Duration::from_millis(10);
    let held = (0..PATIENCE.as_millis() / pause.as_millis()).any(|_| {
        holds() || {
            std::thread::sleep(pause);
            false
        }
    });
    assert!(held, "never: {what}");
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{message:?} lacks {part:?}");
    }
}

/// The one closure of a plan with one rule.
#[derive(Clone)]
pub struct Closure(pub Task);

/// Shell code with the one result `Out`.
pub fn shell(text: &str) -> Closure {
    code(Code::Shell { text: text.into(), files: Vec::new() })
}

/// The function `f` of a `tasks.py`, with the one result `Out`.
pub fn python(text: &str) -> Closure {
    let mut closure = code(Code::Call {
        executor: "python".into(),
        text: "tasks.py:f".into(),
        main: Some(0),
        entry: Some("f".into()),
        files: vec![0],
    });
    let file = CodeFile {
        name: "tasks.py".into(),
        path: "tasks.py".into(),
        params: Vec::new(),
        is_only_named: true,
    };
    Arc::make_mut(&mut closure.0.plan).code_files.push(file);
    closure.0.code_files =
        Arc::new([inline(&format!("import os, sys, time\nfrom pathlib import Path\n{text}\n"))]);
    closure
}

pub fn code(code: Code) -> Closure {
    let rule = Rule {
        line: 1,
        title: "title".into(),
        variables: Vec::new(),
        binders: Vec::new(),
        filter: None,
        results: Vec::new(),
        alternatives: vec![Vec::new()],
        input_locals: Vec::new(),
        code,
        params: Vec::new(),
        options: Options::default(),
        claim: Claim::Pattern,
        feeders: Vec::new(),
        stratum: 0,
        ..Rule::default()
    };
    let plan = Plan { file: "main.ride".into(), rules: vec![rule], ..Plan::default() };
    let task = Task {
        lineage: 0,
        attempt: AttemptId(0),
        job: JOB,
        plan: Arc::new(plan),
        rule: 0,
        binding: Default::default(),
        try_number: 0,
        alternative: 0,
        inputs: Vec::new(),
        code_files: Arc::new([]),
        code: 0,
        berth: Arc::new(Berth { cores: 1, ..Default::default() }),
        keep_folder: false,
        is_measured: true,
        is_confined: false,
        limit: None,
        team: None,
    };
    Closure(task).results("Out")
}

impl Closure {
    /// Replaces the results with names such as `A B.1 Maybe? Chunk.*`.
    pub fn results(mut self, names: &str) -> Self {
        let mut result = |name: &str| {
            let (template, family) = self.template(name.trim_end_matches('?'));
            Output { template, optional: name.ends_with('?'), local: literal(&family) }
        };
        self.rule().results = names.split(' ').map(&mut result).collect();
        self
    }

    pub fn input(mut self, local: &str, block: &Block) -> Self {
        let (template, _) = self.template("Input");
        self.add_input(template, local, Input::One(block.clone()))
    }

    /// Gathers `Part.*`, or `Part.*.*` if the entries' segments are given as `a|b`.
    pub fn gather(mut self, local: &str, entries: &[(&str, Block)]) -> Self {
        let segments = entries.first().map_or(1, |(name, _)| name.split('|').count());
        let (template, _) = self.template(&format!("Part{}", ".*".repeat(segments)));
        let name = |name: &str| Name {
            family: template.family,
            segments: name.split('|').map(Value::text).collect(),
        };
        let entries = entries.iter().map(|(entry, block)| (name(entry), block.clone())).collect();
        self.add_input(template, local, Input::Many(Arc::new(entries)))
    }

    /// Gathers through the one `*` of a `find` or an `@` name.
    pub fn gather_as(self, role: Role, local: &str, entries: &[(&str, Block)]) -> Self {
        let mut closure = self.gather(local, entries);
        let template = closure.rule().alternatives[0].last_mut().unwrap();
        template.segments.truncate(1);
        let family = template.family;
        Arc::make_mut(&mut closure.0.plan).roles.insert(family, role);
        closure
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.rule().variables.push(name.into());
        self.0.binding.push(Some(Value::text(value)));
        self
    }

    pub fn berth(mut self, berth: Berth) -> Self {
        self.0.berth = Arc::new(berth);
        self
    }

    pub fn rule(&mut self) -> &mut Rule {
        &mut Arc::make_mut(&mut self.0.plan).rules[0]
    }

    fn add_input(mut self, template: Template, local: &str, input: Input) -> Self {
        self.rule().alternatives[0].push(template);
        self.rule().input_locals.push(literal(local));
        self.0.inputs.push(input);
        self
    }

    fn template(&mut self, name: &str) -> (Template, String) {
        let mut words = name.split('.');
        let family = words.next().unwrap().to_owned();
        let segment =
            |word| if word == "*" { Segment::Star } else { Segment::One(Expr::constant(Value::text(word))) };
        let families = &mut Arc::make_mut(&mut self.0.plan).families;
        families.push(family.clone());
        (
            Template { family: Family(families.len() as u32 - 1), segments: words.map(segment).collect() },
            family,
        )
    }
}

fn literal(text: &str) -> Text {
    Text(vec![Piece::Literal(text.into())])
}

pub fn inline(text: &str) -> Block {
    Block::inline(text.as_bytes())
}
