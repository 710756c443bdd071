//! Accounts' jobs on real nodes: what their code reaches, and nodes that cannot confine it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::accounts::enrol;
use crate::support::{Desk, Process, is_locked, skip, until};

impl Desk {
    /// Lets the confined code of nodes that start later use the desk, and so `await`, `meet` and `note`.
    pub fn share_with_confined_code(&self) {
        fs::set_permissions(self.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        self.write(
            "../config/ride/node.toml",
            "[isolation]\nwrite = ['../../desk']\nenvironment = ['HERE', 'NODE']\n",
        );
    }
}

#[test]
fn an_accounts_code_gets_no_ticket_and_no_socket_even_where_all_else_is_shared() {
    let desk = Desk::with("use 'probe'; Out : 'bash probe > Out'; () = Out : home.'save out';");
    desk.write(
        "probe",
        r#"try() { (eval "$2") > /dev/null 2>&1 && echo $1; }
        try folder 'cat $HERE/n1/ticket'
        try other-folder 'cat $HERE/n0/ticket'
        try copy 'grep ride1- $HERE/copy'
        try variable 'printenv A_SECRET'
        try command-line 'grep -q "ride1[-]" /proc/[0-9]*/cmdline'
        try descriptor 'test -e /proc/self/fd/9'
        try socket 'ride jobs --dir $HERE/n1'
        try signal 'kill -0 $(cat $HERE/pid)'
        cat $HERE/plain"#,
    );
    desk.write("plain", "shared\n");
    desk.share_with_confined_code();
    let _founder = desk.found("n0", "--slots 0");
    let node = r#"cp n0/ticket copy; echo $$ > pid; A_SECRET=1 exec ride-node join "$(cat copy)" 9< copy \
        --dir n1 --listen 127.0.0.1:0 --slots 1 --no-probe"#;
    let _node = Process::spawn(desk.command("bash").args(["-c", node]));
    desk.await_file("n1/ticket");
    enrol(&desk, "analyst", "");

    desk.ride("submit main.ride --dir n0").exits(0);
    let all = "folder other-folder copy variable command-line descriptor socket signal shared\n";
    assert_eq!(desk.read("out"), all.replace(' ', "\n"));
    desk.ride("submit main.ride --ticket analyst").exits(0);
    assert_eq!(desk.read("out"), "shared\n");
}

#[test]
fn an_account_uses_numpy_the_c_header_and_opencl() {
    let program = r##"
        Array : python.'tasks.py:count';
        Sum = Array : python.'tasks.py:total';
        Next = Sum : r = opencl.'next.cl' a with size = 2, global = 2;
        Out = Next : 'echo "#include <ride.h>" | cc -fsyntax-only -xc - && cp Next Out';
        () = Out : home.'save out';"##;
    let desk = Desk::with(program);
    if desk.shell("python3 -c 'import numpy' && test -e /etc/OpenCL/vendors/pocl.icd").code != Some(0) {
        return skip("numpy or PoCL is not installed");
    }
    let tasks = "import numpy\ndef count(): return numpy.ones(100000)\ndef total(a: numpy.ndarray): return str(a.sum())";
    desk.write("tasks.py", tasks);
    desk.write(
        "next.cl",
        "kernel void next(global uchar *a, global uchar *r) { int i = get_global_id(0); r[i] = a[i] + 1; }",
    );
    let _node = desk.found("n0", "--slots 1");
    enrol(&desk, "analyst", "");
    desk.ride("submit main.ride --ticket analyst").exits(0);
    assert_eq!(desk.read("out"), "21");
}

#[test]
fn programs_under_a_home_folder_work_and_the_rest_of_it_stays_hidden() {
    let desk = Desk::with("Out : 'tool > Out'; () = Out : home.'save out';");
    let files = "env/lib/data .local/lib/data env/notes .local/share/keys .profile env/etc/ticket";
    files.split(' ').for_each(|name| desk.write(&format!("home/{name}"), format!("{name}\n")));
    let tool = format!("#!/bin/sh\ncd {}; cat {files} 2> /dev/null; :", desk.path("home").display());
    desk.write("home/env/bin/tool", tool);
    let _founder = desk.found("n0", "--slots 0 --no-probe");
    let node = r#"mkdir home/.local/bin; ln -s ../../env/bin/tool home/.local/bin; cp n0/ticket home/env/etc
        chmod 644 home/env/etc/ticket; umask 077; export HOME=$HERE/home; PATH=$HOME:$HOME/.local/bin:$PATH
        exec ride-node join n0/ticket --dir n1 --listen 127.0.0.1:0 --slots 1 --no-probe"#;
    let _node = Process::spawn(desk.command("bash").args(["-c", node]));
    desk.await_file("n1/ticket");
    enrol(&desk, "analyst", "");
    desk.ride("submit main.ride --dir n0").exits(0);
    assert_eq!(desk.read("out").lines().count(), 6);
    desk.ride("submit main.ride --ticket analyst").exits(0);
    assert_eq!(desk.read("out"), "env/lib/data\n.local/lib/data\n");
}

#[test]
fn confined_code_does_not_outlive_a_node_that_is_killed() {
    let desk = Desk::with(
        r#"A : 'exec 9> "$HERE/lock"; flock 9; (setsid sleep 600 &); touch "$HERE/up"; sleep 600';"#,
    );
    desk.share_with_confined_code();
    let mut node = desk.found("n0", "--slots 1 --no-probe");
    enrol(&desk, "analyst", "");
    desk.ride("submit main.ride --detach --ticket analyst").exits(0);
    desk.await_file("up");
    assert!(is_locked(&desk.path("lock")));
    node.process.kill();
    until("its processes are gone", || !is_locked(&desk.path("lock")));
}

#[test]
fn a_node_that_cannot_confine_says_why_and_leaves_accounts_work_to_others() {
    let desk = Desk::with(
        "Out.i : 'echo $NODE > Out' for i in 0..4; All = Out.* : system.cat; () = All : home.'save out';",
    );
    desk.share_with_confined_code();
    let mut command = desk.command("ride-node");
    command.args("join --dir n0 --listen 127.0.0.1:0 --slots 1 --no-probe".split(' ')).env("NODE", "n0");
    // SAFETY: it only makes system calls.
    let node = Process::spawn(unsafe { command.pre_exec(forbid_namespaces) });
    desk.await_file("n0/ticket");
    enrol(&desk, "analyst", "");
    let cause = "namespace";
    until("the node says why", || node.stderr().contains("This node lacks isolation: cannot make"));
    desk.ride("nodes --dir n0").exits(0).prints("lacks isolation: cannot make").prints(cause);
    desk.ride("submit main.ride --dir n0").exits(0);
    assert_eq!(desk.read("out"), "n0\n".repeat(4));

    let submit = desk.start("submit main.ride --ticket analyst");
    until("the job says why it waits", || {
        let status = desk.ride("status 2 --ticket analyst").stdout;
        ["waits for a node with a slot and isolation", "lacks isolation", cause]
            .iter()
            .all(|part| status.contains(part))
    });
    let _able = desk.launch("n1", "--slots 1 --no-probe", "n0/ticket", None);
    submit.end().exits(0);
    assert_eq!(desk.read("out"), "n1\n".repeat(4));
}

/// As a container's filter of system calls does.
fn forbid_namespaces() -> std::io::Result<()> {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_unshare as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the call only reads the filter, which outlives it.
    match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const filter) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}
