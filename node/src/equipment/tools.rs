//! Finds the programs that executors need, without starting them. Each error is a sentence that says why not.

use std::env;
use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};

use rustix::fs::{Access, access};

use super::WorkerCommand;

pub fn python() -> Result<WorkerCommand, String> {
    chosen_by("RIDE_PYTHON", &["python3"], false)
}

pub fn c_compiler() -> Result<WorkerCommand, String> {
    chosen_by("CC", &["cc", "gcc", "clang"], true)
}

fn chosen_by(variable: &str, usual: &[&str], may_have_words: bool) -> Result<WorkerCommand, String> {
    let alone =
        |name: &OsStr| Some(WorkerCommand { program: find(name, Path::new("."))?, ..Default::default() });
    let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) else {
        let found = usual.iter().find_map(|name| alone(name.as_ref()));
        return found.ok_or_else(|| {
            format!("there is no `{}` on the node's PATH, and ${variable} is not set", usual[0])
        });
    };
    let with_words = || {
        let mut words = value.to_str().filter(|_| may_have_words)?.split_whitespace();
        let command = alone(words.next()?.as_ref())?;
        Some(WorkerCommand { arguments: words.map(str::to_owned).collect(), ..command })
    };
    (alone(&value).or_else(with_words))
        .ok_or_else(|| format!("${variable} is `{}`, and there is no such program", value.display()))
}

/// A name on `PATH`, or a path from `base`. Links are not followed, since a virtual environment's `python3` is one.
pub fn find(name: &OsStr, base: &Path) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let found = match name.as_encoded_bytes().contains(&b'/') {
        true => Some(base.join(name)).filter(is_program),
        false => env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(is_program),
    };
    path::absolute(found?).ok()
}
