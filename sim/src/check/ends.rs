//! Liveness: the survivors finish every job, become members, answer every request, and leave nothing behind.

use ride_site::{Book, JobState, JobStatus};

use super::{Checker, Violations};
use crate::world::{Errand, Phase, World};

impl World<'_> {
    /// The blocks and jobs' books that survivors have.
    pub fn leftovers(&self) -> impl Iterator<Item = String> {
        self.survivors().flat_map(|node| {
            let disk = &self.nodes[node].disk;
            let books = disk
                .books()
                .filter(|(book, _)| matches!(book, Book::Record(_) | Book::Receipts(..) | Book::Usage(_)));
            let books = books.map(move |(book, _)| format!("node-{node} is left with the book {book}"));
            disk.blocks.keys().map(move |block| format!("node-{node} is left with {block:?}")).chain(books)
        })
    }

    /// Names what a world that has stopped moving still lacks.
    pub fn explain_hang(&mut self) {
        let mut found = Vec::new();
        for node in self.survivors() {
            let process = &self.nodes[node].process;
            if !self.is_in(node) {
                found.push((
                    Checker::Members,
                    format!("node-{node} stays no member: {:?}", process.waits_for),
                ));
            }
        }
        for (position, terminal) in self.terminals.iter().enumerate() {
            let Some(errand) = terminal.errands.first() else { continue };
            let status = terminal.status.as_ref();
            let place = format!("terminal {position} at {:?}, after {:?},", terminal.node, terminal.setback);
            match status {
                Some(status) if !status.state.has_ended() => {
                    let open = status.rules.iter().filter(|rule| !rule.complete).map(|rule| rule.line);
                    let JobStatus { job, state, closures, remark, .. } = status;
                    let what = format!(
                        "{place} sees job {job} stay {state:?} on lines {:?} with {closures:?}, remarking {remark:?}",
                        open.collect::<Vec<_>>()
                    );
                    let survived = !self.storm.blows.is_empty();
                    found.push((if survived { Checker::Survives } else { Checker::Ends }, what.clone()));
                    found.extend((survived && remark.is_none()).then_some((Checker::Ends, what)));
                }
                Some(_) if matches!(errand, Errand::Watch | Errand::Get(_)) => {
                    found.push((
                        Checker::Durable,
                        format!("{place} cannot read its job's outputs: {errand:?}"),
                    ));
                }
                None if matches!(errand, Errand::Get(_)) => {
                    found.push((Checker::Durable, format!("{place} cannot read the block that it put")));
                }
                _ => found.push((Checker::Ends, format!("{place} never gets its answer to {errand:?}"))),
            }
        }
        if self.phase == Phase::Clean && found.is_empty() {
            found.extend(self.leftovers().map(|what| (Checker::Stores, what)));
            found.extend(self.unanswered().map(|what| (Checker::Ends, what)));
        }
        found.into_iter().for_each(|(checker, what)| self.violations.add(checker, what));
    }
}

/// A job that has ended, and is not done, says why.
pub fn check_reasons(status: &JobStatus, found: &mut Violations) {
    let explained = match status.state {
        JobState::Stuck => !status.stuck.is_empty() && status.stuck.iter().all(|s| !s.waits_for.is_empty()),
        JobState::Failed => !status.failures.is_empty() || status.remark.is_some(),
        JobState::Waiting => status.remark.is_some(),
        JobState::Running | JobState::Suspended | JobState::Done | JobState::Cancelled => true,
    };
    if !explained {
        let JobStatus { job, state, stuck, .. } = status;
        found.add(Checker::Ends, format!("job {job} is {state:?} and does not say why: {stuck:?}"));
    }
}
