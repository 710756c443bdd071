//! One compilation. The compiler runs among the sources and gets only relative paths, so its messages have the user's
//! file names and are the same on every node.
//!
//! The other `.c` files become an archive, from which the linker takes only what the code needs. So one that has a
//! `main` of its own, is `#include`d, or does not compile alone is no obstacle.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ride_executors::{End, Launch, Program, Supervisor};
use ride_site::{Fault, Task};

use super::{Failure, Source, write_header};
use crate::local::brake::{Brake, Handle};
use crate::local::confined::{Lodging, enclose};
use crate::local::files::{self, Content, Context, Scratch};
use crate::local::layout::{Sharing, place};
use crate::local::machine::Machine;
use crate::local::vantage::Vantage;
use crate::local::via;

const SOURCES: &str = "sources";
const ARCHIVE: &str = "../used.a";
const CPP_EXTENSIONS: [&str; 3] = ["cc", "cpp", "cxx"];
/// The first errors are the ones that count. The closure's log has them all.
const LINES_SHOWN_MAX: usize = 19;
const BYTES_SHOWN_MAX: usize = 4000;
const OUTPUT_BYTES_MAX: usize = 1 << 20;

pub struct Build<'a> {
    root: Scratch,
    task: &'a Task,
    machine: &'a Machine,
    main: &'a str,
    compiler: &'a Path,
    /// The further words of `$CC`.
    leading: Vec<String>,
    flags: &'a [String],
    /// What goes before the flags of every call.
    defaults: Vec<String>,
    /// The `.c` files but the main one.
    others: Vec<String>,
    brake: &'a Brake,
}

impl<'a> Build<'a> {
    pub fn prepare(
        source: &'a Source,
        task: &'a Task,
        machine: &'a Machine,
        compiler: &'a Path,
        flags: &'a [String],
        brake: &'a Brake,
    ) -> io::Result<Self> {
        let root = Scratch::within(&machine.work);
        let sources = root.path().join(SOURCES);
        files::make_private(&sources)?;
        files::make_private(&root.path().join("tmp"))?;
        write_header(&root.path().join("include"))?;
        let mut defaults = words(["-O2", "-MD", "-I."]);
        for (name, block) in &source.files {
            let path = sources.join(name);
            place(block, &path, &machine.store, Sharing::Copy).context(|| format!("cannot copy {name}"))?;
            defaults.extend(path.is_dir().then(|| format!("-I{}", operand(name))));
        }
        defaults.push("-I../include".to_owned());
        let mut others = Vec::new();
        files::walk(&sources, &mut |entry| {
            let name = entry.name.to_str().filter(|&name| name.ends_with(".c") && name != source.main);
            others.extend(name.filter(|_| matches!(entry.content, Content::File(_))).map(operand));
            Ok(())
        })?;
        let leading = machine.equipment.c_compiler_arguments().to_vec();
        Ok(Self {
            root,
            task,
            machine,
            main: &source.main,
            compiler,
            leading,
            flags,
            defaults,
            others,
            brake,
        })
    }

    /// Gives the headers from outside the code files that the program was made with, unless it was confined.
    pub fn run(self, program: &Path, log: &mut dyn FnMut(&[u8])) -> Result<BTreeSet<PathBuf>, Failure> {
        let root = self.root.path();
        let (mut supervisor, interior) = match self.task.is_confined {
            true => enclose(self.machine, self.task, Lodging { root, writable: &[root], overlay: None })
                .map(|(supervisor, interior)| (supervisor, Some(interior)))
                .map_err(|end| io::Error::other(end.to_string()))?,
            false => (Supervisor::start().context(|| "cannot start a supervisor process")?, None),
        };
        self.brake.attach(Handle::Stopper(supervisor.stopper()));
        let linked = self.link(&mut supervisor);
        self.brake.detach();
        let (succeeded, output) = linked?;
        log(output.as_bytes());
        if !succeeded {
            let fault =
                Fault { output: start_of(&output), ..Fault::new(format!("{} does not compile", self.main)) };
            return Err(Failure::Refused(fault));
        }
        files::remove(program)?;
        let made = root.join("program");
        let lacks = || format!("the compiler made no program of {}; check `flags`", self.main);
        if let Some(interior) = &interior {
            Vantage::Code(interior).copy(&made, program, true).context(lacks)?;
            return Ok(BTreeSet::new());
        }
        fs::rename(made, program).context(lacks)?;
        Ok(self.headers()?)
    }

    fn link(&self, supervisor: &mut Supervisor) -> Result<(bool, String), Failure> {
        let (mut objects, mut others_errors) = (Vec::new(), String::new());
        for (number, other) in self.others.iter().enumerate() {
            let name = Path::new(other).file_name().unwrap_or_default().display();
            let object = format!("../{number}-{name:.100}.o");
            let mut arguments = [self.defaults.clone(), words(["-c", other, "-o", &object])].concat();
            arguments.extend(compiling_flags(self.flags));
            match self.call(supervisor, self.compiler.as_ref(), [self.leading.clone(), arguments].concat())? {
                (true, _) => objects.push(object),
                (false, output) if others_errors.len() < OUTPUT_BYTES_MAX => others_errors += &output,
                (false, _) => {}
            }
        }

        let extension = Path::new(self.main).extension().and_then(OsStr::to_str).unwrap_or_default();
        let is_cpp = CPP_EXTENSIONS.contains(&extension);
        let mut arguments =
            [self.defaults.clone(), words(["-MF", "../program.d", "-o", "../program"])].concat();
        match is_cpp || extension == "c" {
            true => arguments.push(operand(self.main)),
            false => arguments.extend(words(["-xc", &operand(self.main), "-xnone"])),
        }
        // A source in the flags is linked whole, so it comes before the archive that has it too.
        let (sources, flags): (Vec<_>, Vec<_>) =
            self.flags.iter().cloned().partition(|flag| self.others.contains(flag));
        arguments.extend(sources);
        if !objects.is_empty() {
            let (archived, output) =
                self.call(supervisor, "ar".as_ref(), [words(["rcs", ARCHIVE]), objects].concat())?;
            if !archived {
                return Ok((false, output));
            }
            arguments.push(ARCHIVE.to_owned());
        }
        arguments
            .extend(flags.into_iter().chain(is_cpp.then(|| "-lstdc++".to_owned())).chain(words(["-lm"])));
        let (succeeded, output) =
            self.call(supervisor, self.compiler.as_ref(), [self.leading.clone(), arguments].concat())?;
        let lacks_symbols = !succeeded
            && ["undefined reference", "undefined symbol"].iter().any(|words| output.contains(words));
        Ok((succeeded, if lacks_symbols { others_errors + &output } else { output }))
    }

    /// Whether the tool succeeded, and what it printed.
    fn call(
        &self,
        supervisor: &mut Supervisor,
        tool: &OsStr,
        arguments: Vec<String>,
    ) -> Result<(bool, String), Failure> {
        let folder = self.root.path().join(SOURCES);
        let launch = Launch {
            program: Program::Command { name: tool.into(), arguments },
            via: via::wrap(self.task, self.machine, &folder, None),
            folder: folder.into(),
            environment: vec![("TMPDIR".to_owned(), self.root.path().join("tmp").into())],
            variables: Vec::new(),
            mounts: Vec::new(),
            cpus: Vec::new(),
            memory: None,
            is_measured: false,
        };
        let mut output = Vec::new();
        let keep = |bytes: &[u8]| output.extend(bytes.iter().take(OUTPUT_BYTES_MAX - output.len()));
        let end = if self.brake.is_pulled() { End::Stopped } else { supervisor.run(&launch, keep, |_| {}) };
        let output = self.without_scratch(&String::from_utf8_lossy(&output));
        let cause = match end {
            _ if self.brake.is_pulled() => End::Stopped.to_string(),
            End::Exited(0) => return Ok((true, output)),
            End::Exited(_) if !output.contains("No space left on device") => return Ok((false, output)),
            end => format!("cannot compile {}: {end}", self.main),
        };
        Err(Failure::Mishap(Fault { output: start_of(&output), ..Fault::new(cause) }))
    }

    /// The linker names the code by a temporary file, and with `-g` by its whole path.
    fn without_scratch(&self, output: &str) -> String {
        let root = self.root.path().display();
        let output = output.replace(&format!("{root}/{SOURCES}/"), "");
        let temporary = format!("{root}/tmp/");
        let mut parts = output.split(&temporary);
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |text, part| {
            text + self.main + &part[part.find([':', ' ', '\n']).unwrap_or(part.len())..]
        })
    }

    fn headers(&self) -> io::Result<BTreeSet<PathBuf>> {
        let mut headers = BTreeSet::new();
        for entry in fs::read_dir(self.root.path())? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "d") {
                // Make's syntax, where a backslash keeps a space in a name.
                let rule = String::from_utf8_lossy(&fs::read(path)?).replace("\\ ", "\0");
                let absolute = rule.split_ascii_whitespace().filter(|word| word.starts_with('/'));
                headers.extend(absolute.map(|word| PathBuf::from(word.replace('\0', " "))));
            }
        }
        Ok(headers)
    }
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

/// A path that no tool takes for an option.
fn operand(path: &str) -> String {
    if path.starts_with(['-', '@', '=']) { format!("./{path}") } else { path.to_owned() }
}

/// The flags less those for the linker, which beside `-c` are errors or warnings.
fn compiling_flags(flags: &[String]) -> Vec<String> {
    let (mut kept, mut flags) = (Vec::new(), flags.iter());
    while let Some(flag) = flags.next() {
        let is_input =
            !flag.starts_with('-') && [".c", ".o", ".a", ".so"].iter().any(|end| flag.ends_with(end));
        if matches!(flag.as_str(), "-l" | "-L" | "-Xlinker") {
            flags.next();
        } else if !is_input && !["-l", "-L", "-Wl,"].iter().any(|start| flag.starts_with(start)) {
            kept.push(flag.clone());
        }
    }
    kept
}

/// What a failure shows of the compiler's output. Warnings must not crowd out the first error.
fn start_of(output: &str) -> String {
    let lines: Vec<_> = output.split_inclusive('\n').collect();
    let first_error = lines.iter().position(|line| line.contains("error:") || line.contains("undefined "));
    let skipped = first_error.filter(|&at| at + 4 > LINES_SHOWN_MAX).map_or(0, |at| at - 1);
    let mut shown = lines[skipped..].iter().take(LINES_SHOWN_MAX).copied().collect::<String>();
    shown.truncate(shown.floor_char_boundary(BYTES_SHOWN_MAX));
    if shown.len() < output.len() {
        shown = format!("{}\n[`ride logs` has the compiler's whole output]\n", shown.trim_end());
    }
    shown
}
