//! One of the terminal's streams, which takes blocks whose downloads may break off and begin again.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use blake3::Hasher;
use ride_node::ClientError;
use ride_site::Block;

use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::output;

/// A longer line is not held back from the screen until it is whole.
const HELD_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

/// Clones are one outlet.
#[derive(Clone)]
pub struct Outlet(Arc<Mutex<State>>);

struct State {
    stream: Stream,
    /// Live bars would wipe out a line that is not finished, so only whole lines are written above them.
    is_above_bars: bool,
    held: Vec<u8>,
    is_within_line: bool,
    /// What it has taken of this block, and how much of that the present try has brought again.
    taken: Hasher,
    again: Hasher,
    /// Whether the last try brought the whole block.
    is_sound: bool,
    error: Option<Error>,
}

impl Outlet {
    pub fn new(stream: Stream) -> Self {
        let is_terminal = matches!(stream, Stream::Err) || io::stdout().is_terminal();
        Self(Arc::new(Mutex::new(State {
            stream,
            is_above_bars: is_terminal && !output::screen().is_hidden(),
            held: Vec::new(),
            is_within_line: false,
            taken: Hasher::new(),
            again: Hasher::new(),
            is_sound: true,
            error: None,
        })))
    }

    pub fn is_sound(&self) -> bool {
        self.state().is_sound
    }

    /// The inner error is one after which the block may be tried again.
    pub async fn download(
        &self,
        contact: &Contact,
        block: &Block,
    ) -> Result<std::result::Result<(), String>> {
        let fetched = contact.call(async |client| {
            self.begin_try();
            let fetched = if block.size() == 0 { Ok(()) } else { client.download(block, self.clone()).await };
            self.end_try(fetched.is_ok())?;
            match fetched {
                Err(ClientError::Failed(why)) => Ok(Err(why)),
                fetched => Ok(Ok(fetched?)),
            }
        });
        fetched.await
    }

    fn begin_try(&self) {
        self.state().again.reset();
    }

    /// Fails if no other try could do better.
    pub fn end_try(&self, is_whole: bool) -> Result<()> {
        let mut state = self.state();
        state.is_sound = is_whole;
        match state.error.take() {
            None if is_whole && state.again.count() < state.taken.count() => Err(changed()),
            error => error.map_or(Ok(()), Err),
        }
    }

    pub fn end_block(&self) -> Result<()> {
        let is_above_bars = {
            let mut state = self.state();
            state.taken.reset();
            state.is_above_bars
        };
        if is_above_bars { self.end_line() } else { Ok(()) }
    }

    pub fn end_line(&self) -> Result<()> {
        let mut state = self.state();
        if state.is_within_line { state.pass(b"\n") } else { Ok(()) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.state();
        state.error = state.take(bytes).err();
        if state.error.is_some() { Err(io::Error::other("the output is not taken")) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl State {
    fn take(&mut self, bytes: &[u8]) -> Result<()> {
        let behind = self.taken.count() - self.again.count();
        let (old, new) = bytes.split_at(behind.min(bytes.len() as u64) as usize);
        self.again.update(old);
        if behind > 0 && old.len() as u64 == behind && self.again.finalize() != self.taken.finalize() {
            return Err(changed());
        }
        if new.is_empty() {
            return Ok(());
        }
        self.again = self.taken.update(new).clone();
        self.pass(new)
    }

    fn pass(&mut self, bytes: &[u8]) -> Result<()> {
        self.is_within_line = !bytes.ends_with(b"\n");
        if !self.is_above_bars {
            return self.stream.write(bytes);
        }
        self.held.extend(bytes);
        let end = match self.held.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => last + 1,
            None if self.held.len() > HELD_BYTES_MAX => self.held.len(),
            None => return Ok(()),
        };
        output::screen().suspend(|| self.stream.write(self.held.drain(..end).as_slice()))
    }
}

impl Stream {
    fn write(self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Out => output::print(bytes),
            Self::Err => {
                // There is nowhere to tell of a failure.
                let _ = io::stderr().write_all(bytes);
                Ok(())
            }
        }
    }
}

fn changed() -> Error {
    Error::failed("a command's output was lost while it was being printed, and what took its place differs")
        .advise("--resume prints all the output again")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It holds what it would print, as long as that has no newline.
    fn after_a_broken_try() -> Outlet {
        let mut outlet = Outlet::new(Stream::Err);
        outlet.state().is_above_bars = true;
        outlet.write_all(b"one tw").unwrap();
        outlet.end_try(false).unwrap();
        outlet.begin_try();
        outlet
    }

    #[test]
    fn a_second_try_goes_on_where_the_first_broke_off() {
        let mut outlet = after_a_broken_try();
        ["one", " two", " three"].iter().for_each(|part| outlet.write_all(part.as_bytes()).unwrap());
        outlet.end_try(true).unwrap();
        assert_eq!(outlet.state().held, b"one two three");
    }

    #[test]
    fn a_second_try_that_brings_other_bytes_is_an_error() {
        for other in ["one TWO three", "one"] {
            let mut outlet = after_a_broken_try();
            let is_whole = outlet.write_all(other.as_bytes()).is_ok();
            assert!(outlet.end_try(is_whole).is_err(), "{other}");
            assert_eq!(outlet.state().held, b"one tw");
        }
    }
}
