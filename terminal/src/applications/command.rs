//! The `app` commands.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use ride_access::applications::{Revision, Showing, Version};
use ride_monitor::sensors::names::Unit;

use super::{Choice, Package, revise, showing_json, showings};
use crate::args::{JobFlags, Place, setting};
use crate::contact::{Contact, Patience};
use crate::error::{Error, Result};
use crate::fence::Fence;
use crate::output::{self, print, print_json};
use crate::submit::{self, Order};
use crate::target;
use crate::text::{self, harmless, table};

const CHOICE: &str = "NAME[@VERSION]";

#[derive(Subcommand)]
pub enum Command {
    /// Upload a program with its code, as a new version of an application
    #[command(
        after_help = "Example:\n  ride app upload solver 1.0 main.ride --description 'Solves for the flow'"
    )]
    Upload {
        name: String,
        version: String,
        /// A program, with the code that it uses; a whole folder; or a zip, tar or tar.gz archive
        path: PathBuf,
        /// Its path in the folder or the archive [default: main.ride, or the only .ride file]
        #[arg(long, value_name = "FILE")]
        program: Option<String>,
        #[command(flatten)]
        facts: Facts,
    },
    /// List the applications that you may run
    List {
        /// List the deleted ones instead
        #[arg(long)]
        deleted: bool,
    },
    /// Show an application with its versions and params
    Show { name: String },
    /// Run an application on the files in the current folder, and save its results there
    Run {
        #[arg(value_name = CHOICE)]
        choice: Choice,
        /// Override a param
        #[arg(long = "set", value_name = "ID=VALUE", value_parser = setting)]
        sets: Vec<(String, String)>,
        #[command(flatten)]
        flags: Box<JobFlags>,
        /// Print the job's id and return; `ride wait` writes what it saves
        #[arg(long, conflicts_with = "dry_run")]
        detach: bool,
    },
    /// Write a version's archive to a file
    Download {
        #[arg(value_name = CHOICE)]
        choice: Choice,
        file: PathBuf,
    },
    /// Change an application's description, its developers, or who may run it
    #[command(arg_required_else_help = true)]
    Set {
        name: String,
        #[command(flatten)]
        facts: Facts,
    },
    /// Mark a version as verified, by default the latest
    Verify {
        #[arg(value_name = CHOICE)]
        choice: Choice,
        /// Take the mark away
        #[arg(long)]
        undo: bool,
    },
    /// Delete an application or one version, which `restore` undoes
    Delete {
        #[arg(value_name = CHOICE)]
        choice: Choice,
    },
    /// Bring back what is deleted
    Restore {
        #[arg(value_name = CHOICE)]
        choice: Choice,
    },
    /// Free the room of what is deleted, for good
    Purge {
        #[arg(value_name = CHOICE)]
        choice: Choice,
    },
}

#[derive(Args)]
pub struct Facts {
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// The accounts that may change it, in place of those that could; '' for none
    #[arg(long, alias = "developer", value_name = "USER,…", value_delimiter = ',')]
    developers: Option<Vec<String>>,
    /// Let every account run it, and see all its jobs
    #[arg(long)]
    public: bool,
    /// Keep it to its developers' organisations, as a new one is
    #[arg(long, conflicts_with = "public")]
    private: bool,
}

impl Facts {
    fn revisions(self) -> Vec<Revision> {
        let names = |names: Vec<String>| names.into_iter().filter(|name| !name.is_empty()).collect();
        let publish = (self.public || self.private).then_some(Revision::Publish(self.public));
        // A developer may be taking itself out.
        let developers = self.developers.map(names).map(Revision::Developers);
        self.description.map(Revision::Describe).into_iter().chain(publish).chain(developers).collect()
    }
}

pub async fn app(place: &Place, command: Command, json: bool) -> Result<()> {
    let contact = target::node(place).await?.with(Patience::ForNode).await;
    let (name, revisions) = match command {
        Command::List { deleted } => return list(&contact, deleted, json).await,
        Command::Show { name } => return show(&contact, name, json).await,
        Command::Run { choice, sets, flags, detach } => {
            let given =
                sets.iter().flat_map(|(_, value)| value.split(',').chain([&**value])).map(PathBuf::from);
            let fence = Fence { given: given.collect(), ..Fence::default() };
            let program = choice.compile(&contact, sets, fence).await?;
            output::say(&program.compiled.warnings.render(console::colors_enabled_stderr()));
            let is_sample =
                |path: &String| program.fence.as_ref().is_some_and(|fence| fence.is_shipped(path));
            if let Some(path) = program.data().into_iter().find(is_sample) {
                output::note(&format!(
                    "what the current folder lacks, such as {path}, comes from the package"
                ));
            }
            let order = Order { program, flags: &flags, printer: None, tap: None };
            return submit::submit_to(contact, place, order, detach, json).await;
        }
        Command::Download { choice, file } => {
            let (_, archive) = choice.download(&contact).await?;
            let copied = std::fs::copy(archive.path(), &file).map(drop);
            return copied
                .map_err(|error| Error::failed(format!("cannot write {}: {error}", file.display())));
        }
        Command::Upload { name, version, path, program, facts } => {
            Package::of(&path, program.as_deref())?.upload(&contact, &name, &version).await?;
            output::note(&format!("uploaded {name}@{version}; `ride app run {name}` runs it"));
            (name, facts.revisions())
        }
        Command::Set { name, facts } => (name, facts.revisions()),
        Command::Verify { choice: Choice { name, version }, undo } => {
            let known = showings(&contact, Some(name.clone())).await?;
            let latest = || Some(known.first()?.application.version(None)?.name.clone());
            let version =
                version.or_else(latest).ok_or_else(|| Error::refused(format!("`{name}` is deleted")))?;
            (name, vec![Revision::Verify(version, !undo)])
        }
        Command::Delete { choice } => (choice.name, vec![Revision::Delete(choice.version)]),
        Command::Restore { choice } => (choice.name, vec![Revision::Restore(choice.version)]),
        Command::Purge { choice } => (choice.name, vec![Revision::Purge(choice.version)]),
    };
    for revision in revisions {
        revise(&contact, &name, revision).await?;
    }
    if json { show(&contact, name, json).await } else { Ok(()) }
}

async fn list(contact: &Contact, deleted: bool, json: bool) -> Result<()> {
    let mut showings = showings(contact, None).await?;
    showings.retain(|showing| showing.application.version(None).is_none() == deleted);
    if json {
        return print_json(&Vec::from_iter(showings.iter().map(showing_json)));
    }
    let row = |Showing { name, application, .. }: &Showing| {
        let latest = application.version(None);
        [
            name.clone(),
            latest.map_or("-".to_owned(), |latest| latest.name.clone()),
            marks([
                (application.is_public, "public"),
                (latest.is_some_and(|latest| latest.is_verified), "verified"),
            ]),
            application.uploader.clone().unwrap_or("-".to_owned()),
            application.description.lines().next().unwrap_or_default().to_owned(),
        ]
    };
    print(table(["NAME", "LATEST", "MARKS", "UPLOADER", "DESCRIPTION"], showings.iter().map(row)))
}

async fn show(contact: &Contact, name: String, json: bool) -> Result<()> {
    for showing @ Showing { name, application, .. } in &showings(contact, Some(name)).await? {
        if json {
            return print_json(&showing_json(showing));
        }
        let outline = application.version(None).map(|latest| &latest.outline);
        let params = outline.iter().flat_map(|outline| &outline.params);
        let people = application.uploader.iter().chain(&application.developers);
        let fields = [("name", name.clone())]
            .into_iter()
            .chain([(
                "marks",
                marks([(application.is_public, "public"), (application.is_deleted, "deleted")]),
            )])
            .chain(application.description.lines().map(|line| ("about", line.to_owned())))
            .chain(people.map(|user| ("developer", user.clone())))
            .chain(params.map(|(name, default)| ("param", format!("{name} = {default}"))))
            .chain(outline.iter().flat_map(|outline| &outline.inputs).map(|path| ("loads", path.clone())));
        let row = |version: &Version| {
            [
                version.name.clone(),
                marks([(version.is_verified, "verified"), (version.is_deleted, "deleted")]),
                text::date(version.uploaded_at),
                version.uploader.clone().unwrap_or("-".to_owned()),
                Unit::Bytes.show(version.size as f32),
            ]
        };
        print(
            String::from_iter(fields.map(|(field, value)| format!("{field:<10} {}\n", harmless(&value))))
                + "\n",
        )?;
        print(table(["VERSION", "MARKS", "UPLOADED", "BY", "SIZE"], application.versions.iter().map(row)))?;
    }
    Ok(())
}

fn marks(marks: [(bool, &str); 2]) -> String {
    let marks = Vec::from_iter(marks.into_iter().filter_map(|(is_set, mark)| is_set.then_some(mark)));
    if marks.is_empty() { "-".to_owned() } else { marks.join(",") }
}
