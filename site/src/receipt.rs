//! Receipts: what a closure was, and what came of it. They are only ever a cache: a closure without one runs.

use std::time::Duration;

use ride_closure::{Binding, Code, Options, Plan, RuleId, Segment, Value};
use ride_overlay::NodeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Block, Fault, Input, JobId, Made, Terms, codec};

/// It is stored in a compact form, so any change to it needs a new version of the books.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub subject: Subject,
    pub job: JobId,
    pub generation: u64,
    /// Where it ran.
    pub node: NodeId,
    /// Whether it ran in an earlier job.
    pub reused: bool,
    pub elapsed: Duration,
    pub verdict: Verdict,
}

/// Digests of a closure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Subject {
    /// Of its code, variables and inputs: all that its results may depend on.
    pub key: [u8; 16],
    /// Tells apart closures with one key, such as two draws of a random number.
    pub rule: u64,
    pub code: u64,
    /// Its high bits are the closure's [street](Subject::street).
    pub binding: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Made(Vec<Made>),
    /// After this many tries.
    Failed(Box<Fault>, u32),
    /// It is running still. This is never stored.
    Running,
    /// An attempt is about to start. If it is never [`Verdict::Stopped`], its node died under it.
    Started {
        attempt: u64,
        alone: bool,
    },
    Stopped {
        attempt: u64,
    },
}

/// [`Subject::code`] of every published closure, since no plan tells which those will be.
pub(crate) const PUBLISHED: u64 = 0;

/// So many low bits of a lineage are of the key, and the others are the street.
const KEY_BITS: u32 = 40;
const KEY_MASK: u64 = (1 << KEY_BITS) - 1;
/// How many values of their last variable the closures of one street have.
const STREET_LENGTH: i64 = 32;

/// What each rule of a plan adds to the digests of its closures.
#[derive(Debug)]
pub(crate) struct Signatures {
    rules: Vec<(u64, blake3::Hash)>,
    /// Of the job's account. Every digest of a subject depends on it, so no receipt serves another owner's closure.
    key: Option<[u8; 32]>,
}

impl Subject {
    /// Picks the home of its receipts: see [`by_key`] and [`by_street`].
    pub fn lineage(&self) -> u64 {
        (word(&self.key) & KEY_MASK) | (self.binding & !KEY_MASK)
    }

    /// Its rule and its variables, whatever its code and inputs.
    pub fn place(&self) -> (u64, u64) {
        (self.rule, self.binding & KEY_MASK)
    }

    /// Puts it on a *street* with those of its rule whose bindings differ only a little, in the last variable. One site
    /// tends to run those, and to ask about them together. Without a binding it is on a street of its own.
    pub fn street(self, binding: Option<&Binding>) -> Self {
        let street = match binding.and_then(|binding| binding.split_last()) {
            Some((Some(Value::Int(last)), others)) => {
                let others = others.iter().flatten().fold(self.rule, |hash, value| value.mix_into(hash));
                Value::Int(last.div_euclid(STREET_LENGTH)).mix_into(others)
            }
            _ => word(&self.key),
        };
        Self { binding: (self.binding & KEY_MASK) | (street & !KEY_MASK), ..self }
    }
}

/// The part of a lineage that all closures with one key share, whatever their rules and jobs.
pub(crate) fn by_key(lineage: u64) -> u64 {
    lineage & KEY_MASK
}

pub(crate) fn by_street(lineage: u64) -> u64 {
    lineage >> KEY_BITS
}

impl Signatures {
    pub fn new(plan: &Plan, code_files: &[Block]) -> Self {
        let mut twins = FxHashMap::default();
        let sign = |rule: &ride_closure::Rule| {
            let mut hasher = blake3::Hasher::new();
            for code in rule.codes() {
                match code {
                    Code::Shell { text, .. } => add(&mut hasher, &("shell", text)),
                    Code::Program { name, .. } => add(&mut hasher, &("program", name)),
                    Code::Call { executor, text, .. } => add(&mut hasher, &("call", executor, text)),
                    code => add(&mut hasher, code),
                }
                for &file in code.files() {
                    add(&mut hasher, &plan.code_files[file].name);
                    add_block(&mut hasher, &code_files[file]);
                }
            }
            // Only where they are given, so that the receipts of other rules stay good.
            let Options { flags, size, global, via, .. } = &rule.options;
            if flags.is_some() || !size.is_empty() || !global.is_empty() {
                add(&mut hasher, &(flags, size, global));
            }
            if !via.is_empty() {
                add(&mut hasher, &("via", via));
            }
            let outputs =
                Vec::from_iter(rule.results.iter().map(|r| (&r.local, r.optional, r.template.is_many())));
            let is_gathered = |segment: &Segment| !matches!(segment, Segment::One(_));
            let gathers = rule.inputs().filter(|input| input.is_many());
            let gathers =
                Vec::from_iter(gathers.map(|input| Vec::from_iter(input.segments.iter().map(is_gathered))));
            add(&mut hasher, &(&rule.variables, &rule.params, &rule.input_locals, outputs, gathers));
            let code = hasher.finalize();

            // A rule is known by its results, or if it has none, by its inputs.
            let inputs = rule.inputs().filter(|_| rule.results.is_empty());
            let names = rule.results.iter().map(|result| &result.template).chain(inputs);
            let names =
                Vec::from_iter(names.map(|name| (&plan.families[name.family.0 as usize], &name.segments)));
            let twin: &mut u64 = twins.entry((digest(&names), code)).or_default();
            *twin += 1;
            (digest(&(names, *twin)), code)
        };
        Self { rules: plan.rules.iter().map(sign).collect(), key: None }
    }

    pub fn on(self, terms: &Terms) -> Self {
        let user = terms.is_confined().then(|| terms.user().unwrap_or_default());
        Self { key: user.map(|user| blake3::derive_key("RiDE receipts, version 1", user.as_bytes())), ..self }
    }

    /// Each rule's [`Subject::rule`] and [`Subject::code`].
    pub fn rules(&self) -> impl Iterator<Item = (u64, u64)> {
        (0..self.rules.len()).map(|id| self.rule(id))
    }

    /// What closures have in common that agree in names, code, locals, `with` values and binding. It is not 0.
    pub fn identity(&self, plan: &Plan, id: RuleId, binding: &Binding) -> u64 {
        let (rule, mut hasher) = (&plan.rules[id], blake3::Hasher::new());
        add(&mut hasher, &(self.rules[id].1.as_bytes(), &rule.options, binding, rule.alternatives.len()));
        for name in rule.results.iter().map(|result| &result.template).chain(rule.inputs()) {
            add(&mut hasher, &plan.show_template(name, binding));
        }
        word(hasher.finalize().as_bytes()).max(1)
    }

    pub fn subject(&self, rule: RuleId, binding: &Binding, inputs: &[Input]) -> Subject {
        let mut hasher = self.key.as_ref().map_or_else(blake3::Hasher::new, blake3::Hasher::new_keyed);
        hasher.update(self.rules[rule].1.as_bytes());
        add(&mut hasher, binding);
        for input in inputs {
            match input {
                Input::One(block) => add_block(&mut hasher, block),
                Input::Many(entries) => {
                    add(&mut hasher, &entries.len());
                    for (name, block) in entries.iter() {
                        add(&mut hasher, &name.segments);
                        add_block(&mut hasher, block);
                    }
                }
            }
        }
        let mut key = [0; 16];
        hasher.finalize_xof().fill(&mut key);
        let binding = binding.iter().flatten().fold(0, |hash, value: &Value| value.mix_into(hash));
        let (rule, code) = self.rule(rule);
        Subject { key, rule, code, binding }
    }

    fn rule(&self, id: RuleId) -> (u64, u64) {
        let ((name, code), owner) = (&self.rules[id], self.key.map_or(0, |key| word(&key)));
        (name ^ owner, word(code.as_bytes()) ^ owner)
    }
}

fn add(hasher: &mut blake3::Hasher, value: &impl Serialize) {
    codec::encode_into(value, hasher);
}

pub(crate) fn add_block(hasher: &mut blake3::Hasher, block: &Block) {
    match block {
        Block::Inline { bytes, executable } => add(hasher, &(0u8, executable, bytes)),
        Block::Stored(stored) => add(hasher, &(1u8, stored.kind, stored.digest)),
        Block::Linked(linked) => add(hasher, &(2u8, linked.digest)),
    }
}

fn digest(value: &impl Serialize) -> u64 {
    let mut hasher = blake3::Hasher::new();
    add(&mut hasher, value);
    word(hasher.finalize().as_bytes())
}

fn word(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_le_bytes)
}
