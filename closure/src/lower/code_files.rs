//! The files and folders that a program ships with `use`.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use rustc_hash::FxHashMap;

use super::params::Params;
use crate::budget::Budget;
use crate::diagnostic::{Problem, Report};
use crate::source::Span;
use crate::syntax::Statement;
use crate::{Code, CodeFile, Host, Plan, Rule, normal_path};

const PUBLISH: &str = "RIDE_PUBLISH";

#[derive(Default)]
pub struct CodeFiles {
    pub files: Vec<CodeFile>,
    /// Whether one of them may publish closures, which can name any other.
    publishes: bool,
    spans: Vec<Span>,
    positions: FxHashMap<String, usize>,
}

impl CodeFiles {
    pub fn new(statements: &[&Statement], params: &Params, host: &mut dyn Host, report: &mut Report) -> Self {
        let mut code_files = Self::default();
        for statement in statements {
            if let Statement::Use(paths) = statement {
                for path in paths {
                    report.take(code_files.add(path.text, path.span, params, host));
                }
            }
        }
        code_files
    }

    /// Those of a program that has been compiled.
    pub fn of(plan: &Plan) -> Self {
        let positions =
            plan.code_files.iter().enumerate().map(|(position, file)| (file.name.clone(), position));
        Self { files: plan.code_files.clone(), positions: positions.collect(), ..Self::default() }
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The files whose base names occur in a command.
    pub fn occurring_in(&self, text: &str, budget: &Budget) -> Vec<usize> {
        let files = (0..self.files.len()).take_while(|_| budget.spend(1 + text.len() / 128));
        files.filter(|&file| text.contains(&self.files[file].name)).collect()
    }

    pub fn warn_of_unused(&self, rules: &[Rule], report: &mut Report) {
        let publishes =
            |rule: &Rule| matches!(&rule.code, Code::Shell { text, .. } if text.contains(PUBLISH));
        if self.publishes || rules.iter().any(publishes) {
            return;
        }
        let used: BTreeSet<_> = rules.iter().flat_map(|rule| rule.code.files()).collect();
        for (_, (file, span)) in
            self.files.iter().zip(&self.spans).enumerate().filter(|(n, _)| !used.contains(n))
        {
            let problem =
                Problem::new(*span, format!("no code names `{}`, so no closure gets it", file.name));
            report.warn(problem.help("files that need each other go in one folder, which the code names"));
        }
    }

    fn add(&mut self, path: &str, span: Span, params: &Params, host: &mut dyn Host) -> Result<(), Problem> {
        let normal = normal_path(path);
        let name = normal.rsplit('/').next().unwrap_or_default();
        if matches!(name, "" | "." | "..") {
            let problem = Problem::new(span, "this path does not end in a name");
            return Err(problem.help("code finds a `use`d file or folder under the last part of its path"));
        }
        if let Some(first) = self.named(name) {
            if normal_path(&self.files[first].path) == normal {
                return Ok(());
            }
            return Err(Problem::new(span, format!("two code files are called `{name}`"))
                .related(self.spans[first], "the other one")
                .help("rename one, or `use` the folders that hold them"));
        }
        let mut mentioned = BTreeSet::new();
        let read = host.read_code(path, &mut |bytes| {
            let text = String::from_utf8_lossy(bytes);
            self.publishes |= text.contains(PUBLISH);
            params.find_in(&text, &mut mentioned);
        });
        read.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Problem::new(span, format!("the code file `{path}` does not exist"))
                .help("its path is relative to the program's folder"),
            _ => Problem::new(span, format!("cannot read `{path}`: {error}")),
        })?;
        self.positions.insert(name.to_owned(), self.files.len());
        self.files.push(CodeFile {
            name: name.to_owned(),
            path: path.to_owned(),
            params: Vec::from_iter(mentioned),
        });
        self.spans.push(span);
        Ok(())
    }
}
