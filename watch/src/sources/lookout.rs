//! The events that one source looks for, and which of them a path, a line, a command or an address is.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::writers::Inode;
use super::{Note, Sighting};
use crate::experiment::{Act, Experiment, Origin};
use crate::pattern::{Bound, PathPattern, Pattern};

/// Of a line or a command in a message.
const SHOWN_CHARS_MAX: usize = 100;

static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[mK]").expect("it is a regex"));

#[derive(Clone, Serialize, Deserialize)]
pub struct Lookout {
    /// What the patterns' paths are relative to. It is absolute.
    base: OsString,
    wanted: Vec<Wanted>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Wanted {
    pub event: usize,
    pub act: Act,
    needs_bytes: bool,
}

/// A file by the absolute paths that it is known under.
pub struct Named<'a> {
    pub paths: &'a [&'a Path],
    /// Where the root of those lies, if a container may have its own.
    pub root: Option<&'a Path>,
}

/// A file or a stream that has lines of events.
#[derive(Clone)]
pub struct Log {
    /// Positions in [`Lookout::wanted`], with what the path has bound.
    wanted: Vec<(usize, Bound)>,
    place: String,
}

/// A program with its arguments.
pub type Command = Vec<Vec<u8>>;

impl<'a> Named<'a> {
    pub fn by(path: &'a &'a Path) -> Self {
        Self { paths: std::slice::from_ref(path), root: None }
    }
}

impl Lookout {
    pub fn new(experiment: &Experiment, base: &Path) -> Self {
        let wanted = experiment.events.iter().enumerate().filter_map(|(at, event)| match &event.origin {
            Origin::Seen(act) => Some(Wanted { event: at, act: act.clone(), needs_bytes: event.needs_bytes }),
            Origin::Pick(_) => None,
        });
        Self { base: base.into(), wanted: wanted.collect() }
    }

    /// Takes these events away, for another source.
    pub fn take(&mut self, is_taken: impl Fn(&Act) -> bool) -> Self {
        Self {
            base: self.base.clone(),
            wanted: self.wanted.extract_if(.., |wanted| is_taken(&wanted.act)).collect(),
        }
    }

    pub fn under(self, folder: &Path) -> Self {
        Self { base: normal(&Path::new(&self.base).join(folder)).into(), ..self }
    }

    pub fn first(&self) -> Option<&Wanted> {
        self.wanted.first()
    }

    pub fn acts(&self) -> impl Iterator<Item = &Act> {
        self.wanted.iter().map(|wanted| &wanted.act)
    }

    pub fn folder_of(&self, pattern: &PathPattern) -> PathBuf {
        normal(&Path::new(&self.base).join(&pattern.folder))
    }

    pub fn written(&self, file: &Named) -> Option<Sighting> {
        let what = || format!("{} was written", self.show(file.paths[0]));
        self.sight(what, |act| if let Act::Written(pattern) = act { self.bind(pattern, file) } else { None })
    }

    pub fn read(&self, file: &Named) -> Option<Sighting> {
        let what = || format!("{} was read", self.show(file.paths[0]));
        self.sight(what, |act| if let Act::Read(pattern) = act { self.bind(pattern, file) } else { None })
    }

    pub fn log(&self, file: &Named) -> Option<Log> {
        let place = || format!("in {}", self.show(file.paths[0]));
        self.lines_of(
            place,
            |act| if let Act::Logged(_, pattern) = act { self.bind(pattern, file) } else { None },
        )
    }

    pub fn output(&self) -> Option<Log> {
        self.lines_of(|| "in the output".to_owned(), |act| matches!(act, Act::Printed(_)).then(Bound::new))
    }

    pub fn line(&self, log: &Log, line: &[u8]) -> Option<Note> {
        let line = &*COLOUR.replace_all(line, b"");
        let events = log.wanted.iter().filter_map(|(at, bound)| match &self.wanted[*at] {
            Wanted { event, act: Act::Printed(pattern) | Act::Logged(pattern, _), .. }
                if pattern.is_match(line) =>
            {
                Some((*event, pattern.matches(line, bound.clone())?))
            }
            _ => None,
        });
        let events = Some(Vec::from_iter(events)).filter(|events| !events.is_empty())?;
        Some(Sighting::new(events, format!("the line `{}` {}", short(line), log.place), true).with_line(line))
    }

    pub fn started(&self, command: &Command) -> Option<Note> {
        let words = Vec::from_iter(command.iter().map(|word| String::from_utf8_lossy(word)));
        let started =
            self.command(command, "started", |act| if let Act::Started(it) = act { Some(it) } else { None });
        Some(started?.with_line(shell_words::join(words).as_bytes()))
    }

    /// What the end of this command will be, which has its exit status for content.
    pub fn ending(&self, command: &Command) -> Option<Sighting> {
        self.command(command, "ended", |act| if let Act::Ended(pattern) = act { Some(pattern) } else { None })
    }

    pub fn connected(&self, address: &[u8]) -> Option<Note> {
        let bind =
            |act: &Act| if let Act::Connected(it) = act { it.matches(address, Bound::new()) } else { None };
        Some(self.sight(|| format!("a connection to {}", short(address)), bind)?.with_line(address))
    }

    /// Calls `give` for each entry that a pattern may match, and `enter` for each folder before it is listed. It keeps
    /// to the paths that lead to `within`, or on from there.
    pub fn walk(
        &self,
        pattern: &PathPattern,
        within: &Path,
        enter: &mut impl FnMut(&Path),
        give: &mut impl FnMut(PathBuf),
    ) {
        let spelt = self.folder_of(pattern);
        let is_near = |path: &Path| path.starts_with(within) || within.starts_with(path);
        let Some(top) =
            [spelt.canonicalize().ok(), Some(spelt)].into_iter().rev().flatten().find(|top| is_near(top))
        else {
            return;
        };
        let mut open = vec![(top, &pattern.components[..])];
        while let Some((folder, [component, rest @ ..])) = open.pop() {
            enter(&folder);
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let fitting = entries.filter(|entry| component.is_match(entry.file_name().as_bytes()));
            for path in fitting.map(|entry| entry.path()).filter(|path| is_near(path)) {
                if rest.is_empty() { give(path) } else { open.push((path, rest)) }
            }
        }
    }

    /// What a folder brings with it that may be written files, in order.
    pub fn written_in(&self, folder: &Path) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::new();
        for act in self.acts() {
            if let Act::Written(pattern) = act {
                self.walk(pattern, folder, &mut |_| {}, &mut |path| _ = paths.insert(path));
            }
        }
        paths
    }

    /// Whether a file of this name could be an event, in some folder.
    pub fn may_want(&self, name: &[u8]) -> bool {
        self.acts().any(|act| matches!(act, Act::Written(it) | Act::Read(it) if it.components.last().is_some_and(|last| last.is_match(name))))
    }

    pub fn show(&self, path: &Path) -> String {
        path.strip_prefix(&self.base).unwrap_or(path).display().to_string()
    }

    fn command(
        &self,
        command: &Command,
        verb: &str,
        pattern: impl Fn(&Act) -> Option<&Pattern>,
    ) -> Option<Sighting> {
        let text = command.join(&0);
        self.sight(
            || format!("`{}` {verb}", short(&command.join(&b' '))),
            |act| pattern(act)?.matches(&text, Bound::new()),
        )
    }

    fn sight(&self, what: impl FnOnce() -> String, bind: impl Fn(&Act) -> Option<Bound>) -> Option<Sighting> {
        let (mut events, mut needs_bytes) = (Vec::new(), false);
        for wanted in &self.wanted {
            if let Some(bound) = bind(&wanted.act) {
                events.push((wanted.event, bound));
                needs_bytes |= wanted.needs_bytes;
            }
        }
        (!events.is_empty()).then(|| Sighting::new(events, what(), needs_bytes))
    }

    fn lines_of(&self, place: impl FnOnce() -> String, bind: impl Fn(&Act) -> Option<Bound>) -> Option<Log> {
        let wanted = Vec::from_iter(self.acts().enumerate().filter_map(|(at, act)| Some((at, bind(act)?))));
        (!wanted.is_empty()).then(|| Log { wanted, place: place() })
    }

    fn bind(&self, pattern: &PathPattern, file: &Named) -> Option<Bound> {
        file.paths.iter().filter_map(|path| pattern.matches(path)).find_map(|(folder, bound)| {
            let wanted = self.folder_of(pattern);
            let inside = file.root.zip(folder.strip_prefix("/").ok()).map(|(root, folder)| root.join(folder));
            let is_same = |inode| {
                [Some(folder), inside.as_deref()].into_iter().flatten().any(|it| Inode::at(it) == Some(inode))
            };
            (folder == wanted || Inode::at(&wanted).is_some_and(is_same)).then_some(bound)
        })
    }
}

/// From the words that a process starts with. A `#!` line puts the interpreter and at most one argument before a script.
pub fn as_invoked(mut words: Command, program: Vec<u8>, is_script: bool) -> Command {
    let at = words.iter().take(3).skip(1).position(|word| is_script && *word == program);
    words.splice(..=at.map_or(0, |at| at + 1), [program]);
    words
}

/// Without `.` and `..`.
pub fn normal(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, component| {
        match component {
            Component::ParentDir => {
                // The parent of a link's target is meant.
                normal = normal.canonicalize().unwrap_or(normal);
                normal.pop();
            }
            _ => normal.push(component),
        }
        normal
    })
}

fn short(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    match text.char_indices().nth(SHOWN_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}
