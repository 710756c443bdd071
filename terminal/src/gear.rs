//! What members have to run closures with, as text and as JSON.

use ride_closure::Plan;
use ride_node::equipment::SOME_DEVICES;
use ride_overlay::{Device, DeviceKind, Gear, Member};
use serde_json::{Value, json};

use crate::text::{self, harmless, table};

pub fn json(gear: &Gear) -> Value {
    let domains = gear.domains.iter().map(|domain| json!({ "cpus": domain.cpus }));
    let lacks = gear.lacks.iter().map(|(what, why)| json!({ "what": what, "why": why }));
    json!({
        "cores": cores(gear), "domains": Vec::from_iter(domains), "memory": gear.memory, "devices": gear.devices,
        "executors": executors(gear), "lacks": Vec::from_iter(lacks),
    })
}

/// The cells for cores, domains, memory and executors.
pub fn cells(gear: &Gear) -> [String; 4] {
    [cores(gear).to_string(), gear.domains.len().to_string(), size(gear.memory), executors(gear).join(",")]
}

/// What follows the table of members: their devices, and what they lack.
pub fn details(members: &[Member]) -> String {
    let row = |member: &Member, device: &Device| {
        let kind = match device.kind {
            DeviceKind::Gpu => "gpu",
            DeviceKind::Cpu => "cpu",
            DeviceKind::Other => "other",
        };
        let domain = device.domain.map_or("-".to_owned(), |domain| domain.to_string());
        let executors = if device.executors.is_empty() { "-".to_owned() } else { device.executors.join(",") };
        [member.id.to_string(), kind.to_owned(), size(device.memory), domain, executors, device.name.clone()]
    };
    let devices =
        members.iter().flat_map(|member| member.gear.devices.iter().map(|device| row(member, device)));
    let (devices, mut shown) = (Vec::from_iter(devices), String::new());
    if !devices.is_empty() {
        shown +=
            &format!("\n{}", table(["NODE", "KIND", "MEMORY", "DOMAIN", "EXECUTORS", "DEVICE"], devices));
    }
    let lacks = lacks(members, |_| true);
    if !lacks.is_empty() {
        shown += &format!("\n{}\n", lacks.join("\n"));
    }
    shown
}

/// The executors whose lack would go unseen in a run, since another code stands in.
pub fn optional_executors(plan: &Plan) -> Vec<&str> {
    let rules = plan.rules.iter().filter(|rule| !rule.equivalents.is_empty());
    rules.flat_map(|rule| rule.codes()).filter_map(|code| code.executor()).collect()
}

/// A line for each reason, with the members that have it.
pub fn lacks(members: &[Member], matters: impl Fn(&str) -> bool) -> Vec<String> {
    let mut reasons = std::collections::BTreeMap::<_, Vec<_>>::new();
    for member in members {
        for lack in member.gear.lacks.iter().filter(|(what, _)| what == SOME_DEVICES || matters(what)) {
            reasons.entry(lack).or_default().push(member.id.to_string());
        }
    }
    let line = |((what, why), ids): (&(String, String), Vec<String>)| {
        let who = match ids.len() {
            1 => format!("node {} lacks", ids[0]),
            count if count == members.len() => format!("all {} lack", text::count(count, "node")),
            _ => format!("nodes {} lack", ids.join(", ")),
        };
        let comfort = if what == ride_overlay::ISOLATION { "; only accounts' jobs need it" } else { "" };
        harmless(&format!("{who} {what}: {why}{comfort}"))
    };
    reasons.into_iter().map(line).collect()
}

fn cores(gear: &Gear) -> usize {
    gear.domains.iter().map(|domain| domain.cpus.len()).sum()
}

fn executors(gear: &Gear) -> Vec<&str> {
    let on_devices = gear.devices.iter().flat_map(|device| &device.executors);
    let mut names: Vec<_> =
        gear.executors.iter().chain(on_devices).map(String::as_str).chain(["linux"]).collect();
    names.sort();
    names.dedup();
    names
}

/// Rounded down, so that a rule which asks for as much fits.
fn size(bytes: Option<u64>) -> String {
    let Some(bytes) = bytes else { return "-".to_owned() };
    let power = (bytes.max(1).ilog(1024) as usize).min(4);
    let tenths = (u128::from(bytes) * 10) >> (10 * power);
    format!("{}{}", tenths as f64 / 10.0, ["", "K", "M", "G", "T"][power])
}
