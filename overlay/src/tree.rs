//! One node's place in a spanning tree, over which news is flooded and answers are summed.

use std::collections::BTreeSet;

use crate::{NodeId, View};

/// The tree is cut from one view and does not change with later ones, except that joiners are added as leaves.
#[derive(Debug)]
pub struct Tree {
    parent: Option<NodeId>,
    children: Vec<NodeId>,
    /// The first children are from the view; the rest joined later.
    founding: usize,
    awaited: BTreeSet<NodeId>,
}

impl Tree {
    pub fn new(view: &View, me: NodeId, root: NodeId) -> Self {
        let children = view.children(me, root);
        Self { parent: view.next_hop(me, root), founding: children.len(), children, awaited: BTreeSet::new() }
    }

    /// The place of a joiner.
    pub fn leaf(parent: NodeId) -> Self {
        Self { parent: Some(parent), children: Vec::new(), founding: 0, awaited: BTreeSet::new() }
    }

    pub fn parent(&self) -> Option<NodeId> {
        self.parent
    }

    pub fn children(&self) -> &[NodeId] {
        &self.children
    }

    /// Where a flood among the view's members goes on to, when it came from `from`.
    pub fn onward(&self, from: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        self.parent.iter().chain(&self.children[..self.founding]).copied().filter(move |&id| id != from)
    }

    /// Adds a joiner, which takes part from the next round on. Returns whether it is new.
    pub fn adopt(&mut self, joiner: NodeId) -> bool {
        let new = !self.children.contains(&joiner);
        self.children.extend(new.then_some(joiner));
        new
    }

    /// Begins a round, in place of any earlier one: gives the children to ask.
    pub fn ask(&mut self) -> &[NodeId] {
        self.awaited = self.children.iter().copied().collect();
        &self.children
    }

    /// Notes a child's answer. Returns whether one was awaited.
    pub fn answered(&mut self, child: NodeId) -> bool {
        self.awaited.remove(&child)
    }

    pub fn awaited(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.awaited.iter().copied()
    }

    pub fn all_answered(&self) -> bool {
        self.awaited.is_empty()
    }
}
