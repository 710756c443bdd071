//! The loads of rules that are no standing queries: which paths they read, and what those bind.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::path_match::Disk;
use crate::diagnostic::Problem;
use crate::limits::{ROWS_MAX, STEPS_MAX};
use crate::path::mentions;
use crate::places::{Places, eval_fault, stand_ins, with_binding};
use crate::walk::{Walked, walk};
use crate::{Binder, Binding, Code, EvalError, Expr, Host, Rule, Text, Values, Variable};

pub struct Loads<'h> {
    pub disk: Disk<'h>,
    /// Each with whether it is only linked.
    paths: BTreeMap<String, bool>,
}

impl<'h> Loads<'h> {
    pub fn new(host: &'h mut dyn Host) -> Self {
        Self { disk: Disk::new(host), paths: BTreeMap::new() }
    }

    /// All paths, and those that are only linked.
    pub fn finish(self) -> (Vec<String>, Vec<String>) {
        let links =
            self.paths.iter().filter(|(_, is_linked)| **is_linked).map(|(path, _)| path.clone()).collect();
        (self.paths.into_keys().collect(), links)
    }

    /// If the rule loads, finds its files, and adds the binder for the variables that only its path binds.
    pub fn resolve(&mut self, rule: &mut Rule, places: &mut Places) -> Result<(), Problem> {
        let Code::Load(path) = rule.code.clone() else { return Ok(()) };
        if rule.within.is_some() {
            return self.resolve_in_loop(rule, places, &path);
        }
        let of_for = rule.binders.iter().map(|binder| binder.variables().len()).sum();
        let depends_on_for = mentions(&path).any(|variable| variable < of_for);

        // The `where` may need the path's variables, so the walk cannot apply it.
        let filter = rule.filter.take();
        let rows = self.rows(rule, places, &path, filter.as_ref(), depends_on_for);
        rule.filter = filter;
        let mut rows = rows?;
        if of_for == rule.variables.len() {
            return Ok(());
        }
        // Rows that hold whole bindings need no other binder. Keeping those would have each of their bindings
        // pass over all rows to find its own.
        let first: Variable = if depends_on_for { 0 } else { of_for };
        if depends_on_for {
            rule.binders.clear();
            places.binders.clear();
        }
        rows.sort();
        rule.binders.push(Binder::Rows { variables: (first..rule.variables.len()).collect(), rows });
        places.binders.push(places.code);
        Ok(())
    }

    /// There a path binds nothing, and one that may differ from round to round is left to run time.
    fn resolve_in_loop(&mut self, rule: &Rule, places: &Places, path: &Text) -> Result<(), Problem> {
        let has_variables = mentions(path).next().is_some();
        let ranges_vary = rule.binders.iter().flat_map(Binder::reads).any(|read| Some(read) == rule.round());
        if mentions(path).any(|variable| Some(variable) == rule.round()) || has_variables && ranges_vary {
            return Ok(());
        }
        let binders = if ranges_vary { Vec::new() } else { rule.binders.clone() };
        // Outside its loop the rule is walked without a round, so that a `where` on that drops nothing.
        let (variables, options) = (rule.variables.clone(), rule.options.clone());
        let any_round = Rule { variables, binders, options, ..Rule::default() };
        self.rows(&any_round, places, path, rule.filter.as_ref(), has_variables).map(drop)
    }

    /// For each match, the values of the path's variables; and of all others, if the path depends on any.
    fn rows(
        &mut self,
        rule: &Rule,
        places: &Places,
        path: &Text,
        filter: Option<&Expr>,
        depends_on_for: bool,
    ) -> Result<Vec<Values>, Problem> {
        let may_keep = |binding: &Binding| match filter.map_or(Ok(1), |filter| filter.eval_int(binding)) {
            Ok(holds) => Ok(holds != 0),
            Err(EvalError::Unbound) => Ok(true),
            Err(error) => Err(eval_fault(places.filter, &error, &with_binding(rule, binding))),
        };
        let too_many = || {
            Problem::new(places.code, format!("a program may load at most {ROWS_MAX} paths"))
                .help("load a folder as one block")
        };
        let mut rows = Vec::new();
        // Tells whether to go on to the next binding.
        let mut visit = |binding: &Binding| {
            if !may_keep(binding)? {
                return Ok(true);
            }
            let start = if depends_on_for { binding.clone() } else { rule.unbound() };
            let matches = self.disk.matches(path, &start).map_err(|why| Problem::new(places.code, why))?;
            if matches.is_empty() && !self.disk.may_lack_data() {
                return Err(self.no_match(rule, places, path, &start));
            }
            for (path, binding) in matches {
                if may_keep(&binding)? {
                    *self.paths.entry(path).or_insert(true) &= rule.options.in_place;
                    rows.push(binding.into_iter().flatten().collect());
                }
            }
            if rows.len().max(self.paths.len()) > ROWS_MAX { Err(too_many()) } else { Ok(depends_on_for) }
        };
        let walked = walk(rule, &mut { STEPS_MAX }, 1, |binding| match visit(binding) {
            Ok(true) => ControlFlow::Continue(()),
            outcome => ControlFlow::Break(outcome),
        });
        match walked {
            Walked::All | Walked::Stopped(Ok(_)) => Ok(rows),
            Walked::Stopped(Err(problem)) => Err(problem),
            Walked::Part => Err(too_many()),
            Walked::Fault(binding, error) => Err(places.clause_fault(rule, &binding, &error)),
        }
    }

    fn no_match(&mut self, rule: &Rule, places: &Places, path: &Text, binding: &Binding) -> Problem {
        let filled = binding.iter().zip(stand_ins(rule));
        let shown: Binding = filled.map(|(value, stand_in)| value.clone().or(stand_in)).collect();
        let shown = path.render(&shown).unwrap_or_default();
        let with = with_binding(rule, binding) + &places.in_sheets(binding);
        let message = match path.render(binding) {
            Some(_) => format!("there is no file or folder `{shown}`{with}"),
            None => format!("no file or folder matches `{shown}`{with}"),
        };
        let help = if shown.contains('*') {
            "a `*` is a plain character here; a variable matches, as in `books/$f.txt`".to_owned()
        } else if shown.starts_with('~') {
            "a `~` is a plain character here; write the whole path".to_owned()
        } else if let Some(similar) = self.disk.similar(&shown) {
            format!("did you mean `{similar}`?")
        } else {
            "the path is relative to the folder where `ride` is run".to_owned()
        };
        Problem::new(places.code, message).help(help)
    }
}
