//! Where a log stands among those of other nodes.

use std::time::SystemTime;

use ride_closure::{Code, Value};
use ride_site::Task;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// When the closure first printed, since the Unix epoch by its node's clock.
    pub micros: u64,
    /// That of its innermost loop.
    pub round: Option<i64>,
    /// Its loop, if that stands at the top of the program and so counts its rounds only once.
    pub top_loop: Option<usize>,
}

impl Turn {
    pub(super) fn now() -> Self {
        let micros = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        Self { micros, ..Self::default() }
    }

    pub(super) fn of(Task { plan, rule, binding, .. }: &Task) -> Self {
        let rule = &plan.rules[*rule];
        let round = match rule.round().and_then(|variable| binding.get(variable)) {
            Some(&Some(Value::Int(round))) => Some(round),
            _ => None,
        };
        let is_top = |&id: &usize| {
            plan.rules.get(id).is_some_and(|it| matches!(it.code, Code::Loop { .. }) && it.within.is_none())
        };
        Self { round, top_loop: rule.within.filter(is_top), ..Self::now() }
    }

    /// Clocks differ between machines, so they decide only where rounds cannot.
    pub fn precedes(&self, other: &Self) -> bool {
        match self.top_loop.is_some() && self.top_loop == other.top_loop {
            true => (self.round, self.micros) < (other.round, other.micros),
            false => self.micros < other.micros,
        }
    }
}
