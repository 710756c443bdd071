//! Checking a plan that came from a peer, in time linear in its size.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::limits::{DIMENSIONS_MAX, NAMES_MAX, NESTING_MAX, SEGMENTS_MAX, TIME_MAX, VARIABLES_MAX};
use crate::{Binder, Code, Expr, Op, Piece, Plan, Role, Rule, Segment, Template, Text};

type Checked = Result<(), &'static str>;

impl Plan {
    /// Checks the indices, lengths and shapes that the plan's types promise, so that code which relies on them
    /// cannot panic. It does not prove again what the compiler proved about names.
    pub fn validate(&self) -> Result<(), String> {
        self.validate_with(self.validate_levels())
    }

    /// Like [`Self::validate`], for a plan from [`Self::extract`].
    pub fn validate_extract(&self) -> Result<(), String> {
        let is_alone = |rule: &Rule| {
            matches!(rule.within, None | Some(0))
                && !matches!(rule.code, Code::Loop { .. })
                && rule.stratum == 0
                && rule.feeders.iter().all(Vec::is_empty)
        };
        self.validate_with(require(
            matches!(&self.rules[..], [rule] if is_alone(rule)),
            "it is not one rule alone",
        ))
    }

    fn validate_with(&self, levels: Checked) -> Result<(), String> {
        let malformed = |why| format!("the plan is malformed: {why}");
        levels.and_then(|()| self.validate_whole()).map_err(|why| malformed(why.to_owned()))?;
        self.rules.iter().try_for_each(|rule| {
            self.validate_rule(rule)
                .map_err(|why| malformed(format!("in the rule of line {}, {why}", rule.line)))
        })
    }

    fn validate_levels(&self) -> Checked {
        // The loops around the rule, each with its end.
        let (mut around, mut strata) = (Vec::new(), FxHashMap::<_, FxHashSet<_>>::default());
        for (id, rule) in self.rules.iter().enumerate() {
            while around.pop_if(|(_, end)| *end == id).is_some() {}
            require(rule.within == around.last().map(|(level, _)| *level), "a rule is not within its loop")?;
            strata.entry(rule.within).or_default().insert(rule.stratum);
            if let Code::Loop { end } = rule.code {
                let outer_end = around.last().map_or(self.rules.len(), |(_, end)| *end);
                require((id + 2..=outer_end).contains(&end), "a loop ends in the wrong place")?;
                require(around.len() < NESTING_MAX, "loops are nested too deep")?;
                let condition = &self.rules[id + 1];
                let is_one_closure = condition.binders.is_empty() && condition.filter.is_none();
                let is_condition = is_one_closure
                    && condition.results.len() == 1
                    && !matches!(condition.code, Code::Unlink(_));
                require(is_condition, "a loop has no condition")?;
                around.push((id, end));
            }
        }
        let has_no_gaps = |strata: &FxHashSet<usize>| strata.iter().all(|&stratum| stratum < strata.len());
        require(strata.values().all(has_no_gaps), "its strata have gaps")
    }

    fn validate_whole(&self) -> Checked {
        require(
            self.roles.keys().all(|family| (family.0 as usize) < self.families.len()),
            "a role has no family",
        )?;
        let mut params = self.code_files.iter().flat_map(|file| &file.params);
        require(params.all(|&param| param < self.params.len()), "a code file's param is unknown")?;
        let used = self.code_files.iter().filter(|file| !file.is_only_named).map(|file| &file.name);
        let (used, mut names) = (FxHashSet::from_iter(used), FxHashSet::default());
        self.code_files.iter().try_for_each(|file| {
            let is_base_name =
                !matches!(file.name.as_str(), "" | "." | "..") && !file.name.contains(['/', '\0']);
            let is_own =
                if file.is_only_named { !used.contains(&file.name) } else { names.insert(&file.name) };
            require(is_base_name && is_own, "a code file has no base name of its own")
        })
    }

    fn validate_rule(&self, rule: &Rule) -> Checked {
        let variables = rule.variables.len();
        require(variables <= VARIABLES_MAX, "there are too many variables")?;
        require(rule.results.len().max(rule.inputs().count()) <= NAMES_MAX, "there are too many names")?;
        options(rule)?;
        rule.filter.iter().try_for_each(|filter| expr(filter, variables))?;

        let width = rule.input_locals.len() + usize::from(rule.gate);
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
        self.validate_roles(rule)?;
        self.validate_code(rule)?;
        self.validate_feeders(rule)
    }

    fn validate_template(&self, template: &Template, variables: usize) -> Checked {
        require((template.family.0 as usize) < self.families.len(), "a family is unknown")?;
        require(template.segments.len() <= SEGMENTS_MAX, "a name has too many segments")?;
        template.segments.iter().flat_map(Segment::exprs).try_for_each(|segment| expr(segment, variables))
    }

    fn validate_roles(&self, rule: &Rule) -> Checked {
        let results = || rule.results.iter().map(|result| &result.template);
        let fits_role = |name: &Template| match self.role(name.family) {
            Role::Find(_) => name.segments == [Segment::Star],
            Role::Input(_) | Role::Result(_) => matches!(name.segments[..], [] | [Segment::Star]),
            Role::Closed | Role::Open | Role::Hidden => true,
        };
        require(rule.inputs().chain(results()).all(fits_role), "a name does not fit its family's role")?;
        let can_be_made = |name: &Template| match self.role(name.family) {
            Role::Find(_) | Role::Input(_) => false,
            Role::Result(_) => rule.within.is_none() && !rule.is_standing(),
            Role::Closed | Role::Open | Role::Hidden => true,
        };
        require(results().all(can_be_made), "a result is of a family that cannot be made here")?;
        let ends_in_gate = |group: &Vec<Template>| group.last().is_some_and(|last| self.is_gate(last));
        require(!rule.gate || rule.alternatives.iter().all(ends_in_gate), "a gate is missing")?;
        require(!rule.hidden || matches!(rule.code, Code::Link | Code::Load(_)), "a hidden rule has code")?;
        if rule.within.is_some() && !matches!(rule.code, Code::Loop { .. }) {
            require(rule.round().is_some() && !rule.is_standing(), "its variables do not fit a loop")?;
            require(!rule.inputs().chain(results()).any(Template::has_star), "a `*` stands in a loop")?;
        }
        Ok(())
    }

    fn is_gate(&self, name: &Template) -> bool {
        *self.role(name.family) == Role::Hidden && !name.is_many()
    }

    fn validate_code(&self, rule: &Rule) -> Checked {
        let (variables, width) = (rule.variables.len(), rule.input_locals.len());
        let one_result = matches!(&rule.results[..], [result] if !result.template.is_many());
        let mut is_gather = vec![false; width];
        for (position, input) in rule.alternatives.iter().flat_map(|group| group[..width].iter().enumerate())
        {
            is_gather[position] |= input.is_many();
        }
        let fits = match &rule.code {
            Code::Shell { .. } | Code::Program { .. } | Code::Call { .. } => {
                return rule.codes().try_for_each(|code| self.validate_users_code(code, rule));
            }
            _ if !rule.equivalents.is_empty() => false,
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
            Code::Unlink(positions) => {
                positions.is_sorted_by(|a, b| a < b)
                    && positions.last().is_some_and(|&last| last < width)
                    && rule.results.len() <= 1
                    && rule.results.iter().all(|result| self.is_gate(&result.template))
            }
            Code::Loop { .. } => variables == 0 && rule.alternatives.is_empty() && rule.results.is_empty(),
            Code::Load(path) => text(path, variables).map(|()| one_result)?,
            Code::Save(path) => {
                text(path, variables).map(|()| rule.results.is_empty() && is_gather == [false])?
            }
        };
        require(fits, "the code does not fit the inputs, the results or the code files")
    }

    fn validate_users_code(&self, code: &Code, rule: &Rule) -> Checked {
        require(code.executor().is_some(), "an equivalent code is not the users'")?;
        let files = code.files();
        let is_shipped =
            files.is_sorted_by(|a, b| a < b) && files.iter().all(|&file| file < self.code_files.len());
        require(is_shipped, "the code does not fit the code files")?;
        if let Code::Program { file: Some(file), .. } = code {
            require(files.contains(file), "the code lacks the file that it names")?;
        }
        let main = if let Code::Call { main, .. } = code { *main } else { None };
        let is_for_it = |&file: &usize| Some(file) == main || !self.code_files[file].is_only_named;
        require(files.iter().all(is_for_it), "the code has a file that another code names")?;
        let Code::Call { executor, entry, .. } = code else { return Ok(()) };
        require(main.is_none_or(|main| files.contains(&main)), "the code lacks the file that it names")?;
        let is_whole = match executor.as_str() {
            "" | "linux" | "system" | "home" => false,
            "c" => main.is_some(),
            "python" => main.is_some() && entry.is_some(),
            "opencl" => {
                main.is_some()
                    && !rule.options.global.is_empty()
                    && (rule.results.is_empty() || !rule.options.size.is_empty())
                    && rule.results.iter().all(|result| !result.template.is_many())
            }
            _ => true,
        };
        require(is_whole, "the code does not fit its executor")
    }

    fn validate_feeders(&self, rule: &Rule) -> Checked {
        let lists = if let Code::Loop { .. } = rule.code { 1 } else { rule.inputs().count() };
        require(rule.feeders.len() == lists, "the feeders do not fit the inputs")?;
        let mut recursive = false;
        for (has_star, feeders) in rule.inputs().map(Template::has_star).chain([false]).zip(&rule.feeders) {
            require(feeders.is_sorted_by(|a, b| a < b), "feeders are out of order")?;
            for &feeder in feeders {
                let Rule { stratum, within, .. } = *self.rules.get(feeder).ok_or("a feeder is unknown")?;
                require(within == rule.within, "a feeder is of another level")?;
                require(stratum + usize::from(has_star) <= rule.stratum, "a feeder's stratum is too high")?;
                recursive |= stratum == rule.stratum;
            }
        }
        require(recursive == rule.recursive, "`recursive` disagrees with the strata")
    }
}

fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn options(rule: &Rule) -> Checked {
    let (options, variables) = (&rule.options, rule.variables.len());
    require(options.time.iter().all(|time| *time <= TIME_MAX), "a time limit is too long")?;
    require(options.retries < u32::MAX, "there are too many retries")?;
    require(!options.cores.contains(&0) && !options.memory.contains(&0), "it has no cores or no memory")?;
    require(options.global.len() <= DIMENSIONS_MAX, "the grid has too many dimensions")?;
    let fits_fanin = |fanin: u32| fanin >= 2 && rule.fits_fanin().is_ok();
    require(options.fanin.is_none_or(fits_fanin), "its fan-in does not fit it")?;
    require(!options.in_place || matches!(rule.code, Code::Load(_)), "only a load can be in place")?;
    let sizes = options.size.len();
    require(sizes <= 1 || sizes == rule.results.len(), "the sizes do not fit the results")?;
    options.size.iter().chain(&options.global).try_for_each(|size| expr(size, variables))?;
    options.label.iter().try_for_each(|label| text(label, variables))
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
    if let Some(round) = rule.round() {
        require(
            rule.binders.iter().all(|binder| !binder.variables().contains(&round)),
            "`round` has a binder",
        )?;
        bound[round] = true;
    }
    for binder in &rule.binders {
        match binder {
            Binder::Range { variable, start, end } => {
                expr(start, variables).and(expr(end, variables))?;
                require(binder.reads().iter().all(|&read| bound[read]), "a bound uses a later variable")?;
                require(!bound[*variable], "a variable is bound twice")?;
            }
            Binder::List { variable, items } => {
                items.iter().try_for_each(|item| expr(item, variables))?;
                require(binder.reads().iter().all(|&read| bound[read]), "a list uses a later variable")?;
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
