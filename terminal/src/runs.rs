//! Where `ride run` keeps its state: one folder for each run, named by its job's id.
//!
//! ```text
//! .ride/7/run.json   a `Record`; a folder without one is not ours, and is never touched
//! .ride/7/host       locked by the one process that runs the nodes: the run itself, or a later query
//! .ride/7/guests     locked, shared, by other terminals while they use those nodes
//! .ride/7/node-1/    and so on: the nodes' folders
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ride_closure::Plan;
use ride_node::{Client, ClientError};
use ride_overlay::NodeId;
use ride_site::{Counts, JobId, JobState, JobStatus};
use serde::{Deserialize, Serialize};

use crate::args::Place;
use crate::error::{Error, Result};
use crate::network::{Network, Setup, node_dir};
use crate::output;

/// How many runs stay, besides those that are in use or have kept results.
const RUNS_KEPT: usize = 10;
const RECORD_VERSION: u32 = 1;
const RECORD_FILE: &str = "run.json";

/// How long a host waits for its guests before it stops the nodes. One may be stalled behind a pager.
const GUEST_TIME_MAX: Duration = Duration::from_secs(5);
const REACH_TIME_MAX: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Runs {
    pub dir: PathBuf,
}

pub struct Run {
    pub job: JobId,
    folder: PathBuf,
    record: Record,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    file: String,
    submitted_at: u64,
    /// How many node processes it has. None for an embedded node.
    nodes: Option<u32>,
    /// Whether any rule has `keep`.
    keeps: bool,
    /// How it ended, so that listings need not start its nodes.
    ended: Option<JobStatus>,
}

/// A run's nodes, started by this process.
pub struct Host {
    network: Network,
    guests: File,
    _lock: File,
}

/// A connection with the nodes that another process hosts.
pub struct Guest {
    pub client: Client,
    _lock: File,
}

pub enum Reached {
    Live(Guest),
    /// No node runs, and none can start while this lock is held.
    Idle(File),
}

impl Record {
    pub fn new(plan: &Plan, nodes: Option<u32>, submitted_at: u64) -> Self {
        let keeps = plan.rules.iter().any(|rule| rule.options.keep);
        Self { version: RECORD_VERSION, file: plan.file.clone(), submitted_at, nodes, keeps, ended: None }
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

    /// The jobs that have a run here, oldest first.
    pub fn jobs(&self) -> Vec<JobId> {
        let mut jobs = self.numbers().unwrap_or_default();
        jobs.retain(|&job| self.folder(job).join(RECORD_FILE).exists());
        jobs.sort();
        jobs
    }

    pub fn find(&self, job: JobId) -> Result<Run> {
        let folder = self.folder(job);
        let path = folder.join(RECORD_FILE);
        let unreadable = |why: String| Error::failed(format!("cannot read {}: {why}", path.display()));
        let bytes = fs::read(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::refused(format!("{} holds no job {job}", self.dir.display())),
            _ => unreadable(error.to_string()),
        })?;
        let record: Record = serde_json::from_slice(&bytes).map_err(|error| unreadable(error.to_string()))?;
        if record.version != RECORD_VERSION {
            return Err(unreadable(format!("its version is {}, not {RECORD_VERSION}", record.version)));
        }
        Ok(Run { job, folder, record })
    }

    /// Makes the folder of a new run, and gives its host lock.
    pub fn claim(&self, record: Record) -> Result<(Run, File)> {
        let claimed = self.claim_number().and_then(|job| {
            let run = Run { job, folder: self.folder(job), record };
            // Others look only at folders with a record, so they find this one locked.
            let lock = run.lock_file("host")?;
            lock.lock()?;
            run.write_record()?;
            Ok((run, lock))
        });
        claimed.map_err(|error| {
            Error::refused(format!("cannot keep the run in {}: {error}", self.dir.display()))
                .advise("choose another folder with --dir")
        })
    }

    /// Removes old runs, and gives what the user should know of those that stay.
    pub fn prune(&self) -> Vec<String> {
        let old = self.jobs().into_iter().rev().skip(RUNS_KEPT).filter_map(|job| self.find(job).ok());
        let (keeping, spent): (Vec<_>, Vec<_>) = old.partition(|run| run.record.keeps);
        let failed =
            |run: &Run| Some(format!("cannot remove {}: {}", run.folder.display(), run.remove().err()?));
        let mut notes: Vec<_> = spent.iter().filter_map(failed).collect();
        if keeping.len() >= RUNS_KEPT {
            let (count, dir) = (keeping.len(), self.dir.display());
            notes.push(format!(
                "{count} old runs stay in {dir} for their kept results; remove those you do not need"
            ));
        }
        notes
    }

    fn claim_number(&self) -> io::Result<JobId> {
        fs::create_dir_all(&self.dir)?;
        // In a folder that has the user's own files, it would hide those from git too.
        if fs::read_dir(&self.dir)?.next().is_none() {
            fs::write(self.dir.join(".gitignore"), "*\n")?;
        }
        let last = self.numbers()?.into_iter().max().map_or(0, |job| job.0);
        for job in (last.saturating_add(1)..u64::MAX).map(JobId) {
            match DirBuilder::new().mode(0o700).create(self.folder(job)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => return made.map(|()| job),
            }
        }
        Err(io::Error::other("no number is left"))
    }

    fn numbers(&self) -> io::Result<Vec<JobId>> {
        let number = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
        Ok(fs::read_dir(&self.dir)?.filter_map(number).map(JobId).collect())
    }

    fn folder(&self, job: JobId) -> PathBuf {
        self.dir.join(job.to_string())
    }
}

impl Run {
    pub fn ended(&self) -> Option<&JobStatus> {
        self.record.ended.as_ref()
    }

    /// The status of a run that ended before its job did.
    pub fn cut_short(&self, why: String) -> JobStatus {
        JobStatus {
            job: self.job,
            origin: NodeId(0),
            file: self.record.file.clone(),
            submitted_at: self.record.submitted_at,
            state: JobState::Failed,
            elapsed: Duration::ZERO,
            closures: Counts::default(),
            rules: Vec::new(),
            nodes: Vec::new(),
            failures: Vec::new(),
            stuck: Vec::new(),
            remark: Some(why),
        }
    }

    pub fn record_end(&mut self, ending: std::result::Result<&JobStatus, &Error>) {
        self.record.ended = Some(ending.cloned().unwrap_or_else(|error| self.cut_short(error.to_string())));
        if let Err(error) = self.write_record() {
            output::note(&format!("cannot record the job's end in {}: {error}", self.folder.display()));
        }
    }

    /// Starts the nodes on their folders.
    pub async fn host(&self, lock: File, slots: u32) -> Result<Host> {
        let guests = self.lock_file("guests").map_err(|error| self.cannot_lock(&error))?;
        let setup = Setup { folder: &self.folder, job: self.job, slots, lock: &lock };
        let network = match self.record.nodes {
            None => Network::embedded(setup).await,
            Some(count) => Network::processes(setup, count).await,
        };
        Ok(Host { network: network.map_err(Error::no_node)?, guests, _lock: lock })
    }

    /// Waits out a host that is starting or stopping its nodes.
    pub async fn reach(&self) -> Result<Reached> {
        let deadline = Instant::now() + REACH_TIME_MAX;
        loop {
            if let Some(lock) = self.try_lock("host", File::try_lock).map_err(|e| self.cannot_lock(&e))? {
                return Ok(Reached::Idle(lock));
            }
            if let Some(lock) =
                self.try_lock("guests", File::try_lock_shared).map_err(|e| self.cannot_lock(&e))?
            {
                match Client::by_dir(&node_dir(&self.folder, 1)).await {
                    Err(ClientError::NoNode(_)) => {}
                    client => return Ok(Reached::Live(Guest { client: client?, _lock: lock })),
                }
            }
            if Instant::now() > deadline {
                return Err(Error::no_node(format!(
                    "{} is in use, but no node answers",
                    self.folder.display()
                )));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Does nothing if the run is in use. The record goes last, so a removal that was cut short is tried again.
    fn remove(&self) -> io::Result<()> {
        let removed = self.try_lock("host", File::try_lock).and_then(|lock| {
            let Some(_lock) = lock else { return Ok(()) };
            let nodes = (1..=self.record.nodes.unwrap_or(1)).map(|node| node_dir(&self.folder, node));
            nodes.into_iter().try_for_each(|dir| ride_node::local::remove(&dir))?;
            fs::remove_dir_all(&self.folder)
        });
        // Another run may be pruning too.
        removed.or_else(|error| if self.folder.exists() { Err(error) } else { Ok(()) })
    }

    fn write_record(&self) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&serde_json::to_vec(&self.record)?)?;
        file.persist(self.folder.join(RECORD_FILE))?;
        Ok(())
    }

    fn lock_file(&self, name: &str) -> io::Result<File> {
        File::options().read(true).append(true).create(true).open(self.folder.join(name))
    }

    fn try_lock(
        &self,
        name: &str,
        lock: fn(&File) -> std::result::Result<(), TryLockError>,
    ) -> io::Result<Option<File>> {
        let file = self.lock_file(name)?;
        match lock(&file) {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn cannot_lock(&self, error: &io::Error) -> Error {
        Error::failed(format!("cannot lock {}: {error}", self.folder.display()))
    }
}

impl Host {
    pub fn client(&self) -> &Client {
        &self.network.client
    }

    /// Lets guests finish first: a `wait` or a `logs --follow` learns of the job's end when the run does.
    pub async fn stop(self) {
        let deadline = Instant::now() + GUEST_TIME_MAX;
        while self.guests.try_lock().is_err() && Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.network.stop().await;
    }
}
