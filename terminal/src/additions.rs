//! `submit --into` and `put`: what a terminal brings to an open job.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use ride_closure::{Code, Plan, Role, Rule};
use ride_node::Client;
use ride_site::{Added, Addition, JobId, Reply, Request, TypedName};

use crate::args::{Place, Source};
use crate::contact::{Contact, Patience, ask};
use crate::error::{Error, Exit, Result};
use crate::program::{Openness, Program};
use crate::submit::{print_id, token};
use crate::target::{self, slowly};
use crate::upload::{Files, path_of, upload};
use crate::{output, text};

pub async fn submit_into(place: &Place, job: JobId, source: &Source, detach: bool, json: bool) -> Result<()> {
    let program = Program::read_for_network(source, Openness::Open, place).await?;
    let (files, plan) = (Files::of(&program), Arc::new(program.compiled.plan));
    refuse_find(&plan)?;
    let contact = target::node(place).await?.with(Patience::ForNode).await;
    let content = async |client: &Client| {
        let (code_files, loads) = files.upload(client).await?;
        Ok(Added::Program { plan: plan.clone(), code_files, loads })
    };
    add(&contact, job, &plan.file, content).await?;
    output::say(&format!("job {job} has taken {}\n", text::harmless(&plan.file)));
    if plan.rules.iter().any(|rule| matches!(rule.code, Code::Save(_))) {
        output::note(&format!("`ride wait {job}` writes its saves"));
    }
    if plan.rules.iter().any(|rule| matches!(rule.code, Code::Load(_)) && rule.is_standing()) {
        output::note(&format!("`ride wait {job}` loads the files that its standing queries ask for"));
    }
    if detach || json { print_id(job, json) } else { Ok(()) }
}

pub async fn put(place: &Place, job: JobId, name: TypedName, path: &Path, json: bool) -> Result<()> {
    let shown = text::name(&name);
    if name.family.starts_with('_') {
        return Err(Error::refused(format!("cannot put {shown}: a family that starts with `_` is private")));
    }
    let contact = target::node(place).await?.with(Patience::ForNode).await;
    let given = path.to_owned();
    let spooled = tokio::task::spawn_blocking(move || spool(&given)).await.map_err(Error::failed)??;
    // The file has no name of its own, so that nothing stays behind a terminal that is killed.
    let unnamed = spooled.as_ref().map(path_of);
    let path = unnamed.as_deref().unwrap_or(path);
    let content = async |client: &Client| Ok(Added::Block(name.clone(), upload(client, path).await?));
    add(&contact, job, &shown, content).await?;
    match json {
        true => output::print_json(&serde_json::json!({ "job": job.to_string(), "name": shown })),
        false => Ok(()),
    }
}

/// Returns once the job has taken it. If the node is lost, `content` uploads again to another.
pub async fn add(
    contact: &Contact,
    job: JobId,
    shown: &str,
    content: impl AsyncFn(&Client) -> Result<Added>,
) -> Result<()> {
    let (token, is_sent) = (token(), Cell::new(false));
    let added = contact.call(async |client| {
        let addition = Arc::new(Addition { token, content: content(client).await? });
        is_sent.set(true);
        match slowly(ask(client, Request::Add(job, addition))).await? {
            Reply::Done => Ok(()),
            Reply::Refused(why) => Err(Error::refused(format!("cannot add {shown} to job {job}: {why}"))),
            other => Err(Error::from_reply(other)),
        }
    });
    added.await.map_err(|error| match error.exit {
        Exit::NoNode if is_sent.get() => error.advise(format!("job {job} may yet take {shown}")),
        _ => error,
    })
}

/// A job keeps its labelled blocks only if its first program says that they are wanted.
fn refuse_find(plan: &Plan) -> Result<()> {
    let finds = |rule: &&Rule| rule.inputs().any(|input| matches!(plan.role(input.family), Role::Find(_)));
    let Some(rule) = plan.rules.iter().find(finds) else { return Ok(()) };
    let error = Error::refused(format!("{}:{}: `find` cannot be added to a job", plan.file, rule.line));
    Err(error.advise("put it in the program that `submit --open` starts the job with"))
}

/// Copies standard input or a pipe to a file, since an upload may have to be repeated.
fn spool(path: &Path) -> Result<Option<File>> {
    let is_stdin = path == Path::new("-");
    if !is_stdin && !path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        return Ok(None);
    }
    let copy = || {
        let mut source: Box<dyn Read> =
            if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut file = tempfile::tempfile()?;
        io::copy(&mut source, &mut file).map(|_| Some(file))
    };
    copy().map_err(|error| {
        let source = if is_stdin { Path::new("standard input") } else { path }.display();
        Error::refused(format!("cannot copy {source} to {}: {error}", std::env::temp_dir().display()))
    })
}
