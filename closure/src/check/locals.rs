//! Local names: each stays in the closure's folder, and no two things there share a path.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use rustc_hash::{FxHashMap, FxHashSet};

use super::domain::Domains;
use crate::diagnostic::Problem;
use crate::path::{folders, mentions, names_entries};
use crate::places::{Places, stand_ins, with_binding};
use crate::source::Span;
use crate::walk::{Walked, walk};
use crate::{Binding, Code, Piece, Plan, Rule, Text, Value, local_path};

/// Something in a closure's folder.
struct Item {
    local: Text,
    span: Span,
    what: &'static str,
}

pub fn check(
    plan: &Plan,
    rule: &Rule,
    domains: &Domains,
    places: &Places,
    budget: Option<&mut usize>,
) -> Result<(), Problem> {
    let items = items(plan, rule, places);
    lay_out(&items, &stand_ins(rule), String::new, |path| path)?;

    let variables: Vec<_> = items.iter().flat_map(|item| mentions(&item.local)).collect();
    let Some(budget) = budget.filter(|_| !variables.is_empty() && !rule.is_standing()) else { return Ok(()) };
    // Numbers cannot make paths meet that differ in more than their digits and signs.
    let zeros: Binding = rule.variables.iter().map(|_| Some(Value::Int(0))).collect();
    let without_numbers = |path: String| path.replace(|c: char| c.is_ascii_digit() || c == '-', "");
    if variables.iter().all(|&variable| !domains.variables[variable].text)
        && lay_out(&items, &zeros, String::new, without_numbers).is_ok()
    {
        return Ok(());
    }
    // Paths cost far more to build than indices.
    let walked = walk(rule, budget, 16 * items.len(), |binding| {
        lay_out(&items, binding, || with_binding(rule, binding), |path| path)
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    });
    if let Walked::Stopped(problem) = walked { Err(problem) } else { Ok(()) }
}

fn items(plan: &Plan, rule: &Rule, places: &Places) -> Vec<Item> {
    let literal = |text: &str| Piece::Literal(text.to_owned());
    let mut items = Vec::new();
    // The files of other executors lie apart from the closure's folder.
    let in_folder = rule.codes().filter(|code| code.executor() == Some("linux"));
    for &file in in_folder.flat_map(Code::files).collect::<BTreeSet<_>>() {
        items.push(Item {
            local: Text(vec![literal(&plan.code_files[file].name)]),
            span: places.code,
            what: "a code file",
        });
    }
    for (position, (local, &span)) in rule.input_locals.iter().zip(&places.input_locals).enumerate() {
        items.push(Item { local: local.clone(), span, what: "an input" });
        if rule.alternatives.iter().any(|group| group[position].is_many()) && !names_entries(local) {
            let list = local.0.iter().cloned().chain([literal(".list")]).collect();
            items.push(Item { local: Text(list), span, what: "a gather's list" });
        }
    }
    for (result, &span) in rule.results.iter().zip(&places.result_locals) {
        items.push(Item { local: result.local.clone(), span, what: "a result" });
    }
    items
}

/// Finds a local that is no path, or two whose paths are equal or nested once `key` has been applied.
fn lay_out(
    items: &[Item],
    binding: &[Option<Value>],
    with: impl Fn() -> String,
    key: impl Fn(String) -> String,
) -> Result<(), Problem> {
    const HELP: &str =
        "name them apart: results before the code and inputs after it, as in `: r = 'cat a b > r' a b`";
    let path = |item: &Item| {
        let refuse = |why| {
            Problem::new(item.span, format!("{why}{}", with()))
                .help("a local name is a relative path without `..`")
        };
        local_path(&item.local, binding).map(&key).map_err(refuse)
    };
    let paths = items.iter().map(path).collect::<Result<Vec<_>, _>>()?;
    let mut taken = FxHashMap::default();
    for (item, path) in items.iter().zip(&paths) {
        if let Some(other) = taken.insert(path.as_str(), item) {
            let message = format!("the local name `{path}` is already that of {}{}", other.what, with());
            return Err(Problem::new(item.span, message).related(other.span, other.what).help(HELP));
        }
    }
    // Looking up every folder of a very deep path would take the square of its length.
    let lengths: FxHashSet<_> = paths.iter().map(String::len).collect();
    for (item, path) in items.iter().zip(&paths) {
        let mut candidates = folders(path).filter(|folder| lengths.contains(&folder.len()));
        if let Some((folder, other)) = candidates.find_map(|folder| taken.get_key_value(folder)) {
            let message =
                format!("the local name `{path}` lies inside `{folder}`, which is {}{}", other.what, with());
            return Err(Problem::new(item.span, message).related(other.span, other.what).help(HELP));
        }
    }
    Ok(())
}
