//! Programs that are ready to be submitted in a simulated world.

use std::sync::Arc;

use ride_closure::{Compiled, Diagnostics, Host, MemoryHost, Plan, compile, compile_open, parse_name};
use ride_site::TypedName;

use crate::evaluate::{TooLarge, evaluate};

/// The checkers keep every closure's history, so memory runs out before this. It stops a program that never ends.
pub const CLOSURES_MAX: usize = 32_000_000;

/// The same for a program in memory, which is generated or a test's.
const SMALL_CLOSURES_MAX: usize = 4_000_000;

const FILE: &str = "main.ride";

#[derive(Clone, Debug)]
pub struct Program {
    pub text: String,
    pub plan: Arc<Plan>,
    /// The paths that the terminal loads at submission.
    pub loads: Vec<String>,
    /// About how many closures it has.
    pub closures: usize,
    /// The disk that it was compiled on, if that is in memory, so that it can be edited and compiled again.
    disk: Option<MemoryHost>,
}

/// What a terminal brings to an open job.
#[derive(Clone, Debug)]
pub enum Addition {
    /// Files under `large/` are large.
    Put { name: TypedName, path: String },
    /// It is compiled as an open job is.
    Program(Program),
}

#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("{0}")]
    Refused(Diagnostics),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

impl Program {
    pub fn compile(
        file: &str,
        text: &str,
        sets: &[(String, String)],
        host: &mut dyn Host,
    ) -> Result<Self, ProgramError> {
        Self::new(text, compile(file, text, sets, host), None, CLOSURES_MAX)
    }

    pub fn in_memory(text: &str, mut disk: MemoryHost) -> Result<Self, ProgramError> {
        Self::new(text, compile(FILE, text, &[], &mut disk), Some(disk), SMALL_CLOSURES_MAX)
    }

    /// The program of an open job, or one to add to it.
    pub fn open(file: &str, text: &str, mut disk: MemoryHost) -> Result<Self, ProgramError> {
        Self::new(text, compile_open(file, text, &[], &mut disk), Some(disk), SMALL_CLOSURES_MAX)
    }

    /// The same program with another text, unless that is refused or far larger, as a loop without its step is.
    pub(crate) fn edited(&self, text: &str) -> Option<Self> {
        let mut disk = self.disk.clone()?;
        let compile = if self.plan.is_open { compile_open } else { compile };
        Self::new(text, compile(&self.plan.file, text, &[], &mut disk), Some(disk), self.closures * 4 + 500)
            .ok()
    }

    fn new(
        text: &str,
        compiled: Result<Compiled, Diagnostics>,
        disk: Option<MemoryHost>,
        limit: usize,
    ) -> Result<Self, ProgramError> {
        let Compiled { plan, loads, .. } = compiled.map_err(ProgramError::Refused)?;
        let plan = Arc::new(plan);
        let closures = evaluate(&plan, &[], None, limit)?.closures.len();
        Ok(Self { text: text.to_owned(), plan, loads, closures, disk })
    }

    /// Where the simulated terminal finds the code files. They count as large.
    pub(crate) fn code_paths(&self) -> impl Iterator<Item = String> {
        self.plan.code_files.iter().map(|file| format!("large/{}", file.path))
    }

    /// All that goes with it when it is submitted.
    pub(crate) fn paths(&self) -> Vec<String> {
        self.code_paths().chain(self.loads.iter().cloned()).collect()
    }
}

impl Addition {
    /// `name` is as a user types it, and must be one.
    pub fn put(name: &str, path: &str) -> Self {
        let (family, segments) = parse_name(name).unwrap_or_else(|error| panic!("{error}"));
        Self::Put { name: TypedName { family, segments }, path: path.to_owned() }
    }

    /// A batch of events as a watch sends it: names with the paths of their bytes.
    pub fn news(blocks: &[(String, String)]) -> Self {
        let (mut plan, mut text) = (Plan::news("watch"), String::new());
        for (name, path) in blocks {
            let (family, segments) = parse_name(name).unwrap_or_else(|error| panic!("{error}"));
            plan.bring(&family, &segments, Some(path));
            text += &format!("{name} : home.'load {path}'; # news\n");
        }
        let loads = blocks.iter().map(|(_, path)| path.clone()).collect();
        Self::Program(Program { text, plan: Arc::new(plan), loads, closures: blocks.len(), disk: None })
    }
}
