//! The thread that writes to the node's folder, in order, so that the site never waits for the disk.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{fs, io};

use ride_overlay::{NodeId, View};
use ride_site::{JobId, JobRecord};

use crate::folder::{Folder, RECORDS};
use crate::local::Logs;
use crate::stored_file::{Format, ReadError};

const RECORD_FORMAT: Format = Format { kind: "record", version: JobRecord::VERSION };

pub enum Chore {
    Record(Box<JobRecord>),
    Forget(JobId),
    /// A job's number, which must not be given out again even if the job never leaves a record.
    SawJob(JobId),
    SawView(Arc<View>),
}

pub struct Clerk {
    chores: mpsc::Sender<Chore>,
    thread: JoinHandle<Folder>,
}

impl Clerk {
    pub fn start(mut folder: Folder, me: NodeId, logs: Arc<Logs>) -> io::Result<Self> {
        let (chores, queue) = mpsc::channel();
        let thread = thread::Builder::new().name("clerk".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                let mut changed = false;
                for chore in [first].into_iter().chain(queue.try_iter()).collect::<Vec<_>>() {
                    changed |= perform(chore, &mut folder, me, &logs);
                }
                if changed && let Err(error) = folder.save() {
                    tracing::error!("{error:#}");
                }
            }
            folder
        })?;
        Ok(Self { chores, thread })
    }

    pub fn ask(&self, chore: Chore) {
        self.chores.send(chore).ok();
    }

    /// Waits for every chore. The folder stays locked until the result is dropped.
    pub fn finish(self) -> Option<Folder> {
        drop(self.chores);
        self.thread.join().ok()
    }
}

/// The sound records, oldest first, and whether any was damaged. Raises the folder's last job number to that of any record, sound or not.
pub fn read_records(folder: &mut Folder) -> io::Result<(Vec<JobRecord>, bool)> {
    let records = folder.path().join(RECORDS);
    fs::create_dir_all(&records)?;
    let (mut sound, mut damaged) = (Vec::new(), false);
    for entry in fs::read_dir(&records)? {
        let path = entry?.path();
        let Some(job) = path.file_name().and_then(|name| name.to_str()?.parse().ok()) else { continue };
        folder.state.last_job = folder.state.last_job.max(job);
        match RECORD_FORMAT.read(&path) {
            Ok(record) => sound.push(record),
            Err(ReadError::Damaged) => {
                tracing::error!(
                    "this node's part of job {job} is lost: the file {} is damaged",
                    path.display()
                );
                fs::rename(&path, path.with_extension("unreadable"))?;
                damaged = true;
            }
            // Another try or a later version can read it, and starting without it would drop its results.
            Err(error) => return Err(io::Error::other(format!("the file {} {error}", path.display()))),
        }
    }
    sound.sort_by_key(JobRecord::job);
    Ok((sound, damaged))
}

/// Returns whether the folder's state changed.
fn perform(chore: Chore, folder: &mut Folder, me: NodeId, logs: &Logs) -> bool {
    match chore {
        Chore::Record(record) => {
            let (job, path) = (record.job(), record_path(folder.path(), record.job()));
            if let Err(error) = RECORD_FORMAT.write(&path, &record) {
                tracing::error!(
                    "job {job} will not outlast this node: cannot write {}: {error}",
                    path.display()
                );
            }
            false
        }
        Chore::Forget(job) => {
            logs.forget(job);
            let path = record_path(folder.path(), job);
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!("cannot remove {}: {error}", path.display());
                }
                _ => {}
            }
            false
        }
        Chore::SawJob(job) => {
            folder.state.last_job = folder.state.last_job.max(job.0);
            true
        }
        Chore::SawView(view) => folder.remember_members(&view, me),
    }
}

fn record_path(dir: &Path, job: JobId) -> PathBuf {
    dir.join(RECORDS).join(job.to_string())
}
