//! A worker's private folders.
//!
//! It runs in `closure/run`, with `closure/scratch` beside it, and only files in those two may be linked into the store.
//! `code` has copies of the code files, and `inputs` those inputs that the worker cannot be given in place.
//!
//! A confined worker sees no store. It has hard links in `inputs`, and may write only in the first two folders.
//!
//! `view/root` is a symbolic link to `/` for the node, and a read-only mount of that for the worker. So both know a
//! linked input by one path, and the worker cannot write to it.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ride_executors::{End, Interior, Supervisor};
use ride_site::{Block, Linked, Task};

use super::pool::Terms;
use crate::local::confined::{Lodging, enclose, hand_over};
use crate::local::files::{self, Context, Scratch};
use crate::local::layout::{Sharing, place};
use crate::local::machine::Machine;
use crate::local::side_file::SideFile;
use crate::local::store::Store;
use crate::local::vantage::Vantage;
use crate::local::workspace::empty_folder;
use crate::local::{original, removal, rerun};

const VIEW: &str = "view/root";

/// Dropping it removes the folders.
pub struct Room {
    /// If its worker is confined.
    interior: Option<Interior>,
    root: Scratch,
    pub closure: PathBuf,
    pub run: PathBuf,
    scratch: PathBuf,
    pub code: PathBuf,
    pub publish: SideFile,
    pub labels: SideFile,
    /// Whether the worker can be given paths in the store.
    pub is_guarded: bool,
    /// Whether the kernel has allowed its mounts.
    pub is_mounted: bool,
    code_files: Vec<(String, Block)>,
    copies: usize,
}

impl Room {
    pub fn within(work: &Path) -> io::Result<Self> {
        let root = Scratch::within(work);
        let (closure, code) = (root.path().join("closure"), root.path().join("code"));
        let (run, scratch) = (closure.join("run"), closure.join("scratch"));
        [&run, &scratch, &code].into_iter().try_for_each(|folder| files::make_private(folder))?;
        let (publish, labels) = (SideFile::publish(&scratch), SideFile::labels(&scratch));
        Ok(Self {
            interior: None,
            root,
            closure,
            run,
            scratch,
            code,
            publish,
            labels,
            is_guarded: true,
            is_mounted: true,
            code_files: Vec::new(),
            copies: 0,
        })
    }

    /// Starts the supervisor of a confined worker.
    pub fn enclose(&mut self, task: &Task, machine: &Machine) -> Result<Supervisor, End> {
        let lodging =
            Lodging { root: self.root.path(), writable: &[&self.run, &self.scratch], overlay: None };
        let (supervisor, interior) = enclose(machine, task, lodging)?;
        self.interior = Some(interior);
        Ok(supervisor)
    }

    pub fn is_confined(&self) -> bool {
        self.interior.is_some()
    }

    pub fn vantage(&self) -> Vantage<'_> {
        self.interior.as_ref().map_or(Vantage::Node, Vantage::Code)
    }

    pub fn settings(&self) -> [(String, OsString); 4] {
        [
            ("RIDE_CODE".to_owned(), self.code.clone().into()),
            ("RIDE_SCRATCH".to_owned(), self.scratch.clone().into()),
            self.publish.setting(),
            self.labels.setting(),
        ]
    }

    /// Where the worker's own program may go.
    pub fn program_folder(&self) -> PathBuf {
        self.root.path().join("worker")
    }

    /// Whether the task has no code file whose name stands for another here.
    pub fn admits(&self, task: &Task) -> bool {
        code_files(task).all(|(name, block)| self.code_file(name).is_none_or(|ours| ours.is_same(block)))
    }

    pub fn add_code_files(&mut self, task: &Task, store: &Store) -> io::Result<()> {
        for (name, block) in code_files(task) {
            if self.code_file(name).is_none() {
                let path = self.code.join(name);
                place(block, &path, store, Sharing::Copy)
                    .and_then(|()| self.hand_over(&path))
                    .inspect_err(|_| files::discard(&path))
                    .context(|| format!("cannot copy the code file {name}"))?;
                self.code_files.push((name.to_owned(), block.clone()));
            }
        }
        Ok(())
    }

    /// Gives a copy of an input, which lasts until [`Room::remove_copies`].
    pub fn copy(&mut self, block: &Block, store: &Store) -> io::Result<PathBuf> {
        let path = self.next_copy()?;
        let sharing = if self.is_confined() { Sharing::Link } else { Sharing::Copy };
        let placed = place(block, &path, store, sharing).and_then(|()| self.hand_over(&path));
        placed.context(|| "cannot copy an input").map(|()| path)
    }

    /// Gives the path on which the view is to be mounted.
    pub fn make_view(&self) -> io::Result<PathBuf> {
        let view = self.root.path().join(VIEW);
        view.parent().map_or(Ok(()), files::make_private)?;
        symlink("/", &view).map(|()| view)
    }

    /// Gives the path of a linked input in the view.
    pub fn show(&mut self, linked: &Linked) -> io::Result<PathBuf> {
        let view = self.root.path().join(VIEW);
        // An absolute symbolic link on the way would lead out of the view.
        let in_view = |path: &Path| {
            let real = path.canonicalize().context(|| path.display().to_string())?;
            io::Result::Ok(view.join(real.strip_prefix("/").unwrap_or(&real)))
        };
        if !linked.leads_out {
            return in_view(original::path(linked));
        }
        let path = self.next_copy()?;
        files::replicate(original::path(linked), &path, |file, _, to| symlink(in_view(file.source)?, to))?;
        Ok(path)
    }

    pub fn remove_copies(&mut self) -> io::Result<()> {
        match std::mem::take(&mut self.copies) {
            0 => Ok(()),
            _ => files::remove(&self.root.path().join("inputs")),
        }
    }

    /// Leaves both of a closure's folders empty. The worker stays in them, so they are not made anew without need.
    pub fn clear(&self) -> io::Result<()> {
        let empty = if self.is_confined() { removal::empty } else { empty_folder };
        empty(&self.run).and_then(|()| empty(&self.scratch))
    }

    /// Leaves nothing of the last job.
    pub fn renew(&mut self) -> io::Result<()> {
        self.code_files.clear();
        self.clear().and_then(|()| empty_folder(&self.code))
    }

    /// Keeps what a failed closure wrote, and tells where. Only Python's has a use if it wrote nothing. A confined
    /// worker must have ended.
    pub fn keep(&self, task: &Task, machine: &Machine, terms: &Terms) -> Option<String> {
        let entries: Vec<_> = fs::read_dir(&self.run).ok()?.flatten().collect();
        let is_python = terms.executor == "python";
        if entries.is_empty() && !is_python {
            return None;
        }
        let kept = Scratch::within(&machine.work);
        files::make_private(kept.path()).ok()?;
        entries
            .iter()
            .try_for_each(|entry| fs::rename(entry.path(), kept.path().join(entry.file_name())))
            .ok()?;
        let kept = machine.logs.keep_folder(task, kept.path())?;
        if is_python {
            rerun::for_python(task, machine, kept.as_ref(), &terms.command.program);
        }
        Some(kept)
    }

    fn next_copy(&mut self) -> io::Result<PathBuf> {
        let folder = self.root.path().join("inputs");
        if self.copies == 0 {
            files::make_private(&folder)?;
            self.hand_over(&folder)?;
        }
        self.copies += 1;
        Ok(folder.join(self.copies.to_string()))
    }

    fn hand_over(&self, path: &Path) -> io::Result<()> {
        if self.is_confined() { hand_over(path) } else { Ok(()) }
    }

    fn code_file(&self, name: &str) -> Option<&Block> {
        self.code_files.iter().find(|(ours, _)| ours == name).map(|(_, block)| block)
    }
}

fn code_files(task: &Task) -> impl Iterator<Item = (&str, &Block)> {
    task.code().files().iter().map(|&file| (&*task.plan.code_files[file].name, &task.code_files[file]))
}
