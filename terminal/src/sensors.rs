//! `sensors`: the recent history of one node's sensors, or of their total.

use std::time::Duration;

use ride_monitor::sensors::{
    Millis, NodeReadings, POINTS_MAX, Query, Readings, Sample, Series, Span, date, names,
};
use ride_site::{Reply, Request};
use serde_json::{Map, Value, json};

use crate::args::Place;
use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::output::{note, print, print_json};
use crate::target::{Target, slowly};
use crate::text::table;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const BAR_COUNT: u64 = 30;

#[derive(clap::Args)]
pub struct Args {
    /// A node's host, or the start of its id. It may be lost. Without it, the total of all nodes
    node: Option<String>,
    /// How far back to go, from the last sample of a node or from now
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = ride_node::parse_duration)]
    last: Duration,
    /// Only the sensors whose names begin like this, such as disk. or cpu.busy
    #[arg(long, value_name = "START")]
    only: Vec<String>,
}

pub async fn sensors(place: &Place, args: Args, json: bool) -> Result<()> {
    let history = async |contact: &Contact| {
        let latest = read(contact, Query { each: args.node.is_some(), ..Query::latest() }).await?;
        let node = args.node.as_deref().map(|name| choose(&latest.nodes, name)).transpose()?.cloned();
        let to =
            node.as_ref().and_then(|node| node.series.samples.last()).map_or(latest.now, |last| last.end);
        let from = to.saturating_sub(args.last.as_millis() as Millis);
        // A total has equal steps, and a node's samples are given as they are kept.
        let points = if node.is_some() { POINTS_MAX } else { args.last.as_secs().clamp(1, 300) as usize };
        let (nodes, span) = (node.as_ref().map(|node| vec![node.id]), Span::Between { from, to, points });
        let query = Query { each: nodes.is_some(), nodes, sensors: args.only.clone(), span };
        let Readings { total, mut nodes, .. } = read(contact, query).await?;
        Ok((nodes.pop().map_or(total, |node| node.series), node, from..to))
    };
    let (series, node, span) = Target::find(place).await?.ask_live(history).await?;
    let is_wanted =
        |name: &str| args.only.is_empty() || args.only.iter().any(|start| name.starts_with(start));
    if json {
        let samples =
            Vec::from_iter(series.samples.iter().map(|sample| sample_json(&series, sample, is_wanted)));
        return print_json(&json!({ "node": node.as_ref().map(node_json), "samples": samples }));
    }
    node.iter().flat_map(|node| &node.faults).for_each(|fault| note(fault));
    let mut shown = Vec::from_iter(series.names.iter().filter(|name| is_wanted(name)));
    shown.sort();
    let begin = series.samples.first().map_or(span.start, |first| first.begin.max(span.start));
    let row = |name: &str| {
        let (whole, (_, last)) = (series.over(name, begin, span.end)?, series.points(name).next_back()?);
        let [last, mean, peak] = [last.mean, whole.mean, whole.peak].map(|value| names::show(name, value));
        Some([name.to_owned(), last, mean, peak, bars(&series, name, begin, span.end)])
    };
    let history = format!("{} TO {}", crate::text::date(begin / 1000), crate::text::date(span.end / 1000));
    print(table(["SENSOR", "LAST", "MEAN", "PEAK", &history], shown.into_iter().filter_map(|name| row(name))))
}

pub async fn read(contact: &Contact, query: Query) -> Result<Readings> {
    match slowly(contact.request(Request::Sensors(query))).await? {
        Reply::Readings(readings) => Ok(*readings),
        other => Err(Error::from_reply(other)),
    }
}

/// Without the digits that widening it would add.
pub fn number(value: f32) -> Value {
    json!(value.to_string().parse::<f64>().ok())
}

pub fn latest_json(series: &Series) -> Value {
    Value::Object(series.latest_values().map(|(name, value)| (name.to_owned(), number(value))).collect())
}

pub fn node_json(node: &NodeReadings) -> Value {
    json!({
        "id": node.id.to_string(), "host": node.host, "cluster": node.cluster, "presence": node.presence,
        "measured": node.series.samples.last().map(|sample| date(sample.end)),
        "sensors": latest_json(&node.series), "faults": node.faults,
    })
}

fn sample_json(series: &Series, sample: &Sample, is_wanted: impl Fn(&str) -> bool) -> Value {
    let (mut means, mut peaks) = (Map::new(), Map::new());
    for (column, name) in series.names.iter().enumerate().filter(|(_, name)| is_wanted(name)) {
        if let Some(value) = sample.value(column) {
            means.insert(name.to_string(), number(value.mean));
            peaks.insert(name.to_string(), number(value.peak));
        }
    }
    json!({
        "boot": sample.boot, "first": sample.first, "last": sample.last, "begin": date(sample.begin),
        "seconds": sample.millis() as f64 / 1000.0, "means": means, "peaks": peaks,
    })
}

fn choose<'a>(nodes: &'a [NodeReadings], name: &str) -> Result<&'a NodeReadings> {
    let is_meant = |node: &&NodeReadings| node.host == name || node.id.to_string().starts_with(name);
    match Vec::from_iter(nodes.iter().filter(is_meant))[..] {
        [node] => Ok(node),
        [] => Err(Error::refused(format!("no node has the host or id `{name}`; `ride top` lists them"))),
        _ => Err(Error::refused(format!("`{name}` fits several nodes; give an id from `ride top`"))),
    }
}

/// From zero to the greatest of them, or to the whole for a share. A gap is a space.
fn bars(series: &Series, name: &str, from: Millis, to: Millis) -> String {
    let edge = |bar: u64| from + to.saturating_sub(from) * bar / BAR_COUNT;
    let means =
        Vec::from_iter((0..BAR_COUNT).map(|bar| Some(series.over(name, edge(bar), edge(bar + 1))?.mean)));
    let is_share = names::sensor(name).is_some_and(|sensor| sensor.unit == names::Unit::Share);
    let top = means.iter().flatten().copied().fold(if is_share { 1.0 } else { f32::MIN_POSITIVE }, f32::max);
    let bar = |mean: f32| BARS[((mean / top * BARS.len() as f32) as usize).min(BARS.len() - 1)];
    means.into_iter().map(|mean| mean.map_or(' ', bar)).collect()
}
