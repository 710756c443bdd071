//! Code for `c`, `python`, `opencl` and plug-ins: the file that it names, and what it needs of its rule.

use super::Globals;
use super::scope::Scope;
use crate::diagnostic::{Problem, closest, count, excerpt};
use crate::source::Span;
use crate::syntax::{Closure, Word, identifier_length};
use crate::{Code, EXECUTORS, Host, Rule};

/// The executors that a text may name, beyond those built in.
pub struct PlugIns {
    known: Vec<String>,
    may_join: bool,
}

impl PlugIns {
    pub fn of(host: &dyn Host) -> Self {
        Self { known: host.plug_ins(), may_join: host.waits_for_nodes() }
    }

    /// Whether code may name this executor. Only the site that runs published text knows what the network has.
    pub fn admit(&self, executor: Word, text: Word, scope: &mut Scope) -> bool {
        let (name, known) = (executor.text, self.known.iter().map(String::as_str));
        let known = EXECUTORS.into_iter().chain(known);
        if scope.is_published || known.clone().any(|other| other == name) {
            return true;
        }
        // Without quotes it is more likely a file's name, such as `run.sh`.
        if self.may_join && text.is_quoted() && closest(name, known.clone()).is_none() {
            let problem = Problem::new(executor.span, format!("no node has the executor `{name}`"));
            scope.report.warn(problem.help("this code waits for a node with such a plug-in"));
            return true;
        }
        let listed = known.clone().collect::<Vec<_>>().join("`, `");
        let problem = Problem::new(executor.span, format!("there is no executor `{name}`"));
        let help = format!("the executors are `{listed}`; a command with a dot stands in quotes");
        scope.error(problem.suggest(name, known).help(help));
        false
    }
}

/// Whether this executor's code is a [`Code::Call`].
pub fn is_call(executor: &str) -> bool {
    !matches!(executor, "linux" | "system" | "home")
}

fn is_plug_in(executor: &str) -> bool {
    !EXECUTORS.contains(&executor)
}

/// The path in a code's text, and what follows its colon.
pub fn split<'s>(executor: &str, text: &'s str) -> (&'s str, Option<&'s str>) {
    let parts = match executor {
        "c" => None,
        "python" | "opencl" => text.rsplit_once(':'),
        _ => text.split_once(':'),
    };
    parts.map_or((text, None), |(path, entry)| (path, Some(entry)))
}

pub fn lower(executor: &str, text: Word, globals: &Globals, scope: &mut Scope) -> Code {
    let (path, entry) = split(executor, text.text);
    let span = if path.is_empty() { text.span } else { text.part(0, path.len()) };
    let main = match globals.code_files.main(path, globals.budget) {
        Ok(Some(main)) => Some(main),
        Ok(None) if is_plug_in(executor) => None,
        Ok(None) => {
            scope.error(missing_file(executor, path, span, scope.is_published));
            None
        }
        Err(why) => {
            scope.error(Problem::new(span, why));
            None
        }
    };
    if let Some(problem) = entry_fault(executor, text, entry).filter(|_| main.is_some()) {
        scope.error(problem);
    }
    Code::Call {
        executor: executor.to_owned(),
        text: text.text.to_owned(),
        main,
        entry: entry.filter(|_| main.is_some()).map(str::to_owned),
        files: globals.code_files.beside(main, globals.budget),
    }
}

fn example(executor: &str) -> &'static str {
    match executor {
        "c" => "c.'mul.c'",
        "python" => "python.'tasks.py:add'",
        _ => "opencl.'kernels.cl:mul'",
    }
}

fn missing_file(executor: &str, path: &str, span: Span, is_published: bool) -> Problem {
    let (shown, example) = (excerpt(path), example(executor));
    if is_published {
        return Problem::new(span, format!("the program ships no code file `{shown}`"))
            .help("published text can name only the files that the program names or `use`s");
    }
    let is_no_path = !path.contains('.') || path.contains([':', '(', '\n']);
    Problem::new(span, format!("the code file `{shown}` does not exist"))
        .maybe_help(is_no_path.then(|| format!("this code names a file, as in `{example}`")))
        .help("its path is relative to the program's folder")
}

fn entry_fault(executor: &str, text: Word, entry: Option<&str>) -> Option<Problem> {
    let is_identifier = |word: &str| !word.is_empty() && identifier_length(word) == word.len();
    let problem = match (executor, entry) {
        ("python", None | Some("")) => Problem::new(text.span, "this code names no function"),
        ("opencl", Some("")) => Problem::new(text.span, "no kernel's name follows the colon"),
        ("python", Some(entry)) if entry.split('.').all(is_identifier) => return None,
        ("opencl", Some(entry)) if is_identifier(entry) => return None,
        ("python" | "opencl", Some(entry)) => Problem::new(
            text.part(text.text.len() - entry.len(), text.text.len()),
            format!("`{}` is not a function's name", excerpt(entry)),
        ),
        _ => return None,
    };
    Some(problem.help(format!("write it as in `{}`", example(executor))))
}

/// Checks the options that only some executors read against the rule's codes, which stand at `spans`.
pub fn check_options(closure: &Closure, rule: &Rule, spans: &[Span], scope: &mut Scope) {
    let given =
        |name: &str| closure.options.iter().find(|(key, _)| key.text == name).map(|(key, _)| key.span);
    for (key, readers) in [("flags", &["c", "opencl"][..]), ("size", &["opencl"]), ("global", &["opencl"])] {
        let reads = |executor| readers.contains(&executor) || is_plug_in(executor);
        if let Some(span) = given(key).filter(|_| !rule.codes().filter_map(Code::executor).any(reads)) {
            let problem = Problem::new(span, format!("`{key}` has no effect on this code"));
            scope.report.warn(problem.help(format!("it is for `{}` code", readers.join("` and `"))));
        }
    }
    let (sizes, results) = (rule.options.size.len(), rule.results.len());
    if let Some(span) = given("size").filter(|_| sizes > 1 && sizes != results) {
        let message = format!("{} for {}", count(sizes, "size"), count(results, "result"));
        scope.report.error(Problem::new(span, message).help("give one for all results, or one for each"));
    }

    let mut codes = rule.codes().zip(spans);
    let Some((_, &span)) = codes.find(|(code, _)| code.executor() == Some("opencl")) else { return };
    let lacks = match (results > 0 && given("size").is_none(), given("global").is_none()) {
        (true, true) => Some("`size` and `global`"),
        (true, false) => Some("`size`"),
        (false, true) => Some("`global`"),
        (false, false) => None,
    };
    if let Some(lacks) = lacks {
        let help = "give the results' bytes and the grid, as in `with size = 4 * N * N, global = (N, N)`";
        scope.report.error(Problem::new(span, format!("`opencl` code needs {lacks}")).help(help));
    }
    if let Some(scatter) = rule.results.iter().position(|result| result.template.is_many()) {
        let problem = Problem::new(closure.results[scatter].span, "a kernel makes blocks, not a scatter");
        scope.report.error(problem.help("a variable gives one closure for each block, as in `B.i = A.i`"));
    }
}
