//! The compiler's passes in order: parse, lower, check. Each runs whatever the earlier ones found, so that all
//! errors come at once.

use crate::budget::Budget;
use crate::diagnostic::{Diagnostics, Problem, Report};
use crate::limits::SOURCE_BYTES_MAX;
use crate::lower::Origin;
use crate::source::Source;
use crate::{Host, Plan, check, lower, syntax};

/// A program that was accepted.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub plan: Plan,
    /// The distinct paths, sorted and as [`Text::render`](crate::Text::render) gives them, loaded by rules that
    /// are no standing queries and whose paths do not depend on `round`.
    pub loads: Vec<String>,
    /// Those of them that only `home.link` reads, sorted.
    pub links: Vec<String>,
    pub warnings: Diagnostics,
}

/// Checks a program and makes its plan. `file` is the name that messages give it, and `sets` holds the two
/// sides of each `--set ID=VALUE`. A refusal holds the warnings too.
pub fn compile(
    file: &str,
    text: &str,
    sets: &[(String, String)],
    host: &mut dyn Host,
) -> Result<Compiled, Diagnostics> {
    compile_as(Origin::Program, file, text, sets, host)
}

/// Like [`compile`], for an open job or an addition to one: every family is open unless it starts with `_`.
pub fn compile_open(
    file: &str,
    text: &str,
    sets: &[(String, String)],
    host: &mut dyn Host,
) -> Result<Compiled, Diagnostics> {
    compile_as(Origin::OpenProgram, file, text, sets, host)
}

fn compile_as(
    origin: Origin,
    file: &str,
    text: &str,
    sets: &[(String, String)],
    host: &mut dyn Host,
) -> Result<Compiled, Diagnostics> {
    let (mut report, budget) = (Report::default(), Budget::for_program());
    if text.len() > SOURCE_BYTES_MAX {
        let problem = Problem::new(None, format!("{file} is larger than {} MiB", SOURCE_BYTES_MAX >> 20));
        report
            .error(problem.help("write alike statements as one rule with `for`, and `load` data from files"));
        return Err(report.finish(Source::default()));
    }
    let source = Source::new(file, text);
    let program = syntax::parse(&source.text, usize::MAX, &mut report).unwrap_or_default();
    let mut lowered = lower::lower(&source, program, origin, (sets, host), &budget, &mut report);
    check::check(&mut lowered, host.has_events(), &budget, &mut report);
    check::spare_links(&mut lowered, host, &mut report);
    let lower::Lowered { plan, loads, links, .. } = lowered;
    match report.error_count() {
        0 => Ok(Compiled { plan, loads, links, warnings: report.finish(source) }),
        _ => Err(report.finish(source)),
    }
}
