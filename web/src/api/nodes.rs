//! Nodes with their sensors, the history of those, and the alerts.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use axum::Json;
use ride_monitor::sensors::{
    Millis, NodeReadings, POINTS_MAX, Presence, Query, Series, Span, Value as Reading, names,
};
use ride_overlay::{Member, NodeId, View};
use ride_site::{Reply, Request};
use ride_terminal::answers::{self, Error};
use serde_json::{Value, json};

use super::{Answer, Ask};
use crate::problem::Problem;
use crate::soundings;

/// For a time or a span. It is past the year 30,000.
const SECONDS_MAX: usize = 1 << 40;
/// For so long the samples of all nodes serve further requests.
const READINGS_AGE: Duration = Duration::from_secs(1);

pub async fn list(ask: Ask) -> Answer {
    let (page, search) = (ask.page(usize::MAX)?, ask.search()?);
    let outlook = soundings::outlook(&ask.contact).await?;
    // Samples that are kept must not hide that the majority is gone.
    if let Some(why) = &outlook.stall {
        return Err(Error::no_node(why).into());
    }
    let (contact, view) = (ask.contact.clone(), outlook.view.clone());
    let fetch =
        async move { soundings::readings(&contact, &outlook, Query::latest()).await.map_err(Problem::from) };
    let readings = ask.commons.kept.readings.get(ask.actor(), READINGS_AGE..=READINGS_AGE, fetch).await?;
    let mut nodes = Node::all(&view, &readings.nodes);
    nodes.retain(|node| search.fits(node.words()));
    let shown = Vec::from_iter(page.of(&nodes).map(|node| node.json(&view)));
    Ok(Json(json!({ "nodes": shown, "total": nodes.len() })))
}

pub async fn one(ask: Ask) -> Answer {
    let (id, outlook) = (ask.required("node", node_id)?, soundings::outlook(&ask.contact).await?);
    let query = Query { nodes: Some(vec![id]), ..Query::latest() };
    let readings = soundings::readings(&ask.contact, &outlook, query).await?;
    let node = Node::all(&outlook.view, &readings.nodes).into_iter().find(|node| node.id() == id);
    let node = node.ok_or_else(|| Problem::missing(format!("no node {id} is known")))?;
    Ok(Json(node.json(&outlook.view)))
}

pub async fn history(ask: Ask) -> Answer {
    let (node, sensors) = (ask.optional("node", node_id)?, ask.optional("sensors", str::parse::<String>)?);
    let to = match ask.number("to", 0, SECONDS_MAX)? {
        0 => SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()) * 1000,
        seconds => seconds as Millis * 1000,
    };
    let from = to.saturating_sub(ask.number("last", 300, SECONDS_MAX)? as Millis * 1000);
    let query = Query {
        nodes: node.map(|node| vec![node]),
        sensors: sensors.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect(),
        span: Span::Between { from, to, points: ask.number("points", 150, POINTS_MAX)? },
        each: node.is_some(),
    };
    let outlook = soundings::outlook(&ask.contact).await?;
    let mut readings = soundings::readings(&ask.contact, &outlook, query).await?;
    let mut value = columns(&readings.nodes.pop().map_or(readings.total, |node| node.series));
    (value["from"], value["to"]) = (json!(seconds(from)), json!(seconds(to)));
    Ok(Json(value))
}

pub async fn alerts(ask: Ask) -> Answer {
    let page = ask.page(usize::MAX)?;
    match ask.contact.request(Request::Alerts).await? {
        Reply::Alerts(alerts) => {
            let shown = Vec::from_iter(page.of(alerts.iter().rev()).map(answers::alert_json));
            Ok(Json(json!({ "alerts": shown, "total": alerts.len() })))
        }
        other => Err(Error::from_reply(other).into()),
    }
}

enum Node<'a> {
    Member(&'a Member, Option<&'a NodeReadings>),
    Gone(&'a NodeReadings),
}

impl<'a> Node<'a> {
    /// The members in the order of the view, and then the others, the latest first.
    fn all(view: &'a View, readings: &'a [NodeReadings]) -> Vec<Self> {
        let by_id = HashMap::<_, _>::from_iter(readings.iter().map(|node| (node.id, node)));
        let members =
            view.members().iter().map(|member| Self::Member(member, by_id.get(&member.id).copied()));
        let is_gone =
            |node: &&NodeReadings| node.presence != Presence::Member && view.member(node.id).is_none();
        let mut gone = Vec::from_iter(readings.iter().filter(is_gone));
        gone.sort_by_key(|node| std::cmp::Reverse(node.series.samples.last().map(|sample| sample.end)));
        members.chain(gone.into_iter().map(Self::Gone)).collect()
    }

    fn id(&self) -> NodeId {
        match self {
            Self::Member(member, _) => member.id,
            Self::Gone(node) => node.id,
        }
    }

    fn words(&self) -> impl Iterator<Item = String> {
        let (host, cluster, tags) = match self {
            Self::Member(member, _) => (&member.host, &member.cluster, &member.tags[..]),
            Self::Gone(node) => (&node.host, &node.cluster, &[][..]),
        };
        [host, cluster].into_iter().chain(tags).cloned().chain([self.id().to_string()])
    }

    fn json(&self, view: &View) -> Value {
        match *self {
            Self::Gone(node) => answers::node_json(node),
            Self::Member(member, readings) => {
                let unmeasured = || json!({ "measured": null, "sensors": {}, "faults": [] });
                let mut value = answers::member_json(view, member);
                for (key, part) in
                    readings.map_or_else(unmeasured, answers::node_json).as_object().into_iter().flatten()
                {
                    value[key] = part.clone();
                }
                value["presence"] = json!(Presence::Member);
                value
            }
        }
    }
}

fn columns(Series { names, samples }: &Series) -> Value {
    let sensor = |(column, name): (usize, &str)| {
        let values = |part: fn(Reading) -> f32| {
            Vec::from_iter(samples.iter().map(|sample| sample.value(column).map(part).map(answers::number)))
        };
        let unit = names::sensor(name).map(|sensor| sensor.unit);
        (
            name.to_owned(),
            json!({ "unit": unit, "mean": values(|value| value.mean), "peak": values(|value| value.peak) }),
        )
    };
    json!({
        "begins": Vec::from_iter(samples.iter().map(|sample| seconds(sample.begin))),
        "ends": Vec::from_iter(samples.iter().map(|sample| seconds(sample.end))),
        "sensors": BTreeMap::from_iter(names.iter().map(|name| &**name).enumerate().map(sensor)),
    })
}

fn seconds(time: Millis) -> f64 {
    time as f64 / 1000.0
}

fn node_id(text: &str) -> Result<NodeId, &'static str> {
    u64::from_str_radix(text, 16).map(NodeId).map_err(|_| "a node's id has 12 hexadecimal digits")
}
