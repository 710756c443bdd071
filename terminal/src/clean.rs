//! `clean`: removes the jobs of a network that have ended, or the runs in a folder.

use std::time::Instant;

use ride_site::{JobId, Reply, Request};
use serde_json::json;

use crate::args::Place;
use crate::contact::Contact;
use crate::error::{Error, Exit, Result};
use crate::output;
use crate::runs::{HALT_TIME_MAX, Removal, Runs};
use crate::target::{self, Target, slowly};

const FOR_KEPT_RESULTS: &str = "for kept results; `ride clean JOB` or --all removes those too";
const FOR_RESULTS: &str = "for kept results or unwritten saves; `ride clean JOB` or --all removes those too";

#[derive(Default)]
struct Cleaning {
    removed: Vec<JobId>,
    /// Each with the reason.
    spared: Vec<(&'static str, JobId)>,
    /// Whether any job stays that should have gone.
    has_failed: bool,
}

pub async fn clean(place: &Place, mut jobs: Vec<JobId>, all: bool, json: bool) -> Result<()> {
    jobs.sort();
    jobs.dedup();
    // If the node that `$RIDE_DIR` names is down, the runs must not be removed in place of its jobs.
    let target = match target::implied_dir(place) {
        Some(_) => Target::Node(target::node(place).await?),
        None => Target::find(place).await?,
    };
    let cleaning = match target {
        Target::Node(contact) => {
            if place.dir.is_none() && !Runs::default().jobs().is_empty() {
                output::note("a joined node answers; to clean the runs of `ride run`, add `--dir .ride`");
            }
            clean_network(&contact, jobs, all).await?
        }
        Target::Runs(runs) => clean_runs(&runs, jobs, all).await?,
    };
    let printed = if json {
        let removed: Vec<_> = cleaning.removed.iter().map(JobId::to_string).collect();
        let spared: Vec<_> = cleaning.spared.iter().map(|(_, job)| job.to_string()).collect();
        output::print_json(&json!({ "removed": removed, "spared": spared }))
    } else {
        output::print(cleaning.text())
    };
    if cleaning.has_failed { Err(Error::silent(Exit::Failed)) } else { printed }
}

async fn clean_network(contact: &Contact, jobs: Vec<JobId>, all: bool) -> Result<Cleaning> {
    match slowly(contact.request(Request::Clean { jobs, all })).await? {
        Reply::Cleaned { removed, spared } => {
            let spared = spared.into_iter().map(|job| (FOR_RESULTS, job)).collect();
            Ok(Cleaning { removed, spared, has_failed: false })
        }
        other => Err(Error::from_reply(other)),
    }
}

async fn clean_runs(runs: &Runs, named: Vec<JobId>, all: bool) -> Result<Cleaning> {
    let present = runs.jobs();
    if let Some(&job) = named.iter().find(|job| !present.contains(job)) {
        return Err(runs.no_job(job));
    }
    if let Some(job) = named.iter().find(|&&job| runs.find(job).is_ok_and(|run| run.is_going())) {
        return Err(Error::refused(format!("job {job} has not ended; `ride cancel {job}` ends it")));
    }
    let are_named = !named.is_empty();
    let mut cleaning = Cleaning::default();
    let deadline = Instant::now() + HALT_TIME_MAX;
    for job in if are_named { named } else { present } {
        let folder = runs.folder(job);
        folder.await_halt(deadline).await;
        let reason = match runs.find(job) {
            Ok(run) if run.record.keeps && !are_named && !all => FOR_KEPT_RESULTS,
            Err(_) if !are_named && !all => {
                "for a damaged record; `ride clean JOB` or --all removes those too"
            }
            _ => match folder.remove() {
                Ok(Removal::Removed) => {
                    cleaning.removed.push(job);
                    continue;
                }
                Ok(Removal::Live) => "as still in use",
                Ok(Removal::Inherited) => "as still being reused by a `ride run --resume`",
                Err(error) => {
                    output::error(&error.to_string());
                    cleaning.has_failed = true;
                    continue;
                }
            },
        };
        cleaning.spared.push((reason, job));
        cleaning.has_failed |= are_named;
    }
    for error in runs.dry_folders().filter_map(|folder| folder.remove().err()) {
        output::note(&error.to_string());
    }
    Ok(cleaning)
}

impl Cleaning {
    fn text(&self) -> String {
        let mut text = format!("removed {}\n", list(&self.removed));
        let mut spared = self.spared.clone();
        spared.sort();
        for group in spared.chunk_by(|a, b| a.0 == b.0) {
            let jobs: Vec<_> = group.iter().map(|&(_, job)| job).collect();
            text += &format!("spared {} {}\n", list(&jobs), group[0].0);
        }
        text
    }
}

/// `no job`, `job 4`, `jobs 4, 7`.
fn list(jobs: &[JobId]) -> String {
    match jobs {
        [] => "no job".to_owned(),
        [job] => format!("job {job}"),
        _ => format!("jobs {}", jobs.iter().map(JobId::to_string).collect::<Vec<_>>().join(", ")),
    }
}
