//! The compiler, through its public interface.

mod calls;
mod claims;
mod diagnostics;
mod limits;
mod loads;
mod loops;
mod manual;
mod mutations;
mod open;
mod outline;
mod paths;
mod plans;
mod publications;
mod searches;
mod sheets;
mod syntax_errors;
mod unlinks;
mod validate;

use expect_test::Expect;
use ride_closure::{Code, Compiled, Cursor, Diagnostics, MemoryHost, Plan, RuleId, compile};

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
        assert_valid(&compiled.plan, text);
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

/// The plan passes `validate`, and so does each rule that is cut from it.
#[track_caller]
fn assert_valid(plan: &Plan, text: &str) {
    assert_eq!(plan.validate(), Ok(()), "{text}");
    for id in (0..plan.rules.len()).filter(|&id| !matches!(plan.rules[id].code, Code::Loop { .. })) {
        assert_eq!(plan.extract(id).0.validate_extract(), Ok(()), "rule {id} of {text}");
    }
}

/// The place, message and help of each warning of a program that is accepted.
#[track_caller]
fn warnings(text: &str) -> String {
    brief(&Terminal::default().compile(text).unwrap().warnings)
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
