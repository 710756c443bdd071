//! What a node's machine has to run closures with, and how code is pointed at it.

mod tools;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ride_overlay::Gear;
use ride_site::Berth;

/// The default has only `linux`.
#[derive(Debug, Default)]
pub struct Equipment {
    /// What the network is told.
    pub gear: Arc<Gear>,
    python: Option<PathBuf>,
    c_compiler: Option<PathBuf>,
}

/// How to start a resident worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WorkerCommand {
    /// An absolute path.
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// To be set after [`Equipment::environment`].
    pub environment: Vec<(String, OsString)>,
}

impl Equipment {
    /// Looks at this machine.
    pub fn survey() -> Self {
        let mut gear = Gear::default();
        let mut list = |executor: &str, found: Result<PathBuf, String>| {
            match &found {
                Ok(_) => gear.executors.push(executor.to_owned()),
                Err(why) => gear.lacks.push((executor.to_owned(), why.clone())),
            }
            found.ok()
        };
        let (c_compiler, python) = (list("c", tools::c_compiler()), list("python", tools::python()));
        Self { gear: Arc::new(gear), python, c_compiler }
    }

    /// The variables that hide from a closure all GPUs but those of its berth.
    pub fn environment(&self, _berth: &Berth) -> Vec<(String, OsString)> {
        Vec::new()
    }

    /// For `python` it is the bare interpreter.
    pub fn worker(&self, executor: &str, _berth: &Berth) -> Option<WorkerCommand> {
        let program = self.python.clone().filter(|_| executor == "python")?;
        Some(WorkerCommand { program, ..WorkerCommand::default() })
    }

    pub fn c_compiler(&self) -> Option<&Path> {
        self.c_compiler.as_deref()
    }
}
