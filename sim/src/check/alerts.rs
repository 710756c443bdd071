//! Alerts: each loss, return and crossing raises one, and it is delivered twice only if a courier was lost with it. Each
//! job's start and end is told likewise, and in that order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use ride_monitor::alerts::{Delivery, Kind};
use ride_overlay::{Life, NodeId};
use ride_site::Matter;

use super::{Checker, Violations};
use crate::Harm;
use crate::world::{Try, World};

pub fn check(world: &World, found: &mut Violations) {
    let Some(monitoring) = &world.scenario.monitoring else { return };
    let seen = &world.observatory;
    let Some((listed, configured)) = seen.alerts.as_ref().zip(seen.configured) else {
        return found.add(Checker::Alerts, "some alerts stay pending, or the operator gets no answer");
    };
    let mut tries: BTreeMap<&str, Vec<&Try>> = BTreeMap::new();
    seen.tries.iter().for_each(|one| tries.entry(one.matter.id()).or_default().push(one));
    let has_surprises = world.storm.blows.iter().any(|blow| blow.harm != Harm::Leave);
    let mut raised: BTreeMap<(NodeId, Kind), usize> = BTreeMap::new();
    for (id, tries) in &tries {
        tries[0]
            .matter
            .alert()
            .into_iter()
            .for_each(|alert| *raised.entry((alert.node, alert.kind)).or_default() += 1);
        let takers = Vec::from_iter(tries.iter().filter(|one| one.is_taken).map(|one| one.courier));
        let is_lost = |(node, life): &&(usize, Option<Life>)| {
            let member = world.members.newest().member(world.nodes[*node].member.id);
            has_surprises && (life.is_none() || member.map(|member| member.life()) != *life)
        };
        if takers.len() > 1 + BTreeSet::from_iter(takers.iter().filter(is_lost)).len() {
            found.add(Checker::Alerts, format!("{id} is delivered by each of {takers:?}"));
        }
    }
    for alert in listed.iter().filter(|alert| alert.delivery == Delivery::Delivered) {
        if tries.get(&*alert.id).is_none_or(|tries| tries.iter().all(|one| !one.is_taken)) {
            found.add(Checker::Alerts, format!("{} is listed as delivered, and never was", alert.id));
        }
    }
    check_notifications(world, found);
    for (node, stays) in stays(world).into_iter().enumerate() {
        let id = world.nodes[node].member.id;
        let count = |kind| raised.get(&(id, kind)).copied().unwrap_or(0);
        let mut expect = |kind, bounds: RangeInclusive<usize>| {
            if !bounds.contains(&count(kind)) {
                found.add(
                    Checker::Alerts,
                    format!("node-{node} raises {} of {kind:?}, not {bounds:?}", count(kind)),
                );
            }
        };
        let present = world.members.newest().member(id).map(|member| member.life());
        let ended = stays.iter().filter(|(life, stay)| Some(**life) != present && !stay.was_leaving);
        // A stay may begin and end between two views that any node takes up.
        let unseen = world.nodes[node].member.boot as usize
            - BTreeSet::from_iter(stays.keys().map(|life| life.0)).len();
        let sure = Vec::from_iter(ended.clone().filter(|(life, stay)| {
            (configured.1..seen.audited).contains(&stay.last_version)
                && !seen.leavers.contains(&(node, life.0))
        }));
        let last = stays.keys().rfind(|life| life.1 <= seen.audited);
        let returned = sure.iter().filter(|(life, _)| Some(*life) < last).count();
        // One that was lost before the settings came may return after them.
        let untold = ended.clone().filter(|(_, stay)| stay.last_version < configured.1).count();
        expect(Kind::Lost, sure.len()..=ended.count() + unseen);
        expect(Kind::Returned, returned..=count(Kind::Lost) + untold);
        let crossings: &[Duration] = seen.crossings.get(&node).map_or(&[], Vec::as_slice);
        let is_steady = monitoring.spares_keepers && stays.len() == 1 && present.is_some();
        expect(Kind::Threshold, if is_steady { crossings.len() } else { 0 }..=crossings.len());
    }
}

fn check_notifications(world: &World, found: &mut Violations) {
    for status in
        world.terminals[..world.scenario.jobs.len()].iter().filter_map(|terminal| terminal.status.as_ref())
    {
        let (mut ids, mut told) = (BTreeSet::new(), Vec::new());
        for one in world.observatory.tries.iter().filter(|one| one.is_taken) {
            match &one.matter {
                Matter::Notification(news) if news.job == status.job.0 && ids.insert(&news.id) => {
                    told.push(news.state.as_deref())
                }
                _ => {}
            }
        }
        let end = Some(status.state.name());
        // One that is cancelled at once never starts.
        if told != [None, end] && (told != [end] || status.closures.ran > 0) {
            found.add(
                Checker::Alerts,
                format!("of job {}, which is {end:?}, the receiver hears {told:?}", status.job),
            );
        }
    }
}

#[derive(Default)]
struct Stay {
    /// Of the last view that had it.
    last_version: u64,
    was_leaving: bool,
}

/// For each node.
fn stays(world: &World) -> Vec<BTreeMap<Life, Stay>> {
    let mut stays = Vec::from_iter(world.nodes.iter().map(|_| BTreeMap::<Life, Stay>::new()));
    for view in world.members.views() {
        for member in view.members() {
            let stay = stays[world.positions[&member.id]].entry(member.life()).or_default();
            *stay = Stay { last_version: view.version(), was_leaving: view.is_leaving(member.id) };
        }
    }
    stays
}
