//! How the overlay fares: each site's links, and the claims of the jobs that run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ride_overlay::links::Trouble;
use ride_overlay::{NodeId, Time, View};
use serde::{Deserialize, Serialize};

use crate::{JobId, Site};

/// What one node can tell without any other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outlook {
    pub me: NodeId,
    /// The last that it knew.
    pub view: Arc<View>,
    /// Why it cannot act for the network, if it cannot.
    pub stall: Option<String>,
    pub fabric: Fabric,
}

/// The answer of some sites.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fabric {
    /// Each site's claims, over all jobs.
    pub sites: Vec<(NodeId, Colours)>,
    /// The standing links that are not sound, each from the end that tells of it.
    pub troubles: Vec<(NodeId, NodeId, Trouble)>,
    /// Each job's claims, over the sites.
    pub jobs: BTreeMap<JobId, Colours>,
}

/// In the present generation. The closures of a rule whose pattern was claimed at admission are not among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Colours {
    /// How many admissions are summed: one for each job at each site.
    pub admitted: u64,
    /// Closures by their colour. One that merged with its equal has none.
    pub green: u64,
    pub red: u64,
    pub pending: u64,
}

impl Colours {
    fn add(&mut self, other: Self) {
        self.admitted = self.admitted.saturating_add(other.admitted);
        self.green = self.green.saturating_add(other.green);
        self.red = self.red.saturating_add(other.red);
        self.pending = self.pending.saturating_add(other.pending);
    }
}

impl Fabric {
    pub(crate) fn merge(&mut self, other: Self) {
        self.sites.extend(other.sites);
        self.troubles.extend(other.troubles);
        other.jobs.into_iter().for_each(|(job, claims)| self.jobs.entry(job).or_default().add(claims));
    }
}

impl Site {
    pub(crate) fn outlook(&self, now: Time) -> Outlook {
        let stall = self.log_fault().or_else(|| (!self.core.has_lease).then(|| self.missing_voters(now)));
        Outlook { me: self.core.me(), view: self.core.view.clone(), stall, fabric: self.fabric(now) }
    }

    pub(crate) fn fabric(&self, now: Time) -> Fabric {
        let (me, view) = (self.core.me(), &self.core.view);
        let voters = view.voters().iter().map(|voter| voter.id).filter(|_| view.is_voter(me));
        let peers = BTreeSet::from_iter(view.neighbours(me).into_iter().chain(voters));
        let troubles = peers.into_iter().filter_map(|peer| Some((me, peer, self.links.trouble(now, peer)?)));
        let running = self.jobs.iter().filter(|(id, job)| self.core.docket.runs(**id, job.tag().generation));
        let jobs = BTreeMap::from_iter(running.map(|(&id, job)| (id, job.colours())));
        let mut own = Colours::default();
        jobs.values().for_each(|&claims| own.add(claims));
        Fabric { sites: vec![(me, own)], troubles: troubles.collect(), jobs }
    }
}
