//! The bytes of recorded files. Records have none, and come late, so a file may have changed again.
//!
//! Events are held until the records at hand have been read, since later ones may tell of that.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use rustix::fs::{major, minor};

use crate::sources::spool::Spool;
use crate::sources::{Content, Note, Sighting, Tell, writers};

/// Records are stamped by a clock that may be two ticks behind that of files.
const TIME_SLACK: f64 = 0.025;
const OVERWRITTEN: &str = "it has been written again since";

#[derive(Clone)]
pub struct Recorded {
    pub path: PathBuf,
    /// As the record spells it.
    pub device: String,
}

pub struct Held {
    spool: Spool,
    events: Vec<Event>,
    /// Where among the events each file was last changed.
    changes: FxHashMap<PathBuf, usize>,
}

enum Event {
    Whole(Note),
    /// With its record's time.
    OfFile(Sighting, Recorded, f64),
}

impl Held {
    pub fn new(spool: Spool) -> Self {
        Self { spool, events: Vec::new(), changes: <_>::default() }
    }

    pub fn count(&self) -> usize {
        self.events.len() + self.changes.len()
    }

    pub fn extend(&mut self, notes: impl IntoIterator<Item = Note>) {
        self.events.extend(notes.into_iter().map(Event::Whole));
    }

    pub fn add(&mut self, sighting: Option<Sighting>, file: &Recorded, time: f64) {
        self.events.extend(sighting.map(|sighting| Event::OfFile(sighting, file.clone(), time)));
    }

    pub fn change(&mut self, path: &Path) {
        self.changes.insert(path.to_owned(), self.events.len());
    }

    pub fn release(&mut self, tell: &Tell) {
        for (at, event) in std::mem::take(&mut self.events).into_iter().enumerate() {
            tell(match event {
                Event::Whole(note) => note,
                Event::OfFile(sighting, file, time) => {
                    let content = match self.changes.get(&file.path) {
                        _ if !sighting.needs_bytes => Content::Bytes(Vec::new()),
                        Some(&change) if change > at => Content::Lost(OVERWRITTEN.to_owned()),
                        _ => self.content(&sighting, &file, time),
                    };
                    Note::Seen(sighting, content)
                }
            });
        }
        self.changes.clear();
    }

    /// Times can be compared only on the device that was recorded.
    fn content(&self, sighting: &Sighting, file: &Recorded, time: f64) -> Content {
        let (opened, metadata) = match writers::open(&file.path) {
            Ok(opened) => opened,
            Err(error) => return Content::Lost(format!("it cannot be read here: {error}")),
        };
        let content = self.spool.copy(sighting, &opened, &metadata);
        let device = format!("{:02x}:{:02x}", major(metadata.dev()), minor(metadata.dev()));
        if device == file.device && modified(&file.path).is_some_and(|modified| modified > time + TIME_SLACK)
        {
            content.discard();
            return Content::Lost(OVERWRITTEN.to_owned());
        }
        content
    }
}

pub fn modified(path: &Path) -> Option<f64> {
    path.metadata().ok().map(|metadata| metadata.mtime() as f64 + metadata.mtime_nsec() as f64 * 1e-9)
}
