//! `each`: one command for each file or line, as a job with no program.

mod args;
mod lines;
mod outlet;
mod plan;
mod printer;
mod template;

use ride_node::ticket_path;
use ride_site::{Counts, JobStatus, Progress};

pub use self::args::{Args, time_limit};
pub use self::outlet::{Outlet, Stream};
pub use self::printer::{Printer, STREAMS, stream_of};
use crate::args::{Place, RunSize};
use crate::contact::Contact;
use crate::error::{Error, Exit, Result};
use crate::submit::{self, Order};
use crate::target;

/// What such a job has for its program's file.
const FILE: &str = "<each>";

pub async fn each(place: &Place, args: Args, json: bool) -> Result<()> {
    let (program, keys) = plan::make(&args)?;
    let printer = (!args.flags.dry_run).then(|| Printer::new(keys, args.save.is_some(), json));
    let order = Order { program, flags: &args.flags, printer, tap: None };
    match network(place, args.local, &args.size).await? {
        Some(contact) => submit::submit_to(contact, place, order, false, json).await,
        None => submit::run_here(place, order, &args.size, None, None, json).await,
    }
}

/// The node that other commands would ask, if the job is to run there.
pub async fn network(place: &Place, is_local: bool, size: &RunSize) -> Result<Option<Contact>> {
    let has_node = |dir: &std::path::Path| ticket_path(dir).exists();
    let is_named = place.ticket.is_some() || place.dir.as_deref().is_some_and(has_node);
    if is_local || size.nodes.is_some() || size.slots.is_some() {
        if is_named {
            return Err(Error::refused("--slots, --nodes and --local are for a run on this machine")
                .advise("the nodes of a joined network have slots of their own"));
        }
        return Ok(None);
    }
    let is_implied = target::ticket(place).is_some()
        || target::implied_dir(place).is_some_and(|dir| has_node(dir.as_ref()));
    match target::node(place).await {
        Ok(contact) => Ok(Some(contact)),
        Err(error) if is_named => Err(error),
        Err(error) if error.exit == Exit::NoNode && !is_implied => Ok(None),
        Err(error) => Err(error.advise("--local runs the job on this machine")),
    }
}

/// The progress of a job of `each` as its user sees it, who wrote no rules: it counts only commands, and has only the
/// saves that are files. That of any other job stays as it is.
pub fn recast(mut progress: Progress) -> Progress {
    let status = &mut progress.status;
    if status.file != FILE {
        return progress;
    }
    progress.saves.retain(|save| printer::stream_of(&save.path).is_none());
    let failures = status.failures.iter_mut().map(|failure| (&mut failure.results, &mut failure.closure));
    let foreseen = status.foreseen.iter_mut().map(|foreseen| (&mut foreseen.results, &mut foreseen.closure));
    for (results, closure) in failures.chain(foreseen) {
        keep_first(results);
        if closure.starts_with(&format!("{FILE} with line = ")) {
            closure.truncate(closure.rfind(&format!(", {} = ", lines::KEY)).unwrap_or(closure.len()));
        }
    }
    let loads = status.rules.get(1).and_then(|loads| loads.total);
    count_only_commands(status);
    if let Some(commands) = status.rules.first_mut() {
        commands.causes.iter_mut().for_each(|toll| keep_first(&mut toll.example));
        commands.total = commands.total.or(loads);
    }
    progress
}

/// Leaves out all rules but the first.
pub fn count_only_commands(status: &mut JobStatus) {
    status.rules.truncate(1);
    if let Some(commands) = status.rules.first() {
        // Loads and saves all run at the job's origin, and outnumber the commands.
        let chores = status.closures.ran.saturating_sub(commands.closures.ran);
        if let Some((_, ran)) = status.nodes.iter_mut().max_by_key(|(_, ran)| *ran) {
            *ran = ran.saturating_sub(chores);
        }
        status.closures = Counts { failed: status.closures.failed, ..commands.closures };
    }
}

/// A command is called by the first of its results.
fn keep_first(results: &mut String) {
    results.truncate(results.find(" Stderr.").unwrap_or(results.len()));
}
