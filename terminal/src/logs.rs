//! `logs`: what closures printed, from every node.
//!
//! One closure's log goes to a pipe or a file byte for byte. Anything else goes by whole lines, so that
//! closures which run at once do not mix, and on a terminal those lines are harmless.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use ride_node::LogEvent;
use ride_node::local::LogRest;
use ride_overlay::NodeId;
use ride_site::{BlockState, JobId, TypedName};
use serde_json::json;

use crate::args::{Place, Selection};
use crate::contact::{Contact, Patience};
use crate::error::{Error, Exit, Result};
use crate::output;
use crate::target::Target;
use crate::text::{self, harmless, harmless_output};
use crate::why::explain;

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
    let (name, start) = split(only);
    let format = match (json, io::stdout().is_terminal(), name.is_none()) {
        (true, ..) => Format::Json,
        (false, false, false) => Format::Bytes,
        (false, harmless, labelled) => Format::Lines { harmless, labelled },
    };
    let printer = Printer { format, start, unfinished: BTreeMap::new() };
    target.ask(job, async |contact| read(&target, contact, job, name.as_ref(), follow, printer).await).await
}

/// The name to ask the nodes for, and the start that a result's name must have.
pub fn split(only: Option<Selection>) -> (Option<TypedName>, String) {
    match only {
        None => (None, String::new()),
        Some(Selection::One(name)) => (Some(name), String::new()),
        Some(Selection::Under(name)) => (None, text::name(&name) + "."),
    }
}

pub fn has_result_from(closure: &str, start: &str) -> bool {
    closure.starts_with(start) || closure.contains(&format!(" {start}"))
}

async fn read(
    target: &Target,
    contact: &Contact,
    job: JobId,
    name: Option<&TypedName>,
    follow: bool,
    mut printer: Printer,
) -> Result<()> {
    let contact = &if follow { contact.with(Patience::ForMajority).await } else { contact.clone() };
    let live = follow && !target.known(contact, job).await?.state.has_ended();
    let mut reader = contact.client().logs(job, name.cloned(), follow).await?;
    let (mut silent, mut complete) = (true, true);
    let (ended, mut has_ended) = tokio::sync::watch::channel(false);
    let mut is_first = true;
    let reading = contact.call(async |client| {
        if !std::mem::take(&mut is_first) {
            reader.move_to(client.clone());
        }
        loop {
            tokio::select! {
                event = reader.next() => match event? {
                    Some(LogEvent::Output { node, chunk }) => {
                        silent = false;
                        let (closure, round, log) = (chunk.closure, chunk.turn.round, chunk.log);
                        let speaker = Speaker { closure, round, node, log };
                        output::print(printer.take(speaker, &chunk.bytes, chunk.rest == LogRest::Nothing))?;
                    }
                    // A job outlives its nodes, and whoever follows it has had what they printed.
                    Some(LogEvent::Missing(why)) if live => output::note(&why),
                    Some(LogEvent::Missing(why)) => {
                        complete = false;
                        output::error(&why);
                    }
                    None => return Ok(()),
                },
                _ = has_ended.changed() => reader.stop_following().await,
            }
        }
    });
    let watching = async {
        if follow {
            end_of_output(target, contact, job, name).await?;
            ended.send_replace(true);
        }
        Ok(())
    };
    tokio::try_join!(reading, watching)?;
    output::print(printer.finish())?;
    if silent {
        // A mistake must not pass for a closure that printed nothing.
        target.known(contact, job).await?;
        if let Some(name) = name.filter(|name| may_be_private(name)) {
            output::note(&format!("no closure that makes {} has printed anything", text::name(name)));
        } else if let Some(name) = name
            && explain(contact, job, name.clone()).await?.state == BlockState::Unknown
        {
            return Err(Error::failed(format!("{} is no result of any rule of job {job}", text::name(name))));
        }
    }
    if complete { Ok(()) } else { Err(Error::silent(Exit::Failed)) }
}

/// Returns once the job, or the closure that makes `name`, will print nothing more.
async fn end_of_output(
    target: &Target,
    contact: &Contact,
    job: JobId,
    name: Option<&TypedName>,
) -> Result<()> {
    // A name may be forgotten for a moment, while its job recovers from a loss.
    use BlockState::{Forgotten, Ready, Running, Unknown, Waiting};
    loop {
        let status = target.known(contact, job).await?;
        if status.state.has_ended() {
            return Ok(());
        }
        if let Some(name) = name.filter(|name| !may_be_private(name)) {
            match explain(contact, job, name.clone()).await?.state {
                Waiting | Ready | Running | Forgotten => {}
                Unknown if status.is_open => {}
                _ => return Ok(()),
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Any number of publications may have a block of such a name, and no site answers for them all.
fn may_be_private(name: &TypedName) -> bool {
    name.family.starts_with(['_', '@'])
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
    round: Option<i64>,
    node: NodeId,
    /// Closures in loops and publications share their names.
    log: u64,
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
    fn take(&mut self, speaker: Speaker, bytes: &[u8], is_last: bool) -> Vec<u8> {
        if !has_result_from(&speaker.closure, &self.start) {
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
        match line.is_empty() {
            true => {}
            false if is_last => self.format.line(&mut out, &speaker, &line),
            false => _ = self.unfinished.insert(speaker, line),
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
    fn line(self, out: &mut Vec<u8>, Speaker { closure, round, node, .. }: &Speaker, line: &[u8]) {
        let text = || String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line));
        if let Self::Lines { labelled: true, .. } = self {
            let round = round.map(|round| format!(" in round {round}")).unwrap_or_default();
            out.extend(format!("{}{round} | ", harmless(closure)).bytes());
        }
        match self {
            Self::Json => out.extend(
                json!({ "closure": closure, "round": round, "node": node.to_string(), "line": text() })
                    .to_string()
                    .bytes(),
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
        let speaker =
            |closure: &str| Speaker { closure: closure.to_owned(), round: None, node: NodeId(1), log: 0 };
        let mut out: Vec<_> =
            pieces.iter().flat_map(|(closure, bytes)| printer.take(speaker(closure), bytes, false)).collect();
        out.extend(printer.finish());
        assert_eq!(String::from_utf8(out).unwrap(), "B | b\\u{7}\nB | \nA | café\nB | end\n");
    }
}
