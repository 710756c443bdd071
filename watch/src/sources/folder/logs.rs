//! The logs in the folder. A line has no time of its own, only that of its log when it is read.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Blur, LOOK_TIME_MAX, OF_A_LINE, Queue};
use crate::course::Order;
use crate::sources::Note;
use crate::sources::lines::Tail;
use crate::sources::lookout::{Log, Lookout};
use crate::sources::writers::{self, Inode, Stamp, Time};

/// So many are kept open, to be read on when they are renamed. Others are opened for each look.
const OPEN_MAX: usize = 128;

/// With whether it has the program's output.
type Key = (Inode, bool);

#[derive(Default)]
pub struct Logs {
    followed: FxHashMap<Key, Followed>,
    /// When all were last read, and when before that. A log that is found now was not there then.
    looks: [Option<Instant>; 2],
}

struct Followed {
    path: PathBuf,
    file: Option<File>,
    log: Log,
    tail: Tail,
    /// At the last read.
    seen: Option<(Stamp, Time)>,
}

impl Logs {
    /// What is there now is no event.
    pub fn pass_over(&mut self) {
        self.looks = [Some(Instant::now()); 2];
        for followed in self.followed.values_mut() {
            if let Ok((file, metadata)) = writers::open(&followed.path) {
                followed.tail = Tail::after(&file, metadata.len());
                followed.seen = Some((Stamp::of(&metadata), writers::time(&metadata)));
            }
        }
    }

    /// One that has been renamed is followed on. One that another file has replaced, as `rsync` does, goes on in that.
    pub fn find<'p>(
        &mut self,
        found: impl Iterator<Item = (&'p PathBuf, Log, bool)>,
        lookout: &Lookout,
        queue: &mut Queue,
    ) {
        let mut opened = Vec::new();
        for (path, log, is_output) in found {
            // Only opening it again makes a network file system look for more.
            match writers::open(path) {
                Ok((file, metadata)) => {
                    let file = (opened.len() < OPEN_MAX).then_some(file);
                    opened.push(((Inode::of(&metadata), is_output), path.clone(), file, log));
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => queue.trouble("log", format!("cannot read {}: {error}", lookout.show(path))),
            }
        }
        let present = FxHashMap::from_iter(opened.iter().map(|(key, path, ..)| (*key, path)));
        let is_linked = |file: &File| file.metadata().is_ok_and(|metadata| metadata.nlink() > 0);
        let mut renamed = 0..OPEN_MAX;
        let gone = self.followed.extract_if(|key, followed| match (present.get(key), &followed.file) {
            // An inode's number is used again once nothing holds it.
            (Some(&path), file) => file.is_none() && *path != followed.path,
            (None, file) => !(file.as_ref().is_some_and(is_linked) && renamed.next().is_some()),
        });
        let mut gone =
            FxHashMap::from_iter(gone.map(|(key, followed)| ((followed.path.clone(), key.1), followed)));
        for (key, path, file, log) in opened {
            let known = self.followed.remove(&key).or_else(|| gone.remove(&(path.clone(), key.1)));
            let (tail, seen) = known.map(|known| (known.tail, known.seen)).unwrap_or_default();
            self.followed.insert(key, Followed { path, file, log, tail, seen });
        }
        gone.into_values().for_each(|followed| followed.end(lookout, queue));
    }

    pub fn read(&mut self, lookout: &Lookout, queue: &mut Queue) {
        let is_fresh = self.looks[1].is_some_and(|at| at.elapsed() < LOOK_TIME_MAX);
        self.looks = [Some(Instant::now()), self.looks[0]];
        self.followed.iter_mut().for_each(|(key, followed)| followed.read(key.0, is_fresh, lookout, queue));
    }

    /// Gives all that is left, a last line without an end too.
    pub fn end(&mut self, lookout: &Lookout, queue: &mut Queue) {
        self.read(lookout, queue);
        self.followed.drain().for_each(|(_, followed)| followed.end(lookout, queue));
    }
}

impl Followed {
    fn read(&mut self, inode: Inode, is_fresh: bool, lookout: &Lookout, queue: &mut Queue) {
        let opened = self.file.is_none().then(|| writers::open(&self.path).ok()).flatten();
        let Some(file) = self.file.as_ref().or(opened.as_ref().map(|(file, _)| file)) else { return };
        let Some(metadata) = file.metadata().ok().filter(|metadata| Inode::of(metadata) == inode) else {
            return;
        };
        let (time, mut notes) = (writers::time(&metadata), Vec::new());
        let before = self.seen.replace((Stamp::of(&metadata), time));
        if before.is_some_and(|(stamp, _)| stamp == Stamp::of(&metadata)) {
            return;
        }
        let mut is_last = false;
        let mut take = |line: &[u8]| {
            let note = lookout.line(&self.log, line);
            is_last = note.is_some();
            notes.extend(note);
        };
        if let Err(error) = self.tail.read(file, metadata.len(), &mut take) {
            queue.trouble("log", format!("cannot read {}: {error}", lookout.show(&self.path)));
        }
        // Only the last line is as new as the log. Of an event that has come twice, the first is of an earlier step.
        let (mut later, mut order) = (FxHashSet::default(), Order::Known);
        for note in notes.iter_mut().rev() {
            let Note::Seen(sighting, _) = note else { continue };
            let is_repeated = sighting.events.iter().filter(|(event, _)| !later.insert(*event)).count() > 0;
            if !std::mem::take(&mut is_last) {
                sighting.order = if is_repeated || !is_fresh { Order::Unknown } else { Order::Close };
            }
            order = order.max(sighting.order);
        }
        let times = before.map(|(_, time)| time).unwrap_or_default()..=time;
        queue.blurs.extend((order != Order::Known).then_some(Blur { times, order, has_file: false }));
        queue.notes.extend(notes.into_iter().map(|note| ((time, OF_A_LINE), note)));
    }

    fn end(mut self, lookout: &Lookout, queue: &mut Queue) {
        let rank = (self.seen.map(|(_, time)| time).unwrap_or_default(), OF_A_LINE);
        self.tail
            .lines
            .end(&mut |line| queue.notes.extend(lookout.line(&self.log, line).map(|note| (rank, note))));
    }
}
