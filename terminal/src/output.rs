//! The two output streams. A closed one never causes a panic, and never stops a job.

use std::cell::Cell;
use std::io::{self, Write};
use std::sync::OnceLock;

use console::style;
use indicatif::MultiProgress;
use serde::Serialize;

use crate::error::{Error, Exit, Result};
use crate::text::harmless;

static SCREEN: OnceLock<MultiProgress> = OnceLock::new();

thread_local!(static IS_SILENT: Cell<bool> = const { Cell::new(false) });

/// For a thread that asks on behalf of others than the person at this terminal.
pub fn silence_this_thread() {
    IS_SILENT.set(true);
}

/// Left to itself, `console` would let `CLICOLOR_FORCE` win.
pub fn heed_no_color() {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
}

/// Writes a result to standard output.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    write(bytes.as_ref()).map_err(cannot_print)
}

pub fn cannot_print(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Error::silent(Exit::PipeClosed),
        _ => Error::failed(format!("cannot write to standard output: {error}")),
    }
}

pub fn write(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value).map_err(Error::failed)? + "\n")
}

/// Where live bars are drawn.
pub fn screen() -> &'static MultiProgress {
    SCREEN.get_or_init(MultiProgress::new)
}

/// Writes whole lines to standard error, above any bars. If that fails, there is nowhere to tell of it.
pub fn say(lines: &str) {
    if IS_SILENT.get() {
        return;
    }
    let write = || _ = io::stderr().write_all(lines.as_bytes());
    SCREEN.get().map_or_else(write, |screen| screen.suspend(write));
}

pub fn note(message: &str) {
    say(&format!("{} {}\n", style("note:").for_stderr().bold(), harmless(message)));
}

pub fn warning(message: &str) {
    say(&format!("{} {}\n", style("warning:").for_stderr().yellow().bold(), harmless(message)));
}

pub fn error(message: &str) {
    say(&format!("{} {}\n", error_label(), harmless(message)));
}

pub fn error_label() -> impl std::fmt::Display {
    style("error:").for_stderr().red().bold()
}
