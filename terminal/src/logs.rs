//! `logs`: what closures printed, from every node.
//!
//! One closure's log goes to a pipe or a file byte for byte. Anything else goes by whole lines, so that
//! closures which run at once do not mix, and on a terminal those lines are harmless.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use ride_node::{Client, LogEvent};
use ride_overlay::NodeId;
use ride_site::{BlockState, JobId, JobState, Reply, Request, TypedName};
use serde_json::json;

use crate::args::{Place, Selection};
use crate::error::{Error, Exit, Result};
use crate::listings::explain;
use crate::output;
use crate::target::Target;
use crate::text::{self, harmless, harmless_output};

/// A longer line is printed in pieces.
const LINE_BYTES_MAX: usize = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub async fn logs(
    place: &Place,
    job: JobId,
    only: Option<Selection>,
    follow: bool,
    json: bool,
) -> Result<()> {
    let target = Target::find(place).await?;
    let (name, start) = match only {
        None => (None, String::new()),
        Some(Selection::One(name)) => (Some(name), String::new()),
        Some(Selection::Under(name)) => (None, text::name(&name) + "."),
    };
    let format = match (json, io::stdout().is_terminal(), name.is_none()) {
        (true, ..) => Format::Json,
        (false, false, false) => Format::Bytes,
        (false, harmless, labelled) => Format::Lines { harmless, labelled },
    };
    let printer = Printer { format, start, unfinished: BTreeMap::new() };
    target.ask(job, async |client| read(&target, client, job, name.as_ref(), follow, printer).await).await
}

async fn read(
    target: &Target,
    client: &Client,
    job: JobId,
    name: Option<&TypedName>,
    follow: bool,
    mut printer: Printer,
) -> Result<()> {
    let mut reader = client.logs(job, name.cloned(), follow).await?;
    let mut end = pin!(end_of_output(target, client, job, name).fuse());
    let (mut silent, mut complete) = (true, true);
    loop {
        tokio::select! {
            event = reader.next() => match event? {
                Some(LogEvent::Output { node, closure, bytes }) => {
                    silent = false;
                    output::print(printer.take(Speaker { closure, node }, &bytes))?;
                }
                Some(LogEvent::Missing(why)) => {
                    complete = false;
                    output::say(&output::error_line(&why));
                }
                None => break,
            },
            ended = &mut end, if follow => {
                ended?;
                reader.stop_following().await;
            }
        }
    }
    output::print(printer.finish())?;
    // A run that was killed has logs, but no record.
    if let Ok(status) = target.known(client, job).await
        && (name.is_none() || silent)
    {
        let Reply::Nodes(members) = client.request(Request::Nodes).await? else { return Ok(()) };
        let gone = |(node, ran): &&(NodeId, u64)| *ran > 0 && members.iter().all(|member| member.id != *node);
        for (node, _) in status.nodes.iter().filter(gone) {
            complete = false;
            output::say(&output::error_line(&format!("node {node} is gone, and with it its closures' logs")));
        }
    }
    if silent {
        // A mistake must not pass for a closure that printed nothing.
        target.known(client, job).await?;
        if let Some(name) = name
            && explain(client, job, name.clone()).await?.state == BlockState::Unknown
        {
            return Err(Error::failed(format!("{} is no result of any rule of job {job}", text::name(name))));
        }
    }
    if complete { Ok(()) } else { Err(Error::silent(Exit::Failed)) }
}

/// Returns once the job, or the closure that makes `name`, will print nothing more.
async fn end_of_output(target: &Target, client: &Client, job: JobId, name: Option<&TypedName>) -> Result<()> {
    use BlockState::{Ready, Running, Waiting};
    while target.known(client, job).await?.state == JobState::Running {
        if let Some(name) = name
            && !matches!(explain(client, job, name.clone()).await?.state, Waiting | Ready | Running)
        {
            break;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Bytes,
    Lines { harmless: bool, labelled: bool },
    Json,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Speaker {
    closure: String,
    node: NodeId,
}

struct Printer {
    format: Format,
    /// Only closures with a result whose name starts so are printed.
    start: String,
    /// The start of each closure's last line.
    unfinished: BTreeMap<Speaker, Vec<u8>>,
}

impl Printer {
    /// What to print now.
    fn take(&mut self, speaker: Speaker, bytes: &[u8]) -> Vec<u8> {
        if !speaker.closure.starts_with(&self.start) && !speaker.closure.contains(&format!(" {}", self.start))
        {
            return Vec::new();
        }
        if self.format == Format::Bytes {
            return bytes.to_vec();
        }
        let mut line = self.unfinished.remove(&speaker).unwrap_or_default();
        let mut out = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if line.pop_if(|last| *last == b'\n').is_some() || line.len() >= LINE_BYTES_MAX {
                self.format.line(&mut out, &speaker, &line);
                line.clear();
            }
        }
        if !line.is_empty() {
            self.unfinished.insert(speaker, line);
        }
        out
    }

    fn finish(self) -> Vec<u8> {
        let mut out = Vec::new();
        self.unfinished.iter().for_each(|(speaker, line)| self.format.line(&mut out, speaker, line));
        out
    }
}

impl Format {
    fn line(self, out: &mut Vec<u8>, Speaker { closure, node }: &Speaker, line: &[u8]) {
        let text = || String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line));
        if let Self::Lines { labelled: true, .. } = self {
            out.extend(format!("{} | ", harmless(closure)).bytes());
        }
        match self {
            Self::Json => out.extend(
                json!({ "closure": closure, "node": node.to_string(), "line": text() }).to_string().bytes(),
            ),
            Self::Lines { harmless: true, .. } => out.extend(harmless_output(&text()).bytes()),
            Self::Lines { harmless: false, .. } | Self::Bytes => out.extend(line),
        }
        out.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_from_two_closures_come_out_as_whole_harmless_lines() {
        let format = Format::Lines { harmless: true, labelled: true };
        let mut printer = Printer { format, start: String::new(), unfinished: BTreeMap::new() };
        let pieces: [(_, &[u8]); 4] =
            [("A", b"caf\xc3"), ("B", b"b\x07\r\n\nend"), ("A", b"\xa9"), ("A", b"\n")];
        let speaker = |closure: &str| Speaker { closure: closure.to_owned(), node: NodeId(1) };
        let mut out: Vec<_> =
            pieces.iter().flat_map(|(closure, bytes)| printer.take(speaker(closure), bytes)).collect();
        out.extend(printer.finish());
        assert_eq!(String::from_utf8(out).unwrap(), "B | b\\u{7}\nB | \nA | café\nB | end\n");
    }
}
