//! The operator of a shared world. It gives its orders one at a time, and in the end lifts whatever a job says that it
//! waits for. So a job that does not say why it waits hangs.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use ride_queue::Hold;
use ride_site::{Event, QueueChange, Reply, Request, RequestId};
use tracing::info;

use super::{Phase, World};
use crate::sharing::{USERS, user_name};
use crate::{Order, Rules};

/// It asks again after this long without an answer.
const PATIENCE: Duration = Duration::from_secs(3);

/// What jobs say that only an operator can help.
const PLEAS: [&str; 4] = ["are held", "are blocked", "for a higher quota", "a node in the queue"];

#[derive(Default)]
pub struct Operator {
    /// One for each order that it has begun to give.
    pub regimes: Vec<Regime>,
    /// Each batch that has started, with its user.
    pub starts: Vec<(Duration, usize)>,
    /// How many of the scenario's orders it has taken up, and those that it is to give next.
    taken: usize,
    orders: VecDeque<Order>,
    /// The request that it waits for, and all that it has made.
    awaited: Option<RequestId>,
    requests: BTreeSet<RequestId>,
    next_request: Duration,
}

/// How things stand once an order has taken effect.
#[derive(Clone, Default)]
pub struct Regime {
    pub rules: Rules,
    pub blocked: BTreeSet<usize>,
    pub held: BTreeSet<usize>,
    pub acknowledged_at: Option<Duration>,
    /// Whether the order was repeated. A request that got no answer may yet take effect, at any time.
    pub is_doubtful: bool,
}

impl Operator {
    pub(super) fn has_asked(&self, id: RequestId) -> bool {
        self.requests.contains(&id)
    }
}

impl World<'_> {
    pub(super) fn give_orders(&mut self) {
        let Some(sharing) = &self.scenario.sharing else { return };
        if self.now < self.operator.next_request || self.phase == Phase::Clean {
            return;
        }
        let pleads = |remark: &String| PLEAS.iter().any(|plea| remark.contains(plea));
        let operator = &mut self.operator;
        if operator.orders.is_empty() {
            let first = [Order::Configure(sharing.rules.clone())];
            let planned =
                first.iter().chain(sharing.orders.iter().map(|(_, order)| order)).nth(operator.taken);
            operator.taken += usize::from(planned.is_some());
            operator.orders.extend(planned.cloned());
        }
        let mut remarks =
            self.terminals.iter().filter_map(|terminal| terminal.status.as_ref()?.remark.as_ref());
        if operator.orders.is_empty() && self.phase == Phase::Calm && remarks.any(pleads) {
            let blocked =
                BTreeSet::from_iter(operator.regimes.iter().flat_map(|regime| regime.blocked.clone()));
            operator
                .orders
                .extend(blocked.into_iter().map(Order::Unblock).chain((0..USERS).map(Order::Release)));
            operator.orders.push_back(Order::Configure(Rules::default()));
        }
        let members = Vec::from_iter(
            (0..self.nodes.len()).filter(|&node| self.is_in(node) && self.nodes[node].is_awake()),
        );
        let Some((order, node)) =
            self.operator.orders.front().cloned().and_then(|order| Some((order, self.rng.choice(members)?)))
        else {
            return;
        };
        info!("the operator orders at node-{node}: {order:?}");
        let (id, request) = (RequestId(self.next_serial()), self.request_for(&order));
        let operator = &mut self.operator;
        match operator.regimes.last_mut() {
            Some(regime) if regime.acknowledged_at.is_none() => regime.is_doubtful = true,
            last => {
                let next = last.cloned().unwrap_or_default().after(order);
                operator.regimes.push(next)
            }
        }
        (operator.awaited, operator.next_request) = (Some(id), self.now + PATIENCE);
        operator.requests.insert(id);
        self.post(node, Event::Request { id, request });
    }

    pub(super) fn answer_orders(&mut self, id: RequestId, reply: Reply) {
        info!("answers the operator with {reply:?}");
        let (operator, sharing) = (&mut self.operator, self.scenario.sharing.iter());
        if operator.awaited != Some(id) || matches!(reply, Reply::NoMajority(_)) {
            return;
        }
        // Its node is no member, or its user has no job yet.
        if let (Reply::Denied(_), [.., before, last]) = (reply, &mut operator.regimes[..]) {
            *last = Regime { is_doubtful: last.is_doubtful, ..before.clone() };
        }
        operator.regimes.last_mut().into_iter().for_each(|regime| regime.acknowledged_at = Some(self.now));
        operator.orders.pop_front();
        let pause =
            sharing.flat_map(|sharing| &sharing.orders).nth(operator.taken - 1).map(|(pause, _)| *pause);
        operator.next_request = self.now + pause.unwrap_or_default();
        self.storm.lasts_until(operator.next_request);
    }

    fn request_for(&self, order: &Order) -> Request {
        let hold = |user| Hold { user: user_name(user), queue: None };
        Request::ChangeQueues(match *order {
            Order::Configure(ref rules) => return Request::Configure(rules.text()),
            Order::Block { node, drains } => QueueChange::Block { node: format!("node-{node}"), drains },
            Order::Unblock(node) => QueueChange::Unblock(format!("node-{node}")),
            Order::Hold(user) => QueueChange::Hold(hold(user)),
            Order::Release(user) => QueueChange::Release(hold(user)),
        })
    }
}

impl Regime {
    fn after(mut self, order: Order) -> Self {
        match order {
            Order::Configure(rules) => self.rules = rules,
            Order::Block { node, .. } => _ = self.blocked.insert(node),
            Order::Unblock(node) => _ = self.blocked.remove(&node),
            Order::Hold(user) => _ = self.held.insert(user),
            Order::Release(user) => _ = self.held.remove(&user),
        }
        Self { acknowledged_at: None, is_doubtful: false, ..self }
    }
}
