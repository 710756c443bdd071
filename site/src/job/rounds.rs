//! Rounds: a call goes down the job's tree, and once a site and all below it have done what it asks, their sum goes
//! up. The origin has one round or one wave under way at a time.

use std::collections::BTreeSet;

use ride_closure::{Plan, RuleId};
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::checkpoint::Part;
use super::{Env, Job};
use crate::message::JobMessage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    /// Send receipts, running attempts and blocks to their homes.
    Gather,
    /// Say whether those have arrived. These rules have receipts.
    Settle(Vec<RuleId>),
    /// These rules' closures are to look for a receipt.
    Recall(Vec<RuleId>),
    /// Say how large a checkpoint would be.
    Weigh,
    /// Begin nothing more, and count the messages.
    Freeze,
    /// Give a part of the checkpoint of this epoch, and hold its blocks.
    Capture(u64),
    Thaw,
    /// The checkpoint's blocks are with their keepers.
    LetGo,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sum {
    pub(super) recalled: BTreeSet<RuleId>,
    /// In names, bindings and closures.
    pub(super) weight: u64,
    pub(super) stored_bytes: u64,
    pub(super) sent: u64,
    pub(super) received: u64,
    pub(super) unfiled: u64,
    pub(super) part: Part,
}

impl Sum {
    pub fn fits(&self, plan: &Plan) -> bool {
        self.part.fits(plan)
    }

    fn merge(&mut self, other: Self) {
        self.recalled.extend(other.recalled);
        self.weight = self.weight.saturating_add(other.weight);
        self.stored_bytes = self.stored_bytes.saturating_add(other.stored_bytes);
        self.sent = self.sent.wrapping_add(other.sent);
        self.received = self.received.wrapping_add(other.received);
        self.unfiled = self.unfiled.wrapping_add(other.unfiled);
        self.part.merge(other.part);
    }
}

impl Job {
    pub(super) fn take_call(&mut self, env: &mut Env<'_>, call: Call) {
        for &child in self.tree.ask() {
            env.send(self.id, child, JobMessage::Call(call.clone()));
        }
        let mut sum = Sum::default();
        match &call {
            Call::Gather => self.gather(env),
            Call::Settle(_) => {}
            Call::Recall(rules) => self.recall_for(rules),
            Call::Weigh => (sum.weight, sum.stored_bytes) = (self.weight(), self.holdings.live_bytes()),
            Call::Freeze => self.frozen = true,
            Call::Capture(epoch) => sum.part = self.capture(env, *epoch),
            Call::Thaw => {
                self.frozen = false;
                self.take_in_joiners(env);
                self.take_outcomes(env);
            }
            Call::LetGo => self.let_go(env),
        }
        self.round = Some(Box::new((call, sum)));
    }

    pub(super) fn take_sum(&mut self, from: NodeId, sum: Sum) {
        if let Some(round) = &mut self.round
            && self.tree.answered(from)
        {
            round.1.merge(sum);
        }
    }

    pub(super) fn round_is_done(&self) -> bool {
        self.round.is_some() && self.tree.all_answered() && !self.recalls.is_reading
    }

    pub(super) fn pass_rounds(&mut self, env: &mut Env<'_>) {
        let done = self.round_is_done();
        let Some((call, mut sum)) = self.round.take_if(|_| done).map(|round| *round) else { return };
        let (recalled, sent, received) = (self.recalls.take_found(), env.sent, self.received);
        sum.merge(Sum { recalled, sent, received, unfiled: self.recalls.unfiled, ..Sum::default() });
        match (self.tree.parent(), &call) {
            (Some(parent), _) => env.send(self.id, parent, JobMessage::Sum(Box::new(sum))),
            (None, Call::Gather | Call::Settle(_) | Call::Recall(_)) => self.recalled_all(env, call, sum),
            (None, _) => self.go_on_checkpointing(env, call, sum),
        }
    }
}
