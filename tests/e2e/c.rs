//! The `c` executor: its one compilation, its cache, and `ride.h` under `linux`.

use std::fs;

use crate::support::{Desk, Ended, is_locked, until};

const PROGRAM: &str = "
    param FLAGS = '';
    Out.i : r = c.'out.c' for i in 0..6 with flags = FLAGS;
    Sum = Out.* : system.sum;
    () = Sum : home.'save sum';";

const OUT: &str = r#"#include <ride.h>
#ifndef VALUE
#define VALUE "1"
#endif
int main(void) { return rput("r", VALUE, strlen(VALUE)); }
"#;

/// With a compiler that counts its runs, and that holds the lock `busy` while the file `hold` exists.
fn desk() -> Desk {
    let desk = Desk::with(PROGRAM);
    desk.write("out.c", OUT);
    let compiler =
        "#!/bin/sh\nnote cc\n[ -e \"$HERE/hold\" ] && flock \"$HERE/busy\" await go\nexec gcc \"$@\"\n";
    desk.write("../tools/cc", compiler);
    desk
}

fn run(desk: &Desk, options: &str) -> Ended {
    desk.shell(&format!("CC=cc ride run main.ride --slots 3 {options}"))
}

#[track_caller]
fn sum_and_compilations(desk: &Desk, options: &str) -> (u32, usize) {
    run(desk, options).exits(0);
    (desk.read("sum").trim().parse().unwrap(), desk.runs("cc").count())
}

#[test]
fn code_is_compiled_once_until_its_source_or_flags_change() {
    let desk = desk();
    assert_eq!(sum_and_compilations(&desk, ""), (6, 1));
    assert_eq!(sum_and_compilations(&desk, "--nodes 2"), (6, 1));
    assert_eq!(sum_and_compilations(&desk, r#"--set "FLAGS='-DVALUE=\" 2\"'""#), (12, 2));
    desk.write("out.c", OUT.replace("\"1\"", "\"3\""));
    assert_eq!(sum_and_compilations(&desk, ""), (18, 3));
}

#[test]
fn a_changed_header_outside_the_program_is_noticed() {
    let desk = desk();
    let options = r#"--set "FLAGS=-include '$HERE/my value.h'""#;
    desk.write("my value.h", "#define VALUE \"2\"\n");
    assert_eq!(sum_and_compilations(&desk, options), (12, 1));
    assert_eq!(sum_and_compilations(&desk, options), (12, 1));
    desk.write("my value.h", "#define VALUE \"10\"\n");
    assert_eq!(sum_and_compilations(&desk, options), (60, 2));
}

#[test]
fn a_damaged_or_unusable_cache_costs_only_a_compilation() {
    let desk = desk();
    assert_eq!(sum_and_compilations(&desk, ""), (6, 1));
    let [entry] = &desk.list("../cache/ride/c")[..] else { panic!("one program is cached") };
    desk.write(&format!("../cache/ride/c/{entry}/program"), "#!/bin/sh\nexit 9\n");
    assert_eq!(sum_and_compilations(&desk, ""), (6, 2));

    fs::remove_dir_all(desk.path("../cache")).unwrap();
    desk.write("../cache", "no folder");
    assert_eq!(sum_and_compilations(&desk, ""), (6, 3));
}

#[test]
fn the_compilers_errors_are_shown_once() {
    for (source, token, options) in [
        ("int main(void) { return 1 + ; }", "out.c:1:", ""),
        ("int main(void) { return 1 + ; }", "out.c:1:", "--nodes 3"),
        ("int absent(void); int main(void) { return absent(); }", "undefined", "--nodes 3"),
    ] {
        let desk = desk();
        desk.write("out.c", source);
        let ended = run(&desk, options)
            .exits(1)
            .says("out.c does not compile")
            .says("3 more failed")
            .says("6 failed");
        assert_eq!(ended.stderr.matches(token).count(), 1, "{}", ended.stderr);
        assert!(!ended.stderr.contains(".ride-"), "{}", ended.stderr);
        assert!(desk.runs("cc").count() <= if options.is_empty() { 1 } else { 3 });
        assert_eq!(desk.ride("status 1").exits(0).stdout.matches(token).count(), 1);
    }
}

#[test]
fn what_no_closure_of_a_rule_can_load_is_shown_once() {
    for (code, token) in [
        ("python.'bad.py:f'", "No module named"),
        ("opencl.'bad.cl' with size = 1, global = 1", "undeclared identifier"),
    ] {
        let desk = Desk::new();
        desk.write("bad.py", "import no_such_module\n");
        desk.write("bad.cl", "kernel void k(global char *r) { r[0] = absent; }\n");
        let count = |closures: u32| {
            desk.write("main.ride", format!("Out.i : r = {code} for i in 0..{closures};"));
            desk.ride("run main.ride --nodes 2").exits(1).says(token).stderr.matches(token).count()
        };
        assert_eq!(count(8), count(1), "{code}");
    }
}

#[test]
fn cancelling_ends_the_compiler_and_the_closures_that_wait_for_it() {
    let desk = desk();
    desk.write("hold", "");
    desk.write("busy", "");
    let node = desk.found("n0", "--slots 3");
    let job = desk.detach("main.ride", &node);
    until("the compiler runs", || is_locked(&desk.path("busy")));
    desk.ride(&format!("cancel {job} --dir n0"));
    until("the compiler has ended", || !is_locked(&desk.path("busy")));

    fs::remove_file(desk.path("hold")).unwrap();
    desk.ride("submit main.ride --dir n0").exits(0);
    assert_eq!(desk.read("sum"), "6\n");
}

#[test]
fn the_header_serves_a_program_that_the_user_compiles() {
    let desk = Desk::with("use 'twice'; A : 'printf ab > A'; B = A : twice; () = B : home.'save b';");
    let source = r#"#include "ride.h"
        int main(int count, char **locals) {
            const rblock *a = rget(locals[1]);
            char text[16];
            return count != 3 || rput(locals[2], text, (size_t)sprintf(text, "%.4s%.4s", (char *)a->data, (char *)a->data));
        }"#;
    desk.write("twice.c", format!("{source}\n"));
    for compiler in ["cc -std=c99", "c++ -x c++"] {
        let build = format!(
            "ride header > ride.h && {compiler} -O2 -Wall -Wextra -pedantic -Werror twice.c -o twice"
        );
        desk.shell(&format!("rm -f b; {build} && ride run main.ride")).exits(0);
        assert_eq!(desk.read("b"), "abab");
    }
}
