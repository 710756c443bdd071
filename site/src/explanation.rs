//! What `why` answers. Each answer tells of one block; a terminal follows its leads to tell the whole story.

use std::time::Duration;

use ride_closure::Rule;
use serde::{Deserialize, Serialize};

use crate::{Fault, TypedName};

/// The cause of a failure that is not the closure's own.
pub const LOST_IN_PUBLICATION: &str = "a closure that it published failed or is stuck";

/// How a block was made, or what it waits for.
///
/// For a pattern it tells of one matching block that is not made, preferably one whose closure failed or runs. If no site
/// knows of any, `name` is the pattern, and the leads are the inputs of the rules that could make one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub name: String,
    pub state: BlockState,
    /// The line and binding of its closure, or of each rule that could make it.
    pub closures: Vec<String>,
    pub node: Option<String>,
    /// Some of the inputs that its closure has or had.
    pub inputs: Vec<String>,
    /// Some of the inputs that its closure lacks, or if it is ready the kind of node.
    pub waits_for: Vec<String>,
    pub size: Option<u64>,
    /// How long its code ran, or has run.
    pub elapsed: Option<Duration>,
    /// With the state `Skipped`, it was tolerated.
    pub fault: Option<Fault>,
    /// Some of what keeps the block from being freed, each as a phrase: `main.ride:4 with i = 2, which is running`.
    pub held_by: Vec<String>,
    /// The inputs that its closure lacks, or else those that it had.
    pub leads: Vec<Lead>,
    /// Where a load read it.
    pub path: Option<String>,
    /// What runs its failed closure again by hand, on its node.
    pub script: Option<String>,
    /// Why it is skipped or unknown, if that has not to do with its inputs.
    pub remark: Option<String>,
    /// In a job with `--resume`, for users' code: whether an earlier job's result served.
    pub reuse: Option<Provenance>,
    /// All that a reuse of its closure depends on, but for its inputs.
    pub ingredients: Vec<Ingredient>,
}

/// An input of the closure that is explained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lead {
    /// `Part.3`, `Part.(0..8)`.
    pub shown: String,
    /// What to ask next, if the job has a name for it. It may be a pattern.
    pub name: Option<TypedName>,
    pub is_star: bool,
    /// Of its content, if that is remembered.
    pub digest: Option<u64>,
    /// For a gather that has fired: how many entries it had, and the first of them with their digests.
    pub gathered: Option<u64>,
    pub entries: Vec<(TypedName, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Provenance {
    Reused,
    /// It found no receipt to use.
    Fresh,
    /// It had a receipt, but a result was needed whose bytes were gone.
    Remade,
    /// Its closure is forgotten.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ingredient {
    pub kind: IngredientKind,
    pub name: String,
    /// For a code file, its digest. `None` if it is not remembered.
    pub value: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IngredientKind {
    Code,
    CodeFile,
    Param,
    Variable,
    /// A value of `with`.
    Setting,
    Locals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BlockState {
    /// No rule has a result of that name.
    Unknown,
    /// No site can tell: the job has too many closures to remember, or one of its nodes is gone.
    Forgotten,
    /// Its closure lacks inputs. If the job has ended, they never came.
    Waiting,
    /// Its closure waits for a slot.
    Ready,
    Running,
    /// Its closure is a scatter that left no entry of this name.
    Unwritten,
    Skipped,
    Failed,
    Made,
}

impl Lead {
    /// One of which only the name is known.
    pub fn to(name: TypedName) -> Self {
        let shown = name.to_string();
        Self { shown, name: Some(name), is_star: false, digest: None, gathered: None, entries: Vec::new() }
    }
}

impl Fault {
    /// The script that the node leaves in a kept folder, for the executors whose code can run by hand.
    pub(crate) fn script(&self, rule: &Rule) -> Option<String> {
        let has_script = rule.codes().all(|code| matches!(code.executor(), Some("linux" | "c" | "python")));
        self.folder.as_ref().filter(|_| has_script).map(|folder| format!("{folder}/rerun.sh"))
    }
}
