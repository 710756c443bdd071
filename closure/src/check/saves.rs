//! Save paths: each is sound, no two are one, and none lies inside another or touches a link.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::forgotten;
use crate::diagnostic::{Problem, Report};
use crate::limits::{SAVE_PATHS_MAX, STEPS_MAX};
use crate::lower::Lowered;
use crate::path::{folders, mentions};
use crate::places::{Places, stand_ins, with_binding};
use crate::source::Span;
use crate::walk::{Walked, walk};
use crate::{Binding, Code, Host, Plan, Rule, RuleId, Text, check_save, normal_path};

type Closure = (RuleId, Binding);

struct Saves<'a> {
    plan: &'a Plan,
    places: &'a [Places],
    paths: FxHashMap<String, Closure>,
    /// Each folder that a path passes through, with the first such path.
    folders: FxHashMap<String, String>,
}

/// Gives the paths that are known before the job runs, each with its rule, in no order.
pub fn check(plan: &Plan, places: &[Places], has_events: bool, report: &mut Report) -> Vec<(RuleId, String)> {
    let mut known = Vec::new();
    let mut saves = Saves { plan, places, paths: FxHashMap::default(), folders: FxHashMap::default() };
    let mut budget = STEPS_MAX;
    for (id, rule) in plan.rules.iter().enumerate().filter(|(id, _)| places[*id].sound) {
        let Code::Save(path) = &rule.code else { continue };
        if rule.is_standing() {
            let span = places[id].code;
            let sound =
                report.take(check_save(path, &stand_ins(rule)).map_err(|why| Problem::new(span, why)));
            known.extend(sound.filter(|_| mentions(path).next().is_none()).map(|path| (id, path)));
            if let Some(name) = forgotten(rule, mentions(path), has_events) {
                let problem = Problem::new(
                    span,
                    format!("this path is the same for every `{name}`, so two saves would clash"),
                );
                report.warn(
                    problem.help(format!(
                        "put `${{{name}}}` in it; if `{name}` is meant as text, it needs quotes"
                    )),
                );
            }
            continue;
        }
        if let Some(problem) = repeats_itself(plan, rule, path, places[id].code) {
            report.warn(problem);
        }
        let walked = walk(rule, &mut budget, STEPS_MAX / SAVE_PATHS_MAX, |binding| {
            saves.add(path, (id, binding.clone())).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        });
        if let Walked::Stopped(problem) = walked {
            report.error(problem);
        }
    }
    known.extend(saves.paths.into_iter().map(|(path, (id, _))| (id, path)));
    known
}

/// Refuses the first of the known saves that would harm the original of a link.
pub fn spare_links(lowered: &mut Lowered, host: &mut dyn Host, report: &mut Report) {
    let Lowered { saves, links, places, .. } = lowered;
    if links.is_empty() {
        return;
    }
    saves.sort_unstable();
    let mut danger = host.guard_links(links);
    if let Some((id, path, why)) = saves.iter().find_map(|(id, path)| Some((*id, path, danger(path)?))) {
        let problem = Problem::new(places[id].code, format!("cannot save to `{path}`: {why}"));
        report.error(problem.help("save to another place, or `load` the data instead"));
    }
}

/// The warning for a save that a loop would do to one path twice.
fn repeats_itself(plan: &Plan, rule: &Rule, path: &Text, span: Span) -> Option<Problem> {
    let level = &plan.rules[rule.within?];
    if !rule.depends_on_round() && !mentions(path).any(|variable| Some(variable) == rule.round()) {
        let problem = Problem::new(span, "this path is the same in every round, so two saves would clash");
        return Some(problem.help("put `${round}` in it, or save the last value below the loop"));
    }
    level.within.map(|_| {
        Problem::new(span, "this path is the same in every round of the outer loop, so two saves would clash")
            .help("`round` is that of the innermost loop; save below this one")
    })
}

impl Saves<'_> {
    fn add(&mut self, path: &Text, closure: Closure) -> Result<(), Problem> {
        let (id, binding) = &closure;
        let span = self.places[*id].code;
        let path = check_save(path, binding).map_err(|why| {
            Problem::new(
                span,
                why + &with_binding(&self.plan.rules[*id], binding) + &self.places[*id].in_sheets(binding),
            )
            .help("the path ends in a file's name, and a variable stays within one part of it")
        })?;
        let path = normal_path(&path);
        let inside = self.folders.get(&path).map(String::as_str);
        let rival = folders(&path)
            .chain([path.as_str()])
            .chain(inside)
            .find_map(|path| self.paths.get_key_value(path));
        if let Some((other_path, (other, other_binding))) = rival {
            let [first, second] = [(*other, other_binding), (*id, binding)].map(|(id, binding)| {
                self.plan.show_closure(id, binding) + &self.places[id].in_sheets(binding)
            });
            let message = if *other_path == path {
                format!("two closures save to `{path}`: {first}, and {second}")
            } else {
                format!("one save lies inside another: `{other_path}` by {first}, and `{path}` by {second}")
            };
            let help = if other == id {
                "put every variable in the path, as in `out/${i}_$j.txt`"
            } else {
                "give each save a path of its own"
            };
            return Err(Problem::new(span, message)
                .related(self.places[*other].code, "the other save")
                .help(help));
        }
        for folder in folders(&path) {
            if !self.folders.contains_key(folder) {
                self.folders.insert(folder.to_owned(), path.clone());
            }
        }
        self.paths.insert(path, closure);
        Ok(())
    }
}
