//! The files and folders that a program ships with `use`.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use rustc_hash::FxHashMap;

use super::params::Params;
use crate::diagnostic::{Problem, Report};
use crate::source::Span;
use crate::syntax::Statement;
use crate::{CodeFile, Host, Rule, normal_path};

#[derive(Default)]
pub struct CodeFiles {
    pub files: Vec<CodeFile>,
    /// For each file, the positions of the params that it mentions.
    pub params: Vec<BTreeSet<usize>>,
    spans: Vec<Span>,
    positions: FxHashMap<String, usize>,
}

impl CodeFiles {
    pub fn new(statements: &[Statement], params: &Params, host: &mut dyn Host, report: &mut Report) -> Self {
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

    pub fn named(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The files whose base names occur in a command.
    pub fn occurring_in(&self, text: &str) -> Vec<usize> {
        (0..self.files.len()).filter(|&file| text.contains(&self.files[file].name)).collect()
    }

    pub fn warn_of_unused(&self, rules: &[Rule], report: &mut Report) {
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
        let read = host
            .read_code(path, &mut |bytes| params.find_in(&String::from_utf8_lossy(bytes), &mut mentioned));
        read.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Problem::new(span, format!("the code file `{path}` does not exist"))
                .help("its path is relative to the program's folder"),
            _ => Problem::new(span, format!("cannot read `{path}`: {error}")),
        })?;
        self.positions.insert(name.to_owned(), self.files.len());
        self.files.push(CodeFile { name: name.to_owned(), path: path.to_owned(), params: Vec::new() });
        self.params.push(mentioned);
        self.spans.push(span);
        Ok(())
    }
}
