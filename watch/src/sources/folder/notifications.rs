//! What the kernel tells of writes on this machine. It is only ever a short cut.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// The kernel's own queue holds as many.
const BATCH_MAX: usize = 16_384;

pub struct Notifications {
    inotify: Option<OwnedFd>,
    folders: FxHashMap<i32, PathBuf>,
}

impl Notifications {
    pub fn new(is_wanted: bool) -> Self {
        let inotify = is_wanted.then(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok());
        Self { inotify: inotify.flatten(), folders: <_>::default() }
    }

    pub fn add(&mut self, folder: &Path) {
        let flags = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR;
        let watch = self.inotify.as_ref().and_then(|inotify| inotify::add_watch(inotify, folder, flags).ok());
        self.folders.extend(watch.map(|watch| (watch, folder.to_owned())));
    }

    pub fn wait(&self, time: Duration) {
        let mut fds = Vec::from_iter(self.inotify.iter().map(|inotify| PollFd::new(inotify, PollFlags::IN)));
        let _ = poll(&mut fds, Timespec::try_from(time).ok().as_ref());
    }

    /// Each file once, by its last notification, with whether that says it was closed or renamed into place.
    pub fn take(&mut self) -> Vec<(PathBuf, bool)> {
        let Some(inotify) = &self.inotify else { return Vec::new() };
        let (mut buffer, mut last) = ([MaybeUninit::uninit(); 16 << 10], FxHashMap::default());
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        for number in 0.. {
            if number >= BATCH_MAX && reader.is_buffer_empty() {
                break;
            }
            let Ok(event) = reader.next() else { break };
            if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name())
                && !event.events().contains(ReadFlags::ISDIR)
            {
                let is_closed = !event.events().contains(ReadFlags::MODIFY);
                last.insert(folder.join(OsStr::from_bytes(name.to_bytes())), (number, is_closed));
            }
        }
        let mut last = Vec::from_iter(last);
        last.sort_by_key(|(_, order)| *order);
        last.into_iter().map(|(path, (_, is_closed))| (path, is_closed)).collect()
    }
}
