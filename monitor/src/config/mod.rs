//! The network's settings: one TOML text, which the voters keep. `docs/monitoring.md` is its manual.

mod file;
mod mail;
mod queues;
#[cfg(test)]
mod tests;

use std::time::Duration;

use ride_queue::Queues;
use serde::{Deserialize, Serialize};

pub(crate) use self::file::is_url;
pub use self::mail::{MailServer, Security};
use crate::alerts::Rule;

pub const TEXT_BYTES_MAX: usize = 1 << 20;

/// It is stored and sent as its text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Settings {
    /// It may hold secrets.
    pub text: String,
    /// Between two samples.
    pub interval: Duration,
    pub mail: Option<MailServer>,
    /// The beginnings of those that accounts' jobs may call.
    pub webhooks: Vec<String>,
    pub plug_ins: Vec<PlugIn>,
    pub alerts: Vec<Rule>,
    pub queues: Queues,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlugIn {
    pub name: String,
    pub program: Program,
    /// For how long a value that it has printed counts.
    pub holds: Duration,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// Text for bash.
    Shell(String),
    /// A program and its arguments.
    Command(String, Vec<String>),
    /// The text of a file, and the program and arguments that come before its path.
    Script { text: String, interpreter: String, argument: Option<String> },
}

/// Those that a node must all have.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Tags(Vec<String>);

impl Tags {
    pub fn admit(&self, tags: &[String]) -> bool {
        self.0.iter().all(|tag| tags.contains(tag))
    }
}

impl Settings {
    /// The error begins with the line at fault.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(format!("it has more than {} MiB", TEXT_BYTES_MAX >> 20));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        file::read(&text).map_err(|file::Flaw(at, cause)| {
            let before = text.get(..at).unwrap_or_default();
            format!("line {}: {cause}", 1 + before.matches('\n').count())
        })
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            text: String::new(),
            interval: Duration::from_secs(1),
            mail: None,
            webhooks: Vec::new(),
            plug_ins: Vec::new(),
            alerts: Vec::new(),
            queues: Queues::default(),
        }
    }
}

/// A stored text that this version cannot read must not keep a voter from starting. It stays, and sets nothing.
impl From<String> for Settings {
    fn from(text: String) -> Self {
        Self::parse(&text).unwrap_or_else(|_| Self { text, ..Self::default() })
    }
}

impl From<Settings> for String {
    fn from(settings: Settings) -> Self {
        settings.text
    }
}
