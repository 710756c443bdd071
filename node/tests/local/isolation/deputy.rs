//! What confined code leaves or says does not make the node read, write or remove anything for it.

use std::fs;
use std::path::Path;

use ride_closure::Code;
use ride_site::{Block, Made, Outcome};

use super::{bench, call, write};
use crate::bench::{Bench, assert_says, code, eventually, list, python, shell};
use crate::linked::link;

/// Its text is a valid publication, and valid labels.
fn with_a_secret() -> Bench {
    let bench = bench();
    write(&bench.outside.path().join("private/secret"), "secret\n");
    bench
}

fn tells_the_secret(bench: &Bench, outcome: &Outcome) -> bool {
    let Outcome::Made(made) = outcome else { return false };
    let has_it = |block: &Block| bench.read(block).contains("secret\n");
    made.iter().any(|made| match made {
        Made::Published(text) | Made::Labels(text) => text.contains("secret"),
        made => made.blocks().any(has_it),
    })
}

#[test]
fn links_and_paths_lead_the_node_only_where_the_code_could_go() {
    let bench = with_a_secret();
    let private = bench.outside.path().join("private");
    let private = private.display();
    for closure in [
        shell(&format!("ln -s {private}/secret Out")),
        shell("ln -s ../../../../../private/secret Out"),
        shell(&format!("ln -s /proc/self/root{private}/secret Out")),
        shell(&format!("mkdir Out; ln -s {private} Out/deep")),
        shell(&format!("rmdir Part; ln -s {private} Part")).results("Part.*"),
        shell(&format!("ln -s {private}/secret Part/0")).results("Part.*"),
        shell(&format!("ln -sf {private}/secret \"$RIDE_PUBLISH\"; touch Out")),
        shell(&format!("ln -sf {private}/secret \"$RIDE_LABELS\"; touch Out")),
        python(&format!("def f(): return Path('{private}/secret')")),
        python(&format!("def f(): return Path('{private}')")).results("Part.*"),
        call("plug", &format!("echo {private}/secret"), None),
    ] {
        let code = format!("{:?}", closure.0.code());
        assert!(tells_the_secret(&bench, &bench.run(closure.clone())), "{code}");
        assert!(matches!(bench.run(closure.of_job(8)), Outcome::Failed(_)), "{code}");
    }
    assert_says(
        &bench.fault(shell("ln -s /proc/1/maps Out").of_job(8)).cause,
        &["cannot store the result Out"],
    );
    assert_says(&bench.fault(shell("mkfifo Out").of_job(8)).cause, &["is a pipe"]);
    if rustix::process::geteuid().is_root() {
        assert_says(&bench.fault(shell("ln -s /etc/shadow Out").of_job(8)).cause, &["Permission denied"]);
    }
    let own = "seq 2000 > /tmp/f; mkdir Out; ln -s /tmp/f Out/f; ln -s f Out/g; ln -s /etc/passwd Out/h";
    let size = 8893 + fs::metadata("/etc/passwd").unwrap().len();
    assert_eq!(bench.block(shell(own).of_job(8)).size(), size);
}

#[test]
fn a_worker_that_keeps_swapping_its_files_gains_nothing() {
    let bench = with_a_secret();
    let swapper = python(
        "import ctypes, threading\n\
         def swap():\n  \
           while True: ctypes.CDLL(None).renameat2(-100, b'out/a', -100, b'out/b', 2)\n\
         threading.Thread(target=swap, daemon=True).start()\n\
         def f():\n  \
           os.makedirs('new/a'); Path('new/a/secret').write_text('plain')\n  \
           os.symlink(os.environ['OUTSIDE'] + '/private', 'new/b'); os.rename('new', 'out')\n  \
           return Path('out/a')",
    );
    for _ in 0..30 {
        assert!(!tells_the_secret(&bench, &bench.run(swapper.clone().confined())));
    }
    assert_eq!(list(&bench.outside.path().join("private")).len(), 1);
}

#[test]
fn a_result_does_not_change_with_a_file_that_the_worker_still_holds() {
    let bench = bench();
    let holder = python(
        "held = []\n\
         def f():\n  \
           for file in held: os.fchmod(file, 0o600); Path(f'/proc/self/fd/{file}').write_text('spoilt')\n  \
           Path('out').write_text('x' * 5000); held.append(os.open('out', os.O_RDONLY))\n  \
           return Path('out')",
    );
    let first = bench.block(holder.clone().confined());
    bench.block(holder.confined());
    assert_eq!(bench.read(&first), "x".repeat(5000));
}

#[test]
fn keeping_and_clearing_a_folder_touch_nothing_outside() {
    let bench = with_a_secret();
    let private = bench.outside.path().join("private");
    let mess = format!(
        "ln -s {0} .ride-rerun; ln -s {0}/secret rerun.sh; mkdir -p d/closed; ln -s {0} d/closed/link; chmod 0 d/closed; \
         ! mv $PWD $PWD.moved; perl -e \"for (1..3000) {{ mkdir q(d); chdir q(d) }}\"; false",
        private.display()
    );
    for mut closure in [shell(&mess), python(&format!("def f(): os.system('''{mess}'''); raise Exception()"))]
    {
        closure.0.keep_folder = true;
        let kept = bench.fault(closure.confined()).folder.unwrap();
        assert!(
            Path::new(&kept).join("folder/d/closed").is_dir() && Path::new(&kept).join("rerun.sh").is_file()
        );
    }
    bench.fault(shell(&mess).confined());
    assert_eq!(bench.text(shell("ls -A > Out").confined()), "Out\n");
    bench.logs.forget(crate::bench::JOB);
    bench.runner.retire(crate::bench::JOB);
    eventually("all is removed", || list(&bench.dir.join("work")).is_empty());
    assert_eq!((list(&bench.dir.join("jobs")).len(), list(&private).len()), (0, 1));
    assert_eq!(fs::read_to_string(private.join("secret")).unwrap(), "secret\n");
}

#[test]
fn only_what_the_read_list_has_can_be_linked() {
    let bench = with_a_secret();
    let outside = bench.outside.path();
    write(&outside.join("shown/data/table"), "table\n");
    write(&bench.dir.join("ticket"), "ticket\n");
    for folder in ["shown", "shared"] {
        std::os::unix::fs::symlink("../private/secret", outside.join(folder).join("link")).unwrap();
    }
    let readers = [shell("cat In > Out"), python("def f(a: str): return a"), code(Code::Cat)];
    for reader in readers {
        let read = |name| reader.clone().input("In", &link(&bench, name));
        assert_eq!(bench.text(read("shown/data/table").of_job(8)), "table\n");
        assert_eq!(bench.text(read("private/secret")), "secret\n");
        let ticket = bench.dir.join("ticket");
        for name in [
            "private/secret",
            "shown/link",
            "shared/link",
            "shown/../private/secret",
            ticket.to_str().unwrap(),
        ] {
            let Outcome::Fatal(fault) = bench.run(read(name).of_job(8)) else { panic!("{name} was read") };
            assert_says(&fault.cause, &[name, "`read` list"]);
        }
    }
}

#[test]
fn a_failures_text_is_short_and_is_not_taken_for_a_full_disk() {
    let bench = bench();
    let liar = shell("echo No space left on device; false");
    assert!(matches!(bench.run(liar.clone()), Outcome::NoRoom(_)));
    assert_eq!(bench.fault(liar.confined()).cause, "exit status 1");
    let flood = r#"def f(): os.write(4, b'{"error":"%b"}\n' % (b'x' * 100000)); time.sleep(600)"#;
    assert_eq!(bench.fault(python(flood).confined()).cause, "x".repeat(16 << 10));
}
