//! The system calls that events are made of, with their numbers.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Open,
    Openat,
    Openat2,
    Creat,
    Rename,
    Renameat,
    Renameat2,
    Link,
    Linkat,
    Unlink,
    Unlinkat,
    Truncate,
    Ftruncate,
    Close,
    CloseRange,
    Dup,
    Dup2,
    Dup3,
    Fcntl,
    Write,
    Writev,
    Sendfile,
    Splice,
    CopyFileRange,
    Connect,
    Fork,
    Clone,
    Clone3,
    Execve,
    Execveat,
    ExitGroup,
    IoUringSetup,
}

/// As audit records and seccomp name a processor.
pub type Arch = u32;

const X86_64: Arch = 0xc000_003e;
const AARCH64: Arch = 0xc000_00b7;
const RISCV64: Arch = 0xc000_00f3;

/// 0 on a processor whose calls are not known here.
pub const NATIVE: Arch = cfg_select! {
    target_arch = "x86_64" => X86_64,
    target_arch = "aarch64" => AARCH64,
    target_arch = "riscv64" => RISCV64,
    _ => 0,
};

pub const OPENS: [Call; 4] = [Call::Open, Call::Openat, Call::Openat2, Call::Creat];
/// Those that give a file a new name.
pub const PLACINGS: [Call; 5] = [Call::Rename, Call::Renameat, Call::Renameat2, Call::Link, Call::Linkat];

/// Each with its name, its number on x86-64, and its number in the kernel's generic table.
const CALLS: [(Call, &str, u32, Option<u32>); 32] = [
    (Call::Open, "open", 2, None),
    (Call::Openat, "openat", 257, Some(56)),
    (Call::Openat2, "openat2", 437, Some(437)),
    (Call::Creat, "creat", 85, None),
    (Call::Rename, "rename", 82, None),
    (Call::Renameat, "renameat", 264, Some(38)),
    (Call::Renameat2, "renameat2", 316, Some(276)),
    (Call::Link, "link", 86, None),
    (Call::Linkat, "linkat", 265, Some(37)),
    (Call::Unlink, "unlink", 87, None),
    (Call::Unlinkat, "unlinkat", 263, Some(35)),
    (Call::Truncate, "truncate", 76, Some(45)),
    (Call::Ftruncate, "ftruncate", 77, Some(46)),
    (Call::Close, "close", 3, Some(57)),
    (Call::CloseRange, "close_range", 436, Some(436)),
    (Call::Dup, "dup", 32, Some(23)),
    (Call::Dup2, "dup2", 33, None),
    (Call::Dup3, "dup3", 292, Some(24)),
    (Call::Fcntl, "fcntl", 72, Some(25)),
    (Call::Write, "write", 1, Some(64)),
    (Call::Writev, "writev", 20, Some(66)),
    (Call::Sendfile, "sendfile", 40, Some(71)),
    (Call::Splice, "splice", 275, Some(76)),
    (Call::CopyFileRange, "copy_file_range", 326, Some(285)),
    (Call::Connect, "connect", 42, Some(203)),
    (Call::Fork, "fork", 57, None),
    (Call::Clone, "clone", 56, Some(220)),
    (Call::Clone3, "clone3", 435, Some(435)),
    (Call::Execve, "execve", 59, Some(221)),
    (Call::Execveat, "execveat", 322, Some(281)),
    (Call::ExitGroup, "exit_group", 231, Some(94)),
    (Call::IoUringSetup, "io_uring_setup", 425, Some(425)),
];

fn table(arch: Arch) -> impl Iterator<Item = (Call, &'static str, u32)> {
    CALLS.into_iter().filter_map(move |(call, name, x86, generic)| match arch {
        X86_64 => Some((call, name, x86)),
        RISCV64 if call == Call::Renameat => None,
        AARCH64 | RISCV64 => Some((call, name, generic?)),
        _ => None,
    })
}

pub fn is_known(arch: Arch) -> bool {
    table(arch).next().is_some()
}

impl Call {
    pub fn of(arch: Arch, number: u64) -> Option<Self> {
        table(arch).find(|entry| u64::from(entry.2) == number).map(|entry| entry.0)
    }

    /// Its name and number, if this processor has it.
    pub fn native(self) -> Option<(&'static str, u32)> {
        table(NATIVE).find(|entry| entry.0 == self).map(|(_, name, number)| (name, number))
    }
}

/// The flags of an `open`. Those that are read here are the same on all these processors.
#[derive(Clone, Copy)]
pub struct Flags(pub i32);

impl Flags {
    pub const OF_CREAT: Self = Self(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC);

    pub fn has(self, flag: i32) -> bool {
        self.0 & flag != 0
    }

    pub fn may_write(self) -> bool {
        self.has(libc::O_WRONLY | libc::O_RDWR) && !self.has(libc::O_PATH)
    }

    /// Whether it can read what was there before.
    pub fn may_read(self) -> bool {
        !self.has(libc::O_WRONLY | libc::O_TRUNC | libc::O_PATH)
    }
}

/// The address in a `sockaddr`: `10.0.0.1:80`, `[::1]:80`, a path, or `@` and an abstract name.
pub fn address(bytes: &[u8]) -> Option<Vec<u8>> {
    let (family, rest) = bytes.split_first_chunk()?;
    let host: std::net::IpAddr = match u16::from_le_bytes(*family).into() {
        libc::AF_INET => (*rest.get(2..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*rest.get(6..)?.first_chunk::<16>()?).into(),
        libc::AF_UNIX => {
            let (mark, name) = rest.strip_prefix(b"\0").map_or(("", rest), |name| ("@", name));
            return Some([mark.as_bytes(), name.split(|&byte| byte == 0).next()?].concat());
        }
        _ => return None,
    };
    let port = u16::from_be_bytes(*rest.first_chunk()?);
    Some(std::net::SocketAddr::new(host.to_canonical(), port).to_string().into_bytes())
}
