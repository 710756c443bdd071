//! Turns what the code left in its folder into blocks: all of them, or none.
//!
//! The folder stays as it is, so that it can be kept after a failure. A file enters the store as a hard link only
//! if nothing outside the folder and the store can reach it, by a name or a descriptor; any other is copied. So is
//! all that confined code has written, since its resident shell or worker could hold any of it.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ride_closure::Output;
use ride_executors::may_be_open_for_writing;
use ride_site::{Block, BlockId, INLINE_BYTES_MAX, Kind, Made, Task};

use super::digest::{file_kind, summarise};
use super::files::{self, Content, Context, invalid, is_executable};
use super::store::Store;
use super::vantage::Vantage;
use super::workspace::Workspace;

/// `paths` are the results' within the workspace's folder. No process of unconfined code may be left.
pub fn collect(
    task: &Task,
    workspace: &Workspace,
    vantage: Vantage,
    paths: &[String],
    store: &Store,
) -> io::Result<Vec<Made>> {
    let (published, labels) = (workspace.publish.read(vantage)?, workspace.labels.read(vantage)?);
    let folder = workspace.folder();
    let mut collector = Collector::new(task, folder, vantage, store, Writers::Gone, published.is_some());
    let results = task.plan.rules[task.rule].results.iter().zip(paths);
    let made = results.map(|(result, path)| collector.result(result, path)).collect();
    collector.finish(made, published, labels)
}

/// The processes that wrote a closure's files.
#[derive(PartialEq)]
pub enum Writers {
    Gone,
    /// A worker lives on, and may still have a file open.
    MayRemain,
}

pub struct Collector<'a> {
    task: &'a Task,
    /// A canonical path.
    folder: &'a Path,
    vantage: Vantage<'a>,
    store: &'a Store,
    writers: Writers,
    /// If so a result may have been handed on, which only the site can tell.
    has_published: bool,
    made: Vec<BlockId>,
    /// The device and inode of each file of the stored inputs.
    input_files: OnceCell<HashSet<(u64, u64)>>,
}

impl<'a> Collector<'a> {
    pub fn new(
        task: &'a Task,
        folder: &'a Path,
        vantage: Vantage<'a>,
        store: &'a Store,
        writers: Writers,
        has_published: bool,
    ) -> Self {
        Self {
            task,
            folder,
            vantage,
            store,
            writers,
            has_published,
            made: Vec::new(),
            input_files: OnceCell::new(),
        }
    }

    /// After an error it frees the blocks that it has made.
    pub fn finish(
        self,
        made: io::Result<Vec<Made>>,
        published: Option<String>,
        labels: Option<String>,
    ) -> io::Result<Vec<Made>> {
        let mut made = made.inspect_err(|_| self.made.iter().for_each(|&id| self.store.free(id)))?;
        made.extend(published.map(Made::Published).into_iter().chain(labels.map(Made::Labels)));
        Ok(made)
    }

    fn result(&mut self, result: &Output, local: &str) -> io::Result<Made> {
        let path = self.folder.join(local);
        match self.vantage.symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.unwritten(result, local),
            Ok(_) if result.template.is_many() => self.scatter(result, local, &path),
            found => (found.and_then(|metadata| self.block(&path, metadata)).map(Made::One))
                .context(|| format!("cannot store the result {local}")),
        }
    }

    pub fn vantage(&self) -> Vantage<'a> {
        self.vantage
    }

    pub fn unwritten(&self, result: &Output, local: &str) -> io::Result<Made> {
        let why = match self.writers {
            _ if result.optional || self.has_published => return Ok(Made::Unwritten),
            Writers::Gone => "",
            Writers::MayRemain => ": it gave no value for it, and the result is not marked `?`",
        };
        Err(invalid(format!("the code did not write {local}{why}")))
    }

    pub fn scatter(&mut self, result: &Output, local: &str, path: &Path) -> io::Result<Made> {
        let unusable = || format!("cannot store the result {local}");
        let mut entries = Vec::new();
        for name in
            self.vantage.names(path).context(|| format!("cannot list the scatter's folder {local}"))?
        {
            let (entry, name) = (path.join(&name), name.into_string());
            let name =
                name.map_err(|name| invalid(format!("the name of {name:?} in {local} is not UTF-8")))?;
            let block =
                self.vantage.symlink_metadata(&entry).and_then(|metadata| self.block(&entry, metadata));
            let block = block.context(|| format!("{}/{name}", unusable()))?;
            entries.push((name, block));
        }
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(if entries.is_empty() && result.optional { Made::Unwritten } else { Made::Many(entries) })
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<Block> {
        if bytes.len() <= INLINE_BYTES_MAX {
            return Ok(Block::inline(bytes));
        }
        let block = self.store.make(Kind::File, bytes)?;
        self.made.extend(block.stored().map(|stored| stored.id));
        Ok(block)
    }

    /// `metadata` is that of `path` itself, which may be a link.
    pub fn block(&mut self, path: &Path, mut metadata: Metadata) -> io::Result<Block> {
        if metadata.is_symlink() {
            let target = self.vantage.read_link(path)?;
            metadata = self
                .vantage
                .metadata(path)
                .context(|| format!("it is a symbolic link to {}", target.display()))?;
        }
        let block = if metadata.is_file() && metadata.len() <= INLINE_BYTES_MAX as u64 {
            self.store.make(file_kind(is_executable(&metadata)), self.vantage.open(path)?)?
        } else {
            self.take(path)?
        };
        self.made.extend(block.stored().map(|stored| stored.id));
        Ok(block)
    }

    fn take(&self, path: &Path) -> io::Result<Block> {
        let is_confined = matches!(self.vantage, Vantage::Code(_));
        let path = if is_confined { path.to_owned() } else { path.canonicalize()? };
        let inside = path.starts_with(self.folder);
        let me = rustix::process::geteuid().as_raw();
        let block = self.store.scratch();
        files::replicate_from(self.vantage, &path, block.path(), |file, metadata, to| {
            let is_private = || {
                inside
                    && !file.followed
                    && metadata.nlink() == 1
                    && metadata.uid() == me
                    && (self.writers == Writers::Gone || !may_be_open_for_writing(file.source))
            };
            let placed = if !is_confined && (is_private() || self.is_input(metadata)) {
                files::link_or_copy(file.source, to)
                    .and_then(|()| files::set_mode(to, files::read_only(is_executable(metadata))))
            } else {
                self.vantage.copy(file.source, to, is_executable(metadata))
            };
            if file.is_root() { placed } else { placed.context(|| file.name.display()) }
        })?;
        let summary = summarise(block.path())?;
        self.store.adopt(block, summary)
    }

    fn is_input(&self, metadata: &Metadata) -> bool {
        let list = || {
            let mut found = HashSet::new();
            for stored in self.task.inputs.iter().flat_map(|input| input.blocks()).filter_map(Block::stored) {
                // A file that is missed here is copied.
                let _ = files::walk(&self.store.path(stored.id), &mut |entry| {
                    if let Content::File(metadata) = &entry.content {
                        found.insert((metadata.dev(), metadata.ino()));
                    }
                    Ok(())
                });
            }
            found
        };
        metadata.nlink() > 1 && self.input_files.get_or_init(list).contains(&(metadata.dev(), metadata.ino()))
    }
}
