//! Statements under construction, and the code and options that finish them.

use super::{CALLED_FILES, CODE_FILE, Family, Generator};
use crate::gear::TAG;

/// A statement that lacks its code.
#[derive(Default)]
pub struct Draft {
    pub results: Vec<String>,
    pub groups: Vec<Vec<String>>,
    /// Whether some input may not read as an integer.
    pub opaque: bool,
    /// Words that the code must have, which makes it shell code.
    pub script: String,
    pub binders: Vec<String>,
    pub filter: Option<String>,
    pub partial: bool,
    /// The text that its code publishes.
    pub publication: Option<String>,
    pub label: Option<&'static str>,
    /// Otherwise chance decides.
    pub keep: Option<bool>,
}

impl Draft {
    pub fn new(result: String, inputs: impl IntoIterator<Item = String>) -> Self {
        let group: Vec<_> = inputs.into_iter().collect();
        Self {
            results: vec![result],
            groups: Vec::from_iter((!group.is_empty()).then_some(group)),
            ..Self::default()
        }
    }

    pub fn reading(mut self, families: &[&Family]) -> Self {
        self.opaque |= families.iter().any(|family| !family.numbers);
        self
    }

    pub fn over(mut self, binder: String) -> Self {
        self.binders.push(binder);
        self
    }

    pub fn only(mut self, filter: String) -> Self {
        self.filter = Some(filter);
        self
    }

    pub fn scripted(mut self, words: String) -> Self {
        self.script = words;
        self
    }

    pub fn publishing(self, words: &str, text: String) -> Self {
        Self { publication: Some(text), ..self.scripted(words.to_owned()) }
    }

    pub fn labelled(self, label: &'static str) -> Self {
        Self { label: Some(label), ..self }
    }

    pub fn unkept(self) -> Self {
        Self { keep: Some(false), ..self }
    }
}

impl Generator {
    /// Finishes a statement whose results belong to `made`.
    pub(super) fn write(&mut self, mut draft: Draft, made: &Family) {
        let width = draft.groups.first().map_or(0, Vec::len);
        let locals = |stem: &str, count: usize| (0..count).map(|n| format!("{stem}{n}")).collect::<Vec<_>>();
        let is_gather = |input: &str| [".*", "..", "find."].iter().any(|mark| input.contains(mark));
        let gathers = draft.groups.iter().flatten().any(|input| is_gather(input));
        let mut options = Vec::from_iter(draft.partial.then(|| "partial".to_owned()));
        // Only shell code has a tag, by which the evaluator can tell which of several publications made a choice.
        let is_plain = draft.script.is_empty() && draft.publication.is_none() && draft.results.len() == 1;
        let system = is_plain && !(self.context.published && draft.groups.len() > 1) && self.chance(45);
        // Now and then a troubled program adds up blocks that are no numbers.
        let addable = !draft.opaque || self.trouble(3);
        // A loop that joins its own blocks would double them in each round.
        let swells = self.context.repeated && (width > 1 || gathers);
        let code = match self.rng.u32(0..4) {
            0 if system && width == 1 && !gathers && (!draft.opaque || !made.numbers) => {
                "system.link".to_owned()
            }
            0 | 1 if system && width > 0 && !made.numbers && !swells => "system.cat".to_owned(),
            2 if system && width > 0 && addable => "system.sum".to_owned(),
            _ if system && addable && !gathers => {
                let terms: String = locals(" * 3 + a", width).concat();
                format!("system.'calc ({}{terms}) % 1000'", self.rng.u32(1..100))
            }
            _ => self.shell(&mut draft, made, &mut options),
        };
        let is_reduction = width == 1
            && draft.groups.iter().flatten().all(|input| is_gather(input))
            && matches!(&draft.results[..], [result] if !result.contains('*') && !result.starts_with('@'))
            && draft.publication.is_none();
        if is_reduction && self.chance(45) {
            options.push(format!("fanin = {}", self.one_of(&[2, 2, 3, 5])));
        }
        let keep = draft.keep.unwrap_or_else(|| !self.context.private && self.chance(8));
        options.extend(keep.then(|| "keep".to_owned()));
        options.extend(draft.label.map(|label| format!("label = '{label}'")));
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

    /// The beginning of a script whose code always succeeds.
    pub(super) fn words(&mut self, numbers: bool) -> String {
        let ms = self.duration();
        self.words_for(ms, numbers)
    }

    fn duration(&mut self) -> u32 {
        let ms = if self.quick { 0 } else { self.one_of(&[0, 1, 1, 5, 20, 100]) };
        if self.slow && self.chance(30) { 1200 } else { ms }
    }

    fn words_for(&mut self, ms: u32, numbers: bool) -> String {
        // Each rule has a text of its own, so that it can reuse no other rule's results.
        let mut words = format!("sim tag={} ms={ms}", self.rng.u32(..));
        if self.context.published {
            words += " at=$tag";
        }
        if self.varying && self.chance(60) {
            words += &format!(" vary={}", self.one_of(&[30, 100]));
        }
        if self.host.files.contains_key(CODE_FILE) && self.chance(50) {
            words += &format!(" {CODE_FILE}");
        }
        if !numbers {
            let (share, bytes) = (self.one_of(&[30, 70, 100]), self.one_of(&[5000, 200_000, 5_000_000]));
            words += &format!(" large={share} bytes={bytes}");
        }
        words
    }

    fn shell(&mut self, draft: &mut Draft, made: &Family, options: &mut Vec<String>) -> String {
        let ms = self.duration();
        let mut words =
            format!("{} {}", self.words_for(ms, made.numbers), draft.script).trim_end().to_owned();
        if self.chance(12) && !draft.results[0].ends_with('?') {
            draft.results[0].push('?');
            words += &format!(" skip={}", self.one_of(&[15, 40, 100]));
        }
        if self.trouble(10) {
            words += &format!(" fail={}", self.one_of(&[10, 30, 100]));
            options.extend(self.chance(30).then(|| "retries = 1".to_owned()));
        } else if self.chance(6) {
            words += &format!(" fail={}", self.one_of(&[10, 30, 100]));
            options.push("tolerate".to_owned());
            options.extend(self.chance(30).then(|| "retries = 1".to_owned()));
        } else if self.chance(10) {
            options.push(format!("retries = {}", if self.trouble(40) { 1 } else { 6 }));
            options.extend(self.chance(20).then(|| "tolerate".to_owned()));
            if self.chance(60) {
                words += " flaky=25";
            } else {
                words += " hang=15";
                options.push(format!("time = '{}s'", 1 + ms / 500));
            }
        }
        if self.is_demanding && self.chance(40) {
            options.extend(self.resources());
        }
        let calls = self.is_demanding && self.chance(60);
        match &draft.publication {
            Some(text) => format!("{0}{words} publish {text}{0}", self.quote()),
            None if calls => self.codes(&words, !draft.script.contains("entries"), options),
            None => format!("'{words}'"),
        }
    }

    fn resources(&mut self) -> Vec<String> {
        let choices: [&[&str]; 3] = [
            &["cores = 1", "cores = 2", "cores = 3", "cores = 4", "cores = (1, 2)"],
            &["memory = '1G'", "memory = '3G'", "memory = ('2G', '8G')"],
            &["gpus = 1", "gpus = 1", "gpus = 2"],
        ];
        let mut options = Vec::from_iter(self.chance(25).then(|| format!("on = '{TAG}'")));
        for choices in choices {
            options.extend(self.chance(40).then(|| self.one_of(choices).to_owned()));
        }
        options
    }

    /// One to three equivalent codes that do what the words say. A kernel can make no scatter.
    fn codes(&mut self, words: &str, may_be_kernel: bool, options: &mut Vec<String>) -> String {
        let words = words.replace(&format!(" {CODE_FILE}"), "");
        let (name, [python, kernels, c]) = (words.replace('=', "_").replace(' ', "__"), CALLED_FILES);
        let (python, kernel) = (format!("python.'{python}:{name}'"), format!("opencl.'{kernels}:{name}'"));
        let mut codes = match self.rng.u32(0..if may_be_kernel { 8 } else { 5 }) {
            0..3 => vec![python],
            3 => vec![python, format!("c.'{c}'")],
            4 => vec![python, format!("'{words}'")],
            5 => vec![kernel],
            6 => vec![kernel, python],
            _ => vec![kernel, python, format!("c.'{c}'")],
        };
        options.extend(codes[0].starts_with("opencl").then(|| "size = 8, global = 1".to_owned()));
        self.rng.shuffle(&mut codes);
        if codes.len() == 1 { codes.remove(0) } else { format!("({})", codes.join(" ")) }
    }
}
