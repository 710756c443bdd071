//! What goes with a node that is here only for a while: its end, and a folder that does not outlast it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;

use crate::console;
use crate::equipment::slurm::{Allocation, UNLIMITED};

const DURATION_MAX: Duration = Duration::from_secs(100 * UNLIMITED.as_secs());
/// A batch system's signal may reach a closure this long before the node.
const SIGNAL_TIME: Duration = Duration::from_millis(300);

/// The value of `--lifetime` or `--idle-exit`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match ride_closure::parse_duration(text).ok() {
        Some(Duration::ZERO) => Err("it must be more than zero".to_owned()),
        Some(duration) if duration > DURATION_MAX => Err("it is over 100 years".to_owned()),
        Some(duration) => Ok(duration),
        None => Err("write it with a unit, like 90s, 5m or '1h 30m'".to_owned()),
    }
}

/// A node that cannot learn its end is transient all the same.
pub fn end_of(allocation: &Allocation) -> Instant {
    let asked = Instant::now();
    let left = allocation.time_left().unwrap_or_else(|why| {
        let job = allocation.job;
        console::tell(format!("warning: the end of Slurm job {job} is unknown, so give --lifetime: {why}"));
        UNLIMITED
    });
    asked + left
}

/// A node's folder that goes when this is dropped. The folders of failed closures stay, since their reports name them.
pub struct TemporaryDir {
    path: Option<PathBuf>,
    /// The closures that failed from then on were only stopped by the node's leaving.
    left_at: Option<SystemTime>,
}

impl TemporaryDir {
    /// In `parent`, or else among the temporary files.
    pub fn new(parent: Option<&Path>) -> anyhow::Result<Self> {
        let parent = parent.map_or_else(std::env::temp_dir, Path::to_owned);
        let make = |()| tempfile::Builder::new().prefix("ride-node-").tempdir_in(&parent);
        let made = fs::create_dir_all(&parent).and_then(make);
        let path = made.with_context(|| format!("cannot make a folder in {}", parent.display()))?.keep();
        Ok(Self { path: Some(path), left_at: None })
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.path.clone()
    }

    /// The node began to leave so long ago.
    pub fn note_leave(&mut self, ago: Duration) {
        self.left_at = SystemTime::now().checked_sub(ago + SIGNAL_TIME);
    }

    pub fn keep(&mut self) -> Option<PathBuf> {
        self.path.take()
    }

    fn is_of_a_stop(&self, kept: &Path) -> bool {
        let moved_at = |found: fs::Metadata| {
            let since_epoch =
                Duration::new(found.ctime().try_into().ok()?, found.ctime_nsec().try_into().ok()?);
            SystemTime::UNIX_EPOCH.checked_add(since_epoch)
        };
        self.left_at.is_some() && kept.symlink_metadata().ok().and_then(moved_at) >= self.left_at
    }
}

impl Drop for TemporaryDir {
    fn drop(&mut self) {
        let Some(dir) = &self.path else { return };
        let entries =
            |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let remove = |path: PathBuf| _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        let jobs = dir.join("jobs");
        for job in entries(&jobs) {
            entries(&job.join("kept")).filter(|kept| self.is_of_a_stop(kept)).for_each(remove);
            if entries(&job.join("kept")).next().is_none() {
                remove(job);
            }
        }
        fs::remove_dir(&jobs).ok();
        entries(dir).filter(|path| *path != jobs).for_each(remove);
        if fs::remove_dir(dir).is_err() && jobs.exists() {
            console::tell(format!("The folders of failed closures stay in {}.", jobs.display()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_folder_leaves_only_the_folders_of_closures_that_failed_before_the_leave() {
        let parent = tempfile::tempdir().unwrap();
        let hour = Duration::from_secs(3600);
        let [stopped, failed] = [SystemTime::now() - hour, SystemTime::now() + hour].map(|left_at| {
            let mut temporary = TemporaryDir::new(Some(parent.path())).unwrap();
            temporary.left_at = Some(left_at);
            let dir = temporary.path().unwrap();
            ["jobs/1/logs", "jobs/2/kept/Bad-1"]
                .iter()
                .for_each(|name| fs::create_dir_all(dir.join(name)).unwrap());
            fs::write(dir.join("ticket"), "secret").unwrap();
            dir
        });
        assert!(!stopped.exists() && !failed.join("ticket").exists() && !failed.join("jobs/1").exists());
        assert!(failed.join("jobs/2/kept/Bad-1").exists());
    }
}
