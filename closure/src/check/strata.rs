//! Strata: the groups of rules that depend on each other, in an order in which feeders come first.

use rustc_hash::FxHashMap;

use crate::{Rule, RuleId};

/// Fills in each rule's `stratum` and `recursive` from the feeders.
pub fn assign(rules: &mut [Rule]) {
    let components = components(rules);
    let mut order: Vec<RuleId> = (0..rules.len()).collect();
    order.sort_unstable_by_key(|&id| components[id]);
    // No feeder crosses levels, so each component lies in one. This has the latest of each level, and its stratum.
    let mut latest = FxHashMap::default();
    for id in order {
        let (rule, component) = (&mut rules[id], components[id]);
        let (last, stratum) = latest.entry(rule.within).or_insert((component, 0));
        *stratum += usize::from(std::mem::replace(last, component) != component);
        rule.stratum = *stratum;
        rule.recursive = rule.feeders.iter().flatten().any(|&feeder| components[feeder] == component);
    }
}

/// Tarjan's strongly connected components, with its own stack, since a chain may be as long as the program.
/// A component is numbered after all those that feed it.
fn components(rules: &[Rule]) -> Vec<usize> {
    const NONE: usize = usize::MAX;
    let (mut order, mut low) = (vec![NONE; rules.len()], vec![NONE; rules.len()]);
    let (mut strata, mut unplaced, mut path) = (vec![NONE; rules.len()], Vec::new(), Vec::new());
    let (mut visited, mut stratum) = (0, 0);
    for root in 0..rules.len() {
        if order[root] == NONE {
            path.push((root, rules[root].feeders.iter().flatten()));
        }
        while let Some((rule, edges)) = path.last_mut() {
            let rule = *rule;
            if order[rule] == NONE {
                (order[rule], low[rule]) = (visited, visited);
                visited += 1;
                unplaced.push(rule);
            }
            match edges.next() {
                Some(&feeder) if order[feeder] == NONE => {
                    path.push((feeder, rules[feeder].feeders.iter().flatten()))
                }
                Some(&feeder) if strata[feeder] == NONE => low[rule] = low[rule].min(order[feeder]),
                Some(_) => {}
                None => {
                    path.pop();
                    if let Some((reader, _)) = path.last() {
                        low[*reader] = low[*reader].min(low[rule]);
                    }
                    if low[rule] == order[rule] {
                        while let Some(member) = unplaced.pop_if(|member| order[*member] >= order[rule]) {
                            strata[member] = stratum;
                        }
                        stratum += 1;
                    }
                }
            }
        }
    }
    strata
}
