//! Simulated code: what one try of a closure does, as a pure function of its rule, binding, try number, input
//! contents and a random choice. The world and the evaluator both call it, so their blocks can be compared.
//!
//! `system` code has its real meaning. Shell code never runs: text that begins with `sim` steers the outcome
//! through a [`Script`], and any other text succeeds.

use std::time::Duration;

use fastrand::Rng;
use ride_closure::{Code, Output, Rule, Value};
use ride_site::{Block, Bytes, INLINE_BYTES_MAX, Stored};

/// What a block holds, wherever it lies. A large block has no bytes, so a world can hold terabytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Small(Bytes),
    Large { size: u64, digest: [u8; 32] },
}

pub type Input = ride_index::Input<Content>;

#[derive(Clone, Debug)]
pub enum Written {
    One(Content),
    Many(Vec<(String, Content)>),
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Try {
    pub duration: Duration,
    /// One entry for each of the rule's results, or the cause of the failure.
    pub outcome: Result<Vec<Written>, String>,
    /// Whether it kills its node instead of ending.
    pub deadly: bool,
}

/// The words `KEY=NUMBER` after `sim`. Shares are in per cent.
#[derive(Debug)]
struct Script {
    /// The mean duration. Each try takes from half of it to one and a half times it.
    ms: u64,
    /// The share of results that are large, and their size.
    large: u64,
    bytes: u64,
    /// The share of optional results that are left unwritten.
    skip: u64,
    /// Optional results are left unwritten once the rule's variable `k` has reached this.
    until: u64,
    /// The share of closures that fail at every try.
    fail: u64,
    /// The share of tries that fail.
    flaky: u64,
    /// The share of tries that last for [`HANG`].
    hang: u64,
    /// The share of closures whose results differ from run to run.
    vary: u64,
    /// The share of closures that kill their node.
    kills: u64,
    /// A scatter leaves up to this many entries, and this share of their names are not numbers.
    entries: u64,
    words: u64,
}

const HANG: Duration = Duration::from_secs(600);

pub fn run(rule: &Rule, binding: &[Option<Value>], try_number: u32, inputs: &[Input], choice: u64) -> Try {
    let contents = || inputs.iter().flat_map(Input::blocks);
    let one = |content: Result<Content, String>| content.map(|content| vec![Written::One(content)]);
    let outcome = match &rule.code {
        Code::Shell { text, .. } | Code::Program { name: text, .. } => {
            return shell(rule, text, binding, try_number, inputs, choice);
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
        Code::Save(_) | Code::Unlink(_) | Code::Loop { .. } => Ok(Vec::new()),
    };
    Try { duration: Duration::from_micros(50), outcome, deadly: false }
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

fn shell(
    rule: &Rule,
    text: &str,
    binding: &[Option<Value>],
    try_number: u32,
    inputs: &[Input],
    choice: u64,
) -> Try {
    let mut script = Script::read(rule, text);
    // The title stands for the rule, since its position changes when a program is shrunk.
    let hash = Value::text(&rule.title).mix_into(Value::text(text).mix_into(fingerprint(inputs)));
    let hash = binding.iter().flatten().fold(hash, |hash, value| value.mix_into(hash));
    let mut rng = Rng::with_seed(hash);
    let [doomed, deadly, varies] = [script.fail, script.kills, script.vary].map(|odds| share(&mut rng, odds));
    let mut this_try = Rng::with_seed(Value::Int(try_number.into()).mix_into(hash));
    let micros = script.ms.saturating_mul(this_try.u64(500..=1500));
    let duration = if share(&mut this_try, script.hang) { HANG } else { Duration::from_micros(micros) };
    if doomed || deadly || share(&mut this_try, script.flaky) {
        return Try { duration, outcome: Err("exit status 1".to_owned()), deadly };
    }
    if varies {
        rng.seed(hash ^ choice);
        script.bytes += rng.u64(0..script.bytes / 8);
    }
    let k = rule.variables.iter().position(|name| name == "k").and_then(|k| binding[k].as_ref()?.as_int());
    let ended = k.is_some_and(|k| k.unsigned_abs() >= script.until);
    let written = rule.results.iter().map(|result| script.write(result, ended, &mut rng)).collect();
    Try { duration, outcome: Ok(written), deadly }
}

fn share(rng: &mut Rng, per_cent: u64) -> bool {
    rng.u64(0..100) < per_cent
}

impl Script {
    fn read(rule: &Rule, text: &str) -> Self {
        let words = text.strip_prefix("sim ");
        let get = |key: &str, default: u64| {
            let value = |word: &str| word.strip_prefix(key)?.strip_prefix('=')?.parse::<u32>().ok();
            words.and_then(|words| words.split(' ').find_map(value)).map_or(default, u64::from)
        };
        Self {
            ms: get("ms", 10),
            large: get("large", 0),
            bytes: get("bytes", 100_000).max(INLINE_BYTES_MAX as u64 + 1),
            // A user's recurrence that only its code can end must end here too.
            skip: get("skip", if words.is_none() && rule.recursive { 20 } else { 0 }),
            until: get("until", u64::MAX),
            fail: get("fail", 0),
            flaky: get("flaky", 0),
            hang: get("hang", 0),
            vary: get("vary", 0),
            kills: get("kills", 0),
            entries: get("entries", 4).min(1_000_000),
            words: get("words", 0),
        }
    }

    fn write(&self, result: &Output, ended: bool, rng: &mut Rng) -> Written {
        if result.optional && (ended || share(rng, self.skip)) {
            return Written::Nothing;
        }
        if !result.template.has_star() {
            return Written::One(self.content(rng));
        }
        let count = rng.u64(0..=self.entries).max(rng.u64(0..=self.entries));
        let entry = |n| {
            let prefix = if share(rng, self.words) { ["0", "part-", "é "][rng.usize(0..3)] } else { "" };
            (format!("{prefix}{n}"), self.content(rng))
        };
        // A folder lists its entries in no useful order.
        Written::Many((0..count).rev().map(entry).collect())
    }

    fn content(&self, rng: &mut Rng) -> Content {
        if share(rng, self.large) {
            Content::large(self.bytes, rng)
        } else {
            Content::number(rng.i64(0..1000))
        }
    }
}

impl Content {
    pub fn of(stored: &Stored) -> Self {
        Self::Large { size: stored.size, digest: stored.digest }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Small(bytes) => bytes.len() as u64,
            Self::Large { size, .. } => *size,
        }
    }

    fn number(number: i64) -> Self {
        Self::Small(format!("{number}\n").as_bytes().into())
    }

    fn large(size: u64, rng: &mut Rng) -> Self {
        Self::Large { size, digest: blake3::hash(&rng.u64(..).to_le_bytes()).into() }
    }

    fn as_int(&self) -> Option<i64> {
        match self {
            Self::Small(bytes) => str::from_utf8(bytes).ok()?.trim().parse().ok(),
            Self::Large { .. } => None,
        }
    }

    /// The bytes of a small block, or the digest that stands for those of a large one.
    fn essence(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large { digest, .. } => digest,
        }
    }

    fn mix_into(&self, hash: u64) -> u64 {
        self.essence().iter().fold(hash, |hash, &byte| Value::Int(byte.into()).mix_into(hash))
    }

    fn joined<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let parts: Vec<_> = parts.filter(|part| part.size() > 0).collect();
        if let [only] = parts[..] {
            return only.clone();
        }
        let size = parts.iter().fold(0_u64, |size, part| size.saturating_add(part.size()));
        let bytes = parts.iter().map(|part| part.essence()).collect::<Vec<_>>().concat();
        if size <= INLINE_BYTES_MAX as u64 {
            Self::Small(bytes[..].into())
        } else {
            Self::Large { size, digest: blake3::hash(&bytes).into() }
        }
    }
}

impl From<&Block> for Content {
    fn from(block: &Block) -> Self {
        match block {
            Block::Inline { bytes, .. } => Self::Small(bytes.clone()),
            Block::Stored(stored) => Self::of(stored),
        }
    }
}

impl std::fmt::Display for Content {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Small(bytes) => write!(f, "{:?}", String::from_utf8_lossy(bytes)),
            Self::Large { size, digest } => {
                write!(f, "{size} bytes {:.8}", blake3::Hash::from(*digest).to_hex())
            }
        }
    }
}

/// The contents of a closure's inputs.
pub fn contents(inputs: &[ride_site::Input], read: impl Fn(&Block) -> Content) -> Vec<Input> {
    let convert = |input: &ride_site::Input| match input {
        ride_site::Input::One(block) => Input::One(read(block)),
        ride_site::Input::Many(entries) => Input::Many(
            entries.iter().map(|(name, block)| (name.clone(), read(block))).collect::<Vec<_>>().into(),
        ),
    };
    inputs.iter().map(convert).collect()
}
