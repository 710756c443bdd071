//! From the tree to a plan's rules: params become constants, variables become positions, the paths of loads
//! become rows, and loops and the statements of an `unlink` are laid out flat. What needs the whole program is
//! left to [`check`](crate::check).
//!
//! Every closure gives a rule, errors or not, so that its results still count as made.

mod binders;
mod call;
mod code;
mod code_files;
mod families;
mod load;
pub(crate) mod options;
mod params;
mod path_match;
mod relay;
mod rule;
mod scope;
mod sheets;
mod unlink;
mod unlinked;

use rustc_hash::{FxHashMap, FxHashSet};

use self::call::PlugIns;
use self::code_files::CodeFiles;
use self::families::Families;
use self::load::Loads;
use self::params::Params;
use self::unlink::Unlink;
use crate::budget::Budget;
use crate::diagnostic::{Problem, Report};
use crate::places::Places;
use crate::source::{Source, Span};
use crate::syntax::{Closure, Program, Statement, flatten};
use crate::{Code, Family, Host, Plan, Publisher, Rule, RuleId};

/// Where a text comes from, which decides what it may say.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Program,
    OpenProgram,
    Publication(&'a Publisher<'a>),
}

pub struct Lowered<'s> {
    /// Its rules lack their feeders, strata and claims.
    pub plan: Plan,
    /// One for each rule.
    pub places: Vec<Places>,
    pub loads: Vec<String>,
    pub links: Vec<String>,
    /// The saves whose paths are known, once the rules are checked.
    pub saves: Vec<(RuleId, String)>,
    /// Words that a refused statement may have defined, and that must not be reported as missing.
    pub excused: FxHashSet<&'s str>,
    /// The families of names that are new after an `unlink`, each with the place of that.
    pub renewed: FxHashMap<Family, Span>,
    pub is_publication: bool,
    /// For a publication, which results its publisher wrote.
    pub written: &'s [bool],
}

/// What all rules share.
struct Globals<'a, 's> {
    source: &'s Source,
    origin: Origin<'s>,
    params: Params<'s>,
    code_files: CodeFiles,
    plug_ins: PlugIns,
    excused: &'a FxHashSet<&'s str>,
    budget: &'a Budget,
}

/// The rules so far, and what encloses the next.
struct Lowering<'a, 's> {
    globals: &'a Globals<'a, 's>,
    families: Families<'s, 's>,
    loads: Loads<'a>,
    report: &'a mut Report,
    rules: Vec<Rule>,
    places: Vec<Places>,
    within: Option<RuleId>,
    /// From the outermost to the innermost.
    unlinks: Vec<Unlink<'s>>,
    renewed: FxHashMap<Family, Span>,
}

pub fn lower<'s>(
    source: &'s Source,
    program: Program<'s>,
    origin: Origin<'s>,
    (sets, host): (&[(String, String)], &mut dyn Host),
    budget: &Budget,
    report: &mut Report,
) -> Lowered<'s> {
    let Program { statements, unread: excused } = program;
    let all = flatten(&statements);
    let (params, code_files) = match origin {
        Origin::Publication(Publisher { setting, .. }) => (Params::of(setting), CodeFiles::of(setting)),
        _ => {
            let params = Params::new(&all, sets, &excused, budget, report);
            let code_files = CodeFiles::new(&all, &params, host, report);
            (params, code_files)
        }
    };
    let plug_ins = PlugIns::of(host);
    let globals = Globals { source, origin, params, code_files, plug_ins, excused: &excused, budget };
    let mut lowering = Lowering {
        globals: &globals,
        families: Families::new(origin),
        loads: Loads::new(host),
        report,
        rules: Vec::new(),
        places: Vec::new(),
        within: None,
        unlinks: Vec::new(),
        renewed: FxHashMap::default(),
    };
    let used = globals
        .code_files
        .files
        .iter()
        .filter(|file| !file.is_only_named && !matches!(origin, Origin::Publication(_)));
    lowering.loads.disk.shipped = used.map(|file| file.path.clone()).collect();
    lowering.statements(&statements);
    let has_sheets = lowering.loads.disk.has_read_a_sheet();

    let Lowering { families, loads, rules, places, renewed, .. } = lowering;
    let (loads, links) = loads.finish();
    let mut plan = Plan {
        file: source.file.clone(),
        families: families.names,
        rules,
        code_files: Vec::new(),
        roles: families.roles,
        params: Vec::new(),
        is_open: matches!(origin, Origin::OpenProgram),
        is_news: false,
    };
    let is_publication = matches!(origin, Origin::Publication(_));
    if !is_publication && report.error_count() == 0 {
        globals.code_files.warn_of_unused(&plan.rules, has_sheets, report);
    }
    plan.code_files = globals.code_files.files;
    if is_publication {
        plan.code_files.iter_mut().for_each(|file| file.params.clear());
    } else {
        plan.params = globals.params.finish();
    }
    let written = if let Origin::Publication(publisher) = origin { publisher.written } else { &[] };
    Lowered { plan, places, loads, links, saves: Vec::new(), excused, renewed, is_publication, written }
}

impl<'s> Lowering<'_, 's> {
    fn statements(&mut self, statements: &[Statement<'s>]) {
        let is_publication = matches!(self.globals.origin, Origin::Publication(_));
        for statement in statements.iter().take_while(|_| !self.globals.budget.is_spent()) {
            let (span, keyword, help) = match statement {
                Statement::Closure(closure) => {
                    self.closure(closure, false);
                    continue;
                }
                Statement::While { keyword, condition, body } => {
                    self.while_loop(*keyword, condition.as_deref(), body);
                    continue;
                }
                Statement::Open(families) if !is_publication => {
                    families.iter().for_each(|family| self.families.open(*family, self.report));
                    continue;
                }
                _ if !is_publication => continue,
                Statement::Open(families) => {
                    (families[0].span, "open", "a family that the program does not mention is open as it is")
                }
                Statement::Param { name, .. } => (name.span, "param", "it sees the program's params"),
                Statement::Use(paths) => (paths[0].span, "use", "it sees the files that the program uses"),
            };
            self.report
                .error(Problem::new(span, format!("published text cannot have `{keyword}`")).help(help));
        }
    }

    fn closure(&mut self, closure: &Closure<'s>, is_condition: bool) {
        let (mut rule, mut places, variables) = self.rule(closure);
        if is_condition && rule.results.len() != 1 {
            let message = format!("a loop's condition makes one result, but this has {}", rule.results.len());
            self.report.error(Problem::new(closure.span, message).help(
                "the loop ends when that block reads `0` or `false`, as in `Go = X : system.'calc X < 9'`",
            ));
        } else if is_condition && let Some(binder) = closure.binders.first() {
            let problem = Problem::new(binder.span, "a loop's condition is one closure, so it has no `for`");
            self.report.error(problem.help("let it gather a range, as in `Part.(0..N)`"));
        } else if is_condition && let Some(filter) = closure.filters.first() {
            let problem =
                Problem::new(filter.span, "a loop's condition runs in every round, so it has no `where`");
            self.report.error(problem.help("let its code decide, as in `Go : system.'calc round < 10'`"));
        }
        let unlink = closure.unlink.as_ref().filter(|unlink| !unlink.statements.is_empty());
        let frame = unlink.map(|unlink| self.open_gate(unlink, &mut rule, &mut places, variables));
        let id = self.push_after_unlinks(rule, places, is_condition);
        if let (Some(unlink), Some(mut frame)) = (unlink, frame) {
            frame.rule = id;
            self.unlinks.push(frame);
            self.statements(&unlink.statements);
            self.unlinks.pop();
        }
    }

    fn while_loop(&mut self, keyword: Span, condition: Option<&Closure<'s>>, body: &[Statement<'s>]) {
        if let Some(problem) = self.hindrance_to_loop(keyword) {
            self.report.error(problem);
        }
        let line = self.globals.source.line(keyword.start()) as u32;
        let rule = Rule { line, title: "while".to_owned(), within: self.within, ..Rule::default() };
        let id = self.push(rule, Places { code: keyword, sound: true, ..Places::default() });
        let outer = self.within.replace(id);
        match condition {
            Some(condition) => self.closure(condition, true),
            None => drop(self.push(Rule { line, within: Some(id), ..Rule::default() }, Places::default())),
        }
        self.statements(body);
        self.within = outer;
        self.rules[id].code = Code::Loop { end: self.rules.len() };
    }

    fn push(&mut self, rule: Rule, places: Places) -> RuleId {
        self.rules.push(rule);
        self.places.push(places);
        self.rules.len() - 1
    }
}
