//! From a block that waits or is skipped, down to the blocks that are the cause.

use std::collections::HashMap;

use ride_closure::Card;
use ride_site::{BlockState, Explanation, JobState, JobStatus, Lead, TypedName};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Inquiry, account, branch, explanation_json, verdict};
use crate::error::Result;
use crate::text::harmless;

const REQUESTS_MAX: usize = 1000;
/// With a root cause in hand, no further one is sought past this many requests.
const REQUESTS_FOR_MORE_MAX: usize = 60;
const ROOTS_MAX: usize = 5;
const DEPTH_MAX: usize = 200;
/// After so many steps through one family, the search asks for a pattern: a recurrence may have millions.
const RECURRENCE_STEPS_MAX: usize = 12;
/// A longer tree loses its middle in the text.
const LINES_MAX: usize = 30;

/// A tree, with each step before its causes.
pub struct Causes(Vec<Step>);

struct Step {
    depth: usize,
    name: String,
    /// What follows the name in a sentence.
    says: String,
    closure: Option<String>,
    /// If nothing lies behind it.
    root: Option<(Root, Option<Explanation>)>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Root {
    Failed,
    Tolerated,
    /// No closure makes it.
    Missing,
    /// Its code could have written it, and did not.
    Unwritten,
    Running,
    Slot,
    Node,
    Unsealed,
    /// The job ended first.
    Ended,
    Cycle,
    /// The search gave up.
    Unknown,
}

struct Search<'a> {
    inquiry: Inquiry<'a>,
    steps: Vec<Step>,
    /// The names on the way from the user's to the current one.
    path: Vec<TypedName>,
    /// For each name that was followed, whether it led to a cause.
    followed: HashMap<String, bool>,
    /// Whether it follows skips, or else waits.
    skips: bool,
}

impl Causes {
    pub async fn find(inquiry: Inquiry<'_>, name: &TypedName, explanation: &Explanation) -> Result<Self> {
        let skips = explanation.state == BlockState::Skipped;
        let mut search =
            Search { inquiry, steps: Vec::new(), path: vec![name.clone()], followed: HashMap::new(), skips };
        if explanation.state == BlockState::Waiting || skips && search.root_of(explanation).is_none() {
            search.behind_one(explanation, 1).await?;
        }
        Ok(Self(search.steps))
    }

    pub fn text(&self, status: &JobStatus) -> String {
        let Self(steps) = self;
        let mut text = if steps.is_empty() { String::new() } else { "because:\n".to_owned() };
        let hidden = LINES_MAX / 2..steps.len().saturating_sub(LINES_MAX / 2);
        for (n, Step { depth, name, says, closure, .. }) in steps.iter().enumerate() {
            if !hidden.contains(&n) {
                let closure = closure.as_ref().map(|closure| format!(" ({closure})")).unwrap_or_default();
                text += &branch(*depth, &format!("{name} {says}{closure}"));
            } else if n == hidden.start {
                text += &branch(*depth, &format!("… {} more, which --json lists", hidden.len()));
            }
        }
        for step in steps {
            text += &match &step.root {
                None | Some((Root::Unknown, _)) => continue,
                Some((_, Some(explanation))) => format!("\nroot cause: {}", account(explanation, status)),
                Some((_, None)) => format!("\nroot cause: {} {}\n", harmless(&step.name), step.says),
            };
        }
        text
    }

    /// The steps, and the roots among them.
    pub fn json(&self, status: &JobStatus) -> (Value, Value) {
        let step = |Step { depth, name, says, closure, .. }: &Step| json!({ "depth": depth, "name": name, "says": says, "closure": closure });
        let root = |step: &Step| {
            let (kind, explanation) = step.root.as_ref()?;
            let mut value = match explanation {
                Some(explanation) => explanation_json(explanation, status),
                None => json!({ "name": step.name, "remark": step.says }),
            };
            value["kind"] = json!(kind);
            Some(value)
        };
        (self.0.iter().map(step).collect(), self.0.iter().filter_map(root).collect())
    }
}

impl Search<'_> {
    /// Adds the causes among a closure's inputs, and tells whether there are any.
    async fn behind(&mut self, explanation: &Explanation, depth: usize) -> Result<bool> {
        let mut found = false;
        for lead in &explanation.leads {
            let roots = self.steps.iter().filter(|step| step.root.is_some()).count();
            if found && (roots >= ROOTS_MAX || self.inquiry.asked >= REQUESTS_FOR_MORE_MAX) {
                break;
            }
            // A `*` leaves skipped blocks out.
            if let Some(name) = lead.name.as_ref().filter(|name| !(self.skips && name.is_pattern())) {
                found |= self.leap(name, depth).await? || self.follow(name, lead, depth).await?;
            }
        }
        Ok(found)
    }

    /// The same for one closure that is known to wait. If no input is the cause, then a `*` is.
    async fn behind_one(&mut self, explanation: &Explanation, depth: usize) -> Result<bool> {
        let found = self.behind(explanation, depth).await?;
        match explanation.leads.iter().find(|lead| lead.is_star) {
            Some(star) if !found && explanation.state == BlockState::Waiting => {
                self.unsealed(star, depth).await
            }
            _ => Ok(found),
        }
    }

    /// Adds the block and what lies behind it, unless it is no cause.
    async fn follow(&mut self, name: &TypedName, lead: &Lead, depth: usize) -> Result<bool> {
        let shown = name.to_string();
        if self.path.contains(name) {
            // In a loop a name may well wait for its own last value.
            let is_cycle = !name.is_pattern() && self.inquiry.status.state == JobState::Stuck;
            return Ok(is_cycle && self.end(depth, shown, "waits for itself", Root::Cycle));
        }
        if let Some(&found) = self.followed.get(&shown) {
            self.steps.extend(found.then(|| Step::new(depth, shown, "is explained above")));
            return Ok(found);
        }
        if depth > DEPTH_MAX || self.inquiry.asked >= REQUESTS_MAX {
            return Ok(self.end(depth, shown, "is not followed further; ask for it next", Root::Unknown));
        }
        let (explanation, before) = (self.inquiry.ask(name).await?, self.steps.len());
        self.path.push(name.clone());
        let found = match name.is_pattern() {
            true => self.tell_of_many(lead, &shown, explanation, depth).await?,
            false => self.tell_of_one(explanation, depth).await?,
        };
        self.path.pop();
        if !found {
            self.steps.truncate(before);
        }
        self.followed.insert(shown, found);
        Ok(found)
    }

    async fn tell_of_many(
        &mut self,
        lead: &Lead,
        pattern: &str,
        of: Explanation,
        depth: usize,
    ) -> Result<bool> {
        let says = match (lead.is_star, self.inquiry.status.state.has_ended()) {
            (true, false) => "is not sealed, since more may come",
            (true, true) => "was never sealed",
            (false, _) => "is not all there",
        };
        match of.state {
            BlockState::Unknown if lead.is_star => Ok(false),
            BlockState::Waiting if of.name == pattern => {
                let closure = of.closures.first().cloned();
                self.steps.push(Step { closure, ..Step::new(depth, lead.shown.clone(), says) });
                Box::pin(self.behind(&of, depth + 1)).await
            }
            // A scatter has the pattern's own name.
            _ if of.name == pattern => self.tell_of_one(of, depth).await,
            _ => {
                self.steps.push(Step::new(depth, lead.shown.clone(), says));
                self.tell_of_one(of, depth + 1).await
            }
        }
    }

    async fn tell_of_one(&mut self, explanation: Explanation, depth: usize) -> Result<bool> {
        let is_cause = match explanation.state {
            BlockState::Skipped => self.skips,
            BlockState::Made => false,
            _ => !self.skips,
        };
        if !is_cause {
            return Ok(false);
        }
        let ended = self.inquiry.status.state.has_ended();
        let says = match explanation.state {
            BlockState::Waiting if ended => "never had its inputs",
            BlockState::Failed => "failed",
            BlockState::Forgotten => "is forgotten",
            _ => verdict(&explanation, ended),
        };
        let (closure, at) = (explanation.closures.first().cloned(), self.steps.len());
        self.steps.push(Step { closure, ..Step::new(depth, explanation.name.clone(), says) });
        let mut root = self.root_of(&explanation);
        if root.is_none() && !Box::pin(self.behind_one(&explanation, depth + 1)).await? {
            root = Some(match explanation.state {
                // All that it needs is there, so it was probably made.
                BlockState::Forgotten => return Ok(false),
                BlockState::Skipped => Root::Unwritten,
                _ if ended => Root::Ended,
                _ => Root::Running,
            });
        }
        self.steps[at].root = root.map(|root| (root, Some(explanation)));
        Ok(true)
    }

    fn root_of(&self, explanation: &Explanation) -> Option<Root> {
        Some(match explanation.state {
            BlockState::Failed => Root::Failed,
            BlockState::Unknown => Root::Missing,
            BlockState::Unwritten => Root::Unwritten,
            BlockState::Skipped if explanation.fault.is_some() => Root::Tolerated,
            BlockState::Skipped if explanation.remark.is_some() => Root::Unwritten,
            BlockState::Ready | BlockState::Running if self.inquiry.status.state.has_ended() => Root::Ended,
            BlockState::Ready if explanation.waits_for.is_empty() => Root::Slot,
            BlockState::Ready => Root::Node,
            BlockState::Running => Root::Running,
            _ => return None,
        })
    }

    /// Deep in a recurrence, goes to whichever of its steps holds up the rest.
    async fn leap(&mut self, name: &TypedName, depth: usize) -> Result<bool> {
        let is_kin =
            |other: &&TypedName| other.family == name.family && other.segments.len() == name.segments.len();
        let kin = Vec::from_iter(self.path.iter().filter(is_kin));
        if self.skips || kin.len() < RECURRENCE_STEPS_MAX || kin.iter().any(|other| other.is_pattern()) {
            return Ok(false);
        }
        let mut pattern = name.clone();
        for (n, segment) in pattern.segments.iter_mut().enumerate() {
            if kin.iter().any(|other| other.segments[n] != *segment) {
                *segment = Card::UNKNOWN;
            }
        }
        self.follow(&pattern, &Lead::to(pattern.clone()), depth).await
    }

    /// Explains a `*` of which no match is outstanding.
    async fn unsealed(&mut self, star: &Lead, depth: usize) -> Result<bool> {
        let status = self.inquiry.status;
        if let Some(name) = star.name.as_ref().filter(|_| !status.state.has_ended()) {
            let segments = name.segments.iter().map(|_| Card::UNKNOWN).collect();
            let (family, before) = (TypedName { segments, ..name.clone() }, self.steps.len());
            self.steps.push(Step::new(depth, star.shown.clone(), "is sealed only with its whole family"));
            let found = self.follow(&family, &Lead::to(family.clone()), depth + 1).await?;
            // A failure elsewhere in the family does not hold this `*` up.
            let has_failed =
                self.steps[before..].iter().any(|step| matches!(step.root, Some((Root::Failed, _))));
            if found && !has_failed {
                return Ok(true);
            }
            self.steps.truncate(before);
        }
        let says = match status.state {
            JobState::Running if status.is_open => {
                format!("is not sealed while the job is open; `ride close {}` lets it fire", status.job)
            }
            JobState::Running | JobState::Suspended | JobState::Waiting => {
                "is not sealed: over an open family, or as a `find`, it fires only when nothing else can run"
                    .to_owned()
            }
            JobState::Failed => "was never sealed, since a closure failed".to_owned(),
            _ => "was never sealed, since the job ended first".to_owned(),
        };
        Ok(self.end(depth, star.shown.clone(), &says, Root::Unsealed))
    }

    /// Adds a root cause that is no closure. That counts as found.
    fn end(&mut self, depth: usize, name: String, says: &str, root: Root) -> bool {
        self.steps.push(Step { root: Some((root, None)), ..Step::new(depth, name, says) });
        true
    }
}

impl Step {
    fn new(depth: usize, name: String, says: &str) -> Self {
        Self { depth, name, says: says.to_owned(), closure: None, root: None }
    }
}
