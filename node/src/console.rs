//! What a node prints. A thread of its own does the writing, so a stalled terminal, pipe or disk stops nothing.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

/// Further lines are dropped.
const QUEUED_MAX: usize = 4096;
const FLUSH_TIME_MAX: Duration = Duration::from_secs(2);

static QUEUE: LazyLock<SyncSender<Print>> = LazyLock::new(|| {
    let (queue, prints) = mpsc::sync_channel(QUEUED_MAX);
    let print = |print| match print {
        // Nobody may be reading, and that is no reason to stop.
        Print::Out(text) => drop(io::stdout().write_all(text.as_bytes())),
        Print::Err(bytes) => drop(io::stderr().write_all(&bytes)),
        Print::Mark(passed) => drop(passed),
    };
    std::thread::Builder::new().name("console".into()).spawn(move || prints.into_iter().for_each(print)).ok();
    queue
});

enum Print {
    Out(String),
    Err(Vec<u8>),
    Mark(mpsc::Sender<()>),
}

/// Standard error, for `tracing`.
pub struct Stderr;

pub fn print(text: String) {
    QUEUE.try_send(Print::Out(text)).ok();
}

/// One line on standard error.
pub fn tell(line: impl std::fmt::Display) {
    QUEUE.try_send(Print::Err(format!("{line}\n").into())).ok();
}

/// Waits, but not for long, until all is printed.
pub fn flush() {
    let (mark, passed) = mpsc::channel();
    QUEUE.try_send(Print::Mark(mark)).ok();
    passed.recv_timeout(FLUSH_TIME_MAX).ok();
}

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        QUEUE.try_send(Print::Err(bytes.into())).ok();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
