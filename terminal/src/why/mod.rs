//! `why`: how a block was made, what it waits for, and why its closure was not reused.
//!
//! A site tells of one block at a time. The terminal follows the leads of each answer, within a budget of requests.

mod causes;
mod lineage;
mod rerun;

use ride_site::{
    BlockState, Explanation, Failure, JobId, JobState, JobStatus, LOST_IN_PUBLICATION, Reply, Request,
    TypedName,
};
use serde_json::{Value, json};

use self::causes::Causes;
use self::lineage::Lineage;
use self::rerun::Rerun;
use crate::args::Place;
use crate::contact::Contact;
use crate::error::{Error, Exit, Result};
use crate::output::{print, print_json};
use crate::summary::{self, field};
use crate::target::{Target, slowly};
use crate::text::{self, harmless};

/// Deeper lines of a tree are indented no further.
const INDENT_MAX: usize = 16;

/// The questions about one job.
struct Inquiry<'a> {
    contact: &'a Contact,
    status: &'a JobStatus,
    asked: usize,
}

/// All that is told of one block.
struct Story {
    status: JobStatus,
    explanation: Explanation,
    causes: Causes,
    lineage: Lineage,
    rerun: Option<Rerun>,
}

pub async fn why(place: &Place, job: JobId, name: TypedName, json: bool) -> Result<()> {
    let story = Story::find(&Target::find(place).await?, job, &name).await?;
    if json { print_json(&story.json()) } else { print(story.text()) }?;
    if story.explanation.state == BlockState::Unknown { Err(Error::silent(Exit::Failed)) } else { Ok(()) }
}

pub async fn json(contact: &Contact, job: JobId, name: &TypedName) -> Result<Value> {
    Ok(Story::find(&Target::Node(contact.clone()), job, name).await?.json())
}

impl Story {
    async fn find(target: &Target, job: JobId, name: &TypedName) -> Result<Self> {
        let inquire = async |contact: &Contact| {
            let status = target.known(contact, job).await?;
            let inquiry = || Inquiry { contact, status: &status, asked: 0 };
            let explanation = inquiry().ask(name).await?;
            let causes = Causes::find(inquiry(), name, &explanation).await?;
            let lineage = Lineage::trace(inquiry(), name, &explanation).await?;
            Ok(Self { status, explanation, causes, lineage, rerun: None })
        };
        let story = target.ask(job, inquire).await?;
        Ok(Self { rerun: Rerun::find(target, &story.status, name, &story.explanation).await?, ..story })
    }

    fn json(&self) -> Value {
        let Self { status, explanation, causes, lineage, rerun } = self;
        let mut value = explanation_json(explanation, status);
        (value["causes"], value["root_causes"]) = causes.json(status);
        value["lineage"] = lineage.json();
        value["resume"] = json!(rerun);
        value
    }

    fn text(&self) -> String {
        let Self { status, explanation, causes, lineage, rerun } = self;
        let rerun = rerun.as_ref().map(Rerun::text).unwrap_or_default();
        let mut sections = vec![account(explanation, status), rerun, causes.text(status), lineage.text()];
        sections.retain(|section| !section.is_empty());
        sections.join("\n")
    }
}

pub async fn explain(contact: &Contact, job: JobId, name: TypedName) -> Result<Explanation> {
    match slowly(contact.request(Request::Why { job, name })).await? {
        Reply::Why(explanation) => Ok(*explanation),
        other => Err(Error::from_reply(other)),
    }
}

impl Inquiry<'_> {
    async fn ask(&mut self, name: &TypedName) -> Result<Explanation> {
        self.asked += 1;
        explain(self.contact, self.status.job, name.clone()).await
    }
}

fn explanation_json(explanation: &Explanation, status: &JobStatus) -> Value {
    let Explanation { name, state, closures, node, inputs, waits_for, size, elapsed, fault, held_by, .. } =
        explanation;
    json!({
        "name": name, "state": state, "closures": closures, "node": node, "inputs": inputs,
        "waits_for": waits_for, "size": size, "seconds": elapsed.map(summary::seconds), "fault": fault,
        "says": verdict(explanation, status.state.has_ended()),
        "held_by": held_by, "path": explanation.path, "script": explanation.script,
        "remark": explanation.remark.clone().or_else(|| lack_of_slots(explanation, status)),
    })
}

/// What follows the block's name in a sentence.
fn verdict(explanation: &Explanation, job_ended: bool) -> &'static str {
    match explanation.state {
        BlockState::Unknown => "is no result of any rule",
        BlockState::Forgotten => "is forgotten: the job had too many closures, or one of its nodes is gone",
        BlockState::Unwritten => "was not made: its scatter left no entry of that name",
        BlockState::Waiting if job_ended => "was not made: the job ended before it had its inputs",
        BlockState::Ready | BlockState::Running if job_ended => "was not made: the job ended first",
        BlockState::Waiting => "waits for its inputs",
        BlockState::Ready if !explanation.waits_for.is_empty() => "waits for a node that fits it",
        BlockState::Ready => "waits for a slot",
        BlockState::Running if explanation.path.is_some() => "waits for a terminal to load it",
        BlockState::Running => "is being made",
        BlockState::Skipped if explanation.fault.is_some() => {
            "was skipped, since its closure failed and that is tolerated"
        }
        BlockState::Skipped => "was skipped",
        BlockState::Failed => "was not made, since its closure failed",
        BlockState::Made => "was made",
    }
}

pub fn explanation_text(explanation: &Explanation, job_ended: bool) -> String {
    let Explanation { name, closures, node, inputs, waits_for, size, elapsed, fault, held_by, .. } =
        explanation;
    let mut shown = format!("{} {}\n", harmless(name), verdict(explanation, job_ended));
    closures.iter().for_each(|closure| field(&mut shown, "closure", closure));
    field(&mut shown, "path", explanation.path.as_deref().unwrap_or_default());
    field(&mut shown, "inputs", &inputs.join(" "));
    field(&mut shown, "waits for", &waits_for.join(" "));
    field(&mut shown, "node", node.as_deref().unwrap_or_default());
    field(&mut shown, "time", &elapsed.map(text::duration).unwrap_or_default());
    field(&mut shown, "size", &size.map(|size| text::count(size, "byte")).unwrap_or_default());
    held_by.iter().for_each(|holder| field(&mut shown, "held by", holder));
    field(&mut shown, "note", explanation.remark.as_deref().unwrap_or_default());
    if let Some(fault) = fault {
        field(&mut shown, "cause", &fault.cause);
        crate::failures::evidence(&mut shown, fault, explanation.script.as_deref());
    }
    shown
}

/// The explanation, with what the job's status adds to it.
fn account(explanation: &Explanation, status: &JobStatus) -> String {
    let mut shown = explanation_text(explanation, status.state.has_ended());
    field(&mut shown, "note", &lack_of_slots(explanation, status).unwrap_or_default());
    if let Some(failure) = published_failure(explanation, status) {
        shown += &format!("among those that its rule published, {}", crate::failures::in_full(failure));
    }
    shown
}

/// For a result that its closure handed on, and that never came. Published names are private, so they cannot be followed.
fn published_failure<'a>(explanation: &Explanation, status: &'a JobStatus) -> Option<&'a Failure> {
    let closure = explanation.closures.first().filter(|_| explanation.state == BlockState::Failed)?;
    let place = format!("<published by {}>", closure.split(" with ").next()?);
    let failure =
        status.failures.iter().find(|failure| !failure.tolerated && failure.closure.starts_with(&place));
    failure.filter(|_| explanation.fault.as_ref().is_some_and(|fault| fault.cause == LOST_IN_PUBLICATION))
}

/// Why a closure that is ready, or whose job waits, does not start.
fn lack_of_slots(explanation: &Explanation, status: &JobStatus) -> Option<String> {
    let JobStatus { job, closures, .. } = status;
    match status.state {
        JobState::Waiting if explanation.state == BlockState::Waiting => status.remark.clone(),
        _ if explanation.state != BlockState::Ready => None,
        JobState::Suspended => Some(format!("job {job} is suspended; `ride resume {job}` lets it go on")),
        JobState::Running if !explanation.waits_for.is_empty() => None,
        JobState::Running if closures.running > 0 && status.remark.is_none() => {
            Some(format!("the job has {} running", text::count(closures.running, "closure")))
        }
        JobState::Cancelled => Some("the job was cancelled".to_owned()),
        _ => status.remark.clone(),
    }
}

/// A line of a tree.
fn branch(depth: usize, line: &str) -> String {
    format!("{:1$}{2}\n", "", 2 * depth.min(INDENT_MAX), harmless(line))
}
