//! Gives the memory that a job has freed back to the system. The C library would keep most of it.

use std::time::Duration;

/// A process that has used less CPU time than this between two looks is at rest.
const REST_TIME_MAX: Duration = Duration::from_millis(10);
/// With less work than this since the last trim, there is little to give back.
const WORK_TIME_MIN: Duration = Duration::from_millis(50);

/// The process's CPU time at the last look, and at the last trim.
#[derive(Default)]
pub struct HeapTrimmer {
    looked: Duration,
    trimmed: Duration,
}

impl HeapTrimmer {
    /// Call it about once a second. It trims only at rest, since that holds up every thread which allocates.
    pub fn look(&mut self) {
        let now = cpu_time();
        let is_at_rest = now.saturating_sub(std::mem::replace(&mut self.looked, now)) < REST_TIME_MAX;
        if is_at_rest && now.saturating_sub(self.trimmed) >= WORK_TIME_MIN {
            #[cfg(target_env = "gnu")]
            // SAFETY: it has no precondition.
            unsafe {
                libc::malloc_trim(0);
            }
            self.trimmed = cpu_time();
        }
    }
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`, which outlives it.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
