//! Random programs, as text, that cover the core language.
//!
//! A program is a few *shapes*, each a statement or a handful that makes new families from earlier ones. The
//! generator tracks only enough of each family to keep programs small, acceptable to the compiler, and mostly
//! free of trouble. What a program should do is for the evaluator to say. Each statement is one line.

mod shapes;

use fastrand::Rng;
use ride_closure::MemoryHost;

/// No generated family has many more blocks than this.
const BLOCKS_MAX: u32 = 40;

const CODE_FILE: &str = "tool.sh";

/// A `deadly` program has a closure that kills its node.
pub fn generate(rng: &mut Rng, deadly: bool) -> (String, MemoryHost) {
    let mut generator = Generator {
        troubled: rng.u32(0..100) < 35,
        quick: rng.u32(0..100) < 30,
        slow: rng.u32(0..100) < 20,
        varying: rng.u32(0..100) < 70,
        rng: rng.fork(),
        text: String::new(),
        host: MemoryHost::default(),
        families: Vec::new(),
        names: 0,
    };
    if rng.u32(0..100) < 15 {
        generator.host.insert(CODE_FILE, "");
        generator.line(&format!("use '{CODE_FILE}'"));
    }
    generator.source();
    for _ in 0..rng.u32(1..8) {
        generator.shape();
    }
    for _ in 0..rng.u32(1..3) {
        generator.save();
    }
    if deadly {
        let input = generator.any();
        let (input, tag) = (input.at(&vec!["*"; input.axes.len()]), generator.rng.u32(..));
        generator.line(&format!("Deadly = {input} : r = 'sim kills=100 tag={tag}' a"));
    }
    (generator.text, generator.host)
}

struct Generator {
    rng: Rng,
    /// Whether to write failures, clashes and closures that are stuck on purpose.
    troubled: bool,
    /// Whether code takes no time, so that closures race with the messages about them.
    quick: bool,
    /// Whether some code runs for seconds, so that closures outlast suspicions and leases.
    slow: bool,
    /// Whether some code is not deterministic.
    varying: bool,
    text: String,
    host: MemoryHost,
    families: Vec<Family>,
    names: u32,
}

#[derive(Clone)]
struct Family {
    name: String,
    axes: Vec<Axis>,
    /// Whether, trouble aside, every name that the axes span is made or skipped.
    dense: bool,
    /// Whether every block reads as an integer.
    numbers: bool,
}

/// The values of one segment: numbers below `size`, or about that many texts.
#[derive(Clone, Copy, PartialEq)]
struct Axis {
    size: u32,
    text: bool,
}

/// A statement that lacks its code.
#[derive(Default)]
struct Draft {
    results: Vec<String>,
    groups: Vec<Vec<String>>,
    /// Whether some input may not read as an integer.
    opaque: bool,
    /// Words that the code must have, which makes it shell code.
    script: String,
    binders: Vec<String>,
    filter: Option<String>,
    partial: bool,
}

impl Axis {
    fn numbers(size: u32) -> Self {
        Self { size, text: false }
    }
}

impl Family {
    fn at<S: AsRef<str>>(&self, segments: &[S]) -> String {
        segments.iter().fold(self.name.clone(), |name, segment| name + "." + segment.as_ref())
    }

    fn is_numbered(&self, axes: usize) -> bool {
        self.axes.len() == axes && self.axes.iter().all(|axis| !axis.text)
    }
}

impl Draft {
    fn new(result: String, inputs: impl IntoIterator<Item = String>) -> Self {
        let group: Vec<_> = inputs.into_iter().collect();
        Self {
            results: vec![result],
            groups: Vec::from_iter((!group.is_empty()).then_some(group)),
            ..Self::default()
        }
    }

    fn reading(mut self, families: &[&Family]) -> Self {
        self.opaque |= families.iter().any(|family| !family.numbers);
        self
    }

    fn over(mut self, binder: String) -> Self {
        self.binders.push(binder);
        self
    }

    fn only(mut self, filter: String) -> Self {
        self.filter = Some(filter);
        self
    }

    fn scripted(mut self, words: String) -> Self {
        self.script = words;
        self
    }
}

impl Generator {
    fn chance(&mut self, per_cent: u32) -> bool {
        self.rng.u32(0..100) < per_cent
    }

    fn trouble(&mut self, per_cent: u32) -> bool {
        self.troubled && self.chance(per_cent)
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(0..choices.len())].clone()
    }

    fn line(&mut self, statement: &str) {
        self.text.push_str(statement);
        self.text.push_str(";\n");
    }

    /// A new family, which later shapes may read.
    fn family(&mut self, stem: &str, axes: &[Axis], dense: bool) -> Family {
        let numbers = self.chance(45);
        self.declare(stem, axes, dense, numbers)
    }

    /// A new family whose blocks come from the same code as those of `other`.
    fn twin(&mut self, stem: &str, other: &Family, axes: &[Axis], dense: bool) -> Family {
        self.declare(stem, axes, dense, other.numbers)
    }

    fn declare(&mut self, stem: &str, axes: &[Axis], dense: bool, numbers: bool) -> Family {
        self.names += 1;
        let family = Family { name: format!("{stem}{}", self.names), axes: axes.to_vec(), dense, numbers };
        self.families.push(family.clone());
        family
    }

    /// An earlier family that fits. Recent ones are likelier, so that programs are deep.
    fn pick(&mut self, fits: impl Fn(&Family) -> bool) -> Option<Family> {
        let fitting: Vec<_> = self.families.iter().filter(|family| fits(family)).collect();
        let count = Some(fitting.len()).filter(|&count| count > 0)?;
        Some(fitting[self.rng.usize(0..count).max(self.rng.usize(0..count))].clone())
    }

    fn any(&mut self) -> Family {
        self.pick(|_| true).unwrap_or_else(|| self.grid(&[2]))
    }

    /// A dense family with one numbered axis.
    fn row(&mut self) -> Family {
        let size = self.rng.u32(2..9);
        self.pick(|family| family.dense && family.is_numbered(1)).unwrap_or_else(|| self.grid(&[size]))
    }

    /// Finishes a statement whose results belong to `made`.
    fn write(&mut self, mut draft: Draft, made: &Family) {
        let width = draft.groups.first().map_or(0, Vec::len);
        let locals = |stem: &str, count: usize| (0..count).map(|n| format!("{stem}{n}")).collect::<Vec<_>>();
        let gathers = draft.groups.iter().flatten().any(|input| input.contains(".*") || input.contains(".."));
        let mut options = Vec::from_iter(draft.partial.then(|| "partial".to_owned()));
        let system = draft.script.is_empty() && draft.results.len() == 1 && self.chance(45);
        // Now and then a troubled program adds up blocks that are no numbers.
        let addable = !draft.opaque || self.trouble(3);
        let code = match self.rng.u32(0..4) {
            0 if system && width == 1 && !gathers && (!draft.opaque || !made.numbers) => {
                "system.link".to_owned()
            }
            0 | 1 if system && width > 0 && !made.numbers => "system.cat".to_owned(),
            2 if system && width > 0 && addable => "system.sum".to_owned(),
            _ if system && addable && !gathers => {
                let terms: String = locals(" * 3 + a", width).concat();
                format!("system.'calc ({}{terms}) % 1000'", self.rng.u32(1..100))
            }
            _ => self.shell(&mut draft, made, &mut options),
        };
        options.extend(self.chance(8).then(|| "keep".to_owned()));
        let inputs = match &draft.groups[..] {
            [] => String::new(),
            [group] => format!(" = {}", group.join(" ")),
            groups => {
                groups.iter().fold(" =".to_owned(), |text, group| format!("{text} ({})", group.join(" ")))
            }
        };
        let (results, outs) = (draft.results.join(" "), locals("r", draft.results.len()).join(" "));
        let mut statement = format!("{results}{inputs} : {outs} = {code}{}", locals(" a", width).concat());
        for (word, items) in
            [("for", draft.binders), ("where", Vec::from_iter(draft.filter)), ("with", options)]
        {
            if !items.is_empty() {
                statement += &format!(" {word} {}", items.join(", "));
            }
        }
        self.line(&statement);
    }

    fn shell(&mut self, draft: &mut Draft, made: &Family, options: &mut Vec<String>) -> String {
        let ms = if self.quick { 0 } else { self.one_of(&[0, 1, 1, 5, 20, 100]) };
        let ms = if self.slow && self.chance(30) { 1200 } else { ms };
        // Each rule has a text of its own, so that `--resume` can reuse no other rule's results for it.
        let mut words =
            format!("sim tag={} ms={ms} {}", self.rng.u32(..), draft.script).trim_end().to_owned();
        if self.varying && self.chance(60) {
            words += &format!(" vary={}", self.one_of(&[30, 100]));
        }
        if self.host.files.contains_key(CODE_FILE) && self.chance(50) {
            words += &format!(" {CODE_FILE}");
        }
        if !made.numbers {
            words += &format!(
                " large={} bytes={}",
                self.one_of(&[30, 70, 100]),
                self.one_of(&[5000, 200_000, 5_000_000])
            );
        }
        if self.chance(12) && !draft.results[0].ends_with('?') {
            draft.results[0].push('?');
            words += &format!(" skip={}", self.one_of(&[15, 40, 100]));
        }
        if self.trouble(10) {
            words += &format!(" fail={}", self.one_of(&[10, 30, 100]));
            options.extend(self.chance(30).then(|| "retries = 1".to_owned()));
        } else if self.chance(10) {
            options.push(format!("retries = {}", if self.trouble(40) { 1 } else { 6 }));
            if self.chance(60) {
                words += " flaky=25";
            } else {
                words += " hang=15";
                options.push(format!("time = '{}s'", 1 + ms / 500));
            }
        }
        format!("'{words}'")
    }
}

#[cfg(test)]
mod tests {
    use ride_closure::{Binder, Claim, Code, Rule, Segment, Template};
    use ride_site::JobState;

    use super::*;
    use crate::Program;
    use crate::evaluate::{Fate, evaluate};

    /// A feature counts only where a closure that has it really runs.
    #[test]
    fn programs_compile_and_exercise_the_core_language() {
        let has_range =
            |input: &Template| input.segments.iter().any(|segment| matches!(segment, Segment::Range(..)));
        type Feature<'a> = (&'a str, &'a dyn Fn(&Rule) -> bool);
        let features: [Feature; _] = [
            ("list", &|rule| rule.binders.iter().any(|binder| matches!(binder, Binder::Rows { .. }))),
            ("dependent bounds", &|rule| rule.binders.iter().any(|binder| !binder.reads().is_empty())),
            ("where", &|rule| rule.filter.is_some()),
            ("wide join", &|rule| rule.is_standing() && rule.input_locals.len() == 4),
            ("for on a standing query", &|rule| rule.is_standing() && !rule.binders.is_empty()),
            ("recurrence", &|rule| rule.recursive && rule.is_standing()),
            ("alternatives", &|rule| rule.alternatives.len() > 1),
            ("star", &|rule| rule.inputs().any(Template::has_star)),
            ("range", &|rule| rule.inputs().any(has_range)),
            ("scatter", &|rule| rule.results.iter().any(|result| result.template.has_star())),
            ("optional", &|rule| rule.results.iter().any(|result| result.optional)),
            ("retries", &|rule| rule.options.retries > 0),
            ("time", &|rule| !rule.options.time.is_empty()),
            ("keep", &|rule| rule.options.keep),
            ("partial", &|rule| rule.options.partial),
            ("name claims", &|rule| rule.claim == Claim::Names),
            ("calc", &|rule| matches!(rule.code, Code::Calc(_))),
            ("late load", &|rule| rule.is_standing() && matches!(rule.code, Code::Load(_))),
            ("code file", &|rule| matches!(&rule.code, Code::Shell { files, .. } if !files.is_empty())),
            ("save", &|rule| matches!(rule.code, Code::Save(_))),
        ];
        let mut unseen: Vec<_> = features.iter().collect();
        let (mut states, mut clashes, mut skips) = (Vec::new(), 0, 0);
        for seed in 0..200 {
            let (text, disk) = generate(&mut Rng::with_seed(seed), false);
            let plan = Program::in_memory(&text, disk).unwrap_or_else(|error| panic!("{text}\n{error}")).plan;
            let evaluation = evaluate(&plan, None, 5000).unwrap_or_else(|error| panic!("{text}\n{error}"));
            for ((rule, _), fate) in &evaluation.closures {
                unseen.retain(|(_, has)| !(matches!(fate, Fate::Ran { .. }) && has(&plan.rules[*rule])));
                skips += usize::from(*fate == Fate::Skipped);
            }
            clashes += usize::from(evaluation.clashed);
            states.push(evaluation.states);
        }
        assert_eq!(unseen.iter().map(|(name, _)| *name).collect::<Vec<_>>(), [""; 0]);
        let certain = |state| states.iter().filter(|states| **states == [state]).count();
        let counts = [JobState::Done, JobState::Failed, JobState::Stuck].map(certain);
        assert!(counts[0] > 100 && counts[1] > 10 && counts[2] > 5, "{counts:?}");
        assert!(clashes > 0 && skips > 0);
    }
}
