//! Clerks. A clerk is a process that does with a user's uploaded files what that user's terminal would do.
//!
//! It unpacks and compiles what anybody may have written, so it has limits of memory and time, and its crash costs the
//! node nothing. It also owns the files' folder, and removes that if the node dies.

mod form;
mod work;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

pub use self::form::Form;
use self::work::{ARGUMENT, Commission, MEMORY_BYTES_MAX, Outcome};
pub use self::work::{Deed, clerk_if_asked};
use crate::api::Answer;
use crate::gate::Account;
use crate::problem::Problem;
use crate::shares::{Bounds, Share, Shares};

const PLACES: Bounds =
    Bounds { what: "uploads, and jobs that still load uploaded files,", each: 16, all: 128 };
const ROOM: Bounds = Bounds { what: "MiB of uploaded files", each: 8 << 10, all: 32 << 10 };
const TURNS: Bounds = Bounds { what: "clerks at work", each: 1, all: 4 };
const WORK_TIME_MAX: Duration = Duration::from_secs(600);

pub struct Clerks {
    /// The node's folder.
    dir: PathBuf,
    /// Of the names of this node's clerks' folders. Those cannot lie in the node's, where no application may load.
    prefix: String,
    places: Shares,
    room: Shares,
    turns: Shares,
}

/// When it is dropped, its process ends and its folder goes.
pub struct Clerk {
    folder: PathBuf,
    orders: ChildStdin,
    reports: Lines<BufReader<ChildStdout>>,
    process: Option<Child>,
    shares: Vec<Share>,
}

impl Clerks {
    pub fn new(dir: &Path) -> std::io::Result<Self> {
        let found = dir.metadata()?;
        Ok(Self {
            dir: dir.to_owned(),
            prefix: format!("ride-upload-{}-{}-", found.dev(), found.ino()),
            places: Shares::new(PLACES),
            room: Shares::new(ROOM),
            turns: Shares::new(TURNS),
        })
    }

    /// Those of clerks that were killed together with the node.
    pub fn remove_leftovers(&self) {
        let entries = std::fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
        let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&self.prefix));
        let user = rustix::process::geteuid().as_raw();
        for entry in named.filter(|entry| entry.metadata().is_ok_and(|found| found.uid() == user)) {
            let _ = ride_node::local::remove(&entry.path());
        }
    }

    pub async fn hire(&self, account: &Account) -> Answer<Clerk> {
        let place = self.places.take(account.user())?;
        let failure =
            |error: &dyn std::fmt::Display| Problem::internal(format!("the node cannot take files: {error}"));
        let mut command = Command::new("/proc/self/exe");
        // Ctrl-C must not end it before it has removed its folder.
        command.args([ARGUMENT, &self.prefix]).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().map_err(|error| failure(&error))?;
        let (orders, reports) = process.stdin.take().zip(process.stdout.take()).expect("both are pipes");
        let mut reports = BufReader::new(reports).lines();
        let folder: Result<PathBuf, String> =
            hear(&mut reports).await.ok_or_else(|| failure(&"its clerk has ended"))?;
        let folder = folder.map_err(|cause| failure(&cause))?;
        Ok(Clerk { folder, orders, reports, process: Some(process), shares: vec![place] })
    }

    /// Gives what the API answers.
    pub async fn commission(
        &self,
        mut clerk: Clerk,
        account: &Account,
        deed: Deed,
    ) -> Answer<serde_json::Value> {
        let _turn = self.turns.wait(account.user()).await?;
        // It has the addresses of today's members.
        let token = account.contact.client().ticket().await?.map(|ticket| ticket.to_string());
        let commission = Commission { token: token.unwrap_or_default(), dir: self.dir.clone(), deed };
        let line = serde_json::to_string(&commission).map_err(Problem::internal)? + "\n";
        let work = async {
            clerk.orders.write_all(line.as_bytes()).await.ok()?;
            hear::<Outcome>(&mut clerk.reports).await
        };
        let outcome = timeout(WORK_TIME_MAX, work).await.ok().flatten().ok_or_else(|| {
            let (minutes, gibibytes) = (WORK_TIME_MAX.as_secs() / 60, MEMORY_BYTES_MAX >> 30);
            Problem::bad(format!(
                "the application could not be prepared within {minutes} minutes and {gibibytes} GiB of memory"
            ))
        })?;
        // It stays for as long as its job may load files.
        tokio::spawn(async move {
            hear::<()>(&mut clerk.reports).await;
            drop(clerk);
        });
        outcome
            .map_err(|(status, cause)| Problem::new(StatusCode::from_u16(status).unwrap_or_default(), cause))
    }
}

impl Drop for Clerk {
    fn drop(&mut self) {
        let (process, folder, shares) =
            (self.process.take(), self.folder.clone(), std::mem::take(&mut self.shares));
        tokio::spawn(async move {
            if let Some(mut process) = process {
                let _ = process.kill().await;
            }
            let _ = tokio::task::spawn_blocking(move || ride_node::local::remove(&folder)).await;
            drop(shares);
        });
    }
}

async fn hear<T: DeserializeOwned>(reports: &mut Lines<BufReader<ChildStdout>>) -> Option<T> {
    serde_json::from_str(&reports.next_line().await.ok()??).ok()
}
