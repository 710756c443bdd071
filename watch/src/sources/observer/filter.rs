//! The seccomp filter, which stops a program at the calls that its events need and at no other.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter};

use crate::experiment::Act;
use crate::sources::calls::{Call, NATIVE, PLACINGS};
use crate::sources::lookout::Lookout;

/// Where `seccomp_data` has them.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trap {
    Always,
    /// If this argument has the flags of an `open` that may change a file.
    IfWriting(u32),
    /// If its first argument is standard output or error.
    IfPrinting,
    /// If this argument is one of those, it fails as it does on a terminal, and the program writes the bytes itself.
    RefusePrinting(u32),
}

/// Empty if no call is needed.
pub fn filter(lookout: &Lookout) -> Vec<sock_filter> {
    let op = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| op(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let argument = |n: u32| load(ARGUMENTS + 8 * n);
    let is = |value, yes, no| op(BPF_JMP | BPF_JEQ, value, yes, no);
    let give = |verdict| op(BPF_RET, verdict, 0, 0);
    let (allow, trace) = (give(libc::SECCOMP_RET_ALLOW), give(libc::SECCOMP_RET_TRACE));
    let refuse = give(libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32);
    let writing = (libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC) as u32;
    let traps = traps(lookout);
    let mut program = vec![load(ARCH), is(NATIVE, 1, 0), allow, load(NUMBER)];
    for &(call, trap) in &traps {
        let Some((_, number)) = call.native() else { continue };
        let verdict = match trap {
            Trap::Always => vec![trace],
            Trap::IfWriting(n) => vec![argument(n), op(BPF_JMP | BPF_JSET, writing, 0, 1), trace, allow],
            Trap::IfPrinting => vec![argument(0), is(1, 1, 0), is(2, 0, 1), trace, allow],
            Trap::RefusePrinting(n) => vec![argument(n), is(1, 1, 0), is(2, 0, 1), refuse, allow],
        };
        program.push(is(number, 0, verdict.len() as u8));
        program.extend(verdict);
    }
    program.push(allow);
    if traps.is_empty() { Vec::new() } else { program }
}

/// The first for a call counts.
fn traps(lookout: &Lookout) -> Vec<(Call, Trap)> {
    let has = |is: fn(&Act) -> bool| lookout.acts().any(is);
    let (written, read) = (has(|act| matches!(act, Act::Written(_))), has(|act| matches!(act, Act::Read(_))));
    let logs = Vec::from_iter(
        lookout.acts().filter_map(|act| if let Act::Logged(_, path) = act { Some(path) } else { None }),
    );
    let logged = !logs.is_empty();
    let mut traps = Vec::new();
    let mut always = |is_needed: bool, calls: &[Call]| {
        traps.extend(calls.iter().filter(|_| is_needed).map(|&call| (call, Trap::Always)));
    };
    always(read, &[Call::Open, Call::Openat]);
    always(written || read || logged, &[Call::Openat2, Call::Creat, Call::Truncate, Call::IoUringSetup]);
    always(written || read, &[Call::Unlink, Call::Unlinkat]);
    always(written, &PLACINGS);
    always(logged, &[Call::Ftruncate]);
    // Neither a close nor a line in a log stops the program by itself, so these keep them in order.
    always(written && logged, &[Call::Close, Call::CloseRange, Call::Dup2, Call::Dup3]);
    always(logs.iter().any(|path| *path != logs[0]), &[Call::Write, Call::Writev]);
    always(has(|act| matches!(act, Act::Connected(_))), &[Call::Connect]);
    if written || read || logged {
        traps.extend([(Call::Open, Trap::IfWriting(1)), (Call::Openat, Trap::IfWriting(2))]);
    }
    if has(|act| matches!(act, Act::Printed(_))) {
        traps.extend([Call::Write, Call::Writev].map(|call| (call, Trap::IfPrinting)));
        let copies = [(Call::Sendfile, 0), (Call::Splice, 2), (Call::CopyFileRange, 2)];
        traps.extend(copies.map(|(call, output)| (call, Trap::RefusePrinting(output))));
    }
    traps
}
