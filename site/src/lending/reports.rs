//! Keeping the ratings with the voters. A lender files its hosts' deeds in batches, and gets their records back.
//!
//! It has one filing under way at a time, and repeats that until it is answered. Agreements wait for many more, so the
//! log has nothing for each closure.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{NodeId, Time};
use ride_trust::{Deed, Deeds, Host, Profile, Record, Report};
use serde::{Deserialize, Serialize};

use super::{CrowdMessage, ToVolunteer};
use crate::council::Council;
use crate::ledger::{Command, Docket, RatingChange};
use crate::message::Message;
use crate::{Effect, Site};

/// How long agreements wait. They go at once when a job ends.
const DELAY: Duration = Duration::from_secs(10);
/// Filings are at least this far apart for each borrower, up to the second.
const GAPS: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(500));
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Reports {
    arrivals: BTreeMap<Host, Profile>,
    deeds: BTreeMap<Host, Deeds>,
    /// The hosts whose deeds go in the next filing.
    urgent: BTreeSet<Host>,
    /// When those go, and when all do.
    due: Option<Time>,
    all_due: Option<Time>,
    not_before: Time,
    /// With whom it was sent to, and when.
    open: Option<(Filing, NodeId, Time)>,
    /// The [`Docket::ratings`] that the borrowers' records are up to.
    version: u64,
    /// How many jobs were open, when it last looked.
    jobs: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Filing {
    report: Arc<Report>,
    /// All the lender's borrowers, if it wants all their records.
    borrowers: Option<Vec<Host>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Records {
    /// That of the report.
    number: u64,
    version: u64,
    /// `None` for a host whose invitation does not hold.
    records: Vec<(Host, Option<Record>)>,
}

impl Reports {
    pub fn is_current(&self, docket: &Docket) -> bool {
        self.version >= docket.ratings
    }

    pub fn announce(&mut self, now: Time, host: Host, profile: Profile) {
        self.arrivals.insert(host, profile);
        self.due.get_or_insert(now);
    }

    pub fn add(&mut self, now: Time, host: Host, deed: Deed, can_wait: bool) {
        self.deeds.entry(host).or_default().add(Deeds::of(deed));
        self.all_due.get_or_insert(now + DELAY);
        if !can_wait {
            self.hasten(now, host);
        }
    }

    pub fn hasten(&mut self, now: Time, host: Host) {
        if self.deeds.contains_key(&host) {
            self.urgent.insert(host);
            self.due.get_or_insert(now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        match &self.open {
            Some((.., sent)) => Some(*sent + PATIENCE),
            None => self.due.into_iter().chain(self.all_due).min().map(|due| due.max(self.not_before)),
        }
    }

    fn take(&mut self, now: Time, lender: NodeId, number: u64) -> Report {
        let (is_all, urgent) =
            (self.all_due.take_if(|due| *due <= now).is_some(), mem::take(&mut self.urgent));
        let deeds = self.deeds.extract_if(.., |host, _| is_all || urgent.contains(host)).collect();
        (self.due, self.all_due) = (None, self.all_due.filter(|_| !self.deeds.is_empty()));
        Report { lender, number, arrivals: mem::take(&mut self.arrivals).into_iter().collect(), deeds }
    }
}

impl Site {
    pub(super) fn report(&mut self, now: Time) {
        let (me, leader, docket) = (self.core.me(), self.core.view.leader(), &self.core.docket);
        let (borrowers, reports) = (&self.core.crowd.lines, &mut self.core.crowd.reports);
        if borrowers.is_empty() {
            reports.version = docket.ratings;
        } else if !reports.is_current(docket) && reports.open.is_none() {
            (reports.due, reports.not_before) = (Some(now), now);
        }
        if mem::replace(&mut reports.jobs, self.jobs.len()) > self.jobs.len() || self.core.is_leaving {
            reports.all_due = reports.all_due.map(|_| now);
        }
        let is_due = reports.next_deadline().is_some_and(|due| due <= now);
        let filing = match &reports.open {
            Some((filing, to, _)) if is_due || *to != leader => filing.clone(),
            None if is_due => {
                reports.not_before = now + GAPS.0.saturating_mul(borrowers.len() as u32).min(GAPS.1);
                let borrowers = (!reports.is_current(docket)).then(|| borrowers.keys().copied().collect());
                Filing { report: reports.take(now, me, self.desk.number()).into(), borrowers }
            }
            _ => return,
        };
        reports.open = Some((filing.clone(), leader, now));
        if self.membership.is_member() {
            self.core.outbox.route(leader, Message::Crowd(CrowdMessage::Filing(filing).into()));
        }
    }

    pub(super) fn take_filing(&mut self, filing: Filing) {
        if let Some(council) = self.council.as_mut().filter(|council| council.led_ledger().is_some()) {
            council.propose(&Command::Ratings(RatingChange::Report(filing.report.clone())));
            self.core.crowd.filings.insert(filing.report.lender, filing);
        }
    }

    pub(super) fn answer_filings(&mut self) {
        let filings = &mut self.core.crowd.filings;
        if filings.is_empty() {
            return;
        }
        let Some(ledger) = self.council.as_ref().and_then(Council::led_ledger) else {
            return filings.clear();
        };
        let (ratings, version) = (&ledger.head.ratings, ledger.head.docket.ratings);
        filings.retain(|&lender, _| self.core.view.rank(lender).is_some());
        for (lender, Filing { report, borrowers }) in
            filings.extract_if(.., |_, filing| ratings.has(&filing.report))
        {
            let told =
                report.arrivals.iter().map(|(host, _)| *host).chain(report.deeds.iter().map(|it| it.0));
            let hosts = BTreeSet::from_iter(told.chain(borrowers.into_iter().flatten()));
            let records = hosts.into_iter().map(|host| (host, ratings.record(host))).collect();
            let records = CrowdMessage::Records(Records { number: report.number, version, records });
            self.core.outbox.route(lender, Message::Crowd(records.into()));
        }
    }

    pub(super) fn take_records(&mut self, now: Time, answer: Records, out: &mut Vec<Effect>) {
        let reports = &mut self.core.crowd.reports;
        let Some((filing, ..)) = reports.open.take_if(|(filing, ..)| filing.report.number == answer.number)
        else {
            return;
        };
        if filing.borrowers.is_some() {
            reports.version = answer.version;
        }
        // The ratings may have changed again meanwhile.
        self.membership.stirred = true;
        for (host, record) in answer.records {
            let Some(&line) = self.core.crowd.lines.get(&host) else { continue };
            let Some(mut record) = record else {
                out.push(Effect::Tell(
                    line,
                    ToVolunteer::Dismiss("its invitation has been revoked".to_owned()),
                ));
                self.part_with(now, line, false, out);
                continue;
            };
            let crowd = &mut self.core.crowd;
            crowd.reports.deeds.get(&host).into_iter().for_each(|deeds| record.add(*deeds));
            if crowd.borrower(host).is_some_and(|borrower| borrower.record.replace(record).is_none()) {
                let welcome = ToVolunteer::Welcome(self.lenders_for(host));
                self.core
                    .crowd
                    .borrower(host)
                    .into_iter()
                    .for_each(|borrower| borrower.tell(now, welcome.clone(), out));
            }
        }
    }
}
