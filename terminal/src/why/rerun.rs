//! Why a closure of a job with `--resume` ran again.
//!
//! A receipt has only a digest of all that went into a closure. So this asks the latest earlier job that ran the closure
//! for the parts, and compares them one by one.

use std::collections::{BTreeMap, BTreeSet};

use ride_site::{
    BlockState, Explanation, Ingredient, IngredientKind, JobStatus, Lead, Provenance, TypedName,
};
use serde::Serialize;

use super::{branch, explain};
use crate::contact::Contact;
use crate::error::Result;
use crate::target::Target;

/// Each earlier run has its nodes started for the question.
const JOBS_ASKED_MAX: usize = 20;
/// Of one gather's entries that differ.
const ENTRIES_SHOWN_MAX: usize = 8;

#[derive(Serialize)]
pub struct Rerun {
    /// `None` if the job has forgotten it.
    reused: Option<bool>,
    /// The earlier job.
    compared_with: Option<String>,
    reasons: Vec<Reason>,
}

#[derive(Serialize)]
struct Reason {
    kind: Kind,
    /// That of the file, param, variable, key or input.
    name: Option<String>,
    says: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    New,
    Failed,
    Code,
    CodeFile,
    Param,
    Variable,
    With,
    Locals,
    Input,
    NotCached,
    Unknown,
}

impl Rerun {
    pub async fn find(
        target: &Target,
        status: &JobStatus,
        name: &TypedName,
        now: &Explanation,
    ) -> Result<Option<Self>> {
        let Some(provenance) = now.reuse else { return Ok(None) };
        let reused = (provenance != Provenance::Unknown).then_some(provenance == Provenance::Reused);
        let mut rerun = Self { reused, compared_with: None, reasons: Vec::new() };
        match provenance {
            Provenance::Reused => {}
            Provenance::Remade => {
                rerun
                    .reasons
                    .push(Reason::new(Kind::NotCached, "its result was needed, and was no longer cached"));
            }
            Provenance::Fresh | Provenance::Unknown => match earlier(target, status, name).await? {
                Some((job, before)) => {
                    (rerun.compared_with, rerun.reasons) = (Some(job), compare(&before, now))
                }
                None => rerun
                    .reasons
                    .push(Reason::new(Kind::New, "no earlier job that is still on record has run it")),
            },
        }
        Ok(Some(rerun))
    }

    pub fn text(&self) -> String {
        let head = match (self.reused, &self.compared_with) {
            (Some(true), _) => "it was reused from an earlier job".to_owned(),
            (None, Some(job)) => format!("whether it was reused is forgotten; compared with job {job}:"),
            (_, Some(job)) => format!("it was not reused; compared with job {job}:"),
            (_, None) => "it was not reused:".to_owned(),
        };
        self.reasons.iter().fold(head + "\n", |text, reason| text + &branch(1, &reason.says))
    }
}

impl Reason {
    fn new(kind: Kind, says: &str) -> Self {
        Self { kind, name: None, says: says.to_owned() }
    }

    fn about(kind: Kind, name: &str, says: String) -> Self {
        Self { kind, name: Some(name.to_owned()).filter(|name| !name.is_empty()), says }
    }
}

/// The owner's latest job before this one in which the name's closure ended. Those of the same program go first.
async fn earlier(
    target: &Target,
    status: &JobStatus,
    name: &TypedName,
) -> Result<Option<(String, Explanation)>> {
    let mut jobs = target.jobs().await?;
    jobs.retain(|other| other.job < status.job && other.terms.user() == status.terms.user());
    jobs.sort_by_key(|other| std::cmp::Reverse((other.file == status.file, other.job)));
    let mut forgotten = None;
    for JobStatus { job, .. } in jobs.into_iter().take(JOBS_ASKED_MAX) {
        // One that was killed, or has been cleaned meanwhile, has nothing to tell.
        let ask = async |contact: &Contact| explain(contact, job, name.clone()).await;
        let Ok(before) = target.ask(job, ask).await else { continue };
        match before.state {
            _ if before.ingredients.is_empty() => {}
            BlockState::Waiting | BlockState::Ready | BlockState::Running => {}
            // It was skipped without running.
            BlockState::Skipped if before.elapsed.is_none() && before.fault.is_none() => {}
            BlockState::Forgotten => _ = forgotten.get_or_insert((job.to_string(), before)),
            _ => return Ok(forgotten.or(Some((job.to_string(), before)))),
        }
    }
    Ok(forgotten)
}

fn compare(before: &Explanation, now: &Explanation) -> Vec<Reason> {
    let mut reasons = Vec::from_iter(
        before
            .fault
            .iter()
            .map(|fault| Reason::new(Kind::Failed, &format!("it failed then: {}", fault.cause))),
    );
    let is_same = |a: &Ingredient, b: &Ingredient| a.kind == b.kind && a.name == b.name;
    for new in &now.ingredients {
        reasons
            .extend(compare_ingredient(before.ingredients.iter().find(|old| is_same(old, new)), Some(new)));
    }
    for old in before.ingredients.iter().filter(|old| !now.ingredients.iter().any(|new| is_same(old, new))) {
        reasons.extend(compare_ingredient(Some(old), None));
    }
    before.leads.iter().zip(&now.leads).for_each(|(old, new)| compare_input(old, new, &mut reasons));
    let is_whole = |explanation: &Explanation| {
        explanation.state != BlockState::Forgotten
            && explanation.leads.iter().all(|lead| lead.digest.is_some())
            && explanation.ingredients.iter().all(|ingredient| ingredient.value.is_some())
    };
    match (reasons.is_empty(), is_whole(before) && is_whole(now)) {
        (true, true) => {
            vec![Reason::new(Kind::NotCached, "nothing has changed, but its result was no longer cached")]
        }
        (true, false) => {
            let says = "its code and params are the same; too little is remembered to compare its inputs";
            vec![Reason::new(Kind::Unknown, says)]
        }
        _ => reasons,
    }
}

fn compare_ingredient(old: Option<&Ingredient>, new: Option<&Ingredient>) -> Option<Reason> {
    let Ingredient { kind, name, .. } = new.or(old)?;
    let (kind, what) = match kind {
        IngredientKind::Code => (Kind::Code, "its code".to_owned()),
        IngredientKind::CodeFile => (Kind::CodeFile, format!("its code file {name}")),
        IngredientKind::Param => (Kind::Param, format!("the param {name}")),
        IngredientKind::Variable => (Kind::Variable, format!("its variable {name}")),
        IngredientKind::Setting => (Kind::With, format!("its `{name}`")),
        IngredientKind::Locals => (Kind::Locals, "its list of local names".to_owned()),
    };
    let says = match (old, new) {
        (None, _) => format!("{what} is new to it"),
        (_, None) => format!("it no longer has {}", what.replace("its ", "the ")),
        (Some(old), Some(new)) => match (old.value.as_ref()?, new.value.as_ref()?, kind) {
            (old, new, _) if old == new => return None,
            (old, new, Kind::Param | Kind::Variable | Kind::Locals) => {
                format!("{what} has changed from {old} to {new}")
            }
            _ => format!("{what} has changed"),
        },
    };
    Some(Reason::about(kind, name, says))
}

fn compare_input(old: &Lead, new: &Lead, reasons: &mut Vec<Reason>) {
    if old.digest.zip(new.digest).is_none_or(|(old, new)| old == new) {
        return;
    }
    let [before, now] = [old, new].map(|lead| {
        BTreeMap::from_iter(lead.entries.iter().map(|(name, digest)| (&name.segments, (name, digest))))
    });
    // An entry that a list lacks may only be past its end.
    let is_whole = |lead: &Lead| lead.gathered == Some(lead.entries.len() as u64);
    let all = BTreeSet::from_iter(before.keys().chain(now.keys()));
    let mut changes =
        all.into_iter().filter_map(|segments| match (before.get(segments), now.get(segments)) {
            (Some(old), Some(new)) => (old.1 != new.1).then_some((new.0, "has changed")),
            (Some((name, _)), None) => is_whole(new).then_some((*name, "is gone")),
            (None, entry) => entry.filter(|_| is_whole(old)).map(|(name, _)| (*name, "is new")),
        });
    let (gather, first) = (&new.shown, reasons.len());
    reasons.extend(changes.by_ref().take(ENTRIES_SHOWN_MAX).map(|(name, change)| {
        Reason::about(Kind::Input, &name.to_string(), format!("its input {name}, of {gather}, {change}"))
    }));
    let says = match changes.count() {
        more @ 1.. => format!("{more} more of {gather} differ"),
        0 if reasons.len() > first => return,
        0 if old.shown == new.shown => format!("its input {} has changed", new.shown),
        0 => format!("it reads {} in place of {}", new.shown, old.shown),
    };
    reasons.push(Reason::about(Kind::Input, &new.shown, says));
}
