//! `ride graph`: the rules as Graphviz reads them.

use crate::support::{Desk, skip};

/// The DOT, and its edges by the lines of their rules: `1>2`, with the attributes that tell their kind.
fn graph(program: &str) -> (String, Vec<String>) {
    let ended = Desk::with(program).ride("graph main.ride").exits(0);
    let (dot, stderr) = (ended.stdout, ended.stderr);
    assert_eq!(stderr, "");
    let line_of = |node: &str| {
        let declared =
            dot.lines().find(|line| line.trim().starts_with(&format!("{node} [label"))).expect(node);
        declared.split("tooltip=\"line ").nth(1).map_or("outside", |rest| rest.split('"').next().unwrap())
    };
    let edge = |line: &str| {
        let (from, rest) = line.trim().split_once(" -> ")?;
        let kinds =
            ["penwidth", "dashed", "dotted", "next round"].into_iter().filter(|kind| rest.contains(kind));
        let ends = format!("{}>{}", line_of(from), line_of(rest.split([' ', ';']).next()?));
        Some(kinds.fold(ends, |edge, kind| edge + " " + kind))
    };
    let mut edges = Vec::from_iter(dot.lines().filter_map(edge));
    edges.sort();
    (dot.clone(), edges)
}

#[test]
fn gathers_scatters_and_optional_results_show_though_the_data_is_absent() {
    let (dot, edges) = graph(
        "Text.f : home.'load books/$f.txt';
         Part.f.* Note.f? = Text.f : 'split Text Part/';
         Long.f = Note.f : system.link;
         Ref.s : home.'load $path' for (s, path) in 'absent.csv';
         All = Part.*.* Ref.* : 'cat Part/* > All';
         () = All : home.'save all.txt';",
    );
    assert_eq!(edges, ["1>2", "2>3 dashed", "2>5 penwidth", "4>5 penwidth", "5>6"]);
    for text in ["load books/$f.txt", "save all.txt", " Part.*.* ", "box3d", "cat Part/* &gt; All"] {
        assert!(dot.contains(text), "{text} in {dot}");
    }
}

#[test]
fn a_loop_is_a_cluster_with_edges_into_the_next_round() {
    let (dot, edges) = graph(
        "X : system.'calc 1';
         while (Go = X : system.'calc X < 1000') (
           Twice = X : system.'calc X * (1 + 1)';
           X = Twice : system.link;
         )
         () = X : home.'save x.txt';",
    );
    assert_eq!(edges, ["1>2", "1>3", "1>6", "3>4", "4>2 next round", "4>3 next round", "4>6"]);
    let cluster = dot.split("subgraph cluster").nth(1).unwrap().split("\n  }").next().unwrap();
    assert_eq!(cluster.matches("tooltip").count(), 3);
    assert!(cluster.contains("calc X*(1+1)"), "{cluster}");
}

#[test]
fn hidden_rules_are_bridged_and_names_from_outside_get_a_node() {
    let (dot, edges) = graph(
        "S.i : system.'calc i' for i in 0..2 with label = 'hot';
         () = S.0 : system.'''unlink S.0;
           S.0 : system.'calc 5';
           Sum = S.(0..2) : system.sum''';
         open Table; Both = Table.1 find.'hot' : system.cat;",
    );
    let expected =
        ["1>2", "1>4 penwidth", "1>5 penwidth", "2>3 dotted", "2>4 dotted", "3>4 penwidth", "outside>5"];
    assert_eq!(edges, expected);
    assert_eq!(dot.matches("tooltip").count(), 5);
}

#[test]
fn a_rule_that_a_param_switches_off_has_no_edges() {
    let (dot, edges) = graph(
        "param REAL = 0; X : system.'calc 1' where REAL;
         X : system.'calc 2' where !REAL;
         Y = X : system.link;",
    );
    assert_eq!(edges, ["2>3"]);
    assert_eq!(dot.matches("switched off").count(), 1);
}

#[test]
fn graphviz_shows_any_text_as_it_is() {
    let desk = Desk::with("Größe.'<b>&\"]\\N\x1b' : '}\u{ffff}\n -> \\'; () = Größe.* : ''; () : ' ';");
    if desk.shell("command -v dot").code != Some(0) {
        return skip("Graphviz's dot is not installed");
    }
    let svg = desk.shell("ride graph main.ride | dot -Tsvg").exits(0);
    assert_eq!(svg.stderr, "");
    svg.prints(r"&lt;b&gt;&amp;&quot;]\N\u{1b}");
}

#[test]
fn a_program_with_an_error_is_refused() {
    assert_eq!(Desk::with("A = B : cp;").ride("graph main.ride").exits(2).says("main.ride:1:5").stdout, "");
}
