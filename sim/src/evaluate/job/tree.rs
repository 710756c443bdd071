//! `with fanin`: the code is applied to neighbouring entries, and then to those results, until one call is left.

use std::sync::Arc;

use ride_closure::{Name, Pattern, Rule};

use super::attempt::Ready;
use super::{Given, Group, Job};
use crate::code::{Input, Written};
use crate::evaluate::Fate;

/// What the first call of a closure's code sees.
pub fn first_inputs(rule: &Rule, inputs: &[Input]) -> Vec<Input> {
    match (rule.options.fanin, inputs) {
        (Some(fanin), [Input::Many(entries)]) => {
            vec![Input::Many(Arc::new(entries.iter().take(fanin as usize).cloned().collect()))]
        }
        _ => inputs.to_vec(),
    }
}

/// An entry, or why there is none.
type Branch = (Name, Result<Written, Fate>);

impl Job<'_> {
    /// Decides a closure by one call of its code, or by a tree of them. The last call has the closure's own ticket.
    pub(super) fn reduce(&mut self, ready: &Ready, group: Group, names: Vec<Pattern>) -> (Fate, Vec<Given>) {
        let closure = self.closures[ready.ticket].0.clone();
        let fanin = closure.rule().options.fanin.map_or(usize::MAX, |fanin| fanin as usize);
        let entry = |(name, content): &(Name, crate::code::Content)| {
            (name.clone(), Ok(Written::One(content.clone())))
        };
        let mut level: Vec<Branch> = match &group.inputs[..] {
            [Input::Many(entries)] if entries.len() > fanin => entries.iter().map(entry).collect(),
            _ => return self.call(ready, ready.ticket, group, names),
        };
        let with = |input| Group { inputs: vec![input], ..group };
        while level.len() > fanin {
            let mut call = |branches: &[Branch]| {
                let input = match gather(branches) {
                    Ok(input) => input,
                    Err(Fate::Skipped) => return Ok(Written::Nothing),
                    Err(fate) => return Err(fate),
                };
                self.closures.push((closure.clone(), Fate::PassedOver));
                match self.call(ready, self.closures.len() - 1, with(input), names.clone()) {
                    (fate, mut given) if fate.is_success() => given.remove(0).written.map_err(|_| fate),
                    (fate, _) => Err(fate),
                }
            };
            level = level.chunks(fanin).map(|branches| (branches[0].0.clone(), call(branches))).collect();
        }
        match gather(&level) {
            Ok(input) => self.call(ready, ready.ticket, with(input), names),
            Err(fate) => {
                // The call below has been counted, and the last one never came to be.
                self.closures[ready.ticket].1 = Fate::Waiting;
                let is_skipped = matches!(fate, Fate::Skipped | Fate::Tolerated { .. });
                let skipped = if is_skipped { Given::nothing(names) } else { Vec::new() };
                (if is_skipped { Fate::Tolerated { tries: None } } else { fate }, skipped)
            }
        }
    }
}

/// The input of the call above these, unless one came to no good end, or all were left unwritten.
fn gather(branches: &[Branch]) -> Result<Input, Fate> {
    let troubles = branches.iter().filter_map(|(_, written)| written.as_ref().err().copied());
    if let Some(fate) =
        troubles.min_by_key(|fate| (matches!(fate, Fate::Tolerated { .. }), !fate.is_failure()))
    {
        return Err(fate);
    }
    let entry = |(name, written): &Branch| match written {
        Ok(Written::One(content)) => Some((name.clone(), content.clone())),
        _ => None,
    };
    let entries = Vec::from_iter(branches.iter().filter_map(entry));
    if entries.is_empty() { Err(Fate::Skipped) } else { Ok(Input::Many(entries.into())) }
}
