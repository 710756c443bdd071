//! Changes: what turns one view into the next. A large network passes these on instead of its whole view.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::{Member, NodeId, Roll, View};

/// A neighbour that is further behind gets the whole view.
const CHANGES_KEPT_MAX: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// The version that it applies to.
    base: u64,
    /// The next view, but its members are only the joiners.
    pub next: Roll,
    /// One that is also a joiner has started again.
    pub gone: Vec<NodeId>,
}

impl View {
    /// A change of nothing but the version, for the caller to add to.
    pub fn change_to(&self, version: u64) -> Change {
        Change {
            base: self.version(),
            next: Roll { version, ..self.with_members(Vec::new()) },
            gone: Vec::new(),
        }
    }

    pub fn after(&self, change: Arc<Change>) -> Self {
        let (gone, joiners) = (FxHashSet::from_iter(change.gone.iter().copied()), &change.next.members);
        let members = match self.is_large() {
            true => self.rearranged(&gone, joiners),
            false => {
                self.members().iter().filter(|m| !gone.contains(&m.id)).chain(joiners).cloned().collect()
            }
        };
        let mut view = Self::from(Roll { members, ..change.next.clone() });
        if view.is_large() {
            let earlier = &self.changes[self.changes.len().saturating_sub(CHANGES_KEPT_MAX)..];
            view.changes = earlier.iter().cloned().chain([change]).collect();
        }
        view
    }

    /// What has made this view of that of an earlier version, if it remembers.
    pub fn changes_since(&self, version: u64) -> Option<&[Arc<Change>]> {
        let first = self.changes.iter().position(|change| change.next.version > version)?;
        (self.changes[first].base == version).then(|| &self.changes[first..])
    }

    /// Applies those that it lacks, unless there is none or they do not follow on from it.
    pub fn catch_up(&self, changes: &[Arc<Change>]) -> Option<Self> {
        let mut lacking = changes.iter().filter(|change| change.next.version > self.version()).cloned();
        let first = lacking.next().filter(|first| first.base == self.version())?;
        Some(lacking.fold(self.after(first), |view, change| view.after(change)))
    }

    /// What a node needs to find its way back: itself, its neighbours and the voters. It has the version 0.
    pub fn excerpt(&self, id: NodeId) -> Self {
        let mut known = self.neighbours(id);
        known.extend(self.voters().iter().map(|voter| voter.id).chain([id]));
        known.sort();
        known.dedup();
        let members = known.into_iter().filter_map(|id| self.member(id).cloned()).collect();
        Roll { version: 0, ..self.with_members(members) }.into()
    }

    pub fn is_excerpt(&self) -> bool {
        self.version() == 0 && !self.members().is_empty()
    }

    /// Moves as few members as it can, since each that moves needs new links. One that starts again keeps its corner,
    /// a cluster's last member takes the corner of one that is gone, and the last cluster that of an empty one.
    fn rearranged(&self, gone: &FxHashSet<NodeId>, joiners: &[Member]) -> Vec<Member> {
        if gone.is_empty() {
            return [self.members(), joiners].concat();
        }
        let mut waiting = BTreeMap::from_iter(joiners.iter().map(|joiner| (joiner.id, joiner)));
        let mut clusters = Vec::new();
        for cluster in self.clusters() {
            let corners = cluster.iter().filter_map(|&id| self.member(id)).map(|member| {
                if !gone.contains(&member.id) {
                    return Some(member);
                }
                let is_back = waiting.get(&member.id).is_some_and(|joiner| joiner.cluster == member.cluster);
                is_back.then(|| waiting.remove(&member.id)).flatten()
            });
            clusters.push(Some(fill_holes(corners.collect())).filter(|members| !members.is_empty()));
        }
        fill_holes(clusters).into_iter().flatten().chain(waiting.into_values()).cloned().collect()
    }
}

fn fill_holes<T>(mut corners: Vec<Option<T>>) -> Vec<T> {
    for corner in (0..corners.len()).rev() {
        if corners[corner].is_none() {
            corners.swap_remove(corner);
        }
    }
    corners.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn large() -> View {
        View::new((0..256).map(|n| Member::example(n, &format!("c{}", n % 8))).collect())
    }

    fn without(view: &View, gone: impl IntoIterator<Item = u64>, joiners: &[Member]) -> View {
        let mut change = view.change_to(view.version() + 1);
        (change.gone, change.next.members) = (gone.into_iter().map(NodeId).collect(), joiners.to_vec());
        view.after(change.into())
    }

    /// The members that have a neighbour which they did not have.
    fn relinked(before: &View, after: &View) -> usize {
        let is_relinked =
            |id| after.neighbours(id).iter().any(|other| !before.neighbours(id).contains(other));
        after.members().iter().filter(|member| is_relinked(member.id)).count()
    }

    #[test]
    fn a_loss_gives_few_members_new_neighbours_and_a_restart_none() {
        let view = large();
        assert_eq!(relinked(&view, &without(&view, [3], &[])), 1 + 8);
        assert_eq!(relinked(&view, &without(&view, (2..256).step_by(8), &[])), 32 * (1 + 1));
        let again = Member { boot: 2, ..Member::example(3, "c3") };
        let restarted = without(&view, [3], std::slice::from_ref(&again));
        assert_eq!((relinked(&view, &restarted), restarted.member(NodeId(3))), (0, Some(&again)));
    }

    #[test]
    fn changes_bring_any_view_since_their_first_up_to_date() {
        let first = large();
        let second = without(&first, [7, 100], &[]);
        let third = without(&second, [8], &[Member::example(300, "new")]);
        let changes = third.changes_since(first.version()).unwrap();
        for view in [&first, &second] {
            assert_eq!(view.catch_up(changes).unwrap().members(), third.members());
        }
        assert!(third.catch_up(changes).is_none() && first.catch_up(&changes[1..]).is_none());
        assert!(third.changes_since(0).is_none());
    }
}
