//! Applications, for the `app` commands and the dashboard alike: uploading one, and making a job of it. Nothing here
//! prints.

pub mod command;
mod package;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};

use ride_access::applications::{Outline, Revision, Showing, Version};
use ride_closure::{Code, Rule, Value, stand_ins};
use ride_node::Client;
use ride_site::{JobId, LibraryReply, LibraryRequest, Reply, Request, Seen, Upload};
use serde_json::json;
use tempfile::NamedTempFile;

pub use self::package::{Unpacked, resolve};
use crate::contact::{Contact, Patience, ask};
use crate::error::{Error, Result};
use crate::fence::Fence;
use crate::program::Program;
use crate::submit::{self, Wishes, now};
use crate::upload::{self, Files};

/// Each costs a compilation.
const PATH_PARAMS_MAX: usize = 32;

/// A program that is ready to be uploaded.
pub struct Package {
    archive: NamedTempFile,
    outline: Outline,
}

/// An application and its version, as in `solver@1.2`. With none it is the latest, or the whole application.
#[derive(Clone)]
pub struct Choice {
    pub name: String,
    pub version: Option<String>,
}

/// A job of an application that has no terminal.
pub struct Started {
    pub job: JobId,
    /// Whether it may ask for files as it runs.
    pub loads_later: bool,
    fence: Option<Arc<Fence>>,
}

impl Package {
    /// Of a folder, an archive, or a program's file with the code that it uses. `program` is needed only where a folder or
    /// an archive has several at its top, and none is `main.ride`. It blocks.
    pub fn of(path: &Path, program: Option<&str>) -> Result<Self> {
        let refusal = |error| {
            let name = path.file_name().unwrap_or(path.as_os_str()).display();
            Error::refused(format!("cannot make a package of {name}: {error}"))
        };
        let name = path.file_name().and_then(|name| name.to_str()).filter(|name| name.ends_with(".ride"));
        let (archive, program) = match name {
            _ if path.is_dir() => (package::pack(path, &[".".into()]), program),
            Some(name) => {
                let plan = Program::sketch_of(path)?.compiled.plan;
                let files = plan.code_files.iter().map(|file| PathBuf::from(&file.path)).chain([name.into()]);
                (package::pack(path.parent().unwrap_or(path), &Vec::from_iter(files)), Some(name))
            }
            None => (NamedTempFile::new().and_then(|copy| fs::copy(path, &copy).map(|_| copy)), program),
        };
        let archive = archive.map_err(refusal)?;
        let unpacked = package::unpack(archive.path()).map_err(refusal)?;
        unpacked.check_for_tickets().map_err(refusal)?;
        let program =
            program.map_or_else(|| only_program(&unpacked.root), |program| Ok(program.to_owned()))?;
        let nothing = tempfile::tempdir().map_err(Error::failed)?;
        let fence = Fence { folder: nothing.path().to_owned(), package: Some(unpacked), ..Fence::default() };
        Ok(Self { archive, outline: outline(fence.into(), program)? })
    }

    pub async fn upload(&self, contact: &Contact, name: &str, version: &str) -> Result<()> {
        let send = async |client: &Client| {
            let (name, version, outline) = (name.to_owned(), version.to_owned(), self.outline.clone());
            let package = upload::upload(client, self.archive.path()).await?;
            let upload = Upload { name, version, outline, package, uploaded_at: now() };
            done(ask(client, Request::Library(LibraryRequest::Upload(upload.into()))).await?)
        };
        contact.call(send).await
    }
}

impl std::str::FromStr for Choice {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (name, version) =
            text.split_once('@').map_or((text, None), |(name, version)| (name, Some(version)));
        Ok(Self { name: name.to_owned(), version: version.map(str::to_owned) })
    }
}

impl Choice {
    /// The archive as it was uploaded.
    pub async fn download(&self, contact: &Contact) -> Result<(Version, NamedTempFile)> {
        let fetch = async |client: &Client| {
            let request = LibraryRequest::Fetch(self.name.clone(), self.version.clone());
            let (version, block) = match ask(client, Request::Library(request)).await? {
                Reply::Library(LibraryReply::Package(version, block)) => (*version, block),
                other => return Err(Error::from_reply(other)),
            };
            let archive = NamedTempFile::new().map_err(Error::failed)?;
            client.download(&block, archive.reopen().map_err(Error::failed)?).await?;
            Ok((version, archive))
        };
        contact.call(fetch).await
    }

    /// Its program, compiled against the data within a fence.
    pub(crate) async fn compile(
        &self,
        contact: &Contact,
        sets: Vec<(String, String)>,
        fence: Fence,
    ) -> Result<Program> {
        let (Version { name: version, outline, .. }, archive) = self.download(contact).await?;
        let plug_ins = crate::program::plug_ins_of(&*contact.view().await?);
        let compile = move || {
            let unpacked = package::unpack(archive.path());
            let package = Some(
                unpacked.map_err(|error| Error::refused(format!("cannot unpack its package: {error}")))?,
            );
            Program::of_package(Fence { package, ..fence }.into(), &outline.program, &sets, Some(plug_ins))
        };
        let program = tokio::task::spawn_blocking(compile).await.map_err(Error::failed)??;
        Ok(Program { application: Some((self.name.clone(), version)), ..program })
    }

    /// Submits it with the files in `folder` as its data. It can read nothing else on this machine, whatever its params.
    pub async fn start(
        &self,
        contact: &Contact,
        sets: Vec<(String, String)>,
        folder: &Path,
        wishes: Wishes,
    ) -> Result<Started> {
        let fence = Fence { folder: folder.to_owned(), ..Fence::default() };
        let program = self.compile(contact, sets, fence).await?;
        let (files, fence) = (Files::of(&program), program.fence.clone());
        let is_late =
            |rule: &Rule| matches!(rule.code, Code::Load(_)) && (rule.is_standing() || rule.within.is_some());
        let loads_later = program.compiled.plan.rules.iter().any(is_late);
        let has_files = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
        if has_files && !loads_later && !program.data().iter().any(|path| folder.join(path).exists()) {
            return Err(Error::refused("the program reads none of the uploaded files")
                .advise("check their paths, and its params"));
        }
        let blank = wishes.submission(program);
        let submit =
            async |client: &Client| submit::send(client, files.complete(client, &blank).await?).await;
        Ok(Started { job: contact.call(submit).await?, loads_later, fence })
    }
}

impl Started {
    /// Sends the job the files that it asks for as it runs. Its folder must stay until this returns, at the job's end.
    pub async fn answer_loads(self, contact: &Contact) -> Result<()> {
        let contact = &contact.with(Patience::ForMajority).await;
        let (job, mut seen) = (self.job, Seen::default());
        loop {
            let progress = crate::attach::progress(contact, job, seen, None).await?;
            if progress.status.state.has_ended() {
                return Ok(());
            }
            seen = progress.seen;
            for path in progress.loads {
                upload::answer_load(contact, job, path, false, &self.fence).await?;
            }
        }
    }
}

/// All that the asker sees, or just that one.
pub async fn showings(contact: &Contact, name: Option<String>) -> Result<Vec<Showing>> {
    match contact.request(Request::Library(LibraryRequest::List(name))).await? {
        Reply::Library(LibraryReply::Showings(showings)) => Ok(showings),
        other => Err(Error::from_reply(other)),
    }
}

pub async fn revise(contact: &Contact, name: &str, revision: Revision) -> Result<()> {
    done(contact.request(Request::Library(LibraryRequest::Revise(name.to_owned(), revision))).await?)
}

pub fn showing_json(Showing { name, application, sway }: &Showing) -> serde_json::Value {
    let version = |version: &Version| {
        let Outline { program, params, inputs } = &version.outline;
        json!({
            "version": version.name,
            "verified": version.is_verified,
            "deleted": version.is_deleted,
            "uploader": version.uploader,
            "uploaded_at": version.uploaded_at,
            "digest": blake3::Hash::from(version.digest).to_hex().as_str(),
            "size": version.size,
            "program": program,
            "params": Vec::from_iter(params.iter().map(|(name, default)| json!({ "name": name, "default": default }))),
            "inputs": inputs,
        })
    };
    let latest = application.version(None);
    json!({
        "name": name,
        "description": application.description,
        "uploader": application.uploader,
        "developers": application.developers,
        "public": application.is_public,
        "deleted": application.is_deleted,
        "latest": latest.map(|latest| &latest.name),
        "verified": latest.is_some_and(|latest| latest.is_verified),
        "may": sway,
        "versions": Vec::from_iter(application.versions.iter().map(version)),
    })
}

fn done(reply: Reply) -> Result<()> {
    if let Reply::Done = reply { Ok(()) } else { Err(Error::from_reply(reply)) }
}

fn only_program(root: &Path) -> Result<String> {
    let names = fs::read_dir(root).map_err(Error::failed)?.flatten().filter(|entry| entry.path().is_file());
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    match &Vec::from_iter(names.filter(|name| name.ends_with(".ride")))[..] {
        [only] => Ok(only.clone()),
        [] => Err(Error::refused("it has no .ride file at its top; name the program with --program")),
        all if all.iter().any(|name| name == "main.ride") => Ok("main.ride".to_owned()),
        _ => Err(Error::refused(
            "it has several .ride files, and no main.ride; name the program with --program",
        )),
    }
}

/// Each text param stays a `${NAME}` in the inputs, unless the program cannot be compiled so.
fn outline(fence: Arc<Fence>, program: String) -> Result<Outline> {
    let sketch = |sets: &[(String, String)]| {
        fence.asked.lock().unwrap_or_else(PoisonError::into_inner).clear();
        Program::of_package(fence.clone(), &program, sets, None).map(|it| (it.compiled.plan, fence.asked()))
    };
    let ((mut plan, mut inputs), mut sets) = (sketch(&[])?, Vec::new());
    let params = plan.params.clone();
    for param in params.iter().filter(|it| matches!(it.values[..], [Value::Text(_)])).take(PATH_PARAMS_MAX) {
        sets.push((param.name.clone(), format!("${{{}}}", param.name)));
        match sketch(&sets) {
            Ok(sketched) => (plan, inputs) = sketched,
            Err(_) => _ = sets.pop(),
        }
    }
    inputs.extend(plan.rules.iter().filter_map(|rule| match &rule.code {
        Code::Load(path) => path.render(&stand_ins(rule)),
        _ => None,
    }));
    inputs.retain(|path| !path.is_empty() && !path.starts_with('/'));
    inputs.sort();
    inputs.dedup();
    let default = |values: &[Value]| Vec::from_iter(values.iter().map(Value::to_string)).join(",");
    let params = params.iter().map(|param| (param.name.clone(), default(&param.values))).collect();
    Ok(Outline { program, params, inputs })
}
