//! A clerk's own process. It reports its folder, reads one [`Commission`], and reports the [`Outcome`], each as a line of JSON.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, process, thread};

use ride_monitor::notifications::Recipient;
use ride_node::{Client, Ticket};
use ride_site::{Reuse, Terms};
use ride_terminal::answers::{Choice, Contact, Error, Package, Result, Started, Wishes};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::STACK_BYTES;
use crate::problem::Problem;

pub const ARGUMENT: &str = "--as-clerk";
pub const MEMORY_BYTES_MAX: u64 = 4 << 30;
/// The part of its folder that has the uploaded files.
pub const FILES: &str = "files";
/// Its other threads may still be writing to the folder.
const REMOVAL_TRIES: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Commission {
    /// The account's.
    pub token: String,
    /// The node's folder.
    pub dir: PathBuf,
    pub deed: Deed,
}

#[derive(Serialize, Deserialize)]
pub enum Deed {
    Upload {
        name: String,
        version: String,
        program: Option<String>,
    },
    Start {
        name: String,
        version: Option<String>,
        sets: Vec<(String, String)>,
        terms: Box<Terms>,
        recipients: Vec<Recipient>,
        fail_fast: bool,
        reuse: Reuse,
    },
}

/// The API's answer, or a status and a cause.
pub type Outcome = std::result::Result<Value, (u16, String)>;

/// In a clerk it never returns.
pub fn clerk_if_asked() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let folder = settle(&arguments.next().unwrap_or_default());
    report(&folder.as_ref().map_err(ToString::to_string));
    let Ok(folder) = folder else { process::exit(1) };
    let mut lines = io::stdin().lines().map_while(io::Result::ok);
    if let Some(commission) = lines.next().and_then(|line| serde_json::from_str(&line).ok()) {
        let files = folder.join(FILES);
        thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.thread_stack_size(STACK_BYTES).enable_all().build();
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                runtime.as_ref().map(|runtime| runtime.block_on(carry_out(commission, &files)))
            }));
            // The node removes the folder when it hears of this.
            report(&());
        });
        lines.next();
    }
    let _ = (0..REMOVAL_TRIES).find(|_| ride_node::local::remove(&folder).is_ok());
    process::exit(0)
}

/// Takes on its limits, and gives the folder that is to have all its files.
fn settle(prefix: &std::ffi::OsStr) -> io::Result<PathBuf> {
    for (resource, most) in [(Resource::Data, MEMORY_BYTES_MAX), (Resource::Core, 0)] {
        // It fails only if the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    let folder =
        tempfile::Builder::new().prefix(prefix).permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
    fs::create_dir(folder.path().join(FILES))?;
    let _ = tempfile::env::override_temp_dir(folder.path());
    Ok(folder.keep())
}

async fn carry_out(Commission { token, dir, deed }: Commission, files: &Path) {
    let done = act(&token, deed, files).await;
    let started = match done {
        Ok(started) => started,
        Err(error) => {
            let Problem { status, message } = Problem::of_change(error);
            let message = message.replace(&format!("{}/", files.display()), "");
            return report(&Outcome::Err((status.as_u16(), message)));
        }
    };
    report(&Outcome::Ok(json!(started.as_ref().map(|started| json!({ "job": started.job.to_string() })))));
    // With the node's rights, since the job may outlast its user's session. The fence keeps it to these files.
    if let Some(started) = started.filter(|started| started.loads_later)
        && let Ok(client) = Client::by_dir(&dir).await
    {
        let _ = started.answer_loads(&Contact::only(client)).await;
    }
}

async fn act(token: &str, deed: Deed, files: &Path) -> Result<Option<Started>> {
    let token: Ticket = token.parse().map_err(Error::failed)?;
    let connect = async || Result::Ok(Contact::only(Client::by_ticket(&token).await?));
    match deed {
        Deed::Upload { name, version, program } => {
            let files = files.to_owned();
            let pack = move || Package::of(&top_of(&files), program.as_deref());
            let package = tokio::task::spawn_blocking(pack).await.map_err(Error::failed)??;
            package.upload(&connect().await?, &name, &version).await.map(|()| None)
        }
        Deed::Start { name, version, sets, terms, recipients, fail_fast, reuse } => {
            let wishes = Wishes { terms: *terms, recipients, fail_fast, reuse };
            Choice { name, version }.start(&connect().await?, sets, files, wishes).await.map(Some)
        }
    }
}

/// One uploaded archive or folder is the package, and else all the files are.
fn top_of(files: &Path) -> PathBuf {
    let entries = fs::read_dir(files).into_iter().flatten().flatten();
    match &Vec::from_iter(entries.map(|entry| entry.path()).take(2))[..] {
        [only] if only.is_dir() || only.extension().is_none_or(|end| end != "ride") => only.clone(),
        _ => files.to_owned(),
    }
}

fn report(value: &impl Serialize) {
    let _ = writeln!(io::stdout(), "{}", json!(value));
}
