//! Finding whom to ask: a joined node, or else the runs in a folder.

use std::env;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use ride_access::Grant;
use ride_node::{ClientError, Ticket};
use ride_site::{JobId, JobState, JobStatus, Reply, Request};

use crate::accounts::login;
use crate::args::Place;
use crate::contact::{Contact, Way};
use crate::error::{Error, Exit, Result};
use crate::host::Reached;
use crate::output;
use crate::runs::{KILLED, Run, Runs};

const SLOW: Duration = Duration::from_secs(5);

pub enum Target {
    Node(Contact),
    Runs(Runs),
}

/// Connects to a joined node.
pub async fn node(place: &Place) -> Result<Contact> {
    let way = way(place)?;
    let client = way.connect().await?;
    // Before anything large is sent with a token that no longer holds.
    if let Err(ClientError::Denied(denial)) = client.actor().await {
        return Err(denial.into());
    }
    Ok(Contact::new(client, vec![way]))
}

/// The ticket for signing in stands for the last login to its network.
pub fn way(place: &Place) -> Result<Way> {
    let Some(ticket) = ticket(place) else {
        return Ok(Way::Dir(
            place.dir.clone().map_or_else(ride_node::default_dir, Ok).map_err(Error::no_node)?,
        ));
    };
    let ticket = Ticket::read(&ticket).map_err(Error::refused)?;
    let login = (ticket.grant() == Some(Grant::SignIn)).then(login::stored).flatten();
    Ok(Way::Ticket(login.and_then(|login| login.at_addresses_of(&ticket)).unwrap_or(ticket)))
}

/// Awaits what other nodes must answer too, and says so if they are slow.
pub async fn slowly<T>(answer: impl Future<Output = T>) -> T {
    let mut answer = pin!(answer);
    if let Ok(answer) = tokio::time::timeout(SLOW, &mut answer).await {
        return answer;
    }
    output::note("waiting for other nodes to answer; one that stays silent is dropped");
    answer.await
}

/// The node's folder that the environment names, if the command line names none.
pub fn implied_dir(place: &Place) -> Option<String> {
    variable("RIDE_DIR").filter(|_| place.dir.is_none())
}

/// The ticket that the command line, the environment or the last login gives.
pub fn ticket(place: &Place) -> Option<String> {
    let names_folder = place.dir.is_some() || variable("RIDE_DIR").is_some();
    let implied =
        || variable("RIDE_TICKET").or_else(|| login::stored_path()?.into_os_string().into_string().ok());
    place.ticket.clone().or_else(|| implied().filter(|_| !names_folder))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Target {
    pub async fn find(place: &Place) -> Result<Self> {
        let runs = Runs::at(place);
        match node(place).await {
            Err(error) if error.exit == Exit::NoNode && ticket(place).is_none() && runs.exist() => {
                // The user may have meant that node, whose jobs have the same numbers.
                if let Some(dir) = implied_dir(place) {
                    output::note(&format!(
                        "no node answers in {dir}; using the runs in {}",
                        runs.dir.display()
                    ));
                }
                Ok(Self::Runs(runs))
            }
            contact => contact.map(Self::Node),
        }
    }

    /// The `--dir` by which another command would find the same.
    pub fn dir(&self, place: &Place) -> Option<PathBuf> {
        match self {
            Self::Node(_) => place.dir.clone(),
            Self::Runs(runs) => Some(runs.dir.clone()),
        }
    }

    /// Gives `ask` a node that can answer for the job. The nodes of a run that has ended start again for it.
    pub async fn ask<T>(&self, job: JobId, ask: impl AsyncFnOnce(&Contact) -> Result<T>) -> Result<T> {
        let runs = match self {
            Self::Node(contact) => return ask(contact).await,
            Self::Runs(runs) => runs,
        };
        match runs.find(job)?.reach().await? {
            Reached::Live(guest) => ask(&guest.contact).await,
            Reached::Idle(lock) => {
                // It may have ended since its record was read.
                let host = runs.find(job)?.revive(lock).await?;
                let answer = ask(host.contact()).await;
                host.stop().await;
                answer
            }
        }
    }

    /// Gives `ask` the joined node, or among runs a node of the latest that is still going.
    pub async fn ask_live<T>(&self, ask: impl AsyncFnOnce(&Contact) -> Result<T>) -> Result<T> {
        let runs = match self {
            Self::Node(contact) => return ask(contact).await,
            Self::Runs(runs) => runs,
        };
        let unended = runs.jobs().into_iter().rev().filter_map(|job| runs.find(job).ok());
        for run in unended.filter(|run| run.ended().is_none()) {
            if let Reached::Live(guest) = run.reach().await? {
                return ask(&guest.contact).await;
            }
        }
        Err(Error::no_node(format!("no node answers, and every run in {} has ended", runs.dir.display())))
    }

    pub async fn jobs(&self) -> Result<Vec<JobStatus>> {
        let runs = match self {
            Self::Node(contact) => return list(contact, None).await,
            Self::Runs(runs) => runs,
        };
        let mut statuses = Vec::new();
        for job in runs.jobs() {
            match self.status(job).await {
                Ok(status) => statuses.push(status),
                Err(error) => output::note(&error.to_string()),
            }
        }
        Ok(statuses)
    }

    pub async fn status(&self, job: JobId) -> Result<JobStatus> {
        match self {
            Self::Node(contact) => self.known(contact, job).await,
            Self::Runs(runs) => run_status(runs, &runs.find(job)?).await,
        }
    }

    /// The job as the contact that [`Target::ask`] gave knows it.
    pub async fn known(&self, contact: &Contact, job: JobId) -> Result<JobStatus> {
        status(contact, job).await?.ok_or_else(|| self.unknown_job(job))
    }

    fn unknown_job(&self, job: JobId) -> Error {
        let error = Error::refused(format!("the network has no job {job}"));
        match self {
            Self::Node(_) if Runs::default().find(job).is_ok() => {
                error.advise("for the run with that number, add `--dir .ride`")
            }
            Self::Node(_) => error.advise("`ride jobs` lists those it has"),
            Self::Runs(_) => Error::failed(format!("the nodes of run {job} have no record of its job"))
                .advise(format!("`ride status {job}` tells why")),
        }
    }
}

/// None if the network knows no such job.
pub async fn status(contact: &Contact, job: JobId) -> Result<Option<JobStatus>> {
    Ok(list(contact, Some(job)).await?.pop())
}

pub async fn list(contact: &Contact, job: Option<JobId>) -> Result<Vec<JobStatus>> {
    match slowly(contact.request(Request::Jobs(job))).await? {
        Reply::Jobs(jobs) => Ok(jobs),
        other => Err(Error::from_reply(other)),
    }
}

async fn run_status(runs: &Runs, run: &Run) -> Result<JobStatus> {
    if let Some(status) = run.ended() {
        return Ok(status.clone());
    }
    match run.reach().await? {
        Reached::Live(guest) => Ok(status(&guest.contact, run.job).await?.unwrap_or_else(|| JobStatus {
            state: JobState::Running,
            ..run.cut_short("it is being submitted".to_owned())
        })),
        Reached::Idle(_lock) => {
            // It may have ended in good order since its record was read.
            let run = runs.find(run.job)?;
            Ok(run.ended().cloned().unwrap_or_else(|| run.cut_short(KILLED.to_owned())))
        }
    }
}
