//! The closures and inputs behind a block, back to the loads.

use std::collections::HashSet;

use ride_site::{BlockState, Explanation, Lead, Provenance, TypedName};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Inquiry, branch};
use crate::error::Result;
use crate::text;

const REQUESTS_MAX: usize = 200;
/// Of one closure's inputs, and of one gather's entries.
const BRANCHES_MAX: usize = 8;
/// Past half of the requests a line of ancestors stops, so that a recurrence leaves some for the other inputs.
const DEPTH_MAX: usize = REQUESTS_MAX / 2;

/// A tree, with each block before its inputs.
pub struct Lineage(Vec<Ancestor>);

#[derive(Default, Serialize)]
struct Ancestor {
    depth: usize,
    name: String,
    state: Option<BlockState>,
    closure: Option<String>,
    /// For a load.
    path: Option<String>,
    /// In a job with `--resume`.
    reused: Option<bool>,
    /// For a gather: how many entries it had.
    entries: Option<u64>,
    /// How many of its inputs or entries are not listed.
    omitted: u64,
    /// Whether it is listed further up, with its inputs.
    repeated: bool,
}

struct Trace<'a> {
    inquiry: Inquiry<'a>,
    ancestors: Vec<Ancestor>,
    listed: HashSet<String>,
}

impl Lineage {
    /// It is empty unless the closure has had inputs.
    pub async fn trace(inquiry: Inquiry<'_>, name: &TypedName, explanation: &Explanation) -> Result<Self> {
        let mut trace = Trace { inquiry, ancestors: Vec::new(), listed: HashSet::from([name.to_string()]) };
        if has_had_inputs(explanation) && !explanation.leads.is_empty() {
            trace.add(explanation, 0).await?;
        }
        Ok(Self(trace.ancestors))
    }

    pub fn text(&self) -> String {
        let mut text = if self.0.is_empty() { String::new() } else { "lineage:\n".to_owned() };
        for ancestor in &self.0 {
            let Ancestor { depth, name, closure, path, entries, omitted, .. } = ancestor;
            let notes = [
                closure.clone(),
                path.as_ref().map(|path| format!("from {path}")),
                ancestor.reused.map(|reused| if reused { "reused" } else { "not reused" }.to_owned()),
                entries.map(|entries| text::count(entries, "block")),
                (*omitted > 0).then(|| format!("{omitted} more not shown")),
                ancestor.repeated.then(|| "see above".to_owned()),
            ];
            let notes = Vec::from_iter(notes.into_iter().flatten()).join("; ");
            text += &branch(depth + 1, format!("{name}  {notes}").trim_end());
        }
        text
    }

    pub fn json(&self) -> Value {
        json!(self.0)
    }
}

impl Trace<'_> {
    async fn add(&mut self, explanation: &Explanation, depth: usize) -> Result<()> {
        let at = self.ancestors.len();
        self.ancestors.push(Ancestor {
            state: Some(explanation.state),
            closure: explanation.closures.first().cloned(),
            path: explanation.path.clone(),
            reused: explanation
                .reuse
                .filter(|&how| how != Provenance::Unknown)
                .map(|how| how == Provenance::Reused),
            ..Ancestor::new(depth, &explanation.name)
        });
        let leads = if has_had_inputs(explanation) { &explanation.leads[..] } else { &[] };
        for (n, lead) in leads.iter().enumerate() {
            if !self.has_room(n, depth) {
                self.ancestors[at].omitted = (leads.len() - n) as u64;
                break;
            }
            self.add_input(lead, depth + 1).await?;
        }
        Ok(())
    }

    async fn add_input(&mut self, lead: &Lead, depth: usize) -> Result<()> {
        if let Some(name) = lead.name.as_ref().filter(|name| !name.is_pattern() && lead.gathered.is_none()) {
            return self.follow(name, depth).await;
        }
        let (at, entries) = (self.ancestors.len(), lead.gathered);
        self.ancestors.push(Ancestor {
            entries,
            omitted: entries.unwrap_or(0),
            ..Ancestor::new(depth, &lead.shown)
        });
        for (n, (name, _)) in lead.entries.iter().enumerate() {
            if !self.has_room(n, depth) {
                break;
            }
            self.ancestors[at].omitted = self.ancestors[at].omitted.saturating_sub(1);
            self.follow(name, depth + 1).await?;
        }
        Ok(())
    }

    async fn follow(&mut self, name: &TypedName, depth: usize) -> Result<()> {
        if !self.listed.insert(name.to_string()) {
            self.ancestors.push(Ancestor { repeated: true, ..Ancestor::new(depth, &name.to_string()) });
            return Ok(());
        }
        let explanation = self.inquiry.ask(name).await?;
        Box::pin(self.add(&explanation, depth)).await
    }

    fn has_room(&self, branches: usize, depth: usize) -> bool {
        branches < BRANCHES_MAX && depth < DEPTH_MAX && self.inquiry.asked < REQUESTS_MAX
    }
}

impl Ancestor {
    fn new(depth: usize, name: &str) -> Self {
        Self { depth, name: name.to_owned(), ..Self::default() }
    }
}

/// For a closure that is forgotten, the rules tell which inputs it would have had.
fn has_had_inputs(explanation: &Explanation) -> bool {
    use BlockState::{Forgotten, Made, Running};
    matches!(explanation.state, Made | Running | Forgotten) || explanation.fault.is_some()
}
