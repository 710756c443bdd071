//! Matching a path with variables in it against the terminal's disk.
//!
//! A variable matches one or more characters within a component, and takes as many as it can. A hidden name
//! matches only a component that spells out its leading dot. Each path matches once.

use std::io::{self, ErrorKind};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::diagnostic::closest;
use crate::limits::ROWS_MAX;
use crate::{Binding, Host, Piece, Text, Value, Variable};

/// Ways to divide one file name between variables that are tried before giving up.
const SPLITS_MAX: usize = 1_000_000;

pub struct Disk<'h> {
    host: &'h mut dyn Host,
    /// Sorted.
    listings: FxHashMap<String, Rc<[Entry]>>,
    /// Each is read once, so that all rules see the same rows, also from a pipe.
    sheets: FxHashMap<String, Rc<[u8]>>,
    /// The paths that the program lists with `use`. A sheet among them need not be in the terminal's folder.
    pub shipped: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// With U+FFFD for bytes that are not UTF-8.
    name: String,
    is_utf8: bool,
}

impl<'h> Disk<'h> {
    pub fn new(host: &'h mut dyn Host) -> Self {
        Self { host, listings: FxHashMap::default(), sheets: FxHashMap::default(), shipped: Vec::new() }
    }

    pub fn may_lack_data(&self) -> bool {
        self.host.may_lack_data()
    }

    pub fn sheet(&mut self, path: &str) -> io::Result<Rc<[u8]>> {
        if let Some(bytes) = self.sheets.get(path) {
            return Ok(bytes.clone());
        }
        let bytes = match self.host.read_sheet(path) {
            Err(error)
                if error.kind() == ErrorKind::NotFound && self.shipped.iter().any(|used| used == path) =>
            {
                let mut bytes = Vec::new();
                self.host.read_code(path, &mut |more| bytes.extend_from_slice(more))?;
                bytes
            }
            read => read?,
        };
        Ok(self.sheets.entry(path.to_owned()).or_insert(bytes.into()).clone())
    }

    pub fn has_read_a_sheet(&self) -> bool {
        !self.sheets.is_empty()
    }

    /// Each path that matches, with `start` extended by the variables that it binds.
    pub fn matches(&mut self, path: &Text, start: &Binding) -> Result<Vec<(String, Binding)>, String> {
        let components = components(path, start);
        let mut found = vec![(String::new(), start.clone())];
        let mut listed = false;
        for (depth, component) in components.iter().enumerate() {
            // A later component may rule out the greedy choice for a variable that it shares with this one.
            let shared = |piece: &Piece| {
                matches!(piece, Piece::Variable(_))
                    && components[depth + 1..].iter().any(|later| later.0.contains(piece))
            };
            let all_splits = component.0.iter().any(shared);
            let mut next = Vec::new();
            for (mut folder, binding) in found {
                folder.extend((depth > 0).then_some('/'));
                let known = component.render(&binding);
                listed = known.is_none();
                match known {
                    Some(name) => next.push((folder + &name, binding)),
                    None => self.match_entries(&folder, component, &binding, all_splits, &mut next)?,
                }
                if next.len() > ROWS_MAX {
                    return Err(format!("more than {ROWS_MAX} paths match"));
                }
            }
            found = next;
        }

        let mut existing = Vec::new();
        for (path, binding) in found {
            if listed
                || absent_as(false, self.host.exists(&path))
                    .map_err(|error| format!("cannot read `{path}`: {error}"))?
            {
                existing.push((path, binding));
            }
        }
        existing.sort_by(|a, b| a.0.cmp(&b.0));
        existing.dedup_by(|a, b| a.0 == b.0);
        Ok(existing)
    }

    /// The path with its first missing component replaced by a name that is spelt much like it.
    pub fn similar(&mut self, path: &str) -> Option<String> {
        let mut at = 0;
        for name in path.split('/').take_while(|name| !name.contains("${")) {
            let (folder, rest) = (&path[..at], &path[at + name.len()..]);
            at += name.len() + 1;
            if !matches!(name, "" | "." | "..") {
                let entries = self.list(folder).ok()?;
                if entries.iter().all(|entry| entry.name != name) {
                    let similar = closest(name, entries.iter().map(|entry| entry.name.as_str()))?;
                    return Some(format!("{folder}{similar}{rest}"));
                }
            }
        }
        None
    }

    /// `folder` is empty or ends in `/`.
    fn match_entries(
        &mut self,
        folder: &str,
        component: &Text,
        binding: &Binding,
        all_splits: bool,
        found: &mut Vec<(String, Binding)>,
    ) -> Result<(), String> {
        let prefix: String =
            component.0.iter().map_while(|piece| Text(vec![piece.clone()]).render(binding)).collect();
        let entries = self.list(folder)?;
        let first = entries.partition_point(|entry| entry.name < prefix);
        for Entry { name, is_utf8 } in
            entries[first..].iter().take_while(|entry| entry.name.starts_with(&prefix))
        {
            if name.starts_with('.') && prefix.is_empty() {
                continue;
            }
            let mut splitter = Splitter { binding: binding.clone(), all_splits, tries: 0, found: Vec::new() };
            splitter.split(&component.0, name);
            if splitter.tries > SPLITS_MAX {
                return Err(format!(
                    "there are too many ways to divide `{folder}{name}` between the variables"
                ));
            }
            if !is_utf8 && !splitter.found.is_empty() {
                return Err(format!("`{folder}{name}` matches, but its name is not UTF-8; rename it"));
            }
            found.extend(splitter.found.into_iter().map(|binding| (format!("{folder}{name}"), binding)));
        }
        Ok(())
    }

    fn list(&mut self, folder: &str) -> Result<Rc<[Entry]>, String> {
        let folder = if folder.is_empty() { "." } else { folder };
        if let Some(entries) = self.listings.get(folder) {
            return Ok(entries.clone());
        }
        let names = absent_as(Vec::new(), self.host.list(folder))
            .map_err(|error| format!("cannot list `{folder}`: {error}"))?;
        let mut entries: Vec<_> = names
            .iter()
            .map(|name| Entry { name: name.to_string_lossy().into_owned(), is_utf8: name.to_str().is_some() })
            .collect();
        entries.sort();
        Ok(self.listings.entry(folder.to_owned()).or_insert(entries.into()).clone())
    }
}

fn absent_as<T>(absent: T, result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(absent),
        result => result,
    }
}

/// The path split at each `/`, those in the values of bound variables included.
fn components(path: &Text, binding: &Binding) -> Vec<Text> {
    let (mut components, mut current) = (Vec::new(), Vec::new());
    for piece in &path.0 {
        let Some(literal) = Text(vec![piece.clone()]).render(binding) else {
            current.push(piece.clone());
            continue;
        };
        for (position, part) in literal.split('/').enumerate() {
            if position > 0 {
                components.push(Text(std::mem::take(&mut current)));
            }
            current.extend((!part.is_empty()).then(|| Piece::Literal(part.to_owned())));
        }
    }
    components.push(Text(current));
    components
}

/// Divides one name between the pieces of a component.
struct Splitter {
    binding: Binding,
    all_splits: bool,
    tries: usize,
    found: Vec<Binding>,
}

impl Splitter {
    /// It recurses once for each variable that it binds.
    fn split(&mut self, pieces: &[Piece], mut name: &str) {
        for (position, piece) in pieces.iter().enumerate() {
            let rest = match piece {
                Piece::Literal(literal) => name.strip_prefix(literal),
                Piece::Variable(variable) => match &self.binding[*variable] {
                    Some(value) => name.strip_prefix(&value.to_string()),
                    None => return self.choose(*variable, &pieces[position + 1..], name),
                },
            };
            let Some(rest) = rest else { return };
            name = rest;
        }
        if name.is_empty() {
            self.found.push(self.binding.clone());
        }
    }

    fn choose(&mut self, variable: Variable, later: &[Piece], name: &str) {
        for end in (1..=name.len()).rev().filter(|&end| name.is_char_boundary(end)) {
            let (value, rest) = name.split_at(end);
            let can_follow = match later.first() {
                Some(Piece::Literal(literal)) => rest.starts_with(literal),
                next => next.is_none() == rest.is_empty(),
            };
            if can_follow && self.tries <= SPLITS_MAX && (self.all_splits || self.found.is_empty()) {
                self.tries += 1;
                self.binding[variable] = Some(Value::text(value));
                self.split(later, rest);
            }
        }
        self.binding[variable] = None;
    }
}
