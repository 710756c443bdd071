//! The stand-in for users' code: `sim KEY=NUMBER … [publish TEXT]`.

use std::borrow::Cow;
use std::time::Duration;

use fastrand::Rng;
use ride_closure::{Code, Rule, Value};
use ride_site::INLINE_BYTES_MAX;

use super::{Content, Input, Output, Try, Written, fingerprint};

const HANG: Duration = Duration::from_secs(600);

/// Shares are in per cent.
#[derive(Debug)]
struct Script<'a> {
    words: &'a str,
    /// The closures to publish, with blanks to fill in.
    publication: Option<&'a str>,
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
    words_share: u64,
    /// The share of results that are 0.
    zero: u64,
    /// If given, results are `true`, and `false` once `round` has reached it.
    rounds: Option<u64>,
    /// The share of closures that write the label `hot`.
    hot: u64,
    /// It publishes unless its depth is 0, its variable `k` is below `from`, or it is among the share that `stop`.
    depth: Option<u64>,
    from: u64,
    stop: u64,
    /// When it publishes, it leaves so many of its first results unwritten.
    hands: u64,
}

pub fn run(rule: &Rule, binding: &[Option<Value>], try_number: u32, inputs: &[Input], choice: u64) -> Try {
    let text = &*steering(rule);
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
    Try { duration, outcome: Ok(script.output(rule, binding, &mut rng)), deadly }
}

/// Equivalent codes do the same, so one speaks for all. A function's name has `__` for a space, and `_` for `=`.
fn steering(rule: &Rule) -> Cow<'_, str> {
    let mut scripts = rule.codes().map(|code| match code {
        Code::Call { entry: Some(entry), .. } => entry.replace("__", " ").replace('_', "=").into(),
        code => Cow::from(super::text(code).unwrap_or_default()),
    });
    scripts.find(|text| is_script(text)).unwrap_or(super::text(&rule.code).unwrap_or_default().into())
}

fn is_script(text: &str) -> bool {
    text == "sim" || text.starts_with("sim ")
}

fn share(rng: &mut Rng, per_cent: u64) -> bool {
    rng.u64(0..100) < per_cent
}

impl<'a> Script<'a> {
    fn read(rule: &Rule, text: &'a str) -> Self {
        let is_steered = is_script(text);
        let text = if is_steered { text } else { "" };
        let parts = text.split_once(" publish").filter(|(_, rest)| rest.starts_with(char::is_whitespace));
        let (words, publication) =
            parts.map_or((text, None), |(words, rest)| (words, Some(rest.trim_start())));
        let given = |key: &str| {
            let value = |word: &str| word.strip_prefix(key)?.strip_prefix('=')?.parse::<u32>().ok();
            words.split_whitespace().find_map(value).map(u64::from)
        };
        let get = |key: &str, default: u64| given(key).unwrap_or(default);
        // A user's recurrence or loop that only its code can end must end here too.
        let ending = |goes_on: bool| if goes_on && !is_steered { 20 } else { 0 };
        Self {
            words,
            publication,
            ms: get("ms", 10),
            large: get("large", 0),
            bytes: get("bytes", 100_000).max(INLINE_BYTES_MAX as u64 + 1),
            skip: get("skip", ending(rule.recursive)),
            until: get("until", u64::MAX),
            fail: get("fail", 0),
            flaky: get("flaky", 0),
            hang: get("hang", 0),
            vary: get("vary", 0),
            kills: get("kills", 0),
            entries: get("entries", 4).min(1_000_000),
            words_share: get("words", 0),
            zero: get("zero", ending(rule.within.is_some())),
            rounds: given("rounds"),
            hot: get("hot", 0),
            depth: given("depth"),
            from: get("from", 0),
            stop: get("stop", 0),
            hands: get("hands", 0),
        }
    }

    fn output(&self, rule: &Rule, binding: &[Option<Value>], rng: &mut Rng) -> Output {
        let value = |variable: &str| {
            let position = rule.variables.iter().position(|name| name == variable)?;
            Some(binding[position].as_ref()?.as_int()?.unsigned_abs())
        };
        let stops =
            self.depth == Some(0) || value("k").is_some_and(|k| k < self.from) || share(rng, self.stop);
        let published = self.publication.filter(|_| !stops).map(|text| self.fill(text, rule, binding, rng));
        let handed = if published.is_some() { self.hands } else { 0 };
        let ended = value("k").is_some_and(|k| k >= self.until);
        let write = |(position, result): (u64, &ride_closure::Output)| {
            if position < handed || result.optional && (ended || share(rng, self.skip)) {
                Written::Nothing
            } else if result.template.has_star() {
                self.scatter(rng)
            } else if let Some(rounds) = self.rounds {
                let goes_on = value("round") < Some(rounds) && !share(rng, self.zero);
                Written::One(Content::Small(format!("{goes_on}\n").as_bytes().into()))
            } else {
                Written::One(self.content(rng))
            }
        };
        let written = (0..).zip(&rule.results).map(write).collect();
        Output { written, published, labels: share(rng, self.hot).then(|| "hot\n".to_owned()) }
    }

    fn scatter(&self, rng: &mut Rng) -> Written {
        let count = rng.u64(0..=self.entries).max(rng.u64(0..=self.entries));
        Written::many((0..count).map(|n| {
            let prefix =
                if share(rng, self.words_share) { ["0", "part-", "é "][rng.usize(0..3)] } else { "" };
            (format!("{prefix}{n}"), self.content(rng))
        }))
    }

    fn content(&self, rng: &mut Rng) -> Content {
        if share(rng, self.large) {
            Content::large(self.bytes, rng)
        } else if share(rng, self.zero) {
            Content::number(0)
        } else {
            Content::number(rng.i64(0..1000))
        }
    }

    /// Fills in `$self`, `$tag`, `$pick` and the publisher's variables. `$$` gives `$`, and any other `$` stays.
    fn fill(&self, text: &str, rule: &Rule, binding: &[Option<Value>], rng: &mut Rng) -> String {
        let pick = rng.u32(1..4);
        let mut pieces = text.split('$');
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        while let Some(piece) = pieces.next() {
            if piece.is_empty() {
                filled = filled + "$" + pieces.next().unwrap_or_default();
                continue;
            }
            let (word, rest) =
                piece.split_at(piece.find(|c: char| !c.is_alphanumeric()).unwrap_or(piece.len()));
            let variable = rule.variables.iter().position(|name| name == word);
            filled += &match (word, variable.and_then(|variable| binding[variable].as_ref())) {
                ("self", _) => format!("'''{} publish {text}'''", self.next_words(rng)),
                ("tag", _) => rng.u64(..).to_string(),
                ("pick", _) => pick.to_string(),
                (_, Some(value)) => value.quoted(),
                (_, None) => format!("${word}"),
            };
            filled += rest;
        }
        filled
    }

    /// The words of `$self`. Without a depth they stay the same, so that its closures can be equal.
    fn next_words(&self, rng: &mut Rng) -> String {
        let Some(depth) = self.depth else { return self.words.to_owned() };
        let stays = |word: &&str| !word.starts_with("depth=") && !word.starts_with("tag=");
        let words = Vec::from_iter(self.words.split_whitespace().filter(stays)).join(" ");
        format!("{words} depth={} tag={}", depth - 1, rng.u64(..))
    }
}
