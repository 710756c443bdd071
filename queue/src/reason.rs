//! Quotas, and why a job waits.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Quota {
    SlotsPerJob,
    SlotsPerUser,
    RunningJobs,
    RunningJobsPerUser,
    WaitingJobs,
    WaitingJobsPerUser,
}

/// One quota of one queue. It counts the jobs of that queue's descendants too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Limit {
    pub most: u32,
    pub quota: Quota,
    pub queue: String,
}

/// The gravest comes first. None names another user or job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    Held,
    /// Its queue has been taken out of the settings.
    NoQueue(String),
    /// A closure needs so many cores.
    TooWide(u32, Limit),
    /// The nodes that could run a closure are all blocked.
    Blocked,
    /// The nodes that could run a closure are all outside this queue.
    NoNode(String),
    /// A gang has no team yet, for this cause.
    Gang(String),
    Quota(Limit),
    /// The free slots are hoarded for wide work.
    Reserved,
    Share,
}

impl Quota {
    pub const SLOTS: [Self; 2] = [Self::SlotsPerJob, Self::SlotsPerUser];
    pub const RUNNING: [Self; 2] = [Self::RunningJobs, Self::RunningJobsPerUser];
    pub const WAITING: [Self; 2] = [Self::WaitingJobs, Self::WaitingJobsPerUser];

    /// As in the settings.
    pub fn key(self) -> &'static str {
        match self {
            Self::SlotsPerJob => "slots_per_job",
            Self::SlotsPerUser => "slots_per_user",
            Self::RunningJobs => "running_jobs",
            Self::RunningJobsPerUser => "running_jobs_per_user",
            Self::WaitingJobs => "waiting_jobs",
            Self::WaitingJobsPerUser => "waiting_jobs_per_user",
        }
    }

    pub(crate) fn is_per_user(self) -> bool {
        matches!(self, Self::SlotsPerUser | Self::RunningJobsPerUser | Self::WaitingJobsPerUser)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { most, quota, queue } = self;
        let (what, whom) = match quota {
            Quota::SlotsPerJob => ("slot", " for each job"),
            Quota::SlotsPerUser => ("slot", " for each user"),
            Quota::RunningJobs => ("running job", ""),
            Quota::RunningJobsPerUser => ("running job", " for each user"),
            Quota::WaitingJobs => ("waiting job", ""),
            Quota::WaitingJobsPerUser => ("waiting job", " for each user"),
        };
        write!(
            f,
            "the queue `{queue}` has a quota of {most} {what}{}{whom}",
            if *most == 1 { "" } else { "s" }
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => {
                write!(f, "it waits because its user's jobs are held, until an operator releases them")
            }
            Self::NoQueue(queue) => write!(
                f,
                "it waits because the queue `{queue}` has been removed; `ride move JOB --queue NAME` gives it another"
            ),
            Self::TooWide(cores, limit) => {
                write!(f, "it waits for a higher quota: a closure needs {cores} cores, and {limit}")
            }
            Self::Blocked => write!(f, "it waits because the nodes that could run it are blocked"),
            Self::NoNode(queue) => write!(f, "it waits for a node in the queue `{queue}` that can run it"),
            Self::Quota(limit) if Quota::SLOTS.contains(&limit.quota) => {
                write!(f, "closures wait because {limit}")
            }
            Self::Quota(limit) => write!(f, "it waits for its turn, because {limit}"),
            Self::Gang(remark) => f.write_str(remark),
            Self::Reserved => {
                write!(
                    f,
                    "closures wait because the free slots are reserved for wide work; a short `time` may fit before that"
                )
            }
            Self::Share => {
                write!(f, "closures wait for slots that other jobs have by their share or priority")
            }
        }
    }
}
