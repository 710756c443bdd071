//! Blocks as one file or as a zip archive. Writing blocks, and needs a thread of the runtime's pool.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read, Write};

use ride_node::Client;
use ride_site::{Block, JobId, Kind, Reply, Request, TypedName};
use ride_terminal::answers::{self, Error};
use tar::EntryType;
use tokio::runtime::Handle;
use zip::write::{SimpleFileOptions, StreamWriter};
use zip::{CompressionMethod, ZipWriter};

const BUFFER_BYTES: usize = 64 << 10;
/// Deflating may add a little, and the plain format ends at 4 GiB.
const LARGE_BYTES_MIN: u64 = 3 << 30;

pub struct Item {
    /// Where it is to lie in an archive. It may be any text.
    pub path: String,
    pub source: Source,
}

pub enum Source {
    Known(Block),
    /// It is asked for only in its turn, since a small block is its own bytes.
    Named(JobId, TypedName),
}

/// The paths that an archive has given out. None is inside another, so no file is written through a link.
#[derive(Default)]
struct Places {
    taken: BTreeSet<Vec<String>>,
    clashes: usize,
}

pub async fn fetch(client: &Client, job: JobId, name: TypedName) -> answers::Result<Block> {
    match client.request(Request::Get { job, name }).await? {
        Reply::Block(block) => Ok(block),
        other => Err(Error::from_reply(other)),
    }
}

pub fn base_name(path: &str) -> String {
    steps(path).pop().unwrap_or_default()
}

pub fn write_file(client: &Client, block: Block, out: &mut dyn Write) -> io::Result<()> {
    read(client, block, |bytes| io::copy(bytes, out).map(drop))
}

pub fn write_zip(client: &Client, items: Vec<Item>, out: &mut dyn Write) -> io::Result<()> {
    let (mut zip, mut places) = (ZipWriter::new_stream(out), Places::default());
    for Item { path, source } in items {
        let failure = |cause: &dyn std::fmt::Display| io::Error::other(format!("cannot get {path}: {cause}"));
        let block = match source {
            Source::Known(block) => block,
            Source::Named(job, name) => {
                Handle::current().block_on(fetch(client, job, name)).map_err(|error| failure(&error))?
            }
        };
        let (place, size) = (places.give(&path), block.size());
        let kind = match &block {
            Block::Inline { executable: true, .. } => Kind::Executable,
            other => other.stored().map_or(Kind::File, |stored| stored.kind),
        };
        let add = |bytes: &mut dyn Read| match kind {
            Kind::Folder => add_folder(&mut zip, &place, bytes),
            _ => add_file(&mut zip, &place, kind == Kind::Executable, size, bytes),
        };
        read(client, block, add).map_err(|error| failure(&error))?;
    }
    zip.finish()?;
    Ok(())
}

/// Gives `take` a file's bytes, or a folder as a tar archive.
fn read(client: &Client, block: Block, take: impl FnOnce(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
    match block {
        Block::Inline { bytes, .. } => take(&mut &bytes[..]),
        // A client in the node's process would read it with the node's rights.
        Block::Linked(_) => Err(io::Error::other("it is a linked file, which only a terminal can get")),
        Block::Stored(_) => {
            let ((reader, writer), client) = (io::pipe()?, client.clone());
            let download = tokio::spawn(async move { client.download(&block, writer).await });
            let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
            let taken = take(&mut reader).and_then(|()| io::copy(&mut reader, &mut io::sink()));
            drop(reader);
            Handle::current().block_on(download)?.map_err(io::Error::other).and(taken.map(drop))
        }
    }
}

type Zip<'a> = ZipWriter<StreamWriter<&'a mut dyn Write>>;

fn add_file(
    zip: &mut Zip<'_>,
    path: &str,
    is_executable: bool,
    size: u64,
    bytes: &mut dyn Read,
) -> io::Result<()> {
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(1))
        .unix_permissions(if is_executable { 0o755 } else { 0o644 })
        .large_file(size >= LARGE_BYTES_MIN);
    zip.start_file(path, options)?;
    io::copy(bytes, zip).map(drop)
}

fn add_folder(zip: &mut Zip<'_>, root: &str, archive: &mut dyn Read) -> io::Result<()> {
    let options = SimpleFileOptions::default();
    zip.add_directory(root, options)?;
    let mut taken = std::collections::HashSet::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let mut path = format!("{root}/{}", steps(&spelt(&entry.path_bytes())).join("/"));
        // One name may be what another is spelt as.
        while !taken.insert(path.clone()) {
            path.push('~');
        }
        let (is_executable, size) = (entry.header().mode()? & 0o100 != 0, entry.size());
        match entry.header().entry_type() {
            EntryType::Directory => zip.add_directory(path, options)?,
            EntryType::Symlink => {
                zip.add_symlink(path, spelt(&entry.link_name_bytes().unwrap_or_default()), options)?
            }
            _ => add_file(zip, &path, is_executable, size, &mut entry)?,
        }
    }
    Ok(())
}

impl Places {
    /// One that clashes with an earlier one goes into a folder of its own.
    fn give(&mut self, path: &str) -> String {
        let mut place = steps(path);
        while self.is_in_the_way(&place) {
            self.clashes += 1;
            place = [format!("clash-{}", self.clashes)].into_iter().chain(steps(path)).collect();
        }
        let text = place.join("/");
        self.taken.insert(place);
        text
    }

    fn is_in_the_way(&self, place: &[String]) -> bool {
        let next = self.taken.range(place.to_vec()..).next();
        next.is_some_and(|next| next.starts_with(place))
            || (1..place.len()).any(|length| self.taken.contains(&place[..length]))
    }
}

/// The steps of a path that stays inside the folder in which it is unpacked, on Windows too. There is at least one.
fn steps(path: &str) -> Vec<String> {
    let escaped = |c: char| match c.is_ascii_control() || "\\:".contains(c) {
        true => format!("%{:02X}", c as u8),
        false => c.to_string(),
    };
    let step = |step: &str| if step == ".." { "__".to_owned() } else { step.chars().map(escaped).collect() };
    let steps = Vec::from_iter(path.split('/').filter(|step| !["", "."].contains(step)).map(step));
    if steps.is_empty() { vec!["result".to_owned()] } else { steps }
}

/// Names that differ only in bytes that are not UTF-8 stay apart.
fn spelt(name: &[u8]) -> String {
    let spell = |chunk: std::str::Utf8Chunk<'_>| {
        chunk.invalid().iter().fold(chunk.valid().to_owned(), |text, byte| format!("{text}%{byte:02X}"))
    };
    name.utf8_chunks().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leaves_the_archive_or_lies_in_another() {
        let mut places = Places::default();
        let paths = ["/etc/a", "etc/./a", "etc/a/b", "etc", "../../up", "C:\\x\n", "/", "clash-4", "etc/ab"];
        let given = [
            "etc/a",
            "clash-1/etc/a",
            "clash-2/etc/a/b",
            "clash-3/etc",
            "__/__/up",
            "C%3A%5Cx%0A",
            "result",
            "clash-4",
            "etc/ab",
        ];
        assert_eq!(paths.map(|path| places.give(path)), given);
        assert_eq!(places.give("result"), "clash-5/result");
    }
}
