//! A job's chronicles count what its drivers ran: all of it in a calm world, never more, and after one crash all but
//! the last moments of that node.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Checker, Violations};
use crate::Harm;
use crate::world::{Terminal, World};

/// The longest that a page waits, and its way to the second node.
const LOSS_MAX: Duration = Duration::from_millis(2500);

pub fn check(world: &World, terminal: &Terminal, found: &mut Violations) {
    let (Some(job), Some(books)) = (terminal.job, &terminal.usage) else { return };
    let mut complain =
        |what: String| found.add(Checker::Usage, format!("the chronicles of job {job} {what}"));
    let (chronicles, blows) = (books.open(job).0, &world.storm.blows[..]);
    let is_calm = blows.is_empty() && world.nodes.iter().all(|node| !node.member.is_transient());
    let crash = match blows {
        [blow] if blow.harm == Harm::Crash && blow.nodes.len() == 1 => Some((blow.nodes[0], blow.at)),
        _ => None,
    };
    // With fewer, or with nodes that come and go, the node may have been alone in the job.
    let has_second =
        terminal.first_view.as_ref().is_some_and(|view| view.members().len() >= 3 && !view.is_large());
    let crash = crash.filter(|_| has_second && world.nodes.iter().all(|node| !node.member.is_transient()));

    let [mut ran, mut owed, mut counted] = [(); 3].map(|()| vec![0; world.nodes.len()]);
    for run in world.history.job(job).runs.values().flatten() {
        let is_safe =
            |end| is_calm || crash.is_some_and(|(node, at)| node != run.node || end + LOSS_MAX < at);
        ran[run.node] += 1;
        owed[run.node] += u64::from(run.ended_at.is_some_and(is_safe));
    }
    world.gangs.mates_of(job).for_each(|node| ran[node] += 1);
    for chronicle in &chronicles {
        let in_slots = chronicle.spans.iter().filter(|span| span.slot.is_some());
        counted[world.positions[&chronicle.stay.0]] += in_slots.map(|span| span.sums.tries()).sum::<u64>();
        // A driver gives all of a closure's time as its CPU time.
        if let Some(span) = chronicle.spans.iter().find(|span| span.sums.usage.cpu > span.sums.run) {
            complain(format!("have more CPU time than run time in {span:?}"));
        }
    }
    for node in (0..world.nodes.len()).filter(|&node| !(owed[node]..=ran[node]).contains(&counted[node])) {
        complain(format!(
            "count {} tries at node-{node}, which ran {} and owes {}",
            counted[node], ran[node], owed[node]
        ));
    }

    let singles =
        || chronicles.iter().flat_map(|chronicle| &chronicle.spans).filter(|span| span.single.is_some());
    let ends = BTreeSet::from_iter(singles().map(|span| (span.sequel.anchor, span.sequel.at)));
    for (span, cause) in singles().filter_map(|span| Some((span, span.single.as_ref()?.cause))) {
        if cause.at > span.sequel.at
            || (is_calm && cause.anchor != 0 && !ends.contains(&(cause.anchor, cause.root())))
        {
            complain(format!("lack the cause of {span:?}, or have it later"));
        }
    }
}
