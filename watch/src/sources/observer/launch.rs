//! The program's process. It is traced before the job is submitted, and runs the command once the job has its id.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{sigset_t, sock_filter};

pub struct Launch {
    pub pid: i32,
    go: Option<PipeWriter>,
    failure: PipeReader,
}

impl Launch {
    /// This process must have one thread. The program gets `mask` for its blocked signals.
    pub fn fork(command: &[OsString], filter: &[sock_filter], mask: &sigset_t) -> io::Result<Self> {
        let ((job, go), (failure, mut fail)) = (io::pipe()?, io::pipe()?);
        // SAFETY: with one thread, the child has a whole copy of this process.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(go);
                if let Err(error) = run(command, filter, mask, job) {
                    let _ = fail.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
                }
                // SAFETY: it has no precondition.
                unsafe { libc::_exit(127) }
            }
            pid => Ok(Self { pid, go: Some(go), failure }),
        }
    }

    /// Without a job, the process ends.
    pub fn release(&mut self, job: Option<&str>) {
        if let Some((mut go, job)) = self.go.take().zip(job) {
            let _ = go.write_all(job.as_bytes());
        }
    }

    /// Once the process has ended: the `errno` that kept the command from running.
    pub fn failure(&mut self) -> Option<i32> {
        let mut errno = [0; 4];
        self.failure.read_exact(&mut errno).ok().map(|()| i32::from_ne_bytes(errno))
    }
}

fn run(command: &[OsString], filter: &[sock_filter], mask: &sigset_t, job: PipeReader) -> io::Result<()> {
    let job = io::read_to_string(job)?;
    let Some((program, arguments)) = command.split_first().filter(|_| !job.is_empty()) else { return Ok(()) };
    if !filter.is_empty() {
        rustix::thread::set_no_new_privs(true)?;
        let filter = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        // Without the flag, older kernels turn on mitigations that slow all of the program's arithmetic.
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the kernel only reads the filter.
        if unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const filter)
        } != 0
        {
            return Err(io::Error::last_os_error());
        }
    }
    // SAFETY: the set is valid.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, mask, std::ptr::null_mut()) };
    Err(Command::new(program).args(arguments).env("RIDE_WATCH", job).exec())
}
