//! What is out of confined code's reach. Each test also shows that unconfined code gets there.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use tempfile::NamedTempFile;

use super::{bench, bench_with, call, in_each_way, write};
use crate::bench::{assert_says, python, shell};

#[test]
fn no_kind_of_code_reaches_the_node_or_the_machine() {
    let bench = bench();
    let (outside, node) = (bench.outside.path(), std::process::id());
    let block = bench.block(shell("echo log; seq 2000 > Out"));
    for file in ["ticket", "../stopped/lock", "../stopped/state", "../../profile", "../data"] {
        write(&bench.dir.join(file), "text\n");
    }
    let _socket = UnixListener::bind(bench.dir.join("socket")).unwrap();
    let shared_memory = NamedTempFile::new_in("/dev/shm").unwrap();
    let mut probes = vec![
        ("folder", "ls \"$DIR\"".to_owned()),
        ("ticket", "cat \"$DIR/ticket\"".into()),
        ("configuration", "grep plug $OUTSIDE/shown/node.toml".into()),
        ("socket", "test -S \"$DIR/socket\"".into()),
        ("block", format!("test $(cat \"$DIR\"/blocks/* | wc -c) -ge {}", block.size())),
        ("log", "cat \"$DIR\"/jobs/*/logs/1".into()),
        ("other-node", "cat $OUTSIDE/shown/stopped/state".into()),
        ("private-file", "cat $OUTSIDE/profile".into()),
        ("shared-memory", format!("test -e {}", shared_memory.path().display())),
        ("write", "echo >> $OUTSIDE/shown/data".into()),
        ("chmod", "chmod 777 $OUTSIDE/shown/data".into()),
        ("touch", "touch $OUTSIDE/shown/data".into()),
        ("signal", format!("kill -0 {node}")),
        ("renice", format!("renice -n 0 -p {node}")),
        ("limit", format!("prlimit --pid {node} --core")),
        ("command-line", format!("cat /proc/{node}/cmdline")),
        ("supervisor", "cat /proc/[0-9]*/comm | grep supervisor".into()),
    ];
    if rustix::process::geteuid().is_root() {
        let of_root = [
            ("shadow", "test -r /etc/shadow"),
            ("settings", "test -w /proc/sys/kernel/hostname"),
            ("run", "test -d /run"),
            ("capabilities", "grep 'CapEff.*[1-9a-f]$' /proc/self/status"),
        ];
        probes.extend(of_root.map(|(name, probe)| (name, probe.to_owned())));
    }
    let lines = probes.iter().map(|(name, probe)| format!("({probe}) > /dev/null 2>&1 && echo {name}\n"));
    let script = format!(
        "DIR='{}' OUTSIDE={}\n{}echo end\n",
        bench.dir.display(),
        outside.display(),
        String::from_iter(lines)
    );
    write(&outside.join("shown/probes"), &script);

    let all = String::from_iter(probes.iter().flat_map(|(name, _)| [name, "\n"])) + "end\n";
    for (way, closure) in in_each_way(&format!("sh {}/shown/probes", outside.display())) {
        assert_eq!(bench.text(closure.clone()), all, "{way}");
        assert_eq!(bench.text(closure.of_job(8)), "end\n", "{way}");
    }
}

#[test]
fn a_job_finds_nothing_that_another_has_left() {
    let bench = bench();
    let places = "/tmp/left /dev/shm/left $HOME/left";
    let look = format!("(ls {places} 2> /dev/null || :) | wc -l");
    let ways = |command: &str| {
        in_each_way(command)
            .into_iter()
            .filter(|(way, _)| ["a subshell", "python", "a plug-in"].contains(way))
    };
    for ((way, closure), job) in ways(&format!("{{ {look}; touch {places}; }}")).zip([10, 20, 30]) {
        assert_eq!(bench.text(closure.clone().of_job(job)), "0\n", "{way}");
        // Were its worker kept as a spare, the next job would get it.
        bench.runner.retire(ride_site::JobId(job));
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert_eq!(bench.text(closure.of_job(job + 1)), "0\n", "{way}");
    }

    let waiter = r#"touch mine; echo "$PWD/mine" > "$OUTSIDE/shared/path"; sleep 601"#;
    bench.start(shell(waiter).of_job(1));
    let path = bench.await_line("shared/path");
    let spy = shell(&format!(
        "(ls '{}'; grep -l 60[1] /proc/[0-9]*/cmdline; :) 2> /dev/null | head -2 | wc -l > Out || :",
        path.trim_end()
    ));
    crate::bench::eventually("unconfined code sees both", || bench.text(spy.clone()) == "2\n");
    assert_eq!(bench.text(spy.of_job(2)), "0\n");
}

#[test]
fn stored_inputs_cannot_be_changed() {
    let bench = bench();
    let large = bench.block(shell("seq 700000 > Out"));
    let spoiler = "chmod +w In; echo more >> In; (chmod +w ../inputs/In && echo more >> ../inputs/In) || tail -1 In > Out";
    assert_eq!(bench.text(shell(spoiler).input("In", &large).confined()), "more\n");
    let spoiler = python("def f(a: Path): a.chmod(0o600)").input("In", &large);
    assert_says(&bench.fault(spoiler.confined()).cause, &["Read-only file system"]);
    assert!(bench.read(&large).ends_with("700000\n"));
}

#[test]
fn the_compiler_reads_no_more_than_the_code_and_shares_no_program() {
    let bench = bench();
    let secret = bench.outside.path().join("secret");
    write(&secret, "\"secret\"\n");
    let main = "int main(int n, char **a) { return fputs(text, fopen(a[1], \"w\")) < 0; }";
    let included = format!("const char text[] =\n#include \"{}\"\n;", secret.display());
    let embedded = format!(
        r#"extern char text[]; asm(".data; text: .incbin \"{}\"; .byte 0; .text");"#,
        secret.display()
    );
    for text in [included, embedded] {
        let closure = call("c", "main.c", Some(&format!("#include <stdio.h>\n{text}\n{main}")));
        // This leaves the program in the cache.
        assert_says(&bench.text(closure.clone()), &["secret"]);
        assert_says(&bench.fault(closure.of_job(8)).cause, &["does not compile"]);
    }
}

#[test]
fn keyrings_abstract_sockets_and_new_namespaces_are_closed() {
    let bench = bench();
    let name = bench.outside.path().display().to_string();
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let probes = python(&format!(
        "import ctypes, socket\ndef f():\n  call = ctypes.CDLL(None).syscall\n  \
         return str([call({}, 0, -2, 1) > 0, os.system('unshare -U true') == 0, \
         socket.socket(socket.AF_UNIX).connect_ex('\\0{name}') == 0, call({}, 0, 0, 1) < 6])",
        libc::SYS_keyctl,
        libc::SYS_landlock_create_ruleset
    ));
    assert_says(&bench.text(probes.clone()), &["[True, True, True"]);
    // Abstract sockets stay open only where Landlock is too old.
    let confined = bench.text(probes.of_job(8));
    assert!(
        ["[False, False, False, False]", "[False, False, True, True]"].contains(&&*confined),
        "{confined}"
    );
}

#[test]
fn a_folder_that_other_confined_code_hands_over_leads_no_further() {
    let bench = bench();
    let start = "import socket\ndef f():\n  s, path = socket.socket(socket.AF_UNIX), os.environ['OUTSIDE'] + '/shared/s'\n";
    let taker = "  s.bind(path); s.listen(); Path(path + '-up').write_text('\\n')\n  \
                 folder = socket.recv_fds(s.accept()[0], 1, 1)[1][0]\n  \
                 return sum(os.access('../' * n + 'etc', os.F_OK, dir_fd=folder) for n in range(1, 20))";
    bench.start(python(&format!("{start}{taker}")).of_job(1));
    bench.await_line("shared/s-up");
    let giver = "  s.connect(path); return socket.send_fds(s, [b'x'], [os.open('/', os.O_PATH)]) - 1";
    bench.start(python(&format!("{start}{giver}")).of_job(2));
    for _ in 0..2 {
        let (_, outcome) = bench.next();
        let ride_site::Outcome::Made(made) = outcome else { panic!("{outcome:?}") };
        assert_eq!(bench.read(made[0].blocks().next().unwrap()), "0\n");
    }
}

#[test]
fn a_volunteer_gives_code_no_network_unless_its_owner_does() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let dial = shell(&format!("(: < /dev/tcp/127.0.0.1/{port}) 2>&1 | tail -1 > Out || :")).confined();
    let volunteer =
        |settings| bench_with(settings, |configuration, _| configuration.for_volunteer(&[]).unwrap());
    assert_eq!(bench().text(dial.clone()), "");
    assert_says(&volunteer("").text(dial.clone()), &["Connection refused"]);
    assert_eq!(volunteer("network = true").text(dial), "");
}
