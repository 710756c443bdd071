//! A page of a job's logs: the output of each try as one harmless text.

use std::collections::HashMap;

use ride_node::LogEvent;
use ride_node::local::{LogChunk, LogRest};
use ride_overlay::NodeId;
use ride_site::JobId;
use serde::Serialize;

use crate::args::Selection;
use crate::contact::Contact;
use crate::error::Result;
use crate::logs::{has_result_from, split};
use crate::text::harmless_output;

/// A page ends early once its texts have so many bytes.
const PAGE_BYTES_MAX: usize = 4 << 20;

/// Which tries to show, in the order of their first output, and how much of the end of each.
pub struct Window {
    pub offset: usize,
    pub limit: usize,
    pub bytes: usize,
}

#[derive(Default, Serialize)]
pub struct Transcripts {
    logs: Vec<Transcript>,
    more: bool,
    /// Whole sentences, on nodes whose logs could not be read.
    missing: Vec<String>,
}

#[derive(Serialize)]
struct Transcript {
    closure: String,
    round: Option<i64>,
    /// Counts from 1.
    #[serde(rename = "try")]
    try_number: u32,
    node: String,
    running: bool,
    /// How many bytes before the text are left out.
    omitted: usize,
    #[serde(serialize_with = "as_seen")]
    text: Vec<u8>,
}

impl Transcripts {
    pub async fn read(
        contact: &Contact,
        job: JobId,
        only: Option<Selection>,
        window: Window,
    ) -> Result<Self> {
        let (name, start) = split(only);
        let mut reader = contact.client().logs(job, name, false).await?;
        let (mut page, mut places, mut bytes) = (Self::default(), HashMap::new(), 0);
        while let Some(event) = reader.next().await? {
            let (node, chunk) = match event {
                LogEvent::Output { node, chunk } if has_result_from(&chunk.closure, &start) => (node, chunk),
                LogEvent::Output { .. } => continue,
                LogEvent::Missing(why) => {
                    page.missing.push(why);
                    continue;
                }
            };
            let next = places.len();
            let place = *places.entry((node, chunk.log)).or_insert(next);
            let Some(place) = place.checked_sub(window.offset) else { continue };
            if place == page.logs.len() {
                if place >= window.limit || bytes >= PAGE_BYTES_MAX {
                    page.more = true;
                    break;
                }
                page.logs.push(Transcript::new(node, &chunk));
            }
            bytes += chunk.bytes.len().min(window.bytes);
            page.logs[place].extend(&chunk, window.bytes);
        }
        Ok(page)
    }
}

impl Transcript {
    fn new(node: NodeId, chunk: &LogChunk) -> Self {
        Self {
            closure: chunk.closure.clone(),
            round: chunk.turn.round,
            try_number: chunk.try_number.saturating_add(1),
            node: node.to_string(),
            running: false,
            omitted: 0,
            text: Vec::new(),
        }
    }

    fn extend(&mut self, chunk: &LogChunk, bytes_max: usize) {
        self.text.extend(&chunk.bytes);
        self.omitted += self.text.drain(..self.text.len().saturating_sub(bytes_max)).len();
        self.running = chunk.rest == LogRest::Unknown;
    }
}

/// As a terminal would show it: without colours, and with only the last drawing of a progress meter.
fn as_seen<S: serde::Serializer>(bytes: &[u8], serializer: S) -> std::result::Result<S::Ok, S::Error> {
    let line =
        |line: &str| harmless_output(line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default());
    serializer.serialize_str(&Vec::from_iter(String::from_utf8_lossy(bytes).split('\n').map(line)).join("\n"))
}
