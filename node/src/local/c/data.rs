//! The code files that `c` code opens as it runs. Like those of shell text, they are the ones that it names.

use std::borrow::Cow;
use std::fs;

use ride_site::{Block, Task};

use crate::local::store::Store;

const SOURCE_ENDS: [&str; 6] = [".c", ".h", ".cc", ".cpp", ".cxx", ".hpp"];

/// The positions of the code files, other than sources, with whose name a string in a source begins.
pub fn data_files(task: &Task, store: &Store) -> Vec<usize> {
    let name = |file: usize| &task.plan.code_files[file].name;
    let is_source = |&file: &usize| SOURCE_ENDS.iter().any(|end| name(file).ends_with(end));
    let (sources, mut others): (Vec<_>, Vec<_>) = task.code().files().iter().copied().partition(is_source);
    if others.is_empty() {
        return others;
    }
    let read = |file: usize, within: Option<&str>| match &task.code_files[file] {
        Block::Inline { bytes, .. } => Cow::Borrowed(&bytes[..]),
        Block::Linked(_) => Cow::default(),
        Block::Stored(stored) => {
            let mut path = store.path(stored.id);
            path.extend(within);
            Cow::Owned(fs::read(path).unwrap_or_default())
        }
    };
    let main = task.plan.main_path(task.code()).unwrap_or_default();
    let main_in_folder = main.split_once('/').and_then(|(folder, within)| {
        others.iter().find(|&&file| name(file) == folder).map(|&file| read(file, Some(within)))
    });
    let bytes =
        Vec::from_iter(sources.iter().map(|&file| read(file, None)).chain(main_in_folder)).join(&b'\n');
    let text = String::from_utf8_lossy(&bytes);
    others.retain(|&file| is_named(&text, name(file)));
    others
}

fn is_named(source: &str, name: &str) -> bool {
    let is_include = |line: &str| {
        line.trim_start().strip_prefix('#').is_some_and(|rest| rest.trim_start().starts_with("include"))
    };
    let after_quotes =
        source.lines().filter(|line| !is_include(line)).flat_map(|line| line.split('"').skip(1));
    let mut rests = after_quotes.filter_map(|text| text.trim_start_matches("./").strip_prefix(name));
    rests.any(|rest| rest.is_empty() || rest.starts_with('/'))
}
