//! `ride find`, on real nodes whose indexes are removed and damaged, and which die and leave.

use std::fs;

use rustix::process::Signal;

use crate::support::{Desk, Ended, Process, RIDE, each, until};

const TILES: &str = "Met.n : 'meet 3; touch Met' for n in 0..3;
Tile.i.j = Met.(0..3) : 'head -c $((i * 10 + j)) /dev/zero > Tile' for i in 0..12, j in 0..3 with keep;
Frame.t = Tile.t.0 : 'touch Frame; [ $t -lt 9 ] || echo hot > $RIDE_LABELS' for t in 0..11 with label = 'step $t';
Reads.s : 'touch Reads' for s in Organs;
param Organs = ('liver', 'left lobe');
";

impl Desk {
    #[track_caller]
    fn search(&self, options: &str, query: &str) -> Ended {
        Process::spawn(self.command(RIDE).args(["find", query]).args(options.split_whitespace())).end()
    }

    /// The names, with spaces between them.
    #[track_caller]
    fn found_names(&self, options: &str, query: &str) -> String {
        let cards = self.search(&format!("{options} --json"), query).exits(0).json();
        Vec::from_iter(cards.as_array().unwrap().iter().map(|card| card["name"].as_str().unwrap())).join(" ")
    }
}

/// All that `TILES` keeps or labels.
fn prized() -> String {
    let frames = (0..11).map(|t| format!("Frame.{t}"));
    Vec::from_iter(frames.chain((0..36).map(|n| format!("Tile.{}.{}", n / 3, n % 3)))).join(" ")
}

#[test]
fn any_node_finds_the_names_and_labels_of_all() {
    let desk = Desk::with(TILES);
    let _nodes = desk.network(3, "--slots 1");
    desk.ride("submit main.ride --dir n0").exits(0);
    let answers = [
        ("Tile.3.*", "Tile.3.0 Tile.3.1 Tile.3.2"),
        ("Tile.*.2 size:>=90", "Tile.9.2 Tile.10.2 Tile.11.2"),
        ("family:Tile size:[11 TO 20]", "Tile.1.1 Tile.1.2 Tile.2.0"),
        ("frame hot", "Frame.9 Frame.10"),
        ("-label:\"step 9\" hot OR liver", "Frame.10 Reads.'liver'"),
        ("Reads.'left lobe'", "Reads.'left lobe'"),
        ("maker:main.ride:1", "Met.0 Met.1 Met.2"),
        ("state:waiting OR nothing", ""),
        ("state:kept OR label:*", &prized()),
    ];
    for ((query, names), node) in answers.into_iter().zip((0..3).cycle()) {
        assert_eq!(desk.found_names(&format!("--dir n{node}"), query), names, "{query}");
    }
    assert_eq!(
        desk.ride("find -10 hot --job 1 --dir n1").exits(0).stdout,
        "JOB  NAME     STATE  SIZE  MAKER        LABELS\n1    Frame.9  made   0     main.ride:3  step 9 hot\n"
    );
    let first = desk.search("--limit 2 --dir n2", "Tile").exits(0).says("there are more than these 2");
    assert_eq!(first.prints("Tile.0.0").prints("Tile.0.1").stdout.lines().count(), 3);
    assert_eq!(desk.search("--limit 3 --dir n2", "Tile.3.*").exits(0).stderr, "");
    desk.search("--job 2 --dir n1", "*").exits(2).says("there is no job 2");

    desk.ride("clean 1 --dir n0").exits(0);
    assert_eq!(desk.found_names("--dir n1", "*"), "");
    for node in ["n0", "n1", "n2"] {
        let has_names =
            |folder| desk.list(&format!("{node}/{folder}")).iter().any(|name| name.starts_with("names"));
        until("the job's names are removed", || !has_names("books") && !has_names("catalog"));
    }
}

#[test]
fn a_running_job_shows_what_is_made_and_what_waits() {
    let desk = Desk::with(
        "Early.i : 'touch Early' for i in 0..3;
         Gate = Early.(0..3) : 'touch $HERE/started; await go; touch Gate';
         Late.i = Early.i Gate : 'touch Late' for i in 0..3;",
    );
    let nodes = desk.network(3, "--slots 1");
    let job = desk.detach("main.ride", &nodes[0]);
    desk.await_file("started");
    assert_eq!(desk.found_names("--dir n1", "state:made"), "Early.0 Early.1 Early.2");
    assert_eq!(desk.found_names("--dir n2", "state:waiting family:Late"), "Late.0 Late.1 Late.2");
    desk.search("--dir n0", "Late.1").exits(0).prints("waiting").prints("(waits for Gate)");

    desk.write("go", "");
    desk.ride(&format!("wait {job} --dir n0")).exits(0);
    assert_eq!(desk.found_names("--dir n1", "state:waiting"), "");
    assert_eq!(desk.found_names("--dir n2", "*"), "Early.0 Early.1 Early.2 Gate Late.0 Late.1 Late.2");
}

#[test]
fn an_index_that_is_removed_or_damaged_under_a_node_loses_nothing() {
    let desk = Desk::with(TILES);
    let mut nodes = desk.network(3, "--slots 1");
    desk.ride("submit main.ride --dir n0").exits(0);
    until("a node indexes unasked", || !desk.list("n1/catalog").is_empty());
    let all = desk.found_names("--dir n0", "*");
    assert!(all.contains("Met.2 Reads.'left lobe' Reads.'liver' Tile.0.0"), "{all}");
    for harm in [
        "rm -r n?/catalog",
        "find n?/catalog -type f -exec truncate -s 0 {} +",
        "find n?/catalog -type f ! -name seal -exec shred -x -n 1 {} +",
    ] {
        desk.shell(harm).exits(0);
        assert_eq!(desk.found_names("--dir n1", "*"), all, "{harm}");
    }
    nodes.iter_mut().for_each(|node| node.process.stop(Signal::QUIT));
    fs::remove_dir_all(desk.path("n0/catalog")).unwrap();
    desk.restart(&mut nodes);
    desk.await_members(&nodes[2], 3);
    assert_eq!(desk.found_names("--dir n2", "*"), all);
}

#[test]
fn kept_and_labelled_names_outlive_any_one_node() {
    each(0..3, |victim| {
        let desk = Desk::with(TILES);
        let mut nodes = desk.network(3, "--slots 1");
        desk.ride("submit main.ride --dir n0").exits(0);
        nodes[victim].process.kill();
        let other = &nodes[(victim + 1) % 3];
        desk.await_members(other, 2);
        assert_eq!(desk.found_names(&format!("--dir {}", other.dir), "Tile OR Frame"), prized());
    });
}

#[test]
fn nodes_that_leave_hand_those_names_over() {
    let desk = Desk::with(TILES);
    let mut nodes = desk.network(3, "--slots 1");
    desk.ride("submit main.ride --dir n0").exits(0);
    let heir = desk.join("n3", &nodes[0], "");
    nodes.iter_mut().for_each(|node| node.process.stop(Signal::TERM));
    desk.await_members(&heir, 1);
    assert_eq!(desk.found_names("--dir n3", "Tile OR Frame"), prized());
}

#[test]
fn a_name_is_found_once_and_by_its_latest_value() {
    let desk = Desk::with(
        "X.i : 'printf 1 > X' for i in 0..6;
         while (Go = X.0 : system.'calc x < 100' x) (X.i = X.i : 'cat a <(printf 1) > X' a for i in 0..6);",
    );
    let _nodes = desk.network(3, "--slots 1");
    desk.ride("submit main.ride --dir n0").exits(0);
    assert_eq!(desk.found_names("--dir n1", "X.*"), "X.0 X.1 X.2 X.3 X.4 X.5");
    assert_eq!(desk.found_names("--dir n1", "X.* size:<3"), "");
    assert_eq!(desk.found_names("--dir n2 --limit 2", "size:3"), "X.0 X.1");
}

#[test]
fn the_runs_in_a_folder_are_searched() {
    let desk = Desk::with("A.i : 'touch A' for i in 0..2 with label = 'warm\u{1b}[2J';");
    desk.ride("run main.ride").exits(0);
    assert!(!desk.has(".ride/1/node-1/catalog"));
    desk.write("stuck.ride", "B.i : 'touch B' for i in 0..2; C.0 : 'touch C'; D.i = B.i C.i : 'touch D';");
    desk.ride("run stuck.ride --nodes 2").exits(1);

    assert_eq!(desk.found_names("", "*"), "A.0 A.1 B.0 B.1 C.0 D.0 D.1");
    assert_eq!(desk.found_names("--job 2", "state:waiting"), "D.1");
    assert_eq!(desk.found_names("--limit 3", "*"), "A.0 A.1 B.0");
    desk.search("--limit 2", "*").exits(0).says("there are more");
    assert!(!desk.search("", "warm").exits(0).prints("A.1").stdout.contains('\u{1b}'));
    desk.search("--job 3", "*").exits(2).says("holds no job 3");
}

#[test]
fn a_list_longer_than_one_reply_is_whole_and_in_order() {
    let desk = Desk::with("One : 'echo > One'; N.i = One : system.cat for i in 0..21000;");
    desk.ride("run main.ride").exits(0);
    let names = Vec::from_iter((0..21000).map(|i| format!("N.{i}")));
    assert!(desk.found_names("--limit 30000", "N.*") == names.join(" "));
    assert!(desk.found_names("", "N.*") == names[..1000].join(" "));
}

#[test]
fn a_malformed_query_is_pointed_at_before_any_node_is_asked() {
    let desk = Desk::new();
    let refused = desk.search("", "frame AND (hot OR").exits(2);
    assert_eq!(
        refused.stderr,
        "error: `OR` needs a term after it\n  frame AND (hot OR\n                 ^\n"
    );
    assert_eq!(refused.stdout, "");
    desk.search("", "colour:red").exits(2).says("the fields are name, family, label, size");
    desk.search("", "size:>lots").exits(2).says("  size:>lots\n        ^\n");
    desk.search("", "").exits(2).says("the query is empty");
    desk.search("", &"(".repeat(10_000)).exits(2).says("nests at most");
    desk.search("", "hot").exits(3);
}
