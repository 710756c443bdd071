//! Starts a launch as a process of its own.

use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Pid;

use crate::mount::{self, Refusal};
use crate::{End, Launch, Program, shell};

/// The process and the pipe of its output. The caller reaps it.
pub fn spawn(launch: &Launch) -> Result<(Pid, PipeReader), End> {
    let pipe = io::pipe().and_then(|(output, writer)| Ok((output, writer.try_clone()?, writer)));
    let (output, stdout, stderr) =
        pipe.map_err(|error| End::NotStarted(format!("cannot make a pipe: {error}")))?;
    Ok((spawn_with(launch, [Stdio::null(), stdout.into(), stderr.into()])?, output))
}

pub fn spawn_with(launch: &Launch, [stdin, stdout, stderr]: [Stdio; 3]) -> Result<Pid, End> {
    let mut command = match &launch.program {
        Program::Shell(text) => {
            let mut command = shell::bash();
            command.args(["-euo", "pipefail", "-c", "--", text]);
            command
        }
        Program::Command { name, arguments } => {
            let mut command = Command::new(name);
            command.args(arguments);
            command
        }
    };
    let program = Path::new(command.get_program()).to_owned();
    let not_started = |error: io::Error| End::NotStarted(why_not_started(&program, &error));
    command
        .current_dir(&launch.folder)
        .env("PWD", &launch.folder)
        .envs(launch.environment.iter().cloned())
        .envs(launch.variables.iter().cloned())
        // In a group of its own, the code's `kill 0` spares the supervisor.
        .process_group(0)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    let arrange = |wanted| mount::arrange(&mut command, launch.folder.as_ref(), wanted);
    let refusal = launch.mount.as_ref().map(arrange).transpose().map_err(not_started)?;
    let child = command.spawn();
    drop(command);
    match child {
        Ok(child) => Ok(Pid::from_child(&child)),
        Err(error) => Err(refusal.and_then(Refusal::reason).map_or(not_started(error), End::NoMount)),
    }
}

fn why_not_started(program: &Path, error: &io::Error) -> String {
    let cause = match error.raw_os_error() {
        Some(libc::ENOENT | libc::EACCES) if program.is_relative() => {
            "the node's PATH has no such program that it may run".to_owned()
        }
        Some(libc::ENOENT) => {
            "the node lacks its interpreter (check the `#!` line, and that it has no Windows line ending)"
                .to_owned()
        }
        Some(libc::ENOEXEC) => "it is no program for this machine, and does not begin with `#!`".to_owned(),
        Some(libc::E2BIG) => "its text, arguments or variables are longer than the kernel allows".to_owned(),
        _ => error.to_string(),
    };
    format!("cannot run {}: {cause}", program.file_name().unwrap_or_default().display())
}
