//! `run` and `submit`: from a program's file to a job.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use futures::{StreamExt, TryStreamExt};
use ride_closure::Compiled;
use ride_node::{Client, ClientError};
use ride_overlay::NodeId;
use ride_site::{Block, JobId, Reply, Request, Submission};
use tokio::signal::unix::SignalKind;

use crate::args::{JobArgs, Place};
use crate::attach::{Interrupts, TRANSFERS_MAX, attach};
use crate::error::{Error, Result};
use crate::program::Program;
use crate::runs::{Record, Runs};
use crate::target::request;
use crate::{output, target, text};

pub async fn run(
    place: &Place,
    args: &JobArgs,
    nodes: Option<u32>,
    slots: Option<u32>,
    json: bool,
) -> Result<()> {
    if place.ticket.is_some() {
        return Err(Error::refused("`ride run` starts its own nodes; `ride submit` takes a ticket"));
    }
    let program = Program::read(&args.source)?;
    let runs = Runs::at(place);
    let (mut run, lock) = runs.claim(Record::new(&program.compiled.plan, nodes, now()))?;
    let pruning = tokio::task::spawn_blocking(move || runs.prune());
    let host = run.host(lock, slots.unwrap_or_else(ride_node::default_slots)).await?;
    let ending = async {
        let submitted = Instant::now();
        let submission = upload(host.client(), program, args.fail_fast).await?;
        // The nodes end with this process, so a polite kill had better leave a record of the job.
        let mut interrupts = Interrupts::on(&[SignalKind::interrupt(), SignalKind::terminate()])?;
        let job = admit(host.client(), submission, &mut interrupts).await?;
        attach(host.client(), job, Some(submitted), interrupts).await
    }
    .await;
    run.record_end(ending.as_ref().map(|ending| &ending.status));
    if let Ok(notes) = pruning.await {
        notes.iter().for_each(|note| output::note(note));
    }
    let outcome = ending.and_then(|ending| ending.report(json));
    host.stop().await;
    outcome
}

pub async fn submit(place: &Place, args: &JobArgs, detach: bool, json: bool) -> Result<()> {
    let program = Program::read(&args.source)?;
    let client = target::node(place).await?;
    let submitted = Instant::now();
    let submission = upload(&client, program, args.fail_fast).await?;
    let file = text::harmless(&submission.plan.file);
    let mut interrupts = Interrupts::on(&[SignalKind::interrupt()])?;
    let (job, origin) = admit(&client, submission, &mut interrupts).await?;
    match (detach, json) {
        (true, true) => output::print_json(&serde_json::json!({ "job": job.to_string() })),
        (true, false) => output::print(format!("{job}\n")),
        (false, _) => {
            output::say(&format!("job {job} runs {file}\n"));
            attach(&client, (job, origin), Some(submitted), interrupts).await?.report(json)
        }
    }
}

async fn upload(client: &Client, program: Program, fail_fast: bool) -> Result<Submission> {
    let Compiled { plan, loads, .. } = program.compiled;
    let code_files = plan.code_files.iter().map(|file| program.folder.join(&file.path));
    let code_files = upload_all(client, code_files).await?;
    let blocks = upload_all(client, loads.iter().map(PathBuf::from)).await?;
    let loads = loads.into_iter().zip(blocks).collect();
    Ok(Submission { plan: Arc::new(plan), code_files, loads, fail_fast, submitted_at: now() })
}

async fn upload_all(client: &Client, paths: impl Iterator<Item = PathBuf>) -> Result<Vec<Block>> {
    let uploads = futures::stream::iter(paths).map(|path| async move { client.upload(&path).await });
    uploads.buffered(TRANSFERS_MAX).try_collect().await.map_err(|error| match error {
        ClientError::Failed(why) => Error::refused(why),
        other => other.into(),
    })
}

/// Gives the job and its origin. An interrupt during admission cancels the job as soon as it has an id.
async fn admit(
    client: &Client,
    submission: Submission,
    interrupts: &mut Interrupts,
) -> Result<(JobId, NodeId)> {
    let mut admission = std::pin::pin!(async {
        match request(client, Request::Submit(Box::new(submission))).await? {
            Reply::Admitted { job, origin } => Ok((job, origin)),
            other => Err(Error::from_reply(other)),
        }
    });
    tokio::select! {
        admitted = &mut admission => return admitted,
        () = interrupts.next() => {}
    }
    let cancellation = async {
        let (job, origin) = admission.await?;
        request(client, Request::Cancel { job, origin }).await?;
        Ok((job, origin))
    };
    tokio::select! {
        cancelled = cancellation => cancelled,
        () = interrupts.next() => Err(Error::failed("interrupted; `ride jobs` shows whether the job started")),
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
