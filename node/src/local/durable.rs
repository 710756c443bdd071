//! Makes blocks outlast a power cut.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use super::files::{Content, walk};

/// More files and folders than this share one sync of the whole file system. Fewer get one each, since that of the
/// whole also waits for all that closures and other programs have written.
const FSYNCS_MAX: usize = 256;

/// Syncs the files and folders at `paths`, all that is in them, and their names in `folder`. What is not there is
/// passed over.
pub fn sync(folder: &Path, paths: impl ExactSizeIterator<Item = PathBuf>) -> io::Result<()> {
    if paths.len() == 0 {
        return Ok(());
    }
    let folder = File::open(folder)?;
    let Some(entries) = few_entries(paths) else { return Ok(rustix::fs::syncfs(&folder)?) };
    // With all of them on their way, the first sync commits for the others too.
    entries.iter().filter(|_| entries.len() > 1).flat_map(File::open).for_each(|file| begin_writing(&file));
    for path in entries {
        match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => file?.sync_all()?,
        }
    }
    folder.sync_all()
}

fn begin_writing(file: &File) {
    // SAFETY: the call takes only integers. It does not wait, so it leaves any error for the sync to report.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// `None` if there are many, or they cannot be listed.
fn few_entries(paths: impl Iterator<Item = PathBuf>) -> Option<Vec<PathBuf>> {
    let mut entries = Vec::new();
    for path in paths.filter(|path| path.exists()) {
        let walked = walk(&path, &mut |entry| {
            // A link is made durable with its folder.
            if !matches!(entry.content, Content::Link(_)) {
                entries.push(entry.source.to_owned());
            }
            if entries.len() > FSYNCS_MAX { Err(ErrorKind::Other.into()) } else { Ok(()) }
        });
        walked.ok()?;
    }
    Some(entries)
}
