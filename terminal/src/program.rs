//! Reading and compiling a program, against the terminal's disk.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ride_closure::{Compiled, Diagnostics, EXECUTORS, Guard, Host, SOURCE_BYTES_MAX, decode};
use ride_node::equipment::SOME_DEVICES;
use ride_site::{Reply, Request};
use walkdir::WalkDir;

use crate::args::{Place, Source};
use crate::error::{Error, Exit, Result};
use crate::originals::Originals;
use crate::{input, output, target, text};

/// A program's errors do not wait long for a node that is stalled.
const ASK_TIME_MAX: Duration = Duration::from_secs(3);

pub struct Program {
    pub compiled: Compiled,
    /// What its code files are relative to.
    pub folder: PathBuf,
    /// Whether it, or a closure that it publishes, may want a device.
    pub mentions_devices: bool,
}

/// Whether a program is for an open job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Openness {
    Closed,
    Open,
}

impl From<bool> for Openness {
    fn from(is_open: bool) -> Self {
        if is_open { Self::Open } else { Self::Closed }
    }
}

/// What a program is compiled for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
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

    /// One that the terminal has written itself.
    pub fn of_text(name: &str, text: &str, sets: &[(String, String)]) -> Verdict {
        let (name, text) = (name.to_owned(), text.to_owned());
        Text { folder: Path::new(""), sets, name, text, openness: Openness::Closed }
            .compile(Vec::new(), Purpose::Run)
    }
}

async fn plug_ins_of_network(place: &Place) -> Option<Vec<String>> {
    let Reply::Nodes(view) = target::node(place).await.ok()?.request(Request::Nodes).await.ok()? else {
        return None;
    };
    let mut names = BTreeSet::new();
    for gear in view.members().iter().map(|member| &member.gear) {
        names.extend(gear.executors.iter().chain(gear.devices.iter().flat_map(|device| &device.executors)));
        names.extend(gear.lacks.iter().map(|(what, _)| what).filter(|&what| what != SOME_DEVICES));
    }
    Some(names.into_iter().filter(|name| !EXECUTORS.contains(&name.as_str())).cloned().collect())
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
    let plan = Program::read(source, openness, plug_ins)?.compiled.plan;
    let rules = text::count(plan.rules.iter().filter(|rule| !rule.hidden).count() as u64, "rule");
    output::print(format!("{}: {rules}, no errors\n", text::harmless(&plan.file)))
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
        Ok(Self { folder, sets: &source.sets, name, text: text.to_owned(), openness })
    }

    fn compile(&self, plug_ins: Vec<String>, purpose: Purpose) -> Verdict {
        let texts = self.sets.iter().map(|(_, value)| value).chain([&self.text]);
        let mentions_devices = texts.map(String::as_bytes).any(mentions_devices);
        let mut disk = Disk { program_folder: self.folder.to_owned(), plug_ins, purpose, mentions_devices };
        let compile = match self.openness {
            Openness::Closed => ride_closure::compile,
            Openness::Open => ride_closure::compile_open,
        };
        let compiled = compile(&self.name, &self.text, self.sets, &mut disk);
        compiled.map(|compiled| Program {
            compiled,
            folder: disk.program_folder,
            mentions_devices: disk.mentions_devices,
        })
    }
}

fn mentions_devices(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text.contains("opencl") || text.contains("gpus")
}

struct Disk {
    program_folder: PathBuf,
    plug_ins: Vec<String>,
    purpose: Purpose,
    mentions_devices: bool,
}

impl Host for Disk {
    fn list(&mut self, folder: &str) -> io::Result<Vec<OsString>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn exists(&mut self, path: &str) -> io::Result<bool> {
        fs::exists(path)
    }

    fn read_sheet(&mut self, path: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(SOURCE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn read_code(&mut self, path: &str, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let root = self.program_folder.join(path);
        let mut visit = |bytes: &[u8]| {
            self.mentions_devices = self.mentions_devices || mentions_devices(bytes);
            visit(bytes);
        };
        if fs::metadata(&root)?.is_file() {
            visit(&fs::read(root)?);
            return Ok(());
        }
        for entry in WalkDir::new(root) {
            let path = entry?.into_path();
            if path.is_file() {
                visit(&fs::read(path)?);
            }
        }
        Ok(())
    }

    fn is_code_file(&mut self, path: &str) -> bool {
        self.program_folder.join(path).is_file()
    }

    fn plug_ins(&self) -> Vec<String> {
        self.plug_ins.clone()
    }

    fn waits_for_nodes(&self) -> bool {
        self.purpose != Purpose::Run
    }

    fn may_lack_data(&self) -> bool {
        self.purpose == Purpose::Sketch
    }

    fn guard_links(&self, links: &[String]) -> Guard {
        let mut originals = Originals::of(if self.may_lack_data() { &[] } else { links });
        Box::new(move |save| originals.danger(save.as_ref()))
    }
}
