//! Linked inputs are read where they are, and nothing that code does reaches their originals.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::Arc;

use ride_closure::Code;
use ride_node::local::original::{self, Sight};
use ride_site::{Block, Outcome};

use crate::bench::{Bench, assert_says, code, inline, python, shell};

/// Writes files in `$OUTSIDE`.
pub fn write(bench: &Bench, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = bench.outside.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

pub fn link(bench: &Bench, name: &str) -> Block {
    Block::Linked(Arc::new(original::describe(&bench.outside.path().join(name)).unwrap()))
}

/// Its time of change moves with any write, `chmod` or hard link.
pub fn fingerprint(bench: &Bench, name: &str) -> (u64, u32, u64, i64, i64) {
    let file = bench.outside.path().join(name).metadata().unwrap();
    (file.len(), file.mode(), file.nlink(), file.ctime(), file.ctime_nsec())
}

/// A file, a folder, and a folder of symbolic links to that file.
fn originals(bench: &Bench) -> [Block; 3] {
    write(bench, &[("file", "file\n"), ("tree/d/f", "deep\n"), ("farm/own", "own\n")]);
    let outside = bench.outside.path();
    symlink("../file", outside.join("farm/relative")).unwrap();
    symlink(outside.join("file"), outside.join("farm/absolute")).unwrap();
    ["file", "tree", "farm"].map(|name| link(bench, name))
}

pub fn no_code_harms_an_original() {
    let bench = Bench::new();
    let [file, tree, farm] = originals(&bench);
    let large = bench.block(shell("seq 700000 > Out"));
    let fingerprints =
        || ["file", "tree", "tree/d", "tree/d/f", "farm/own"].map(|name| fingerprint(&bench, name));
    let before = fingerprints();
    let vandal = "cat F T/d/f M/* > Out; set +e; chmod -R a+w F T M; ln F T/d/f .; ln -L F hard
        for f in F f hard T/d/f T/new M/*; do echo >> $f; touch $f; done; sed -i 1d F; rm -rf F T M; true";
    for other in [inline(""), large] {
        let closure = shell(vandal).input("F", &file).input("T", &tree).input("M", &farm).input("O", &other);
        assert_eq!(bench.text(closure), "file\ndeep\nfile\nown\nfile\n");
    }
    let vandal = python(
        "def f(a: Path, t: Path, m: Path):
    paths = [a, t / 'd/f', *sorted(m.iterdir())]
    text = ''.join(path.read_text() for path in paths)
    for path in paths:
        for harm in (lambda: path.chmod(0o666), lambda: path.write_text('x'), path.unlink):
            try: harm()
            except OSError: pass
    return text",
    );
    let text = bench.text(vandal.input("F", &file).input("T", &tree).input("M", &farm));
    assert_eq!(text, "file\ndeep\nfile\nown\nfile\n");
    assert_eq!(fingerprints(), before);
}

#[test]
fn code_cannot_harm_an_original() {
    no_code_harms_an_original();
}

#[test]
fn a_result_that_leads_to_an_original_is_a_copy_of_it() {
    let bench = Bench::new();
    let long = "line\n".repeat(2000);
    write(&bench, &[("long", &long), ("tree/long", &long)]);
    let (file, tree, before) = (link(&bench, "long"), link(&bench, "tree"), fingerprint(&bench, "long"));
    let read =
        |name: &str, folder: &Block| bench.text(shell(&format!("cp In/{name} Out")).input("In", folder));
    for closure in [shell("ln -s In Out"), python("def f(a: Path): return a"), code(Code::Cat)] {
        assert_eq!(bench.text(closure.input("In", &file)), long);
    }
    assert_eq!(read("long", &bench.block(shell("ln -s In Out").input("In", &tree))), long);
    let entries = [("1", file.clone()), ("2", tree)];
    let moved = bench.block(shell("mv P Out").gather("P", &entries));
    assert_eq!([read("1", &moved), read("2/long", &moved)], [&*long; 2]);
    assert_eq!(fingerprint(&bench, "long"), before);
}

#[test]
fn a_change_before_or_during_a_reader_is_fatal_and_leaves_no_block() {
    let bench = Bench::new();
    for (name, change) in
        [("file", "echo >> file"), ("file", "touch -d 2001-01-01 file"), ("tree", "touch tree/new")]
    {
        write(&bench, &[("file", "file\n"), ("tree/f", "")]);
        let block = link(&bench, name);
        let during = shell(&format!(r#"seq 9000 > Out; cd "$OUTSIDE"; {change}"#));
        for closure in
            [during, shell(r#"touch Out "$OUTSIDE/ran""#), python("def f(a): return 1"), code(Code::Cat)]
        {
            let Outcome::Fatal(fault) = bench.run(closure.input("In", &block)) else {
                panic!("{change} went unseen")
            };
            assert_says(&fault.cause, &[bench.outside.path().join(name).to_str().unwrap(), "has changed"]);
        }
        assert_eq!(original::look(block.linked().unwrap()), Sight::Other);
    }
    bench.store.await_removals();
    assert!(bench.stored_files().is_empty() && !bench.outside.path().join("ran").exists());
}

#[test]
fn a_gather_may_hold_thousands_of_links() {
    let bench = Bench::new();
    let names = Vec::from_iter((0..3000).map(|n| n.to_string()));
    names.iter().for_each(|name| write(&bench, &[(name, name)]));
    let entries = Vec::from_iter(names.iter().map(|name| (name.as_str(), link(&bench, name))));
    for closure in [shell("xargs cat < P.list > Out"), python("def f(p: 'list[str]'): return ''.join(p)")] {
        assert_eq!(bench.text(closure.gather("P", &entries)), names.concat());
    }
}
