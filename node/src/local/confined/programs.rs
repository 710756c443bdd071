//! Finds what belongs to the programs that a node has outside the system's folders.
//!
//! A folder on `PATH` may lie among its owner's private files, so of the folder above it only the usual parts of an
//! installation are shown.

use std::collections::HashSet;
use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use ride_executors::Showing;

use super::places::Places;
use crate::equipment::Equipment;
use crate::local::files::is_executable;

/// The code gets these variables, and sees what they name.
pub const SEARCH_PATHS: [&str; 17] = [
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "PKG_CONFIG_PATH",
    "PYTHONPATH",
    "PYTHONHOME",
    "PERL5LIB",
    "R_LIBS",
    "JAVA_HOME",
    "CUDA_HOME",
    "OCL_ICD_VENDORS",
    "OCL_ICD_FILENAMES",
    "OPENCL_VENDOR_PATH",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];
const PROGRAM_FOLDERS: [&str; 4] = ["bin", "sbin", "shims", "condabin"];
const PARTS: [&str; 6] = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"];
/// In a home folder and in `~/.local` these hold the user's own data.
const DATA_PARTS: [&str; 2] = ["share", "etc"];
/// A folder that has one of these belongs wholly to conda, or to a tool like pyenv.
const MARKS: [&str; 2] = ["conda-meta", "shims"];
/// What anyone writes to.
const COMMON: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run"];
/// Their links lead only to other system folders, and they are long.
const SYSTEM_PROGRAMS: [&str; 2] = ["/usr/bin", "/usr/sbin"];
const FIRST_LINE_BYTES_MAX: u64 = 256;

struct Search<'a> {
    places: &'a mut Places,
    /// Neither these nor the folders above them are shown whole.
    private: Vec<PathBuf>,
    prefixes: HashSet<PathBuf>,
    /// The shown folders that may hold more than programs.
    mixed: Vec<PathBuf>,
}

/// Where `pip install --user` puts things.
pub fn user_base() -> Option<PathBuf> {
    env::var_os("PYTHONUSERBASE").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".local")))
}

/// Gives the folders among those that may hold more than programs.
pub fn show_installed(places: &mut Places, equipment: &Equipment) -> Vec<PathBuf> {
    let own = env::home_dir().into_iter().chain(user_base()).chain([env::temp_dir()]);
    let private = own.chain(COMMON.map(PathBuf::from)).flat_map(fs::canonicalize).collect();
    let mut search = Search { places, private, prefixes: HashSet::new(), mixed: Vec::new() };
    let named = |name| Vec::from_iter(env::split_paths(&env::var_os(name).unwrap_or_default()));
    named("PATH").iter().for_each(|folder| search.program_folder(folder));
    SEARCH_PATHS.into_iter().flat_map(named).for_each(|path| _ = search.show_mixed(&path));
    user_base().iter().for_each(|base| _ = search.show(&base.join("lib")));
    for program in equipment.programs() {
        search.program(&program);
        interpreter(&program).iter().for_each(|interpreter| search.program(interpreter));
    }
    search.mixed
}

impl Search<'_> {
    fn is_private(&self, path: &Path) -> bool {
        let Ok(real) = path.canonicalize() else { return true };
        real.starts_with("/proc") || self.private.iter().any(|folder| folder.starts_with(&real))
    }

    fn show(&mut self, path: &Path) -> Option<PathBuf> {
        if self.is_private(path) { None } else { self.places.show(path, Showing::Read) }
    }

    fn show_mixed(&mut self, path: &Path) -> Option<PathBuf> {
        self.show(path).inspect(|real| self.mixed.push(real.clone()))
    }

    fn program_folder(&mut self, folder: &Path) {
        let is_system = |real: PathBuf| SYSTEM_PROGRAMS.iter().any(|system| real == Path::new(system));
        let is_outside = !folder.canonicalize().is_ok_and(is_system);
        let Some(real) = is_outside.then(|| self.show_mixed(folder)).flatten() else { return };
        self.prefix_of(&real);
        let entries = fs::read_dir(&real).into_iter().flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        links.for_each(|link| self.program(&link.path()));
    }

    /// A virtual environment's Python is a link, and needs the installations at both its ends.
    fn program(&mut self, program: &Path) {
        let is_program = program.metadata().is_ok_and(|found| found.is_file() && is_executable(&found));
        let Some(real) = is_program.then(|| self.show(program)).flatten() else { return };
        [program, &real].into_iter().filter_map(Path::parent).for_each(|folder| self.prefix_of(folder));
    }

    fn prefix_of(&mut self, folder: &Path) {
        let holds_programs = PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name));
        let Some(prefix) = folder.parent().filter(|_| holds_programs) else { return };
        if prefix == Path::new("/usr") || !self.prefixes.insert(prefix.to_owned()) {
            return;
        }
        if MARKS.iter().any(|mark| prefix.join(mark).is_dir()) && self.show_mixed(prefix).is_some() {
            return;
        }
        PARTS.iter().for_each(|part| _ = self.show(&prefix.join(part)));
        if !self.is_private(prefix) {
            DATA_PARTS.iter().for_each(|part| _ = self.show_mixed(&prefix.join(part)));
        }
        // One that was made with copies has no link to the Python that it came from.
        let settings = fs::read_to_string(prefix.join("pyvenv.cfg")).unwrap_or_default();
        if let Some(base) = settings.lines().find_map(|line| line.strip_prefix("home = ")) {
            self.prefix_of(base.as_ref());
        }
    }
}

/// The program that a script's `#!` line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(FIRST_LINE_BYTES_MAX).read_to_end(&mut start).ok()?;
    Some(String::from_utf8_lossy(start.strip_prefix(b"#!")?).split_whitespace().next()?.into())
}
