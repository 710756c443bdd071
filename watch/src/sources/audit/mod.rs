//! Events from Linux Audit records, as `auditd` and `audisp-remote` write them.

mod contents;
mod processes;
mod record;
mod rules;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::processes::Processes;
use self::record::Assembly;
pub use self::rules::rules;
use super::lines::Lines;
use super::lookout::Lookout;
use super::spool::Spool;
use super::writers::Inode;
use super::{Finish, Note, Setup, Tell, calls};
use crate::experiment::Act;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long records may take to arrive.
const LAG: Duration = Duration::from_secs(1);
/// Events are held until the records pause, or for so long, or up to so many.
const HOLD_TIME_MAX: Duration = Duration::from_secs(1);
const HELD_MAX: usize = 200_000;

pub struct Audit {
    path: PathBuf,
    file: File,
    follows: bool,
    processes: Processes,
}

pub fn sees(act: &Act) -> bool {
    !matches!(act, Act::Printed(_) | Act::Logged(..))
}

impl Audit {
    pub fn new(lookout: Lookout, path: &Path, setup: &Setup, spool: Spool) -> Result<Self, String> {
        let open = || -> io::Result<(File, bool)> {
            let mut file =
                if path == "-" { rustix::stdio::stdin().try_clone_to_owned()?.into() } else { open(path)? };
            let is_regular = file.metadata()?.is_file();
            if is_regular && setup.only_new {
                file.seek(SeekFrom::End(0))?;
            }
            Ok((file, is_regular))
        };
        let (file, is_regular) = open().map_err(|error| cannot_read(path, &error))?;
        Ok(Self {
            path: path.to_owned(),
            file,
            follows: setup.follows && is_regular,
            processes: Processes::new(lookout, spool),
        })
    }

    pub fn watch(mut self, tell: &Tell, finish: &OnceLock<Finish>) -> Result<(), String> {
        let (mut buffer, mut lines, mut assembly) =
            (vec![0; 64 << 10], Lines::default(), Assembly::default());
        let (mut heard, mut finished, mut counts) = (Instant::now(), None, Counts::default());
        let mut held_since = Instant::now();
        loop {
            let length = self.read(&mut buffer).map_err(|error| cannot_read(&self.path, &error))?;
            let late = finish.get().map(|_| finished.get_or_insert_with(Instant::now).elapsed());
            // A busy machine's records never pause.
            let is_over = length
                .is_none_or(|length| late.is_some_and(|late| late > if length == 0 { LAG } else { 5 * LAG }));
            let mut take = |line: &[u8]| {
                counts.lines += 1;
                counts.records += u64::from(assembly.add(&String::from_utf8_lossy(line)));
            };
            if let Some(length @ 1..) = length {
                lines.add(&buffer[..length], &mut take);
                heard = Instant::now();
            }
            if length.is_none() {
                lines.end(&mut take);
            }
            while let Some(records) = assembly.next(is_over || heard.elapsed() > LAG) {
                counts.calls += u64::from(records.first("SYSCALL").is_some());
                let arch = records.first("SYSCALL").and_then(|call| call.number("arch", 16));
                counts.legible += u64::from(arch.is_some());
                counts.known += u64::from(arch.is_some_and(|arch| calls::is_known(arch as u32)));
                self.processes.take(&records);
            }
            let is_due = held_since.elapsed() > HOLD_TIME_MAX;
            if is_over || length == Some(0) || is_due || self.processes.held.count() > HELD_MAX {
                self.processes.held.release(tell);
                held_since = Instant::now();
            }
            if is_over {
                break;
            }
        }
        if let [first, others @ ..] = &self.processes.unclosed()[..] {
            let others =
                if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            tell(Note::Trouble(format!(
                "the records show no close of {first}{others}; --audit-rules prints the rules that are needed"
            )));
        }
        match counts {
            Counts { lines: 1.., records: 0, .. } => {
                Err(format!("{} holds no audit record", self.path.display()))
            }
            Counts { calls: 1.., legible: 0, .. } => Err(format!(
                "the records in {} are interpreted; `ausearch --raw` gives them as they are",
                self.path.display()
            )),
            Counts { calls: 1.., known: 0, .. } => Err(format!(
                "the records in {} are from neither x86-64, AArch64 nor RISC-V",
                self.path.display()
            )),
            _ => Ok(()),
        }
    }

    /// Nothing at the end, and 0 if nothing has come for a moment.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let timeout = Timespec::try_from(POLL_INTERVAL).ok();
        if poll(&mut [PollFd::new(&self.file, PollFlags::IN)], timeout.as_ref()).unwrap_or(0) == 0 {
            return Ok(Some(0));
        }
        // Looked at before the read, so that the old file's last records are not missed.
        let next = Inode::at(&self.path).filter(|_| self.follows);
        match self.file.read(buffer) {
            Ok(0) if self.follows => {
                let metadata = self.file.metadata()?;
                if next.is_some_and(|next| next != Inode::of(&metadata)) {
                    self.file = open(&self.path)?;
                } else if metadata.len() < self.file.stream_position()? {
                    self.file.rewind()?;
                } else {
                    std::thread::sleep(POLL_INTERVAL);
                }
                Ok(Some(0))
            }
            Ok(0) => Ok(None),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                Ok(Some(0))
            }
            length => length.map(Some),
        }
    }
}

#[derive(Default)]
struct Counts {
    lines: u64,
    records: u64,
    calls: u64,
    /// The calls that are given by numbers.
    legible: u64,
    /// Those of a known processor.
    known: u64,
}

/// It does not wait for a pipe's writer.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read the audit records in {}: {error}", path.display())
}
