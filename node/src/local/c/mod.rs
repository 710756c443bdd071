//! The `c` executor: from a task to a program, which then runs like a `linux` word.
//!
//! The first closure of a job that needs a program takes it from the cache or compiles it, and the others wait. If that
//! closure is stopped, one of them takes over. The compiler's refusal holds for the rest of the job.

mod build;
mod cache;
mod data;

use std::collections::VecDeque;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use ride_executors::End;
use ride_site::{Block, Fault, JobId, Task};

use self::build::Build;
use self::cache::Cache;
pub use self::data::data_files;
use super::brake::Brake;
use super::files::{self, Context, Scratch};
use super::lock;
use super::machine::Machine;

pub const HEADER: &str = include_str!("ride.h");
/// How many programs and refusals a node remembers. The cache has more.
const SLOTS_MAX: usize = 256;
/// A brake wakes nobody who waits for another closure's compiler.
const BRAKE_INTERVAL: Duration = Duration::from_millis(20);

/// What a node has compiled.
#[derive(Default)]
pub struct Programs {
    /// The one that was used last comes first.
    slots: Mutex<VecDeque<(JobId, blake3::Hash, Arc<Slot>)>>,
    include: OnceLock<PathBuf>,
}

/// Its file stays while this exists, whatever happens to the cache.
pub struct Executable(Scratch);

#[derive(Default)]
struct Slot {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
enum State {
    #[default]
    Wanted,
    Compiling,
    Known(Result<Arc<Executable>, Fault>),
}

/// The duty to fill a slot. However it ends, those who wait are woken.
struct Duty<'a> {
    slot: &'a Slot,
    leaves: State,
}

/// What a task's code is made from, wherever it is compiled.
struct Source<'a> {
    main: String,
    /// By base name.
    files: Vec<(&'a str, &'a Block)>,
    flags: &'a str,
}

enum Failure {
    /// Another try would end the same way.
    Refused(Fault),
    Mishap(Fault),
}

/// The program for a task with `c` code. `log` gets the compiler's output, if it is this task that compiles.
pub fn executable(
    task: &Task,
    machine: &Machine,
    brake: &Brake,
    log: &mut dyn FnMut(&[u8]),
) -> Result<Arc<Executable>, Fault> {
    let source = Source::of(task).ok_or_else(|| Fault::new("the code names no file"))?;
    let slot = machine.programs.slot(task.job, source.digest());
    let mut state = lock(&slot.state);
    loop {
        match &*state {
            State::Known(known) => return known.clone(),
            _ if brake.is_pulled() => return Err(Fault::new(End::Stopped.to_string())),
            State::Compiling => {
                let waited = slot.changed.wait_timeout(state, BRAKE_INTERVAL);
                state = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
            State::Wanted => break,
        }
    }
    *state = State::Compiling;
    drop(state);
    let mut duty = Duty { slot: &slot, leaves: State::Wanted };
    let known = match obtain(&source, task, machine, brake, log) {
        Ok(executable) => Ok(Arc::new(executable)),
        Err(Failure::Refused(fault)) => Err(fault),
        Err(Failure::Mishap(fault)) => return Err(fault),
    };
    duty.leaves = State::Known(known.clone());
    known
}

/// The folder that holds `ride.h` for `linux` code.
pub fn include_folder(machine: &Machine) -> &Path {
    machine.programs.include.get_or_init(|| {
        let folder = machine.dir.join("include");
        if let Err(error) = write_header(&folder) {
            tracing::warn!("{error}");
        }
        folder
    })
}

pub fn write_header(folder: &Path) -> io::Result<()> {
    files::make_private(folder)?;
    fs::write(folder.join("ride.h"), HEADER)
        .context(|| format!("cannot write ride.h in {}", folder.display()))
}

fn obtain(
    source: &Source,
    task: &Task,
    machine: &Machine,
    brake: &Brake,
    log: &mut dyn FnMut(&[u8]),
) -> Result<Executable, Failure> {
    let compiler = machine.equipment.c_compiler();
    let compiler =
        compiler.ok_or_else(|| io::Error::other(format!("node {} has no C compiler", machine.me)))?;
    let flags =
        shell_words::split(source.flags).map_err(io::Error::other).context(|| "cannot read `flags`")?;
    let executable = Executable(Scratch::within(&machine.work));
    files::make_private(executable.0.path())?;
    let mut build =
        || Build::prepare(source, task, machine, compiler, &flags, brake)?.run(&executable.path(), log);
    // A compiler does what its flags and sources say, so only a job's own code may run what it has made while confined.
    if task.is_confined {
        build()?;
        return Ok(executable);
    }
    let cache = Cache::open(&machine.dir);
    let key =
        cache::key(source.digest(), compiler, &[machine.equipment.c_compiler_arguments(), &flags].concat());
    if cache.fetch(key, &executable.path()).is_err() {
        let headers = build()?;
        if let Err(error) = cache.keep(key, &executable.path(), headers) {
            tracing::warn!("cannot cache the program of {}: {error}", source.main);
        }
    }
    Ok(executable)
}

impl Programs {
    fn slot(&self, job: JobId, digest: blake3::Hash) -> Arc<Slot> {
        let mut slots = lock(&self.slots);
        let known = slots.iter().position(|slot| (slot.0, slot.1) == (job, digest));
        let slot = known.and_then(|at| slots.remove(at)).map(|slot| slot.2).unwrap_or_default();
        slots.push_front((job, digest, slot.clone()));
        slots.truncate(SLOTS_MAX);
        slot
    }
}

impl Executable {
    pub fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }
}

impl Drop for Duty<'_> {
    fn drop(&mut self) {
        *lock(&self.slot.state) = std::mem::take(&mut self.leaves);
        self.slot.changed.notify_all();
    }
}

impl<'a> Source<'a> {
    fn of(task: &'a Task) -> Option<Self> {
        let file = |&file: &usize| Some((&*task.plan.code_files[file].name, task.code_files.get(file)?));
        let mut files = task.code().files().iter().map(file).collect::<Option<Vec<_>>>()?;
        files.sort_by_key(|(name, _)| *name);
        let flags = task.plan.rules[task.rule].options.flags.as_deref().unwrap_or_default();
        Some(Self { main: task.plan.main_path(task.code())?, files, flags })
    }

    fn digest(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        add(&mut hasher, self.main.as_bytes());
        add(&mut hasher, self.flags.as_bytes());
        for (name, block) in &self.files {
            add(&mut hasher, name.as_bytes());
            match block {
                Block::Inline { bytes, .. } => add(hasher.update(b"i"), bytes),
                Block::Stored(stored) => add(hasher.update(&[stored.kind as u8]), &stored.digest),
                Block::Linked(linked) => add(hasher.update(b"l"), &linked.digest),
            }
        }
        hasher.finalize()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Mishap(Fault::new(error.to_string()))
    }
}

/// With its length, so that no two lists of parts have the same bytes.
fn add(hasher: &mut blake3::Hasher, part: &[u8]) {
    hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
}
