//! Tests that need a process of their own: another user, a small disk, a kernel that refuses mounts.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use ride_closure::Code;
use ride_node::local;
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount};
use tempfile::TempDir;

use crate::bench::{Bench, NODE, assert_says, code, list, python, shell};

const NOBODY: u32 = 65534;

/// The arguments that make this binary run one test, ignored or not.
pub fn only(test: &str) -> [&str; 4] {
    ["--exact", test, "--include-ignored", "--nocapture"]
}

#[track_caller]
fn passes(command: &mut Command) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && !said.contains(" 0 passed"), "{said}");
}

/// Runs a test as root of a new user and mount namespace, where the kernel allows one.
fn passes_in_a_namespace(test: &str) {
    if !Command::new("unshare").args(["-Urm", "true"]).status().is_ok_and(|status| status.success()) {
        return eprintln!("{test} is skipped: this user cannot make a namespace");
    }
    let binary = std::env::current_exe().unwrap();
    passes(Command::new("unshare").arg("-Urm").arg(binary).args(only(test)).env("RESTRICTED", "1"));
}

fn is_restricted() -> bool {
    std::env::var_os("RESTRICTED").is_some()
}

#[test]
fn an_unprivileged_node_does_all_that_root_does() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: the other tests already run unprivileged");
    }
    // The build folder may be closed to other users, which this path to the binary does not pass through.
    let mut command = Command::new("/proc/self/exe");
    passes(
        command
            .args(["closures::", "inputs::", "blocks::", "workers::", "linked::", "reruns::", "isolation::"])
            .uid(NOBODY)
            .gid(NOBODY)
            .current_dir("/"),
    );
}

#[test]
fn inputs_are_copied_where_the_kernel_refuses_a_mount() {
    if !is_restricted() {
        return passes_in_a_namespace("restricted::inputs_are_copied_where_the_kernel_refuses_a_mount");
    }
    for kind in ["mnt", "user"] {
        // These limits belong to the test's own namespace.
        std::fs::write(format!("/proc/sys/user/max_{kind}_namespaces"), "0").unwrap();
    }
    let bench = Bench::new();
    let large = bench.block(shell("seq 700000 > Out"));
    assert_eq!(bench.text(shell("stat -c %h In > Out; : > In").input("In", &large)), "1\n");
    let mapper = python("def f(a): return open('/proc/self/maps').read().count('/blocks/')");
    assert_eq!(bench.text(mapper.input("In", &large)), "1\n");
    let spoiler = python("def f(a: Path): a.chmod(0o600); return a.write_text('x')");
    assert_eq!(bench.text(spoiler.input("In", &large)), "1\n");
    assert!(bench.read(&large).ends_with("700000\n"));
    crate::linked::no_code_harms_an_original();
    let mut confined = shell("touch \"$OUTSIDE/ran\" Out");
    confined.0.is_confined = true;
    assert_says(&bench.fault(confined).cause, &[NODE, "cannot confine"]);
    assert!(!bench.outside.path().join("ran").exists());
}

#[test]
fn running_code_sees_what_the_host_mounts_later() {
    if !is_restricted() {
        return passes_in_a_namespace("restricted::running_code_sees_what_the_host_mounts_later");
    }
    mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC).unwrap();
    let bench = Bench::new();
    let large = bench.block(shell("seq 700000 > Out"));
    let waiter =
        r#"mkdir "$OUTSIDE/m"; echo > "$OUTSIDE/begun"; until cp "$OUTSIDE/m/f" Out; do sleep 0.02; done"#;
    bench.start(shell(waiter).input("In", &large));
    bench.await_line("begun");
    assert!(!std::fs::read_to_string("/proc/self/mounts").unwrap().contains("lowerdir=../inputs"));
    let mounted = bench.outside.path().join("m");
    mount("tmpfs", &mounted, "tmpfs", MountFlags::empty(), c"").unwrap();
    std::fs::write(mounted.join("f"), "").unwrap();
    assert!(matches!(bench.next().1, ride_site::Outcome::Made(_)));
    unmount(&mounted, UnmountFlags::DETACH).unwrap();
}

#[test]
fn a_full_disk_fails_the_closure_and_leaves_no_partial_block() {
    if !is_restricted() {
        return passes_in_a_namespace(
            "restricted::a_full_disk_fails_the_closure_and_leaves_no_partial_block",
        );
    }
    let disk = TempDir::new().unwrap();
    mount("tmpfs", disk.path(), "tmpfs", MountFlags::empty(), c"size=8m").unwrap();
    fill_the_disk(disk.path());
    unmount(disk.path(), UnmountFlags::DETACH).unwrap();
}

fn fill_the_disk(dir: &Path) {
    let bench = Bench::with(Some(dir), u64::MAX);
    let named = [NODE, dir.to_str().unwrap(), "space"];
    let large = bench.block(shell("head -c 5000000 /dev/zero > Out"));

    let mut silent = shell("head -c 9000000 /dev/zero > Out 2> /dev/null");
    silent.0.keep_folder = true;
    let tidy = shell("trap 'rm Out' EXIT; head -c 9000000 /dev/zero > Out");
    let copied = shell(r#"head -c 9000000 /dev/zero > "$OUTSIDE/f"; ln -s "$OUTSIDE/f" Out"#);
    for closure in [silent, tidy, copied, code(Code::Cat).input("a", &large)] {
        let ride_site::Outcome::NoRoom(fault) = bench.run(closure) else { panic!("there was room") };
        assert_says(&format!("{} {}", fault.cause, fault.output), &named);
        assert_says(&fault.cause, &["full"]);
        assert_eq!(fault.folder, None);
    }
    assert_eq!(bench.fault(shell("exit 3")).cause, "exit status 3");

    let stream = bench.stream(&large);
    assert_says(&bench.store.ingest(&stream[..]).unwrap_err().to_string(), &named);
    let stored = large.stored().unwrap();
    assert_says(&bench.store.receive(stored, &stream[..]).unwrap_err().to_string(), &named);
    assert_says(&local::unpack(stored, &stream[..], &dir.join("out/f")).unwrap_err().to_string(), &["space"]);
    assert_eq!((bench.stored_files().len(), list(&dir.join("out")).len()), (1, 0));

    bench.store.free(stored.id);
    assert_eq!(bench.block(shell("head -c 7000000 /dev/zero > Out")).size(), 7_000_000);
}
