//! What accepted programs become.

use std::time::Duration;

use ride_closure::{Code, Options, Plan, Value};

use crate::{Terminal, closures, plan};

fn calc(expression: &str) -> String {
    let Code::Calc(expr) = &plan(&format!("X : system.\"calc {expression}\"")).rules[0].code else {
        panic!()
    };
    expr.eval(&[]).map_or_else(|error| error.to_string(), |value| value.quoted())
}

fn locals(plan: &Plan, id: usize) -> Vec<String> {
    let rule = &plan.rules[id];
    let binding = vec![Some(Value::Int(7)); rule.variables.len()];
    let results = rule.results.iter().map(|result| &result.local);
    results.chain(&rule.input_locals).map(|local| local.render(&binding).unwrap()).collect()
}

#[test]
fn operators_have_the_precedence_and_meaning_of_c() {
    for (expression, value) in [
        ("1 + 2 * 3", "7"),
        ("(1 + 2) * 3", "9"),
        ("10 - 4 - 3", "3"),
        ("100 / 10 / 5", "2"),
        ("-7 / 2", "-3"),
        ("-7 % 3", "-1"),
        ("- -2 * 3", "6"),
        ("!0 + 1", "2"),
        ("1 < 2 == 1", "1"),
        ("2 + 1 >= 3 != 0", "1"),
        ("1 || 0 && 0", "1"),
        ("0 && 1 / 0", "0"),
        ("'7' + 1", "8"),
        ("'a' < 'b'", "1"),
        ("-9223372036854775808", "-9223372036854775808"),
    ] {
        assert_eq!(calc(expression), value, "{expression}");
    }
}

#[test]
fn a_fault_in_calc_is_left_to_fail_its_closure() {
    assert_eq!(calc("1 / 0"), "division by zero");
}

#[test]
fn calc_reads_inputs_after_the_variables() {
    let plan = plan(
        "param K = 1000; A.i : 'x' for i in 0..9; B.i = A.i A.0 : system.'calc s.1 * K + s.0 * 10 + i' s.0 s.1",
    );
    let Code::Calc(expr) = &plan.rules[1].code else { panic!() };
    assert_eq!(expr.eval_int(&[1, 2, 3].map(|number| Some(Value::Int(number)))), Ok(3021));
}

#[test]
fn binders_nest_and_where_drops_bindings() {
    let plan = plan(
        "param N = 2 + 2; X.i.j.s : 'x' for i in 0..N, j in i..N where i > 1 for s in ('b', '7') where s != 'b' || i == j",
    );
    assert_eq!(closures(&plan, 0), ["X.2.2.'b'", "X.2.2.7", "X.2.3.7", "X.3.3.'b'", "X.3.3.7"]);
}

#[test]
fn a_list_may_use_the_variables_to_its_left() {
    let plan = plan("X.i.j.k : 'x' for i in 1..3, j in (i - 1, i + 1), k in j..j + 1");
    assert_eq!(closures(&plan, 0), ["X.1.0.0", "X.1.2.2", "X.2.1.1", "X.2.3.3"]);
}

#[test]
fn set_gives_an_integer_only_for_its_own_spelling() {
    let program = "param A = 0; param B = 0; param C = 0; param D = A + 1; X.(A * -1).B.C.(D * -1) : 'x'";
    let plan = Terminal::default().set("A", "1").set("A", "-5").set("B", "007").set("C", "a,b").plan(program);
    assert_eq!(closures(&plan, 0), ["X.5.'007'.'a,b'.4"]);
}

#[test]
fn set_splits_a_list_param() {
    let program = "param ONE = 'a'; param TWO = (1, 2); X.s : 'x' for s in ONE; Y : 'echo $TWO'; Z.t : 'x' for t in TWO";
    let plan = Terminal::default().set("ONE", "b,3").set("TWO", "").plan(program);
    assert_eq!(closures(&plan, 0), ["X.'b'", "X.3"]);
    assert!(closures(&plan, 2).is_empty());
    assert_eq!(crate::plan(program).rules[1].params, [("TWO".to_owned(), "1,2".to_owned())]);
}

#[test]
fn a_bare_param_is_a_constant_and_a_bare_variable_makes_a_standing_query() {
    let plan = plan(
        "X.i.j : 'x' for i in 0..3, j in 0..3; Y.i = X.N.i : system.link; Z = X.N.N : system.link; param N = 2",
    );
    assert_eq!(plan.rules.iter().map(|rule| rule.is_standing()).collect::<Vec<_>>(), [false, true, false]);
    assert_eq!(plan.rules[1].variables, ["i"]);
}

#[test]
fn a_bound_may_use_a_standing_variable() {
    let plan = plan("N.3 : 'x'; X.n.i = N.n : 'x' for i in 0..n");
    assert_eq!(plan.rules[1].variables, ["n", "i"]);
    assert_eq!(plan.rules[1].binders[0].reads(), [0]);
}

#[test]
fn locals_default_to_the_families_of_the_first_alternative() {
    let plan = plan("A : 'x'; B : 'x'; R S? = (A B) (B A) : 'x'");
    assert_eq!(locals(&plan, 2), ["R", "S", "A", "B"]);
    assert!(!plan.rules[2].results[0].optional && plan.rules[2].results[1].optional);
}

#[test]
fn locals_are_words_or_strings_with_variables() {
    let plan = plan(
        "param EXT = 'fq'; A.i : 'x' for i in 0..9;
         R.i S.i = A.i A.0 A.1 A.2 : out-1.for 'dir/${i}_2.$EXT' = tool in 1st.txt .hidden '$ 5' with keep",
    );
    assert_eq!(locals(&plan, 1), ["out-1.for", "dir/7_2.fq", "in", "1st.txt", ".hidden", "$ 5"]);
}

#[test]
fn strings_have_no_escapes_and_end_at_the_last_three_quotes() {
    let plan = plan(r#"A : '''echo 'a''''; B : "a\n # ; '"; C : ''; D : ''''''"#);
    let texts = plan
        .rules
        .iter()
        .map(|rule| if let Code::Shell { text, .. } = &rule.code { text.as_str() } else { "?" });
    assert_eq!(texts.collect::<Vec<_>>(), ["echo 'a'", r"a\n # ; '", "", ""]);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let program = "# Comment\nA : 'echo 1\necho 2';\n\nТекст = A : system.link; # End";
    assert_eq!(plan(&format!("\u{feff}{}", program.replace('\n', "\r\n"))), plan(program));
    assert_eq!(plan(program).rules[1].line, 5);
}

#[test]
fn code_gets_the_files_and_params_that_it_names() {
    let mut terminal =
        Terminal::default().file("tools/shout", "echo $LOUD").file("lib/a/b.py", "env['DEPTH']");
    let plan = terminal.plan(
        "param N = 1; param LOUD = 'yes'; param DEPTH = 3; use 'tools/shout' './lib/'; use './tools/shout';
         A : 'python3 lib/a/b.py ${N}x'; B = A : shout; C : 'echo NAME $N_2'; D : linux.sort",
    );
    let params = |id: usize| {
        plan.rules[id].params.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>()
    };
    assert_eq!(plan.code_files.iter().map(|file| file.name.as_str()).collect::<Vec<_>>(), ["shout", "lib"]);
    assert!(matches!(&plan.rules[0].code, Code::Shell { files, .. } if *files == [1]));
    assert_eq!(params(0), ["N=1", "DEPTH=3"]);
    assert_eq!(
        plan.rules[1].code,
        Code::Program { name: "shout".to_owned(), file: Some(0), files: Vec::new() }
    );
    assert_eq!(params(1), ["LOUD=yes"]);
    assert!(params(2).is_empty());
    assert_eq!(plan.rules[3].code, Code::Program { name: "sort".to_owned(), file: None, files: Vec::new() });
}

#[test]
fn system_code_is_taken_before_its_equivalents() {
    assert_eq!(plan("A : 'x'; B = A : ('cp A B' system.link)").rules[1].code, Code::Link);
}

#[test]
fn with_sets_the_options() {
    let plan = plan(
        "param R = 2; A : 'x' with retries = R + 1, time = ('90s', '1h 30m') with keep, partial, cores = (1, R); B : 'x' with keep = 0",
    );
    let time = vec![Duration::from_secs(90), Duration::from_secs(5400)];
    assert_eq!(
        plan.rules[0].options,
        Options { retries: 3, time, keep: true, partial: true, cores: vec![1, 2], ..Options::default() }
    );
    assert_eq!(plan.rules[1].options, Options::default());
}

#[test]
fn a_title_is_the_results_or_else_the_code() {
    let plan = plan("A.i\n  B.(i + 1) : 'x' for i in 0..2; () = A.f : home.'save out/$f.txt'");
    assert_eq!([&plan.rules[0].title, &plan.rules[1].title], ["A.i B.(i + 1)", "save out/$f.txt"]);
}

#[test]
fn feeders_are_judged_by_patterns_with_ranges_aside() {
    let plan = plan(
        "X.0 : 'x'; X.i : 'x' for i in 5..7; X.(i + 10) : 'x' for i in 0..2; X.'a' : 'x'; X.0.0 : 'x';
         Y = X.0 X.99 X.'a' X.(0..2) X.* : system.cat",
    );
    assert_eq!(
        plan.rules[5].feeders,
        [vec![0, 1, 2], vec![1, 2], vec![1, 3], vec![0, 1, 2], vec![0, 1, 2, 3]]
    );
}

#[test]
fn rules_in_a_cycle_share_a_stratum_above_their_feeders() {
    let plan = plan(
        "All = B.* : system.cat; B.k = A.k : system.link; A.(k+1) = B.k : system.link where k < 3; A.0 : 'x';
         Hen = Hen : system.link",
    );
    let strata: Vec<_> = plan.rules.iter().map(|rule| (rule.stratum, rule.recursive)).collect();
    assert_eq!(strata, [(2, false), (1, true), (1, true), (0, false), (3, true)]);
}

#[test]
fn a_negative_index_is_no_fault_where_no_closure_has_it() {
    plan(
        "X.i : 'x' for i in 0..9;
         Standing.i = (X.i X.(i-1)) (X.i X.(0-1)) : system.cat;
         Dropped.i = X.(i-1) : system.link for i in 0..9 where i % 9;
         Triangle.i.j = X.(i-j) : system.link for i in 0..9, j in 0..i;
         Empty = X.(-1..-1) : system.cat;
         Never.(0-1) : 'x' for i in 0..0",
    );
}
