//! A job's part in reserving and running its [`Gang`].
//!
//! The closure waits at the origin, which chooses a team (`recruiting`). The chosen nodes hoard their portions, and tell
//! the origin what they have (`enlistment`). When all have enough, the captain gets the closure, and the team takes its
//! berths and starts (`duty`). If that fails, or a node is lost, the closure goes back to the origin for another *round*.
//!
//! No gang keeps a berth while it waits for slots, and hoards have one order on all nodes. So gangs never deadlock.

mod duty;
mod enlistment;
mod recruiting;

use std::time::Duration;

use ride_closure::RuleId;
use ride_overlay::{NodeId, Time};
use serde::{Deserialize, Serialize};

pub(super) use self::duty::Duty;
use self::enlistment::{Enlistment, Vacancy};
use self::recruiting::Recruiting;
use super::work::{Action, Closure, Course};
use super::{Env, Job};
use crate::message::JobMessage;
use crate::{Block, Fault, Gang, Made, Portion, Rendezvous};

const RULE: RuleId = 0;

/// What is allowed for the way of a node's word to the origin, and on to the rest of the team.
const TRANSIT: Duration = Duration::from_millis(250);

/// Its generation, and its number there.
type Round = (u64, u32);

/// What lasts for one generation.
#[derive(Default)]
pub(super) struct Ganging {
    recruiting: Recruiting,
    enlistment: Option<Enlistment>,
    has_reported: bool,
    /// Whether a message has come since it last spoke.
    is_stirred: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum GangMessage {
    /// To the origin: the closure needs a team.
    Ready(Box<Closure>),
    /// To the origin: a joiner takes part in the job.
    Joined(NodeId),
    /// From the origin: tell what you have, and hoard so many slots. `start` is how long the whole gang may yet have to
    /// wait, by the time limits of what runs.
    Summons {
        round: Round,
        slots: u32,
        start: Option<Duration>,
    },
    Vacancy(Round, NodeId, Vacancy),
    /// From the origin, to a node that is not in the team.
    Dismissal(Round),
    /// Take a berth: from the origin to the captain with the closure, and from that to its mates. `starts` counts the
    /// earlier teams that began to run.
    Take {
        round: Round,
        portions: Vec<Portion>,
        starts: u32,
        closure: Option<Box<Closure>>,
    },
    /// To the captain: a mate has its berth and its files.
    Held(Round),
    /// To the origin: so have all.
    Manned(Round),
    /// To a mate: start.
    Meet(Round, Rendezvous),
    Met(Round),
    /// To the captain: a mate has given up its berth. With a fault, the gang fails.
    Quit(Round, Option<Fault>),
}

impl Job {
    fn gang(&self) -> Option<&Gang> {
        self.admission.terms.gang.as_ref()
    }

    pub(super) fn is_gang(&self, closure: &Closure) -> bool {
        closure.rule == RULE && self.gang().is_some()
    }

    /// Takes the place of the queue for the gang's closure.
    pub(super) fn call_up(&mut self, env: &mut Env<'_>, closure: Closure) {
        if closure.course == Course::Mate {
            return;
        }
        match self.dispatch.duty.as_mut().and_then(Duty::take_fault) {
            Some(fault) => self.give_up(env, Closure { tries: 1, ..closure }, fault),
            None => self.tell_origin(env, GangMessage::Ready(Box::new(closure))),
        }
    }

    pub(super) fn take_gang_message(&mut self, env: &mut Env<'_>, message: GangMessage) {
        self.queue.ganging.is_stirred = true;
        match message {
            _ if self.gang().is_none() => {}
            GangMessage::Ready(closure) => self.begin_round(env, *closure),
            GangMessage::Joined(node) => self.queue.ganging.recruiting.welcome(node),
            // The captain's word has overtaken it.
            GangMessage::Summons { round, .. } if self.has_duty_in(round) => {}
            GangMessage::Summons { round, slots, start } => self.enlist(env, round, slots, start),
            GangMessage::Vacancy(round, node, vacancy) => {
                self.queue.ganging.recruiting.note(env.now, round, node, vacancy)
            }
            GangMessage::Dismissal(round) => self.discharge(round),
            GangMessage::Take { round, portions, starts, closure } => {
                self.take_duty(env, round, portions, starts, closure.map(|closure| *closure))
            }
            GangMessage::Held(round) => self.count_held(env, round),
            GangMessage::Manned(round) => self.queue.ganging.recruiting.end(round),
            GangMessage::Meet(round, rendezvous) => self.meet(round, rendezvous),
            GangMessage::Met(round) => self.count_met(round),
            GangMessage::Quit(round, fault) => self.lose_mate(env, round, fault),
        }
    }

    /// Once the site has started what it can.
    pub(super) fn converse_for_gang(&mut self, env: &mut Env<'_>) {
        self.queue.ganging.is_stirred = false;
        if self.gang().is_none() {
            return;
        }
        if !self.is_home && !std::mem::replace(&mut self.queue.ganging.has_reported, true) {
            self.tell_origin(env, GangMessage::Joined(env.me));
        }
        self.report_duty(env);
        self.report_vacancy(env);
        self.recruit(env);
    }

    pub(super) fn gang_deadline(&self, now: Time) -> Option<Time> {
        let Ganging { recruiting, enlistment, is_stirred, .. } = &self.queue.ganging;
        let told = enlistment.as_ref().and_then(|enlistment| enlistment.deadline(now));
        [is_stirred.then_some(now), recruiting.deadline(now), told].into_iter().flatten().min()
    }

    /// The fault that the gang's closure has told of in its [`Gang::FAILURE`].
    pub(super) fn told_failure(&self, closure: &Closure, made: &[Made]) -> Option<Fault> {
        self.gang_failure(made).filter(|_| closure.rule == RULE)
    }

    /// The same for results that may be the gang's.
    pub(super) fn gang_failure(&self, made: &[Made]) -> Option<Fault> {
        let plan = self.gang().map(|_| &self.wiring.plan)?;
        plan.rules[RULE].results.iter().zip(made).find_map(|(result, made)| match made {
            Made::One(Block::Inline { bytes, .. })
                if plan.families[result.template.family.0 as usize] == Gang::FAILURE =>
            {
                Some(Fault::new(String::from_utf8_lossy(bytes)))
            }
            _ => None,
        })
    }

    fn mates_closure(&self) -> Closure {
        let closure =
            Closure::new((RULE, None), self.wiring.plan.rules[RULE].unbound(), Action::without_inputs());
        Closure { course: Course::Mate, ..closure }
    }

    fn tell_origin(&self, env: &mut Env<'_>, message: GangMessage) {
        self.tell_node(env, self.admission.origin, message);
    }

    fn tell_node(&self, env: &mut Env<'_>, node: NodeId, message: GangMessage) {
        env.route(self.id, node, JobMessage::Gang(Box::new(message)));
    }
}

impl GangMessage {
    /// The closure that it carries.
    pub fn closure(&self) -> Option<&Closure> {
        match self {
            Self::Ready(closure) | Self::Take { closure: Some(closure), .. } => Some(closure),
            _ => None,
        }
    }
}
