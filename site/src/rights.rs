//! Who may ask what, and who may hear what. The leader judges every request that comes with a token.
//!
//! No match on requests or replies here has a wildcard, so a new one cannot be forgotten.

use std::collections::BTreeSet;
use std::sync::Arc;

use ride_access::{Actor, Denial};
use ride_monitor::alerts::Action;
use ride_monitor::config::{Program, Settings};
use serde::{Deserialize, Serialize};

use crate::counter::no_job;
use crate::ledger::{Entry, Ledger};
use crate::{
    AccountRequest, Block, JobId, LibraryReply, LibraryRequest, Reply, Request, Stored, Submission, codec,
};

/// How much of the voters' log one account's jobs may take.
pub const ACCOUNT_BYTES_MAX: usize = 128 << 20;
/// Of a request that every site may get.
const QUESTION_BYTES_MAX: usize = 1 << 20;

/// The jobs that a caller may see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Sight {
    /// With all else that an administrator sees.
    All,
    Only(Arc<BTreeSet<JobId>>),
}

impl Ledger {
    /// Whether the job runs an application that is public.
    fn is_public(&self, entry: &Entry) -> bool {
        entry
            .terms
            .application
            .as_ref()
            .is_some_and(|(name, _)| self.head.library.applications.is_public(name))
    }

    pub(crate) fn shows(&self, actor: &Actor, entry: &Entry) -> bool {
        actor.sees(entry.terms.owner.as_ref()) || self.is_public(entry)
    }

    pub(crate) fn sight(&self, actor: &Actor) -> Sight {
        let seen = self.jobs.iter().filter(|(_, entry)| self.shows(actor, entry)).map(|(job, _)| *job);
        if actor.administers() { Sight::All } else { Sight::Only(Arc::new(seen.collect())) }
    }
}

/// The error is the reply. A job that the actor may not see gets the same one as a job that does not exist.
pub(crate) fn judge(ledger: &Ledger, actor: &Actor, request: &Request) -> Result<(), Reply> {
    let Some(user) = actor.user() else { return Ok(()) };
    let forbid = |cause: String| Err(Reply::Denied(Denial::forbidden(cause)));
    let seen =
        |job| ledger.jobs.get(&job).filter(|entry| ledger.shows(actor, entry)).ok_or_else(|| no_job(job));
    let sees = |job| seen(job).map(drop);
    let manages = |job| match actor.manages(seen(job)?.terms.owner.as_ref()) {
        true => Ok(()),
        false => forbid(format!("only its owner, their moderator or an administrator may change job {job}")),
    };
    let administers = |what: &str| match actor.administers() {
        true => Ok(()),
        false => forbid(format!("only an administrator may {what}")),
    };
    let fits = |taken: usize, most: usize, [what, advice]: [&str; 2]| match codec::encoded_len(request)
        .is_ok_and(|bytes| taken + bytes <= most)
    {
        true => Ok(()),
        false => Err(Reply::Denied(Denial::invalid(format!("{what} at most {} MiB{advice}", most >> 20)))),
    };
    let has_room = |user| {
        let own = ledger.jobs.values().filter(|entry| entry.terms.user() == user);
        let cause = ["an account's jobs may take", " of the voters' log; `ride clean` makes room there"];
        fits(own.map(|entry| entry.logged_bytes as usize).sum(), ACCOUNT_BYTES_MAX, cause)
    };
    let is_small = || fits(0, QUESTION_BYTES_MAX, ["a question to all nodes may have", ""]);
    match request {
        // `Sight::narrow` takes others' jobs out of the replies, and a search never reads them.
        Request::Nodes | Request::Jobs(_) | Request::Outlook | Request::Fabric => Ok(()),
        Request::Sensors(_) => is_small(),
        Request::Find(find) => find.job.map_or(Ok(()), sees).and_then(|()| is_small()),
        Request::Watch { job, .. }
        | Request::Get { job, .. }
        | Request::Why { job, .. }
        | Request::Kept { job, .. }
        | Request::Plan(job)
        | Request::Usage(job) => sees(*job).and_then(|()| is_small()),
        Request::Submit(_) => has_room(Some(user)),
        Request::Add(job, _) | Request::Loaded { job, .. } => {
            manages(*job)?;
            if !seen(*job)?.terms.is_confined() {
                return forbid(format!(
                    "job {job} runs with the nodes' own rights, so only the holder of the network's ticket may add to it"
                ));
            }
            has_room(seen(*job)?.terms.user())
        }
        Request::Collected(job) | Request::Control(job, _) => manages(*job),
        Request::Clean { jobs, .. } => jobs.iter().copied().try_for_each(manages),
        // `ride_access::applications` judges these.
        Request::Library(_) => Ok(()),
        // The leader's answers to these depend on who asks.
        Request::Queues | Request::ChangeQueues(_) => Ok(()),
        Request::Volunteers(_) => administers("see, invite or revoke volunteers"),
        Request::Backlog => administers("see the work that waits in all jobs"),
        Request::Alerts => administers("see the alerts"),
        Request::Configuration => administers("see the settings"),
        Request::Configure(text) => {
            administers("change the settings")?;
            let (old, new) =
                (commands(&ledger.head.settings), Settings::parse(text).map_err(Reply::Refused)?);
            match commands(&new).iter().all(|command| old.contains(command)) {
                true => Ok(()),
                false => forbid(
                    "a command in the settings runs with a node's own rights, so only the holder of the network's \
                     ticket may add or change one"
                        .to_owned(),
                ),
            }
        }
        Request::Accounts(AccountRequest::Actor(job)) => job.map_or(Ok(()), sees),
        // `ride_access::Accounts` judges these.
        Request::Accounts(AccountRequest::Profiles | AccountRequest::Tokens | AccountRequest::Vouched(_)) => {
            Ok(())
        }
    }
}

/// All that the settings have nodes run. It could read the network's secret.
fn commands(settings: &Settings) -> Vec<&Program> {
    let alerts = settings.alerts.iter().filter_map(|rule| match &rule.action {
        Action::Run(program) => Some(program),
        _ => None,
    });
    settings.plug_ins.iter().map(|plug_in| &plug_in.program).chain(alerts).collect()
}

impl Submission {
    /// Makes it the actor's. Its token becomes one that names no other owner's job.
    pub(crate) fn assign_to(&mut self, actor: &Actor) {
        let Some(owner) = actor.owner() else { return };
        let mut token = [0; 8];
        let mut hasher = blake3::Hasher::new();
        hasher
            .update(&self.token.to_le_bytes())
            .update(owner.user.as_bytes())
            .finalize_xof()
            .fill(&mut token);
        (self.token, Arc::make_mut(&mut self.terms).owner) = (u64::from_le_bytes(token), Some(owner.clone()));
    }
}

impl Request {
    /// All the blocks that it brings. The site owns the stored ones from now on.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::Submit(submission) => submission.blocks().collect(),
            Self::Loaded { block, .. } => block.iter().collect(),
            Self::Add(_, addition) => addition.blocks(),
            Self::Library(LibraryRequest::Upload(upload)) => vec![&upload.package],
            Self::Library(
                LibraryRequest::List(_) | LibraryRequest::Fetch(..) | LibraryRequest::Revise(..),
            )
            | Self::Nodes
            | Self::Jobs(_)
            | Self::Watch { .. }
            | Self::Collected(_)
            | Self::Control(..)
            | Self::Clean { .. }
            | Self::Get { .. }
            | Self::Kept { .. }
            | Self::Plan(_)
            | Self::Outlook
            | Self::Volunteers(_)
            | Self::Fabric
            | Self::Why { .. }
            | Self::Find(_)
            | Self::Backlog
            | Self::Sensors(_)
            | Self::Alerts
            | Self::Configure(_)
            | Self::Configuration
            | Self::Usage(_)
            | Self::Queues
            | Self::ChangeQueues(_)
            | Self::Accounts(_) => Vec::new(),
        }
    }
}

impl Reply {
    /// The blocks that its hearer may fetch.
    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Self::Block(block) | Self::Library(LibraryReply::Package(_, block)) => vec![block],
            Self::Progress(progress) => progress.saves.iter_mut().map(|save| &mut save.block).collect(),
            _ => Vec::new(),
        }
    }
}

impl Stored {
    /// The same block for a terminal, which has no use for a lineage, with a node's seal in its place.
    pub fn sealed(&self, seal: u64) -> Self {
        Self { lineage: seal, ..self.clone() }
    }
}

impl Sight {
    pub(crate) fn has(&self, job: JobId) -> bool {
        match self {
            Self::All => true,
            Self::Only(jobs) => jobs.contains(&job),
        }
    }

    /// Takes out of a reply what sites have put in without knowing who asks.
    pub(crate) fn narrow(&self, reply: &mut Reply) {
        let Self::Only(jobs) = self else { return };
        match reply {
            Reply::Jobs(statuses) => statuses.retain(|status| jobs.contains(&status.job)),
            Reply::Outlook(outlook) => outlook.fabric.jobs.retain(|job, _| jobs.contains(job)),
            Reply::Fabric(fabric) => fabric.jobs.retain(|job, _| jobs.contains(job)),
            // They quote the settings' commands.
            Reply::Readings(readings) => readings.nodes.iter_mut().for_each(|node| node.faults.clear()),
            // Of one job that it may see, or from the leader, which knows who asks.
            Reply::Admitted(_)
            | Reply::Nodes(_)
            | Reply::Progress(_)
            | Reply::Block(_)
            | Reply::Library(_)
            | Reply::Kept(_)
            | Reply::Plan(_)
            | Reply::Why(_)
            | Reply::Found(_)
            | Reply::Cleaned { .. }
            | Reply::Done
            | Reply::Refused(_)
            | Reply::Denied(_)
            | Reply::NoMajority(_)
            | Reply::Backlog(_)
            | Reply::Alerts(_)
            | Reply::Configuration(_)
            | Reply::Usage(_)
            | Reply::Queues(_)
            | Reply::Volunteers(_)
            | Reply::Accounts(_) => {}
        }
    }
}
