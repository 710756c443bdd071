//! The compiler, through its public interface.

mod claims;
mod diagnostics;
mod limits;
mod loads;
mod manual;
mod mutations;
mod paths;
mod plans;
mod syntax_errors;
mod validate;

use expect_test::Expect;
use ride_closure::{Compiled, Cursor, Diagnostics, MemoryHost, Plan, RuleId, compile};

/// A terminal's folder and command line.
#[derive(Default)]
struct Terminal {
    host: MemoryHost,
    sets: Vec<(String, String)>,
}

impl Terminal {
    fn with_files(paths: &[&str]) -> Self {
        paths.iter().fold(Self::default(), |terminal, path| terminal.file(path, ""))
    }

    fn file(mut self, path: &str, text: &str) -> Self {
        self.host.insert(path, text);
        self
    }

    fn set(mut self, id: &str, value: &str) -> Self {
        self.sets.push((id.to_owned(), value.to_owned()));
        self
    }

    /// Every plan that a test sees has passed `validate`.
    fn compile(&mut self, text: &str) -> Result<Compiled, Diagnostics> {
        let compiled = compile("main.ride", text, &self.sets, &mut self.host)?;
        assert_eq!(compiled.plan.validate(), Ok(()), "{text}");
        Ok(compiled)
    }

    #[track_caller]
    fn plan(&mut self, text: &str) -> Plan {
        self.compile(text).unwrap().plan
    }

    /// Compares all that a refused program shows.
    #[track_caller]
    fn refuses(&mut self, text: &str, expect: Expect) {
        expect.assert_eq(&self.compile(text).unwrap_err().render(false));
    }

    /// Compares the place, message and help of each diagnostic, for programs that are all refused.
    #[track_caller]
    fn refuses_each(&mut self, texts: &[&str], expect: Expect) {
        let mut shown = String::new();
        for text in texts {
            shown += &format!("{text}\n");
            shown.extend(
                brief(&self.compile(text).expect_err(text)).lines().map(|line| format!("  {line}\n")),
            );
        }
        expect.assert_eq(&shown);
    }
}

#[track_caller]
fn plan(text: &str) -> Plan {
    Terminal::default().plan(text)
}

fn brief(diagnostics: &Diagnostics) -> String {
    let mut shown = String::new();
    for diagnostic in diagnostics.list() {
        let place = diagnostic
            .place
            .as_ref()
            .map_or("-".to_owned(), |place| format!("{}:{}", place.line, place.column));
        shown += &format!("{place} {}\n", diagnostic.message);
        shown.extend(diagnostic.help.iter().map(|help| format!("  {help}\n")));
    }
    shown
}

/// What the closures of a rule that is no standing query make, in order.
fn closures(plan: &Plan, id: RuleId) -> Vec<String> {
    let rule = &plan.rules[id];
    let bindings = Cursor::over(rule).walk(rule).map(Result::unwrap);
    bindings
        .filter(|binding| rule.keeps(binding).unwrap())
        .map(|binding| plan.show_results(id, &binding))
        .collect()
}

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}
