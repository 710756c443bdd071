//! The files and folders that a program ships: those that it lists with `use`, and those that its codes name.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use rustc_hash::FxHashMap;

use super::call;
use super::params::Params;
use crate::budget::Budget;
use crate::diagnostic::{Problem, Report};
use crate::path::path_within;
use crate::source::Span;
use crate::syntax::{Statement, Word};
use crate::{Code, CodeFile, Host, Plan, Rule, normal_path};

const PUBLISH: &str = "RIDE_PUBLISH";

#[derive(Default)]
pub struct CodeFiles {
    pub files: Vec<CodeFile>,
    /// Whether one of them may publish closures, which can name any other.
    publishes: bool,
    spans: Vec<Span>,
    /// Of the `use`d ones, by base name.
    positions: FxHashMap<String, usize>,
    /// For each path in a program's codes that leads to a file, the code file that has it, or what is wrong with it.
    /// Published text has no disk to ask.
    mains: Option<FxHashMap<String, Result<usize, String>>>,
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
        let mut mains = FxHashMap::default();
        let closures = statements.iter().filter_map(|statement| statement.closure());
        for code in closures.flat_map(|closure| &closure.codes) {
            let Some(executor) = code.executor.filter(|executor| call::is_call(executor.text)) else {
                continue;
            };
            let path = Word { text: call::split(executor.text, code.text.text).0, span: code.span };
            if !mains.contains_key(path.text)
                && let Some(main) = code_files.add_main(path, params, host).transpose()
            {
                mains.insert(path.text.to_owned(), main);
            }
        }
        Self { mains: Some(mains), ..code_files }
    }

    /// Those of a program that has been compiled.
    pub fn of(plan: &Plan) -> Self {
        let used = plan.code_files.iter().enumerate().filter(|(_, file)| !file.is_only_named);
        let positions = used.map(|(position, file)| (file.name.clone(), position));
        Self { files: plan.code_files.clone(), positions: positions.collect(), ..Self::default() }
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The code file that is or holds the file at a path in a code.
    pub fn main(&self, path: &str, budget: &Budget) -> Result<Option<usize>, String> {
        if let Some(mains) = &self.mains {
            return mains.get(path).cloned().transpose();
        }
        budget.spend(self.files.len() * (2 + path.len() / 128));
        let path = normal_path(path);
        Ok(self.holding(&path).or_else(|| self.called(&path).map(|(file, _)| file)))
    }

    /// A code's own file, and all that are `use`d.
    pub fn beside(&self, main: Option<usize>, budget: &Budget) -> Vec<usize> {
        budget.spend(self.files.len() / 8);
        (0..self.files.len()).filter(|&file| Some(file) == main || !self.files[file].is_only_named).collect()
    }

    /// The `use`d files whose base names occur in a command.
    pub fn occurring_in(&self, text: &str, budget: &Budget) -> Vec<usize> {
        let files = (0..self.files.len()).take_while(|_| budget.spend(1 + text.len() / 128));
        files
            .filter(|&file| !self.files[file].is_only_named && text.contains(&self.files[file].name))
            .collect()
    }

    /// In a program that `has_sheets`, a CSV or TSV file may be there to serve as one.
    pub fn warn_of_unused(&self, rules: &[Rule], has_sheets: bool, report: &mut Report) {
        let codes = || rules.iter().flat_map(Rule::codes);
        let publishes = |code: &Code| matches!(code, Code::Shell { text, .. } if text.contains(PUBLISH));
        if self.publishes || codes().any(publishes) {
            return;
        }
        let used: BTreeSet<_> = codes().flat_map(Code::files).collect();
        for (_, (file, span)) in self
            .files
            .iter()
            .zip(&self.spans)
            .enumerate()
            .filter(|(n, (file, _))| !file.is_only_named && !used.contains(n))
            .filter(|(_, (file, _))| {
                !(has_sheets && [".csv", ".tsv"].iter().any(|end| file.name.ends_with(end)))
            })
        {
            let problem =
                Problem::new(*span, format!("no code names `{}`, so no closure gets it", file.name));
            report.warn(problem.help("files that need each other go in one folder, which the code names"));
        }
    }

    fn add(&mut self, path: &str, span: Span, params: &Params, host: &mut dyn Host) -> Result<(), Problem> {
        let normal = normal_path(path);
        let name = base_name(&normal);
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
        let position =
            self.read(Word { text: path, span }, false, params, host).map_err(|error| {
                match error.kind() {
                    ErrorKind::NotFound => {
                        Problem::new(span, format!("the code file `{path}` does not exist"))
                            .help("its path is relative to the program's folder")
                    }
                    _ => Problem::new(span, format!("cannot read `{path}`: {error}")),
                }
            })?;
        self.positions.insert(name.to_owned(), position);
        Ok(())
    }

    fn add_main(
        &mut self,
        path: Word,
        params: &Params,
        host: &mut dyn Host,
    ) -> Result<Option<usize>, String> {
        let normal = normal_path(path.text);
        if !host.is_code_file(path.text) {
            let called = self.called(&normal);
            let exists = |(file, rest): &(usize, &str)| {
                host.is_code_file(&(normal_path(&self.files[*file].path) + rest))
            };
            return Ok(called.filter(exists).map(|(file, _)| file));
        }
        if let Some(file) = self.holding(&normal) {
            return Ok(Some(file));
        }
        if let Some(other) = self.named(base_name(&normal)) {
            let CodeFile { name, path: other, .. } = &self.files[other];
            return Err(format!("two code files are called `{name}`: this one, and the `use`d `{other}`"));
        }
        let read = self.read(path, true, params, host);
        read.map(Some).map_err(|error| format!("cannot read `{}`: {error}", path.text))
    }

    /// The code file that has this [`normal_path`] from the program's folder.
    fn holding(&self, path: &str) -> Option<usize> {
        self.files.iter().position(|file| path_within(path, &normal_path(&file.path)).is_some())
    }

    /// The `use`d one whose base name starts this [`normal_path`], and the rest of the path.
    fn called<'p>(&self, path: &'p str) -> Option<(usize, &'p str)> {
        let name = path.split('/').next()?;
        self.named(name).zip(path_within(path, name))
    }

    fn read(
        &mut self,
        path: Word,
        is_only_named: bool,
        params: &Params,
        host: &mut dyn Host,
    ) -> io::Result<usize> {
        let mut mentioned = BTreeSet::new();
        host.read_code(path.text, &mut |bytes| {
            let text = String::from_utf8_lossy(bytes);
            self.publishes |= text.contains(PUBLISH) || text.contains("rpublish");
            params.find_in(&text, &mut mentioned);
        })?;
        self.files.push(CodeFile {
            name: base_name(&normal_path(path.text)).to_owned(),
            path: path.text.to_owned(),
            params: Vec::from_iter(mentioned),
            is_only_named,
        });
        self.spans.push(path.span);
        Ok(self.files.len() - 1)
    }
}

fn base_name(normal: &str) -> &str {
    normal.rsplit('/').next().unwrap_or_default()
}
