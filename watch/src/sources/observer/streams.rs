//! The lines that the program prints. They are read from its memory, so its streams stay the terminal's own.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use super::outbox::Outbox;
use super::tracee::Tracee;
use crate::sources::lines::Lines;
use crate::sources::lookout::{Log, Lookout};
use crate::sources::writers::Inode;

const READ_BYTES: u64 = 1 << 20;
const KCMP_FILE: usize = 0;

pub struct Streams {
    log: Log,
    /// Standard output and error.
    streams: [Stream; 2],
}

struct Stream {
    inode: Option<Inode>,
    /// If it is /dev/null, which the program may open too, for what it wants nobody to see.
    null: Option<OwnedFd>,
    lines: Lines,
}

impl Streams {
    /// They are this process's.
    pub fn new(log: Log) -> Self {
        let stream = |fd: io::Result<OwnedFd>| {
            let file = fd.ok().map(File::from);
            let inode = file.as_ref().and_then(|file| Some(Inode::of(&file.metadata().ok()?)));
            let null = file.filter(|_| inode == Inode::at("/dev/null")).map(OwnedFd::from);
            Stream { inode, null, lines: Lines::default() }
        };
        let own = [rustix::stdio::stdout(), rustix::stdio::stderr()];
        Self { log, streams: own.map(|fd| stream(fd.try_clone_to_owned())) }
    }

    /// The stream that a write to this descriptor goes to.
    pub fn behind(&self, tracee: Tracee, fd: u64) -> Option<usize> {
        let usual = [1, 2].iter().position(|&usual| usual == fd as i32)?;
        let inode = Inode::of(&fs::metadata(tracee.fd(fd)).ok()?);
        [usual, 1 - usual].into_iter().find(|&at| {
            let Stream { inode: own, null, .. } = &self.streams[at];
            *own == Some(inode) && null.as_ref().is_none_or(|null| may_be_shared(null, tracee, fd))
        })
    }

    /// `buffers` are addresses and lengths, of which `written` bytes went out.
    pub fn add(
        &mut self,
        stream: usize,
        tracee: Tracee,
        buffers: &[u64],
        mut written: u64,
        lookout: &Lookout,
        outbox: &Outbox,
    ) -> io::Result<()> {
        for &[address, length] in buffers.as_chunks().0 {
            let length = length.min(written);
            written -= length;
            for offset in (0..length).step_by(READ_BYTES as usize) {
                let bytes = tracee.bytes(address + offset, READ_BYTES.min(length - offset))?;
                self.streams[stream]
                    .lines
                    .add(&bytes, &mut |line| outbox.tell(lookout.line(&self.log, line)));
            }
        }
        Ok(())
    }

    pub fn end(&mut self, lookout: &Lookout, outbox: &Outbox) {
        for stream in &mut self.streams {
            stream.lines.end(&mut |line| outbox.tell(lookout.line(&self.log, line)));
        }
    }
}

fn may_be_shared(own: &OwnedFd, tracee: Tracee, fd: u64) -> bool {
    let (me, own) = (std::process::id() as usize, own.as_raw_fd() as usize);
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_kcmp, me, tracee.0 as usize, KCMP_FILE, own, fd as u32 as usize) <= 0 }
}
