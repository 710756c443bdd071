//! A rule's `via`, and the code files that it names.

use std::ffi::OsString;
use std::path::Path;

use ride_closure::normal_path;
use ride_executors::Via;
use ride_site::Task;

use super::files;
use super::machine::Machine;

/// Like [`of`], within the machine's wrapper if the task is confined.
pub fn wrapped(task: &Task, machine: &Machine, folder: &Path) -> Option<Via> {
    wrap(task, machine, folder, of(task, folder))
}

/// What starts a command of the task in `folder`, with or without a `via` of its own.
pub fn wrap(task: &Task, machine: &Machine, folder: &Path, own: Option<Via>) -> Option<Via> {
    let wrapper = &machine.equipment.isolation.wrapper;
    if !task.is_confined || wrapper.is_empty() {
        return own;
    }
    Some(Via {
        words: Via::around(wrapper, own.map(|via| via.words).unwrap_or_default()),
        folder: folder.into(),
    })
}

/// `folder` has the task's code files.
pub fn of(task: &Task, folder: &Path) -> Option<Via> {
    let mut words = Vec::from_iter(written(task).iter().map(OsString::from));
    let command = words.first_mut()?;
    if let Some(shipped) = shipped_command(task) {
        *command = folder.join(shipped).into();
    }
    Some(Via { words, folder: folder.into() })
}

/// The path of its command among the code files, if it is one of them or lies in one.
pub fn shipped_command(task: &Task) -> Option<String> {
    let command = normal_path(written(task).first()?);
    task.code().files().iter().find_map(|&position| {
        let file = &task.plan.code_files[position];
        let after = |start: &str| match task.code_files[position].is_folder() {
            true => command.strip_prefix(start).filter(|rest| rest.starts_with('/')),
            false => (command == start).then_some(""),
        };
        after(&file.name).or_else(|| after(&normal_path(&file.path))).map(|rest| file.name.clone() + rest)
    })
}

/// Gives a shipped command in a folder of copies the executable bit that it may lack.
pub fn allow_command(task: &Task, folder: &Path) {
    if let Some(command) = shipped_command(task).filter(|command| !command.contains('/')) {
        // If this fails, so does the start, which says why.
        let _ = files::set_mode(&folder.join(command), 0o755);
    }
}

pub fn mentions(task: &Task, name: &str) -> bool {
    written(task).iter().any(|word| word.split(['/', '=', ' ', ':']).any(|part| part == name) || word == name)
}

fn written(task: &Task) -> &[String] {
    &task.plan.rules[task.rule].options.via
}
