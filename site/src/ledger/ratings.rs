//! Volunteers in the ledger: their invitations and ratings, and what becomes of the jobs when one is discredited.

use std::sync::Arc;

use ride_trust::{Checking, Host, Report};
use serde::{Deserialize, Serialize};

use super::{Docket, Ledger};
use crate::JobId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum RatingChange {
    Invite {
        number: u64,
        label: String,
        made_at: u64,
    },
    Revoke(u64),
    Report(Arc<Report>),
    /// A trusted host has failed a check in this generation, which waits to be closed.
    Discredit {
        host: Host,
        job: JobId,
        generation: u64,
    },
}

impl Ledger {
    pub(super) fn change_ratings(&mut self, change: RatingChange, docket: &mut Docket) {
        let (view, ratings) = (&self.head.view, Arc::make_mut(&mut self.head.ratings));
        let (before, mut waiting) = (ratings.discredited().len(), None);
        match change {
            RatingChange::Invite { number, label, made_at } => ratings.invite(number, label, made_at),
            RatingChange::Revoke(number) => {
                ratings.revoke(number);
                docket.ratings = self.head.version;
            }
            RatingChange::Report(report) => ratings.take(&report, |node| view.rank(node).is_some()),
            RatingChange::Discredit { host, job, generation } => {
                ratings.discredit(host);
                waiting = Some((job, generation));
            }
        }
        let has_grown = ratings.discredited().len() > before;
        if has_grown {
            docket.ratings = self.head.version;
        }
        // No voter knows which results are whose. The next generation does, from the receipts.
        for (&job, entry) in &mut self.jobs {
            let waits = entry.generation.as_ref().is_some_and(|it| waiting == Some((job, it.number)));
            if waits || (has_grown && entry.terms.volunteers == Some(Checking::SpotCheck)) {
                entry.begin_anew();
            }
        }
    }
}
