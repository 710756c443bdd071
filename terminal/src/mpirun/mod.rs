//! `mpirun`: an MPI program, as a job whose one closure is a gang.

mod args;
mod kit;
mod relay;

use std::path::Path;

use ride_closure::{Code, CodeFile};
use ride_node::mpi::{CODE, FILES, KIT, STREAMS, path_of_entry};
use ride_overlay::View;
use ride_queue::Quota;
use ride_site::{Gang, Overview, Progress};

pub use self::args::{Args, with_options_spelt_out};
pub use self::relay::relay;
use crate::args::{Place, RunSize};
use crate::error::{Error, Result};
use crate::program::Program;
use crate::submit::{self, Order};
use crate::{each, queues, target};

const TITLE_WORDS_MAX: usize = 8;

pub async fn mpirun(place: &Place, args: Args, json: bool) -> Result<()> {
    args.check()?;
    let mut gang = args.gang()?;
    let ranks = gang.slots;
    let contact = match args.detach {
        true => Some(target::node(place).await?),
        false => each::network(place, args.local, &args.size).await?,
    };
    if let Some(contact) = contact.as_ref().filter(|_| args.oversubscribe || !gang.hosts.is_empty()) {
        let (view, overview) = (contact.view().await?, queues::overview(contact).await?);
        check_hosts(&gang, &view, args.oversubscribe)?;
        if args.oversubscribe {
            shrink(&mut gang, &view, &overview, args.flags.queue.as_deref());
        }
    } else if args.oversubscribe {
        gang.hosts.clear();
    }
    let (kit, sent) = kit::pack(&args, ranks)?;
    let nodes = args.size.nodes.or(gang.per_node.map(|each| ranks.div_ceil(each)).filter(|&nodes| nodes > 1));
    let size = RunSize {
        nodes,
        slots: args.size.slots.or(Some(gang.per_node.unwrap_or(ranks.div_ceil(nodes.unwrap_or(1))))),
    };
    let program = Program { sent: sent.into(), ..program(&args, gang, kit.path())? };
    let order = Order { program, flags: &args.flags, printer: None, tap: None };
    match contact {
        Some(contact) => submit::submit_to(contact, place, order, args.detach, json).await,
        None if !size.is_allowed() => {
            Err(Error::refused(format!("{ranks} ranks are too many for a run on this machine"))
                .advise("`ride-node join` starts a network"))
        }
        None => submit::run_here(place, order, &size, None, None, json).await,
    }
}

fn check_hosts(gang: &Gang, view: &View, oversubscribes: bool) -> Result<()> {
    let is_member = |name: &str| view.members().iter().any(|member| Gang::is_named(member, name));
    if let Some((name, _)) = gang.hosts.iter().find(|(name, _)| !is_member(name)) {
        return Err(Error::refused(format!("no node is on a host {name}, or has that id"))
            .advise("`ride nodes` lists them"));
    }
    let allowed =
        view.members().iter().map(|member| gang.usable(member, u32::MAX)).fold(0, u32::saturating_add);
    if allowed < gang.slots && !oversubscribes {
        return Err(Error::refused(format!("the hosts' counts allow {allowed} of the {} ranks", gang.slots))
            .advise("--oversubscribe lets ranks share slots"));
    }
    Ok(())
}

/// Asks for no more slots than it can have now in its queue.
fn shrink(gang: &mut Gang, view: &View, overview: &Overview, queue: Option<&str>) {
    let queue = overview.queues.iter().find(|row| queue.map_or(row.is_default, |name| row.name == name));
    let open = view.members().iter().filter(|member| {
        queue.is_none_or(|row| row.nodes.contains(&member.id))
            && overview.blocked.iter().all(|it| it.id != member.id)
    });
    let widest = open.clone().map(|member| member.slots).max().filter(|&slots| slots > 0);
    if let Some((each, widest)) = gang.per_node.zip(widest).filter(|(each, widest)| each > widest) {
        (gang.slots, gang.per_node) = (gang.slots.div_ceil(each) * widest, Some(widest));
    }
    let usable = open.map(|member| gang.usable(member, member.slots)).fold(0, u32::saturating_add);
    let quotas = queue.iter().flat_map(|row| &row.limits).filter(|limit| Quota::SLOTS.contains(&limit.quota));
    gang.slots =
        quotas.map(|limit| limit.most).chain([usable]).filter(|&most| most > 0).fold(gang.slots, u32::min);
}

/// A mate writes no result, so all are optional.
fn program(args: &Args, gang: Gang, folder: &Path) -> Result<Program> {
    let ([stdout, stderr], [out, err], failure) = (STREAMS, each::STREAMS, Gang::FAILURE);
    let text = format!(
        "{stdout}? {stderr}? {failure}? {FILES}.*? : ':';
         () = {stdout} : home.'save {out}/_0'; () = {stderr} : home.'save {err}/_0'; () = {FILES}.name : home.'save $name';"
    );
    let words = Vec::from_iter(args.words.iter().take(TITLE_WORDS_MAX).map(|word| word.to_string_lossy()));
    let mut program =
        Program::of_text(&format!("mpirun {}", words[0]), &text, &[]).map_err(Error::refused)?;
    let plan = &mut program.compiled.plan;
    plan.code_files = vec![CodeFile {
        name: KIT.to_owned(),
        path: KIT.to_owned(),
        params: Vec::new(),
        is_only_named: false,
    }];
    plan.rules.iter_mut().for_each(|rule| rule.line = 0);
    let rule = &mut plan.rules[0];
    rule.code = Code::Shell { text: CODE.to_owned(), files: vec![0] };
    (rule.title, rule.options.time) = (words.join(" "), Vec::from_iter(args.time()));
    Ok(Program { folder: folder.to_owned(), gang: Some(gang), ..program })
}

/// The progress of an MPI job as its user sees it. Its failure is told only after its output. That of any other job stays
/// as it is.
pub fn recast(mut progress: Progress) -> Progress {
    let status = &mut progress.status;
    if status.terms.gang.is_none() {
        return progress;
    }
    progress.saves.retain(|save| each::stream_of(&save.path).is_none());
    progress.saves.iter_mut().for_each(|save| save.path = path_of_entry(&save.path));
    each::count_only_commands(status);
    if !status.state.has_ended() {
        status.failures.clear();
    }
    for (failure, rule) in status.failures.iter_mut().filter(|failure| failure.rule == 0).zip(&status.rules) {
        failure.results.clone_from(&rule.title);
    }
    progress
}
