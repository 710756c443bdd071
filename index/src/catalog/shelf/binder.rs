//! Building one volume, in memory, from a stretch of a book.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use tantivy::directory::RamDirectory;
use tantivy::{Directory, Index, IndexSettings, TantivyDocument};

use super::volume::{Seal, ending};
use super::{Decode, Source, schema};
use crate::catalog::{Page, Row};

/// A volume covers about so many bytes of its book at most, which bounds it when labels are long.
const BYTES_PER_VOLUME: u64 = 4 << 20;
const HEAP_BYTES: usize = 4 << 20;
/// Scattered matches each cost the unpacking of one such block.
const STORE_BLOCK_BYTES: usize = 4 << 10;

pub struct Task {
    pub(super) book: Source,
    pub(super) from: u64,
    /// That of the book.
    pub(super) length: u64,
    pub(super) rows_max: usize,
    pub(super) decode: Decode,
}

/// A volume that is not on the disk yet.
pub struct Bound {
    pub(super) seal: Seal,
    pub(super) files: Vec<(PathBuf, Vec<u8>)>,
}

impl Task {
    pub fn book(&self) -> &Source {
        &self.book
    }

    /// Gives `None` if the rest of the book has no sound page, and fails soon after `stop`. It writes nothing.
    pub fn run(&self, stop: &AtomicBool) -> io::Result<Option<Bound>> {
        let Some((seal, pages)) = self.read()? else { return Ok(None) };
        let mut rows =
            Vec::from_iter(pages.iter().flat_map(|page| page.rows.iter().map(move |row| (page, row))));
        rows.sort_by(|a, b| name(a).cmp(&name(b)).then_with(|| rank(b).cmp(&rank(a))));
        rows.dedup_by(|a, b| name(a) == name(b));

        let settings = IndexSettings {
            docstore_compress_dedicated_thread: false,
            docstore_blocksize: STORE_BLOCK_BYTES,
            ..IndexSettings::default()
        };
        let memory = RamDirectory::create();
        let builder = Index::builder().schema(schema::schema()).settings(settings);
        let mut writer = builder
            .single_segment_index_writer::<TantivyDocument>(memory.clone(), HEAP_BYTES)
            .map_err(io::Error::other)?;
        for (page, row) in rows {
            if stop.load(Ordering::Relaxed) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            writer
                .add_document(schema::document(&page.hit(self.book.job, row))?)
                .map_err(io::Error::other)?;
        }
        let mut paths =
            Vec::from_iter(writer.finalize().map_err(io::Error::other)?.directory().list_managed_files());
        paths.sort();
        let file =
            |path: PathBuf| memory.atomic_read(&path).map(|bytes| (path, bytes)).map_err(io::Error::other);
        Ok(Some(Bound { seal, files: paths.into_iter().map(file).collect::<io::Result<_>>()? }))
    }

    /// The pages of the next volume.
    pub(super) fn read(&self) -> io::Result<Option<(Seal, Vec<Page>)>> {
        let (book, mut window) = (File::open(&self.book.path)?, BYTES_PER_VOLUME);
        loop {
            let is_all = window >= self.length - self.from;
            let mut bytes = vec![0; window.min(self.length - self.from) as usize];
            book.read_exact_at(&mut bytes, self.from)?;
            let mut seal = Seal { span: self.from..self.from, is_full: !is_all, ..Seal::default() };
            let (mut pages, mut rows) = (Vec::new(), 0);
            for (span, page) in (self.decode)(&bytes) {
                seal.is_damaged |= self.from + span.start as u64 != seal.span.end;
                seal.span.end = self.from + span.end as u64;
                seal.latest = seal.latest.max(page.latest());
                seal.is_cut |= page.is_cut;
                rows += page.rows.len();
                pages.push(page);
                if rows >= self.rows_max {
                    seal.is_full = true;
                    break;
                }
            }
            match (pages.is_empty(), is_all) {
                (false, _) => {
                    return Ok(Some((Seal { ending: ending(&book, seal.span.end)?, ..seal }, pages)));
                }
                (true, true) => return Ok(None),
                // A page is very large, or much is damaged.
                (true, false) => window *= 2,
            }
        }
    }
}

fn name<'a>(&(page, row): &(&'a Page, &'a Row)) -> impl Ord + use<'a> {
    (page.family(row), &row.segments)
}

fn rank(&(page, row): &(&Page, &Row)) -> impl Ord + use<> {
    (page.stamp(row), row.is_kept)
}
