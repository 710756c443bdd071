//! Finding whom to ask: a joined node, or else the runs in a folder.

use std::env;
use std::pin::pin;
use std::time::Duration;

use ride_node::{Client, Ticket};
use ride_overlay::membership::SILENCE_MAX;
use ride_site::{JobId, JobState, JobStatus, Reply, Request};

use crate::args::Place;
use crate::error::{Error, Exit, Result};
use crate::output;
use crate::runs::{Reached, Run, Runs};

const PATIENCE: Duration = Duration::from_secs(5);

pub enum Target {
    Node(Client),
    Runs(Runs),
}

/// Connects to a joined node.
pub async fn node(place: &Place) -> Result<Client> {
    if let Some(ticket) = ticket(place) {
        return Ok(Client::by_ticket(&Ticket::read(&ticket).map_err(Error::refused)?).await?);
    }
    let dir = place.dir.clone().map_or_else(ride_node::default_dir, Ok).map_err(Error::no_node)?;
    Ok(Client::by_dir(&dir).await?)
}

/// Makes a request that other nodes must answer too, and says so if they are slow.
pub async fn request(client: &Client, request: Request) -> Result<Reply> {
    let mut reply = pin!(client.request(request));
    if let Ok(reply) = tokio::time::timeout(PATIENCE, &mut reply).await {
        return Ok(reply?);
    }
    let limit = SILENCE_MAX.as_secs();
    output::note(&format!("waiting for all nodes to answer; one that is silent for {limit} s is dropped"));
    Ok(reply.await?)
}

fn ticket(place: &Place) -> Option<String> {
    let names_folder = place.dir.is_some() || variable("RIDE_DIR").is_some();
    place.ticket.clone().or_else(|| variable("RIDE_TICKET").filter(|_| !names_folder))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Target {
    pub async fn find(place: &Place) -> Result<Self> {
        let runs = Runs::at(place);
        match node(place).await {
            Err(error)
                if error.exit == Exit::NoNode && ticket(place).is_none() && !runs.jobs().is_empty() =>
            {
                // The user may have meant that node, whose jobs have the same numbers.
                if let (None, Some(dir)) = (&place.dir, variable("RIDE_DIR")) {
                    output::note(&format!(
                        "no node answers in {dir}; using the runs in {}",
                        runs.dir.display()
                    ));
                }
                Ok(Self::Runs(runs))
            }
            client => client.map(Self::Node),
        }
    }

    /// Gives `ask` a node that can answer for the job. The nodes of a run that has ended start again for it.
    pub async fn ask<T>(&self, job: JobId, ask: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        let run = match self {
            Self::Node(client) => return ask(client).await,
            Self::Runs(runs) => runs.find(job)?,
        };
        match run.reach().await? {
            Reached::Live(guest) => ask(&guest.client).await,
            Reached::Idle(lock) => {
                let host = run.host(lock, 0).await?;
                let answer = ask(host.client()).await;
                host.stop().await;
                answer
            }
        }
    }

    pub async fn jobs(&self) -> Result<Vec<JobStatus>> {
        let runs = match self {
            Self::Node(client) => return list(client, None).await,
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
            Self::Node(client) => self.known(client, job).await,
            Self::Runs(runs) => run_status(runs, &runs.find(job)?).await,
        }
    }

    /// The job as the client that [`Target::ask`] gave knows it.
    pub async fn known(&self, client: &Client, job: JobId) -> Result<JobStatus> {
        status(client, job).await?.ok_or_else(|| self.unknown_job(job))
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
async fn status(client: &Client, job: JobId) -> Result<Option<JobStatus>> {
    Ok(list(client, Some(job)).await?.pop())
}

async fn list(client: &Client, job: Option<JobId>) -> Result<Vec<JobStatus>> {
    match request(client, Request::Jobs(job)).await? {
        Reply::Jobs(jobs) => Ok(jobs),
        other => Err(Error::from_reply(other)),
    }
}

async fn run_status(runs: &Runs, run: &Run) -> Result<JobStatus> {
    if let Some(status) = run.ended() {
        return Ok(status.clone());
    }
    match run.reach().await? {
        Reached::Live(guest) => Ok(status(&guest.client, run.job).await?.unwrap_or_else(|| JobStatus {
            state: JobState::Running,
            ..run.cut_short("it is being submitted".to_owned())
        })),
        Reached::Idle(_lock) => {
            // It may have ended in good order since its record was read.
            let run = runs.find(run.job)?;
            Ok(run.ended().cloned().unwrap_or_else(|| run.cut_short("its `ride run` was killed".to_owned())))
        }
    }
}
