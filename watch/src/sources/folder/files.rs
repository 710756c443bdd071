//! When a file in the folder is complete: a notification says that it was closed or renamed into place, or it has stayed
//! unchanged for a while. In either case no process here may have it open for writing.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Queue;
use crate::sources::lookout::{Lookout, Named};
use crate::sources::spool::Spool;
use crate::sources::writers::{self, Stamp, Time};
use crate::sources::{Content, Note, Sighting};

pub struct Files {
    spool: Spool,
    /// Each file as it was at its last event.
    told: FxHashMap<PathBuf, Stamp>,
    /// Those that have changed since.
    changed: FxHashMap<PathBuf, Change>,
    /// Each is right if its file has not changed meanwhile.
    copies: Vec<(PathBuf, Change, Sighting, Content)>,
    /// How many notifications have said that a file was closed.
    closes: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Change {
    stamp: Stamp,
    time: Time,
    since: Instant,
    /// The number of the notification that it was closed.
    closed: Option<u64>,
    has_writer_here: bool,
}

impl Files {
    pub fn new(spool: Spool) -> Self {
        Self { spool, told: <_>::default(), changed: <_>::default(), copies: Vec::new(), closes: 0 }
    }

    /// What is there now is no event.
    pub fn pass_over(&mut self) {
        self.told.extend(self.changed.drain().map(|(path, change)| (path, change.stamp)));
    }

    /// The files that may be complete already: their times, and since when they are known.
    pub fn unsettled(&self) -> impl Iterator<Item = (Time, Instant)> {
        self.changed
            .values()
            .filter(|change| !change.has_writer_here)
            .map(|change| (change.time, change.since))
    }

    pub fn hear_of(&mut self, path: &Path, is_closed: bool) {
        self.look_at(path);
        self.closes += u64::from(is_closed);
        if let Some(change) = self.changed.get_mut(path) {
            (change.closed, change.since) = (is_closed.then_some(self.closes), Instant::now());
        }
    }

    pub fn look_at(&mut self, path: &Path) {
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else { return };
        let (stamp, time) = (Stamp::of(&metadata), writers::time(&metadata));
        if self.told.get(path) == Some(&stamp) {
            self.changed.remove(path);
        } else if self.changed.get(path).is_none_or(|change| change.stamp != stamp) {
            let change = Change { stamp, time, since: Instant::now(), closed: None, has_writer_here: false };
            self.changed.insert(path.to_owned(), change);
        }
    }

    pub fn copy_complete(&mut self, settle: Duration, lookout: &Lookout, queue: &mut Queue) {
        if self.changed.is_empty() {
            return;
        }
        let open = FxHashSet::from_iter(writers::written_by_any());
        self.changed.retain(|path, change| {
            change.has_writer_here = open.contains(&change.stamp.inode);
            if change.has_writer_here || change.closed.is_none() && change.since.elapsed() < settle {
                return true;
            }
            let Some(sighting) = lookout.written(&Named::by(&&**path)) else { return false };
            let content = match writers::open(path) {
                Ok((file, metadata)) => self.spool.copy(&sighting, &file, &metadata),
                Err(_) if !path.is_file() => {
                    let path = lookout.show(path);
                    queue.trouble("gone", format!("{path} went before it was seen complete; such files give no event, and a lower --settle may help"));
                    return false;
                }
                Err(error) => Content::Lost(format!("it cannot be read: {error}")),
            };
            self.copies.push((path.clone(), *change, sighting, content));
            true
        });
    }

    /// Once the notifications since the copies have been heard.
    pub fn confirm(&mut self, queue: &mut Queue) {
        self.copies.sort_by(|(a, ..), (b, ..)| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
        for (path, change, sighting, content) in std::mem::take(&mut self.copies) {
            self.look_at(&path);
            if self.changed.get(&path) == Some(&change) {
                self.changed.remove(&path);
                self.told.insert(path, change.stamp);
                queue.notes.push(((change.time, change.closed.unwrap_or(0)), Note::Seen(sighting, content)));
            } else {
                content.discard();
            }
        }
    }
}
