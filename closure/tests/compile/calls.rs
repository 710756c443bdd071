//! Code for `c`, `python`, `opencl` and plug-ins, equivalent codes, and resources.

use expect_test::expect;
use ride_closure::{Code, Plan, Publisher, Value, publish};

use crate::{Terminal, assert_valid, brief, plan};

fn terminal() -> Terminal {
    let files = ["mul.c", "k.cl", "tasks.py", "util.h", "pkg/tasks.py", "src/lib/x.c", "a/t.py", "b/t.py"];
    Terminal::with_files(&files)
}

/// Each code: its executor, the path of the file that it names, its entry and its files.
fn codes(plan: &Plan) -> String {
    let mut shown = String::new();
    for rule in &plan.rules {
        for code in rule.codes() {
            let entry = if let Code::Call { entry, .. } = code { entry.as_deref() } else { None };
            let files = Vec::from_iter(code.files().iter().map(|&file| &plan.code_files[file].path));
            let (executor, main) = (code.executor().unwrap_or("system"), plan.main_path(code));
            let (main, entry) = (main.as_deref().unwrap_or("-"), entry.unwrap_or("-"));
            shown += &format!("{}: {executor} {main} {entry} {files:?}\n", rule.title);
        }
    }
    shown
}

#[test]
fn a_named_file_is_shipped_with_every_used_one() {
    let program = "use 'util.h' 'pkg' 'src/lib';
        A : c.'./mul.c';
        B : python.'pkg/tasks.py:add';
        C : c.'src/lib/x.c';
        D : c.'lib/x.c';
        E : python.'a/t.py:f';
        F : python.'b/t.py:f';
        G : (opencl.'k.cl:mul' c.'mul.c' 'cat mul.c util.h') with size = 4, global = 1;
        H : ('echo 1' system.'calc 1' c.'mul.c');";
    expect![[r#"
        A: c mul.c - ["util.h", "pkg", "src/lib", "./mul.c"]
        B: python pkg/tasks.py add ["util.h", "pkg", "src/lib"]
        C: c lib/x.c - ["util.h", "pkg", "src/lib"]
        D: c lib/x.c - ["util.h", "pkg", "src/lib"]
        E: python t.py f ["util.h", "pkg", "src/lib", "a/t.py"]
        F: python t.py f ["util.h", "pkg", "src/lib", "b/t.py"]
        G: opencl k.cl mul ["util.h", "pkg", "src/lib", "k.cl"]
        G: c mul.c - ["util.h", "pkg", "src/lib", "./mul.c"]
        G: linux - - ["util.h"]
        H: system - - []
    "#]]
    .assert_eq(&codes(&terminal().plan(program)));
}

#[test]
fn a_plug_in_has_any_text_and_gets_the_file_that_it_names() {
    let mut terminal = terminal();
    terminal.host.plug_ins.push("fpga".to_owned());
    let plan = terminal.plan("A : fpga.'k.cl:a:b'; B : fpga.'fft 1024: fast'; C : fpga.pkg with size = 8");
    expect![[r#"
        A: fpga k.cl a:b ["k.cl"]
        B: fpga - - []
        C: fpga - - []
    "#]]
    .assert_eq(&codes(&plan));
}

#[test]
fn an_unknown_executor_is_refused_unless_its_node_may_still_join() {
    let mut terminal = terminal();
    terminal.host.plug_ins.push("fpga".to_owned());
    terminal.refuses_each(&["A : cuda.'k'"], expect![[r#"
        A : cuda.'k'
          1:5 there is no executor `cuda`
            the executors are `linux`, `system`, `home`, `c`, `python`, `opencl`, `fpga`; a command with a dot stands in quotes
    "#]]);
    terminal.host.waits_for_nodes = true;
    terminal.refuses_each(
        &["A : fgpa.'k'", "A : pyhton.'tasks.py:f'"],
        expect![[r#"
        A : fgpa.'k'
          1:5 there is no executor `fgpa`
            did you mean `fpga`?
        A : pyhton.'tasks.py:f'
          1:5 there is no executor `pyhton`
            did you mean `python`?
    "#]],
    );
    expect![[r#"
        1:5 no node has the executor `cuda`
          this code waits for a node with such a plug-in
    "#]]
    .assert_eq(&brief(&terminal.compile("A : cuda.'k'").unwrap().warnings));
}

#[test]
fn faults_in_a_call_point_at_their_word() {
    let programs = [
        "A : c.'nul.c'",
        "A : c.mul",
        "A : c.''",
        "A : c.'pkg'",
        "A : c.'mul.c:main'",
        "A : python.'tasks.py'",
        "A : python.'tasks.py:add(1)'",
        "A : python.'tasks:add'",
        "use 'pkg'; A : python.'pkg/none.py:f'",
        "use 'a/t.py'; A : python.'b/t.py:f'",
        "A : opencl.'k.cl:' with size = 1, global = 1",
        "A : opencl.'k.cl'",
        "A : (c.'mul.c' opencl.'k.cl') with size = 1",
        "A.* : opencl.'k.cl' with size = 1, global = 1",
        "A B : opencl.'k.cl' with size = (1, 2, 3), global = (1, 1, 1, 1)",
        "A : opencl.'k.cl' with size = '4K', global = -1",
        "A : opencl.'k.cl' with size = n, global",
        "A.i : 'x' for i in 0..2; B = A.0 A.1 : c.'mul.c'",
        "A.i : 'x' for i in 0..2; B = A.0 A.1 : (python.'tasks.py:f' 'cat')",
    ];
    terminal().refuses_each(
        &programs,
        expect![[r#"
        A : c.'nul.c'
          1:8 the code file `nul.c` does not exist
            its path is relative to the program's folder
        A : c.mul
          1:7 the code file `mul` does not exist
            this code names a file, as in `c.'mul.c'`
        A : c.''
          1:7 the code file `` does not exist
            this code names a file, as in `c.'mul.c'`
        A : c.'pkg'
          1:8 the code file `pkg` does not exist
            this code names a file, as in `c.'mul.c'`
        A : c.'mul.c:main'
          1:8 the code file `mul.c:main` does not exist
            this code names a file, as in `c.'mul.c'`
        A : python.'tasks.py'
          1:12 this code names no function
            write it as in `python.'tasks.py:add'`
        A : python.'tasks.py:add(1)'
          1:22 `add(1)` is not a function's name
            write it as in `python.'tasks.py:add'`
        A : python.'tasks:add'
          1:13 the code file `tasks` does not exist
            this code names a file, as in `python.'tasks.py:add'`
        use 'pkg'; A : python.'pkg/none.py:f'
          1:24 the code file `pkg/none.py` does not exist
            its path is relative to the program's folder
        use 'a/t.py'; A : python.'b/t.py:f'
          1:27 two code files are called `t.py`: this one, and the `use`d `a/t.py`
        A : opencl.'k.cl:' with size = 1, global = 1
          1:12 no kernel's name follows the colon
            write it as in `opencl.'kernels.cl:mul'`
        A : opencl.'k.cl'
          1:5 `opencl` code needs `size` and `global`
            give the results' bytes and the grid, as in `with size = 4 * N * N, global = (N, N)`
        A : (c.'mul.c' opencl.'k.cl') with size = 1
          1:16 `opencl` code needs `global`
            give the results' bytes and the grid, as in `with size = 4 * N * N, global = (N, N)`
        A.* : opencl.'k.cl' with size = 1, global = 1
          1:1 a kernel makes blocks, not a scatter
            a variable gives one closure for each block, as in `B.i = A.i`
        A B : opencl.'k.cl' with size = (1, 2, 3), global = (1, 1, 1, 1)
          1:26 3 sizes for 2 results
            give one for all results, or one for each
          1:53 `global` takes one, two or three natural numbers
            write `with global = (N, N)`
        A : opencl.'k.cl' with size = '4K', global = -1
          1:31 `size` takes numbers of bytes
            write `with size = 4 * N * N`
          1:46 `global` takes one, two or three natural numbers
            write `with global = (N, N)`
        A : opencl.'k.cl' with size = n, global
          1:31 nothing binds the variable `n`
            write text in quotes, as `'n'`; or bind it with `for n in …`, or bare in an input
          1:34 `global` takes one, two or three natural numbers
            write `with global = (N, N)`
        A.i : 'x' for i in 0..2; B = A.0 A.1 : c.'mul.c'
          1:34 the local name `A` is already that of an input
            name them apart: results before the code and inputs after it, as in `: r = 'cat a b > r' a b`
        A.i : 'x' for i in 0..2; B = A.0 A.1 : (python.'tasks.py:f' 'cat')
          1:34 the local name `A` is already that of an input
            name them apart: results before the code and inputs after it, as in `: r = 'cat a b > r' a b`
    "#]],
    );
}

#[test]
fn python_needs_no_distinct_locals() {
    let plan = terminal().plan("A.i : 'x' for i in 0..2; A.2 = A.0 A.1 : python.'tasks.py:add'");
    assert_eq!(plan.rules[1].input_locals[0], plan.rules[1].results[0].local);
}

#[test]
fn every_code_and_its_files_make_params_visible() {
    let mut terminal = terminal().file("mul.c", "getenv(\"M\")").file("util.h", "K");
    let plan = terminal
        .plan("param K = 1; param L = 2; param M = 3; param N = 4; use 'util.h'; A : ('$N' c.'mul.c')");
    assert_eq!(Vec::from_iter(plan.rules[0].params.iter().map(|(name, _)| name)), ["K", "M", "N"]);
}

#[test]
fn resources_are_given_for_each_try() {
    let text = "A : 'x' with memory = ('512M', '1.5GiB', '8 gb', 2000000), gpus = (0, 2), on = 'big'";
    let options = &plan(text).rules[0].options;
    assert_eq!(options.memory, [512 << 20, 3 << 29, 8 << 30, 2_000_000]);
    assert_eq!((options.gpus_for(0), options.gpus_for(7), options.on.as_deref()), (0, 2, Some("big")));

    for with in
        ["memory", "memory = 0", "memory = -1", "memory = 'G'", "memory = '8X'", "memory = '9999999P'"]
    {
        let refusal = brief(&terminal().compile(&format!("A : 'x' with {with}")).unwrap_err());
        assert!(refusal.contains("`memory` takes a size"), "{refusal}");
    }
    let programs = [
        "A : 'x' with gpus = -1",
        "A : 'x' with on = ('a', 'b')",
        "A : c.'mul.c' with flags = '-DX=\"a'",
        "A.i : c.'mul.c' for i in 0..2 with flags = '-DI=$i'",
    ];
    terminal().refuses_each(
        &programs,
        expect![[r#"
        A : 'x' with gpus = -1
          1:21 `gpus` takes a number from 0 to 4294967295
            write `with gpus = 1`
        A : 'x' with on = ('a', 'b')
          1:19 `on` takes one tag
            write `with on = 'bigmem'`
        A : c.'mul.c' with flags = '-DX="a'
          1:28 these flags have a quote that is not closed, or a NUL character
            they are split into words as a shell would
        A.i : c.'mul.c' for i in 0..2 with flags = '-DI=$i'
          1:44 `flags` cannot hold the variable `i`
            code is compiled once for all closures, and reads its variables as it runs
    "#]],
    );
}

#[test]
fn flags_hold_params_and_sizes_hold_variables() {
    let text = "param N = 8;
        A.i B.i : opencl.'k.cl' for i in 0..4 with size = (i * N, 4), global = (N, i), flags = ('-DN=${N}u', '$ORIGIN')";
    let options = &terminal().plan(text).rules[0].options;
    assert_eq!(options.flags.as_deref(), Some("-DN=8u $ORIGIN"));
    let extents =
        options.size.iter().chain(&options.global).map(|expr| expr.eval_int(&[Some(Value::Int(3))]));
    assert_eq!(Vec::from_iter(extents), [Ok(24), Ok(4), Ok(8), Ok(3)]);
}

#[test]
fn options_that_change_nothing_get_a_warning() {
    let text = "A : 'x' with flags = '-O3', memory = 8;\nB : c.'mul.c' with size = 4, global = 1";
    expect![[r#"
        1:14 `flags` has no effect on this code
          it is for `c` and `opencl` code
        1:38 this is only 8 bytes
          give a unit, as in `'8M'` or `'8G'`
        2:20 `size` has no effect on this code
          it is for `opencl` code
        2:30 `global` has no effect on this code
          it is for `opencl` code
    "#]]
    .assert_eq(&brief(&terminal().compile(text).unwrap().warnings));
}

#[test]
fn published_text_names_only_what_the_program_ships() {
    let mut terminal = terminal().file("mul.c", "N");
    let program = terminal.plan("param N = 2; use 'src/lib'; A : c.'mul.c'; B : python.'a/t.py:f'");
    let (plan, setting) = (&program, &program);
    let publisher = Publisher {
        plan,
        setting,
        rule: 0,
        binding: &[],
        alternative: 0,
        written: &[true],
        is_closed: &|_| false,
    };
    let text = "_a : c.'mul.c'; _b : c.'lib/x.c'; _c : python.'a/t.py:g'; _d : fpga.'x'; _e : 'cat mul.c'";
    let published = publish(text, &publisher).unwrap();
    assert_valid(&published, text);
    expect![[r#"
        _a: c mul.c - ["src/lib", "mul.c"]
        _b: c lib/x.c - ["src/lib"]
        _c: python t.py g ["src/lib", "a/t.py"]
        _d: fpga - - ["src/lib"]
        _e: linux - - []
    "#]]
    .assert_eq(&codes(&published));
    assert_eq!(published.rules[0].params, [("N".to_owned(), "2".to_owned())]);
    assert!(
        publish("_a : python.'b/t.py:f'", &publisher).unwrap_err().contains("ships no code file `b/t.py`")
    );
}

#[test]
fn a_damaged_call_is_malformed() {
    let text = "A : (opencl.'k.cl' python.'tasks.py:f') with size = 1, global = 1";
    let damages: [fn(&mut Plan); 7] = [
        |plan| plan.rules[0].equivalents.push(Code::Cat),
        |plan| plan.rules[0].code = Code::Cat,
        |plan| plan.code_files.truncate(1),
        |plan| plan.rules[0].options.size.clear(),
        |plan| plan.rules[0].options.global = vec![ride_closure::Expr::variable(0)],
        |plan| {
            if let Code::Call { main, .. } = &mut plan.rules[0].code {
                *main = Some(9);
            }
        },
        |plan| {
            if let Code::Call { entry, .. } = &mut plan.rules[0].equivalents[0] {
                *entry = None;
            }
        },
    ];
    for (n, damage) in damages.into_iter().enumerate() {
        let mut plan = terminal().plan(text);
        damage(&mut plan);
        assert!(plan.validate().is_err(), "damage {n}");
    }
}
