//! Params and `--set`. A default sees the params above it; rules see them all.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::scope::Scope;
use crate::budget::{Budget, weight_of_value};
use crate::diagnostic::{Problem, Report};
use crate::source::Span;
use crate::syntax::{Over, Statement, is_word_char};
use crate::{Plan, Value};

#[derive(Default)]
pub struct Params<'s> {
    list: Vec<Param<'s>>,
    positions: FxHashMap<&'s str, usize>,
    /// Where each is declared, also those that have no value yet.
    pub declared: FxHashMap<&'s str, Span>,
}

pub struct Param<'s> {
    name: &'s str,
    /// Absent if its default has an error.
    pub values: Option<Cow<'s, [Value]>>,
    is_list: bool,
}

/// Whether an identifier is spelt like a param, and so unlike a variable.
pub fn has_capital(name: &str) -> bool {
    name.chars().any(char::is_uppercase)
}

impl<'s> Params<'s> {
    pub fn new(
        statements: &[&Statement<'s>],
        sets: &[(String, String)],
        excused: &FxHashSet<&'s str>,
        budget: &Budget,
        report: &mut Report,
    ) -> Self {
        let (mut params, mut declarations, mut run_over) =
            (Self::default(), Vec::new(), FxHashSet::default());
        for statement in statements {
            match statement {
                Statement::Param { name, default } => match params.declared.get(name.text) {
                    Some(first) => report.error(
                        Problem::new(name.span, format!("the param `{}` is declared twice", name.text))
                            .related(*first, "first declared here")
                            .help("remove one of them"),
                    ),
                    None => {
                        params.declared.insert(name.text, name.span);
                        declarations.push((name, default));
                    }
                },
                Statement::Closure(closure) => {
                    run_over.extend(closure.binders.iter().filter_map(|binder| match &binder.over {
                        Over::List(list) => list.as_identifier().map(|word| word.text),
                        _ => None,
                    }));
                }
                _ => {}
            }
        }

        for (name, default) in declarations {
            if !has_capital(name.text) {
                let problem =
                    Problem::new(name.span, format!("the param `{}` has no capital letter", name.text));
                let upper = name.text.to_uppercase();
                let example = if has_capital(&upper) { upper } else { format!("P{upper}") };
                report.error(problem.help(format!("names without one are variables; call it `{example}`")));
            }
            let copies_list =
                default.as_identifier().and_then(|word| params.get(word.text)).is_some_and(|p| p.is_list);
            let is_list = default.items.len() > 1 || copies_list || run_over.contains(name.text);
            let default = Scope::new(&params, excused, budget, report).constants(default);
            let set = sets.iter().rfind(|(id, _)| id == name.text).map(|(_, text)| match text.as_str() {
                "" if is_list => Vec::new(),
                _ if is_list => text.split(',').map(set_value).collect(),
                _ => vec![set_value(text)],
            });
            params.positions.insert(name.text, params.list.len());
            params.list.push(Param { name: name.text, values: set.or(default).map(Cow::Owned), is_list });
        }

        for (id, _) in sets {
            if !params.declared.contains_key(id.as_str()) && !excused.contains(id.as_str()) {
                let problem = Problem::new(None, format!("`--set {id}=…` names no param of this program"));
                let known = match params.names().take(20).collect::<Vec<_>>().join("`, `") {
                    names if names.is_empty() => format!("declare it with `param {id} = …;`"),
                    names => format!("its params are `{names}`"),
                };
                report.error(problem.suggest(id, params.names()).help(known));
            }
        }
        params
    }

    /// Those of a program that has been compiled.
    pub fn of(plan: &'s Plan) -> Self {
        let mut params = Self::default();
        for crate::Param { name, values } in &plan.params {
            params.positions.insert(name, params.list.len());
            params.declared.insert(name, Span::default());
            params.list.push(Param { name, values: Some(Cow::Borrowed(values)), is_list: values.len() != 1 });
        }
        params
    }

    pub fn finish(self) -> Vec<crate::Param> {
        let param = |param: Param| crate::Param {
            name: param.name.to_owned(),
            values: param.values.unwrap_or_default().into_owned(),
        };
        self.list.into_iter().map(param).collect()
    }

    pub fn get(&self, name: &str) -> Option<&Param<'s>> {
        self.positions.get(name).map(|&position| &self.list[position])
    }

    pub fn names(&self) -> impl Iterator<Item = &'s str> {
        self.list.iter().map(|param| param.name)
    }

    /// Adds the positions of the params whose names are whole words of `text`.
    pub fn find_in(&self, text: &str, found: &mut BTreeSet<usize>) {
        if !self.list.is_empty() {
            found.extend(text.split(|c| !is_word_char(c)).filter_map(|word| self.positions.get(word)));
        }
    }

    /// The params at these positions as environment variables. A list has commas between its values.
    pub fn environment(&self, positions: &BTreeSet<usize>, budget: &Budget) -> Vec<(String, String)> {
        let entry = |param: &Param| {
            let values = param.values.as_deref().unwrap_or_default().iter();
            let values = values.take_while(|value| budget.spend(1 + weight_of_value(value)));
            (param.name.to_owned(), values.map(Value::to_string).collect::<Vec<_>>().join(","))
        };
        positions.iter().map(|&position| entry(&self.list[position])).collect()
    }
}

/// An integer if the text is its own spelling of one, so that `007` keeps its zeros.
fn set_value(text: &str) -> Value {
    match text.parse::<i64>() {
        Ok(number) if number.to_string() == text => Value::Int(number),
        _ => Value::text(text),
    }
}
