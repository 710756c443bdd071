//! A node's part in a team, from its berth to the end of its attempt.
//!
//! The captain's code starts when all mates have their berths, and tells where it listens. Then theirs start. From there
//! on a team needs no message, so it outlives its generation for as long as all its nodes are members.

use std::sync::Arc;

use super::{GangMessage, Round};
use crate::berths::{Order, Room};
use crate::job::work::Closure;
use crate::job::{Env, Job};
use crate::{AttemptId, Fault, Outcome, PlantedBug, Portion, Rendezvous, Team};

pub(in crate::job) struct Duty {
    round: Round,
    attempt: AttemptId,
    team: Team,
    /// The earlier teams that began to run.
    starts: u32,
    stage: Stage,
    /// At a mate that of its own attempt, and at the captain the first that a mate has told of.
    fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// So many mates have yet to tell the captain that they have their berths, and then that they have started.
    Manning(usize),
    Meeting(usize),
    /// A mate waits for its files, then for the rendezvous, and then starts.
    Fetching,
    Held,
    Starting,
    Running,
    /// A mate's code has ended well.
    Done,
}

impl Duty {
    pub(super) fn take_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }

    fn is_captain(&self) -> bool {
        self.team.position == 0
    }
}

impl Job {
    /// Only the captain gets the `closure`.
    pub(super) fn take_duty(
        &mut self,
        env: &mut Env<'_>,
        round: Round,
        portions: Vec<Portion>,
        starts: u32,
        closure: Option<Closure>,
    ) {
        let Some(position) = portions.iter().position(|portion| portion.node == env.me) else { return };
        let (captain, order) = (portions[0].node, Order::of(portions[position].slots));
        let lane = self.portion_lane(env.core, round);
        let Some(lane) =
            lane.filter(|&lane| env.core.berths.room(self.gang_petition(lane), &order) == Room::Enough)
        else {
            env.branch("a node refuses its portion");
            return match closure {
                Some(closure) => self.call_up(env, closure),
                None => self.tell_node(env, captain, GangMessage::Quit(round, None)),
            };
        };
        let berth = self.take_berth(env, self.gang_petition(lane), &order, 0, (true, None));
        self.discharge(round);
        let mates = if closure.is_some() { &portions[1..] } else { &[] };
        for mate in mates {
            self.tell_node(
                env,
                mate.node,
                GangMessage::Take { round, portions: portions.clone(), starts, closure: None },
            );
        }
        let stage = match closure {
            Some(_) if env.has_bug(PlantedBug::LoneCaptain) => Stage::Meeting(mates.len()),
            Some(_) => Stage::Manning(mates.len() + 1),
            None => Stage::Fetching,
        };
        let closure = closure.unwrap_or_else(|| Closure { trail: env.trail, ..self.mates_closure() });
        self.begin_attempt(env, closure, berth);
        let addresses =
            env.core.view.member(captain).map(|captain| captain.addresses.clone()).unwrap_or_default();
        let team = Team { portions, position, addresses, rendezvous: None };
        self.dispatch.duty =
            Some(Duty { round, attempt: AttemptId(env.core.attempts), team, starts, stage, fault: None });
        self.count_held(env, round);
    }

    /// What the attempt's code is told, once it may start.
    pub(in crate::job) fn team_of(&self, attempt: AttemptId) -> Option<Arc<Team>> {
        let duty = self.dispatch.duty.as_ref().filter(|duty| duty.attempt == attempt)?;
        matches!(duty.stage, Stage::Meeting(_) | Stage::Starting | Stage::Running)
            .then(|| Arc::new(duty.team.clone()))
    }

    /// The captain counts itself too.
    pub(super) fn count_held(&mut self, env: &mut Env<'_>, round: Round) {
        let Some(duty) = self.duty_in(round) else { return };
        match duty.stage {
            Stage::Manning(1) => {
                let mates = duty.team.portions.len() - 1;
                duty.stage = if mates == 0 { Stage::Running } else { Stage::Meeting(mates) };
                self.tell_origin(env, GangMessage::Manned(round));
            }
            Stage::Manning(left) => duty.stage = Stage::Manning(left - 1),
            _ => {}
        }
    }

    /// The captain's code has begun to listen.
    pub fn take_rendezvous(&mut self, env: &mut Env<'_>, attempt: AttemptId, rendezvous: Rendezvous) {
        let is_awaited = |duty: &&Duty| duty.attempt == attempt && matches!(duty.stage, Stage::Meeting(_));
        let Some(duty) = self.dispatch.duty.as_ref().filter(is_awaited) else { return };
        for mate in &duty.team.portions[1..] {
            self.tell_node(env, mate.node, GangMessage::Meet(duty.round, rendezvous));
        }
    }

    pub(super) fn meet(&mut self, round: Round, rendezvous: Rendezvous) {
        if let Some(duty) = self.duty_in(round).filter(|duty| duty.stage == Stage::Held) {
            (duty.stage, duty.team.rendezvous) = (Stage::Starting, Some(rendezvous));
        }
    }

    pub(super) fn count_met(&mut self, round: Round) {
        if let Some(Duty { stage, .. }) = self.duty_in(round)
            && let Stage::Meeting(left) = *stage
        {
            *stage = if left > 1 { Stage::Meeting(left - 1) } else { Stage::Running };
        }
    }

    pub(super) fn lose_mate(&mut self, env: &mut Env<'_>, round: Round, fault: Option<Fault>) {
        let Some(duty) = self.dispatch.duty.as_mut().filter(|duty| duty.round == round && duty.is_captain())
        else {
            return;
        };
        // Once the captain is being stopped, its mates may fail for that.
        if self.running.get(&duty.attempt).is_some_and(|attempt| !attempt.is_stopped()) {
            duty.fault = fault;
            self.interrupt(env);
        }
    }

    /// An attempt has ended, and was not stopped.
    pub(in crate::job) fn end_duty(&mut self, env: &Env<'_>, attempt: AttemptId, outcome: &Outcome) {
        let Some(duty) =
            self.dispatch.duty.as_mut().filter(|duty| duty.attempt == attempt && !duty.is_captain())
        else {
            return;
        };
        match outcome {
            Outcome::Made(_) => duty.stage = Stage::Done,
            Outcome::Failed(fault) | Outcome::Fatal(fault) | Outcome::NoRoom(fault) => {
                let cause = format!("its part on node {} failed: {}", env.core.config.me, fault.cause);
                duty.fault = Some(Fault { cause, output: fault.output.clone(), folder: None });
            }
            Outcome::Spoilt(_) | Outcome::Returned => {}
        }
    }

    /// Before the site starts anything: ends an attempt whose team has broken up, and tells the captain of one that is over.
    pub(in crate::job) fn tend_gang(&mut self, env: &mut Env<'_>) {
        self.renew_hoard(env);
        let Some(duty) = &self.dispatch.duty else { return };
        if let Some(attempt) = self.running.get(&duty.attempt) {
            let is_member = |portion: &Portion| {
                env.core.view.member(portion.node).is_some_and(|it| it.life() == portion.life)
            };
            // A mate that had not started is gone with its generation.
            let is_cut_short = matches!(duty.stage, Stage::Meeting(_))
                && (!self.is_live() || duty.round.0 != self.id.generation);
            let is_held_back = !attempt.has_started() && self.is_resting(env.core);
            if !attempt.is_stopped()
                && (is_cut_short || is_held_back || !duty.team.portions.iter().all(is_member))
            {
                env.branch("a team breaks up");
                self.interrupt(env);
            }
        }
        let over = self.dispatch.duty.take_if(|duty| !self.running.contains_key(&duty.attempt));
        if let Some(duty) = over.filter(|duty| !duty.is_captain() && duty.stage != Stage::Done) {
            self.tell_node(env, duty.team.portions[0].node, GangMessage::Quit(duty.round, duty.fault));
        }
    }

    pub(super) fn report_duty(&mut self, env: &mut Env<'_>) {
        let Some(duty) = &mut self.dispatch.duty else { return };
        let Some(attempt) = self.running.get(&duty.attempt) else { return };
        if attempt.has_started() {
            self.dispatch.gang_starts = duty.starts + 1;
        }
        let (captain, message);
        (duty.stage, captain, message) = match (duty.stage, duty.team.portions[0].node) {
            (Stage::Fetching, captain) if attempt.missing.is_empty() => {
                (Stage::Held, captain, GangMessage::Held(duty.round))
            }
            (Stage::Starting, captain) if attempt.has_started() => {
                (Stage::Running, captain, GangMessage::Met(duty.round))
            }
            _ => return,
        };
        self.tell_node(env, captain, message);
    }

    pub(super) fn has_duty_in(&self, round: Round) -> bool {
        self.dispatch.duty.as_ref().is_some_and(|duty| duty.round == round)
    }

    fn duty_in(&mut self, round: Round) -> Option<&mut Duty> {
        self.dispatch.duty.as_mut().filter(|duty| duty.round == round)
    }
}
