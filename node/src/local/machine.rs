//! What all code on a node shares: its folders, what a berth means for a process, and how a failure is told.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ride_executors::{End, MemoryLimit};
use ride_monitor::usage::Usage;
use ride_overlay::Member;
use ride_site::{AttemptId, Berth, Block, BlockId, Fault, Outcome, Rendezvous, Task};

use super::c::Programs;
use super::confined::Surveys;
use super::files;
use super::logs::Logs;
use super::store::Store;
use crate::equipment::Equipment;

/// A disk with less room than this counts as full: file systems refuse writes a little before zero.
const FULL_BYTES: u64 = 4 << 20;
/// Of the cause and of the output of confined code's failure, which the voters keep. A worker words its own.
const FAULT_BYTES_MAX: usize = 16 << 10;
const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
/// Without these a library starts a thread for each CPU that it can see.
const THREAD_VARIABLES: [&str; 4] =
    ["NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "JULIA_NUM_THREADS"];
/// The libraries of the others fall back on the first, so a node that sets that one means them all.
const OPENMP_VARIABLES: [&str; 5] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS"];

pub struct Machine {
    pub me: Member,
    pub equipment: Arc<Equipment>,
    /// The node's folder, as a canonical path.
    pub dir: PathBuf,
    pub work: PathBuf,
    pub store: Arc<Store>,
    pub logs: Arc<Logs>,
    pub programs: Programs,
    pub surveys: Surveys,
    /// Hears what long closures have used so far.
    pub observer: OnceLock<Box<dyn Fn(AttemptId, Usage) + Send + Sync>>,
    /// Hears where the code of a gang's captain listens.
    pub herald: OnceLock<Box<dyn Fn(AttemptId, Rendezvous) + Send + Sync>>,
    /// Those that the node's own environment does not set.
    thread_variables: Vec<&'static str>,
    is_on_tmpfs: bool,
}

impl Machine {
    /// Empties `dir/work`.
    pub fn new(
        dir: &Path,
        me: &Member,
        equipment: Arc<Equipment>,
        store: Arc<Store>,
        logs: Arc<Logs>,
    ) -> io::Result<Self> {
        let work = dir.join("work");
        files::discard(&work);
        files::make_private(&work)?;
        let is_unset = |name: &&str| std::env::var_os(name).is_none();
        let openmp = OPENMP_VARIABLES.into_iter().filter(|_| is_unset(&OPENMP_VARIABLES[0]));
        Ok(Self {
            me: me.clone(),
            equipment,
            observer: OnceLock::new(),
            herald: OnceLock::new(),
            dir: dir.canonicalize()?,
            work: work.canonicalize()?,
            store,
            logs,
            programs: Programs::default(),
            surveys: Surveys::default(),
            thread_variables: openmp.chain(THREAD_VARIABLES).filter(is_unset).collect(),
            is_on_tmpfs: rustix::fs::statfs(dir).is_ok_and(|disk| disk.f_type == TMPFS_MAGIC),
        })
    }

    pub fn tell_usage(&self, attempt: AttemptId, usage: Usage) {
        self.observer.get().into_iter().for_each(|observer| observer(attempt, usage));
    }

    pub fn tell_rendezvous(&self, attempt: AttemptId, rendezvous: Rendezvous) {
        self.herald.get().into_iter().for_each(|herald| herald(attempt, rendezvous));
    }

    /// What all code of the task's job gets in its berth.
    pub fn environment(&self, task: &Task) -> Vec<(String, OsString)> {
        // A gang has a rank in each slot.
        let cores = if task.team.is_some() { 1 } else { task.berth.cores.max(1) }.to_string();
        let ours = [("RIDE_JOB", task.job.to_string()), ("RIDE_NODE", self.me.id.to_string())];
        let counts = ["RIDE_CORES"].iter().chain(&self.thread_variables).map(|&name| (name, cores.clone()));
        let ours = ours.into_iter().chain(counts).map(|(name, value)| (name.to_owned(), value.into()));
        ours.chain(self.equipment.environment(&task.berth)).collect()
    }

    pub fn cpus<'a>(&self, berth: &'a Berth) -> &'a [u32] {
        self.equipment.cpus(berth)
    }

    pub fn memory(&self, berth: &Berth) -> Option<MemoryLimit> {
        berth.memory.map(|bytes| MemoryLimit { bytes, counts_shared: !self.is_on_tmpfs })
    }

    /// The first of the task's inputs that is not sound.
    pub fn spoilt_input(&self, task: &Task) -> Option<BlockId> {
        self.spoilt(task.inputs.iter().flat_map(|input| input.blocks()))
    }

    pub fn spoilt_code_file(&self, task: &Task) -> Option<BlockId> {
        self.spoilt(task.code().files().iter().filter_map(|&file| task.code_files.get(file)))
    }

    /// The outcome of an error before any code ran.
    pub fn failure(&self, error: &io::Error) -> Outcome {
        match files::is_disk_full(error) {
            true => self.no_room(self.blame_disk(error), String::new()),
            false => Outcome::Failed(Fault::new(error.to_string())),
        }
    }

    /// The outcome of code that has failed. `keep_folder` is called unless the disk is to blame.
    pub fn failure_of_code(
        &self,
        task: &Task,
        error: &io::Error,
        mut output: String,
        is_stopped: bool,
        keep_folder: impl FnOnce() -> Option<String>,
    ) -> Outcome {
        // The code's own failure on a full disk is only an exit status, so the disk is asked, before it is cleared.
        if files::is_disk_full(error) || (!is_stopped && self.is_disk_full()) {
            return self.no_room(self.blame_disk(error), output);
        }
        let mut cause = error.to_string();
        // A cause is shown as one line. A worker's may go on, with a compiler's log for one.
        if let Some((first, rest)) = cause.split_once('\n') {
            if !output.contains(rest) {
                output += rest;
            }
            cause.truncate(first.len());
        }
        if task.is_confined {
            [&mut cause, &mut output]
                .into_iter()
                .for_each(|text| text.truncate(text.floor_char_boundary(FAULT_BYTES_MAX)));
        }
        let tells_of_it =
            |text: &str| text.contains("No space left on device") || text.contains("Disk quota exceeded");
        // The site would empty its cache, which holds other jobs' blocks, so confined code is not taken at its word.
        if !task.is_confined && (tells_of_it(&output) || tells_of_it(&cause)) {
            // Another closure may have made room since, or the code may have written elsewhere.
            let (me, dir) = (&self.me, self.dir.display());
            return self
                .no_room(format!("{cause}; a disk was full: node {me} keeps its data in {dir}"), output);
        }
        Outcome::Failed(Fault { cause, output, folder: keep_folder() })
    }

    fn spoilt<'a>(&self, blocks: impl Iterator<Item = &'a Block>) -> Option<BlockId> {
        blocks
            .filter_map(Block::stored)
            .find(|stored| self.store.check(stored).is_err())
            .map(|stored| stored.id)
    }

    fn no_room(&self, cause: String, output: String) -> Outcome {
        self.store.note_full_disk();
        Outcome::NoRoom(Fault { cause, output, folder: None })
    }

    fn blame_disk(&self, error: &io::Error) -> String {
        format!("{error}; the disk is full: node {} has no space left in {}", self.me, self.dir.display())
    }

    fn is_disk_full(&self) -> bool {
        rustix::fs::statvfs(&self.work).is_ok_and(|disk| {
            let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
            // A file system that does not count blocks or inodes reports a total of zero.
            bytes(disk.f_bavail) < FULL_BYTES.min(bytes(disk.f_blocks) / 50)
                || (disk.f_files > 0 && disk.f_favail == 0)
        })
    }
}

pub fn stopped() -> Outcome {
    Outcome::Failed(Fault::new(End::Stopped.to_string()))
}
