//! Closures that code publishes at run time. They pass through the same compiler as a program, on a small
//! [`Budget`], and nothing here looks at the rules of the job's program.

use crate::budget::Budget;
use crate::diagnostic::Report;
use crate::limits::{
    PUBLISHED_BYTES_MAX, PUBLISHED_ERRORS_MAX, PUBLISHED_NAMES_MAX, PUBLISHED_STATEMENTS_MAX,
};
use crate::lower::{self, Origin};
use crate::source::Source;
use crate::syntax::{self, Statement};
use crate::{MemoryHost, Plan, RuleId, Value, check};

/// Starts the [`Plan::file`] of published text.
const MARK: &str = "<published by ";

/// The closure that published a text.
pub struct Publisher<'a> {
    pub plan: &'a Plan,
    pub rule: RuleId,
    pub binding: &'a [Option<Value>],
    pub alternative: usize,
    /// For each result, whether the code wrote it.
    pub written: &'a [bool],
    /// The plan whose params and code files are visible.
    pub setting: &'a Plan,
    /// Whether the job's program mentions this family without opening it.
    pub is_closed: &'a dyn Fn(&str) -> bool,
}

/// Checks a published text and makes its plan. The error has the first few problems, each with its line.
pub fn publish(text: &str, publisher: &Publisher<'_>) -> Result<Plan, String> {
    const ADVICE: &str = "a rule with `for` stands for any number of closures";
    if text.len() > PUBLISHED_BYTES_MAX {
        return Err(format!("the text is larger than {} MiB; {ADVICE}", PUBLISHED_BYTES_MAX >> 20));
    }
    // Text published by published text is named after the line of the program where it all began.
    let file = match &publisher.plan.file {
        file if file.starts_with(MARK) => file.clone(),
        file => format!("{MARK}{file}:{}>", publisher.plan.rules[publisher.rule].line),
    };
    let (source, budget) = (Source::new(&file, text), Budget::for_publication());
    let mut report = Report::brief(PUBLISHED_ERRORS_MAX);
    let program = syntax::parse(&source.text, PUBLISHED_STATEMENTS_MAX, &mut report)
        .ok_or_else(|| format!("the text has more than {PUBLISHED_STATEMENTS_MAX} statements; {ADVICE}"))?;
    let closures = syntax::flatten(&program.statements).into_iter().filter_map(Statement::closure);
    let names = closures.flat_map(|closure| closure.alternatives.iter().flatten().chain(&closure.results));
    if names.map(|name| 1 + name.segments.len()).sum::<usize>() > PUBLISHED_NAMES_MAX {
        return Err(format!("the text has more than {PUBLISHED_NAMES_MAX} names and segments; {ADVICE}"));
    }

    let (origin, host) = (Origin::Publication(publisher), &mut MemoryHost::default());
    let mut lowered = lower::lower(&source, program, origin, (&[], host), &budget, &mut report);
    if !budget.is_spent() {
        check::check(&mut lowered, false, &budget, &mut report);
    }
    if budget.is_spent() {
        // A pass that stopped short may have found faults that are none.
        report = Report::brief(1);
        report.error(Budget::refusal(None));
    }
    if report.error_count() == 0 { Ok(lowered.plan) } else { Err(report.summary(&source)) }
}
