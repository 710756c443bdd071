//! Passes what an MPI job prints to the terminal's own streams.
//!
//! Each stream comes live from a log. It is also a save, from which comes whatever the log lacked or lost with its node.

use std::collections::BTreeMap;
use std::io::Write;

use ride_node::LogEvent;
use ride_node::mpi::STREAMS;
use ride_overlay::NodeId;
use ride_site::{Block, JobId, Seen};

use crate::attach::{self, RELIST_PAUSES};
use crate::contact::Contact;
use crate::each::{Outlet, Stream, stream_of};
use crate::error::{Error, Exit, Result};
use crate::output;

/// One stream of each time that the ranks were started.
#[derive(Default)]
struct Runs {
    /// By their logs, each with how much it has printed.
    outlets: BTreeMap<(NodeId, u64), (Outlet, u64)>,
    latest: Option<(NodeId, u64)>,
}

/// Returns once the job has ended and all is printed. A reader that has had enough does not stop the job.
pub async fn relay(contact: &Contact, job: JobId) -> Result<()> {
    print(contact, job)
        .await
        .or_else(|error| if error.exit == Exit::PipeClosed { Ok(()) } else { Err(error) })
}

async fn print(contact: &Contact, job: JobId) -> Result<()> {
    let (mut streams, mut reader) = (<[Runs; 2]>::default(), contact.client().logs(job, None, true).await?);
    let ((ended, mut has_ended), mut is_first) = (tokio::sync::watch::channel(false), true);
    let reading = contact.call(async |client| {
        if !std::mem::take(&mut is_first) {
            reader.move_to(client.clone());
        }
        loop {
            tokio::select! {
                event = reader.next() => match event? {
                    Some(LogEvent::Output { node, chunk }) => {
                        if let Some(stream) = STREAMS.iter().position(|family| *family == chunk.closure) {
                            streams[stream].print(stream, (node, chunk.log), chunk.bytes).await?;
                        }
                    }
                    Some(LogEvent::Missing(_)) => {}
                    None => return Ok(()),
                },
                _ = has_ended.changed() => reader.stop_following().await,
            }
        }
    });
    let watching = async { saves(contact, job).await.inspect(|_| _ = ended.send_replace(true)) };
    let ((), mut blocks) = tokio::try_join!(reading, watching)?;
    for (stream, runs) in streams.iter_mut().enumerate() {
        let (outlet, printed) =
            runs.latest.and_then(|log| runs.outlets.remove(&log)).unwrap_or((outlet(stream), 0));
        let mut pauses = RELIST_PAUSES.into_iter();
        while let Some(block) = blocks[stream].as_ref().filter(|block| block.size() > printed)
            && let Err(why) = outlet.download(contact, block).await?
        {
            let lost = || Error::failed(format!("cannot fetch the rest of the output: {why}"));
            tokio::time::sleep(pauses.next().ok_or_else(lost)?).await;
            blocks = saves(contact, job).await?;
        }
        outlet.end_block()?;
    }
    Ok(())
}

/// Waits for the job's end. One that was stopped has neither stream.
async fn saves(contact: &Contact, job: JobId) -> Result<[Option<Block>; 2]> {
    let (mut seen, mut blocks) = (Seen::default(), [None, None]);
    loop {
        let progress = attach::progress(contact, job, seen, None).await?;
        if std::mem::replace(&mut seen, progress.seen).generation != seen.generation {
            blocks = [None, None];
        }
        for save in progress.saves {
            stream_of(&save.path)
                .into_iter()
                .for_each(|(stream, _)| blocks[stream] = Some(save.block.clone()));
        }
        if progress.status.state.has_ended() {
            return Ok(blocks);
        }
    }
}

fn outlet(stream: usize) -> Outlet {
    Outlet::new([Stream::Out, Stream::Err][stream])
}

impl Runs {
    async fn print(&mut self, stream: usize, log: (NodeId, u64), bytes: Vec<u8>) -> Result<()> {
        if !self.outlets.contains_key(&log) && self.latest.replace(log).is_some() && stream == 0 {
            output::note("the ranks have started again, and so does their output");
        }
        let (outlet, printed) = self.outlets.entry(log).or_insert_with(|| (outlet(stream), 0));
        *printed += bytes.len() as u64;
        let mut outlet = outlet.clone();
        let write = move || {
            let is_whole = outlet.write_all(&bytes).is_ok();
            outlet.end_try(is_whole)
        };
        tokio::task::spawn_blocking(write).await.map_err(Error::failed)?
    }
}
