//! Finds the programs that executors need, without starting them. Each error is a sentence that says why not.

use std::env;
use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};

use rustix::fs::{Access, access};

pub fn python() -> Result<PathBuf, String> {
    chosen_by("RIDE_PYTHON", &["python3"])
}

pub fn c_compiler() -> Result<PathBuf, String> {
    chosen_by("CC", &["cc", "gcc", "clang"])
}

fn chosen_by(variable: &str, usual: &[&str]) -> Result<PathBuf, String> {
    let here = Path::new(".");
    match env::var_os(variable).filter(|name| !name.is_empty()) {
        Some(name) => find(&name, here)
            .ok_or_else(|| format!("${variable} is `{}`, and there is no such program", name.display())),
        None => (usual.iter().find_map(|name| find(name.as_ref(), here))).ok_or_else(|| {
            format!("there is no `{}` on the node's PATH, and ${variable} is not set", usual[0])
        }),
    }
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
