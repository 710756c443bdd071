//! `run --web`: the dashboard of one run, and how long it outlasts the job.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use ride_node::{Dashboard, WebAddress, WebPort, WebTls, prints_for_others};
use rustix::process::{getpid, setpgid};
use rustix::termios::tcgetpgrp;

use crate::attach::Interrupts;
use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::{output, text};

/// What `--web` means without a value.
const ANY_LOCAL_PORT: &str = "127.0.0.1:0";

#[derive(clap::Args)]
pub struct Args {
    /// Serve the dashboard, and print a link to it [default: 127.0.0.1, on a free port]
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "dry_run")]
    #[arg(num_args = 0..=1, default_missing_value = ANY_LOCAL_PORT)]
    web: Option<WebAddress>,
    #[command(flatten)]
    tls: WebTls,
    /// Keep the dashboard up so long after the job's end, such as 10m [default: until Ctrl-C if typed at a prompt, else 0s]
    #[arg(long, value_name = "TIME", requires = "web", value_parser = parse_time)]
    linger: Option<Duration>,
}

/// A dashboard that has its port.
pub struct Web {
    port: WebPort,
    serve: Dashboard<Contact>,
    pub linger: Linger,
}

#[derive(Clone, Copy)]
pub struct Linger(Option<Duration>);

impl Args {
    pub async fn open(&self, serve: Dashboard<Contact>, json: bool) -> Result<Option<Web>> {
        let Some(address) = &self.web else { return Ok(None) };
        let port = WebPort::open(address, &self.tls).await.map_err(Error::refused)?;
        // Whoever reads JSON waits for its end.
        let linger = Linger(self.linger.or(json.then_some(Duration::ZERO)));
        Ok(Some(Web { port, serve, linger }))
    }
}

impl Web {
    pub fn start(self, folder: &Path, contact: &Contact) -> Result<()> {
        let lines = self.port.serve(self.serve, folder, contact.clone(), prints_for_others());
        output::say(&lines.map_err(Error::refused)?);
        Ok(())
    }
}

impl Linger {
    pub async fn wait(self, interrupts: &mut Interrupts) {
        match self.0 {
            None if is_typed_at_a_prompt() => {
                output::say("The dashboard stays up until Ctrl-C.\n");
                interrupts.next().await;
            }
            Some(time) if !time.is_zero() => {
                let shown = text::whole_duration(time);
                output::say(&format!("The dashboard stays up for {shown}, or until Ctrl-C.\n"));
                let _ = tokio::time::timeout(time, interrupts.next()).await;
            }
            _ => {}
        }
    }
}

fn parse_time(text: &str) -> std::result::Result<Duration, &'static str> {
    ride_closure::parse_duration(text).map_err(|_| "it must be a time such as 0s, 10m or 2h")
}

/// An interactive shell makes each command the leader of the terminal's foreground group. A script's commands stay in
/// the script's group, even on a terminal. One that has a terminal made for it, as by `ssh -t`, leads the session too.
fn is_typed_at_a_prompt() -> bool {
    let leads_foreground = tcgetpgrp(io::stderr()).is_ok_and(|group| group == getpid());
    // For a group's leader `setpgid` changes nothing, and fails only if it leads the session. `getsid` has no id to give
    // for a session that began outside this process's namespace.
    io::stdin().is_terminal() && leads_foreground && setpgid(None, None).is_ok()
}

/// Keeps a `--web` without a value from taking the program for one, as in `ride run --web main.ride`.
pub fn with_address_spelt_out(mut args: Vec<OsString>) -> Vec<OsString> {
    let is_address = |word: &OsString| {
        let bytes = word.as_encoded_bytes();
        (bytes.contains(&b':') || bytes.iter().all(u8::is_ascii_digit)) && !Path::new(word).exists()
    };
    let mut options = args.iter().take_while(|arg| *arg != "--");
    if options.any(|arg| arg == "run")
        && let Some(at) = args.iter().take_while(|arg| *arg != "--").position(|arg| arg == "--web")
        && !args.get(at + 1).is_some_and(is_address)
    {
        args[at] = format!("--web={ANY_LOCAL_PORT}").into();
    }
    args
}
