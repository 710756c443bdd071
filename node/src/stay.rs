//! What goes with a node that is here only for a while: its end, and a folder that does not outlast it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::console;
use crate::equipment::slurm::{Allocation, UNLIMITED};

const DURATION_MAX: Duration = Duration::from_secs(100 * UNLIMITED.as_secs());

/// The value of `--lifetime` or `--idle-exit`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be more than zero".to_owned()),
        Ok(duration) if duration > DURATION_MAX => Err("it is over 100 years".to_owned()),
        Ok(duration) => Ok(duration),
        Err(_) => Err("write it with a unit, like 90s, 5m or '1h 30m'".to_owned()),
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

/// A new folder in `parent`, or else among the temporary files.
pub fn make_temporary_dir(parent: Option<&Path>) -> anyhow::Result<PathBuf> {
    let parent = parent.map_or_else(std::env::temp_dir, Path::to_owned);
    let made = fs::create_dir_all(&parent)
        .and_then(|()| tempfile::Builder::new().prefix("ride-node-").tempdir_in(&parent));
    Ok(made.with_context(|| format!("cannot make a folder in {}", parent.display()))?.keep())
}

/// The folders of failed closures stay, since their reports name them.
pub fn remove_temporary_dir(dir: &Path) {
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let remove = |path: PathBuf| _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
    let jobs = dir.join("jobs");
    entries(&jobs).filter(|job| entries(&job.join("kept")).next().is_none()).for_each(remove);
    fs::remove_dir(&jobs).ok();
    entries(dir).filter(|path| *path != jobs).for_each(remove);
    if fs::remove_dir(dir).is_err() && jobs.exists() {
        console::tell(format!("The folders of failed closures stay in {}.", jobs.display()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_folder_leaves_only_the_jobs_with_kept_folders() {
        let parent = tempfile::tempdir().unwrap();
        let [clean, failed] = [(); 2].map(|()| make_temporary_dir(Some(parent.path())).unwrap());
        for dir in [&clean, &failed] {
            fs::create_dir_all(dir.join("jobs/1/logs")).unwrap();
            fs::write(dir.join("ticket"), "secret").unwrap();
        }
        fs::create_dir_all(failed.join("jobs/2/kept/Bad-1")).unwrap();
        [&clean, &failed].into_iter().for_each(|dir| remove_temporary_dir(dir));
        assert!(!clean.exists() && !failed.join("ticket").exists() && !failed.join("jobs/1").exists());
        assert!(failed.join("jobs/2/kept/Bad-1").exists());
    }
}
