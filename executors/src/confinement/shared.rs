//! What has no path, and would still be shared with the machine: keyrings, abstract sockets and the network.

use std::io;
use std::os::fd::AsRawFd;

use landlock::{Ruleset, RulesetAttr, Scope};
use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use rustix::net::{AddressFamily, SocketType, socket};

use super::checked;

/// The 32-bit programs that this processor also runs, as seccomp names them, and their number for `add_key`.
const NARROW: (u32, u32) = if cfg!(target_arch = "x86_64") { (0x4000_0003, 286) } else { (0x4000_0028, 309) };
/// The bit that marks a call of x32.
const X32: u32 = 1 << 30;

/// A user's keys, such as Kerberos tickets, are open to all that user's processes. Libraries of filters would also
/// kill every 32-bit program, and Wine is one.
pub fn close_keyrings() -> io::Result<()> {
    let step = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let (architecture, number, first) = (4, 0, libc::SYS_add_key as u32);
    // `add_key`, `request_key` and `keyctl` are neighbours everywhere. A jump counts the steps that it skips.
    let mut steps = [
        load(architecture),
        step(BPF_JMP | BPF_JEQ, NARROW.0, 4, 0),
        load(number),
        step(BPF_ALU | BPF_AND, !X32, 0, 0),
        step(BPF_JMP | BPF_JGE, first, 0, 5),
        step(BPF_JMP | BPF_JGT, first + 2, 4, 3),
        load(number),
        step(BPF_JMP | BPF_JGE, NARROW.1, 0, 2),
        step(BPF_JMP | BPF_JGT, NARROW.1 + 2, 1, 0),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // Without the flag, kernels before 5.16 would also turn off speculation, which slows computing.
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
    // SAFETY: the call only reads the filter, which outlives it.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const filter) })
}

/// Leaves only those that the code makes itself. Before Linux 6.12 this does nothing, and they are part of the network.
pub fn close_abstract_sockets() -> io::Result<()> {
    let restrict = || Ruleset::default().scope(Scope::AbstractUnixSocket)?.create()?.restrict_self();
    restrict().map(drop).map_err(io::Error::other)
}

/// That of a new network namespace is down.
pub fn start_loopback() -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: zeroes are a valid request, and the call only reads it.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request).into())
    }
}
