//! `$RIDE_PUBLISH` and `$RIDE_LABELS`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ride_site::Made;

use crate::bench::{Bench, Closure, assert_says, shell};

fn outcome(bench: &Bench, closure: Closure) -> Vec<String> {
    let show = |made: &Made| match made {
        Made::One(_) => "one".to_owned(),
        Made::Many(entries) => format!("{} entries", entries.len()),
        Made::Unwritten => "unwritten".to_owned(),
        Made::Published(text) => format!("published {text}"),
        Made::Labels(text) => format!("labels {text}"),
    };
    bench.made(closure).iter().map(show).collect()
}

#[test]
fn their_texts_follow_the_results_however_the_code_is_started() {
    let parent = tempfile::tempdir().unwrap();
    let bench = Bench::with(Some(&parent.path().join(OsStr::from_bytes(b"not \xff UTF-8"))), u64::MAX);
    let large = bench.block(shell("seq 700000 > Out"));
    let code = r#"touch Out; cd /; echo hot >> "$RIDE_LABELS"; echo a >> "$RIDE_PUBLISH"; echo b >> "$RIDE_PUBLISH""#;
    for closure in [shell(code), shell(&format!(": $$; {code}")), shell(code).input("In", &large)] {
        assert_eq!(outcome(&bench, closure), ["one", "published a\nb\n", "labels hot\n"]);
    }
}

#[test]
fn white_space_and_a_byte_order_mark_are_no_text() {
    let bench = Bench::new();
    let write =
        |text| shell(&format!(r#"touch Out; printf '{text}' | tee "$RIDE_PUBLISH" > "$RIDE_LABELS""#));
    assert_eq!(outcome(&bench, write(r"\357\273\277 \t\r\n")), ["one"]);
    assert_eq!(outcome(&bench, write(r"\357\273\277x")), ["one", "published x", "labels x"]);
}

#[test]
fn only_a_publication_excuses_a_missing_result() {
    let bench = Bench::new();
    let closure = shell(r#"touch A; echo x >> "$RIDE_PUBLISH""#).results("A B C.* D.*?");
    assert_eq!(outcome(&bench, closure), ["one", "unwritten", "0 entries", "unwritten", "published x\n"]);
    for text in [r#"echo >> "$RIDE_PUBLISH""#, r#"echo x >> "$RIDE_LABELS""#] {
        assert_eq!(bench.fault(shell(text)).cause, "the code did not write Out");
    }
}

#[test]
fn each_closure_finds_them_empty_and_outside_its_folder() {
    let bench = Bench::new();
    for variable in ["RIDE_PUBLISH", "RIDE_LABELS"] {
        for deed in [
            r#"echo x >> "$f""#,
            r#"echo x >> "$f"; false"#,
            r#"rm "$f""#,
            r#"chmod 0 "$f""#,
            r#"rm "$f"; mkdir -p "$f/d""#,
            r#"ln -sf "$OUTSIDE/shared" "$f""#,
            r#"ln -f "$f" "$OUTSIDE/shared""#,
        ] {
            bench.run(shell(&format!("touch Out; f=${variable}; {deed}")));
            let look = format!(
                r#"echo y >> "$OUTSIDE/shared"; seen=$(ls -A; stat -c '%F %a' "${variable}"); echo "$seen" > Out"#
            );
            assert_eq!(bench.text(shell(&look)), "regular empty file 600\n", "after {deed}");
        }
    }
}

#[test]
fn what_is_no_text_or_too_long_fails_the_closure_and_leaves_no_block() {
    let bench = Bench::new();
    for (variable, limit) in [("RIDE_PUBLISH", 4 << 20), ("RIDE_LABELS", 64 << 10)] {
        let closure = |deed: &str| shell(&format!("f=${variable}; {deed}"));
        for (deed, cause) in [
            (r#"printf 'a\n\377' >> "$f""#, "is not UTF-8: line 2 has the byte 0xff"),
            (r#"rm "$f"; mkfifo "$f""#, "is no longer a regular file"),
            (r#"rm "$f"; mkdir "$f""#, "is no longer a regular file"),
            (r#"ln -sf nowhere "$f""#, "cannot read"),
            (&format!(r#"truncate -s {} "$f""#, limit + 1), &format!("may have at most {limit}")),
        ] {
            assert_says(&bench.fault(closure(&format!("seq 5000 > Out; {deed}"))).cause, &[variable, cause]);
        }
        assert_eq!(bench.made(closure(&format!(r#"touch Out; truncate -s {limit} "$f""#))).len(), 2);
    }
    assert_eq!(bench.stored_files().len(), 0);
}
