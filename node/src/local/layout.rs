//! What lies where in a closure's folder. The whole layout is checked before anything is written.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use ride_closure::{Code, Name, Piece, Role, Segment, Template, Text, Value, local_path, normal_path};
use ride_index::Entries;
use ride_site::{Block, Input, Linked, Task};

use super::archive::{Access, create};
use super::files::{self, Context};
use super::store::Store;
use super::{c, original, via};

/// Stored inputs are copied up to this weight, where that is quicker than a mount.
const COPY_WEIGHT_MAX: u64 = 4 << 20;
/// What copying a file costs beyond its bytes.
const FILE_WEIGHT: u64 = 16 << 10;
const FILE_NAME_BYTES_MAX: usize = 255;

pub struct Layout<'a> {
    /// By path, so a folder comes before its entries.
    items: BTreeMap<String, Item<'a>>,
    /// The paths that a program gets as arguments: the inputs, then the results.
    arguments: Vec<String>,
    /// The path of each result.
    pub results: Vec<String>,
}

enum Item<'a> {
    Input(&'a Block),
    CodeFile(&'a Block),
    /// A code file that is run, which needs an executable bit whether or not it came with one.
    Program(&'a Block),
    List(String),
    /// The only item that others may lie in.
    Folder,
    Scatter,
    Result,
}

/// How stored inputs get into a folder.
#[derive(Clone, Copy)]
pub enum Sharing {
    /// As hard links, which the code must not be able to write to.
    Link,
    Copy,
}

impl<'a> Layout<'a> {
    pub fn of(task: &'a Task, store: &Store) -> Result<Self, String> {
        let rule = &task.plan.rules[task.rule];
        let mut layout = Self { items: BTreeMap::new(), arguments: Vec::new(), results: Vec::new() };
        for (position, (input, local)) in task.inputs.iter().zip(&rule.input_locals).enumerate() {
            match input {
                Input::One(block) => {
                    layout.add_argument(local_path(local, &task.binding)?, Item::Input(block))?
                }
                Input::Many(entries) => {
                    layout.add_gather(
                        task,
                        &rule.alternatives[task.alternative][position],
                        local,
                        entries,
                    )?;
                }
            }
        }
        for result in &rule.results {
            let path = local_path(&result.local, &task.binding)?;
            layout.results.push(path.clone());
            layout
                .add_argument(path, if result.template.is_many() { Item::Scatter } else { Item::Result })?;
        }
        layout.add_code_files(task, store)?;
        Ok(layout)
    }

    pub fn item_count(&self) -> usize {
        self.items.len()
    }

    /// Whether something lies at this path, or is to be written there.
    pub fn has(&self, path: &str) -> bool {
        self.items.contains_key(path)
    }

    pub fn code_files(&self) -> impl Iterator<Item = &str> {
        let code = self.items.iter().filter(|(_, item)| matches!(item, Item::CodeFile(_) | Item::Program(_)));
        code.map(|(name, _)| name.as_str())
    }

    /// The inputs that [`Layout::write`] leaves out, with their paths.
    pub fn linked(&self) -> impl Iterator<Item = (&str, &Linked)> {
        self.items.iter().filter_map(|(path, item)| match item {
            Item::Input(Block::Linked(linked)) => Some((path.as_str(), &**linked)),
            _ => None,
        })
    }

    /// The locals, spelt so that a program takes none for an option.
    pub fn arguments(&self) -> Vec<String> {
        let spell = |path: &String| if path.starts_with('-') { format!("./{path}") } else { path.clone() };
        self.arguments.iter().map(spell).collect()
    }

    pub fn is_worth_linking(&self) -> bool {
        let weight = |item: &Item| match item {
            Item::Input(Block::Stored(stored)) | Item::CodeFile(Block::Stored(stored)) => {
                stored.size.saturating_add(FILE_WEIGHT)
            }
            _ => 0,
        };
        self.items.values().map(weight).fold(0, u64::saturating_add) > COPY_WEIGHT_MAX
    }

    /// Fills an empty folder. Once `stopped` is set it returns early, with no error.
    pub fn write(
        &self,
        folder: &Path,
        store: &Store,
        sharing: Sharing,
        stopped: &AtomicBool,
    ) -> io::Result<()> {
        for (name, item) in self.items.iter().take_while(|_| !stopped.load(Ordering::Relaxed)) {
            let path = folder.join(name);
            let written = match item {
                Item::Input(Block::Linked(_)) => Ok(()),
                Item::Input(block) | Item::CodeFile(block) => place(block, &path, store, sharing),
                Item::Program(block) => place(block, &path, store, Sharing::Copy)
                    .and_then(|()| files::set_mode(&path, files::read_only(true))),
                Item::List(list) => write_file(&path, list.as_bytes(), false),
                Item::Folder | Item::Scatter => fs::create_dir(path),
                Item::Result => Ok(()),
            };
            written.context(|| format!("cannot put {name} in the closure's folder"))?;
        }
        Ok(())
    }

    fn add_code_files(&mut self, task: &'a Task, store: &Store) -> Result<(), String> {
        let name = |file: usize| &task.plan.code_files[file].name;
        let mut files = task.code().files().to_vec();
        if let Code::Call { .. } = task.code() {
            let data = c::data_files(task, store);
            files.retain(|file| {
                via::mentions(task, name(*file)) || (data.contains(file) && !self.has(name(*file)))
            });
        }
        let program = if let Code::Program { file, .. } = task.code() { *file } else { None };
        let wrapper = via::shipped_command(task);
        files.into_iter().try_for_each(|file| {
            let block = &task.code_files[file];
            let is_run = program == Some(file) || wrapper.as_ref() == Some(name(file));
            self.add(name(file).clone(), if is_run { Item::Program(block) } else { Item::CodeFile(block) })
        })
    }

    fn add_gather(
        &mut self,
        task: &Task,
        template: &Template,
        local: &Text,
        entries: &'a Entries<Block>,
    ) -> Result<(), String> {
        let path = local_path(local, &task.binding)?;
        let show = |name: &Name| task.plan.show_entry(template, name);
        let entry_name = |name: &Name, widths: &[usize]| {
            let widths = widths.iter().copied().chain(std::iter::repeat(0));
            let segments =
                gathered(template, name).zip(widths).map(|(segment, width)| padded(segment, width));
            let entry = segments.collect::<Vec<_>>().join(".");
            match why_no_file_name(&entry) {
                None => Ok(entry),
                Some(why) => Err(format!("{} cannot be an entry of {path}: its name {why}", show(name))),
            }
        };

        // Only a `*` that the program spells stands for the entry, not one in a variable's text.
        if local.0.iter().any(|piece| matches!(piece, Piece::Literal(text) if text.contains('*'))) {
            for (name, block) in entries.iter() {
                let entry = entry_name(&name, &[])?;
                let fill = |piece: &Piece| match piece {
                    Piece::Literal(text) => Piece::Literal(text.replace('*', &entry)),
                    Piece::Variable(_) => piece.clone(),
                };
                let local = Text(local.0.iter().map(fill).collect());
                self.add_argument(local_path(&local, &task.binding)?, Item::Input(block))?;
            }
            // The folder is there even if the gather is empty.
            return match before_star(local, task).rsplit_once('/').map(|(folder, _)| normal_path(folder)) {
                Some(folder) if folder != "." => self.add(folder, Item::Folder),
                _ => Ok(()),
            };
        }

        let widths = match task.plan.role(template.family) {
            Role::Find(_) => Vec::new(),
            _ => widths(template, entries),
        };
        let mut list = String::new();
        for (name, block) in entries.iter() {
            let entry = format!("{path}/{}", entry_name(&name, &widths)?);
            list.extend([&entry, "\n"]);
            self.add(entry, Item::Input(block))
                .map_err(|why| format!("{why}, one of them {}", show(&name)))?;
        }
        self.add(format!("{path}.list"), Item::List(list))?;
        self.add_argument(path, Item::Folder)
    }

    fn add_argument(&mut self, path: String, item: Item<'a>) -> Result<(), String> {
        self.arguments.push(path.clone());
        self.add(path, item)
    }

    fn add(&mut self, path: String, item: Item<'a>) -> Result<(), String> {
        let clash = |path: &str| Err(format!("two entries of the closure's folder have the path {path:?}"));
        for folder in path.match_indices('/').map(|(end, _)| &path[..end]) {
            match self.items.get(folder) {
                None => drop(self.items.insert(folder.to_owned(), Item::Folder)),
                Some(Item::Folder) => {}
                Some(_) => return clash(folder),
            }
        }
        match (self.items.get(&path), &item) {
            (None, _) => drop(self.items.insert(path, item)),
            (Some(Item::Folder), Item::Folder) => {}
            _ => return clash(&path),
        }
        Ok(())
    }
}

pub fn warn_of_copies(reason: &str) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| tracing::warn!("large inputs are copied, since mounting them fails: {reason}"));
}

pub fn place(block: &Block, path: &Path, store: &Store, sharing: Sharing) -> io::Result<()> {
    match block {
        Block::Inline { bytes, executable } => write_file(path, bytes, *executable),
        Block::Stored(stored) => {
            files::replicate(&store.path(stored.id), path, |file, _, to| match sharing {
                Sharing::Link => files::link_or_copy(file.source, to),
                Sharing::Copy => files::copy(file.source, to),
            })
        }
        Block::Linked(linked) => original::place(linked, path),
    }
}

/// What a local name has before the first `*` that the program spells.
fn before_star(local: &Text, task: &Task) -> String {
    let mut pieces = Vec::new();
    for piece in &local.0 {
        if let Piece::Literal(text) = piece
            && let Some((before, _)) = text.split_once('*')
        {
            pieces.push(Piece::Literal(before.to_owned()));
            break;
        }
        pieces.push(piece.clone());
    }
    Text(pieces).render(&task.binding).unwrap_or_default()
}

fn write_file(path: &Path, bytes: &[u8], executable: bool) -> io::Result<()> {
    create(path, executable, Access::ReadOnly)?.write_all(bytes)
}

/// The segments that name an entry. The one `*` of a `find` or an `@` name stands for any number of them.
pub fn gathered<'a>(template: &'a Template, entry: &'a Name) -> impl Iterator<Item = &'a Value> {
    let is_gathered = |at: usize| !matches!(template.segments.get(at), Some(Segment::One(_)));
    entry.segments.iter().enumerate().filter_map(move |(at, segment)| is_gathered(at).then_some(segment))
}

/// The most digits in each gathered segment.
fn widths(template: &Template, entries: &Entries<Block>) -> Vec<usize> {
    let mut widths = Vec::new();
    for (name, _) in entries.iter() {
        for (at, segment) in gathered(template, &name).enumerate() {
            widths.resize(widths.len().max(at + 1), 0);
            widths[at] = widths[at].max(digit_count(segment).unwrap_or(0));
        }
    }
    widths
}

/// The length of a segment that is made only of digits.
fn digit_count(segment: &Value) -> Option<usize> {
    match segment {
        Value::Int(number) => Some(number.checked_ilog10().unwrap_or(0) as usize + 1),
        Value::Text(text) => {
            Some(text.len()).filter(|&length| length > 0 && text.bytes().all(|byte| byte.is_ascii_digit()))
        }
    }
}

fn padded(segment: &Value, width: usize) -> String {
    "0".repeat(digit_count(segment).map_or(0, |digits| width.saturating_sub(digits))) + &segment.to_string()
}

pub fn why_no_file_name(name: &str) -> Option<&'static str> {
    match name {
        "" => Some("is empty"),
        "." | ".." => Some("would be `.` or `..`"),
        _ if name.contains('/') => Some("holds a `/`"),
        _ if name.contains('\0') => Some("holds a NUL character"),
        _ if name.len() > FILE_NAME_BYTES_MAX => Some("is longer than the 255 bytes of a file name"),
        _ => None,
    }
}
