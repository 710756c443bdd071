//! Reading and compiling a program, against the terminal's disk.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ride_closure::{Compiled, Diagnostics, Host, SOURCE_BYTES_MAX};
use walkdir::WalkDir;

use crate::args::Source;
use crate::error::{Error, Exit, Result};
use crate::{output, text};

pub struct Program {
    pub compiled: Compiled,
    /// What its code files are relative to.
    pub folder: PathBuf,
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

impl Program {
    /// Shows the errors and warnings on standard error.
    pub fn read(source: &Source, openness: Openness) -> Result<Self> {
        let program = compile(source, openness)?;
        output::say(&diagnostics(&program).render(console::colors_enabled_stderr()));
        program.map_err(|_| Error::silent(Exit::Refused))
    }
}

pub fn check(source: &Source, openness: Openness, json: bool) -> Result<()> {
    if json {
        let program = compile(source, openness)?;
        let printed = output::print_json(diagnostics(&program));
        return program.map_err(|_| Error::silent(Exit::Refused)).and(printed);
    }
    let plan = Program::read(source, openness)?.compiled.plan;
    let rules = text::count(plan.rules.iter().filter(|rule| !rule.hidden).count() as u64, "rule");
    output::print(format!("{}: {rules}, no errors\n", text::harmless(&plan.file)))
}

type Verdict = std::result::Result<Program, Diagnostics>;

fn diagnostics(verdict: &Verdict) -> &Diagnostics {
    verdict.as_ref().map_or_else(|errors| errors, |program| &program.compiled.warnings)
}

fn compile(source: &Source, openness: Openness) -> Result<Verdict> {
    let (name, bytes) = if source.file == Path::new("-") {
        ("<stdin>".into(), read_bounded(io::stdin()))
    } else {
        (source.file.to_string_lossy(), File::open(&source.file).and_then(read_bounded))
    };
    let bytes = bytes.map_err(|error| Error::refused(format!("cannot read {name}: {error}")))?;
    let text = decode(&bytes).map_err(|why| Error::refused(format!("{name} {why}; save it as UTF-8")))?;
    let mut disk = Disk { program_folder: source.file.parent().unwrap_or(Path::new("")).to_owned() };
    let compile = match openness {
        Openness::Closed => ride_closure::compile,
        Openness::Open => ride_closure::compile_open,
    };
    let compiled = compile(&name, text, &source.sets, &mut disk);
    Ok(compiled.map(|compiled| Program { compiled, folder: disk.program_folder }))
}

fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(SOURCE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)? > SOURCE_BYTES_MAX {
        return Err(io::Error::other(format!("a program may have at most {} MiB", SOURCE_BYTES_MAX >> 20)));
    }
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> std::result::Result<&str, String> {
    // Without a byte-order mark, UTF-16 of plain letters would pass for UTF-8 with NULs between them.
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, ..] | [0, _, ..] = bytes {
        return Err("looks like UTF-16".to_owned());
    }
    str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        format!("is not UTF-8: line {line} has the byte {:#04x}", bytes[error.valid_up_to()])
    })
}

struct Disk {
    program_folder: PathBuf,
}

impl Host for Disk {
    fn list(&mut self, folder: &str) -> io::Result<Vec<OsString>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn exists(&mut self, path: &str) -> io::Result<bool> {
        fs::exists(path)
    }

    fn read_code(&mut self, path: &str, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let root = self.program_folder.join(path);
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
}
