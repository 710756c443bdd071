//! Brings the events' blocks to the job, in order and in batches. Each batch is an addition, which is a program of loads.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use ride_closure::{Plan, Value};
use ride_node::Client;
use ride_site::{Added, Block, JobId};
use ride_watch::{EVENTS, Made};
use tempfile::TempPath;

use crate::additions::add;
use crate::attach::TRANSFERS_MAX;
use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::upload::{path_of, upload};

const BATCH_MAX: usize = 256;
/// With more blocks than this waiting, the job has fallen behind for good.
const BACKLOG_MAX: usize = 1_000_000;
/// The voters keep each addition until the job ends, so a long run's batches come less and less often.
const PAUSE_STEP: Duration = Duration::from_micros(500);
const PAUSE_MAX: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Bytes {
    Few(Rc<[u8]>),
    /// Removed with the last that holds it.
    Spooled(Rc<TempPath>),
    Unnamed(Rc<File>),
}

pub struct Feed {
    backlog: VecDeque<Made<Bytes>>,
    /// The names of the events, a line for each: those that the job lacks, and all.
    names: String,
    list: Rc<File>,
    parts: i64,
    batches: u32,
}

impl Feed {
    pub fn new() -> Result<Self> {
        let list = tempfile::tempfile().map_err(cannot_list)?.into();
        Ok(Self { backlog: VecDeque::new(), names: String::new(), list, parts: 0, batches: 0 })
    }

    pub fn take(&mut self, blocks: &mut Vec<Made<Bytes>>, names: &mut Vec<String>) -> Result<()> {
        self.backlog.extend(blocks.drain(..));
        self.names.extend(names.drain(..).map(|name| name.replace(['\n', '\r'], " ") + "\n"));
        if self.backlog.len() > BACKLOG_MAX {
            return Err(Error::failed(format!(
                "the job is more than {BACKLOG_MAX} events behind the program"
            )));
        }
        Ok(())
    }

    /// Once no more events come. The whole list is the job's last block.
    pub fn end(&mut self) -> Result<()> {
        (&*self.list).write_all(std::mem::take(&mut self.names).as_bytes()).map_err(cannot_list)?;
        let content = Some(Bytes::Unnamed(self.list.clone()));
        self.backlog.push_back(Made { family: EVENTS.to_owned(), segments: <_>::default(), content });
        Ok(())
    }

    /// The next batch, and how long to pause after it.
    pub fn batch(&mut self) -> Result<Option<(Vec<Made<Bytes>>, Duration)>> {
        let mut batch = Vec::from_iter(self.backlog.drain(..self.backlog.len().min(BATCH_MAX)));
        if !self.names.is_empty() {
            let names = std::mem::take(&mut self.names);
            (&*self.list).write_all(names.as_bytes()).map_err(cannot_list)?;
            let (segments, content) =
                ([Value::Int(self.parts)].into_iter().collect(), Some(Bytes::Few(names.as_bytes().into())));
            batch.push(Made { family: EVENTS.to_owned(), segments, content });
            self.parts += 1;
        }
        self.batches = self.batches.saturating_add(u32::from(!batch.is_empty()));
        let pause =
            if self.backlog.is_empty() { PAUSE_MAX.min(PAUSE_STEP * self.batches) } else { Duration::ZERO };
        Ok((!batch.is_empty()).then_some((batch, pause)))
    }
}

pub async fn send(contact: &Contact, job: JobId, batch: &[Made<Bytes>]) -> Result<()> {
    let plan = Arc::new(plan(batch));
    let content = async |client: &Client| {
        let contents = batch.iter().enumerate().filter_map(|(at, made)| Some((at, made.content.as_ref()?)));
        let loads =
            contents.map(async |(at, bytes)| Result::Ok((at.to_string(), block(client, bytes).await?)));
        let loads = futures::stream::iter(loads).buffered(TRANSFERS_MAX).try_collect().await?;
        Ok(Added::Program { plan: plan.clone(), code_files: Vec::new(), loads })
    };
    add(contact, job, "the events", content).await
}

async fn block(client: &Client, bytes: &Bytes) -> Result<Block> {
    match bytes {
        Bytes::Spooled(path) => upload(client, path).await,
        Bytes::Unnamed(file) => upload(client, &path_of(file)).await,
        Bytes::Few(bytes) if bytes.len() <= ride_site::INLINE_BYTES_MAX => {
            Ok(Block::Inline { bytes: bytes[..].into(), executable: false })
        }
        Bytes::Few(bytes) => {
            let file = tempfile::tempfile()
                .and_then(|mut file| file.write_all(bytes).map(|()| file))
                .map_err(cannot_list)?;
            upload(client, &path_of(&file)).await
        }
    }
}

fn plan(batch: &[Made<Bytes>]) -> Plan {
    let mut plan = Plan::news("ride watch");
    for (at, Made { family, segments, content }) in batch.iter().enumerate() {
        let rule = plan.bring(family, segments, content.as_ref().map(|_| at.to_string()).as_deref());
        rule.options.keep = family == EVENTS && segments.is_empty();
    }
    plan
}

fn cannot_list(error: io::Error) -> Error {
    Error::failed(format!("cannot write to {}: {error}", std::env::temp_dir().display()))
}
