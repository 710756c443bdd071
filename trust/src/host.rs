//! Volunteers' machines, as the network knows them.

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

/// A volunteer's machine. The hello proves both parts, but anyone with the invitation can make new identities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Host {
    pub invitation: u64,
    pub id: NodeId,
}

/// What a host says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub name: String,
    /// Such as `linux-x86_64`.
    pub platform: String,
    pub slots: u32,
}

/// The host that made a result, where receipts and counts have the node that ran the closure. An id has 48 bits, and
/// this sets higher ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Maker {
    pub id: NodeId,
    pub is_checked: bool,
}

const LENT: u64 = 1 << 63;
const UNCHECKED: u64 = 1 << 62;

impl Maker {
    /// `None` for a member.
    pub fn of(NodeId(node): NodeId) -> Option<Self> {
        let id = NodeId(node & !(LENT | UNCHECKED));
        (node & LENT != 0).then_some(Self { id, is_checked: node & UNCHECKED == 0 })
    }

    pub fn as_node(self) -> NodeId {
        NodeId(self.id.0 | LENT | if self.is_checked { 0 } else { UNCHECKED })
    }

    /// What a node's closures are counted under. All hosts share two counts, since there may be very many.
    pub fn pool(node: NodeId) -> NodeId {
        Self::of(node).map_or(node, |maker| Self { id: NodeId(0), ..maker }.as_node())
    }

    /// The id of a member or a host, for people.
    pub fn show(node: NodeId) -> String {
        match Self::of(node) {
            None => node.to_string(),
            Some(Self { id, is_checked: true }) => format!("{id} (a volunteer)"),
            Some(Self { id, is_checked: false }) => format!("{id} (a volunteer, unchecked)"),
        }
    }
}
