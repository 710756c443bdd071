//! The script in a failed closure's folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::bench::{Bench, Closure, assert_says, inline, python, shell};
use crate::linked::{fingerprint, link, write};

const ODD: &str = "it's $(touch injected) \"a\"\n*";

fn keep(bench: &Bench, mut closure: Closure) -> PathBuf {
    closure.0.keep_folder = true;
    bench.fault(closure).folder.unwrap().into()
}

/// Gives its exit status and all that it printed.
fn rerun(folder: &Path, is_mended: bool) -> (Option<i32>, String) {
    let mut command = Command::new(folder.join("rerun.sh"));
    let output = command.current_dir("/").envs(is_mended.then_some(("MENDED", "1"))).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[test]
fn each_rerun_starts_afresh_and_harms_neither_the_store_nor_an_original() {
    let bench = Bench::new();
    write(&bench, &[("original", "linked\n")]);
    let (large, before) = (bench.block(shell("seq 700000 > Out")), fingerprint(&bench, "original"));
    let text = r#"mkdir once; echo "$s" $FLAVOUR $(wc -l < In) $(cat L P/*) | tee Out
        chmod u+w In; echo >> In; rm -r P; (chmod u+w L; echo >> L) 2> /dev/null || true; exit $((${MENDED-0} ? 0 : 7))"#;
    let closure = shell(text).variable("s", ODD).input("In", &large).input("L", &link(&bench, "original"));
    let mut closure = closure.gather("P", &[("1", inline("entry"))]);
    closure.rule().options.via = vec!["env".into(), "FLAVOUR=mint".into()];
    let (folder, said) = (keep(&bench, closure), format!("{ODD} mint 700000 linked entry\n"));
    for (is_mended, status) in [(false, 7), (false, 7), (true, 0)] {
        let (code, output) = rerun(&folder, is_mended);
        assert!(code == Some(status) && output.starts_with(&said), "{code:?}: {output}");
        assert_eq!(fs::read_to_string(folder.join("Out")).unwrap(), said);
    }
    assert!(bench.read(&large).ends_with("\n700000\n") && !folder.join("injected").exists());
    assert_eq!(fingerprint(&bench, "original"), before);
    assert!(folder.join(".ride-rerun/earlier/1/once").is_dir());
}

#[test]
fn the_script_makes_way_for_a_local_of_its_name() {
    let bench = Bench::new();
    let folder = keep(&bench, shell("cat rerun.sh; ls -A; false").input("rerun.sh", &inline("mine\n")));
    let (code, output) = rerun(&folder, false);
    assert!(code == Some(1) && output.starts_with("mine\nrerun.sh\nrerun.sh: what"), "{output}");
}

#[test]
fn a_function_is_called_again_after_its_inputs_are_freed() {
    let bench = Bench::new();
    write(&bench, &[("original", "linked")]);
    let large = bench.block(shell("seq 9000 > Out"));
    let closure = python(
        "def f(a: Path, b: Path, p: 'list[int]', s):
    if 'MENDED' not in os.environ: raise ValueError(s)
    return f'{len(a.read_text().split())} {b.read_text()} {p}', {'k': b}",
    );
    let closure = closure.variable("s", ODD).input("A", &large).input("B", &link(&bench, "original"));
    let folder = keep(&bench, closure.gather("P", &[("1", inline("5"))]).results("Out Many.*"));
    bench.store.free(large.stored().unwrap().id);
    bench.store.await_removals();
    let (code, output) = rerun(&folder, false);
    assert_eq!(code, Some(1), "{output}");
    assert_says(&output, &["tasks.py", &format!("ValueError: {ODD}")]);
    assert_eq!(rerun(&folder, true), (Some(0), String::new()));
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    assert_eq!([read("Out"), read("Many/k")], ["9000 linked [5]", "linked"]);
}

#[test]
fn a_rerun_tells_of_an_original_that_has_changed_or_is_gone() {
    let bench = Bench::new();
    write(&bench, &[("a file", "one\n"), ("tree/leaf", "two\n")]);
    let closure = shell("cat F T/leaf; false").input("F", &link(&bench, "a file"));
    let folder = keep(&bench, closure.input("T", &link(&bench, "tree")));
    let (code, output) = rerun(&folder, false);
    assert!(code == Some(1) && !output.contains("changed"), "{output}");
    write(&bench, &[("tree/new", "")]);
    assert_says(&rerun(&folder, false).1, &["one\ntwo\n", "/tree/new has changed since it was linked"]);
    fs::remove_file(bench.outside.path().join("tree/new")).unwrap();
    write(&bench, &[("a file", "other\n")]);
    assert_says(&rerun(&folder, false).1, &["other\ntwo\n", "/a file has changed since it was linked"]);
    fs::remove_file(bench.outside.path().join("a file")).unwrap();
    let (code, output) = rerun(&folder, false);
    assert!(code == Some(125) && output.contains("/a file is gone"), "{output}");
}
