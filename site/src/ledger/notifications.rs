//! Raising the notifications of jobs that start and end. Couriers deliver them as they do alerts.

use std::sync::Arc;

use ride_monitor::notifications::{Notification, RECIPIENTS_MAX, Recipient};
use serde::{Deserialize, Serialize};

use super::{Entry, Ledger};
use crate::{JobId, Reuse, Submission};

const TITLE_CHARS_MAX: usize = 200;

/// A job's recipients, until they have been told of its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Audience {
    recipients: Vec<Recipient>,
    knows_of_start: bool,
}

impl Ledger {
    /// Its owner must be set.
    pub fn judge_recipients(&self, Submission { recipients, terms, .. }: &Submission) -> Result<(), String> {
        if recipients.len() > RECIPIENTS_MAX {
            return Err(format!("a job notifies at most {RECIPIENTS_MAX} addresses and webhooks"));
        }
        recipients.iter().try_for_each(|to| to.action(&self.head.settings, terms.owner.is_some()).map(drop))
    }

    pub(super) fn note_recipients(&mut self, job: JobId, submission: &Submission) {
        if !submission.recipients.is_empty() && submission.reuse != Reuse::DryRun {
            let all = &submission.recipients;
            let distinct = (0..all.len()).filter(|&at| !all[..at].contains(&all[at]));
            let audience =
                Audience { recipients: distinct.map(|at| all[at].clone()).collect(), knows_of_start: false };
            Arc::make_mut(&mut self.head.alarms).audiences.insert(job, audience);
        }
    }

    /// Comes before ended jobs are forgotten.
    pub(super) fn raise_notifications(&mut self) {
        let has_news = |(job, audience): &(&JobId, &Audience)| {
            self.jobs
                .get(job)
                .is_none_or(|entry| entry.ending.is_some() || entry.opened != audience.knows_of_start)
        };
        let jobs = Vec::from_iter(self.head.alarms.audiences.iter().filter(has_news).map(|(job, _)| *job));
        for job in jobs {
            let alarms = Arc::make_mut(&mut self.head.alarms);
            let (Some(audience), Some(entry)) = (alarms.audiences.remove(&job), self.jobs.get_mut(&job))
            else {
                continue;
            };
            let start = (entry.opened && !audience.knows_of_start).then_some((None, None));
            let end =
                entry.ending.as_ref().map(|end| (Some(end.status.state.name()), end.status.remark.clone()));
            for (state, remark) in start.into_iter().chain(end) {
                for recipient in &audience.recipients {
                    let notification = Notification {
                        id: String::new(),
                        recipient: recipient.clone(),
                        job: job.0,
                        title: title(entry),
                        user: entry.terms.owner.as_ref().map(|owner| owner.user.clone()),
                        state: state.map(str::to_owned),
                        remark: remark.clone(),
                        at: 0,
                    };
                    if let Err(cause) = alarms.notify(self.head.version, notification) {
                        entry.tell_of_undelivered(&cause);
                    }
                }
            }
            if entry.ending.is_none() {
                alarms.audiences.insert(job, Audience { knows_of_start: true, ..audience });
            }
        }
    }
}

impl Entry {
    pub(super) fn tell_of_undelivered(&mut self, cause: &str) {
        let text = format!("a notification was not delivered: {cause}");
        self.warn(text.clone(), text);
        if let Some(ending) = &mut self.ending {
            Arc::make_mut(ending).status.warnings =
                self.warnings.iter().map(|(_, text)| text.clone()).collect();
        }
    }
}

fn title(entry: &Entry) -> String {
    let title = match &entry.terms.application {
        Some((name, version)) => format!("{name} {version}"),
        None => entry.file.clone(),
    };
    title.chars().map(|c| if c.is_control() { '?' } else { c }).take(TITLE_CHARS_MAX).collect()
}
