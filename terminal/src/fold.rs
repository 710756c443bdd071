//! `fold`: a sequence of events, with its repeats folded.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use ride_closure::{Value, decode};
use ride_site::{JobId, Reply, Request, TypedName};
use ride_watch::{EVENTS, fold};

use crate::args::{Place, job_id};
use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::target::Target;
use crate::{input, output};

const INPUT_BYTES_MAX: usize = 1 << 30;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  echo a b c b c b c d b c b c b c d | ride fold      # a ((b c)^3 d)^2")]
pub struct Args {
    /// A job of `ride watch`. Without it, events are read from standard input, with white space between them
    #[arg(value_parser = job_id)]
    job: Option<JobId>,
    /// Print a draft of a model, whose loops have any count
    #[arg(long)]
    model: bool,
    /// Read a fold, and print its events
    #[arg(long, conflicts_with = "model")]
    unfold: bool,
}

pub async fn fold(place: &Place, args: Args, json: bool) -> Result<()> {
    let bytes = match args.job {
        Some(job) => events(place, job).await?,
        None => input::read(Path::new("-"), INPUT_BYTES_MAX, "a sequence of events")?.1,
    };
    let text = decode(&bytes).map_err(|why| Error::refused(format!("the input {why}; save it as UTF-8")))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let events: Box<dyn Iterator<Item = &str>> = match args.job {
        Some(_) => Box::new(text.lines().filter_map(|name| name.split('.').next())),
        None => Box::new(text.split_whitespace()),
    };
    let (key, printed) = match args {
        Args { unfold: true, job: None, .. } => return unfold(text, json),
        Args { unfold: true, .. } => return unfold(&Vec::from_iter(events).join(" "), json),
        Args { model: true, .. } => ("model", draft(events)?),
        _ => ("fold", fold::fold(events).to_string()),
    };
    if json {
        output::print_json(&serde_json::json!({ key: printed }))
    } else {
        output::print(printed + "\n")
    }
}

fn draft<'e>(events: impl Iterator<Item = &'e str>) -> Result<String> {
    let mut events = events.peekable();
    events.peek().ok_or_else(|| Error::refused("there is no event to draft a model from"))?;
    fold::draft_model(events)
        .map_err(|event| Error::refused(format!("no event of a model can have the name `{event}`")))
}

/// It may be far too long to hold.
fn unfold(text: &str, json: bool) -> Result<()> {
    let (open, between, close) = if json { ("[", ",", "]\n") } else { ("", " ", "\n") };
    let (mut stdout, mut before) = (BufWriter::new(io::stdout().lock()), None);
    let written = fold::unfold(text, |event| {
        stdout.write_all(before.replace(between).unwrap_or(open).as_bytes())?;
        if json { Ok(serde_json::to_writer(&mut stdout, event)?) } else { stdout.write_all(event.as_bytes()) }
    });
    let written = written.map_err(|why| Error::refused(format!("the input is no fold, {why}")))?;
    let start = if before.is_none() { open } else { "" };
    written
        .and_then(|()| write!(stdout, "{start}{close}"))
        .and_then(|()| stdout.flush())
        .map_err(output::cannot_print)
}

/// A job that has ended has the whole list, and one that runs has its parts.
async fn events(place: &Place, job: JobId) -> Result<Vec<u8>> {
    let target = Target::find(place).await?;
    let read = async |contact: &Contact| {
        let (status, mut parts) = (target.known(contact, job).await?, Vec::new());
        for part in 0.. {
            let Some(bytes) = block(contact, job, Some(part)).await? else { break };
            parts.extend(bytes);
        }
        match block(contact, job, None).await? {
            Some(whole) => Ok(whole),
            None if status.is_open || !parts.is_empty() => Ok(parts),
            None => Err(Error::refused(format!("job {job} has no list of events"))
                .advise("only a job of `ride watch` has one, and it keeps that unless it is cancelled")),
        }
    };
    target.ask(job, read).await
}

async fn block(contact: &Contact, job: JobId, part: Option<i64>) -> Result<Option<Vec<u8>>> {
    let name = TypedName { family: EVENTS.to_owned(), segments: part.map(Value::Int).into_iter().collect() };
    let block = match contact.request(Request::Get { job, name }).await? {
        Reply::Block(block) => block,
        Reply::Refused(_) => return Ok(None),
        other => return Err(Error::from_reply(other)),
    };
    let download = async |client: &ride_node::Client| {
        let file = tempfile::NamedTempFile::new().map_err(Error::failed)?;
        client.download(&block, file.reopen().map_err(Error::failed)?).await?;
        std::fs::read(file).map_err(Error::failed)
    };
    match &block {
        ride_site::Block::Inline { bytes, .. } => Ok(Some(bytes.to_vec())),
        _ => contact.call(download).await.map(Some),
    }
}
