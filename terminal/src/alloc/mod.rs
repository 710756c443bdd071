//! `ride alloc`: adds nodes while work waits for them. The [`policy`] decides, and a [`Provider`] does as it says.

mod args;
mod policy;
mod slurm;
mod ssh;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant, SystemTime};

use ride_node::Ticket;
use ride_overlay::Member;
use ride_site::{Reply, Request};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::sleep;

pub use self::args::Args;
use self::args::Kind;
use self::policy::{Action, Policy, Report, Scene, Source, State};
use crate::args::Place;
use crate::contact::{Contact, Patience};
use crate::error::{Error, Result};
use crate::text::{self, harmless};
use crate::{output, target};

const STEP_INTERVAL: Duration = Duration::from_secs(1);
/// How long the nodes get to hand over after Ctrl-C, and how often to look whether they have.
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(60);
const FAREWELL_INTERVAL: Duration = Duration::from_millis(500);
const LAST_WORDS_BYTES_MAX: usize = 4096;

/// Where nodes come from. It knows each allocation by an id of its own choice. Errors are phrases that say why.
trait Provider {
    fn sources(&self) -> Vec<Source>;

    /// How messages name an allocation.
    fn name(&self, id: &str) -> String;

    fn owns(&self, id: &str, member: &Member) -> bool;

    async fn ask(&mut self, source: usize, ticket: &Ticket) -> std::result::Result<String, String>;

    /// The state of each allocation, up to the first time that it has ended. With `hurry` none is old news.
    async fn survey(&mut self, ticket: Option<&Ticket>, hurry: bool) -> Vec<(String, State)>;

    /// Its nodes leave in good order.
    async fn cancel(&mut self, ids: &[String]);
}

pub async fn alloc(place: &Place, args: Args, _json: bool) -> Result<()> {
    if place.ticket.as_ref().is_some_and(|ticket| ticket.parse::<Ticket>().is_ok()) {
        output::note(
            "other users can read the ticket on this command line; give its file, or set RIDE_TICKET",
        );
    }
    match args.kind {
        Kind::Slurm { max, node, sbatch } => {
            serve(place, slurm::Slurm::new(max.into(), &node, sbatch)?, max.into(), node.idle_exit).await
        }
        Kind::Ssh { hosts, max, node, ssh } => {
            let max = max.map_or(hosts.len(), usize::from);
            serve(place, ssh::Ssh::new(hosts, &node, ssh)?, max, node.idle_exit).await
        }
    }
}

async fn serve(place: &Place, mut provider: impl Provider, max: usize, patience: Duration) -> Result<()> {
    let contact = target::node(place).await?;
    if contact.client().token().is_some() {
        return Err(Error::refused("new nodes need the network's ticket, which a token does not give"));
    }
    contact.client().ticket().await?.ok_or_else(|| {
        Error::refused("no node can join a `ride run`; start a network with `ride-node join`")
    })?;
    let contact = contact.with(Patience::ForMajority).await;
    let (mut interrupts, policy) = (interrupts()?, Policy::new(provider.sources(), max, patience));
    tell(&format!(
        "adding nodes while closures wait, in up to {}; Ctrl-C ends them",
        text::count(max, "allocation")
    ));
    let outcome = follow(&contact, &mut provider, policy, &mut interrupts).await;
    tokio::select! {
        () = let_all_go(&mut provider) => {}
        _ = interrupts.recv() => {}
    }
    outcome
}

/// An interrupt never cuts a provider's call short, which could lose track of an allocation.
async fn follow(
    contact: &Contact,
    provider: &mut impl Provider,
    mut policy: Policy,
    interrupts: &mut mpsc::UnboundedReceiver<()>,
) -> Result<()> {
    let (began, mut pause, mut era) = (Instant::now(), Duration::ZERO, 0);
    loop {
        let look = async {
            sleep(pause).await;
            let backlog = match contact.request(Request::Backlog).await? {
                Reply::Backlog(backlog) => backlog,
                other => return Err(Error::from_reply(other)),
            };
            let ticket = contact.call(async |client| Ok(client.ticket().await?)).await?;
            Ok((
                backlog,
                contact.view().await?,
                ticket.ok_or_else(|| Error::failed("the node has no ticket"))?,
            ))
        };
        let (backlog, view, ticket) = tokio::select! {
            biased;
            _ = interrupts.recv() => return Ok(()),
            seen = look => seen?,
        };
        // A member has gone, and with it perhaps an allocation.
        let hurry = std::mem::replace(&mut era, view.era()) != view.era();
        let states = provider.survey(Some(&ticket), hurry).await;
        let reports = states.into_iter().map(|(id, state)| {
            let members =
                view.members().iter().filter(|member| provider.owns(&id, member)).cloned().collect();
            Report { id, state, members }
        });
        let scene = Scene { reports: reports.collect(), backlog };
        for action in policy.step(began.elapsed(), scene) {
            match action {
                Action::Tell(line) => tell(&line),
                Action::Cancel(id) => provider.cancel(&[id]).await,
                Action::Ask(source) => {
                    let answer = provider.ask(source, &ticket).await.map(|id| (provider.name(&id), id));
                    tell(&policy.take_answer(began.elapsed(), source, answer));
                }
            }
        }
        pause = STEP_INTERVAL;
    }
}

async fn let_all_go(provider: &mut impl Provider) {
    let live = |states: Vec<(String, State)>| {
        Vec::from_iter(
            states.into_iter().filter(|(_, state)| !matches!(state, State::Ended(_))).map(|(id, _)| id),
        )
    };
    let (deadline, mut ids) = (Instant::now() + FAREWELL_TIME_MAX, live(provider.survey(None, true).await));
    if ids.is_empty() {
        return;
    }
    provider.cancel(&ids).await;
    tell(&format!(
        "letting {} go; interrupt again not to wait for that",
        text::count(ids.len(), "allocation")
    ));
    while !ids.is_empty() && Instant::now() < deadline {
        sleep(FAREWELL_INTERVAL).await;
        ids = live(provider.survey(None, true).await);
    }
    ids.iter().for_each(|id| tell(&format!("{} has not ended yet", provider.name(id))));
}

fn interrupts() -> Result<mpsc::UnboundedReceiver<()>> {
    let (sender, interrupts) = mpsc::unbounded_channel();
    let hangup = (!ignores_hangups()).then(SignalKind::hangup);
    for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
        let (mut signals, sender) = (signal(kind).map_err(Error::failed)?, sender.clone());
        tokio::spawn(async move { while signals.recv().await.is_some() && sender.send(()).is_ok() {} });
    }
    Ok(interrupts)
}

/// As under `nohup`. A handler would undo that.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).is_some_and(|mask| mask & 1 == 1)
}

fn tell(line: &str) {
    output::say(&format!("{} {}\n", humantime::format_rfc3339_seconds(SystemTime::now()), harmless(line)));
}

/// The line of some output that is most likely to say what went wrong.
fn last_words(output: &File) -> Option<String> {
    let mut bytes = vec![0; LAST_WORDS_BYTES_MAX];
    // Its writer may share the file's position.
    let length =
        output.read_at(&mut bytes, output.metadata().ok()?.len().saturating_sub(LAST_WORDS_BYTES_MAX as u64));
    bytes.truncate(length.ok()?);
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let complaint = lines.clone().rfind(|line| line.starts_with("error:") || line.starts_with("Waiting:"));
    complaint.or_else(|| lines.next_back()).map(|line| format!("{line:.400}"))
}
