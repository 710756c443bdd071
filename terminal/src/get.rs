//! `get`: a block's bytes, now or as soon as it exists.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ride_node::ClientError;
use ride_site::{Block, BlockState, JobId, Reply, Request, TypedName};

use crate::args::Place;
use crate::attach::RELIST_PAUSES;
use crate::contact::{Contact, Patience};
use crate::disk::{is_writable, place_of};
use crate::error::{Error, Exit, Result};
use crate::target::{Target, slowly};
use crate::why::explanation_text;
use crate::{output, text};

/// A copy of a block may be damaged, and each request may name another.
const RETRIES: usize = 4;
const POLL_INTERVAL_MIN: Duration = Duration::from_millis(2);
const POLL_INTERVAL_MAX: Duration = Duration::from_millis(100);
/// Whether the block can still come is asked less often, since every site searches its closures for the answer.
const OUTLOOK_INTERVAL: Duration = Duration::from_millis(300);

struct Wanted<'a> {
    target: &'a Target,
    contact: &'a Contact,
    job: JobId,
    name: TypedName,
}

pub async fn get(place: &Place, job: JobId, name: TypedName, path: Option<&Path>, wait: bool) -> Result<()> {
    // Those who know `cp` expect the block to go into the folder, and it would take the folder's place.
    if let Some(folder) = path.filter(|path| path.is_dir()) {
        let error = Error::refused(format!("{} is a folder that already exists", folder.display()));
        return Err(error.advise("give --output the path that the block itself is to have"));
    }
    let target = &Target::find(place).await?;
    let get = async |contact: &Contact| {
        let contact = &if wait { contact.with(Patience::ForMajority).await } else { contact.clone() };
        target.known(contact, job).await?;
        let wanted = Wanted { target, contact, job, name };
        let mut pauses = vec![Duration::ZERO; RETRIES];
        if wait && path.is_none_or(|path| is_writable(&place_of(path))) {
            // A holder that has died is named until it is evicted.
            pauses.extend(RELIST_PAUSES);
        }
        let mut pauses = pauses.into_iter();
        loop {
            let block =
                if wait { wanted.wait().await? } else { wanted.look().await?.map_err(Error::failed)? };
            let Err(cause) = wanted.write(&block, path).await? else { return Ok(()) };
            tokio::time::sleep(pauses.next().ok_or_else(|| Error::failed(cause))?).await;
        }
    };
    target.ask(job, get).await
}

impl Wanted<'_> {
    /// The block, or why it is not there now.
    async fn look(&self) -> Result<std::result::Result<Block, String>> {
        match self.ask(Request::Get { job: self.job, name: self.name.clone() }).await? {
            Reply::Block(block) => Ok(Ok(block)),
            Reply::Refused(why) => Ok(Err(why)),
            other => Err(Error::from_reply(other)),
        }
    }

    async fn wait(&self) -> Result<Block> {
        let (job, shown) = (self.job, text::name(&self.name));
        let (mut pause, mut outlook_due, mut has_warned) = (POLL_INTERVAL_MIN, Instant::now(), false);
        let mut verdict: Option<(bool, Option<_>)> = None;
        loop {
            let refusal = match self.look().await? {
                Ok(block) => return Ok(block),
                Err(refusal) => refusal,
            };
            // The block may have come just before the job's end, so a verdict is followed by one more look.
            match verdict {
                None => {}
                Some((_, None)) => return Err(Error::failed(format!("job {job} has ended, and {refusal}"))),
                Some((has_ended, Some(explanation))) => {
                    let fate = if has_ended { "has ended without" } else { "will never have" };
                    output::error(&format!("job {job} {fate} {shown}"));
                    output::say(&explanation_text(&explanation, has_ended));
                    return Err(Error::silent(Exit::Failed));
                }
            }
            if Instant::now() < outlook_due {
                tokio::time::sleep(pause).await;
                pause = POLL_INTERVAL_MAX.min(pause * 2);
                continue;
            }
            let status = self.target.known(self.contact, job).await?;
            let explanation = match self.ask(Request::Why { job, name: self.name.clone() }).await? {
                Reply::Why(explanation) => Some(*explanation),
                _ => None,
            };
            let state = explanation.as_ref().map(|explanation| explanation.state);
            let has_ended = status.state.has_ended();
            use BlockState::{Failed, Forgotten, Made, Skipped, Unknown, Unwritten};
            if has_ended || matches!(state, Some(Failed | Skipped | Unwritten)) {
                verdict = Some((has_ended, explanation.filter(|_| !matches!(state, Some(Made | Forgotten)))));
            } else if state == Some(Unknown) && !status.is_open && !std::mem::replace(&mut has_warned, true) {
                output::note(&format!("no rule of job {job} makes {shown}; only a published closure can"));
            }
            outlook_due = Instant::now() + OUTLOOK_INTERVAL;
        }
    }

    /// The inner error is one after which another try is safe.
    async fn write(&self, block: &Block, path: Option<&Path>) -> Result<std::result::Result<(), String>> {
        if path.is_none() && block.is_folder() {
            let error = Error::refused(format!("{} is a folder", text::name(&self.name)));
            return Err(error.advise("say where to write it with --output PATH"));
        }
        let stdout = Stdout::default();
        let written = self.contact.call(async |client| {
            let written = match path {
                Some(path) => client.save(block, path).await,
                None => client.download(block, stdout.clone()).await,
            };
            match written {
                _ if stdout.closed.load(Ordering::Relaxed) => Err(Error::silent(Exit::PipeClosed)),
                // What is printed cannot be taken back, so this must not reach the contact, which would try again.
                Err(error) if stdout.used.load(Ordering::Relaxed) => Ok(Err(Error::from(error))),
                Err(ClientError::Failed(cause)) => Ok(Ok(Err(cause))),
                written => Ok(Ok(Ok(written?))),
            }
        });
        written.await?
    }

    async fn ask(&self, request: Request) -> Result<Reply> {
        slowly(self.contact.request(request)).await
    }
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
