//! Runs what may hang or crash in a driver, and outwaits neither.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use ride_executors::End;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

/// Unlike its path, this still leads to it once it has been replaced on the disk.
pub const THIS_PROGRAM: &str = "/proc/self/exe";
const OUTPUT_BYTES_MAX: u64 = 1 << 20;

/// Its standard output, or what went wrong, in words that follow its name.
pub fn output(command: &mut Command, limit: Duration) -> Result<String, String> {
    run(command, limit).unwrap_or_else(|error| Err(format!("could not be asked: {error}")))
}

fn run(command: &mut Command, limit: Duration) -> io::Result<Result<String, String>> {
    // Pipes could be held open by a process that a driver has left behind.
    let file = || memfd_create("probe", MemfdFlags::CLOEXEC).map(File::from);
    let (out, errors) = (file()?, file()?);
    command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(errors.try_clone()?);
    let mut child = command.env_remove("RIDE_TICKET").process_group(0).spawn()?;
    let (group, (tell, ended)) = (Pid::from_child(&child), mpsc::channel());
    // One that is stuck in the kernel does not even end on SIGKILL, so only this thread waits for it.
    std::thread::Builder::new().name("probe".into()).spawn(move || drop(tell.send(child.wait())))?;
    let Ok(status) = ended.recv_timeout(limit) else {
        let _ = kill_process_group(group, Signal::KILL);
        return Ok(Err(format!("hung when probed, and was ended after {} s", limit.as_secs())));
    };
    let (status, out, errors) = (status?, text(out)?, text(errors)?);
    let how = match (status.code(), status.signal()) {
        (Some(0), _) => return Ok(Ok(out)),
        (_, Some(signal)) => format!("crashed when probed ({})", End::Signalled(signal)),
        (code, _) => format!("failed when probed ({})", End::Exited(code.unwrap_or(1))),
    };
    let last = errors.lines().rev().chain(out.lines()).map(str::trim).find(|line| !line.is_empty());
    Ok(Err(last.map_or(how.clone(), |line| format!("{how}: {:.200}", line.replace(char::is_control, " ")))))
}

fn text(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(OUTPUT_BYTES_MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
