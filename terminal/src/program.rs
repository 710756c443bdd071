//! Reading and compiling a program, against the terminal's disk.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Compiled, Diagnostics, EXECUTORS, SOURCE_BYTES_MAX, decode};
use ride_node::equipment::SOME_DEVICES;
use ride_overlay::View;
use ride_watch::{Experiment, Statements};

use crate::args::{Place, Source};
use crate::error::{Error, Exit, Result};
use crate::fence::Fence;
use crate::program_disk::{Disk, mentions_devices};
use crate::{input, output, target, text};

/// A program's errors do not wait long for a node that is stalled.
const ASK_TIME_MAX: Duration = Duration::from_secs(3);

pub struct Program {
    pub compiled: Compiled,
    /// What its code files are relative to.
    pub folder: PathBuf,
    /// Whether it, or a closure that it publishes, may want a device.
    pub mentions_devices: bool,
    /// An application's program has both: its name and version, and what it may reach here.
    pub application: Option<(String, String)>,
    pub fence: Option<Arc<Fence>>,
    pub gang: Option<ride_site::Gang>,
    pub sent: Arc<crate::disk::Sent>,
    /// Its events and its model.
    pub experiment: Option<Experiment>,
}

/// Whether a program is for an open job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Openness {
    Closed,
    Open,
    /// Open, and it may have events.
    Watched,
    /// Watched if it has events.
    AsWritten {
        is_open: bool,
    },
}

impl From<bool> for Openness {
    fn from(is_open: bool) -> Self {
        if is_open { Self::Open } else { Self::Closed }
    }
}

/// What a program is compiled for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Run,
    /// A node with another plug-in may yet join.
    Network,
    /// Its data and its plug-ins may be elsewhere.
    Sketch,
}

/// A program's file, read once since it may be a pipe.
struct Text<'a> {
    folder: &'a Path,
    sets: &'a [(String, String)],
    name: String,
    text: String,
    openness: Openness,
    fence: Option<Arc<Fence>>,
}

impl Program {
    /// For nodes that have these plug-ins. Shows the errors and warnings on standard error.
    pub fn read(source: &Source, openness: Openness, plug_ins: Vec<String>) -> Result<Self> {
        announce(Text::read(source, openness)?.compile(plug_ins, Purpose::Run))
    }

    /// The same for a joined network. It is asked for its plug-ins only if the lack of one may be a fault.
    pub async fn read_for_network(source: &Source, openness: Openness, place: &Place) -> Result<Self> {
        let text = Text::read(source, openness)?;
        let verdict = text.compile(Vec::new(), Purpose::Network);
        if diagnostics(&verdict).is_empty() {
            return announce(verdict);
        }
        match tokio::time::timeout(ASK_TIME_MAX, plug_ins_of_network(place)).await {
            Ok(Some(plug_ins)) if !plug_ins.is_empty() => announce(text.compile(plug_ins, Purpose::Network)),
            _ => announce(verdict),
        }
    }

    /// Only to be looked at, so its warnings are not shown.
    pub fn sketch(source: &Source, openness: Openness) -> Result<Self> {
        let verdict = Text::read(source, openness)?.compile(source.executors()?, Purpose::Sketch);
        verdict.or_else(|errors| announce(Err(errors)))
    }

    /// The same for a file that is to be packed. Nothing is shown, and the error has the diagnostics.
    pub fn sketch_of(file: &Path) -> Result<Self> {
        let source = Source { file: file.to_owned(), sets: Vec::new(), config: None };
        Text::read(&source, Openness::Closed)?.compile(Vec::new(), Purpose::Sketch).map_err(Error::in_program)
    }

    /// Likewise the program at a path in the fence's package: for a network with these plug-ins, or else as a sketch.
    pub fn of_package(
        fence: Arc<Fence>,
        path: &str,
        sets: &[(String, String)],
        plug_ins: Option<Vec<String>>,
    ) -> Result<Self> {
        let file = fence.shipped(Path::new(path)).ok().filter(|file| file.is_file());
        let file = file.ok_or_else(|| {
            Error::refused(format!("the package has no program {path}"))
                .advise("a path leaves out the one folder at an archive's top")
        })?;
        let purpose = if plug_ins.is_some() { Purpose::Network } else { Purpose::Sketch };
        let plug_ins = plug_ins.unwrap_or_default();
        let source = Source { file, sets: sets.to_vec(), config: None };
        let text =
            Text { name: path.to_owned(), fence: Some(fence), ..Text::read(&source, Openness::Closed)? };
        text.compile(plug_ins, purpose).map_err(Error::in_program)
    }

    /// The paths of an application's sheets, and of what it loads at its start.
    pub fn data(&self) -> Vec<String> {
        [self.fence.as_ref().map(|fence| fence.asked()).unwrap_or_default(), self.compiled.loads.clone()]
            .concat()
    }

    /// One that the terminal has written itself.
    pub fn of_text(name: &str, text: &str, sets: &[(String, String)]) -> Verdict {
        Self::of_own(name, text, sets, Openness::Closed)
    }

    pub fn of_own(name: &str, text: &str, sets: &[(String, String)], openness: Openness) -> Verdict {
        let (name, text) = (name.to_owned(), text.to_owned());
        Text { folder: Path::new(""), sets, name, text, openness, fence: None }
            .compile(Vec::new(), Purpose::Run)
    }
}

async fn plug_ins_of_network(place: &Place) -> Option<Vec<String>> {
    Some(plug_ins_of(&*target::node(place).await.ok()?.view().await.ok()?))
}

pub fn plug_ins_of(view: &View) -> Vec<String> {
    let mut names = BTreeSet::new();
    for gear in view.members().iter().map(|member| &member.gear) {
        names.extend(gear.executors.iter().chain(gear.devices.iter().flat_map(|device| &device.executors)));
        names.extend(gear.lacks.iter().map(|(what, _)| what).filter(|&what| what != SOME_DEVICES));
    }
    names.into_iter().filter(|name| !EXECUTORS.contains(&name.as_str())).cloned().collect()
}

fn announce(verdict: Verdict) -> Result<Program> {
    output::say(&diagnostics(&verdict).render(console::colors_enabled_stderr()));
    verdict.map_err(|_| Error::silent(Exit::Refused))
}

pub fn check(source: &Source, openness: Openness, plug_ins: Vec<String>, json: bool) -> Result<()> {
    if json {
        let program = Text::read(source, openness)?.compile(plug_ins, Purpose::Run);
        let printed = output::print_json(diagnostics(&program));
        return program.map_err(|_| Error::silent(Exit::Refused)).and(printed);
    }
    let Program { compiled: Compiled { plan, .. }, experiment, .. } =
        Program::read(source, openness, plug_ins)?;
    let events =
        experiment.map(|it| text::count(it.event_count() as u64, "event") + ", ").unwrap_or_default();
    let rules = text::count(plan.rules.iter().filter(|rule| !rule.hidden).count() as u64, "rule");
    output::print(format!("{}: {events}{rules}, no errors\n", text::harmless(&plan.file)))
}

type Verdict = std::result::Result<Program, Diagnostics>;

fn diagnostics(verdict: &Verdict) -> &Diagnostics {
    verdict.as_ref().map_or_else(|errors| errors, |program| &program.compiled.warnings)
}

impl<'a> Text<'a> {
    fn read(source: &'a Source, openness: Openness) -> Result<Self> {
        let (name, bytes) = input::read(&source.file, SOURCE_BYTES_MAX, "a program")?;
        let text = decode(&bytes).map_err(|why| Error::refused(format!("{name} {why}; save it as UTF-8")))?;
        let folder = source.file.parent().unwrap_or(Path::new(""));
        Ok(Self { folder, sets: &source.sets, name, text: text.to_owned(), openness, fence: None })
    }

    fn compile(&self, plug_ins: Vec<String>, purpose: Purpose) -> Verdict {
        let texts = self.sets.iter().map(|(_, value)| value).chain([&self.text]);
        let mentions_devices = texts.map(String::as_bytes).any(mentions_devices);
        let statements = Statements::find(&self.name, &self.text);
        let mut disk = Disk {
            has_events: statements.is_some(),
            program_folder: self.folder.to_owned(),
            fence: self.fence.clone(),
            plug_ins,
            purpose,
            mentions_devices,
        };
        let (mut statements, is_open) = match (statements, self.openness) {
            (Some(statements), Openness::Closed | Openness::Open) => return Err(statements.refusal()),
            (None, Openness::Closed | Openness::AsWritten { is_open: false }) => (None, false),
            (statements, _) => (statements, true),
        };
        let rules = statements.as_mut().map(Statements::rules).transpose()?;
        let compile = if is_open { ride_closure::compile_open } else { ride_closure::compile };
        let mut compiled = compile(&self.name, rules.as_ref().unwrap_or(&self.text), self.sets, &mut disk)?;
        let experiment = statements.map(|statements| statements.resolve(&mut compiled)).transpose()?;
        Ok(Program {
            experiment,
            gang: None,
            sent: Arc::default(),
            compiled,
            folder: disk.program_folder,
            mentions_devices: disk.mentions_devices,
            application: None,
            fence: disk.fence,
        })
    }
}
