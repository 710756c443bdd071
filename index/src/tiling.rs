//! Tilings: a stencil's cells keep their homes from step to step, and neighbouring cells share one.
//!
//! With hashed homes each input crosses half of a large network. With tiles only those at a tile's rim travel at all.

use ride_closure::{Binder, Rule, Segment, Value, Variable};

use crate::Query;

#[derive(Debug)]
pub(crate) struct Tiling {
    /// Each with its first value and its length.
    axes: Vec<(Variable, i64, u64)>,
    cells: u64,
    tiles: u64,
}

impl Tiling {
    /// A stencil reads several names of the family that it makes. Its *steps* are the segments in which those agree with
    /// each other and not with the result. The other variables of its key are its *axes*, and must have fixed ranges.
    pub fn of(rule: &Rule, query: &Query, tiles: u64) -> Option<Self> {
        let result = &rule.results.first().filter(|_| rule.within.is_none())?.template;
        let own = rule
            .inputs()
            .filter(|input| input.family == result.family && input.segments.len() == result.segments.len());
        let own = Vec::from_iter(own);
        let is_step = |&(at, segment): &(usize, &Segment)| {
            matches!(segment, Segment::One(_))
                && *segment != result.segments[at]
                && own.iter().all(|input| input.segments[at] == *segment)
        };
        let steps = own.first()?.segments.iter().enumerate().filter(is_step);
        let steps =
            Vec::from_iter(steps.flat_map(|(_, segment)| segment.exprs()).flat_map(|expr| expr.variables()));
        let axis = |&wanted: &Variable| {
            rule.binders.iter().find_map(|binder| match binder {
                Binder::Range { variable, start, end } if *variable == wanted => {
                    let (start, end) = (start.eval_int(&[]).ok()?, end.eval_int(&[]).ok()?);
                    Some((wanted, start, end.max(start).abs_diff(start)))
                }
                _ => None,
            })
        };
        let axes = query
            .key
            .iter()
            .filter(|variable| !steps.contains(variable))
            .map(axis)
            .collect::<Option<Vec<_>>>()?;
        let cells = axes.iter().try_fold(1u64, |cells, &(_, _, length)| cells.checked_mul(length))?;
        (!steps.is_empty() && cells >= tiles).then_some(Self { axes, cells, tiles })
    }

    pub fn tile(&self, binding: &[Option<Value>]) -> Option<u64> {
        let cell = self.axes.iter().try_fold(0, |cell, &(variable, start, length)| {
            let offset = u64::try_from(binding[variable].as_ref()?.as_int()?.checked_sub(start)?).ok()?;
            (offset < length).then(|| cell * length + offset)
        })?;
        Some((u128::from(cell) * u128::from(self.tiles) / u128::from(self.cells)) as u64)
    }
}
