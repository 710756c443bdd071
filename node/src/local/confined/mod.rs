//! What a [confined](Task::is_confined) task's code gets of the machine. `docs/isolation.md` is the manual.
//!
//! The code sees its *lodging*, a folder in `DIR/work`, and may write only to some folders in that. Those are mount
//! points to it, so their paths stay what they are. What is in them may change at any moment, since a resident shell
//! or worker is the code's own. So the node only moves things into them, reads them from the code's
//! [vantage](super::vantage), and [empties](super::removal) them.

mod cell;
mod places;
mod programs;
mod secrets;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{env, fs, io};

use ride_executors::{
    Confinement, End, Interior, Launch, Overlay, Program, Showing, Supervisor, confined_user,
};
use ride_site::{Block, Input, JobId, Task};

pub use self::cell::{Cell, Cells};
use self::places::Places;
use super::files::Context;
use super::machine::Machine;
use super::{files, lock, original};
use crate::equipment::Isolation;

/// The variables that the code gets from the node, beside those in [`programs::SEARCH_PATHS`].
const VARIABLES: [&str; 11] = [
    "PATH",
    "LANG",
    "LANGUAGE",
    "TZ",
    "USER",
    "LOGNAME",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_VERSION",
    "POCL_DEVICES",
    "POLARS_MAX_THREADS",
];
const VARIABLE_STARTS: [&str; 3] = ["LC_", "OMP_", "OPENBLAS_"];
const VARIABLE_END: &str = "_NUM_THREADS";
const HOME: &str = "/ride/home";
const COPIED_BYTES_MAX: u64 = 1 << 20;
const SURVEYS_MAX: usize = 16;

/// The machine's places, as they were when each of the latest jobs first ran code here.
#[derive(Default)]
pub struct Surveys(Mutex<VecDeque<(JobId, Arc<Places>)>>);

/// The node's own folders that one supervisor's code has.
pub struct Lodging<'a> {
    /// No code has run in it yet.
    pub root: &'a Path,
    pub writable: &'a [&'a Path],
    /// For the first of those.
    pub overlay: Option<Overlay>,
}

/// Starts a supervisor for the task's code, and gives the node's way to what that writes.
pub fn enclose(machine: &Machine, task: &Task, lodging: Lodging) -> Result<(Supervisor, Interior), End> {
    let (isolation, Lodging { root, writable, overlay }) = (&machine.equipment.isolation, lodging);
    let refused =
        |why: &dyn Display| End::NotStarted(format!("node {} cannot confine the code: {why}", machine.me));
    let mut places = Places::clone(&machine.surveys.of(task.job, machine));
    for device in machine.equipment.device_files(&task.berth) {
        places.show(&device, Showing::Write);
    }
    furnish(root, &mut places, machine).map_err(|error| refused(&error))?;
    places.set(root, Showing::Read);
    writable.iter().for_each(|folder| places.set(folder, Showing::Write));
    let confinement = Confinement {
        places: places.listed(),
        overlay: overlay.zip(writable.first()).map(|(overlay, folder)| (folder.into(), overlay)),
        has_network: isolation.has_network(),
    };
    Supervisor::confined(&confinement, &environment(isolation)).map_err(|end| match end {
        End::NoMount(_) => end,
        end => refused(&end),
    })
}

/// Tries whether the kernel confines code, and says why not.
pub fn probe(isolation: &Isolation) -> Result<(), String> {
    let places = Places::of_system().listed();
    let confinement = Confinement { places, overlay: None, has_network: isolation.has_network() };
    let (mut supervisor, _) = Supervisor::confined(&confinement, &[]).map_err(|end| end.to_string())?;
    let launch = Launch {
        program: Program::Command { name: "/bin/sh".into(), arguments: vec!["-c".into(), ":".into()] },
        via: None,
        folder: "/".into(),
        environment: Vec::new(),
        variables: Vec::new(),
        mounts: Vec::new(),
        cpus: Vec::new(),
        memory: None,
        is_measured: false,
    };
    match supervisor.run(&launch, |_| {}, |_| {}) {
        End::Exited(0) => Ok(()),
        end => Err(format!("a trial of confined code failed: {end}")),
    }
}

/// Why the task may not run, if it has the node read a file that confined code may not.
pub fn refusal(task: &Task, machine: &Machine) -> Option<String> {
    let mut code_files = task.code().files().iter().filter_map(|&file| task.code_files.get(file)?.linked());
    let mut inputs = task.inputs.iter().flat_map(Input::blocks).filter_map(Block::linked);
    let linked = code_files.next().or_else(|| {
        inputs.find(|linked| {
            linked.leads_out || !machine.surveys.of(task.job, machine).shares(original::path(linked))
        })
    })?;
    Some(format!(
        "{} cannot be linked for confined code, since not all of it is in the `read` list of node {}; load it instead",
        original::path(linked).display(),
        machine.me
    ))
}

/// Makes a file or folder the code's own. No code may be able to write there yet.
pub fn hand_over(path: &Path) -> io::Result<()> {
    let Some(user) = confined_user() else { return Ok(()) };
    let mut folders = vec![path.to_owned()];
    while let Some(path) = folders.pop() {
        lchown(&path, Some(user), Some(user)).context(|| "cannot give files to the user `nobody`")?;
        if path.symlink_metadata()?.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| entry.map(|entry| folders.push(entry.path())))?;
        }
    }
    Ok(())
}

/// Makes the code's private places in its lodging, and hands that over.
fn furnish(root: &Path, places: &mut Places, machine: &Machine) -> io::Result<()> {
    let (temporary, home) = (root.join("tmp"), root.join("home"));
    [&temporary, &home].into_iter().try_for_each(|folder| files::make_private(folder))?;
    for path in ["/tmp", "/var/tmp"] {
        places.offer(path.as_ref(), Showing::Instead(temporary.clone().into()));
    }
    places.set(HOME.as_ref(), Showing::Instead(home.into()));
    // Root's wrapper or plug-in is often a script that `nobody` could not run.
    let is_closed = |found: fs::Metadata| {
        found.len() <= COPIED_BYTES_MAX && (found.mode() >> 6 & !found.mode() & 0o005) != 0
    };
    let own = confined_user().map(|_| machine.equipment.own_files()).unwrap_or_default();
    let closed = own.iter().filter(|file| file.metadata().is_ok_and(is_closed)).flat_map(fs::canonicalize);
    for (number, file) in closed.enumerate() {
        let copy = root.join(format!("copy-{number}"));
        files::copy(&file, &copy)?;
        places.set(&file, Showing::Instead(copy.into()));
    }
    hand_over(root)
}

impl Surveys {
    fn of(&self, job: JobId, machine: &Machine) -> Arc<Places> {
        // The job's other closures wait for the one that looks.
        let mut surveys = lock(&self.0);
        let known = surveys.iter().position(|(other, _)| *other == job).and_then(|at| surveys.remove(at));
        let places = known.map_or_else(|| Arc::new(Places::survey(machine)), |(_, places)| places);
        surveys.push_front((job, places.clone()));
        surveys.truncate(SURVEYS_MAX);
        places
    }
}

fn environment(isolation: &Isolation) -> Vec<(OsString, OsString)> {
    let passes = |name: &str| {
        VARIABLES.iter().chain(&programs::SEARCH_PATHS).any(|known| *known == name)
            || VARIABLE_STARTS.iter().any(|start| name.starts_with(start))
            || name.ends_with(VARIABLE_END)
            || isolation.environment.iter().any(|given| given == name)
    };
    let mut variables = Vec::from_iter(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(passes)));
    let mut set = |name: &str, value: OsString| variables.push((name.into(), value));
    set("HOME", HOME.into());
    set("TMPDIR", "/tmp".into());
    // Python looks for the packages of `pip install --user` under $HOME.
    programs::user_base().into_iter().for_each(|base| set("PYTHONUSERBASE", base.into()));
    if confined_user().is_some() {
        ["USER", "LOGNAME"].into_iter().for_each(|name| set(name, "nobody".into()));
    }
    variables
}
