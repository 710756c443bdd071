//! Starts a launch as a process of its own.

use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Pid;

use crate::confinement::Enclosure;
use crate::mount::{self, Refusal};
use crate::{End, Launch, Via};

/// The process and the pipe of its output. The caller reaps it.
pub fn spawn(launch: &Launch, enclosure: Option<&Enclosure>) -> Result<(Pid, PipeReader), End> {
    let pipe = io::pipe().and_then(|(output, writer)| Ok((output, writer.try_clone()?, writer)));
    let (output, stdout, stderr) =
        pipe.map_err(|error| End::NotStarted(format!("cannot make a pipe: {error}")))?;
    Ok((spawn_with(launch, enclosure, [Stdio::null(), stdout.into(), stderr.into()])?, output))
}

pub fn spawn_with(
    launch: &Launch,
    enclosure: Option<&Enclosure>,
    [stdin, stdout, stderr]: [Stdio; 3],
) -> Result<Pid, End> {
    let mut words = launch.program.words();
    let folder = launch.via.as_ref().map_or(&launch.folder, |via| &via.folder);
    if let Some(via) = &launch.via {
        words = Via::around(&via.words, words);
    }
    let mut command = Command::new(&words[0]);
    let role = if launch.via.is_some() { ", the command of `via`" } else { "" };
    let not_started =
        |error: io::Error| End::NotStarted(why_not_started(words[0].as_ref(), role, &error, enclosure));
    command
        .args(&words[1..])
        .current_dir(folder)
        .env("PWD", folder)
        .envs(launch.environment.iter().cloned())
        .envs(launch.variables.iter().cloned())
        // In a group of its own, the code's `kill 0` spares the supervisor.
        .process_group(0)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    enclosure.into_iter().for_each(|enclosure| enclosure.admit(&mut command, folder.as_ref()));
    let arrange = || mount::arrange(&mut command, launch.folder.as_ref(), &launch.mounts);
    let refusal = (!launch.mounts.is_empty()).then(arrange).transpose().map_err(not_started)?;
    let child = command.spawn();
    drop(command);
    match child {
        Ok(child) => Ok(Pid::from_child(&child)),
        Err(error) => Err(refusal.and_then(Refusal::reason).map_or(not_started(error), End::NoMount)),
    }
}

fn why_not_started(program: &Path, role: &str, error: &io::Error, enclosure: Option<&Enclosure>) -> String {
    let is_name = program.parent() == Some(Path::new(""));
    let cause = match error.raw_os_error() {
        Some(libc::ENOENT | libc::EACCES) if is_name => {
            "the node's PATH has no such program that it may run".to_owned()
        }
        Some(libc::ENOENT) if program.is_relative() => {
            format!("{} is not among the files that the program ships with `use`", program.display())
        }
        Some(libc::ENOENT) if enclosure.is_some_and(|enclosure| !enclosure.shows(program)) => {
            format!("the node has no file {} that confined code may see", program.display())
        }
        Some(libc::ENOENT) if !program.exists() => format!("the node has no file {}", program.display()),
        Some(libc::ENOENT) => {
            "the node lacks its interpreter (check the `#!` line, and that it has no Windows line ending)"
                .to_owned()
        }
        Some(libc::ENOEXEC) => "it is no program for this machine, and does not begin with `#!`".to_owned(),
        Some(libc::E2BIG) => "its text, arguments or variables are longer than the kernel allows".to_owned(),
        _ => error.to_string(),
    };
    format!("cannot run {}{role}: {cause}", program.file_name().unwrap_or_default().display())
}
