//! Simulated code: what one try of a closure does, as a pure function of its rule, binding, try number, input
//! contents and a random choice. The world and the evaluator both call it, so their blocks can be compared.
//!
//! `system` code has its real meaning. Users' code never runs: text that begins with `sim` steers the outcome
//! through a script, and any other text succeeds.

mod content;
mod script;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ride_closure::{Code, Name, Rule, Value};
use ride_site::{Block, Made};

pub use content::Content;

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    One(Content),
    /// A gather, in name order.
    Many(Arc<Vec<(Name, Content)>>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Written {
    One(Content),
    /// In the order of the entries' bytes.
    Many(Vec<(String, Content)>),
    Nothing,
}

/// What code leaves when it succeeds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    /// One entry for each of the rule's results.
    pub written: Vec<Written>,
    pub published: Option<String>,
    pub labels: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Try {
    pub duration: Duration,
    /// A failure has its cause.
    pub outcome: Result<Output, String>,
    /// Whether it kills its node instead of ending.
    pub deadly: bool,
}

pub fn run(rule: &Rule, binding: &[Option<Value>], try_number: u32, inputs: &[Input], choice: u64) -> Try {
    let contents = || inputs.iter().flat_map(Input::blocks);
    let one = |content: Result<Content, String>| content.map(|content| vec![Written::One(content)]);
    let outcome = match &rule.code {
        Code::Shell { .. } | Code::Program { .. } | Code::Call { .. } => {
            return script::run(rule, binding, try_number, inputs, choice);
        }
        Code::Link | Code::Cat => one(Ok(Content::joined(contents()))),
        Code::Sum => {
            let sum = contents().try_fold(0_i64, |sum, content| sum.checked_add(content.as_int()?));
            one(sum.map(Content::number).ok_or_else(|| "the inputs have no sum".to_owned()))
        }
        Code::Calc(expr) => {
            let read = contents().map(|content| content.as_int().map(Value::Int));
            let values: Vec<_> = binding.iter().cloned().chain(read).collect();
            one(expr.eval_int(&values).map(Content::number).map_err(|error| error.to_string()))
        }
        Code::Load(path) => one(load(&path.render(binding).unwrap_or_default())),
        Code::Save(_) | Code::Unlink(_) | Code::Loop { .. } => {
            Ok(vec![Written::One(Content::Small([][..].into())); rule.results.len()])
        }
    };
    let outcome = outcome.map(|written| Output { written, ..Output::default() });
    Try { duration: Duration::from_micros(50), outcome, deadly: false }
}

/// That of users' code.
pub fn text(code: &Code) -> Option<&str> {
    match code {
        Code::Shell { text, .. } | Code::Program { name: text, .. } | Code::Call { text, .. } => Some(text),
        _ => None,
    }
}

/// A file at the simulated terminal. Files under `large/` are large, and those under `absent/` cannot be read.
pub fn load(path: &str) -> Result<Content, String> {
    let mut rng = Rng::with_seed(Value::text(path).mix_into(0));
    match path.split_once('/') {
        Some(("absent", _)) => Err(format!("there is no file {path}")),
        Some(("large", _)) => Ok(Content::large(100_000, &mut rng)),
        _ => Ok(Content::number(rng.i64(0..1000))),
    }
}

/// A hash of all that code can see of its inputs.
pub fn fingerprint(inputs: &[Input]) -> u64 {
    let mut hash = 0;
    for input in inputs {
        if let Input::Many(entries) = input {
            let segments = entries.iter().flat_map(|(name, _)| &name.segments);
            hash = segments.fold(hash, |hash, value| value.mix_into(hash));
        }
        hash = input.blocks().fold(Value::Int(-1).mix_into(hash), |hash, content| content.mix_into(hash));
    }
    hash
}

/// The contents of the inputs that a closure's code sees, which leave out a gate.
pub fn contents(rule: &Rule, inputs: &[ride_site::Input], read: impl Fn(&Block) -> Content) -> Vec<Input> {
    let convert = |input: &ride_site::Input| match input {
        ride_site::Input::One(block) => Input::One(read(block)),
        ride_site::Input::Many(entries) => {
            Input::Many(entries.iter().map(|(name, block)| (name, read(block))).collect::<Vec<_>>().into())
        }
    };
    inputs.iter().take(rule.input_locals.len()).map(convert).collect()
}

impl Input {
    pub fn blocks(&self) -> impl Iterator<Item = &Content> {
        let (one, many) = match self {
            Self::One(content) => (Some(content), &[][..]),
            Self::Many(entries) => (None, &entries[..]),
        };
        one.into_iter().chain(many.iter().map(|(_, content)| content))
    }
}

impl Output {
    /// As a driver tells it, with each block made by `hold`.
    pub fn into_made(self, mut hold: impl FnMut(Content) -> Block) -> Vec<Made> {
        let made = |written| match written {
            Written::One(content) => Made::One(hold(content)),
            // A folder lists its entries in no useful order.
            Written::Many(entries) => {
                Made::Many(entries.into_iter().rev().map(|(name, content)| (name, hold(content))).collect())
            }
            Written::Nothing => Made::Unwritten,
        };
        let results = self.written.into_iter().map(made);
        results.chain(self.published.map(Made::Published)).chain(self.labels.map(Made::Labels)).collect()
    }
}

impl From<&[Made]> for Output {
    fn from(all: &[Made]) -> Self {
        let mut output = Self::default();
        for made in all {
            match made {
                Made::One(block) => output.written.push(Written::One(block.into())),
                Made::Many(entries) => {
                    let entries = entries.iter().map(|(name, block)| (name.clone(), block.into()));
                    output.written.push(Written::many(entries));
                }
                Made::Unwritten => output.written.push(Written::Nothing),
                Made::Published(text) => output.published = Some(text.clone()),
                Made::Labels(text) => output.labels = Some(text.clone()),
            }
        }
        output
    }
}

impl Written {
    pub fn many(entries: impl Iterator<Item = (String, Content)>) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Self::Many(entries)
    }
}
