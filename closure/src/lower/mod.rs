//! From the tree to a plan's rules: params become constants, variables become positions, and the paths of
//! loads become rows. What needs the whole program is left to [`check`](crate::check).
//!
//! Every closure outside a loop gives a rule, errors or not, so that its results still count as made.

mod binders;
mod code;
mod code_files;
mod load;
mod options;
mod params;
mod path_match;
mod rule;
mod scope;

use rustc_hash::{FxHashMap, FxHashSet};

use self::code_files::CodeFiles;
use self::load::Loads;
use self::params::Params;
use crate::diagnostic::{Problem, Report};
use crate::places::Places;
use crate::source::Source;
use crate::syntax::{Code, Program, Statement, is_word_char};
use crate::{Family, Host, Plan};

pub struct Lowered<'s> {
    /// Its rules lack their feeders, strata and claims.
    pub plan: Plan,
    /// One for each rule.
    pub places: Vec<Places>,
    pub loads: Vec<String>,
    /// Words that a refused statement may have defined, and that must not be reported as missing.
    pub excused: FxHashSet<&'s str>,
}

/// What all rules share.
struct Globals<'a, 's> {
    source: &'s Source,
    params: Params<'s>,
    code_files: CodeFiles,
    excused: &'a FxHashSet<&'s str>,
}

#[derive(Default)]
struct Families<'s> {
    positions: FxHashMap<&'s str, Family>,
    names: Vec<String>,
}

impl<'s> Families<'s> {
    fn intern(&mut self, name: &'s str) -> Family {
        *self.positions.entry(name).or_insert_with(|| {
            self.names.push(name.to_owned());
            Family(self.names.len() as u32 - 1)
        })
    }
}

pub fn lower<'s>(
    source: &'s Source,
    program: Program<'s>,
    sets: &[(String, String)],
    host: &mut dyn Host,
    report: &mut Report,
) -> Lowered<'s> {
    let Program { statements, unread: mut excused } = program;
    refuse_unsupported(&statements, &mut excused, report);
    let params = Params::new(&statements, sets, &excused, report);
    let code_files = CodeFiles::new(&statements, &params, host, report);
    let globals = Globals { source, params, code_files, excused: &excused };

    let (mut families, mut loads) = (Families::default(), Loads::new(host));
    let (mut rules, mut all_places) = (Vec::new(), Vec::new());
    for statement in statements {
        if let Statement::Closure(closure) = statement {
            let (rule, places) = rule::lower(&closure, &globals, &mut families, &mut loads, report);
            rules.push(rule);
            all_places.push(places);
        }
    }
    if report.error_count() == 0 {
        globals.code_files.warn_of_unused(&rules, report);
    }
    let plan = Plan {
        file: source.file.clone(),
        families: families.names,
        rules,
        code_files: globals.code_files.files,
        ..Plan::default()
    };
    Lowered { plan, places: all_places, loads: loads.finish(), excused }
}

fn refuse_unsupported<'s>(
    statements: &[Statement<'s>],
    excused: &mut FxHashSet<&'s str>,
    report: &mut Report,
) {
    for statement in statements {
        match statement {
            Statement::Open { keyword, .. } => {
                report.error(Problem::unsupported(*keyword, "`open` families"))
            }
            Statement::While { keyword, .. } => report.error(
                Problem::unsupported(*keyword, "`while` loops")
                    .help("a rule can repeat, as in `X.(k+1) = X.k : … where k < N`"),
            ),
            Statement::Closure(closure) => {
                // An `unlink` is refused with its closure, and the statements in its text make blocks.
                let is_system =
                    |code: &&Code| code.executor.is_some_and(|executor| executor.text == "system");
                let texts = closure.codes.iter().filter(is_system).map(|code| code.text.text);
                let continuations =
                    texts.filter_map(|text| Some(text.strip_prefix("unlink")?.split_once(';')?.1));
                excused.extend(continuations.flat_map(|text| text.split(|c| !is_word_char(c))));
                continue;
            }
            _ => continue,
        }
        excuse(statement, excused);
    }
}

fn excuse<'s>(statement: &Statement<'s>, excused: &mut FxHashSet<&'s str>) {
    match statement {
        Statement::Param { name, .. } => excused.extend([name.text]),
        Statement::Use(_) => {}
        Statement::Open { families, .. } => excused.extend(families.iter().map(|family| family.text)),
        Statement::Closure(closure) => {
            excused.extend(closure.results.iter().map(|result| result.family.text))
        }
        Statement::While { statements, .. } => statements.iter().for_each(|inner| excuse(inner, excused)),
    }
}
