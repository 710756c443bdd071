//! Closures that code publishes at run time.

use crate::{Plan, RuleId, Value};

/// The closure that published a text.
pub struct Publisher<'a> {
    pub plan: &'a Plan,
    pub rule: RuleId,
    pub binding: &'a [Option<Value>],
    pub alternative: usize,
    /// For each result, whether the code wrote it.
    pub written: &'a [bool],
    /// The plan whose params and code files are visible.
    pub setting: &'a Plan,
    /// Whether the job's program mentions this family without opening it.
    pub is_closed: &'a dyn Fn(&str) -> bool,
}

/// Checks a published text and makes its plan.
pub fn publish(_text: &str, _publisher: &Publisher<'_>) -> Result<Plan, String> {
    Err("this version does not support published closures".to_owned())
}
