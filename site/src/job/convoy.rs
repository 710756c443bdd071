//! Wide gathers in a large network. Their entries are joined at each hop, so that the decider gets a few long messages
//! from its neighbours, and not one from every closure.

use ride_closure::{Binding, Name, RuleId};
use ride_index::Port;
use ride_overlay::{Convoys, NodeId};
use serde::{Deserialize, Serialize};

use super::work::BLOCK_OVERHEAD_BYTES;
use super::{Env, Job};
use crate::Block;
use crate::message::JobMessage;

/// A longer message would keep its link from carrying anything else.
const MESSAGE_BYTES_MAX: u64 = 1 << 20;

/// One input of one binding, with its decider and the row that its entries count as work of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Gather {
    pub home: NodeId,
    pub maker: RuleId,
    pub port: Port,
    pub binding: Binding,
}

/// A block of `None` is a skipped one.
type Entry = (Name, Option<Block>);

pub(super) type Entries = Convoys<Gather, Entry>;

impl Job {
    pub(super) fn send_entry(&mut self, gather: Gather, name: Name, block: Option<Block>) {
        self.tally.of(gather.maker).opened += 1;
        self.convoys.add(gather, vec![(name, block)]);
    }

    pub(super) fn take_entries(&mut self, env: &mut Env<'_>, gather: Gather, entries: Vec<Entry>) {
        if gather.home != env.me {
            return self.convoys.add(gather, entries);
        }
        for (name, block) in entries {
            self.deliver(env, gather.port, gather.binding.clone(), Some(name), block);
            self.tally.of(gather.maker).closed += 1;
        }
    }

    /// A frozen site holds none back, since a checkpoint waits only for those that have been sent.
    pub(super) fn pass_entries(&mut self, env: &mut Env<'_>) {
        for (gather, mut entries) in
            if self.frozen { self.convoys.take_all() } else { self.convoys.take_due(env.now) }
        {
            let hop = self.roster.next_hop(env.me, gather.home).unwrap_or(gather.home);
            while !entries.is_empty() {
                let mut bytes = 0;
                let first = entries.iter().rposition(|(_, block)| {
                    bytes += BLOCK_OVERHEAD_BYTES + block.as_ref().map_or(0, Block::carried_bytes);
                    bytes > MESSAGE_BYTES_MAX
                });
                let part = match first {
                    Some(first) => entries.split_off(first),
                    None => std::mem::take(&mut entries),
                };
                env.route(self.id, hop, JobMessage::Entries(Box::new(gather.clone()), part));
            }
        }
    }
}
