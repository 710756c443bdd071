//! Where `ride run` keeps its state: one folder for each run, named by its job's id.
//!
//! ```text
//! .ride/7/run.json   a `Record`; a folder without one is not ours, and is never touched
//! .ride/7/host       locked by the one process that runs the nodes, and by those nodes
//! .ride/7/terminal   locked by that process alone: the run itself, or a later query
//! .ride/7/guests     locked, shared, by other terminals while they use those nodes
//! .ride/7/heirs      locked, shared, by the later runs that reuse its results
//! .ride/7/node-1/    and so on: the nodes' folders
//! .ride/dry-Xq3f9a/  the same for a dry run, while it lasts
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ride_closure::Plan;
use ride_site::{Counts, JobId, JobState, JobStatus};
use serde::{Deserialize, Serialize};

use crate::args::Place;
use crate::error::{Error, Result};
use crate::network::node_dirs;
use crate::output;

pub const KILLED: &str = "its `ride run` was killed";
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How many runs stay, besides those that are in use or have kept results.
const RUNS_KEPT: usize = 10;
const RECORD_VERSION: u32 = 1;
const RECORD_FILE: &str = "run.json";
const DRY_PREFIX: &str = "dry-";
const IGNORE_ALL: &str = "*\n";
/// How long the nodes of a run that was killed may take to write down what they know.
pub const HALT_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Runs {
    pub dir: PathBuf,
}

pub struct Run {
    pub job: JobId,
    pub folder: RunFolder,
    pub record: Record,
}

/// What can be done with a run even if its record is damaged.
pub struct RunFolder(PathBuf);

#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    file: String,
    submitted_at: u64,
    /// How many node processes it has. None for an embedded node.
    pub nodes: Option<u32>,
    /// Whether they have all joined. Until then, one that started again would found a network of its own.
    pub joined: bool,
    /// Whether any rule has `keep`.
    pub keeps: bool,
    /// How it ended, so that listings need not start its nodes.
    ended: Option<JobStatus>,
}

#[derive(Clone, Copy)]
pub enum Lock {
    Host,
    Terminal,
    Guests,
    Heirs,
}

/// The nodes' folders of earlier runs, which nothing removes while this exists.
#[derive(Default)]
pub struct Inheritance {
    pub dirs: Vec<PathBuf>,
    _locks: Vec<File>,
}

pub enum Removal {
    Removed,
    /// Its nodes are running.
    Live,
    /// A run that is going reuses its results.
    Inherited,
}

impl Record {
    pub fn new(plan: &Plan, nodes: Option<u32>, submitted_at: u64) -> Self {
        let keeps = plan.rules.iter().any(|rule| rule.options.keep);
        Self {
            version: RECORD_VERSION,
            file: plan.file.clone(),
            submitted_at,
            nodes,
            joined: false,
            keeps,
            ended: None,
        }
    }
}

impl Default for Runs {
    fn default() -> Self {
        Self { dir: ".ride".into() }
    }
}

impl Runs {
    pub fn at(place: &Place) -> Self {
        place.dir.clone().map_or_else(Self::default, |dir| Self { dir })
    }

    /// Whether `ride run` has used the folder, even if all its runs have been removed.
    pub fn exist(&self) -> bool {
        !self.jobs().is_empty()
            || fs::read(self.dir.join(".gitignore")).is_ok_and(|text| text == IGNORE_ALL.as_bytes())
    }

    /// The jobs that have a run here, oldest first.
    pub fn jobs(&self) -> Vec<JobId> {
        let mut jobs = self.numbers().unwrap_or_default();
        jobs.retain(|&job| self.folder(job).is_ours());
        jobs.sort();
        jobs
    }

    pub fn find(&self, job: JobId) -> Result<Run> {
        let folder = self.folder(job);
        let path = folder.0.join(RECORD_FILE);
        let unreadable = |why: String| Error::failed(format!("cannot read {}: {why}", path.display()));
        let bytes = fs::read(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => self.no_job(job),
            _ => unreadable(error.to_string()),
        })?;
        let record: Record = serde_json::from_slice(&bytes).map_err(|error| unreadable(error.to_string()))?;
        if record.version != RECORD_VERSION {
            return Err(unreadable(format!("its version is {}, not {RECORD_VERSION}", record.version)));
        }
        Ok(Run { job, folder, record })
    }

    pub fn no_job(&self, job: JobId) -> Error {
        Error::refused(format!("{} holds no job {job}", self.dir.display()))
    }

    /// Makes the folder of a new run, and gives its host lock.
    pub fn claim(&self, record: Record) -> Result<(Run, File)> {
        let claimed = self.claim_number().and_then(|job| Run::begin(job, self.folder(job), record));
        claimed.map_err(|error| self.cannot_claim(&error))
    }

    /// The same for a dry run, which takes no number from the real ones.
    pub fn claim_dry(&self, record: Record) -> Result<(Run, File)> {
        // Beside the runs, their blocks can be linked instead of copied.
        let parent = if self.exist() { self.dir.clone() } else { std::env::temp_dir() };
        let claimed = tempfile::Builder::new().prefix(DRY_PREFIX).tempdir_in(parent).and_then(|folder| {
            let begun = Run::begin(self.next_number(), RunFolder(folder.path().to_owned()), record)?;
            let _ = folder.keep();
            Ok(begun)
        });
        claimed.map_err(|error| self.cannot_claim(&error))
    }

    /// All that the runs before `heir` have left, the latest first.
    pub async fn bequeath(&self, heir: JobId) -> Inheritance {
        let mut inheritance = Inheritance::default();
        let deadline = Instant::now() + HALT_TIME_MAX;
        for folder in self.jobs().into_iter().rev().filter(|&job| job < heir).map(|job| self.folder(job)) {
            // If this fails, the run is being removed.
            let Ok(Some(lock)) = folder.try_lock(Lock::Heirs, File::try_lock_shared) else { continue };
            folder.await_halt(deadline).await;
            inheritance.dirs.extend(node_dirs(&folder.0));
            inheritance._locks.push(lock);
        }
        inheritance
    }

    /// Removes old runs, and gives what the user should know of those that stay.
    pub fn prune(&self) -> Vec<String> {
        let old = self.jobs().into_iter().rev().skip(RUNS_KEPT).filter_map(|job| self.find(job).ok());
        let (keeping, spent): (Vec<_>, Vec<_>) = old.partition(|run| run.record.keeps);
        let spent = spent.into_iter().map(|run| run.folder).chain(self.dry_folders());
        let mut notes: Vec<_> = spent.filter_map(|folder| Some(folder.remove().err()?.to_string())).collect();
        if keeping.len() >= RUNS_KEPT {
            let (count, dir) = (keeping.len(), self.dir.display());
            notes.push(format!(
                "{count} old runs stay in {dir} for their kept results; `ride clean JOB` removes one"
            ));
        }
        notes
    }

    /// Those of dry runs that are going, or were killed.
    pub fn dry_folders(&self) -> impl Iterator<Item = RunFolder> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let dry = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(DRY_PREFIX));
        dry.map(|entry| RunFolder(entry.path())).filter(RunFolder::is_ours)
    }

    pub fn folder(&self, job: JobId) -> RunFolder {
        RunFolder(self.dir.join(job.to_string()))
    }

    fn claim_number(&self) -> io::Result<JobId> {
        fs::create_dir_all(&self.dir)?;
        // In a folder that has the user's own files, it would hide those from git too.
        if fs::read_dir(&self.dir)?.next().is_none() {
            fs::write(self.dir.join(".gitignore"), IGNORE_ALL)?;
        }
        for job in (self.next_number().0..u64::MAX).map(JobId) {
            match DirBuilder::new().mode(0o700).create(self.folder(job).0) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => return made.map(|()| job),
            }
        }
        Err(io::Error::other("no number is left"))
    }

    fn next_number(&self) -> JobId {
        JobId(self.numbers().into_iter().flatten().max().map_or(1, |last| last.0.saturating_add(1)))
    }

    fn numbers(&self) -> io::Result<Vec<JobId>> {
        let number = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
        Ok(fs::read_dir(&self.dir)?.filter_map(number).map(JobId).collect())
    }

    fn cannot_claim(&self, error: &io::Error) -> Error {
        Error::refused(format!("cannot keep the run in {}: {error}", self.dir.display()))
            .advise("choose another folder with --dir")
    }
}

impl Run {
    fn begin(job: JobId, folder: RunFolder, record: Record) -> io::Result<(Self, File)> {
        let run = Self { job, folder, record };
        for lock in [Lock::Host, Lock::Terminal, Lock::Guests, Lock::Heirs] {
            File::create(run.folder.lock_path(lock))?;
        }
        // Others look only at folders with a record, so they find this one locked.
        let lock = run.folder.lock_file(Lock::Host)?;
        lock.lock()?;
        run.write_record()?;
        Ok((run, lock))
    }

    pub fn ended(&self) -> Option<&JobStatus> {
        self.record.ended.as_ref()
    }

    pub fn is_going(&self) -> bool {
        self.ended().is_none() && self.folder.is_locked(Lock::Terminal)
    }

    /// The status of a run that ended before its job did.
    pub fn cut_short(&self, why: String) -> JobStatus {
        JobStatus {
            is_open: false,
            job: self.job,
            file: self.record.file.clone(),
            submitted_at: self.record.submitted_at,
            state: JobState::Failed,
            elapsed: Duration::ZERO,
            recoveries: 0,
            closures: Counts::default(),
            rules: Vec::new(),
            nodes: Vec::new(),
            volunteers: Default::default(),
            failures: Vec::new(),
            stuck: Vec::new(),
            foreseen: Vec::new(),
            remark: Some(why),
            warnings: Vec::new(),
            terms: Default::default(),
        }
    }

    pub fn record_join(&mut self) {
        self.record.joined = true;
        self.record_or_note("that the nodes have joined");
    }

    pub fn record_end(&mut self, ending: std::result::Result<&JobStatus, &Error>) {
        self.record.ended = Some(ending.cloned().unwrap_or_else(|error| self.cut_short(error.to_string())));
        self.record_or_note("the job's end");
    }

    fn record_or_note(&self, what: &str) {
        if let Err(error) = self.write_record() {
            output::note(&format!("cannot record {what} in {}: {error}", self.folder.0.display()));
        }
    }

    fn write_record(&self) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder.0)?;
        file.write_all(&serde_json::to_vec(&self.record)?)?;
        file.persist(self.folder.0.join(RECORD_FILE))?;
        Ok(())
    }
}

impl RunFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The nodes' folders go first, so a removal that was cut short is tried again.
    pub fn remove(&self) -> Result<Removal> {
        let remove = || {
            let Some(_host) = self.try_lock(Lock::Host, File::try_lock)? else { return Ok(Removal::Live) };
            let Some(_heirs) = self.try_lock(Lock::Heirs, File::try_lock)? else {
                return Ok(Removal::Inherited);
            };
            node_dirs(&self.0).iter().try_for_each(|dir| ride_node::local::remove(dir))?;
            fs::remove_file(self.0.join(RECORD_FILE))?;
            fs::remove_dir_all(&self.0).map(|()| Removal::Removed)
        };
        remove().or_else(|error| match self.is_ours() {
            true => Err(Error::failed(format!("cannot remove {}: {error}", self.0.display()))),
            // Another run has pruned it meanwhile.
            false => Ok(Removal::Removed),
        })
    }

    /// Waits while its nodes outlive the terminal that started them.
    pub async fn await_halt(&self, deadline: Instant) {
        while !self.is_locked(Lock::Terminal) && self.is_locked(Lock::Host) && Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Whether it is locked by one process alone.
    pub fn is_locked(&self, lock: Lock) -> bool {
        matches!(self.try_lock(lock, File::try_lock_shared), Ok(None))
    }

    /// It never makes the file, which would get in the way of a removal.
    pub fn lock_file(&self, lock: Lock) -> io::Result<File> {
        File::options().read(true).append(true).open(self.lock_path(lock))
    }

    pub fn try_lock(
        &self,
        lock: Lock,
        take: fn(&File) -> std::result::Result<(), TryLockError>,
    ) -> io::Result<Option<File>> {
        let file = self.lock_file(lock)?;
        match take(&file) {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn is_ours(&self) -> bool {
        self.0.join(RECORD_FILE).exists() && self.lock_path(Lock::Heirs).exists()
    }

    fn lock_path(&self, lock: Lock) -> PathBuf {
        self.0.join(match lock {
            Lock::Host => "host",
            Lock::Terminal => "terminal",
            Lock::Guests => "guests",
            Lock::Heirs => "heirs",
        })
    }
}
