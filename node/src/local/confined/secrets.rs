//! Finds what confined code must not see even where it lies in a folder that is shown: nodes' folders and tickets.

use std::collections::{BTreeSet, VecDeque};
use std::env;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ride_executors::confined_user;
use rustix::fs::{Access, access};

use crate::equipment::Isolation;
use crate::{Ticket, folder, socket};

/// The system folders in which services keep their things.
const SYSTEM: [&str; 4] = ["/etc", "/opt", "/usr/local/etc", "/usr/local/var"];
/// How many entries of one folder are looked at, the nearest first.
const ENTRIES_MAX: usize = 2000;
const TICKET_FILE_BYTES: std::ops::Range<u64> = 60..4096;

/// Canonical paths. `searched` has canonical paths too.
pub fn find(isolation: &Isolation, searched: &[PathBuf]) -> Vec<PathBuf> {
    let given = env::args_os().skip(1).chain(env::var_os("RIDE_TICKET")).flat_map(fs::canonicalize);
    let tickets = given.filter(|path| path.metadata().is_ok_and(|found| holds_ticket(path, &found)));
    let own = isolation.file.clone().into_iter().chain(folder::state_dir()).chain(web_keys());
    let own = own.flat_map(fs::canonicalize);
    let mut secrets = Vec::from_iter(own.chain(tickets).chain(running_nodes()));
    let system = SYSTEM.iter().flat_map(fs::canonicalize);
    for root in BTreeSet::from_iter(system.chain(searched.iter().cloned())) {
        search(&root, &mut secrets);
    }
    secrets
}

/// A certificate's file may hold its key.
fn web_keys() -> Vec<PathBuf> {
    let words = env::args_os().collect::<Vec<_>>();
    let words = Vec::from_iter(words.iter().flat_map(|word| match word.as_bytes().starts_with(b"--web-") {
        true => word.as_bytes().splitn(2, |&byte| byte == b'=').collect(),
        false => vec![word.as_bytes()],
    }));
    let pairs = words.windows(2).filter(|pair| matches!(pair[0], b"--web-key" | b"--web-cert"));
    pairs.map(|pair| OsStr::from_bytes(pair[1]).into()).collect()
}

/// Their folders, by the kernel's list of sockets.
fn running_nodes() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let folder_of = |line: &[u8]| {
        let path = Path::new(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..]));
        let dir = path.parent().filter(|dir| path.ends_with(socket::FILE_NAME) && folder::is_nodes(dir))?;
        dir.canonicalize().ok()
    };
    table.split(|&byte| byte == b'\n').filter_map(folder_of).collect()
}

fn search(root: &Path, secrets: &mut Vec<PathBuf>) {
    let (mut folders, mut entries_left) = (VecDeque::from([root.to_owned()]), 0..ENTRIES_MAX);
    while let Some(folder) = folders.pop_front() {
        if folder::is_nodes(&folder) {
            secrets.push(folder);
            continue;
        }
        for (_, entry) in entries_left.by_ref().zip(fs::read_dir(folder).into_iter().flatten().flatten()) {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                continue;
            }
            let (path, Ok(found)) = (entry.path(), entry.metadata()) else { continue };
            if is_private_setting(&path, &found) || holds_ticket(&path, &found) {
                secrets.push(path);
            } else if found.is_dir() {
                folders.push_back(path);
            }
        }
    }
}

/// What the code could read in `/etc` only as the node's user.
fn is_private_setting(path: &Path, found: &Metadata) -> bool {
    found.mode() & 0o004 == 0
        && confined_user().is_none()
        && path.starts_with("/etc")
        && access(path, Access::READ_OK).is_ok()
}

/// Also among other text, as in a service's unit.
fn holds_ticket(path: &Path, found: &Metadata) -> bool {
    if !found.is_file() || !TICKET_FILE_BYTES.contains(&found.len()) {
        return false;
    }
    let mut bytes = Vec::with_capacity(TICKET_FILE_BYTES.end as usize);
    // Code may have put a pipe in its place.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
    file.and_then(|file| file.take(TICKET_FILE_BYTES.end).read_to_end(&mut bytes)).is_ok()
        && Ticket::is_within(&String::from_utf8_lossy(&bytes))
}
