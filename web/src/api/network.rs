//! The serving node's standing, and the cubes with their links and claims.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use axum::Json;
use ride_overlay::links::Trouble;
use ride_overlay::{Member, NodeId};
use ride_site::{Colours, JobId, Outlook};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Answer, Ask};
use crate::soundings;

/// A silent node holds up the others' answers just when its links are worth seeing.
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn here(ask: Ask) -> Answer {
    let Outlook { me, view, stall, .. } = soundings::outlook(&ask.contact).await?;
    Ok(Json(json!({
        "node": me.to_string(), "version": env!("CARGO_PKG_VERSION"), "stall": stall,
        "members": view.members().len(), "slots": view.slots(),
    })))
}

pub async fn network(ask: Ask) -> Answer {
    let outlook = soundings::outlook(&ask.contact).await?;
    let all = timeout(PATIENCE, soundings::fabric(&ask.contact, &outlook)).await.ok().and_then(Result::ok);
    // A link may have fallen silent during the wait.
    let outlook = if all.is_some() { outlook } else { soundings::outlook(&ask.contact).await? };
    let (view, fabric) = (&outlook.view, all.as_ref().unwrap_or(&outlook.fabric));
    let claims = HashMap::<_, _>::from_iter(fabric.sites.iter().copied());
    let member = |Member { id, host, slots, .. }: &Member| {
        json!({
            "id": id.to_string(), "host": host, "slots": slots, "voter": view.is_voter(*id),
            "leader": view.leader() == *id, "leaving": view.is_leaving(*id), "claims": claims.get(id),
        })
    };
    // Clusters take their corners in the order of their first members.
    let mut clusters = BTreeMap::<_, (&str, Vec<Value>)>::new();
    for one in view.members() {
        let first = view.cluster_of(one.id).first().and_then(|&first| view.rank(first));
        clusters.entry(first).or_insert((&one.cluster, Vec::new())).1.push(member(one));
    }
    let clusters = clusters.into_values().map(|(name, members)| json!({ "name": name, "members": members }));
    let missing = view.voters().iter().filter(|voter| view.member(voter.id).is_none());
    Ok(Json(json!({
        "whole": all.is_some(),
        "clusters": Vec::from_iter(clusters),
        "missing_voters": Vec::from_iter(missing.map(|voter| voter.id.to_string())),
        "troubles": Vec::from_iter(fabric.troubles.iter().map(trouble)),
        "jobs": Vec::from_iter(fabric.jobs.iter().map(job)),
    })))
}

fn trouble(&(from, to, trouble): &(NodeId, NodeId, Trouble)) -> Value {
    let (via, silence) = match trouble {
        Trouble::Relayed(via) => (Some(via.to_string()), None),
        Trouble::Silent(time) | Trouble::Broken(time) => (None, Some(time.as_secs_f64())),
    };
    json!({
        "from": from.to_string(), "to": to.to_string(), "state": soundings::word(trouble), "via": via,
        "silent_seconds": silence,
    })
}

fn job((job, claims): (&JobId, &Colours)) -> Value {
    let mut value = json!(claims);
    value["job"] = json!(job.to_string());
    value
}
