//! Walking a rule's `for` clauses one binding at a time, so that a range never has to be expanded whole.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Binder, Binding, EvalError, Rule, Value};

/// What is left of a walk over some of a rule's binders. It does not apply `where`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cursor {
    start: Binding,
    binding: Binding,
    binders: SmallVec<[usize; 2]>,
    /// The positions still to visit, for each binder that the walk has entered.
    levels: SmallVec<[(i64, i64); 2]>,
    begun: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Binding(Binding),
    /// The walk moved without reaching a binding. This keeps every step short.
    Nothing,
    /// A binder's bounds could not be evaluated under this binding.
    Fault(Binding, EvalError),
}

impl Cursor {
    /// Walks the `binders` of a rule, given by position and in order. A variable that `start` binds keeps its
    /// value: the binder only checks it.
    pub fn new(start: Binding, binders: impl IntoIterator<Item = usize>) -> Self {
        let binders = binders.into_iter().collect();
        Self { binding: start.clone(), start, binders, levels: SmallVec::new(), begun: false }
    }

    /// Walks all the binders.
    pub fn over(rule: &Rule) -> Self {
        Self::new(rule.unbound(), 0..rule.binders.len())
    }

    /// What all its bindings share.
    pub fn start(&self) -> &Binding {
        &self.start
    }

    /// Whether a cursor that came from a peer can walk this rule.
    pub fn fits(&self, rule: &Rule) -> bool {
        let in_rows = |(&binder, &(next, end)): (&usize, &(i64, i64))| match &rule.binders[binder] {
            Binder::Rows { rows, .. } => next >= 0 && end <= rows.len() as i64,
            Binder::List { items, .. } => next >= 0 && end <= items.len() as i64,
            Binder::Range { .. } => true,
        };
        [&self.start, &self.binding].iter().all(|binding| binding.len() == rule.variables.len())
            && self.levels.len() <= self.binders.len()
            && self.binders.iter().all(|&binder| binder < rule.binders.len())
            && self.binders.iter().zip(&self.levels).all(in_rows)
    }

    pub fn step(&mut self, rule: &Rule) -> Option<Step> {
        if !std::mem::replace(&mut self.begun, true) {
            return Some(self.descend(rule));
        }
        while self.levels.last().is_some_and(|(next, end)| next >= end) {
            self.levels.pop();
        }
        let depth = self.levels.len().checked_sub(1)?;
        let position = self.levels[depth].0;
        self.levels[depth].0 += 1;
        match &rule.binders[self.binders[depth]] {
            Binder::Range { variable, .. } => self.binding[*variable] = Some(Value::Int(position)),
            Binder::List { variable, items } => {
                let (earlier, given) = (&items[..position as usize], &self.start[*variable]);
                let is_new = |value: &Value| {
                    given.as_ref().is_none_or(|given| given == value)
                        && earlier.iter().all(|item| item.eval(&self.binding).as_ref() != Ok(value))
                };
                match items[position as usize].eval(&self.binding).ok().filter(is_new) {
                    Some(value) => self.binding[*variable] = Some(value),
                    None => return Some(Step::Nothing),
                }
            }
            Binder::Rows { variables, rows } => {
                for (&variable, value) in variables.iter().zip(&rows[position as usize]) {
                    let earlier = &self.binders[..depth];
                    let bound = self.start[variable].is_some()
                        || earlier.iter().any(|&binder| rule.binders[binder].variables().contains(&variable));
                    if !bound {
                        self.binding[variable] = Some(value.clone());
                    } else if self.binding[variable].as_ref() != Some(value) {
                        return Some(Step::Nothing);
                    }
                }
            }
        }
        Some(self.descend(rule))
    }

    /// Every binding or fault, to the end.
    pub fn walk(mut self, rule: &Rule) -> impl Iterator<Item = Result<Binding, (Binding, EvalError)>> + '_ {
        std::iter::from_fn(move || self.step(rule)).filter_map(|step| match step {
            Step::Binding(binding) => Some(Ok(binding)),
            Step::Nothing => None,
            Step::Fault(binding, error) => Some(Err((binding, error))),
        })
    }

    /// How many positions are left in the binders entered so far: zero only at the end of the walk.
    pub fn positions_left(&self) -> u64 {
        let left = self.levels.iter().map(|&(next, end)| if next < end { end.abs_diff(next) } else { 0 });
        left.fold(u64::from(!self.begun), u64::saturating_add)
    }

    /// Gives away the later `part / whole` of the outermost binder that has positions left, if that is any.
    pub fn split(&mut self, part: u64, whole: u64) -> Option<Self> {
        let depth = self.levels.iter().position(|(next, end)| next < end)?;
        let (next, end) = self.levels[depth];
        let (left, part, whole) =
            (u128::from(end.abs_diff(next)), u128::from(part.min(whole)), u128::from(whole));
        let given = (left * part + whole / 2).checked_div(whole).filter(|&given| given > 0)?;
        let middle = end.saturating_sub_unsigned(given as u64);
        let mut other = self.clone();
        other.levels.truncate(depth + 1);
        other.levels[depth].0 = middle;
        self.levels[depth].1 = middle;
        Some(other)
    }

    fn descend(&mut self, rule: &Rule) -> Step {
        let Some(&binder) = self.binders.get(self.levels.len()) else {
            return Step::Binding(self.binding.clone());
        };
        let level = match &rule.binders[binder] {
            Binder::Rows { rows, .. } => (0, rows.len() as i64),
            Binder::List { items, .. } => {
                match items.iter().find_map(|item| item.eval(&self.binding).err()) {
                    Some(error) => return Step::Fault(self.binding.clone(), error),
                    None => (0, items.len() as i64),
                }
            }
            Binder::Range { variable, start, end } => {
                let bounds =
                    start.eval_int(&self.binding).and_then(|a| Ok((a, end.eval_int(&self.binding)?)));
                match (bounds, &self.start[*variable]) {
                    (Err(error), _) => return Step::Fault(self.binding.clone(), error),
                    (Ok(bounds), None) => bounds,
                    (Ok((a, b)), Some(Value::Int(given))) if (a..b).contains(given) => (*given, given + 1),
                    (Ok(_), Some(_)) => (0, 0),
                }
            }
        };
        self.levels.push(level);
        Step::Nothing
    }
}
