//! The thread that looks after the node's folder: it removes old jobs' logs, and watches the free room. It also
//! gives freed memory back.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ride_executors::HeapTrimmer;
use ride_site::{Event, JobId};

use crate::ballast::Ballast;
use crate::driver::Report;
use crate::local::Logs;

const ROOM_PAUSE: Duration = Duration::from_secs(1);
const NOTABLE_BYTES_MIN: u64 = 1 << 20;

/// Dropping it waits until the logs are removed.
pub struct Janitor(Option<(mpsc::Sender<JobId>, JoinHandle<()>)>);

impl Janitor {
    /// The first [`Event::Room`] is reported before this returns.
    pub fn start(dir: &Path, logs: Arc<Logs>, report: Report) -> io::Result<Self> {
        let (dir, ballast) = (dir.to_owned(), Ballast::of(dir));
        let mut told = None;
        let mut look = move || {
            let disk = rustix::fs::statvfs(&dir).ok()?;
            let room = disk.f_bavail.saturating_mul(disk.f_frsize);
            if told.is_none_or(|told| is_notable(told, room)) {
                told = Some(room);
                report(Event::Room(room));
            }
            Some(room)
        };
        look();
        let (sender, jobs) = mpsc::channel();
        let thread = thread::Builder::new().name("janitor".into()).spawn(move || {
            let mut heap = HeapTrimmer::default();
            loop {
                ballast.restore(look().unwrap_or(0));
                match jobs.recv_timeout(ROOM_PAUSE) {
                    Ok(job) => logs.forget(job),
                    Err(RecvTimeoutError::Timeout) => heap.look(),
                    Err(RecvTimeoutError::Disconnected) => return ballast.release(),
                }
            }
        })?;
        Ok(Self(Some((sender, thread))))
    }

    /// Returns at once.
    pub fn forget(&self, job: JobId) {
        if let Some((jobs, _)) = &self.0 {
            jobs.send(job).ok();
        }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.0.take() {
            drop(jobs);
            thread.join().ok();
        }
    }
}

fn is_notable(told: u64, room: u64) -> bool {
    told.abs_diff(room) >= (told / 16).max(NOTABLE_BYTES_MIN)
}
