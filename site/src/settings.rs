//! The network's settings at this site.
//!
//! They may be long, so the docket has only their version. A site that lacks that one takes it from its ledger, or asks
//! its neighbour toward the leader, which answers once it has it. It asks again in each new view.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use ride_monitor::config::Settings;
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use crate::council::Council;
use crate::message::Message;
use crate::{Effect, Site};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum SettingsMessage {
    Wanted(NodeId),
    Here(u64, Arc<Settings>),
}

#[derive(Default)]
pub(crate) struct InForce {
    pub settings: Arc<Settings>,
    version: u64,
    /// The version that it last asked for, and that of the view in which it did.
    asked: (u64, u64),
    askers: BTreeSet<NodeId>,
}

impl Site {
    pub(crate) fn take_settings_message(&mut self, message: SettingsMessage, out: &mut Vec<Effect>) {
        match message {
            SettingsMessage::Wanted(asker) => _ = self.in_force.askers.insert(asker),
            SettingsMessage::Here(version, settings) => self.put_in_force(version, settings, out),
        }
    }

    pub(crate) fn follow_settings(&mut self, out: &mut Vec<Effect>) {
        let wanted = self.core.docket.settings;
        if self.in_force.version != wanted
            && let Some(ledger) = self.council.as_ref().and_then(Council::ledger)
        {
            self.put_in_force(ledger.head.docket.settings, ledger.head.settings.clone(), out);
        }
        let (own, view, me) = (&mut self.in_force, &self.core.view, self.core.me());
        if own.version == wanted {
            for asker in mem::take(&mut own.askers) {
                let answer = SettingsMessage::Here(wanted, own.settings.clone());
                self.core.outbox.route(asker, Message::Settings(answer));
            }
        } else if self.membership.is_member()
            && mem::replace(&mut own.asked, (wanted, view.version())) != own.asked
            && let Some(hop) = view.next_hop(me, view.leader())
        {
            self.core.outbox.route(hop, Message::Settings(SettingsMessage::Wanted(me)));
        }
    }

    fn put_in_force(&mut self, version: u64, settings: Arc<Settings>, out: &mut Vec<Effect>) {
        if version != self.core.docket.settings || version == self.in_force.version {
            return;
        }
        let tags = &self.core.config.me.tags;
        let plug_ins = settings.plug_ins.iter().filter(|plug_in| plug_in.tags.admit(tags)).cloned().collect();
        out.push(Effect::Sense { interval: settings.interval, plug_ins });
        self.lookout.follow(&settings, tags);
        (self.in_force.version, self.in_force.settings) = (version, settings);
    }
}
