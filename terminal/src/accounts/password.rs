//! Passwords come from a prompt or from standard input, and never from a command line, which others can see.

use std::io::{self, BufRead, IsTerminal, Read};

use console::Term;
use ride_node::PASSWORD_BYTES_MAX;

use crate::error::{Error, Result};

/// `what` is such as `old password`. Without a terminal it is the next line of standard input.
pub fn read(what: &str) -> Result<String> {
    let line = if is_typed() { prompt(what) } else { next_line() };
    match line.map_err(|error| Error::refused(format!("cannot read the {what}: {error}")))? {
        line if line.is_empty() => {
            Err(Error::refused(format!("no {what} was given, at the prompt or on standard input")))
        }
        line if line.len() > PASSWORD_BYTES_MAX => {
            Err(Error::refused(format!("a password has at most {PASSWORD_BYTES_MAX} bytes")))
        }
        line => Ok(line),
    }
}

/// One that is typed is asked for twice.
pub fn read_new() -> Result<String> {
    let password = read("new password")?;
    match is_typed() && read("new password again")? != password {
        true => Err(Error::refused("the two passwords differ")),
        false => Ok(password),
    }
}

fn is_typed() -> bool {
    io::stdin().is_terminal()
}

/// Standard error may lead elsewhere.
fn prompt(what: &str) -> io::Result<String> {
    let tty = std::fs::File::options().read(true).write(true).open("/dev/tty")?;
    let term = Term::read_write_pair(tty.try_clone()?, tty);
    term.write_str(&format!("Type the {what}: "))?;
    term.read_secure_line()
}

fn next_line() -> io::Result<String> {
    let mut line = String::new();
    io::stdin().lock().take(2 * PASSWORD_BYTES_MAX as u64).read_line(&mut line)?;
    Ok(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
