//! What `--resume --dry-run` prints.

use ride_site::{Counts, Foreseen, JobState, JobStatus};
use serde_json::json;

use crate::error::{Error, Exit, Result};
use crate::output::{self, print, print_json};
use crate::summary;
use crate::text::{self, table};

/// Fails if the job would, as far as that shows without running any code.
pub fn report(status: &JobStatus, json: bool) -> Result<()> {
    let Counts { reused, foreseen, failed, skipped, .. } = status.closures;
    output::say(&summary::remainder(status));
    if status.state == JobState::Cancelled {
        return Err(Error::failed("the dry run was cancelled"));
    }
    let printed = if json {
        let closures =
            json!({ "would_run": foreseen, "reused": reused, "failed": failed, "skipped": skipped });
        print_json(&json!({ "state": status.state, "closures": closures, "would_run": status.foreseen }))
    } else {
        print(listing(status))
    };
    if status.state == JobState::Done { printed } else { Err(Error::silent(Exit::Failed)) }
}

fn listing(status: &JobStatus) -> String {
    let Counts { reused, foreseen, .. } = status.closures;
    let reused = format!("{} would be reused", text::count(reused, "closure"));
    if foreseen == 0 {
        return format!("dry run: no code would run; {reused}\n");
    }
    let row = |Foreseen { results, closure, why }: &Foreseen| [results, closure, why].map(String::clone);
    let mut listing = table(["RESULTS", "CLOSURE", "WHY"], status.foreseen.iter().map(row));
    if let more @ 1.. = foreseen.saturating_sub(status.foreseen.len() as u64) {
        listing += &format!("and {more} more\n");
    }
    let first = text::count(foreseen, "closure");
    listing
        + &format!(
            "dry run: {first} would run first, and then whatever reads a result that changes; {reused}\n"
        )
}
