//! Open families and open jobs.

use expect_test::expect;
use ride_closure::{MemoryHost, Param, Role, Value, compile_open};

use crate::outline::outline;
use crate::{Terminal, assert_valid, plan};

#[test]
fn an_open_family_needs_no_maker_and_is_claimed_name_by_name() {
    let plan = plan("A.i = F.i G.* : 'x'; F.0 : 'x'; open F G Unused");
    expect![[r#"
        0  A.i = F.i G.* <- [1][] @1 standing
        1  F.0 @0 names
    "#]]
    .assert_eq(&outline(&plan));
    let open = plan.roles.iter().filter(|(_, role)| **role == Role::Open);
    assert_eq!(
        open.map(|(family, _)| &plan.families[family.0 as usize]).collect::<Vec<_>>(),
        ["F", "G", "Unused"]
    );
}

#[test]
fn what_the_text_shows_is_refused_for_an_open_family_too() {
    Terminal::default().refuses_each(
        &["open _f", "open F; F : 'x'; F : 'x'", "open F; F.0 = F.* : f = 'x'", "A = @a : 'x'"],
        expect![[r#"
            open _f
              1:6 `_f` cannot be open
                a family that starts with `_` is private; drop the `_`
            open F; F : 'x'; F : 'x'
              1:18 two closures make `F`: main.ride:1, and main.ride:1
                a name has one maker: rename one, or keep their ranges apart
            open F; F.0 = F.* : f = 'x'
              1:15 this `*` waits for names that depend on its own results
                it could never be complete: gather a range, or give the results another family
            A = @a : 'x'
              1:5 an `@` name has a meaning only in published closures
                there it is an input or a result of the closure that published them
        "#]],
    );
}

#[test]
fn an_open_program_opens_every_family_but_the_private_ones() {
    let compile = |text| compile_open("main.ride", text, &[], &mut MemoryHost::default());
    let plan = compile("_t.k = In.k : 'x'; Out.k = _t.k : 'x'").unwrap().plan;
    assert_valid(&plan, "");
    assert!(plan.is_open);
    expect![[r#"
        0  _t.k = In.k <- [] @0 standing
        1  Out.k = _t.k <- [0] @1 standing names
    "#]]
    .assert_eq(&outline(&plan));
    assert!(compile("Out = _t : 'x'").is_err());
    assert!(compile("Out.i = In.i : 'x' for i in 0..10000001").is_err());
    assert!(compile("Out.i = In : 'x' for i in 0..10000001").is_ok());
}

#[test]
fn a_plan_keeps_the_params_for_what_is_published() {
    let mut terminal =
        Terminal::default().file("tool", "echo $B >> $RIDE_PUBLISH").file("helper", "").set("A", "7");
    let compiled =
        terminal.compile("param A = 1; param B = ('x', 2); use 'tool' 'helper'; X : tool").unwrap();
    let param = |name: &str, values: &[&str]| Param {
        name: name.to_owned(),
        values: values.iter().map(|text| Value::text(text)).collect(),
    };
    assert_eq!(compiled.plan.params, [param("A", &["7"]), param("B", &["x", "2"])]);
    assert_eq!(compiled.plan.code_files[0].params, [1]);
    // Published closures may name the other file.
    assert!(compiled.warnings.is_empty());
}
