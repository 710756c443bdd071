//! Programs that are ready to be submitted in a simulated world.

use std::sync::Arc;

use ride_closure::{Diagnostics, Host, MemoryHost, Plan};

use crate::evaluate::{TooLarge, evaluate};

/// The checkers keep every closure's history in memory.
pub const CLOSURES_MAX: usize = 2_000_000;

#[derive(Clone, Debug)]
pub struct Program {
    pub text: String,
    pub plan: Arc<Plan>,
    /// The paths that the terminal loads at submission.
    pub loads: Vec<String>,
    /// About how many closures it has.
    pub closures: usize,
    /// The disk that it was compiled on, if that is in memory, so that it can be edited and compiled again.
    pub(crate) disk: Option<MemoryHost>,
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
        let compiled = ride_closure::compile(file, text, sets, host).map_err(ProgramError::Refused)?;
        let closures = evaluate(&compiled.plan, None, CLOSURES_MAX)?.closures.len();
        Ok(Self {
            text: text.to_owned(),
            plan: compiled.plan.into(),
            loads: compiled.loads,
            closures,
            disk: None,
        })
    }

    /// Where the simulated terminal finds the code files. They count as large.
    pub(crate) fn code_paths(&self) -> impl Iterator<Item = String> {
        self.plan.code_files.iter().map(|file| format!("large/{}", file.path))
    }

    pub fn in_memory(text: &str, mut disk: MemoryHost) -> Result<Self, ProgramError> {
        let program = Self::compile("main.ride", text, &[], &mut disk)?;
        Ok(Self { disk: Some(disk), ..program })
    }
}
