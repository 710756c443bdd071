//! `wait`, `cancel`, `suspend`, `resume` and `get`.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ride_node::ClientError;
use ride_site::{Control, JobId, JobState, Reply, Request, TypedName};
use tokio::signal::unix::SignalKind;

use crate::args::Place;
use crate::attach::{Attachment, Interrupts, attach};
use crate::contact::{Contact, Patience};
use crate::disk::is_folder;
use crate::error::{Error, Exit, Result};
use crate::report::{self, Outcome};
use crate::target::{Target, slowly};
use crate::{output, text};

/// A copy of a block may be damaged, and each request may name another.
const GET_RETRIES: u32 = 4;

pub async fn wait(place: &Place, job: JobId, json: bool) -> Result<()> {
    let target = Target::find(place).await?;
    let ending = target.ask(job, async |contact| {
        let contact = contact.with(Patience::ForMajority).await;
        target.known(&contact, job).await?;
        let attachment = Attachment { job, submitted: None, writes: true, dir: target.dir(place) };
        attach(&contact, attachment, &mut Interrupts::on(&[SignalKind::interrupt()])?).await
    });
    ending.await?.report(json)
}

pub async fn control(place: &Place, job: JobId, control: Control, json: bool) -> Result<()> {
    let target = Target::find(place).await?;
    let mut status = target.status(job).await?;
    let had_ended = status.state.has_ended();
    if !had_ended {
        let controlled = target.ask(job, async |contact| {
            match slowly(contact.request(Request::Control(job, control))).await? {
                Reply::Done => target.known(contact, job).await,
                other => Err(Error::from_reply(other)),
            }
        });
        status = controlled.await?;
    }
    if had_ended && control == Control::Resume && status.state != JobState::Done {
        let error = Error::refused(format!("job {job} has ended, and only a suspended job can be resumed"));
        return Err(error.advise("`run --resume` or `submit --resume` starts a job that reuses its results"));
    }
    if had_ended {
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
    let get = async |contact: &Contact| {
        target.known(contact, job).await?;
        let mut retries = 0..GET_RETRIES;
        loop {
            let block = match slowly(contact.request(Request::Get { job, name: name.clone() })).await? {
                Reply::Block(block) => block,
                other => return Err(Error::failed(Error::from_reply(other))),
            };
            let stdout = Stdout::default();
            let written = match path {
                Some(path) => contact.client().save(&block, path).await,
                None if is_folder(&block) => {
                    let error = Error::refused(format!("{shown} is a folder"));
                    return Err(error.advise("say where to write it with --output PATH"));
                }
                None => contact.client().download(&block, stdout.clone()).await,
            };
            if stdout.closed.load(Ordering::Relaxed) {
                return Err(Error::silent(Exit::PipeClosed));
            }
            match written {
                // What is printed cannot be taken back.
                Err(ClientError::Failed(_))
                    if !stdout.used.load(Ordering::Relaxed) && retries.next().is_some() => {}
                written => return Ok(written?),
            }
        }
    };
    target.ask(job, get).await
}

/// Notes a closed pipe, which the client would report like any other failure.
#[derive(Clone, Default)]
struct Stdout {
    used: Arc<AtomicBool>,
    closed: Arc<AtomicBool>,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.used.store(true, Ordering::Relaxed);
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
