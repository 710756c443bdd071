//! Permits: how a quota of slots holds across nodes.
//!
//! A node starts a job's closure only within the permits that it has for that job, and keeps those for as long as nobody
//! else has more use for them. The leader asks all sites for their stakes, and sends its rulings with the next question.
//! It takes permits away at once, but gives them again only when a later answer shows them unused. So a node *occupies*
//! the greater of its permits and its running slots, and nothing is given that would make those exceed a quota.
//!
//! The answers are all that the leader knows. So a new one needs nothing from the old.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use crate::policy::Contender;
use crate::{Allotment, Limit, Lineup, Quota, Reason};

/// Of a user's jobs, the one that has had least of late gets the odd permit. A move leaves a permit unused for a moment,
/// so its holder keeps it until it is ahead by so much.
const MEMORY: Duration = Duration::from_secs(10);
const LEAD_MAX: Duration = Duration::from_millis(500);

/// One job's slots on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stake {
    pub permits: u32,
    /// With those of attempts that have outlived their generation.
    pub used: u32,
    /// How many it would use at once if it had the permits, and how many once others' closures have ended.
    pub at_once: u32,
    pub in_time: u32,
    /// The cores of the widest closure that waits.
    pub width: u32,
    /// How many all the jobs of its user could use at once.
    pub reach: u32,
}

/// One job on some sites.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    pub slots: u32,
    /// The slots that its queued work would take.
    pub ready: u64,
    /// The leader's own figure: its slot time of about the last [`MEMORY`].
    #[serde(skip)]
    pub recent: Duration,
    /// Whether it has had a slot or a volunteer since the last poll.
    pub has_worked: bool,
    /// Whether any site may still start its closures.
    pub is_awake: bool,
    /// The gravest that any site sees.
    pub reason: Option<Reason>,
    pub stakes: Vec<(NodeId, Stake)>,
}

/// The answers of some sites.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Turnout {
    pub jobs: BTreeMap<u64, Activity>,
    /// By user, the slot time since the last poll.
    pub usage: BTreeMap<String, Duration>,
    /// The slots that are still in use on each blocked node.
    pub blocked: BTreeMap<NodeId, u32>,
    /// Whether some site knows of a later epoch or leader.
    pub is_outdated: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rulings {
    /// Only those that change, by node and job.
    pub permits: BTreeMap<(NodeId, u64), u32>,
    pub jobs: BTreeMap<u64, Ruling>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ruling {
    /// Why some of its closures wait.
    pub reason: Option<Reason>,
    /// Whether a job of its user lacks permits, so that a node should say when it has some to spare.
    pub is_contested: bool,
    /// How many more slots its quotas would let its queued work have, if there were nodes for it.
    pub headroom: u32,
}

/// One job that needs permits, while its user's are dealt.
struct Hand<'a> {
    job: u64,
    allotment: &'a Allotment,
    activity: &'a Activity,
    targets: BTreeMap<NodeId, u32>,
    /// The sums of its targets, and of what it has now.
    dealt: u32,
    permits: u32,
}

/// What is left of one user's quotas. A lowered one may have less than nothing.
#[derive(Default)]
struct Room<'a>(BTreeMap<(&'a Limit, Option<u64>), i64>);

#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    AtOnce,
    InTime,
    /// A node keeps permits that nobody wants, so that it need not ask when work comes.
    Idle,
}

impl Stake {
    fn occupied(&self) -> u32 {
        self.permits.max(self.used)
    }

    /// Whether the leader, which was last `told` another stake, would now rule otherwise.
    pub fn is_news(&self, told: &Self, is_contested: bool) -> bool {
        let changes = [(self.at_once, told.at_once), (self.in_time, told.in_time)];
        let asks = changes.iter().any(|&(now, then)| now > then.max(self.permits));
        let spares = changes.iter().any(|&(now, then)| now < then.min(self.permits));
        let is_reshaped = self.width != told.width && self.in_time > self.used;
        asks || (is_contested && (spares || is_reshaped)) || self.occupied() < told.occupied()
    }

    /// The ranges of its slots that have this urgency, each wide enough for one closure.
    fn parts(&self, urgency: Urgency) -> impl Iterator<Item = (u32, u32)> + use<> {
        let width = self.width.max(1);
        let at_once = self.at_once.next_multiple_of(width).min(self.in_time);
        let (from, to) = match urgency {
            Urgency::AtOnce => (0, at_once),
            Urgency::InTime => (at_once, self.in_time),
            Urgency::Idle => (self.in_time, self.permits),
        };
        (from..to).step_by(width as usize).map(move |start| (start, width.min(to - start)))
    }
}

impl Turnout {
    pub fn merge(&mut self, other: Self) {
        for (job, more) in other.jobs {
            let sum = self.jobs.entry(job).or_default();
            sum.slots = sum.slots.saturating_add(more.slots);
            sum.ready = sum.ready.saturating_add(more.ready);
            sum.has_worked |= more.has_worked;
            sum.is_awake |= more.is_awake;
            sum.reason = sum.reason.take().into_iter().chain(more.reason).min();
            sum.stakes.extend(more.stakes);
        }
        for (user, time) in other.usage {
            let sum = self.usage.entry(user).or_default();
            *sum = sum.saturating_add(time);
        }
        self.blocked.extend(other.blocked);
        self.is_outdated |= other.is_outdated;
    }

    /// Takes over from the turnout that came so long `before` it.
    pub fn follow(&mut self, last: &Self, before: Duration) {
        for (job, activity) in &mut self.jobs {
            let Some(Activity { recent, slots, .. }) = last.jobs.get(job) else { continue };
            let sum = recent.saturating_add(before.saturating_mul(*slots));
            activity.recent = sum.div_f64(1.0 + before.div_duration_f64(MEMORY));
        }
    }

    /// It must be that of all sites, under this lineup's epoch.
    pub fn rule(&self, lineup: &Lineup) -> Rulings {
        let (mut rulings, mut users) = (Rulings::default(), BTreeMap::<_, Vec<_>>::new());
        for (&job, activity) in &self.jobs {
            let Some(allotment) = lineup.jobs.get(&job) else { continue };
            rulings.jobs.insert(job, Ruling { reason: activity.reason.clone(), ..Ruling::default() });
            if !allotment.slot_limits.is_empty() {
                let permits = activity.stakes.iter().map(|(_, stake)| stake.permits).sum();
                let hand = Hand { job, allotment, activity, targets: BTreeMap::new(), dealt: 0, permits };
                users.entry(&allotment.rank.user).or_default().push(hand);
            }
        }
        for mut hands in users.into_values() {
            deal(&mut hands, &mut rulings);
            move_permits(&hands, &mut rulings);
            find_headroom(&hands, &mut rulings);
        }
        rulings
    }
}

impl Rulings {
    /// Whether the sites should hear of these soon, when they have last heard of the `others`.
    pub fn differ_from(&self, others: &Self) -> bool {
        let is_same = |(job, ruling): (&u64, &Ruling)| {
            let other = others.jobs.get(job).cloned().unwrap_or_default();
            (&ruling.reason, ruling.is_contested) == (&other.reason, other.is_contested)
        };
        !self.permits.is_empty() || !self.jobs.iter().all(is_same)
    }
}

impl Hand<'_> {
    fn contender(&self) -> Contender<'_> {
        let lead = if self.dealt < self.permits { LEAD_MAX } else { Duration::ZERO };
        let job_has = (self.dealt, self.activity.recent + LEAD_MAX - lead);
        Contender { job: self.job, rank: &self.allotment.rank, user_has: Default::default(), job_has }
    }

    /// What it asks for with this urgency. Wide closures go first, since they would never find permits left over. Then
    /// permits stay where they are, and further ones are spread over the nodes.
    fn requests(&self, urgency: Urgency) -> VecDeque<(NodeId, Stake, u32)> {
        let mut parts = Vec::new();
        for &(node, stake) in &self.activity.stakes {
            parts.extend(stake.parts(urgency).map(|(start, width)| {
                ((Reverse(width), start >= stake.permits, start >= stake.used, start, node), stake)
            }));
        }
        parts.sort_by_key(|(key, _)| *key);
        parts.into_iter().map(|((Reverse(width), .., node), stake)| (node, stake, width)).collect()
    }
}

impl<'a> Room<'a> {
    /// The hand's quota that has least left, and how much that is.
    fn least(&self, hand: &Hand<'a>) -> Option<(i64, &'a Limit)> {
        let left = |key: (&'a Limit, _)| (self.0.get(&key).copied().unwrap_or(key.0.most.into()), key.0);
        Self::keys(hand).map(left).min()
    }

    fn left(&self, hand: &Hand<'a>) -> i64 {
        self.least(hand).map_or(0, |(left, _)| left)
    }

    fn take(&mut self, hand: &Hand<'a>, slots: u32) {
        Self::keys(hand).for_each(|key| *self.0.entry(key).or_insert(key.0.most.into()) -= i64::from(slots));
    }

    fn keys(hand: &Hand<'a>) -> impl Iterator<Item = (&'a Limit, Option<u64>)> + use<'a> {
        let job = hand.job;
        hand.allotment
            .slot_limits
            .iter()
            .map(move |limit| (limit, (limit.quota == Quota::SlotsPerJob).then_some(job)))
    }
}

/// Sets where one user's permits should be. Its jobs take turns by their policy.
fn deal(hands: &mut [Hand<'_>], rulings: &mut Rulings) {
    let (mut room, mut on_nodes, mut is_contested) = (Room::default(), BTreeMap::<NodeId, u32>::new(), false);
    let mut put_off = vec![VecDeque::new(); hands.len()];
    for urgency in [Urgency::AtOnce, Urgency::InTime, Urgency::Idle] {
        let mut requests = std::mem::replace(&mut put_off, vec![VecDeque::new(); hands.len()]);
        requests.iter_mut().zip(&*hands).for_each(|(requests, hand)| requests.extend(hand.requests(urgency)));
        while let Some(at) = (0..hands.len())
            .filter(|&at| !requests[at].is_empty())
            .min_by(|&a, &b| hands[a].contender().cmp_own(&hands[b].contender()))
            && let Some(request @ (node, stake, width)) = requests[at].pop_front()
        {
            let (hand, on_node) = (&mut hands[at], on_nodes.entry(node).or_default());
            match room.least(hand).filter(|(left, _)| *left < width.into()) {
                // The user's other jobs have been given all that this node has free.
                None if urgency == Urgency::AtOnce && *on_node >= stake.reach => {
                    put_off[at].push_back(request)
                }
                None => {
                    room.take(hand, width);
                    *hand.targets.entry(node).or_default() += width;
                    (hand.dealt, *on_node) = (hand.dealt + width, *on_node + width);
                }
                Some(_) if urgency == Urgency::Idle => {}
                Some((left, limit)) => {
                    requests[at].retain(|(.., width)| i64::from(*width) <= left);
                    is_contested = true;
                    let reason = &mut rulings.jobs.entry(hand.job).or_default().reason;
                    // One that has permits which it cannot use is held back by others' shares.
                    let is_the_cause = urgency == Urgency::AtOnce || hand.activity.slots >= hand.dealt;
                    if hand.activity.ready > 0 && is_the_cause {
                        *reason = reason.take().into_iter().chain([Reason::Quota(limit.clone())]).min();
                    }
                }
            }
        }
    }
    hands.iter().for_each(|hand| rulings.jobs.entry(hand.job).or_default().is_contested = is_contested);
}

/// Goes as far toward the targets as is safe now.
fn move_permits(hands: &[Hand<'_>], rulings: &mut Rulings) {
    let stakes = || hands.iter().flat_map(|hand| hand.activity.stakes.iter().map(move |stake| (hand, stake)));
    let mut room = Room::default();
    stakes().for_each(|(hand, (_, stake))| room.take(hand, stake.occupied()));
    for (hand, (node, stake)) in stakes() {
        let most = match u32::try_from(room.left(hand)) {
            Ok(left) => stake.occupied().saturating_add(left),
            Err(_) => stake.permits,
        };
        let permits = most.min(*hand.targets.get(node).unwrap_or(&0));
        room.take(hand, permits.saturating_sub(stake.occupied()));
        rulings.permits.extend((permits != stake.permits).then_some(((*node, hand.job), permits)));
    }
}

fn find_headroom(hands: &[Hand<'_>], rulings: &mut Rulings) {
    let mut room = Room::default();
    hands.iter().for_each(|hand| room.take(hand, hand.activity.slots));
    for hand in hands {
        let headroom = hand.activity.ready.min(room.left(hand).max(0) as u64) as u32;
        room.take(hand, headroom);
        rulings.jobs.entry(hand.job).or_default().headroom = headroom;
    }
}
