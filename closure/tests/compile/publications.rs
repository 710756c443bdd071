//! Closures published at run time.

use expect_test::expect;
use ride_closure::{Family, PUBLISHED_BYTES_MAX, Plan, Publisher, Role, Value, publish};

use crate::outline::outline;
use crate::{Terminal, assert_valid};

/// Its rule 1 publishes, with `s = 'liver'`. It has written only `done`.
pub fn program() -> Plan {
    Terminal::default().file("tool", "echo $N").plan(
        "param N = 3; use 'tool'; open Table; A.* Part.* : 'x';
         R.s Done.s Many.s.* = A.s Part.* : r done many = tool '$s.fq' parts",
    )
}

pub fn published(program: &Plan, text: &str) -> Result<Plan, String> {
    let publisher = Publisher {
        plan: program,
        rule: 1,
        binding: &[Some(Value::text("liver"))],
        alternative: 0,
        written: &[false, true, false],
        setting: program,
        is_closed: &|family| family != "Table" && program.families.iter().any(|other| other == family),
    };
    publish(text, &publisher).inspect(|plan| assert_valid(plan, ""))
}

#[test]
fn published_closures_see_the_publisher_the_params_and_the_code_files() {
    let plan = published(
        &program(),
        "_x.i = @liver.fq @parts : tool for i in 0..N;
         Table.0 = _x.* Other @done : 'x';
         @many = @parts.* : 'x';
         @r = @many Table.0 : system.cat for depth in 3, n in depth..4",
    )
    .unwrap();
    expect![[r#"
        0  _x.i = @liver.fq @parts.* <- [][] @0
        1  Table.0 = _x.* Other @done <- [0][][] @1 names
        2  @many.* = @parts.* <- [] @2
        3  @r = @many.* Table.0 <- [2][1] @3
    "#]]
    .assert_eq(&outline(&plan));
    let roles =
        (0..).zip(&plan.families).map(|(family, name)| format!("{name} {:?}", plan.role(Family(family))));
    expect!["@liver.fq Input(0), @parts Input(1), _x Closed, Other Open, @done Result(1), Table Open, @many Result(2), @r Result(0)"].assert_eq(&roles.collect::<Vec<_>>().join(", "));
    assert_eq!(plan.rules[0].params, [("N".to_owned(), "3".to_owned())]);
    assert_eq!(plan.rules[0].code.files(), [0]);
    assert_eq!(plan.rules[0].input_locals[0].render(&[]).unwrap(), "liver.fq");
    assert!(plan.params.is_empty());
}

#[test]
fn the_place_of_published_text_does_not_grow_with_its_depth() {
    let program = program();
    let first = published(&program, "\n_a.i : 'x' for i in 0..3").unwrap();
    assert_eq!(first.show_closure(0, &[Some(Value::Int(2))]), "<published by main.ride:2>:2 with i = 2");
    let (cut, _) = first.extract(0);
    let publisher = Publisher {
        plan: &cut,
        rule: 0,
        binding: &[Some(Value::Int(2))],
        alternative: 0,
        written: &[false],
        setting: &program,
        is_closed: &|_| false,
    };
    let second = publish("@_a : tool", &publisher).unwrap();
    assert_eq!(second.file, first.file);
    assert_eq!(*second.role(Family(0)), Role::Result(0));
}

#[test]
fn loops_unlinks_and_empty_texts_may_be_published() {
    let text = "_n = @done : system.link; while (_go = _n : 'x') ( _n = _n @done : m = 'x' )
                () = _n Table : system.'unlink Table; Table = _n : system.link; @r = Table : system.link'";
    expect![[r#"
        0  _n = @done <- [] @0
        1  while ..4 <- [0] @1
        2    _go = _n <- [] @0
        3    _n = _n @done <- [][] @1
        4  ~gate = _n Table <- [0, 1][] @2 unlink[1]
        5  Table' = _n ~gate <- [0, 1][4] @3
        6  @r = Table' ~gate <- [5][4] @4
    "#]]
    .assert_eq(&outline(&published(&program(), text).unwrap()));
    assert!(published(&program(), "\u{feff}# Nothing.\r\n").unwrap().rules.is_empty());
}

#[test]
fn a_refusal_gives_each_line_and_its_text() {
    let program = program();
    let shown = [
        "_a : 'x';\nPart.1 : 'x'",
        "() = @done : home.'save x'",
        "_a : ('x' home.load)",
        "_a.s : 'x' for (s, t) in 'a.csv'",
        "_a = find.'x' : 'x'",
        "param M = 1;\nuse 'tool';\nopen F",
        "_a = _b : 'x'",
        "_a.s : 'x'",
        "_a = @nope : 'x'",
        "_a = @parts.3 : 'x'",
        "_a = @done.* : 'x'",
        "_a = @r : 'x'",
        "@parts : 'x'",
        "@done : 'x'",
        "@r : 'x';\n@r : 'x'",
        "@r : 'x' for i in 0..2",
        "@r = Table.i : 'x'",
        "@many = @done : system.link",
        "while (_go : 'x') ( @r : 'x' )",
        "while (_go = @parts : 'x') ()",
        "_a.i = Table.i : 'x' for i in 0..10000001",
        "_a : 'x\u{1b}[31m",
        &"_a;\n".repeat(7),
        &format!("_a : 'x' {} ? {}", "é".repeat(50), "é".repeat(50)),
    ]
    .map(|text| published(&program, text).expect_err(text) + "\n");
    expect![[r#"
        line 2: the family `Part` belongs to the program, and is not open
          | Part.1 : 'x'
          help: add `open Part;` to the program, or use a private family such as `_Part`
        line 1: a published closure cannot reach `home`
          | () = @done : home.'save x'
          help: hand the block to the program, which can load and save
        line 1: a published closure cannot reach `home`
          | _a : ('x' home.load)
          help: hand the block to the program, which can load and save
        line 1: a published closure cannot read a sheet
          | _a.s : 'x' for (s, t) in 'a.csv'
          help: sheets lie at the terminal; run over a list
        line 1: a published closure cannot have a `find` input
          | _a = find.'x' : 'x'
          help: let the program search, and hand the blocks to the publisher
        line 1: published text cannot have `param`
          | param M = 1;
          help: it sees the program's params
        line 2: published text cannot have `use`
          | use 'tool';
          help: it sees the files that the program uses
        line 3: published text cannot have `open`
          | open F
          help: a family that the program does not mention is open as it is
        line 1: nothing makes `_b`
          | _a = _b : 'x'
          help: did you mean `_a`?
        line 1: nothing binds the variable `s`
          | _a.s : 'x'
          help: the publisher's variables are not visible, so write their values into the text; or use `for s in …`
        line 1: the publisher has no input or result with the local name of `@nope`
          | _a = @nope : 'x'
          help: its local names are `done`, `liver.fq`, `many`, `parts`, `r`
        line 1: the publisher has no input or result with the local name of `@parts.3`
          | _a = @parts.3 : 'x'
          help: an `@` name stands for a gather or a scatter as a whole
        line 1: `@done` takes no segments
          | _a = @done.* : 'x'
          help: it stands for the whole input or result
        line 1: the publisher did not write `@r`, and nothing here makes it
          | _a = @r : 'x'
        line 1: `@parts` is an input of the publisher, so it cannot be made
          | @parts : 'x'
          help: only a result that the publisher left unwritten can
        line 1: the publisher has written `@done` itself
          | @done : 'x'
          help: to hand a result on, leave it unwritten
        line 2: `@r` is made twice
          | @r : 'x'
          help: a name has one maker
        line 1: `@r` would be made once for each binding
          | @r : 'x' for i in 0..2
          help: make private names, and gather them in one closure
        line 1: two closures make `@r`: <published by main.ride:2>:1 with i = 0, and <published by main.ride:2>:1 with i = 1
          | @r : 'x' for i in 0..2
          help: the name must differ for each binding: give every variable a segment of its own
        line 1: `@r` would be made once for each binding
          | @r = Table.i : 'x'
          help: make private names, and gather them in one closure
        line 1: `link` makes one block, not a scatter
          | @many = @done : system.link
          help: a variable gives one closure for each block, as in `B.i = A.i`
        line 1: `@r` cannot be made inside a loop
          | while (_go : 'x') ( @r : 'x' )
          help: carry a private name, and link the result to it below the loop
        line 1: a gather of the publisher is not allowed inside a loop
          | while (_go = @parts : 'x') ()
          help: join its blocks above the loop
        line 1: the `for` variables in these inputs have over 10000000 bindings
          | _a.i = Table.i : 'x' for i in 0..10000001
          help: one site matches a rule of a loop, a publication or an open job; use fewer and larger blocks
        line 1: this string is never closed
          | _a : 'x\u{1b}[31m
          help: end it with `'`; strings have no escapes, so write one that holds quotes as '''…'''
        line 1: expected `=` or `:`, found the end of the statement
          | _a;
          help: a closure is written `results = inputs : code`
        line 2: expected `=` or `:`, found the end of the statement
          | _a;
          help: a closure is written `results = inputs : code`
        line 3: expected `=` or `:`, found the end of the statement
          | _a;
          help: a closure is written `results = inputs : code`
        line 4: expected `=` or `:`, found the end of the statement
          | _a;
          help: a closure is written `results = inputs : code`
        line 5: expected `=` or `:`, found the end of the statement
          | _a;
          help: a closure is written `results = inputs : code`
        and 2 more errors
        line 1: expected `for`, `where`, `with` or `;`, found `?`
          | …ééééééééééééééééééééééééééééé ? ééééééééééééééééééééééééééééé…
    "#]]
    .assert_eq(&shown.concat());
}

fn repeat(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[test]
fn large_texts_are_accepted_and_leave_what_is_unproved_to_run_time() {
    let program = program();
    let chain = repeat(19_999, |n| format!("_x.{n} = _x.{} @done : tool a b;", n + 1)) + "_x.19999 : 'x'";
    assert_eq!(published(&program, &chain).unwrap().rules.len(), 20_000);
    let squares = published(&program, "_x.(i*i) : 'x' for i in 0..1000000").unwrap();
    assert_eq!(squares.rules[0].claim, ride_closure::Claim::Names);
}

#[test]
fn each_limit_is_named() {
    let program = program();
    let list = format!("({}0)", repeat(5000, |n| format!("{},", n + 1)));
    for (text, message) in [
        (" ".repeat(PUBLISHED_BYTES_MAX + 1), "larger than 4 MiB"),
        ("() : x;".repeat(20_001), "more than 20000 statements"),
        (format!("() = {} : x;", "T.0 ".repeat(70_000)).repeat(3), "more than 400000 names and segments"),
        (repeat(3000, |n| format!("_x.(i+{n}) = _x.i : system.link;")), "too much work"),
        (repeat(3000, |n| format!("_x.{n}.0 : x; () = _x.i.1 : x for i in 0..1;")), "too much work"),
        ("() : x for i in 0..900000, j in (i, 0 - 1);".repeat(9), "too much work"),
        (format!("() = T : system.'unlink T; {}' for i in {list}", "() : x;".repeat(5000)), "too much work"),
    ] {
        let refusal = published(&program, &text).map(drop).expect_err(message);
        assert!(refusal.contains(message), "{refusal}");
    }
}
