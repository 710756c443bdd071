//! Paths of loads, matched against the terminal's disk.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;

use expect_test::expect;
use ride_closure::{Host, compile};

use crate::{Terminal, brief, closures};

#[test]
fn a_variable_matches_within_one_component_in_name_order() {
    let files = [
        "b/10.txt",
        "b/9.txt",
        "b/007.txt",
        "b/a b.v1.txt",
        "b/.hidden.txt",
        "b/.txt",
        "b/c.md",
        "b/sub/d.txt",
    ];
    let compiled = Terminal::with_files(&files).compile("T.f : home.'load ./b/$f.txt'").unwrap();
    assert_eq!(closures(&compiled.plan, 0), ["T.'007'", "T.9", "T.10", "T.'a b.v1'"]);
    assert_eq!(compiled.loads, ["./b/007.txt", "./b/10.txt", "./b/9.txt", "./b/a b.v1.txt"]);
}

#[test]
fn a_hidden_file_matches_only_a_literal_dot() {
    assert_eq!(closures(&Terminal::with_files(&[".a", "b"]).plan("T.f : home.'load .$f'"), 0), ["T.'a'"]);
}

#[test]
fn the_first_variable_takes_as_much_as_it_can() {
    let plan = Terminal::with_files(&["a_b_c"]).plan("T.x.y : home.'load ${x}_$y'");
    assert_eq!(closures(&plan, 0), ["T.'a_b'.'c'"]);
}

#[test]
fn a_repeated_variable_has_one_value() {
    let mut terminal = Terminal::with_files(&["a_b_c/a.txt", "d_e/d.txt", "f_g/h.txt", "i_j"]);
    assert_eq!(
        closures(&terminal.plan("T.x.y : home.'load ${x}_$y/$x.txt'"), 0),
        ["T.'a'.'b_c'", "T.'d'.'e'"]
    );
}

#[test]
fn a_trailing_slash_matches_only_folders() {
    let mut terminal = Terminal::with_files(&["/data/a/x", "/data/b"]);
    assert_eq!(closures(&terminal.plan("T.d : home.'load /data/$d/'"), 0), ["T.'a'"]);
    assert_eq!(closures(&terminal.plan("T.d : home.'load /data/$d'"), 0), ["T.'a'", "T.'b'"]);
}

#[test]
fn each_binding_of_for_has_its_own_matches() {
    let mut terminal = Terminal::with_files(&["in/0/a", "in/0/b", "in/2/c", "in/3/d"]);
    let compiled = terminal
        .compile("param DIR = 'in'; T.i.f : home.'load $DIR/$i/$f' for i in 0..3 where i != 1 && f != 'b'")
        .unwrap();
    assert_eq!(closures(&compiled.plan, 0), ["T.0.'a'", "T.2.'c'"]);
    assert_eq!(compiled.loads, ["in/0/a", "in/2/c"]);
}

#[test]
fn a_path_that_does_not_depend_on_for_is_matched_once() {
    let mut terminal = Terminal::with_files(&["a", "b"]);
    let compiled = terminal
        .compile("T.i.f : home.'load $f' for i in 0..2; U.i : home.'load a' for i in 0..1000000000")
        .unwrap();
    assert_eq!(closures(&compiled.plan, 0), ["T.0.'a'", "T.0.'b'", "T.1.'a'", "T.1.'b'"]);
    assert_eq!(compiled.loads, ["a", "b"]);
}

#[test]
fn plain_load_and_save_take_the_name_as_the_path() {
    let compiled = Terminal::with_files(&["Data.1.csv", "Data.x.csv"])
        .compile(
            "Data.n.'csv' : home.load; Out.'txt' = Data.*.'csv' : system.cat; () = Out.'txt' : home.save",
        )
        .unwrap();
    assert_eq!(compiled.loads, ["Data.1.csv", "Data.x.csv"]);
    assert_eq!(closures(&compiled.plan, 2), ["save Out.txt"]);
}

#[test]
fn a_standing_query_loads_at_run_time() {
    let compiled = Terminal::default().compile("A.* : 'x'; T.f = A.f : home.'load in/$f'").unwrap();
    assert!(compiled.loads.is_empty());
}

#[test]
fn loads_that_cannot_work_are_refused() {
    Terminal::with_files(&["books/a_1.txt", "books/b_1.txt", "in/0/a"]).refuses_each(
        &[
            "T : home.'load books/a_2.txt'",
            "T.f : home.'load book/$f.txt'",
            "T : home.'load books/*.txt'",
            "T : home.'load ~/x'",
            "T.i.f : home.'load in/$i/$f' for i in 0..2",
            "T.s : home.'load books/$s_1.txt'",
            "T : home.'load books/$f.txt'",
            "T.f : home.'load $HOME/$f'",
            "T : home.'load ${f'",
            "T.* : home.'load books'",
            "A.* : 'x'; T.i.f = A.i : home.'load in/$i/$f'",
            "T.f : home.'load books/$f' where f + 1",
        ],
        expect![[r#"
            T : home.'load books/a_2.txt'
              1:5 there is no file or folder `books/a_2.txt`
                did you mean `books/a_1.txt`?
            T.f : home.'load book/$f.txt'
              1:7 no file or folder matches `book/${f}.txt`
                did you mean `books/${f}.txt`?
            T : home.'load books/*.txt'
              1:5 there is no file or folder `books/*.txt`
                a `*` is a plain character here; a variable matches, as in `books/$f.txt`
            T : home.'load ~/x'
              1:5 there is no file or folder `~/x`
                a `~` is a plain character here; write the whole path
            T.i.f : home.'load in/$i/$f' for i in 0..2
              1:9 no file or folder matches `in/1/${f}`, with i = 1
                the path is relative to the folder where `ride` is run
            T.s : home.'load books/$s_1.txt'
              1:3 nothing binds the variable `s`
                `$s_1` is one name; did you mean `${s}_1`?
            T : home.'load books/$f.txt'
              1:1 two closures make `T`: main.ride:1 with f = 'a_1', and main.ride:1 with f = 'b_1'
                the name must differ for each binding: give every variable a segment of its own
            T.f : home.'load $HOME/$f'
              1:18 there is no param `HOME`
                declare it with `param HOME = …;`; the environment is not read here
            T : home.'load ${f'
              1:16 this `${` is not followed by a name and `}`
                write `${name}`; this text is not read by a shell
            T.* : home.'load books'
              1:1 `load` makes one block, not a scatter
                a variable gives one block for each file, as in `Text.f : home.'load books/$f.txt'`
            A.* : 'x'; T.i.f = A.i : home.'load in/$i/$f'
              1:43 this version does not support a load that matches `f` against files in a standing query
                load the files in a rule of their own, and join on it
            T.f : home.'load books/$f' where f + 1
              1:34 'a_1.txt' is text, where a number is needed, with f = 'a_1.txt'
                only plain digits, such as 7 but not 007, are a number; `==` and `<` compare texts
        "#]],
    );
}

/// A folder with a name that is not UTF-8, beside one that cannot be read.
struct AwkwardDisk;

impl Host for AwkwardDisk {
    fn list(&mut self, folder: &str) -> io::Result<Vec<OsString>> {
        match folder {
            "." => Ok(vec![OsString::from_vec(b"caf\xe9\x1b.txt".to_vec()), "good.csv".into()]),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    fn exists(&mut self, _: &str) -> io::Result<bool> {
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn read_sheet(&mut self, _: &str) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn read_code(&mut self, _: &str, _: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn is_code_file(&mut self, _: &str) -> bool {
        false
    }
}

#[test]
fn the_faults_of_a_disk_are_named() {
    let program = "A.f : home.'load $f.csv';\nB.f : home.'load $f.txt';\nC.f : home.'load shut/$f';\nD : home.'load shut/x';\nuse 'tool'";
    expect![[r#"
          2:7 `caf�\u{1b}.txt` matches, but its name is not UTF-8; rename it
          3:7 cannot list `shut/`: permission denied
          4:5 cannot read `shut/x`: permission denied
          5:5 cannot read `tool`: permission denied
    "#]]
    .assert_eq(&brief(&compile("main.ride", program, &[], &mut AwkwardDisk).unwrap_err()));
}
