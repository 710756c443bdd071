//! Checking a plan that came from a peer, in time linear in its size.

use rustc_hash::FxHashSet;

use crate::limits::{NAMES_MAX, SEGMENTS_MAX, TIME_MAX, VARIABLES_MAX};
use crate::{Binder, Code, Expr, Op, Piece, Plan, Rule, Segment, Template, Text};

type Checked = Result<(), &'static str>;

impl Plan {
    /// Checks the indices, lengths and shapes that the plan's types promise, so that code which relies on them
    /// cannot panic. It does not prove again what the compiler proved about names.
    pub fn validate(&self) -> Result<(), String> {
        let malformed = |why| format!("the plan is malformed: {why}");
        self.validate_whole().map_err(|why| malformed(why.to_owned()))?;
        self.rules.iter().try_for_each(|rule| {
            self.validate_rule(rule)
                .map_err(|why| malformed(format!("in the rule of line {}, {why}", rule.line)))
        })
    }

    /// Like [`Self::validate`], for a plan from [`Self::extract`].
    pub fn validate_extract(&self) -> Result<(), String> {
        self.validate()
    }

    fn validate_whole(&self) -> Checked {
        let strata: FxHashSet<_> = self.rules.iter().map(|rule| rule.stratum).collect();
        require(strata.iter().all(|&stratum| stratum < strata.len()), "its strata have gaps")?;
        let mut names = FxHashSet::default();
        self.code_files.iter().try_for_each(|file| {
            let is_base_name =
                !matches!(file.name.as_str(), "" | "." | "..") && !file.name.contains(['/', '\0']);
            require(is_base_name && names.insert(&file.name), "a code file has no base name of its own")
        })
    }

    fn validate_rule(&self, rule: &Rule) -> Checked {
        let variables = rule.variables.len();
        require(variables <= VARIABLES_MAX, "there are too many variables")?;
        require(rule.results.len().max(rule.inputs().count()) <= NAMES_MAX, "there are too many names")?;
        require(rule.options.time.iter().all(|time| *time <= TIME_MAX), "a time limit is too long")?;
        require(rule.options.retries < u32::MAX, "there are too many retries")?;
        rule.filter.iter().try_for_each(|filter| expr(filter, variables))?;

        let width = rule.input_locals.len();
        let groups_fit = rule.alternatives.iter().all(|group| group.len() == width);
        require(
            groups_fit && rule.alternatives.is_empty() == (width == 0),
            "the inputs do not fit their locals",
        )?;
        rule.input_locals.iter().try_for_each(|local| text(local, variables))?;
        rule.inputs().try_for_each(|input| self.validate_template(input, variables))?;
        for result in &rule.results {
            self.validate_template(&result.template, variables)?;
            text(&result.local, variables)?;
            let segments = &result.template.segments;
            let fixed = segments.strip_suffix(&[Segment::Star]).unwrap_or(segments);
            require(fixed.iter().all(|segment| matches!(segment, Segment::One(_))), "a result is a gather")?;
        }
        binders(rule)?;
        self.validate_code(rule)?;
        self.validate_feeders(rule)
    }

    fn validate_template(&self, template: &Template, variables: usize) -> Checked {
        require((template.family.0 as usize) < self.families.len(), "a family is unknown")?;
        require(template.segments.len() <= SEGMENTS_MAX, "a name has too many segments")?;
        template.segments.iter().flat_map(Segment::exprs).try_for_each(|segment| expr(segment, variables))
    }

    fn validate_code(&self, rule: &Rule) -> Checked {
        let (variables, width) = (rule.variables.len(), rule.input_locals.len());
        let one_result = matches!(&rule.results[..], [result] if !result.template.is_many());
        let mut is_gather = vec![false; width];
        for (position, input) in rule.alternatives.iter().flat_map(|group| group.iter().enumerate()) {
            is_gather[position] |= input.is_many();
        }
        let fits = match &rule.code {
            Code::Shell { .. } | Code::Program { .. } => {
                rule.code.files().iter().all(|&file| file < self.code_files.len())
            }
            Code::Link => one_result && is_gather == [false],
            Code::Cat | Code::Sum => one_result,
            Code::Calc(calc) => {
                expr(calc, variables + width)?;
                one_result
                    && calc
                        .variables()
                        .filter_map(|read| read.checked_sub(variables))
                        .all(|input| !is_gather[input])
            }
            Code::Unlink(_) | Code::Loop { .. } => false,
            Code::Load(path) => text(path, variables).map(|()| one_result)?,
            Code::Save(path) => {
                text(path, variables).map(|()| rule.results.is_empty() && is_gather == [false])?
            }
        };
        require(fits, "the code does not fit the inputs, the results or the code files")
    }

    fn validate_feeders(&self, rule: &Rule) -> Checked {
        require(rule.feeders.len() == rule.inputs().count(), "the feeders do not fit the inputs")?;
        let mut recursive = false;
        for (input, feeders) in rule.inputs().zip(&rule.feeders) {
            require(feeders.is_sorted_by(|a, b| a < b), "feeders are out of order")?;
            for &feeder in feeders {
                let stratum = self.rules.get(feeder).ok_or("a feeder is unknown")?.stratum;
                require(
                    stratum + usize::from(input.has_star()) <= rule.stratum,
                    "a feeder's stratum is too high",
                )?;
                recursive |= stratum == rule.stratum;
            }
        }
        require(recursive == rule.recursive, "`recursive` disagrees with the strata")
    }
}

fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn binders(rule: &Rule) -> Checked {
    let variables = rule.variables.len();
    require(rule.binders.len() <= VARIABLES_MAX, "there are too many binders")?;
    let sizes_fit = |binder: &Binder| (1..=variables).contains(&binder.variables().len());
    let known = |binder: &Binder| binder.variables().iter().all(|&variable| variable < variables);
    require(
        rule.binders.iter().all(|binder| sizes_fit(binder) && known(binder)),
        "a binder's variable is unknown",
    )?;

    let mut bound: Vec<_> = (0..variables).map(|variable| rule.is_standing_variable(variable)).collect();
    for variable in (0..variables).filter(|&variable| bound[variable]) {
        let is_bare =
            |segment: &Segment| matches!(segment, Segment::One(expr) if expr.as_variable() == Some(variable));
        let binds = |group: &Vec<Template>| group.iter().flat_map(|input| &input.segments).any(is_bare);
        require(
            !rule.alternatives.is_empty() && rule.alternatives.iter().all(binds),
            "nothing binds a variable",
        )?;
    }
    for binder in &rule.binders {
        match binder {
            Binder::Range { variable, start, end } => {
                expr(start, variables).and(expr(end, variables))?;
                require(binder.reads().iter().all(|&read| bound[read]), "a bound uses a later variable")?;
                require(!bound[*variable], "a variable is bound twice")?;
            }
            Binder::Rows { variables, rows } => {
                require(rows.iter().all(|row| row.len() == variables.len()), "a row has the wrong length")?;
                let mut distinct = FxHashSet::default();
                require(rows.iter().all(|row| distinct.insert(row)), "a row is repeated")?;
                let is_first = |(column, variable): (usize, &usize)| !variables[..column].contains(variable);
                require(variables.iter().enumerate().all(is_first), "a variable is bound twice")?;
            }
        }
        binder.variables().iter().for_each(|&variable| bound[variable] = true);
    }
    Ok(())
}

fn expr(expr: &Expr, variables: usize) -> Checked {
    require(expr.variables().all(|variable| variable < variables), "an expression's variable is unknown")?;
    let depth = expr.0.iter().try_fold(0usize, |depth, op| match op {
        Op::Constant(_) | Op::Variable(_) => Some(depth + 1),
        Op::Negate | Op::Not => (depth >= 1).then_some(depth),
        Op::Binary(_) => (depth >= 2).then(|| depth - 1),
    });
    require(depth == Some(1), "an expression's operators do not fit its operands")
}

fn text(text: &Text, variables: usize) -> Checked {
    let is_known = |piece: &Piece| !matches!(piece, Piece::Variable(variable) if *variable >= variables);
    require(text.0.iter().all(is_known), "a text's variable is unknown")
}
