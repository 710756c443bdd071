//! One thread of the program, through `ptrace` and `/proc`. It may be killed at any time, and then all of this fails.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use procfs::process::Process;

use crate::sources::calls::Arch;
use crate::sources::lookout::{Command, as_invoked};
use crate::sources::writers::Inode;

const GET_SYSCALL_INFO: u32 = 0x420e;
/// A read of memory fails whole if it reaches into a page that is not mapped.
const PAGE_BYTES: u64 = 4096;
/// These lead to entries in `/proc` of whichever process follows them.
const OWN_PATHS: [(&str, &str); 6] = [
    ("/proc/self", ""),
    ("/proc/thread-self", ""),
    ("/dev/fd", "fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tracee(pub i32);

/// The kernel's `ptrace_syscall_info`.
#[derive(Default)]
#[repr(C)]
pub struct Syscall {
    _stop: u32,
    pub arch: Arch,
    _pointers: [u64; 2],
    /// The call's number before it, and its result after.
    pub word: u64,
    pub arguments: [u64; 6],
    _verdict: u64,
}

/// A path that a call names.
pub struct Spot {
    /// Absolute, as the program sees it.
    pub name: PathBuf,
    /// By which this process finds the same file.
    pub reach: PathBuf,
}

impl Tracee {
    pub fn seize(self, options: i32) -> io::Result<()> {
        self.request(libc::PTRACE_SEIZE as _, 0, options as usize)
    }

    pub fn resume(self, signal: i32) {
        let _ = self.request(libc::PTRACE_CONT as _, 0, signal as usize);
    }

    /// It stops again when its call returns.
    pub fn finish_call(self) {
        let _ = self.request(libc::PTRACE_SYSCALL as _, 0, 0);
    }

    /// It stays stopped as any process would, until SIGCONT.
    pub fn leave_stopped(self) {
        let _ = self.request(libc::PTRACE_LISTEN as _, 0, 0);
    }

    pub fn message(self) -> io::Result<i32> {
        let mut message: libc::c_ulong = 0;
        self.request(libc::PTRACE_GETEVENTMSG as _, 0, &raw mut message as usize).map(|()| message as i32)
    }

    pub fn syscall(self) -> io::Result<Syscall> {
        let mut syscall = Syscall::default();
        self.request(GET_SYSCALL_INFO, size_of::<Syscall>(), &raw mut syscall as usize).map(|()| syscall)
    }

    fn request(self, request: u32, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: where `data` is a pointer, the callers give one to as much as the request writes.
        let result =
            unsafe { libc::syscall(libc::SYS_ptrace, request as usize, self.0 as usize, address, data) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    pub fn bytes(self, address: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0u8; length as usize];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // SAFETY: only `bytes` is written.
        let length = unsafe { libc::process_vm_readv(self.0, &local, 1, &remote, 1, 0) };
        bytes.truncate(usize::try_from(length).map_err(|_| io::Error::last_os_error())?);
        Ok(bytes)
    }

    pub fn words(self, address: u64, count: u64) -> io::Result<Vec<u64>> {
        Ok(self
            .bytes(address, 8 * count)?
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_ne_bytes(*word))
            .collect())
    }

    fn string(self, address: u64) -> io::Result<Vec<u8>> {
        let mut string = self.bytes(address, PAGE_BYTES - address % PAGE_BYTES)?;
        if !string.contains(&0) {
            string.extend(self.bytes(address + string.len() as u64, PAGE_BYTES)?);
        }
        string.truncate(string.iter().position(|&byte| byte == 0).unwrap_or(0));
        Ok(string)
    }

    /// `folder` is a descriptor, or `AT_FDCWD`.
    pub fn spot(self, folder: u64, address: u64) -> io::Result<Spot> {
        let path = self.string(address)?;
        let path = Path::new(OsStr::from_bytes(&path));
        if let Ok(relative) = path.strip_prefix("/") {
            let own = OWN_PATHS.iter().find_map(|(start, entry)| {
                let mut reach = self.entry(entry);
                reach.extend(path.strip_prefix(start).ok()?);
                Some(reach)
            });
            return Ok(Spot {
                name: path.to_owned(),
                reach: own.unwrap_or_else(|| self.root().join(relative)),
            });
        }
        let folder = if folder as i32 == libc::AT_FDCWD { self.entry("cwd") } else { self.fd(folder) };
        Ok(Spot { name: folder.read_link()?.join(path), reach: folder.join(path) })
    }

    pub fn fd(self, fd: u64) -> PathBuf {
        self.entry(&format!("fd/{}", fd as i32))
    }

    pub fn root(self) -> PathBuf {
        self.entry("root")
    }

    fn entry(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    pub fn name(self) -> String {
        std::fs::read_to_string(self.entry("comm")).unwrap_or_default().trim_end().to_owned()
    }

    /// The id of the process that it is a thread of. Nothing if it has ended.
    pub fn process(self) -> Option<i32> {
        // Its name may be no UTF-8.
        let status = std::fs::read(self.entry("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        field("Tgid:")
            .filter(|_| field("State:").is_some_and(|state| !state.starts_with(['Z', 'X'])))?
            .parse()
            .ok()
    }

    /// What it has just begun to run. For a script that is the script, not its interpreter.
    pub fn command(self) -> io::Result<Command> {
        let line = std::fs::read(self.entry("cmdline"))?;
        let line = line.strip_suffix(b"\0").unwrap_or(&line);
        let words = Vec::from_iter(line.split(|&byte| byte == 0).map(Vec::from));
        let vector = Process::new(self.0).and_then(|process| process.auxv()).unwrap_or_default();
        let Some(&address) = vector.get(&libc::AT_EXECFN) else { return Ok(words) };
        let program = self.string(address)?;
        let is_script =
            Inode::at(self.spot(libc::AT_FDCWD as u64, address)?.reach) != Inode::at(self.entry("exe"));
        Ok(as_invoked(words, program, is_script))
    }
}
