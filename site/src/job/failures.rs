//! What a job tells of its failures: a few in full, and counts of all by cause. Both are bounded, and the same
//! functions serve a site, each step of a wave, and the origin.

use ride_closure::RuleId;

use crate::{Failure, Toll};

/// So many of the first are listed whatever they are.
const FIRST_MAX: usize = 20;
/// After those, only what is new: a rule's first few, and the first of each of its causes.
const FIRST_OF_RULE_MAX: usize = 3;
const LISTED_OF_RULE_MAX: usize = 25;
const LISTED_MAX: usize = 60;
/// A cause may name its closure's files, and then no two are equal.
const CAUSES_OF_RULE_MAX: usize = 8;

/// Tolerated failures have room of their own, so a job that has failed always lists a reason.
pub(super) fn list(listed: &mut Vec<Failure>, more: impl IntoIterator<Item = Failure>) {
    for failure in more {
        let alike = || listed.iter().filter(|other| other.tolerated == failure.tolerated);
        let of_rule = || alike().filter(|other| other.rule == failure.rule);
        let is_new = match of_rule().count() {
            ..FIRST_OF_RULE_MAX => true,
            LISTED_OF_RULE_MAX.. => false,
            _ => of_rule().all(|other| other.fault.cause != failure.fault.cause),
        };
        if alike().count() < if is_new { LISTED_MAX } else { FIRST_MAX } {
            listed.push(failure);
        }
    }
}

pub(super) fn count(tolls: &mut Vec<(RuleId, Toll)>, more: impl IntoIterator<Item = (RuleId, Toll)>) {
    for (rule, mut toll) in more {
        let of_rule = || tolls.iter().filter(|(other, _)| *other == rule).map(|(_, toll)| toll);
        if of_rule().count() >= CAUSES_OF_RULE_MAX && of_rule().all(|other| other.cause != toll.cause) {
            toll.cause = None;
        }
        let is_same = |other: &Toll| other.cause == toll.cause && other.tolerated == toll.tolerated;
        match tolls.iter_mut().find(|(of, other)| *of == rule && is_same(other)) {
            Some((_, sum)) => sum.count = sum.count.saturating_add(toll.count),
            None => tolls.push((rule, toll)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Fault;

    fn failure(rule: RuleId, cause: &str, tolerated: bool) -> Failure {
        let [results, closure, node] = Default::default();
        Failure { results, closure, node, tries: 1, fault: Fault::new(cause), rule, tolerated, script: None }
    }

    #[test]
    fn a_flood_of_failures_leaves_room_for_one_of_another_kind() {
        let mut listed = Vec::new();
        list(&mut listed, (0..1000).map(|n| failure(n, "exit status 1", true)));
        list(&mut listed, (0..1000).map(|n| failure(0, &format!("the code did not write out{n}"), false)));
        list(&mut listed, [failure(1, "killed by SIGSEGV", false)]);
        assert_eq!(listed.len(), LISTED_MAX + LISTED_OF_RULE_MAX + 1);
        assert_eq!(listed.last(), Some(&failure(1, "killed by SIGSEGV", false)));
    }

    #[test]
    fn causes_that_all_differ_are_counted_together() {
        let mut tolls = Vec::new();
        let toll =
            |n| Toll { cause: Some(format!("{n}")), tolerated: false, count: 1, example: String::new() };
        count(&mut tolls, (0..1000).map(|n| (0, toll(n % 100))));
        let counts = Vec::from_iter(tolls.iter().map(|(_, toll)| toll.count));
        assert_eq!(counts, [10, 10, 10, 10, 10, 10, 10, 10, 920]);
    }
}
