//! Programs that parse and are refused, and warnings.

use expect_test::expect;

use crate::{Terminal, brief};

#[test]
fn all_errors_come_in_one_pass_in_the_order_of_the_text() {
    let program = "\
param SIZE = 3;
Слова.i : 'x' for i in 0..SIZ;
Sorted = Слова.* : 'x' with retrys = 1;
Счёт = Sortde : 'x';
Total = Слова : sytem.cat;
Model.weights = Счёт Total : 'x';
";
    Terminal::default().set("size", "4").refuses(program, expect![[r#"
        error: `--set size=…` names no param of this program
         |
         = help: did you mean `SIZE`?

        error: there is no param `SIZ`
         --> main.ride:2:27
          |
        2 | Слова.i : 'x' for i in 0..SIZ;
          |                           ^^^
          |
          = help: did you mean `SIZE`?

        error: `with` has no key `retrys`
         --> main.ride:3:29
          |
        3 | Sorted = Слова.* : 'x' with retrys = 1;
          |                             ^^^^^^
          |
          = help: did you mean `retries`?

        error: nothing makes `Sortde`
         --> main.ride:4:8
          |
        4 | Счёт = Sortde : 'x';
          |        ^^^^^^
          |
          = help: did you mean `Sorted`?

        error: nothing makes `Слова` with 0 segments
         --> main.ride:5:9
          |
        2 | Слова.i : 'x' for i in 0..SIZ;
          | ------- this has 1 segment
        ...
        5 | Total = Слова : sytem.cat;
          |         ^^^^^
          |
          = help: add `.*` to gather the blocks, or a variable for one closure each

        error: there is no executor `sytem`
         --> main.ride:5:17
          |
        5 | Total = Слова : sytem.cat;
          |                 ^^^^^
          |
          = help: did you mean `system`?

        error: nothing binds the variable `weights`
         --> main.ride:6:7
          |
        6 | Model.weights = Счёт Total : 'x';
          |       ^^^^^^^
          |
          = help: write text in quotes, as `'weights'`; or bind it with `for weights in …`, or bare in an input
    "#]]);
}

#[test]
fn a_clash_shows_both_closures() {
    let program = "X.i : 'x' for i in 0..5;\n\n\n\nX.(2 * j) : 'x' for j in 2..9;";
    Terminal::default().refuses(
        program,
        expect![[r#"
        error: two closures make `X.4`: main.ride:1 with i = 4, and main.ride:5 with j = 2
         --> main.ride:5:1
          |
        1 | X.i : 'x' for i in 0..5;
          | --- also made here
        ...
        5 | X.(2 * j) : 'x' for j in 2..9;
          | ^^^^^^^^^
          |
          = help: a name has one maker: rename one, or keep their ranges apart
    "#]],
    );
}

#[test]
fn diagnostics_serialise_as_a_list() {
    let diagnostics = Terminal::default().compile("A : 'x';\nA : 'y';").unwrap_err();
    expect![[r#"
        [
          {
            "severity": "error",
            "message": "two closures make `A`: main.ride:1, and main.ride:2",
            "place": {
              "file": "main.ride",
              "line": 2,
              "column": 1,
              "end_line": 2,
              "end_column": 2
            },
            "help": "a name has one maker: rename one, or keep their ranges apart",
            "related": [
              {
                "message": "also made here",
                "place": {
                  "file": "main.ride",
                  "line": 1,
                  "column": 1,
                  "end_line": 1,
                  "end_column": 2
                }
              }
            ]
          }
        ]"#]]
    .assert_eq(&serde_json::to_string_pretty(&diagnostics).unwrap());
}

#[test]
fn only_colour_puts_escapes_in_the_output() {
    let diagnostics = Terminal::default().compile("A = B.'\x1b[2J' : 'x'; B.'\x1b[2K' : 'x'").unwrap_err();
    assert!(!diagnostics.render(false).contains('\x1b'));
    assert!(diagnostics.render(true).contains("\x1b[0m") && !diagnostics.render(true).contains("\x1b[2"));
}

#[test]
fn params_and_variables() {
    Terminal::default().refuses_each(
        &[
            "param n = 3; A.n : 'x';",
            "param N = 1; param N = 2;",
            "param A = B; param B = 1; X.A : 'x';",
            "param L = (1, 2); A.L : 'x';",
            "A.I : 'x' for I in 0..3;",
            "A.i : 'x' for i in 0..3, i in 0..3;",
            "A.i.j : 'x' for i in 0..j, j in 0..3;",
            "A.s : 'x' for s in (7, 'a', '7');",
            "A.s : 'x' for s in (liver, 'heart');",
            "A.* : 'x'; B.sampel = A.sample : 'x';",
            "X.0 : 'x'; X.k = X.(k-1) : system.link;",
            "A.* : 'x'; B.i = (A.i) (A.0) : 'x';",
        ],
        expect![[r#"
            param n = 3; A.n : 'x';
              1:7 the param `n` has no capital letter
                names without one are variables; call it `N`
            param N = 1; param N = 2;
              1:20 the param `N` is declared twice
                remove one of them
            param A = B; param B = 1; X.A : 'x';
              1:11 the param `B` has no value yet
                a default may use only the params above it
            param L = (1, 2); A.L : 'x';
              1:21 `L` is a list of 2 values, where one is needed
                run over it with `for x in L`
            A.I : 'x' for I in 0..3;
              1:15 the variable `I` has a capital letter
                names with one are params; call it `i`
            A.i : 'x' for i in 0..3, i in 0..3;
              1:26 the variable `i` is bound twice
                rename one of them
            A.i.j : 'x' for i in 0..j, j in 0..3;
              1:25 the variable `j` is not bound yet
                a binder may use the variables of inputs, and those of the binders to its left
            A.s : 'x' for s in (7, 'a', '7');
              1:20 this list holds 7 twice
                each value makes one closure, so remove the repeat
            A.s : 'x' for s in (liver, 'heart');
              1:21 nothing binds the variable `liver`
                write text in quotes, as `'liver'`; or bind it with `for liver in …`, or bare in an input
            A.* : 'x'; B.sampel = A.sample : 'x';
              1:14 nothing binds the variable `sampel`
                did you mean `sample`?
            X.0 : 'x'; X.k = X.(k-1) : system.link;
              1:21 nothing binds the variable `k`
                use `for`, or let it stand bare in an input, as in `Y.(k+1) = X.k`
            A.* : 'x'; B.i = (A.i) (A.0) : 'x';
              1:25 this alternative does not bind `i`, as another does
                let `i` stand bare in one of its inputs, or bind it with `for`
        "#]],
    );
}

#[test]
fn inputs_and_results() {
    Terminal::default().refuses_each(
        &[
            "A = Reads : 'x';",
            "A.'liver' : 'x'; B = A.'livre' : 'x';",
            "A.(i+1) : 'x' for i in 0..3; B = A.'x' : 'x';",
            "A : 'x'; B = A.0 : 'x';",
            "A.(0..3) B.*.0 : 'x';",
            "A : 'x'; B = (A) (A A) : 'x';",
            "A.0 : 'x'; S = A.* : 'x'; A.1 = S : 'x';",
            "A.* : 'x'; A.7 : 'x';",
            "A.i.* : 'x' for i in 0..2; A.1.* : 'x';",
            "A A : a b = 'x';",
        ],
        expect![[r#"
            A = Reads : 'x';
              1:5 nothing makes `Reads`
                add a statement that makes it; a file is read with `Reads : home.'load PATH';`
            A.'liver' : 'x'; B = A.'livre' : 'x';
              1:22 nothing makes `A.'livre'`
                did you mean `'liver'`?
            A.(i+1) : 'x' for i in 0..3; B = A.'x' : 'x';
              1:34 nothing makes `A.'x'`
                constant segments must be equal, and arithmetic never gives text
            A : 'x'; B = A.0 : 'x';
              1:14 nothing makes `A` with 1 segment
                names with different numbers of segments never match
            A.(0..3) B.*.0 : 'x';
              1:4 a result cannot hold a range
                use a variable and `for` for one closure each, or end the name in `*` for a scatter
              1:12 only the last segment of a result can be `*`
                a scatter's entries give one segment; scatter again for another
            A : 'x'; B = (A) (A A) : 'x';
              1:19 this alternative has 2 inputs, but the first has 1
                the code sees every alternative under the same local names, so all have one length
            A.0 : 'x'; S = A.* : 'x'; A.1 = S : 'x';
              1:16 this `*` waits for names that depend on its own results
                it could never be complete: gather a range, or give the results another family
            A.* : 'x'; A.7 : 'x';
              1:12 two closures make `A.7`: main.ride:1, and main.ride:1
                a scatter claims every name that its `*` matches, so use another family
            A.i.* : 'x' for i in 0..2; A.1.* : 'x';
              1:28 two closures make `A.1.*`: main.ride:1 with i = 1, and main.ride:1
                a scatter claims every name that its `*` matches, so use another family
            A A : a b = 'x';
              1:3 one closure makes `A` twice: main.ride:1
                give each result a name of its own
        "#]],
    );
}

#[test]
fn faults_under_a_binding() {
    Terminal::default().refuses_each(
        &[
            "A.i : 'x' for i in 0..3; B.i = A.(i-1) : 'x' for i in 0..3;",
            "A.i : 'x' for i in 0..3; B = A.(-1..2) : 'x';",
            "A.(6 / (i - 2) + 9) : 'x' for i in 0..3;",
            "A.(i * 4611686018427387904) : 'x' for i in 0..3;",
            "A.(s + 1) : 'x' for s in (1, '007');",
            "A.i.j : 'x' for i in 0..3, j in 0..6 / (2 - i);",
            "A.i : 'x' for i in 0..3 where 1 % i;",
            "param N = 'many'; A.i : 'x' for i in 0..N;",
            "param N = 1 / 0; A.N : 'x';",
            "A.* : 'x'; B.i.(0-1) = A.i : 'x';",
        ],
        expect![[r#"
            A.i : 'x' for i in 0..3; B.i = A.(i-1) : 'x' for i in 0..3;
              1:32 `A` gets the negative index -1, with i = 0
                indices start at 0; change the bounds, or drop the binding with `where`
            A.i : 'x' for i in 0..3; B = A.(-1..2) : 'x';
              1:30 `A` gets the negative index -1
                indices start at 0; change the bounds, or drop the binding with `where`
            A.(6 / (i - 2) + 9) : 'x' for i in 0..3;
              1:1 division by zero, with i = 2
                keep the divisor from being 0, with other bounds or a `where`
            A.(i * 4611686018427387904) : 'x' for i in 0..3;
              1:1 the result does not fit in a 64-bit integer, with i = 2
                integers lie between -9223372036854775808 and 9223372036854775807
            A.(s + 1) : 'x' for s in (1, '007');
              1:1 '007' is text, where a number is needed, with s = '007'
                only plain digits, such as 7 but not 007, are a number; `==` and `<` compare texts
            A.i.j : 'x' for i in 0..3, j in 0..6 / (2 - i);
              1:28 division by zero, with i = 2
                keep the divisor from being 0, with other bounds or a `where`
            A.i : 'x' for i in 0..3 where 1 % i;
              1:31 division by zero, with i = 0
                keep the divisor from being 0, with other bounds or a `where`
            param N = 'many'; A.i : 'x' for i in 0..N;
              1:41 'many' is text, where a number is needed
                only plain digits, such as 7 but not 007, are a number; `==` and `<` compare texts
            param N = 1 / 0; A.N : 'x';
              1:11 division by zero
                keep the divisor from being 0, with other bounds or a `where`
            A.* : 'x'; B.i.(0-1) = A.i : 'x';
              1:12 `B` gets the negative index -1
                indices start at 0; change the bounds, or drop the binding with `where`
        "#]],
    );
}

#[test]
fn locals() {
    Terminal::with_files(&["tool"]).refuses_each(
        &[
            "X.0 : 'x'; X.1 = X.0 : 'x';",
            "A : 'x'; B = A : tool a b;",
            "A B : r = 'x';",
            "A : '../a' = 'x';",
            "A.s : '$s' = 'x' for s in ('a', '/b');",
            "A.i.j B.i.j : '$i.txt' '$j.txt' = 'x' for i in 0..2, j in 1..3;",
            "A.* : 'x'; B = A.* : A.list = 'x';",
            "A B : d 'd/b' = 'x';",
            "use 'tool'; A : tool = './tool';",
        ],
        expect![[r#"
            X.0 : 'x'; X.1 = X.0 : 'x';
              1:12 the local name `X` is already that of an input
                name them apart: results before the code and inputs after it, as in `: r = 'cat a b > r' a b`
            A : 'x'; B = A : tool a b;
              1:23 2 local names for 1 input
                words after the code name its inputs; a command and its arguments stand in one string
            A B : r = 'x';
              1:7 1 local name for 2 results
                give one for each result, in order, or none
            A : '../a' = 'x';
              1:5 the local name "../a" leads out of the closure's folder
                a local name is a relative path without `..`
            A.s : '$s' = 'x' for s in ('a', '/b');
              1:7 the local name "/b" leads out of the closure's folder, with s = '/b'
                a local name is a relative path without `..`
            A.i.j B.i.j : '$i.txt' '$j.txt' = 'x' for i in 0..2, j in 1..3;
              1:24 the local name `1.txt` is already that of a result, with i = 1, j = 1
                name them apart: results before the code and inputs after it, as in `: r = 'cat a b > r' a b`
            A.* : 'x'; B = A.* : A.list = 'x';
              1:22 the local name `A.list` is already that of a gather's list
                name them apart: results before the code and inputs after it, as in `: r = 'cat a b > r' a b`
            A B : d 'd/b' = 'x';
              1:9 the local name `d/b` lies inside `d`, which is a result
                name them apart: results before the code and inputs after it, as in `: r = 'cat a b > r' a b`
            use 'tool'; A : tool = './tool';
              1:17 the local name `tool` is already that of a code file
                name them apart: results before the code and inputs after it, as in `: r = 'cat a b > r' a b`
        "#]],
    );
}

#[test]
fn code() {
    Terminal::with_files(&["a/tool", "b/tool"]).refuses_each(
        &[
            "A : run.sh;",
            "A : system.load;",
            "A.f : home.'laod $f';",
            "A : system.calc;",
            "A : system.'cat B';",
            "A : system.link;",
            "A B : system.sum;",
            "A.* : 'x'; B = A.* : system.link;",
            "A : 'x'; B = A : home.'save b';",
            "A.* : 'x'; B = A.0 A.1 : system.'calc A + A';",
            "A.* : 'x'; B = A.* : system.'calc A';",
            "A : 'x'; B = A : system.'calc lfet + b' left;",
            "A : ('x' system.lnk);",
            "use 'missing' '..' 'a/tool' 'b/tool';",
        ],
        expect![[r#"
            A : run.sh;
              1:5 there is no executor `run`
                the executors are `linux`, `system`, `home`, `c`, `python`, `opencl`; a command with a dot stands in quotes
            A : system.load;
              1:12 `system` has no action `load`
                `load` belongs to the executor `home`
            A.f : home.'laod $f';
              1:13 `home` has no action `laod`
                did you mean `load`?
            A : system.calc;
              1:12 `calc` has no expression
                write it inside the quotes: `system.'calc a + 1'`
            A : system.'cat B';
              1:17 `cat` takes no arguments
                it works on the closure's inputs: write `system.cat`
            A : system.link;
              1:5 `link` takes one input, but this closure has 0 inputs
                give each input a statement of its own, or join them with `system.cat`
            A B : system.sum;
              1:7 `sum` makes one result, but this closure has 2
                give each result a statement of its own
            A.* : 'x'; B = A.* : system.link;
              1:16 `link` takes one block, not a gather
                a variable gives one closure for each block, and `system.cat` joins them
            A : 'x'; B = A : home.'save b';
              1:18 `save` makes no result, but this closure has 1
                write `()` for its results
            A.* : 'x'; B = A.0 A.1 : system.'calc A + A';
              1:39 several inputs are called `A`
                give them local names after the code, as in `system.'calc a + b' a b`
            A.* : 'x'; B = A.* : system.'calc A';
              1:35 `A` is a gather, where one number is needed
                `system.sum` adds up a gather
            A : 'x'; B = A : system.'calc lfet + b' left;
              1:31 `lfet` is no input, variable or param
                did you mean `left`?
              1:38 `b` is no input, variable or param
                the inputs' local names are `left`
            A : ('x' system.lnk);
              1:17 `system` has no action `lnk`
                did you mean `link`?
            use 'missing' '..' 'a/tool' 'b/tool';
              1:5 the code file `missing` does not exist
                its path is relative to the program's folder
              1:15 this path does not end in a name
                code finds a `use`d file or folder under the last part of its path
              1:29 two code files are called `tool`
                rename one, or `use` the folders that hold them
        "#]],
    );
}

#[test]
fn saves() {
    Terminal::default().refuses_each(
        &[
            "A : 'x'; () = A : home.'save a/b'; () = A : home.'save ./a//b';",
            "A : 'x'; () = A : home.'save $i$j' for i in 1..12, j in 1..12;",
            "A : 'x'; () = A : home.'save a/b/c'; () = A : home.'save a';",
            "A : 'x'; () = A : home.'save a'; () = A : home.'save a/b/c';",
            "A : 'x'; () = A : home.'save out/$f' for f in ('a', '../b');",
            "A.* : 'x'; () = A.f : home.'save $f/..';",
        ],
        expect![[r#"
            A : 'x'; () = A : home.'save a/b'; () = A : home.'save ./a//b';
              1:45 two closures save to `a/b`: main.ride:1, and main.ride:1
                give each save a path of its own
            A : 'x'; () = A : home.'save $i$j' for i in 1..12, j in 1..12;
              1:19 two closures save to `111`: main.ride:1 with i = 1, j = 11, and main.ride:1 with i = 11, j = 1
                put every variable in the path, as in `out/${i}_$j.txt`
            A : 'x'; () = A : home.'save a/b/c'; () = A : home.'save a';
              1:47 one save lies inside another: `a/b/c` by main.ride:1, and `a` by main.ride:1
                give each save a path of its own
            A : 'x'; () = A : home.'save a'; () = A : home.'save a/b/c';
              1:43 one save lies inside another: `a` by main.ride:1, and `a/b/c` by main.ride:1
                give each save a path of its own
            A : 'x'; () = A : home.'save out/$f' for f in ('a', '../b');
              1:19 cannot save to "out/../b": the variable's text "../b" steers it into another folder, with f = '../b'
                the path ends in a file's name, and a variable stays within one part of it
            A.* : 'x'; () = A.f : home.'save $f/..';
              1:23 cannot save to "${f}/..": it does not end in a name
        "#]],
    );
}

#[test]
fn with() {
    Terminal::default().refuses_each(
        &[
            "A : 'x' with colour;",
            "A : 'x' with keep, keep;",
            "A : 'x' with retries = -1, keep = 'yes', time;",
            "A : 'x' with time = 90;",
            "A : 'x' with time = ('1s', 'soon');",
            "A : 'x' with time = '0s';",
            "A.i : 'x' for i in 0..2 with retries = i;",
        ],
        expect![[r#"
            A : 'x' with colour;
              1:14 `with` has no key `colour`
                the keys are `retries`, `tolerate`, `time`, `cores`, `memory`, `gpus`, `on`, `via`, `keep`, `partial`, `fanin`, `label`, `flags`, `size`, `global`
            A : 'x' with keep, keep;
              1:20 `keep` is given twice
                remove one of them
            A : 'x' with retries = -1, keep = 'yes', time;
              1:24 `retries` takes a number from 0 to 4294967294
                write `with retries = 2`
              1:35 `keep` takes no value, or a number that is 0 for off
                write `with keep`
              1:42 `time` takes a duration
                write `with time = '90s'`
            A : 'x' with time = 90;
              1:21 90 is no time limit: it has no unit
                for seconds, write `'90s'`
            A : 'x' with time = ('1s', 'soon');
              1:21 'soon' is no time limit: expected number at 0
                write it like `'90s'`, `'5m'` or `'1h 30m'`
            A : 'x' with time = '0s';
              1:21 '0s' is no time limit: it is zero
                for no limit, leave `time` out
            A.i : 'x' for i in 0..2 with retries = i;
              1:40 this version does not support a variable in this value
                use numbers, strings and params
        "#]],
    );
}

#[test]
fn a_fanin_needs_a_closure_that_could_take_its_own_results() {
    Terminal::default().refuses_each(
        &[
            "A.* : 'x'; B = A.* : 'x' with fanin = 1;",
            "A.* : 'x'; B.i = A.i : 'x' with fanin = 2;",
            "A.* C : 'x'; B = A.* C : 'x' with fanin = 2;",
            "A.* : 'x'; B C = A.* : 'x' with fanin = 2;",
            "A.* : 'x'; B.* = A.* : 'x' with fanin = 2;",
            "A.* : 'x'; B = A.* : system.'calc 1' with fanin = 2;",
        ],
        expect![[r#"
            A.* : 'x'; B = A.* : 'x' with fanin = 1;
              1:39 `fanin` takes a number from 2 to 4294967295
                write `with fanin = 8`
            A.* : 'x'; B.i = A.i : 'x' with fanin = 2;
              1:33 `fanin` needs a closure whose only input is a gather
                its code combines some entries into one that it can take again, as in `All = Part.* : …`
            A.* C : 'x'; B = A.* C : 'x' with fanin = 2;
              1:35 `fanin` needs a closure whose only input is a gather
                its code combines some entries into one that it can take again, as in `All = Part.* : …`
            A.* : 'x'; B C = A.* : 'x' with fanin = 2;
              1:33 `fanin` needs a closure with one result, which is no scatter
                its code combines some entries into one that it can take again, as in `All = Part.* : …`
            A.* : 'x'; B.* = A.* : 'x' with fanin = 2;
              1:33 `fanin` needs a closure with one result, which is no scatter
                its code combines some entries into one that it can take again, as in `All = Part.* : …`
            A.* : 'x'; B = A.* : system.'calc 1' with fanin = 2;
              1:43 `fanin` needs code that reads a gather
                its code combines some entries into one that it can take again, as in `All = Part.* : …`
        "#]],
    );
}

#[test]
fn a_star_stands_only_in_the_local_name_of_a_gather() {
    Terminal::default().refuses_each(
        &[
            "A : 'x'; B = A : 'x' '*.txt';",
            "A.* : 'out/*.txt' = 'x';",
            "param P = '*'; A.* : 'x'; B = A.* : 'x' 'in/$P.txt';",
            "A.* B.* : 'x'; C = A.* B.* : 'x' 'in/*.txt' 'in/*.txt';",
        ],
        expect![[r#"
            A : 'x'; B = A : 'x' '*.txt';
              1:22 this local name has a `*`, but its input is no gather
                a `*` stands for each entry's name; for one block use a variable, as in `'$s.bam'`
            A.* : 'out/*.txt' = 'x';
              1:7 the local name of a result cannot hold a `*`
                a scatter's local name is a folder, and each entry left in it is a block
            param P = '*'; A.* : 'x'; B = A.* : 'x' 'in/$P.txt';
              1:41 a param puts a `*` into the local name of this gather
                write the `*` here, as in `'$DIR/*.bam'`, and leave it out of the param
            A.* B.* : 'x'; C = A.* B.* : 'x' 'in/*.txt' 'in/*.txt';
              1:45 the local name `in/*.txt` is already that of an input
                name them apart: results before the code and inputs after it, as in `: r = 'cat a b > r' a b`
        "#]],
    );
}

#[test]
fn a_param_in_via_stays_within_its_word() {
    let params =
        r#"param I = "it's"; param P = '/my images/$I'; param E = ''; param WRAP = 'env "A=b c" $P';"#;
    let via =
        |via: &str| crate::plan(&format!("{params} A : 'x' with via = {via};")).rules[0].options.via.clone();
    assert_eq!(via(r#"'env X=$I $P "$I"s $E'"#), ["env", "X=it's", "/my images/$I", "it'ss", ""]);
    assert_eq!(via("WRAP"), ["env", "A=b c", "/my images/$I"]);
    assert_eq!(via("('run -x', P, I)"), ["run", "-x", "/my images/$I", "it's"]);
    assert!(via("E").is_empty() && via("'$E'").is_empty());
}

#[test]
fn via_is_split_into_words_with_its_params_filled_in() {
    let plan = crate::plan(r#"param IMAGE = 'a b.sif'; A : 'x' with via = 'apptainer exec "$IMAGE" $HOME';"#);
    assert_eq!(plan.rules[0].options.via, ["apptainer", "exec", "a b.sif", "$HOME"]);
    Terminal::default().refuses_each(
        &["A.i : 'x' for i in 0..2 with via = 'env I=$i';", "A : 'x' with via = 'sh \"';"],
        expect![[r#"
            A.i : 'x' for i in 0..2 with via = 'env I=$i';
              1:36 `via` cannot hold the variable `i`
                all closures of a rule start through one command; use a param, or a rule for each command
            A : 'x' with via = 'sh "';
              1:20 these words have a quote that is not closed, or a NUL character
                they are split into words as a shell would
        "#]],
    );
}

#[test]
fn values_that_no_try_uses_are_warnings() {
    let program = "A : 'x' with memory = ('1G', '2G');\nB : system.'calc 1' with via = 'env';";
    expect![[r#"
        1:14 `memory` has a value for each of 2 tries, but there is one
          add `retries = 1`
        2:26 `via` has no effect on this code
          `system` and `home` code starts no process
    "#]]
    .assert_eq(&crate::warnings(program));
}

#[test]
fn likely_mistakes_are_warnings() {
    let program = "\
use 'helper.py'; param N = 1;
Chunk.* : 'x';
First = Chunk.00 : system.link;
Total = Chunk.c : cat;
() = Chunk.c : home.'save chunk';
N : 'calc 1';
M = N : system.'calc N + N';
Quiet = Chunk.c : linux.cat where c == 1;
";
    expect![[r#"
          1:5 no code names `helper.py`, so no closure gets it
            files that need each other go in one folder, which the code names
          3:15 `00` is read as the number 0
            the text is another segment, written `'00'`
          4:1 this result is the same for every `c`, so two would clash
            add `.c` to it, or gather with `*`; if `c` is meant as text, it needs quotes
          4:19 this runs a program called `cat`
            did you mean `system.cat`? If not, write `linux.` before it
          5:16 this path is the same for every `c`, so two saves would clash
            put `${c}` in it; if `c` is meant as text, it needs quotes
          6:5 this runs a program called `calc`
            did you mean `system.'calc 1'`? If not, write `linux.` before it
          7:22 `N` means the input here, not the variable or param
            give the input another local name
    "#]]
    .assert_eq(&brief(&Terminal::with_files(&["helper.py"]).compile(program).unwrap().warnings));
}
