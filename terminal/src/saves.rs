//! Brings the terminal's disk in line with a job's list of saves, which begins anew in each generation.
//!
//! Only the last list counts. No two writes at once are at one place, or one inside the other, and nothing is
//! removed but what this terminal wrote and nobody has touched since.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ride_node::ClientError;
use ride_site::{Block, JobId, Kind, Save};

use crate::contact::Contact;
use crate::disk::{self, Sent, Stamp};
use crate::error::Result;
use crate::fence::Fence;
use crate::originals::Originals;
use crate::output;

const ERRORS_SHOWN_MAX: usize = 10;

#[derive(Default)]
pub struct Saves {
    pub originals: Originals,
    pub fence: Option<Arc<Fence>>,
    /// For an MPI job, whose ranks see only copies. Any other file that a save replaces is set aside.
    pub sent: Option<(JobId, Arc<Sent>)>,
    /// Counts the lists.
    list: u64,
    queue: VecDeque<Save>,
    /// Saves of this list that wait for a write of an earlier one.
    blocked: Vec<Save>,
    /// No place in it is inside another.
    places: BTreeMap<PathBuf, Place>,
    /// Those that were missing before a write.
    folders_made: HashSet<PathBuf>,
    /// Of this list.
    failures: Vec<Failure>,
    /// The paths whose failures were shown.
    shown: HashSet<String>,
}

struct Place {
    /// The last list that has a save here.
    list: u64,
    is_busy: bool,
    /// What this terminal has put here.
    written: Option<(Content, Stamp)>,
}

type Content = (Kind, [u8; 32]);

/// A save that is to be written now, and then given to [`Saves::finish`].
pub struct Write {
    save: Save,
    place: PathBuf,
    /// The job, if the file that is there must be set aside.
    spares: Option<JobId>,
}

pub struct Written {
    write: Write,
    outcome: std::result::Result<Option<Stamp>, Failure>,
}

struct Failure {
    path: String,
    why: String,
    /// If so, another list may name a holder that has the block.
    is_download: bool,
}

impl Saves {
    pub fn begin_list(&mut self) {
        self.list += 1;
        self.queue.clear();
        self.blocked.clear();
        self.failures.clear();
    }

    pub fn list(&mut self, saves: Vec<Save>) {
        self.queue.extend(saves);
    }

    pub fn queued(&self) -> usize {
        self.queue.len() + self.blocked.len()
    }

    /// Passes over the saves that are already on the disk.
    pub fn next_write(&mut self) -> Option<Write> {
        while let Some(save) = self.queue.pop_front() {
            if let Some(danger) = self.originals.danger(Path::new(&save.path)) {
                self.fail(Failure::local(&save, &danger));
                continue;
            }
            let place = disk::place_of(Path::new(&save.path));
            let replaces = || !self.places.contains_key(&place) && place.symlink_metadata().is_ok();
            if let Some(danger) =
                self.fence.as_ref().and_then(|fence| fence.danger_of_save(&save.path, replaces()))
            {
                self.fail(Failure::local(&save, danger));
                continue;
            }
            let rivals = self.overlapping(&place);
            if rivals.iter().any(|rival| self.places[rival].list == self.list) {
                let why = "another save of this job is at that place, inside it or around it";
                self.fail(Failure::local(&save, why));
                continue;
            }
            if rivals.iter().any(|rival| self.places[rival].is_busy) {
                self.blocked.push(save);
                continue;
            }
            // A file takes another's place in one step, but never a folder's.
            for rival in rivals {
                let was_folder = matches!(self.places[&rival].written, Some(((Kind::Folder, _), _)));
                if rival != place || (was_folder && !save.block.is_folder()) {
                    self.remove(&rival);
                }
            }
            let written = self.places.get(&place).and_then(|place| place.written);
            let is_busy = written.is_none_or(|(written, _)| written != content(&save.block));
            self.places.insert(place.clone(), Place { list: self.list, is_busy, written });
            if is_busy {
                let missing = place.ancestors().skip(1).take_while(|folder| !folder.exists());
                self.folders_made.extend(missing.map(Path::to_owned));
                let is_unseen = |(_, sent): &&(JobId, Arc<Sent>)| {
                    written.is_none() && place.is_file() && sent.get(&place).copied() != Stamp::of(&place)
                };
                let spares = self.sent.as_ref().filter(is_unseen).map(|(job, _)| *job);
                return Some(Write { save, place, spares });
            }
        }
        None
    }

    pub fn finish(&mut self, Written { write, outcome }: Written) {
        let place = self.places.get_mut(&write.place).expect("a busy place is never removed");
        place.is_busy = false;
        let is_listed = place.list == self.list;
        match outcome {
            Ok(stamp) => place.written = stamp.map(|stamp| (content(&write.save.block), stamp)),
            Err(failure) if is_listed => self.fail(failure),
            Err(_) => {}
        }
        if !is_listed {
            self.queue.extend(self.blocked.drain(..));
        }
    }

    /// Call it when the list is whole, and nothing is being written.
    pub fn remove_unlisted(&mut self) {
        let unlisted = self.places.iter().filter(|(_, place)| place.list != self.list);
        for place in unlisted.map(|(place, _)| place.clone()).collect::<Vec<_>>() {
            self.remove(&place);
        }
    }

    pub fn has_failed_downloads(&self) -> bool {
        self.failures.iter().any(|failure| failure.is_download)
    }

    /// Takes the list as the last. Gives how many of its saves are not written.
    pub fn conclude(mut self) -> u64 {
        let failures = std::mem::take(&mut self.failures);
        failures.iter().for_each(|failure| self.show(failure));
        failures.len() as u64
    }

    /// A fault of this disk is shown at once, since the user may be able to mend it before the job ends.
    fn fail(&mut self, failure: Failure) {
        if !failure.is_download {
            self.show(&failure);
        }
        self.failures.push(failure);
    }

    fn show(&mut self, Failure { path, why, .. }: &Failure) {
        if self.shown.len() < ERRORS_SHOWN_MAX && self.shown.insert(path.clone()) {
            output::error(why);
        }
    }

    /// The known places at this one, inside it or around it.
    fn overlapping(&self, place: &Path) -> Vec<PathBuf> {
        let later = self.places.range::<Path, _>((Bound::Included(place), Bound::Unbounded));
        let inside = later.map(|(other, _)| other.as_path()).take_while(|other| other.starts_with(place));
        let around = place.ancestors().skip(1).filter(|around| self.places.contains_key(*around));
        inside.chain(around).map(Path::to_owned).collect()
    }

    fn remove(&mut self, place: &Path) {
        let Some(Place { written: Some((_, stamp)), .. }) = self.places.remove(place) else { return };
        if Stamp::of(place) != Some(stamp) || self.originals.danger(place).is_some() {
            return;
        }
        if let Err(error) = ride_node::local::remove(place) {
            output::note(&format!(
                "cannot remove {}, which the job no longer saves: {error}",
                place.display()
            ));
        }
        for folder in place.ancestors().skip(1) {
            if !self.folders_made.contains(folder) || fs::remove_dir(folder).is_err() {
                break;
            }
        }
    }
}

impl Write {
    /// Fails only if the network is out of reach.
    pub async fn carry_out(self, contact: &Contact) -> Result<Written> {
        let Self { save: save @ Save { path, block }, place, spares } = &self;
        if let Some(danger) = disk::danger(block, Path::new(path)) {
            return Ok(Written { outcome: Err(Failure::local(save, danger)), write: self });
        }
        let aside = match spares.map(|job| disk::set_aside(place, &format!("before-{job}"))).transpose() {
            Ok(aside) => aside,
            Err(error) => {
                return Ok(Written { outcome: Err(Failure::local(save, &error.to_string())), write: self });
            }
        };
        let saved = contact.call(async |client| match client.save(block, Path::new(path)).await {
            Err(ClientError::Failed(why)) => Ok(Err(why)),
            saved => Ok(Ok(saved?)),
        });
        let saved = saved.await;
        match aside {
            Some(aside) if !matches!(saved, Ok(Ok(()))) => _ = fs::rename(aside, place),
            Some(aside) if disk::has_same_bytes(&aside, place) => _ = fs::remove_file(aside),
            Some(aside) => output::note(&format!(
                "the ranks may not have seen the {path} that was here, so that is kept as {}",
                aside.file_name().unwrap_or_default().display()
            )),
            None => {}
        }
        let outcome = match saved? {
            Ok(()) if block.is_folder() => {
                let folder = place.clone();
                Ok(tokio::task::spawn_blocking(move || Stamp::of(&folder)).await.ok().flatten())
            }
            Ok(()) => Ok(Stamp::of(place)),
            Err(why) => Err(Failure {
                is_download: block.stored().is_some() && disk::is_writable(place),
                why: if why.contains(path) { why } else { format!("cannot write {path}: {why}") },
                path: path.clone(),
            }),
        };
        Ok(Written { write: self, outcome })
    }
}

impl Failure {
    fn local(Save { path, .. }: &Save, why: &str) -> Self {
        Self { path: path.clone(), why: format!("cannot write {path}: {why}"), is_download: false }
    }
}

fn content(block: &Block) -> Content {
    match block {
        Block::Stored(stored) => (stored.kind, stored.digest),
        Block::Linked(linked) => (linked.kind, linked.digest),
        Block::Inline { bytes, executable } => {
            (if *executable { Kind::Executable } else { Kind::File }, blake3::hash(bytes).into())
        }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    struct Desk {
        root: TempDir,
        saves: Saves,
    }

    impl Desk {
        fn new() -> Self {
            Self { root: TempDir::new().unwrap(), saves: Saves::default() }
        }

        fn path(&self, name: &str) -> PathBuf {
            self.root.path().join(name)
        }

        /// Begins a list of paths with their texts, and gives the writes that may start.
        fn list(&mut self, saves: &[(&str, &str)]) -> Vec<Write> {
            let save = |&(name, text): &(&str, &str)| Save {
                path: self.path(name).to_str().unwrap().to_owned(),
                block: Block::inline(text.as_bytes()),
            };
            let saves = saves.iter().map(save).collect();
            self.saves.begin_list();
            self.saves.list(saves);
            self.writes()
        }

        fn writes(&mut self) -> Vec<Write> {
            std::iter::from_fn(|| self.saves.next_write()).collect()
        }

        /// Gives how many there were.
        fn write(&mut self, writes: Vec<Write>) -> usize {
            let count = writes.len();
            for write in writes {
                let Block::Inline { bytes, .. } = &write.save.block else { unreachable!() };
                ride_node::local::unpack_inline(bytes, false, &write.place).unwrap();
                self.saves.finish(Written { outcome: Ok(Stamp::of(&write.place)), write });
            }
            count
        }

        fn fail_download(&mut self, write: Write) {
            let failure = Failure { is_download: true, ..Failure::local(&write.save, "its holder is gone") };
            self.saves.finish(Written { write, outcome: Err(failure) });
        }

        fn save(&mut self, saves: &[(&str, &str)]) -> usize {
            let writes = self.list(saves);
            self.write(writes)
        }

        fn read(&self, name: &str) -> String {
            fs::read_to_string(self.path(name)).unwrap()
        }
    }

    #[test]
    fn a_new_list_rewrites_only_what_changed() {
        let mut desk = Desk::new();
        assert_eq!(desk.save(&[("a", "1"), ("b", "1")]), 2);
        assert_eq!(desk.save(&[("a", "1"), ("b", "2")]), 1);
        assert_eq!(desk.save(&[]), 0);
        assert_eq!(desk.save(&[("a", "1"), ("b", "2")]), 0);
        assert_eq!(desk.read("a") + &desk.read("b"), "12");
    }

    #[test]
    fn a_write_waits_for_an_earlier_lists_write_to_its_place() {
        let mut desk = Desk::new();
        let slow = desk.list(&[("a", "old"), ("b", "same")]);
        assert_eq!(desk.save(&[("a", "new"), ("b", "same"), ("c", "free")]), 1);
        desk.write(slow);
        let writes = desk.writes();
        assert_eq!(desk.write(writes), 1);
        assert_eq!((desk.read("a").as_str(), desk.saves.conclude()), ("new", 0));
    }

    #[test]
    fn what_the_last_list_lacks_goes_unless_the_user_has_touched_it() {
        let mut desk = Desk::new();
        fs::create_dir(desk.path("mine")).unwrap();
        desk.save(&[("stays", "1"), ("made/deep/goes", "1"), ("mine/goes", "1"), ("edited", "1")]);
        fs::write(desk.path("edited"), "by hand").unwrap();
        desk.save(&[("stays", "1")]);
        desk.saves.remove_unlisted();
        let exists = ["stays", "made", "mine", "mine/goes", "edited"].map(|name| desk.path(name).exists());
        assert_eq!(exists, [true, false, true, false, true]);
    }

    #[test]
    fn an_earlier_lists_files_make_way_inside_and_around() {
        let mut desk = Desk::new();
        desk.save(&[("a", "file"), ("b/inner", "file")]);
        assert_eq!(desk.save(&[("a/inner", "1"), ("b", "2")]), 2);
        desk.saves.remove_unlisted();
        assert_eq!(desk.read("a/inner") + &desk.read("b"), "12");
    }

    #[test]
    fn saves_of_one_list_may_not_overlap() {
        let mut desk = Desk::new();
        assert_eq!(
            desk.save(&[("a/b", "1"), ("a/../a/b", "1"), ("a", "2"), ("a/b/c", "3"), ("a/bc", "4")]),
            2
        );
        assert_eq!(desk.saves.conclude(), 3);
    }

    #[test]
    fn only_the_last_lists_failures_count() {
        let mut desk = Desk::new();
        let mut writes = desk.list(&[("a", "1"), ("b", "1")]);
        desk.fail_download(writes.remove(0));
        assert!(desk.saves.has_failed_downloads());
        let again = desk.list(&[("a", "1"), ("b", "1")]);
        desk.fail_download(writes.remove(0));
        assert!(!desk.saves.has_failed_downloads());
        desk.write(again);
        let last = desk.writes().remove(0);
        desk.fail_download(last);
        assert_eq!((desk.read("a").as_str(), desk.saves.conclude()), ("1", 1));
    }
}
