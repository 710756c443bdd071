//! `rerun.sh`, which runs a failed closure again in its kept folder, without a node.
//!
//! All that it needs is in the *kit*, a hidden folder beside it. The inputs there may be hard links into the store, so
//! the code only ever gets copies of them, and linked ones through read-only mounts.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use ride_closure::local_path;
use ride_executors::{Program, Via, python};
use ride_site::{Block, Task};

use super::archive::{Access, create};
use super::c::{self, Executable};
use super::files::{self, Content, Scratch, invalid, is_executable};
use super::layout::{Layout, Sharing, place};
use super::machine::Machine;
use super::resident::{program_within_via, request};
use super::stand_ins::StandIns;
use super::{launcher, via};

const SCRIPT: &str = "rerun.sh";
const KIT: &str = ".ride-rerun";
/// Where the closure's folder goes if it has a use for one of those names.
const INNER: &str = "folder";

struct Kit<'a> {
    task: &'a Task,
    machine: &'a Machine,
    /// The kept folder.
    top: &'a Path,
    path: PathBuf,
    /// The path in `top` of the folder that the code runs in.
    folder: &'static str,
    /// The kit's path from there.
    from_folder: PathBuf,
}

/// Adds the script to the kept folder of `linux` or `c` code.
pub fn for_process(
    task: &Task,
    machine: &Machine,
    kept: &Path,
    layout: &Layout,
    compiled: Option<&Executable>,
) {
    let kit = Kit::new(task, machine, kept, |name| layout.has(name));
    warn(kit.and_then(|kit| kit.for_process(layout, compiled)));
}

pub fn for_python(task: &Task, machine: &Machine, kept: &Path, interpreter: &Path) {
    let paths = result_paths(task);
    let kit =
        Kit::new(task, machine, kept, |name| paths.iter().any(|path| Path::new(path).starts_with(name)));
    warn(kit.and_then(|kit| kit.for_python(interpreter, &paths)));
}

impl<'a> Kit<'a> {
    fn new(
        task: &'a Task,
        machine: &'a Machine,
        top: &'a Path,
        is_local: impl Fn(&str) -> bool,
    ) -> io::Result<Self> {
        if !top.symlink_metadata()?.is_dir() {
            return Err(invalid("the code has replaced its folder"));
        }
        files::set_mode(top, 0o700)?;
        let is_taken =
            [SCRIPT, KIT].iter().any(|name| is_local(name) || top.join(name).symlink_metadata().is_ok());
        if is_taken {
            let outer = Scratch::within(&machine.work);
            files::make_private(outer.path())?;
            fs::rename(top, outer.path().join(INNER))?;
            fs::rename(outer.path(), top)?;
        }
        let (folder, up) = if is_taken { (INNER, "..") } else { (".", ".") };
        let path = top.join(KIT);
        ["fresh", "include"].iter().try_for_each(|name| files::make_private(&path.join(name)))?;
        fs::write(path.join("include/ride.h"), c::HEADER)?;
        fs::write(path.join("start"), include_str!("rerun.sh"))?;
        Ok(Self { task, machine, top, path, folder, from_folder: Path::new(up).join(KIT) })
    }

    fn for_process(&self, layout: &Layout, compiled: Option<&Executable>) -> io::Result<()> {
        let (fresh, mut stand_ins) = (self.path.join("fresh"), StandIns::default());
        layout.write(&fresh, &self.machine.store, Sharing::Link, &AtomicBool::new(false))?;
        layout.linked().try_for_each(|(name, linked)| stand_ins.add(linked, &fresh, name.as_ref()))?;
        for name in layout.code_files() {
            move_to_edit(&fresh.join(name), &self.top.join(self.folder).join(name))?;
        }
        if let Some(compiled) = compiled {
            files::copy(&compiled.path(), &self.path.join("program"))?;
        }
        let program =
            launcher::program(self.task, layout, ".".as_ref(), Some(&self.from_folder.join("program")));
        let code = match compiled {
            Some(_) => "The program is the one that was compiled for the job.",
            None => "Code files in the folder stay as they are, and may be edited.",
        };
        self.write_lists(layout.code_files(), &stand_ins, self.folder)?;
        self.write_script(code, Vec::new(), &program)
    }

    fn for_python(&self, interpreter: &Path, paths: &[String]) -> io::Result<()> {
        let (task, store, code) = (self.task, &self.machine.store, self.path.join("code"));
        python::install_rerun(&self.path.join("worker"))?;
        [&code, &self.path.join("inputs")].into_iter().try_for_each(fs::create_dir)?;
        for &file in task.code().files() {
            let scratch = Scratch::within(&self.path);
            place(&task.code_files[file], scratch.path(), store, Sharing::Link)?;
            move_to_edit(scratch.path(), &code.join(&task.plan.code_files[file].name))?;
        }
        via::allow_command(task, &code);
        // The worker gives a function the path of an input only if that is on a read-only mount, and else a copy's.
        let (mut stand_ins, mut count) = (StandIns::default(), 0);
        let closure = request::closure(task, |block| {
            count += 1;
            let name = PathBuf::from(format!("inputs/{count}"));
            match block {
                Block::Linked(linked) => stand_ins.add(linked, &self.path, &name)?,
                _ => place(block, &self.path.join(&name), store, Sharing::Link)?,
            }
            Ok(request::stored(block, name))
        })?;
        let call = serde_json::json!({ "code": request::code(task, "code".as_ref()), "closure": closure, "paths": paths });
        fs::write(self.path.join("call-1.json"), serde_json::to_vec(&call)?)?;

        let has_via = via::of(task, &code).is_some();
        let program = Program::Command {
            name: if has_via { program_within_via("python", interpreter)? } else { interpreter.into() },
            arguments: vec!["-uB".into(), format!("../worker/{}", python::RERUN), self.folder.into()],
        };
        self.write_lists(std::iter::empty(), &stand_ins, KIT)?;
        let code = format!(
            "The code files are in {KIT}/code, and may be edited. The results are written to the folder."
        );
        self.write_script(&code, vec!["-C".into(), self.from_folder.join("code").into()], &program)
    }

    /// `within` is the path in the kept folder at which those of the stand-ins begin.
    fn write_lists<'n>(
        &self,
        stay: impl Iterator<Item = &'n str>,
        stand_ins: &StandIns,
        within: &str,
    ) -> io::Result<()> {
        let ours = [SCRIPT, KIT].into_iter().filter(|_| self.folder != INNER);
        fs::write(self.path.join("stay"), String::from_iter(stay.chain(ours).flat_map(|name| [name, "\0"])))?;
        let (mut linked, mut stamps) = (Vec::new(), Vec::new());
        for (source, name) in stand_ins.mounts() {
            // The script tells of an original that cannot be listed.
            let _ = write_stamps(source.as_ref(), &mut stamps);
            linked
                .extend([source.as_bytes(), b"\0", within.as_bytes(), b"/", name.as_bytes(), b"\0"].concat());
        }
        fs::write(self.path.join("stamps"), stamps)?;
        fs::write(self.path.join("linked"), linked)
    }

    /// `options` are for `env`.
    fn write_script(&self, about_code: &str, options: Vec<OsString>, program: &Program) -> io::Result<()> {
        let Self { task, machine, folder, .. } = self;
        let own = task.plan.rules[task.rule].params.iter().cloned().chain(launcher::variables(task));
        let settings =
            machine.environment(task).into_iter().chain(own.map(|(name, value)| (name, value.into())));
        let settings =
            settings.map(|(name, value)| OsString::from_iter([name.into(), OsString::from("="), value]));
        let via = via::of(task, ".".as_ref()).map_or_else(Vec::new, |via| via.words);
        // It follows `env` as it would a command of `via`.
        let command = Via::around(&[], Via::around(&via, program.words()));
        let lines = std::iter::once([vec!["env".into()], options].concat());
        let lines = lines.chain(settings.map(|setting| vec![setting])).chain([command]);
        let quote = |words: Vec<OsString>| shell_words::join(words.iter().map(|word| word.to_string_lossy()));
        let lines = Vec::from_iter(lines.map(quote)).join(" \\\n    ");
        let closure = task.plan.show_closure(task.rule, &task.binding).replace(char::is_control, " ");
        let script = format!(
            "#!/usr/bin/env bash\n\
             # Runs this closure again: {closure}\n\
             # It gets new copies of its inputs, and what else its folder holds is moved to {KIT}/earlier.\n\
             # {about_code}\n\
             exec bash \"$(dirname \"$(readlink -f \"$0\")\")/{KIT}/start\" {folder} {lines}\n"
        );
        create(&self.top.join(SCRIPT), true, Access::Writable)?.write_all(script.as_bytes())
    }
}

/// The size, time and path of each file of an original, as the script's `find` prints them.
fn write_stamps(original: &Path, stamps: &mut Vec<u8>) -> io::Result<()> {
    files::walk(original, &mut |entry| {
        if let Content::File(file) = &entry.content {
            write!(stamps, "{} {}.{:09}0 ", file.len(), file.mtime(), file.mtime_nsec())?;
            stamps.extend(entry.source.as_os_str().as_bytes().iter().chain(b"\0"));
        }
        Ok(())
    })
}

/// Under `python` locals need be neither paths nor distinct.
fn result_paths(task: &Task) -> Vec<String> {
    let mut paths = Vec::new();
    for (position, result) in task.plan.rules[task.rule].results.iter().enumerate() {
        let path = local_path(&result.local, &task.binding).unwrap_or_else(|_| "result".to_owned());
        paths.push(if paths.contains(&path) { format!("{path}.{position}") } else { path });
    }
    paths
}

/// Leaves a copy that can be written, in place of whatever is at `to`.
fn move_to_edit(from: &Path, to: &Path) -> io::Result<()> {
    files::remove(to)?;
    files::replicate(from, to, |file, metadata, to| {
        files::copy(file.source, to)?;
        files::set_mode(to, files::read_only(is_executable(metadata)) | 0o200)
    })?;
    files::remove(from)
}

fn warn(written: io::Result<()>) {
    if let Err(error) = written {
        tracing::warn!("cannot write a failed closure's {SCRIPT}: {error}");
    }
}
