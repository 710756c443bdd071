//! `wait`, `cancel` and `get`.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ride_node::Client;
use ride_site::{Block, JobId, JobState, Reply, Request, TypedName};
use tokio::signal::unix::SignalKind;

use crate::args::Place;
use crate::attach::{Interrupts, attach};
use crate::error::{Error, Exit, Result};
use crate::report::{self, Outcome};
use crate::saves::is_folder;
use crate::target::{Target, request};
use crate::{output, text};

pub async fn wait(place: &Place, job: JobId, json: bool) -> Result<()> {
    let target = Target::find(place).await?;
    let ending = target.ask(job, async |client| {
        let origin = target.known(client, job).await?.origin;
        attach(client, (job, origin), None, Interrupts::on(&[SignalKind::interrupt()])?).await
    });
    ending.await?.report(json)
}

pub async fn cancel(place: &Place, job: JobId, json: bool) -> Result<()> {
    let target = Target::find(place).await?;
    let mut status = target.status(job).await?;
    if status.state == JobState::Running {
        let origin = status.origin;
        let cancelled =
            target.ask(job, async |client| match request(client, Request::Cancel { job, origin }).await? {
                Reply::Done => target.known(client, job).await,
                other => Err(Error::from_reply(other)),
            });
        status = cancelled.await?;
    } else {
        output::note(&format!("job {job} had already ended"));
    }
    output::say(&(report::headline(&status) + "\n"));
    if json { output::print_json(&Outcome::of(&status)) } else { Ok(()) }
}

pub async fn get(place: &Place, job: JobId, name: TypedName, path: Option<&Path>) -> Result<()> {
    // Those who know `cp` expect the block to go into the folder, and it would take the folder's place.
    if let Some(folder) = path.filter(|path| path.is_dir()) {
        let error = Error::refused(format!("{} is a folder that already exists", folder.display()));
        return Err(error.advise("give --output the path that the block itself is to have"));
    }
    let target = Target::find(place).await?;
    let shown = text::name(&name);
    let get = async |client: &Client| {
        target.known(client, job).await?;
        let block = match request(client, Request::Get { job, name }).await? {
            Reply::Block(block) => block,
            other => return Err(Error::failed(Error::from_reply(other))),
        };
        match path {
            Some(path) => Ok(client.save(&block, path).await?),
            None if is_folder(&block) => {
                Err(Error::refused(format!("{shown} is a folder; say where to write it with --output PATH")))
            }
            None => print_block(client, &block).await,
        }
    };
    target.ask(job, get).await
}

async fn print_block(client: &Client, block: &Block) -> Result<()> {
    let closed = Arc::new(AtomicBool::new(false));
    let downloaded = client.download(block, Stdout { closed: closed.clone() }).await;
    if closed.load(Ordering::Relaxed) { Err(Error::silent(Exit::PipeClosed)) } else { Ok(downloaded?) }
}

/// Notes a closed pipe, which the client would report like any other failure.
struct Stdout {
    closed: Arc<AtomicBool>,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = output::write(bytes);
        if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            self.closed.store(true, Ordering::Relaxed);
        }
        written.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
