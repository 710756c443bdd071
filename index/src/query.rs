//! How one rule's inputs are joined. Every site derives the same query from the plan.
//!
//! The *join variables* are those that the inputs depend on. The other `for` variables are *free*: they are
//! expanded lazily, once the inputs are complete.
//!
//! An input is *direct* if a block's name tells exactly which join bindings read it, so that the block can be
//! handed to each. Otherwise it is *shared*: it stays in a table, at the home of the rule's key if its name
//! tells that key and at every home if not. Either way a binding meets all its inputs at one site.

use std::collections::BTreeSet;

use ride_closure::{
    Binder, Binding, Cursor, EvalError, Name, Rule, Segment, Template, Value, Values, Variable,
};
use roaring::RoaringTreemap;

use crate::solve::{Solver, Span};
use crate::versions::varies;

#[derive(Debug)]
pub struct Query {
    pub(crate) readers: Vec<Reader>,
    /// The number of inputs in each alternative.
    pub(crate) width: usize,
    pub(crate) join_binders: Vec<usize>,
    free_binders: Vec<usize>,
    pub(crate) standing: Vec<Variable>,
    /// The join variables that a `for` binds.
    pub(crate) ranged: Vec<Variable>,
    pub(crate) key: Vec<Variable>,
    /// One block completes the inputs, so the site that makes it decides.
    pub(crate) sole_trigger: bool,
    seeded: bool,
    /// A binding can be found more than once, so it must be remembered after its decision.
    pub(crate) remembers: bool,
    /// A standing query in which a block without a complete binding is stuck.
    pub(crate) loses_nothing: bool,
    /// The gate, if it binds a standing variable. Other blocks are then wanted only where it has come.
    gate: Option<usize>,
    /// Whether the round has a say in its closures or their names.
    pub varies: bool,
    /// For each alternative, and each variable that only `*` inputs bind there: those inputs.
    pub(crate) star_bound: Vec<Vec<Vec<usize>>>,
    /// The hash indexes that joins of shared inputs probe: an input, and the variables to look it up by.
    pub(crate) indexes: Vec<(usize, Vec<Variable>)>,
}

/// One input of a rule.
#[derive(Debug)]
pub(crate) struct Reader {
    pub template: Template,
    pub solver: Solver,
    pub many: bool,
    pub star: bool,
    pub has_variables: bool,
    pub direct: bool,
    /// The standing variables that a name tells.
    pub tells: Vec<Variable>,
    /// For a shared input: whether a name tells the key.
    pub partitioned: bool,
    /// For each join that a shared input is a source of: the indexes to probe, in order, when a name arrives.
    pub probes: Vec<Vec<usize>>,
}

impl Query {
    pub fn new(rule: &Rule) -> Self {
        let standing: Vec<_> = (0..rule.variables.len()).filter(|&v| rule.is_standing_variable(v)).collect();
        let join_binders = binders_behind(rule, rule.inputs().flat_map(Template::variables));
        let ranged = variables_of(rule, &join_binders);
        let ground = standing.is_empty() && ranged.is_empty();
        let readers = rule.inputs().map(|template| Reader::new(rule, template, &standing, ground)).collect();
        let mut query = Self {
            readers,
            width: rule.alternatives.first().map_or(0, Vec::len),
            free_binders: (0..rule.binders.len()).filter(|binder| !join_binders.contains(binder)).collect(),
            join_binders,
            key: Vec::new(),
            sole_trigger: false,
            seeded: false,
            remembers: false,
            loses_nothing: !standing.is_empty()
                && !rule.options.partial
                && !rule.recursive
                && rule.alternatives.len() == 1,
            gate: (rule.inputs().enumerate().last())
                .filter(|(_, gate)| rule.gate && gate.variables().any(|v| standing.contains(&v)))
                .map(|(input, _)| input),
            varies: varies(rule),
            star_bound: Vec::new(),
            indexes: Vec::new(),
            standing,
            ranged,
        };
        query.choose_key();
        (0..rule.alternatives.len()).for_each(|alternative| query.plan_alternative(alternative));
        let mut keyed = query.readers.iter().filter(|reader| reader.direct || reader.partitioned);
        query.sole_trigger = rule.alternatives.len() == 1
            && keyed.next().is_some_and(|reader| reader.direct && !reader.many)
            && keyed.next().is_none();
        query
    }

    /// Whether a block at this input is handed to the closure for itself, and so is counted as one read.
    pub fn is_direct(&self, input: usize) -> bool {
        self.readers[input].direct
    }

    pub fn is_standing(&self) -> bool {
        !self.standing.is_empty()
    }

    /// The join bindings that someone must hand to [`Shard::seed`](crate::Shard::seed), for a rule whose
    /// closures may have nothing to be woken by: a gather can be empty.
    pub fn seeds(&self, rule: &Rule, round: i64) -> Option<Cursor> {
        self.seeded.then(|| self.join_bindings(rule.in_round(round)))
    }

    /// Visits the names that a rule without standing variables reads in a round, at the chosen inputs, for as long as
    /// `visit` says so. Tells whether that was all of them, unless a `for` cannot be evaluated.
    pub fn names_read(
        &self,
        rule: &Rule,
        round: i64,
        chosen: impl Fn(&Template) -> bool,
        mut visit: impl FnMut(Name) -> bool,
    ) -> Result<bool, (Binding, EvalError)> {
        for binding in self.join_bindings(rule.in_round(round)).walk(rule) {
            let binding = binding?;
            let templates = rule.inputs().filter(|input| chosen(input) && rule.keeps(&binding) != Ok(false));
            if !templates
                .filter_map(|input| Span::new(input, &binding).ok())
                .all(|span| span.names().all(&mut visit))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The join bindings of a rule that is no standing query, each with whether it is among the `decided`.
    pub fn progress<'a>(
        &'a self,
        rule: &'a Rule,
        round: i64,
        decided: &'a RoaringTreemap,
    ) -> impl Iterator<Item = (Binding, bool)> + 'a {
        self.join_bindings(rule.in_round(round)).walk(rule).flatten().map(|binding| {
            let is_over = decided.contains(self.ordinal(rule, &binding)) || rule.keeps(&binding) == Ok(false);
            (binding, is_over)
        })
    }

    /// Whether a block at this input is lost if it belongs to no complete binding.
    pub(crate) fn must_use(&self, input: usize) -> bool {
        self.gate.is_none_or(|gate| gate == input)
    }

    pub(crate) fn is_seeded(&self) -> bool {
        self.seeded
    }

    /// Whether one join binding stands for a range of closures.
    pub fn fans_out(&self) -> bool {
        !self.free_binders.is_empty()
    }

    /// The closures of one join binding.
    pub fn closures(&self, binding: Binding) -> Cursor {
        Cursor::new(binding, self.free_binders.iter().copied())
    }

    /// The join bindings that agree with `start`.
    pub(crate) fn join_bindings(&self, start: Binding) -> Cursor {
        Cursor::new(start, self.join_binders.iter().copied())
    }

    /// Whether judging the rule needs to know which shared blocks were used.
    pub fn tracks_uses(&self) -> bool {
        self.loses_nothing && self.readers.iter().any(Reader::is_tracked)
    }

    /// Whether closures that still wait at the end need judging.
    pub fn can_be_stuck(&self) -> bool {
        self.loses_nothing || !self.is_standing()
    }

    /// How many join bindings a rule that is no standing query has in a round.
    pub fn join_count(&self, rule: &Rule, round: i64) -> u64 {
        product(rule, &self.join_binders).unwrap_or_else(|| {
            let bindings = self.join_bindings(rule.in_round(round)).walk(rule).flatten();
            bindings.filter(|binding| rule.keeps(binding) != Ok(false)).count() as u64
        })
    }

    /// How many closures the rule has, if that takes no walk over them. Each call of a tree counts as one.
    pub fn closure_count(&self, rule: &Rule) -> Option<u64> {
        product(rule, &Vec::from_iter(0..rule.binders.len()))
            .filter(|_| !self.is_standing() && rule.within.is_none() && rule.options.fanin.is_none())
    }

    /// How many closures one join binding has.
    pub fn fan(&self, rule: &Rule, binding: &Binding) -> u64 {
        product(rule, &self.free_binders).unwrap_or_else(|| {
            let closures = self.closures(binding.clone()).walk(rule).flatten();
            closures.filter(|binding| rule.keeps(binding) != Ok(false)).count() as u64
        })
    }

    /// Numbers the join bindings of a rule that is no standing query, with neighbours in a range close
    /// together so that a set of them compresses. Two bindings share a number only by a 64-bit accident.
    pub(crate) fn ordinal(&self, rule: &Rule, binding: &[Option<Value>]) -> u64 {
        const UNKNOWN_LENGTH: u64 = (1 << 32) + 15;
        let binders = || self.join_binders.iter().map(|&binder| &rule.binders[binder]);
        let rows =
            binders().filter(|binder| !matches!(binder, Binder::Range { .. })).flat_map(Binder::variables);
        let base = rows.filter_map(|&v| binding[v].as_ref()).fold(0, |hash, value| value.mix_into(hash));
        binders().fold(base, |ordinal, binder| match binder {
            Binder::Rows { .. } | Binder::List { .. } => ordinal,
            Binder::Range { variable, .. } => {
                let position = binding[*variable].as_ref().and_then(Value::as_int).unwrap_or(0) as u64;
                ordinal.wrapping_mul(length(binder).unwrap_or(UNKNOWN_LENGTH)).wrapping_add(position)
            }
        })
    }

    /// Whether the input is a `*` with a variable that only `*` inputs bind.
    pub(crate) fn binds_alone(&self, input: usize) -> bool {
        self.star_bound.iter().flatten().any(|stars| stars.contains(&input))
    }

    pub(crate) fn alternatives(&self) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let width = self.width;
        (0..self.readers.len().checked_div(width).unwrap_or(0)).map(move |n| n * width..(n + 1) * width)
    }

    /// Partitions on what all shared inputs tell, or else on the variable that most of them tell.
    fn choose_key(&mut self) {
        let shared: Vec<_> = self.readers.iter().filter(|r| !r.direct && !r.tells.is_empty()).collect();
        let tellers = |v: &Variable| shared.iter().filter(|reader| reader.tells.contains(v)).count();
        self.key = self.standing.iter().copied().filter(|v| tellers(v) == shared.len()).collect();
        if shared.is_empty() {
            self.key.extend(&self.ranged);
        } else if self.key.is_empty() {
            self.key.extend(self.standing.iter().rev().max_by_key(|v| tellers(v)));
        }
        for reader in self.readers.iter_mut().filter(|reader| !reader.direct) {
            reader.partitioned =
                !reader.tells.is_empty() && self.key.iter().all(|v| reader.tells.contains(v));
        }
    }

    fn plan_alternative(&mut self, alternative: usize) {
        let inputs = alternative * self.width..(alternative + 1) * self.width;
        let readers = &self.readers;
        if self.standing.is_empty() {
            self.seeded |=
                !readers[inputs].iter().any(|reader| reader.direct && never_empty(&reader.template));
            self.star_bound.push(Vec::new());
            return;
        }
        let (stars, others): (Vec<_>, Vec<_>) =
            inputs.clone().filter(|&i| !readers[i].tells.is_empty()).partition(|&i| readers[i].star);
        let only_stars = |&&v: &&Variable| !others.iter().any(|&i| readers[i].binds(v));
        let binding_stars = |&v: &Variable| -> Vec<usize> {
            stars.iter().copied().filter(|&i| readers[i].binds(v)).collect()
        };
        self.star_bound.push(self.standing.iter().filter(only_stars).map(binding_stars).collect());

        // A `*` may be empty, so it is a source only for a variable that nothing else tells. Where several could
        // tell it, any one will do, and each choice is a join of its own.
        let mut joins = BTreeSet::from([BTreeSet::from_iter(others.iter().copied())]);
        for &v in self.standing.iter().filter(|v| !others.iter().any(|&i| readers[i].tells.contains(v))) {
            let choices = |join: BTreeSet<usize>| match join.iter().any(|&i| readers[i].binds(v)) {
                true => vec![join],
                false => binding_stars(&v).into_iter().map(|star| &join | &BTreeSet::from([star])).collect(),
            };
            joins = joins.into_iter().flat_map(choices).collect();
        }
        joins.retain(|join| !join.iter().any(|&i| readers[i].direct));
        self.remembers |= joins.len() > 1
            || (!joins.is_empty()
                && (readers.len() > self.width || readers[inputs].iter().any(|r| r.direct)));
        for join in joins {
            join.iter().for_each(|&source| self.plan_probes(source, &join));
        }
    }

    /// Orders the other sources so that each is looked up by as many bound variables as can be.
    fn plan_probes(&mut self, source: usize, sources: &BTreeSet<usize>) {
        let mut bound = self.readers[source].tells.clone();
        let mut rest: Vec<_> = sources.iter().rev().copied().filter(|&other| other != source).collect();
        let mut probes = Vec::new();
        while !rest.is_empty() {
            let known = |input: usize| -> Vec<_> {
                self.readers[input].tells.iter().copied().filter(|v| bound.contains(v)).collect()
            };
            let best = (0..rest.len()).max_by_key(|&n| known(rest[n]).len()).unwrap_or(0);
            let input = rest.remove(best);
            let index = (input, known(input));
            probes.push(self.indexes.iter().position(|other| *other == index).unwrap_or_else(|| {
                self.indexes.push(index);
                self.indexes.len() - 1
            }));
            bound.extend(&self.readers[input].tells);
        }
        self.readers[source].probes.push(probes);
    }
}

impl Reader {
    fn new(rule: &Rule, template: &Template, standing: &[Variable], ground: bool) -> Self {
        let solver = Solver::new(rule, template);
        let tells: Vec<_> = standing.iter().copied().filter(|&v| solver.solves(v)).collect();
        let has_variables = template.variables().any(|v| Some(v) != rule.round());
        Self {
            many: template.is_many(),
            star: template.has_star(),
            direct: tells.len() == standing.len() && (has_variables || ground),
            template: template.clone(),
            partitioned: false,
            probes: Vec::new(),
            has_variables,
            solver,
            tells,
        }
    }

    /// Whether the variable stands bare in this input.
    pub fn binds(&self, variable: Variable) -> bool {
        self.template
            .segments
            .iter()
            .any(|s| matches!(s, Segment::One(expr) if expr.as_variable() == Some(variable)))
    }

    /// Whether bindings with the same other segments can gather different blocks.
    pub fn has_moving_range(&self) -> bool {
        let ranges = self.template.segments.iter().filter(|segment| matches!(segment, Segment::Range(..)));
        ranges.flat_map(Segment::exprs).any(|bound| bound.as_constant().is_none())
    }

    /// What the use of a shared block is noted under: its group if that is only ever read whole, or else its
    /// segments as a [`Span`](crate::solve::Span) gives them.
    pub fn use_key(&self, name: &Name) -> Values {
        if !self.has_moving_range() {
            return self.group_of(&name.segments);
        }
        let segments = self.template.segments.iter().zip(&name.segments);
        segments
            .map(|(segment, value)| if *segment == Segment::Star { Value::Int(0) } else { value.clone() })
            .collect()
    }

    pub fn is_tracked(&self) -> bool {
        !self.direct && self.has_variables
    }

    /// A name's segments without the gathered ones.
    pub fn group_of(&self, segments: &[Value]) -> Values {
        let fixed = self.template.segments.iter().zip(segments).filter(|(s, _)| matches!(s, Segment::One(_)));
        fixed.map(|(_, value)| value.clone()).collect()
    }
}

/// The values of `variables`, which the binding must bind.
pub(crate) fn project(binding: &[Option<Value>], variables: &[Variable]) -> Values {
    variables.iter().filter_map(|&v| binding[v].clone()).collect()
}

/// The binders of `variables`, and those that they depend on, in order.
pub(crate) fn binders_behind(rule: &Rule, variables: impl Iterator<Item = Variable>) -> Vec<usize> {
    let mut needed = vec![false; rule.variables.len()];
    variables.for_each(|v| needed[v] = true);
    let mut binders = Vec::new();
    for (position, binder) in rule.binders.iter().enumerate().rev() {
        let bound_earlier = |v: &Variable| rule.binders[..position].iter().any(|b| b.variables().contains(v));
        if binder.variables().iter().any(|v| needed[*v] && !bound_earlier(v)) {
            binder.reads().iter().chain(binder.variables()).for_each(|&v| needed[v] = true);
            binders.push(position);
        }
    }
    binders.reverse();
    binders
}

pub(crate) fn variables_of(rule: &Rule, binders: &[usize]) -> Vec<Variable> {
    let mut variables: Vec<_> = binders.iter().flat_map(|&b| rule.binders[b].variables()).copied().collect();
    variables.sort_unstable();
    variables.dedup();
    variables
}

/// The number of bindings of independent binders, in a rule without `where`.
fn product(rule: &Rule, binders: &[usize]) -> Option<u64> {
    if binders.is_empty() && rule.variables.is_empty() {
        return Some((rule.keeps(&[]) != Ok(false)).into());
    }
    let mentions: usize = rule.binders.iter().map(|binder| binder.variables().len()).sum();
    if rule.filter.is_some() || mentions != variables_of(rule, &Vec::from_iter(0..rule.binders.len())).len() {
        return None;
    }
    binders.iter().try_fold(1u64, |count, &binder| Some(count.saturating_mul(length(&rule.binders[binder])?)))
}

fn length(binder: &Binder) -> Option<u64> {
    match binder {
        Binder::List { .. } => None,
        Binder::Rows { rows, .. } => Some(rows.len() as u64),
        Binder::Range { start, end, .. } => {
            let (start, end) = (start.eval_int(&[]).ok()?, end.eval_int(&[]).ok()?);
            Some(end.max(start).abs_diff(start))
        }
    }
}

/// Whether the input stands for at least one block under every binding.
fn never_empty(template: &Template) -> bool {
    template.segments.iter().all(|segment| match segment {
        Segment::One(_) => true,
        Segment::Star => false,
        Segment::Range(start, end) => {
            let unknown = start.variables().next().unwrap_or(0);
            start
                .affine(unknown, &[])
                .zip(end.affine(unknown, &[]))
                .is_some_and(|(a, b)| a.0 == b.0 && a.1 < b.1)
        }
    })
}
