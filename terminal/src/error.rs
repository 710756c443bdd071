//! Why a command did not succeed, and the exit status that says so.

use std::fmt::Display;
use std::process::ExitCode;

use ride_access::{Denial, Ground};
use ride_closure::Diagnostics;
use ride_node::ClientError;
use ride_site::Reply;

use crate::output;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub exit: Exit,
    /// If it was refused for who asked.
    pub ground: Option<Ground>,
    /// None if there is nothing left to say.
    message: Option<String>,
    /// Of a program, unless they have been shown.
    diagnostics: Option<Box<Diagnostics>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Whoever read the output has had enough, as `head` does. That is no fault.
    PipeClosed = 0,
    Failed = 1,
    Refused = 2,
    NoNode = 3,
}

impl Error {
    pub fn failed(message: impl Display) -> Self {
        Self::new(Exit::Failed, message)
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(Exit::Refused, message)
    }

    pub fn no_node(message: impl Display) -> Self {
        Self::new(Exit::NoNode, message)
    }

    pub fn in_program(diagnostics: Diagnostics) -> Self {
        Self { diagnostics: Some(diagnostics.into()), ..Self::silent(Exit::Refused) }
    }

    /// For a cause that the user has already been shown.
    pub fn silent(exit: Exit) -> Self {
        Self { exit, ground: None, message: None, diagnostics: None }
    }

    /// For any reply but the one that the request asks for.
    pub fn from_reply(reply: Reply) -> Self {
        match reply {
            Reply::Refused(why) => Self::refused(why),
            Reply::Denied(denial) => denial.into(),
            Reply::NoMajority(why) => Self::no_node(why),
            _ => Self::failed("the node's reply does not fit the request"),
        }
    }

    /// Adds what the user can do about it.
    pub fn advise(self, advice: impl Display) -> Self {
        let message = self.message.map(|message| format!("{}; {advice}", message.trim_end_matches('.')));
        Self { message, ..self }
    }

    pub fn report(self) -> ExitCode {
        self.diagnostics
            .iter()
            .for_each(|errors| output::say(&errors.render(console::colors_enabled_stderr())));
        if let Some(message) = &self.message {
            output::error(message);
        }
        ExitCode::from(self.exit as u8)
    }

    fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, ground: None, message: Some(format!("{message:#}")), diagnostics: None }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.diagnostics.iter().try_for_each(|errors| f.write_str(&errors.render(false)))?;
        f.write_str(self.message.as_deref().unwrap_or_default())
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        Self { ground: Some(denial.ground), ..Self::refused(denial) }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::NoNode(why) => Self::no_node(why),
            ClientError::Refused(why) => Self::refused(why),
            ClientError::Denied(denial) => denial.into(),
            ClientError::Failed(why) => Self::failed(why),
        }
    }
}
